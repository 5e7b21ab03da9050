"""Turn what a caller passes to a job into checked NumPy arrays."""

from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any

import jax
import numpy as np

from jaxreg.design.compiling import compiled
from jaxreg.design.placement import is_on_accelerator
from jaxreg.errors import InputError
from jaxreg.families import CUSTOM
from jaxreg.model import Model
from jaxreg.support.frames import (
    column_labels,
    column_names,
    numeric,
    require_same_order,
    row_labels,
    select,
)
from jaxreg.support.limits import require_memory

LARGEST = 1e100  # sums of squares of larger values come close to overflow


@dataclass(frozen=True)
class Data:
    """Checked rows. The arrays may be the caller's own, so nothing writes to them.

    X is (m, n), in float64 or float32 unless it was read in place.
    y is float64, and holds class numbers when there are `classes`.
    """

    X: Any
    y: np.ndarray
    weights: np.ndarray
    feature_names: tuple[str, ...] | None = None
    classes: np.ndarray | None = None
    target_names: tuple[str, ...] | None = None
    has_events: bool = False  # y may be counts, so folds spread its positive rows as they would a class
    row_labels: dict[str, Any] = field(default_factory=dict)  # of X, y and the weights; None without pandas
    offset: np.ndarray | None = None  # in float64, with the shape of z

    @property
    def strata(self) -> np.ndarray:
        """A number from 0 for each row. Folds and samples keep the shares of these."""
        if self.classes is not None:
            return self.y.astype(int)
        return (self.y > 0).astype(int) if self.has_events else np.zeros(len(self.y), int)

    def take(self, index: np.ndarray) -> Data:
        """These rows, in this order."""
        offset = None if self.offset is None else self.offset[index]
        return replace(self, X=self.X[index], y=self.y[index], weights=self.weights[index], offset=offset)

    def column(self, j: int) -> str:
        """Column j, as a message names it."""
        return repr(self.feature_names[j]) if self.feature_names else f"column {j}"


def read_data(
    model: Model | None,
    X: Any,
    y: Any,
    weights: Any = None,
    offset: Any = None,
    *,
    like: Data | None = None,
    in_place: bool = False,
) -> Data:
    """Check a job's rows. Validation rows are read `like` the training rows: same columns, same classes.

    `model` is None for a plain function, whose targets may be any numbers.
    For `in_place`, see `read_features`.
    """
    names, n = (column_names(X), None) if like is None else (like.feature_names, like.X.shape[1])
    labels = labels_of(X, y, weights, offset)
    require_same_order(**labels)
    matrix = read_features(X, names, n, in_place=in_place, weights=weights)
    return replace(with_targets(model, matrix, names, y, weights, offset, like), row_labels=labels)


def labels_of(X: Any, y: Any, weights: Any, offset: Any) -> dict[str, Any]:
    """`Data.row_labels`."""
    return dict(zip(("X", "y", "weights", "offset"), map(row_labels, (X, y, weights, offset)), strict=True))


