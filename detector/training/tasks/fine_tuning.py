"""Fine-tuning without catastrophic forgetting.

A network that sees one camera's frames alone loses what it knew of other scenes. So each batch
also holds replay images, unlike any real scene, on which the starting network is distilled into it.
"""

from collections.abc import Callable

import numpy as np

from slidewise.core.arrays import Array
from slidewise.core.layers import Layer
from slidewise.core.probability import sigmoid
from slidewise.core.training import Settings

from ...network.compile import build_network, compile_model
from ...network.model import Model
from ...network.window import LOGIT, PADDING_VALUE
from ...scan.scanner import Scanner
from ..samples.crops import Sampler
from .labelled import LabelledTask

_DISTILLATION_WEIGHT = 2.0  # against the loss on the labels


class FineTuningTask(LabelledTask):
    """The labelled task, plus distillation from the model that it starts from."""

    def __init__(
        self,
        network: Layer,
        sampler: Sampler,
        settings: Settings,
        validate: Callable[[], float | None],
        start: Model,
    ) -> None:
        super().__init__(network, sampler, settings, validate)
        self.teacher = create_teacher(start)

    def gradient(self, step: int, rng: np.random.Generator) -> float:
        batch = self.sample_batch(step)
        count, replay = len(batch.pixels), make_replay_images(batch.pixels, rng)
        inputs = self.sampler.window.compute_inputs(np.concatenate([batch.pixels, replay]))
        outputs = self.network.forward(inputs, training=True)
        loss, gradient = self.compute_loss_and_gradient(batch, outputs[:count])
        expected = self.teacher.classify_batch(replay).reshape(outputs[count:].shape)
        errors = outputs[count:] - expected
        # The windows that look like objects to either network are the ones that matter.
        weights = sigmoid(np.maximum(expected, outputs[count:])[..., LOGIT, None])
        weights *= _DISTILLATION_WEIGHT / weights.sum()
        self.network.backward(np.concatenate([gradient, 2 * weights * errors]), need_input=False)
        return loss + float((weights * errors**2).sum())


def create_teacher(model: Model) -> Scanner:
    """The model in float32, whose outputs equal those of its network before training."""
    return Scanner(compile_model(build_network(model), model.window), threads=None)


def make_replay_images(mosaics: Array, rng: np.random.Generator) -> Array:
    """Half as many mosaics: double exposures, with other colours and sometimes inverted."""
    images = []
    for first, second in zip(mosaics[: -(-len(mosaics) // 2)], mosaics[::-1], strict=False):
        second = np.roll(second[:: rng.choice([-1, 1])], rng.integers(256, size=2), axis=(0, 1))
        colours = np.eye(3) * rng.choice([-1, 1, 1]) + rng.normal(0, 0.5, (3, 3))
        centre = np.float32(PADDING_VALUE)
        mixed = first - centre + np.float32(rng.random()) * (second - centre)
        images.append((mixed @ colours.astype(np.float32) + centre).clip(0, 255).astype(np.uint8))
    return np.array(images)
