"""Guarantees that hold across the commands of both programs."""

import gzip
import json
import os
import re
import resource
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from slidewise.core.storage.claims import Outputs
from slidewise.core.storage.manifest import MANIFEST_NAME
from slidewise.detector import Detector
from slidewise.detector.cli import main as detector
from slidewise.ranker import Ranker, read_pages
from slidewise.ranker.cli import main as ranker

BATCH_COMMANDS = [
    "detector detect photos --format csv",
    "ranker score pairs.csv",
    "ranker rerank collection --split test",
]


@pytest.fixture(autouse=True)
def directory(tmp_path, samples, monkeypatch):
    """A working directory with the samples and a directory of labelled photos."""
    shutil.copytree(samples, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    for name in "123":
        shutil.copy("street.jpg", f"photos/{name}.jpg")
    labels = {
        "images": [{"id": n, "file_name": f"{n}.jpg"} for n in (1, 2, 3)],
        "categories": [{"id": 1, "name": "person"}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [328, 367, 47, 137]}],
    }
    Path("photos/labels.json").write_text(json.dumps(labels))
    Path("saved.run").write_text("q1 Q0 d1 1 1.0 tag\n")
    return tmp_path


def invoke_command(line):
    program, *arguments = shlex.split(line)
    return CliRunner().invoke({"detector": detector, "ranker": ranker}[program], arguments)


def run_process(line, **options):
    program, *arguments = shlex.split(line)
    command = [Path(sys.executable).with_name(program), *arguments]
    return subprocess.run(command, stderr=subprocess.PIPE, text=True, **options)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "content",
    [None, b"", bytes(range(256)) * 9, gzip.compress(b"query,text\n" * 99)[:-20]],
    ids=["missing", "empty", "binary", "truncated"],
)
@pytest.mark.parametrize(
    "line",
    [
        "detector detect bad.jpg",
        "detector detect bad.mp4",
        "detector detect street.jpg --model bad.safetensors",
        "detector track bad.mp4 --output out.csv",
        "detector track photos --fps 5 --model bad.safetensors",
        "detector serve --port 0 --model bad.safetensors",
        "detector evaluate bad.json",
        "detector evaluate photos --detections bad.json",
        "detector train bad.json --output out",
        "detector train photos --from bad.safetensors --output out",
        "detector export --model bad.safetensors --output out",
        "ranker rank tides bad.html",
        "ranker rank tides pages --model bad.safetensors",
        "ranker score bad.csv --output out",
        "ranker rerank bad.jsonl --output out",
        "ranker rerank collection --run bad.run --output out",
        "ranker index bad.csv --output out",
        "ranker search bad.index tides",
        "ranker serve --port 0 --index bad.index",
        "ranker evaluate bad.csv",
        "ranker train bad.csv --output out",
        "ranker train pairs.csv --from bad.safetensors --output out",
        "ranker serve --port 0 --model bad.safetensors",
    ],
)
def test_a_bad_input_is_named_in_one_line(directory, line, content):
    bad = next(word for word in line.split() if word.startswith("bad."))
    if content is not None:
        Path(bad).write_bytes(content)
    before = set(directory.iterdir())
    result = invoke_command(line)
    assert (result.exit_code, type(result.exception)) == (1, SystemExit)
    (message,) = result.stderr.splitlines()
    assert bad in message
    assert set(directory.iterdir()) == before


@pytest.mark.parametrize(
    "line",
    [
        "detector detect street.jpg --output street.jpg",
        "detector detect photos --format csv --output photos/2.jpg",
        "detector detect photos --draw photos",
        "detector detect street.jpg --model d.model --output d.model",
        "detector detect photos --ids-from photos/labels.json --output photos/labels.json",
        "detector evaluate photos --report photos/labels.json",
        "detector evaluate photos --report photos/1.jpg",
        "detector train photos --steps 1 --output photos/labels.json",
        "detector train photos --steps 1 --from d.model --output d.model",
        "detector train photos --steps 1 --output out --report photos/1.jpg",
        "detector export --model d.model --output d.model",
        "ranker score pairs.csv --output ./pages/../pairs.csv",
        "ranker score pairs.csv --model r.model --output r.model",
        "ranker score linked.csv --output pages/tides.txt",
        "ranker rerank collection --output collection/corpus.jsonl",
        "ranker rerank collection --split test --output collection/qrels/test.tsv",
        "ranker rerank collection --run saved.run --output saved.run",
        "ranker evaluate pairs.csv --report pairs.csv",
        "ranker evaluate linked.csv --report pages/chain.html",
        "ranker evaluate collection --report collection/queries.jsonl",
        "ranker train pairs.csv --steps 1 --output pairs.csv",
        "ranker train pairs.csv --steps 1 --from r.model --output r.model",
        "ranker train collection --split test --steps 1 --output collection/corpus.jsonl",
    ],
)
def test_no_output_replaces_an_input_even_with_overwrite(directory, line):
    if "d.model" in line:
        Detector.load().model.save("d.model")
    if "r.model" in line:
        Ranker.load().model.save("r.model")
    Path("linked.csv").write_text(
        "query,path,label\nsea,pages/tides.txt,1\nsea,pages/chain.html,0\n"
    )
    before = read_files(directory)
    result = invoke_command(f"{line} --overwrite")
    after = read_files(directory)
    assert [path.name for path in before if after.get(path) != before[path]] == []
    assert (result.exit_code, type(result.exception)) == (1, SystemExit)


