"""A model is a pure function that returns the regularized cost J."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg.bounds import read_bounds
from jaxreg.errors import InputError
from jaxreg.families import CUSTOM_CLASSIFIER, FAMILIES, Family, family_of, make_family
from jaxreg.penalties import Penalty, l2
from jaxreg.support.explicit_sharding import with_auto_axes
from jaxreg.support.frames import as_array, column_labels, require_aligned
from jaxreg.terms import rejoined, traced_and_static

Loss = Callable[[Array, Array], Array]
_RIDGE = l2()
MOST_CLASSES = 2**31 - 1


def is_traced(*values: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


class Params(NamedTuple):
    """The weights `w`, of shape (n,) or (n, k), and the intercept `b`, of shape () or (k,)."""

    w: Any
    b: Any


@dataclass(frozen=True)
class Model:
    """A per-row loss, a penalty and a linear predictor z = w·x + b + offset.

    `loss(z, y)` is any JAX function of one row. z is a scalar, or has `outputs` entries.
    `inverse_link` turns one row's z into its prediction; by default the prediction is z.
    For a `classifier`, the jobs take labels, and give the loss their numbers in sorted order. z is then a
    scalar in favour of the second of two classes, or has an entry for each; a link must give probabilities.
    `bounds` is (lower, upper) on w: each None, a number, or a number for each column.
    """

    loss: Loss
    penalty: Penalty = _RIDGE
    intercept: bool = True
    inverse_link: Callable[[Array], Array] | None = field(default=None, kw_only=True)
    outputs: int | None = field(default=None, kw_only=True)
    classifier: bool = field(default=False, kw_only=True)
    bounds: Any = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if not callable(self.loss):
            raise InputError(f"the loss is {self.loss!r}. Give a function loss(z, y) of one row.")
        if not isinstance(self.penalty, Penalty):
            raise InputError(
                f"the penalty is {self.penalty!r}. Give one such as jaxreg.l2() or jaxreg.l1(), "
                "or wrap a function of w in jaxreg.Penalty."
            )
        object.__setattr__(self, "bounds", read_bounds(self.bounds))
        for name in ("intercept", "classifier"):
            if np.ndim(flag := getattr(self, name)) or flag not in (True, False):
                raise InputError(f"{name} is {flag!r}. Give True or False.")
            object.__setattr__(self, name, bool(flag))
        if self.classifier and family_of(self.loss).is_built_in:
            raise InputError("classifier=True is for a loss of your own. Use logistic() or softmax().")
        if self.outputs is not None and not (isinstance(self.outputs, Integral) and self.outputs >= 1):
            raise InputError(f"outputs is {self.outputs!r}. Give the length of z, or None for a scalar.")

    def __call__(
        self, params: Params, X: Any, y: Any, lam: Any, weights: Any = None, *, offset: Any = None
    ) -> Array:
        """J: the mean loss plus the penalty on w. The intercept is not penalized."""
        X, y, weights, offset = self.aligned_rows(X, y, weights, offset)
        self.check_targets(y, np.shape(params[0])[1:], weights)
        return with_auto_axes(self._cost, params, X, y, lam, weights, offset)

    def aligned_rows(self, X: Any, y: Any, weights: Any, offset: Any = None) -> tuple[Any, Any, Any, Any]:
        """As arrays, once any labels of their rows and columns are seen to agree."""
        require_aligned(X=X, y=y, weights=weights, offset=offset)
        names, X = column_labels(X), as_array(X, "X")
        if np.ndim(X) == 2:
            self.check_columns(np.shape(X)[1], names)
        return X, as_array(y, "y"), as_array(weights, "weights"), as_array(offset, "offset")

    def check_columns(self, n: int, names: Any) -> None:
        """Raise unless the penalty's weights, its groups and the bounds fit these columns."""
        self.penalty.check_columns(n, names)
        if self.bounds is not None:
            self.bounds.check_columns(n, names)

    @property
    def is_smooth(self) -> bool:
        """Whether the minimizer is where the gradient is 0: there is no prox, and there are no bounds."""
        return self.penalty.is_smooth and self.bounds is None

    @property
    def is_elastic_net(self) -> bool:
        """Whether the penalty's `multipliers` and what it holds at 0 say all that a solver must know."""
        return self.penalty.is_elementwise and self.bounds is None

    @property
    def is_ridge(self) -> bool:
        """Whether the penalty is known to be quadratic, with no bounds."""
        return self.penalty.is_quadratic and self.bounds is None

    @property
    def separates_targets(self) -> bool:
        """Whether each column of y is a problem of its own."""
        return self.family.is_quadratic and (self.penalty.is_elementwise or self.is_ridge)

    def require_separate_targets(self) -> None:
        if self.family.is_quadratic and not self.separates_targets:
            raise InputError(
                f"{self.penalty!r} ties the targets together, so they share a lam. Use one for all."
            )

    def shaped_offset(self, offset: Any, shape: tuple[int, ...]) -> Any:
        """A NumPy or JAX array, spread to the `shape` of z. One column serves every target of `linear`."""
        if offset.shape == (*shape, 1):
            offset = offset[..., 0]
        if offset.shape == shape[:1] != shape and self.family.is_quadratic:
            offset = offset[:, None]
        elif offset.shape not in ((), shape):
            each = f"each of the {shape[0]} rows" + f" and {shape[-1]} outputs" * (len(shape) > 1)
            raise InputError(f"offset has shape {offset.shape}. Give a number for {each}.")
        return offset.__array_namespace__().broadcast_to(offset, shape)

    def _cost(self, params: Params, X: Any, y: Any, lam: Any, weights: Any, offset: Any) -> Array:
        X, y, w = jnp.asarray(X), jnp.asarray(y), jnp.asarray(params[0])
        if weights is not None and np.ndim(weights) == 0:
            weights = jnp.full(len(X), weights)
        if y.shape[:1] != X.shape[:1] or (weights is not None and jnp.shape(weights) != X.shape[:1]):
            raise InputError(
                f"X has {len(X)} rows, and y has shape {y.shape}. Give y and any weights an entry per row."
            )
        if weights is not None:  # a row of weight 0 may hold anything
            used = jnp.asarray(weights) != 0
            X, y = jnp.where(used[:, None], X, 0), y[jnp.where(used, jnp.arange(len(y)), used.argmax())]
        z = self.linear_predictor(params, X, offset)
        weights = jnp.ones(len(z), z.dtype) if weights is None else jnp.asarray(weights)
        data = jnp.sum(weights * self.row_losses(z, y, weights != 0))
        data *= jnp.where(jnp.all(self.family.in_range(y, z[0].size)), 1, jnp.nan)
        if jnp.ndim(lam):  # one λ for each target
            self.require_separate_targets()
            return (data + jnp.sum(jnp.asarray(lam) * jax.vmap(self.penalty, 1)(w))) / jnp.sum(weights)
        if np.ndim(penalty := self.penalty(w)):
            raise InputError(
                f"the penalty returns shape {penalty.shape}. It must be one number: use jnp.sum."
            )
        return (data + lam * jnp.where((lam == 0) & (penalty == jnp.inf), 0, penalty)) / jnp.sum(weights)

    def row_losses(self, z: Array, y: Array, used: Array) -> Array:
        """L for each row. An unused row is evaluated at z = 0: its overflow would poison the gradient."""
        if (family := self.family).is_built_in:
            expected = z.shape[:1] if family.output_per_class else z.shape
            if y.shape != expected:
                raise InputError(f"y has shape {y.shape}, but X and the parameters call for {expected}.")
        y = y.astype(int) if y.dtype.kind in "bu" else y  # −y would wrap round
        return jax.vmap(lambda z, y, used: self.loss(jnp.where(used, z, 0), y))(z, y, used)

    def check_targets(self, y: Any, outputs: tuple[int, ...], weights: Any = None) -> None:
        """Raise for a target that the loss is not meant for. Traced code cannot, so there J is NaN."""
        if (remedy := self.family.valid_targets) is None or is_traced(y, weights):
            return
        y = np.asarray(y)
        if y.dtype.kind not in "biuf":
            raise InputError(f"y is not an array of numbers. {remedy}")
        with np.errstate(invalid="ignore"):
            wrong = ~self.family.in_range(y, math.prod(outputs))
        if np.shape(weights) == y.shape:
            wrong &= np.asarray(weights) != 0
        for row in np.flatnonzero(wrong)[:1]:
            raise InputError(f"y is {y.flat[row]:g} in row {row}. {remedy}")

    def counted_outputs(self, y: Any, weights: Any = None) -> tuple[int, ...]:
        """`output_shape` for targets as a caller of a pure function gave them."""
        if not self.family.output_per_class or self.outputs is not None:
            return self.output_shape(y)
        state = "state the number of classes with dataclasses.replace(model, outputs=k)."
        if is_traced(y):
            raise InputError(
                f"the number of classes cannot be read from a traced y. Close over y, or {state}"
            )
        self.check_targets(y, (MOST_CLASSES,), weights)
        numbers = np.unique(np.asarray(y))
        numbers = numbers[self.family.in_range(numbers, MOST_CLASSES)]
        for absent in np.flatnonzero(numbers != np.arange(len(numbers)))[:1]:
            raise InputError(f"y has no row of class {absent}. Number the classes from 0, or {state}")
        return (len(numbers),)

    def linear_predictor(self, params: Params, X: Any, offset: Any = None) -> Array:
        """z = X w + b + offset."""
        require_aligned(X=X, offset=offset)
        w, b = params
        z = jnp.matmul(jnp.asarray(as_array(X, "X")), jnp.asarray(w), precision="highest")
        z = z + jnp.asarray(b)[None] if self.intercept else z
        if offset is None:
            return z
        return z + self.shaped_offset(jnp.asarray(as_array(offset, "offset"), z.dtype), z.shape)

    def predict(self, params: Params, X: Any, *, offset: Any = None) -> Array:
        """The prediction for each row of X: a value, a probability or a rate."""
        z = self.linear_predictor(params, X, offset)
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
        if self.family.output_per_class:
            return (int(np.max(y)) + 1,)
        return np.shape(y)[1:] if self.family.is_quadratic else ()

    @property
    def family(self) -> Family:
        """What is known about the loss."""
        return CUSTOM_CLASSIFIER if self.classifier else family_of(self.loss)

    @property
    def name(self) -> str:
        """The built-in model that this is, or "custom"."""
        return self.family.name

    @property
    def classifies(self) -> bool:
        return self.family.classifies

    def __deepcopy__(self, memo: dict) -> Model:
        return self  # it never changes, and a copied link would not be recognized

    def __reduce__(self) -> tuple:
        """JAX's wrapped functions lose their identity in a pickle, so a family gives its own link again."""
        link = ... if self.inverse_link is self.family.inverse_link else self.inverse_link
        rest = self.outputs, self.classifier, self.bounds
        return _unpickled, (self.loss, self.penalty, self.intercept, link, *rest)

    def __repr__(self) -> str:
        name, arguments = self.name, [f"{value:g}" for value in self.family.parameters.values()]
        if not self.family.is_built_in:
            name, arguments = "Model", [getattr(self.loss, "__name__", "loss")]
        arguments += [repr(self.penalty), *["intercept=False"] * (not self.intercept)]
        arguments += ["classifier=True"] * self.classifier + [f"bounds={self.bounds}"] * bool(self.bounds)
        return f"{name}({', '.join(arguments)})"