def with_targets(
    model: Model | None,
    matrix: Any,
    names: tuple[str, ...] | None,
    y: Any,
    weights: Any,
    offset: Any,
    like: Data | None,
) -> Data:
    """`read_data` for a matrix that has been checked."""
    if len(matrix) == 0:
        raise InputError("X has no rows. Give at least one row of data.")
    y = y if like is None else by_name(y, "y", like.target_names)
    family = CUSTOM if model is None else model.family
    targets = one_per_row(y if family.classifies else numeric(y, "y"), "y", len(matrix))
    row_weights = read_weights(weights, len(matrix))
    targets = only_used(targets, row_weights > 0)
    if family.is_built_in and not family.is_quadratic and targets.shape[1:] == (1,):
        targets = targets[:, 0]
    if (family.is_built_in and targets.ndim > 1 + family.is_quadratic) or targets.size == 0:
        raise InputError(
            f"y has shape {targets.shape}, which the {family.name} model cannot fit. Give one column."
        )
    if like is not None and targets.shape[1:] != like.y.shape[1:]:
        raise InputError(
            f"the validation y has shape {targets.shape}, but the training y has {like.y.shape}."
        )

    classes = None
    if model is not None and family.classifies:
        classes = _find_classes(model, targets) if like is None else like.classes
        assert classes is not None
        targets = _number_classes(targets, classes)
    else:
        targets = read_numbers(targets, "y", column_names(y)).astype(np.float64, copy=False)
        if model is not None:
            model.check_targets(targets, ())
    if model is not None:
        model.check_columns(matrix.shape[1], names)
    target_names = column_names(y) if targets.ndim == 2 else None
    has_events = (family.log_link or family is CUSTOM) and targets.ndim == 1 and targets.min() == 0
    data = Data(matrix, targets, row_weights, names, classes, target_names, bool(has_events))
    if like is not None and (offset is None) != (like.offset is None):
        raise InputError("an offset must be given for both the training and the validation rows, or neither.")
    if offset is None:
        return data
    if model is None:
        raise InputError("offset needs a Model. For a function of your own, put it in a column of X.")
    outputs = model.output_shape(targets if like is None else like.y)
    return replace(data, offset=read_offset(model, offset, (len(matrix), *outputs), row_weights))


def read_offset(model: Model, offset: Any, shape: tuple[int, ...], weights: Any = None) -> np.ndarray:
    """A new array with the `shape` of z."""
    spread = model.shaped_offset(_as_array(numeric(offset, "offset"), "offset"), shape)
    return np.array(read_used_rows(spread, "offset", None, weights), np.float64)


def read_features(
    X: Any,
    names: tuple[str, ...] | None = None,
    n: int | None = None,
    *,
    in_place: bool = False,
    weights: Any = None,
) -> Any:
    """X as a matrix. Given a fit's `names` and width `n`, a frame's columns are found by name.

    `in_place`, an array on an accelerator stays there, and a memory-mapped one of integers is not converted.
    A row that has 0 in `weights` may hold anything.
    """
    X = X if n is None else by_name(X, "X", names)
    given, X = column_names(X), numeric(X, "X")
    if hasattr(X, "toarray"):  # a SciPy sparse matrix
        require_memory(8 * X.shape[0] * X.shape[1], f"making the sparse {X.shape} matrix X dense")
        X = X.toarray()
    kept = in_place and (is_on_accelerator(X) or isinstance(X, np.memmap)) and X.dtype.kind in "fiub"
    matrix = X if kept and is_on_accelerator(X) else _as_array(X, "X")
    if matrix.ndim != 2:
        raise InputError(
            f"X has shape {matrix.shape}, but must be rows × features. "
            "Reshape your data: X.reshape(-1, 1) for one feature, X.reshape(1, -1) for one row."
        )
    if n is not None and matrix.shape[1] != n:
        raise InputError(
            f"X has {matrix.shape[1]} columns, but the model was fitted with {n}. Give the same."
        )
    if matrix.shape[1] == 0:
        raise InputError("X has no columns. Give at least one feature.")
    if kept and (matrix.dtype.kind != "f" or _is_moderate(matrix)):
        return matrix
    return read_used_rows(matrix, "X", given, weights)


def read_used_rows(values: Any, what: str, names: tuple[str, ...] | None, weights: Any) -> np.ndarray:
    """`read_numbers`, where a row of weight 0 may hold anything. Only if one does is the array copied."""
    try:
        return read_numbers(values, what, names)
    except InputError:
        if weights is None:
            raise
    array = _as_array(values, what)
    return read_numbers(only_used(array, read_weights(weights, len(array)) > 0), what, names)


def only_used(values: np.ndarray, used: np.ndarray) -> np.ndarray:
    """A weight of 0 is no row, so such a row takes the values of one that is `used`."""
    return values if used.all() else values[np.where(used, np.arange(len(used)), used.argmax())]


