"""What one fold's training rows say about each column: its spread, its penalty, and whether it varies."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jax.tree_util import Partial

from jaxreg.design.passes import Pass
from jaxreg.design.rows import Rows
from jaxreg.errors import InputError
from jaxreg.model import Model
from jaxreg.regularizer import Regularizer
from jaxreg.solvers.certificate import sketch
from jaxreg.solvers.problem import Moments, Problem

RESOLUTION = 1e-14  # of a column's uncentred size: smaller variation is rounding, not data
CANCELLED = 1e-6  # a variance this far under the mean square has lost too many digits


@dataclass(frozen=True)
class Columns:
    """Each array has one entry for each column of the solver's rows, the intercept first."""

    spread: Moments
    total: float
    rms: np.ndarray
    live: np.ndarray  # False where the answer is 0 whatever y is: a constant column, or no intercept
    ridge: np.ndarray  # the penalty is Σ ridge θ²/2 + lasso |θ|
    lasso: np.ndarray
    gauge: np.ndarray  # (1 + probes, d): θ -> the intercept for centred columns, then a sketch of sd·w
    noise: np.ndarray  # the rounding error in one entry
    unit: np.ndarray  # (k,): the target's scale
    matrix: np.ndarray | None  # (d, d): a quadratic penalty that is not diagonal, in place of `ridge`


def measure(rows: Rows, weights: np.ndarray, train: np.ndarray) -> list[Moments]:
    """The moments on each fold's training rows, in one pass."""
    sums = rows.sums(Pass(Partial(_powers), weights), train)
    return [moments(rows, weights * count, *pair) for count, pair in zip(train, sums, strict=True)]


def moments(rows: Rows, weights: np.ndarray, first: np.ndarray, second: np.ndarray) -> Moments:
    """From Σ s x and Σ s x² over the rows' columns. Where those cancel, the rows are read again."""
    total = float(weights.sum())
    mean, square = first[1:] / total, second[1:] / total
    variance = square - mean**2
    if (variance < max(CANCELLED, 1e4 * rows.placement.eps) * square).any():
        centre = np.asarray(rows.X[int(weights.argmax())], np.float64)
        near = replace(rows, centre=centre)
        first, second = near.sum(Pass(Partial(_powers), weights), np.flatnonzero(weights))
        variance = second[1:] / total - (first[1:] / total) ** 2
    for j in np.flatnonzero(~np.isfinite(variance))[:1]:
        raise InputError(f"the squares of column {j} overflow {rows.placement.dtype}. Rescale it.")
    sd = np.sqrt(np.maximum(variance, 0))
    return Moments(total, mean, np.where(sd > RESOLUTION * np.abs(mean + rows.centre), sd, 0))


def _powers(X: Any, weights: Any) -> tuple:
    first = weights @ X
    X *= X
    return first, weights @ X


def penalty_scales(model: Model, standardize: bool, sd: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What multiplies w_j²/2 and |w_j|, for each of the caller's columns."""
    (ridge, lasso), unit = model.penalty.multipliers(len(sd)), sd if standardize else 1.0
    return ridge * unit**2, lasso * unit


def penalty_matrix(model: Model, n: int) -> np.ndarray:
    """The Q of a quadratic penalty wᵀQw/2."""
    return sum(
        (own.scale * own.quadratic for own in model.penalty.functions),
        np.diag(model.penalty.multipliers(n)[0]),
    )


def regularizer_of(problem: Problem, spread: Moments) -> Regularizer:
    """For one fold, in the caller's units."""
    model, unit = problem.model, spread.sd if problem.standardize else 1.0
    whole = Regularizer.of(model, len(spread.sd), problem.outputs, unit)
    return whole.holding(~varying(problem, spread))


def unpenalized(model: Model, n: int) -> np.ndarray:
    """The columns that the penalty is known to leave alone."""
    whole = Regularizer.of(replace(model, bounds=None), n, ())
    return whole.unpenalized & (whole.ridge == 0) & whole.is_built_in


def varying(problem: Problem, spread: Moments) -> np.ndarray:
    """The columns that can take a weight.

    A user's penalty may tie the weight of any constant to the others, if it sees that weight.
    """
    penalty = problem.model.penalty
    is_tied = bool(penalty.functions) and not problem.standardize
    return (_has_effect(problem.rows, spread) | is_tied) & ~penalty.held(len(spread.sd))


def _has_effect(rows: Rows, spread: Moments) -> np.ndarray:
    """Without an intercept, a constant other than 0 has one."""
    return (spread.sd > 0) | ((spread.mean != 0) & (not rows.intercept))


def describe(problem: Problem, fold: int, spread: Moments, probes: int) -> Columns:
    rows, basis, n = problem.rows, problem.basis, len(spread.sd)
    rms, ridge, lasso = np.zeros((3, 1 + n))
    rms[0], rms[1:] = 1, np.hypot(spread.mean, spread.sd)
    noise, matrix = rows.placement.eps * rms, None
    if basis is None:
        ridge[1:], lasso[1:] = penalty_scales(problem.model, problem.standardize, spread.sd)
        lengths, live = sketch(probes, n) * spread.sd, np.append(rows.intercept, varying(problem, spread))
        if problem.model.is_ridge and problem.model.penalty.functions:
            unit = spread.sd if problem.standardize else np.ones(n)
            matrix = np.pad(penalty_matrix(problem.model, n) * unit * unit[:, None], (1, 0))
    else:
        ridge[1:], lengths = basis.penalty, basis.gauge
        live = np.append(rows.intercept, _has_effect(rows, spread))
        noise[1:] += basis.noise
    gauge = np.zeros((1 + len(lengths), 1 + n))
    gauge[0, 0], gauge[0, 1:], gauge[1:, 1:] = 1, spread.mean, lengths
    unit = target_unit(problem, problem.weights * problem.train[fold])
    return Columns(spread, spread.total, rms, live, ridge, lasso, gauge * live, noise * live, unit, matrix)


def target_unit(problem: Problem, weights: np.ndarray) -> np.ndarray:
    if not problem.model.family.of_residuals:
        return np.ones(1)
    y, share = problem.y.reshape(len(weights), -1), weights / weights.sum()
    mean = share @ y
    deviation = y - mean
    sd = np.sqrt(np.einsum("i,ik,ik->k", share, deviation, deviation))
    size = np.abs(mean + problem.shift)
    return np.where(sd > RESOLUTION * size, sd, np.where(size > 0, size, 1.0))  # a constant has no spread
