"""Try a user's penalty at seeded random points: has it a kink, is it convex, and is the prox its own?

Every function takes one w. The probes run in the precision of the job.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

SIZES = (1e-3, 3e-2, 1.0, 30.0, 1e3)  # of the weights
STEPS = (0.01, 0.3, 1.0, 3.0, 100.0)  # times the size, and its square root
POINTS, ROUNDS = 16, 9  # each round narrows the bracket around a kink by the first
MOVES = (1.0, 1e-1, 1e-2, 1e-4)  # from a prox's answer to its rivals


def _random(shape: tuple[int, ...], dtype: Any, seed: int, sizes: Any = SIZES) -> Array:
    """A point of each size."""
    draws = np.random.default_rng(seed).standard_normal((len(sizes), *shape))
    return jnp.asarray((draws.T * sizes).T, dtype)


def allowance(dtype: Any) -> float:
    return float(jnp.finfo(dtype).eps) ** 0.6


def is_convex(value: Callable, prox: Callable | None, shape: tuple[int, ...], dtype: Any) -> Array:
    """Whether no midpoint lies above its chord: between two points, and along rays from 0.

    A constraint may be infinite at all of those, so the centre of some of the prox's answers is tried too.
    """
    a, b = _random(shape, dtype, 0), _random(shape, dtype, 1)
    ends = jnp.concatenate([a, a, a, a]), jnp.concatenate([b, 0 * a, 2 * a, a + b / 10])
    left, right, middle = jax.vmap(jax.vmap(value))(jnp.stack([*ends, (ends[0] + ends[1]) / 2]))
    above = (2 * middle > left + right + allowance(dtype) * (jnp.abs(left) + jnp.abs(right))).any()
    if prox is None:
        return ~above
    answers = lax.map(lambda w: prox(w, 1e-6), jnp.concatenate([a, b]))
    return ~above & ~(jnp.isposinf(value(answers.mean(axis=0))) & jnp.isfinite(lax.map(value, answers)).all())


def kink(value: Callable, shape: tuple[int, ...], dtype: Any) -> Array:
    """The size of a w at which the slope jumps, or NaN.

    Along a line through 0, the interval in which the slope changes most is narrowed, round after round. That
    change shrinks with the interval, unless it is a jump.
    """
    rounds = ROUNDS if dtype == np.float64 else ROUNDS // 2

    def along(direction: Array) -> Array:
        def slope(t: Array) -> Array:
            return jax.jvp(value, (t * direction,), (direction,))[1]

        def narrow(bracket: Array, _: None) -> tuple[Array, Array]:
            t = jnp.linspace(bracket[0], bracket[1], POINTS + 1)
            slopes = jax.vmap(slope)(t)
            changes = jnp.nan_to_num(jnp.abs(jnp.diff(slopes)))
            i = jnp.argmax(changes)
            return lax.dynamic_slice_in_dim(t, i, 2), jnp.stack([changes[i], jnp.nanmax(jnp.abs(slopes))])

        bracket, (changes, sizes) = jax.tree.map(
            jnp.transpose, lax.scan(narrow, jnp.array([-2.7183, 3.1416], dtype), length=rounds)
        )
        jumps = (changes[-1] > 0.8 * changes[-2]) & (changes[-1] > allowance(dtype) ** 0.5 * sizes[-1])
        size = jnp.abs(bracket).min() * (bracket[0] * bracket[1] > 0) * jnp.abs(direction).max()
        return jnp.where(jumps, size, jnp.nan)

    downhill = -jnp.nan_to_num(jax.grad(value)(jnp.zeros(shape, dtype)))  # towards the centre of a norm
    aimed = jnp.multiply.outer(jnp.array(SIZES, dtype), jnp.nan_to_num(downhill / jnp.abs(downhill).max()))
    return jnp.nanmin(lax.map(along, jnp.concatenate([_random(shape, dtype, 2), aimed])))


def diagonal(value: Callable, shape: tuple[int, ...], dtype: Any) -> tuple[Array, Array, Array]:
    """Whether it is Σ wᵀQw/2 over the outputs, plus a constant; whether Q is diagonal; and Q times ones."""
    far = float(jnp.finfo(dtype).max) ** np.array([-0.3, -0.1, -0.03, 0.03, 0.1, 0.3])
    w, times = _random(shape, dtype, 3, [*SIZES, *far]), _hessian_products(value, shape, dtype)
    gradients = jax.vmap(jax.grad(value))(w).reshape(*w.shape[:2], -1)
    products = jax.vmap(jax.vmap(times, 1, 1))(w.reshape(gradients.shape))
    ones = times(jnp.ones(shape[0], dtype))

    def agree(others: Array) -> Array:
        gap, size = (jnp.abs(a).max(axis=(1, 2)) for a in (gradients - others, gradients))
        return (gap <= 100 * jnp.finfo(dtype).eps * size).all()

    entries = ones[:, None] * w.reshape(gradients.shape)
    is_diagonal = (jnp.abs(gradients - entries) <= 100 * jnp.finfo(dtype).eps * jnp.abs(entries)).all()
    return agree(products), is_diagonal & (ones >= 0).all(), ones


def matrix(value: Callable, shape: tuple[int, ...], dtype: Any) -> Array:
    """The Q of `diagonal`."""
    Q = lax.map(_hessian_products(value, shape, dtype), jnp.eye(shape[0], dtype=dtype), batch_size=64)
    return (Q + Q.T) / 2


def _hessian_products(value: Callable, shape: tuple[int, ...], dtype: Any) -> Callable[[Array], Array]:
    """For the first output, at a point that is no tie."""
    times = jax.linearize(jax.grad(value), _random(shape, dtype, 4)[2])[1]
    blank = jnp.zeros(shape, dtype).reshape(shape[0], -1)
    return lambda v: times(blank.at[:, 0].set(v).reshape(shape)).reshape(blank.shape)[:, 0]


class Rival(NamedTuple):
    """The trial in which another point beat the prox's answer by most."""

    gain: Any  # the share by which its step·value(v) + ½‖v − w‖² is lower; above 0 only beyond rounding
    size: Any  # of w
    step: Any
    objective: Any  # at the prox's answer
    lower: Any  # at the rival


