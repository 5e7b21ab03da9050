"""Squared loss with a quadratic penalty: one pass for the Gram matrices, then a factor for each fold."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from jax.tree_util import Partial

from jaxreg.design.passes import Pass, multiplied
from jaxreg.design.threads import in_threads
from jaxreg.solvers import spectrum
from jaxreg.solvers.certificate import Evidence, certify, relative_error, sizes
from jaxreg.solvers.columns import Columns, describe, measure, moments
from jaxreg.solvers.problem import Piece, Problem

PROBES = 8  # few are enough: these errors are far from the tolerance, or else are mostly rounding
WORKSPACE = 2**21  # entries in one temporary array
FEW_ENTRIES = 2**16  # in the Gram matrix, times the targets
SCORE_ACCURACY = 1e-3  # of tol: the most that rounding may change a held-out score


class Gram(NamedTuple):
    """Weighted sums over some rows."""

    XX: np.ndarray  # (d, d)
    Xy: np.ndarray  # (d, k)
    yy: np.ndarray  # (k,)
    X: np.ndarray  # (d,)

    def squared_error(self, theta: np.ndarray, problem: Problem) -> np.ndarray:
        """(L, k): Σ s (z − y)² over these rows, for θ (L, k, d); NaN where that cancels."""
        total = self.yy + np.vecdot(theta, _times(theta, self.XX) - 2 * self.Xy.T)
        rounding = problem.rows.placement.eps * (self.yy + theta**2 @ np.diag(self.XX))
        return np.where(rounding <= SCORE_ACCURACY * problem.tol * total, total, np.nan)


def grams(problem: Problem, counts: np.ndarray) -> list[Gram]:
    products = Pass(Partial(_products), problem.weights, (problem.y.reshape(len(problem.y), -1),))
    return [Gram(*sums) for sums in problem.rows.sums(products, counts)]


def _products(X: Any, weights: Any, y: Any) -> tuple:
    root = weights**0.5
    X, y = multiplied(X, root[:, None]), multiplied(y, root[:, None])
    return X.T @ X, X.T @ y, (y * y).sum(axis=0), root @ X


def columns_of(problem: Problem, fold: int, gram: Gram, probes: int) -> Columns:
    spread = moments(problem.rows, problem.weights * problem.train[fold], gram.X, np.diag(gram.XX))
    return describe(problem, fold, spread, probes)


def described(problem: Problem, by_gram: bool) -> tuple[list[Columns], list[Gram], list[Gram]]:
    """Each fold's columns, in one pass. `by_gram`, also the sums of its training and its test rows."""
    if not by_gram:
        spreads = measure(problem.rows, problem.weights, problem.train)
        return [describe(problem, f, spread, 1) for f, spread in enumerate(spreads)], [], []
    F, sums = len(problem.train), grams(problem, np.concatenate([problem.train, problem.test]))
    return [columns_of(problem, f, sums[f], 1) for f in range(F)], sums[:F], sums[F:]


def solve(problem: Problem, orthogonal: bool = False) -> Iterator[Piece]:
    """Costs m d² for all folds together, and about 10 d³ for each. `orthogonal` columns need no factoring."""
    folds, d, L = len(problem.train), problem.rows.width, problem.lams.shape[1]
    score_by_gram = (np.count_nonzero(problem.test[0]) + d) * L * problem.k > 2 * d * d
    sums = grams(problem, np.concatenate([problem.train, problem.test]) if score_by_gram else problem.train)

    def one_fold(fold: int) -> list[Piece]:
        gram, lams, pieces = sums[fold], problem.lams[fold], []
        columns = columns_of(problem, fold, gram, PROBES)
        for at in [np.arange(L)] if orthogonal else spectrum.bands(lams):
            if orthogonal:
                factors: Any = spectrum.of_diagonal(gram.XX, columns.ridge, columns.live)
            else:
                penalty = columns.ridge if columns.matrix is None else columns.matrix
                factors = spectrum.decompose(gram.XX, penalty, columns.live, lams[at])
            if factors is None:
                continue
            band = _Band(problem, gram, columns, factors, lams[at], factors.filter(lams[at]))
            error, settled = band.errors()
            squared = band.squared_error(sums[folds + fold]) if score_by_gram else None
            theta, loo = _coefficients(factors.B, band.filter, band.projected), band.leave_one_out
            piece = Piece(fold, at, problem.rows, problem.basis, theta, error, settled, columns.spread)
            pieces.append(replace(piece, squared_error=squared, leave_one_out=loo))
        problem.advance(L)
        return pieces

    for pieces in in_threads(
        one_fold, range(folds), problem.rows.placement, d * d * (10 * d + L * problem.k)
    ):
        yield from pieces