# Each command with one of the files that it writes.
WRITERS = {
    "detector detect photos --output out.csv": "out.csv",
    "detector detect photos --draw out": "out/2.jpg",
    "detector detect photos --blur out": "out/2.jpg",
    "detector detect photos --crops out": "out/2.person-1.jpg",
    "detector detect photos --format yolo --output out": "out/2.txt",
    "detector track photos --fps 5 --output out.csv": "out.csv",
    "detector track photos --fps 5 --events out.jsonl": "out.jsonl",
    "detector evaluate photos --report out.html": "out.html",
    "detector export --output out.onnx": "out.onnx",
    "detector train photos --steps 1 --batch-size 2 --output out.safetensors": "out.safetensors",
    "ranker score pairs.csv --output out.csv": "out.csv",
    "ranker rerank collection --output out.run": "out.run",
    "ranker evaluate pairs.csv --report out.html": "out.html",
    "ranker train pairs.csv --steps 1 --output out.safetensors": "out.safetensors",
}


@pytest.mark.parametrize("line", WRITERS)
def test_only_unmodified_outputs_are_replaced(directory, line):
    def assert_refused():
        before = read_files(directory)
        result = invoke_command(line)
        assert (result.exit_code, read_files(directory)) == (1, before)
        assert output.name in result.stderr and "--overwrite" in result.stderr

    output = Path(WRITERS[line])
    output.parent.mkdir(exist_ok=True)
    output.write_text("the user's own")
    assert_refused()
    assert invoke_command(f"{line} --overwrite").exit_code == 0
    if not re.search("train|export|evaluate", line):  # these are slow to repeat
        assert invoke_command(line).exit_code == 0
    output.write_bytes(output.read_bytes() + b"\n")
    assert_refused()


@pytest.mark.parametrize("line", [line for line, name in WRITERS.items() if "/" not in name])
def test_concurrent_run_and_foreign_suffix_are_refused(line):
    with Outputs() as outputs:
        outputs.claim_file(WRITERS[line])
        assert "another run" in invoke_command(f"{line} --overwrite").stderr
    result = invoke_command(line.replace(WRITERS[line], "out.xlsx"))
    assert result.exit_code == 1 and "out.xlsx" in result.stderr
    assert not Path("out.xlsx").exists()


@pytest.mark.parametrize("line", BATCH_COMMANDS)
def test_killed_batch_survives_reruns_and_resumes_exactly(directory, line):
    program, *arguments = shlex.split(f"{line} --output out")
    script = (
        f"import os, pathlib; from slidewise.{program}.cli import main; "
        "pathlib.Path.replace = lambda *_: os.kill(os.getpid(), 9); main()"
    )
    before = set(directory.iterdir())
    assert subprocess.run([sys.executable, "-c", script, *arguments]).returncode == -9
    journal = Path("out.journal").read_bytes()
    assert "--resume" in invoke_command(f"{line} --output out").stderr
    mistyped = line.replace(arguments[1], "mistyped")
    assert invoke_command(f"{mistyped} --output out --resume").exit_code == 1
    assert Path("out.journal").read_bytes().startswith(journal)
    assert invoke_command(f"{line} --output out --resume").exit_code == 0
    assert Path("out").read_bytes() == invoke_command(line).stdout_bytes
    assert {path.name for path in set(directory.iterdir()) - before} == {"out", MANIFEST_NAME}


@pytest.mark.parametrize("line", BATCH_COMMANDS)
def test_threads_and_a_cluster_write_the_same(line, cluster_address):
    results = [
        invoke_command(f"{line} {option}")
        for option in ("--threads 1", "--threads 3", f"--cluster {cluster_address}")
    ]
    assert [result.exit_code for result in results] == [0, 0, 0]
    assert results[0].stdout.count("\n") > 3
    assert results[0].stdout == results[1].stdout == results[2].stdout


