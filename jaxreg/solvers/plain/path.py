"""Every λ on one set of rows, a window of λ at a time."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg.solvers import certificate
from jaxreg.solvers.iterative import predictor
from jaxreg.solvers.iterative.scales import Scales
from jaxreg.solvers.plain import rounds
from jaxreg.solvers.plain.control import FromPython
from jaxreg.solvers.plain.cost import Cost
from jaxreg.solvers.plain.curvature import MOST_DENSE, measure

WIDEST = 20  # λ in a window
ENTRIES = 2**25  # in the largest array of a window
LEAST_WORK = 3  # passes and products for a window with a good start and a fresh Hessian


class Path(NamedTuple):
    """NumPy arrays along the λ."""

    theta: np.ndarray
    value: np.ndarray
    error: np.ndarray
    settled: np.ndarray
    saddle: np.ndarray


def width(count: int, p: int, largest: int) -> int:
    """Of equal windows for `count` λ, where the `largest` array in the cost has that many entries."""
    each = max(largest, 4 * p * p if p <= MOST_DENSE else 32 * p)
    most = int(np.clip(ENTRIES // each, 1, WIDEST))
    return -(-count // -(-count // most))


def follow(
    control: FromPython,
    cost: Cost,
    lams: np.ndarray,
    init: np.ndarray,
    tol: float,
    solved: Callable[[Path, np.ndarray], None],
) -> Path:
    """`lams` descend. `solved` is told of the path and the new positions after each window.

    The first window spans the grid and starts from `init`; the rest are interpolated. A cost that is not
    convex starts every λ from `init`, since a minimum at a large λ, such as all zeros, may trap the smaller.
    """
    count, p = len(lams), len(init)
    unknown, no = np.full(count, np.inf), np.zeros(count, bool)
    path = Path(np.zeros((count, p), init.dtype), unknown, unknown.copy(), no, no.copy())
    convex, wasted, curvature = True, 0, None
    for number, new in enumerate(_windows(count, cost.width)):
        at, known = np.resize(new, cost.width), path.error <= max(tol, certificate.WORST_ROUNDING)
        predicted = convex and known.any()
        trial = np.tile(init, (len(at), 1, 1))
        if predicted:
            trial = np.asarray(control.run(_predict, lams, known, path.theta, at))
        between = predicted and known.sum() == number * cost.width
        state = rounds.start(lams[at], init, trial, tol, tol / certificate.MARGIN, convex, bool(between))
        if p > MOST_DENSE or not predicted or wasted * cost.width >= p:
            source = len(new) // 2 if predicted else len(new) - 1
            wanted = (np.arange(len(at)) == source) | (p > MOST_DENSE)
            curvature, wasted = control.run(measure, cost, trial, lams[at], wanted), 0
        assert curvature is not None
        if p > MOST_DENSE and number == 0 and count > cost.width:  # no factor shows whether init is concave
            unmoved = state._replace(aim=np.full_like(state.aim, np.inf))
            convex = not np.any(rounds.one_round(control, cost, unmoved, curvature, -1).saddle)
        state = rounds.one_round(control, cost, state, curvature, source if p <= MOST_DENSE else -1)
        found: Any = jax.device_get(rounds.minimize(control, cost, state))
        wasted += predicted * max(0, int(found.work) - LEAST_WORK)
        convex &= bool(found.convex.all())
        results = found.theta[:, 0], found.value, found.error, found.settled, found.saddle
        for whole, part in zip(path, results, strict=True):
            whole[new] = part[: len(new)]
        solved(path, new)
    return path


def _windows(count: int, width: int) -> Iterator[np.ndarray]:
    nodes = np.unique(np.linspace(0, count - 1, width).round().astype(int))
    rest = np.setdiff1d(np.arange(count), nodes)
    yield nodes
    yield from (rest[i : i + width] for i in range(0, len(rest), width))


def _predict(lams: Array, known: Array, theta: Array, at: Array) -> Array:
    blank = Scales._make([None] * len(Scales._fields))
    scales = blank._replace(rms=jnp.ones((1, 1, 1, 1), theta.dtype), convex=True)
    values = jnp.where(known[:, None], theta, 0)[None, :, None, None]
    return predictor.predict(lams, known[None], values, at, scales, smooth=True).values[0, :, 0]
