"""Curves that show how training, more rows or a smaller step change an error."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from matplotlib import colormaps
from matplotlib.axes import Axes

from jaxreg.plots.drawing import MOST_NAMED, axes_or_new, legend, scores_with_band

LOG_SPAN = 50  # positive costs that span more than this factor get a logarithmic axis


def cost_curve(
    cost: Any,
    validation_cost: Any = None,
    *,
    steps: Any = None,
    labels: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """J against the step, for one run or for each row of `cost`. Validation costs are dashed.

    Of more than ten runs, the colours run from dark to light and an even sample is named.
    """
    ax, cost = axes_or_new(ax), np.reshape(cost, (-1, np.shape(cost)[-1]))
    steps = np.arange(cost.shape[1]) if steps is None else steps
    lines = ax.plot(steps, cost.T)
    if len(lines) > MOST_NAMED:
        for line, colour in zip(lines, colormaps["viridis"](np.linspace(0, 0.9, len(lines))), strict=True):
            line.set_color(colour)
    sample = np.unique(np.linspace(0, len(lines) - 1, MOST_NAMED).round().astype(int))
    named = [(lines[i], labels[i]) for i in sample] if labels else []
    if validation_cost is not None:
        dashed = ax.plot(steps, np.reshape(validation_cost, cost.shape).T, "--")
        for line, partner in zip(dashed, lines, strict=True):
            line.set_color(partner.get_color())
        named.append((dashed[0], "validation, without the penalty"))
    legend(ax, named)
    if 0 < np.nanmin(cost) < np.nanmax(cost) / LOG_SPAN:
        ax.set_yscale("log")
    ax.set(xlabel="step", ylabel="cost J")
    return ax


def learning_curve(
    sizes: Any,
    mean_score: Any,
    score_se: Any = np.nan,
    train_score: Any = None,
    *,
    score_name: str = "loss",
    ax: Axes | None = None,
) -> Axes:
    """The held-out score ± its standard error, and the training score, against the number of rows."""
    ax = axes_or_new(ax)
    scores_with_band(ax, np.asarray(sizes), mean_score, score_se, train_score, score_name)
    ax.set_xlabel("training rows")
    return ax


def finite_difference_error(
    cost: Callable[[Any], Any], params: Any, gradient: Any, *, steps: Any = None, ax: Axes | None = None
) -> Axes:
    """How far differences of `cost(params)` are from `gradient`, against the step size h, in float64.

    A right gradient gives a V: truncation error falls with h until rounding takes over. A wrong one
    gives a floor. The differences are taken along one fixed random direction.
    """
    ax = axes_or_new(ax)
    steps = np.logspace(-13, 0, 53) if steps is None else np.asarray(steps, float)
    with jax.enable_x64(True):
        point, unravel = ravel_pytree(jax.tree.map(lambda leaf: np.asarray(leaf, float), params))
        claimed = np.asarray(ravel_pytree(gradient)[0], float)
        direction = np.random.default_rng(0).normal(size=point.shape)
        direction /= np.linalg.norm(direction)
        far_back, back, here, ahead, far_ahead = np.array(
            [[float(cost(unravel(point + k * h * direction))) for h in steps] for k in range(-2, 3)]
        )
    slopes = {
        "forward, order 1": (ahead - here) / steps,
        "central, order 2": (ahead - back) / (2 * steps),
        "central, order 4": (8 * (ahead - back) - (far_ahead - far_back)) / (12 * steps),
    }
    errors = {name: np.abs(slope - claimed @ direction) for name, slope in slopes.items()}
    legend(ax, [(ax.plot(steps, error, ".-", markersize=4)[0], name) for name, error in errors.items()])
    ax.set_yscale("log", nonpositive="mask")
    ax.set(xscale="log", xlabel="step size h", ylabel="error of the slope")
    return ax
