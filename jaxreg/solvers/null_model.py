"""The fit with every penalized weight at zero, and the smallest λ at which that is the answer."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg.design.compiling import compiled
from jaxreg.design.pointwise import per_row
from jaxreg.penalties import l1
from jaxreg.regularizer import Regularizer
from jaxreg.solvers.columns import regularizer_of, varying
from jaxreg.solvers.iterative import driver
from jaxreg.solvers.problem import Moments, Problem
from jaxreg.solvers.row_loss import RowLoss

RUNGS = 24  # powers of 4 that are tried on either side of the largest slope


def largest_lam(problem: Problem, spread: Moments) -> float:
    """For a problem of one fold and one λ, whose penalty has a prox. It is NaN if there is no such λ.

    Where a large λ does not zero every penalized weight, it is a guess.
    """
    rows, weights, family = problem.rows, problem.weights * problem.train[0], problem.model.family
    regularizer, varies = regularizer_of(problem, spread), varying(problem, spread)
    loose = regularizer.is_built_in & (regularizer.unpenalized | (regularizer.unit == 0))
    used, free = np.flatnonzero(weights), np.flatnonzero(varies & loose)
    y, share, place = problem.y[used], weights[used] / spread.total, rows.placement
    loss, slopes = RowLoss(problem.model.loss, problem.outputs), np.zeros((len(weights), problem.k))

    def slopes_at(z: np.ndarray) -> np.ndarray:
        z = problem.with_offset(z, used)
        return z - y.reshape(z.shape) if family.is_quadratic else per_row(loss.derivatives, place, z, y)[:, 0]

    start = share @ y if family.is_quadratic else family.null_predictor(y, share, problem.k)
    slopes[used] = slopes_at(np.broadcast_to(start if rows.intercept else 0.0, (len(used), problem.k)))
    is_level = (np.abs(weights @ slopes) <= place.eps**0.7 * (weights @ np.abs(slopes))).all()
    if len(free) or (rows.intercept and not (is_level and family.is_built_in)):
        slopes[used] = slopes_at(_null_predictors(problem, free, used))
    gradient = rows.correlate(slopes * weights[:, None], used)[:, 1:]
    if problem.model.is_elastic_net:
        return float(np.max(np.abs(gradient) / regularizer.lasso, where=varies & ~loose, initial=0))
    curvature = spread.total * np.hypot(spread.sd, spread.mean * (not rows.intercept)) ** 2
    regularizer = regularizer.holding(loose).laid_out(np.ones(rows.width), place.dtype, intercept=False)
    each = np.pad(gradient, ((0, 0), (1, 0))), np.r_[1, np.where(curvature > 0, curvature, spread.total)]
    return float(_stillness(regularizer, *(values.astype(place.dtype) for values in each)))


@compiled(0)
def _stillness(regularizer: Regularizer, gradient: Array, curvature: Array) -> Array:
    """The λ past which a proximal gradient step from 0 no longer changes, or NaN if it never stops."""
    steps, eps = regularizer.steps(jnp.broadcast_to(curvature, gradient.shape)), jnp.finfo(gradient.dtype).eps

    def point(lam: Array) -> Array:
        return regularizer.prox(-steps * gradient, lam * steps) * jnp.sqrt(curvature)

    lams = jnp.abs(gradient).max() * 4.0 ** jnp.arange(-RUNGS, RUNGS + 1, dtype=gradient.dtype)
    points = lax.map(point, lams)
    changes = jnp.abs(jnp.diff(points, axis=0)).max(axis=(1, 2))
    rounding = eps**0.7 * changes.max()
    stops = (changes[1:] <= rounding) & (changes[:-1] > 100 * rounding)
    rung = jnp.argmax(stops) + 1

    def halve(_: Array, ends: Array) -> Array:
        gap = jnp.abs(point(middle := ends.mean()) - points[rung]).max()
        return ends.at[(gap <= rounding * points[rung].any()).astype(int)].set(middle)

    top = lax.fori_loop(
        0, jnp.finfo(gradient.dtype).nmant, halve, lams[rung] * jnp.array([0.25, 1], lams.dtype)
    )[1]
    return jnp.where(stops.any(), top, jnp.nan)


def _null_predictors(problem: Problem, free: np.ndarray, used: np.ndarray) -> np.ndarray:
    """With the `free` columns alone. They have no penalty, but keep their bounds."""
    rows, model = (
        replace(problem.rows, X=problem.rows.X[:, free], centre=problem.rows.centre[free]),
        problem.model,
    )
    bounds = None
    if model.bounds is not None and len(free):
        bounds = [np.broadcast_to(side, problem.rows.width - 1)[free] for side in model.bounds]
    model, tol = replace(model, penalty=l1(np.zeros(len(free))), bounds=bounds), rows.placement.eps**0.55
    (piece,) = driver.solve(replace(problem, rows=rows, model=model, tol=tol), last_resort=True)
    theta = piece.theta(np.zeros(1, int), slice(None))[0]
    return rows.times(theta.T, used) * (1 if piece.error[0] < np.inf else np.nan)
