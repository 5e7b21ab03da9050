"""The compiled loop. The runs' arrays lead with axes of folds, if there are several, seeds and settings."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxreg.design.compiling import compiled
from jaxreg.training.objectives import Function, Objective
from jaxreg.training.proximal import Proximal
from jaxreg.training.stacks import over_folds
from jaxreg.training.update import Memory, Rule, Setting, begin, gradient_norm, update

RUNNING, CONVERGED, DIVERGED, HALTED = 0, 1, 2, 3
BLOWN_UP = 1e12  # times the cost's scale: beyond any passing overshoot, and well short of overflow


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Task:
    """What does not change from step to step. Numbers are traced, so new values compile nothing.

    It is for one set of training rows, or is several of them `stacked`.
    """

    objective: Objective
    source: Function | None  # steps use this, if there are minibatches or a traced hand-derived gradient
    validation: Objective | None
    rule: Rule
    settings: Setting
    seeds: Any
    proximal: Proximal | None
    tol: Any  # or None
    least_scale: Any  # a rise in cost is judged against the first cost, or this if it is larger
    steps: Any
    record_every: Any
    record_params: bool = field(metadata={"static": True})


class Checked(NamedTuple):
    """The latest parameters whose cost on all rows was seen to be finite."""

    params: Any
    step: Array
    cost: Array


class State(NamedTuple):
    params: Any
    step: Array
    memory: Memory
    checked: Checked
    first_cost: Array
    first_norm: Array
    status: Array
    diverged_at: Array
    no_gradient: Array  # it diverged because the gradient was not finite at a moderate cost


class Draw(NamedTuple):
    """What chance gives the runs of one seed."""

    seed: Array
    rows: Array | None  # of the minibatch


class Record(NamedTuple):
    """Of the checked parameters."""

    step: Any
    lam: Any  # None unless it follows a schedule
    cost: Any
    validation_cost: Any  # or None
    params: Any  # or None


@compiled(0)
def start(task: Task, params: Any) -> State:
    """The state before step 0, from parameters that have axes of seeds and settings."""

    def one(task: Task, setting: Setting, draw: Draw, params: Any) -> State:
        zero, unknown = jnp.int32(0), jnp.full_like(setting.lam, jnp.nan)
        if isinstance(task.objective, Function) and (task.source is None or task.source.gradient is None):
            params = task.objective.at(draw.seed, zero).off_a_tie(params, task.rule.at(setting, zero).lam)
        params, memory = begin(task.rule, setting, task.proximal, params)
        checked = Checked(params, zero, unknown)
        return State(params, zero, memory, checked, unknown, unknown, zero, zero, jnp.array(False))

    state = over_folds(lambda task: _each(task, one, params), task)
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, leaf.dtype), state)  # a weak type would compile twice


@compiled(1)
def advance(
    slots: int, task: Task, state: State, first: Array, count: Array, batches: Any, supplied: Any, halted: Any
) -> tuple[State, Record, Array]:
    """Check the runs at steps `first` to `first + count − 1`, and move on from each but step `task.steps`.

    `batches` is None, or row numbers for each step. `supplied` is None, or the gradient of each run for a
    single step. `halted` is None, or marks the runs that are to go no further. Returns the state, the records
    that fell due in as many of the `slots`, and the number of steps done, which falls short of `count` once
    every run has ended.
    """

    each = partial(_each, task)
    if halted is not None:
        state = state._replace(status=jnp.where(halted & (state.status == RUNNING), HALTED, state.status))

    def iteration(carry: tuple[State, Record, Array]) -> tuple[State, Record, Array]:
        state, records, done = carry
        step, rows = first + done, None if batches is None else batches[done]
        due = step % task.record_every == 0
        cost, gradient = each(partial(_evaluate, step=step), state.params, supplied, rows=rows)
        if batches is None:
            state = each(partial(_check, step=step), state, cost, gradient)
        else:
            ending = (step == task.steps) | jnp.all(state.status != RUNNING)
            state = lax.cond(due | ending, lambda: each(partial(_recheck, step=step), state), lambda: state)

        def write() -> Record:
            slot = done // task.record_every
            return jax.tree.map(lambda past, now: past.at[slot].set(now), records, _record(task, state))

        records = lax.cond(due, write, lambda: records)
        return each(partial(_move, step=step), state, cost, gradient, rows=rows), records, done + 1

    def empty(like: Any) -> Array:
        return jnp.zeros((slots, *like.shape), like.dtype)

    cost, params = state.checked.cost, state.params if task.record_params else None
    lam, held_out = cost if task.rule.lam_schedules else None, None if task.validation is None else cost
    records = jax.tree.map(empty, Record(state.step, lam, cost, held_out, params))
    return lax.while_loop(
        lambda carry: (carry[2] < count) & _unfinished(carry[0]), iteration, (state, records, jnp.int32(0))
    )


def _each(task: Task, function: Callable[..., Any], *per_run: Any, rows: Any = None) -> Any:
    """`function(task, setting, draw, *per_run)` for every run, with the task of that run's fold."""

    def in_one_fold(task: Task, rows: Any, *per_run: Any) -> Any:
        over_settings = jax.vmap(partial(function, task), (0, None, *[0] * len(per_run)))
        over_seeds = jax.vmap(over_settings, (None, 0, *[0] * len(per_run)))
        return over_seeds(task.settings, Draw(task.seeds, rows), *per_run)

    return over_folds(in_one_fold, task, rows, *per_run)


