"""A model is a pure function that returns the regularized cost J."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg import losses
from jaxreg.errors import InputError
from jaxreg.explicit_sharding import with_auto_axes
from jaxreg.frames import as_array, require_aligned
from jaxreg.penalties import Penalty, l2

Loss = Callable[[Array, Array], Array]
_RIDGE = l2()
_BUILT_IN: dict[Callable, str] = {
    losses.squared: "linear",
    losses.logistic: "logistic",
    losses.softmax: "softmax",
    losses.poisson: "poisson",
}
_FUNCTIONS = {f"{name} loss": loss for loss, name in _BUILT_IN.items()} | {
    "sigmoid": jax.nn.sigmoid,
    "softmax": jax.nn.softmax,
    "exp": jnp.exp,
}
_NUMBERING = "as np.unique(y, return_inverse=True)[1] does; fit and sweep take any labels."
_RANGES = {
    "logistic": f"Number the two classes 0 and 1, {_NUMBERING}",
    "softmax": f"Number the classes from 0, with an output for each, {_NUMBERING}",
    "poisson": "Poisson counts and rates must be at least 0.",
}


def is_traced(*values: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


class Params(NamedTuple):
    """The weights `w`, of shape (n,) or (n, k), and the intercept `b`, of shape () or (k,)."""

    w: Any
    b: Any


@dataclass(frozen=True)
class Model:
    """A per-row loss, a penalty and a linear predictor z = w·x + b.

    `loss(z, y)` is any JAX function of one row. z is a scalar, or has `outputs` entries.
    `inverse_link` turns one row's z into its prediction; by default the prediction is z.
    """

    loss: Loss
    penalty: Penalty = _RIDGE
    intercept: bool = True
    inverse_link: Callable[[Array], Array] | None = field(default=None, kw_only=True)
    outputs: int | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if not callable(self.loss):
            raise InputError(f"the loss is {self.loss!r}. Give a function loss(z, y) of one row.")
        if not isinstance(self.penalty, Penalty):
            raise InputError(
                f"the penalty is {self.penalty!r}. Give jaxreg.l2(), jaxreg.l1() or jaxreg.elastic_net(r)."
            )
        if np.ndim(self.intercept) or self.intercept not in (True, False):
            raise InputError(f"intercept is {self.intercept!r}. Give True or False.")
        object.__setattr__(self, "intercept", bool(self.intercept))
        if self.outputs is not None and not (isinstance(self.outputs, Integral) and self.outputs >= 1):
            raise InputError(f"outputs is {self.outputs!r}. Give the length of z, or None for a scalar.")

    def __call__(self, params: Params, X: Any, y: Any, lam: Any, weights: Any = None) -> Array:
        """J: the mean loss plus the penalty on w. The intercept is not penalized."""
        require_aligned(X=X, y=y, weights=weights)
        X, y, weights = as_array(X, "X"), as_array(y, "y"), as_array(weights, "weights")
        self.check_targets(y, np.shape(params[0])[1:], weights)
        return with_auto_axes(self._cost, params, X, y, lam, weights)

    def _cost(self, params: Params, X: Any, y: Any, lam: Any, weights: Any) -> Array:
        X, y, w = jnp.asarray(X), jnp.asarray(y), jnp.asarray(params[0])
        if y.shape[:1] != X.shape[:1] or (weights is not None and jnp.shape(weights) != X.shape[:1]):
            raise InputError(
                f"X has {len(X)} rows, and y has shape {y.shape}. Give y and any weights an entry per row."
            )
        if weights is not None:  # a row of weight 0 may hold anything
            used = jnp.asarray(weights) != 0
            X, y = jnp.where(used[:, None], X, 0), y[jnp.where(used, jnp.arange(len(y)), used.argmax())]
        z = self.linear_predictor(params, X)
        weights = jnp.ones(len(z), z.dtype) if weights is None else jnp.asarray(weights)
        data = jnp.sum(weights * self.row_losses(z, y, weights != 0))
        data *= jnp.where(jnp.all(self.in_range(y, z.shape[1:])), 1, jnp.nan)
        if jnp.ndim(lam):  # one λ for each target
            return (data + jnp.sum(jnp.asarray(lam) * jax.vmap(self.penalty, 1)(w))) / jnp.sum(weights)
        return (data + lam * self.penalty(w)) / jnp.sum(weights)

    def row_losses(self, z: Array, y: Array, used: Array) -> Array:
        """L for each row. An unused row is evaluated at z = 0: its overflow would poison the gradient."""
        if self.name != "custom":
            expected = z.shape[:1] if self.name == "softmax" else z.shape
            if y.shape != expected:
                raise InputError(f"y has shape {y.shape}, but X and the parameters call for {expected}.")
            y = y if self.name == "softmax" else y.astype(jnp.result_type(y, z))  # −y wraps in a uint8
        return jax.vmap(lambda z, y, used: self.loss(jnp.where(used, z, 0), y))(z, y, used)

    def in_range(self, y: Any, outputs: tuple[int, ...]) -> Any:
        """Whether the loss is meant for each target. Takes NumPy or JAX arrays."""
        if self.name == "softmax":
            return (y >= 0) & (y < math.prod(outputs)) & (y % 1 == 0)
        if self.name == "logistic":
            return (y >= 0) & (y <= 1)
        return y >= 0 if self.name == "poisson" else True

    def check_targets(self, y: Any, outputs: tuple[int, ...], weights: Any = None) -> None:
        """Raise for a target that is not `in_range`. Traced code cannot, so there J is NaN."""
        if self.name not in _RANGES or is_traced(y, weights):
            return
        y = np.asarray(y)
        if y.dtype.kind not in "biuf":
            raise InputError(f"y is not an array of numbers. {_RANGES[self.name]}")
        with np.errstate(invalid="ignore"):
            wrong = ~self.in_range(y, outputs)
        if np.shape(weights) == y.shape:
            wrong &= np.asarray(weights) != 0
        for row in np.flatnonzero(wrong)[:1]:
            raise InputError(f"y is {y.flat[row]:g} in row {row}. {_RANGES[self.name]}")

    def counted_outputs(self, y: Any, weights: Any = None) -> tuple[int, ...]:
        """`output_shape` for targets as a caller of a pure function gave them."""
        if self.name != "softmax" or self.outputs is not None:
            return self.output_shape(y)
        state = "state the number of classes with dataclasses.replace(model, outputs=k)."
        if is_traced(y):
            raise InputError(
                f"the number of classes cannot be read from a traced y. Close over y, or {state}"
            )
        self.check_targets(y, (2**31 - 1,), weights)
        numbers = np.unique(np.asarray(y))
        numbers = numbers[self.in_range(numbers, (2**31 - 1,))]
        for absent in np.flatnonzero(numbers != np.arange(len(numbers)))[:1]:
            raise InputError(f"y has no row of class {absent}. Number the classes from 0, or {state}")
        return (len(numbers),)

    def linear_predictor(self, params: Params, X: Any) -> Array:
        """z = X w + b."""
        w, b = params
        z = jnp.matmul(jnp.asarray(as_array(X, "X")), jnp.asarray(w), precision="highest")
        return z + jnp.asarray(b)[None] if self.intercept else z

    def predict(self, params: Params, X: Any) -> Array:
        """The prediction for each row of X: a value, a probability or a rate."""
        z = self.linear_predictor(params, X)
        return z if self.inverse_link is None else jax.vmap(self.inverse_link)(z)

    def init(self, X: Any, y: Any) -> Params:
        """Parameters that are all zero."""
        shape = self.counted_outputs(y)
        dtype = jnp.result_type(jax.dtypes.canonicalize_dtype(getattr(X, "dtype", float)), float)
        return Params(jnp.zeros((np.shape(X)[1], *shape), dtype), jnp.zeros(shape, dtype))

    def output_shape(self, y: Any) -> tuple[int, ...]:
        """The shape of one row's z."""
        if self.outputs is not None:
            return (self.outputs,)
        if self.name == "softmax":
            return (int(np.max(y)) + 1,)
        return np.shape(y)[1:] if self.name == "linear" else ()

    @property
    def name(self) -> str:
        """The built-in model that this is, or "custom"."""
        if isinstance(self.loss, losses.Huber):
            return "huber"
        return next((name for loss, name in _BUILT_IN.items() if loss is self.loss), "custom")

    @property
    def classifies(self) -> bool:
        return self.name in ("logistic", "softmax")

    def __deepcopy__(self, memo: dict) -> Model:
        return self  # it never changes, and a copied loss would not be recognized

    def __reduce__(self) -> tuple:
        """JAX's wrapped functions lose their identity in a pickle, so the known ones go by name."""
        names = {id(function): name for name, function in _FUNCTIONS.items()}
        loss, link = (names.get(id(f), f) for f in (self.loss, self.inverse_link))
        return _unpickled, (loss, self.penalty, self.intercept, link, self.outputs)

    def __repr__(self) -> str:
        head = f"{self.name}("
        if isinstance(self.loss, losses.Huber):
            head += f"{self.loss.delta:g}, "
        elif self.name == "custom":
            head = f"Model({getattr(self.loss, '__name__', 'loss')}, "
        return f"{head}{self.penalty!r}{'' if self.intercept else ', intercept=False'})"


