"""The three window classifiers, from a logistic classifier on pixels up to a deep network."""

from functools import partial
from pathlib import Path

import numpy as np

from slidewise.core.layers import (
    Branches,
    CentrePixels,
    Conv,
    Layer,
    Residual,
    Sequential,
    Upsample,
)

from .backbone import create_backbone, make_bottleneck_units, make_conv_unit, make_depthwise_unit
from .window import BASE_STRIDE, LOGIT, OUTPUT_COUNT, Window

PRIOR_LOGIT = -5.0  # every window's initial logit: nearly all of them are background
_TEMPLATE_HEIGHTS = 64, 64 * 2 ** (1 / 3)  # px: a single template fits only a third of an octave


def create_network(
    architecture: str,
    rng: np.random.Generator,
    aspect_ratio: float = 0.41,
    backbone_path: Path | None = None,
) -> tuple[Layer, Window]:
    """An untrained classifier and its window, for objects of this width over height."""
    create_window = partial(
        Window, prior_size=(round(68 * aspect_ratio), 68), min_candidate_logit=-3.5
    )
    if architecture == "cnn":
        window = create_window(38.4, 256, 1, strides=(8, 16, 32), nms_iou=0.5, part_penalty=0)
        return _create_cnn(rng, backbone_path), window
    cells = 2 * min(round(5 * aspect_ratio), 8) + 1  # across a template
    if architecture == "hog":
        network = Sequential(_make_head(rng, 36, 1e-3, (11, cells)))
        return network, create_window(*_TEMPLATE_HEIGHTS, 3, "hog")
    if architecture == "linear":
        head = _make_head(rng, 3, 1e-4, (96, BASE_STRIDE * (cells + 1)), BASE_STRIDE)
        network = Sequential(CentrePixels(), head)
        return network, create_window(*_TEMPLATE_HEIGHTS, 3)
    raise ValueError(f"unknown architecture {architecture!r}")


def get_backbone_stages(network: Layer) -> list[Layer]:
    """The stages of a `cnn` network's backbone; none for any other network."""
    match network:
        case Sequential(layers=[_, stem, Branches(layers=[stage16, stage32, *_])]):
            return [stem, stage16, stage32]
    return []


def _make_head(
    rng: np.random.Generator,
    inputs: int,
    sigma: float = 0.01,
    size: int | tuple[int, int] = 1,
    stride: int = 1,
) -> Conv:
    head = Conv(inputs, OUTPUT_COUNT, size, stride, rng=rng, sigma=sigma)
    head.bias.value[LOGIT] = PRIOR_LOGIT
    return head


def _create_cnn(rng: np.random.Generator, backbone_path: Path | None) -> Layer:
    """A feature pyramid over the backbone: top-down to stride 8, then bottom-up to stride 32."""

    def make_block(width: int, expanded: int) -> Layer:
        units = make_bottleneck_units(rng, (width, expanded, width), (5, 0))
        units["pw_proj"].parameters()["1.gamma"].value[:] = 0.3  # starts near the identity
        return Residual(*units.values())

    def make_projection(inputs: int, outputs: int) -> Layer:
        return make_conv_unit(rng, inputs, outputs, relu=False)

    stem, stage16, stage32 = create_backbone(rng, backbone_path)
    # Each node's name, the nodes whose sum it takes, and its layers.
    nodes: list[tuple[str, str, list[Layer]]] = [
        ("c16", "c8", [stage16]),
        ("c32", "c16", [stage32]),
        ("p32", "c32", [make_projection(128, 128), make_block(128, 256)]),
        ("up16", "p32", [make_projection(128, 96), Upsample()]),
        ("lateral16", "c16", [make_projection(96, 96)]),
        ("p16", "lateral16 up16", [make_block(96, 192), make_block(96, 192)]),
        ("up8", "p16", [make_projection(96, 64), Upsample()]),
        ("lateral8", "c8", [make_projection(64, 64)]),
        (
            "down32",
            "p16",
            [make_depthwise_unit(rng, 96, 5, 2, relu=False), make_projection(96, 128)],
        ),
        ("head8", "lateral8 up8", [make_block(64, 96), make_block(64, 96), _make_head(rng, 64)]),
        ("head16", "p16", [make_block(96, 192), _make_head(rng, 96)]),
        ("head32", "p32 down32", [make_block(128, 256), _make_head(rng, 128)]),
    ]
    names = ["c8", *(name for name, _, _ in nodes)]
    sources = [[names.index(name) for name in inputs.split()] for _, inputs, _ in nodes]
    branches = Branches(*(Sequential(*layers) for _, _, layers in nodes), sources=sources)
    return Sequential(CentrePixels(), stem, branches)
