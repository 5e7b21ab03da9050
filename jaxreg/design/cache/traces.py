"""Digest what a traced function computes, with its derivative rules and the values that it closes over."""

import sys
from functools import cache, partial
from hashlib import sha256
from typing import Any, NamedTuple

import numpy as np
from jax._src.core import Jaxpr, JaxprEqn, Literal, Primitive, jaxprs_in_params
from jax._src.named_sharding import UNSPECIFIED

from jaxreg.design.cache.describing import Undescribable, describe

MOST_NUMBERS = 32  # different ones; beyond these, a loop may have written rows into the code one by one
DEEPEST_RULE = 8  # derivative rules that call further functions with rules


class Digest(NamedTuple):
    value: bytes
    may_hold_rows: bool  # it closes over an array, so its programs must stay off the disk


def digest_of(jaxpr: Jaxpr) -> Digest:
    """Raises `Undescribable` if something in it is opaque, such as a callback or a `custom_vjp`."""
    reader = _Reader()
    value = reader.read(jaxpr, ())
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
        self._read: dict[tuple[Jaxpr, tuple], str] = {}

    def read(self, jaxpr: Jaxpr, rules: tuple) -> str:
        """`rules` are the derivative rules that led here."""
        if (jaxpr, rules) not in self._read:
            places: dict[Any, int] = {}

            def atom(a: Any) -> str:
                own = self._constant(a.val) if isinstance(a, Literal) else places.setdefault(a, len(places))
                return f"{own}:{a.aval!r}"

            lines = [[*map(self._constant, jaxpr.consts)], [*map(atom, (*jaxpr.constvars, *jaxpr.invars))]]
            for e in jaxpr.eqns:
                lines += [[self._operation(e, rules), *map(atom, e.invars)], [*map(atom, e.outvars)]]
            lines.append([*map(atom, jaxpr.outvars)])
            self._read[jaxpr, rules] = sha256(repr(lines).encode()).hexdigest()
        return self._read[jaxpr, rules]

    def _constant(self, value: Any) -> str:
        try:
            array = np.asarray(value)
        except (TypeError, RuntimeError) as error:  # a tracer, a random key, or an array of other processes
            raise Undescribable(type(value)) from error
        self.has_array |= array.ndim > 0
        if array.ndim == 0 and array.dtype.kind not in "biu":
            self.numbers.add(repr(array.item()))
        return f"{array.dtype}{array.shape}{sha256(array.tobytes()).hexdigest()}"

    def _operation(self, equation: JaxprEqn, rules: tuple) -> str:
        if equation.primitive not in _primitives_of_jax():
            raise Undescribable(equation.primitive)
        params = dict(equation.params)
        if equation.primitive.name == "custom_jvp_call":
            params["jvp_jaxpr_fun"] = self._rule(equation, rules)
        words = describe(sorted(params.items()), partial(self._parameter, rules))
        return f"{equation.primitive.name}{words}{equation.ctx!r}"

    def _parameter(self, rules: tuple, value: Any) -> str | None:
        if isinstance(value, Jaxpr):
            return self.read(value, rules)
        if isinstance(value, float | np.floating):
            return self._constant(value)
        return "unspecified" if value is UNSPECIFIED else None

    def _rule(self, equation: JaxprEqn, rules: tuple) -> Any:
        """A rule usually calls its own function, and then ends there."""
        thunk, function = equation.params["jvp_jaxpr_fun"], equation.params["call_jaxpr"]
        this = self.read(function, ()), thunk.debug_info.func_src_info
        if this in rules:
            return rules.index(this)
        if len(rules) == DEEPEST_RULE or equation.params["symbolic_zeros"]:
            raise Undescribable(thunk)
        try:
            jaxpr, constants, zeros = thunk.call_wrapped(
                *[False] * (len(equation.invars) - equation.params["num_consts"])
            )
        except Exception as error:  # a user's rule, which may never be needed
            raise Undescribable(thunk) from error
        return self.read(jaxpr, (*rules, this)), [*map(self._constant, constants)], zeros


@cache
def _primitives_of_jax() -> set[Primitive]:
    """The name of any other says nothing about what it computes."""
    modules = [module for name, module in sys.modules.copy().items() if name.startswith("jax._src.")]
    return {p for module in modules for p in vars(module).copy().values() if issubclass(type(p), Primitive)}
