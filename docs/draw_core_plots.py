"""Draw the plots of docs/core.md: python docs/draw_core_plots.py"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from slidewise import core
from slidewise.core.arrays import Array
from slidewise.core.critical_points import escape_saddle
from slidewise.core.layers import Parameter
from slidewise.core.optimisers import SGD, Adagrad, Optimiser
from slidewise.core.reports.page import create_figure


def plot_softmax_curves() -> Figure:
    x = np.arange(-2.0, 6.0, 0.1)
    scores = np.vstack([x, np.ones_like(x), np.full_like(x, 0.2)])
    figure = create_figure(9, 2.9)
    panels = figure.subplots(1, 3, sharey=True)
    for axes, temperature in zip(panels, (0.1, 1, 10), strict=True):
        axes.plot(x, core.softmax(scores, axis=0, temperature=temperature).T)
        axes.set(title=f"Temperature {temperature}", xlabel="x")
    panels[0].set_ylabel("Probability")
    panels[-1].legend(["score x", "score 1", "score 0.2"])
    return figure


def compute_loss(w: Array) -> tuple[float, Array]:
    miss = 1 - w[0] * w[1]
    return miss**2, -2 * miss * w[::-1]


def trace_descent(
    kind: type[Optimiser], start: list[float], rate: float, momentum: float = 0
) -> Array:
    weights = Parameter(np.array(start))
    optimiser, points = kind([weights], momentum=momentum), [np.array(start)]
    for _ in range(40):
        weights.grad[:] = compute_loss(weights.value)[1]
        optimiser.step(rate)
        points.append(weights.value.copy())
    return np.array(points).T


def plot_descent() -> Figure:
    figure = create_figure(9, 4.3)
    comparison, saddle = panels = figure.subplots(1, 2, sharey=True)
    grid = np.array(np.meshgrid(*[np.linspace(-2, 2, 200)] * 2))
    for axes in panels:
        levels = [0.01, 0.1, 0.4, 1, 2, 4, 8, 16]
        axes.clabel(
            axes.contour(*grid, compute_loss(grid)[0], levels, colors="0.7", linewidths=0.7),
            fmt="%g",
        )
        axes.set(xlabel="$w_1$", aspect="equal")
    start = [-1.1, 1.7]
    comparison.plot(*trace_descent(SGD, start, 0.02), ".-", label="gradient descent")
    comparison.plot(*trace_descent(SGD, start, 0.02, momentum=0.8), ".-", label="with momentum")
    comparison.plot(*trace_descent(Adagrad, start, 0.5), ".-", label="Adagrad")
    comparison.set(title="40 steps on $(1 - w_1 w_2)^2$", ylabel="$w_2$")

    stalled = trace_descent(SGD, [-1.5, 1.5], 0.08)
    escaped = escape_saddle(compute_loss, stalled[:, -1])
    assert escaped is not None
    saddle.plot(*stalled, ".-", label="descent, into the saddle")
    saddle.plot(*np.column_stack([stalled[:, -1], escaped]), "C3--", label="eigenvector step")
    saddle.plot(*trace_descent(SGD, escaped.tolist(), 0.08), "C2.-", label="descent again")
    saddle.set(title="Leaving the saddle")
    comparison.legend(loc="lower right")
    saddle.legend(loc="lower right")
    return figure


if __name__ == "__main__":
    for name, draw in (("softmax", plot_softmax_curves), ("descent", plot_descent)):
        draw().savefig(Path(__file__).parent / "images" / f"{name}.png", dpi=100)