def rival(
    value: Callable, prox: Callable, shape: tuple[int, ...], dtype: Any, within: Callable = lambda v: v
) -> Rival:
    """Rivals lie towards w, 0, the gradient, and the prox's answers to other questions. `within` clips."""

    def one(w: Array, size: Array, step: Array) -> Rival:
        def objective(v: Array) -> Array:
            return step * value(v) + jnp.sum((v - w) ** 2) / 2

        others = jnp.array([1, 0.5, 2, 1, 1], dtype), jnp.stack([w, w, w, 2 * w, jnp.roll(w, 1)])
        v, *answers = lax.map(lambda pair: within(prox(pair[1], step * pair[0])), others)
        downhill = -jnp.nan_to_num(jax.grad(objective)(v))
        directions = jnp.stack([w - v, v, downhill, downhill * (v != 0), *(a - v for a in answers)])
        moves = jnp.array([*MOVES, *(-move for move in MOVES)], dtype)
        tried = lax.map(lambda d: jax.vmap(lambda t: objective(within(v + t * d)))(moves), directions)
        # Rounding may leave the answer just outside a constraint, where the value is infinite.
        inside = jnp.concatenate([-v[None], directions[4:]]) * 64 * jnp.finfo(dtype).eps
        own = jnp.where(jnp.isposinf(value(v)), lax.map(objective, v + inside).min(), objective(v))
        lower, scale = jnp.nanmin(tried), jnp.abs(own) + allowance(dtype) ** 0.5 * jnp.sum(w**2)
        is_sound = jnp.isfinite(v).all() & ~jnp.isposinf(own)
        return Rival(
            jnp.where(is_sound, (own - lower) / scale - allowance(dtype), jnp.inf), size, step, own, lower
        )

    w, sizes = jnp.repeat(_random(shape, dtype, 5), len(STEPS), axis=0), np.repeat(SIZES, len(STEPS))
    steps = np.tile(STEPS, len(SIZES)) * sizes ** (1 - np.arange(len(sizes)) % 2 / 2)
    found = lax.map(lambda trial: one(*trial), (w, sizes.astype(dtype), steps.astype(dtype)))
    return jax.tree.map(partial(jnp.take, indices=jnp.argmax(jnp.nan_to_num(found.gain, nan=-1))), found)
