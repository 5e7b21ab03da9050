"""The sum of the losses and its derivatives, on a working set of variables.

A track is one path: a fold, and for `linear` one target. Variable v is output v // d and column v % d.
θ is (G, A, p), and each of the G groups belongs to one track.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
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
TILE_CELLS = 8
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
        self,
        grams: list[Gram],
        totals: np.ndarray,
        folds: np.ndarray,
        targets: np.ndarray,
        variables: np.ndarray,
    ) -> None:
        self.XX = np.array([grams[f].XX[variables] for f in folds])
        self.Xy = np.array([grams[f].Xy[:, t] for f, t in zip(folds, targets, strict=True)])[:, None]
        self.yy = np.array([grams[f].yy[t] for f, t in zip(folds, targets, strict=True)])[:, None]
        self.H, self.variables, self.total = self.XX.take(variables, 2), variables, totals[folds, None]

    def at(self, theta: np.ndarray, valued: bool = True) -> Point:
        Xy, self.theta = self.Xy[..., self.variables], theta
        gradient = theta @ self.H - Xy
        size = np.einsum("gap,gpp->ga", theta**2, self.H) + self.yy
        value = (np.vecdot(theta, gradient - Xy) + self.yy) / 2
        return Point(value, size, gradient, 2 * np.sqrt(size * self.total))

    def hessian(self, middle: int, dtype: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.H.copy(), self.total, np.zeros_like(self.total)

    def lost(self) -> Any:
        return 0.0

    @staticmethod
    def whole_gradients(costs: list) -> list[np.ndarray]:
        return [cost.theta @ cost.XX - cost.Xy for cost in costs]


class Table:
    """A problem's training rows in equal blocks, shared by all its tracks."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.loss = problem, RowLoss(problem.model.loss, problem.outputs)
        self.linear = problem.model.name == "linear"
        self.k = 1 if self.linear else problem.k
        used = np.flatnonzero(problem.train.any(axis=0))
        size = padded(math.ceil(len(used) / math.ceil(len(used) / BLOCK_ROWS)), 2 * STRIP)
        self.X = problem.rows.by_column(used, size)
        index = np.resize(used, (len(self.X), size))
        real = (np.arange(index.size) < len(used)).reshape(index.shape)
        self.y = problem.y[index].astype(self.X.dtype)
        self.weights = (
            ((problem.weights * problem.train)[:, index] * real).astype(self.X.dtype).swapaxes(0, 1)
        )
        self.tile = 1 if problem.lams.size == 1 else max(TILE_CELLS, TILE // (size * self.k))


class RowCost:
    """Any loss, by passes over the working set's columns. Per-row arrays are (blocks, cells, k, rows)."""

    def __init__(self, table: Table, folds: np.ndarray, targets: np.ndarray, variables: np.ndarray) -> None:
        self.table, self.folds, self.targets, d = table, folds, targets, table.X.shape[1]
        (self.output, self.column), self.shape = np.divmod(variables, d), (0, 0)
        columns, position = self.column, np.arange(len(variables))
        if table.k > 1:
            columns, position = np.unique(self.column, return_inverse=True)
        self.X = table.X
        if len(columns) < 0.8 * d:
            self.X, self.column = table.X.take(columns, 1), position

    def at(self, theta: np.ndarray, valued: bool = True) -> Point:
        """Unless `valued`, the value is left out: it can cost more than the gradient."""
        table, (G, A, p) = self.table, theta.shape
        if self.shape != (G, A):
            self.shape, self.weights = (G, A), table.weights.take(self.folds.repeat(A), 1)
        spread = np.zeros((G * A, table.k, self.X.shape[1]), self.X.dtype)
        spread[:, self.output, self.column] = theta.reshape(-1, p)
        self.z, self.slopes, gradient, sums = [], [], np.zeros(spread.shape), np.zeros((3, G * A))
        for X, y, weights in zip(self.X, table.y, self.weights, strict=True):
            z = (spread.reshape(-1, len(X)) @ X).reshape(G * A, table.k, -1)
            if table.linear:
                residual = z - y.reshape(len(y), -1).T[self.targets.repeat(A), None]
                slopes = residual * weights[:, None]
                sums[:2] += np.vecdot(slopes, residual).T / 2
            else:
                slopes = self._in_tiles(_slopes, z, y, weights)
                if valued:
                    values = self._in_tiles(_values, z, y, weights)
                    sums[:2] += values.sum(axis=1, dtype=float), np.abs(values).sum(axis=1)
            sums[2] += np.vecdot(slopes, slopes).sum(axis=1)
            gradient += (slopes.reshape(-1, X.shape[1]) @ X.T).reshape(spread.shape)
            self.z.append(z)
            self.slopes.append(slopes)
        self.gradient, (value, magnitude, squares) = gradient, sums.reshape(3, G, A)
        return Point(
            value, magnitude, gradient[:, self.output, self.column].reshape(G, A, p), 4 * squares**0.5
        )

    def hessian(self, middle: int, dtype: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """At each group's `middle` cell, as last evaluated: H, and the sum and the greatest of s L″."""
        table, A = self.table, self.shape[1]
        H: Any = None
        self.guide = []
        for X, y, z, weights in zip(self.X, table.y, self.z, self.weights[:, middle::A], strict=True):
            part, c = (self._one_output if table.k == 1 else self._several)(
                X, y, z[middle::A], weights, dtype
            )
            H = part if H is None else np.add(H, part, out=H)
            self.guide.append(c)
        if table.k == 1 and self.X is table.X:
            H = H.take(self.column, 1).take(self.column, 2)
        size = np.abs(self.guide)
        return H, size.sum(axis=(0, 3)).max(axis=1)[:, None], size.max(axis=(0, 2, 3))[:, None]

    def _one_output(
        self, X: np.ndarray, y: np.ndarray, z: np.ndarray, weights: np.ndarray, dtype: Any
    ) -> tuple:
        c = weights[:, None] if self.table.linear else self._in_tiles(_curvatures, z, y, weights)
        rooted = X.astype(dtype, copy=False) * np.sqrt(np.abs(c), dtype=dtype)
        return rooted @ (rooted if c.min() >= 0 else rooted * np.sign(c, dtype=dtype)).mT, c

    def _several(self, X: np.ndarray, y: np.ndarray, z: np.ndarray, weights: np.ndarray, dtype: Any) -> tuple:
        table, (G, k, _), X = self.table, z.shape, X[self.column].astype(dtype, copy=False)
        C = per_row(
            table.loss.hessian, table.problem.rows.placement, z.mT.reshape(-1, k), np.concatenate([y] * G)
        )
        C, weights = np.moveaxis(C.reshape(G, -1, k, k), 1, -1), weights[:, None, None]
        C, H = (
            np.where(weights > 0, C * weights, 0).astype(dtype, order="C"),
            np.empty((G, len(X), len(X)), dtype),
        )
        for output in np.unique(self.output):
            mine, rest = np.flatnonzero(self.output == output), np.flatnonzero(self.output >= output)
            block = X[mine] @ (X[rest] * C[:, output, self.output[rest]]).mT
            H[:, mine[:, None], rest], H[:, rest[:, None], mine] = block, block.mT
        return H, np.einsum("gkkr->gkr", C)

    def lost(self) -> Any:
        """(G, A, p): what H's diagonal owes to rows whose curvature has since fallen under half."""
        table, (G, A) = self.table, self.shape
        if table.linear:
            return 0.0
        lost = np.zeros((G * A * table.k, self.X.shape[1]))
        for X, y, z, weights, old in zip(self.X, table.y, self.z, self.weights, self.guide, strict=True):
            now = self._in_tiles(_curvatures, z, y, weights)
            deficit = ((old - np.abs(old) / 2).repeat(A, axis=0) - now).reshape(len(lost), -1)
            rows = np.flatnonzero((deficit > 0).any(axis=0))
            lost += np.maximum(deficit[:, rows], 0) @ (X[:, rows] ** 2).T
        return lost.reshape(G, A, table.k, -1)[..., self.output, self.column]

    @staticmethod
    def whole_gradients(costs: list) -> list[np.ndarray]:
        """(G, A, k d) for each cost, as last evaluated. They share one pass, since reading X is dear."""
        blocks, narrow = costs[0].table.X, [cost for cost in costs if cost.X is not cost.table.X]
        if narrow:
            slopes = (np.concatenate(block) for block in zip(*(cost.slopes for cost in narrow), strict=True))
            whole = reduce(
                np.add, (X @ r.reshape(-1, X.shape[1]).T for X, r in zip(blocks, slopes, strict=True))
            )
            ends = np.cumsum([cost.gradient[..., 0].size for cost in narrow])
            for cost, part in zip(narrow, np.split(whole.T, ends[:-1]), strict=True):
                cost.gradient = np.ascontiguousarray(part, float)
        return [cost.gradient.reshape(*cost.shape, -1) for cost in costs]

    def _in_tiles(self, f: Callable, z: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """f on a fixed number of cells at a time, so that one compiled program serves every call."""
        tile, count = self.table.tile, len(z)
        tiles = [
            slice(i, i + tile) if i + tile <= count else np.arange(i, i + tile) % count
            for i in range(0, count, tile)
        ]
        parts = [f(self.table.loss, z[cells], y, weights[cells]) for cells in tiles]
        return (np.concatenate(parts) if len(parts) > 1 else np.asarray(parts[0]))[:count]


@partial(jax.jit, static_argnums=0)
def _values(loss: RowLoss, z: Array, y: Array, weights: Array) -> Array:
    return _weighted(loss.over_rows(loss, z, y), weights)


@partial(jax.jit, static_argnums=0)
def _slopes(loss: RowLoss, z: Array, y: Array, weights: Array) -> Array:
    return _weighted(loss.over_rows(jax.grad(loss), z, y), weights[:, None])


@partial(jax.jit, static_argnums=0)
def _curvatures(loss: RowLoss, z: Array, y: Array, weights: Array) -> Array:
    """s times the diagonal of L″."""
    return _weighted(loss.over_rows(lambda z, y: jnp.diagonal(loss.hessian(z, y)), z, y), weights[:, None])


def _weighted(terms: Array, weights: Array) -> Array:
    """A held-out row may overflow."""
    return jnp.where(weights > 0, weights * terms, 0)
