"""`argmin`: the minimizer as a differentiable JAX function.

The answer is found with derivatives switched off. It is then declared to be a root of its optimality
condition F, so that JAX differentiates it by the implicit function theorem, dθ = −(∇F)⁻¹ ∂F, to any order.
"""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg.model import Model, Params
from jaxreg.regularizer import Regularizer
from jaxreg.solvers.pure.paths import Instance, ScaledPath, SmoothPath, is_whitened
from jaxreg.solvers.row_loss import RowLoss

SINGULAR = 1e-3  # an inverse with more relative rounding than this stands for a singular matrix


def minimizer(
    model: Model,
    outputs: tuple[int, ...],
    X: Array,
    y: Array,
    lam: Array,
    weights: Array,
    offset: Array | None = None,
) -> Params:
    """The path at one λ, with its derivatives."""
    # In the units of J: the weights sum to about 1. The divisor is a constant, which moves no minimizer.
    total, first = lax.stop_gradient(weights.sum()), int(model.intercept)
    weights, lam = weights / total, lam / total
    instance = Instance(lax.stop_gradient(model), outputs, *lax.stop_gradient((X, y, weights, offset)))
    found = (SmoothPath if is_whitened(model) else ScaledPath)(instance, lax.stop_gradient(lam)[None])
    theta = lax.stop_gradient(found.unscaled[0, :, 1 - first :])
    loss, shift, used = RowLoss(model.loss, outputs), instance.start.shift, instance.weights > 0

    def predictors(theta: Array, X: Array) -> Array:
        z = theta[:, first:] @ X.T + theta[:, :first].sum(axis=1, keepdims=True)
        return z if offset is None else z + offset.T

    # A row of weight 0 still has a derivative in that weight, unless its loss overflows.
    centre = jnp.where(found.constant & used[:, None], instance.X, found.centre)
    z, fixed_y = lax.stop_gradient(predictors(theta, instance.X - centre)), instance.y - shift
    counts = used | jnp.isfinite(jnp.abs(loss.values(z, fixed_y)) + jnp.abs(loss.slopes(z, fixed_y)).sum(0))
    y = jnp.where(counts.reshape(-1, *[1] * (y.ndim - 1)), y, instance.y[jnp.argmax(used)]) - shift
    # Dependent columns have an answer only by convention, which a change in X or a new row may overturn.
    pinned = found.basis.pinned if isinstance(found, SmoothPath) else jnp.array(False)
    X = jnp.where(jnp.isfinite(instance.X) & ~instance.held, _undefined_derivative(X, pinned) - centre, 0)
    weights = _undefined_derivative(weights, ~counts | (~used & pinned))

    def losses(theta: Array) -> Array:
        return weights @ loss.values(jnp.where(counts, predictors(theta, X), 0), y)

    if isinstance(found, SmoothPath):
        condition, tangent_solve = _stationary(found, model, lam, losses)
    else:
        condition, tangent_solve = _on_free_variables(found, model, lam, losses)
    theta = lax.custom_root(condition, theta, solve=lambda _, theta: theta, tangent_solve=tangent_solve)
    w = jnp.where(instance.held, 0 * theta[:, first:], theta[:, first:]) + 0.0
    b = theta[:, 0] - w @ found.centre + shift if model.intercept else 0 * w[:, 0]
    return Params(w.T.reshape(-1, *outputs), b.reshape(outputs))


def _stationary(found: SmoothPath, model: Model, lam: Array, losses: Callable) -> tuple[Callable, Callable]:
    """For an L2 penalty: the gradient, and how to solve with its derivative."""
    basis, instance, inverse = found.basis, found.instance, found.inverse_hessian()
    p = jnp.where(instance.held, 1, model.penalty.per_feature(len(instance.p))).astype(lam.dtype)
    p, curvature = _undefined_derivative(p, basis.pinned_outside), instance.start.curvature

    def cost(theta: Array) -> Array:
        w = theta[:, int(model.intercept) :]
        return losses(theta) + lam * jnp.sum(p * w**2) / 2 + curvature * basis.pin(w, p)

    def solve(_: Callable, gradient: Array) -> Array:
        inside = gradient @ basis.expansion
        inside = (inside.ravel() @ inverse).reshape(inside.shape)
        return inside @ basis.expansion.T + basis.solve_outside(gradient) / curvature

    return jax.grad(cost), partial(lax.custom_linear_solve, solve=solve, symmetric=True)


