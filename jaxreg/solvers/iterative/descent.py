"""Quasi-Newton steps for one window of cells under one Hessian."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg.solvers.iterative import conjugate_gradients, lbfgs, line_search
from jaxreg.solvers.iterative.active_set import ActiveSet, Pivots
from jaxreg.solvers.iterative.costs import Evaluation
from jaxreg.solvers.iterative.preconditioners import Kronecker
from jaxreg.solvers.iterative.scales import chosen, dot, norm, wide
from jaxreg.solvers.iterative.subproblem import Minimum, Question
from jaxreg.solvers.iterative.window import BesideProx, Point, Window

STRIDE = 4  # the longest step, in units of z's scale
GUESSED_NOISE = 1000  # times that a prediction may magnify the rounding in a gradient
MOST_TRIALS = 30  # beyond the budget, for a search that has yet to find a step


class Descent(NamedTuple):
    point: Point
    pivots: Pivots | None
    history: Array
    passes: Array
    moved: Array  # (F, A)
    going: Array


def descend(
    window: Window,
    start: Array,
    guess: Any,
    pivots: Pivots | None,
    wanted: Array,
    budget: Array,
    valued: Array,
) -> Descent:
    """Until the `wanted` cells are near enough, or the `budget` of passes is spent.

    `guess` is a flag and a gradient that, if the flag is set, stands in for a first pass.
    """
    scales, zeros, nothing = window.scales, jnp.zeros_like(start), jnp.zeros_like(window.lams)
    lost = jnp.zeros(
        (*start.shape[:2], 1 if isinstance(window.model, Kronecker) else start.shape[2]), start.dtype
    )
    blank = Evaluation(zeros, nothing, nothing, lost)

    def iterate(d: Descent) -> Descent:
        old, measured, guessed = d.point, d.passes >= 0, blank._replace(gradient=guess[1])
        theta = old.theta - jnp.where(wide(old.length) > 0, wide(old.length) * old.step, 0)
        if old.minimum is not None:
            theta = jnp.where(wide(old.length == 1), old.minimum.goal, theta)
        losses = lax.cond(measured, lambda: window.evaluate(theta, valued), lambda: guessed)
        losses = window.with_own_terms(losses, theta)
        trial = window.trial(old, theta, losses)
        good, shrink = line_search.judge(trial, valued)
        starts = (old.error == jnp.inf) & jnp.isfinite(dot(losses.gradient, losses.gradient) + losses.value)
        rounded = old.error < jnp.finfo(theta.dtype).eps ** jnp.where(trial.fall <= 0, 1 / 3, 0.85)
        if old.has_landed is not None:
            rounded |= ~old.has_landed & (old.error < jnp.finfo(theta.dtype).eps ** (1 / 3))
        accept = starts | ((good | rounded) & ~window.is_near(old))
        theta, losses = chosen(accept, (theta, losses), old[:2])

        gradient = (losses.gradient + window.ridge * theta) * scales.live
        if isinstance(window.model, BesideProx):
            pivots, history = None, d.history
            new = _beside_prox(window, window.model, old, theta, losses, gradient)
        else:
            bent = accept & ~starts & (trial.slope + trial.fall > 1e-8 * trial.fall)
            new, pivots, history = _quasi_newton(window, d, theta, losses, gradient, starts, bent)
        length = jnp.minimum(new.length, STRIDE * scales.extent(theta) / norm(new.step * scales.rms))
        new = new._replace(length=length, error=jnp.where(measured, new.error, jnp.inf))
        point = chosen(accept, new, old._replace(length=old.length * shrink, pairs=new.pairs))
        passes, moved = d.passes + 1, d.moved | (accept & ~starts)
        busy = wanted & ~window.is_near(point) & ~jnp.isnan(point.error)
        busy &= (passes < budget) | (~accept & (passes < budget + MOST_TRIALS) & (point.error < jnp.inf))
        if pivots is not None and d.pivots is not None:
            busy = (busy | (wanted & ~pivots.complete[:, None])) & (d.pivots.complete[:, None] | ~accept)
            busy &= passes < budget + MOST_TRIALS
        return Descent(point, pivots, history, passes, moved, busy.any())

    point = Point(start, blank, zeros, zeros, zeros, nothing, nothing + jnp.inf, nothing.astype(jnp.int32))
    if isinstance(window.model, BesideProx):
        pull = -window.with_own_terms(blank._replace(gradient=guess[1]), start).gradient
        minimum = Minimum(zeros, pull, zeros, zeros, zeros, nothing, nothing > 0)
        point = point._replace(minimum=minimum, has_landed=nothing > 0)
    passes = -guess[0].astype(jnp.int32)
    history = jnp.zeros((lbfgs.MEMORY, 3, *start.shape), start.dtype)
    first = Descent(point, pivots, history, passes, nothing > 0, jnp.array(True))
    last = lax.while_loop(lambda d: d.going, iterate, first)
    if isinstance(window.model, BesideProx) and last.point.minimum is not None:
        found = window.model.examined(scales.regularizer, last.point.minimum, window.lams)
        error = jnp.where(last.point.error < jnp.inf, _with_minimum(window, last.point, found).error, jnp.inf)
        return last._replace(point=last.point._replace(minimum=found, error=error))
    return _by_products(window, last) if isinstance(window.model, Kronecker) else last


def _quasi_newton(
    window: Window, d: Descent, theta: Array, losses: Evaluation, gradient: Array, starts: Array, bent: Array
) -> tuple[Point, Pivots | None, Array]:
    """The next step. The last one is learnt from if it was `bent`: it met positive curvature."""
    old, scales = d.point, window.scales
    newton, pivots = _newton(window, theta, gradient, d.pivots, d.passes >= 0)
    pairs, further = old.pairs + ~starts, jnp.where(bent | starts, 1, 4 * old.length)
    if pivots is not None:  # the cost is smooth only while the signs stay
        gradient = jnp.where(theta != 0, gradient + window.lasso * jnp.sign(theta), 0)
        stay = _alike(window, old.theta, theta, old.theta - old.newton, theta - newton)
        pairs, further = pairs * stay, jnp.ones_like(further)
    change = jnp.stack([theta - old.theta, gradient - old.gradient, newton - old.newton])
    history = d.history.at[d.passes % lbfgs.MEMORY].set(jnp.where(wide(bent), change, 0))
    step = lbfgs.two_loop(history, d.passes, pairs, gradient, newton)
    if pivots is not None:
        step = jnp.where(wide(_alike(window, theta - step, theta - newton)), step, newton)
    error = jnp.maximum(scales.error(step, theta), scales.error(newton, theta))
    return Point(theta, losses, gradient, newton, step, further, error, pairs), pivots, history


def _beside_prox(
    window: Window, model: BesideProx, old: Point, theta: Array, losses: Evaluation, gradient: Array
) -> Point:
    assert old.minimum is not None
    scales, (no, one) = window.scales, (jnp.zeros_like(window.lams), jnp.ones_like(window.lams))
    gauge = (
        scales.sd * wide(scales.relative((no, one), theta)),
        scales.mean * wide(scales.relative((one, no), theta)),
    )
    pull = jnp.where(old.minimum.pull.any(axis=(2, 3), keepdims=True), old.minimum.pull, -gradient)
    asked = (
        theta,
        gradient,
        window.lams,
        pull,
        window.noise(theta, gradient),
        one * window.aim * 0.7,
        one * window.gain,
        *gauge,
    )
    found = model.minimize(scales.regularizer, Question(*asked))
    step = theta - found.goal
    point = Point(theta, losses, gradient + found.pull, step, step, one, one, old.pairs)
    return _with_minimum(window, point._replace(has_landed=old.length == 1), found)


def _with_minimum(window: Window, point: Point, found: Minimum) -> Point:
    step, left = (window.scales.error(a, point.theta) for a in (point.step, found.left))
    return point._replace(minimum=found, error=jnp.maximum(step, jnp.where(found.complete, left, 1)))


def _newton(window: Window, theta: Array, gradient: Array, pivots: Any, measured: Array) -> tuple[Array, Any]:
    if not isinstance(window.model, ActiveSet):
        return window.model.step(gradient, window.lams, window.scales), None  # type: ignore[union-attr]
    noise = window.noise(theta, gradient) * jnp.where(measured, 1, GUESSED_NOISE)
    pivots = window.model.minimize(pivots, theta, gradient, noise, window.lams, window.scales)
    return window.scales.centred(theta - pivots.support.x.reshape(theta.shape)), pivots


def _alike(window: Window, first: Array, *others: Array) -> Array:
    differ = sum(jnp.sign(first) != jnp.sign(other) for other in others)
    return ~((differ > 0) & (window.lasso > 0)).any(axis=(2, 3))


def _by_products(window: Window, found: Descent) -> Descent:
    """With the Newton step of the Hessian itself, if the descent has come close enough to ask for it."""
    scales, model, point = window.scales, window.model, found.point
    assert isinstance(model, Kronecker)

    def gradient(theta: Array) -> Array:
        return (window.evaluate(theta, jnp.array(False)).gradient + window.ridge * theta) * scales.live

    step, known, products = conjugate_gradients.solve(
        lambda direction: jax.jvp(gradient, (point.theta,), (direction,))[1],
        lambda residual: model.step(residual, window.lams, scales),
        lambda step: scales.error(step, point.theta),
        point.gradient,
        aim=4 * window.aim,
        wanted=point.error < 100 * window.aim,
    )
    error = jnp.where(known, scales.error(step, point.theta), 1)
    point = point._replace(step=jnp.where(wide(known), step, 0), error=error)
    return found._replace(point=point, passes=found.passes + products)
