"""The shape of a loss near a point: curvature, the kind of critical point, and a descent direction.

Near w, L(w + v) is about L(w) + v'g + v'Hv / 2. Where the gradient g is 0, the Hessian H decides:
v'Hv > 0 for all v at a minimum, v'Hv < 0 for all v at a maximum, and both signs at a saddle.
H is never formed: everything here comes from products Hv, which cost two gradients each.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import ArrayLike

from .arrays import Array, convert_to_float

# From a vector of weights to the loss and its gradient.
Objective = Callable[[Array], tuple[float, Array]]


class Kind(StrEnum):
    NOT_CRITICAL = "not critical"
    MINIMUM = "minimum"
    MAXIMUM = "maximum"
    SADDLE = "saddle"
    FLAT = "too flat to tell"


@dataclass(frozen=True)
class Eigenpair:
    """A direction of unit length, and the loss's curvature along it."""

    value: float
    vector: Array
    error: float  # a true eigenvalue lies within this distance


@dataclass(frozen=True)
class CriticalPoint:
    """The result of `classify_point`."""

    kind: Kind
    gradient_length: float
    lowest: Eigenpair
    highest: Eigenpair


def hessian_vector_product(objective: Objective, point: ArrayLike, vector: ArrayLike) -> Array:
    """Hv, as the central difference of the gradient along v. Use float64 for precision."""
    w, v = convert_to_float(point), np.asarray(vector, np.float64)
    # This radius balances the rounding error against the error of the difference.
    radius = float(np.finfo(w.dtype).eps) ** (1 / 3) * max(float(np.abs(w).max()), 1)
    h = radius / (float(np.linalg.norm(v)) or 1)
    forward, backward = (
        np.array(objective((w + step * v).astype(w.dtype))[1], np.float64) for step in (h, -h)
    )
    product: Array = (forward - backward) / (2 * h)
    return product


def taylor_estimate(objective: Objective, point: ArrayLike, step: ArrayLike) -> float:
    """The second-order estimate of the loss at point + step."""
    v = np.asarray(step, np.float64)
    curvature = v @ hessian_vector_product(objective, point, v)
    loss, gradient = objective(convert_to_float(point))
    return float(loss + v @ gradient + curvature / 2)


def extreme_eigenpairs(
    objective: Objective, point: ArrayLike, iterations: int = 60, seed: int = 0
) -> tuple[Eigenpair, Eigenpair]:
    """The Hessian's lowest and highest eigenpairs, by Lanczos's method.

    It takes `iterations` products, and keeps as many vectors. With no more weights than that, the
    answer is exact.
    """
    w = convert_to_float(point)
    basis = np.zeros((min(iterations, w.size), w.size))
    projected = np.zeros((len(basis), len(basis)))  # the Hessian projected onto the basis
    rng = np.random.default_rng(seed)
    residual = rng.normal(size=w.size)
    for k in range(len(basis)):
        if (
            np.linalg.norm(residual) <= 1e-10 * np.abs(projected).max()
        ):  # no new direction: draw one
            residual = _orthogonalise_vector(rng.normal(size=w.size), basis[:k])
        basis[k] = residual / np.linalg.norm(residual)
        product = hessian_vector_product(objective, w, basis[k])
        projected[k, : k + 1] = basis[: k + 1] @ product
        residual = _orthogonalise_vector(product, basis[: k + 1])
    values, vectors = np.linalg.eigh(projected, "L")
    errors = np.linalg.norm(residual) * np.abs(vectors[-1])
    lowest, highest = (
        Eigenpair(float(values[i]), vectors[:, i] @ basis, float(errors[i])) for i in (0, -1)
    )
    return lowest, highest


def classify_point(
    objective: Objective, point: ArrayLike, tolerance: float = 1e-4, iterations: int = 60
) -> CriticalPoint:
    """Classify `point`. A gradient or a curvature within `tolerance` counts as 0."""
    length = float(np.linalg.norm(objective(convert_to_float(point))[1]))
    lowest, highest = extreme_eigenpairs(objective, point, iterations)
    if length > tolerance:
        kind = Kind.NOT_CRITICAL
    elif lowest.value < -tolerance and highest.value > tolerance:
        kind = Kind.SADDLE
    elif lowest.value - lowest.error > tolerance:
        kind = Kind.MINIMUM
    elif highest.value + highest.error < -tolerance:
        kind = Kind.MAXIMUM
    else:
        kind = Kind.FLAT
    return CriticalPoint(kind, length, lowest, highest)


def escape_saddle(objective: Objective, point: ArrayLike, iterations: int = 60) -> Array | None:
    """A lower point along the eigenvector of most negative curvature; None if there is none."""
    w = convert_to_float(point)
    lowest, _ = extreme_eigenpairs(objective, w, iterations)
    if not lowest.value < 0:
        return None
    best, min_loss = None, objective(w)[0]
    for distance in 2.0 ** np.arange(-6, 3):
        for side in (1, -1):
            trial: Array = (w + side * distance * lowest.vector).astype(w.dtype)
            if (loss := objective(trial)[0]) < min_loss:
                best, min_loss = trial, loss
    return best


def _orthogonalise_vector(vector: Array, basis: Array) -> Array:
    """The component of `vector` orthogonal to `basis`. The second pass removes rounding error."""
    for _ in range(2):
        vector = vector - (basis @ vector) @ basis
    return vector
