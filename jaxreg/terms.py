"""The three kinds of term that a penalty sums. Each takes w as `Params` holds it, in NumPy or JAX."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.errors import InputError

STATIC = {"static": True}


def key_of(values: Any) -> Hashable:
    """Equal for equal numbers or NumPy arrays. A JAX array is equal only to itself."""
    if isinstance(values, np.ndarray):
        return values.shape, values.tobytes()
    return values if values is None or isinstance(values, float) else id(values)


def _by_feature(terms: Any) -> Any:
    return terms.reshape(len(terms), -1).sum(axis=1)


def _finite(weights: Any) -> Any:
    """An infinite weight is no multiplier: it holds its feature at 0."""
    return weights.__array_namespace__().where(weights == np.inf, 0, weights)


def _weighted(values: Any, weights: Any, w: Any) -> Any:
    """Σ weights · values over the features. It is infinite if a held one is not 0."""
    xp = w.__array_namespace__()
    strays = xp.any((weights == np.inf) & (_by_feature(w != 0) > 0))
    return xp.sum(values * xp.asarray(_finite(weights), dtype=values.dtype)) + xp.where(strays, np.inf, 0)


def _listed(values: Any) -> list[str]:
    return [] if values is None else [f"weights=<{values.size} values>"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class ElasticNet:
    """Σ_j p_j [ r |w_j| + (1 − r)/2 · w_j² ]. `weights` are the p_j, or None for all ones."""

    ratio: float = field(metadata=STATIC)
    weights: Any = None
    labels: tuple = field(default=(), metadata=STATIC)  # of the weights, if they came with any
    scale: Any = 1.0

    def __call__(self, w: Any) -> Any:
        terms = (1 - self.ratio) / 2 * w**2
        if self.ratio:  # |w|, with the smallest subgradient at 0
            terms += self.ratio * w * w.__array_namespace__().sign(w)
        return self.scale * _weighted(_by_feature(terms), self.per_feature(len(w)), w)

    def per_feature(self, n: int) -> Any:
        if self.weights is None:
            return np.ones(n)
        if self.weights.shape != (n,):
            raise InputError(
                f"the penalty has {self.weights.size} weights but X has {n} columns. "
                "Give one weight per column, and none for the intercept."
            )
        return self.weights

    def multipliers(self, n: int) -> tuple[Any, Any]:
        p = self.scale * _finite(self.per_feature(n))
        return (1 - self.ratio) * p, self.ratio * p

    @property
    def is_smooth(self) -> bool:
        return self.ratio == 0

    @property
    def name(self) -> str:
        return {0.0: "l2", 1.0: "l1"}.get(self.ratio, "elastic_net")

    @property
    def key(self) -> Hashable:
        return self.ratio, key_of(self.weights)

    def __repr__(self) -> str:
        arguments = [f"{self.ratio:g}"] if self.name == "elastic_net" else []
        return f"{self.name}({', '.join(arguments + _listed(self.weights))})"


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class GroupLasso:
    """Σ_g p_g ‖w_g‖. `groups` numbers each column's group from 0; if None, each column is one."""

    groups: tuple[int, ...] | None = field(metadata=STATIC)
    weights: Any = None  # for each group
    labels: tuple = field(default=(), metadata=STATIC)  # of the columns, if the groups came with any
    scale: Any = 1.0

    name, is_smooth = "group_lasso", False

    def __call__(self, w: Any) -> Any:
        xp, group = w.__array_namespace__(), self.numbers(len(w))
        squares = _by_feature(w**2)
        if xp is np:
            squares = np.bincount(group, squares)[group]
        else:
            squares = jax.ops.segment_sum(squares, group, len(w))[group]
        norms = xp.sqrt(xp.where(squares > 0, squares, 1)) * (squares > 0)  # the smallest subgradient at 0
        sizes = np.bincount(group)[group].astype(norms.dtype)
        return self.scale * _weighted(norms / sizes, self.per_feature(len(w)), w)

    def numbers(self, n: int) -> np.ndarray:
        if self.groups is not None and len(self.groups) != n:
            raise InputError(
                f"the penalty has {len(self.groups)} group labels but X has {n} columns. "
                "Give one label per column, and none for the intercept."
            )
        return np.arange(n) if self.groups is None else np.array(self.groups)

    def per_feature(self, n: int) -> Any:
        """The p_g of each column's group."""
        group = self.numbers(n)
        if self.weights is None:
            return np.sqrt(np.bincount(group))[group]
        if self.groups is None and self.weights.shape != (n,):
            raise InputError(
                f"the penalty has {self.weights.size} weights but X has {n} columns, and each is a group. "
                "Give one weight per column."
            )
        return self.weights[group]

    def radii(self, n: int) -> Any:
        return self.scale * _finite(self.per_feature(n))

    @property
    def partition(self) -> tuple[int, ...] | None:
        """The same for the same groups, whatever their labels."""
        first: dict[int, int] = {}
        numbers = tuple(first.setdefault(group, len(first)) for group in self.groups or ())
        return None if len(first) == len(numbers) else numbers

    @property
    def key(self) -> Hashable:
        return self.groups, key_of(self.weights)

    def __repr__(self) -> str:
        arguments = [] if self.groups is None else [f"<{max(self.groups) + 1} groups>"]
        return f"group_lasso({', '.join(arguments + _listed(self.weights))})"


def traced_and_static(*functions: Any) -> tuple[tuple, tuple]:
    """A user's function is static under jit, unless a job has `captured` the tracers that it closes over."""
    pairs = ((f, None) if getattr(f, "captured", ()) else (None, f) for f in functions)
    traced, static = zip(*pairs, strict=True)
    return traced, static


def rejoined(traced: tuple, static: tuple) -> list:
    return [b if a is None else a for a, b in zip(traced, static, strict=True)]


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True, eq=False)
class Own:
    """A user's function. A job probes it, and fills in the last two fields."""

    value: Callable
    prox: Callable | None = None
    scale: Any = 1.0
    is_convex: bool = False
    quadratic: Any = None  # if it is Σ wᵀQw/2 over the outputs: Q, or its diagonal where that is all

    name = "custom"

    def __call__(self, w: Any) -> Any:
        return self.scale * self.value(jnp.asarray(w))

    @property
    def is_smooth(self) -> bool:
        return self.prox is None

    @property
    def key(self) -> Hashable:
        return self.value, self.prox

    def tree_flatten(self) -> tuple[tuple, tuple]:
        traced, static = traced_and_static(self.value, self.prox)
        return (traced, self.scale, self.quadratic), (static, self.is_convex)

    @classmethod
    def tree_unflatten(cls, fixed: tuple, children: tuple) -> Own:
        (value, prox), (_, scale, quadratic) = rejoined(children[0], fixed[0]), children
        return cls(value, prox, scale, fixed[1], quadratic)

    def __repr__(self) -> str:
        names = (getattr(f, "__name__", "function") for f in (self.value, self.prox) if f is not None)
        return f"Penalty({', '.join(names)})"


type Term = ElasticNet | GroupLasso | Own
