"""Collect the answers on all rows, in the caller's units, and make a `Fit` from any of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg.design.blocks import padded
from jaxreg.design.compiling import compiled
from jaxreg.design.passes import filled
from jaxreg.errors import ConvergenceError, InputError
from jaxreg.inputs.snapshot import original
from jaxreg.jobs.cells import Answer, Cells
from jaxreg.jobs.held_out import mean_terms
from jaxreg.jobs.inference import Inferrer, as_returned
from jaxreg.jobs.scores import Score
from jaxreg.jobs.task import Task
from jaxreg.model import Params
from jaxreg.penalties import Penalty
from jaxreg.results.fit import Fit
from jaxreg.solvers.columns import penalty_matrix
from jaxreg.terms import Own

EAGER_ENTRIES = 2**22  # a larger path over several targets is computed only when asked for


class Point(NamedTuple):
    """One λ on all rows. `params(targets)` has w of shape (k, n) and b of shape (k,)."""

    params: Callable[[Any], Params]
    loss: np.ndarray  # the mean loss: for each target of `linear`, and otherwise one number
    error: float = np.inf
    penalty: np.ndarray | None = None  # like `loss`, where a user's function may later give another value


def is_lazy(task: Task, count: int) -> bool:
    several = (
        task.model.family.is_quadratic
        and task.model.is_elastic_net
        and not task.model.penalty.of_kind(Own)
        and len(task.shift) > 1
    )
    return (
        several
        and not task.placement.is_shared
        and count * len(task.shift) * task.data.X.shape[1] > EAGER_ENTRIES
    )


def points(task: Task, answer: Answer, losses: np.ndarray | None = None) -> dict[int, Point]:
    """An answer's points, by their position in the grid. `losses` are its mean losses, if known."""
    if losses is None:
        score, squares = Score("loss", task.model, task.outputs, task.placement), answer.squares
        if squares is None or np.isnan(squares).any():
            losses = mean_terms(score, answer.predictor, task.data.y, answer.test)
        else:
            losses = squares / answer.test.sum()
        losses = losses / 2 if score.of_squares else losses
    piece, shift, penalties = answer.piece, task.shift, [None] * len(losses)
    if is_lazy(task, len(piece.at)):
        # Without its rows, which the result must not keep alive.
        piece = replace(piece, rows=replace(piece.rows, X=None), leave_one_out=None)
        sources = [partial(_computed, piece, i, shift) for i in answer.index]
    else:
        w, b = piece.params(answer.index)
        w = w if task.model.bounds is None else w.clip(*task.model.bounds)  # float32 rounds a bound
        sources = [partial(_selected, Params(*pair)) for pair in zip(w, b + shift, strict=True)]
        if task.model.penalty.of_kind(Own):
            penalties = list(_own_values(task, w * (task.spread.sd if task.standardize else 1)))
    each = zip(answer.at, sources, losses, penalties, strict=True)
    return {int(at): Point(source, loss, penalty=penalty) for at, source, loss, penalty in each}


def _own_values(task: Task, w: np.ndarray) -> np.ndarray:
    """For w (L, k, n): the penalty of each target if they are separate, and otherwise of all."""
    (L, k, n), penalty = w.shape, task.model.penalty
    rows = filled(w.mT.reshape(L, n, *task.outputs).astype(task.placement.dtype), padded(L, 128))
    if not (task.model.separates_targets and k > 1):
        return np.asarray(_values(penalty, rows), float)[:L, None]
    parts = (
        np.vecdot(
            w @ penalty_matrix(task.model, n) if penalty.functions else w * penalty.multipliers(n)[0], w
        )
        / 2
    )
    parts += np.abs(w) @ penalty.multipliers(n)[1]
    return (
        parts + (np.asarray(_values(penalty, rows), float)[:L, None] - parts.sum(axis=1, keepdims=True)) / k
    )


@compiled(0)
def _values(penalty: Penalty, w: Array) -> Array:
    """Rounding may leave an answer just outside a constraint."""
    values, inside = jax.vmap(jax.vmap(penalty))(jnp.stack([w, w * (1 - 64 * jnp.finfo(w.dtype).eps)]))
    return jnp.where(jnp.isposinf(values), inside, values)


def _computed(piece: Any, i: int, shift: np.ndarray, targets: Any) -> Params:
    w, b = piece.params(np.array([i]), targets)
    return Params(w[0], b[0] + shift[targets])


