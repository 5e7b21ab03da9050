"""A `Problem`'s rows and columns as the compiled solvers take them: padded, and scaled to about unit size."""

from dataclasses import replace

import jax
import numpy as np

from jaxreg.design.blocks import Blocks
from jaxreg.inputs.own_penalty import require_clipped_prox
from jaxreg.regularizer import Regularizer
from jaxreg.solvers import certificate, squares
from jaxreg.solvers.columns import Columns, regularizer_of
from jaxreg.solvers.iterative.costs import Cost, GramCost, RowCost
from jaxreg.solvers.iterative.scales import Scales, flatness
from jaxreg.solvers.iterative.strategy import FEW_VARIABLES, Strategy
from jaxreg.solvers.row_loss import RowLoss
from jaxreg.solvers.twins import without_twins


class Operands:
    """`scale` has a power of two for each padded column, so scaling rounds nothing."""

    def __init__(self, how: Strategy) -> None:
        self.how, self.problem, self.place = how, how.problem, how.place
        self.columns, self.grams, self.test_grams = squares.described(how.problem, how.by_gram)
        self.scale = np.ones(how.d)
        if not how.by_gram:
            if how.proximal and not how.has_regularizer and how.k * how.d > FEW_VARIABLES:
                self.columns = without_twins(how.problem, self.columns)
            size = np.max([c.rms * c.live for c in self.columns], axis=0)
            self.scale[: len(size)] = np.exp2(np.round(np.log2(size + (size == 0))))
            self._blocks = self._packed()

    def placed[T](self, arrays: T) -> T:
        """A CPU's programs read NumPy arrays in place."""
        return arrays if self.place.is_plain else jax.tree.map(self.place.put, arrays)

    def start(self, folds: np.ndarray) -> np.ndarray:
        theta = np.zeros((len(folds), 1, self.how.k, self.how.d), self.place.dtype)
        theta[..., 0] = self.how.shape.start[: self.how.k]
        return theta

    def scales(self, folds: np.ndarray, target: int) -> Scales:
        problem, how, dtype = self.problem, self.how, self.place.dtype
        each, gauge = np.zeros((7, len(folds), 1, 1, how.d), dtype), None
        mine, scale = [self.columns[f] for f in folds], self.scale[: problem.rows.width]
        each[Scales._fields.index("rms")] = 1
        for i, c in enumerate(mine):
            sd = np.append(0, c.spread.sd) if problem.basis is None else np.linalg.norm(c.gauge[1:], axis=0)
            rms, blur = (
                np.where(c.live & (c.rms > 0), c.rms, scale),
                c.noise - self.place.eps * c.rms * c.live,
            )
            values = c.lasso, c.ridge / scale, c.live * scale, rms, sd, c.gauge[0], blur
            each[:, i, 0, 0, : len(scale)] = np.divide(values, scale)
        regularizers = None
        if how.has_regularizer:
            each[:2] = 0
            regularizers = jax.tree.map(lambda *one: np.stack(one), *map(self._regularizer, mine))
        if problem.basis is not None:
            gauge = np.zeros((len(folds), certificate.PROBES, how.d), dtype)
            gauge[..., 1 : len(scale)] = problem.basis.gauge / scale[1:]
        granted = flatness(problem.model, how.shape.is_rough, self.place.eps)
        granted *= (
            not problem.model.is_ridge or problem.basis is not None
        )  # else a tie is settled by the least penalty
        own = self._targets(target)
        numbers = [
            (c.total, np.sqrt(np.mean(c.unit[own] ** 2)), problem.shift[target] * (how.k == 1), granted)
            for c in mine
        ]
        flags = np.bool_(how.shape.convex), np.bool_(how.shape.shift_free)
        return Scales._make([*each, *np.array(numbers, dtype).T[..., None], *flags, gauge, regularizers])

    def cost(self, group: int, target: int) -> Cost:
        problem, how, dtype = self.problem, self.how, self.place.dtype
        folds, d = how.groups[group], problem.rows.width
        if how.by_gram:
            XX, Xy = (
                np.zeros((len(folds), how.d, how.d), dtype),
                np.zeros((len(folds), 1, how.k, how.d), dtype),
            )
            own, grams = self._targets(target), [self.grams[f] for f in folds]
            for i, gram in enumerate(grams):
                XX[i, :d, :d], Xy[i, ..., :d] = gram.XX, gram.Xy[:, own].T
            return self.placed(GramCost(XX, Xy, np.array([[gram.yy[own].sum()] for gram in grams], dtype)))
        ys, weights, offset = self._blocks.columns
        blocks = replace(self._blocks, columns=(ys[target], weights[group], offset))
        outputs = () if problem.model.separates_targets else problem.outputs
        return RowCost(blocks, RowLoss(problem.model.loss, outputs), how.shape.is_rough)

    def _targets(self, first: int) -> slice:
        return slice(first, first + self.how.k)

    def _regularizer(self, columns: Columns) -> Regularizer:
        regularizer = regularizer_of(self.problem, columns.spread)
        require_clipped_prox(regularizer, self.place.dtype)
        return regularizer.laid_out(self.scale, self.place.dtype, self.problem.rows.intercept)

    def _packed(self) -> Blocks:
        """With a column for each target, and one of row weights for each group."""
        problem, train, groups = self.problem, self.problem.train, self.how.groups
        y, apart = problem.y, problem.model.separates_targets
        ys = list(y.reshape(len(y), -1).T) if apart else [y]
        weights = [(problem.weights * problem.train[folds]).T for folds in groups]
        held_out_of = (train == 0).argmax(axis=0) if self.how.pooled and len(groups[0]) > 1 else None
        rows = problem.rows.scaled(self.scale[1 : problem.rows.width])
        columns = ys, weights, problem.offset
        return rows.blocks(np.flatnonzero(train.any(axis=0)), columns, held_out_of, for_solver=True)
