"""The rows that `train` and plain functions are given, and those that are held out."""

import inspect
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from jaxreg.errors import InputError
from jaxreg.inputs.arrays import Data, labels_of, read_data, read_used_rows, with_targets
from jaxreg.inputs.folds import Folds, read_folds, read_validation
from jaxreg.model import Model
from jaxreg.support.frames import require_same_order
from jaxreg.training.layouts import rows_of
from jaxreg.training.objectives import takes_key


def read_rows(model: Any, X: Any, y: Any, weights: Any, offset: Any, like: Data | None = None) -> Data:
    """A plain function gets whole numbers in y as such: it may index by them."""
    built = model if isinstance(model, Model) else None
    require_function(model, "model", weights, None)
    if built is None and getattr(X, "ndim", 2) not in (0, 2):  # a row may be an image, or one number
        require_same_order(**(labels := labels_of(X, y, weights, offset)))
        data = with_targets(None, read_used_rows(X, "X", None, weights), None, y, weights, offset, like)
        data = replace(data, row_labels=labels)
    else:
        data = read_data(built, X, y, weights, offset, like=like, in_place=built is not None)
    if like is not None and data.X.shape[1:] != like.X.shape[1:]:
        raise InputError(
            f"the validation X has shape {data.X.shape}, and X has {like.X.shape}. Give rows of one shape."
        )
    if built is None and np.asarray(y).dtype.kind in "iu" and np.abs(data.y).max() < 2**31:
        data = replace(data, y=data.y.astype(int))
    return data


def split(data: Data, cv: Any, groups: Any, seed: int) -> tuple[Data, Folds]:
    """The rows of positive weight, and their folds."""
    if isinstance(cv, str) and cv != "loo":
        raise InputError(f"cv is {cv!r}. Give this job a count, fold numbers, a splitter, pairs or 'loo'.")
    folds, used = read_folds(cv, data, groups, seed), data.weights > 0
    return rows_of(data, used), Folds(len(folds), lambda i: (folds[i][0][used], folds[i][1][used]))


def validation_rows(model: Any, validation: Any, data: Data, cv: Any) -> Data | None:
    held_out = read_validation(validation, cv, partial(read_rows, model, like=data))
    return None if held_out is None else rows_of(held_out, held_out.weights > 0)


def require_function(function: Any, what: str, weights: Any, offset: Any) -> None:
    """That it takes the parameters, these rows and λ."""
    keywords = [name for name, value in [("weights", weights), ("offset", offset)] if value is not None]
    keywords += ["key"] * takes_key(function)
    try:
        inspect.signature(function).bind(None, None, None, None, **dict.fromkeys(keywords))
    except TypeError as error:
        form = ", ".join(["params, X, y, lam", *keywords])
        model = "a model such as jaxreg.linear() or jaxreg.Model(loss), or " * (what == "model")
        raise InputError(f"{what} cannot be called ({error}). Give {model}a function of ({form}).") from None
