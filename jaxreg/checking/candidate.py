"""Call a user's gradient or cost on copies of the inputs, and survive whatever it does."""

import inspect
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.checking.problem import Problem
from jaxreg.checking.report import Finding
from jaxreg.model import Params
from jaxreg.rows.precision import working_precision


class Unusable(Exception):
    """The candidate gave no numbers to compare."""

    def __init__(self, finding: Finding) -> None:
        self.finding = finding


class Candidate:
    """A function of (params, X, y, lam), seen as a function from a vector and λ to a vector.

    `source` is its name in the report; a "cost" returns one number. `eps` is the coarsest precision
    that it has been given or has answered in.
    """

    def __init__(self, source: str, function: Any, problem: Problem, flat: bool = False) -> None:
        self.source, self.eps = source, float(np.finfo(problem.dtype).eps)
        self._function, self._problem, self._flat = function, problem, flat
        self._weights_as = None if problem.weights is None else _weights_parameter(function)
        self._wants_jax: bool | None = None
        self._X = problem.X
        if problem.X is not None:  # refilled before each call, which is far quicker than a new copy
            shape = (len(problem.X), problem.X.shape[1] + 1) if flat else problem.X.shape
            self._X = np.empty_like(problem.X, shape=shape)

    def __call__(self, point: np.ndarray, lam: float, stretch: float = 1.0) -> np.ndarray:
        """`stretch` multiplies X, and y where it is not a label."""
        with working_precision(self._problem.dtype), warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # saturated points overflow on purpose
            try:
                result = self._call(point, lam, stretch)
            except (OverflowError, ZeroDivisionError, FloatingPointError):  # Python's words for inf and NaN
                return np.full(1 if self.source == "cost" else len(point), np.nan)
            except (Exception, SystemExit) as error:
                if str(error).startswith(("math domain error", "expected a positive input")):  # math.log(0)
                    return np.full(1 if self.source == "cost" else len(point), np.nan)
                message = f"it raised {type(error).__name__}: {error}"
                raise Unusable(Finding("raised", message, source=self.source)) from error
            return self._read(result)

    def _call(self, point: np.ndarray, lam: float, stretch: float) -> Any:
        """NumPy arrays suit most code, but only JAX's have `.at`, so a first failure earns a second try."""
        if self._wants_jax is not None:
            return self._call_with(self._wants_jax, point, lam, stretch)
        try:
            result, self._wants_jax = self._call_with(False, point, lam, stretch), False
        except (AttributeError, TypeError) as error:
            try:
                result, self._wants_jax = self._call_with(True, point, lam, stretch), True
            except Exception:
                if "'at'" in str(error):
                    raise
                raise error from None
        return result

    def _call_with(self, on_jax: bool, point: np.ndarray, lam: float, stretch: float) -> Any:
        problem = self._problem
        params = problem.layout.unpack(point.astype(problem.dtype))
        y, weights = jax.tree.map(np.array, (problem.y, problem.weights))
        if self._flat:
            params = np.concatenate([params.b[None], params.w])
            self._X[:, 0] = 1
        if problem.X is not None:
            features = self._X[:, 1:] if self._flat else self._X
            features[...] = problem.X if stretch == 1 or problem.model is None else problem.X * stretch
        if problem.built_in and not problem.function.classifies:
            y *= stretch
        arguments = params, None if problem.X is None else self._X.view(), y, weights
        params, X, y, weights = jax.tree.map(jnp.array, arguments) if on_jax else arguments
        if self._weights_as is None:
            return self._function(params, X, y, float(lam))
        if self._weights_as == "":
            return self._function(params, X, y, float(lam), weights)
        return self._function(params, X, y, float(lam), **{self._weights_as: weights})

    def _read(self, result: Any) -> np.ndarray:
        problem, layout = self._problem, self._problem.layout
        if self.source == "cost":
            leaves, shapes, wanted = [result], [()], "one number"
        elif self._flat:
            shapes = [(layout.shapes[0][0] + 1, *layout.shapes[1])]
            leaves, wanted = [result], f"one array of shape {shapes[0]}, like θ"
        elif problem.model is not None:
            shapes, wanted = list(layout.shapes), "(dw, db), of shapes {} and {}".format(*layout.shapes)
            leaves = list(result) if isinstance(result, tuple | list) else [result]
        else:
            leaves, shapes = jax.tree.leaves(result), list(layout.shapes)
            wanted = f"the structure of params, {_outline(layout.unpack(np.zeros(layout.size)))}"
        arrays = [_real_array(leaf) for leaf in leaves]
        if self.source == "cost" and arrays[0].size == 1:
            arrays = [arrays[0].reshape(())]
        found = [array.shape for array in arrays]
        if found != shapes:
            hint = ". The order is dw, then db" if len(found) == 2 and found[::-1] == shapes else ""
            message = f"it returned {_outline(result)}. Return {wanted}{hint}"
            raise Unusable(Finding("shape", message, source=self.source))
        floats = [
            array.dtype for array in arrays if jnp.issubdtype(array.dtype, jnp.floating) and array.any()
        ]
        self.eps = max([self.eps, *(float(jnp.finfo(dtype).eps) for dtype in floats)])
        if self._flat and self.source != "cost":
            return layout.pack(Params(arrays[0][1:], arrays[0][0]))
        return layout.pack([array.astype(np.float64) for array in arrays])


def _real_array(value: Any) -> np.ndarray:
    """The value as an array. Anything but real numbers gets a shape that matches nothing."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError):
        array = np.asarray(None)
    real = jnp.issubdtype(array.dtype, jnp.floating) or array.dtype.kind in "iu"
    return array if real else np.empty((0,) * 9)


def _outline(result: Any) -> str:
    def word(leaf: Any) -> str:
        return f"<{leaf.dtype} array {leaf.shape}>" if hasattr(leaf, "dtype") else f"<{type(leaf).__name__}>"

    text = str(jax.tree.map(word, result)).replace("'<", "<").replace(">'", ">")
    return text if len(text) <= 300 else text[:300] + "…"


def _weights_parameter(function: Any) -> str | None:
    """The keyword by which a function takes row weights; "" for its fifth place; None if it takes none."""
    parameters = inspect.signature(function).parameters
    if "weights" in list(parameters)[4:]:
        return "weights"
    for fifth in list(parameters.values())[4:5]:
        if fifth.kind <= fifth.POSITIONAL_OR_KEYWORD and (
            fifth.default is fifth.empty or fifth.default is None
        ):
            return ""
    return None
