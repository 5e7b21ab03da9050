"""The loss L(z, y) of one row, for each built-in model. Every derivative comes from autodiff of these."""

from dataclasses import dataclass
from functools import reduce

import jax
import jax.numpy as jnp
from jax import Array


def squared(z: Array, y: Array) -> Array:
    """½ (z − y)², summed over targets."""
    return jnp.sum((z - y) ** 2) / 2


@jax.custom_jvp
def logistic(z: Array, y: Array) -> Array:
    """log(1 + eᶻ) − y z.

    It has its own derivative rules because the overflow-safe form has a kink at z = 0, and because
    sigmoid(z) − y rounds to zero when z is large, which hides separable classes.
    """
    return jnp.where(z >= 0, (1 - y) * z, -y * z) + _log1p(jnp.exp(-jnp.abs(z)))


def _log1p(t: Array) -> Array:
    """log(1 + t) for t from 0 to 1, as the series of 2 artanh(t / (2 + t)), exact to rounding.

    XLA vectorizes this, and not its own float64 logarithm, which takes several times as long.
    """
    s = t / (2 + t)
    return 2 * s * reduce(lambda total, n: total * s**2 + 1 / n, range(33, 0, -2), jnp.zeros_like(s))


@logistic.defjvp
def _logistic_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    (z, y), (dz, dy) = primals, tangents
    slope = _logistic_slope(z, y)
    return logistic(z, y), slope * dz - z * _as_float(dy, slope)


@jax.custom_jvp
def _logistic_slope(z: Array, y: Array) -> Array:
    tail = jnp.exp(-jnp.abs(z))
    return jnp.where(z >= 0, (1 - y) - y * tail, (1 - y) * tail - y) / (1 + tail)


@_logistic_slope.defjvp
def _logistic_slope_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    (z, y), (dz, dy) = primals, tangents
    curvature = _logistic_slope(z, 0.0) * _logistic_slope(-z, 0.0)
    return _logistic_slope(z, y), curvature * dz - _as_float(dy, curvature)


def _as_float(tangent: Array, like: Array) -> Array:
    """Integer labels have a tangent of type float0, which takes part in no arithmetic."""
    return jnp.zeros_like(like) if tangent.dtype == jax.dtypes.float0 else tangent


def softmax(z: Array, y: Array) -> Array:
    """logsumexp(z) − z_y, in margins over the true class, so that neither it nor a slope cancels to zero."""
    true = jnp.arange(z.shape[-1]) == y
    margins = jnp.where(true, -jnp.inf, z - jnp.sum(jnp.where(true, z, 0)))
    top = jax.lax.stop_gradient(jnp.max(margins, initial=0))
    return top + jnp.log1p(jnp.expm1(-top) + jnp.sum(jnp.exp(margins - top)))


def poisson(z: Array, y: Array) -> Array:
    """eᶻ − y z."""
    return jnp.exp(z) - y * z


@dataclass(frozen=True)
class Huber:
    """½ e² within δ of the target, and δ (|e| − δ/2) beyond. A class, so that equal δ compare equal."""

    delta: float

    def __call__(self, z: Array, y: Array) -> Array:
        error = z - y
        size = jnp.abs(error)
        return jnp.where(size <= self.delta, error**2 / 2, self.delta * (size - self.delta / 2))
