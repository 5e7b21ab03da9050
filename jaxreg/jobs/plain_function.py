"""Fix a plain function as it is now, so that no value it reads from outside goes stale in compiled code."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr, jaxprs_in_params

from jaxreg.design.cache.executables import Digested
from jaxreg.errors import InputError
from jaxreg.inputs.snapshot import fingerprint
from jaxreg.jobs.train_rows import require_function
from jaxreg.training.objectives import one_number, takes_key, traced


@dataclass(frozen=True)
class Current(Digested):
    """Two are equal, and so share compiled programs, only if they compute the same."""

    function: Callable = field(compare=False)
    identity: Any  # of an opaque function
    program: Jaxpr = field(compare=False)

    def __call__(self, params: Any, X: Any, *rest: Any) -> Any:
        return self.function(params, X, *rest)


def checked(function: Any, what: str = "the function") -> Callable:
    """The same function, whose failures name their cause."""

    def call(params: Any, X: Any, *rest: Any) -> Any:
        try:
            with traced(what):
                return function(params, X, *rest)
        except InputError:
            raise
        except Exception as error:
            cause = (str(error) or repr(error)).splitlines()[0]
            raise InputError(
                f"{what} failed on X of shape {jax.tree.map(jnp.shape, X)}, with {type(error).__name__}: "
                f"{cause.rstrip('.')}. Give an init of the shapes that it expects, and keep whatever has an "
                "entry for each row in X or y, which folds divide."
            ) from error

    return call


def read_cost(function: Any) -> Callable:
    require_function(function, "model", None, None)
    if takes_key(function, or_none=False):
        raise InputError(
            "the function takes a random key, so it has no one minimum. Fix the key, or use train."
        )
    return lambda *arguments: one_number(checked(function)(*arguments))


def current(function: Callable, *arguments: Any, with_gradient: bool = True) -> Current:
    """A rule of the user's own for the derivative shows only in the gradient."""

    def fresh(*arguments: Any) -> Any:  # a new function, which JAX has no trace of
        return function(*arguments)

    try:
        program = jax.jit(jax.value_and_grad(fresh) if with_gradient else fresh).trace(*arguments)
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(
            f"the function has no gradient ({str(error).splitlines()[0]}). Return a float, by operations "
            "that jax.grad can differentiate."
        ) from error
    digest, identity = fingerprint(function, program)
    return Current(digest, function, identity and identity[1], program.jaxpr)


def largest_array(program: Jaxpr) -> int:
    """The most entries in a value that the program computes."""
    sizes = [getattr(value.aval, "size", 1) for equation in program.eqns for value in equation.outvars]
    inner = [largest_array(part) for equation in program.eqns for part in jaxprs_in_params(equation.params)]
    return max([1, *sizes, *inner])
