"""Training on labelled crops."""

from collections.abc import Callable

import numpy as np

from slidewise.core.arrays import Array
from slidewise.core.layers import Layer
from slidewise.core.training import Settings

from ...network.window import OUTPUT_COUNT
from ..assignment import assign_targets
from ..loss import compute_loss
from ..samples.crops import Batch, Sampler


class LabelledTask:
    """Fits a network to the labels of a sampler's crops. `validate` scores the network as it is."""

    def __init__(
        self,
        network: Layer,
        sampler: Sampler,
        settings: Settings,
        validate: Callable[[], float | None],
    ) -> None:
        self.network, self.sampler, self.settings = network, sampler, settings
        self.validate = validate

    def gradient(self, step: int, rng: np.random.Generator) -> float:
        batch = self.sample_batch(step)
        inputs = self.sampler.window.compute_inputs(batch.pixels)
        loss, gradient = self.compute_loss_and_gradient(
            batch, self.network.forward(inputs, training=True)
        )
        self.network.backward(gradient, need_input=False)
        return loss

    def compute_loss_and_gradient(self, batch: Batch, outputs: Array) -> tuple[float, Array]:
        window, rows = self.sampler.window, outputs.reshape(len(outputs), -1, OUTPUT_COUNT)
        locations = window.locate_windows(*batch.pixels.shape[1:3])
        loss, gradient = compute_loss(rows, assign_targets(batch, rows, window), window, locations)
        return loss, gradient.reshape(outputs.shape)

    def sample_batch(self, step: int) -> Batch:
        """The batch depends only on the seed and `step`, so a resumed run repeats it."""
        rng = np.random.default_rng([self.settings.seed, step])
        return self.sampler.sample_batch(self.settings.batch_size, step, rng)
