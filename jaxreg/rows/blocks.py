"""The pass over the rows inside a compiled loop."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Blocks:
    """Rows on the device, in equal blocks. Only the first `count` are in use; padding is all zeros.

    Shapes come from a short ladder and `count` is traced, so most new data reuses a compiled program.
    The loop has no reverse-mode derivative: take gradients inside `f`.
    """

    X: Array  # (blocks, width, size): a block is stored transposed, which XLA multiplies faster
    columns: Any  # a pytree of per-row arrays, each (blocks, size, ...)
    count: Array

    def sum(self, f: Callable[[Array, Any], Any]) -> Any:
        """Σ over blocks of the pytree f(X, columns), where X is (size, width)."""
        if len(self.X) == 1:
            return f(*self._block(0))
        shapes = jax.eval_shape(lambda: f(*self._block(0)))
        zeros = jax.tree.map(lambda s: jnp.zeros(s.shape, s.dtype), shapes)
        return lax.fori_loop(0, self.count, lambda i, t: jax.tree.map(jnp.add, t, f(*self._block(i))), zeros)

    def _block(self, i: Any) -> tuple[Array, Any]:
        X, columns = jax.tree.map(lambda a: lax.dynamic_index_in_dim(a, i, 0, False), (self.X, self.columns))
        return X.T, columns


def padded(count: int, least: int = 8) -> int:
    """The next size on a ladder with eight rungs to each doubling."""
    step = max(least, 2 ** (count.bit_length() - 4))
    return -(-count // step) * step


def block_layout(m: int, width: int, on_host: bool) -> tuple[int, int]:
    """The number of blocks to allocate for m rows, and the rows in each.

    Small data shares one shape. A CPU's block stays in cache between its two products; an accelerator's is
    far larger. Sizes avoid powers of two, at which the rows of a block evict each other from the cache.
    """
    if m <= 2048:
        return (16, 128 + 8) if m * width < 2**17 else (1, padded(m) + 8)
    size = min(2 ** (m.bit_length() - 4), 2048) + 8 if on_host else min(2 ** (m.bit_length() - 4), 65536)
    return max(16, padded(-(-m // size))), size


def aligned_zeros(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """JAX uses host memory in place only when it starts on a multiple of 64 bytes."""
    size = int(np.prod(shape)) * dtype.itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size].view(dtype).reshape(shape)
