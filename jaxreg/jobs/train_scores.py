"""Score stacks of parameters on held-out rows, for `train` and for plain functions."""

import inspect
import math
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxreg.design.compiling import compiled
from jaxreg.design.placement import Placement
from jaxreg.errors import InputError
from jaxreg.inputs.arrays import Data
from jaxreg.inputs.folds import Folds
from jaxreg.jobs.scores import NAMES, Score, read_score, without_constant_targets
from jaxreg.model import Model, linear
from jaxreg.training.entries import HeldOut
from jaxreg.training.objectives import as_static, traced

MOST_AT_ONCE = 64  # sets of parameters in one call of `predict`
ENTRIES = 2**20  # of the predictions from one call


def read_held_out(
    model: Any,
    trained: Data,
    placement: Placement,
    first: Any,
    folds: Folds,
    validation: Data | None,
    score: Any,
    predict: Any,
) -> HeldOut | None:
    """`first` is a stack of one set of parameters, on which the score is tried."""
    is_model, is_loss = isinstance(model, Model), isinstance(score, str) and score == "loss"
    if predict is not None and is_model:
        raise InputError("predict is for a plain function. Leave it out: a Model makes its own predictions.")
    if not folds and validation is None:
        if not is_loss:
            raise InputError("score needs held-out rows. Give cv or validation.")
        return None
    data, repeats = trained, folds.repeats(trained.weights)
    if validation is not None:
        every = np.ones(len(validation.X), int)
        data, folds = validation, Folds(1, lambda _: (every, every))
    weights = np.array([data.weights @ folds[i][1] for i in range(len(folds))])
    if is_loss:
        return HeldOut(weights, repeats, "loss", False, None)

    if is_model:
        predict = Partial(Model.linear_predictor, model)
        scorer = read_score(score, model, model.output_shape(trained.y), placement, False)
    else:
        predict = _read_predict(predict, score)
        scorer, data = _for_predictions(score, predict, first, trained, data, placement)
    if scorer.name == "auc" and all(np.count_nonzero(folds[i][1]) == 1 for i in range(len(folds))):
        raise InputError("one held-out row has no AUC. Hold out more rows at a time, or use another score.")
    scorer = without_constant_targets(scorer, trained, data)
    scores = _Scores(scorer, predict, data, folds, placement, by_probability=not is_model)
    for fold in range(len(folds)):  # a score that cannot be taken should fail now, not after the training
        scores(fold, first)
    return HeldOut(weights, repeats, scorer.name, scorer.maximize, scores)


@dataclass(frozen=True)
class _Scores:
    """`predict(params, X[, offset])` gives what `score` takes as z."""

    score: Score
    predict: Partial
    data: Data
    folds: Folds
    placement: Placement
    by_probability: bool

    def __call__(self, fold: int, stack: Any) -> np.ndarray:
        """The score of each of a stack of parameters; NaN where a prediction is not finite."""
        data, weights = self.data, self.data.weights * self.folds[fold][1]
        index, outputs = np.flatnonzero(weights), math.prod(self.score.outputs)
        rows = [data.X[index].astype(self.placement.dtype)] + (
            [] if data.offset is None else [data.offset[index]]
        )
        rows = list(map(self.placement.put, rows))
        scores = np.full(len(jax.tree.leaves(stack)[0]), np.nan)
        size = int(np.clip(ENTRIES // (len(index) * outputs), 1, MOST_AT_ONCE))
        for start in range(0, len(scores), size):
            cells = np.arange(start, min(start + size, len(scores)))
            # One size of stack, so one program.
            params = jax.tree.map(lambda leaf, at=cells: leaf[np.resize(at, size)], stack)
            z = np.asarray(_predictions(self.predict, params, *rows), float)[: len(cells)]
            z = z.reshape(len(cells), len(index), outputs)
            if (finite := np.isfinite(z).all(axis=(1, 2))).any():
                with np.errstate(over="ignore", invalid="ignore"):
                    scores[cells[finite]] = self._of(z[finite].swapaxes(0, 1), index, weights)
        return scores

    def _of(self, z: np.ndarray, index: np.ndarray, weights: np.ndarray) -> np.ndarray:
        score, y, own = self.score, self.data.y[index], weights[index]
        if not score.additive:
            return score.whole(z, y, own)[:, 0]
        if (
            self.by_probability
            and score.name == "accuracy"
            and not score.outputs
            and abs(z - 0.5).max() > 0.5
        ):
            raise InputError(
                f"predict gave {z.flat[abs(z - 0.5).argmax()]:g}, which is no probability. For accuracy, "
                "return the chance of the second class, such as jax.nn.sigmoid(z)."
            )
        means = np.average(score.terms(z, score.targets(y)), axis=0, weights=own)
        return score.finish(means, lambda: score.variance(self.data.y, weights, self.data.weights))[:, 0]


@compiled(0)
def _predictions(predict: Partial, stack: Any, *rows: Any) -> jax.Array:
    return jax.vmap(lambda params: jnp.asarray(predict(params, *rows)))(stack)


def _read_predict(predict: Any, score: Any) -> Partial:
    if not (callable(score) or (isinstance(score, str) and score in NAMES)):
        raise InputError(f"score is {score!r}. Give one of {', '.join(NAMES)}, or a function.")
    try:
        inspect.signature(predict).bind(None, None)
    except TypeError:
        raise InputError(
            "for a plain function, any score but 'loss' needs predictions. "
            "Give predict, a function of (params, X)."
        ) from None
    return as_static(predict)


def _for_predictions(
    score: Any, predict: Partial, stack: Any, trained: Data, tested: Data, placement: Placement
) -> tuple[Score, Data]:
    """The score of a model whose z is the prediction itself, and the rows with y as that model takes it."""
    with traced("predict"):
        rows = jax.ShapeDtypeStruct(tested.X.shape, placement.dtype)
        shape = _predictions.trace(predict, stack, rows).out_info.shape[1:]
    if shape[:1] != rows.shape[:1]:
        raise InputError(f"predict returned shape {shape} for {len(tested.X)} rows. Return one for each row.")
    if callable(score):
        return read_score(score, linear(), shape[1:], placement, False), tested
    k = math.prod(shape[1:])
    outputs, y = (k,) * (k > 1), tested.y.reshape(len(tested.y), -1)
    if score not in ("accuracy", "auc") and y.shape[1] == k:
        return read_score(score, linear(), outputs, placement, False), replace(tested, y=y)
    classes = np.unique(np.r_[trained.y.ravel(), y.ravel()])
    if np.isin(classes, np.arange(max(k, 2))).all():
        classes = np.arange(max(k, 2))
    if y.shape[1] != 1 or len(classes) != max(k, 2):
        raise InputError(
            f"predict gives {k} number(s) for a row, which score={score!r} cannot compare with this y. For "
            "classes, give a label for each row in y, and predict a probability for each class, or for the "
            "second of two. For numbers, predict as many as a row of y has."
        )
    model = Model(_no_loss, inverse_link=jnp.asarray, outputs=k if outputs else None, classifier=True)
    numbered = replace(tested, y=np.searchsorted(classes, y[:, 0]))
    return read_score(score, model, outputs, placement, False), numbered


def _no_loss(z: Any, y: Any) -> Any:
    """The loss of a plain function is its own value, which the loop records."""
    return jnp.nan
