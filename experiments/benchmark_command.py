"""Time `jaxreg sweep` on a small file from start to exit, beside a scikit-learn script that does the same.

    python experiments/benchmark_command.py [linear] [logistic] [--repeats 3]

The script reads the file with pandas, standardizes it, and chooses among 100 λ on 5 folds with `RidgeCV` or
`LogisticRegressionCV`. The files are the bundled diabetes and breast_cancer sets. The first run fills an
empty compilation cache; the other times are the least of the repeats, taken in turn.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from jaxreg.tables.bundled import read_bundled

SCRIPT = """
import sys, numpy as np, pandas as pd
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.preprocessing import StandardScaler
table, lams = pd.read_csv(sys.argv[1]), np.geomspace(1e-3, 1e4, 100)
y = table.pop("target")
print({}.fit(StandardScaler().fit_transform(table), y).coef_)
"""
CASES = {
    "linear": ("diabetes", "RidgeCV(lams, cv=5)"),
    "logistic": ("breast_cancer", "LogisticRegressionCV(alphas=lams[::-1], cv=5, scoring='neg_log_loss')"),
}


def seconds(arguments: list[str], cache: str) -> float:
    start = time.perf_counter()
    environment = os.environ | {
        "XDG_CACHE_HOME": cache,
        "PYTHONDONTWRITEBYTECODE": "",
    }  # as on a user's machine
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True, env=environment)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    for case in options.cases:
        name, estimator = CASES[case]
        with tempfile.TemporaryDirectory() as folder:
            path = str(Path(folder) / "table.csv")
            pl.DataFrame(read_bundled(name).columns).write_csv(path)
            jobs = (
                ["-m", "jaxreg", "sweep", path, "--target", "target"],
                ["-c", SCRIPT.format(estimator), path],
            )
            first = seconds(jobs[0], folder)
            ours, peer = np.min(
                [[seconds(job, folder) for job in jobs] for _ in range(options.repeats)], axis=0
            )
        print(f"{case}: jaxreg {ours:.2f} s (first run {first:.2f} s), scikit-learn {peer:.2f} s")


if __name__ == "__main__":
    main()
