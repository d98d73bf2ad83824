"""A two-sample test of whether training and held-out inputs come from one distribution."""

import numpy as np

from ..arrays import Array

_MIN_ROWS, _SAMPLE_ROWS, _PROJECTED_FEATURES = 10, 400, 64


def compute_shift_auc(first: Array, second: Array) -> float | None:
    """How well a linear classifier separates two sets of rows; None if either has under 10.

    The result is an AUC minus two standard errors: about 0.5 or less for two samples of one
    distribution, and near 1 for different ones. The classifier is trained on one half of each set
    and tested on the other, so keep related rows, such as those of one query, adjacent.
    """
    if min(len(first), len(second)) < _MIN_ROWS:
        return None
    first, second = (
        rows[:: -(-len(rows) // _SAMPLE_ROWS)].reshape(-1, first[0].size)
        for rows in (first, second)
    )
    x = np.concatenate([first, second], dtype=np.float64)
    if x.shape[1] > _PROJECTED_FEATURES:
        x = x @ np.random.default_rng(0).normal(size=(x.shape[1], _PROJECTED_FEATURES))
    x = (x - x.mean(axis=0)) / (x.std(axis=0) + 1e-12)
    x = np.column_stack([x, np.abs(x).mean(axis=1) * 3])  # detects a change of variance, too
    halves = list(
        zip(*(np.array_split(rows, 2) for rows in np.split(x, [len(first)])), strict=True)
    )
    concordances = []
    for (a, b), (test_a, test_b) in (halves, halves[::-1]):
        centred = np.concatenate([a - a.mean(axis=0), b - b.mean(axis=0)])
        covariance = centred.T @ centred / len(centred) + 0.1 * np.eye(x.shape[1])
        direction = np.linalg.solve(covariance, b.mean(axis=0) - a.mean(axis=0))  # Fisher's LDA
        concordances.append(np.sign((test_b @ direction)[:, None] - test_a @ direction).mean())
    standard_error = np.sqrt((1 / len(first) + 1 / len(second)) / 12)
    return float((1 + np.mean(concordances)) / 2 - 2 * standard_error)
