"""The smooth part of a `Regularizer`, for each cell of a window. λ is not in it."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg.regularizer import Regularizer

STEADY = 0.5  # the share by which an entry of its Hessian may change unnoticed


def each_cell(f: Callable, of_folds: Any, *of_cells: Any) -> Any:
    """f(one fold's, one cell's), for arrays that start with the axes (F,) and (F, A)."""
    return jax.vmap(jax.vmap(f, (None, *[0] * len(of_cells))))(of_folds, *of_cells)


def value_and_gradient(regularizer: Regularizer, theta: Array) -> tuple[Array, Array]:
    return each_cell(jax.value_and_grad(Regularizer.smooth, 1), regularizer, theta)


def hessian(regularizer: Regularizer, theta: Array) -> Array:
    """(F, k p, k p), at the first θ of each fold."""
    size = theta[0, 0].size
    return jax.vmap(jax.hessian(Regularizer.smooth, 1))(regularizer, theta[:, 0]).reshape(-1, size, size)


def change(regularizer: Regularizer, old: Array, theta: Array) -> Array:
    """A diagonal that outweighs the change in the Hessian since it was `old`, for windows of one λ."""
    excess = jnp.abs(hessian(regularizer, theta) - old) - STEADY * jnp.abs(old)
    return jnp.maximum(excess, 0).sum(axis=2).reshape(theta.shape)
