"""Wide data: with an L2 penalty the answer lies in the span of the training rows, so m columns suffice."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import get_lapack_funcs

from jaxreg.design.passes import filled, multiplied
from jaxreg.design.pointwise import per_row
from jaxreg.design.rows import Rows
from jaxreg.design.wide import column_sum, combined
from jaxreg.solvers.certificate import PROBES, SMALLEST_WEIGHTS, sketch
from jaxreg.solvers.columns import penalty_scales, target_unit, varying
from jaxreg.solvers.problem import Basis, Moments, Piece, Problem
from jaxreg.solvers.row_loss import RowLoss
from jaxreg.solvers.spectrum import inverse_factor

AT_ONCE = 128  # columns of z


@dataclass(frozen=True)
class Reduced:
    """One fold on few columns."""

    problem: Problem
    orthogonal: bool
    doubt: float  # the rounding error in the kernel, scaled to the measure of `solver_error`
    least: float  # the kernel's smallest eigenvalue, or 0 if some were dropped
    missed: float  # the size of the part of the rows' sketch that the columns leave out
    dual: np.ndarray  # (training rows, rank): from θ to each row's part in w

    def rounding(self, lams: np.ndarray) -> np.ndarray:
        """The relative error that forming the kernel adds to the curvature, at each λ."""
        return self.doubt / (self.least + lams) if self.doubt else np.zeros_like(lams)

    def error(self, piece: Piece) -> np.ndarray:
        """The piece's own error, plus what its gradient on the few columns cannot see."""
        count = len(piece.at)
        lost = self._lost(piece, np.unique([0, count - 1])).max()
        if not lost < self.problem.tol / 100:  # or else the ends of the path stand for the rest
            parts = np.array_split(np.arange(count), min(count, -(-count * self.problem.k // AT_ONCE)))
            lost = np.concatenate([self._lost(piece, index) for index in parts])
        return piece.error + lost + self.rounding(self.problem.lams[0, piece.at])

    def _lost(self, piece: Piece, index: np.ndarray) -> np.ndarray:
        """λ w = −P⁻¹ Xᵀ s L′, so a direction of X that is too faint for the kernel still has a part in w."""
        problem, shape = self.problem, (len(index), self.problem.k, -1)
        assert problem.basis is not None
        if not self.missed:
            return np.zeros(len(index))
        weights, linear = problem.weights * problem.train[0], problem.model.family.is_quadratic
        theta, train = piece.theta(index, slice(None)).reshape(-1, piece.rows.width), np.flatnonzero(weights)
        w = theta[:, 1:] if piece.rows.scale is None else theta[:, 1:] / piece.rows.scale
        if self.least:
            pulls = (w[:, : self.dual.shape[1]] @ self.dual.T).reshape(shape)
        else:  # the rows then pull in directions that θ does not have
            z = piece.rows.times(theta.T, train).reshape(len(train), -1, problem.k)
            z = problem.with_offset(z, train).reshape(-1, problem.k)
            y = problem.y[train].repeat(len(index), axis=0)
            loss, place = RowLoss(problem.model.loss, problem.outputs), problem.rows.placement
            slopes = z - y.reshape(z.shape) if linear else per_row(loss.derivatives, place, z, y)[:, 0]
            pulls = slopes.reshape(len(train), -1).T.reshape(shape) * weights[train]
            pulls /= problem.lams[0, piece.at[index], None, None]
        pulls /= np.sqrt(weights[train] / weights.max())
        sizes = (w @ problem.basis.gauge.T).reshape(shape)
        pull, size = (
            np.linalg.norm(a, axis=2 if linear else (1, 2), keepdims=True)[..., 0] for a in (pulls, sizes)
        )
        error = self.missed * pull / np.maximum(size, SMALLEST_WEIGHTS * target_unit(problem, weights))
        return np.nan_to_num(error, nan=np.inf, posinf=np.inf).max(axis=1)


@dataclass(frozen=True)
class Kernel:
    """K = X P⁻¹ Xᵀ over the penalized columns, and the rows' sketch X P⁻¹ diag(sd) Ωᵀ."""

    K: np.ndarray
    sketched: np.ndarray
    inverse_penalty: np.ndarray  # 0 for a free or constant column
    free: np.ndarray
    spread: Moments


def kernels(problem: Problem, spreads: list[Moments]) -> Iterator[Kernel]:
    """Each fold's kernel. It costs m²n, once for all folds unless standardizing gives each its own."""
    rows = problem.rows
    ridges = [penalty_scales(problem.model, problem.standardize, spread.sd)[0] for spread in spreads]
    lives = [varying(problem, spread) for spread in spreads]
    probes = sketch(PROBES, rows.width - 1)
    for group in [[f] for f in range(len(spreads))] if problem.standardize else [list(range(len(spreads)))]:
        ridge = ridges[group[0]]
        inverse = np.where(np.any([lives[f] for f in group], axis=0) & (ridge > 0), 1 / ridge, 0)
        sd = spreads[group[-1]].sd  # unstandardized folds share one measure, which is all that sd serves
        K, sketched = column_sum(rows, _products, np.sqrt(inverse), sd, probes.T)
        for f in group:
            yield Kernel(K, sketched, inverse, np.flatnonzero(lives[f] & (ridge == 0)), spreads[f])


def _products(X: Any, root: Any, sd: Any, probes: Any) -> tuple:
    X = multiplied(X, root)
    return X @ X.T, X @ (probes * (root * sd)[:, None])


def reduce(problem: Problem, kernel: Kernel, orthogonal: bool) -> Reduced:
    """Rewrite a problem of one fold on columns Z with Z Zᵀ = K on its training rows, and a unit penalty.

    `orthogonal` columns come from eigenvectors; others from a Cholesky factor, at a tenth of the cost.
    """
    rows, eps, weights = problem.rows, problem.rows.placement.eps, problem.weights * problem.train[0]
    train, others = np.flatnonzero(weights), np.flatnonzero((problem.test[0] > 0) & (weights == 0))
    share = weights / weights.sum() if rows.intercept else np.zeros_like(weights)
    middle = kernel.K @ share

    def centred(left: np.ndarray, right: np.ndarray) -> np.ndarray:
        block = (
            kernel.K.copy() if len(left) == len(right) == len(share) else kernel.K[left].take(right, axis=1)
        )
        block -= middle[left, None]
        block -= middle[right] - share @ middle
        return block

    root = np.sqrt(weights[train] / weights.max())
    K = centred(train, train)
    if (root != 1).any():
        K *= root
        K *= root[:, None]
    doubt = eps * float(np.diag(kernel.K) @ weights) / weights.max()
    factor, dual, least = (_by_eigenvectors if orthogonal else _by_cholesky)(
        K, doubt, len(train) - rows.intercept
    )
    spanned = dual.shape[1]
    if not rows.placement.on_host:  # with columns of zeros, every fold has one shape and one set of programs
        factor, dual = (filled(a.T, int(np.count_nonzero(problem.weights))).T for a in (factor, dual))
    dual *= root[:, None]  # w = P⁻¹ Xᵀ dual θ, with X centred on the training rows
    rank, free = dual.shape[1], kernel.free

    Z = np.zeros((len(weights), rank + len(free)))
    Z[train, :rank] = factor / root[:, None]
    Z[others, :rank] = centred(others, train) @ dual
    Z[:, rank:] = np.asarray(rows.X[:, free]) - rows.centre[free] - rows.intercept * kernel.spread.mean[free]
    sd = kernel.spread.sd
    sketched = kernel.sketched[train] - share @ kernel.sketched
    gauge = sketched.T @ dual
    gauge_of_free = sketch(PROBES, len(sd))[:, free] * sd[free]

    source = rows
    if (
        problem.k > 1
        and problem.model.family.is_quadratic
        and len(others) == 0
        and isinstance(rows.X, np.ndarray)
    ):
        source = replace(rows, X=rows.X.copy())  # such a path is expanded later, when X may have changed

    def expand(theta: np.ndarray) -> np.ndarray:
        flat = theta.reshape(math.prod(theta.shape[:-1]), theta.shape[-1])
        alpha = np.zeros((len(flat), len(share)))
        alpha[:, train] = flat[:, :rank] @ dual.T
        alpha -= alpha.sum(axis=1, keepdims=True) * share
        with rows.placement.scope():
            w = combined(source, alpha)
        w *= kernel.inverse_penalty
        w[:, free] = flat[:, rank:]
        return w.reshape(*theta.shape[:-1], -1)

    penalty = np.r_[np.ones(rank), np.zeros(len(free))]
    centre = rows.centre + rows.intercept * kernel.spread.mean
    basis = Basis(penalty, np.c_[gauge, gauge_of_free], np.zeros_like(penalty), centre, expand)
    reduced = Rows(Z, rows.placement, rows.intercept, np.zeros(Z.shape[1]), derived=True)
    # An error in θ may fall on the caller's largest column, while θ itself lies along the smallest.
    smallest = (gauge[:, :spanned] ** 2).sum(axis=0).min(initial=np.inf)
    stretch = np.sqrt((sd**2 * kernel.inverse_penalty).max() / smallest)
    return Reduced(
        replace(problem, rows=reduced, basis=basis),
        orthogonal and len(free) == 0,
        doubt * weights.max() * max(1.0, np.nan_to_num(stretch)) / np.sqrt(len(train)),
        least * weights.max(),
        float(np.linalg.norm(sketched * root[:, None] - factor @ gauge.T)),
        dual,
    )


def _by_eigenvectors(K: np.ndarray, doubt: float, most: int) -> tuple[np.ndarray, np.ndarray, float]:
    """F and D with K = F Fᵀ and K D = F, and the least eigenvalue if K has its full rank, `most`."""
    s, U = np.linalg.eigh(K)
    rank = min(most, int(np.sum(s > doubt)))
    root, U = np.sqrt(s[len(s) - rank :]), U[:, len(s) - rank :]
    return U * root, U / root, root[0] ** 2 if 0 < rank == most else 0.0


def _by_cholesky(K: np.ndarray, doubt: float, most: int) -> tuple[np.ndarray, np.ndarray, float]:
    upper, pivots, rank, _ = get_lapack_funcs("pstrf", (K,))(K.T, tol=doubt, overwrite_a=True)
    order, rank = pivots - 1, min(most, rank)
    lower = np.tril(upper.T[:, :rank])
    factor, dual = np.zeros((2, len(K), rank))
    factor[order] = lower
    dual[order[:rank]] = inverse_factor(lower[:rank]).T
    return factor, dual, 1 / float(np.sum(dual**2)) if 0 < rank == most else 0.0
