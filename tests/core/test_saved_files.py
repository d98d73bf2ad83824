"""Files that version 0.1.0 saved. Every later version must open them: never regenerate them."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from slidewise.core import Classifier, Regressor
from slidewise.core.layers import Dense
from slidewise.core.losses import mean_squared_error
from slidewise.core.training import ArrayTask, Examples, Settings, train

FIXTURES = Path(__file__).parent / "fixtures"
FLOWER = [[6.0, 2.9, 4.9, 1.6]]


def fit_line(**options):
    """The run of which `checkpoint.safetensors` holds the first half."""
    layer, x = Dense(1, 1), np.arange(8, dtype=np.float32)[:, None]
    settings = Settings(learning_rate=0.1, steps=20, averaging=0.5)
    task = ArrayTask(layer, mean_squared_error, Examples(x, 2 * x + 1), settings)
    train(layer, task, settings, **options)
    return layer.weight.value.item(), layer.bias.value.item()


def test_a_saved_classifier_opens():
    model = Classifier.load(FIXTURES / "classifier.safetensors")
    assert model.classes_.tolist() == ["setosa", "versicolor", "virginica"]
    assert model.predict_proba(FLOWER)[0] == pytest.approx([0.016057, 0.203359, 0.780584], abs=1e-5)


def test_a_saved_regressor_opens():
    model = Regressor.load(FIXTURES / "regressor.safetensors")
    assert model.predict([FLOWER[0][:3]]) == pytest.approx([1.767519], abs=1e-5)


def test_a_saved_checkpoint_resumes(tmp_path):
    path, reports = shutil.copy(FIXTURES / "checkpoint.safetensors", tmp_path), []
    assert fit_line(checkpoint=path, resume=True, progress=reports.append) == pytest.approx(
        fit_line()
    )
    assert reports[0].step == 10


def test_a_saved_checkpoint_of_a_default_classifier_resumes(tmp_path):
    x = np.random.default_rng(0).normal(size=(300, 3))
    x[:, 2] = np.arange(300) % 20 == 0
    y = np.digitize(x[:, 0] + x[:, 1], [-0.5, 0.5])
    path, reports = shutil.copy(FIXTURES / "classifier-checkpoint.safetensors", tmp_path), []
    model = Classifier((4,)).fit(x, y, checkpoint=path, resume=True, progress=reports.append)
    assert reports[0].step == 500
    assert model.predict_proba([[0.2, 0.2, 0]])[0] == pytest.approx([0.0, 0.794, 0.206], abs=0.005)
