"""Make one block of [1, (X − centre) / scale] from a shard's rows, on the host or on an accelerator."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxreg.design.compiling import compiled
from jaxreg.design.passes import sent
from jaxreg.design.shards import Shard

NARROW_FROM = 2**23  # entries of X; a smaller one is quicker to widen once


class View(NamedTuple):
    """The first column is zero when there is no intercept."""

    intercept: bool
    centre: np.ndarray
    scale: np.ndarray | None

    def transform(self, shard: Shard, dtype: Any) -> tuple[np.ndarray, np.ndarray]:
        """What to subtract from the shard's values, and what to multiply them by."""
        factor = np.ones_like(self.centre) if self.scale is None else 1 / self.scale
        return (self.centre - shard.origin).astype(dtype), factor.astype(dtype)

    def block(self, shard: Shard, index: np.ndarray, dtype: Any) -> Any:
        """Made where the shard's values are."""
        values = shard.values
        if isinstance(values, jax.Array):
            return device_block(np.dtype(dtype), *self._on_device(shard, index, dtype))
        raw, block = rows_of(values, index - shard.start), np.empty((len(index), len(self.centre) + 1), dtype)
        block[:, 0] = self.intercept
        if self.scale is None:
            np.subtract(raw, self.centre, out=block[:, 1:])
        elif 1e-20 < self.scale.min(initial=1) <= self.scale.max(initial=1) < 1e20:  # in range unscaled
            np.subtract(raw, self.centre, out=block[:, 1:])
            block *= np.r_[1, 1 / self.scale].astype(dtype)
        else:
            np.multiply(raw - self.centre, 1 / self.scale, out=block[:, 1:])
        return block

    def deferred(self, shard: Shard, index: np.ndarray, dtype: np.dtype) -> Partial:
        """For a compiled pass: a function that gives the block, in the working precision."""
        if isinstance(shard.values, jax.Array):
            return Partial(_working_block, *self._on_device(shard, index, dtype))
        return sent(self.block(shard, index, dtype), shard.device)

    def _on_device(self, shard: Shard, index: np.ndarray, dtype: Any) -> tuple:
        # The centre must be subtracted in floats that hold the values: integers would wrap round.
        exact = jax.dtypes.canonicalize_dtype(np.promote_types(shard.values.dtype, dtype))
        local = (index - shard.start).astype(np.int32)
        return shard.values, local, *self.transform(shard, exact), self.intercept


@compiled(1)
def device_block(dtype: Any, values: Any, index: Any, shift: Any, factor: Any, intercept: Any) -> jax.Array:
    first = jnp.full((len(index), 1), intercept, dtype)
    return jnp.concatenate(
        [first, ((values[index].astype(shift.dtype) - shift) * factor).astype(dtype)], axis=1
    )


def _working_block(*arguments: Any) -> jax.Array:
    return device_block(jnp.result_type(float), *arguments)


def rows_of(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    """values[index], without a copy where the rows are consecutive."""
    at = as_slice(index)
    return values.take(index, axis=0) if at is index and values.flags.c_contiguous else values[at]


def as_slice(index: np.ndarray) -> np.ndarray | slice:
    """A slice if the rows are consecutive, since it is far quicker to index with."""
    consecutive = len(index) > 0 and index[-1] - index[0] == len(index) - 1 and (np.diff(index) == 1).all()
    return slice(index[0], index[-1] + 1) if consecutive else index


def stays_narrow(values: Any, dtype: np.dtype) -> bool:
    """Whether a solver's copy of X keeps X's own precision, and is widened a block at a time."""
    return (
        isinstance(values, np.ndarray) and values.dtype == np.float32 != dtype and values.size >= NARROW_FROM
    )
