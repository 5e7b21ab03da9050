"""The quadratic model beside any prox, minimized by Douglas–Rachford splitting, which is ADMM.

An iteration is one prox and one product with (H + 1/steps)⁻¹, which serves a whole window of λ. It needs a
problem that is well conditioned, and proves that it has one: the same iteration must damp a random error.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg.regularizer import Regularizer
from jaxreg.solvers.iterative import subproblem, tableau
from jaxreg.solvers.iterative.own_terms import each_cell
from jaxreg.solvers.iterative.scales import Scales, norm, wide
from jaxreg.solvers.iterative.subproblem import Minimum, Question

RELAXATION, MOST_ITERATIONS = 1.6, 300
# Steps, from trials on tall and wide data. The limits are in units of the inverse of H's diagonal.
REACH, LONGEST = 6, 3000  # for a free variable: over the penalty's stiffness, and at most
CAUTIOUS = 30  # the most beside a bound, which the stiffness does not foretell, or where a root would cancel
HELD = 0.2, 2  # for a variable that is not free
ROUGHLY = 0.2  # the `ACCURACY` with a root, where an iteration costs about as much as a pass
DAMPED = 0.03  # of a probe's part in any one direction


class Splitting(NamedTuple):
    """Each field has a first axis along the folds."""

    inverse: Array  # of H + 1/steps; or with a root R, of I + R steps Rᵀ
    R: Array | None  # (r, k p), times the root of the steps
    Rt: (
        Array | None
    )  # its transpose: XLA copies the right operand of a product, so that must be the small one
    steps: Array  # (1, k, p)
    floor: Array
    granted: Array
    mu: Array

    @classmethod
    def of(cls, H: Array, is_root: bool, scales: Scales, mu: Array, theta: Array) -> Splitting:
        diagonal, (F, _, _, p) = subproblem.diagonal_of(H, is_root, scales, theta), theta.shape
        steps = jax.vmap(partial(_steps, is_root, H.shape[2] == p))(
            scales.regularizer, diagonal, theta[:, 0], mu
        )
        root = jnp.sqrt(steps).reshape(F, 1, -1)[..., : H.shape[2]].astype(H.dtype)
        stiff = subproblem.stiff_row(diagonal, scales).astype(H.dtype) if H.shape[2] > p else H[:, :0]
        R = jnp.concatenate([H, stiff], axis=1) * root if is_root else None
        scaled = (H + stiff.mT @ stiff) * root * root.mT if R is None else R @ R.mT
        inverse = lax.map(tableau.inverse, scaled + jnp.eye(scaled.shape[1], dtype=H.dtype))
        floor = subproblem.rounding_of(H) * diagonal[:, None]
        return cls(inverse, R, None if R is None else R.mT, steps[:, None], floor, 0 * floor, mu)

    def minimize(self, regularizer: Regularizer, q: Question) -> Minimum:
        steps = jnp.broadcast_to(self.steps, q.theta.shape)
        lengths, rounding = wide(q.lam) * steps, q.gain * q.error(q.noise * steps)

        accuracy = subproblem.ACCURACY if self.R is None else ROUGHLY

        def iterate(carry: tuple) -> tuple:
            u, *_, count = carry
            z = each_cell(Regularizer.prox, regularizer, u, lengths)
            pull = (u - z) / steps
            change = q.theta - z + self._solve((z - q.theta) / steps - (pull + q.gradient))
            return (
                u + RELAXATION * change,
                z,
                pull,
                change,
                q.is_answered(z, q.gain * q.error(change), rounding, accuracy) & (count > 0),
                count + 1,
            )

        first = q.theta + steps * q.pull, q.theta, q.pull, q.theta, q.lam < 0, 0
        u, goal, pull, change, complete, _ = lax.while_loop(
            lambda carry: ~carry[4].all() & (carry[5] < MOST_ITERATIONS), iterate, first
        )
        blur = 2 * jnp.finfo(u.dtype).eps * jnp.abs(u) / steps
        return Minimum(goal, pull, blur, wide(q.gain) * change, 0 * goal, q.gain, complete)

    def examined(self, regularizer: Regularizer, found: Minimum, lams: Array) -> Minimum:
        """With its variance, and with what is left measured by how fast the iteration converges there."""
        steps = jnp.broadcast_to(self.steps, found.goal.shape)
        probe = jnp.broadcast_to(subproblem.random_probes(1, self.steps), steps.shape)
        u, root = found.goal + steps * found.pull, jnp.sqrt(steps)
        doubt = 10 * norm(found.left / root) + jnp.finfo(u.dtype).eps ** 0.7 * norm(u / root)
        jacobians = each_cell(_widest_jacobian, regularizer, u, wide(doubt) * steps * probe, steps, lams)

        def iterate(carry: tuple) -> tuple:
            u, _, going, counts, count = carry
            z = jax.vmap(jax.vmap(lambda D, x: D(x)))(jacobians, u / steps)
            change = self._solve((2 * z - u) / steps + probe) - z
            return (
                u + RELAXATION * change,
                z,
                ~(norm(change / jnp.sqrt(steps)) <= DAMPED),
                counts + going,
                count + 1,
            )

        first = steps * probe, 0 * u, lams >= 0, 0 * lams, 0
        _, solved, going, counts, _ = lax.while_loop(
            lambda carry: carry[2].any() & (carry[4] < MOST_ITERATIONS), iterate, first
        )
        variance = jax.vmap(jax.vmap(subproblem.variance_of))(probe[:, :, None], solved[:, :, None], steps)[0]
        gain = jnp.maximum(RELAXATION * counts / -jnp.log(DAMPED), 1)
        left = found.left * wide(gain / found.gain)
        return found._replace(variance=variance, left=left, gain=gain, complete=found.complete & ~going)

    def _solve(self, values: Array) -> Array:
        """(H + 1/steps)⁻¹ times each cell's values."""
        root, dtype = jnp.sqrt(self.steps), self.inverse.dtype
        size = jnp.abs(values * root).max(axis=(2, 3), keepdims=True) + jnp.finfo(values.dtype).tiny
        width = (self.inverse if self.R is None else self.R).shape[2]
        flat = (values * root / size).astype(dtype).reshape(len(values), -1, width)
        if self.R is None or self.Rt is None:
            flat = _product(flat, self.inverse)
        else:
            inner = _product(self.inverse, _product(self.R, lax.optimization_barrier(flat.mT)))
            flat -= lax.optimization_barrier(_product(self.Rt, inner)).mT
        return flat.reshape(values.shape) * size * root


