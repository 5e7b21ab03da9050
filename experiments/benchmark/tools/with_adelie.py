"""adelie's path. It runs in its own environment, since it needs NumPy 1."""

from collections.abc import Callable

import adelie
import numpy as np

from experiments.benchmark.problem import Answer, Problem
from experiments.benchmark.tools.folds import cross_validation

FAMILIES = {"linear": adelie.glm.gaussian, "logistic": adelie.glm.binomial, "poisson": adelie.glm.poisson}


def prepare(problem: Problem, tol: float | None = None) -> Callable[[], Answer]:
    settings = {} if tol is None else {"tol": tol, "irls_tol": tol}

    def path(X: np.ndarray, y: np.ndarray, lams: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        state = adelie.grpnet(
            np.asfortranarray(X),
            FAMILIES[problem.job.model](y),
            alpha=problem.job.ratio,
            lmda_path=lams / len(y),
            early_exit=False,
            progress_bar=False,
            **settings,
        )
        return state.betas.toarray(), np.array(state.intercepts)

    return cross_validation(problem, path)
