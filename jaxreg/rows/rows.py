"""The one way that a solver reaches X: a function of a block of rows, summed or collected."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.rows.blocks import Blocks, aligned_zeros, block_layout, padded
from jaxreg.rows.lanes import in_lanes
from jaxreg.rows.placement import Placement

BLOCK_ENTRIES = 2**18  # a block of 2 MB stays in a CPU's cache
DEVICE_BLOCK_ENTRIES = 2**25
STRIP = 64  # rows that are transposed at a time, to stay in cache
FILLED = 1024  # rows transposed at a time, within the cache
SAMPLE = 15  # rows whose median is near enough to the centre


@dataclass(frozen=True)
class Rows:
    """X as the solvers see it: [1, (X − centre) / scale], made a block at a time and never whole.

    The first column is zero when there is no intercept. A function `f(block, index)` gets the block for
    the row numbers `index`, as a NumPy array on the host (where BLAS has a symmetric product, at half the
    cost of XLA's) and as a JAX array on an accelerator. It may overwrite the block. `lift` puts its other
    operands in the same place, and results come back as float64 NumPy arrays.
    """

    X: Any
    placement: Placement
    intercept: bool
    centre: np.ndarray
    scale: np.ndarray | None = None
    single: np.ndarray | None = None  # every block at once, in float32

    @classmethod
    def of(cls, X: Any, placement: Placement, intercept: bool, index: np.ndarray | None = None) -> "Rows":
        """Centre on the median of a few of the rows `index`, if there is an intercept to take up the shift.

        A median is one of the values, so the subtraction is exact for timestamps and for constant columns,
        and one outlier does not move it.
        """
        centre = np.zeros(X.shape[1])
        if intercept:
            index = np.arange(len(X)) if index is None else index
            sample = np.asarray(X[index[np.linspace(0, len(index) - 1, SAMPLE).astype(int)]], np.float64)
            centre = np.sort(np.ascontiguousarray(sample.T))[:, SAMPLE // 2]
        if not placement.on_host:
            if placement.dtype != X.dtype and not isinstance(X, jax.Array):
                X = np.asarray(X)  # centred on the host, block by block, before it is rounded
            else:
                X = jax.device_put(X, placement.device)
        return cls(X, placement, intercept, centre)

    @property
    def width(self) -> int:
        return self.X.shape[1] + 1

    def scaled(self, scale: np.ndarray) -> "Rows":
        return replace(self, scale=scale)

    def with_single(self) -> "Rows":
        """Keep a float32 copy, for a solver that will make many passes in that precision."""
        if not self.placement.on_host:
            return self
        single = np.empty((len(self.X), self.width), np.float32)
        list(self.each(lambda X, index: single.__setitem__(index, X), np.arange(len(single)), np.float32))
        return replace(self, single=single)

    def lift(self, array: Any, dtype: Any = None) -> Any:
        dtype = dtype or self.placement.dtype
        return np.asarray(array, dtype) if self.placement.on_host else self.placement.put(array, dtype)

    def each(
        self, f: Callable[[Any, np.ndarray], Any], index: np.ndarray, dtype: Any = None
    ) -> Iterator[Any]:
        """f of each block of the rows `index`, in order."""
        entries = BLOCK_ENTRIES if self.placement.on_host else DEVICE_BLOCK_ENTRIES
        size = max(entries // self.width, min(self.width, 1024) * (self.width <= 8192), 1)
        parts = np.array_split(index, max(1, -(-len(index) // min(size, entries // 32))))
        work = len(parts[0]) * self.width * 50
        return in_lanes(lambda part: f(self._block(part, dtype), part), parts, self.placement, work)

    def map(self, f: Callable[[Any, np.ndarray], Any], index: np.ndarray) -> np.ndarray:
        """The per-row results of f, joined."""
        return np.concatenate(list(self.each(f, index)), dtype=np.float64)

    def sum(self, f: Callable[[Any, np.ndarray], tuple], index: np.ndarray, dtype: Any = None) -> tuple:
        """Σ over blocks of the tuple of arrays that f returns."""
        return _total(self.each(f, index, dtype))

    def sums(self, f: Callable[[Any, np.ndarray, Any], tuple], counts: np.ndarray, dtype: Any = None) -> list:
        """For each vector of `counts` (sets, m), the sum of f(block, index, count), linear in the count.

        Rows that belong to the same sets are summed once, so k folds cost one pass. Groups are only ever
        added: subtracting a fold from the total would cancel when it holds an outlier.
        """
        groups = _alike(counts)
        work = counts.shape[1] * self.width * 50 / len(counts)

        def total(job: tuple[np.ndarray, np.ndarray | None]) -> tuple:
            index, count = job
            return self.sum(
                lambda X, i: f(X, i, 1.0 if count is None else count[i].astype(float)), index, dtype
            )

        jobs = [(np.flatnonzero(c), c) for c in counts] if groups is None else [(g, None) for g in groups]
        few_blocks = counts.shape[1] * self.width < 4 * len(jobs) * BLOCK_ENTRIES or self.width > 256
        parts = list(in_lanes(total, jobs, self.placement, work if few_blocks and len(jobs) > 5 else 0))
        if groups is None:
            return parts
        return [_total(part for part, g in zip(parts, groups, strict=True) if c[g[0]]) for c in counts]

    def each_columns(self, f: Callable[[Any, slice], Any]) -> Iterator[Any]:
        """f of each block of centred columns, without the leading ones. For data with few rows."""
        m, n = self.X.shape
        size = max(BLOCK_ENTRIES // m, 1024) if self.placement.on_host else DEVICE_BLOCK_ENTRIES // m

        def one(part: slice) -> Any:
            return f(self.lift(self.X[:, part] - self.centre[part]), part)

        return in_lanes(one, [slice(j, j + size) for j in range(0, n, size)], self.placement, m * size * 50)

    def blocks(self, index: np.ndarray, columns: Any, dtype: Any = None) -> Blocks:
        """The rows `index`, and the same rows of the pytree `columns`, for use in a compiled loop.

        X gains zero columns, up to `padded(self.width)`.
        """
        place, dtype = self.placement, np.dtype(dtype or self.placement.dtype)
        capacity, size = block_layout(len(index), self.width, place.on_host)
        parts = [index[i : i + size] for i in range(0, len(index), size)]
        shape = (capacity, padded(self.width), size)
        if place.on_host:
            X = aligned_zeros(shape, dtype)

            def fill(at: tuple[int, int]) -> None:
                i, start = at
                block = self._block(parts[i][start : start + FILLED], dtype)
                X[i, : self.width, start : start + len(block)] = block.T

            starts = [(i, start) for i, part in enumerate(parts) for start in range(0, len(part), FILLED)]
            list(in_lanes(fill, starts, place, min(size, FILLED) * self.width * 50))
        else:
            X = jnp.zeros(shape, dtype)
            for i, part in enumerate(parts):
                X = _write(X, self._block(part, dtype), i)

        def in_blocks(column: np.ndarray) -> jax.Array:
            out = np.zeros((capacity * size, *column.shape[1:]), column.dtype)
            out[: len(index)] = column[index]
            return place.put(out.reshape(capacity, size, *column.shape[1:]), dtype)

        return Blocks(
            place.put(X, dtype) if place.on_host else X,
            jax.tree.map(in_blocks, columns),
            place.put(np.int32(len(parts))),
        )

    def by_column(self, index: np.ndarray, size: int) -> np.ndarray:
        """A copy of the rows `index` on the host, (blocks, width, size), from which columns are cheap to take.

        `size` is a multiple of STRIP, and the last block is padded with zeros.
        """
        held = np.zeros((-(-len(index) // size), self.width, size), self.placement.dtype)

        def fill(start: int) -> None:
            part = index[start : start + STRIP]
            held[start // size, :, start % size :][:, : len(part)] = self._block(part, None).T

        starts = np.array_split(np.arange(0, len(index), STRIP), 8)
        list(in_lanes(lambda some: list(map(fill, some)), starts, self.placement, held.size * 5))
        return held

    def _block(self, index: np.ndarray, dtype: Any) -> Any:
        dtype = dtype or self.placement.dtype
        if self.single is not None and dtype == np.float32:
            return self.single.take(index, axis=0)
        if isinstance(self.X, jax.Array):
            shifted = self.X[index] - self.lift(self.centre)
            shifted = shifted if self.scale is None else shifted / self.lift(self.scale)
            return jnp.pad(shifted.astype(dtype), ((0, 0), (1, 0)), constant_values=int(self.intercept))
        contiguous = len(index) > 0 and index[-1] - index[0] == len(index) - 1 and (np.diff(index) == 1).all()
        raw = self.X[index[0] : index[-1] + 1] if contiguous else self.X[index]
        block = np.empty((len(index), self.width), dtype)
        block[:, 0] = self.intercept
        if self.scale is None:
            np.subtract(raw, self.centre, out=block[:, 1:])
        else:
            np.multiply(raw - self.centre, 1 / self.scale, out=block[:, 1:])
        return self.lift(block, dtype)


@jax.jit(donate_argnums=0)
def _write(X: jax.Array, block: jax.Array, i: Any) -> jax.Array:
    return jax.lax.dynamic_update_slice(X, block.T[None], (i, 0, 0))


def _total(parts: Any) -> tuple:
    def add(total: tuple, part: tuple) -> tuple:
        return tuple(np.add(a, b, out=a) for a, b in zip(total, part, strict=True))

    parts = iter(parts)
    return reduce(add, parts, tuple(np.array(a, np.float64) for a in next(parts)))


def _alike(counts: np.ndarray) -> list[np.ndarray] | None:
    """The row numbers of each group of rows that are in the same sets, if grouping saves work."""
    if not 1 < len(counts) <= 64 or counts.max() > 1:
        return None
    code = np.zeros(counts.shape[1], np.min_scalar_type(2 ** len(counts) - 1))
    for count in counts:
        code = 2 * code + count.astype(code.dtype)
    order = np.argsort(code, kind="stable")
    starts = np.flatnonzero(code[order][1:] != code[order][:-1]) + 1
    if len(starts) > 2 * len(counts):
        return None
    return [group for group in np.split(order, starts) if code[group[0]]]
