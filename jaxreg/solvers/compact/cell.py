"""Proximal Newton steps for one λ under one Hessian, and the judgement of where they end."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg.solvers.accuracy import RATE, SHARE, TIE, is_doubtful
from jaxreg.solvers.compact.costs import Curvature, GramCost, RowCost
from jaxreg.solvers.compact.pivoting import Tableau, Terms, minimize
from jaxreg.solvers.compact.prediction import WILDEST
from jaxreg.solvers.compact.track import Track, norm

EPS = float(np.finfo(np.float64).eps)
MOST_PASSES = 100  # for one cell, and so for one step
STRIDE = 4  # the longest step, in units of z's scale


class Point(NamedTuple):
    theta: Array
    gradient: Array  # of the losses
    lost: Array  # see `RowCost.gradient`


class Steps(NamedTuple):
    point: Point
    tableau: Tableau  # with the minimum of the quadratic model at `point`
    slope: Array  # of the model at its minimum
    error: Array  # the relative size of the step to there; infinite if the gradient was only predicted
    passes: Array


class Verdict(NamedTuple):
    error: Array  # with rounding; infinite unless the cell is done
    hopeless: Array  # a new Hessian would not help
    variance: Array  # the diagonal of the inverse Hessian


@dataclass
class Cell:
    cost: GramCost | RowCost
    track: Track
    bend: Curvature
    lam: Array
    centre: Array  # the λ of the tableau's ridge term
    shift_free: bool

    def __post_init__(self) -> None:
        self.lasso, self.ridge = self.lam * self.track.lasso, self.lam * self.track.ridge

    def descend(self, start: Point, measured: Array, tableau: Tableau, budget: Array) -> Steps:
        """Until the step is short, or shrinks too slowly, or the `budget` of passes is spent.

        The gradient at the start is a prediction unless it was `measured`.
        """
        t = self.track

        def step(carry: tuple[Steps, Array, Array]) -> tuple[Steps, Array, Array]:
            last, moving, _ = carry
            point, passes = self._search(last, moving)
            tableau, slope = self._model_minimum(point, measured | moving, last.tableau)
            error = t.error(t.sizes(tableau.x - point.theta), point.theta)
            error = jnp.where(measured | moving, error, jnp.inf)
            new = Steps(point, tableau, slope, error, last.passes + passes)
            spent = (new.passes >= budget) | jnp.isnan(tableau.x[0])
            moving = (error <= RATE * last.error) & ~spent & ~self._is_near(new, t.aim)
            return new, moving, moving

        first = Steps(start, tableau, start.gradient, jnp.array(jnp.inf), jnp.int32(0))
        return lax.while_loop(lambda carry: carry[2], step, (first, jnp.array(False), jnp.array(True)))[0]

    def judge(self, steps: Steps) -> Verdict:
        """Done means a short step, little that rounding could hide, and a fair share of the Hessian left.

        Both of the last are bounded from the diagonal of the inverse, which overstates them.
        """
        t, (theta, _, lost), (T, base, x) = self.track, steps.point, steps.tableau
        noise, pivots = self._noise(steps.point), jnp.sum(T * jnp.eye(len(T)), axis=0)
        level = jnp.abs(steps.slope) > self.lasso - TIE * noise + t.dead
        doubtful = level & is_doubtful(self.lasso, self.ridge, noise)
        variance = jnp.where(base, jnp.abs(pivots), doubtful / jnp.maximum(pivots, t.floor))
        softness = variance * t.rms**2
        spread = jnp.sqrt(jnp.sum(variance * (noise * (1 + TIE * ~base)) ** 2))
        spread += EPS * t.extent(theta) * jnp.sqrt(self.bend.steepest)
        hidden = spread * jnp.sqrt(softness.sum()), spread * jnp.sqrt(jnp.sum(variance * t.sd**2))
        rounding = t.error(hidden, theta)
        share = jnp.sum(lost * softness.reshape(len(lost), -1).max(axis=1)) + jnp.sum(variance * t.floor)

        near, error = self._is_near(steps, jnp.maximum(t.aim, rounding)), steps.error + rounding
        done = near & (share < SHARE) & (error <= t.tol / 2)
        hopeless = (near & ((share < SHARE) | ~lost.any())) | jnp.isnan(x[0] + error)
        return Verdict(jnp.where(done, error, jnp.inf), hopeless, variance)

    def _is_near(self, steps: Steps, enough: Array) -> Array:
        """The step must also stay where `RowCost` has looked at L″, and leave no weight to be zeroed."""
        t, theta, goal = self.track, steps.point.theta, steps.tableau.x
        within = 2 * norm((goal - theta) * t.rms) <= t.tol * t.extent(theta)
        return (steps.error <= enough) & within & ~((theta != 0) & (goal == 0)).any()

    def _noise(self, point: Point) -> Array:
        t = self.track
        return EPS * (self.cost.noise(self.bend, point.theta, t) * t.rms + 2 * jnp.abs(point.gradient))

    def _model_minimum(self, point: Point, measured: Array, tableau: Tableau) -> tuple[Tableau, Array]:
        """It starts from θ, as far as θ has the signs that the tableau was left with.

        A predicted gradient has magnified rounding, which must break no tie.
        """
        t, theta = self.track, point.theta
        x = jnp.where(tableau.base & ((theta * tableau.x > 0) | (t.lasso == 0)), theta, tableau.x)
        slope = point.gradient + self.bend.H @ (x - theta) + self.ridge * x
        slack = TIE * self._noise(point) * jnp.where(measured, 1, WILDEST) + t.dead
        terms = Terms(self.lasso, slack, self.ridge - self.centre * t.ridge, t.floor, theta)
        tableau, slope = minimize(tableau._replace(x=x), slope, terms)
        if self.shift_free:
            drift = jnp.tile(tableau.x.reshape(len(t.means), -1).mean(axis=0), len(t.means))
            tableau = tableau._replace(x=tableau.x - drift * (t.lasso == 0))
        return tableau, slope

    def _search(self, last: Steps, moving: Array) -> tuple[Point, Array]:
        """Shorten the step until the slope at its end shows that it has not gone far past the minimum."""
        t, (start, start_gradient, _), goal = self.track, last.point, last.tableau.x

        def attempt(carry: tuple) -> tuple:
            _, passes, length, _ = carry
            theta = jnp.where(length == 1, goal, start + length * (goal - start))
            gradient, lost = self.cost.gradient(theta, self.bend, t)
            step, kinks = theta - start, self.lasso * (jnp.abs(theta) - jnp.abs(start))
            fall = -jnp.sum((start_gradient + self.ridge * start) * step + kinks)
            rise = jnp.sum((gradient + self.ridge * theta) * step + kinks)
            good = jnp.isfinite(rise) & ((rise <= 0.8 * fall) | (last.error == jnp.inf) | ~(fall > 0))
            shorter = length * jnp.where(jnp.isfinite(rise), jnp.clip(fall / (fall + rise), 0.1, 0.5), 0.1)
            return Point(theta, gradient, lost), passes + 1, shorter, ~good & (passes < MOST_PASSES)

        length = jnp.minimum(1, STRIDE * t.extent(start) / norm((goal - start) * t.rms))
        return lax.while_loop(lambda carry: carry[3], attempt, (last.point, jnp.int32(0), length, moving))[:2]
