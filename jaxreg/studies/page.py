"""One self-contained HTML page. The template escapes all text, and the page may load nothing."""

import hashlib
import math
from base64 import b64encode
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np

MOST_ROWS = 5000  # of a table; a browser sorts more only slowly, and the CSV files have them all

Terms = Sequence[tuple[str, str]]


def render(
    title: str,
    summary: Terms,
    lists: Mapping[str, Sequence[str]],
    figures: Sequence[tuple[str, bytes]],
    tables: Mapping[str, Mapping[str, np.ndarray]],
    provenance: Terms,
    config: str | None = None,
) -> str:
    """`lists` and `tables` are by heading. A figure is its caption and a PNG."""
    template, script = _parts()
    return template.render(
        title=title,
        summary=summary,
        lists=lists,
        figures=[(caption, b64encode(image).decode()) for caption, image in figures],
        tables=[_table(heading, columns) for heading, columns in tables.items()],
        provenance=provenance,
        config=config,
        script=script,
        script_hash=b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


@cache
def _parts() -> tuple[jinja2.Template, str]:
    page, script = (
        files(__package__).joinpath(name).read_text("utf-8") for name in ("report.html", "sort.js")
    )
    return jinja2.Template(page, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined), script


def _table(heading: str, columns: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Empty columns are left out."""
    cells = {
        name: [_cell(value) for value in values[:MOST_ROWS].tolist()] for name, values in columns.items()
    }
    cells = {name: column for name, column in cells.items() if any(text for text, _ in column)}
    return {
        "heading": heading,
        "columns": [(name, columns[name].dtype.kind in "iuf") for name in cells],
        "rows": list(zip(*cells.values(), strict=True)),
        "total": len(next(iter(columns.values()))),
    }


def _cell(value: Any) -> tuple[str, float | None]:
    """The text to show, and the number to sort by."""
    if type(value) is float:
        return "" if math.isnan(value) else f"{value:.5g}", value if math.isfinite(value) else None
    return "" if value is None else str(value), value if type(value) is int else None