def _on_free_variables(
    found: ScaledPath, model: Model, lam: Array, losses: Callable
) -> tuple[Callable, Callable]:
    """For any other. A variable on a kink or a bound stays there, and the gradient along the rest stays 0."""
    instance, scales, skip = found.instance, found.scales, int(not model.intercept)
    regularizer = Regularizer.of(model, len(instance.p), instance.outputs).holding(
        scales.live[0, 0, 0, 1:] == 0
    )
    regularizer = regularizer.laid_out(jnp.ones_like(found.scale), lam.dtype, model.intercept)
    fixed, answer = lax.stop_gradient((regularizer, found.unscaled[0]))
    curvature = jnp.broadcast_to(
        instance.start.curvature * (scales.rms[0, 0] * found.scale) ** 2, answer.shape
    )
    has_own = regularizer.own is not None
    free = fixed.lower < fixed.upper if has_own else fixed.free(answer, lax.stop_gradient(lam))
    free = jnp.broadcast_to(free, answer.shape)

    def cost(theta: Array) -> Array:
        shifts = jnp.sum(theta - answer, axis=0) * scales.shifts[0, 0]  # they change nothing, so pin them
        return losses(theta[:, skip:]) + lam * regularizer.on_its_face(theta) + jnp.sum(curvature * shifts**2)

    def condition(theta: Array) -> Array:
        theta = jnp.pad(theta, ((0, 0), (skip, 0)))
        gradient = jax.grad(cost)(theta)
        if has_own:
            steps = fixed.steps(curvature)
            gradient = (theta - regularizer.prox(theta - steps * gradient, lam * steps)) / steps
        on = jnp.where(answer == fixed.upper, regularizer.upper, 0)
        return jnp.where(free, gradient, theta - jnp.where(answer == fixed.lower, regularizer.lower, on))[
            :, skip:
        ]

    moves, size = free[:, skip:].ravel(), jnp.sqrt(curvature[:, skip:].ravel())
    chosen = lax.top_k(moves.astype(jnp.float32), min(len(moves), len(answer) * found.width))[1]

    def tangent_solve(times: Callable, change: Array) -> Array:
        def flat(x: Array) -> Array:
            return times(x.reshape(change.shape)).ravel()[chosen] / size[chosen]

        inside, blank = moves[chosen], jnp.zeros(change.size, change.dtype)
        J = lax.map(lambda j: flat(blank.at[j].set(1 / size[j])), chosen, batch_size=256).T
        J = jnp.where(inside & inside[:, None], J, jnp.eye(len(J), dtype=J.dtype))
        rows = lax.stop_gradient(jnp.abs(J).max(axis=1))
        inverse = jnp.linalg.inv(J / rows[:, None])
        inverse *= jnp.where(jnp.abs(inverse).max() * jnp.finfo(J.dtype).eps < SINGULAR, 1, jnp.nan) / rows
        held = jnp.where(moves, 0, change.ravel())
        rest = inverse @ (inside * (change.ravel()[chosen] / size[chosen] - flat(held)))
        return held.at[chosen].add(rest / size[chosen]).reshape(change.shape)

    return condition, tangent_solve


@jax.custom_jvp
def _undefined_derivative(values: Array, where: Array) -> Array:
    """`values`, with NaN for its derivative `where` that is asked for."""
    return jnp.where(where, values, values)  # under vmap, a value must be batched wherever its tangent is


@_undefined_derivative.defjvp
def _undefined_derivative_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    values, where = primals
    return _undefined_derivative(values, where), tangents[0] * jnp.where(where, jnp.nan, 1).astype(
        values.dtype
    )
