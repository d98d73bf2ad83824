import gzip
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from PIL import Image

from slidewise.core.errors import InputError
from slidewise.detector import Detector, read_labels
from slidewise.detector.batch import detect_files


def parse_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def list_files(directory):
    return sorted(
        str(p.relative_to(directory)) for p in Path(directory).rglob("[!.]*") if p.is_file()
    )


def test_bad_files_are_named_and_the_rest_are_written(run_detector, walker, save_image):
    good = save_image(walker, "Straße/行人 [1].JPG")
    Path("Straße/empty.jpg").touch()
    Path("Straße/cut.jpg").write_bytes(good.read_bytes()[:2000])
    for source in ("Straße", "Stra*/*"):
        result = run_detector("detect", source, "--output", "results.jsonl", code=1)
        (line,) = parse_lines(Path("results.jsonl").read_text())
        assert (line["source"], len(line["detections"])) == ("Straße/行人 [1].JPG", 1)
        assert "cut.jpg" in result.stderr
        assert "empty.jpg" in result.stderr
    assert "1 person" in run_detector("detect", "Straße/行人 [1].JPG").stdout


@pytest.mark.parametrize("source", ["missing.jpg", "missing.mp4", "*.png", "empty"])
def test_empty_input_gives_a_one_line_error_and_keeps_the_old_output(run_detector, source):
    Path("empty").mkdir()
    Path("results.csv").write_text("old")
    result = run_detector("detect", source, "--output", "results.csv", "--overwrite", code=1)
    assert [source in line for line in result.stderr.splitlines()] == [True]
    assert (list_files("."), Path("results.csv").read_text()) == (["results.csv"], "old")


def test_inputs_with_equal_names_get_distinct_outputs(run_detector, walker, save_image):
    inputs = [save_image(walker, name) for name in ("in/a/1.jpg", "in/a/1.webp", "in/b/1.jpg")]
    options = ["--draw", "out", "--crops", "out", "--heat-map", "out"]
    run_detector("detect", *inputs, *options, "--format", "voc", "--output", "out")
    endings = [".heat.jpg", ".jpg", ".person-1.jpg", ".xml"]
    assert list_files("out") == sorted(s + e for s in ("a/1", "a/1.webp", "b/1") for e in endings)
    assert Image.open("out/b/1.jpg").size == (192, 224)
    assert 110 < Image.open("out/b/1.person-1.jpg").height < 170


@pytest.mark.parametrize(
    "options",
    [
        ["--draw", "in"],
        ["--draw", "link"],
        ["--draw", "in/a"],
        ["--crops", "in"],
        ["--output", "in/1.jpg"],
        ["--format", "yolo"],
        ["--format", "yolo", "--output", "labels"],
        ["--resume"],
        ["--stride", 0],
    ],
)
def test_no_output_overwrites_a_user_file(run_detector, walker, save_image, options):
    inputs = [save_image(walker, name) for name in ("in/1.jpg", "in/a/1.jpg")]
    Path("link").symlink_to("in")
    Path("labels").mkdir()
    Path("labels/classes.txt").write_text("car\nperson\n")
    before = [path.read_bytes() for path in inputs], list_files(".")
    assert len(run_detector("detect", "in", *options, code=1).stderr.splitlines()) == 1
    assert ([path.read_bytes() for path in inputs], list_files(".")) == before


def test_corrected_labels_survive_a_second_run(run_detector, walker, save_image):
    save_image(walker, "1.jpg")
    command = ["detect", ".", "--format", "yolo", "--output", "labels"]
    run_detector(*command)
    run_detector(*command)
    Path("labels/1.txt").write_text("corrected")
    assert "--overwrite" in run_detector(*command, code=1).stderr
    assert Path("labels/1.txt").read_text() == "corrected"
    run_detector(*command, "--overwrite")
    assert Path("labels/1.txt").read_text().startswith("0 ")


def test_symlinked_output_does_not_overwrite_an_input(run_detector, walker, save_image):
    original = save_image(walker, "in/1.jpg")
    before = original.read_bytes()
    Path("out").mkdir()
    Path("out/1.jpg").symlink_to(original)
    run_detector("detect", "in", "--draw", "out", "--overwrite", code=1)
    Path("out/1.jpg").unlink()
    Path("out/1.jpg").symlink_to(save_image(walker, "other.jpg"))
    run_detector("detect", "in", "--draw", "out", "--overwrite")
    assert original.read_bytes() == before == Path("other.jpg").read_bytes()
    assert Path("out/1.jpg").read_bytes() != before


