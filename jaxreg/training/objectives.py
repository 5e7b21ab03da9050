"""J and its gradient for one run: of any function, or of a `Model` through the pass over the rows."""

import inspect
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.tree_util import DictKey, Partial

from jaxreg.design.blocks import Blocks, Unrolled
from jaxreg.errors import InputError
from jaxreg.model import Model, Params
from jaxreg.support.ties import can_tie, off_a_tie

STEP_STREAM = 2**32 - 1  # no split of a seed's key, such as `init` makes, reaches this one


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Function:
    """`cost(params, X, y, lam)` on rows that are given to it whole, with a hand-derived `gradient` or None.

    The arrays may be JAX's or NumPy's. Minibatches are drawn from `size` of the rows, of weight `total`.
    In one, `share` is its part of that weight, and `scale` makes J and its gradient unbiased.
    """

    cost: Any
    gradient: Any
    keyed: tuple[bool, bool] = field(metadata={"static": True})  # whether each of those two gets `key`
    X: Any = None
    y: Any = None
    weights: Any = None
    offset: Any = None
    size: Any = None
    total: Any = None
    share: Any = 1.0
    scale: Any = 1.0
    key: Any = None

    def at(self, seed: Any, step: Any) -> Function:
        """With the random key of this step."""
        if not any(self.keyed):
            return self
        stream = jax.random.fold_in(jax.random.key(seed), np.uint32(STEP_STREAM))
        return replace(self, key=jax.random.fold_in(stream, step))

    def evaluate(self, params: Any, lam: Array) -> tuple[Array, Any]:
        if self.gradient is None:
            return jax.value_and_grad(self._value)(params, lam)
        return self._value(params, lam), self.hand_gradient(params, lam)

    def off_a_tie(self, params: Any, lam: Array) -> Any:
        """A start, such as all zeros, may be the very point at which autodiff is wrong."""
        flat, unflatten = ravel_pytree(params)

        def gradient(point: Array) -> Array:
            return ravel_pytree(self.evaluate(unflatten(point), lam)[1])[0]

        if not can_tie(jax.make_jaxpr(self._value)(params, lam).jaxpr):
            return params
        return unflatten(off_a_tie(gradient, flat))

    def batch(self, rows: Any) -> Function:
        """The same objective on some rows. They get λ·B/m, so the batch size does not change it."""
        offset = None if self.offset is None else self.offset[rows]
        part = replace(self, X=self.X[rows], y=self.y[rows], offset=offset, share=len(rows) / self.size)
        if self.weights is None:
            return part
        share = self.weights[rows].sum() / self.total
        return replace(part, weights=self.weights[rows], share=share, scale=share / part.share)

    def hand_gradient(self, params: Any, lam: Any) -> Any:
        wanted, structure = jax.tree.flatten(params)
        result = self._call(self.gradient, self.keyed[1], params, lam)
        pair = isinstance(params, Params) and isinstance(result, tuple | list)  # its dw may be a list
        given = list(result) if pair else jax.tree.leaves(result)
        if [np.shape(leaf) for leaf in given] != [leaf.shape for leaf in wanted]:
            raise InputError(
                f"gradient returned arrays of shapes {[np.shape(leaf) for leaf in given[:8]]}, and the "
                f"parameters have {[leaf.shape for leaf in wanted[:8]]}. Return one for each, as in (dw, db)."
            )
        if not pair and _keys(result) != _keys(params):  # a dict's leaves come sorted, not as written
            raise InputError(
                f"gradient returned {jax.tree.structure(result)}, and the parameters are {structure}. "
                "Return the same structure, with the same keys."
            )
        xp: Any = jnp if isinstance(self.X, Array) else np
        gradient = jax.tree.unflatten(structure, [self.scale * xp.asarray(g, lam.dtype) for g in given])
        if isinstance(self.cost, Model) and not self.cost.intercept:
            return Params(gradient.w, xp.zeros_like(gradient.b))
        return gradient

    def _value(self, params: Any, lam: Array) -> Array:
        with traced("the function"):
            value = self._call(self.cost, self.keyed[0], params, lam)
        return jnp.asarray(self.scale * one_number(value), lam.dtype)

    def _call(self, function: Any, keyed: bool, params: Any, lam: Any) -> Any:
        extras = {"weights": self.weights, "offset": self.offset, "key": self.key if keyed else None}
        given = {name: value for name, value in extras.items() if value is not None}
        return function(params, self.X, self.y, lam * self.share, **given)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Blocked:
    """A `Model` on blocks of the rows [1 X], each with its y, weight and offset. The weights sum to `total`.

    Where folds share the blocks, a row has a weight for each, and `fold` says which counts.
    """

    model: Model
    blocks: Blocks | Unrolled
    total: Array
    fold: Array | None = None

    def at(self, seed: Any, step: Any) -> Blocked:
        return self

    def evaluate(self, params: Params, lam: Array) -> tuple[Array, Params]:
        (w, b), family = params, self.model.family
        # A built-in loss is finite on the padding, but eᶻ may overflow on a row that a fold leaves out.
        needs_masks = not family.is_built_in or (family.log_link and self.fold is not None)

        def data_term(theta: Array, design: Array, y: Array, weights: Array, offset: Any) -> Array:
            z = jnp.einsum("j...,ij->i...", theta, design)  # θ first lays a batch out runs × rows: faster
            z = z if offset is None else z + offset
            weights = weights if self.fold is None else weights[:, self.fold]
            # The sums are products: XLA would run a long loss inside a `sum` one operation at a time.
            if not needs_masks:
                return jax.vmap(self.model.loss)(z, y) @ weights
            with traced("the loss"):
                losses = self.model.row_losses(z, y, weights > 0)
            if losses.shape != weights.shape:
                raise InputError(f"the loss returned shape {losses.shape[1:]}. Return one number for a row.")
            return jnp.where(weights > 0, losses, 0) @ weights

        padding = jnp.zeros((self.blocks.width - 1 - len(w), *b.shape), w.dtype)
        theta = jnp.concatenate([b[None], w, padding])
        data, slope = self.blocks.sum(lambda X, rest: jax.value_and_grad(data_term)(theta, X, *rest))
        penalty, pull = jax.value_and_grad(self.model.penalty)(w)
        gradient = Params((slope[1 : 1 + len(w)] + lam * pull) / self.total, slope[0] / self.total)
        return (data + lam * penalty) / self.total, gradient


