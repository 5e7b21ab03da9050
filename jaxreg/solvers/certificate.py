"""The home of `solver_error`: the Newton step at the returned point, plus what rounding could hide from it.

Both are measured beside the answer, on columns of unit deviation. All functions take NumPy or JAX arrays.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

TOLERANCES = {"float64": 1e-6, "float32": 1e-3}
WORST_ROUNDING = 1e-2  # past this, an answer is refused even when only rounding stands in the way
PROBES = 32  # rows of the sketch through which lengths are read
SMALLEST_WEIGHTS = 1e-6  # of the target's unit: the error in smaller weights is measured against this
LONG_SUMS = 4  # times that a sum over the rows may round, in effect
MARGIN = 3  # steps go on to tol over this, which allows for a Hessian that is not the cell's own
DRIFT = 4  # the factor by which any row's curvature may have fallen since the Hessian was summed
SHARE = 0.12  # the most of that Hessian, in any direction, that may be missing beyond that
SINGULAR = 0.6  # a Hessian that owes this share to its own rounding has no inverse
TIE = 8  # a slope within this many rounding errors of its threshold is level with it


class Evidence(NamedTuple):
    """For each cell. The last three are shares of the Hessian H behind the step, as traces against H⁻¹."""

    step: Any  # its relative size
    rounding: Any  # the relative error that rounding could hide from the gradient
    lost: Any = 0.0  # the curvature that the cell no longer has
    floor: Any = 0.0  # what was added so that H could be factored
    flat: Any = 0.0  # what was granted to directions in which minimizers may tie


def certify(evidence: Evidence) -> Any:
    """The error, or infinity where the step is no measure of it.

    Where minimizers tie, the slope along the tie is nothing but rounding, and so is the step along it.
    """
    step, rounding, lost, floor, flat = evidence
    sound = (lost < SHARE) & (floor < SINGULAR) & ((flat < SHARE) | (step <= attainable(rounding)))
    return step.__array_namespace__().where(sound & (step + rounding < np.inf), step + rounding, np.inf)


def is_converged(error: Any, settled: Any, tol: float) -> Any:
    """Within `tol`, or `settled` at a small error that only rounding keeps from it."""
    return (error <= tol) | (settled & (error <= WORST_ROUNDING))


def attainable(rounding: Any) -> Any:
    """The step at which a solver has done all that it can."""
    return 3 * rounding


def relative_error(step: tuple, answer: tuple, unit: Any) -> Any:
    """The larger of ‖Δw‖ / max(‖w‖, 1e-6 u) and |Δb| / max(‖θ‖, u), from pairs (|b|, ‖w‖)."""
    (step_b, step_w), (b, w) = step, answer
    xp = w.__array_namespace__()
    return xp.maximum(
        step_w / xp.maximum(w, SMALLEST_WEIGHTS * unit), step_b / xp.maximum(xp.hypot(b, w), unit)
    )


def is_doubtful(lasso: Any, ridge: Any, noise: Any) -> Any:
    """A zero that is level with its threshold is a tie, unless a ridge term or rounding says not."""
    return (ridge > 0) | ((lasso > 0) & (lasso < 10 * TIE * noise))


def sizes(readings: Any, axis: int | tuple[int, ...] = ()) -> tuple[Any, Any]:
    """(|b|, ‖w‖) from a gauge's readings on the last axis. The norms also run over `axis`."""
    xp = readings.__array_namespace__()
    squares = xp.sum(readings**2, axis=axis)
    return xp.sqrt(squares[..., 0]), xp.sqrt(xp.sum(squares[..., 1:], axis=-1))


@lru_cache(maxsize=8)
def sketch(probes: int, n: int) -> np.ndarray:
    """A (probes, n) matrix that keeps lengths: exactly when n ≤ probes, and to about 1/√(2 probes) beyond.

    It lets a solver measure ‖w‖ without ever forming w, in any basis, at a cost that is nearly nothing.
    """
    if n <= probes:
        matrix = np.eye(probes, n)
    else:
        bits = np.random.default_rng(0).integers(0, 2, (probes, n), np.int8)
        matrix = (2.0 * bits - 1) / np.sqrt(probes)
    matrix.setflags(write=False)
    return matrix
