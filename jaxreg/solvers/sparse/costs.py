"""The sum of the losses and its derivatives, on a working set of variables.

A track is one path: a fold, and for `linear` one target. Variable v is output v // d and column v % d.
θ is (G, A, p), and each of the G groups belongs to one track.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg.rows.blocks import padded
from jaxreg.rows.pointwise import per_row
from jaxreg.rows.rows import STRIP
from jaxreg.solvers.problem import Problem
from jaxreg.solvers.row_loss import RowLoss
from jaxreg.solvers.squares import Gram

BLOCK_ROWS = 2048
TILE = 2**14  # values of z in one compiled call: enough to hide the call's own cost


class Point(NamedTuple):
    """For each cell (G, A)."""

    value: np.ndarray
    magnitude: np.ndarray  # of the terms in `value`, which sets its rounding error
    gradient: np.ndarray  # (G, A, p)
    noise: np.ndarray  # the rounding error in the gradient of a column of unit size, over eps


class GramCost:
    """Squared loss from each fold's Gram matrix. It never returns to the rows."""

    def __init__(
        self, grams: list[Gram], folds: np.ndarray, targets: np.ndarray, variables: np.ndarray
    ) -> None:
        self.XX = np.array([grams[f].XX[variables] for f in folds])
        self.Xy = np.array([grams[f].Xy[:, t] for f, t in zip(folds, targets, strict=True)])[:, None]
        self.yy = np.array([grams[f].yy[t] for f, t in zip(folds, targets, strict=True)])[:, None]
        self.H, self.variables = self.XX.take(variables, 2), variables

    def at(self, theta: np.ndarray, total: np.ndarray) -> Point:
        Xy, self.theta, self.total = self.Xy[..., self.variables], theta, total
        gradient = theta @ self.H - Xy
        size = np.einsum("gap,gpp->ga", theta**2, self.H) + self.yy
        value = (np.vecdot(theta, gradient - Xy) + self.yy) / 2
        return Point(value, size, gradient, 2 * np.sqrt(size * total))

    def hessian(self, middle: int, dtype: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.H.copy(), self.total, np.zeros_like(self.total)

    def lost(self) -> Any:
        return 0.0

    def whole_gradient(self) -> np.ndarray:
        return self.theta @ self.XX - self.Xy


class Table:
    """A problem's training rows in equal blocks, shared by all its tracks."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.loss = problem, RowLoss(problem.model.loss, problem.outputs)
        self.linear = problem.model.name == "linear"
        self.k = 1 if self.linear else problem.k
        used = np.flatnonzero(problem.train.any(axis=0))
        size = padded(min(len(used), BLOCK_ROWS), 2 * STRIP)
        self.X = problem.rows.by_column(used, size)
        index = np.resize(used, (len(self.X), size))
        real = (np.arange(index.size) < len(used)).reshape(index.shape)
        self.y = problem.y[index].astype(self.X.dtype)
        self.weights = ((problem.weights * problem.train)[:, index] * real).astype(self.X.dtype)
        self.tile = 1 if problem.lams.size == 1 else max(8, TILE // (size * self.k))


class RowCost:
    """Any loss, by passes over the working set's columns. Per-row arrays are (blocks, cells, k, rows)."""

    def __init__(self, table: Table, folds: np.ndarray, targets: np.ndarray, variables: np.ndarray) -> None:
        self.table, self.folds, self.targets, d = table, folds, targets, table.X.shape[1]
        self.output, self.column = np.divmod(variables, d)
        columns = np.unique(self.column)
        self.X = table.X
        if len(columns) < 0.8 * d:
            self.X, self.column = table.X.take(columns, 1), np.searchsorted(columns, self.column)

    def at(self, theta: np.ndarray, total: np.ndarray) -> Point:
        table, (G, A, p) = self.table, theta.shape
        self.shape, self.weights = (G, A), table.weights[self.folds.repeat(A)].swapaxes(0, 1)
        spread = np.zeros((G * A, table.k, self.X.shape[1]), self.X.dtype)
        spread[:, self.output, self.column] = theta.reshape(-1, p)
        self.z, self.slopes, gradient, sums = [], [], np.zeros(spread.shape), np.zeros((G * A, 3))
        for X, y, weights in zip(self.X, table.y, self.weights, strict=True):
            z = (spread.reshape(-1, len(X)) @ X).reshape(G * A, table.k, -1)
            if table.linear:
                residual = z - y.reshape(len(y), -1).T[self.targets.repeat(A), None]
                slopes = residual * weights[:, None]
                sums += np.c_[np.vecdot(slopes, residual)[:, [0, 0]] / 2, np.vecdot(slopes, slopes)]
            else:
                slopes, more = self._in_tiles(_slopes, z, y, weights)
                sums += more
            gradient += (slopes.reshape(-1, X.shape[1]) @ X.T).reshape(spread.shape)
            self.z.append(z)
            self.slopes.append(slopes)
        self.gradient, (value, magnitude, squares) = gradient, sums.T.reshape(3, G, A)
        return Point(
            value, magnitude, gradient[:, self.output, self.column].reshape(G, A, p), 4 * squares**0.5
        )

    def hessian(self, middle: int, dtype: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """At each group's `middle` cell, as last evaluated: H, and the sum and the greatest of s L″."""
        table, (G, A), p = self.table, self.shape, len(self.column)
        H, self.guide = np.zeros((G, p, p), dtype), []
        for X, y, z, weights in zip(self.X, table.y, self.z, self.weights[:, middle::A], strict=True):
            X, z = X[self.column].astype(dtype, copy=False), z[middle::A]
            if table.k == 1:
                c = weights[:, None] if table.linear else self._in_tiles(_curvatures, z, y, weights)[0]
                rooted = X * np.sqrt(np.abs(c), dtype=dtype)
                H += rooted @ (rooted if c.min() >= 0 else rooted * np.sign(c)).mT
            else:
                flat = z.mT.reshape(-1, table.k), np.concatenate([y] * G)
                C = per_row(table.loss.hessian, table.problem.rows.placement, *flat)
                C = np.moveaxis(C.reshape(G, -1, table.k, table.k), 1, -1)
                C = np.where(weights[:, None, None] > 0, C * weights[:, None, None], 0).astype(
                    dtype, order="C"
                )
                for output in np.unique(self.output):
                    mine, rest = (
                        np.flatnonzero(test(self.output, output)) for test in (np.equal, np.greater_equal)
                    )
                    block = X[mine] @ (X[rest] * C[:, output, self.output[rest]]).mT
                    H[:, mine[:, None], rest] += block
                    H[:, rest[:, None], mine] = H[:, mine[:, None], rest].mT
                c = np.einsum("gkkr->gkr", C)
            self.guide.append(c)
        size = np.abs(self.guide)
        return H, size.sum(axis=(0, 3)).max(axis=1)[:, None], size.max(axis=(0, 2, 3))[:, None]

    def lost(self) -> Any:
        """(G, A, p): what H's diagonal owes to rows whose curvature has since fallen under half."""
        table, (G, A) = self.table, self.shape
        if table.linear:
            return 0.0
        lost = np.zeros((G * A * table.k, self.X.shape[1]))
        for X, y, z, weights, old in zip(self.X, table.y, self.z, self.weights, self.guide, strict=True):
            now = self._in_tiles(_curvatures, z, y, weights)[0]
            deficit = ((old - np.abs(old) / 2).repeat(A, axis=0) - now).reshape(len(lost), -1)
            rows = np.flatnonzero((deficit > 0).any(axis=0))
            lost += np.maximum(deficit[:, rows], 0) @ (X[:, rows] ** 2).T
        return lost.reshape(G, A, table.k, -1)[..., self.output, self.column]

    def whole_gradient(self) -> np.ndarray:
        """(G, A, k d), as last evaluated."""
        if self.X is self.table.X:
            return self.gradient.reshape(*self.shape, -1)
        parts = (r.reshape(-1, X.shape[1]) @ X.T for r, X in zip(self.slopes, self.table.X, strict=True))
        return sum(parts, np.zeros(1)).reshape(*self.shape, -1)

    def _in_tiles(self, f: Callable, z: np.ndarray, y: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
        """f on a fixed number of cells at a time, so that one compiled program serves every call."""
        tile, count = self.table.tile, len(z)
        cells = (
            slice(i, i + tile) if i + tile <= count else np.arange(i, i + tile) % count
            for i in range(0, count, tile)
        )
        parts = [f(self.table.loss, z[some], y, weights[some]) for some in cells]
        return [
            (np.concatenate(side) if len(side) > 1 else np.asarray(side[0]))[:count]
            for side in zip(*parts, strict=True)
        ]


@partial(jax.jit, static_argnums=0)
def _slopes(loss: RowLoss, z: Array, y: Array, weights: Array) -> tuple[Array, Array]:
    """s L′, and the sums of s L, s |L| and (s L′)²."""
    value, slope = loss.over_rows(jax.value_and_grad(loss), z, y)
    value, slope = _weighted(value, weights), _weighted(slope, weights[:, None])
    return slope, jnp.stack([value.sum(axis=1), jnp.abs(value).sum(axis=1), (slope**2).sum(axis=(1, 2))], 1)


@partial(jax.jit, static_argnums=0)
def _curvatures(loss: RowLoss, z: Array, y: Array, weights: Array) -> tuple[Array]:
    """s times the diagonal of L″."""
    return (_weighted(loss.over_rows(lambda z, y: jnp.diagonal(loss.hessian(z, y)), z, y), weights[:, None]),)


def _weighted(terms: Array, weights: Array) -> Array:
    """A held-out row may overflow."""
    return jnp.where(weights > 0, weights * terms, 0)
