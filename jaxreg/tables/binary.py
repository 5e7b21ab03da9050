"""Read Parquet files, workbooks and NumPy files."""

import re
import zipfile
from decimal import Decimal
from itertools import chain
from pathlib import Path

import numpy as np
import polars as pl
lazy import fastexcel

from jaxreg.errors import InputError
from jaxreg.inputs import listing
from jaxreg.limits import require_memory
from jaxreg.preparation.spelling import decimal_mark, is_number, tidy, unit_of
from jaxreg.preparation.table import Table
from jaxreg.tables import parquet
from jaxreg.tables.layout import find_layout
from jaxreg.tables.options import Reading
from jaxreg.tables.trimming import require_width, trimmed

HEAD_ROWS = 400  # these decide a sheet's layout
MEMORY_PER_BYTE = 4  # of an archive's unpacked size: the cells, and the columns made of them
STRIP = 512  # rows that are transposed at a time, to stay in cache
CELL_BYTES = 64  # as the reader holds it, and as text and a number
_FILLED_CELL = re.compile(rb'c r="([A-Z]{1,7})([0-9]{1,10})"[^<>/]*>')


def read_parquet(path: Path, reading: Reading) -> Table:
    frame = parquet.read_frame(path)
    return trimmed(
        str(path), frame.get_columns(), [tidy(name) for name in frame.columns], _row, ".", [], spaced=False
    )


def read_numpy(path: Path, reading: Reading) -> Table:
    """A matrix has numbered columns. A structured array, or an archive of arrays, has named ones."""
    _require_room(path)
    stored = np.load(path, mmap_mode="r", allow_pickle=False)
    if isinstance(stored, np.ndarray):
        arrays = {"": stored}
    else:
        with stored:
            arrays = {name: stored[name] for name in stored.files}
    if len(arrays) == 1:
        (only,) = arrays.values()
        arrays = {field: only[field] for field in only.dtype.names or ()} or {"": only}
    names: list[str] = []
    columns: list[pl.Series] = []
    for name, array in arrays.items():
        if array.ndim not in (1, 2) or array.dtype.kind not in "biufUSM":
            raise InputError(
                f"{path} holds an array of {array.dtype} with shape {array.shape}. "
                "Save columns or matrices of real numbers or text."
            )
        if columns and len(array) != len(columns[0]):
            raise InputError(f"the arrays in {path} differ in length. Save one row per observation in each.")
        matrix = array[:, None] if array.ndim == 1 else array
        require_width(str(path), len(columns) + matrix.shape[1])
        columns += _columns(matrix)
        names += [name] if matrix.shape[1] == 1 else [f"{name}{j + 1}" for j in range(matrix.shape[1])]
    return trimmed(str(path), columns, None if "" in arrays else names, _row, ".", [])


def read_workbook(path: Path, reading: Reading) -> Table:
    _require_room(path)
    book = fastexcel.read_excel(path.read_bytes())
    sheets = book.sheet_names
    if reading.sheet is not None:
        sheets = [name for name in sheets if name.casefold() == reading.sheet.casefold()]
        if not sheets:
            raise InputError(
                f"{path} has no sheet {reading.sheet!r}. Name one of {listing(book.sheet_names)}."
            )
    name = ""
    columns: list[pl.Series] = []
    for candidate in sheets:  # the first with numbers in a table, or else the first with anything
        text, numbers = (
            pl.DataFrame(book.load_sheet(candidate, header_row=None, skip_rows=0, dtypes=kind))
            for kind in ("string", "float")
        )
        is_table = min(text.shape) > 1 and any(column.count() > 1 for column in numbers)
        if is_table or not columns:
            name, columns = candidate, [_in_full(*pair) for pair in zip(text, numbers, strict=True)]
        if is_table:
            break

    head = zip(*(column.head(HEAD_ROWS).fill_null("").to_list() for column in columns), strict=True)
    rows = [list(row) for row in head]
    layout = find_layout(rows, reading.header, str(path), _row)
    notes = list(layout.notes)
    if len(sheets) > 1:
        notes.insert(0, f"Read sheet {name!r}, of {len(sheets)}; --sheet chooses another.")
    body = [column.slice(layout.start) for column in columns]
    decimal: str | None = "."
    if reading.decimal == "," or any(map(_has_number_with_comma, body)):
        # The reader gives a truth value for a cell that holds a number, and none for text that spells one.
        truths = pl.DataFrame(book.load_sheet(name, header_row=None, skip_rows=0, dtypes="boolean"))
        pairs = list(zip(body, truths.slice(layout.start), strict=True))
        typed = (column.filter(truth.is_null()).drop_nulls().head(HEAD_ROWS) for column, truth in pairs)
        decimal = decimal_mark(chain.from_iterable(typed))
        body = [_beyond_doubt(column, truth.is_not_null()) for column, truth in pairs]
    return trimmed(
        str(path),
        body,
        layout.names,
        lambda row: _row(layout.start + row),
        decimal,
        notes,
        predicting=reading.predicting,
    )


