"""A report's figures, as PNG. They use no pyplot, so they need no display and change no global setting."""

import io
import warnings
from collections import defaultdict
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator

from jaxreg.plots.curves import LOG_SPAN
from jaxreg.plots.drawing import LITERAL, LONGEST_NAME, MOST_NAMED, legend
from jaxreg.results.sweep import Sweep
from jaxreg.studies.records import Curve
from jaxreg.studies.study import Study

SWEEP_FIGURE: dict[str, Any] = {"figsize": (11, 4), "dpi": 130}
STUDY_FIGURE: dict[str, Any] = {"figsize": (10, 3.5), "dpi": 110}
MOST_SETTINGS = 20  # rows of a dot plot
MOST_FEATURES = 12
BESIDE = (1.02, 0.0)  # the legend's corner, in the axes' own units


def sweep_figure(result: Sweep) -> bytes:
    figure = Figure(**SWEEP_FIGURE, layout="constrained")
    result.plot(figure.subplots(1, 2))
    return _png(figure)


def study_figures(study: Study) -> list[tuple[str, bytes]]:
    """Each figure that the study has something for, with its caption."""
    figures = []
    for draw in (_results, _curves, _coefficients):
        figure = Figure(**STUDY_FIGURE)
        if caption := draw(study, figure):
            _plain_ticks(figure.axes[0])
            figures.append((caption, _png(figure)))
    return figures


def _png(figure: Figure) -> bytes:
    image = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        FigureCanvasAgg(figure).print_png(image, pil_kwargs={"compress_level": 2})
    return image.getvalue()


def _plain_ticks(ax: Axes) -> None:
    """On a logarithmic axis, minor ticks and typeset powers take most of the drawing time."""
    for axis in (ax.xaxis, ax.yaxis):
        if axis.get_scale() != "linear":
            axis.set(minor_locator=NullLocator(), major_formatter="{x:g}")


def _axes(figure: Figure, names_at_left: bool = False) -> Axes:
    """Room for names on one side. The margins are fixed, because a layout engine draws the figure twice."""
    ax = figure.add_axes((0.3 if names_at_left else 0.08, 0.14, 0.64, 0.8))
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _results(study: Study, figure: Figure) -> str | None:
    """Against the last axis that is all numbers, with a line for each other setting; or else as dots."""
    summary, name = study.summary(), study.headline
    if name is None:
        return None
    axes = study.setting_axes
    mean, sd = (np.array(summary[key], float) for key in (name, "sd"))
    scores = {row.get("score_name") for r in study.records if r.outcome for row in r.outcome.rows} - {None}
    name = f"held-out {' or '.join(sorted(map(str, scores)))}" if scores else name.replace("_", " ")
    spread = ", as the mean ± standard deviation over the seeds" * bool(np.isfinite(sd).any())
    if len(mean) < 2 or not np.isfinite(mean).any():
        return None
    along = next((axis for axis in axes[::-1] if _is_scale(summary[axis])), None)
    others = [axis for axis in axes if axis != along]
    labels = np.array([_label({axis: summary[axis][i] for axis in others}) for i in range(len(mean))])
    if along is None:
        shown = slice(MOST_SETTINGS)
        ax = _axes(figure, names_at_left=True)
        ax.errorbar(mean[shown], _name_rows(ax, list(labels[shown])), xerr=sd[shown], fmt="o")
        ax.set_xscale(_scale(mean[shown]))
        ax.set_xlabel(name, **LITERAL)
        return (
            f"The {name} of {'each setting' if len(mean) <= MOST_SETTINGS else 'the first settings'}{spread}."
        )
    ax, x, named = _axes(figure), summary[along].astype(float), []
    for label in list(dict.fromkeys(labels))[:MOST_NAMED]:
        at = np.flatnonzero(labels == label)[np.argsort(x[labels == label])]
        named.append((ax.errorbar(x[at], mean[at], sd[at], marker=".")[0], label))
    legend(ax, named if others else [], BESIDE)
    ax.set(xscale=_scale(x), yscale=_scale(mean))
    ax.set_ylabel(name, **LITERAL)
    ax.set_xlabel(along, **LITERAL)
    cut = f" The first {MOST_NAMED} lines are drawn." * (len(set(labels)) > MOST_NAMED)
    return f"The {name} against {along}{spread}.{cut}"