def read_numbers(
    values: Any, what: str, names: tuple[str, ...] | None = None, largest: float = LARGEST
) -> np.ndarray:
    """A finite array of float64, or float32 if that holds its type. An error names the first bad entry."""
    array = _as_array(values, what)
    if array.dtype.kind in "cmM":
        raise InputError(f"{what} holds {array.dtype} values. Convert them to real numbers.")
    if array.dtype not in (np.float32, np.float64):
        dtype = np.dtype(np.float32 if array.dtype.kind in "biuf" and array.itemsize <= 2 else np.float64)
        require_memory(
            array.nbytes + dtype.itemsize * array.size, f"reading {what}'s {array.dtype} as floats"
        )
        try:
            array = array.astype(dtype)
        except TypeError, ValueError, OverflowError:
            index = next(i for i in np.ndindex(array.shape) if not _is_number(array[i]))
            raise InputError(
                f"{what} holds {array.item(index)!r}{_place(index, names)}, which is not a number. "
                "Encode categories as columns of 0 and 1, and fill or drop gaps."
            ) from None
    if _is_moderate(array):
        return array
    bad = ~(np.abs(array) <= min(largest, float(np.finfo(array.dtype).max)))
    if bad.any():
        index = tuple(int(i) for i in np.unravel_index(np.argmax(bad), array.shape))
        value = "NaN" if np.isnan(array[index]) else f"{array[index]:g}"
        remedy = f"Rescale it to under {LARGEST:g}" if np.isfinite(array[index]) else "Replace or drop it"
        raise InputError(f"{what} is {value}{_place(index, names)}. {remedy}.")
    return array


def read_labels(values: Any, what: str) -> np.ndarray:
    """An array of anything. NumPy would turn the other entries of a list with text, NaN too, into text."""
    array = _as_array(values, what)
    mixed = array.dtype.kind == "U" and isinstance(values, list | tuple)
    return np.array(values, dtype=object) if mixed else array


def read_nonnegative(values: Any, what: str, largest: float = LARGEST) -> np.ndarray:
    """A number or a list of numbers, each finite and at least 0, as a new float64 array."""
    array = np.array(read_numbers(values, what, largest=largest), dtype=np.float64)
    if array.ndim > 1 or array.size == 0:
        raise InputError(f"{what} has shape {array.shape}. Give a number, or a flat list of at least one.")
    if array.min() < 0:
        place = f" at position {np.argmax(array < 0)}" if array.ndim else ""
        raise InputError(f"{what} is {array[array < 0][0]:g}{place}. It must be at least 0.")
    return array


def read_count(value: Any, what: str, least: int = 1) -> int:
    """A whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{what} is {value!r}. Give a whole number of at least {least}.")
    return int(value)


def listing(values: Any, most: int = 8) -> str:
    """The first few values, for a message."""
    items = np.asarray(values, dtype=object).tolist()
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(map(repr, items[:most])) + rest


def by_name(table: Any, what: str, names: tuple[str, ...] | None) -> Any:
    """A frame's columns `names`, in that order. Lacking them, one with no name in text goes by position."""
    given = column_labels(table)
    if names is None and given != tuple(range(len(given))) and set(given) == set(range(len(given))):
        raise InputError(
            f"{what}'s columns are numbered {listing(given)}, and the model takes them by position. "
            f"Give {what}.sort_index(axis=1), or an array if the order is right."
        )
    if names is None or given == names:
        return table
    label_of = {str(label): label for label in given}
    missing = [name for name in names if name not in label_of]
    if not missing:
        return select(table, [label_of[name] for name in names])
    if any(isinstance(label, str) for label in given):
        raise InputError(
            f"{what} has no column {missing[0]!r}, which the model was fitted with. "
            f"Its columns are {listing(given)}; add the missing one."
        )
    return table


