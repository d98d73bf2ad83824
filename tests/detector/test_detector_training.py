import json
import pickle
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

from slidewise.core.storage.model_file import ModelFile, save_model
from slidewise.detector import Detector
from slidewise.detector.boxes import compute_pairwise_iou
from slidewise.detector.labels import read_labels
from slidewise.detector.network.architectures import create_network
from slidewise.detector.network.model import SHIPPED, Model
from slidewise.detector.training import Plan, retrain, retraining

QUICK = ["--steps", 3, "--batch-size", 4]
MODEL = "model.safetensors"


def write_figures(directory, count=15, class_name="person", extra=()):
    """A COCO directory of white figures on dark noise."""
    rng = np.random.default_rng(0)
    directory.mkdir(exist_ok=True)
    images, annotations = [], []
    for index in range(count):
        image = Image.fromarray(rng.integers(0, 50, (160, 200 + index, 3), np.uint8))
        x, y, height = rng.integers([5, 5, 70], [140, 45, 110]).tolist()
        ImageDraw.Draw(image).rectangle([x, y, x + 0.4 * height - 1, y + height - 1], "white")
        name = f"{chr(97 + index)}.png"
        images.append({"id": index, "file_name": name, "width": image.width, "height": 160})
        image.save(directory / name)
        annotations.append(
            {"image_id": index, "category_id": 1, "bbox": [x, y, 0.4 * height, height]}
        )
    annotations += [{"image_id": 0, "category_id": 1, "bbox": box} for box in extra]
    categories = [{"id": 1, "name": class_name}]
    document = {"images": images, "annotations": annotations, "categories": categories}
    (directory / "annotations.json").write_text(json.dumps(document))
    return directory


@pytest.fixture(scope="module")
def figures(tmp_path_factory):
    return write_figures(tmp_path_factory.mktemp("figures"), extra=[[0, 0, 4, 9]])


@pytest.mark.parametrize("arch", ["linear", "hog"])
def test_each_baseline_learns_and_loads_through_the_model_option(run_detector, figures, arch):
    options = ["--from", "scratch", "--arch", arch, "--steps", 40]
    result = run_detector("train", figures, *options, "--output", MODEL)
    assert "Verdict:" in result.stdout
    assert "ignored as too small 1" in result.stderr
    assert not list(Path().glob("*.checkpoint"))
    measured = run_detector("evaluate", figures, "--model", MODEL, "--format", "json")
    assert json.loads(measured.stdout)["ap50"] > (0.1 if arch == "linear" else 0.5)


def test_training_the_cnn_from_random_weights_changes_every_convolution(samples):
    plan = Plan(overrides={"steps": 2, "batch_size": 4, "validations": 1}, diagnose=False)
    weights = retrain([read_labels(samples / "street.json")], plan).model.weights
    initial = create_network("cnn", np.random.default_rng(0))[0].state()
    changes = [np.abs(weights[k] - array).max() for k, array in initial.items() if array.ndim == 4]
    assert 0 < min(changes) <= max(changes) < 0.05


def test_fine_tuning_reports_before_and_after(run_detector, figures):
    options = ["--steps", 10, "--batch-size", 4, "--report", "report.html"]
    result = run_detector("train", figures, *options, "--output", MODEL)
    assert result.stdout.split()[:4] == ["Held-out", "images", "Before", "After"]
    assert "Verdict:" in Path("report.html").read_text()
    assert Model.load(MODEL).graph != Model.load().graph


def test_a_new_class_is_named_by_the_model_and_its_outputs(run_detector, tmp_path):
    data = write_figures(tmp_path / "posts", class_name="post")
    options = ["--class-name", "post", "--steps", 25, "--batch-size", 4]
    assert "Before" not in run_detector("train", data, *options, "--output", MODEL).stdout
    object_class = Model.load(MODEL).object_class
    assert (object_class.name, object_class.aspect_ratio) == ("post", pytest.approx(0.4, abs=0.01))
    assert Detector.load(MODEL).detect(data / "a.png").class_name == "post"
    measured = run_detector("evaluate", data, "--model", MODEL, "--format", "json")
    assert json.loads(measured.stdout)["ap50"] > 0.5


