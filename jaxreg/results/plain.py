"""The fit and the sweep of a plain function, whose parameters are any pytree."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.design.precision import exact_arithmetic
from jaxreg.errors import ConvergenceError, InputError
from jaxreg.inputs.arrays import read_features, read_numbers
from jaxreg.results.fit import Fit
from jaxreg.results.printing import MOST_ROWS, aligned
from jaxreg.results.sweep import Sweep
lazy from jaxreg.plots import path


@dataclass(frozen=True, eq=False, repr=False)
class PlainFit(Fit):
    """A minimum of the function `model`. `params` has the structure of `init`."""

    model: Any
    params: Any
    predictor: Callable[[Any, Any], Any] | None = None
    row_shape: tuple[int, ...] = ()

    def predict(self, X: Any, *, offset: Any = None) -> np.ndarray:
        """What the job's `predict` gives for these rows."""
        if self.predictor is None:
            raise InputError(
                "a plain function has no predictions. Give the job predict, a function of (params, X)."
            )
        if offset is not None:
            raise InputError("offset needs a Model. For a function of your own, put it in a column of X.")
        if len(self.row_shape) == 1:
            X = read_features(X, self.feature_names, *self.row_shape)
        elif (X := read_numbers(X, "X")).shape[1:] != self.row_shape:
            raise InputError(f"X has shape {X.shape}. Give rows of shape {self.row_shape}, as in the fit.")
        with exact_arithmetic(np.dtype(self.dtype)):
            # Not jitted: compiled code would keep an old value of a global that the function reads.
            return np.array(
                self.predictor(jax.tree.map(jnp.asarray, self.params), jnp.asarray(X, self.dtype))
            )

    def classify(self, X: Any, threshold: float = 0.5, *, offset: Any = None) -> NoReturn:
        raise InputError(
            "a plain function has no classes. Use predict, and compare its result with a threshold."
        )

    def table(self) -> dict[str, np.ndarray]:
        """A row for each number in the parameters, named as one would index it."""
        return {"parameter": np.array(_names(self.params)), "value": _numbers(self.params)}

    def largest_coefficients(self) -> list[str]:
        """Lines of text: each leaf of the parameters, with its size."""
        leaves = jax.tree.leaves_with_path(self.params)
        columns = {
            "leaf": [_name(keys) for keys, _ in leaves],
            "shape": [leaf.shape for _, leaf in leaves],
            "norm": [np.linalg.norm(leaf.ravel()) for _, leaf in leaves],
        }
        rest = [f"  and {len(leaves) - MOST_ROWS:,} more"] * (len(leaves) > MOST_ROWS)
        return aligned(columns, range(min(len(leaves), MOST_ROWS))) + rest

    def __repr__(self) -> str:
        lines = [
            f"Fit of {_title(self.model)} at λ = {self.lam:.4g}: {self.rows:,} rows, "
            f"{len(_numbers(self.params)):,} parameters",
            f"  cost {self.cost:.6g}; solver error {self.solver_error:.1e} ({self.dtype}, {self.device})",
        ]
        return "\n".join(lines + self.largest_coefficients())

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(PlainFit, **{entry.name: getattr(self, entry.name) for entry in fields(self)}), ()

    @property
    def _inference(self) -> NoReturn:
        raise InputError(
            "degrees of freedom and standard errors need the loss of each row, which a plain function does "
            "not show. Write it as jaxreg.Model(loss)."
        )

    def _record(self) -> NoReturn:
        raise InputError(
            "a model file cannot hold a plain function or its pytree. Pickle the fit, or its params."
        )


@dataclass(frozen=True, eq=False, repr=False)
class PlainSweep(Sweep):
    """Each leaf of `params` has a first axis along `lams`."""

    model: Any
    feature_sd: Any

    def _heading(self) -> str:
        count = len(_numbers(self._any_fit.params))
        return f"Sweep of {_title(self.model)}: {len(self.lams)} λ, {count:,} parameters"

    def _draw_path(self, ax: Any, marks: dict[str, float]) -> None:
        solved = self._solved
        leaves = [leaf[solved].reshape(len(solved), -1) for leaf in jax.tree.leaves(self.params)]
        names = _names(self._any_fit.params)
        path.coefficient_paths(self.lams[solved], np.hstack(leaves), names, marks=marks, ax=ax)
        ax.set_ylabel("parameter")


@dataclass(frozen=True)
class PlainPath:
    """The answers on all rows. Where there is none, the error is infinite and the parameters are NaN."""

    template: PlainFit
    lams: np.ndarray
    stacked: Any
    costs: np.ndarray
    errors: np.ndarray

    def params(self) -> Any:
        return jax.tree.map(np.copy, self.stacked)

    def fit(self, index: np.ndarray) -> PlainFit:
        if index.ndim:
            raise InputError(f"lam has {index.size} values. Give one number.")
        lam, cost, error = (float(values[index]) for values in (self.lams, self.costs, self.errors))
        if error == np.inf:
            raise ConvergenceError(f"the fit at lam={lam:g} did not converge. Use another lam.")
        params = jax.tree.map(lambda leaf: np.array(leaf[index]), self.stacked)
        return replace(self.template, params=params, lam=lam, cost=cost, solver_error=error)


def _title(function: Any) -> str:
    function = getattr(function, "func", function)
    return getattr(function, "__name__", type(function).__name__)


def _name(keys: tuple) -> str:
    return jax.tree_util.keystr(keys, simple=True, separator=".") or "params"


def _names(params: Any) -> list[str]:
    return [
        _name(keys) + (str(list(index)) if index else "")
        for keys, leaf in jax.tree.leaves_with_path(params)
        for index in np.ndindex(leaf.shape)
    ]


def _numbers(params: Any) -> np.ndarray:
    return np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(params)])