def _widest_jacobian(regularizer: Regularizer, u: Array, doubt: Array, steps: Array, lam: Array) -> Callable:
    """A variable within `doubt` of its threshold counts as free, since it may move far once it is."""
    below, here, above = jax.vmap(regularizer.prox, (0, None))(
        jnp.stack([u - doubt, u, u + doubt]), lam * steps
    )
    rises = jnp.abs(above - here) >= jnp.abs(below - here)
    return regularizer.jacobian(
        jnp.where(rises, above, below), u + jnp.where(rises, doubt, -doubt), steps, lam
    )


def _steps(
    is_root: bool, is_shared: bool, regularizer: Regularizer, diagonal: Array, theta: Array, mu: Array
) -> Array:
    """Long where the penalty is soft. Held variables get longer steps as more of the others are free."""
    diagonal = regularizer.evened(diagonal)
    steps = REACH * diagonal / (mu * regularizer.stiffness(theta, diagonal))
    steps = jnp.where(jnp.isnan(steps), 0, steps)
    least = jnp.clip(jnp.mean(jnp.minimum(steps, 2 * HELD[1])), *HELD)
    is_bounded = jnp.isfinite(regularizer.lower) | jnp.isfinite(regularizer.upper)
    bend = diagonal / jnp.clip(steps, least, jnp.where(is_root | is_bounded, CAUTIOUS, LONGEST))
    return regularizer.steps(jnp.broadcast_to(bend.min(axis=0), bend.shape) if is_shared else bend)


def _product(left: Array, right: Array) -> Array:
    """XLA is faster without an axis of one fold."""
    return left @ right if len(left) > 1 else (left[0] @ right[0])[None]
