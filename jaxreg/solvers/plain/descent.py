"""Preconditioned L-BFGS for a batch of cells, written as `state, gradient -> state`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg.solvers.iterative import lbfgs, line_search
from jaxreg.solvers.iterative.scales import dot, norm, wide
from jaxreg.solvers.plain.curvature import MOST_DENSE, Preconditioner

STRIDE = 4  # the longest step, in sizes of the parameters
VISIBLE = 1e-3  # of the slope: a smaller steepening along a step is no proof of negative curvature


class Point(NamedTuple):
    theta: Array
    value: Array
    gradient: Array
    newton: Array  # the preconditioner times the gradient
    step: Array  # the same, corrected by L-BFGS
    length: Array  # of the next trial, as a share of `step`
    error: Array  # the relative size of the step; infinite until the cost has been finite
    gain: Array  # by which the preconditioner falls short along the last step


class Descent(NamedTuple):
    point: Point
    trial: Array  # where the cost is wanted next
    history: Array
    passes: Array
    least: Array  # of the errors so far
    idle: Array  # passes since the last progress
    moving: Array
    concave: Array  # negative curvature was met
    going: Array


def begin(theta: Array, trial: Array, wanted: Array) -> Descent:
    """At `trial`, or if the cost is not finite there, nearer to `theta`."""
    zeros, none = jnp.zeros_like(theta), jnp.zeros(len(theta), theta.dtype)
    point = Point(theta, none, zeros, zeros, theta - trial, none + 1, none + jnp.inf, none + 1)
    history = jnp.zeros((lbfgs.MEMORY, 3, *theta.shape), theta.dtype)
    idle = none.astype(jnp.int32)
    return Descent(point, trial, history, jnp.int32(0), point.error, idle, wanted, none > 0, wanted.any())


def budget(p: int) -> int:
    """The passes between two measurements of the curvature: about what a Hessian for each cell costs."""
    return max(24, p // 2) if p <= MOST_DENSE else 1000


def advance(d: Descent, value: Array, gradient: Array, model: Preconditioner, aim: Array) -> Descent:
    """Take in the cost at `d.trial`. A cell stops when its step is under `aim`, or it gets no further."""
    old, theta, p = d.point, d.trial, d.trial.shape[-1]
    eps, move = jnp.finfo(theta.dtype).eps, theta - old.theta
    magnitude = jnp.abs(value) + eps ** (1 / 3) * dot(model.scale * theta, theta)
    trial = line_search.Trial(-dot(old.gradient, move), dot(gradient, move), value - old.value, magnitude)
    good, shrink = line_search.judge(trial, jnp.array(True))
    starts = old.error == jnp.inf
    accept = d.moving & jnp.isfinite(value + norm(gradient)) & (starts | good)

    newton, bend = model.unwhiten(model.whiten(gradient)), trial.slope + trial.fall
    bent = accept & ~starts & (bend > 1e-8 * trial.fall)
    change = jnp.stack([move, gradient - old.gradient, newton - old.newton])
    history = d.history.at[d.passes % lbfgs.MEMORY].set(jnp.where(wide(bent), change, 0))
    gain = bend / dot(change[1], change[2])
    gain = jnp.where(bent & (gain > 0) & (gain < jnp.inf), gain, old.gain)
    pairs = jnp.full(len(theta), d.passes)
    step = lbfgs.two_loop(
        history.at[:, 2].multiply(wide(gain)), d.passes, pairs, gradient, wide(gain) * newton
    )

    # Measured by its curvature too, so that a small parameter is not lost beside large ones.
    weight = jnp.sqrt(model.scale / model.scale.max(axis=2, keepdims=True))
    error = jnp.maximum(
        model.relative(norm(step), theta), model.relative(norm(step * weight), theta * weight)
    )
    further = jnp.where(bent | starts, 1, 4 * old.length)
    length = jnp.minimum(further, STRIDE * jnp.maximum(norm(theta), 1) / norm(step))
    new = Point(theta, value, gradient, newton, step, length, error, gain)
    point = jax.tree.map(
        lambda a, b: jnp.where(accept if a.ndim == 1 else wide(accept), a, b),
        new,
        old._replace(length=old.length * shrink),
    )

    nearer = point.error < d.least / 2
    idle = jnp.where(nearer | (accept & (trial.rise < -(eps**0.8) * magnitude)), 0, d.idle + 1)
    moving = d.moving & (point.error > aim) & (idle < (12 if p <= MOST_DENSE else 40))
    concave = accept & ~starts & (-bend > VISIBLE * trial.fall + eps**0.5 * magnitude)
    return Descent(
        point,
        jnp.where(wide(moving), point.theta - wide(point.length) * point.step, point.theta),
        history,
        d.passes + 1,
        jnp.where(nearer, point.error, d.least),
        idle,
        moving,
        d.concave | concave,
        moving.any() & (d.passes + 1 < budget(p)),
    )
