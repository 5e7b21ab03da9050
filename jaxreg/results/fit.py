"""One fitted model."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cached_property, partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from jaxreg.errors import InputError
from jaxreg.inputs.arrays import listing, read_features, read_offset
from jaxreg.model import Model, Params
from jaxreg.preparation import Preparation
from jaxreg.results.prediction import apply_link, linear_predictor, margin
from jaxreg.results.printing import MOST_ROWS, aligned
from jaxreg.support.frames import require_aligned
lazy from jaxreg.results import (
    schema,  # pydantic is slow to import
    storage,
)


class Inference(NamedTuple):
    """Effective degrees of freedom (one for each target, where there are several), and standard errors."""

    dof: Any
    standard_errors: Params | None


@dataclass(frozen=True, eq=False, repr=False)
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
    preparation: Preparation | None = None  # how the command made the features from a table's columns
    needs_offset: bool = False  # it was fitted with one
    _infer: Callable[[], Inference] | None = field(default=None, repr=False)  # costs a pass over the rows

    def predict(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """The model's prediction for each row: a value, a rate, or the probability of a class."""
        return apply_link(self.model.inverse_link, self._linear_predictor(X, offset))

    def classify(self, X: Any, threshold: float = 0.5, *, offset: Any = None) -> np.ndarray:
        """The label of each row. Of two classes, the second once its probability reaches `threshold`."""
        if self.classes is None:
            raise InputError(f"{self.model!r} has no classes. Use predict.")
        if not (isinstance(threshold, Real) and 0 <= threshold <= 1):
            raise InputError(f"threshold is {threshold!r}. Give a probability, from 0 to 1.")
        z = self._linear_predictor(X, offset)
        if len(self.classes) > 2:
            if threshold != 0.5:
                raise InputError("a threshold needs two classes. Leave it out to get the likeliest class.")
            return self.classes[z.argmax(axis=1)]
        chances = partial(apply_link, self.model.inverse_link, z)
        return self.classes[(margin(self.model, z.reshape(len(z), -1), chances, threshold) >= 0).astype(int)]

    @property
    def dof(self) -> Any:
        """The effective degrees of freedom, the intercept included; with several targets, one for each."""
        return self._inference.dof

    def standard_errors(self) -> Params:
        """The standard error of each parameter. Under a penalty it measures spread, and leaves out bias."""
        if self._inference.standard_errors is None:
            raise InputError(
                "this fit has no standard errors: the data do not determine every parameter, or leave no "
                "rows from which to estimate the noise. Use an L2 penalty with a larger lam, or more rows."
            )
        return self._inference.standard_errors

    def table(self) -> dict[str, np.ndarray]:
        """A row for the intercept and each feature; with several classes or targets, for each of them.

        `per_sd` is the coefficient times its column's standard deviation, so that sizes compare.
        """
        w, b = self.params
        n, k = len(w), np.size(b)
        names = ["(intercept)", *(self.feature_names or (f"x{j}" for j in range(n)))]
        columns = {"feature": np.repeat(names, k)}
        if w.ndim == 2:
            columns["target" if self.classes is None else "class"] = np.tile(self.output_names, n + 1)
        columns["coefficient"] = np.append(b, w) + 0.0  # a lasso's −0 is shown as 0
        if self.feature_sd is not None:
            columns["per_sd"] = columns["coefficient"] * np.repeat(np.append(np.nan, self.feature_sd), k)
        return columns

    @property
    def output_names(self) -> np.ndarray:
        """What each column of a two-dimensional `w` stands for: a class, a target, or its position."""
        if self.classes is not None:
            return self.classes
        k = np.size(self.params.b)
        named = self.target_names is not None and len(self.target_names) == k
        return np.array(self.target_names) if named else np.arange(k)

    def largest_coefficients(self) -> list[str]:
        """Lines of text: the rows of `table()` with the largest effects, and a count of the rest."""
        columns, k = self.table(), np.size(self.params.b)
        size = np.abs(columns.get("per_sd", columns["coefficient"])[k:])
        largest = k + np.argsort(-size, kind="stable")[:MOST_ROWS]
        shown = [*range(k if k < MOST_ROWS / 2 else 0), *largest]
        cells = {name: [_plain(values[row]) for row in shown] for name, values in columns.items()}
        lines = aligned(cells, range(len(shown)))
        if len(size) > len(largest):
            zeros = f" ({np.count_nonzero(size == 0):,} of all {len(size):,} are 0)" if not size.all() else ""
            lines.append(f"  and {len(size) - len(largest):,} more{zeros}")
        return lines

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit as JSON, which `jaxreg.load` reads back exactly. The file holds no training rows."""
        storage.write(path, self._record())

    def to_json(self) -> str:
        """The text that `save` writes."""
        return storage.to_json(self._record())

    def __repr__(self) -> str:
        low, high = np.min(self.lam), np.max(self.lam)
        lam = f"{low:.4g}" if low == high else f"{low:.4g} to {high:.4g}"
        scaling = ", standardized" * self.standardize + ", with an offset" * self.needs_offset
        lines = [
            f"Fit of {self.model!r} at λ = {lam}: {self.rows:,} rows, "
            f"{len(self.params.w):,} features{scaling}",
            f"  cost {self.cost:.6g}; solver error {self.solver_error:.1e} ({self.dtype}, {self.device})",
        ]
        if self.classes is not None:
            lines.append(f"  classes {listing(self.classes)}")
        return "\n".join(lines + self.largest_coefficients())

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_record, (self._record(),)

    @cached_property
    def _inference(self) -> Inference:
        if self._infer is None:
            raise InputError(
                "this fit was made or stored without degrees of freedom and standard errors. "
                "Fit it again from the data, in one process, to get them."
            )
        return self._infer()

    def _record(self) -> dict[str, Any]:
        """The fields, with the values of the inference in place of the function that holds the rows."""
        record = {entry.name: getattr(self, entry.name) for entry in fields(self) if entry.name != "_infer"}
        try:
            return record | {"inference": tuple(self._inference)}
        except Exception:  # it runs a user's loss, and no failure there may cost the user the fit
            return record | {"inference": None}

    def _linear_predictor(self, X: Any, offset: Any) -> np.ndarray:
        require_aligned(X=X, offset=offset)
        if self.preparation is not None:
            X = self.preparation.from_python(X)
        z = linear_predictor(self.params, read_features(X, self.feature_names, len(self.params.w)))
        return with_offset(self, z, offset)


def with_offset(fit: Fit, z: np.ndarray, offset: Any) -> np.ndarray:
    """The z of new rows. A fit made with an offset would predict wrongly without one."""
    if offset is not None:
        return z + read_offset(fit.model, offset, z.shape)
    if fit.needs_offset:
        raise InputError("this model was fitted with an offset. Give offset= for the new rows, or offset=0.")
    return z


def load(path: str | os.PathLike[str], *, model: Model | None = None) -> Fit:
    """The fit that `Fit.save` or the command wrote. No code is run: for your own, give `model` again."""
    return _from_record(schema.read(path, model, needs_penalty=True))


def load_to_predict(path: str | os.PathLike[str], model: Model | None) -> Fit:
    """As `load`, but a user's penalty is not asked for: it plays no part in a prediction."""
    return _from_record(schema.read(path, model, needs_penalty=False))


def _from_record(record: dict[str, Any]) -> Fit:
    values = dict(record)
    inference = values.pop("inference")
    return Fit(**values, _infer=None if inference is None else partial(Inference, *inference))


def _plain(value: Any) -> Any:
    """A cell that a terminal shows as it is."""
    if isinstance(value, str):
        return value if value.isprintable() else repr(str(value))
    return "" if value != value else value
