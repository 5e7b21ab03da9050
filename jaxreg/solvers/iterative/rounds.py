"""After a round of descent: which cells are done, which have failed, and where the next round starts."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg.solvers import certificate
from jaxreg.solvers.iterative.descent import Descent
from jaxreg.solvers.iterative.findings import Findings
from jaxreg.solvers.iterative.planning import Plan
from jaxreg.solvers.iterative.preconditioners import Kronecker
from jaxreg.solvers.iterative.predictor import predict
from jaxreg.solvers.iterative.scales import Scales, norm, wide
from jaxreg.solvers.iterative.state import Answers, State, support_of
from jaxreg.solvers.iterative.window import Window

MOST_ROUNDS = 150  # Hessians for one cell
COARSE_ROUNDS = 12  # the same, before a Hessian in less than the working precision is given up
SHARED_ROUNDS = 2  # in which a Hessian may serve several cells or folds


class Hessian(NamedTuple):
    """What a verdict must know of the one in use."""

    is_own: Array  # it was made for this round, at the first open cell of each fold
    is_coarse: bool
    may_tie: Array  # flatness could be granted to the next one


class Verdict(NamedTuple):
    """For each cell (F, A), and the last three for each fold."""

    error: Array
    done: Array
    failed: Array
    is_saddle: Array
    ties: Array
    strikes: Array
    needs_precision: Array


def judge(
    s: State, plan: Plan, window: Window, found: Descent, findings: Findings, hessian: Hessian
) -> Verdict:
    scales, evidence = window.scales, findings.evidence
    near = window.is_near(found.point, certificate.attainable(evidence.rounding))
    error = jnp.where(near, certificate.certify(evidence), jnp.inf)
    # The rounding was judged where the Hessian was made, so an error that is too large gets a second look.
    is_limit = s.open & near & ~(error <= plan.tol) & hessian.is_own & (s.round > 0) & (not hessian.is_coarse)
    ties = (
        is_limit
        & (evidence.lost < certificate.SHARE)
        & findings.is_resolved
        & hessian.may_tie
        & ~s.is_tied[:, None]
    )
    done = s.open & ((error <= plan.tol) | (is_limit & ~ties & (error < jnp.inf)))

    resists = s.open & ~done & (jnp.arange(s.open.shape[1]) == s.open.argmax(axis=1, keepdims=True))
    singular = evidence.floor >= certificate.SINGULAR
    useless = resists & (~found.moved | (singular & scales.convex & (scales.flatness == 0)))
    if found.point.minimum is not None:
        useless |= resists & ~found.point.minimum.complete
    strikes = jnp.where(useless.any(axis=1), s.strikes + hessian.is_own, 0)
    ends = (strikes >= 3 * plan.chances) | (s.round >= MOST_ROUNDS)
    needs_precision = hessian.is_coarse & ((strikes >= 2).any() | (s.round >= COARSE_ROUNDS))
    failed, is_saddle = resists & ends[:, None], near & singular & ~scales.convex
    return Verdict(
        error, done, failed, is_saddle, ties.any(axis=1), strikes * ~ends * ~needs_precision, needs_precision
    )


def following(s: State, plan: Plan, window: Window, found: Descent, drift: Array, verdict: Verdict) -> State:
    """With what is done kept, and either the next window predicted, or this one ready for another round."""
    scales, point, (_, done, failed, *_) = window.scales, found.point, verdict
    answers = _kept(s.answers, plan, plan.windows[s.window], window, found, drift, verdict)
    failures = s.failures * ~done.any(axis=1) + failed.any(axis=1)
    goes_on = (failures < plan.chances)[:, None]
    left = s.open & ~done & ~failed & goes_on
    ended = ~left.any()
    number = jnp.where(goes_on.any(), s.window + ended, plan.count)

    nearest, predicted, is_close = predict(
        plan.lams[0], answers.known, answers.nodes, plan.windows[number], scales, not window.has_prox
    )
    # No step would undo a shift of all outputs, and each prediction would magnify it.
    predicted = predicted.at[:, :, 0].set(scales.centred(predicted[:, :, 0]))
    moves_on = ended & wide(answers.known.any(axis=1, keepdims=True))
    safe, strayed = jnp.where(moves_on, nearest, s.safe), ~jnp.isfinite(point.error) | failed
    theta = point.theta - point.step if isinstance(window.model, Kronecker) else point.theta
    theta = jnp.where(wide(strayed), safe, theta)
    theta += wide(verdict.is_saddle) * _nudge(theta, scales)

    support = None
    if (pivots := found.pivots) is not None:
        # Along a tie, the model's minimum may be a point that the search cannot reach.
        stalls = ~ended & pivots.complete[:, None] & (s.round % 6 == 5)
        stalls &= window.cost.is_rough | (point.error > 1e-3)
        afresh = strayed | stalls | ~scales.convex
        support = jax.tree.map(
            lambda a, b: jnp.where(afresh, a, b), support_of(theta, scales), pivots.support
        )
    start, gain = s.start.at[:, :, 0].set(theta), s.gain
    if point.minimum is not None:
        start = start.at[:, :, 1].set(jnp.where(wide(strayed), 0, window.node(point)[1]))
        gain = point.minimum.gain.max(axis=1, keepdims=True)
    rounds = jnp.where((done | failed).any(), jnp.minimum(s.round + 1, SHARED_ROUNDS), s.round + 1)
    return State(
        answers=answers,
        window=number,
        start=jnp.where(moves_on[..., None], predicted, start),
        is_guessed=ended & is_close & scales.convex,
        safe=safe,
        support=support,
        open=jnp.where(ended, goes_on, left),
        round=jnp.where(ended, 0, rounds),
        strikes=verdict.strikes,
        failures=failures,
        is_tied=s.is_tied | verdict.ties,
        passes=s.passes + found.passes,
        needs_precision=verdict.needs_precision & ~ended,
        gain=gain,
    )


def _kept(
    old: Answers, plan: Plan, at: Array, window: Window, found: Descent, drift: Array, verdict: Verdict
) -> Answers:
    point, node = found.point, window.node(found.point)
    new = Answers(point.theta, verdict.error, drift, jnp.stack(node, axis=2), verdict.done & plan.is_node[at])
    once = at.at[1:].set(jnp.where(at[1:] == at[:-1], len(plan.is_node), at[1:]))  # padding repeats a cell

    def one(old: Array, new: Array) -> Array:
        ended = (verdict.done | verdict.failed).reshape(verdict.done.shape + (1,) * (new.ndim - 2))
        return old.at[:, once].set(jnp.where(ended, new, old[:, at]), mode="drop")

    return jax.tree.map(
        one,
        old,
        new._replace(error=jnp.where(verdict.done, verdict.error, jnp.inf), nodes=jnp.nan_to_num(new.nodes)),
    )


def _nudge(theta: Array, scales: Scales) -> Array:
    """A small step off a saddle."""
    direction = np.random.default_rng(0).uniform(-1, 1, theta.shape[2:]).astype(theta.dtype)
    direction = scales.centred(direction * scales.live * ((theta != 0) | (scales.lasso == 0)) / scales.rms)
    return 1e-3 * direction * wide(scales.extent(theta) / jnp.maximum(norm(direction * scales.rms), 1e-3))
