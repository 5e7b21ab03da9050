"""Read a table from a file of any supported kind."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from jaxreg.errors import InputError
from jaxreg.limits import require_memory
from jaxreg.preparation.table import Table
from jaxreg.tables.binary import read_numpy, read_parquet, read_workbook
from jaxreg.tables.options import Reading
from jaxreg.tables.text import read_text

READERS = {
    **dict.fromkeys([".parquet", ".pq"], read_parquet),
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], read_workbook),
    **dict.fromkeys([".npy", ".npz"], read_numpy),
}
PACKED = (".gz", ".zip", ".bz2", ".xz", ".zst", ".7z")
MEMORY_PER_BYTE = 2  # the columns as read, and the matrix made of them


def read_table(path: Path | str, reading: Reading | None = None) -> Table:
    """The table in a file, whose kind its extension tells; any unknown extension means text."""
    path, reading = Path(path), reading or Reading()
    if reading.decimal not in (None, ".", ","):
        raise InputError(f"the decimal mark is {reading.decimal!r}. Give a point or a comma.")
    if path.suffix.lower() in PACKED:
        raise InputError(f"{path} is compressed. Unpack it first.")
    try:
        if not path.exists():
            raise InputError(f"there is no file {path}. Give the path of a table.")
        if not path.is_file():
            raise InputError(f"{path} is a folder, a pipe or a device. Give the path of a file.")
        require_memory(MEMORY_PER_BYTE * path.stat().st_size, f"reading {path}")
        table = READERS.get(path.suffix.lower(), read_text)(path, reading)
    except InputError:
        raise
    except (Exception, pl.exceptions.PanicException) as error:
        if path.suffix.lower() not in READERS and not isinstance(error, OSError | pl.exceptions.PolarsError):
            raise
        # The readers of binary formats raise errors of many kinds, and each means a file that is unsound.
        cause = (str(error).splitlines() or [type(error).__name__])[0]
        raise InputError(f"cannot read {path}: {cause:.200}. Check the file and its extension.") from error
    return table if reading.decimal is None else replace(table, decimal=reading.decimal, decimal_given=True)
