"""Call a user's gradient or cost on copies of the inputs, and survive whatever it does."""

import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.checking.problem import Problem
from jaxreg.checking.report import Finding
from jaxreg.checking.signatures import ignoring_rows, takes_offset, weights_parameter
from jaxreg.design.precision import exact_arithmetic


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
        self.size = 1 if source == "cost" else problem.layout.size
        self._function = (
            ignoring_rows(function) if problem.of_params_alone and source != "autodiff" else function
        )
        self._problem, self._flat = problem, flat
        self._weights_as = None if problem.weights is None else weights_parameter(function)
        self.misses_weights = problem.weights is not None and self._weights_as is None
        self._offset = problem.offset if problem.offset is not None and takes_offset(function) else None
        self.misses_offset = problem.offset is not None and self._offset is None
        self._wants_jax: bool | None = None
        self._X = problem.X
        if problem.X is not None:  # refilled before each call, which is far quicker than a new copy
            shape = (len(problem.X), problem.X.shape[1] + 1) if flat else problem.X.shape
            self._X = np.empty_like(problem.X, shape=shape)

    def __call__(
        self, point: np.ndarray, lam: float, stretch: float = 1.0, extreme: bool = False
    ) -> np.ndarray:
        """`stretch` multiplies X, the offset, and y where it is an amount.

        At an `extreme` probe an arithmetic error counts as NaN: `math` raises where NumPy overflows.
        """
        with exact_arithmetic(self._problem.dtype), warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # saturated points overflow on purpose
            try:
                result = self._call(point, lam, stretch)
            except (Exception, SystemExit) as error:
                if extreme and isinstance(error, ArithmeticError | ValueError):
                    return np.full(self.size, np.nan)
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
        y, weights, offset = jax.tree.map(np.array, (problem.y, problem.weights, self._offset))
        if self._flat:
            params = np.concatenate([params.b[None], params.w])
            self._X[:, 0] = 1
        if problem.X is not None:
            features = self._X[:, 1:] if self._flat else self._X
            features[...] = problem.X if stretch == 1 or problem.model is None else problem.X * stretch
        if problem.model and (problem.model.family.of_residuals or problem.model.family.log_link):
            y *= stretch
        keywords = {} if offset is None else {"offset": offset * problem.dtype.type(stretch)}
        if self._weights_as:
            keywords[self._weights_as] = weights
        fifth = [weights] if self._weights_as == "" else []
        arguments = params, None if problem.X is None else self._X.view(), y, fifth, keywords
        params, X, y, fifth, keywords = jax.tree.map(jnp.array, arguments) if on_jax else arguments
        return self._function(params, X, y, float(lam), *fifth, **keywords)

    def _read(self, result: Any) -> np.ndarray:
        layout = self._problem.layout
        shapes: list[tuple[int, ...]]
        if self.source == "cost":
            leaves, shapes = [result], [()]
        elif self._flat:
            leaves, shapes = [result], [(layout.shapes[0][0] + 1, *layout.shapes[1])]
        elif self._problem.model is not None:
            leaves, shapes = (
                list(result) if isinstance(result, tuple | list) else [result],
                list(layout.shapes),
            )
        else:
            leaves, shapes = jax.tree.leaves(result), list(layout.shapes)
        arrays = real_arrays(leaves)
        if self.source == "cost":
            arrays = [array.squeeze() for array in arrays]
        found = [array.shape for array in arrays]
        if found != shapes and not (arrays and self.source != "cost" and layout.is_vector_like(result)):
            hint = ", in that order" if found[::-1] == shapes else ""
            message = f"it returned {outline(result)}. Return {self._wanted(shapes)}{hint}"
            raise Unusable(Finding("shape", message, source=self.source))
        for array in arrays:
            if array.dtype != np.float64 and array.dtype.kind not in "iu" and array.any():
                self.eps = max(self.eps, float(jnp.finfo(array.dtype).eps))
        if self.source == "cost":
            return arrays[0].astype(np.float64).ravel()
        if self._flat:
            arrays = [arrays[0][1:], arrays[0][0]]
        return layout.pack([array.astype(np.float64) for array in arrays])

    def _wanted(self, shapes: list[Any]) -> str:
        layout = self._problem.layout
        if self.source == "cost":
            return "one number"
        if self._flat:
            return f"one array of shape {shapes[0]}, like θ"
        if self._problem.model is not None:
            return f"(dw, db), of shapes {shapes[0]} and {shapes[1]}"
        return f"the structure of params, {outline(layout.unpack(np.zeros(layout.size)))}"


def real_arrays(leaves: list[Any]) -> list[np.ndarray]:
    """The leaves as arrays, or none at all unless each holds real numbers."""
    try:
        arrays = [np.asarray(leaf) for leaf in leaves]
    except TypeError, ValueError, RuntimeError:
        return []
    real = all(array.dtype.kind in "fiu" or array.dtype == jnp.bfloat16 for array in arrays)
    return arrays if real else []


def outline(result: Any) -> str:
    def word(leaf: Any) -> str:
        return f"<{leaf.dtype} array {leaf.shape}>" if hasattr(leaf, "dtype") else f"<{type(leaf).__name__}>"

    text = str(jax.tree.map(word, result)).replace("'<", "<").replace(">'", ">")
    return text if len(text) <= 300 else text[:300] + "…"
