"""`tune`: one L2 λ for each group of features, by descent on the cross-validated loss."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

from jaxreg.errors import InputError
from jaxreg.inputs.arrays import Data, listing
from jaxreg.inputs.folds import Folds, read_folds
from jaxreg.jobs import grid, survey
from jaxreg.jobs.fold_losses import FoldLosses, with_penalties
from jaxreg.jobs.path import make_path
from jaxreg.jobs.scores import Score
from jaxreg.jobs.sharing import read_shared_folds
from jaxreg.jobs.sweep import grow
from jaxreg.jobs.task import Task, open_task
from jaxreg.model import Model
from jaxreg.results.tuning import Tuning
from jaxreg.support.frames import entry_names, require_column_order
from jaxreg.support.progress import progress

MOST_FOLDS = 200  # every evaluation refits every fold
MOST_EVALUATIONS = 100
REACH = 1e8  # how far a λ may move from its start, either way: enough to free a group or to remove it
SETTLED = 2e-3  # the descent ends once `PATIENCE` steps have added less than this share of its whole gain
PATIENCE = 3
NEARLY = 1e-2  # of the loss, or of its range over λ: how much worse than the best single λ the start may be
UNEVEN = 10  # groups whose variances differ by this factor may be better served by a start in proportion


class _Point(NamedTuple):
    lams: np.ndarray
    loss: float


def tune(
    model: Model,
    X: Any,
    y: Any,
    *,
    feature_groups: Any = None,
    cv: Any = 5,
    groups: Any = None,
    weights: Any = None,
    offset: Any = None,
    standardize: bool = False,
    seed: int = 0,
    tol: float | None = None,
    dtype: Any = None,
    device: Any = None,
    mesh: Any = None,
) -> Tuning:
    """Choose an L2 λ for each group of features, starting near the best single λ.

    feature_groups: a label for each column, or a list of lists of columns; by default each is alone.
    cv, groups, seed: the folds, as in `sweep`. Each λ multiplies the model's own penalty weights.

    The loss is not convex in the λ, so the answer is a local minimum, no worse than the single λ.
    """
    with open_task(model, X, y, weights, offset, standardize, tol, dtype, device, mesh) as task:
        if not (task.model.is_ridge and task.model.is_elastic_net):
            raise InputError(
                f"tune needs an L2 penalty and no bounds, and the model is {model!r}. Use sweep."
            )
        labels, group_of = _read_feature_groups(feature_groups, task.data)
        folds = _read_folds(cv, task.data, groups, seed)
        losses, p = FoldLosses(task, folds), np.asarray(task.model.penalty.per_feature(len(group_of)))
        score = Score("loss", model, task.outputs, task.placement)
        history: list[float] = []

        def evaluate(lams: np.ndarray) -> tuple[float, np.ndarray] | None:
            found = losses(lams[group_of] * p)
            history.append(np.nan if found is None else found[0])
            advance(1)
            return found and (found[0], np.bincount(group_of, found[1]))

        with progress("Tuning", MOST_EVALUATIONS) as advance:
            lines = [
                _along(with_penalties(task, ratios[group_of] * p), survey.Plan("folds", folds, score), ratios)
                for ratios in _proportions(task, group_of, p)
            ]
            ends = [_descend(evaluate, start) for _, start in lines]
            best, converged = min([*ends, *((lowest, True) for lowest, _ in lines)], key=lambda e: e[0].loss)
            tuned, one = with_penalties(task, best.lams[group_of] * p), np.ones(1)
            found = survey.run(tuned, one, survey.Plan("folds", read_folds(None, task.data), score))
        found.cells.report(lambda column: "", need_all=True)
        fit = make_path(tuned, one, found.points).fit(np.array(0))
    single = float(lines[0][0].lams[0]), lines[0][0].loss
    return Tuning(model, labels, group_of, best.lams, best.loss, *single, np.array(history), converged, fit)


def _read_folds(cv: Any, data: Data, groups: Any, seed: int) -> Folds:
    if cv is None or (isinstance(cv, str) and cv == "alo"):
        raise InputError(f"cv is {cv!r}, but tune needs folds to refit. Give a count, such as 5.")
    folds = read_shared_folds(cv, data, groups, seed)
    if len(folds) > MOST_FOLDS:
        raise InputError(f"cv gives {len(folds):,} folds, and the limit for tune is {MOST_FOLDS}. Use fewer.")
    return folds


def _read_feature_groups(given: Any, data: Data) -> tuple[np.ndarray, np.ndarray]:
    """The groups' labels, and each column's position among them."""
    n, names = data.X.shape[1], data.feature_names
    if given is None:
        return np.array(names or range(n)), np.arange(n)
    remedy = f"Give a label for each of the {n} columns, or lists of columns that hold each one once."
    if isinstance(given, str | dict | set) or not np.iterable(given):
        raise InputError(f"feature_groups is {given!r:.60}. {remedy}")
    require_column_order(entry_names(given), names, "group")
    given = list(given)
    if given and all(np.ndim(members) == 1 and len(members) for members in given):
        columns = [names.index(j) if names and j in names else j for members in given for j in members]
        if len(columns) != n or set(columns) != set(range(n)):
            raise InputError(f"feature_groups lists the columns {listing(columns)}. {remedy}")
        numbers = np.repeat(np.arange(len(given)), [len(members) for members in given])
        return np.arange(len(given)), numbers[np.argsort(columns)]
    if len(given) != n or not all(np.isscalar(label) and label == label for label in given):
        raise InputError(f"feature_groups has {len(given)} entries, or a missing one. {remedy}")
    return np.unique(given, return_inverse=True)


def _proportions(task: Task, group_of: np.ndarray, p: np.ndarray) -> list[np.ndarray]:
    """Equal λ; and λ that follow the groups' variances, since the loss is flat in one far off that scale."""
    equal, sd = np.ones(group_of.max() + 1), task.spread.sd
    counted = (sd > 0) & (p > 0)
    if task.standardize or not counted.any():
        return [equal]
    logs = np.log(sd[counted] ** 2 / p[counted])
    typical = np.nan_to_num(
        np.bincount(group_of[counted], logs - logs.mean(), len(equal))
        / np.bincount(group_of[counted], None, len(equal))
    )
    return [equal, np.exp(typical)] if np.ptp(typical) > np.log(UNEVEN) else [equal]


