import json
from pathlib import Path

import numpy as np
import pytest

from slidewise.core.errors import InputError
from slidewise.detector.evaluation import evaluate


@pytest.fixture
def labelled(walker, walker_box, save_image, write_files):
    names, bbox = ["<b>a.png", "b.png"], [*walker_box[:2], *(walker_box[2:] - walker_box[:2])]
    for name in names:
        save_image(walker, f"set/{name}")
    truth = {
        "images": [{"id": 40 + n, "file_name": name} for n, name in enumerate(names)],
        "categories": [{"id": 1, "name": "car"}, {"id": 5, "name": "person"}],
        "annotations": [
            {"image_id": 40, "category_id": 5, "bbox": bbox},
            {"image_id": 41, "category_id": 5, "bbox": bbox},
            {"image_id": 41, "category_id": 1, "bbox": [0, 0, 20, 20]},
        ],
    }
    write_files({"set/labels.json": json.dumps(truth, default=float)})
    return "set"


@pytest.fixture
def get_figures(run_detector):
    return lambda *arguments: json.loads(
        run_detector("evaluate", *arguments, "--format", "json").stdout
    )


@pytest.mark.parametrize("name", ["jsonl", "coco", "coco-results"])
def test_a_model_and_its_saved_detections_measure_the_same(
    run_detector, get_figures, labelled, name
):
    ids = ["--ids-from", labelled] if name == "coco-results" else []
    run_detector("detect", labelled, "--threshold", 0.01, "--format", name, "-o", "out.gz", *ids)
    direct = get_figures(labelled)
    assert (direct["people"], direct["recall"], direct["ap50"]) == (2, 1, 1)
    assert get_figures(labelled, "--detections", "out.gz") == direct


def test_python_gives_the_commands_figures(get_figures, labelled, detector):
    evaluation = evaluate(labelled, detector)
    assert evaluation.measures().items() <= get_figures(labelled).items()
    evaluation.write_report("report.html")
    assert "By threshold" in Path("report.html").read_text()


def test_no_detections_at_all_is_ap_zero(run_detector, get_figures, labelled):
    Path("none.json").write_text("[]")
    assert get_figures(labelled, "--detections", "none.json")["ap50"] == 0
    result = run_detector("evaluate", labelled, "--detections", "none.json", "--report", "r")
    assert "100.0%" in result.stdout
    assert "not detected" in Path("r").read_text()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image_id": 1}, "image_id 1"),
        ({"category_id": 0}, "category ids 0"),
        ({"bbox": 1}, "bbox"),
    ],
)
def test_results_for_other_labels_are_refused(run_detector, labelled, change, message):
    record = {"image_id": 40, "category_id": 5, "bbox": [0, 0, 9, 9], "score": 1}
    Path("out.json").write_text(json.dumps([record | change]))
    assert message in run_detector("evaluate", labelled, "--detections", "out.json", code=1).stderr


@pytest.mark.parametrize("name", ["out.jsonl", "out.json"])
def test_a_file_that_lists_only_some_images_is_refused(run_detector, labelled, name):
    run_detector("detect", "set/b.png", "-o", name)
    result = run_detector("evaluate", labelled, "--detections", name, code=1)
    assert "covers 1 of the 2" in result.stderr


def test_the_report_shows_errors_and_keeps_names_as_text(run_detector, labelled):
    record = {"image_id": 40, "category_id": 5, "bbox": [0, 0, 30, 70], "score": 0.875}
    Path("out.json").write_text(json.dumps([record]))
    run_detector("evaluate", labelled, "--detections", "out.json", "--report", "report.html")
    page = Path("report.html").read_text()
    assert (page.count("data:image/png"), page.count("data:image/jpeg")) == (1, 3)
    assert "&lt;b&gt;a.png: score 0.88" in page
    assert "<b>" not in page


def test_evaluation_refuses_to_lose_labels_or_images(run_detector, labelled):
    def get_error(*options):
        return run_detector("evaluate", labelled, *options, code=1).stderr

    assert "cannot be written" in get_error("--report", "set/labels.json")
    Path("mine.html").write_text("my page")
    assert "--overwrite" in get_error("--report", "mine.html")
    Path("set/b.png").unlink()
    assert "b.png" in get_error()
    Path("set/labels.json").unlink()
    assert "no image has labels" in get_error()


def test_two_detectors_are_compared(run_detector, get_figures, labelled, detector):
    detector.model.save("copy.safetensors")
    same = get_figures(labelled, "--model", "shipped", "--model", "copy.safetensors")
    assert same["differences"]["ap50"] == {"value": 0, "low": 0, "high": 0}
    assert same["changed_images"] == []
    Path("none.json").write_text("[]")
    options = ["--model", "shipped", "--detections", "none.json", "--report", "report.html"]
    text = run_detector("evaluate", labelled, *options).stdout
    assert "shipped is better" in text and "0 -> 1" in text
    assert Path("report.html").read_text().count("data:image/jpeg") == 2


