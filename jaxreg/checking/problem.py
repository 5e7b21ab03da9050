"""The checked inputs of a gradient check."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from jaxreg.checking.layout import Layout
from jaxreg.checking.signatures import ignoring_rows, takes
from jaxreg.errors import InputError
from jaxreg.inputs.arrays import read_data, read_nonnegative, read_numbers
from jaxreg.model import Model, Params
from jaxreg.penalties import Penalty
from jaxreg.support.frames import numeric, require_aligned
from jaxreg.support.limits import require_memory
from jaxreg.terms import Own

BYTES_PER_PARAMETER = 3000  # about a dozen float64 arrays, each over some thirty probes
FEW = 32  # entries that are worth differencing one by one
AFFORDABLE = 2_000_000  # entries × work, up to which that is done at every probe
LEAK = 1e-2  # the share of its largest leaf's rounding that a plain function's other leaves are allowed


@dataclass(frozen=True)
class Problem:
    """J and its rows, already rounded to `dtype`, so that every source sees the same numbers.

    `model` is `function` if that is a `Model`, and otherwise None. `given` is the caller's point, if any.
    A function `of_params_alone` has been wrapped to take the rows and λ too. One that is not `traced` has no
    autodiff.
    """

    function: Any
    model: Model | None
    X: Any
    y: Any
    weights: np.ndarray | None
    offset: np.ndarray | None
    lam: float
    layout: Layout
    given: np.ndarray | None
    dtype: np.dtype
    of_params_alone: bool
    traced: bool = True

    @property
    def widest(self) -> np.dtype:
        """The precision of the references: float64, on any device that has it."""
        return np.dtype(jax.dtypes.canonicalize_dtype(np.float64))

    @property
    def built_in(self) -> bool:
        return type(self.function) is Model and self.function.family.is_built_in and self.knows_penalty

    @property
    def knows_penalty(self) -> bool:
        """Whether J is a model's whose penalty is jaxreg's own, so that its slope and its kinks are known."""
        return self.model is not None and not self.model.penalty.of_kind(Own)

    @property
    def rows(self) -> int:
        return len(self.X) if np.ndim(self.X) else 1

    @property
    def rows_of_function(self) -> tuple[Any, ...]:
        """X, y, and the weights if there are any."""
        return self.X, self.y, *(() if self.weights is None else (self.weights,))

    @property
    def m(self) -> float:
        return self.rows if self.weights is None else float(self.weights.sum(dtype=np.float64))

    @property
    def work(self) -> int:
        """A rough count of the multiplications in one value of J."""
        return max(np.size(self.X), self.rows * self.layout.size)

    @property
    def is_small(self) -> bool:
        """Whether finite differences can afford to take the entries one by one."""
        return self.layout.size <= FEW and self.layout.size * self.work <= AFFORDABLE

    @cached_property
    def intercepts(self) -> np.ndarray:
        """Which entries are a model's b."""
        mask = np.zeros(self.layout.size, bool)
        mask[self.layout.spans[-1]] = self.model is not None
        return mask

    @cached_property
    def column_sizes(self) -> np.ndarray:
        """The root mean square of each column of [X 1], as a column."""
        weights = np.ones(self.rows) if self.weights is None else self.weights
        squares = np.einsum("i,ij,ij->j", weights, self.X, self.X, dtype=np.float64) / self.m
        return np.sqrt(np.append(np.where(squares > 0, squares, 1), 1))[:, None]

    @cached_property
    def offset_level(self) -> Any:
        """The part of the offset that b can take up, as it does in a fit: its mean, for each output."""
        if self.model is None or self.offset is None or not self.model.intercept:
            return 0.0
        return np.average(self.offset.astype(np.float64), axis=0, weights=self.weights)

    def as_matrix(self, vectors: np.ndarray) -> np.ndarray:
        """A model's entries with w above b: (…, n + 1, k)."""
        return vectors.reshape(*vectors.shape[:-1], self.X.shape[1] + 1, -1)

    def pooled(self, gradients: np.ndarray, unit: np.ndarray) -> np.ndarray:
        """The size of each entry of a gradient if its sum did not cancel, read off its neighbours.

        A plain function's entries may differ in `unit`, so a steep one does not speak for a gentle one.
        """
        sizes = np.where(np.isfinite(gradients), np.abs(gradients), 0)
        if self.model is None:
            both = np.array([sizes, sizes * unit])
            raw, in_units = self.layout.by_leaf(np.max, both) + LEAK * both.max(axis=-1, keepdims=True)
            return np.minimum(raw, in_units / unit)
        slopes = (self.as_matrix(sizes) / self.column_sizes).max(axis=-2, keepdims=True)
        if not self.model.family.is_quadratic:  # only separate targets are independent of each other
            slopes = np.broadcast_to(slopes.max(axis=-1, keepdims=True), slopes.shape)
        return (slopes * self.column_sizes).reshape(sizes.shape)

    def rounded(self, values: Any) -> np.ndarray:
        """float64 values that `dtype` holds exactly."""
        return np.asarray(values, self.dtype).astype(np.float64)


