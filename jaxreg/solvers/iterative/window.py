"""One window of cells under one Hessian: its cost at a point, and whether that point is near enough."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreg.solvers.iterative import line_search, own_terms
from jaxreg.solvers.iterative.active_set import ActiveSet
from jaxreg.solvers.iterative.costs import Cost, Curvature, Evaluation, times
from jaxreg.solvers.iterative.preconditioners import Inverse, Kronecker
from jaxreg.solvers.iterative.scales import Scales, dot, norm, wide
from jaxreg.solvers.iterative.semismooth import Semismooth
from jaxreg.solvers.iterative.splitting import Splitting
from jaxreg.solvers.iterative.subproblem import Minimum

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

    def with_own_terms(self, losses: Evaluation, theta: Array) -> Evaluation:
        if self.P is None:
            return losses
        value, gradient = own_terms.value_and_gradient(self.scales.regularizer, theta)
        return losses._replace(
            gradient=losses.gradient + wide(self.lams) * gradient,
            value=losses.value + self.lams * value,
            magnitude=losses.magnitude + self.lams * jnp.abs(value),
        )

    def evaluate(self, theta: Array, valued: Array) -> Evaluation:
        return self.cost.evaluate(theta, self.curvature, 2 * self.reach * self.scales.extent(theta), valued)

    def trial(self, old: Point, theta: Array, losses: Evaluation) -> line_search.Trial:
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
