"""Solve with the Hessian at a point, by its products: the Newton step, and the test that it is no saddle."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg.solvers.iterative import conjugate_gradients
from jaxreg.solvers.iterative.scales import norm, wide
from jaxreg.solvers.plain.cost import Cost, values_and_gradients
from jaxreg.solvers.plain.curvature import MOST_DENSE, Preconditioner

RESTARTS = 10
UNSEEN = 1e-3  # what is left of the probe, and so at most about the chance that it misses a saddle
STEP_ACCURACY = 0.03


class Solved(NamedTuple):
    """In the preconditioner's coordinates. Negative curvature leaves NaN."""

    response: Array  # to the probe
    step: Array
    known: Array
    products: Array


def solve(
    times: Callable[[Array], Array], model: Preconditioner, right: Array, left_over: Array, wanted: Array
) -> tuple[Array, Array, Array]:
    """Conjugate gradients in the preconditioner's coordinates, until the residual is under `left_over`."""

    def whitened(x: Array) -> Array:
        step = model.unwhiten(x)
        return model.whiten(times(step) + wide(model.granted) * model.scale * step)

    def size(x: Array) -> Array:
        return jnp.minimum(norm(x) / (100 * left_over + jnp.finfo(x.dtype).tiny), 1)

    def stretch(residual: Array, wanted: Array) -> tuple[Array, Array, Array]:
        residual, whole = jnp.where(wide(wanted), residual, 0), jnp.ones_like(left_over)
        return conjugate_gradients.solve(whitened, lambda r: r, size, residual, whole, wanted)

    if right.shape[-1] <= MOST_DENSE:  # if one stretch is too few, a new Hessian is the cheaper remedy
        return stretch(right, wanted)

    def again(carry: tuple) -> tuple:
        x, unknown, products, count = carry
        more, known, used = stretch(right - whitened(x), unknown)
        return x + more, unknown & ~known, products + used, count + 1

    x, unknown, products, _ = lax.while_loop(
        lambda carry: (carry[1] & ~jnp.isnan(norm(carry[0]))).any() & (carry[3] < RESTARTS),
        again,
        (jnp.zeros_like(right), wanted, jnp.int32(0), jnp.int32(0)),
    )
    return x, wanted & ~unknown, products


def examine(
    cost: Cost, theta: Array, lams: Array, model: Preconditioner, probe: Array, wanted: Array, probed: Array
) -> Solved:
    """Conjugate gradients shrink no part of a residual along negative curvature, until they meet it.

    So a random `probe` that they can solve for shows a minimum. Its response also shows how far the
    preconditioner is from the Hessian, and so how closely the step must be solved. A cell that is not
    `probed` is taken to respond as the preconditioner would.
    """
    gradient, times = jax.linearize(lambda theta: values_and_gradients(cost, theta, lams)[1], theta)
    gradient = model.whiten(gradient)

    def one(carry: tuple, right: Array) -> tuple[tuple, Array]:
        left_over, asked, sound, products = carry
        x, known, used = solve(times, model, right, left_over, asked)
        x, sound = jnp.where(wide(asked), x, right), sound & (known | ~asked)
        return (STEP_ACCURACY * norm(gradient) / (1 + norm(x - right)), sound, sound, products + used), x

    start = jnp.full_like(lams, UNSEEN), wanted & probed, wanted, jnp.int32(0)
    (*_, known, products), (response, step) = lax.scan(one, start, jnp.stack([probe, gradient]))
    return Solved(response, step, known, products)
