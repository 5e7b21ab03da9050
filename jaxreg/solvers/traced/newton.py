"""Newton's method with a line search, on whitened columns. θ is (k, d), z is (k, m), and weights sum to 1."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from jaxreg.model import Model
from jaxreg.solvers.problem import WORST_ROUNDING
from jaxreg.solvers.row_loss import RowLoss
from jaxreg.solvers.traced.whitening import Whitened

MOST_STEPS = 200  # separable classes gain about 1 in z a step, so this reaches λ near 1e-80
MOST_TRIALS = 60


class Start(NamedTuple):
    """What the targets alone say."""

    shift: Array  # taken from y, where the intercept can absorb it exactly
    z: Array  # (k,)
    curvature: Array  # a typical L″
    unit: Array  # the scale of z
    shift_free: Array  # adding a constant to every output changes nothing, as in softmax


class Found(NamedTuple):
    """Both are NaN where no minimizer was found."""

    theta: Array
    inverse: Array  # of the Hessian there, (k d, k d)


def start(model: Model, loss: RowLoss, y: Array, weights: Array) -> Start:
    k, eps = loss.outputs[0] if loss.outputs else 1, jnp.finfo(y.dtype).eps
    typical = y[jnp.argmax(weights)]
    y = jnp.where(weights.reshape(-1, *[1] * (y.ndim - 1)) > 0, y, typical)
    shift, z = jnp.zeros((), y.dtype), jnp.zeros(k, y.dtype)
    if model.family.of_residuals and model.intercept:
        shift = (
            jnp.nanmedian(jnp.where(weights > 0, y, jnp.nan))
            if model.family.linear_beyond is not None
            else typical + weights @ (y - typical)
        )
    if model.family.log_link and model.intercept:
        z += jnp.nan_to_num(model.family.null_predictor(y, weights, k), neginf=0)
    z += jnp.where(jnp.all(model.family.in_range(y, k)), 0, jnp.nan)
    size = weights @ jnp.abs(y - shift).reshape(len(y), -1).max(axis=1)
    unit = jnp.where(size > 0, size if model.family.of_residuals else size.clip(max=1), 1)
    if model.family.of_residuals:
        return Start(shift, z, jnp.ones((), y.dtype), unit, jnp.zeros((), bool))

    slope, bend = _derivatives(loss, jnp.broadcast_to(z[:, None], (k, len(y))), y, weights)
    curvature = jnp.abs(jnp.trace(bend)).sum() / k
    level = [jnp.abs(a.sum(axis=0)).sum() <= 100 * eps * jnp.abs(a).sum() for a in (slope, bend)]
    return Start(shift, z, jnp.where(curvature > 0, curvature, 1), unit, level[0] & level[1] & (k > 1))


def row_sizes(loss: RowLoss, z: Array, y: Array) -> Array:
    """(m,): finite where a row's loss and its slope are."""
    return jnp.abs(loss.values(z, y)) + jnp.abs(loss.slopes(z, y)).sum(axis=0)


def minimize(model: Model, loss: RowLoss, basis: Whitened, y: Array, weights: Array, start: Start) -> Found:
    """Each step costs m (k d)² + (k d)³. The last one must be small, and so must the rounding behind it."""
    Z, penalty, eps = basis.Z, start.curvature * basis.penalty, jnp.finfo(y.dtype).eps
    k, d = len(start.z), Z.shape[1]
    identity = jnp.eye(k * d, dtype=Z.dtype)
    stiffness = jnp.kron(jnp.ones((k, k), Z.dtype) / k, jnp.eye(d, dtype=Z.dtype)) * start.shift_free

    def expand(theta: Array) -> tuple[Array, Array, Array]:
        slope, bend = _derivatives(loss, theta @ Z.T, y, weights)
        H = _sum_of_squares(Z, bend) + jnp.kron(jnp.eye(k, dtype=Z.dtype), penalty)
        return slope, slope @ Z + theta @ penalty, H + stiffness * jnp.abs(jnp.diag(H)).mean()

    def size(theta: Array) -> Array:
        return jnp.linalg.norm(theta) + start.unit

    def iterate(state: tuple) -> tuple:
        theta, previous, _, count = state
        _, gradient, H = expand(theta)
        step = cho_solve((_repaired_root(H, start.curvature), True), gradient.ravel()).reshape(k, d)
        step -= step.mean(axis=0) * start.shift_free
        error = jnp.linalg.norm(step) / size(theta)
        # A small step that has stopped shrinking is rounding.
        done = (error <= eps**0.75) | ((error <= eps ** (1 / 3)) & (error >= previous))
        length = _line_search(loss, y, weights, penalty, theta, step, theta @ Z.T, step @ Z.T)
        return theta - length * step, error, done | ~(length > 0) | ~jnp.isfinite(error), count + 1

    theta = jnp.zeros((k, d), Z.dtype).at[:, 0].set(start.z)
    state = theta, jnp.array(jnp.inf, Z.dtype), jnp.zeros((), bool), 0
    theta = lax.while_loop(lambda s: ~s[2] & (s[3] < MOST_STEPS), iterate, state)[0]

    slope, gradient, H = expand(theta)
    inverse = cho_solve((jnp.linalg.cholesky(H), True), identity)  # NaN at a saddle, or on a flat
    step = (gradient.ravel() @ inverse).reshape(k, d)
    gain = jnp.diag(inverse).max()
    hidden = (
        eps
        * basis.magnification
        * (gain * jnp.linalg.norm(slope * Z.std(axis=1).clip(1)) + jnp.linalg.norm(theta))
    )
    good = (jnp.linalg.norm(step) <= eps ** (1 / 3) * size(theta)) & (hidden <= WORST_ROUNDING * size(theta))
    good &= eps * gain * jnp.diag(H).max() < 0.1
    if model.family.unbounded_when:  # a step that moves no z by ½ proves a minimizer
        good &= (jnp.abs(step @ Z.T).max() < 0.5) & (hidden < 0.05)
    return Found(jnp.where(good, theta - step, jnp.nan), jnp.where(good, inverse, jnp.nan))