def read_problem(
    function: Any, X: Any, y: Any, lam: Any, weights: Any, offset: Any, params: Any, dtype: np.dtype
) -> Problem:
    """Check the arguments of `check_gradient`. X and y are `...` if they were left out."""
    strength = read_nonnegative(lam, "lam")
    if strength.ndim:
        raise InputError("lam is a list. Give one number: the check adds other values by itself.")
    model = function if isinstance(function, Model) else None
    penalty = function if isinstance(function, Penalty) else model and model.penalty
    left_out = X is ... and y is ...
    X, y = (None if part is ... else part for part in (X, y))
    alone = model is None and takes(function, 1) and (left_out or not takes(function, 4))
    if model is not None:
        data = read_data(model, X, y, weights, offset)
        offset = None if data.offset is None else _cast(data.offset, dtype, "offset")
        own_indexes = not model.family.is_built_in and (model.classifier or _is_whole(y))
        indexes = model.family.output_per_class or own_indexes
        X, y = _cast(data.X, dtype, "X"), data.y.astype(int) if indexes else _cast(data.y, dtype, "y")
        weights = None if weights is None else _cast(data.weights, dtype, "weights")
        shape = model.output_shape(y)
        template = Params(np.zeros((X.shape[1], *shape)), np.zeros(shape))
        params = None if params is None else _read_pair(params, template)
    elif not callable(function):
        raise InputError(f"the model is {function!r}. Give a Model, or a function (params, X, y, lam) -> J.")
    elif not jax.tree.leaves(params):
        raise InputError(
            "a plain function does not say what its parameters are. Give params=, or a Model such as "
            "jaxreg.linear(), with its brackets."
        )
    elif offset is not None:
        raise InputError("offset needs a Model. For a function of your own, put it in a column of X.")
    elif alone and (strength != 1 or any(part is not None for part in (X, y, weights))):
        raise InputError(
            "the cost is a function of the parameters alone, so it cannot be given X, y, lam or weights. "
            "Leave them out, or write it as J(params, X, y, lam)."
        )
    else:
        function = ignoring_rows(function) if alone else function
        require_aligned(X=X, y=y, weights=weights)
        X, y = _read_any(X, dtype, "X"), _read_any(y, dtype, "y")
        weights = None if weights is None else _cast(read_nonnegative(weights, "weights"), dtype, "weights")
        template = params = jax.tree.map(lambda leaf: read_numbers(leaf, "params"), params)
    layout = Layout.of(template)
    if penalty:
        held = np.repeat(penalty.held(layout.shapes[0][0]), math.prod(layout.shapes[0][1:]))
        layout = replace(layout, held=tuple(np.flatnonzero(held).tolist()))
    if layout.size == 0:
        raise InputError("params has no entries. Give at least one number to differentiate by.")
    require_memory(
        BYTES_PER_PARAMETER * layout.size + 3 * 8 * np.size(X),
        f"checking {layout.size:,} parameters on data of shape {np.shape(X)}",
        "Check the same code on fewer rows or parameters.",
    )
    given = None if params is None else layout.pack(params)
    lam = 0.0 if alone else float(_cast(strength, dtype, "lam"))
    return Problem(function, model, X, y, weights, offset, lam, layout, given, dtype, alone)


def _read_pair(params: Any, template: Params) -> Params:
    """(w, b), or the course's θ = [b, w…]."""
    if not (isinstance(params, tuple | list) and len(params) == 2 and np.ndim(params[0])):
        theta = np.atleast_1d(read_numbers(params, "params"))
        params = theta[1:], theta[:1].reshape(theta.shape[1:] if len(theta) else 0)
    w, b = (read_numbers(part, "params") for part in params)
    if (w.shape, b.shape) != (template.w.shape, template.b.shape):
        raise InputError(
            f"params has w of shape {w.shape} and b of shape {b.shape}, but the data calls for "
            f"{template.w.shape} and {template.b.shape}. Give Params(w, b) of those shapes, or leave it out."
        )
    return Params(w, b)


def _read_any(values: Any, dtype: np.dtype, what: str) -> np.ndarray | None:
    """A plain function's data may have any shape, or be absent. Whole numbers may be indices, and stay so."""
    if values is None:
        return None
    numbers = read_numbers(numeric(values, what), what)
    return np.asarray(values) if _is_whole(values) else _cast(numbers, dtype, what)


def _is_whole(values: Any) -> bool:
    return np.asarray(values).dtype.kind in "iu"


def _cast(values: np.ndarray, dtype: np.dtype, what: str) -> np.ndarray:
    cast = values.astype(dtype, copy=False)
    if cast is not values and not np.isfinite(cast).all():
        raise InputError(f"{what} holds a number too large for {dtype}. Rescale it, or use float64.")
    return cast
