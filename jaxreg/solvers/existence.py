"""Decide whether a loss can fall for ever along the unpenalized columns."""

from dataclasses import replace

import numpy as np
lazy import scipy.sparse
lazy from scipy.optimize import linprog

from jaxreg.design.rows import Rows
from jaxreg.families import Family
from jaxreg.solvers.columns import measure, unpenalized, varying
from jaxreg.solvers.problem import Piece, Problem, Runaway, stored

LARGEST_PROGRAM = 2 * 10**6  # entries; a larger linear program takes longer than the fit


def examine(problem: Problem, piece: Piece) -> Piece:
    """Mark the cells that have no minimizer. An error within the tolerance proves that a cell has one."""
    doubtful = ~(piece.error <= problem.tol)
    if problem.model.family.unbounded_when is None or not doubtful.any():
        return piece
    train, lams = problem.train[piece.fold], problem.lams[piece.fold, piece.at]
    (spread,) = measure(problem.rows, problem.weights, train[None])
    if problem.basis is None:
        n, (lower, upper) = len(spread.sd), problem.model.bounds or (-np.inf, np.inf)
        loose = varying(problem, spread) & np.isinf(lower) & np.isinf(upper)
        unheld = loose & (unpenalized(problem.model, n) | (problem.standardize & (spread.sd == 0)))
    else:
        loose, unheld = problem.basis.penalty >= 0, problem.basis.penalty == 0
    for cells, free in ((doubtful, unheld), (doubtful & (lams == 0), loose)):
        if not cells.any():
            continue
        free = np.r_[problem.rows.intercept, free & (np.hypot(spread.mean, spread.sd) > 0)]
        theta = piece.theta(np.flatnonzero(cells)[:1], slice(None))[0]
        direction = _runaway(problem.model.family, piece.rows, problem.y, np.flatnonzero(train), free, theta)
        if direction is not None:
            w = replace(piece, theta=stored(direction[None])).params(np.zeros(1, int)).w[0]
            runaway = Runaway(cells, np.linalg.norm(w - w.mean(axis=0) * (len(w) > 1), axis=0))
            return replace(piece, error=np.where(cells, np.inf, piece.error), runaway=runaway)
    return piece


def _runaway(
    family: Family, rows: Rows, y: np.ndarray, index: np.ndarray, free: np.ndarray, theta: np.ndarray
) -> np.ndarray | None:
    """A direction (k, d), zero off the `free` columns, along which no row's loss rises and some fall.

    The solver's own θ is tried first. Otherwise a linear program decides. None means that none was found.
    """
    theta, k = theta * free, len(theta)
    if family.classifies and np.isfinite(theta).all():
        lifted = rows.lift(theta.T)
        z, labels = rows.map(lambda X, _: X @ lifted, index), y[index].astype(int)
        z = np.c_[np.zeros(len(z)), z] if k == 1 else z
        if ((z >= z[np.arange(len(z)), labels, None]).sum(axis=1) == 1).all():
            return theta
    if len(index) * free.sum() * max(1, 2 * (k - 1)) > LARGEST_PROGRAM or not free.any():
        return None

    X, y = rows.map(lambda X, _: X[:, free], index), y[index]
    X /= np.abs(X).max(axis=0)
    if family.output_per_class:
        level, gains = np.zeros((0, k * X.shape[1])), _margins(X, y, k)
    else:
        sign = family.recession(y)
        level, gains = X[sign == 0], scipy.sparse.csr_array((X * sign[:, None])[sign != 0])
    if gains.shape[0] == 0:
        return None
    best = linprog(
        -gains.sum(axis=0), -gains, np.zeros(gains.shape[0]), level, np.zeros(len(level)), bounds=(-1, 1)
    )
    if best.x is None:
        return None
    gain = gains @ best.x
    # The program's own tolerance would let it overlook a narrow overlap, so its answer is checked.
    if gain.max() < 1e-6 or max(-gain.min(), np.abs(level @ best.x).max(initial=0)) > 1e-11 * gain.max():
        return None
    direction = np.zeros_like(theta)
    direction[:, free] = best.x.reshape(k, -1)
    return direction


def _margins(X: np.ndarray, y: np.ndarray, k: int) -> scipy.sparse.csr_array:
    """One row for each row of X and each rival class: times θ, it is the lead of the true class."""
    row, rival = np.nonzero(np.arange(k) != y[:, None])
    n = X.shape[1]
    columns = np.c_[y[row, None].astype(int) * n + np.arange(n), rival[:, None] * n + np.arange(n)]
    entries = (np.c_[X[row], -X[row]].ravel(), (np.arange(len(row)).repeat(2 * n), columns.ravel()))
    return scipy.sparse.csr_array(entries, shape=(len(row), k * n))
