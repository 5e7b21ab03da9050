"""The cross-validated loss as a differentiable function of each feature's L2 penalty."""

from dataclasses import replace

import numpy as np

from jaxreg.design.threads import in_threads
from jaxreg.inputs.folds import Folds
from jaxreg.jobs.cells import Answer, Cells
from jaxreg.jobs.task import Task
from jaxreg.model import Params
from jaxreg.penalties import l2
from jaxreg.solvers import routes, squares
from jaxreg.solvers.columns import measure, penalty_scales, varying
from jaxreg.solvers.problem import Problem
from jaxreg.solvers.sensitivity import held_out
from jaxreg.solvers.sensitivity.curvature import Surface

GRAM_BYTES = 1e9  # the most that is kept, so that squared loss need not read the rows again


def with_penalties(task: Task, penalties: np.ndarray) -> Task:
    """The task whose λ = 1 puts these penalties on the features."""
    penalty = l2(np.where(task.model.penalty.held(len(penalties)), np.inf, penalties))
    changed = replace(task, model=replace(task.model, penalty=penalty))
    changed.rows, changed.spread = task.rows, task.spread
    return changed


class FoldLosses:
    def __init__(self, task: Task, folds: Folds) -> None:
        self.task, self.folds = task, folds
        train, test = (np.array(side) for side in zip(*(folds[f] for f in range(len(folds))), strict=True))
        self.total = float(test.sum(axis=0) @ task.data.weights)
        self.spreads = measure(task.rows, task.data.weights, train)
        first = self._problem(task, 0)
        surface = Surface(first, self.spreads[0])
        surface.check_size()
        self.shift_free, self.grams = surface.shift_free, []
        d, outputs = task.rows.width, len(task.shift)
        if surface.squared and not routes.is_wide(first) and 16 * len(folds) * d * (d + outputs) < GRAM_BYTES:
            self.grams = squares.grams(first, np.concatenate([train, test]))

    def __call__(self, penalties: np.ndarray) -> tuple[float, np.ndarray] | None:
        """The mean held-out loss, and its derivatives in log `penalties`. None if a fold has no answer."""
        task, count = with_penalties(self.task, penalties), len(self.folds)
        work = task.rows.width**3 * bool(self.grams)
        found = list(in_threads(lambda f: self._from_grams(task, f), range(count), task.placement, work))
        rest = [f for f in range(count) if found[f] is None]
        if rest:
            fitted = self._fit(task, rest)
            if fitted is None:
                return None

            def from_rows(f: int) -> tuple[float, np.ndarray]:
                surface = Surface(self._problem(task, f), self.spreads[f], self.shift_free)
                return held_out.from_rows(surface, fitted[f])

            work = task.data.X.size * min(task.data.X.shape)
            found += in_threads(from_rows, rest, task.placement, work)
        loss, slopes = (np.sum(side, axis=0) / self.total for side in zip(*filter(None, found), strict=True))
        return (float(loss), slopes) if np.isfinite(loss + slopes.sum()) else None

    def _problem(self, task: Task, fold: int) -> Problem:
        train, test = self.folds[fold]
        return task.problem(train[None], test[None], np.ones((1, 1)), lambda cells: None)

    def _from_grams(self, task: Task, fold: int) -> tuple[float, np.ndarray] | None:
        if not self.grams:
            return None
        spread, (train, test) = self.spreads[fold], self.grams[fold :: len(self.folds)]
        ridge = np.r_[0, penalty_scales(task.model, task.standardize, spread.sd)[0]]
        live = np.r_[task.model.intercept, varying(self._problem(task, fold), spread)]
        return held_out.from_grams(train, test, ridge, live, task.placement.eps)

    def _fit(self, task: Task, which: list[int]) -> dict[int, Params] | None:
        fitted = {}

        def keep(answer: Answer) -> None:
            w, b = answer.piece.params(answer.index)
            fitted[which[answer.fold]] = Params(w[0], b[0] + answer.shift)

        cells = Cells.unsolved(task, np.ones(1), len(which))
        folds = Folds(len(which), lambda f: self.folds[which[f]])
        cells.solve(folds, np.ones(len(which)), keep, lambda cells: None)
        return fitted if cells.converged.all() else None