def _coefficients(B: np.ndarray, f: np.ndarray, projected: np.ndarray) -> Callable:
    return lambda index, targets: _times(f[index, None] * projected[targets], B.T)


def _times(stack: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """stack @ matrix as one product; NumPy would make one for each leading index."""
    flat = stack.reshape(math.prod(stack.shape[:-1]), len(matrix))
    product = flat @ matrix.reshape(len(matrix), math.prod(matrix.shape[1:]))
    return product.reshape(*stack.shape[:-1], *matrix.shape[1:])


@dataclass
class _Band:
    """One fold's answers θ(λ) = B (filter(λ) ∘ Bᵀ Xᵀy), kept in that form because k may be thousands."""

    problem: Problem
    gram: Gram
    columns: Columns
    factors: spectrum.Spectrum
    lams: np.ndarray
    filter: np.ndarray  # (L, r)

    def __post_init__(self) -> None:
        self.projected = self.gram.Xy.T @ self.factors.B  # (k, r)

    def errors(self) -> tuple[np.ndarray, np.ndarray]:
        """Each λ's error, for its worst target, and whether rounding accounts for it."""
        chunk = max(1, WORKSPACE // ((PROBES + 1) * max(self.gram.Xy.shape)))
        parts = [self._steps(slice(i, i + chunk)) for i in range(0, len(self.lams), chunk)]
        step, answer = (
            tuple(map(np.concatenate, zip(*side, strict=True))) for side in zip(*parts, strict=True)
        )
        step_error, rounding = (
            relative_error(e, answer, self.columns.unit) for e in (step, self._rounding())
        )
        error = certify(Evidence(step_error, rounding)).max(axis=1)
        return error, (step_error <= np.maximum(10 * rounding, self.problem.tol)).all(axis=1)

    def _steps(self, part: slice) -> tuple[tuple, tuple]:
        """The sizes, (L, k), of θ and of its Newton step H⁻¹(Hθ − Xᵀy), with H = G + λP as summed.

        Gauge, step and Xᵀy form a symmetric sandwich, so the product starts from whichever side is thinner.
        """
        B, f, lams = self.factors.B, self.filter[part, None], self.lams[part, None, None]
        sides = [(self.gram.Xy.T, self.projected), (self.columns.gauge, self.columns.gauge @ B)]
        from_gauge = len(sides[0][0]) > len(sides[1][0])
        (near, near_projected), (_, far_projected) = sides[::-1] if from_gauge else sides
        inner = f * near_projected
        solved = _times(inner, B.T)
        pull = (
            self.columns.ridge * solved
            if self.columns.matrix is None
            else _times(solved, self.columns.matrix)
        )
        gradient = _times(solved, self.gram.XX) + lams * pull - near
        step, answer = (_times(a, far_projected.T) for a in (f * _times(gradient, B), inner))
        if from_gauge:
            step, answer = step.swapaxes(1, 2), answer.swapaxes(1, 2)
        answer[..., 0] += self.problem.shift
        return sizes(step), sizes(answer)

    def _rounding(self) -> tuple:
        """The sizes, (L, k), of the change in θ that rounding could hide from the gradient.

        δθ = H⁻¹ (δXᵀ r − Xᵀ δX θ + δ(Xᵀy) − δG θ), with independent errors in the entries.
        """
        columns, f, squares = self.columns, self.filter, self.factors.B**2
        eps, root_m = self.problem.rows.placement.eps, np.sqrt(columns.total)
        spread, noise = columns.rms**2 @ squares, columns.noise**2 @ squares  # (r,) each
        c2, y = self.projected.T**2, np.sqrt(self.gram.yy)
        residual = np.sqrt(np.maximum(self.gram.yy - f @ c2, 0) * self.problem.weights.max())
        summing = eps * root_m * (root_m * np.sqrt(f**2 * spread @ c2) + y)
        in_z = np.sqrt(f**2 * noise @ c2 * self.problem.weights.max())
        stiff = np.zeros(len(squares)) if columns.matrix is None else np.diag(columns.matrix)
        stiff = stiff @ squares  # an entry of a matrix P rounds too
        in_penalty = eps * self.lams[:, None] * np.sqrt(f**2 * stiff @ c2 / len(squares))

        def size(reading: np.ndarray) -> np.ndarray:
            def gain(weights: np.ndarray) -> np.ndarray:
                return np.sqrt(weights @ reading**2)[:, None]

            in_data = gain(f**2 * spread) * summing + gain(f**2 * noise) * residual + gain(f) * in_z
            return in_data + gain(f**2 * stiff) * in_penalty

        return tuple(size(reading) for reading in sizes((columns.gauge @ self.factors.B).T))

    def squared_error(self, test: Gram) -> np.ndarray:
        """(L, k): Σ s (z − y)² over the test rows, from their Gram matrix; NaN where that cancels.

        The filters of 100 λ span about 25 dimensions, and a large quadratic form is taken in those.
        """
        B, f, c = self.factors.B, self.filter, self.projected
        if len(c) * B.size < FEW_ENTRIES:
            return test.squared_error(_times(f[:, None] * c, B.T), self.problem)
        inner = B.T @ test.XX @ B
        total = test.yy - 2 * f @ (c * (test.Xy.T @ B)).T
        largest = f.max(axis=0)
        U, strength, modes = np.linalg.svd(f / largest, full_matrices=False)
        kept = strength > 1e-13 * strength.max(initial=0)
        mix, modes = (U * strength)[:, kept], modes[kept] * largest
        chunk = max(1, WORKSPACE // 8 // max(1, modes.size))
        for i in range(0, len(c), chunk):
            a = c[i : i + chunk, None] * modes
            total[:, i : i + chunk] += ((mix @ (_times(a, inner) @ a.swapaxes(1, 2))) * mix).sum(axis=2).T
        size = test.yy + f**2 * (np.diag(test.XX) @ B**2) @ c.T**2
        safe = self.problem.rows.placement.eps * size <= SCORE_ACCURACY * self.problem.tol * total
        return np.where(safe, total, np.nan)

    def leave_one_out(self, X: np.ndarray, index: np.ndarray, at: np.ndarray) -> np.ndarray:
        """(rows, len(at), k): z − y at each row of a block, when that row is left out.

        It is the residual over 1 − h, with h the row's leverage, or NaN where h is too near 1 for that.
        With as many columns as rows, both parts are sums that do not cancel, down to λ = 0.
        """
        problem, factors, f = self.problem, self.factors, self.filter[at]
        weights, y = problem.weights[index, None], problem.y[index].reshape(len(index), 1, -1)
        X = np.asarray(X, np.float64)
        U = X[:, self.columns.live] * factors.B.sum(axis=0) if factors.diagonal else X @ factors.B
        if factors.diagonal and len(factors.t) == np.count_nonzero(problem.weights):
            lost = f * factors.t  # λ·lost = 1 − filter, and λ cancels in the ratio
            residual = -_times(U, (lost[:, None] * self.projected).transpose(2, 0, 1))
            return residual / (weights * (U * U @ lost.T))[..., None]
        residual = _times(U, (f[:, None] * self.projected).transpose(2, 0, 1))
        residual -= y
        U *= U
        free = 1 - weights * (U @ f.T)
        free[free <= self._least_freedom[at]] = np.nan
        residual /= free[..., None]
        return residual

    @cached_property
    def _least_freedom(self) -> np.ndarray:
        """(L,): the smallest 1 − h that rounding in the Gram matrix leaves accurate to the tolerance."""
        condition = (self.filter * self.columns.total * (self.columns.rms**2 @ self.factors.B**2)).max(
            1, initial=1
        )
        return self.problem.rows.placement.eps * (10 + condition) / self.problem.tol
