"""What the figures have in common."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
lazy from matplotlib import pyplot  # only here, so that a caller with axes needs no backend

PANEL_INCHES = (5.5, 4.0)
MOST_NAMED = 10  # the length of matplotlib's colour cycle: more lines than this cannot be told apart
LONGEST_NAME = 36  # characters; a longer legend covers the figure
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}  # a user's text is never read as TeX


def panels(count: int) -> np.ndarray:
    """A row of axes in a new figure."""
    width, height = PANEL_INCHES
    _, axes = pyplot.subplots(1, count, figsize=(count * width, height), layout="constrained", squeeze=False)
    return axes[0]


def axes_or_new(ax: Axes | None) -> Axes:
    return panels(1)[0] if ax is None else ax


def legend(ax: Axes, named: Sequence[tuple[Artist, str]], loc: Any = "best") -> None:
    """Add entries to the legend of `ax`, each name shown as it is written."""
    shown = ax.get_legend()
    earlier = [] if shown is None else list(zip(shown.legend_handles, shown.get_texts(), strict=True))
    entries = [(handle, text.get_text()) for handle, text in earlier if handle is not None] + list(named)
    if not entries:
        return
    for handle, name in named:
        handle.set_label(name.replace("$", r"\$"))  # for a caller who makes the legend again
    # Names are set afterwards, because matplotlib drops a label that starts with an underscore.
    size = "small" if len(entries) < MOST_NAMED else "x-small"
    box = ax.legend([handle for handle, _ in entries], [" "] * len(entries), fontsize=size, loc=loc)
    for text, (_, name) in zip(box.get_texts(), entries, strict=True):
        name = " ".join(name.split())
        text.set(text=name if len(name) <= LONGEST_NAME else f"{name[: LONGEST_NAME - 1]}…", **LITERAL)


def scores_with_band(ax: Axes, x: np.ndarray, mean: Any, se: Any, train: Any, score_name: str) -> None:
    """The held-out score ± its standard error, and the training score. NaN leaves a gap."""
    order = np.argsort(x)
    named = []
    if np.isfinite(mean).any():
        mean, se = np.asarray(mean)[order], np.broadcast_to(se, x.shape)[order]
        [line] = ax.plot(x[order], mean, ".-", markersize=4)
        ax.fill_between(x[order], mean - se, mean + se, color=line.get_color(), alpha=0.2, linewidth=0)
        named.append((line, "held out ± 1 standard error" if np.isfinite(se).any() else "held out"))
    if train is not None:
        [line] = ax.plot(x[order], np.asarray(train)[order], "--")
        named.append((line, "training"))
    ax.set_ylabel(score_name, **LITERAL)
    legend(ax, named)
