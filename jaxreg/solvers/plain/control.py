"""Run the solver's steps from Python, or inside the caller's own program.

From Python each step is a program of its own. Only those that call the cost depend on the number of rows, so
folds of different sizes share the rest.
"""

from collections.abc import Callable
from concurrent.futures import CancelledError
from functools import cache
from threading import Event
from typing import Any

from jax import lax

from jaxreg.design.compiling import MANY_STEPS, compiled


class Traced:
    def run(self, step: Callable, *arguments: Any) -> Any:
        return step(*arguments)

    def repeat(self, body: Callable, state: Any) -> Any:
        """While `state.going`."""
        return lax.while_loop(lambda state: state.going, body, state)

    def when[T](self, flag: Any, change: Callable[[], T], otherwise: T) -> T:
        return lax.cond(flag, change, lambda: otherwise)


class FromPython(Traced):
    def __init__(self) -> None:
        self.cancelled = Event()  # Ctrl-C reaches only the main thread, which passes it on by this

    def run(self, step: Callable, *arguments: Any) -> Any:
        if self.cancelled.is_set():
            raise CancelledError
        return _program(step)(*arguments)

    def repeat(self, body: Callable, state: Any) -> Any:
        while state.going:
            state = body(state)
        return state

    def when[T](self, flag: Any, change: Callable[[], T], otherwise: T) -> T:
        return change() if flag else otherwise


@cache
def _program(step: Callable) -> Callable:
    return compiled(0, MANY_STEPS)(step)
