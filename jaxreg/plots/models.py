"""Pictures of a model with one or two features, or two parameters."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap

from jaxreg.errors import InputError
from jaxreg.plots.drawing import LITERAL, axes_or_new, legend

POINTS = 300  # along each axis: smooth at the size of a page
MARGIN = 0.05  # of the data's range, drawn beyond each end
MARKERS = "o^sDvP"
LEVELS = 20


def fitted_curve(
    predict: Callable[[np.ndarray], Any], x: Any, y: Any, *, label: str | None = None, ax: Axes | None = None
) -> Axes:
    """The rows (x, y) of one feature, and the curve of `predict`, which is given a (points, 1) matrix.

    Labels that are text stand at 0, 1, … in sorted order, as a model numbers them.
    """
    x = _columns(np.reshape(x, (len(x), -1)), 1)[:, 0]
    ax, grid = axes_or_new(ax), _across(x)
    if any(isinstance(value, str) for value in np.ravel(y)):
        classes, y = np.unique(np.ravel(y), return_inverse=True)
        ax.set_yticks(range(len(classes)), classes.tolist(), **LITERAL)
    ax.scatter(x, y, s=18, color="0.2", zorder=3)
    [line] = ax.plot(grid, np.asarray(predict(grid[:, None])))
    legend(ax, [(line, label)] if label else [])
    ax.set(xlabel="x", ylabel="y")
    return ax


def decision_boundary(
    predict: Callable[[np.ndarray], Any], X: Any, y: Any, *, threshold: float = 0.5, ax: Axes | None = None
) -> Axes:
    """The rows of two features, marked by class, and the regions that `predict` gives to each class.

    `predict` is given a (points, 2) matrix. It returns the probability of the second class, which wins
    from `threshold` on, a column of probabilities for each class, or the labels themselves.
    """
    X, y = _columns(X, 2), np.ravel(y)
    ax, classes = axes_or_new(ax), np.unique(y)
    first, second = np.meshgrid(_across(X[:, 0]), _across(X[:, 1]))
    chance = np.asarray(predict(np.column_stack([first.ravel(), second.ravel()]))).reshape(*first.shape, -1)
    if chance.shape[-1] == 1 and np.isin(chance, classes).all():
        chance = 1.0 * (chance == classes)
    elif chance.shape[-1] == 1:
        chance = np.concatenate([np.full_like(chance, threshold), chance], axis=-1)
    count = chance.shape[-1]
    if count < len(classes):
        raise InputError(
            f"y has {len(classes)} classes, and predict tells only {count} apart. "
            "Return a column of probabilities for each class, or the labels."
        )
    colours = ListedColormap([f"C{k}" for k in range(count)])
    ax.contourf(first, second, chance.argmax(axis=-1), np.arange(count + 1) - 0.5, cmap=colours, alpha=0.15)
    for k in range(1, count):
        lead = chance[..., k] - np.delete(chance, k, axis=-1).max(axis=-1)
        if lead.min() < 0 < lead.max():
            ax.contour(first, second, lead, [0], colors="0.2", linewidths=1.2)
    points = [
        (
            ax.scatter(
                X[y == label, 0], X[y == label, 1], 18, color=f"C{k}", marker=MARKERS[k % len(MARKERS)]
            ),
            str(label),
        )
        for k, label in enumerate(classes)
    ]
    legend(ax, points)
    ax.set(xlabel="x₁", ylabel="x₂")
    return ax


def cost_surface(
    cost: Callable[[float, float], Any], w: Any, b: Any, *, path: Any = None, ax: Axes | None = None
) -> Axes:
    """`cost(w, b)` over the grid of the values `w` and `b`: contours, or a surface on 3D axes.

    `path` is a pair (values of w, values of b) to draw on top, such as the `.path` of one or more runs.
    """
    ax, height = axes_or_new(ax), np.vectorize(lambda w, b: float(cost(w, b)))
    grid = np.meshgrid(np.asarray(w, float), np.asarray(b, float))
    heights = height(*grid)
    trail = [] if path is None else [np.reshape(values, (-1, np.shape(path[1])[-1])) for values in path]
    if hasattr(ax, "plot_surface"):
        ax.plot_surface(*grid, heights, cmap="viridis", alpha=0.85, linewidth=0)
        ax.set(zlabel="cost J")
        trail += [height(*trail)] if trail else []
    else:
        # Levels at quantiles spread the lines over the picture, however steep its edges are.
        levels = np.unique(np.nanquantile(heights, np.linspace(0.04, 1, LEVELS) ** 2))
        ax.contour(*grid, heights, levels, cmap="viridis", linewidths=0.8)
    if trail:
        style: dict[str, Any] = {"markersize": 4, "linewidth": 1, "zorder": 4}
        runs = enumerate(zip(*trail, strict=True))
        lines = [ax.plot(*run, ".-", color=f"C{3 + k}", **style)[0] for k, run in runs]
        legend(ax, [(lines[0], "descent")])
    ax.set(xlabel="w", ylabel="b")
    return ax


def _columns(X: Any, count: int) -> np.ndarray:
    X = np.asarray(X, float)
    if X.shape[1:] != (count,):
        raise InputError(
            f"the features have shape {X.shape}, but this figure has room for {count}. "
            "Give the original columns, and expand them inside `predict`."
        )
    return X


def _across(values: np.ndarray) -> np.ndarray:
    margin = MARGIN * (np.ptp(values) or 1.0)
    return np.linspace(values.min() - margin, values.max() + margin, POINTS)