def test_drawn_copies_inside_the_source_are_not_inputs_next_time(run_detector, walker, save_image):
    save_image(walker, "1.jpg")
    first, second = (run_detector("detect", ".", "--draw", "drawn").stdout for _ in range(2))
    assert first == second


def test_mot_frames_keep_their_numbers_past_a_bad_image(run_detector, walker, save_image):
    for name in ("1.jpg", "3.jpg"):
        save_image(walker, name)
    Path("2.jpg").touch()
    assert [
        row[0] for row in run_detector("detect", ".", "--format", "mot", code=1).stdout.split()
    ] == [
        "1",
        "3",
    ]


@pytest.fixture
def mixed_directory(walker, save_image, save_video):
    for number in range(4):
        save_image(walker[:, number:], f"in/{number}.png")
    save_video([walker[number:][:200] for number in range(5)], "in/1b.mp4")
    Path("in/2b.jpg").touch()
    return "in"


@pytest.mark.parametrize("stop_index", [1, 4, 8])
def test_an_interrupted_batch_resumes_with_no_row_missing_or_repeated(
    run_detector, mixed_directory, monkeypatch, stop_index
):
    run_detector("detect", mixed_directory, "--output", "whole.json", "--threads", 2, code=1)
    scan, calls = Detector.detect, []

    def run_until_interrupted(*arguments, **options):
        calls.append(1)
        if len(calls) == stop_index + 1:
            raise KeyboardInterrupt
        return scan(*arguments, **options)

    monkeypatch.setattr(Detector, "detect", run_until_interrupted)
    command = [
        "detect",
        mixed_directory,
        "--output",
        "parts.json",
        "--threads",
        1,
        "--draw",
        "drawn",
    ]
    assert "--resume" in run_detector(*command, code=130).stderr
    assert not Path("parts.json").exists()
    run_detector(*command, "--resume", code=1)
    assert Path("parts.json").read_text() == Path("whole.json").read_text()
    assert len(calls) == 9 + 1
    assert list_files("drawn") == ["0.png", "1.png", "1b.mp4", "2.png", "3.png"]


def test_a_cluster_gives_the_local_output(run_detector, mixed_directory, cluster_address):
    local = run_detector("detect", mixed_directory, "--format", "csv", "--stride", 2, code=1)
    remote = run_detector(
        "detect",
        mixed_directory,
        "--format",
        "csv",
        "--stride",
        2,
        "--cluster",
        cluster_address,
        code=1,
    )
    assert remote.stdout == local.stdout
    assert "in/2b.jpg" in remote.stderr


def test_detecting_a_photo_imports_no_slow_module(samples):
    script = (
        "import sys; from slidewise.detector.cli import main;"
        "main(['detect', sys.argv[1]], standalone_mode=False); print(*sys.modules)"
    )
    command = [sys.executable, "-c", script, samples / "street.jpg"]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert "onnxruntime" in loaded
    assert not {"av", "rich", "matplotlib", "scipy", "skimage", "onnx", "yaml"} & set(loaded)


def read_tree(directory):
    return {name: Path(directory, name).read_bytes() for name in list_files(directory)}


@pytest.mark.parametrize(
    ("options", "existing"),
    [
        (["--draw", "old"], "old/1.jpg"),
        (["--frames", "old"], "old/1.jpg"),
        (["--crops", "old"], "old/1.person-1.jpg"),
        (["--heat-map", "old"], "old/1.heat.jpg"),
        (["--output", "old/truth.json"], "old/truth.json"),
        (["--format", "mot", "--output", "old/gt.txt"], "old/gt.txt"),
        (["--format", "voc", "--output", "old", "--draw", "new"], "old/1.xml"),
    ],
)
def test_a_users_file_is_replaced_only_on_request(
    run_detector, walker, save_image, write_files, options, existing
):
    save_image(walker, "in/1.jpg")
    before = read_tree(write_files({existing: "irreplaceable"}))
    assert "--overwrite" in run_detector("detect", "in", *options, code=1).stderr
    assert read_tree(".") == before
    run_detector("detect", "in", *options, "--overwrite")
    run_detector("detect", "in", *options)


