"""Mutate a valid file of each kind at random. Its reader must read it, or raise our own error.

`FUZZ_ROUNDS=5000 pytest tests/test_fuzzing.py` runs a longer search.
"""

import gzip
import io
import json
import os
import random
import re
import warnings
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from slidewise.core import Classifier
from slidewise.core.errors import SlidewiseError
from slidewise.core.storage.model_file import ModelFile, load_model, save_model
from slidewise.detector import Detector
from slidewise.detector.evaluation import evaluate
from slidewise.detector.inputs.images import load_image
from slidewise.detector.inputs.video import is_video, read_frames
from slidewise.detector.labels import read_labels
from slidewise.detector.network.model import SHIPPED
from slidewise.ranker import Ranker
from slidewise.ranker.evaluation.datasets import read_judgments
from slidewise.ranker.formats.runs import read_run
from slidewise.ranker.pages.files import read_page

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 30))

EDGE_CASE_VALUES = [
    *(b"", b"0", b"-1", b"0.5", b"1e999", b"-1e308", b"1e-320", b"9" * 19, b"9" * 400, b"9" * 5000),
    *(b"NaN", b"Infinity", b"null", b"true", b"[]", b"{}", b"[[1]]", b'{"a":[]}', b'""', b'"."'),
    *(b'"\\ud800"', b'"\\u0000"', b'"\\n"', b'"/"', b'"' + b"n" * 300 + b'"', b"[" * 2000),
    *(text.encode() for text in ("²", "٣", "İ", "\u2028", "\ufeff", "1_0", "1,5", "http://[")),
]
EDGE_CASE_BYTES = [*(bytes([b]) for b in b"\0\xff\r\n\t\"',;:<>&#\\ "), b"<!--", b"&#xD800;", b"*a"]
VALUE = re.compile(rb'"[^"\n]*"|\[[^\[\]]*\]|\{[^{}]*\}|-?[\d.]+|\w+')


def mutate_bytes(content, rng):
    for _ in range(rng.choice([1, 1, 2, 4])):
        start = rng.randrange(len(content) + 1)
        end = min(len(content), start + rng.choice([0, 1, 8, 60, len(content)]))
        kind = rng.random()
        if kind < 0.6 and (value := VALUE.search(content, start)):
            (start, end), insert = value.span(), rng.choice(EDGE_CASE_VALUES)
        elif kind < 0.75:
            insert = rng.choice(EDGE_CASE_BYTES)
        elif kind < 0.9:
            end = min(end, start + 4)
            insert = rng.randbytes(end - start)
        else:
            insert = content[start:end] * rng.choice([0, 2, 5])
        content = content[:start] + insert + content[end:]
    return content


def encode_image(kind, mode="RGB", **options):
    pixels = np.random.default_rng(0).integers(0, 256, (12, 8, 3), np.uint8)
    Image.fromarray(pixels).convert(mode).save(content := io.BytesIO(), kind, **options)
    return content.getvalue()


def check_labels(path):
    for image in read_labels(path.parents[path.parent.name == "gt"]).images:
        assert np.isfinite(image.boxes).all()


def check_detections(path):
    path.with_name("truth.json").write_text(COCO)
    assert 0 <= evaluate(path.with_name("truth.json"), path).ap50 <= 1


def read_animation(path):
    for frame in read_frames(path) if is_video(path) else [path]:
        load_image(frame)


def read_collection(path):
    directory = path.parents[path.parent.name == "qrels"]
    read_judgments(directory)


