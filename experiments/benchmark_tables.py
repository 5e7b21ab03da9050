"""Time the loading of a large CSV file, beside the bare reader.

    python experiments/benchmark_tables.py [numbers] [mixed] [--gigabytes 1] [--folder DIR] [--repeats 3]

`numbers` has 50 columns of floats. `mixed` adds a title, a category, an integer column, gaps in two columns
and a target of text. The bare reader is `polars.read_csv`, which stops at a data frame; jaxreg goes on to
the matrix X and y. Times are the least of the repeats, taken in turn. Files in `--folder` are kept.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from jaxreg.tables.dataset import load_dataset
from jaxreg.tables.options import Source

BLOCK_ROWS, COLUMNS = 20_000, 50
TITLE_LINES = {"numbers": 0, "mixed": 2}


def write_file(path: Path, case: str, size: float) -> None:
    random = np.random.default_rng(0)
    frame = pl.DataFrame(
        random.normal(size=(BLOCK_ROWS, COLUMNS)), [*(f"x{j}" for j in range(1, COLUMNS)), "y"]
    )
    if case == "mixed":
        frame = frame.with_columns(
            pl.when(pl.col(name) < 2).then(pl.col(name)) for name in ("x1", "x2")
        ).with_columns(
            city=random.choice(["Oslo", "Rome", "New York"], BLOCK_ROWS),
            visits=random.poisson(5, BLOCK_ROWS),
            y=random.choice(["no", "yes"], BLOCK_ROWS),
        )
    block = frame.write_csv(include_header=False, float_precision=8).encode()
    with open(path, "wb") as file:
        file.write(b"Visits\n\n" * bool(TITLE_LINES[case]) + frame.head(0).write_csv().encode())
        while file.tell() < size:
            file.write(block)


def seconds(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(TITLE_LINES))
    parser.add_argument("--gigabytes", type=float, default=1.0)
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for case in options.cases:
            path = (options.folder or Path(scratch)) / f"{case}-{options.gigabytes:g}GB.csv"
            if not path.exists():
                write_file(path, case, options.gigabytes * 1e9)
            jobs = (
                partial(pl.read_csv, path, skip_lines=TITLE_LINES[case]),
                partial(load_dataset, Source(path, target=("y",))),
            )
            bare, ours = np.min([[seconds(job) for job in jobs] for _ in range(options.repeats)], axis=0)
            size = path.stat().st_size / 1e9
            print(f"{case}, {size:.2f} GB: polars {bare:.2f} s, jaxreg {ours:.2f} s, ratio {ours / bare:.2f}")


if __name__ == "__main__":
    main()
