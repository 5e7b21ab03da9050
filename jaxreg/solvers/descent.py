"""Preconditioned L-BFGS on many cells in lockstep, as one compiled loop. A cell is one λ on one fold."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg.rows.blocks import Blocks
from jaxreg.solvers.accuracy import relative_error, sizes
from jaxreg.solvers.row_loss import RowLoss

MEMORY = 6


class Setting(NamedTuple):
    """What the folds bring, each with a first axis of folds. d is the padded width of the blocks."""

    ridge: Array  # (F, d)
    live: Array  # (F, d), 1 or 0
    gauge: Array  # (F, 1 + probes, d)
    unit: Array  # (F,)
    shift: Array  # (F,), of the intercept


class Outcome(NamedTuple):
    """For each cell (F, A): the last accepted θ (k, d), and what was measured there."""

    theta: Any
    step: Any  # the estimate of θ − θ*
    error: Any  # its relative size
    residual: Any  # ‖s L′‖, which sets the rounding error of the gradient
    passes: Any


class _State(NamedTuple):
    theta: Array
    value: Array
    gradient: Array
    newton: Array  # the preconditioner times the gradient
    step: Array
    length: Array  # of the next trial, as a share of `step`
    error: Array
    residual: Array
    history: Array  # (MEMORY, 3, ...): changes in θ, in the gradient and in `newton`, newest first
    passes: Array


@partial(jax.jit, static_argnums=0)
def descend(
    loss: RowLoss,
    blocks: Blocks,
    setting: Setting,
    inverse: Any,
    lams: Array,
    start: Array,
    aim: Any,
    patience: Any,
) -> Outcome:
    """From `start` (F, A, k, d), until every cell's error is under `aim` or `patience` passes are spent.

    `inverse.apply` approximates each fold's inverse Hessian. A pass over the rows serves every cell, and
    costs 4 m d k operations for each. No accepted step raises a cell's cost.
    """
    ridge = lams[:, :, None, None] * setting.ridge[:, None, None]
    slack = jnp.finfo(start.dtype).eps ** (2 / 3)

    def measure(step: Array, theta: Array) -> Array:
        step, theta = jnp.einsum("nfakd,fqd->nfakq", jnp.stack([step, theta]), setting.gauge)
        theta += setting.shift[:, None, None, None] * (jnp.arange(theta.shape[-1]) == 0)
        return relative_error(sizes(step, 2), sizes(theta, 2), setting.unit[:, None])

    def iterate(s: _State) -> _State:
        trial = s.theta - _wide(s.length) * s.step
        gradient, (value, magnitude, residual) = _sum_over_rows(loss, blocks, trial)
        cost = _dot(trial, ridge * trial) / 2
        value, gradient = value + cost, (gradient + ridge * trial) * setting.live[:, None, None]
        fall, slope = s.length * _dot(s.gradient, s.step), -s.length * _dot(gradient, s.step)
        rise, noise = value - s.value, slack * (magnitude + cost)
        # Near the answer the cost's changes drown in its rounding, and the slope decides.
        good = (rise < -1e-4 * fall - noise) | ((rise <= noise) & (slope <= 0.8 * fall))
        accept = good & jnp.isfinite(value + slope) & ~(s.error <= aim)

        newton = inverse.apply(gradient, lams, setting.ridge)
        bent = (s.passes > 0) & (slope + fall > 1e-8 * fall)
        change = jnp.where(
            _wide(bent), jnp.stack([trial - s.theta, gradient - s.gradient, newton - s.newton]), 0
        )
        history = jnp.concatenate([change[None], s.history[:-1]])
        step = _two_loop(history, gradient, newton)
        error = jnp.max(jax.vmap(measure, (0, None))(jnp.stack([step, newton]), trial), axis=0)
        length = jnp.where(bent | (s.passes == 0), 1, 4 * s.length)
        moved = _State(trial, value, gradient, newton, step, length, error, residual, history, s.passes + 1)

        secant = jnp.clip(fall / (fall + slope), 0.1, 0.5)
        corner = jnp.where(rise > noise, jnp.clip((slope - rise) / (fall + slope), 1e-6, 0.5), 0.5)
        shrink = jnp.where(
            jnp.isfinite(value + slope), jnp.where(slope > 0, jnp.minimum(secant, corner), 0.25), 0.01
        )
        stayed = s._replace(length=s.length * shrink, passes=s.passes + 1)
        return jax.tree.map(
            lambda new, old: (
                new if new.ndim == 0 else jnp.where(accept if new.ndim == 2 else _wide(accept), new, old)
            ),
            moved,
            stayed,
        )

    zeros, never = jnp.zeros_like(start), jnp.full_like(lams, jnp.inf)
    history = jnp.zeros((MEMORY, 3, *start.shape), start.dtype)
    first = _State(
        start, never, zeros, zeros, zeros, jnp.ones_like(lams), never, never, history, jnp.int32(0)
    )
    last = lax.while_loop(lambda s: (s.passes < patience) & ~jnp.all(s.error <= aim), iterate, first)
    return Outcome(last.theta, last.step, last.error, jnp.sqrt(last.residual), last.passes)


def _sum_over_rows(loss: RowLoss, blocks: Blocks, theta: Array) -> tuple[Array, Array]:
    """Σ s L′ x, and the sums of s L, s |L| and (s L′)²."""

    def one_block(X: Array, columns: tuple[Array, Array]) -> tuple[Array, Array]:
        y, weights = columns[0], columns[1].T[:, None]
        z = (theta.reshape(-1, theta.shape[-1]) @ X.T).reshape(*theta.shape[:-1], -1)
        value, slope = loss.over_rows(jax.value_and_grad(loss), z, y)
        value = jnp.where(weights > 0, weights * value, 0)
        slope = jnp.where(weights[:, :, None] > 0, weights[:, :, None] * slope, 0)
        gradient = (slope.reshape(-1, len(X)) @ X).reshape(theta.shape)
        total = value.sum(axis=-1)
        return gradient, jnp.stack([total, jnp.abs(total), (slope**2).sum(axis=(-2, -1))])

    return blocks.sum(one_block)


def _two_loop(history: Array, gradient: Array, newton: Array) -> Array:
    """L-BFGS's step. The preconditioner is linear, so its products are combined rather than made again."""
    curvature = _dot(history[:, 0], history[:, 1])
    rho = jnp.where(curvature > 0, 1 / curvature, 0)

    def back(pair: Array, memory: tuple[Array, Array]) -> tuple[Array, Array]:
        change, rho = memory
        alpha = rho * _dot(change[0], pair[0])
        return pair - _wide(alpha) * change[1:], alpha

    def forth(step: Array, memory: tuple[Array, Array, Array]) -> tuple[Array, None]:
        change, rho, alpha = memory
        return step + _wide(alpha - rho * _dot(change[1], step)) * change[0], None

    pair, alphas = lax.scan(back, jnp.stack([gradient, newton]), (history, rho))
    return lax.scan(forth, pair[1], (history, rho, alphas), reverse=True)[0]


def _dot(a: Array, b: Array) -> Array:
    return jnp.sum(a * b, axis=(-2, -1))


def _wide(per_cell: Array) -> Array:
    return per_cell[..., None, None]