Objective = Function | Blocked


def one_number(value: Any) -> Any:
    """What a plain function returned."""
    if not isinstance(value, Array | float) or jnp.shape(value) != ():
        found = f"shape {value.shape}" if isinstance(value, Array) else f"a {type(value).__name__}"
        raise InputError(f"the function returned {found}. Return the cost J, as one number.")
    return value


def takes_key(function: Any, or_none: bool = True) -> bool:
    """Whether it has a parameter `key` with no default, or with None. Any other default is its own choice."""
    key = inspect.signature(function).parameters.get("key") if callable(function) else None
    return key is not None and (key.default is key.empty or (or_none and key.default is None))


def _keys(tree: Any) -> list[list[Any]]:
    """The dict keys on the way to each leaf."""
    paths = [path for path, _ in jax.tree.leaves_with_path(tree)]
    return [[step.key for step in path if isinstance(step, DictKey)] for path in paths]


@contextmanager
def traced(what: str) -> Iterator[None]:
    try:
        yield
    except jax.errors.JAXTypeError as error:
        raise InputError(
            f"{what} cannot be compiled ({str(error).splitlines()[0]}). "
            "Write it with jax.numpy, and with jnp.where for a branch."
        ) from error


def as_static(function: Any) -> Partial:
    """An unhashable callable may have changed since it was compiled, so it gets a new identity."""
    return Partial(function if isinstance(function, Hashable) else partial(function))
