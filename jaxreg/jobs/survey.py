"""One grid of λ, solved on all rows and judged on held-out ones."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxreg.design.rows import Rows
from jaxreg.inputs.arrays import Data
from jaxreg.inputs.folds import Folds, mean_and_error
from jaxreg.jobs import path, single_rows
from jaxreg.jobs.cells import Answer, Cells
from jaxreg.jobs.held_out import Predictor, evaluate
from jaxreg.jobs.inference import surface_of
from jaxreg.jobs.scores import Score
from jaxreg.jobs.task import Task, by_output
from jaxreg.support.progress import progress


@dataclass(frozen=True)
class Plan:
    """How the λ are judged. `kind` is "folds", "loo", "alo" or "validation"."""

    kind: str
    folds: Folds
    score: Score
    per_row: bool = False  # hold λ/m fixed across folds
    validation: Data | None = None


@dataclass
class Survey:
    """Arrays run along `cells.lams`, which are distinct and descend. The last column of cells is all rows."""

    cells: Cells
    points: list[path.Point | None]
    scores: np.ndarray  # (L, folds, targets)
    fold_weights: np.ndarray
    train_score: np.ndarray  # (L, targets)
    repeats: float  # see `Folds.repeats`

    def summary(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean score and its standard error, each (L, targets)."""
        if len(self.fold_weights) == 0:
            return np.full_like(self.train_score, np.nan), np.full_like(self.train_score, np.nan)
        return mean_and_error(self.scores, self.fold_weights, self.repeats)

    def joined(self, other: Survey) -> Survey:
        order = np.argsort(-np.r_[self.cells.lams, other.cells.lams])

        def join(name: str, a: Any, b: Any) -> np.ndarray:
            return np.concatenate([getattr(a, name), getattr(b, name)])[order]

        lams, error, settled = (join(name, self.cells, other.cells) for name in ("lams", "error", "settled"))
        cells = Cells(self.cells.task, lams, error, settled, self.cells.causes | other.cells.causes)
        points = [(self.points + other.points)[i] for i in order]
        scores, train_score = join("scores", self, other), join("train_score", self, other)
        return replace(self, cells=cells, points=points, scores=scores, train_score=train_score)