COCO = json.dumps(
    {
        "images": [{"id": 1, "file_name": "1.png", "width": 8, "height": 12}],
        "categories": [{"id": 1, "name": "person"}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [1, 1, 4, 9], "iscrowd": 0}],
    }
)
VOC = """<?xml version="1.0" encoding="utf-8"?><annotation><filename>1.png</filename>
<size><width>8</width><height>12</height></size><object><name>person</name><difficult>0</difficult>
<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>5</xmax><ymax>11</ymax></bndbox></object></annotation>"""
HTML = """<!doctype html><html><head><meta charset="utf-8"><title>Tides</title>
<link rel="canonical" href="https://example.org/a"><style>.x { display: none }</style></head>
<body><nav><a href="/">Home</a></nav><main><h1>Tides &amp; moons</h1><p class="x">Hidden</p>
<table><tr><td style="font-size: 0">Two a day</td></tr></table><script>1 < 2</script></main>"""
MARKDOWN = '---\ntitle: "Tides"\n---\n# Moon\n> - *Two* [a day](a.html) <b>x</b>\n\n```\n1\n```\n'
FRAME = {"source": "1.png", "width": 8, "height": 12}
DETECTIONS = [{"box": [1, 1, 5, 10], "score": 0.9}]
IMAGE = {"1.png": encode_image("PNG")}
YOLO = {
    **IMAGE,
    "1.txt": "0 0.5 0.5 0.4 0.8\n",
    "data.yaml": 'train: t.txt\nval: [.]\nnames: ["person"]\n',
}
YOLO["t.txt"] = "./1.png\n"
CVAT = """<annotations><image name="1.png" width="8" height="12">
<box label="person" xtl="1" ytl="1" xbr="5" ybr="9" rotation="10"/>
<polygon label="person" points="1,1;5,2;3,9"/></image></annotations>"""
CVAT_TRACKS = """<annotations><track id="0" label="person">
<ellipse frame="0" outside="0" cx="4" cy="5" rx="2" ry="3"/></track></annotations>"""
LABEL_STUDIO = """[{"data": {"image": "/data/1.png"}, "annotations": [{"result": [{"id": "a",
"original_width": 8, "original_height": 12, "value": {"x": 9, "y": 9, "width": 50, "height": 50,
"rotation": 5, "rectanglelabels": ["person"]}}]}]}]"""
LABELME = """{"imagePath": "1.png", "imageWidth": 8, "imageHeight": 12, "shapes": [
{"label": "person", "points": [[1, 1], [5, 9]], "shape_type": "circle", "group_id": 1}]}"""
EXIF = Image.Exif()
EXIF[0x0112] = 6
MOT = {
    "img1/000001.png": encode_image("PNG"),
    "gt/gt.txt": "1,1,2,2,4,9,1,1,1\n1,2,3,2,4,9,0,7,0.5\n",
    "gt/labels.txt": "person\ncar\n",
}
BEIR = {
    "corpus.jsonl": '{"_id": "d1", "title": "Tides", "text": "Two a day", "metadata": {}}\n',
    "queries.jsonl": '{"_id": "q1", "text": "tides"}\n',
    "qrels/test.tsv": "query-id\tcorpus-id\tscore\nq1\td1\t1\n",
}
PAIRS = 'query,text,url,label\ntides,"Two, a day",https://example.org/a,1\ntides,Bread,,0\n'

# The name of the file to mutate: its reader, its content, and the files beside it.
READERS = {
    "a.jpg": (load_image, encode_image("JPEG", exif=EXIF), {}),
    "a.gif": (read_animation, encode_image("GIF", append_images=[Image.new("P", (8, 12))]), {}),
    "a.png": (load_image, encode_image("PNG", "RGBA"), {}),
    "a.tif": (load_image, encode_image("TIFF", "F"), {}),
    "coco.json": (check_labels, COCO, IMAGE),
    "cvat.xml": (check_labels, CVAT, IMAGE),
    "tracks.xml": (check_labels, CVAT_TRACKS, IMAGE),
    "tasks.json": (check_labels, LABEL_STUDIO, IMAGE),
    "1.json": (check_labels, LABELME, IMAGE),
    "dataset.json": (check_detections, COCO, IMAGE),
    "1.xml": (check_labels, VOC, IMAGE),
    **{name: (check_labels, YOLO[name], YOLO) for name in ("1.txt", "data.yaml", "t.txt")},
    **{name: (check_labels, MOT[name], MOT) for name in ("gt/gt.txt", "gt/labels.txt")},
    "results.json": (
        check_detections,
        '[{"image_id": 1, "category_id": 1, "bbox": [1, 1, 4, 9], "score": 0.9}]',
        IMAGE,
    ),
    "results.jsonl": (check_detections, json.dumps({**FRAME, "detections": DETECTIONS}), IMAGE),
    "page.html": (read_page, HTML, {}),
    "page.md": (read_page, MARKDOWN, {}),
    "pairs.csv": (read_judgments, PAIRS, {}),
    "pairs.csv.gz": (read_judgments, gzip.compress(PAIRS.encode(), mtime=0), {}),
    "pairs.tsv": (read_judgments, 'query\tpath\tlabel\n"tides"\ta.txt\tyes\n', {"a.txt": "Two"}),
    "pairs.jsonl": (read_judgments, '{"query": "tides", "html": "<p>Two</p>", "label": 2}\n', {}),
    "letor.txt": (read_judgments, "2 qid:1 1:0.5 2:0.1 # a\n0 qid:1 1:0.1 3:1\n", {}),
    "qrels.txt": (read_judgments, "q1 0 d1 2\nq1 0 d2 0\n", BEIR),
    "a.run": (read_run, "q1 Q0 d1 1 2.5 tag\nq1 Q0 d2 2 1.5 tag\n", {}),
    **{name: (read_collection, content, BEIR) for name, content in BEIR.items()},
}


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_valid_file(directory, name):
    read, content, siblings = READERS[name]
    for other, other_content in siblings.items():
        write_file(directory / other, other_content)
    read(path := write_file(directory / name, content))
    return path


