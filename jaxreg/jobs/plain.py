"""`fit` and `sweep` for a plain function: any smooth `(params, X, y, lam) -> J`, over any pytree."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from jaxreg.design.placement import Placement, placed
from jaxreg.design.threads import in_threads
from jaxreg.errors import InputError
from jaxreg.inputs.arrays import Data, read_count
from jaxreg.inputs.folds import Folds, mean_and_error
from jaxreg.jobs.cells import Cells
from jaxreg.jobs.plain_function import Current, checked, current, largest_array, read_cost
from jaxreg.jobs.survey import descending
from jaxreg.jobs.task import read_tol
from jaxreg.jobs.train_rows import read_rows, split, validation_rows
from jaxreg.jobs.train_scores import read_held_out
from jaxreg.results.fit import Fit
from jaxreg.results.plain import PlainFit, PlainPath, PlainSweep
from jaxreg.results.run import Run
from jaxreg.results.sweep import Sweep
from jaxreg.solvers.certificate import is_converged
from jaxreg.solvers.plain import path
from jaxreg.solvers.plain.control import FromPython
from jaxreg.solvers.plain.cost import Cost, Layout, values, values_and_gradients
from jaxreg.solvers.plain.kinks import at_a_kink
from jaxreg.support.progress import progress
from jaxreg.support.ties import can_tie, nudge
from jaxreg.training.entries import HeldOut
from jaxreg.training.layouts import rows_of
from jaxreg.training.starts import read_pytree, takes_a_key


@dataclass(frozen=True)
class PlainTask:
    model: Callable
    predict: Callable | None
    function: Current
    data: Data
    layout: Layout
    init: np.ndarray
    placement: Placement
    tol: float
    control: FromPython

    def cost(self, rows: Data, count: int) -> Cost:
        """On these rows, for `count` λ."""
        width = path.width(count, len(self.init), largest_array(self.function.program))
        return Cost(self.function, self.layout, width, tuple(map(self.placement.put, (rows.X, rows.y))))


@contextmanager
def open_task(
    model: Any, X: Any, y: Any, init: Any, predict: Any, seed: Any, tol: Any, dtype: Any, device: Any
) -> Iterator[PlainTask]:
    """Check the arguments, and hold the job's numerical settings until the block ends."""
    cost, data = read_cost(model), read_rows(model, X, y, None, None)
    with placed(X, device, dtype) as placement, np.errstate(all="ignore"):
        if placement.is_shared:
            raise InputError(
                "a plain function runs in one process. Give an X on this process's devices only."
            )
        if takes_a_key(init):
            init = init(jax.random.key(read_count(seed, "seed", 0)))
        params = jax.tree.map(
            placement.cast, read_pytree(init.params if isinstance(init, Fit | Run) else init)
        )
        layout, data = Layout.of(params), replace(data, X=placement.cast(data.X))
        if not len(flat := layout.flat(params)):
            raise InputError("init holds only empty arrays. Give it at least one number.")
        function = current(cost, params, data.X, placement.cast(data.y), placement.cast(0.0))
        # A start such as all zeros may be the very point at which autodiff is wrong.
        flat = flat + np.asarray(nudge(flat, np.abs(flat).max()))
        control = FromPython()
        try:
            yield PlainTask(
                model, predict, function, data, layout, flat, placement, read_tol(tol, placement), control
            )
        finally:
            control.cancelled.set()


def fit(task: PlainTask, lam: np.ndarray) -> Fit:
    if lam.ndim:
        raise InputError(f"lam has {lam.size} values. Give one number; to try several, use sweep.")
    _current_predict(task)
    found = _follow(task, task.data, lam[None], lambda count: None)
    cells = _cells(task, lam[None], [found])
    cells.report(lambda column: "", need_all=True)
    return _kept(task, lam[None], found, cells.converged[:, 0]).fit(np.asarray(0))


def sweep(
    task: PlainTask, given: Any, cv: Any, groups: Any, validation: Any, score: Any, per_row: bool, seed: int
) -> Sweep:
    if given is None:
        raise InputError(
            "a plain function has no automatic grid, since only it knows what lam does. "
            "Give lams, such as np.logspace(-3, 3, 100)."
        )
    (lams, order), placement = descending(given), task.placement
    data, folds = split(task.data, cv, groups, seed)
    held = validation_rows(task.model, validation, data, cv)
    scoring = task.model, data, placement, task.layout.tree(task.init[None])
    predict = _current_predict(task)
    trained = read_held_out(*scoring, Folds(0, folds.make), data, score, predict)
    tested = read_held_out(*scoring, folds, held, score, predict) if folds or held else None
    assert trained is not None

    def solve(fold: int) -> tuple[path.Path, np.ndarray]:
        """The last is all rows. A fold knows nothing of them, so they cannot choose its local minimum."""
        if fold == len(folds):
            found = _follow(task, data, lams, advance)
            return found, _scores(task, trained, 0, data, found)
        assert tested is not None
        train, test = folds[fold]
        found = _follow(task, rows_of(data, train), lams * (train.mean() if per_row else 1), advance)
        scored = _scores(task, tested, fold, rows_of(data, test), found)
        return found._replace(theta=found.theta[:, :0].copy()), scored

    with progress("Fitting", len(lams) * (len(folds) + 1)) as advance:
        work = data.X.size * len(lams)
        paths, scored = zip(*in_threads(solve, range(len(folds) + 1), placement, work), strict=True)
    cells = _cells(task, lams, paths)
    cells.report(lambda column: f" in fold {column}" if column < len(folds) else "")

    scores = np.reshape(scored[:-1], (len(folds), len(lams))).T
    mean = se = np.full((len(lams), 1), np.nan)
    if tested is not None:
        if held is not None:
            scores = _scores(task, tested, 0, held, paths[-1])[:, None]
        mean, se = mean_and_error(scores[..., None], tested.weights, tested.repeats)
    in_order = path.Path(*(column[order] for column in paths[-1]))
    kept = _kept(task, lams[order], in_order, cells.converged[order, -1])
    return PlainSweep(
        model=task.model,
        lams=lams[order],
        score_name=trained.name,
        maximize=trained.maximize,
        scores=scores[order],
        mean_score=np.where(cells.converged.all(axis=1), mean[:, 0], np.nan)[order],
        score_se=se[order, 0],
        train_score=scored[-1][order],
        solver_error=cells.error[order],
        converged=cells.converged[order],
        feature_names=data.feature_names,
        feature_sd=None,
        device=placement.name,
        dtype=placement.dtype.name,
        _fit_at=kept.fit,
        _path=kept.params,
    )


