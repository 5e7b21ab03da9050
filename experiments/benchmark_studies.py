"""What a study costs beyond its jobs: `jaxreg run` on 200 small points, beside the same calls in a loop.

    python experiments/benchmark_studies.py [--model linear|logistic] [--repeats N] [--only whole|warm]

Each point is a default 5-fold sweep of one CSV file of 200 rows and 10 features, with its own seed. The
loop reads the file once and keeps its results in memory; the study also writes every model, the table
and the report, into a new folder. The two alternate, and the figures are medians.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path

import numpy as np

POINTS, ROWS, FEATURES = 200, 200, 10
CONFIG = """
data = {{ path = "rows.csv", target = "y" }}
model.name = "{model}"
job.kind = "sweep"
grid.job.seed = {{ count = {points} }}
"""
LOOP = """
import jaxreg, polars
table = polars.read_csv({path!r})
X, y = table.drop("y").to_numpy(), table["y"].to_numpy()
fits = [jaxreg.sweep(jaxreg.{model}(), X, y, standardize=True, seed=seed).best for seed in range({points})]
"""


def write_rows(path: Path, model: str) -> None:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(ROWS, FEATURES))
    y = X[:, :3].sum(axis=1) + 2 * rng.normal(size=ROWS)
    header = ",".join([*(f"x{j}" for j in range(FEATURES)), "y"])
    rows = np.column_stack([X, y if model == "linear" else y > 0])
    np.savetxt(path, rows, delimiter=",", header=header, comments="")


def compare(label: str, loop: Callable[[], object], study: Callable[[], object], repeats: int) -> None:
    times: list[list[float]] = [[], []]
    for _ in range(repeats):
        for seconds, job in zip(times, (loop, study), strict=True):
            start = time.perf_counter()
            job()
            seconds.append(time.perf_counter() - start)
    plain, full = map(statistics.median, times)
    print(f"{label}: loop {plain:.2f} s, study {full:.2f} s, ratio {full / plain:.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", choices=["linear", "logistic"], default="linear")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", choices=["whole", "warm"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        config, outs = folder / "study.toml", (folder / f"run-{i}" for i in count())
        write_rows(folder / "rows.csv", options.model)

        def prepare(points: int) -> str:
            config.write_text(CONFIG.format(model=options.model, points=points))
            return LOOP.format(path=str(folder / "rows.csv"), model=options.model, points=points)

        def python(*arguments: object) -> None:
            # Otherwise whichever ran first would compile for the other.
            environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
            subprocess.run(
                [sys.executable, *map(str, arguments)], check=True, capture_output=True, env=environment
            )

        if options.only != "warm":
            loop = prepare(POINTS)
            compare(
                f"{options.model}, whole processes",
                lambda: python("-c", loop),
                lambda: python("-m", "jaxreg", "run", config, "--out", next(outs)),
                options.repeats,
            )
        if options.only != "whole":
            from jaxreg.studies import run_study

            exec(prepare(2), {})
            run_study(config, next(outs))
            loop = prepare(POINTS)
            compare(
                f"{options.model}, imported and compiled",
                lambda: exec(loop, {}),
                lambda: run_study(config, next(outs)),
                options.repeats,
            )


if __name__ == "__main__":
    main()
