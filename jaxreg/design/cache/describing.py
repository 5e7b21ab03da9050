"""Put a static value into words that are the same in every process, and differ if the value does."""

import sys
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec, Sharding
from jax.tree_util import PyTreeDef

# A name stands for the code only in these packages, whose versions are part of every key.
KNOWN_PACKAGES = {"builtins", "functools", "jax", "jaxlib", "jaxreg", "ml_dtypes", "numpy", "optax"}


class Undescribable(Exception):
    """A value whose effect on a program cannot be told for certain, such as a user's function."""


def describe(value: Any, special: Callable[[Any], str | None] = lambda _: None) -> str:
    """`special` is asked first about each part, and gives None for those that it does not know."""
    kind = type(value)
    if value is None or kind in (bool, int, float, complex, str, bytes):
        return repr(value)
    if (words := special(value)) is not None:
        return words
    if isinstance(value, type) or (callable(value) and hasattr(value, "__qualname__")):
        return _name(value)
    name = "Sharding" if isinstance(value, Sharding) else _name(kind)  # JAX is retiring its kinds' names
    parts = [describe(part, special) for part in _parts(value)]
    return f"{name}({','.join(sorted(parts) if kind in (set, frozenset) else parts)})"


def _parts(value: Any) -> Any:
    match value:
        case Enum():
            return [value.name]
        case tuple() | list() | set() | frozenset():
            return value
        case dict():
            return value.items()
        case np.generic():
            return value.dtype, value.tobytes()
        case np.dtype():
            return value.name, value.str
        case partial():
            return value.func, value.args, value.keywords
        case PyTreeDef():
            return value.node_data(), *value.children()
        case jax.Device():
            return value.platform, value.process_index, value.id
        case Mesh():
            return value.abstract_mesh, *value.devices.flat
        case NamedSharding():
            return value.mesh, value.spec, value.memory_kind
        case Sharding() if value.num_devices == 1:
            return value.device_set, value.memory_kind
        case AbstractMesh() | PartitionSpec() | jax.core.ShapedArray():
            return [repr(value)]
    if is_dataclass(value):
        return [getattr(value, field.name) for field in fields(value)]
    raise Undescribable(type(value))


def _name(value: Any) -> str:
    """Of a class or a function that its name leads back to. A closure has no such name."""
    module = getattr(value, "__module__", None) or ""
    if module.partition(".")[0] in KNOWN_PACKAGES:
        found: Any = sys.modules.get(module)
        for part in (name := value.__qualname__).split("."):
            found = getattr(found, part, None)
        if value is found or value is getattr(found, "__wrapped__", None) or value is type(None):
            return f"{module}.{name}"
    raise Undescribable(value)
