"""A robust loss, and the gradient of its cost, derived by hand."""

from typing import Any

import jax.numpy as jnp
import numpy as np

import jaxreg


def log_cosh(z: Any, y: Any) -> Any:
    return jnp.logaddexp(z - y, y - z) - np.log(2)


model = jaxreg.Model(log_cosh)


def gradient(params: jaxreg.Params, X: np.ndarray, y: np.ndarray, lam: float) -> jaxreg.Params:
    slope = np.tanh(X @ params.w + params.b - y)
    return jaxreg.Params((X.T @ slope + lam * params.w) / len(y), slope.mean())
