"""Lay out one device's rows as `Blocks`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.design import stream
from jaxreg.design.blocks import Blocks, Narrow, aligned, padded_width
from jaxreg.design.compiling import compiled
from jaxreg.design.placement import Placement
from jaxreg.design.shards import Shard
from jaxreg.design.threads import THREADS, in_threads
from jaxreg.design.view import View, device_block, rows_of, stays_narrow

FILLED = 2**17  # entries transposed at a time, within the cache


def pack(
    view: View, shard: Shard, place: Placement, index: np.ndarray, columns: Any, layout: tuple[int, int]
) -> Blocks:
    """The shard's rows `index`, with the same rows of the pytree `columns`, in `layout` (blocks, size).

    Arrays that are made on the host stay there.
    """
    (capacity, size), d = layout, len(view.centre) + 1
    count = -(-len(index) // size)

    def in_blocks(column: np.ndarray) -> np.ndarray:
        out = aligned((capacity, *column.shape[1:], size), place.cast(column[:0]).dtype)
        by_row, mine, full = np.moveaxis(out, -1, 1), rows_of(column, index), len(index) // size
        by_row[:full] = mine[: full * size].reshape(full, *by_row.shape[1:])
        by_row[full:count, : len(index) % size] = mine[full * size :]
        return out

    if place.streams:
        X: Any = _streamed(view, shard, place, index, size)
    elif isinstance(shard.values, jax.Array):
        local = np.resize(index - shard.start, layout).astype(np.int32)
        X = _gathered(shard.values, local, len(index), *view.transform(shard, place.dtype), view.intercept)
    elif stays_narrow(shard.values, place.dtype):
        unchanged = View(view.intercept, np.zeros(d - 1), None)
        X = Narrow(
            _filled(unchanged, shard, place, index, layout, shard.values.dtype), *_affine(view, shard, place)
        )
    else:
        X = _filled(view, shard, place, index, layout, place.dtype)
    return Blocks(X, jax.tree.map(in_blocks, columns), np.array([count], np.int32))


def _filled(
    view: View, shard: Shard, place: Placement, index: np.ndarray, layout: tuple[int, int], dtype: np.dtype
) -> np.ndarray:
    (capacity, size), d = layout, len(view.centre) + 1
    X, step = aligned((capacity, padded_width(d), size), dtype), max(32, FILLED // d)

    def fill(starts: np.ndarray) -> None:
        for i, row in starts:
            block = view.block(shard, index[i * size : (i + 1) * size][row : row + step], dtype)
            X[i, :d, row : row + len(block)] = block.T

    starts = [
        divmod(i + row, size)
        for i in range(0, len(index), size)
        for row in range(0, min(size, len(index) - i), step)
    ]
    shares = np.array_split(starts, min(len(starts), 4 * THREADS)) if starts else []
    list(in_threads(fill, shares, place, len(index) * d * 10, local=True))
    return X


def _affine(view: View, shard: Shard, place: Placement) -> tuple[np.ndarray, np.ndarray]:
    """The view's shift and factor, each (1, padded width), for raw rows that start with the intercept's 1."""
    d = len(view.centre) + 1
    shift, factor = np.zeros((2, 1, padded_width(d)), place.dtype)
    factor[0, 0], (shift[0, 1:d], factor[0, 1:d]) = 1, view.transform(shard, place.dtype)
    return shift, factor


@compiled(0)
def _gathered(values: Any, index: Any, count: Any, shift: Any, factor: Any, intercept: Any) -> jax.Array:
    rows = device_block(shift.dtype, values, index.ravel(), shift, factor, intercept)
    rows = jnp.where(jnp.arange(index.size)[:, None] < count, rows, 0)
    rows = jnp.pad(rows, ((0, 0), (0, padded_width(rows.shape[1]) - rows.shape[1])))
    return rows.reshape(*index.shape, -1).swapaxes(1, 2)


def _streamed(view: View, shard: Shard, place: Placement, index: np.ndarray, size: int) -> stream.Stream:
    """The device centres and scales the rows, unless they would be rounded on their way to it."""
    (shifts, factors), d = _affine(view, shard, place), len(view.centre) + 1
    narrows, local = shard.values.dtype.itemsize > place.dtype.itemsize, index - shard.start
    shifts *= not narrows

    def write(i: int, out: np.ndarray) -> None:
        raw = rows_of(shard.values, local[i * size : (i + 1) * size])
        out[:, 0], out[:, d:] = view.intercept, 0
        out[: len(raw), 1:d] = raw - view.centre if narrows else raw
        out[len(raw) :, 1:d] = shifts[0, 1:d]  # so that the rows after the last come out as zeros

    key = np.array([stream.register(write, place)], np.int32)
    return stream.Stream(key, shifts, factors, size, place.on_host)