@pytest.mark.parametrize("line", BATCH_COMMANDS)
def test_a_full_disk_loses_nothing(line):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))

    Path("out").write_text("earlier")
    full = run_process(f"{line} --output out --overwrite", preexec_fn=limit_file_size)
    message = full.stderr.splitlines()[-1]
    assert (full.returncode, Path("out").read_text()) == (1, "earlier")
    assert "out" in message and "File too large" in message
    assert invoke_command(f"{line} --output out --resume --overwrite").exit_code == 0
    assert Path("out").read_bytes() == invoke_command(line).stdout_bytes


@pytest.mark.parametrize("line", BATCH_COMMANDS)
def test_a_batch_is_not_resumed_with_a_newer_shipped_model(line, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", Mock(side_effect=KeyboardInterrupt))
        assert invoke_command(f"{line} --output out").exit_code == 130
    monkeypatch.setattr("slidewise.core.batch.run.file_stamp", lambda path: "upgraded")
    assert "another model" in invoke_command(f"{line} --output out --resume").stderr


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs Linux's /dev/full")
def test_standard_output_on_a_full_disk_is_one_line():
    with open("/dev/full", "w") as full:
        result = run_process("ranker rank tides pages", stdout=full)
    assert (result.returncode, result.stderr) == (1, "Error: No space left on device\n")


@pytest.mark.parametrize("line", [BATCH_COMMANDS[0], BATCH_COMMANDS[1], "ranker rank tides pages"])
def test_a_closed_pipe_ends_silently(line):
    reader, writer = os.pipe()
    os.close(reader)
    result = run_process(line, stdout=writer)
    os.close(writer)
    assert result.returncode == 141
    assert "Error" not in result.stderr


def test_closed_standard_output_is_one_line_and_a_file_needs_none():
    result = run_process("ranker rank tides pages", preexec_fn=lambda: os.close(1))
    assert result.returncode == 1
    assert result.stderr == "Error: standard output is closed; redirect it to a file\n"
    result = run_process("ranker score pairs.csv --output out.csv", preexec_fn=lambda: os.close(1))
    assert result.returncode == 0
    assert Path("out.csv").read_bytes() == invoke_command("ranker score pairs.csv").stdout_bytes


@pytest.mark.skipif(sys.platform != "linux", reason="reads each thread's affinity")
def test_no_thread_escapes_the_cpu_affinity():
    script = """
import os
os.sched_setaffinity(0, mask := {min(os.sched_getaffinity(0))})
from slidewise.detector import Detector
detectors = [Detector.load(), Detector.load(threads=64)]
for detector in detectors:
    detector.detect("street.jpg")
threads = os.listdir("/proc/self/task")
assert len(threads) < 8 and all(os.sched_getaffinity(int(id)) == mask for id in threads), threads
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_names_and_titles_are_escaped_for_terminals_and_spreadsheets():
    name = "=1+1\x1b]0;x\x07"
    shutil.copy("street.jpg", f"{name}.jpg")
    Path(f"{name}.html").write_text(f"<title>{name}</title><p>Two tides \x1b[2J a day</p>")
    Path("named.csv").write_text(f"query,text\ntides,{name}\n")
    for line in (f"detector detect '{name}.jpg'", f"ranker rank tides '{name}.html'"):
        assert "\x1b" not in invoke_command(f"{line} 'missing{name}'").output
        assert "'=1+1" in invoke_command(f"{line} --format csv").stdout
    assert "\x1b" not in invoke_command("ranker score named.csv --format table").output
    assert "'=1+1" in invoke_command("ranker score named.csv").stdout


def map_on_threads(call, items):
    """`call` on each item from six threads, which are switched as often as possible."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(6) as pool:
            return list(pool.map(call, items))
    finally:
        sys.setswitchinterval(interval)


def test_one_detector_serves_many_threads():
    street = np.asarray(Image.open("street.jpg"))
    crops = [street[100 : 330 + 10 * n, 5 * n : 400 + 15 * n] for n in range(18)]
    shared, reference = Detector.load(), Detector.load()
    for detections, crop in zip(map_on_threads(shared.detect, crops), crops, strict=True):
        assert len(detections.boxes)
        np.testing.assert_array_equal(detections.boxes, reference.detect(crop).boxes)


def test_one_ranker_serves_many_threads():
    pages = [entry.page for entry in read_pages(["pages"])]
    queries = [
        f"{word} {other}" for word in pages[0].text.split()[:20] for other in ("flat", "sea")
    ]

    def create_rank_function(model):
        return lambda query: [(h.index, h.score, h.passage) for h in model.rank(query, pages)]

    assert map_on_threads(create_rank_function(Ranker.load()), queries) == list(
        map(create_rank_function(Ranker.load()), queries)
    )
