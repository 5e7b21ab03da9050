"""Recognize a user's loss, link and penalty by their values at fixed points, which hold no training rows.

Unlike a hash of the code, the values survive a new name or layout, and show a change to a constant elsewhere.
"""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import jax
import numpy as np

from jaxreg.design.precision import exact_arithmetic
from jaxreg.model import Model
from jaxreg.results.prediction import apply_link
from jaxreg.terms import Own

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
W_SIZES = (1e-3, -0.1, 1.0, -10.0, 1e3)
MOST_TARGETS = 16  # a fit does not keep the shape of y, so the widths up to this are tried
# Wide enough for the rounding of another device or version of JAX, also in float32.
RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 1e-5, 1e-8


def fingerprint(model: Model, shape: tuple[int, ...], parts: Iterable[str]) -> dict[str, np.ndarray | None]:
    """The values of these parts, for a w of this shape. None for one that cannot be run."""
    return {part: _PARTS[part](model, shape) for part in parts}


def changed_part(stored: dict[str, np.ndarray], model: Model, shape: tuple[int, ...]) -> str | None:
    """The name of the first part for which `model` does not give the `stored` values."""
    for part, now in fingerprint(model, shape, stored).items():
        then = stored[part]
        if now is None or now.shape != then.shape:
            return part
        if not np.allclose(now, then, RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE, equal_nan=True):
            return part
    return None


def _of_loss(model: Model, shape: tuple[int, ...]) -> np.ndarray | None:
    outputs = shape[1:]
    z, k = _points(Z, outputs), math.prod(outputs)
    # The widest y comes first, because JAX clamps an index that is past the end and raises nothing.
    for target in dict.fromkeys([(), outputs, *((width,) for width in range(MOST_TARGETS, 0, -1))]):

        def of_row(row: Any, target: tuple[int, ...] = target) -> Any:
            return model.loss(row[:k].reshape(outputs), row[k:].reshape(target))

        if (loss := _values(apply_link, of_row, np.hstack([z, _points(Y, target)]))) is not None:
            return loss
    return None


def _of_link(model: Model, shape: tuple[int, ...]) -> np.ndarray | None:
    z = _points(Z, shape[1:]).reshape(-1, *shape[1:])
    return None if model.inverse_link is None else _values(apply_link, model.inverse_link, z)


def _of_penalty(model: Model, shape: tuple[int, ...]) -> np.ndarray | None:
    """The user's terms, without their multiples, which the file holds."""
    w = np.cos(np.arange(math.prod(shape)) ** 1.5).reshape(shape)

    def at_each_size() -> list[Any]:
        with exact_arithmetic(np.dtype(np.float64)), jax.default_device("cpu"):
            return [Own(own.value)(size * w) for own in model.penalty.of_kind(Own) for size in W_SIZES]

    return _values(at_each_size)


_PARTS = {"loss": _of_loss, "link": _of_link, "penalty": _of_penalty}


def _points(values: tuple[float, ...], shape: tuple[int, ...]) -> np.ndarray:
    """A row for each value. Its further entries are the values that follow, so that they differ."""
    return np.take(values, np.add.outer(range(len(values)), range(math.prod(shape))), mode="wrap")


def _values(function: Callable[..., Any], *arguments: Any) -> np.ndarray | None:
    # It is a user's code at points that it was not written for, and no failure there may cost the fit.
    with suppress(Exception), jax.debug_nans(False), jax.debug_infs(False):
        return np.asarray(function(*arguments), np.float64).ravel()
    return None
