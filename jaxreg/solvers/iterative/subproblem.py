"""The quadratic model beside any prox: what is asked of it, and what its two methods share."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg.model import Model
from jaxreg.regularizer import is_all_prox
from jaxreg.solvers.iterative.scales import Scales, dot, norm, wide
from jaxreg.solvers.iterative.tableau import SHIFTS

ACCURACY = 0.02  # of the whole step: what may be left of it


class Question(NamedTuple):
    """For each cell: minimize gradient · (z − θ) + ½ (z − θ) H (z − θ) + λ rough(z)."""

    theta: Array
    gradient: Array
    lam: Array
    pull: Array  # a guess at the answer's
    noise: Array  # in the gradient
    enough: Array  # an error that is of no account
    gain: Array  # the expected ratio of what is left to an iteration's change
    sd: Array  # with the next, as in `Scales`, but over the answer's size
    mean: Array

    def error(self, step: Array) -> Array:
        return jnp.maximum(norm(step * self.sd), norm(jnp.sum(step * self.mean, axis=-1, keepdims=True)))

    def is_answered(self, z: Array, left: Array, rounding: Array, accuracy: float = ACCURACY) -> Array:
        return left <= jnp.maximum(accuracy * self.error(z - self.theta), self.enough + rounding)


class Minimum(NamedTuple):
    goal: Array  # an answer of the prox, so its zeros are exact
    pull: Array  # a subgradient of λ rough there
    blur: Array  # the rounding error in that
    left: Array  # how far the goal may be from the model's minimum
    variance: Array  # the diagonal of the inverse Hessian, along the directions that are free
    gain: Array  # that `left` assumes
    complete: Array  # if not, the goal only descends


def has_root(model: Model) -> bool:
    """Whether this quadratic model is in use, with an H that is RᵀR for the weighted rows R."""
    return is_all_prox(model) and not model.is_elastic_net


def diagonal_of(H: Array, is_root: bool, scales: Scales, theta: Array) -> Array:
    """(F, k, p), and never 0. H may be one output's, if all share it."""
    F, _, k, p = theta.shape
    diagonal = jnp.sum(H**2, axis=1) if is_root else jnp.abs(jnp.diagonal(H, axis1=1, axis2=2))
    least = jnp.finfo(theta.dtype).eps ** 0.5 * (wide(scales.total) * scales.rms**2)[:, 0]
    return jnp.broadcast_to(diagonal.reshape(F, -1, p) + least, (F, k, p))


def rounding_of(H: Array) -> float:
    """Beside its diagonal."""
    return SHIFTS[H.dtype.name] * float(jnp.finfo(H.dtype).eps)


def stiff_row(diagonal: Array, scales: Scales) -> Array:
    """(F, 1, k p), for R. A shift of all intercepts changes nothing, so it may be made stiff."""
    stiff = jnp.sqrt(diagonal.mean(axis=1, keepdims=True) / diagonal.shape[1]) * scales.shifts[:, 0]
    return jnp.broadcast_to(stiff, diagonal.shape).reshape(len(diagonal), 1, -1)


def random_probes(count: int, steps: Array) -> Array:
    """Gradients of about one size in the metric of the `steps`, whose last two axes are (k, p)."""
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (count, *steps.shape[-2:]))
    return signs.astype(steps.dtype) / jnp.sqrt(steps)


def variance_of(probes: Array, solved: Array, steps: Array) -> tuple[Array, Array]:
    """The diagonal of the inverse Hessian, from its products with `probes` (count, k, p); and its trace.

    An entry is the size of its row, scaled so that the trace is right. The trace is in units of the steps.
    """
    trace, spread = jnp.abs(dot(solved, probes).mean()), jnp.sqrt(jnp.mean(solved**2, axis=0) / steps)
    return steps * spread * trace / jnp.maximum(spread.sum(), jnp.finfo(steps.dtype).eps), trace
