"""Blocks that a compiled loop fetches from the host as it needs them, for more rows than fit in memory."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from typing import Any
from weakref import finalize

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

# The loop is given only a number for its source, so that one compiled program serves every file.
_sources: dict[int, Callable[[int], np.ndarray]] = {}
_keys = count()


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Stream:
    """A block is [intercept, (raw − shift) · factor, zeros]. Each array has a first axis of length 1."""

    key: Any
    shift: Any
    factor: Any
    intercept: Any
    size: int = field(metadata={"static": True})
    width: int = field(metadata={"static": True})

    def block(self, i: Any) -> Array:
        n = self.shift.shape[1]
        shape = jax.ShapeDtypeStruct((self.size * n * self.shift.dtype.itemsize // 4,), np.uint32)
        words = jax.pure_callback(_fetch, shape, self.key[0], jnp.int32(i), vmap_method="sequential")
        words = words.reshape(-1, 2) if self.shift.dtype == np.float64 else words
        raw = jax.lax.bitcast_convert_type(words, self.shift.dtype).reshape(self.size, n)
        first = jnp.broadcast_to(self.intercept, (self.size, 1))
        rest = jnp.zeros((self.size, self.width - 1 - n), raw.dtype)
        return jnp.concatenate([first, (raw - self.shift) * self.factor, rest], axis=1)


def register(source: Callable[[int], np.ndarray], owner: Any) -> int:
    """A key for the function from a block's number to its raw rows, valid while `owner` lives."""
    key = next(_keys)
    _sources[key] = source
    finalize(owner, _sources.pop, key)
    return key


def _fetch(key: Any, i: Any) -> np.ndarray:
    """As 32-bit words: a callback runs in one of XLA's threads, where JAX would round float64."""
    return _sources[int(key)](int(i)).reshape(-1).view(np.uint32)
