"""Find the rows that sum up or annotate a table, and so are not data."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from jaxreg.preparation.cells import plain_digits
from jaxreg.preparation.spelling import is_gap, is_number, tidy

MOST_CLOSING_ROWS = 20
ROUNDING = 0.01  # how far a sum or a mean, as it was printed, may be from the true one
DWARFING = 2.5  # over the largest value above; a series that doubles reaches 2
_TOTAL = (
    r"(?:grand |sub-?|overall |column )?"
    r"(?:totals?|totale|totaal|gesamt(?:summe|ergebnis)?|insgesamt|summe|итого|合計|合计)"
)
# These words may be levels too, so the numbers must bear them out, or they must come after a total.
_SUMMARY = r"sum|σ|∑|all|overall|mean|average|avg|.+ totals?"
_STATISTIC = rf"{_SUMMARY}|n|count|median|min(?:imum)?|max(?:imum)?|s[de]|st(?:an)?d.*|var(?:iance)?|range"
_UNSURE = "a statistic"


def is_total(cells: Sequence[str]) -> bool:
    """Whether a row's text labels it as a total: that word alone in any cell, or opening the first."""
    words = [tidy(cell).strip("*:. ") for cell in cells if cell.strip()]
    return any(re.fullmatch(_TOTAL, word, re.IGNORECASE) for word in words) or any(
        re.match(rf"{_TOTAL}\b", word, re.IGNORECASE) for word in words[:1]
    )


def subtotals(column: pl.Series) -> np.ndarray:
    """The rows labelled `Subtotal`, or `East Total` below those of `East`, as spreadsheets write them."""
    if column.dtype != pl.String or not column.str.contains("(?i)total").any():
        return np.array([], int)
    labels = column.str.strip_chars().str.to_lowercase().replace("", None)
    found = labels.str.contains(r"^sub-?total\b") | (labels == labels.forward_fill().shift() + " total")
    return found.arg_true().to_numpy()


def closing_rows(columns: list[pl.Series], rows: np.ndarray, predicting: bool) -> list[tuple[int, str]]:
    """The last of `rows` that are not data, from the bottom up, each with what it is."""
    found = []
    for row in map(int, rows[:0:-1][:MOST_CLOSING_ROWS]):
        if (what := _closing(columns, row, predicting)) is None:
            break
        found.append((row, what))
    while found and found[-1][1] == _UNSURE:
        found.pop()
    return found


def _closing(columns: list[pl.Series], row: int, predicting: bool) -> str | None:
    texts = [(column, column[row]) for column in columns if column.dtype == pl.String]
    words = [(column, cell) for column, cell in texts if cell and not is_gap(cell) and not is_number(cell)]
    if not words:
        return "a sum" if _is_bare_sum(columns, row) else None
    column, first = words[0]
    once, label = (column == first).sum() == 1, first.strip("*:. ")
    if is_total([cell for _, cell in words]) and (once or len(first.split()) <= 2):
        return "a total"
    if once and re.fullmatch(_SUMMARY, label, re.IGNORECASE) and _sums_up(columns, row):
        return "a sum or a mean"
    alone = column is columns[0] and not any(
        str(c[row] if c[row] is not None else "").strip() for c in columns[1:]
    )
    # A label and gaps are a row to predict. Only prose, or text below numbers, is surely a note.
    surely = not predicting or ":" in first or len(first.split()) > 3 or is_number(column[0] or "")
    if once and alone and surely and len(columns) > 2:
        return "a note"
    return _UNSURE if once and re.fullmatch(_STATISTIC, label, re.IGNORECASE) else None


def _sums_up(columns: list[pl.Series], row: int) -> bool:
    """Whether most numbers in a row are the sums, or the means, of those above."""
    agreements = [
        any(np.isclose(value, [above.sum(), above.mean()], ROUNDING).any() for value, above in readings)
        for column in columns
        if (readings := _readings(column, row))
    ]
    return sum(agreements) > len(agreements) / 2


def _is_bare_sum(columns: list[pl.Series], row: int) -> bool:
    """With no label to go by, every number must be its column's sum, and two must dwarf the rows above."""
    dwarfing = 0
    for readings in filter(None, (_readings(column, row) for column in columns)):
        sums = [(value, above) for value, above in readings if np.isclose(value, above.sum(), ROUNDING)]
        if not sums:
            return False
        dwarfing += any(abs(value) > DWARFING * np.abs(above).max() for value, above in sums)
    return dwarfing > 1


def _readings(column: pl.Series, row: int) -> list[tuple[float, np.ndarray]]:
    """The number in a row and those above it, under each decimal mark that gives some."""
    spellings = [column] if column.dtype.is_numeric() else []
    if column.dtype == pl.String:
        spellings = [plain_digits(column, mark) for mark in ".,"]
    numbers = (spelled.cast(pl.Float64, strict=False).to_numpy() for spelled in spellings)
    pairs = ((values[row], values[:row][np.isfinite(values[:row])]) for values in numbers)
    return [(value, above) for value, above in pairs if np.isfinite(value) and len(above) > 1]
