"""skglm's solvers, warm-started along the path."""

from collections.abc import Callable

import numpy as np
from skglm import datafits, penalties, solvers

from experiments.benchmark.problem import HUBER_DELTA, Answer, Problem
from experiments.benchmark.tools.folds import cross_validation


def prepare(problem: Problem, tol: float | None = None) -> Callable[[], Answer]:
    model, ratio = problem.job.model, problem.job.ratio
    datafit, method = {
        "linear": (datafits.Quadratic(), solvers.AndersonCD),
        "huber": (datafits.Huber(HUBER_DELTA), solvers.AndersonCD),
        "logistic": (datafits.Logistic(), solvers.ProxNewton),
        "poisson": (datafits.Poisson(), solvers.ProxNewton),
    }[model]
    solver = method() if tol is None else method(tol=tol, max_iter=1_000)

    def path(X: np.ndarray, y: np.ndarray, lams: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        X, y = np.asfortranarray(X), 2 * y - 1 if model == "logistic" else y
        theta, z, fits = np.zeros(X.shape[1] + 1), np.zeros(len(y)), []
        for lam in lams:  # the solver keeps z = X w + b up to date in place
            theta = solver.solve(X, y, datafit, penalties.L1_plus_L2(lam / len(y), float(ratio)), theta, z)[0]
            fits.append(theta.copy())
        return np.array(fits)[:, :-1], np.array(fits)[:, -1]

    if problem.job.sweeps:
        return cross_validation(problem, path)
    w, b = path(problem.X, problem.y, problem.lams)  # numba compiles here

    def predict() -> Answer:
        _ = problem.X @ w[0] + b
        return Answer(problem.lams, w, b)

    return (
        predict
        if problem.job.kind == "predict"
        else lambda: Answer(problem.lams, *path(problem.X, problem.y, problem.lams))
    )
