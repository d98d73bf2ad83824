"""Optimisers: rules that turn gradients into a step. Each matches PyTorch's of the same name.

The gradients of all parameters are gathered into one vector, so a step costs the same few NumPy
calls however many layers there are.
"""

import math
from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np

from .arrays import Array
from .layers import Parameter

_BLOCK_SIZE = 1 << 15  # elements: a block's gradient and slots stay in cache between passes
_FLUSH_INTERVAL = 64  # steps
_FLUSH_THRESHOLD = 1e-30


class Optimiser:
    """The base of the update rules. `clip`, if above 0, caps the norm of the whole gradient.

    `l2` adds the penalty l2 / 2 * w^2 to the loss. `weight_decay` does the same unless the rule
    decouples it. Both skip parameters whose `decays` is False.
    """

    slot_count: ClassVar[int]  # state values for each weight
    default_rate: ClassVar[float]  # suits a small network on standardised features

    def __init__(
        self,
        parameters: Iterable[Parameter],
        *,
        momentum: float = 0.9,
        weight_decay: float = 0.0,
        l2: float = 0.0,
        clip: float = 0.0,
    ) -> None:
        self.parameters = [parameter for parameter in parameters if parameter.rate_scale]
        self.momentum, self.weight_decay, self.clip = momentum, weight_decay, clip
        self.l2, self.steps = l2, 0
        ends = np.cumsum([parameter.value.size for parameter in self.parameters]).tolist()
        dtype = np.result_type(*(parameter.value.dtype for parameter in self.parameters))
        # The gradient, and then the step made from it.
        self._vector = np.zeros(ends[-1], dtype)
        self.slots = np.zeros((self.slot_count, ends[-1]), dtype)
        self._segments = [
            (parameter, segment.reshape(parameter.value.shape))
            for parameter, segment in zip(
                self.parameters, np.split(self._vector, ends), strict=False
            )
        ]
        size = _BLOCK_SIZE
        self._blocks = [
            (self._vector[start : start + size], list(self.slots[:, start : start + size]))
            for start in range(0, ends[-1], size)
        ]

    def step(self, rate: float) -> None:
        """Move every parameter against its `.grad`, in place."""
        self.steps += 1
        for parameter, segment in self._segments:
            segment[...] = parameter.grad
        if self.clip:
            self._vector *= self.clip / np.maximum(np.sqrt(self._vector @ self._vector), self.clip)
        if self.weight_decay:
            for parameter, segment in self._segments:
                if parameter.decays:
                    self._apply_decay(parameter.value, segment, rate * parameter.rate_scale)
        if self.l2:
            for parameter, segment in self._segments:
                if parameter.decays:
                    segment += self.l2 * parameter.value
        self._compute_step(rate)
        for parameter, segment in self._segments:
            if parameter.rate_scale != 1:
                segment *= parameter.rate_scale
            np.subtract(parameter.value, segment, out=parameter.value)
        if self.steps % _FLUSH_INTERVAL == 0:
            # A dead unit's momentum shrinks into denormal numbers, on which CPUs are very slow.
            self.slots *= np.abs(self.slots) > _FLUSH_THRESHOLD
            for parameter in self.parameters if self.l2 else ():  # and so do its penalised weights
                parameter.value *= np.abs(parameter.value) > math.sqrt(_FLUSH_THRESHOLD)

    def _compute_step(self, rate: float) -> None:
        for gradient, slots in self._blocks:
            self._apply_rule(gradient, slots, rate)

    def _apply_decay(self, value: Array, gradient: Array, rate: float) -> None:
        """Add the gradient of the penalty weight_decay / 2 * w^2."""
        gradient += self.weight_decay * value

    def _apply_rule(self, g: Array, slots: list[Array], rate: float) -> None:
        """Overwrite the gradient `g` with the amount to subtract from the weights."""
        raise NotImplementedError


