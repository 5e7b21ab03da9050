"""The quadratic model beside any prox, minimized by a semismooth Newton method.

With H = RᵀR, a turn solves one system with I + R D Rᵀ, where D is the derivative of the prox. It steps along
the directions that are free, and a short proximal gradient step then lets others join or leave. Where that
fails to descend, the same system is Newton's for the dual of a proximal point step, which cannot fail.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
lazy from jax.scipy.linalg import cho_solve

from jaxreg.regularizer import Regularizer
from jaxreg.solvers.iterative import subproblem
from jaxreg.solvers.iterative.own_terms import each_cell
from jaxreg.solvers.iterative.scales import Scales, chosen, dot, wide
from jaxreg.solvers.iterative.subproblem import Minimum, Question

MOST_TURNS, MOST_HALVINGS = 60, 50
PROBES = 16  # towards the diagonal of the inverse Hessian
WEAKEST = 0.75  # eps to this power is the least damping, beside the Hessian's diagonal


class Semismooth(NamedTuple):
    """Each field has a first axis along the folds. The model's Hessian is RᵀR + 1 / (`longest` `steps`)."""

    R: Array  # (r, k p)
    steps: Array  # (k, p): about the inverse of the diagonal
    norm: Array  # in units of the steps, no curvature is greater
    longest: Array
    floor: Array  # (1, k, p), as is the next: the curvature that is no part of the cost, or may be rounding
    granted: Array  # the same, where it is the `flatness`
    mu: Array  # (1,)

    @classmethod
    def of(cls, H: Array, is_root: bool, scales: Scales, mu: Array, theta: Array) -> Semismooth:
        (F, _, k, p), dtype, eps = theta.shape, theta.dtype, jnp.finfo(theta.dtype).eps
        diagonal = subproblem.diagonal_of(H, is_root, scales, theta)
        steps = jax.vmap(Regularizer.steps)(scales.regularizer, diagonal)
        rounding = jnp.full(F, subproblem.rounding_of(H) * (not is_root), dtype)
        if not is_root:
            size = jnp.sqrt(diagonal).reshape(F, 1, k * p)
            values, vectors = jnp.linalg.eigh((H / size / size.mT).astype(H.dtype))
            H = jnp.sqrt(jnp.maximum(values, 0))[..., None] * vectors.mT * size
            rounding -= jnp.minimum(values[:, 0], 0)
        R = jnp.concatenate([H, subproblem.stiff_row(diagonal, scales)], axis=1) if k > 1 else H
        longest = 1 / jnp.maximum(scales.flatness[:, 0], eps**WEAKEST)
        damping = 1 / (wide(longest) * steps)
        granted = jnp.where(wide(scales.flatness[:, 0] > 0) & (damping < 1e-2 * diagonal), damping, 0)
        floor = wide(rounding) * diagonal + damping - granted
        norm = 1 + jnp.linalg.norm((R * steps.reshape(F, 1, -1)) @ R.mT, axis=(1, 2))
        return cls(R.astype(dtype), steps, norm, longest, floor[:, None], granted[:, None], mu)

    def minimize(self, regularizer: Regularizer, q: Question) -> Minimum:
        return each_cell(lambda both, q: _minimize(both[0], both[1], q), (self, regularizer), q)

    def examined(self, regularizer: Regularizer, found: Minimum, lams: Array) -> Minimum:
        return found


class _Search(NamedTuple):
    best: Minimum
    dual: Array  # stands for R (z − θ)
    in_dual: Array
    length: Array  # of the proximal point step, in units of the model's `steps`
    turns: Array


