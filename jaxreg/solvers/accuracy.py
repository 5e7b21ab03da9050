"""The measure behind `solver_error`: a step's size beside the answer's, on columns of unit deviation."""

from functools import lru_cache
from typing import Any

import numpy as np

PROBES = 32  # rows of the sketch through which lengths are read
SMALLEST_WEIGHTS = 1e-6  # of the target's unit: the error in smaller weights is measured against this
LONG_SUMS = 4  # times that a sum over the rows may round, in effect
RATE = 0.5  # proximal Newton steps on one Hessian go on while each is this much shorter than the last
SHARE = 0.3  # the most of that Hessian that may be other than the cell's own
TIE = 8  # a slope within this many rounding errors of its threshold is level with it


def relative_error(step: tuple, answer: tuple, unit: Any) -> Any:
    """The larger of ‖Δw‖ / max(‖w‖, 1e-6 u) and |Δb| / max(‖θ‖, u), from pairs (|b|, ‖w‖).

    Takes NumPy or JAX arrays.
    """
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