def test_a_second_video_of_one_name_is_refused_before_any_write(run_detector, walker, save_video):
    command = ["detect", "door.mp4", "--frames", "set", "--format", "yolo", "--output", "set"]
    save_video([walker] * 3, "door.mp4")
    run_detector(*command, "--stride", 2)
    run_detector(*command, "--stride", 3)
    before = read_tree("set")
    assert "door/000003.jpg" in before  # another stride adds frames, and removes none
    save_video([walker[::-1]] * 3, "door.mp4")
    assert "another input" in run_detector(*command, code=1).stderr
    assert read_tree("set") == before


def test_crops_match_the_last_run_but_survive_a_typo(run_detector, walker, save_image, save_video):
    save_image(walker, "in/1.jpg")
    save_video([walker], "in/2.mp4")
    run_detector("detect", "in", "--crops", "out")
    Path("out/notes.jpg").touch()
    run_detector("detect", "typo/1.jpg", "--crops", "out", code=1)
    run_detector("detect", "in", "--crops", "out", "--zone", "900,0,999,99", code=1)
    assert list_files("out") == ["1.person-1.jpg", "2/000001.person-1.jpg", "notes.jpg"]
    run_detector("detect", "in", "--crops", "out", "--exclude", "0,0,1,1")
    assert list_files("out") == ["notes.jpg"]


def test_resuming_writes_deleted_images_again(run_detector, mixed_directory, monkeypatch):
    command = ["detect", mixed_directory, "-o", "a.csv", "--draw", "drawn", "--crops", "crops"]
    with monkeypatch.context() as patch:
        patch.setattr("slidewise.detector.batch.Destination.write", interrupt_at_end)
        run_detector(*command, code=130)
    expected = read_tree("drawn"), read_tree("crops")
    Path("drawn/1.png").unlink()
    run_detector(*command, "--resume", code=1)
    assert (read_tree("drawn").keys(), read_tree("crops")) == (expected[0].keys(), expected[1])


def interrupt_at_end(destination, results):
    list(results)
    raise KeyboardInterrupt


def test_the_outputs_name_selects_its_format(run_detector, walker, save_image):
    save_image(walker, "a.jpg")
    for format_name in ("csv", "jsonl"):
        run_detector("detect", "a.jpg", "-o", f"x.{format_name}.gz")
        expected = run_detector("detect", "a.jpg", "--format", format_name, "-o", "-").stdout
        assert gzip.decompress(Path(f"x.{format_name}.gz").read_bytes()).decode() == expected
    for options in (["-o", "x.xlsx"], ["-o", "x.png"], ["-o", "x.csv", "--format", "coco"]):
        assert "cannot be written" in run_detector("detect", "a.jpg", *options, code=1).stderr
    assert list_files(".") == ["a.jpg", "x.csv.gz", "x.jsonl.gz"]


def test_the_longest_file_name_gets_its_outputs(run_detector, walker, save_image):
    for ending in "ab":
        save_image(walker, f"in/{'é' * 125}{ending}.jpg")
    run_detector("detect", "in", "--crops", "out", "--heat-map", "out", "--draw", "out")
    assert len(list_files("out")) == 6


def test_an_image_that_exhausts_memory_is_named_and_skipped(
    run_detector, walker, save_image, monkeypatch
):
    detect = Detector.detect

    def fail_on_large_images(detector, image, *arguments, **options):
        if image.width > 100:
            raise MemoryError
        return detect(detector, image, *arguments, **options)

    monkeypatch.setattr(Detector, "detect", fail_on_large_images)
    paths = save_image(walker, "large.png"), save_image(walker[:, :90], "small.png")
    result = run_detector("detect", *paths, code=1)
    assert "large.png: out of memory" in result.stderr and "small.png" in result.stdout


def test_a_urls_password_is_never_shown(tmp_path):
    errors = []
    detect_files("rtsp://me:secret@example.invalid/a", tmp_path / "a.csv", on_error=errors.append)
    assert "URL" in str(errors[0]) and "secret" not in str(errors[0])