def _along(task: Task, plan: survey.Plan, ratios: np.ndarray) -> tuple[_Point, _Point]:
    """The multiple of `ratios` that `sweep` would choose, and one nearly as good to descend from.

    The best may lie on the plateau of very small or very large λ, where every derivative vanishes.
    """
    found, _ = grow(task, plan, survey.run(task, grid.automatic(task), plan))
    cells, mean = found.cells, found.summary()[0][:, 0]
    usable = cells.converged.all(axis=1)
    if not usable.any():
        cells.report(lambda column: f" in fold {column}" * (column < len(plan.folds)))
    lams, mean = cells.lams[usable & np.isfinite(mean)], mean[usable & np.isfinite(mean)]
    if len(mean) == 0:
        raise InputError("the held-out loss is not finite at any lam. Check the loss, and X for outliers.")
    near = mean <= mean.min() + NEARLY * min(np.ptp(mean), np.abs(mean.min()) or np.inf)
    best, start = (
        _Point(lams[i] * ratios, float(mean[i]))
        for i in (mean.argmin(), np.where(near, mean, -np.inf).argmax())
    )
    return best, start


def _descend(evaluate: Callable, start: _Point) -> tuple[_Point, bool]:
    """L-BFGS in log λ. Returns the best point met, and whether the loss had stopped falling."""
    first = evaluate(start.lams)
    if first is None or not first[1].any():
        return start, first is not None
    best, gains = start, [0.0]
    unit = np.abs(first[1]).max()  # so that the first step changes the steepest λ by a factor of e

    def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best
        found = evaluate(start.lams * np.exp(x)) if x.any() else first
        if found is None:
            return 1.0, np.zeros_like(x)  # worse than the start, so the line search backs away
        if found[0] < best.loss:
            best = _Point(start.lams * np.exp(x), found[0])
        return (found[0] - first[0]) / unit, found[1] / unit

    def settled() -> bool:
        return len(gains) > PATIENCE and gains[-1] - gains[-1 - PATIENCE] <= SETTLED * gains[-1]

    def after_step(_: np.ndarray) -> None:
        gains.append(start.loss - best.loss)
        if settled():
            raise StopIteration

    result = minimize(
        objective,
        np.zeros(len(start.lams)),
        jac=True,
        method="L-BFGS-B",
        bounds=[(-np.log(REACH), np.log(REACH))] * len(start.lams),
        callback=after_step,
        options={"maxfun": MOST_EVALUATIONS, "maxls": 8, "maxcor": 30, "gtol": 1e-4},
    )
    return best, settled() or result.nfev < MOST_EVALUATIONS
