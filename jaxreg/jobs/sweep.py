"""`sweep`: every λ on every fold, each one checked."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from jaxreg.errors import InputError, warn
from jaxreg.inputs.arrays import read_nonnegative
from jaxreg.inputs.folds import leaves_one_out, read_folds, read_validation
from jaxreg.jobs import grid, survey
from jaxreg.jobs.path import make_path
from jaxreg.jobs.plain_or_model import is_plain
from jaxreg.jobs.scores import read_score, without_constant_targets
from jaxreg.jobs.sharing import read_rows, read_shared_folds
from jaxreg.jobs.task import Task, open_task
from jaxreg.model import Model
from jaxreg.results.sweep import Sweep
from jaxreg.support.limits import MOST_LAMS
lazy from jaxreg.jobs import plain


def sweep(
    model: Model | Callable[..., Any],
    X: Any,
    y: Any,
    lams: Any = None,
    *,
    init: Any = None,
    predict: Callable[[Any, Any], Any] | None = None,
    cv: Any = 5,
    groups: Any = None,
    validation: Any = None,
    score: Any = "loss",
    weights: Any = None,
    offset: Any = None,
    standardize: bool = False,
    per_target: bool = False,
    fold_lam: str = "same",
    seed: int = 0,
    tol: float | None = None,
    dtype: Any = None,
    device: Any = None,
    mesh: Any = None,
) -> Sweep:
    """Fit every λ on all rows and on each fold, and score it on the held-out rows.

    model: a `Model`, or any smooth pure function `(params, X, y, lam) -> J` over any pytree.
    lams: the grid; for a `Model`, by default 100 values from the data, extended if the best lies beyond them.
    init: a plain function's first parameters, or a function that makes them from a random key.
    predict: `(params, X) -> prediction`, which a plain function needs for any score but "loss".
    cv: a count (shuffled by `seed`, stratified for classes, `groups` kept together), fold numbers, a
        scikit-learn splitter, (train, test) pairs, "loo", "alo", or None for the path alone.
    validation: (X, y), (X, y, weights) or (X, y, weights, offset) to score on, in place of `cv`.
    score: "loss", "mse", "mae", "r2", "accuracy", "auc", or f(y, prediction, weights) to minimize.
    offset: a known part of each row's z, such as the logarithm of its exposure.
    standardize: penalize as if each column had unit deviation on the rows being trained on.
    per_target: choose a λ for each column of y.
    fold_lam: "same" uses one λ in every fold; "per_row" holds λ/m fixed.
    """
    given = None if lams is None else np.atleast_1d(read_nonnegative(lams, "lams"))
    if given is not None and len(given) > MOST_LAMS:
        raise InputError(
            f"lams has {len(given):,} values, and the limit is {MOST_LAMS:,}. Use a coarser grid."
        )
    if fold_lam not in ("same", "per_row"):
        raise InputError(f"fold_lam is {fold_lam!r}. Give 'same' or 'per_row'.")
    if validation is not None and isinstance(cv, int):  # it is the default
        cv = None
    only_models = {"weights": weights, "offset": offset, "standardize": standardize, "mesh": mesh}
    if is_plain(model, init, predict, **only_models, per_target=per_target):
        with plain.open_task(model, X, y, init, predict, seed, tol, dtype, device) as own:
            result = plain.sweep(own, given, cv, groups, validation, score, fold_lam == "per_row", seed)
        return _checked(result, slice(None), open_ended=True, automatic=False)
    with open_task(model, X, y, weights, offset, standardize, tol, dtype, device, mesh) as task:
        plan = _read_plan(task, cv, groups, validation, score, per_target, fold_lam, seed)
        distinct, order = survey.descending(grid.automatic(task) if given is None else given)
        found, open_ended = survey.run(task, distinct, plan), True
        if given is None:
            found, open_ended = grow(task, plan, found)
            order = np.arange(len(found.points))
        refitted = found.cells.error.shape[1] - 1
        found.cells.report(lambda column: f" in fold {column}" if column < refitted else "")
        result = _wrap(task, plan, found, order)
    scored = plan.score.scored_targets if plan.score.per_target else slice(None)
    return _checked(result, scored, open_ended, automatic=given is None)


def _checked(result: Sweep, scored: Any, open_ended: bool, automatic: bool) -> Sweep:
    """The `scored` targets must have a best λ, which should lie inside the grid."""
    if result.scores.shape[1]:
        if not np.atleast_1d(np.isfinite(result.mean_score).any(axis=0))[scored].all():
            raise InputError(
                f"the score {result.score_name!r} is NaN or infinite at every lam. Use another score."
            )
        if open_ended:
            _warn_at_end(result, np.atleast_1d(result.best_lam)[scored], automatic)
    return result


def _read_plan(
    task: Task, cv: Any, groups: Any, validation: Any, score: Any, per_target: bool, fold_lam: str, seed: int
) -> survey.Plan:
    if per_target:
        task.model.require_separate_targets()
    scorer = read_score(score, task.model, task.outputs, task.placement, bool(per_target))
    read = partial(read_rows, task.model, placement=task.placement, like=task.data)
    if (held := read_validation(validation, cv, read)) is not None:
        scorer = without_constant_targets(scorer, task.data, held)
        return survey.Plan("validation", read_folds(None, task.data, groups), scorer, validation=held)
    if type(cv).__name__ == "LeaveOneOut" and groups is None:  # its pairs would take m² of memory
        cv = "loo"
    kind = cv if isinstance(cv, str) and cv in ("loo", "alo") else "folds"
    folds = read_shared_folds("loo" if kind == "alo" else cv, task.data, groups, seed)
    if kind == "folds" and scorer.name == "auc" and leaves_one_out(folds, task.used):  # one row has no AUC
        kind, folds = "loo", read_folds("loo", task.data)
    return survey.Plan(kind, folds, without_constant_targets(scorer, task.data), fold_lam == "per_row")


def grow(task: Task, plan: survey.Plan, found: survey.Survey) -> tuple[survey.Survey, bool]:
    """Extend an automatic grid. Also says whether the score was still moving at the limit on its length."""
    for growths in range(grid.MOST_GROWTHS + 1):
        mean = found.summary()[0]
        if np.isnan(mean).all(axis=0).any():
            break
        trained = np.array([np.nan if point is None else point.loss.sum() for point in found.points])
        more = grid.growth(task, found.cells.lams, 1 - mean if plan.score.maximize else mean, trained)
        if len(more) == 0:
            break
        if growths == grid.MOST_GROWTHS:
            return found, True
        found = found.joined(survey.run(task, more, plan))
    return found, False


def _wrap(task: Task, plan: survey.Plan, found: survey.Survey, order: np.ndarray) -> Sweep:
    cells, (mean, se) = found.cells, found.summary()
    mean[~cells.converged.all(axis=1)] = np.nan
    in_order = np.array_equal(order, np.arange(len(cells.lams)))

    def shaped(array: np.ndarray) -> np.ndarray:
        if not plan.score.per_target:
            array = array[..., 0]
        elif plan.score.constant is not None:
            array[..., plan.score.constant] = np.nan
        return array if in_order else array[order]

    path = make_path(task, cells.lams[order], [found.points[i] for i in order])
    return Sweep(
        model=path.template.model,
        lams=path.lams.copy(),
        score_name=plan.score.name,
        maximize=plan.score.maximize,
        scores=shaped(found.scores),
        mean_score=shaped(mean),
        score_se=shaped(se),
        train_score=shaped(found.train_score),
        solver_error=cells.error[order],
        converged=cells.converged[order],
        feature_names=task.data.feature_names,
        feature_sd=task.spread.sd,
        device=task.placement.name,
        dtype=task.placement.dtype.name,
        _fit_at=path.fit,
        _path=path.params,
    )


def _warn_at_end(result: Sweep, best: np.ndarray, automatic: bool) -> None:
    lams, remedy = result.lams, "Give lams that go further"
    if isinstance(result.model, Model) and not automatic:
        remedy = "Extend the grid, or leave it out for an automatic one"
    for end, side in ((lams.max(), "larger"), (lams.min(), "smaller")):
        count = int(np.sum(best == end))
        if count and end > 0 and lams.min() < lams.max():
            which = f" for {count} of {len(best)} targets" * (len(best) > 1)
            warn(
                f"the best lam{which}, {end:g}, is at the end of the grid, so a {side} one may be better. "
                f"{remedy}."
            )