def find_crash(read, path):
    """The exception, if the reader raised any but a SlidewiseError."""
    try:
        with warnings.catch_warnings(action="error", category=RuntimeWarning):
            read(path)
    except SlidewiseError:
        pass
    except Exception as error:
        return f"{type(error).__name__}: {str(error)[:60]}"
    return None


@pytest.mark.parametrize("name", READERS)
def test_a_corrupt_file_is_read_or_refused(tmp_path, name):
    path = write_valid_file(tmp_path / "set", name)
    valid, rng, crashes = path.read_bytes(), random.Random(name), {}
    for _ in range(ROUNDS):
        content = mutate_bytes(valid, rng)
        if cause := find_crash(READERS[name][0], write_file(path, content)):
            crashes.setdefault(cause, content)
    assert not crashes, "\n".join(f"{cause}\n  {content!r}" for cause, content in crashes.items())


def classify_rows(path):
    model = Classifier.load(path)
    model.predict(np.ones((2, model.n_features_in_)))


FIXTURES = Path(__file__).parent
MODELS = {
    "classifier": (FIXTURES / "core/fixtures/classifier.safetensors", classify_rows),
    "detector": (SHIPPED, lambda path: Detector.load(path, 1).detect(np.zeros((64, 64, 3), "u1"))),
    "ranker": (
        FIXTURES / "ranker/fixtures/lite.safetensors",
        lambda path: Ranker.load(path).rank("tides", ["Two tides a day"])[0].passage,
    ),
}


@pytest.mark.parametrize("kind", MODELS)
def test_a_corrupt_model_works_or_is_refused(tmp_path, kind):
    (source, use), path = MODELS[kind], tmp_path / "model.safetensors"
    use(source)
    valid, rng, crashes = load_model(source, kind), random.Random(kind), {}
    for _ in range(ROUNDS // 2):
        settings, arrays = dict(valid.settings), dict(valid.arrays)
        if rng.random() < 0.6:
            name = rng.choice(sorted(settings))
            try:
                settings[name] = json.loads(mutate_bytes(json.dumps(settings[name]).encode(), rng))
            except ValueError, RecursionError:
                settings[name] = None
        else:
            name = rng.choice(sorted(arrays) + ["graph"] * len(arrays) * (kind == "detector"))
            array = arrays[name]
            changes = [array[:0], array[1:], array[None], array.astype("f8"), array.astype("i1")]
            arrays[name] = rng.choice([*changes, array[::-1], array * 0])
        save_model(path, ModelFile(kind, settings, arrays))
        if cause := find_crash(use, path):
            crashes.setdefault(cause, f"{name}: {str(settings.get(name, 'array'))[:300]}")
    assert not crashes, "\n".join(f"{cause} <- {change}" for cause, change in crashes.items())


@pytest.mark.parametrize(
    ("kind", "name", "change"),
    [
        ("classifier", "columns", lambda columns: "."),
        ("classifier", "output", lambda output: output | {"classes": True}),
        ("classifier", "output", lambda out: out | {"calibration": {"scale": 1, "shift": ""}}),
        ("ranker", "vocabulary.classes", lambda classes: classes.astype("i1")),
        ("ranker", "vocabulary.classes", lambda classes: classes.astype("f8")),
    ],
)
def test_inputs_found_by_longer_fuzzing_do_not_crash(tmp_path, kind, name, change):
    source, use = MODELS[kind]
    file = load_model(source, kind)
    part = file.settings if name in file.settings else file.arrays
    part[name] = change(part[name])
    save_model(tmp_path / "model.safetensors", file)
    assert find_crash(use, tmp_path / "model.safetensors") is None
