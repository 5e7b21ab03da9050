"""A prox and bounds under any optimizer.

The optimizer is shown ∇f + ξ, where f is the smooth part of J and ξ is a subgradient of the rest, and
proposes a change d. The next w is prox(w + d + t ξ), with the step t. Whatever t is, and however the
optimizer rescales, a run can then rest only where ∇f + ξ = 0. For plain descent at the rate t, this is the
proximal gradient step.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from jaxreg.model import Model, Params
from jaxreg.regularizer import Regularizer


class Trail(NamedTuple):
    """What a run carries from step to step."""

    subgradient: Array  # at w, from the last prox
    changes: Array  # the sum of the lengths of the optimizer's changes
    gradients: Array  # and of the gradients that it was shown

    def step(self, rate: Array) -> Array:
        """The optimizer's mean rate so far, which is the t that suits it."""
        known = (self.changes > 0) & (self.gradients > 0)
        return jnp.where(known, self.changes / self.gradients, jnp.where(rate > 0, rate, 1))

    def extended(self, subgradient: Array, change: Params, gradient: Params) -> Trail:
        lengths = optax.tree.norm(change), optax.tree.norm(gradient)
        return Trail(subgradient, self.changes + lengths[0], self.gradients + lengths[1])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Proximal:
    """The part of J that has a prox, on rows of `total` weight."""

    regularizer: Regularizer
    total: Any

    def prox(self, w: Array, step: Array, lam: Array) -> Array:
        theta = _as_theta(w)
        steps = jnp.full_like(theta, step * lam / self.total)
        return self.regularizer.prox(theta, steps).T.reshape(w.shape)

    def start(self, params: Params) -> tuple[Params, Trail]:
        """Within the bounds, and within any constraint that the user's penalty states by being infinite."""
        w, zero = params.w, jnp.zeros((), params.w.dtype)
        outside = jnp.isposinf(self.regularizer.rough(_as_theta(w)))
        w = self.prox(w, outside * jnp.finfo(w.dtype).eps, self.total)
        return Params(w, params.b), Trail(jnp.zeros_like(w), zero, zero)

    def smooth(self, gradient: Params, params: Params, lam: Array) -> Params:
        """∇f, from the gradient of a model that is `without_slopes`."""
        if self.regularizer.own is not None:
            return gradient
        kinked = jax.grad(lambda w: self.regularizer.rough(_as_theta(w)))(params.w)
        kinked = jnp.where(params.w == 0, 0, kinked)  # as in the model's own gradient
        return Params(gradient.w - lam / self.total * kinked, gradient.b)

    def subgradient(self, smooth: Params, params: Params, step: Array, lam: Array) -> Array:
        """The ξ of a proximal gradient step. It cancels ∇f exactly on a weight that stays on its kink."""
        ahead = params.w - step * smooth.w
        reached = self.prox(ahead, step, lam)
        rests = (reached == params.w) & (ahead != params.w)
        return jnp.where(rests, -smooth.w, (ahead - reached) / step)

    def residual(self, gradient: Params, params: Params, step: Array, lam: Array) -> Params:
        """∇f + ξ, known as the gradient mapping. It is 0 at a minimizer."""
        smooth = self.smooth(gradient, params, lam)
        return Params(smooth.w + self.subgradient(smooth, params, step, lam), smooth.b)


def regularizer_of(model: Model, n: int, outputs: tuple[int, ...]) -> Regularizer | None:
    """None if a gradient step is all that is needed. The L2 term is left to that step in any case."""
    if model.is_smooth and not model.penalty.held(n).any():
        return None
    whole = Regularizer.of(model, n, outputs)
    return replace(whole, ridge=0 * whole.ridge)


def without_slopes(model: Model) -> Model:
    """A user's term that has a prox adds to J, but not to its gradient: autodiff may give NaN on a kink."""
    penalty = model.penalty.with_own(
        lambda own: own if own.is_smooth else replace(own, value=_Level(own.value))
    )
    return replace(model, penalty=penalty)


@dataclass(frozen=True)
class _Level:
    value: Callable

    def __call__(self, w: Array) -> Array:
        # An infinite value is a constraint. Only rounding, or λ = 0, leaves a run outside it.
        w = jax.lax.stop_gradient(w)
        value, within = self.value(w), self.value(w * (1 - 64 * jnp.finfo(w.dtype).eps))
        return jnp.where(jnp.isposinf(value), jnp.where(jnp.isposinf(within), 0, within), value)


def _as_theta(w: Array) -> Array:
    return w.reshape(len(w), -1).T