def test_thresholds_are_tabulated_and_recommended(run_detector, get_figures, labelled):
    record = {"image_id": 40, "category_id": 5, "bbox": [0, 0, 30, 70], "score": 0.6}
    Path("out.json").write_text(json.dumps([record]))
    options = [labelled, "--detections", "out.json", "--false-positive-rate", 0.1]
    assert "--threshold 0.6001" in run_detector("evaluate", *options).stdout
    figures = get_figures(*options, "--threshold", 0.55, "--threshold", 0.65)
    assert [point["false_positives"] for point in figures["by_threshold"]] == [1, 0]
    assert figures["for_false_positive_rate"]["per_box"]["threshold"] == 0.6001


IMAGE_COUNT = 24
CAR = [150, 150, 40, 20]


def get_bbox(index):
    """[x, y, width, height] of the person in an image. Neighbours' boxes do not overlap."""
    return [10 + 25 * (index % 3), 20 + index, 20, 30]


def write_coco_labels(path, convert=list):
    """Image n has the id n, but the stem n + 1."""
    size = {"width": 200, "height": 200}
    document = {
        "images": [{"id": n, "file_name": f"{n + 1:04d}.jpg"} | size for n in range(IMAGE_COUNT)],
        "categories": [{"id": 1, "name": "car"}, {"id": 2, "name": "person"}],
        "annotations": [
            {"image_id": n, "category_id": category, "bbox": convert(bbox)}
            for n in range(IMAGE_COUNT)
            for category, bbox in ((1, CAR), (2, get_bbox(n)))
        ],
    }
    path.write_text(json.dumps(document))
    return path


def write_results(path, indices=range(IMAGE_COUNT), change=lambda record: {}):
    records = [
        {"image_id": n, "category_id": category, "bbox": bbox, "score": 0.9}
        for n in indices
        for category, bbox in ((1, CAR), (2, get_bbox(n)))
    ]
    path.write_text(json.dumps([record | change(record) for record in records]))
    return path


@pytest.mark.parametrize(
    "change",
    [
        lambda r: {},
        lambda r: {"image_id": r["image_id"] + 1},
        lambda r: {"image_id": "x", "file_name": f"{r['image_id'] + 1:04d}.jpg"},
        lambda r: {"category_id": r["category_id"] + 1},
        lambda r: {"category_id": r["category_id"] - 1},
        lambda r: (
            {"category_id": 7 * r["category_id"], "category_name": "xcp"[r["category_id"]]}
            | ({"category_name": "Person"} if r["category_id"] == 2 else {})
        ),
    ],
)
def test_other_tools_ids_give_the_right_figure(tmp_path, change):
    labels = write_coco_labels(tmp_path / "truth.json")
    assert evaluate(labels, write_results(tmp_path / "out.json", change=change)).ap50 == 1


def test_file_stems_are_distinguished_from_ids_when_both_match(tmp_path):
    results = write_results(
        tmp_path / "out.json", range(IMAGE_COUNT - 1), lambda r: {"image_id": r["image_id"] + 1}
    )
    notes = []
    evaluation = evaluate(write_coco_labels(tmp_path / "a.json"), results, on_note=notes.append)
    assert (evaluation.hits, evaluation.false_alarms) == (IMAGE_COUNT - 1, 0)
    assert "stem" in notes[0] and "23 of the 24" in notes[1]


def to_corners(bbox):
    return [*bbox[:2], bbox[0] + bbox[2], bbox[1] + bbox[3]]


def to_centres(bbox):
    return [bbox[0] + bbox[2] / 2, bbox[1] + bbox[3] / 2, *bbox[2:]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"change": lambda r: {"bbox": to_corners(r["bbox"])}}, "corners"),
        ({"change": lambda r: {"bbox": to_centres(r["bbox"])}}, "centres"),
        ({"change": lambda r: {"bbox": np.divide(r["bbox"], 200).tolist()}}, "fractions"),
        ({"change": lambda r: {"category_id": 3 - r["category_id"]}}, "category 1 matches"),
        ({"indices": range(0, IMAGE_COUNT, 5)}, "5 of the 24"),
        ({"indices": range(13)}, "13 of the 24"),
    ],
)
def test_results_that_do_not_fit_are_refused(tmp_path, options, message):
    results = write_results(tmp_path / "out.json", **options)
    with pytest.raises(InputError, match=rf"out\.json.*{message}"):
        evaluate(write_coco_labels(tmp_path / "truth.json"), results)


def test_labels_in_another_convention_are_refused(tmp_path):
    labels = write_coco_labels(tmp_path / "truth.json", to_centres)
    with pytest.raises(InputError, match=r"truth\.json.*centres"):
        evaluate(labels, [(np.array([to_corners(get_bbox(n))]), [1]) for n in range(IMAGE_COUNT)])


def test_inaccurate_detections_get_a_low_ap(tmp_path):
    results = write_results(tmp_path / "out.json", change=lambda r: {"bbox": [90, 90, 30, 50]})
    assert evaluate(write_coco_labels(tmp_path / "truth.json"), results).ap50 == 0
