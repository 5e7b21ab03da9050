"""A pytree of parameters as one vector, and the names of its entries."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import jax
import numpy as np


@dataclass(frozen=True)
class Layout:
    """Leaf i has the name `names[i]`, the shape `shapes[i]` and the entries `spans[i]` of the vector.

    The entries `held` by a weight of inf are 0, in a point and in a gradient.
    """

    tree: Any
    names: tuple[str, ...]
    shapes: tuple[tuple[int, ...], ...]
    held: tuple[int, ...] = ()

    @classmethod
    def of(cls, params: Any) -> Self:
        leaves, tree = jax.tree.flatten_with_path(params)
        return cls(tree, tuple(_name(path) for path, _ in leaves), tuple(np.shape(x) for _, x in leaves))

    @cached_property
    def spans(self) -> list[slice]:
        ends = np.cumsum([0, *(np.prod(shape, dtype=int) for shape in self.shapes)]).tolist()
        return [slice(start, stop) for start, stop in pairwise(ends)]

    @property
    def size(self) -> int:
        return self.spans[-1].stop

    @cached_property
    def free(self) -> np.ndarray:
        return ~np.isin(np.arange(self.size), self.held)

    def is_vector_like(self, values: Any) -> bool:
        """Whether these parameters and `values` are both n numbers in a row, as an array, list or tuple."""
        numbers = [0.0] * self.size
        rows = [self.of(row) for row in (np.zeros(self.size), numbers, tuple(numbers))]
        return self in rows and self.of(values) in rows

    def pack(self, params: Any) -> np.ndarray:
        vector = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(params)], dtype=np.float64)
        return np.where(self.free, vector, 0) if self.held else vector

    def unpack(self, vector: Any) -> Any:
        vector = vector * self.free if self.held else vector
        leaves = [vector[span].reshape(shape) for span, shape in zip(self.spans, self.shapes, strict=True)]
        return jax.tree.unflatten(self.tree, leaves)

    def by_leaf(self, reduce: Any, values: np.ndarray) -> np.ndarray:
        """`values`, with each entry along the last axis replaced by `reduce` over its leaf."""
        result = np.empty(values.shape)
        for span in self.spans:
            if span.stop > span.start:
                result[..., span] = reduce(values[..., span], axis=-1, keepdims=True)
        return result

    def entry(self, index: int) -> str:
        return self.places(np.arange(self.size) == index)[0]

    def leaves(self, mask: np.ndarray) -> list[str]:
        """The names of the leaves that hold a marked entry."""
        return [name for name, span in zip(self.names, self.spans, strict=True) if mask[span].any()]

    def places(self, mask: Any, most: int = 100) -> list[str]:
        """The marked entries. A leaf stands for its entries if all of several, or over `most`, are marked."""
        places = []
        for name, shape, span in zip(self.names, self.shapes, self.spans, strict=True):
            marked = np.argwhere(mask[span].reshape(shape))
            if len(marked) > most or (len(marked) and not shape) or (len(marked) > 1 and mask[span].all()):
                places.append(name)
            else:
                places += [f"{name}{index.tolist()}" for index in marked]
        return places


def _name(path: tuple[Any, ...]) -> str:
    name = "".join(
        str(key) if hasattr(key, "idx") else "." + jax.tree_util.keystr((key,), simple=True) for key in path
    )
    return name[1:] if name.startswith(".") else f"params{name}"
