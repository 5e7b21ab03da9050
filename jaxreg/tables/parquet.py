"""Read a Parquet file.

On a damaged file polars may print a panic, or abort the process, so a process of its own does the decoding.
"""

import os
import subprocess
import sys
from pathlib import Path

import polars as pl

from jaxreg.errors import InputError
from jaxreg.limits import require_memory

REFUSED = 2  # the decoder's exit status when its standard output is the message of an `InputError`


def read_frame(path: Path) -> pl.DataFrame:
    done = subprocess.run(
        [sys.executable, "-P", "-m", __name__, path],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )
    if done.returncode == REFUSED:
        raise InputError(done.stdout.decode())
    if done.returncode:
        raise InputError(
            f"cannot read {path}: it is damaged, or is not Parquet. Check the file and its extension."
        )
    return pl.read_ipc_stream(done.stdout)


def _decode(path: Path) -> None:
    scan = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
    cells = scan.select(pl.len()).collect().item() * len(scan.collect_schema())
    require_memory(24 * cells, f"reading the {cells:,} cells of {path}")
    scan.collect().write_ipc_stream(sys.stdout.buffer)


if __name__ == "__main__":
    try:
        _decode(Path(sys.argv[1]))
    except InputError as error:
        sys.stdout.buffer.write(str(error).encode(errors="backslashreplace"))
        sys.exit(REFUSED)
