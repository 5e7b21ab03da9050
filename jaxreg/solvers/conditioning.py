"""Ill-conditioned or dependent columns: rewrite one fold in a basis that has neither fault."""

from dataclasses import replace
from typing import Any

import numpy as np
from jax.tree_util import Partial
from scipy.linalg import qr, solve_triangular

from jaxreg.design.passes import Pass, filled, multiplied
from jaxreg.design.rows import Rows
from jaxreg.solvers.certificate import PROBES, sketch
from jaxreg.solvers.columns import RESOLUTION, measure, penalty_scales, varying
from jaxreg.solvers.principal_axes import principal_axes
from jaxreg.solvers.problem import Basis, Problem

UNEVEN = 100  # a ratio among the columns' penalties, from which the cheap ones are preferred
PREFERENCE = 1e6  # and by at most how much


def recondition(problem: Problem) -> Problem:
    """The same one-fold problem on columns Z = X B that are independent, and well conditioned once scaled.

    The penalty stays diagonal. Of the weights that predict alike, B spans those of least penalty, which is
    the answer at every λ > 0 and its limit at 0. The λ must be all positive, or 0 alone.
    It costs a QR factorization of X and a few of the smaller factor.
    """
    weights = problem.weights * problem.train[0]
    index = np.flatnonzero(weights)
    rows = Rows.of(problem.rows.X, problem.rows.placement, problem.rows.intercept, index)
    (spread,) = measure(rows, problem.weights, problem.train)
    ridge, live = penalty_scales(problem.model, problem.standardize, spread.sd)[0], varying(problem, spread)
    rms, centre = np.hypot(spread.mean, spread.sd), np.abs(rows.centre)
    R, resolution = _triangle(rows, weights / spread.total, index), max(RESOLUTION, 10 * rows.placement.eps)
    # Ties among free columns are broken as an equal penalty on them would break them.
    ties = np.where(spread.sd > 0, spread.sd, rms) if problem.standardize else 1.0
    axes, doubt = principal_axes(problem, spread) if problem.model.penalty.functions else None, 0.0
    if axes is not None:
        R, ridge, rms, centre, ties = R @ axes.B, axes.penalty, axes.sizes(rms), axes.sizes(centre), 1.0
        live, lams = rms > 0, problem.lams[0, :, None]
        doubt = axes.doubt * (lams / (lams * ridge + spread.total * rms**2))[:, live].max(axis=1, initial=0)

    free = ridge == 0
    # Without a penalty, dependence that is hidden by the rounding of large values must count too.
    size = rms + np.where(free | (problem.lams[0, 0] == 0), centre, 0)
    cheapness = 1 / np.where(free, ties, np.sqrt(ridge))

    def basis_of(R: np.ndarray, columns: np.ndarray) -> np.ndarray:
        unit = size[columns]
        space = (
            _row_space(R[:, columns] / unit, resolution, cheapness[columns] * unit, rms[columns] / unit)
            * unit
        )
        B = np.zeros((len(ridge), len(space)))
        if len(space):
            span = _least_penalty_span(space, cheapness[columns])
            B[columns] = span @ _graded_rotation(R[:, columns] @ span)
        return B

    # The free columns come first, and take from the others whatever they can explain.
    first = basis_of(R, live & free)
    Q, T = np.linalg.qr(R @ first)
    explained = Q.T @ R
    second = basis_of(R - Q @ explained, live & ~free)
    B = np.c_[first, second - first @ np.linalg.solve(T, explained @ second)]
    penalty = np.r_[np.zeros(first.shape[1]), np.ones(second.shape[1])]
    length = np.linalg.norm(B * rms[:, None], axis=0)
    B, penalty = (B if axes is None else axes.B @ B) / length, penalty / length**2
    # Rounding in X also moves w in the directions that the basis leaves out.
    rounding = rows.placement.eps * np.sqrt(live.sum() / max(1, len(penalty)))
    if not rows.placement.on_host:  # with columns of zeros, every fold has one shape and one set of programs
        most = max(len(penalty), min(len(B), len(weights)))
        B, penalty = filled(B.T, most).T, np.r_[penalty, np.ones(most - len(penalty))]
    Z = rows.mixed(np.r_[np.zeros((1, len(penalty))), B], np.flatnonzero(weights + problem.test[0]))
    gauge, noise = sketch(PROBES, len(B)) * spread.sd @ B, np.full(len(penalty), rounding)
    basis = Basis(penalty, gauge, noise, rows.centre, lambda theta: theta @ B.T, doubt)
    mixed = Rows.of(Z, rows.placement, rows.intercept, index, derived=isinstance(Z, np.ndarray))
    return replace(problem, rows=mixed, basis=basis)