def test_a_candidate_that_validates_worse_is_never_returned(samples, monkeypatch):
    start = Model.load()
    blind = replace(start, calibration=(1.0, -100.0))
    monkeypatch.setattr(retraining, "_iterate_candidates", lambda *_: iter([blind]))
    plan = Plan(start, overrides={"steps": 1, "batch_size": 4}, diagnose=False)
    outcome = retrain([read_labels(samples / "street.json")], plan)
    assert outcome.model is start
    assert not outcome.improved
    assert "starting model was kept" in outcome.lines()[-1]


def test_a_huge_rate_names_the_step_and_preserves_the_earlier_model(run_detector, figures):
    Path(MODEL).write_bytes(SHIPPED.read_bytes())
    options = ["--learning-rate", 1e9, "--output", MODEL, "--overwrite"]
    assert "diverged at step" in run_detector("train", figures, *QUICK, *options, code=1).stderr
    assert Path(MODEL).read_bytes() == SHIPPED.read_bytes()


def test_an_interrupted_run_resumes_to_the_same_model(figures, tmp_path):
    data = [read_labels(figures)]
    plan = Plan(
        Model.load(), overrides={"steps": 4, "batch_size": 4, "validations": 2}, diagnose=False
    )

    def raise_interrupt(progress):
        if progress.step >= 2:
            raise KeyboardInterrupt

    resumable = replace(plan, checkpoint=tmp_path / "checkpoint", resume=True)
    assert retrain(data, resumable, raise_interrupt).history.interrupted
    assert retrain(data, resumable).model.graph == retrain(data, plan).model.graph


def test_retraining_on_empty_frames_removes_a_false_positive_and_keeps_people(
    run_detector, save_image, street, walker
):
    """A poster of a person stands in for the post that keeps alerting."""
    poster = save_image(walker, "empty/poster.png")
    before = Detector.load().detect(street, threshold=0.7)
    assert len(before) >= 5
    assert len(Detector.load().detect(poster))
    assert "0 false positives remain" in run_detector("train", "empty", "--output", MODEL).stdout
    assert not len(Detector.load(MODEL).detect(poster))
    after = Detector.load(MODEL).detect(street)
    ious = compute_pairwise_iou(before.boxes, after.boxes).max(axis=1)
    assert (ious < 0.7).sum() <= 1  # the person on the poster


def test_one_class_alone_cannot_train_from_scratch(run_detector, save_image, walker):
    save_image(walker, "empty/a.png")
    result = run_detector("train", "empty", "--from", "scratch", "--output", MODEL, code=1)
    assert "only one class" in result.stderr


def test_bad_model_files_give_one_line_each(run_detector, figures):
    Path("pickle").write_bytes(pickle.dumps({"weights": 1}))
    Path("truncated").write_bytes(SHIPPED.read_bytes()[:5000])
    save_model("ranker", ModelFile("ranker", {}, {}))
    Path("newer").write_bytes(re.sub(rb'(format\\": )\d', rb"\g<1>9", SHIPPED.read_bytes()))
    causes = {
        "pickle": "a pickle",
        "truncated": "truncated",
        "ranker": "a ranker model",
        "newer": "newer model",
    }
    for name, cause in causes.items():
        (line,) = run_detector(
            "train", figures, "--from", name, *QUICK, "--output", MODEL, code=1
        ).stderr.splitlines()
        assert cause in line


def test_the_output_never_replaces_an_input(run_detector, figures):
    Path(MODEL).write_bytes(SHIPPED.read_bytes())
    options = ["--from", MODEL, "--output", MODEL, "--overwrite"]
    assert "also an input" in run_detector("train", figures, *options, code=1).stderr
