"""Solve and score every λ on every fold, a few folds at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from jaxreg.design.threads import in_threads
from jaxreg.errors import ConvergenceError, warn
from jaxreg.inputs.folds import Folds
from jaxreg.jobs.held_out import Predictor
from jaxreg.jobs.task import Task, by_output
from jaxreg.solvers import routes
from jaxreg.solvers.certificate import WORST_ROUNDING, is_converged
from jaxreg.solvers.columns import unpenalized
from jaxreg.solvers.problem import Piece

BATCH_BYTES = 3e8  # for the matrices and row weights of the folds that are solved together
LOCKSTEP = 12  # more folds than this in one compiled loop gain nothing


@dataclass(frozen=True)
class Answer:
    """Some of a piece's cells, each the best so far for its fold and λ."""

    fold: int
    piece: Piece
    index: np.ndarray  # positions in the piece
    test: np.ndarray  # (m,) weights
    shift: np.ndarray
    offset: np.ndarray | None

    @property
    def at(self) -> np.ndarray:
        return self.piece.at[self.index]

    @property
    def predictor(self) -> Predictor:
        piece, index = self.piece, self.index
        known = self.shift, self.offset
        return Predictor(piece.rows, lambda i: piece.theta(index[i], slice(None)), len(index), *known)

    @property
    def squares(self) -> np.ndarray | None:
        return None if self.piece.squared_error is None else self.piece.squared_error[self.index]


@dataclass
class Cells:
    """How far each cell is from its minimizer. Arrays are (L, columns)."""

    task: Task
    lams: np.ndarray
    error: np.ndarray
    settled: np.ndarray
    causes: dict[tuple[float, int], str] = field(default_factory=dict)  # of the cells with no minimizer

    @classmethod
    def unsolved(cls, task: Task, lams: np.ndarray, columns: int) -> Cells:
        return cls(task, lams, np.full((len(lams), columns), np.inf), np.zeros((len(lams), columns), bool))

    @property
    def converged(self) -> np.ndarray:
        return is_converged(self.error, self.settled, self.task.tol)

    def solve(
        self,
        folds: Folds,
        factors: np.ndarray,
        use: Callable[[Answer], None],
        advance: Callable,
        leverages: bool = False,
    ) -> None:
        """Fill one column for each fold, whose λ are scaled by its factor, and `use` each usable answer."""
        for batch in _batches(self.task, len(folds)):
            train, test = (np.array(side) for side in zip(*(folds[f] for f in batch), strict=True))
            problem = self.task.problem(train, test, factors[batch, None] * self.lams, advance)
            waiting: list[Answer] = []
            for piece in routes.solve(replace(problem, leverages=leverages)):
                index = self._record(batch[piece.fold], piece)
                if piece.spread is not None and np.array_equal(train[piece.fold], self.task.used):
                    self.task.spread = piece.spread  # saves a pass
                if any(a.fold == batch[piece.fold] for a in waiting):  # a later answer must be used later
                    waiting = self._use(use, waiting)
                if len(index):
                    weights, offset = test[piece.fold] * problem.weights, by_output(self.task.data.offset)
                    waiting.append(Answer(batch[piece.fold], piece, index, weights, problem.shift, offset))
            self._use(use, waiting)

    def _use(self, use: Callable[[Answer], None], answers: list[Answer]) -> list[Answer]:
        """The folds take a thread each. All rows are as much work as they together, and take every thread."""
        m, n = self.task.data.X.shape
        whole = np.array([np.array_equal(answer.test, self.task.data.weights) for answer in answers], bool)
        list(
            in_threads(
                use, list(compress(answers, ~whole)), self.task.placement, m * min(m, n) * len(self.lams)
            )
        )
        list(map(use, compress(answers, whole)))
        return []

    def _record(self, fold: int, piece: Piece) -> np.ndarray:
        error = np.nan_to_num(piece.error, nan=np.inf, posinf=np.inf)
        better = error < self.error[piece.at, fold]
        if piece.runaway is not None:
            better |= piece.runaway.cells
            cause = _describe_runaway(self.task, piece.runaway.share)
            self.causes.update({(lam, fold): cause for lam in self.lams[piece.at[piece.runaway.cells]]})
        self.error[piece.at[better], fold] = error[better]
        self.settled[piece.at[better], fold] = piece.settled[better]
        return np.flatnonzero(better & (error <= max(WORST_ROUNDING, self.task.tol)))

    def report(self, name: Callable[[int], str], need_all: bool = False) -> None:
        """Raise if no λ converged in every column; warn of failures, and of answers limited by rounding."""
        converged, tol = self.converged, self.task.tol
        failed = np.argwhere(~converged)
        if len(failed):
            i, column = (int(number) for number in failed[0])
            message = f"at lam={self.lams[i]:g}{name(column)}, {self._cause(i, column)}"
            if need_all or not converged.all(axis=1).any():
                raise ConvergenceError(message)
            lams = self.lams[np.unique(failed[:, 0])]
            span = f"lam={lams[0]:g}" if len(lams) == 1 else f"lam from {lams.min():g} to {lams.max():g}"
            warn(f"{len(failed)} of {converged.size} fits, with {span}, failed and are left out: {message}")
        worst = self.error[converged].max()
        if worst > tol:
            warn(
                f"rounding limits the accuracy to about {worst:.1g}, short of tol={tol:g}. The columns are "
                "nearly dependent or have large offsets; centring them, or a larger lam, would help."
            )

    def _cause(self, i: int, column: int) -> str:
        if (self.lams[i], column) in self.causes:
            return self.causes[self.lams[i], column]
        error = self.error[i, column]
        reached = (
            f"the error is about {error:.1g}" if np.isfinite(error) else "the cost is flat or still falling"
        )
        penalty = self.task.model.penalty
        if any(own.is_smooth and own.quadratic is None for own in penalty.functions):
            remedy = "If the penalty has a kink there, give its prox; if not, use another lam"
            return f"no minimizer was found to tol={self.task.tol:g} ({reached}). {remedy}."
        if self.settled[i, column]:
            remedy = "Use a larger lam, or centre or drop nearly dependent columns"
            return f"rounding swamps the answer ({reached}). {remedy}."
        check = ", and check that the loss is smooth and has a minimum" * (
            not self.task.model.family.is_built_in
        )
        return f"no minimizer was found to tol={self.task.tol:g} ({reached}). Use a larger lam{check}."


