"""Recognize a user's loss and link by their values at fixed points, which hold nothing of the training rows.

Unlike a hash of the code, the values survive a new name or layout, and show a change to a constant elsewhere.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import jax
import numpy as np

from jaxreg.model import Model
from jaxreg.results.prediction import apply_link

# Model files hold the values at these points, so changing them takes a new format. They have both signs and
# many sizes, to pass a threshold in any units, and y has the labels of classes, counts and shares.
Z = (
    0.3,
    -0.7,
    1.9,
    0.6,
    -2.3,
    4.1,
    0.02,
    -0.004,
    2.7,
    -11.0,
    23.0,
    0.9,
    170.0,
    -310.0,
    6100.0,
    -9e4,
    2e6,
    1.3,
)
Y = (1.0, 0.0, 0.0, 2.0, 1.0, 3.0, 0.0, 1.0, -1.0, 1.0, 0.4, 0.8, 12.0, 0.0, 250.0, 7.0, 1.0, 5e4)
MOST_TARGETS = 16  # a fit does not keep the shape of y, so the widths up to this are tried
# Wide enough for the rounding of another device or version of JAX, also in float32.
RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 1e-5, 1e-8


def fingerprint(model: Model, outputs: tuple[int, ...]) -> dict[str, np.ndarray | None]:
    """The values of the loss and the link, for a z of shape `outputs`. None for one that cannot be run."""
    z, k = _points(Z, outputs), math.prod(outputs)
    loss = None
    # The widest y comes first, because JAX clamps an index that is past the end and raises nothing.
    for shape in dict.fromkeys([(), outputs, *((width,) for width in range(MOST_TARGETS, 0, -1))]):

        def of_row(row: Any, shape: tuple[int, ...] = shape) -> Any:
            return model.loss(row[:k].reshape(outputs), row[k:].reshape(shape))

        if (loss := _values(of_row, np.hstack([z, _points(Y, shape)]))) is not None:
            break
    link = None if model.inverse_link is None else _values(model.inverse_link, z.reshape(-1, *outputs))
    return {"loss": loss, "link": link}


def changed_part(stored: dict[str, np.ndarray], model: Model, outputs: tuple[int, ...]) -> str | None:
    """The name of the first part for which `model` does not give the `stored` values."""
    given = fingerprint(model, outputs) if stored else {}
    for part, then in stored.items():
        now = given[part]
        if now is None or now.shape != then.shape:
            return part
        if not np.allclose(now, then, RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE, equal_nan=True):
            return part
    return None


def _points(values: tuple[float, ...], shape: tuple[int, ...]) -> np.ndarray:
    """A row for each value. Its further entries are the values that follow, so that they differ."""
    return np.take(values, np.add.outer(range(len(values)), range(math.prod(shape))), mode="wrap")


def _values(function: Callable[..., Any], rows: np.ndarray) -> np.ndarray | None:
    # It is a user's code at points that it was not written for, and no failure there may cost the fit.
    with suppress(Exception), jax.debug_nans(False), jax.debug_infs(False):
        return np.asarray(apply_link(function, rows), np.float64).ravel()
    return None
