"""Run the compiled solvers on a `Problem`, stretch after stretch of the path."""

from collections.abc import Callable
from itertools import product
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreg.design.blocks import padded_width
from jaxreg.design.compiling import MANY_STEPS, compiled
from jaxreg.design.threads import in_threads
from jaxreg.solvers.iterative import continuation, working_set
from jaxreg.solvers.iterative.operands import Operands
from jaxreg.solvers.iterative.state import begin
from jaxreg.solvers.iterative.strategy import Strategy
from jaxreg.solvers.problem import Piece, Problem
from jaxreg.support.limits import require_memory

FEWEST_FOR_GROUPS = 640  # weights in a working set
FULLEST = 0.8  # the share of a working set that may be in use

follow = compiled(1, MANY_STEPS)(continuation.follow)
advance = compiled(3, MANY_STEPS)(working_set.advance)


def solve(problem: Problem, by_gram: bool = False, last_resort: bool = False) -> list[Piece]:
    """Unless this is the `last_resort`, a fold stops at its first failure, and a surer route takes over."""
    how = Strategy(problem, by_gram, last_resort)
    operands, every = Operands(how), np.arange(problem.lams.shape[1])

    def run(pair: tuple[int, int]) -> _Path:
        # A CPU's products are exact at any setting, and at "highest" some take four times as long.
        with jax.default_matmul_precision("default" if how.place.on_host else "highest"):
            return _Run(operands, *pair).path()

    work = list(product(range(len(how.groups)), range(how.targets)))
    found, pieces = in_threads(run, work, how.place, np.inf), []
    for folds in how.groups:
        paths = [next(found) for _ in range(how.targets)]
        for i, f in enumerate(np.unique(folds).tolist()):
            theta, error = _reader(paths, i, problem.rows.width), np.max([p.error[i] for p in paths], axis=0)
            squared = (
                operands.test_grams[f].squared_error(theta(every, slice(None)), problem) if by_gram else None
            )
            answers = theta, error, error < np.inf, operands.columns[f].spread
            pieces.append(Piece(f, every, problem.rows, problem.basis, *answers, squared_error=squared))
    return pieces


class _Path(NamedTuple):
    """One group's answers for one target."""

    theta: np.ndarray  # (folds, L, k, p), for the problem's rows
    error: np.ndarray
    columns: Any = None  # (L, k, p), where each λ has its own


def _reader(paths: list[_Path], fold: int, width: int) -> Callable[[np.ndarray, Any], np.ndarray]:
    """`Piece.theta`. The zeros outside working sets take no memory until they are asked for."""

    def one(path: _Path, index: np.ndarray) -> np.ndarray:
        if path.columns is None:
            return path.theta[fold, index, :, :width]
        theta = np.zeros((len(index), path.theta.shape[2], padded_width(width) + 1))
        np.put_along_axis(theta, path.columns[index], path.theta[fold, index], axis=2)
        return theta[..., :width]

    def theta(index: np.ndarray, targets: Any) -> np.ndarray:
        if len(paths) == 1:
            return one(paths[0], index)[:, targets]
        return np.concatenate([one(paths[t], index) for t in np.arange(len(paths))[targets]], axis=1)

    return theta


class _Run:
    """One group of folds, for one target."""

    def __init__(self, operands: Operands, group: int, target: int) -> None:
        self.operands, self.how, self.folds = operands, operands.how, operands.how.groups[group]
        self.cost, self.scales = operands.cost(group, target), operands.scales(self.folds, target)
        self.length = self.how.problem.lams.shape[1]

    def path(self) -> _Path:
        how, F, L = self.how, len(self.folds), self.length
        start = self.operands.start(self.folds)
        if not how.screened:
            return self._on_all_columns(start, 0)
        parts, rest = self._on_working_sets(start)
        if rest is not None:
            last = self._on_all_columns(rest, sum(part.error.shape[1] for part in parts))
            parts.append(last._replace(columns=np.arange(how.d)))
        shape, at = (L, how.k, max(part.theta.shape[3] for part in parts)), 0
        path = _Path(np.zeros((F, *shape)), np.full((F, L), np.inf), np.full(shape, how.d))
        for theta, error, columns in parts:
            new, p = slice(at, at := at + error.shape[1]), theta.shape[3]
            path.theta[:, new, :, :p], path.error[:, new], path.columns[new, :, :p] = theta, error, columns
        return path

    def _on_all_columns(self, start: np.ndarray, first: int) -> _Path:
        """From the λ at position `first`."""
        how, L = self.how, self.length
        self._require_room(how.d)
        plan, form = how.plan(self.folds, how.d), how.form(how.d)
        done, count = first // plan.windows.shape[1], int(plan.count)
        state = begin(start, self.scales, plan, how.proximal)._replace(window=np.int32(done))
        scales, plan, state = self.operands.placed((self.scales, plan, state))
        while done < count:
            state = follow(form, self.cost, scales, plan, state)
            window, needs_precision = jax.device_get((state.window, state.needs_precision))
            self._report((window - done) * L / count)
            form, done = form._replace(dtype=how.place.dtype) if needs_precision else form, window
        theta, error = jax.device_get((state.answers.theta, state.answers.error))
        return _Path(theta[:, first:L] / self.operands.scale, error[:, first:L].astype(float))

    def _on_working_sets(self, start: np.ndarray) -> tuple[list[_Path], np.ndarray | None]:
        """The stretches in order. If a working set outgrows its use, also the θ to go on from."""
        how, placed, parts, position, precise = self.how, self.operands.placed, [], 0, False
        most, is_quadratic = (
            working_set.longest_stretch(self.length, how.k, how.schedule.windows.shape[1]),
            how.problem.model.family.is_quadratic,
        )
        size = working_set.first_size(how.m * (self.length > 1), how.d, how.k, is_quadratic)
        size = max(size, FEWEST_FOR_GROUPS // how.k // 8 * 8) if how.has_regularizer else size
        scales, screen = placed((self.scales, working_set.begin(start)))
        while 1.3 * size < how.d:
            self._require_room(size)
            form, plan = how.form(size), how.plan(self.folds, size)._replace(count=np.int32(self.length))
            form = form._replace(dtype=how.place.dtype) if precise else form
            screen, stretch = advance(form, size, most, self.cost, scales, placed(plan), screen)
            s, (columns, theta, error) = jax.device_get((screen._replace(theta=None, entry=None), stretch))
            count, position, precise = s.position - position, s.position, precise or s.needs_precision
            parts.append(_Path(theta[:, :count] / self.operands.scale[columns], error[:, :count], columns))
            self._report(count)
            if not working_set.has_work(s, plan):
                return parts, None
            while s.crowd > FULLEST * size:
                size = working_set.larger(size, how.has_regularizer)
        return parts, np.asarray(screen.theta)

    def _report(self, lams: float) -> None:
        self.how.problem.advance(lams * len(set(self.folds)) / self.how.targets)

    def _require_room(self, size: int) -> None:
        if self.how.proximal or self.how.has_regularizer:
            count, form = self.how.k * size, self.how.form(size)
            entries = size * (form.rows or size) * (1 if form.is_shared else self.how.k**2)
            remedy = "Use a larger lam." if self.how.screened else "Use fewer columns or outputs."
            each = 64 if self.how.has_regularizer and not form.splits else 32
            require_memory(each * len(self.folds) * entries, f"the curvature of {count:,} weights", remedy)