def _batches(task: Task, count: int) -> Iterator[np.ndarray]:
    """Batches of equal size where that is possible, so that they share a compiled loop."""
    m, n = task.data.X.shape
    k, linear = task.outputs[0] if task.outputs else 1, task.model.family.is_quadratic
    d = min(m, n) + 1
    each = 8 * (3 * d * (d + k) + m + 4 * n if linear else 3 * min(k * d, 2048) ** 2 + 14 * m * k + 4 * n)
    room = min(BATCH_BYTES + task.data.X.size * 4, task.placement.free_bytes / 4)
    most = int(np.clip(room // each, 1, 32 if linear else LOCKSTEP))
    yield from np.array_split(np.arange(count), -(-count // most))


def _describe_runaway(task: Task, share: np.ndarray) -> str:
    share = share * np.where(task.spread.sd > 0, task.spread.sd, 1)
    leading = [int(j) for j in np.argsort(-share)[:4] if share[j] > 1e-6 * share.max()]
    names = ", ".join(map(task.data.column, leading[:3])) + " and others" * (len(leading) > 3)
    if not leading:
        return (
            "the targets are all at one end of their range, so the intercept has no bound. Give some others."
        )
    what = task.model.family.unbounded_when
    free = unpenalized(task.model, len(share))[leading].any()
    remedy = "Use lam > 0" + (", with a positive penalty weight on those columns" if free else "")
    return f"{what} along {names}. With such separation the weights grow without bound. {remedy}."
