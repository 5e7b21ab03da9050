"""Measure the curvature, descend and certify, in rounds, until each cell is a minimum or has failed."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxreg.solvers import certificate
from jaxreg.solvers.iterative.scales import dot, norm, wide
from jaxreg.solvers.plain import descent, newton
from jaxreg.solvers.plain.control import Traced
from jaxreg.solvers.plain.cost import Cost, random_direction, values, values_and_gradients
from jaxreg.solvers.plain.curvature import (
    MOST_DENSE,
    Curvature,
    Preconditioner,
    measure,
    precondition,
    preconditioner_at,
)
from jaxreg.solvers.plain.descent import Descent

MOST_ROUNDS, MOST_LONG_ROUNDS = 300, 50  # with a Hessian, and without
MOST_FUTILE = 5  # rounds in a row that end in no lower cost and no smaller error
POLISH = 1e-3  # by which the aim falls after a failed certificate
LOPSIDED = 1000  # times that the cost may rise more on one side of a tie than on the other
ON_PATH = 1e-4  # the most that a cell may move from its interpolated start, in sizes of the parameters
KICK = 1e-2  # the move away from a saddle, in sizes of the parameters


class State(NamedTuple):
    lams: Array
    theta: Array
    trial: Array  # where the next round starts
    value: Array
    error: Array  # `solver_error`
    settled: Array  # only rounding stands in the way
    convex: Array  # as far as has been seen
    between: Array  # `trial` is interpolated between minima
    saddle: Array
    wanted: Array
    tol: Array
    aim: Array
    futile: Array
    work: Array  # passes and products
    rounds: Array
    going: Array


class Doubt(NamedTuple):
    """The cells that passed with a flat direction, along which two derivatives do not tell enough."""

    cells: Array
    any: Array
    outwards: Array  # the part of θ along those directions
    aside: Array  # a short random step along them


def start(
    lams: Any, init: Any, trial: Any, tol: float, aim: float, convex: bool = True, between: bool = False
) -> State:
    """Each cell starts at `trial`, or falls back on `init`. Takes NumPy or JAX arrays."""
    xp = trial.__array_namespace__()
    none, count = xp.zeros_like(lams), xp.zeros((), "int32")
    no, yes, unknown = none > 0, none == 0, none + xp.inf
    point = xp.broadcast_to(init, trial.shape), trial, unknown, unknown
    flags = no, yes & convex, yes & between, no, yes
    return State(lams, *point, *flags, none + tol, none + aim, none.astype("int32"), count, count, count == 0)


def minimize(control: Traced, cost: Cost, state: State) -> State:
    """The remaining rounds, in which each cell has its own curvature."""

    def own_round(state: State) -> State:
        curvature = control.run(measure, cost, state.theta, state.lams, state.wanted)
        return one_round(control, cost, state, curvature, -1)

    return control.repeat(own_round, state)


def one_round(control: Traced, cost: Cost, state: State, curvature: Curvature, source: int) -> State:
    """Every cell takes the curvature of the cell `source`, or with −1 its own."""
    model, first, probe = control.run(_prepare, state, curvature, source)

    def step(d: Descent) -> Descent:
        value, gradient = control.run(values_and_gradients, cost, d.trial, state.lams)
        return control.run(descent.advance, d, value, gradient, model, state.aim)

    found = control.repeat(step, first)
    stopped, any_stopped, probed, blank = control.run(_stopped, state, found)
    if state.theta.shape[-1] > MOST_DENSE:  # a new diagonal costs little beside the products that it saves
        model = control.run(preconditioner_at, cost, found.point.theta, state.lams, state.wanted)
    solved = control.when(
        any_stopped,
        lambda: control.run(
            newton.examine, cost, found.point.theta, state.lams, model, probe, stopped, probed
        ),
        blank,
    )
    state, doubt = control.run(_judge, state, found, model, probe, solved)
    return control.when(doubt.any, lambda: control.run(_look_around, cost, state, doubt), state)


def _prepare(state: State, curvature: Curvature, source: Array) -> tuple[Preconditioner, Descent, Array]:
    source = jnp.where(source < 0, jnp.arange(len(state.lams)), source)
    model = precondition(curvature, source, state.trial, state.lams, state.wanted, state.convex)
    first = descent.begin(state.theta, state.trial, state.wanted)
    return model, first, random_direction(state.theta, state.rounds)


def _stopped(state: State, found: Descent) -> tuple[Array, Array, Array, newton.Solved]:
    """A cell that lies on the curve through the minima on both sides is not probed for a saddle."""
    on_path = state.between & (norm(found.point.theta - state.trial) <= ON_PATH * norm(state.trial))
    stopped, zeros = state.wanted & ~found.moving, jnp.zeros_like(state.theta)
    return stopped, stopped.any(), ~on_path, newton.Solved(zeros, zeros, stopped & False, jnp.int32(0))


def _judge(
    state: State, found: Descent, model: Preconditioner, probe: Array, solved: newton.Solved
) -> tuple[State, Doubt]:
    theta, eps = found.point.theta, jnp.finfo(probe.dtype).eps
    value = jnp.where(found.point.error < jnp.inf, found.point.value, jnp.inf)
    stopped, step = state.wanted & ~found.moving, model.unwhiten(solved.step)
    whole, untied = _evidence(theta, value, step, model, probe, solved)
    sound = solved.known & (certificate.certify(whole) < jnp.inf)
    error = jnp.where(sound, certificate.certify(untied), jnp.inf)
    settled = sound & (untied.step <= certificate.attainable(untied.rounding))

    # Near a curved valley of tied minima the curvature is slightly negative, so a cell is polished first.
    polished = state.aim <= POLISH * state.tol
    negative = stopped & jnp.isnan(norm(solved.response))
    saddle = negative & polished
    progress = (value < state.value - eps**0.75 * jnp.abs(value)) | (error < state.error / 2)
    futile = jnp.where(progress, 0, state.futile + 1)
    done = (error <= state.tol) | (settled & state.settled & polished) | (futile >= MOST_FUTILE)
    wanted, rounds = state.wanted & ~done, state.rounds + 1

    def short(direction: Array) -> Array:
        return direction * wide(KICK * jnp.maximum(norm(theta), model.unit) / norm(direction))

    kick = short(probe / jnp.sqrt(model.scale))
    finish = solved.known & (untied.step < KICK) & ~settled
    trial = theta + jnp.where(wide(saddle), kick, jnp.where(wide(finish), -step, 0))
    tighter = jnp.where(stopped, jnp.maximum(POLISH * state.aim, eps), state.aim)

    def fresh(new: Array, old: Array) -> Array:
        return jnp.where(state.wanted if new.ndim == 1 else wide(state.wanted), new, old)

    is_flat = (whole.flat >= certificate.SHARE) | (norm(theta) < KICK * model.unit)
    doubted = stopped & done & (error < jnp.inf) & is_flat
    doubt = Doubt(doubted, doubted.any(), model.tied(theta), short(model.unwhiten(solved.response)))
    state = state._replace(
        theta=fresh(theta, state.theta),
        trial=fresh(trial, state.theta),
        value=fresh(value, state.value),
        error=fresh(error, state.error),
        settled=fresh(settled, state.settled),
        convex=fresh(state.convex & ~(model.indefinite | found.concave | saddle), state.convex),
        between=state.between & False,
        saddle=fresh(negative, state.saddle),
        wanted=wanted,
        aim=tighter,
        futile=futile,
        work=state.work + found.passes + solved.products,
        rounds=rounds,
    )
    return _going(state), doubt


def _look_around(cost: Cost, state: State, doubt: Doubt) -> State:
    """A lower cost to one side shows a saddle of higher order, such as a deep network's zero point.

    Among tied minima the cost does much the same on both sides. Where it rises inwards and never outwards,
    the flat is the tail of an endless fall, too slight for rounding to show.
    """
    moves = jnp.stack([-doubt.outwards, doubt.outwards, -doubt.aside, doubt.aside])
    rises = lax.map(lambda move: values(cost, state.theta + move, state.lams), moves) - state.value
    noise = jnp.finfo(rises.dtype).eps ** 0.75 * jnp.abs(state.value)
    inwards, outwards, left, right = rises
    endless = doubt.cells & (inwards > LOPSIDED * jnp.maximum(outwards, noise))
    saddle = doubt.cells & ~endless & (jnp.minimum(left, right) < -noise)
    lower = state.theta + jnp.where(wide(left < right), -doubt.aside, doubt.aside)
    state = state._replace(
        trial=jnp.where(wide(saddle), lower, state.trial),
        error=jnp.where(saddle | endless, jnp.inf, state.error),
        settled=state.settled & ~(saddle | endless),
        convex=state.convex & ~saddle,
        saddle=state.saddle | saddle,
        wanted=state.wanted | saddle,
    )
    return _going(state)


def _going(state: State) -> State:
    most = MOST_ROUNDS if state.theta.shape[-1] <= MOST_DENSE else MOST_LONG_ROUNDS
    return state._replace(going=state.wanted.any() & (state.rounds < most))


def _evidence(
    theta: Array, value: Array, step: Array, model: Preconditioner, probe: Array, solved: newton.Solved
) -> tuple[certificate.Evidence, certificate.Evidence]:
    """That any slope along a tie is only rounding, and then of the distance to the nearest minimizer."""
    # The terms in the slope of a sum of losses are about √(value · curvature), and each of them rounds.
    terms = jnp.sqrt(jnp.abs(value)) + jnp.sqrt(dot(model.scale * theta, theta))
    noise = certificate.LONG_SUMS * jnp.finfo(theta.dtype).eps * terms
    response = model.unwhiten(solved.response)
    if theta.shape[-1] <= MOST_DENSE:  # the Hessian may be softer than the preconditioner has it
        spread = model.spread * jnp.maximum(norm(solved.response) / norm(probe), 1)
    else:  # the probe is itself a gradient of such noise
        spread = norm(jnp.stack([response, response - model.tied(response)]))
    flat = jnp.maximum(model.granted * dot(response * model.scale, model.unwhiten(probe)), model.flat)
    tied = model.tied(step)
    steps = jnp.where(model.flat >= certificate.SHARE, norm(jnp.stack([tied, step - tied])), norm(step))
    steps, roundings = model.relative(steps, theta), model.relative(noise * spread, theta)
    return certificate.Evidence(steps[0], roundings[0], flat=flat), certificate.Evidence(
        steps[1], roundings[1]
    )
