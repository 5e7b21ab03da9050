"""The prox of the groups' norms, beside a ridge term and bounds, with a step for each variable."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

MOST_STEPS = 60  # towards a group's norm


class Box(NamedTuple):
    """The first three are as in `Regularizer`."""

    lower: Any
    upper: Any
    unit: Any
    by_group: Callable[[Array], Array]  # for each column, the sum over its group and all outputs

    def norms(self, theta: Array) -> Array:
        squares = self.by_group((self.unit * theta) ** 2)
        return jnp.where(squares > 0, jnp.sqrt(nonzero(squares)), 0)


def nonzero(values: Array) -> Array:
    return jnp.where(values > 0, values, 1)


def group_prox(box: Box, a: Array, c: Array, d: Array) -> Array:
    """θ = clip(a ρ / (c ρ + d)), where ρ is the norm of θ's group.

    That has a closed form if c and d are even within each group, and only bounds of 0 are met.
    """
    eps, a = jnp.finfo(a.dtype).eps, a * jnp.where(a > 0, box.upper != 0, box.lower != 0)
    size = box.norms(a)
    theta = a / c * jnp.maximum(1 - d / nonzero(size), 0)
    norms = box.norms(theta)
    is_even = (jnp.abs(c * norms + d - size) <= 16 * eps * size) | (norms == 0) | (a == 0)
    is_exact = (is_even | (d == 0)) & (box.lower <= theta) & (theta <= box.upper)
    return _searched(box, a, c, d, theta, ~is_exact.all())


def _searched(box: Box, a: Array, c: Array, d: Array, otherwise: Array, wanted: Array) -> Array:
    """By Newton's method on ρ / ‖θ‖ = 1, which is nearly linear in ρ, within a bracket."""
    eps, most = jnp.finfo(a.dtype).eps, nonzero(box.norms(jnp.clip(a / c, box.lower, box.upper)))

    def measured(norm: Array) -> tuple[Array, Array, Array]:
        unbounded = a * norm / (c * norm + d)
        theta = jnp.clip(unbounded, box.lower, box.upper)
        shares = (box.unit * theta / norm) ** 2
        rates = shares * jnp.where(theta == unbounded, c / (c * norm + d), 1 / norm)
        return theta, box.by_group(shares), box.by_group(rates)

    def improve(carry: tuple) -> tuple:
        _, norm, low, high, going, count = carry
        theta, square, rate = measured(norm)
        zero = (norm == least) & (square <= 1)
        low, high = jnp.where(square > 1, norm, low), jnp.where(square > 1, high, norm)
        going &= ~zero & (jnp.abs(square - 1) > 16 * eps) & (high > low * (1 + 4 * eps))
        new = norm + (jnp.sqrt(square) - 1) * square / rate
        new = jnp.where((low < new) & (new <= high), new, jnp.sqrt(low) * jnp.sqrt(high))
        theta = jnp.where(zero & (d > 0), jnp.clip(0, box.lower, box.upper), theta)
        return theta, jnp.where(going, new, norm), low, high, going, count + 1

    least = eps**2 * most
    first = otherwise, least, least, 2 * most, jnp.broadcast_to(wanted, most.shape), 0
    return lax.while_loop(lambda carry: carry[4].any() & (carry[5] < MOST_STEPS), improve, first)[0]