def _derivatives(loss: RowLoss, z: Array, y: Array, weights: Array) -> tuple[Array, Array]:
    """s L′, (k, m), and s L″, (k, k, m)."""
    slope, bend = loss.slopes(z, y), loss.hessians(z, y)
    return jnp.where(weights > 0, weights * slope, 0), jnp.where(weights > 0, weights * bend, 0)


def _sum_of_squares(Z: Array, bend: Array) -> Array:
    """Σ bend ⊗ z zᵀ, one pair of outputs at a time, so that memory stays at the size of Z."""
    k, d = len(bend), Z.shape[1]
    first, second = jnp.triu_indices(k)
    pairs = lax.map(lambda c: (Z.T * c) @ Z, bend[first, second])
    H = jnp.zeros((k, k, d, d), Z.dtype).at[first, second].set(pairs).at[second, first].set(pairs)
    return H.swapaxes(1, 2).reshape(k * d, k * d)


def _repaired_root(H: Array, curvature: Array) -> Array:
    """The Cholesky factor of H + μI, for the first of μ = 0, small, larger, … that has one."""
    small = jnp.sqrt(jnp.finfo(H.dtype).eps) * curvature

    def attempt(state: tuple[Array, Array]) -> tuple[Array, Array]:
        mu = state[1]
        return jnp.linalg.cholesky(H + mu * jnp.eye(len(H), dtype=H.dtype)), jnp.maximum(10 * mu, small)

    def failed(state: tuple[Array, Array]) -> Array:
        return ~jnp.isfinite(state[0]).all() & jnp.isfinite(H.sum() + state[1])

    return lax.while_loop(failed, attempt, (jnp.full_like(H, jnp.nan), jnp.zeros((), H.dtype)))[0]


def _line_search(
    loss: RowLoss, y: Array, weights: Array, penalty: Array, theta: Array, step: Array, z: Array, dz: Array
) -> Array:
    """A length at which the cost has not risen and its slope has eased; 0 if no length lowers it."""
    cross, square = jnp.sum(theta @ penalty * step), jnp.sum(step @ penalty * step)

    def cost(t: Array) -> tuple[Array, Array]:
        values = jnp.where(weights > 0, weights * loss.values(z - t * dz, y), 0)
        return values.sum() - t * cross + t**2 * square / 2, jnp.abs(values).sum()

    def along(t: Array) -> tuple[Array, Array, Array]:
        return jax.jvp(cost, (t,), (jnp.ones_like(t),), has_aux=True)

    zero = jnp.zeros((), z.dtype)
    value, slope, magnitude = along(zero)
    noise = jnp.finfo(z.dtype).eps ** (2 / 3) * magnitude

    def trial(state: tuple) -> tuple:
        t, low, high, _, count = state
        new_value, new_slope, _ = along(t)
        # Near the answer the cost's changes drown in its rounding, and the slope decides.
        rise = new_value - value
        lower = (rise < 1e-4 * t * slope - noise) | ((rise <= noise) & (new_slope <= -0.8 * slope))
        low, high = jnp.where(lower, t, low), jnp.where(lower, high, t)
        following = jnp.where(jnp.isinf(high), 4 * t, jnp.where(low > 0, (low + high) / 2, t / 4))
        return following, low, high, lower & (new_slope >= 0.9 * slope), count + 1

    state = zero + 1, zero, zero + jnp.inf, ~(slope < 0), 0
    return lax.while_loop(lambda s: ~s[3] & (s[4] < MOST_TRIALS), trial, state)[1]
