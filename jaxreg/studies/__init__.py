"""Studies: a grid of jobs described by a config, and the folder that holds their results."""

from importlib import import_module
from typing import Any

# Names load on first use, so that a mistake in a config is reported without waiting for JAX.
_HOMES = {"run_study": "runner", "load_study": "study", "Study": "study"}
__all__ = [*_HOMES]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
