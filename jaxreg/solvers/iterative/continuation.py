"""Follow the path down λ, a window of cells at a time, in one compiled loop.

A Hessian serves until the passes that it wastes would have paid for a new one, or it no longer holds.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg.solvers import certificate
from jaxreg.solvers.iterative import own_terms, rounds
from jaxreg.solvers.iterative.active_set import ActiveSet, Pivots, Support
from jaxreg.solvers.iterative.costs import Cost, Form
from jaxreg.solvers.iterative.descent import descend
from jaxreg.solvers.iterative.findings import examine
from jaxreg.solvers.iterative.planning import Plan
from jaxreg.solvers.iterative.preconditioners import Inverse, Kronecker
from jaxreg.solvers.iterative.scales import Scales
from jaxreg.solvers.iterative.semismooth import Semismooth
from jaxreg.solvers.iterative.splitting import Splitting
from jaxreg.solvers.iterative.state import State, has_work
from jaxreg.solvers.iterative.window import Window

VALUED_FROM = 3  # rounds, after which the line search looks at the cost itself
PATIENT_ROUNDS = 20  # after these, an aim beyond the tolerance is dropped
SPARE_PIVOTS = 8  # a tableau with less room than this is made anew


class _Loop(NamedTuple):
    """Under one Hessian."""

    state: State
    pivots: Pivots | None
    debt: Array  # passes that the Hessian has wasted
    is_own: Array  # see `rounds.Hessian`
    going: Array


def follow(form: Form, cost: Cost, scales: Scales, plan: Plan, state: State) -> State:
    """Until the path or the budget ends, or the Hessian `needs_precision`."""
    is_coarse, may_tie = (
        jnp.dtype(form.dtype) != state.safe.dtype,
        (scales.flatness > 0) & (not cost.is_rough),
    )

    def with_new_hessian(s: State) -> State:
        positions, theta, is_early = plan.windows[s.window], s.start[:, :, 0], s.round < rounds.SHARED_ROUNDS
        # At first it is made for the middle of the cells that are left, and then for the first of them.
        shared, pooled = is_early & (len(positions) > 1), is_early & plan.pooled & s.open.any(axis=1).all()
        skipped = shared * (s.open.sum(axis=1, keepdims=True) // 2)
        focus, folds = (jnp.cumsum(s.open, axis=1) > skipped).argmax(axis=1), jnp.arange(len(theta))
        point = theta[folds, focus][:, None]
        mu = plan.lams[folds, jnp.where(s.round == 0, plan.centres[s.window], positions[focus])][:, None]
        # Flatness slows the steps where the columns are nearly dependent, so some rounds go without.
        is_flat = s.round % 3 != 2 if cost.is_rough or scales.regularizer else s.is_tied[:, None]
        here = scales._replace(flatness=scales.flatness * is_flat)
        reach = 2 * _reach(plan, s) * here.extent(point)
        if len(positions) > 1:
            point = jnp.concatenate(
                [point, jnp.where(shared, theta[:, :: len(positions) - 1], point)], axis=1
            )
        curvature = cost.curvature(point, here, reach, pooled, form)
        P, model, pivots = _model(curvature.H, form, here, mu, point, plan, s.support)
        advance = partial(
            _advance, partial(Window, cost, here, curvature, P, model), plan, is_coarse, may_tie
        )
        s = s._replace(passes=s.passes + plan.price)
        first = _Loop(s, pivots, jnp.int32(0), ~(pooled | shared), jnp.array(True))
        return lax.while_loop(lambda loop: loop.going, advance, first).state

    state = state._replace(passes=jnp.int32(0), needs_precision=jnp.array(False))
    return lax.while_loop(partial(has_work, plan), with_new_hessian, state)


def _model(
    H: Any, form: Form, scales: Scales, mu: Array, theta: Array, plan: Plan, support: Support | None
) -> tuple[Array | None, Any, Pivots | None]:
    """The Hessian of any smooth terms of the user's own, the quadratic model, and any pivots."""
    regularizer, theta, P = scales.regularizer, theta[:, :1], None
    if support is not None:
        return None, *ActiveSet.of(H, scales, mu, theta, support)
    if form.factored:
        return None, Kronecker.of(H, scales, mu, theta), None
    if regularizer is not None and regularizer.has_smooth_part:
        P = own_terms.hessian(regularizer, theta)
        H += (mu[..., None] * P).astype(H.dtype)
    if regularizer is not None and regularizer.has_prox:
        return P, (Splitting if form.splits else Semismooth).of(H, bool(form.rows), scales, mu, theta), None
    return P, Inverse.of(H, scales, mu, theta, plan.terms, P), None


def _advance(
    make_window: Callable[..., Window], plan: Plan, is_coarse: bool, may_tie: Array, loop: _Loop
) -> _Loop:
    """One round: descend, keep what is certified, and say whether the Hessian can serve the next window."""
    s, reach = loop.state, _reach(plan, loop.state)
    aim = jnp.where(s.round < PATIENT_ROUNDS, plan.aim, jnp.maximum(plan.aim, plan.tol / certificate.MARGIN))
    aim = jnp.where(s.is_tied[:, None], reach / 100, aim)  # a tie shows only at rounding's level
    window = make_window(plan.lams[:, plan.windows[s.window]], aim, reach, s.gain)
    convex, guess = window.scales.convex, (s.is_guessed, s.start[:, :, 1])
    valued = (s.round >= VALUED_FROM) | ~convex | window.cost.is_rough
    budget = jnp.maximum(plan.price - loop.debt, plan.price // 2) + 2 * plan.usual + jnp.minimum(s.round, 12)
    found = descend(window, s.start[:, :, 0], guess, loop.pivots, s.open, budget, valued)
    findings = examine(window, found)
    verdict = rounds.judge(s, plan, window, found, findings, rounds.Hessian(loop.is_own, is_coarse, may_tie))
    new = rounds.following(s, plan, window, found, findings.drift, verdict)

    debt = loop.debt + jnp.maximum(found.passes - plan.usual, 0)
    lams, mu = plan.lams[:, plan.windows[new.window]], window.model.mu
    is_far = (lams * plan.span < mu) | (lams > 2 * plan.span * mu)
    outgrown = is_far & (jnp.abs(mu - lams) * findings.softness > 3 * certificate.SHARE)
    serves = (new.window > s.window) & (debt < plan.price) & ~(outgrown | verdict.failed).any() & convex
    if isinstance(window.model, Splitting):  # its steps suit the λ nearby
        serves &= ~is_far.all()
    if found.pivots is not None:
        serves &= found.pivots.filled.max() + SPARE_PIVOTS < found.pivots.weights.shape[1]
    return _Loop(new, found.pivots, debt, jnp.array(False), serves & has_work(plan, new))


def _reach(plan: Plan, s: State) -> Array:
    """See `Window`. A minimizer may lie very near a jump in L″, so each round looks closer."""
    closer = jnp.asarray(0.03, plan.aim.dtype) ** jnp.clip(s.round - 1, 0, 8)
    return jnp.maximum(plan.aim * closer, 4 * jnp.finfo(plan.aim.dtype).eps)