class SGD(Optimiser):
    """Gradient descent with momentum: m = momentum * m + g, then w -= rate * m.

    At a constant rate this equals the classical v = momentum * v - rate * g, w += v, with
    v = -rate * m. Under a schedule, the current rate scales past gradients too, so a change of
    rate takes effect at once, where the classical form lags by 1 / (1 - momentum) steps.
    """

    slot_count = 1
    default_rate = 0.03

    def _apply_rule(self, g: Array, slots: list[Array], rate: float) -> None:
        (m,) = slots
        m *= self.momentum
        m += g
        np.multiply(m, rate, out=g)


class Adagrad(Optimiser):
    """A rate for each weight, and no momentum: s += g^2, then w -= rate * g / sqrt(s)."""

    slot_count = 1
    default_rate = 0.1
    epsilon = 1e-10

    def _apply_rule(self, g: Array, slots: list[Array], rate: float) -> None:
        (s,) = slots
        s += g * g
        g /= np.sqrt(s) + self.epsilon
        g *= rate


class AdamW(Optimiser):
    """w -= rate * (mean(g) / sqrt(mean(g^2)) + weight_decay * w), with exponential moving means.

    The first mean decays by `momentum` each step, and the second by `beta2`.
    """

    slot_count = 2
    default_rate = 0.01
    beta2 = 0.999
    epsilon = 1e-8

    def _apply_decay(self, value: Array, gradient: Array, rate: float) -> None:
        value *= 1 - rate * self.weight_decay

    def _apply_rule(self, g: Array, slots: list[Array], rate: float) -> None:
        m, v = slots  # discounted sums; dividing by the discounted counts makes them means
        m_count = (1 - self.momentum**self.steps) / (1 - self.momentum)
        root_v_count = math.sqrt((1 - self.beta2**self.steps) / (1 - self.beta2))
        m *= self.momentum
        m += g
        g *= g
        v *= self.beta2
        v += g
        np.sqrt(v, out=g)
        g += self.epsilon * root_v_count
        np.divide(m, g, out=g)
        g *= rate * root_v_count / m_count


class Muon(AdamW):
    """AdamW, but a weight matrix steps along its momentum with the singular values set near 1.

    Every direction of a layer then learns at one speed, which saves steps in deep networks (Jordan
    et al. 2024). The step is scaled to AdamW's size, so the same rates suit both. Vectors and
    matrices with a side under 16, such as an output layer, keep AdamW's rule.
    """

    def __init__(self, parameters: Iterable[Parameter], **options: Any) -> None:
        super().__init__(parameters, **options)
        # Each matrix's gradient and momentum, grouped by shape so that a group is one product.
        self._groups: dict[tuple[int, ...], list[tuple[Array, Array]]] = {}
        start = 0
        for _, segment in self._segments:
            g = segment.reshape(-1, (1, *segment.shape)[-1])
            m = self.slots[0, start : start + g.size].reshape(g.shape)
            start += g.size
            if min(g.shape) >= 16:
                g, m = (g, m) if len(g) >= g.shape[-1] else (g.T, m.T)
                self._groups.setdefault(g.shape, []).append((g, m))

    def _compute_step(self, rate: float) -> None:
        groups = self._groups.values()
        gradients = [np.stack([g for g, _ in group]) for group in groups]
        super()._compute_step(rate)  # updates every momentum, and gives the other parameters' steps
        for group, nesterov in zip(groups, gradients, strict=True):
            nesterov += self.momentum * np.stack([m for _, m in group])
            steps = _orthogonalise_matrices(nesterov) * (rate * 0.2 * math.sqrt(nesterov.shape[1]))
            for (g, _), step in zip(group, steps, strict=True):
                g[...] = step


def _orthogonalise_matrices(x: Array) -> Array:
    """Newton-Schulz iteration on a stack of tall matrices: it moves singular values near 1."""
    x = x / (np.sqrt((x * x).sum(axis=(1, 2), keepdims=True)) + 1e-7)
    for _ in range(5):
        gram = x.swapaxes(1, 2) @ x
        x = 3.4445 * x + x @ (2.0315 * gram @ gram - 4.775 * gram)
    return x


OPTIMISERS: dict[str, type[Optimiser]] = {
    "adamw": AdamW,
    "sgd": SGD,
    "adagrad": Adagrad,
    "muon": Muon,
}
