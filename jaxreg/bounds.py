"""Limits on the weights, in the caller's units."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.errors import InputError
from jaxreg.support.frames import entry_names, require_column_order
from jaxreg.terms import STATIC, key_of

_REMEDY = "Give (lower, upper), where each is None, a number, or a number for each column."


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Bounds:
    """Each side is an array of shape () or (n,), and infinite where there is no limit."""

    lower: Any
    upper: Any
    labels: tuple = field(default=((), ()), metadata=STATIC)  # of each side, if it came with any

    def __iter__(self) -> Iterator[Any]:
        return iter((self.lower, self.upper))

    def check_columns(self, n: int, names: Any) -> None:
        for side, labels, what in zip(self, self.labels, ("lower bound", "upper bound"), strict=True):
            if side.shape not in ((), (n,)):
                raise InputError(f"there are {side.size} {what}s but X has {n} columns. {_REMEDY}")
            require_column_order(labels, names, what)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Bounds) and list(map(key_of, self)) == list(map(key_of, other))

    def __hash__(self) -> int:
        return hash(tuple(map(key_of, self)))

    def __repr__(self) -> str:
        def shown(side: Any) -> str:
            if side.ndim or not isinstance(side, np.ndarray):
                return f"<{side.size} values>"
            return "None" if np.isinf(side) else f"{side:g}"

        return f"({', '.join(map(shown, self))})"


def read_bounds(given: Any) -> Bounds | None:
    """None if nothing is limited."""
    if given is None or isinstance(given, Bounds):
        return given
    if not isinstance(given, tuple | list) or len(given) != 2:
        raise InputError(f"bounds is {given!r:.60}. {_REMEDY}")
    lower, upper = _read_side(given[0], "lower", -np.inf), _read_side(given[1], "upper", np.inf)
    if lower.ndim and upper.ndim and lower.shape != upper.shape:
        raise InputError(f"there are {lower.size} lower bounds and {upper.size} upper ones. {_REMEDY}")
    if isinstance(lower, np.ndarray) and isinstance(upper, np.ndarray):
        low, high = np.broadcast_arrays(*np.atleast_1d(lower, upper))
        for j in np.flatnonzero((low > high) | (low == np.inf) | (high == -np.inf))[:1]:
            where = f" for column {j}" * (len(low) > 1)
            raise InputError(
                f"the bounds{where} are crossed: no weight is at least {low[j]:g} and at most {high[j]:g}. "
                "Give the lower one first."
            )
        if np.isinf(low).all() and np.isinf(high).all() and len(low) == 1:
            return None
    return Bounds(lower, upper, tuple(map(entry_names, given)))


def _read_side(side: Any, what: str, free: float) -> Any:
    if isinstance(side, tuple | list):
        side = [free if value is None else value for value in side]
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(side)):
        return jnp.asarray(side)
    try:
        values = np.array(free if side is None else side, dtype=np.float64)
    except TypeError, ValueError:
        values = np.array(np.nan)
    if values.ndim > 1 or values.size == 0 or np.isnan(values).any():
        raise InputError(f"the {what} bound is {side!r:.60}. {_REMEDY}")
    values.setflags(write=False)
    return values