def _follow(task: PlainTask, rows: Data, lams: np.ndarray, advance: Callable[[float], None]) -> path.Path:
    cost, control, lams = task.cost(rows, len(lams)), task.control, task.placement.cast(lams)

    def solved(found: path.Path, new: np.ndarray) -> None:
        advance(len(new))
        failed = new[~is_converged(found.error[new], found.settled[new], task.tol)]
        if not len(failed):
            return
        at = np.resize(failed, cost.width)
        if not np.isfinite(found.value).any():
            start = np.tile(task.init, (len(at), 1, 1))
            value, gradient = jax.device_get(control.run(values_and_gradients, cost, start, lams[at]))
            if not np.isfinite(value[0] + gradient[0]).all():
                raise InputError(
                    f"at init and lam={lams[at[0]]:g}, the function's "
                    f"{'gradient' if np.isfinite(value[0]) else 'value'} is not finite. "
                    "Give an init at which it is."
                )
        if can_tie(task.function.program):
            for lam in lams[at][at_a_kink(control, cost, found.theta[at, None], lams[at])][:1]:
                raise InputError(
                    f"at lam={lam:g} the function is not smooth: its gradient jumps where the descent ends, "
                    "as at abs, max, relu or a norm of 0. Use train, or smooth it over a small width h, with "
                    "sqrt(e**2 + h**2) for abs(e) and h * softplus(e / h) for max(e, 0)."
                )

    return path.follow(control, cost, lams, task.init, task.tol, solved)


def _current_predict(task: PlainTask) -> Current | None:
    if task.predict is None:
        return None
    if not callable(task.predict):
        raise InputError(f"predict is {task.predict!r:.60}. Give a function of (params, X).")
    params = task.layout.tree(task.init)
    return current(checked(task.predict, "predict"), params, task.data.X, with_gradient=False)


def _scores(task: PlainTask, held_out: HeldOut, fold: int, rows: Data, found: path.Path) -> np.ndarray:
    """NaN where there is no answer."""
    good = np.flatnonzero(is_converged(found.error, found.settled, task.tol))
    scores = np.full(len(found.theta), np.nan)
    if held_out.score is not None:
        scores[good] = held_out.score(fold, task.layout.tree(found.theta[good]))
        return scores
    cost = task.cost(rows, len(scores))
    for at in (np.resize(good[i : i + cost.width], cost.width) for i in range(0, len(good), cost.width)):
        scores[at] = task.control.run(values, cost, found.theta[at, None], np.zeros(len(at), task.init.dtype))
    return scores


def _cells(task: Any, lams: np.ndarray, paths: Any) -> Cells:
    error, settled = (np.stack([getattr(found, name) for found in paths], 1) for name in ("error", "settled"))
    cells = Cells(task, lams, error, settled)
    for i, column in np.argwhere(~cells.converged).tolist():
        reached = "the cost is flat or still falling"
        if paths[column].saddle[i]:
            reached = "the descent ended at a saddle"
        elif np.isfinite(error[i, column]):
            reached = f"the error is about {error[i, column]:.1g}"
        cells.causes[lams[i], column] = (
            f"no minimizer was found to tol={task.tol:g} ({reached}). Use a larger lam, and penalize any "
            "parameter that can grow without bound. If the function is not smooth, use train."
        )
    return cells


def _kept(task: PlainTask, lams: np.ndarray, found: path.Path, converged: np.ndarray) -> PlainPath:
    template = PlainFit(
        model=task.model,
        params=None,
        lam=None,
        cost=np.nan,
        solver_error=np.inf,
        rows=len(task.data.X),
        standardize=False,
        feature_names=task.data.feature_names,
        device=task.placement.name,
        dtype=task.placement.dtype.name,
        predictor=task.predict,
        row_shape=task.data.X.shape[1:],
    )
    params = task.layout.tree(np.where(converged[:, None], found.theta, np.nan))
    return PlainPath(template, lams, params, found.value, np.where(converged, found.error, np.inf))
