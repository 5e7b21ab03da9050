"""Learning rates at which plain descent cannot diverge."""

from typing import Any

import numpy as np
lazy from scipy.linalg import eigvalsh
lazy from scipy.sparse.linalg import LinearOperator, eigsh

from jaxreg.inputs.arrays import Data
from jaxreg.model import Model

LANCZOS_TOLERANCE = 1e-6  # the eigenvalue's own error is about the square of this


def has_curvature_bound(model: Model) -> bool:
    smooth = (own for own in model.penalty.functions if own.is_smooth)
    return model.family.curvature_bound < np.inf and all(own.quadratic is not None for own in smooth)


def curvature_bound(model: Model, data: Data, lam: Any, decay: Any) -> np.ndarray:
    """A bound C on the curvature of the smooth part of J plus the decay, where the model has one.

    Plain descent on all rows lowers J at every rate under 2/C, and 1/C guarantees the most.
    """
    strongest = model.penalty.multipliers(data.X.shape[1])[0].max()
    strongest += sum(
        own.scale * eigvalsh(own.quadratic)[-1] for own in model.penalty.functions if own.is_smooth
    )
    data_term = model.family.curvature_bound * _largest_second_moment(data, model.intercept)
    bound = data_term + lam * strongest / data.weights.sum() + decay
    return np.where(bound > 0, bound, 1.0)  # with no curvature, any rate is safe


def _largest_second_moment(data: Data, intercept: bool) -> float:
    """The largest eigenvalue of [X 1]ᵀ S [X 1] / m, by Lanczos: a few dozen products with X."""
    X, shares, size = data.X, data.weights / data.weights.sum(), data.X.shape[1] + 1
    scale = max(float(X.max()), -float(X.min()), float(intercept))  # keeps every product in range
    dtype = np.promote_types(X.dtype, np.float32)
    if scale == 0:
        return 0.0

    def product(v: np.ndarray) -> np.ndarray:
        v = (v / scale).astype(dtype)
        z = (shares * (X @ v[:-1] + intercept * v[-1]) / scale).astype(dtype)
        return np.append(z @ X, intercept * z.sum())

    start = np.random.default_rng(0).normal(size=size)
    operator = LinearOperator((size, size), product, dtype=np.float64)
    [largest] = eigsh(operator, 1, v0=start, tol=LANCZOS_TOLERANCE, return_eigenvectors=False)
    return float(largest) * scale**2
