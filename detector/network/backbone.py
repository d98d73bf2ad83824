"""MobileNetV4-Conv-Small (Qin et al. 2024) up to stride 32, and its ImageNet weights."""

from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from slidewise.core.layers import BatchNorm, Conv, DepthwiseConv, Layer, Residual, Sequential
from slidewise.core.layers.normalisation import PIXEL_CENTRE

REPOSITORY = "timm/mobilenetv4_conv_small.e2400_r224_in1k"  # Apache 2.0
REVISION = "331fb803779522b685cf942e15f914fb6741c1eb"
WEIGHTS_FILE = "model.safetensors"

_IMAGENET_MEAN = 255 * np.array([0.485, 0.456, 0.406], np.float32)
_IMAGENET_DEVIATION = 255 * np.array([0.229, 0.224, 0.225], np.float32)
# Name in the weights file, inputs, outputs, size and stride.
_STEM = [
    ("conv_stem", 3, 32, 3, 2),
    ("blocks.0.0.conv", 32, 32, 3, 2),
    ("blocks.0.1.conv", 32, 32, 1, 1),
    ("blocks.1.0.conv", 32, 96, 3, 2),
    ("blocks.1.1.conv", 96, 64, 1, 1),
]
# For each stage, its outputs; and each block's expanded width and two depthwise sizes (0: none).
_STAGES = [
    (96, [(192, 5, 5), *[(192, 0, 3)] * 4, (384, 3, 0)]),
    (128, [(576, 3, 3), (512, 5, 5), (512, 0, 5), (384, 0, 5), (512, 0, 3), (512, 0, 3)]),
]


def make_conv_unit(
    rng: np.random.Generator,
    inputs: int,
    outputs: int,
    size: int = 1,
    stride: int = 1,
    *,
    relu: bool,
) -> Sequential:
    conv = Conv(inputs, outputs, size, stride, rng=rng, use_bias=False)
    return Sequential(conv, BatchNorm(outputs, relu=relu))


def make_depthwise_unit(
    rng: np.random.Generator, channels: int, size: int, stride: int = 1, *, relu: bool
) -> Sequential:
    conv = DepthwiseConv(channels, size, stride, rng, use_bias=False)
    return Sequential(conv, BatchNorm(channels, relu=relu))


def make_bottleneck_units(
    rng: np.random.Generator, widths: tuple[int, int, int], sizes: tuple[int, int], stride: int = 1
) -> dict[str, Sequential]:
    """An inverted bottleneck: depthwise, 1x1 expansion, depthwise, 1x1 projection."""
    inputs, expanded, outputs = widths
    units = {}
    if sizes[0]:
        units["dw_start"] = make_depthwise_unit(rng, inputs, sizes[0], relu=False)
    units["pw_exp"] = make_conv_unit(rng, inputs, expanded, relu=True)
    if sizes[1]:
        units["dw_mid"] = make_depthwise_unit(rng, expanded, sizes[1], stride, relu=True)
    units["pw_proj"] = make_conv_unit(rng, expanded, outputs, relu=False)
    return units


def create_backbone(rng: np.random.Generator, weights_path: Path | None = None) -> list[Layer]:
    """The stages that end at strides 8, 16 and 32, over centred pixels.

    `weights_path` is WEIGHTS_FILE of REPOSITORY; without it, the weights are random.
    """
    units = {name: make_conv_unit(rng, *shape, relu=True) for name, *shape in _STEM}
    stages: list[Layer] = [Sequential(*units.values())]
    inputs = _STEM[-1][2]
    for stage_index, (outputs, shapes) in enumerate(_STAGES, 2):
        blocks: list[Layer] = []
        for index, (expanded, first, second) in enumerate(shapes):
            parts = make_bottleneck_units(
                rng, (inputs, expanded, outputs), (first, second), 1 if index else 2
            )
            units |= {f"blocks.{stage_index}.{index}.{k}.conv": unit for k, unit in parts.items()}
            blocks.append((Residual if index else Sequential)(*parts.values()))
            inputs = outputs
        stages.append(Sequential(*blocks))
    if weights_path:
        _load_weights(units, weights_path)
    return stages


def _load_weights(units: dict[str, Sequential], path: Path) -> None:
    arrays = load_file(path)
    for name, unit in units.items():
        prefix = name[: name.rindex("conv")]
        norm = prefix + ("bn" if f"{prefix}bn.weight" in arrays else "bn1")
        weight = arrays[f"{name}.weight"].transpose(2, 3, 1, 0)
        mean = arrays[f"{norm}.running_mean"]
        if name == _STEM[0][0]:
            # The weights expect ImageNet's standardisation, which is affine in centred pixels.
            offset = (PIXEL_CENTRE - _IMAGENET_MEAN) / _IMAGENET_DEVIATION
            mean = mean - offset @ weight.sum(axis=(0, 1))
            weight = weight * (PIXEL_CENTRE / _IMAGENET_DEVIATION)[:, None]
        unit.load_state(
            {
                "0.weight": weight,
                "1.gamma": arrays[f"{norm}.weight"],
                "1.beta": arrays[f"{norm}.bias"],
                "1.mean": mean,
                "1.variance": arrays[f"{norm}.running_var"],
            }
        )
