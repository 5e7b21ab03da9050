"""Quasi-Newton steps for one window of cells under one Hessian."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg.solvers.iterative import conjugate_gradients, lbfgs, line_search, own_terms
from jaxreg.solvers.iterative.active_set import ActiveSet, Pivots
from jaxreg.solvers.iterative.costs import Cost, Curvature, Evaluation, times
from jaxreg.solvers.iterative.preconditioners import Inverse, Kronecker
from jaxreg.solvers.iterative.scales import Scales, dot, norm, wide
from jaxreg.solvers.iterative.semismooth import Semismooth
from jaxreg.solvers.iterative.splitting import Splitting
from jaxreg.solvers.iterative.subproblem import Minimum, Question

STRIDE = 4  # the longest step, in units of z's scale
GUESSED_NOISE = 1000  # times that a prediction may magnify the rounding in a gradient
MOST_TRIALS = 30  # beyond the budget, for a search that has yet to find a step

BesideProx = Semismooth | Splitting


class Point(NamedTuple):
    theta: Array
    losses: Evaluation  # with any smooth terms of the user's own
    gradient: Array  # of the whole cost, along the variables that are not held at 0
    newton: Array  # θ less the minimum of the quadratic model
    step: Array  # the same, corrected by L-BFGS
    length: Array  # of the next trial, as a share of `step`
    error: Array  # the relative size of the step; infinite until the gradient has been measured
    pairs: Array  # of L-BFGS's history that are about the present signs
    minimum: Minimum | None = None  # of a model beside any prox
    has_landed: Array | None = None  # θ was that minimum, so it is exactly on its kinks and bounds


class Descent(NamedTuple):
    point: Point
    pivots: Pivots | None
    history: Array
    passes: Array
    moved: Array  # (F, A)
    going: Array


@dataclass
class Window:
    """Some λ (F, A) on each fold."""

    cost: Cost
    scales: Scales
    curvature: Curvature
    P: Array | None  # the Hessian of the user's smooth terms, where the model was made
    model: Inverse | Kronecker | ActiveSet | BesideProx
    lams: Array
    aim: Array  # the error at which to stop
    reach: Array  # where L″ jumps: how far around θ it is looked at, beside the scale of z
    gain: Array  # (F, 1): see `Question`

    def __post_init__(self) -> None:
        self.lasso, self.ridge = wide(self.lams) * self.scales.lasso, wide(self.lams) * self.scales.ridge

    @property
    def has_prox(self) -> bool:
        return isinstance(self.model, ActiveSet | BesideProx)

    def descend(
        self, start: Array, guess: Any, pivots: Pivots | None, wanted: Array, budget: Array, valued: Array
    ) -> Descent:
        """Until the `wanted` cells are near enough, or the `budget` of passes is spent.

        `guess` is a flag and a gradient that, if the flag is set, stands in for a first pass.
        """
        scales, zeros, nothing = self.scales, jnp.zeros_like(start), jnp.zeros_like(self.lams)
        lost = jnp.zeros(
            (*start.shape[:2], 1 if isinstance(self.model, Kronecker) else start.shape[2]), start.dtype
        )
        blank = Evaluation(zeros, nothing, nothing, lost)

        def iterate(d: Descent) -> Descent:
            old, measured, guessed = d.point, d.passes >= 0, blank._replace(gradient=guess[1])
            theta = old.theta - jnp.where(wide(old.length) > 0, wide(old.length) * old.step, 0)
            if old.minimum is not None:
                theta = jnp.where(wide(old.length == 1), old.minimum.goal, theta)
            losses = lax.cond(measured, lambda: self._evaluate(theta, valued), lambda: guessed)
            losses = self._with_own_terms(losses, theta)
            trial = self._trial(old, theta, losses)
            good, shrink = line_search.judge(trial, valued)
            starts = (old.error == jnp.inf) & jnp.isfinite(
                dot(losses.gradient, losses.gradient) + losses.value
            )
            rounded = old.error < jnp.finfo(theta.dtype).eps ** jnp.where(trial.fall <= 0, 1 / 3, 0.85)
            if old.has_landed is not None:
                rounded |= ~old.has_landed & (old.error < jnp.finfo(theta.dtype).eps ** (1 / 3))
            accept = starts | ((good | rounded) & ~self.is_near(old))
            theta, losses = _chosen(accept, (theta, losses), old[:2])

            gradient = (losses.gradient + self.ridge * theta) * scales.live
            if isinstance(self.model, BesideProx):
                pivots, history = None, d.history
                new = self._beside_prox(self.model, old, theta, losses, gradient)
            else:
                bent = accept & ~starts & (trial.slope + trial.fall > 1e-8 * trial.fall)
                new, pivots, history = self._quasi_newton(d, theta, losses, gradient, starts, bent)
            length = jnp.minimum(new.length, STRIDE * scales.extent(theta) / norm(new.step * scales.rms))
            new = new._replace(length=length, error=jnp.where(measured, new.error, jnp.inf))
            point = _chosen(accept, new, old._replace(length=old.length * shrink, pairs=new.pairs))
            passes, moved = d.passes + 1, d.moved | (accept & ~starts)
            busy = wanted & ~self.is_near(point) & ~jnp.isnan(point.error)
            busy &= (passes < budget) | (~accept & (passes < budget + MOST_TRIALS) & (point.error < jnp.inf))
            if pivots is not None and d.pivots is not None:
                busy = (busy | (wanted & ~pivots.complete[:, None])) & (d.pivots.complete[:, None] | ~accept)
                busy &= passes < budget + MOST_TRIALS
            return Descent(point, pivots, history, passes, moved, busy.any())

        point = Point(
            start, blank, zeros, zeros, zeros, nothing, nothing + jnp.inf, nothing.astype(jnp.int32)
        )
        if isinstance(self.model, BesideProx):
            pull = -self._with_own_terms(blank._replace(gradient=guess[1]), start).gradient
            minimum = Minimum(zeros, pull, zeros, zeros, zeros, nothing, nothing > 0)
            point = point._replace(minimum=minimum, has_landed=nothing > 0)
        passes = -guess[0].astype(jnp.int32)
        history = jnp.zeros((lbfgs.MEMORY, 3, *start.shape), start.dtype)
        first = Descent(point, pivots, history, passes, nothing > 0, jnp.array(True))
        last = lax.while_loop(lambda d: d.going, iterate, first)
        if isinstance(self.model, BesideProx) and last.point.minimum is not None:
            found = self.model.examined(scales.regularizer, last.point.minimum, self.lams)
            error = jnp.where(
                last.point.error < jnp.inf, self._with_minimum(last.point, found).error, jnp.inf
            )
            return last._replace(point=last.point._replace(minimum=found, error=error))
        return self._by_products(last) if isinstance(self.model, Kronecker) else last

    def is_near(self, point: Point, attainable: Any = 0.0) -> Array:
        """The step must also leave no weight to be zeroed, and stay where the cost has looked at L″."""
        near = point.error <= jnp.maximum(self.aim, attainable)
        if self.has_prox:
            near &= ~((point.theta != 0) & (point.theta == point.newton)).any(axis=(2, 3))
        if point.has_landed is not None:
            near &= point.has_landed
        if self.cost.is_rough:
            within = jnp.maximum(self.reach, attainable) * self.scales.extent(point.theta)
            near &= norm(point.step * self.scales.rms) <= within
        return near

    def node(self, point: Point) -> tuple[Array, Array]:
        """θ as well as it is known, and the gradient of the losses there."""
        if isinstance(self.model, ActiveSet):
            return point.theta, point.losses.gradient
        refined = point.theta - point.step
        return refined, -self.pull(refined, point)

    def pull(self, theta: Array, point: Point) -> Array:
        """The slope of the penalty, but for an active set's L1 term."""
        pull = self.ridge * theta + (0 if point.minimum is None else point.minimum.pull)
        if self.P is not None:
            pull += wide(self.lams) * own_terms.value_and_gradient(self.scales.regularizer, theta)[1]
        return pull

    def noise(self, theta: Array, gradient: Array) -> Array:
        """The rounding error in the gradient."""
        own = jnp.abs(gradient)
        if self.P is not None:
            own += wide(self.lams) * times(jnp.abs(theta), jnp.abs(self.P))
        return self.cost.noise(self.curvature, theta, self.scales) + 2 * jnp.finfo(theta.dtype).eps * own

    def _quasi_newton(
        self, d: Descent, theta: Array, losses: Evaluation, gradient: Array, starts: Array, bent: Array
    ) -> tuple[Point, Pivots | None, Array]:
        """The next step. The last one is learnt from if it was `bent`: it met positive curvature."""
        old, scales = d.point, self.scales
        newton, pivots = self._newton(theta, gradient, d.pivots, d.passes >= 0)
        pairs, further = old.pairs + ~starts, jnp.where(bent | starts, 1, 4 * old.length)
        if pivots is not None:  # the cost is smooth only while the signs stay
            gradient = jnp.where(theta != 0, gradient + self.lasso * jnp.sign(theta), 0)
            stay = self._alike(old.theta, theta, old.theta - old.newton, theta - newton)
            pairs, further = pairs * stay, jnp.ones_like(further)
        change = jnp.stack([theta - old.theta, gradient - old.gradient, newton - old.newton])
        history = d.history.at[d.passes % lbfgs.MEMORY].set(jnp.where(wide(bent), change, 0))
        step = lbfgs.two_loop(history, d.passes, pairs, gradient, newton)
        if pivots is not None:
            step = jnp.where(wide(self._alike(theta - step, theta - newton)), step, newton)
        error = jnp.maximum(scales.error(step, theta), scales.error(newton, theta))
        return Point(theta, losses, gradient, newton, step, further, error, pairs), pivots, history

    def _beside_prox(
        self, model: BesideProx, old: Point, theta: Array, losses: Evaluation, gradient: Array
    ) -> Point:
        assert old.minimum is not None
        scales, (no, one) = self.scales, (jnp.zeros_like(self.lams), jnp.ones_like(self.lams))
        gauge = (
            scales.sd * wide(scales.relative((no, one), theta)),
            scales.mean * wide(scales.relative((one, no), theta)),
        )
        pull = jnp.where(old.minimum.pull.any(axis=(2, 3), keepdims=True), old.minimum.pull, -gradient)
        asked = (
            theta,
            gradient,
            self.lams,
            pull,
            self.noise(theta, gradient),
            one * self.aim * 0.7,
            one * self.gain,
            *gauge,
        )
        found = model.minimize(scales.regularizer, Question(*asked))
        step = theta - found.goal
        point = Point(theta, losses, gradient + found.pull, step, step, one, one, old.pairs)
        return self._with_minimum(point._replace(has_landed=old.length == 1), found)

    def _with_minimum(self, point: Point, found: Minimum) -> Point:
        step, left = (self.scales.error(a, point.theta) for a in (point.step, found.left))
        return point._replace(minimum=found, error=jnp.maximum(step, jnp.where(found.complete, left, 1)))

    def _with_own_terms(self, losses: Evaluation, theta: Array) -> Evaluation:
        if self.P is None:
            return losses
        value, gradient = own_terms.value_and_gradient(self.scales.regularizer, theta)
        return losses._replace(
            gradient=losses.gradient + wide(self.lams) * gradient,
            value=losses.value + self.lams * value,
            magnitude=losses.magnitude + self.lams * jnp.abs(value),
        )

    def _evaluate(self, theta: Array, valued: Array) -> Evaluation:
        return self.cost.evaluate(theta, self.curvature, 2 * self.reach * self.scales.extent(theta), valued)

    def _newton(self, theta: Array, gradient: Array, pivots: Any, measured: Array) -> tuple[Array, Any]:
        if not isinstance(self.model, ActiveSet):
            return self.model.step(gradient, self.lams, self.scales), None  # type: ignore[union-attr]
        noise = self.noise(theta, gradient) * jnp.where(measured, 1, GUESSED_NOISE)
        pivots = self.model.minimize(pivots, theta, gradient, noise, self.lams, self.scales)
        return self.scales.centred(theta - pivots.support.x.reshape(theta.shape)), pivots

    def _trial(self, old: Point, theta: Array, losses: Evaluation) -> line_search.Trial:
        move, kinks = theta - old.theta, dot(self.lasso, jnp.abs(theta) - jnp.abs(old.theta))
        if old.minimum is not None:  # on the way to the goal, a convex term rises by no more than this
            kinks = dot(old.minimum.pull, move)
        ridges = dot(self.ridge * old.theta, move), dot(self.ridge * theta, move)
        return line_search.Trial(
            fall=-(dot(old.losses.gradient, move) + ridges[0] + kinks),
            slope=dot(losses.gradient, move) + ridges[1] + kinks,
            rise=losses.value - old.losses.value + sum(ridges) / 2 + kinks,
            magnitude=losses.magnitude + dot(self.ridge * theta + self.lasso * jnp.sign(theta), theta),
        )

    def _alike(self, first: Array, *others: Array) -> Array:
        differ = sum(jnp.sign(first) != jnp.sign(other) for other in others)
        return ~((differ > 0) & (self.lasso > 0)).any(axis=(2, 3))

    def _by_products(self, found: Descent) -> Descent:
        """With the Newton step of the Hessian itself, if the descent has come close enough to ask for it."""
        scales, model, point = self.scales, self.model, found.point
        assert isinstance(model, Kronecker)

        def gradient(theta: Array) -> Array:
            return (self._evaluate(theta, jnp.array(False)).gradient + self.ridge * theta) * scales.live

        step, known, products = conjugate_gradients.solve(
            lambda direction: jax.jvp(gradient, (point.theta,), (direction,))[1],
            lambda residual: model.step(residual, self.lams, scales),
            lambda step: scales.error(step, point.theta),
            point.gradient,
            aim=4 * self.aim,
            wanted=point.error < 100 * self.aim,
        )
        error = jnp.where(known, scales.error(step, point.theta), 1)
        point = point._replace(step=jnp.where(wide(known), step, 0), error=error)
        return found._replace(point=point, passes=found.passes + products)


def _chosen[T](first: Array, a: T, b: T) -> T:
    return jax.tree.map(lambda a, b: jnp.where(first.reshape(first.shape + (1,) * (a.ndim - 2)), a, b), a, b)
