"""Constant-velocity Kalman filters for boxes, with time in seconds.

A box is four independent coordinates: centre x, centre y, log width and log height. The centre's
noise is in units of the box's longer side, so that near and far objects behave alike.
"""

import numpy as np

from slidewise.core.arrays import Array

# The rows of one filter's state, which has a column for each coordinate.
POSITION, VELOCITY, POSITION_VARIANCE, COVARIANCE, VELOCITY_VARIANCE = range(5)

# Standard deviations for each coordinate.
_MEASUREMENT_NOISE = np.array([0.05, 0.05, 0.2, 0.08])
_INITIAL_SPEED = np.array([0.8, 0.25, 0.1, 0.1])  # per second; people walk a height a second
_ACCELERATION = np.array([0.25, 0.1, 0.03, 0.03])  # the change in speed over one second
_MOVING_CAMERA_ACCELERATION = np.array([0.8, 0.45, 0.25, 0.25])


def convert_to_coordinates(boxes: Array) -> Array:
    sizes = np.maximum(boxes[:, 2:] - boxes[:, :2], 1)
    return np.concatenate([(boxes[:, :2] + boxes[:, 2:]) / 2, np.log(sizes)], axis=1)


def convert_to_boxes(states: Array) -> Array:
    centres, half_sizes = states[:, POSITION, :2], np.exp(states[:, POSITION, 2:]) / 2
    return np.concatenate([centres - half_sizes, centres + half_sizes], axis=1)


def create_states(coordinates: Array) -> Array:
    """(n, 5, 4), at rest."""
    states, units = np.zeros((len(coordinates), 5, 4)), _get_units(coordinates)
    states[:, POSITION] = coordinates
    states[:, POSITION_VARIANCE] = (units * _MEASUREMENT_NOISE) ** 2
    states[:, VELOCITY_VARIANCE] = (units * _INITIAL_SPEED) ** 2
    return states


def predict_states(states: Array, seconds: float, is_camera_moving: bool) -> Array:
    position, velocity, variance, covariance, velocity_variance = states.transpose(1, 0, 2)
    acceleration = _MOVING_CAMERA_ACCELERATION if is_camera_moving else _ACCELERATION
    noise = (_get_units(position) * acceleration) ** 2 * seconds
    predicted = states.copy()
    predicted[:, POSITION] += velocity * seconds
    predicted[:, POSITION_VARIANCE] = variance + seconds * (
        2 * covariance + seconds * (velocity_variance + noise / 3)
    )
    predicted[:, COVARIANCE] += seconds * (velocity_variance + noise / 2)
    predicted[:, VELOCITY_VARIANCE] += noise
    return predicted


def compute_costs(states: Array, coordinates: Array) -> Array:
    """(states, measurements): the negative log-likelihood, relative to a certain, exact match.

    The residuals have Student's t distribution, because a half-hidden object's box is far off.
    """
    noise = (_get_units(states[:, POSITION]) * _MEASUREMENT_NOISE) ** 2
    variances = states[:, POSITION_VARIANCE] + noise
    squared = (coordinates - states[:, None, POSITION]) ** 2 / variances[:, None]
    uncertainty = np.log(variances / noise).sum(axis=1, keepdims=True) / 2
    costs: Array = 4.5 * np.log1p(squared / 8).sum(axis=2) + uncertainty  # 8 degrees of freedom
    return costs


def correct_states(states: Array, coordinates: Array, noise_factors: Array) -> Array:
    """Update each filter with its measurement, whose noise is scaled by a factor."""
    position, _, variance, covariance, _ = states.transpose(1, 0, 2)
    total = variance + (_get_units(position) * _MEASUREMENT_NOISE * noise_factors[:, None]) ** 2
    gain, velocity_gain, residual = variance / total, covariance / total, coordinates - position
    corrected = states.copy()
    corrected[:, POSITION] += gain * residual
    corrected[:, VELOCITY] += velocity_gain * residual
    corrected[:, POSITION_VARIANCE] -= gain * variance
    corrected[:, COVARIANCE] -= gain * covariance
    corrected[:, VELOCITY_VARIANCE] -= velocity_gain * covariance
    return corrected


def _get_units(coordinates: Array) -> Array:
    units = np.ones_like(coordinates)
    units[:, :2] = np.exp(np.maximum(coordinates[:, 2:3], coordinates[:, 3:]))
    return units
