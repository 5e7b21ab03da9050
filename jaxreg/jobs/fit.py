"""`fit`: a sweep of one λ, with no folds."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxreg.errors import InputError
from jaxreg.inputs.arrays import read_nonnegative
from jaxreg.inputs.folds import read_folds
from jaxreg.jobs import survey
from jaxreg.jobs.path import make_path
from jaxreg.jobs.plain_or_model import is_plain
from jaxreg.jobs.scores import Score
from jaxreg.jobs.task import open_task
from jaxreg.model import Model
from jaxreg.results.fit import Fit
from jaxreg.support.frames import column_labels, entry_names, require_column_order
lazy from jaxreg.jobs import plain


def fit(
    model: Model | Callable[..., Any],
    X: Any,
    y: Any,
    lam: Any = 1.0,
    *,
    init: Any = None,
    predict: Callable[[Any, Any], Any] | None = None,
    weights: Any = None,
    offset: Any = None,
    standardize: bool = False,
    tol: float | None = None,
    dtype: Any = None,
    device: Any = None,
    mesh: Any = None,
) -> Fit:
    """The minimizer of the model's cost J at `lam`, with its measured error.

    For `linear` with several targets, `lam` may have one value for each. `standardize` penalizes each
    weight as if its column had unit deviation; parameters are always in the caller's units. `offset` is
    added to each row's z. Raises `ConvergenceError` where there is no minimizer, or none is found within
    `tol` (by default 1e-6).

    `model` may be any smooth pure function `(params, X, y, lam) -> J`, with its first parameters as `init`.
    `predict`, a function of `(params, X)`, then gives the fit its predictions.
    """
    wanted = read_nonnegative(lam, "lam")
    if is_plain(model, init, predict, weights=weights, offset=offset, standardize=standardize, mesh=mesh):
        with plain.open_task(model, X, y, init, predict, 0, tol, dtype, device) as own:
            return plain.fit(own, wanted)
    require_column_order(entry_names(lam), column_labels(y), "lam", "y")
    with open_task(model, X, y, weights, offset, standardize, tol, dtype, device, mesh) as task:
        assert isinstance(model, Model)
        if wanted.ndim and (not model.family.is_quadratic or wanted.shape != task.outputs):
            raise InputError(
                f"lam has {wanted.size} values. Give one number, or for linear one for each column of y; "
                "to try several, use sweep."
            )
        if wanted.ndim:
            task.model.require_separate_targets()
        lams, index = survey.descending(wanted)
        score = Score("loss", model, task.outputs, task.placement, per_target=model.family.is_quadratic)
        found = survey.run(task, lams, survey.Plan("folds", read_folds(None, task.data), score))
        found.cells.report(lambda column: "", need_all=True)
        return make_path(task, lams, found.points).fit(np.asarray(index))
