"""One training step of the detector's network, in `core` and in PyTorch, on one core and on two."""

import os
from functools import reduce
from operator import add

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from benchmarks.timing import format_duration, measure_side_by_side, print_table
from slidewise.core import layers
from slidewise.core.losses import mean_squared_error
from slidewise.core.optimisers import AdamW
from slidewise.detector.network.architectures import create_network

MOSAIC_COUNT, MOSAIC_SIDE, STEP_COUNT = 4, 384, 2


class Residual(torch.nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + super().forward(x)


class Branches(torch.nn.Module):
    def __init__(self, original: layers.Branches) -> None:
        super().__init__()
        self.nodes = torch.nn.ModuleList(map(convert_to_torch, original.layers))
        self.sources, self.results = original.sources, original.results

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        tensors = [x]
        for node, indices in zip(self.nodes, self.sources, strict=True):
            tensors.append(node(reduce(add, (tensors[index] for index in indices))))
        return torch.cat([tensors[index].flatten(2) for index in self.results], dim=2)


def convert_to_torch(layer: layers.Layer) -> torch.nn.Module:
    match layer:
        case layers.Branches():
            return Branches(layer)
        case layers.Residual():
            return Residual(*map(convert_to_torch, layer.layers))
        case layers.Sequential():
            return torch.nn.Sequential(*map(convert_to_torch, layer.layers))
        case layers.Conv():
            geometry = layer.size, layer.stride, layer.padding, layer.dilation
            groups = layer.inputs // layer.weight.value.shape[2]
            return torch.nn.Conv2d(layer.inputs, layer.outputs, *geometry, groups, layer.use_bias)
        case layers.BatchNorm():
            activations = [torch.nn.ReLU(inplace=True)] if layer.relu else []
            return torch.nn.Sequential(torch.nn.BatchNorm2d(layer.channels), *activations)
        case layers.Upsample():
            return torch.nn.Upsample(scale_factor=layer.factor)
        case layers.CentrePixels():
            return torch.nn.Identity()  # done on the way in
    raise TypeError(f"no PyTorch equivalent of {layer}")


def main() -> None:
    rng = np.random.default_rng(0)
    network, _ = create_network("cnn", rng)
    pixels = rng.integers(0, 256, (MOSAIC_COUNT, MOSAIC_SIDE, MOSAIC_SIDE, 3), np.uint8)
    optimiser = AdamW(network.parameters().values(), weight_decay=0.01)
    peer = convert_to_torch(network).to(memory_format=torch.channels_last)
    peer_optimiser = torch.optim.AdamW(peer.parameters(), 1e-4, fused=True)

    def step_in_core() -> None:
        outputs = network.forward(pixels, training=True)
        network.backward(mean_squared_error(outputs, np.ones_like(outputs))[1], need_input=False)
        optimiser.step(1e-4)

    def step_in_torch() -> None:
        peer_optimiser.zero_grad()
        outputs = peer((torch.from_numpy(pixels).permute(0, 3, 1, 2).float() - 128) / 128)
        torch.nn.functional.mse_loss(outputs, torch.ones_like(outputs)).backward()
        peer_optimiser.step()

    rows = []
    for threads in (1, 2):
        os.environ["OMP_NUM_THREADS"] = str(threads)
        torch.set_num_threads(threads)
        # Several steps a turn, because each library's idle threads spin for a while after its own.
        steps = {"core": step_in_core, "torch": step_in_torch}
        with threadpool_limits(threads):
            seconds = measure_side_by_side(
                {name: lambda f=f: [f() for _ in range(STEP_COUNT)] for name, f in steps.items()}
            )
        times = (format_duration(seconds[name] / STEP_COUNT) for name in steps)
        rows.append((threads, *times, f"{seconds['torch'] / seconds['core']:.2f}x"))
    print_table(["Cores", "`core`", "PyTorch", "Speed of `core`"], rows)


if __name__ == "__main__":
    main()