def descending(lams: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct λ, largest first, and where each of the given ones is among them."""
    distinct, index = np.unique(lams, return_inverse=True)
    return distinct[::-1], len(distinct) - 1 - index


def run(task: Task, lams: np.ndarray, plan: Plan) -> Survey:
    data, score, folds = task.data, plan.score, plan.folds
    targets = len(task.shift) if score.per_target else 1
    one_row = plan.kind in ("loo", "alo")
    if one_row:
        fold_weights = data.weights[task.used]
        trained = data.weights.sum() - fold_weights
    else:
        trained, fold_weights = (
            np.array([[data.weights @ side for side in folds[f]] for f in range(len(folds))]).reshape(-1, 2).T
        )
    factors = trained / data.weights.sum() if plan.per_row else np.ones(len(trained))
    closed = one_row and single_rows.has_closed_form(task, factors, exact=plan.kind == "loo")
    stepped = plan.kind == "alo" and not closed
    if plan.kind == "loo" and not closed:
        single_rows.check_refits(len(folds))
    if stepped:
        surface = surface_of(task, task.spread)
        surface.check_size()
    count = 0 if closed or stepped else len(folds)

    cells, found = Cells.unsolved(task, lams, count + 1), {}
    rows = single_rows.SingleRows(task, score, len(lams)) if one_row else None
    scores, train_score = np.full((len(lams), count, targets), np.nan), np.full((len(lams), targets), np.nan)

    def use(answer: Answer) -> None:
        if answer.fold < count and rows is not None:
            return rows.add_refit(answer)
        scored = evaluate(score, answer.predictor, data.y, answer.test, data.weights, answer.squares)
        if answer.fold < count:
            scores[answer.at, answer.fold] = scored
            return None
        train_score[answer.at] = scored
        is_loss = (
            score.function is None
            and score.name == "loss"
            and scored.shape[1] == (len(task.shift) if score.of_squares else 1)
        )
        found.update(path.points(task, answer, scored if is_loss else None))
        if closed and rows is not None and factors[0] == 1:
            rows.add_closed_form(answer)
        return None

    everything = Folds(count + 1, lambda f: folds[f] if f < count else (task.used, task.used))
    with progress("Fitting", len(lams) * (count + 1 + stepped)) as advance:
        cells.solve(everything, np.r_[factors[:count], 1], use, advance, leverages=closed)
        path.add_offset_rounding(task, cells, found)
        if stepped and rows is not None:
            solved = {i: point.params for i, point in sorted(found.items()) if cells.converged[i, 0]}
            rows.add_newton_steps(surface, solved, lams, factors, advance)
        if count == 0 and rows is not None:
            _finish_single_rows(cells, rows, plan, factors, closed, advance)

    good = cells.converged
    errors = np.where(good[:, -1], cells.error[:, -1], np.inf).tolist()
    points = [found[i]._replace(error=error) if error < np.inf else None for i, error in enumerate(errors)]
    if rows is not None:
        scores, fold_weights = rows.scores()
    elif plan.validation is not None:
        scores, fold_weights = _validate(task, score, plan.validation, points), np.ones(1)
    scores[~good[:, :-1] if scores.shape[1] == count else ~good.all(axis=1)] = np.nan
    train_score[~good[:, -1]] = np.nan
    repeats = 1.0 if one_row else folds.repeats(data.weights)
    return Survey(cells, points, scores, fold_weights, train_score, repeats)


def _finish_single_rows(
    cells: Cells,
    rows: single_rows.SingleRows,
    plan: Plan,
    factors: np.ndarray,
    closed: bool,
    advance: Callable,
) -> None:
    """Refit without each row whose leverage is too near 1 for a formula. Its error joins all rows'."""
    task = cells.task

    def solve(at: np.ndarray, some: Folds, scale: np.ndarray, use: Callable[[Answer], None]) -> None:
        extra = Cells.unsolved(task, cells.lams[at], len(some))
        extra.solve(some, scale, use, advance, leverages=closed)
        cells.settled[at, 0] = cells.converged[at, 0] & extra.converged.all(axis=1)
        cells.error[at, 0] = np.maximum(cells.error[at, 0], extra.error.max(axis=1))

    if closed and factors[0] != 1:
        every = np.arange(len(cells.lams))
        solve(every, Folds(1, lambda _: (task.used, task.used)), factors[:1], rows.add_closed_form)
    unknown = rows.unknown(cells.converged[:, 0])
    if plan.kind == "loo":
        single_rows.check_refits(int(unknown.any(axis=0).sum()))
    else:
        unknown = single_rows.affordable(unknown, cells.lams, closed and not task.standardize)
    at, left_out = np.flatnonzero(unknown.any(axis=1)), np.flatnonzero(unknown.any(axis=0))

    def use(answer: Answer) -> None:
        wanted = unknown[at[answer.at], left_out[answer.fold]]
        if wanted.any():
            rows.add_refit(replace(answer, index=answer.index[wanted]), at)

    if len(at):
        solve(at, Folds(len(left_out), lambda f: plan.folds[int(left_out[f])]), factors[left_out], use)


def _validate(task: Task, score: Score, held: Data, points: list[path.Point | None]) -> np.ndarray:
    solved = {i: point for i, point in enumerate(points) if point is not None}
    scores = np.full((len(points), 1, len(task.shift) if score.per_target else 1), np.nan)
    if solved:
        rows, ordered = Rows.of(held.X, task.placement, task.model.intercept), list(solved.values())

        def theta(index: np.ndarray) -> np.ndarray:
            return np.array(
                [np.c_[b + w @ rows.centre, w] for w, b in (ordered[i].params(slice(None)) for i in index)]
            )

        predictor = Predictor(rows, theta, len(solved), np.zeros_like(task.shift), by_output(held.offset))
        scores[list(solved), 0] = evaluate(score, predictor, held.y, held.weights, held.weights)
    return scores