def _minimize(root: Semismooth, regularizer: Regularizer, q: Question) -> Minimum:
    R, theta, shape, eps = root.R, q.theta, q.theta.shape, jnp.finfo(q.theta.dtype).eps
    short, probes = root.steps / root.norm, subproblem.random_probes(PROBES, root.steps)

    def image(x: Array) -> Array:
        return R @ x.ravel()

    def back(y: Array) -> Array:
        return (y @ R).reshape(shape)

    def apart_from_data(z: Array) -> Array:
        return q.gradient + (z - theta) / (root.longest * root.steps)

    def settled(x: Array) -> tuple[Array, Array, Array]:
        return regularizer.landing(x - short * (apart_from_data(x) + back(image(x - theta))), short, q.lam)

    def turn(s: _Search) -> _Search:
        (z, pull, *_), steps = s.best, s.length * root.steps
        linear, at_z = apart_from_data(z), image(z - theta)
        y = jnp.where(s.in_dual, s.dual, at_z)
        slope, slope_at_z = linear + back(y), linear + back(at_z)
        u = z + steps * jnp.where(s.in_dual, -slope, pull)
        p, pull_at_p = chosen(s.in_dual, regularizer.landing(u, steps, q.lam)[:2], (z, pull))
        residual, gap = slope + pull_at_p + (p - z) / steps, image(p - theta) - y

        D = regularizer.jacobian(p, u, steps, q.lam)
        RD = jax.vmap(D)(R.reshape(-1, *shape)).reshape(R.shape)
        factor = jnp.linalg.cholesky(jnp.eye(len(R), dtype=R.dtype) + RD @ R.T), True
        sides = jnp.concatenate([residual[None], probes]).reshape(1 + PROBES, -1)
        changes = cho_solve(factor, (-RD @ sides.T).at[:, 0].add(gap)).T
        backs = (changes @ R).reshape(-1, *shape)
        solved = jax.vmap(D)(sides.reshape(backs.shape) + backs)
        newton, (variance, trace) = -solved[0], subproblem.variance_of(probes, solved[1:], root.steps)

        def fall(to: Array, pull_there: Array) -> Array:
            """Of the model from z. Where values drown in rounding, the slopes at both ends tell."""
            move, (old, new) = to - z, (q.lam * regularizer.rough(a) for a in (z, to))
            usual = dot((pull + pull_there) / 2, move)
            is_clear = jnp.abs(new - old - usual) > 64 * eps * (jnp.abs(old) + jnp.abs(new))
            rough = jnp.where(is_clear, new - old, usual)
            return -(rough + dot(slope_at_z, move) + jnp.sum(image(move) ** 2) / 2)

        goal, pull_at_goal, blur = settled(p + newton)
        actual, expected = jax.vmap(fall)(jnp.stack([goal, p]), jnp.stack([pull_at_goal, pull_at_p]))
        expected -= (dot(p - z, (p - z) / steps) + dot(residual + back(gap), newton)) / 2

        def dual_slope(t: Array) -> tuple[Array, Array]:
            moved = regularizer.prox(z - steps * (slope + t * backs[0]), q.lam * steps)
            return changes[0] @ (gap - t * changes[0]) + dot(backs[0], moved - p), moved

        share, far = _dual_search(dual_slope, changes[0] @ gap, s.in_dual, p)
        # The long step magnifies a slope that is past its threshold by at least as much as H⁻¹ would.
        entering = far - p - newton - D((far - p - newton) / steps)
        left = newton + entering
        rounding = 3 * jnp.sqrt(dot(variance, (q.noise + blur) ** 2) * dot(variance, q.sd**2 + q.mean**2))
        is_undamped = (4 * trace < s.length) | (s.length >= root.longest)
        is_near = q.is_answered(z, q.error(p + newton - z) + q.error(entering), rounding)
        # However little a variable has moved on joining, it may move far. Rounding may also toss one about.
        joined = (regularizer.free(goal, q.lam) & ~regularizer.free(p, q.lam)) | ((goal != 0) & (p == 0))
        complete = is_near & is_undamped & ~s.in_dual & (~joined.any() | (s.turns > MOST_TURNS // 2))

        accept = is_near | (actual > jnp.maximum(expected, 0) / 4)
        longer = jnp.clip(100 * trace, s.length, 100 * s.length)
        length = jnp.where(accept, longer, s.length / jnp.where(share < 1, 3, 1))
        best = Minimum(
            *chosen(accept, (goal, pull_at_goal, blur), s.best[:3]), left, variance, q.gain, complete
        )
        dual = y + share * changes[0]
        return _Search(best, dual, ~accept, jnp.clip(length, 1, root.longest), s.turns + 1)

    no, zeros = jnp.array(False), jnp.zeros_like(theta)
    length = jnp.minimum(1e3 * theta.size, root.longest)
    first = _Search(
        Minimum(*settled(theta), zeros, zeros, q.gain, no), image(zeros), no, length, jnp.int32(0)
    )
    return lax.while_loop(
        lambda s: ~s.best.complete & (s.turns < MOST_TURNS) & jnp.isfinite(s.dual.sum()), turn, first
    ).best


def _dual_search(slope_at: Any, first: Array, wanted: Array, like: Array) -> tuple[Array, Array]:
    """The share of a step at which the concave dual is nearly level, and the prox's answer at all of it."""

    def halve(carry: tuple) -> tuple:
        low, high, t, whole, _, count = carry
        slope, moved = slope_at(t)
        found = ~wanted | (jnp.abs(slope) <= first / 4) | ((t == 1) & (slope > 0)) | ~(first > 0)
        low, high = jnp.where(slope > 0, t, low), jnp.where(slope > 0, high, t)
        following = jnp.where(low > 0, (low + high) / 2, high / 4)
        return (
            low,
            high,
            jnp.where(found, t, following),
            jnp.where(count == 0, moved, whole),
            found,
            count + 1,
        )

    one = jnp.ones_like(first)
    last = lax.while_loop(
        lambda carry: ~carry[4] & (carry[5] < MOST_HALVINGS), halve, (0 * one, one, one, like, False, 0)
    )
    return last[2], last[3]
