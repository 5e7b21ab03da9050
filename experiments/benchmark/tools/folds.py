"""Cross-validation for a peer that fits one path: the folds and all rows, shared among the cores.

The peers' own routines differ in their folds, in how λ scales with the rows, and in what they refit.
"""

import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from threadpoolctl import ThreadpoolController

from experiments.benchmark.oracle import row_losses
from experiments.benchmark.problem import FOLDS, HUBER_DELTA, Answer, Problem

Path = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]  # X, y, lams → w, b
CORES = len(os.sched_getaffinity(0))
WORTH_FORKING = 10_000  # entries of X; on fewer, starting processes takes longer than it saves
SCORED_AT_ONCE = 1_000  # rows, so that their predictions for all λ stay in cache
ALL_ROWS = -1

_work: Callable[[int], Answer]  # forked processes inherit this, so that X is never pickled


def cross_validation(problem: Problem, path: Path) -> Callable[[], Answer]:
    """The call that fits `path` on all rows and on each fold, and scores the folds."""
    pools = ThreadpoolController()
    with pools.limit(limits=1):  # an OpenMP pool that exists before a fork hangs the child
        _warm_up(problem, path)

    def call() -> Answer:
        global _work
        _work = partial(_fit_fold, problem, path)
        cells = [ALL_ROWS, *range(FOLDS)]
        with pools.limit(limits=1):
            if problem.X.size < WORTH_FORKING:
                whole, *folds = map(_work, cells)
            else:
                with ProcessPoolExecutor(min(CORES, len(cells)), multiprocessing.get_context("fork")) as pool:
                    whole, *folds = pool.map(_inherited_work, cells)
        return whole._replace(score=sum(fold.score for fold in folds) / len(problem.y))

    return call


def scaled(X: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """X standardized, with its columns' means and deviations."""
    mean = X.mean(axis=0)
    X = X - mean
    sd = np.sqrt(np.einsum("ij,ij->j", X, X) / len(X))
    sd[sd == 0] = 1
    X /= sd
    return X, mean, sd


def unscaled(w: np.ndarray, b: np.ndarray, mean: np.ndarray, sd: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fits to `scaled` columns, in the units of the data."""
    w = w / sd.reshape(-1, *[1] * (w.ndim - 2))
    return w, b - np.einsum("j,pj...->p...", mean, w)


def _inherited_work(fold: int) -> Answer:
    return _work(fold)


def _warm_up(problem: Problem, path: Path) -> None:
    """Fit a corner of the data, so that numba's compilation and late imports are not timed."""
    rows = np.argsort(problem.y, kind="stable")[np.linspace(0, len(problem.y) - 1, 100).astype(int)]
    path(scaled(problem.X[rows, :5])[0], problem.y[rows], np.array([2.0, 1.0]))


def _fit_fold(problem: Problem, path: Path, fold: int) -> Answer:
    """The path on all rows or, for a fold, only the summed held-out loss at each λ."""
    job, test = problem.job, problem.folds == fold
    X, y = (problem.X, problem.y) if fold == ALL_ROWS else (problem.X[~test], problem.y[~test])
    lams = problem.lams * (len(y) / len(problem.y) if job.fold_lam == "per_row" else 1)
    if job.standardize:
        X, mean, sd = scaled(X)
        w, b = unscaled(*path(X, y, lams), mean, sd)
    else:
        w, b = path(X, y, lams)
    if fold == ALL_ROWS:
        return Answer(lams[: len(w)], w, b)
    weights = np.moveaxis(w, 1, 0).reshape(X.shape[1], -1)
    loss = np.full(len(lams), np.nan)  # stays NaN where a peer gave up before the end of the path
    loss[: len(w)] = 0
    for rows in np.array_split(np.flatnonzero(test), 1 + test.sum() // SCORED_AT_ONCE):
        z = (problem.X[rows] @ weights + b.ravel()).reshape(len(rows), len(w), -1)
        Y = problem.y[rows, None, None]
        Y = np.arange(z.shape[-1]) == Y if job.model == "softmax" else Y
        loss[: len(w)] += row_losses(job.model, z, Y, HUBER_DELTA).sum(axis=0)
    return Answer(lams, np.empty(0), np.empty(0), loss)
