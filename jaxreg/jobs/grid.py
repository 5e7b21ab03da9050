"""The automatic grid of λ, and its growth towards a best value that lies beyond it."""

import numpy as np

from jaxreg.jobs.task import Task
from jaxreg.solvers import null_model
from jaxreg.solvers.columns import regularizer_of, varying
from jaxreg.solvers.principal_axes import principal_axes

COUNT = 100
GROWTH, MOST_GROWTHS = 24, 8  # values added at a time, and how often
STILL = 1e-4  # a score that changes by less than this share over a decade of λ has stopped moving
DEPTH, WIDE_DEPTH = 1e-4, 1e-2  # of an L1 grid; wide data is nearly interpolated by then


def automatic(task: Task) -> np.ndarray:
    """Descending λ that span everything from no fit to a nearly unpenalized one."""
    return _for_ridge(task) if task.model.penalty.is_smooth else _for_lasso(task)


def _for_lasso(task: Task) -> np.ndarray:
    """Down from the smallest λ that zeroes every penalized weight, raised just clear of rounding."""
    top, regularizer = (
        null_model.largest_lam(task.whole, task.spread),
        regularizer_of(task.whole, task.spread),
    )
    if regularizer.own is not None and np.isnan(top):
        return _for_ridge(task)
    top = top * (1 + task.placement.eps**0.5) if 0 < top < np.inf else 1.0
    bottom = top * (WIDE_DEPTH if task.data.X.shape[1] > task.used.sum() else DEPTH)
    # A column far smaller than the rest enters far later, and a ridge term may still hold every weight down.
    others = (0 if regularizer.radius is None else regularizer.radius) + (regularizer.own is not None)
    reach = _sizes(task, regularizer.lasso + others * regularizer.unit, 1)
    bottom *= min(1, 10 * reach.min() / reach.max())
    if regularizer.ridge.any() or regularizer.functions:
        bottom = min(bottom, 100 * _for_ridge(task)[-1])
    return np.geomspace(top, bottom, COUNT)


def _for_ridge(task: Task) -> np.ndarray:
    """From where the penalty leaves 1% of the fit, down to where it is 1e-4 of the weakest column's pull.

    A user's penalty that is not quadratic is taken for `l2()`, and the grid grows from there.
    """
    (m, n), model, regularizer = task.data.X.shape, task.model, regularizer_of(task.whole, task.spread)
    share = task.data.weights / task.data.weights.sum()
    curvature = task.spread.total * model.family.typical_curvature(task.targets, share, model.intercept)
    own = sum(term.scale for term in model.penalty.functions) * regularizer.unit**2
    pull, most = curvature * _sizes(task, regularizer.ridge + own, 2), np.inf
    if model.penalty.functions and model.penalty.is_quadratic:
        axes = principal_axes(task.whole, task.spread)
        sizes = curvature * axes.sizes(_column_sizes(task)) ** 2
        if (counts := (axes.penalty > 0) & (sizes > 0)).any():
            pull = sizes[counts] / axes.penalty[counts]
            most = max(
                task.tol / 100 * np.median(sizes[counts]) / axes.doubt, 100 * pull.min()
            )  # or rounding
    # With more columns than rows, their pull is gathered into m directions.
    return np.geomspace(min(100 * pull.sum(), most), 1e-4 * np.sort(pull)[: max(1, n // m)].sum(), COUNT)


def _sizes(task: Task, penalty: np.ndarray, power: int) -> np.ndarray:
    """Each penalized column's size to the `power`, over its penalty."""
    size = _column_sizes(task)
    penalized = varying(task.whole, task.spread) & (penalty > 0) & (size > 0)
    return size[penalized] ** power / penalty[penalized] if penalized.any() else np.ones(1)


def _column_sizes(task: Task) -> np.ndarray:
    return task.spread.sd if task.model.intercept else np.hypot(task.spread.sd, task.spread.mean)


def growth(task: Task, lams: np.ndarray, loss: np.ndarray, trained: np.ndarray) -> np.ndarray:
    """Further λ, descending, past each end that is best while the score still moves.

    `lams` descends, and `loss` is (L, targets), with 0 as its best possible value where it has one.
    `trained` (L,) is the training loss: while it falls ever faster, the fit has hardly begun.
    For a built-in prox, the grid already starts where every weight is zero.
    """
    ratio = lams[0] / lams[1]
    decade = min(len(lams) - 1, max(1, round(np.log(10) / np.log(ratio))))
    best = np.where(np.isnan(loss), np.inf, loss).argmin(axis=0)
    # Separable classes improve for ever, by ever less; least squares is cheap to follow to the last digit.
    floor = (1e-14 if task.model.family.is_quadratic else STILL) * (np.nanmax(loss, 0) - np.nanmin(loss, 0))

    def wanted(end: int, inside: int) -> bool:
        moving = np.abs(loss[end] - loss[inside]) > STILL * np.abs(loss[end]) + floor
        return bool((moving & (best == end)).any())

    steps = ratio ** np.arange(1, GROWTH + 1)
    may_rise = task.model.penalty.is_smooth or task.model.penalty.functions
    above = lams[0] * steps[::-1] if wanted(0, decade) and may_rise else []
    unbegun = trained[-1 - decade] - trained[-1] > 2 * (trained[0] - trained[-1 - decade]) + 1e-14 * abs(
        trained[0]
    )
    return np.r_[above, lams[-1] / steps if unbegun or wanted(len(lams) - 1, -1 - decade) else []]