def _unpickled(
    loss: Any,
    penalty: Penalty,
    intercept: bool,
    link: Any,
    outputs: int | None,
    classifier: bool = False,
    bounds: Any = None,
) -> Model:
    if isinstance(loss, str):  # 0.1.0 stored built-in losses and links by name
        loss = FAMILIES[loss.removesuffix(" loss")]()
    if isinstance(link, str):
        link = getattr(jnp if link == "exp" else jax.nn, link)
    link = family_of(loss).inverse_link if link is ... else link
    return Model(
        loss, penalty, intercept, inverse_link=link, outputs=outputs, classifier=classifier, bounds=bounds
    )


def _flattened(model: Model) -> tuple[tuple, tuple]:
    """Under jit, a family's parameters, the penalty's numbers and the bounds are traced."""
    traced, static = ((model.loss,), (None,)) if model.family.is_built_in else traced_and_static(model.loss)
    rest = model.intercept, model.inverse_link, model.outputs, model.classifier
    return (traced, model.penalty, model.bounds), (static, *rest)


def _unflattened(fixed: tuple, children: tuple) -> Model:
    (static, intercept, link, outputs, classifier), (traced, penalty, bounds) = fixed, children
    options = {"inverse_link": link, "outputs": outputs, "classifier": classifier, "bounds": bounds}
    return Model(rejoined(traced, static)[0], penalty, intercept, **options)


