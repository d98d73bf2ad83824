import json
import string

import numpy as np
import pytest
from safetensors.numpy import save_file

ENCODERS = ("ms-marco-TinyBERT-L2-v2", "ms-marco-MiniLM-L6-v2")


def write_checkpoint(directory, layers, width=16, positions=64):
    """A BERT cross-encoder with random weights, which spells words out letter by letter."""
    from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

    pieces = ["[UNK]", "[CLS]", "[SEP]", *string.ascii_lowercase]
    pieces += [f"##{letter}" for letter in string.ascii_lowercase]
    tokeniser = Tokenizer(models.WordPiece({piece: n for n, piece in enumerate(pieces)}))
    tokeniser.normalizer = normalizers.BertNormalizer()
    tokeniser.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokeniser.add_special_tokens(pieces[:3])
    rng, weights = np.random.RandomState(layers), {}  # this generator's stream never changes

    def add_weights(name, *shape, centre=0.0):
        weights[f"{name}.weight"] = rng.normal(centre, 0.2, shape).astype(np.float32)
        weights[f"{name}.bias"] = rng.normal(0, 0.2, shape[0]).astype(np.float32)

    for kind, rows in ("word", len(pieces)), ("token_type", 2), ("position", positions):
        add_weights(f"bert.embeddings.{kind}_embeddings", rows, width)
    add_weights("bert.embeddings.LayerNorm", width, centre=1)
    for layer in (f"bert.encoder.layer.{n}" for n in range(layers)):
        for part in "self.query", "self.key", "self.value", "output.dense":
            add_weights(f"{layer}.attention.{part}", width, width)
        add_weights(f"{layer}.intermediate.dense", 2 * width, width)
        add_weights(f"{layer}.output.dense", width, 2 * width)
        add_weights(f"{layer}.attention.output.LayerNorm", width, centre=1)
        add_weights(f"{layer}.output.LayerNorm", width, centre=1)
    add_weights("bert.pooler.dense", width, width)
    add_weights("classifier", 1, width)
    config = {
        "model_type": "bert",
        "hidden_act": "gelu",
        "hidden_size": width,
        "num_hidden_layers": layers,
        "num_attention_heads": 2,
        "layer_norm_eps": 1e-12,
        "max_position_embeddings": positions,
    }
    directory.mkdir()
    (directory / "config.json").write_text(json.dumps(config))
    tokeniser.save(str(directory / "tokenizer.json"))
    save_file(weights, directory / "model.safetensors")


@pytest.fixture(scope="session")
def checkpoints(tmp_path_factory):
    directory = tmp_path_factory.mktemp("encoders")
    for layers, name in enumerate(ENCODERS, 1):
        write_checkpoint(directory / name, layers)
    return directory


@pytest.fixture
def tiny_encoders(checkpoints, monkeypatch):
    """Makes "deep" use the random checkpoints, and cache their graphs beside them."""
    monkeypatch.setenv("SLIDEWISE_ENCODERS", str(checkpoints))
    monkeypatch.setenv("SLIDEWISE_ALLOW_OTHER_ENCODERS", "1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(checkpoints / "cache"))
    return checkpoints
