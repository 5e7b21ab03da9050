"""The checked arguments that `fit` and `sweep` share, and the problems that they make for the solvers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from jaxreg.design.placement import Placement, placed
from jaxreg.design.rows import Rows
from jaxreg.design.shards import fetched, typical
from jaxreg.errors import InputError
from jaxreg.inputs.arrays import Data
from jaxreg.inputs.own_penalty import examined, require_convex_prox
from jaxreg.inputs.snapshot import may_have_kinks, snapshot
from jaxreg.jobs.sharing import read_rows
from jaxreg.model import Model
from jaxreg.solvers.certificate import TOLERANCES
from jaxreg.solvers.columns import measure
from jaxreg.solvers.kinks import require_no_kink
from jaxreg.solvers.problem import Moments, Problem
from jaxreg.solvers.row_loss import RowLoss
from jaxreg.support.limits import require_memory
from jaxreg.support.rounding import difference

SIZES = {
    "float64": (1e-100, 1e100),
    "float32": (1e-12, 1e14),
}  # beyond these, sums of squares leave the range


@dataclass
class Task:
    model: Model
    data: Data
    placement: Placement
    outputs: tuple[int, ...]
    standardize: bool
    tol: float

    @cached_property
    def used(self) -> np.ndarray:
        return self.data.weights > 0

    @cached_property
    def rows(self) -> Rows:
        return Rows.of(self.data.X, self.placement, self.model.intercept, np.flatnonzero(self.used))

    @cached_property
    def spread(self) -> Moments:
        return measure(self.rows, self.data.weights, self.used[None])[0]

    @cached_property
    def targets(self) -> np.ndarray:
        """y, less the offset where the loss depends only on z − y."""
        y, offset = self.data.y, self.data.offset
        return y - offset if offset is not None and self.model.family.of_residuals else y

    @cached_property
    def shift(self) -> np.ndarray:
        """A typical target, where the loss depends only on z − y: taking it out keeps y's last digits."""
        y = self.targets
        if self.model.family.of_residuals and self.model.intercept:
            return typical(y.reshape(len(y), -1), np.flatnonzero(self.used))
        return np.zeros(self.outputs[0] if self.outputs else 1)

    @cached_property
    def _shifted(self) -> np.ndarray:
        y, offset = self.data.y, self.data.offset
        if self.targets is not y:
            return difference(y, offset, self.shift)
        return y - self.shift if self.shift.any() else y

    @property
    def whole(self) -> Problem:
        """On all rows, at a λ of 1."""
        return self.problem(self.used[None], self.used[None], np.ones((1, 1)), lambda cells: None)

    def problem(self, train: np.ndarray, test: np.ndarray, lams: np.ndarray, advance: Callable) -> Problem:
        y, weights = self._shifted, self.data.weights
        offset = None if self.model.family.of_residuals else by_output(self.data.offset)
        settings = self.outputs, self.standardize, self.tol, advance
        return Problem(self.model, self.rows, y, self.shift, offset, weights, train, test, lams, *settings)


def by_output(offset: np.ndarray | None) -> np.ndarray | None:
    """(m, k), even for a scalar z."""
    return None if offset is None else offset.reshape(len(offset), -1)


@contextmanager
def open_task(
    model: Any,
    X: Any,
    y: Any,
    weights: Any,
    offset: Any,
    standardize: Any,
    tol: Any,
    dtype: Any,
    device: Any,
    mesh: Any,
) -> Iterator[Task]:
    """Check the arguments, and hold the job's numerical settings until the block ends."""
    if not isinstance(model, Model):
        remedy = "Give a model such as jaxreg.linear() or jaxreg.Model(loss)"
        raise InputError(
            f"model is {model!r:.80}. {remedy}; only fit, sweep and train take a plain function."
        )
    if np.ndim(standardize) or standardize not in (True, False):
        raise InputError(f"standardize is {standardize!r}. Give True or False.")
    # The solvers test for overflow and for 0/0 where they matter.
    with placed(X, device, dtype, mesh) as placement, np.errstate(all="ignore"):
        data = read_rows(model, X, y, weights, offset, placement)
        outputs = model.output_shape(data.y)
        _check_size(data, placement.dtype)
        model = snapshot(model, outputs, data.y.shape[1:], placement.dtype)
        model = examined(model, (data.X.shape[1], *outputs), placement.dtype, matrices=True)
        require_convex_prox(model)
        if may_have_kinks(model):
            require_no_kink(RowLoss(model.loss, outputs), data.y, placement)
        yield Task(model, data, placement, outputs, bool(standardize), read_tol(tol, placement))


def read_tol(tol: Any, placement: Placement) -> float:
    if tol is not None and not (isinstance(tol, Real) and 0 < float(tol) < 1):
        raise InputError(f"tol is {tol!r}. Give a relative error between 0 and 1, such as 1e-6.")
    return TOLERANCES[placement.dtype.name] if tol is None else float(tol)


def _check_size(data: Data, dtype: np.dtype) -> None:
    m, n = data.X.shape
    require_memory(8 * 10 * min(m, n) ** 2, f"the curvature of {m:,} rows by {n:,} columns")
    smallest, largest = SIZES[dtype.name]
    targets = data.y.reshape(m, -1)
    for values, name in (
        (data.X, data.column),
        (targets, lambda j: "y"),
        (data.weights[:, None], lambda j: "weights"),
    ):
        sample = np.abs(fetched(values, slice(0, m, max(1, m // 8)))).max(axis=0)
        for j in np.flatnonzero((sample > 0) & (sample < smallest) | (sample > largest)).tolist():
            if (
                not smallest
                <= (size := float(np.abs(fetched(values, slice(m), slice(j, j + 1))).max()))
                <= largest
            ):
                raise InputError(
                    f"the largest value of {name(j)} is {size:.3g}, and {dtype} allows sizes from "
                    f"{smallest:g} to {largest:g}. Rescale it."
                )