jax.tree_util.register_pytree_node(Model, _flattened, _unflattened)
for _kind in FAMILIES.values():
    jax.tree_util.register_dataclass(_kind)


def built_in(
    name: str, penalty: Penalty = _RIDGE, intercept: bool = True, bounds: Any = None, **parameters: Any
) -> Model:
    """The model of one of the `FAMILIES`."""
    family: Any = make_family(name, parameters)
    return Model(family, penalty, intercept, inverse_link=family.inverse_link, bounds=bounds)


def linear(penalty: Penalty = _RIDGE, intercept: bool = True, *, bounds: Any = None) -> Model:
    """Least squares, for one target or several."""
    return built_in("linear", penalty, intercept, bounds)


def logistic(penalty: Penalty = _RIDGE, intercept: bool = True, *, bounds: Any = None) -> Model:
    """Two classes. The prediction is the probability of the second, in sorted order."""
    return built_in("logistic", penalty, intercept, bounds)


def softmax(penalty: Penalty = _RIDGE, intercept: bool = True, *, bounds: Any = None) -> Model:
    """Any number of classes. The prediction is the probability of each, in sorted order."""
    return built_in("softmax", penalty, intercept, bounds)


def binomial(penalty: Penalty = _RIDGE, intercept: bool = True, *, bounds: Any = None) -> Model:
    """Shares of successes, with the numbers of trials as the row weights. The prediction is the chance."""
    return built_in("binomial", penalty, intercept, bounds)


