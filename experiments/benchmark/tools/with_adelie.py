"""adelie's path. It runs in its own environment, since it needs NumPy 1."""

from collections.abc import Callable

import adelie
import numpy as np

from experiments.benchmark.problem import GROUP_SIZE, Answer, Problem
from experiments.benchmark.tools.folds import cross_validation

FAMILIES = {"linear": adelie.glm.gaussian, "logistic": adelie.glm.binomial, "poisson": adelie.glm.poisson}


def prepare(problem: Problem, tol: float | None = None, covariance: bool = False) -> Callable[[], Answer]:
    """With `covariance`, least squares is solved from the Gram matrix, which suits a tall X."""
    job = problem.job
    settings = {"alpha": job.ratio, "early_exit": False, "progress_bar": False}
    if tol is not None:
        settings |= {"tol": tol} if covariance else {"tol": tol, "irls_tol": tol}

    def path(X: np.ndarray, y: np.ndarray, lams: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        m, n = X.shape
        starts = np.arange(0, n, GROUP_SIZE if job.grouped else 1)  # its default weights are √size, like ours
        common = {"groups": starts, "lmda_path": lams / m, **settings}
        if not covariance:
            state = adelie.grpnet(np.asfortranarray(X), FAMILIES[job.model](y), **common)
            return state.betas.toarray(), np.array(state.intercepts)
        mean = X.mean(axis=0)
        gram = np.asfortranarray(X.T @ X / m - np.outer(mean, mean))
        w = adelie.gaussian_cov(gram, (y - y.mean()) @ X / m, **common).betas.toarray()
        return w, y.mean() - w @ mean

    return cross_validation(problem, path)
