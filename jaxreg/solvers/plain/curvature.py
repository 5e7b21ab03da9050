"""Measure the Hessian, and make a preconditioner of it. With many parameters only its scale is measured."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from jaxreg.solvers import certificate
from jaxreg.solvers.iterative.scales import dot, norm, wide
from jaxreg.solvers.plain.cost import Cost, random_direction

MOST_DENSE = 1024  # parameters for which the Hessian is formed
PROBES, PASSES = 8, 4  # of the equilibration that stands in for it
EVEN = 4  # scales within this factor of the median are left as one, which keeps clusters of eigenvalues
QUIET = 0.01  # the rounding in the slope of a dead parameter, beside a live one's
ROUNDINGS = 32  # in an entry of the Hessian, in effect


class Curvature(NamedTuple):
    """At `lams`, for each cell that was measured."""

    hessian: Array  # (A, p, p), or the scale of each row, (A, 1, p)
    slope: Array  # its derivative in λ
    lams: Array
    value: Array


class Preconditioner(NamedTuple):
    """RᵀR is near the inverse of H + `granted` · diag(`scale`)."""

    root: Array  # R, or its diagonal
    scale: Array  # (A, 1, p): the curvature along each parameter
    granted: Array  # 0 where H is clearly positive definite
    indefinite: Array
    unit: Array  # of the parameters
    flat: Array  # the share of RᵀR that it owes to what was granted
    spread: Array  # (2, A): the length of the step that rounding makes, with and without its tied part

    def whiten(self, gradient: Array) -> Array:
        return gradient * self.root if self.root.shape[1] == 1 else (self.root @ gradient.mT).mT

    def unwhiten(self, step: Array) -> Array:
        return step * self.root if self.root.shape[1] == 1 else step @ self.root

    def tied(self, step: Array) -> Array:
        """Its part along the directions that have no curvature but what was granted."""
        return self.unwhiten(self.whiten(wide(self.granted) * self.scale * step))

    def relative(self, length: Array, theta: Array) -> Array:
        """A length over the size of the parameters."""
        return certificate.relative_error((0, length), (0, norm(theta)), self.unit)


def measure(cost: Cost, theta: Array, lams: Array, wanted: Array) -> Curvature:
    """One cell after another, each with a batch of directions."""
    p, dtype = theta.shape[-1], theta.dtype

    def dense(theta: Array, lam: Array) -> tuple[Array, Array]:
        def rows(lam: Array) -> Callable:
            times = jax.linearize(lambda theta: jax.grad(cost)(theta, lam), theta)[1]
            return jax.vmap(times)

        count = -(-p // (4 * cost.width))
        chunks = jnp.eye(count * -(-p // count), p, dtype=dtype).reshape(count, -1, p)
        hessian, slope = jax.jvp(lambda lam: lax.map(rows(lam), chunks), (lam,), (jnp.ones_like(lam),))
        return hessian.reshape(-1, p)[:p], slope.reshape(-1, p)[:p]

    def equilibrated(theta: Array, lam: Array) -> tuple[Array, Array]:
        times = jax.linearize(lambda theta: jax.grad(cost)(theta, lam), theta)[1]

        def improve(i: Array, scale: Array) -> Array:
            def row(j: Array) -> Array:
                return times(random_direction(theta, i * PROBES + j) / jnp.sqrt(scale)) ** 2

            squares = lax.map(row, jnp.arange(PROBES), batch_size=min(PROBES, cost.width)).mean(axis=0)
            found = jnp.where(i == 0, jnp.sqrt(squares), jnp.sqrt(squares * scale))
            return jnp.maximum(found, jnp.finfo(dtype).eps * found.max() + jnp.finfo(dtype).tiny ** 0.5)

        scale = lax.fori_loop(0, PASSES, improve, jnp.ones_like(theta))
        return jnp.clip(jnp.median(scale), scale / EVEN, scale * EVEN)[None], jnp.zeros((1, p), dtype)

    def one(cell: tuple) -> tuple:
        theta, lam, wanted = cell
        nothing = jnp.zeros((p if p <= MOST_DENSE else 1, p), dtype)
        found = dense if p <= MOST_DENSE else equilibrated
        return lax.cond(
            wanted,
            lambda: (*found(theta[0], lam), cost(theta, lam)),
            lambda: (nothing, nothing, jnp.zeros((), dtype)),
        )

    hessian, slope, value = lax.map(one, (theta, lams, wanted))
    return Curvature(hessian, slope, lams, value)


def preconditioner_at(cost: Cost, theta: Array, lams: Array, wanted: Array) -> Preconditioner:
    """For solving with the Hessian at this very point."""
    curvature = measure(cost, theta, lams, wanted)
    return precondition(curvature, jnp.arange(len(lams)), theta, lams, wanted, wanted, stays=True)


def precondition(
    curvature: Curvature,
    source: Array,
    theta: Array,
    lams: Array,
    wanted: Array,
    convex: Array,
    stays: bool = False,
) -> Preconditioner:
    """Each `wanted` cell takes the curvature of the cell `source`, carried to its own λ.

    A diagonal trusts a dead parameter to be flat only if θ `stays` where it was measured.
    """
    precision, p = jnp.finfo(theta.dtype), theta.shape[-1]
    hessian = curvature.hessian[source] + wide(lams - curvature.lams[source]) * curvature.slope[source]
    hessian = jnp.where(wide(wanted) & jnp.isfinite(hessian), hessian, 0)
    value = jnp.abs(jnp.nan_to_num(curvature.value[source], posinf=0, neginf=0))
    diagonal = jnp.diagonal(hessian, axis1=1, axis2=2)[:, None] if p <= MOST_DENSE else hessian
    # A dead unit has no curvature of its own, so it is judged by what moving it could do to the cost.
    scale = jnp.abs(diagonal) + wide(value / jnp.maximum(norm(theta), 1) ** 2) + precision.tiny**0.5
    unit = jnp.clip(jnp.sqrt(value / scale.max(axis=(1, 2))), precision.eps, 1)
    unit *= float(precision.eps / jnp.finfo("float64").eps) ** 0.5  # fewer digits resolve less near 0
    flatness, inverse_scale = precision.eps**0.5, lax.rsqrt(scale)
    if p > MOST_DENSE:
        root = lax.rsqrt(jnp.abs(diagonal) + flatness * scale) if stays else inverse_scale
        granted, flat = jnp.full_like(lams, flatness), flatness * dot(root * scale, root)
        return Preconditioner(
            root, scale, granted, lams < 0, unit, flat, jnp.zeros((2, len(lams)), lams.dtype)
        )

    def factor(cell: tuple) -> tuple[Array, Array]:
        """With the least shift of 0, `flatness` and its multiples that gives a sound factor."""
        scaled, wanted, convex = cell
        eye = jnp.eye(p, dtype=theta.dtype)

        def attempt(carry: tuple) -> tuple:
            shift = carry[2]
            root = solve_triangular(jnp.linalg.cholesky(scaled + shift * eye), eye, lower=True)
            blur = jnp.where(shift > 0, shift / (2 * p), ROUNDINGS * precision.eps)
            sound = blur * jnp.sum(root**2) < certificate.SINGULAR
            return root, shift, jnp.maximum(4 * shift, flatness), ~sound & (shift < precision.max**0.5)

        first = jnp.where(convex, 0, flatness).astype(theta.dtype)
        return lax.while_loop(lambda carry: carry[3], attempt, (eye, first, first, wanted))[:2]

    root, shift = lax.map(factor, (hessian * inverse_scale * inverse_scale.mT, wanted, convex))
    granted, variance = jnp.minimum(shift, flatness), jnp.sum(root**2, axis=1, keepdims=True)
    flat = granted * variance.sum(axis=(1, 2))
    # ‖RᵀR‖ is read through a few directions, to save a product of matrices.
    probes = jnp.asarray(certificate.sketch(certificate.PROBES, p), theta.dtype)
    steps = (probes * jnp.sqrt(jnp.abs(diagonal) / scale).clip(min=QUIET)) @ root.mT @ root
    spread = norm(jnp.stack([steps, steps - wide(granted) * (steps @ root.mT @ root)]) * inverse_scale)
    return Preconditioner(root * inverse_scale, scale, granted, shift > flatness, unit, flat, spread)
