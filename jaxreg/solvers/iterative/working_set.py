"""Many columns and a prox: follow the path on a few of them, then check the KKT conditions on all."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg.regularizer import Regularizer
from jaxreg.solvers.iterative import continuation
from jaxreg.solvers.iterative.costs import Form, RowCost
from jaxreg.solvers.iterative.own_terms import each_cell
from jaxreg.solvers.iterative.planning import Plan
from jaxreg.solvers.iterative.scales import Scales, wide
from jaxreg.solvers.iterative.state import begin as state_at

LONGEST_STEP = 3.0  # a smaller λ than this factor allows is reached by stepping stones
SHORTEST_STRETCH = 4  # λ on one working set
LOOK_AHEAD = 2  # times the last few λ
MOST_STALLS = 12
FINER_FROM = 3  # stretches in a row that prove nothing, after which cells are solved to their last digits


class Screen(NamedTuple):
    """Between two stretches."""

    theta: Any  # (F, 1, k, d)
    entry: Any  # (k, d): the sooner a zero is likely to enter, the larger; in units of the first fold's λ
    level: Any  # the λ that was last tried
    position: Any  # of the next cell
    length: Any  # of the next stretch; 0 at first, when only the slopes are wanted
    stalls: Any  # stretches in a row that proved nothing
    failures: Any  # cells in a row that had no answer
    crowd: Any  # the most columns that any output needs
    has_ties: Any  # or so it seems, from the stalls
    needs_precision: Any


class Stretch(NamedTuple):
    """The answers for the first few of S cells."""

    columns: Array  # (k, p)
    theta: Array  # (F, S, k, p)
    error: Array


def begin(theta: Any) -> Screen:
    """From θ (F, 1, k, d)."""
    zero, entry = np.int32(0), np.zeros(theta.shape[2:], theta.dtype)
    return Screen(
        theta, entry, np.array(np.inf, theta.dtype), zero, zero, zero, zero, zero, np.False_, np.False_
    )


def advance(
    form: Form, size: int, most: int, cost: RowCost, scales: Scales, plan: Plan, s: Screen
) -> tuple[Screen, Stretch]:
    """Up to `most` cells on `size` columns for each output. They stand until one lacks a column."""
    free, in_use = _free(scales), _in_use(scales, s.theta)
    rank = jnp.where(free, 3, jnp.where(in_use, 2, s.entry / (s.entry + s.level)))
    columns = lax.top_k(jnp.nan_to_num(rank).astype(jnp.float32), size)[1]  # free ones first, in order
    outputs, cells = jnp.arange(len(columns))[:, None], jnp.arange(most, dtype=jnp.int32)

    lams = plan.lams[:, jnp.minimum(s.position + cells, plan.count - 1)]
    is_stone = lams[0, 0] * LONGEST_STEP < s.level
    lams *= jnp.where(is_stone & (s.length > 0), s.level / LONGEST_STEP / lams[0, 0], 1)
    count = jnp.minimum(jnp.minimum(s.length, plan.count - s.position), jnp.where(is_stone, 1, most))
    A = plan.windows.shape[1]
    count = jnp.minimum(count, A * (plan.budget // (2 * plan.usual)))
    ahead = A // 2 if A > 1 else plan.centres[s.position] - s.position
    local = plan._replace(
        lams=lams,
        windows=jnp.minimum(cells.reshape(-1, A), count - 1),
        count=-(-count // A),
        centres=jnp.minimum(cells[::A] + ahead, count - 1),
        is_node=jnp.ones(most, bool),
        aim=jnp.where(s.has_ties, jnp.finfo(lams.dtype).eps, plan.aim),
        budget=jnp.iinfo(jnp.int32).max,
    )
    some, start = scales.take(columns), s.theta[:, :, outputs, columns]
    state = state_at(start, some, local, proximal=True)
    state = continuation.follow(form, cost.take(columns), some, local, state)
    solved = state.answers.error < jnp.inf
    theta = jnp.where(wide(solved), state.answers.theta, start)

    slopes = cost.whole_gradient(theta, columns)
    outside = jnp.ones(s.entry.shape, bool).at[outputs, columns].set(False)
    whole = jnp.zeros_like(slopes).at[:, :, outputs, columns].set(theta)
    most_slopes = jnp.maximum(jnp.abs(slopes) + wide(state.answers.drift) * scales.rms, 0)
    entries = _entries(scales, whole, jnp.copysign(most_slopes, slopes), lams)
    complete = (~outside | (~free & (entries <= wide(lams[:1])))).all(axis=(0, 2, 3))
    tried = jnp.minimum(state.window * A, count)
    good = jnp.sum(jnp.cumprod((cells < tried) & (complete | ~solved.any(axis=0))), dtype=jnp.int32)

    last = jnp.maximum(jnp.minimum(good, tried - 1), 0)  # the first cell that fell, or else the last
    entry, first = entries[:, last].max(axis=0), jnp.maximum(last - SHORTEST_STRETCH, 0)
    # Each slope's ratio to λ is carried on in a line, to tell which will be the next to enter.
    now, before = slopes[:, last], slopes[:, first] * lams[0, last] / lams[0, first]
    theta_next, ahead = whole[:, last, None], (now + LOOK_AHEAD * (now - before))[:, None]
    likely = jnp.maximum(entry, _entries(scales, theta_next, ahead, lams[:, last, None]).max(axis=(0, 1)))
    likely = jnp.where(entry > lams[0, last], likely + lams[0, last], likely)
    level = jnp.where(s.length > 0, jnp.minimum(lams[0, last], s.level), jnp.where(free, 0, entry).max())
    violators = jnp.sum((entry > level) & outside, axis=1)
    used = jnp.sum(free | _in_use(scales, theta_next), axis=1)
    moves = good * ~is_stone
    following = Screen(
        theta=theta_next,
        entry=likely,
        level=jnp.where(state.needs_precision & (tried == 0), s.level, level),
        position=s.position + moves,
        length=jnp.where(good == count, most, jnp.maximum(max(A, SHORTEST_STRETCH), (good + count + 1) // 2)),
        stalls=jnp.where((good > 0) | is_stone, 0, s.stalls + 1),
        failures=jnp.where(solved[:, :1].any(), 0, s.failures) + state.failures.min(),
        crowd=jnp.max(used + jnp.minimum(violators, (used // 2 + s.stalls**2) * s.stalls)).astype(jnp.int32),
        has_ties=s.has_ties | (s.stalls >= FINER_FROM),
        needs_precision=state.needs_precision,
    )
    return following, Stretch(columns, theta, jnp.where(cells < moves, state.answers.error, jnp.inf))


def _free(scales: Scales) -> Array:
    """(k, d): the columns that every working set must have."""
    regularizer = scales.regularizer
    free = (
        (scales.live > 0) & (scales.lasso == 0)
        if regularizer is None
        else regularizer.unpenalized[:, None, None]
    )
    return free.any(axis=(0, 1)).at[:, 0].set(True)


def _in_use(scales: Scales, theta: Array) -> Array:
    if scales.regularizer is None:
        return theta.any(axis=(0, 1))
    return jnp.broadcast_to(
        each_cell(Regularizer.in_use, scales.regularizer, theta).any(axis=(0, 1)), theta.shape[2:]
    )


def _entries(scales: Scales, theta: Array, slopes: Array, lams: Array) -> Array:
    """From each slope to the first fold's λ at which it would move its weight off 0."""
    if scales.regularizer is None:
        own = jnp.abs(slopes) * jnp.where((scales.live > 0) & (scales.lasso > 0), 1 / scales.lasso, 0)
    else:
        own = each_cell(Regularizer.entry, scales.regularizer, theta, slopes, lams)[:, :, None]
    return jnp.broadcast_to(own * wide(lams[0, 0] / lams[:, :1]), slopes.shape)


def first_size(rows: int, columns: int, outputs: int, is_quadratic: bool) -> int:
    """Where a stretch's Hessians cost about as much as its check. The lasso needs at most one a row."""
    balanced = min(np.sqrt((20 if is_quadratic else 5) * columns), 1.5 * rows)
    return max(8, 2 ** round(np.log2(np.clip(balanced, 128, 512))) // int(outputs**0.5) // 8 * 8)


def larger(size: int, doubles: bool) -> int:
    return 2 * size if size < 384 or doubles else size * 3 // 2 // 64 * 64


def longest_stretch(lams: int, outputs: int, width: int = 1) -> int:
    """In windows of a `width`. The check of a stretch costs the same however few of its cells are solved."""
    return 1 if lams == 1 else max(1, (16 if outputs <= 8 else 4) // width) * width


def has_work(s: Screen, plan: Plan) -> Any:
    return (s.position < plan.count) & (s.failures < plan.chances) & (s.stalls <= MOST_STALLS)
