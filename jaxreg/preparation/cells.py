"""What kind of values a column holds, and those values as arrays."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from jaxreg.errors import InputError
from jaxreg.inputs import LARGEST
from jaxreg.preparation import spelling
from jaxreg.preparation.table import Table

SAMPLE_CELLS = 1000  # a column's kind is judged from this many cells, evenly spread
FEW = 10  # this many distinct values are a set of labels or of slips, not a measurement
NEARLY_ALL = 0.9

Kind = Literal["empty", "number", "date", "text", "nested"]


@dataclass(frozen=True)
class Labels:
    """Each row's position in the sorted `levels`, or −1 for a gap."""

    codes: np.ndarray
    levels: list[str]
    merged: list[list[str]]  # spellings that were read as one level, the one that names it first


def kind_of(column: pl.Series) -> tuple[Kind, str]:
    """The kind of a column, and the unit that stands beside its numbers.

    Numbers with some stray text are still numbers, so that reading them reports the stray cell.
    """
    if column.null_count() == len(column):
        return "empty", ""
    if column.dtype.is_numeric():
        return "number", ""
    if column.dtype.is_temporal():
        return "date", ""
    if column.dtype in (pl.Boolean, pl.Categorical, pl.Enum):
        return "text", ""
    if column.dtype != pl.String:
        return "nested", ""
    cells = _sample(column.drop_nulls()) or _sample(column.drop_nulls().unique(maintain_order=True))
    if not cells:
        return "empty", ""
    numbers = [cell for cell in cells if spelling.is_number(cell)]
    words = set(cells) - set(numbers)
    if len(words) <= FEW:
        if len(numbers) > len(cells) / 2 or len(set(numbers)) > FEW:
            return "number", ""
    elif len(numbers) >= NEARLY_ALL * len(cells):
        return "number", ""
    if sum(map(spelling.is_date, cells)) >= NEARLY_ALL * len(cells):
        return "date", ""
    units = Counter(filter(None, map(spelling.unit_of, cells)))
    if units and units.total() + len(numbers) >= NEARLY_ALL * len(cells):
        unit, count = units.most_common(1)[0]
        # A few values with letters, such as 4K and 8K, are labels. So are codes with many endings.
        if (len(words) > FEW or not unit[0].isalpha()) and count >= units.total() / 2:
            return "number", "" if numbers else unit  # beside bare numbers, as in 5k and 800, it is a stray
    return "text", ""


def read_numbers(
    table: Table, name: str, unit: str = "", remedy: str = "Correct or empty the cell."
) -> pl.Series:
    """A column as float64, with null for a gap. Any other text is an error that names its cell."""
    column = table.columns[name]
    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null):
        numbers = column if column.dtype == pl.Float64 else column.cast(pl.Float64)
    else:
        numbers = _parse(table, name, unit, remedy)
    if abs(float(numbers.sum())) < LARGEST:  # the quickest scan that NaN or infinity would spoil
        return numbers
    numbers = numbers.fill_nan(None)
    for row in (numbers.abs() > LARGEST).arg_true()[:1]:
        raise InputError(
            f"{table.cell(name, row)}, which is too large to fit. "
            f"Empty the cell, or rescale the column to under {LARGEST:g}."
        )
    return numbers


def read_labels(table: Table, name: str) -> Labels:
    """A column as levels. Spellings of one label are merged, under the commonest of them."""
    column = _as_text(table, name).rename("text")
    spellings: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    key_of = {}
    for text, count in column.drop_nulls().value_counts().iter_rows():
        label = spelling.tidy(text)
        if table.columns[name].dtype.is_float():
            label = label.removesuffix(".0")
        if label.lower() not in spelling.LABEL_GAPS:
            key_of[text] = spelling.label_key(label)
            spellings[key_of[text]][label] += count
    ranked = {key: sorted(sorted(seen), key=lambda s: -seen[s]) for key, seen in spellings.items()}
    keys = sorted(ranked, key=lambda key: ranked[key][0])
    position = {key: i for i, key in enumerate(keys)}
    codes = np.full(len(column), -1)
    if key_of:
        mapping = {text: position[key] for text, key in key_of.items()}
        codes = column.replace_strict(mapping, default=-1, return_dtype=pl.Int32).fill_null(-1).to_numpy()
    return Labels(codes, [ranked[key][0] for key in keys], [ranked[k] for k in keys if len(ranked[k]) > 1])


def _sample(column: pl.Series) -> list[str]:
    cells = column.gather_every(1 + len(column) // SAMPLE_CELLS).to_list()
    return [cell for cell in cells if not spelling.is_gap(cell)]


def _as_text(table: Table, name: str) -> pl.Series:
    column = table.columns[name]
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object, pl.Duration):
        raise InputError(
            f"column {name!r} of {table.source} holds {column.dtype} values. Convert it to numbers or text."
        )
    return column.cast(pl.String)


def _parse(table: Table, name: str, unit: str, remedy: str) -> pl.Series:
    text = _as_text(table, name)
    if table.decimal == ".":
        plain = text.cast(pl.Float64, strict=False)
        if plain.null_count() == text.null_count():
            return plain
    text = text.str.replace_many(spelling.LOOKALIKES).str.strip_chars()
    text = text.set(text.str.to_lowercase().is_in(list(spelling.NUMBER_GAPS)).fill_null(False), None)
    if unit:
        text = text.str.replace(unit, "", literal=True).str.strip_chars()
    text = text.str.replace(spelling.NEGATIVE, "-${1}${2}")

    fits = {mark: text.str.contains(pattern) for mark, pattern in spelling.NUMBER.items()}
    for row in (~(fits["."] | fits[","])).arg_true()[:1]:
        raise InputError(f"{table.cell(name, row)}, which is not a number. {remedy}")
    mark = _decimal_mark(table, name, text, fits)
    for row in (~fits[mark]).arg_true()[:1]:
        raise InputError(
            f"{table.cell(name, row)}, but the column's decimal mark is {mark!r}. Write its numbers alike."
        )
    return plain_digits(text, mark).cast(pl.Float64)


def plain_digits(text: pl.Series, mark: str) -> pl.Series:
    """Numbers with that decimal `mark`, spelled with a point and no grouping."""
    return text.str.replace_all(rf"[\s'{spelling.OTHER_MARK[mark]}]", "").str.replace(",", ".", literal=True)


def _decimal_mark(table: Table, name: str, text: pl.Series, fits: dict[str, pl.Series]) -> str:
    """The mark that the column's own cells prove; failing that, the table's."""
    points, commas = fits["."].sum(), fits[","].sum()
    if not table.decimal_given and (points != commas or not fits["."].all()):
        return "." if points >= commas else ","
    if table.decimal is None:
        for row in text.str.contains(spelling.EITHER_MARK).arg_true()[:1]:
            raise InputError(
                f"{table.cell(name, row)}, whose mark could separate decimals or thousands, and nothing else "
                "in the file says which. Give the decimal mark: --decimal . or --decimal ,"
            )
    return table.decimal or "."
