"""Leave-one-out scores: in closed form where there is one, and otherwise by refitting or by a Newton step."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from jaxreg.design.threads import in_threads
from jaxreg.errors import InputError, warn
from jaxreg.jobs.cells import Answer
from jaxreg.jobs.scores import Score
from jaxreg.jobs.task import Task
from jaxreg.solvers.sensitivity.curvature import Surface
from jaxreg.solvers.sensitivity.leave_out import left_out
from jaxreg.support.limits import require_memory

MOST_REFITS = 5000
LARGEST_IN_THREADS = 1500  # parameters; each thread holds several matrices of this order
FEW_REFITS = 64  # rows that cv="alo" may refit: enough for the lone members of rare categories


def has_closed_form(task: Task, factors: np.ndarray, exact: bool) -> bool:
    """`factors` scale λ in each fold. The closed form needs one λ for all, and keeps all rows' scaling."""
    ridge = task.model.family.is_quadratic and task.model.is_ridge
    return ridge and not (exact and task.standardize) and np.ptp(factors) == 0


def check_refits(count: int) -> None:
    if count > MOST_REFITS:
        raise InputError(
            f"cv='loo' would refit {count:,} times here, and the limit is {MOST_REFITS:,}. "
            "Use cv='alo', its close approximation, or a number of folds."
        )


def affordable(unknown: np.ndarray, lams: np.ndarray, plain_ridge: bool) -> np.ndarray:
    """Of the `unknown` (L, rows), those that cv="alo" refits: the λ that need fewest, while rows are few."""
    order = np.argsort(unknown.sum(axis=1), kind="stable")
    needed = np.logical_or.accumulate(unknown[order]).sum(axis=1)
    dropped = np.isin(np.arange(len(lams)), order[needed > (MOST_REFITS if plain_ridge else FEW_REFITS)])
    if dropped.any():
        warn(
            f"cv='alo' has no score for {dropped.sum()} of the lam, at {lams[dropped].max():g} and below: "
            "many rows there have a leverage of 1, as when the fit passes through them. "
            "Those lam are left out; use a number of folds to score them."
        )
    return unknown & ~dropped[:, None]


@dataclass
class SingleRows:
    """Gathers what is needed of each row's z, as predicted without that row."""

    task: Task
    score: Score
    count: int  # of λ
    kept: np.ndarray = field(init=False)  # (L, rows of positive weight, values); NaN until known

    def __post_init__(self) -> None:
        task, k = self.task, len(self.task.shift)
        shape = self.count, int(task.used.sum()), k if self._pooled or self.score.per_target else 1
        require_memory(16 * np.prod(shape, dtype=float), "keeping a score for each row and λ", "Use cv=5.")
        self.kept, self._position = np.full(shape, np.nan), np.cumsum(task.used) - 1
        weights = task.data.weights
        self._variance = (
            self.score.variance(task.data.y, weights, weights) if self.score.name == "r2" else np.ones(1)
        )

    @property
    def _pooled(self) -> bool:
        return self.score.function is None and self.score.name == "auc"

    def add(self, at: np.ndarray, rows: np.ndarray, z: np.ndarray) -> None:
        """z is (rows, len(at), k)."""
        score, y, weights = self.score, self.task.data.y[rows], self.task.data.weights[rows]
        if score.name == "accuracy" and score.additive:  # a comparison would turn NaN into a class
            z = np.where(np.isnan(z).any(axis=2, keepdims=True), np.nan, score.terms(z, score.targets(y)))
        elif score.additive:
            z = score.finish(score.terms(z, score.targets(y)), lambda: self._variance)
        elif not self._pooled:
            blank = np.isnan(z).any(axis=2, keepdims=True)
            z = np.nan_to_num(z)
            scored = [score.whole(*(a[i : i + 1] for a in (z, y, weights))) for i in range(len(rows))]
            z = np.where(blank, np.nan, scored)
        columns = self._position[rows]
        if len(at) == self.count and (np.diff(at) == 1).all() and (np.diff(columns) == 1).all():
            self.kept[:, columns[0] : columns[-1] + 1] = z.swapaxes(0, 1)
        else:
            self.kept[np.ix_(at, columns)] = z.swapaxes(0, 1)

    def add_refit(self, answer: Answer, among: np.ndarray | None = None) -> None:
        """`among` are the positions of the λ that were refitted, if not all were."""
        row, at = np.flatnonzero(answer.test), answer.at if among is None else among[answer.at]
        self.add(at, row, next(answer.predictor.at(row, len(at))))

    def add_newton_steps(
        self,
        surface: Surface,
        solved: dict[int, Callable],
        lams: np.ndarray,
        factors: np.ndarray,
        advance: Callable,
    ) -> None:
        """From the all-rows parameters at each `solved` position."""
        task, used = self.task, np.flatnonzero(self.task.used)
        per_row = np.ones(len(task.used))
        per_row[used] = factors
        offset = task.data.offset if task.model.family.of_residuals else None  # the solvers took it from y
        known = 0 if offset is None else offset[used].reshape(len(used), 1, -1)

        def one(at: int) -> None:
            z = left_out(surface, solved[at](slice(None)), lams[at], per_row)[used, None]
            self.add(np.array([at]), used, z + known)
            advance(1)

        positions, size = list(solved), surface.k * min(task.data.X.shape)
        for some in positions[:1], positions[1:]:  # the first makes what the others share
            list(in_threads(one, some, task.placement, len(used) * size**2 * (size <= LARGEST_IN_THREADS)))

    def add_closed_form(self, answer: Answer) -> None:
        leave_one_out, y = answer.piece.leave_one_out, self.task.data.y
        assert leave_one_out is not None
        step = max(1, 2**21 // (self.count * len(self.task.shift)))

        def one_block(X: np.ndarray, rows: np.ndarray) -> tuple | None:
            for part in (slice(i, i + step) for i in range(0, len(rows), step)):
                z = leave_one_out(X[part], rows[part], answer.index)
                z += y[rows[part]].reshape(len(z), 1, -1)
                self.add(answer.at, rows[part], z)
            where = np.ix_(answer.at, self._position[rows])
            return (where, self.kept[where]) if self.task.placement.is_shared else None

        for where, values in filter(None, answer.piece.rows.each(one_block, np.flatnonzero(self.task.used))):
            self.kept[where] = values  # as another process found them

    def unknown(self, solved: np.ndarray) -> np.ndarray:
        """(L, folds): where a row still lacks a value at one of the `solved` λ."""
        return np.isnan(self.kept).any(axis=2) & solved[:, None]

    def scores(self) -> tuple[np.ndarray, np.ndarray]:
        """(L, folds, targets) and each fold's weight. One row has no AUC, so that is pooled into one fold."""
        y, weights = (a[self.task.used] for a in (self.task.data.y, self.task.data.weights))
        if not self._pooled:
            return self.kept, weights
        pooled = self.score.whole(self.kept.swapaxes(0, 1), y, weights)
        return np.where(np.isnan(self.kept).any(axis=(1, 2))[:, None], np.nan, pooled)[:, None], np.ones(1)
