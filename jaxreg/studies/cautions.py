"""Keep the warnings of a job, for its report."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def recorded_warnings(*, show: bool) -> Iterator[list[str]]:
    """Yield the list of their texts. Those about JAX's cache say nothing of the result, and are passed on."""
    texts: list[str] = []
    pass_on = warnings.showwarning

    def record(message: Warning | str, *rest: Any, **more: Any) -> None:
        about_cache = "persistent compilation cache" in str(message)
        if not about_cache:
            texts.append(str(message))
        if show or about_cache:
            pass_on(message, *rest, **more)

    with warnings.catch_warnings():
        warnings.showwarning = record
        yield texts