def _unpickled(loss: Any, penalty: Penalty, intercept: bool, link: Any, outputs: int | None) -> Model:
    loss, link = (_FUNCTIONS[f] if isinstance(f, str) else f for f in (loss, link))
    return Model(loss, penalty, intercept, inverse_link=link, outputs=outputs)


# As a pytree, a model passed to a jitted function has its penalty weights traced and the rest static.
jax.tree_util.register_dataclass(Model, ["penalty"], ["loss", "intercept", "inverse_link", "outputs"])


def linear(penalty: Penalty = _RIDGE, intercept: bool = True) -> Model:
    """Least squares, for one target or several."""
    return Model(losses.squared, penalty, intercept)


def logistic(penalty: Penalty = _RIDGE, intercept: bool = True) -> Model:
    """Two classes. The prediction is the probability of the second, in sorted order."""
    return Model(losses.logistic, penalty, intercept, inverse_link=jax.nn.sigmoid)


def softmax(penalty: Penalty = _RIDGE, intercept: bool = True) -> Model:
    """Any number of classes. The prediction is the probability of each, in sorted order."""
    return Model(losses.softmax, penalty, intercept, inverse_link=jax.nn.softmax)


def poisson(penalty: Penalty = _RIDGE, intercept: bool = True) -> Model:
    """Counts, or rates with the exposure as the row weight. The prediction is the mean."""
    return Model(losses.poisson, penalty, intercept, inverse_link=jnp.exp)


def huber(delta: float, penalty: Penalty = _RIDGE, intercept: bool = True) -> Model:
    """Least squares in which an error beyond `delta`, in the units of y, counts only linearly."""
    if not (isinstance(delta, Real) and 0 < float(delta) < math.inf):
        raise InputError(f"Huber's delta is {delta!r}. Give a positive number, in the units of y.")
    return Model(losses.Huber(float(delta)), penalty, intercept)