@pytest.mark.parametrize("format_name", ["yolo", "voc", "coco"])
def test_prelabelled_photos_can_be_evaluated(run_detector, walker, save_image, format_name):
    photos = [save_image(walker, name) for name in ("photos/a.png", "photos/x/b.jpg")]
    output = "set/labels.json" if format_name == "coco" else "set"
    run_detector("detect", "photos", "--frames", "set", "--format", format_name, "-o", output)
    images = read_labels("set").images
    assert [str(image.path) for image in images] == ["set/a.png", "set/x/b.jpg"]
    assert [image.path.read_bytes() for image in images] == [p.read_bytes() for p in photos]
    assert json.loads(run_detector("evaluate", "set", "--format", "json").stdout)["recall"] == 1


@pytest.mark.parametrize(
    "options", [["-o", "out/pre.json"], ["--format", "yolo", "-o", "out"], ["-o", "pre.json"]]
)
def test_drawings_are_never_read_as_the_labelled_images(run_detector, walker, save_image, options):
    photo = save_image(walker, "photos/a.jpg")
    run_detector("detect", "photos", *options)
    run_detector("detect", "photos", "--draw", "drawn")
    for start in (options[-1], "."):
        (image,) = read_labels(start).images
        assert image.path.samefile(photo)


def test_yolo_output_has_a_data_yaml_that_lists_every_run(run_detector, walker, save_image):
    for day in ("mon", "tue"):
        save_image(walker, f"{day}/{day}.jpg")
        run_detector("detect", day, "--format", "yolo", "-o", "labels")
    directories = ["../mon", "../tue"]
    expected = {"train": directories, "val": directories, "nc": 1, "names": ["person"]}
    assert yaml.safe_load(Path("labels/data.yaml").read_text()) == expected
    assert read_labels("labels/data.yaml").box_count == 2
    Path("labels/data.yaml").write_text("names: [person, dog]")
    run_detector("detect", "mon", "--format", "yolo", "-o", "labels", "--overwrite")
    assert Path("labels/data.yaml").read_text() == "names: [person, dog]"


def test_ids_from_takes_the_category_that_has_the_boxes(run_detector, walker, save_image):
    save_image(walker, "a.jpg")
    truth = {
        "images": [{"id": 9, "file_name": "a.jpg"}],
        "categories": [{"id": 0, "name": "pedestrians"}, {"id": 1, "name": "person"}],
        "annotations": [{"image_id": 9, "category_id": 1, "bbox": [1, 1, 9, 9]}],
    }
    Path("truth.json").write_text(json.dumps(truth))
    result = run_detector("detect", "a.jpg", "--format", "coco-results", "--ids-from", "truth.json")
    assert {(r["image_id"], r["category_id"]) for r in json.loads(result.stdout)} == {(9, 1)}


def test_detect_files_does_what_the_command_does(run_detector, mixed_directory):
    summary = detect_files(mixed_directory, "a.csv", zones=["0,0,1,1"], stride=2)
    assert (summary.source_count, summary.result_count) == (6, 7)
    assert [failure.source for failure in summary.failures] == ["in/2b.jpg"]
    options = ["--zone", "0,0,1,1", "--stride", 2, "--format", "csv"]
    expected = run_detector("detect", mixed_directory, *options, code=1).stdout
    assert Path("a.csv").read_text() == expected
    with pytest.raises(InputError, match="format must be one of"):
        detect_files(mixed_directory, format="xlsx")


def test_a_model_of_another_class_names_it_everywhere(run_detector, detector, walker, save_image):
    object_class = replace(detector.model.object_class, name="red/panda")
    replace(detector.model, object_class=object_class).save("panda.safetensors")
    save_image(walker, "in/a.jpg")
    model = ["--model", "panda.safetensors"]
    run_detector("detect", "in", *model, "--crops", "crops", "-o", "pre.json")
    assert list_files("crops") == ["a.red_panda-1.jpg"]
    result = run_detector("evaluate", "pre.json", *model, "--report", "report.html")
    for text in (result.stdout, result.stderr, Path("report.html").read_text()):
        assert "red/panda" in text and "eople" not in text
    assert "no class named 'person'" in run_detector("evaluate", "pre.json", code=1).stderr
