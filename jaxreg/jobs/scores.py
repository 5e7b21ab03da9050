"""Scores of predictions on held-out rows."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxreg.design.placement import Placement
from jaxreg.design.pointwise import per_row
from jaxreg.errors import InputError, warn
from jaxreg.inputs.arrays import Data, listing
from jaxreg.model import Model
from jaxreg.results.prediction import margin

NAMES = ("loss", "mse", "mae", "r2", "accuracy", "auc")


@partial(
    jax.tree_util.register_dataclass,
    data_fields=["model"],
    meta_fields=["name", "outputs"],
    drop_fields=["placement", "per_target", "function", "constant"],
)
@dataclass(frozen=True)
class Score:
    """Scores z of shape (rows, cells, k). A result has a last axis of targets, of length 1 unless `linear`.

    An additive score is a weighted mean of `terms`, passed through `finish`; any other uses `whole`.
    A compiled pass gets only the fields that `terms` needs.
    """

    name: str
    model: Model
    outputs: tuple[int, ...]
    placement: Placement | None = None
    per_target: bool = False
    function: Callable | None = None
    constant: np.ndarray | None = None  # marks the targets that have no R², if there are any

    @property
    def scored_targets(self) -> Any:
        return slice(None) if self.constant is None else ~self.constant

    @property
    def maximize(self) -> bool:
        return self.function is None and self.name in ("r2", "accuracy", "auc")

    @property
    def additive(self) -> bool:
        return self.function is None and self.name != "auc"

    @property
    def of_squares(self) -> bool:
        """Whether the terms are just (z − y)²."""
        return self.model.family.is_quadratic and self.additive and self.name != "mae"

    def targets(self, y: np.ndarray) -> np.ndarray:
        """y as `terms` takes it."""
        as_given = self.name == "accuracy" or (self.name == "loss" and not self.of_squares)
        return y if as_given else self._as_predictions(y)

    def terms(self, z: Any, y: Any) -> Any:
        """For the `targets` y. Takes NumPy or traced arrays."""
        if self.name == "loss" and not self.of_squares:
            return self._each(self.model.loss, z, y)[..., None]
        if self.name == "accuracy":
            chosen = (
                z.argmax(axis=2) if self.outputs else margin(self.model, z, lambda: self._predictions(z)) >= 0
            )
            return (chosen == y[:, None]).astype(z.dtype)[..., None]
        errors = self._predictions(z).reshape(*z.shape[:2], -1) - y[:, None]
        terms = abs(errors) if self.name == "mae" else errors**2
        return terms if self.model.family.is_quadratic else terms.sum(axis=2, keepdims=True)

    def finish(self, means: np.ndarray, variance: Callable[[], np.ndarray]) -> np.ndarray:
        """From the mean terms (..., targets) to the score. Only R² asks for the targets' variance."""
        if self.name == "r2":
            means = 1 - means / variance()
        if self.name == "loss" and self.of_squares:
            return means / 2 if self.per_target else means.sum(axis=-1, keepdims=True) / 2
        if self.per_target or means.shape[-1] == 1:
            return means
        return means[..., self.scored_targets].mean(axis=-1, keepdims=True)

    def variance(self, y: np.ndarray, weights: np.ndarray, everywhere: np.ndarray) -> np.ndarray:
        """Of the targets under `weights`. Where they are constant, as in one row, under `everywhere`."""
        targets = self._as_predictions(y)

        def under(weights: np.ndarray) -> np.ndarray:
            used = np.flatnonzero(weights)
            deviation, share = targets[used] - targets[used[0]], weights[used] / weights.sum()
            variance = share @ (deviation - share @ deviation) ** 2
            return variance if self.model.family.is_quadratic else variance.sum(keepdims=True)

        variance = under(weights)
        variance = variance if variance.all() else np.where(variance > 0, variance, under(everywhere))
        if self.constant is not None:  # a score that never moves, until it is left out
            variance[self.constant] = np.inf
        if not variance.all():
            raise InputError("R² is undefined, because a target is constant. Use score='mse'.")
        return variance

    def whole(self, z: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if self.function is None:
            if np.ptp(y) == 0:
                raise InputError(
                    "AUC is undefined on held-out rows that are all of one class. "
                    "Use fewer folds, cv='loo' or another score."
                )
            if not self.outputs:
                return _auc(z[..., 0], y == 1, weights)[:, None]
            p = self._predictions(z)
            return np.mean([_auc(p[..., int(c)], y == c, weights) for c in np.unique(y)], axis=0)[:, None]
        predictions = self._predictions(z).swapaxes(0, 1)
        if self.per_target:
            return np.array(
                [[self._call(*pair, weights) for pair in zip(y.T, p.T, strict=True)] for p in predictions]
            )
        return np.array([[self._call(y, p, weights)] for p in predictions])

    def _call(self, y: np.ndarray, prediction: np.ndarray, weights: np.ndarray) -> float:
        assert self.function is not None
        value = self.function(y.copy(), prediction.copy(), weights.copy())
        if np.ndim(value) != 0 or np.asarray(value).dtype.kind not in "fiub":
            raise InputError(f"the score function returned {value!r:.60}. It must return one number.")
        return float(value)

    def _each(self, f: Callable, z: np.ndarray, *per_row_values: np.ndarray) -> np.ndarray:
        rows, cells = z.shape[:2]
        others = (values.repeat(cells, axis=0) for values in per_row_values)
        out = per_row(f, self.placement, z.reshape(rows * cells, *self.outputs), *others)
        return out.reshape(rows, cells, *out.shape[1:])

    def _predictions(self, z: np.ndarray) -> np.ndarray:
        link = self.model.inverse_link
        return z.reshape(*z.shape[:2], *self.outputs) if link is None else self._each(link, z)

    def _as_predictions(self, y: np.ndarray) -> np.ndarray:
        """(rows, k): what a perfect prediction would be."""
        link, row = self.model.inverse_link, jax.ShapeDtypeStruct(self.outputs, jax.numpy.result_type(float))
        k = (jax.eval_shape(link, row) if link and not self.model.family.is_built_in else row).size
        if y[0].size == k:
            return y.reshape(len(y), -1)
        if y.ndim > 1 or not np.isin(y, np.arange(k)).all():
            raise InputError(
                f"a prediction of size {k} cannot be compared with this y for score={self.name!r}. "
                "Use 'loss', or a function."
            )
        return (y[:, None] == np.arange(k)).astype(float)  # class numbers


def read_score(
    score: Any, model: Model, outputs: tuple[int, ...], placement: Placement, per_target: bool
) -> Score:
    if per_target and not (model.family.is_quadratic and outputs):
        raise InputError("per_target needs the linear model and a y with one column for each target.")
    if callable(score):
        try:
            inspect.signature(score).bind("y", "prediction", "weights")
        except TypeError:
            raise InputError(
                "the score function must take three arguments: (y, prediction, weights)."
            ) from None
        return Score(getattr(score, "__name__", "score"), model, outputs, placement, per_target, score)
    if not isinstance(score, str) or score not in NAMES:
        raise InputError(f"score is {score!r}. Give one of {', '.join(NAMES)}, or a function.")
    if score in ("accuracy", "auc") and not model.classifies:
        raise InputError(
            f"score={score!r} needs classes, and {model!r} has none. Use 'loss', 'mse' or 'mae'."
        )
    return Score(score, model, outputs, placement, per_target)


def without_constant_targets(score: Score, *samples: Data) -> Score:
    """Of several targets, one that is constant in one of the `samples` has no R², and is left out of it."""
    if score.name != "r2" or not score.of_squares or not score.outputs:
        return score
    constant = np.any([np.ptp(data.y, axis=0) == 0 for data in samples], axis=0)
    if constant.all() or not constant.any():
        return score
    names = np.array(samples[0].target_names or range(len(constant)))
    outcome = "scored NaN, and gets the largest lam" if score.per_target else "left out of the mean score"
    warn(f"R² is undefined for a constant target, so {listing(names[constant])} of y is {outcome}.")
    return replace(score, constant=constant)


def _auc(z: np.ndarray, positive: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each column of z, the weighted share of pairs in the right order, with ties counting half."""
    areas = []
    for column in np.ascontiguousarray(z.T):
        rank = np.unique(column, return_inverse=True)[1]
        ups, downs = np.bincount(rank, weights * positive), np.bincount(rank, weights * ~positive)
        areas.append(ups @ (np.cumsum(downs) - downs / 2) / (ups.sum() * downs.sum()))
    return np.array(areas)
