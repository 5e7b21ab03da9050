"""Write CSV in which users' text stays text when a spreadsheet opens it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

_SIGN = r"[=+\-@＝＋－＠]"
FORMULA = rf"(?s)^\s*{_SIGN}.|^[\t\r]"
# A spreadsheet that splits at semicolons or tabs does not see the quotes, and starts a cell after each.
LATER_FORMULA = rf'([;\t\r\n])((?:[^\S\t\r\n]|")*{_SIGN})'
NUMBER = r"^[+-](?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?$"


def csv_text(columns: Mapping[str, Any]) -> str:
    """A table as CSV. Numbers keep every digit, and NaN or None is an empty cell.

    Text that a spreadsheet would run as a formula, in a cell or a name, gets an apostrophe before it.
    """
    names = _inert(pl.Series(list(columns), dtype=pl.String))
    header = pl.DataFrame({str(j): [name] for j, name in enumerate(names)})
    body = pl.DataFrame({str(j): _column(values) for j, values in enumerate(columns.values())})
    return header.write_csv(include_header=False) + body.write_csv(include_header=False)


def _column(values: Any) -> pl.Series:
    array = np.asarray(values)
    if array.dtype.kind in "biuf":
        return pl.Series(array, nan_to_null=True)
    if array.dtype.kind == "U":
        return _inert(pl.Series(array, dtype=pl.String))
    return _inert(pl.Series([None if cell is None else str(cell) for cell in array], dtype=pl.String))


def _inert(text: pl.Series) -> pl.Series:
    text = ("'" + text).zip_with(text.str.contains(FORMULA) & ~text.str.contains(NUMBER), text)
    return text.str.replace_all(LATER_FORMULA, "${1}'${2}")
