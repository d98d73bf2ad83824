"""Check every layer, loss and optimiser of `core` against PyTorch, in float64.

python -m benchmarks.core.agreement

It exits with 1 if any of them disagrees, or has no check.
"""

import inspect
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional as f

from benchmarks.timing import print_table
from slidewise.core import layers, losses, softmax
from slidewise.core.arrays import Array
from slidewise.core.optimisers import OPTIMISERS

TOLERANCE = 1e-9
MUON_TOLERANCE = 0.05  # PyTorch orthogonalises in bfloat16
# Base classes, and layers with no deterministic counterpart in PyTorch.
EXEMPT_CLASSES = {"Layer", "Module", "Parameter", "Branches", "Dropout"}
RNG = np.random.default_rng(0)
Tensors = dict[str, torch.Tensor]
Row = tuple[str, str, float]  # the name in core, the case, and the error


def compute_error(*pairs: tuple[Array | float, torch.Tensor | None]) -> float:
    """The largest difference, as a fraction of the largest of PyTorch's values."""
    errors = []
    for actual, reference_value in pairs:
        assert reference_value is not None and np.shape(actual) == reference_value.shape
        expected = reference_value.detach().numpy()
        errors.append(np.abs(actual - expected).max() / np.abs(expected).max())
    return float(np.max(errors))


def run_in_torch(layer: layers.Layer, x: torch.Tensor, state: Tensors, training: bool) -> Any:
    """What `layer` computes, in PyTorch's members operations."""
    match layer:
        case layers.Dense():
            return f.linear(x, state["weight"].T, state["bias"])
        case layers.Conv():
            weight = state["weight"].permute(3, 2, 0, 1)
            geometry = layer.stride, layer.padding, layer.dilation, layer.inputs // weight.shape[1]
            return f.conv2d(x.movedim(-1, 1), weight, state.get("bias"), *geometry).movedim(1, -1)
        case layers.MaxPool() | layers.AveragePool():
            pool = f.max_pool2d if isinstance(layer, layers.MaxPool) else f.avg_pool2d
            return pool(x.movedim(-1, 1), layer.size).movedim(1, -1)
        case layers.GlobalAveragePool():
            return x.mean((1, 2))
        case layers.Flatten():
            return x.flatten(1)
        case layers.Upsample():
            return f.interpolate(x.movedim(-1, 1), scale_factor=layer.factor).movedim(1, -1)
        case layers.BatchNorm():
            arrays = (state[name] for name in ("mean", "variance", "gamma", "beta"))
            mode = training and not layer.frozen, 1 - layer.momentum, layer.epsilon
            return f.batch_norm(x.movedim(-1, 1), *arrays, *mode).movedim(1, -1)
        case layers.DepthToSpace():  # PyTorch orders (channel, cell), and core (cell, channel)
            reordered = x.unflatten(-1, (layer.factor**2, -1)).transpose(-1, -2).flatten(-2)
            return f.pixel_shuffle(reordered.movedim(-1, 1), layer.factor).movedim(1, -1)
        case layers.ReLU():
            return f.relu(x)
        case layers.Sigmoid():
            return torch.sigmoid(x)
        case layers.Standardise():
            return (x - state["mean"]) / state["deviation"]
        case layers.CentrePixels():
            return (x - 128) / 128
    y = x
    for name, child in layer.children().items():
        members = {
            key.partition(".")[2]: v for key, v in state.items() if key.startswith(f"{name}.")
        }
        y = run_in_torch(child, y, members, training)
    return x + y if isinstance(layer, layers.Residual) else y


def check_layers() -> Iterator[Row]:
    """Outputs in training and at inference, all gradients, and the moving averages."""
    rows, grid, frozen = (9, 8), (3, 11, 10, 8), layers.BatchNorm(8)
    frozen.frozen = True
    cases = [
        (layers.Dense(8, 5), rows, ""),
        (layers.Conv(8, 5), grid, "3x3"),
        (layers.Conv(8, 20, stride=2), grid, "stride 2"),
        (layers.Conv(8, 5, dilation=(3, 2)), grid, "dilated"),
        (layers.Conv(8, 5, size=1), grid, "1x1"),
        (layers.DepthwiseConv(8, 5, stride=2), grid, "stride 2"),
        (layers.MaxPool(), grid, ""),
        (layers.AveragePool(3), grid, ""),
        (layers.GlobalAveragePool(), grid, ""),
        (layers.Flatten(), grid, ""),
        (layers.Upsample(), grid, ""),
        (layers.BatchNorm(8), rows, "rows"),
        (layers.BatchNorm(8), grid, "grid"),
        (frozen, grid, "frozen"),
        (layers.DepthToSpace(2), grid, ""),
        (layers.ReLU(), grid, ""),
        (layers.Sigmoid(), rows, ""),
        (layers.Standardise(8), rows, ""),
        (layers.CentrePixels(), grid, ""),
        (layers.Sequential(layers.Dense(8, 4), layers.Sigmoid(), layers.Dense(4, 2)), rows, ""),
        (layers.Residual(layers.BatchNorm(8), layers.ReLU(), layers.Conv(8, 8)), grid, ""),
    ]
    for layer, shape, case in cases:
        parameters = layer.astype(np.float64).parameters()
        for name, array in layer.state().items():
            array[...] = RNG.uniform(-1 if name in parameters else 0.5, 1, array.shape)
        state = {
            k: torch.tensor(v, requires_grad=k in parameters) for k, v in layer.state().items()
        }
        x = RNG.normal(size=shape)
        tensor = torch.tensor(x, requires_grad=True)
        actual, reference_value = (
            layer.forward(x, training=True),
            run_in_torch(layer, tensor, state, True),
        )
        upstream = RNG.normal(size=actual.shape)
        reference_value.backward(torch.tensor(upstream))
        pairs = [(actual, reference_value), (layer.backward(upstream), tensor.grad)]
        pairs += [(parameter.grad, state[name].grad) for name, parameter in parameters.items()]
        pairs += [(array, state[name]) for name, array in layer.state().items()]
        pairs.append((layer.forward(x), run_in_torch(layer, tensor, state, False)))
        yield type(layer).__name__, case, compute_error(*pairs)


