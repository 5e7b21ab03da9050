"""What a solver is given, and what it gives back.

A solver's θ is (k, d) for each cell: k outputs, and the d columns of its `Rows`, the intercept first.
It minimizes m·J: the weighted sum of the losses, plus λ times the penalty.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from jaxreg.design.rows import Rows
from jaxreg.model import Model, Params


class Moments(NamedTuple):
    total: float  # the sum of the weights
    mean: np.ndarray  # (n,), from the rows' centre
    sd: np.ndarray  # (n,); 0 for a constant column


@dataclass(frozen=True)
class Basis:
    """Says how a problem's r columns, Z = (X − centre) B, stand for the caller's n."""

    penalty: np.ndarray  # (r,): the L2 penalty is diagonal in this basis
    gauge: np.ndarray  # (probes, r): a sketch of diag(sd) B
    noise: np.ndarray  # (r,): the rounding error in one entry of each column
    centre: np.ndarray  # (n,)
    expand: Callable[[np.ndarray], np.ndarray]  # (..., r) -> (..., n)
    doubt: Any = 0.0  # at each λ: the error that rounding in the penalty's own axes may cause


@dataclass(frozen=True)
class Problem:
    """A few folds, and every λ on each. All rows are one more fold, whose test rows are its training rows."""

    model: Model
    rows: Rows
    y: np.ndarray  # less `shift`
    shift: np.ndarray  # (k,): taken from y where the intercept can absorb it exactly
    offset: np.ndarray | None  # (m, k): added to z, unless it could be taken from y
    weights: np.ndarray  # (m,)
    train: np.ndarray  # (folds, m) counts
    test: np.ndarray  # (folds, m) counts
    lams: np.ndarray  # (folds, L): distinct and descending; the folds differ by a factor at most
    outputs: tuple[int, ...]  # the shape of one row's z
    standardize: bool
    tol: float
    advance: Callable[[float], None]  # reports a number of cells done
    leverages: bool = False  # the pieces' `leave_one_out` will be used
    basis: Basis | None = None

    @property
    def k(self) -> int:
        return self.outputs[0] if self.outputs else 1

    def with_offset(self, z: np.ndarray, index: np.ndarray) -> np.ndarray:
        """For z (rows, ..., k) at the rows `index`."""
        if self.offset is None:
            return z
        return z + self.offset[index].reshape(len(index), *[1] * (z.ndim - 2), self.k)

    @property
    def quiet(self) -> Problem:
        """For another attempt at cells whose progress is reported once."""
        return replace(self, advance=lambda cells: None)

    def part(self, folds: Any, at: Any = slice(None)) -> Problem:
        """One fold or several, at some of the λ."""
        some = np.atleast_1d(folds)
        return replace(self, train=self.train[some], test=self.test[some], lams=self.lams[some][:, at])


class Runaway(NamedTuple):
    """Proof that some of a piece's cells have no minimizer."""

    cells: np.ndarray  # one flag for each λ of the piece
    share: np.ndarray  # (n,): each column's part in a direction along which the cost falls for ever


@dataclass(frozen=True)
class Piece:
    """One fold's answers at some of the λ. The first axis of each array runs along `at`.

    `theta(index, targets)` is (len(index), k, d), for positions `index` in `at`; it may compute on demand.
    """

    fold: int
    at: np.ndarray
    rows: Rows
    basis: Basis | None
    theta: Callable[[np.ndarray, Any], np.ndarray]
    error: np.ndarray  # the estimate of `solver_error`, rounding included; infinite where there is none
    settled: np.ndarray  # nothing more can be gained but by less rounding
    spread: Moments | None = None  # of the caller's columns, where they were measured on the way
    runaway: Runaway | None = None
    squared_error: np.ndarray | None = None  # (len(at), k) sums over the test rows, where they come free
    leave_one_out: Callable | None = None  # see `squares`

    def params(self, index: np.ndarray, targets: Any = slice(None)) -> Params:
        """In the caller's units, before any shift of y: w is (len(index), k, n), and b is (len(index), k)."""
        theta = self.theta(index, targets)
        w = theta[..., 1:] if self.rows.scale is None else theta[..., 1:] / self.rows.scale
        b = theta[..., 0] - w @ self.rows.centre
        if self.basis is not None:
            w = self.basis.expand(w)
            b = b - w @ self.basis.centre
        return Params(w + 0.0, b if self.rows.intercept else np.zeros_like(b))  # + 0.0 turns −0 into 0


def stored(theta: np.ndarray) -> Callable[[np.ndarray, Any], np.ndarray]:
    """`Piece.theta` for answers that are all in memory."""
    return lambda index, targets: theta[index][:, targets]
