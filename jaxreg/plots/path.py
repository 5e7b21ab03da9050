"""Figures against λ."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from jaxreg.plots.drawing import MOST_NAMED, axes_or_new, legend, scores_with_band

MOST_PATHS = 300  # beyond this the grey lines merge, and only slow the drawing
MARK_STYLES = ("-", ":", "-.")


def score_curve(
    lams: Any,
    mean_score: Any,
    score_se: Any = np.nan,
    train_score: Any = None,
    *,
    score_name: str = "loss",
    marks: Mapping[str, float] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The held-out score ± its standard error against λ. `marks` names the λ to draw a line at."""
    ax, lams = axes_or_new(ax), np.asarray(lams, float)
    _lam_axis(ax, lams)
    scores_with_band(ax, lams, mean_score, score_se, train_score, score_name)
    legend(ax, _mark(ax, marks))
    return ax


def target_scores(
    lams: np.ndarray, scores: np.ndarray, best_lams: np.ndarray, names: Sequence[str] | None, ax: Axes
) -> None:
    """A curve for each target, a column of `scores`, with a dot at its best λ."""
    order, total = np.argsort(lams), scores.shape[1]
    shown = np.arange(min(total, MOST_PATHS))
    _lam_axis(ax, lams)
    style: dict[str, Any] = {} if total <= MOST_NAMED else {"color": "0.8", "linewidth": 0.7}
    lines = ax.plot(lams[order], scores[order][:, shown], **style)
    best = np.abs(lams[:, None] - best_lams[shown]).argmin(axis=0)
    dots = ax.scatter(lams[best], scores[best, shown], s=12, color="0.2", zorder=3)
    named = (
        [(lines[k], names[k] if names else f"target {k}") for k in range(total)]
        if total <= MOST_NAMED
        else []
    )
    legend(ax, [*named, (dots, "best λ")])
    if total > MOST_PATHS:
        ax.set_title(f"the first {MOST_PATHS} of {total:,} targets", fontsize="medium")


def coefficient_paths(
    lams: Any,
    w: Any,
    names: Sequence[str] | None = None,
    *,
    marks: Mapping[str, float] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Each column of `w`, (L, n), against λ. The ten largest are named, and the next largest are grey.

    Size is taken at the first of `marks`, or without one as the largest along the path.
    """
    ax, lams, w = axes_or_new(ax), np.asarray(lams, float), np.asarray(w, float)
    order = np.argsort(lams)
    lams, w = lams[order], w[order]
    size = np.nan_to_num(np.abs(w))
    largest = size.max(axis=0)
    marked = size[np.abs(lams - next(iter(marks.values()))).argmin()] if marks else largest
    ranked = np.lexsort((-largest, -marked))[:MOST_PATHS]

    _lam_axis(ax, lams)
    others = [np.column_stack([lams, w[:, j]]) for j in ranked[MOST_NAMED:]]
    ax.add_collection(LineCollection(others, colors="0.8", linewidths=0.7, zorder=1))
    named = [
        (ax.plot(lams, w[:, j], marker="." if len(lams) == 1 else "")[0], names[j] if names else f"w[{j}]")
        for j in ranked[:MOST_NAMED]
    ]
    _mark(ax, marks)
    legend(ax, named, "upper right")  # where λ has shrunk the weights
    ax.set_ylabel("weight")
    if w.shape[1] > MOST_PATHS:
        ax.set_title(f"the {MOST_PATHS} largest of {w.shape[1]:,} weights", fontsize="medium")
    return ax


def _lam_axis(ax: Axes, lams: np.ndarray) -> None:
    """A logarithmic axis, with a linear stretch down to 0 where the grid holds it."""
    positive = lams[lams > 0]
    if len(positive) == len(lams):
        ax.set_xscale("log")
    elif len(positive):
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(positive.min())))
    ax.set_xlabel("λ")


def _mark(ax: Axes, marks: Mapping[str, float] | None) -> list[tuple[Any, str]]:
    return [
        (ax.axvline(lam, color="0.3", linewidth=1, linestyle=MARK_STYLES[i % len(MARK_STYLES)]), name)
        for i, (name, lam) in enumerate((marks or {}).items())
    ]
