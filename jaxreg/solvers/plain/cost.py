"""A function of a pytree on some rows, seen as a function of one vector."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


@dataclass(frozen=True)
class Layout:
    """Where each leaf of the parameters lies in the vector θ. It takes NumPy or JAX arrays."""

    structure: Any
    shapes: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, params: Any) -> Layout:
        leaves, structure = jax.tree.flatten(params)
        return cls(structure, tuple(map(np.shape, leaves)))

    def flat(self, params: Any) -> Any:
        leaves = jax.tree.leaves(params)
        return leaves[0].__array_namespace__().concatenate([leaf.ravel() for leaf in leaves])

    def tree(self, theta: Any) -> Any:
        """Any leading axes of θ lead in every leaf."""
        ends = [0, *accumulate(map(math.prod, self.shapes))]
        leaves = [
            theta[..., ends[i] : ends[i + 1]].reshape(theta.shape[:-1] + shape)
            for i, shape in enumerate(self.shapes)
        ]
        return jax.tree.unflatten(self.structure, leaves)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Cost:
    """`function(params, *data, lam)`. A pass may take `width` cells at a time."""

    function: Callable = field(metadata={"static": True})
    layout: Layout = field(metadata={"static": True})
    width: int = field(metadata={"static": True})
    data: tuple

    def __call__(self, theta: Array, lam: Array) -> Array:
        return jnp.asarray(self.function(self.layout.tree(theta.ravel()), *self.data, lam), theta.dtype)


def values(cost: Cost, theta: Array, lams: Array) -> Array:
    return jax.vmap(cost)(theta, lams)


def values_and_gradients(cost: Cost, theta: Array, lams: Array) -> tuple[Array, Array]:
    return jax.vmap(jax.value_and_grad(cost))(theta, lams)


def random_direction(like: Array, draw: Any) -> Array:
    """Standard normal entries, the same for every cell. Each `draw` orders them anew."""
    entries = np.random.default_rng(0).standard_normal(like.shape[-1]).astype(like.dtype)
    return jnp.broadcast_to(jnp.roll(entries, draw), like.shape)
