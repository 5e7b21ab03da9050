"""One fitted model."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxreg.errors import InputError
from jaxreg.inputs import read_features
from jaxreg.model import Model, Params


class Inference(NamedTuple):
    """Effective degrees of freedom (one for each target, where there are several), and standard errors."""

    dof: Any
    standard_errors: Params | None


@dataclass(frozen=True, eq=False)
class Fit:
    """The minimizer of J at one λ, in the caller's units, with its measured error."""

    model: Model
    params: Params
    lam: Any  # a float, or an array with one value for each target
    cost: float
    solver_error: float
    rows: int
    standardize: bool
    feature_names: tuple[str, ...] | None = None
    classes: np.ndarray | None = None
    target_names: tuple[str, ...] | None = None
    device: str = "cpu"
    dtype: str = "float64"
    feature_sd: np.ndarray | None = None  # (n,): w times this is the weight per standard deviation
    _infer: Callable[[], Inference] | None = field(default=None, repr=False)  # costs a pass over the rows

    def predict(self, X: Any) -> np.ndarray:
        """The model's prediction for each row: a value, a rate, or the probability of a class."""
        z = self._linear_predictor(X)
        if self.model.inverse_link is None:
            return z
        with jax.enable_x64(True):
            return np.array(jax.vmap(self.model.inverse_link)(z))

    def classify(self, X: Any, threshold: float = 0.5) -> np.ndarray:
        """The label of each row. Of two classes, the second once its probability reaches `threshold`."""
        if self.classes is None:
            raise InputError(f"{self.model!r} has no classes. Use predict.")
        if not 0 <= threshold <= 1:
            raise InputError(f"threshold is {threshold!r}. Give a probability, from 0 to 1.")
        z = self._linear_predictor(X)
        if len(self.classes) > 2:
            if threshold != 0.5:
                raise InputError("a threshold needs two classes. Leave it out to get the likeliest class.")
            return self.classes[z.argmax(axis=1)]
        with np.errstate(divide="ignore"):
            log_odds = np.log(threshold) - np.log(1 - threshold)
        return self.classes[((z if z.ndim == 1 else z[:, 1] - z[:, 0]) >= log_odds).astype(int)]

    def _linear_predictor(self, X: Any) -> np.ndarray:
        w, b = self.params
        return read_features(X, self.feature_names, len(w)) @ w + b
