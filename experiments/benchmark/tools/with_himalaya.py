"""himalaya's own cross-validation, which refits on all rows at the chosen λ only."""

from collections.abc import Callable

import numpy as np
from himalaya.kernel_ridge import KernelRidgeCV
from himalaya.ridge import RidgeCV

from experiments.benchmark.problem import FOLDS, Answer, Problem
from experiments.benchmark.tools.folds import scaled, unscaled

BATCH = 3e7  # entries; left to itself, it holds a matrix the size of X for every λ at once


def prepare(problem: Problem) -> Callable[[], Answer]:
    (m, n), Y = problem.X.shape, problem.y.reshape(len(problem.y), -1)
    splits = [(np.flatnonzero(problem.folds != k), np.flatnonzero(problem.folds == k)) for k in range(FOLDS)]
    batches = {"n_alphas_batch": max(1, int(BATCH / (m * max(min(m, n), Y.shape[1]))))}
    search = (KernelRidgeCV if n >= m else RidgeCV)(
        problem.lams, fit_intercept=True, cv=splits, solver_params=batches
    )

    def call() -> Answer:
        X, mean, sd = scaled(problem.X) if problem.job.standardize else (problem.X, np.zeros(n), np.ones(n))
        search.fit(X, Y)
        w = X.T @ search.dual_coef_ if n >= m else search.coef_
        b = Y.mean(axis=0) - X.mean(axis=0) @ w
        return Answer(np.ravel(search.best_alphas_), *unscaled(w.T, b, mean, sd))

    return call