def _triangle(rows: Rows, weights: np.ndarray, index: np.ndarray) -> np.ndarray:
    """R with RᵀR = the weighted Gram matrix of the features, centred if there is an intercept."""
    first = int(not rows.intercept)
    stack: list[Any] = []
    for R in rows.each(Pass(Partial(_factor), weights), index):
        stack.append(np.asarray(R, np.float64)[:, first:])
        if sum(map(len, stack)) > 4 * rows.width:
            stack = [np.linalg.qr(np.vstack(stack), mode="r")]
    whole: Any = np.linalg.qr(np.vstack(stack), mode="r")
    return whole[1:, 1:] if rows.intercept else whole


def _factor(X: Any, weights: Any) -> Any:
    X = multiplied(X, weights[:, None] ** 0.5)
    return X if len(X) <= X.shape[1] else X.__array_namespace__().linalg.qr(X, mode="r")


def _row_space(R: np.ndarray, resolution: float, cheapness: np.ndarray, rms: np.ndarray) -> np.ndarray:
    """[I C] in the columns' order: each dependent column in terms of the independent ones.

    Entries of C that are only rounding become 0; beside a costly column they would not be small. That
    rounding follows each column's `rms` once centred, unless the dependence itself shows more of it.
    """
    if R.size == 0:
        return R[:0]
    T, order = qr(R, mode="r", pivoting=True, check_finite=False)
    rank = int(np.sum(np.abs(np.diag(T)) > resolution))
    inexact = 100 * np.abs(T[rank:]).max(initial=0)
    if 0 < rank < len(order) and cheapness.max() > UNEVEN * cheapness.min():
        # Cheap columns lead: writing one in terms of costly ones would magnify the rounding in C.
        power = min(1, np.log(PREFERENCE) / np.log(cheapness.max() / cheapness.min()))
        weighted = np.linalg.qr(T[:rank].T)[0].T * (cheapness[order] / cheapness.max()) ** power
        again = qr(weighted, mode="r", pivoting=True, check_finite=False)[1]
        reordered = qr(T[:rank, again], mode="r", check_finite=False)[0]
        if np.abs(np.diag(reordered)).min() > 100 * resolution:
            T, order = reordered, order[again]
    inverse = solve_triangular(T[:rank, :rank], np.eye(rank), check_finite=False)
    C = inverse @ T[:rank, rank:]
    basic, dependent = T[:rank, :rank], T[:rank, rank:]
    reach = np.maximum(rms[order[rank:]], rms[order[:rank]] @ np.abs(C))
    noise = np.minimum(resolution, np.maximum(resolution * reach, inexact))
    tidy = np.where(np.abs(C) > noise * np.linalg.norm(inverse, axis=1)[:, None], C, 0)

    def fits() -> np.ndarray:
        return np.linalg.norm(basic @ tidy - dependent, axis=0) <= 10 * noise

    for j in np.flatnonzero(
        ~fits() & (tidy != C).any(axis=0)
    ):  # the entries that stay made up for the others
        kept = tidy[:, j] != 0
        Q, U = np.linalg.qr(basic[:, kept])
        tidy[kept, j] = np.linalg.solve(U, Q.T @ dependent[:, j])
    space = np.empty((rank, R.shape[1]))
    space[:, order] = np.c_[np.eye(rank), np.where(fits(), tidy, C)]
    return space


def _least_penalty_span(space: np.ndarray, cheapness: np.ndarray) -> np.ndarray:
    """Columns that span P⁻¹ · (the row space), with BᵀPB = I. `cheapness` is P^(−1/2)."""
    if len(space) == space.shape[1]:
        return np.diag(cheapness)
    graded = (space * cheapness).T
    order = np.argsort(-np.abs(graded).max(axis=1))  # large rows first keeps the small rows' digits
    Q = np.empty_like(graded)
    Q[order] = qr(graded[order], mode="economic", pivoting=True, check_finite=False)[0]
    return Q * cheapness[:, None]


def _graded_rotation(A: np.ndarray) -> np.ndarray:
    """An orthogonal V such that A V has columns of falling size, far from dependent: Stewart's QLP."""
    T, order = qr(A, mode="r", pivoting=True, check_finite=False)
    V = np.empty((A.shape[1], min(A.shape)))
    V[order] = qr(T[: min(A.shape)].T, mode="economic", check_finite=False)[0]
    return V