def _selected(params: Params, targets: Any) -> Params:
    return Params(params.w[targets], params.b[targets])


def add_offset_rounding(task: Task, cells: Cells, found: dict[int, Point]) -> None:
    """b is returned for uncentred columns, so a column's offset costs it digits. Count those in the error."""
    sd, centre, eps = task.spread.sd, np.abs(task.rows.centre), np.finfo(float).eps / 2
    if eps * np.linalg.norm(centre[sd > 0] / sd[sd > 0]) < task.tol / 100:
        return
    for at, point in found.items():
        w, b = point.params(slice(None))
        size = np.hypot(np.linalg.norm(w * sd, axis=1), b + w @ (task.rows.centre + task.spread.mean))
        unit = 1.0 if not task.model.family.of_residuals else np.std(task.targets[task.used], axis=0)
        cells.error[at, -1] += np.nan_to_num(eps * (np.abs(w) @ centre) / np.maximum(size, unit)).max()


@dataclass(frozen=True)
class Path:
    """The points of a job, in the caller's order of λ. A λ that failed has None."""

    template: Fit  # everything that the fits share
    lams: np.ndarray
    points: list[Point | None]
    outputs: tuple[int, ...]
    total: float  # the sum of the rows' weights
    infer: Inferrer | None = None
    couples_targets: bool = False

    def params(self) -> Params:
        sd = self.template.feature_sd
        assert sd is not None
        w, b = (np.full((len(self.lams), *shape, *self.outputs), np.nan) for shape in (sd.shape, ()))
        for i, point in enumerate(self.points):
            if point is not None:
                found = point.params(slice(None))
                w[i], b[i] = found.w.T.reshape(w.shape[1:]), found.b.reshape(self.outputs)
        return Params(w, b)

    def fit(self, index: np.ndarray) -> Fit:
        """At one position in `lams`, or at one for each target."""
        template, k = self.template, self.outputs[0] if self.outputs else 1
        if index.ndim and (not template.model.family.is_quadratic or index.shape != self.outputs):
            raise InputError("lam has several values. That needs the linear model, and one for each target.")
        if index.ndim and self.couples_targets:
            template.model.require_separate_targets()
        sd = template.feature_sd
        assert sd is not None
        w, b, cost, error = np.empty((k, len(sd))), np.empty(k), 0.0, 0.0
        for i in np.unique(index):
            point, targets = self.points[i], np.flatnonzero(index == i) if index.ndim else slice(None)
            if point is None:
                raise ConvergenceError(
                    f"the fit at lam={self.lams[i]:g} did not converge. Choose another lam."
                )
            w[targets], b[targets] = point.params(targets)
            if point.penalty is None:
                penalty = template.model.penalty((w[targets] * (sd if template.standardize else 1)).T)
            else:
                penalty = point.penalty[targets].sum() if self.lams[i] else 0
            cost += point.loss[targets].sum() + self.lams[i] * penalty / self.total
            error = max(error, point.error)
        params = as_returned(Params(w, b), self.outputs)
        lam = self.lams[index] if index.ndim else float(self.lams[index])
        fit = replace(template, params=params, lam=lam, cost=float(cost), solver_error=float(error))
        if self.infer is None:
            return fit
        return replace(fit, _infer=partial(self.infer, Params(w, b), np.copy(lam)))  # copies the caller lacks

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the parameters, and nothing from which the rows could be had."""
        held = [p and p._replace(params=partial(_selected, p.params(slice(None)))) for p in self.points]
        return {**self.__dict__, "points": held, "infer": None}


def make_path(task: Task, lams: np.ndarray, found: list[Point | None]) -> Path:
    data = task.data
    template = Fit(
        model=original(task.model),
        params=Params(None, None),
        lam=np.nan,
        cost=np.nan,
        solver_error=np.nan,
        rows=int(task.used.sum()),
        standardize=task.standardize,
        feature_names=data.feature_names,
        classes=data.classes,
        target_names=data.target_names,
        device=task.placement.name,
        dtype=task.placement.dtype.name,
        feature_sd=task.spread.sd,
        needs_offset=data.offset is not None,
    )
    # What is put off until it is asked for might be asked for by one process alone, and wait for the others.
    infer = None if task.placement.is_shared else Inferrer.of(task)
    return Path(
        template,
        lams,
        found,
        task.outputs,
        float(data.weights.sum()),
        infer,
        not task.model.separates_targets,
    )