def _curves(study: Study, figure: Figure) -> str | None:
    groups: dict[str, list[Curve]] = defaultdict(list)
    for record in study.records:
        if record.outcome and record.outcome.curve:
            groups[_label(study.settings_of(record, study.setting_axes))].append(record.outcome.curve)
    if not groups:
        return None
    ax, named, curves = _axes(figure), [], [curve for group in groups.values() for curve in group]
    few, both = len(groups) <= MOST_NAMED, len(curves) <= MOST_NAMED and curves[0].train is not None
    for i, (label, group) in enumerate(groups.items()):
        colour: Any = f"C{i}" if few else colormaps["viridis"](0.9 * i / len(groups))
        style = {"color": colour, "linewidth": 1.5 if len(curves) <= MOST_NAMED else 0.6}
        ax.add_collection(LineCollection([np.array([c.x, c.y], float).T for c in group], **style))
        if both:
            trained = [np.array([c.x, c.train], float).T for c in group if c.train]
            ax.add_collection(LineCollection(trained, linestyle="--", **style))
        if label and (few or i in (0, len(groups) // 2, len(groups) - 1)):
            named.append((Line2D([], [], color=colour), label))
    x, y = (np.array([value for c in curves for value in getattr(c, key)], float) for key in "xy")
    if curves[0].x_name == "λ" and x.min() == 0 < x.max():
        ax.set_xscale("symlog", linthresh=x[x > 0].min())
    else:
        ax.set_xscale(_scale(x))
    ax.set(yscale=_scale(y), xlabel=curves[0].x_name)
    ax.autoscale_view()
    y_name = " or ".join(dict.fromkeys(curve.y_name for curve in curves))
    ax.set_ylabel(y_name, **LITERAL)
    legend(ax, named, BESIDE)
    return f"The {y_name} of each point against {curves[0].x_name}." + " Dashed: on the training rows." * both


def _coefficients(study: Study, figure: Figure) -> str | None:
    found: dict[str, list[float]] = defaultdict(list)
    for record in study.records:
        for name, value in record.outcome.coefficients.items() if record.outcome else ():
            found[name].append(value)
    if not found:
        return None
    names = sorted(found, key=lambda name: -sum(map(abs, found[name])))[:MOST_FEATURES]
    ax = _axes(figure, names_at_left=True)
    rows = np.repeat(_name_rows(ax, names), [len(found[name]) for name in names])
    ax.axvline(0, color="0.7", linewidth=1)
    ax.plot(np.concatenate([found[name] for name in names]), rows, "o", markersize=5, alpha=0.5)
    ax.set_xlabel("coefficient per standard deviation")
    return "The largest coefficients, with a dot for each point. With several outputs, their norm."


def _name_rows(ax: Axes, names: list[str]) -> np.ndarray:
    """Write the names down the side, and return their positions."""
    rows = np.arange(len(names))
    ax.set_yticks(
        rows, [f"{name:.{LONGEST_NAME}}{'…' * (len(name) > LONGEST_NAME)}" for name in names], **LITERAL
    )
    ax.set_ylim(len(names) - 0.5, -0.5)
    return rows


def _label(settings: dict[str, Any]) -> str:
    """Words speak for themselves, and numbers need their setting's name."""
    parts = []
    for axis, value in settings.items():
        if isinstance(value, str):
            parts.append(value)
        elif value is not None and value == value:
            parts.append(
                f"{axis.rpartition('.')[2]} = {format(value, 'g' if isinstance(value, float) else '')}"
            )
    return ", ".join(parts)


def _is_scale(values: np.ndarray) -> bool:
    return values.dtype.kind in "if" and bool(np.isfinite(values).all()) and len(set(values)) > 2


def _scale(values: np.ndarray) -> str:
    finite = values[np.isfinite(values)]
    return "log" if len(finite) and 0 < finite.min() < finite.max() / LOG_SPAN else "linear"
