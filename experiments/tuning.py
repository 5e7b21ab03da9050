"""One λ for each group of features, beside the best single λ and a grid search, judged on fresh rows.

    python experiments/tuning.py [linear] [logistic] [--seeds 5] [--points 7]

Three groups of 20 features have strong, faint and no effects. Every method sees the same 200 rows and the
same 5 folds. The grid search is given every advantage: it has `points` values for each group, and each
line through it is one `sweep`. Times are warm, and are the mean over the seeds.
"""

import argparse
import itertools
import time
import warnings
from dataclasses import replace

import numpy as np

import jaxreg

ROWS, TEST_ROWS = 200, 20_000
EFFECTS = np.array([0.5, 0.1, 0.0])  # the deviation of each group's true weights
GROUP_OF = np.arange(len(EFFECTS)).repeat(20)
LOWEST, HIGHEST = 0.1, 1e5  # of the grid


def draw(name: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(ROWS + TEST_ROWS, len(GROUP_OF)))
    z = X @ (rng.normal(size=len(GROUP_OF)) * EFFECTS[GROUP_OF])
    return X, z + rng.normal(size=len(z)) if name == "linear" else 1.0 * (z + rng.logistic(size=len(z)) > 0)


def single(model: jaxreg.Model, X: np.ndarray, y: np.ndarray, points: int) -> tuple[jaxreg.Fit, int]:
    found = jaxreg.sweep(model, X, y)
    return found.best, len(found.lams)


def tuned(model: jaxreg.Model, X: np.ndarray, y: np.ndarray, points: int) -> tuple[jaxreg.Fit, int]:
    found = jaxreg.tune(model, X, y, feature_groups=GROUP_OF)
    return found.best, len(found.history)


def searched(model: jaxreg.Model, X: np.ndarray, y: np.ndarray, points: int) -> tuple[jaxreg.Fit, int]:
    """Grid points that differ by a common factor are one sweep, with their ratios as penalty weights."""
    lines: dict[tuple[int, ...], list[int]] = {}
    for point in itertools.product(range(points), repeat=len(EFFECTS)):
        lines.setdefault(tuple(np.subtract(point, min(point))), []).append(min(point))
    values = np.geomspace(LOWEST, HIGHEST, points)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the best lam")
        sweeps = [
            jaxreg.sweep(
                replace(model, penalty=jaxreg.l2(values[np.array(line)[GROUP_OF]] / LOWEST)), X, y, values[at]
            )
            for line, at in lines.items()
        ]
    return min(sweeps, key=lambda found: np.nanmin(found.mean_score)).best, points ** len(EFFECTS)


METHODS = {"single λ": single, "tune": tuned, "grid search": searched}


def compare(name: str, seeds: int, points: int) -> dict[str, np.ndarray]:
    """For each method, (seeds, 3): the loss on fresh rows, the settings tried and the seconds."""
    model, results = getattr(jaxreg, name)(), {method: [] for method in METHODS}
    for seed in range(seeds):
        X, y = draw(name, seed)
        for method, choose in METHODS.items():
            if seed == 0:
                choose(model, X[:ROWS], y[:ROWS], 2)  # compiles
            start = time.perf_counter()
            fit, tried = choose(model, X[:ROWS], y[:ROWS], points)
            seconds = time.perf_counter() - start
            results[method].append((float(model(fit.params, X[ROWS:], y[ROWS:], 0.0)), tried, seconds))
    return {method: np.array(rows) for method, rows in results.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", default=["linear", "logistic"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--points", type=int, default=7)
    options = parser.parse_args()
    print(f"{'model':10}{'method':13}{'test loss':>10}{'beats single':>14}{'settings':>10}{'seconds':>9}")
    for name in options.models:
        results = compare(name, options.seeds, options.points)
        for method, rows in results.items():
            loss, tried, seconds = rows.mean(axis=0)
            wins = f"{np.sum(rows[:, 0] < results['single λ'][:, 0])} of {len(rows)}"
            print(f"{name:10}{method:13}{loss:10.4f}{wins:>14}{tried:10.0f}{seconds:9.2f}", flush=True)


if __name__ == "__main__":
    main()
