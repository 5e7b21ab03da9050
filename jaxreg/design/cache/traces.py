"""Digest what a traced function computes, with its derivative rules and the values that it closes over."""

import sys
from functools import cache, partial
from hashlib import sha256
from typing import Any, NamedTuple

import numpy as np

from jaxreg.design.cache.describing import Undescribable, describe
from jaxreg.support.jax_internals import (
    UNSPECIFIED,
    FlatTree,
    Jaxpr,
    JaxprEqn,
    Literal,
    Primitive,
    jaxprs_in_params,
)

MOST_NUMBERS = 32  # different ones; beyond these, a loop may have written rows into the code one by one


class Digest(NamedTuple):
    value: bytes
    may_hold_rows: bool  # it closes over an array, so its programs must stay off the disk


def digest_of(jaxpr: Jaxpr, order: int = 0) -> Digest:
    """It covers the derivatives up to this `order`.

    Raises `Undescribable` if a part is opaque, such as a callback or a `custom_vjp`.
    """
    reader = _Reader()
    value = reader.read(jaxpr, order)
    return Digest(bytes.fromhex(value), reader.has_array or len(reader.numbers) > MOST_NUMBERS)


def calls_back(jaxpr: Jaxpr) -> bool:
    """Whether it runs Python code, which an executable can reach only in its own process."""
    return any(
        "callback" in equation.primitive.name or any(map(calls_back, jaxprs_in_params(equation.params)))
        for equation in jaxpr.eqns
    )


class _Reader:
    def __init__(self) -> None:
        self.has_array = False
        self.numbers: set[Any] = set()
        self._read: dict[tuple[Jaxpr, int], str] = {}

    def read(self, jaxpr: Jaxpr, order: int) -> str:
        if (jaxpr, order) not in self._read:
            places: dict[Any, int] = {}

            def atom(a: Any) -> str:
                own = self._constant(a.val) if isinstance(a, Literal) else places.setdefault(a, len(places))
                return f"{own}:{a.aval!r}"

            lines = [[*map(self._constant, jaxpr.consts)], [*map(atom, (*jaxpr.constvars, *jaxpr.invars))]]
            for e in jaxpr.eqns:
                lines += [[self._operation(e, order), *map(atom, e.invars)], [*map(atom, e.outvars)]]
            lines.append([*map(atom, jaxpr.outvars)])
            self._read[jaxpr, order] = sha256(repr(lines).encode()).hexdigest()
        return self._read[jaxpr, order]

    def _constant(self, value: Any) -> str:
        try:
            array = np.asarray(value)
        except (TypeError, RuntimeError) as error:  # a tracer, a random key, or an array of other processes
            raise Undescribable(type(value)) from error
        first = array.flat[:1]
        if array.size > 1 and (array != first).any():  # an array of ones is only one number
            self.has_array = True
        elif array.dtype.kind not in "biu":
            self.numbers.add(repr(first.tolist()))
        return f"{array.dtype}{array.shape}{sha256(array.tobytes()).hexdigest()}"

    def _operation(self, equation: JaxprEqn, order: int) -> str:
        if equation.primitive not in _primitives_of_jax():
            raise Undescribable(equation.primitive)
        params = dict(equation.params)
        if equation.primitive.name == "custom_jvp_call":
            params["jvp_jaxpr_fun"] = self._rule(equation, order)
        words = describe(sorted(params.items()), partial(self._parameter, order))
        return f"{equation.primitive.name}{words}{equation.ctx!r}"

    def _parameter(self, order: int, value: Any) -> str | None:
        if isinstance(value, Jaxpr):
            return self.read(value, order)
        if isinstance(value, float | np.floating):
            return self._constant(value)
        if isinstance(value, FlatTree):  # how a `scan` groups its arguments
            return describe((type(value), vars(value)), partial(self._parameter, order))
        return "unspecified" if value is UNSPECIFIED else None

    def _rule(self, equation: JaxprEqn, order: int) -> Any:
        """A rule usually calls its own function again, so only the `order` ends them."""
        if not order:
            return None
        thunk, count = equation.params["jvp_jaxpr_fun"], len(equation.invars) - equation.params["num_consts"]
        if equation.params["symbolic_zeros"]:  # it is another rule for each choice of arguments
            raise Undescribable(thunk)
        try:
            jaxpr, constants, zeros = thunk.call_wrapped(*[False] * count)
        except Exception as error:  # a user's rule, which may never be needed
            raise Undescribable(thunk) from error
        return self.read(jaxpr, order - 1), [*map(self._constant, constants)], zeros


@cache
def _primitives_of_jax() -> set[Primitive]:
    """The name of any other says nothing about what it computes."""
    modules = [module for name, module in sys.modules.copy().items() if name.startswith("jax._src.")]
    return {p for module in modules for p in vars(module).copy().values() if issubclass(type(p), Primitive)}