def _record(task: Task, state: State) -> Record:
    params, step, cost = state.checked
    lam = _each(task, _lam, step) if task.rule.lam_schedules else None
    held_out = None if task.validation is None else _each(task, _validation_cost, params)
    return Record(step, lam, cost, held_out, params if task.record_params else None)


record_now = compiled(0)(_record)


def _unfinished(state: State) -> Array:
    return ((state.status == RUNNING) | (state.step != state.checked.step)).any()


def _lam(task: Task, setting: Setting, _: Draw, step: Array) -> Array:
    return task.rule.at(setting, step).lam


def _evaluate(
    task: Task, setting: Setting, draw: Draw, params: Any, supplied: Any, step: Array
) -> tuple[Array, Any]:
    objective = task.objective
    if task.source is not None:
        objective = task.source if draw.rows is None else task.source.batch(draw.rows)
    cost, gradient = objective.at(draw.seed, step).evaluate(params, task.rule.at(setting, step).lam)
    return cost, gradient if supplied is None else supplied


def _validation_cost(task: Task, setting: Setting, draw: Draw, params: Any) -> Array:
    assert task.validation is not None
    return task.validation.at(draw.seed, 0).evaluate(params, jnp.zeros_like(setting.lam))[0]


def _recheck(task: Task, setting: Setting, draw: Draw, run: State, step: Array) -> State:
    objective, lam = task.objective.at(draw.seed, run.step), task.rule.at(setting, run.step).lam
    cost, gradient = objective.evaluate(run.params, lam)
    return _check(task, setting, draw, run, cost, gradient, step)


def _check(
    task: Task, setting: Setting, _: Draw, run: State, cost: Array, gradient: Any, step: Array
) -> State:
    """Judge a run by its cost and gradient on all rows. Where the cost is not finite, take it back."""
    new = (step == 0) | (run.step != run.checked.step)  # a run that has ended keeps the cost of its own step
    checked = optax.tree.where(new & jnp.isfinite(cost), Checked(run.params, run.step, cost), run.checked)
    run = run._replace(
        params=checked.params,
        step=checked.step,
        checked=checked,
        first_cost=jnp.where(step == 0, cost, run.first_cost),
    )
    run = _diverge_if(_blown_up(task, run, cost), run, step)
    if task.tol is None:
        return run
    norm = gradient_norm(
        task.rule, task.rule.at(setting, step), task.proximal, run.params, run.memory, gradient
    )
    first_norm = jnp.where(step == 0, norm, run.first_norm)
    met = jnp.isfinite(norm) & (norm <= task.tol * first_norm) & (step >= setting.settled)
    met &= run.status == RUNNING
    return run._replace(first_norm=first_norm, status=jnp.where(met, CONVERGED, run.status))


def _move(
    task: Task, setting: Setting, draw: Draw, run: State, cost: Array, gradient: Any, step: Array
) -> State:
    """Take a step, unless the run has ended or the step leads to numbers that are not finite."""
    evaluate = partial(_evaluate, task, setting, draw, supplied=None, step=step)
    now, batched = task.rule.at(setting, step), draw.rows is not None
    params, memory = update(
        task.rule, now, task.proximal, step, run.params, run.memory, cost, gradient, evaluate, batched
    )
    going, blown_up = (step < task.steps) & (run.status == RUNNING), _blown_up(task, run, cost)
    moderate = cost <= 2 * jnp.abs(run.first_cost) + task.least_scale
    no_gradient = going & moderate & ~_is_finite(gradient)
    run = run._replace(no_gradient=run.no_gradient | no_gradient)
    run = _diverge_if(going & (no_gradient | blown_up | ~_is_finite(params)), run, step + 1)
    moves = (step < task.steps) & (run.status == RUNNING)
    return run._replace(
        params=optax.tree.where(moves, params, run.params),
        step=run.step + moves,
        memory=jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), memory, run.memory),
    )


def _is_finite(tree: Any) -> Array:
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()


def _blown_up(task: Task, run: State, cost: Array) -> Array:
    scale = jnp.maximum(jnp.abs(run.first_cost), task.least_scale)
    return ~jnp.isfinite(cost) | (cost > BLOWN_UP * jnp.maximum(scale, 1))


def _diverge_if(failed: Array, run: State, step: Array) -> State:
    failed &= run.status == RUNNING
    return run._replace(
        status=jnp.where(failed, DIVERGED, run.status), diverged_at=jnp.where(failed, step, run.diverged_at)
    )
