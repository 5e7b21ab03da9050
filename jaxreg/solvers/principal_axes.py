"""The directions in which a quadratic penalty is diagonal."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from jaxreg.model import Model
from jaxreg.solvers.columns import penalty_matrix, varying
from jaxreg.solvers.problem import Moments, Problem


class Axes(NamedTuple):
    """w = `B` u has the penalty Σ `penalty` u²/2."""

    B: np.ndarray  # (n, r)
    penalty: np.ndarray
    doubt: float  # the rounding error in `penalty`

    def sizes(self, of_columns: np.ndarray) -> np.ndarray:
        """Of the columns X B, if those of X did not cancel."""
        return np.sqrt(of_columns**2 @ self.B**2)


def principal_axes(problem: Problem, spread: Moments) -> Axes:
    """For one fold. Without an intercept, a constant that the penalty does not see is an axis of its own."""
    live = varying(problem, spread)
    seen = live & ((spread.sd > 0) | (not problem.standardize))
    B, values = _eigenvectors(problem.model, seen.tobytes())
    doubt = 4 * problem.rows.placement.eps * values.max(initial=0)
    if problem.standardize:
        B = B / np.where(seen, spread.sd, 1)[:, None]
    unseen = np.arange(len(B))[:, None] == np.flatnonzero(live & ~seen)
    return Axes(np.c_[B, unseen], np.r_[values * (values > doubt), np.zeros(unseen.shape[1])], doubt)


@lru_cache(1)
def _eigenvectors(model: Model, flags: bytes) -> tuple[np.ndarray, np.ndarray]:
    """The folds share them, since standardizing scales the weights and not the penalty."""
    seen = np.frombuffer(flags, bool)
    Q = penalty_matrix(model, len(seen))[np.ix_(seen, seen)]
    size = np.sqrt(np.where(np.diag(Q) > 0, np.diag(Q), 1))
    values, V = np.linalg.eigh(Q / size / size[:, None])
    B = np.zeros((len(seen), len(V)))
    B[seen] = V / size[:, None]
    return B, values
