"""Name a table's columns, and take off what is not data: empty rows and columns, totals and footnotes."""

import re
from collections.abc import Callable

import numpy as np
import polars as pl

from jaxreg.errors import InputError
from jaxreg.preparation.table import Table, counted, require_distinct
from jaxreg.tables import totals
from jaxreg.tables.options import Reading

MOST_COLUMNS = 100_000
_ROW_LABELS = re.compile(r"|#|unnamed: 0(?:\.\d+)*|row\.?names|__index_level_\d+__", re.IGNORECASE)


def require_width(source: str, width: int) -> None:
    if width > MOST_COLUMNS:
        raise InputError(
            f"{source} has {width:,} columns, and the limit is {MOST_COLUMNS:,}. "
            "Give so wide a matrix to jaxreg.sweep or jaxreg.fit in Python."
        )


def trimmed(
    source: str,
    columns: list[pl.Series],
    names: list[str] | None,
    place: Callable[[int], str],
    notes: list[str],
    reading: Reading,
    *,
    spaced: bool = True,
) -> Table:
    """A `Table` of the rows and columns that hold data. `place` goes by the rows as they are given here.

    An empty row is spacing if the file's kind can be `spaced`, and otherwise a row of gaps.
    """
    require_width(source, len(columns))
    rows = _filled_rows(columns) if spaced or not columns else np.arange(len(columns[0]))
    if reading.predicting and len(columns) == 1 and len(rows):  # in one column, a gap leaves an empty line
        rows = np.arange(rows[0], rows[-1] + 1)
    if len(rows) and (empty := int(rows[-1] - rows[0] + 1 - len(rows))):
        notes = [*notes, f"Skipped {counted(empty, 'empty row')} within the table."]
    if columns and len(subtotals := totals.subtotals(columns, reading)):
        notes = [*notes, f"Skipped {counted(len(subtotals), 'subtotal')}, from {place(int(subtotals[0]))}."]
        rows = np.setdiff1d(rows, subtotals)
    for row, what in totals.closing_rows(columns, rows, reading):
        notes = [*notes, f"Skipped {place(row)}, {what}."]
        rows = rows[:-1]
    if not len(rows):
        raise InputError(f"{source} has no rows of data. Give a table with a row for each observation.")
    if totals.is_total(totals.words_in(columns, int(rows[-1]))):
        notes = [
            *notes,
            f"Kept {place(int(rows[-1]))} as data: it says total, but also names data, or is no sum.",
        ]
    if len(rows) <= rows[-1] - rows[0]:
        columns = [column.gather(rows) for column in columns]
    elif len(rows) < len(columns[0]):
        columns = [column.slice(int(rows[0]), len(rows)) for column in columns]

    named: list[tuple[str, pl.Series]] = []
    row_labels: list[str] = []
    for j, (name, column) in enumerate(zip(names or [""] * len(columns), columns, strict=True), 1):
        if not name:
            filled = ~_blank(column)
            if not filled.any() and (names is not None or not named or j == len(columns)):
                continue
            if names is not None and filled.mean() < 0.5:
                where = place(int(rows[filled.argmax()]))
                notes = [*notes, f"Skipped column {j}, which has no name and few values, as in {where}."]
                continue
        label = name or (str(len(named) + 1) if names is None else f"column {j}")
        if names is not None and _ROW_LABELS.fullmatch(name) and (name or not named) and _is_index(column):
            row_labels.append(label)
        named.append((label, column))
    if not named:
        raise InputError(f"{source} has no column of data. Give each column a name and values.")
    require_distinct([name for name, _ in named], f"columns of {source}")
    return Table(
        source,
        dict(named),
        lambda row: place(int(rows[row])),
        has_header=names is not None,
        row_labels=tuple(row_labels),
        notes=tuple(notes),
    )


def _blank(column: pl.Series) -> np.ndarray:
    if column.dtype == pl.String:
        return (column.str.strip_chars() == "").fill_null(True).to_numpy()
    return column.is_null().to_numpy()


def _filled_rows(columns: list[pl.Series]) -> np.ndarray:
    empty = np.ones(len(columns[0]) if columns else 0, bool)
    for column in sorted(columns, key=lambda column: column.dtype == pl.String):
        empty &= _blank(column)
        if not empty.any():
            break
    return np.flatnonzero(~empty)


def _is_index(column: pl.Series) -> bool:
    """Whether a column is distinct whole numbers or text, or counts up in runs, as in stacked tables."""
    if column.dtype.is_nested() or (column.dtype.is_float() and not (column % 1 == 0).all()):
        return False
    counts_up = (column.cast(pl.Float64, strict=False).diff() == 1).sum() > len(column) / 2
    return counts_up or column.n_unique() == len(column)
