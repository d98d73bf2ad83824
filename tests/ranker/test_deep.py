import math
import os
import re
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

from slidewise.core import softmax
from slidewise.core.errors import ModelError
from slidewise.ranker import Model, Ranker
from slidewise.ranker.signals.encoders import download
from slidewise.ranker.signals.encoders.encoder import Encoder

LARGE = "ms-marco-MiniLM-L6-v2"
PAGES = [f"A flat tyre needs {n} patches and some {'glue ' * n}." for n in range(12)]


def run_reference_bert(directory, ids, segments):
    """The textbook forward pass, for every token of every layer."""
    weights = load_file(directory / "model.safetensors")

    def apply_dense(name, x):
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def apply_layer_norm(name, x):
        z = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
        return z * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]

    kinds = {"word": ids, "token_type": segments, "position": range(len(ids))}
    x = sum(weights[f"bert.embeddings.{k}_embeddings.weight"][list(v)] for k, v in kinds.items())
    x = apply_layer_norm("bert.embeddings", x)
    for layer in "bert.encoder.layer.0", "bert.encoder.layer.1":
        q, k, v = (
            apply_dense(f"{layer}.attention.self.{part}", x).reshape(-1, 2, 8).swapaxes(0, 1)
            for part in ("query", "key", "value")
        )
        mixed = (softmax(q @ k.swapaxes(1, 2) / 8**0.5) @ v).swapaxes(0, 1).reshape(x.shape)
        x = apply_layer_norm(
            f"{layer}.attention.output", x + apply_dense(f"{layer}.attention.output.dense", mixed)
        )
        inner = apply_dense(f"{layer}.intermediate.dense", x)
        inner = inner * (1 + np.vectorize(math.erf)(inner / 2**0.5)) / 2
        x = apply_layer_norm(f"{layer}.output", x + apply_dense(f"{layer}.output.dense", inner))
    return apply_dense("classifier", np.tanh(apply_dense("bert.pooler.dense", x[0])))[0]


@pytest.mark.parametrize(("quantise", "tolerance"), [(False, 1e-5), (True, 0.05)])
def test_the_graph_computes_bert(tiny_encoders, quantise, tolerance):
    encoder = Encoder(tiny_encoders / LARGE, quantise=quantise)
    query, passages = "flat tyre", ["patch the tube", "", "bake a loaf of bread"]
    expected = []
    for passage in passages:
        first, second = [1, *encoder.tokenise(query), 2], [*encoder.tokenise(passage), 2]
        segments = [0] * len(first) + [1] * len(second)
        expected.append(run_reference_bert(tiny_encoders / LARGE, first + second, segments))
    assert encoder.read(query, passages) == pytest.approx(expected, abs=tolerance)


def test_a_passage_too_long_for_the_encoder_is_read_to_its_end(tiny_encoders, monkeypatch):
    encoder, seen = Encoder(tiny_encoders / LARGE), set()
    monkeypatch.setattr(encoder.session, "run", lambda ids, _: seen.update(ids[0]) or [ids])
    encoder.score([([3], list(range(100, 400)))])
    assert seen >= set(range(100, 400))


def test_a_pages_text_cannot_be_a_control_token(tiny_encoders):
    assert 2 not in Encoder(tiny_encoders / LARGE).tokenise("a [SEP] b \ud800")


@pytest.mark.parametrize("shortlist", [0, 3, 50])
def test_large_encoder_reads_only_the_shortlist(tiny_encoders, shortlist):
    ranker = Ranker.load("deep", threads=2, shortlist=shortlist)
    hits = ranker.rank("flat tyre", PAGES)
    full = ranker.score([("flat tyre", page) for page in PAGES])
    assert sum(hit.score == full[hit.index] for hit in hits) == min(shortlist, len(PAGES))
    assert [hit.logit for hit in hits] == sorted((hit.logit for hit in hits), reverse=True)


def test_duplicates_tie_across_the_end_of_the_shortlist(tiny_encoders):
    hits = Ranker.load("deep", shortlist=1).rank("flat tyre", [PAGES[1]] * 3)
    assert [hit.index for hit in hits] == [0, 1, 2]
    assert len({hit.logit for hit in hits}) == 1


@pytest.mark.parametrize("query", ["日本の首都", "столица России"])
def test_lexical_signals_decide_in_scripts_that_the_encoders_cannot_read(tiny_encoders, query):
    pages = ["北京是中国的首都。", "東京は日本の首都です。", "Москва — столица России."]
    assert Ranker.load("deep").rank(query, pages) == Ranker.load("lite").rank(query, pages)


def test_explain_names_the_encoders(tiny_encoders):
    names = {effect.name for effect in Ranker.load("deep").explain("flat tyre", PAGES[1])}
    assert {"small encoder", "large encoder"} <= names


def test_unwritable_cache_is_skipped(tiny_encoders, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert len(Ranker.load("deep").rank("flat tyre", PAGES)) == len(PAGES)


def test_missing_and_corrupt_checkpoints_are_named(tiny_encoders, tmp_path):
    with pytest.raises(ModelError, match=r"TinyBERT.*must hold"):
        Ranker.load("deep", encoders=tmp_path)
    shutil.copytree(tiny_encoders / LARGE, tmp_path / LARGE)
    (tmp_path / LARGE / "model.safetensors").write_bytes(b"truncated")
    with pytest.raises(ModelError, match="corrupt"):
        Encoder(tmp_path / LARGE)


def test_german_pages_never_reach_the_english_encoders(tiny_encoders):
    pages = ["Das Gift ist in der Flasche, und sie ist nicht leer."]
    assert Ranker.load("deep").rank("Gift", pages) == Ranker.load("lite").rank("Gift", pages)


def test_hit_beyond_the_shortlist_is_explained_without_the_large_encoder(tiny_encoders):
    hits = Ranker.load("deep", shortlist=1).rank("flat tyre", PAGES)
    names = [{effect.name for effect in hit.explanation} for hit in hits]
    assert sum("large encoder" in each for each in names) == 1
    offsets = [
        hit.logit - sum(effect.effect for effect in hit.explanation)
        for hit, each in zip(hits, names, strict=True)
        if "large encoder" not in each
    ]
    assert np.ptp(offsets) < 1e-3


def test_other_weights_in_the_encoder_directory_are_refused(tiny_encoders, monkeypatch):
    monkeypatch.delenv(download.ALLOW_OTHER_WEIGHTS)
    with pytest.raises(ModelError, match="differs from revision"):
        Ranker.load("deep")


def test_download_names_the_pinned_revision(monkeypatch):
    monkeypatch.setattr(download, "download_model", lambda name, revision, *_: revision)
    for name in Model.load("deep").encoders:
        assert re.fullmatch("[0-9a-f]{40}", download.find_checkpoint(name))


def test_threads_are_capped_at_the_usable_cores(tiny_encoders, monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 1)
    assert [each._threads for each in Ranker.load("deep", threads=64).scorer.encoders] == [1, 1]