def poisson(penalty: Penalty = _RIDGE, intercept: bool = True, *, bounds: Any = None) -> Model:
    """Counts, with the logarithm of any exposure as the offset. The prediction is the mean."""
    return built_in("poisson", penalty, intercept, bounds)


def negative_binomial(
    theta: float, penalty: Penalty = _RIDGE, intercept: bool = True, *, bounds: Any = None
) -> Model:
    """Counts whose variance at a mean μ is μ + μ²/theta. The prediction is the mean."""
    return built_in("negative_binomial", penalty, intercept, bounds, theta=theta)


def gamma(penalty: Penalty = _RIDGE, intercept: bool = True, *, bounds: Any = None) -> Model:
    """Positive amounts whose spread is in proportion to their mean, which is the prediction."""
    return built_in("gamma", penalty, intercept, bounds)


def tweedie(power: float, penalty: Penalty = _RIDGE, intercept: bool = True, *, bounds: Any = None) -> Model:
    """Amounts that may be 0, whose variance goes as the mean to a `power` from 1 to 2, both excluded."""
    return built_in("tweedie", penalty, intercept, bounds, power=power)


def huber(delta: float, penalty: Penalty = _RIDGE, intercept: bool = True, *, bounds: Any = None) -> Model:
    """Least squares in which an error beyond `delta`, in the units of y, counts only linearly."""
    return built_in("huber", penalty, intercept, bounds, delta=delta)
