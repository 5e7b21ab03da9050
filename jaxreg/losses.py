"""The loss L(z, y) of one row, for each built-in model. Every derivative comes from autodiff of these."""

from dataclasses import dataclass
from functools import reduce

import jax
import jax.numpy as jnp
from jax import Array

FEW_OUTPUTS = 8  # up to here they are taken one by one, since XLA's sums over a short axis are slow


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


@jax.custom_jvp
def softmax(z: Array, y: Array) -> Array:
    """logsumexp(z) − z_y. It and its slope are written in the other classes' share, which never cancels."""
    _, rest, gap = _shares(z, y)
    return gap + jnp.log1p(jnp.expm1(-gap) + rest)


@softmax.defjvp
def _softmax_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    odds, rest, _ = _shares(*primals)
    scale = 1 / sum(jnp.sum(part) for part, _ in odds)
    slope = jnp.hstack([jnp.where(true, -rest, part) * scale for part, true in odds])
    return softmax(*primals), jnp.sum(slope * tangents[0])


def _shares(z: Array, y: Array) -> tuple[list[tuple[Array, Array]], Array, Array]:
    """e^(z − max z) in parts, each with whether it is y's class; the others' sum; and max z − z_y."""
    few = len(z) <= FEW_OUTPUTS
    parts = [(z[j], y == j) for j in range(len(z))] if few else [(z, y == jnp.arange(len(z)))]
    top = reduce(jnp.maximum, (jnp.max(part) for part, _ in parts))
    odds = [(jnp.exp(part - jax.lax.stop_gradient(top)), true) for part, true in parts]
    rest = reduce(jnp.add, (jnp.sum(jnp.where(true, 0, part)) for part, true in odds))
    return odds, rest, top - reduce(jnp.add, (jnp.sum(jnp.where(true, part, 0)) for part, true in parts))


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