def check_losses() -> Iterator[Row]:
    """Values and gradients, with and without weights."""

    def compute_focal(scores: torch.Tensor, targets: torch.Tensor, reduction: str) -> torch.Tensor:
        cross_entropies = f.binary_cross_entropy_with_logits(scores, targets, reduction=reduction)
        return (scores.sigmoid() - targets) ** 2 * cross_entropies

    def compute_listwise(scores: torch.Tensor, gains: torch.Tensor, reduction: str) -> torch.Tensor:
        return f.cross_entropy(scores, f.normalize(gains, p=1), reduction=reduction)

    scores, soft = RNG.normal(0, 3, (9, 4)), softmax(RNG.normal(size=(9, 4)))
    cases: list[tuple[Any, Callable[..., torch.Tensor], Array, str]] = [
        (losses.cross_entropy, f.cross_entropy, soft.argmax(axis=1), "class indices"),
        (losses.cross_entropy, f.cross_entropy, soft, "soft targets"),
        (losses.binary_cross_entropy, f.binary_cross_entropy_with_logits, soft, ""),
        (losses.focal_cross_entropy, compute_focal, soft, ""),
        (losses.listwise_cross_entropy, compute_listwise, RNG.uniform(0, 3, (9, 4)), ""),
        (losses.mean_squared_error, f.mse_loss, soft, ""),
        (losses.mean_absolute_error, f.l1_loss, soft, ""),
    ]
    for actual, reference_value, targets, case in cases:
        errors = []
        for weights in (None, RNG.uniform(0, 2, 9)):
            tensor = torch.tensor(scores, requires_grad=True)
            each = (
                reference_value(tensor, torch.tensor(targets), reduction="none")
                .reshape(9, -1)
                .mean(1)
            )
            mean = each.mean() if weights is None else each @ torch.tensor(weights / weights.sum())
            mean.backward()
            loss, gradient = actual(scores, targets, weights)
            errors.append(compute_error((loss, mean), (gradient, tensor.grad)))
        yield actual.__name__, case, max(errors)


def check_optimisers() -> Iterator[Row]:
    """The distance travelled in 100 steps at a falling rate."""
    peers: dict[str, Any] = {
        "sgd": partial(torch.optim.SGD, momentum=0.9),
        "adagrad": torch.optim.Adagrad,
        "adamw": torch.optim.AdamW,
        "muon": partial(torch.optim.Muon, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
    }
    for name, peer in peers.items():
        for weight_decay, case in ((0.0, ""), (0.1, "weight decay")):
            start = RNG.normal(size=(40, 20))
            actual, reference_value = (
                layers.Parameter(start.copy()),
                torch.tensor(start, requires_grad=True),
            )
            optimiser = OPTIMISERS[name]([actual], weight_decay=weight_decay)
            reference = peer([reference_value], weight_decay=weight_decay)
            for rate in np.linspace(0.01, 0.001, 100).tolist():
                actual.grad[...] = RNG.normal(size=start.shape)
                reference_value.grad, reference.param_groups[0]["lr"] = (
                    torch.tensor(actual.grad),
                    rate,
                )
                optimiser.step(rate)
                reference.step()
            yield (
                name,
                case,
                compute_error((actual.value - start, reference_value - torch.tensor(start))),
            )


def list_checked_names() -> set[str]:
    """The names that need a check."""
    kinds = {name for name, kind in vars(layers).items() if inspect.isclass(kind)}
    functions = inspect.getmembers(losses, inspect.isfunction)
    members = {name for name, function in functions if function.__module__ == losses.__name__}
    public = {name for name in members if not name.startswith(("_", "compute_"))}
    return (kinds - EXEMPT_CLASSES) | public | set(OPTIMISERS)


def main() -> int:
    rows = [*check_layers(), *check_losses(), *check_optimisers()]
    print_table(["Name", "Case", "Relative error"], [(a, b, f"{gap:.0e}") for a, b, gap in rows])
    failed = {
        name for name, _, gap in rows if not gap < (MUON_TOLERANCE if name == "muon" else TOLERANCE)
    }
    failed |= list_checked_names() - {name for name, _, _ in rows}
    print(f"Wrong or unchecked: {', '.join(sorted(failed))}" if failed else "All agree.")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
