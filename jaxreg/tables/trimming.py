"""Name a table's columns, and take off what is not data: empty rows and columns, totals and footnotes."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from jaxreg.errors import InputError
from jaxreg.preparation.spelling import is_gap, is_number, tidy
from jaxreg.preparation.table import Table, counted, require_distinct

MOST_COLUMNS = 100_000
MOST_CLOSING_ROWS = 20
_TOTAL = r"(?:grand |sub-?|overall |column )?(?:totals?|totale|totaal|gesamt|summe|итого|合計|合计)"
_SUMMARY = r"sum|all|overall|mean|average|avg"
_SUBTOTAL = r"(?i)^\s*sub-?total\b"
ROUNDING = 0.01  # how far a sum or a mean, as it was printed, may be from the true one
_ROW_LABELS = re.compile(r"|unnamed: 0|row\.?names|__index_level_0__", re.IGNORECASE)


def require_width(source: str, width: int) -> None:
    if width > MOST_COLUMNS:
        raise InputError(
            f"{source} has {width:,} columns, and the limit is {MOST_COLUMNS:,}. "
            "Give so wide a matrix to jaxreg.sweep or jaxreg.fit in Python."
        )


def is_total(cells: Sequence[str]) -> bool:
    """Whether a row's text labels it as a total: that word alone in any cell, or opening the first."""
    words = [tidy(cell).strip("*:. ") for cell in cells if cell.strip()]
    return any(re.fullmatch(_TOTAL, word, re.IGNORECASE) for word in words) or any(
        re.match(rf"{_TOTAL}\b", word, re.IGNORECASE) for word in words[:1]
    )


def trimmed(
    source: str,
    columns: list[pl.Series],
    names: list[str] | None,
    place: Callable[[int], str],
    decimal: str | None,
    notes: list[str],
) -> Table:
    """A `Table` of the rows and columns that hold data. `place` goes by the rows as they are given here."""
    require_width(source, len(columns))
    rows = _filled_rows(columns)
    if len(rows) and (empty := int(rows[-1] - rows[0] + 1 - len(rows))):
        notes = [*notes, f"Skipped {counted(empty, 'empty row')} within the table."]
    if columns and columns[0].dtype == pl.String:
        subtotals = columns[0].str.contains(_SUBTOTAL).arg_true().to_numpy()
        if len(subtotals):
            notes = [
                *notes,
                f"Skipped {counted(len(subtotals), 'subtotal')}, from {place(int(subtotals[0]))}.",
            ]
            rows = np.setdiff1d(rows, subtotals)
    for _ in range(MOST_CLOSING_ROWS):
        what = _closing(columns, int(rows[-1])) if len(rows) > 1 else None
        if what is None:
            break
        notes = [*notes, f"Skipped {place(int(rows[-1]))}, {what}."]
        rows = rows[:-1]
    if not len(rows):
        raise InputError(f"{source} has no rows of data. Give a table with a row for each observation.")
    if len(rows) == rows[-1] - rows[0] + 1:
        columns = [column.slice(int(rows[0]), len(rows)) for column in columns]
    else:
        columns = [column.gather(rows) for column in columns]

    named: list[tuple[str, pl.Series]] = []
    row_labels = None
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
            row_labels = label
        named.append((label, column))
    if not named:
        raise InputError(f"{source} has no column of data. Give each column a name and values.")
    require_distinct([name for name, _ in named], f"columns of {source}")
    return Table(
        source,
        dict(named),
        lambda row: place(int(rows[row])),
        decimal,
        has_header=names is not None,
        row_labels=row_labels,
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


def _closing(columns: list[pl.Series], row: int) -> str | None:
    """What the last row is, if it is not data."""
    texts = [(column, column[row]) for column in columns if column.dtype == pl.String]
    words = [(column, cell) for column, cell in texts if cell and not is_gap(cell) and not is_number(cell)]
    if not words:
        return None
    column, first = words[0]
    once = (column == first).sum() == 1
    if is_total([cell for _, cell in words]) and (once or len(first.split()) <= 2):
        return "a total"
    # These words may be levels too, so the numbers must bear them out.
    if once and re.fullmatch(_SUMMARY, first.strip("*:. "), re.IGNORECASE) and _sums_up(columns, row):
        return "a sum or a mean"
    alone = once and column is columns[0] and all(_blank(other[row : row + 1])[0] for other in columns[1:])
    return "a note" if alone and len(columns) > 2 else None


def _sums_up(columns: list[pl.Series], row: int) -> bool:
    """Whether most numbers in a row are the sums, or the means, of those above."""
    agreements = []
    for column in columns:
        numbers = column.str.replace(",", ".", literal=True) if column.dtype == pl.String else column
        if column.dtype == pl.String or column.dtype.is_numeric():
            values = numbers.cast(pl.Float64, strict=False).to_numpy()
            above = values[:row][np.isfinite(values[:row])]
            if np.isfinite(values[row]) and len(above) > 1:
                agreements.append(np.isclose(values[row], [above.sum(), above.mean()], ROUNDING).any())
    return agreements.count(np.True_) > len(agreements) / 2


def _is_index(column: pl.Series) -> bool:
    """Whether a column is distinct whole numbers or distinct text."""
    if column.dtype.is_nested() or column.n_unique() < len(column):
        return False
    return not column.dtype.is_float() or bool((column % 1 == 0).all())