def _columns(matrix: np.ndarray) -> list[pl.Series]:
    if matrix.dtype.kind in "US":  # neither NumPy nor polars checks that stored text is valid Unicode
        text = matrix.astype(str)
        text.tobytes().decode("utf-32")
        return [pl.Series(column, dtype=pl.String) for column in text.T.tolist()]
    dtype = np.float64 if matrix.dtype.kind == "f" else matrix.dtype.newbyteorder("=")
    by_column, m = np.empty(matrix.shape[::-1], dtype), len(matrix)
    for start in range(0, m, STRIP):
        by_column[:, start : start + STRIP] = matrix[start : start + STRIP].T
    whole = pl.Series(by_column.ravel())
    return [whole.slice(j * m, m) for j in range(matrix.shape[1])]  # far quicker than making each


def _in_full(text: pl.Series, numbers: pl.Series) -> pl.Series:
    """The reader rounds numbers that it turns into text, so those that lost digits are written out again."""
    rounded = (text.cast(pl.Float64, strict=False) != numbers).fill_null(False)
    return numbers.cast(pl.String).zip_with(rounded, text)


def _has_number_with_comma(column: pl.Series) -> bool:
    return any(is_number(cell) or unit_of(cell) for cell in column.filter(column.str.contains(",")).unique())


def _beyond_doubt(text: pl.Series, is_true_number: pl.Series) -> pl.Series:
    """A column in which no decimal mark can change the true numbers. Among text, 1.234 becomes 1234e-3."""
    numbers = text.cast(pl.Float64, strict=False).set(~is_true_number, None)
    if numbers.null_count() == text.null_count():
        return numbers
    pointed = (numbers.is_not_null() & text.str.contains(".", literal=True)).arg_true()
    parts = (Decimal(cell).as_tuple() for cell in text[pointed])
    spelled = [f"{'-' * sign}{''.join(map(str, digits))}e{exponent}" for sign, digits, exponent in parts]
    return text.clone().scatter(pointed, spelled) if spelled else text


def _require_room(path: Path) -> None:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
            require_memory(MEMORY_PER_BYTE * size, f"unpacking {path}")
            for name in archive.namelist():
                if "worksheets/" in name:
                    _require_room_for_sheet(path, archive.read(name))


def _require_room_for_sheet(path: Path, xml: bytes) -> None:
    """The reader holds the whole rectangle up to the farthest cell, and ends the process if it cannot."""
    rows, letters = 0, set()
    for column, row in map(re.Match.groups, _FILLED_CELL.finditer(xml)):
        rows = max(rows, int(row))
        letters.add(column)
    widths = [sum(26**i * (letter - 64) for i, letter in enumerate(reversed(name))) for name in letters]
    job = f"a sheet of {path} with {rows:,} rows and {max(widths, default=0):,} columns"
    require_memory(CELL_BYTES * rows * max(widths, default=0), job, "Delete the cells far from the table.")


def _row(position: int) -> str:
    return f"row {position + 1}"
