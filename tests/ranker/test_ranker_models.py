"""The files in fixtures/ were saved by the first release. Every later one must open them."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

from slidewise.core.errors import ModelError
from slidewise.core.storage.model_file import ModelFile, load_model, save_model
from slidewise.ranker import Model, Page, Ranker
from slidewise.ranker.scoring.model import SHIPPED

FIXTURES = Path(__file__).parent / "fixtures"
PAGES = [
    Page(
        "Mend a flat tyre with a patch, in 10 minutes.",
        "Bike tube",
        "https://example.org/bike/tyres",
        ("Patch the tyre",),
        {"clicks": 40},
    ),
    "Bake the bread. " * 150 + "Fix the bike wheel.",
]
PAIRS = [("fix a flat bike tyre", page) for page in PAGES]


@pytest.mark.parametrize(
    ("kind", "logits", "tolerance"),
    [("lite", [0.7386, 0.9652], 1e-3), ("deep", [-0.8526, -0.802], 0.02)],
)
def test_a_saved_text_model_scores_as_it_did(tiny_encoders, kind, logits, tolerance):
    ranker = Ranker.load(FIXTURES / f"{kind}.safetensors")
    assert (ranker.kind, ranker.extra_signals) == (kind, ("clicks",))
    assert ranker.logits(PAIRS) == pytest.approx(logits, abs=tolerance)


def test_a_saved_model_of_features_scores_as_it_did():
    scores = Ranker.load(FIXTURES / "features.safetensors").score_features(
        [[1, 2, 3], [0, -1, 0.5]]
    )
    assert scores == pytest.approx([0.54922, 0.61076], abs=1e-4)


def test_saved_copy_of_deep_is_self_contained(tiny_encoders, tmp_path):
    Model.load("deep").save(tmp_path / "copy.safetensors")
    copy = Ranker.load(tmp_path / "copy.safetensors")
    assert (copy.logits(PAIRS) == Ranker.load("deep").logits(PAIRS)).all()


def test_the_shipped_models_are_under_twenty_megabytes():
    assert sum(path.stat().st_size for path in SHIPPED.glob("*.safetensors")) < 2 * 10**7


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda file: file.settings.pop("classifiers"),
        lambda file: file.settings.update(language="klingon"),
        lambda file: file.settings.update(matcher=None),
        lambda file: file.settings.update(encoders=["a", "b"]),
        lambda file: file.settings["classifiers"]["lite"]["signals"].__setitem__(0, "future"),
        lambda file: file.arrays.update({"vocabulary.weights": np.zeros(2, np.uint8)}),
        lambda file: file.arrays["matcher.cell.bias"].fill(np.nan),
    ],
)
def test_a_corrupt_model_is_refused_when_it_is_loaded(tmp_path, corrupt):
    file = load_model(FIXTURES / "lite.safetensors", "ranker")
    corrupt(file)
    save_model(tmp_path / "corrupt.safetensors", file)
    with pytest.raises(ModelError, match=r"corrupt\.safetensors is corrupt"):
        Ranker.load(tmp_path / "corrupt.safetensors")


def test_other_files_raise_specific_errors(tmp_path):
    (tmp_path / "pickle").write_bytes(pickle.dumps({}))
    (tmp_path / "truncated").write_bytes((FIXTURES / "lite.safetensors").read_bytes()[:9000])
    save_model(tmp_path / "other", ModelFile("detector", {}, {}))
    causes = {
        "pickle": "is a pickle",
        "truncated": "truncated",
        "other": "detector",
        "light": "lite, deep",
    }
    for name, cause in causes.items():
        with pytest.raises(ModelError, match=cause):
            Ranker.load(tmp_path / name)


def test_shipped_deep_opens_by_path_anywhere(tmp_path):
    shutil.copy(SHIPPED / "deep.safetensors", tmp_path)
    assert Model.load(tmp_path / "deep.safetensors").matcher is not None


def test_deep_file_needs_the_lite_file_that_it_was_saved_with(tmp_path):
    model = Model.load(FIXTURES / "deep.safetensors")
    model.save(tmp_path / "deep.safetensors", shares_base=True)
    with pytest.raises(ModelError, match="put both files"):
        Model.load(tmp_path / "deep.safetensors")
    model.save(tmp_path / "lite.safetensors")
    assert Model.load(tmp_path / "deep.safetensors").vocabulary.stems == model.vocabulary.stems
