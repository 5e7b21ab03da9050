"""J and `jax.grad` of it, at many points at once."""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.checking.layout import Layout
from jaxreg.checking.problem import Problem
from jaxreg.design.compiling import compiled
from jaxreg.errors import InputError

BATCH = 10  # points in a call: one shape to compile, and one pass over a model's X serves them all
SMALL = 200_000  # under this much work, unwanted gradients cost less than compiling a program without them


class Evaluator(Protocol):
    """Evaluates a problem at the rows of `points`, each with its own λ: J and its gradient, or J alone."""

    def __call__(self, points: np.ndarray, lams: Any) -> tuple[np.ndarray, np.ndarray]: ...

    def costs(self, points: np.ndarray, lams: Any) -> np.ndarray: ...


class Autodiff:
    """The `Evaluator` of JAX code. It uses JAX's current precision."""

    def __init__(self, problem: Problem) -> None:
        self._small = problem.work < SMALL
        self._data = jax.device_put(jax.tree.map(widened, (problem.rows_of_function, problem.offset)))
        self._run: Callable[..., Any]
        if problem.built_in:
            self._run = partial(_run_model, problem.function, problem.layout)
        else:  # compiled afresh, since a rule that the function calls may have been mended since last time
            self._run = compiled(1)(partial(_run, jax.lax.map, problem.function, problem.layout))
        self._problem = problem

    def __call__(self, points: np.ndarray, lams: Any) -> tuple[np.ndarray, np.ndarray]:
        costs, gradients = self._in_batches(True, points, lams)
        return costs, gradients

    def costs(self, points: np.ndarray, lams: Any) -> np.ndarray:
        return self._in_batches(self._small, points, lams)[0]

    def _in_batches(self, differentiate: bool, points: np.ndarray, lams: Any) -> list[np.ndarray]:
        lams = np.broadcast_to(np.asarray(lams, np.float64), len(points))
        padded = np.minimum(np.arange(-(-len(points) // BATCH) * BATCH), len(points) - 1)
        parts = [self._batch(differentiate, points[rows], lams[rows]) for rows in padded.reshape(-1, BATCH)]
        return [np.concatenate(part, dtype=np.float64)[: len(points)] for part in zip(*parts, strict=True)]

    def _batch(self, differentiate: bool, points: np.ndarray, lams: np.ndarray) -> tuple[Any, ...]:
        try:
            try:
                return self._run(differentiate, points, lams, *self._data)
            except Exception:  # jax.grad allows Python's `if` and boolean masks, and jit does not
                self._small = False
                self._run = partial(_run, _loop, self._problem.function, self._problem.layout)
                return self._run(differentiate, points, lams, *self._data)
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"the model cannot be differentiated ({cause(error)}). Write it with jax.numpy, to return "
                "one number: loss(z, y), J(params, X, y, lam) or J(params)."
            ) from error


def _run(
    mapper: Any, function: Any, layout: Layout, differentiate: bool, points: Any, lams: Any, *data: Any
) -> tuple[Any, ...]:
    (X, y, *weights), offset = data
    keywords = {} if offset is None else {"offset": offset}

    def cost(point: Any, lam: Any) -> Any:
        return function(layout.unpack(point), X, y, lam, *weights, **keywords)

    one = jax.value_and_grad(cost) if differentiate else lambda point, lam: (cost(point, lam),)
    return mapper(lambda pair: one(*pair), (points, lams))


def _run_model(model: Any, layout: Layout, differentiate: bool, *arrays: Any) -> tuple[Any, ...]:
    return _side_by_side(layout, differentiate, model, *arrays)


@compiled(2)
def _side_by_side(layout: Layout, differentiate: bool, model: Any, *arrays: Any) -> tuple[Any, ...]:
    return _run(lambda one, pairs: jax.vmap(one)(pairs), model, layout, differentiate, *arrays)


def _loop(one: Any, pairs: tuple[Any, Any]) -> tuple[Any, ...]:
    results = [one((jnp.asarray(point), lam)) for point, lam in zip(*pairs, strict=True)]
    return tuple(np.stack(part) for part in zip(*results, strict=True))


def cause(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0].rstrip(".")


def widened(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float64, copy=False) if array.dtype.kind == "f" else array