def _is_moderate(array: Any) -> bool:
    """The quickest scan that any bad entry would spoil. It makes no large copy."""
    if not isinstance(array, np.ndarray):
        return float(_largest(array)) < LARGEST
    parts = [array] if array.flags.forc else np.array_split(array, 1 + array.size // 2**20)
    with np.errstate(over="ignore", invalid="ignore"):
        return all(float(np.dot(flat := part.ravel(order="K"), flat)) < LARGEST**2 for part in parts)


@compiled(0)
def _largest(array: jax.Array) -> jax.Array:
    return abs(array).max(initial=0)


def _as_array(values: Any, what: str) -> np.ndarray:
    if values is None:
        raise InputError(f"{what} is None. Give an array, a list or a data frame.")
    if np.ma.is_masked(values):
        raise InputError(f"{what} has masked entries. Fill them or drop their rows.")
    try:
        return np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{what} cannot be read as an array. Give rows of equal length, outside jit and grad. ({error})"
        ) from None


def one_per_row(values: Any, what: str, m: int) -> np.ndarray:
    array = read_labels(values, what)
    if array.shape[:1] != (m,):
        raise InputError(f"X has {m} rows but {what} has shape {array.shape}. Give one entry per row.")
    return array


def read_weights(weights: Any, m: int) -> np.ndarray:
    """One for each row. A single number is every row's."""
    if weights is None:
        return np.ones(m)
    if isinstance(weights, Real) or getattr(weights, "shape", None) == ():
        weights = np.full(m, weights)
    values = read_nonnegative(one_per_row(weights, "weights", m), "weights")
    if not values.any():
        raise InputError("all weights are zero, which leaves no rows. Give some rows a positive weight.")
    return values


def _find_classes(model: Model, labels: np.ndarray) -> np.ndarray:
    if labels.dtype.kind in "fc":
        read_numbers(labels, "y")
    elif labels.dtype == object:
        for row, label in enumerate(labels):
            if label is None or str(label == label) != "True":  # NaN and pandas' NA are not themselves
                raise InputError(f"y has no label in row {row}. Fill it in or drop the row.")
    try:
        classes = np.unique(labels)
    except TypeError:
        raise InputError("y mixes labels that cannot be sorted together. Use one type of label.") from None
    if len(classes) == 1:
        raise InputError(f"y has only one class, {listing(classes)}. A classifier needs rows of two or more.")
    found = f"y has {len(classes)} classes ({listing(classes)})"
    if model.classifier and len(classes) != (model.outputs or 2):
        raise InputError(f"{found}. Give the Model outputs={len(classes)}, and a loss that takes such a z.")
    if not (model.classifier or model.family.output_per_class) and len(classes) > 2:
        raise InputError(
            f"{found}, but {model.name} takes two. "
            "Use softmax for more classes, binomial for shares, or linear for a numeric target."
        )
    if labels.dtype.kind == "f" and len(classes) > max(2, len(labels) / 2) and (classes % 1).any():
        raise InputError(f"y has {len(classes)} different fractions, so it is no class. Use linear or huber.")
    if any(isinstance(label, tuple | list) for label in classes):
        raise InputError("y's labels are sequences. Give each row one number or one text.")
    return np.array(classes.tolist()) if classes.dtype == object else classes


def _number_classes(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    numbers = np.full(len(labels), -1.0)
    for number, label in enumerate(classes):
        numbers[labels == label] = number
    for row in np.flatnonzero(numbers < 0)[:1]:
        raise InputError(
            f"y is {labels.item(row)!r} in row {row}, a class that the training rows lack. "
            f"Their classes are {listing(classes)}."
        )
    return numbers


def _is_number(value: Any) -> bool:
    try:
        float(value)
    except TypeError, ValueError, OverflowError:
        return False
    return True


def _place(index: tuple[int, ...], names: tuple[str, ...] | None) -> str:
    if len(index) == 2:
        return f" in row {index[0]}, column {names[index[1]] if names else index[1]!r}"
    return f" at position {index[0]}" if index else ""
