"""The bases in which one fold's Hessian can be formed: the quickest first, then the surest."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from jaxreg.design.rows import Rows
from jaxreg.penalties import l1, l2
from jaxreg.solvers import kernel
from jaxreg.solvers.columns import describe, measure, penalty_scales, varying
from jaxreg.solvers.conditioning import recondition
from jaxreg.solvers.problem import Moments, Problem


def combine(rows: Rows, theta: np.ndarray, index: np.ndarray) -> np.ndarray:
    """θ·x at the rows `index`, and 0 at the others: (m, ...) for θ of shape (..., d)."""
    out = np.zeros((len(rows.X), *theta.shape[:-1]))
    out[index] = rows.times(theta.reshape(-1, rows.width).T, index).reshape(len(index), *theta.shape[:-1])
    return out


@dataclass
class Frame:
    """Columns Z that stand for the caller's, with a penalty that is diagonal in them."""

    rows: Rows
    ridge: np.ndarray  # (d,), the intercept first
    live: np.ndarray  # (d,)
    problem: Problem
    gram: np.ndarray | None = None  # kept for squared loss, where it does not depend on the answer
    _expansion: np.ndarray | None = None

    @classmethod
    def of(cls, problem: Problem, spread: Moments | None = None) -> Frame:
        spread = spread or measure(problem.rows, problem.weights, problem.train)[0]
        columns = describe(problem, 0, spread, probes=1)
        return cls(problem.rows, columns.ridge, columns.live, problem)

    @property
    def expansion(self) -> np.ndarray | None:
        """(d − 1, n): the caller's weights that each column of Z stands for. None if Z is X."""
        if self._expansion is None and self.problem.basis is not None:
            self._expansion = self.problem.basis.expand(np.eye(self.rows.width - 1))
        return self._expansion

    @property
    def origin(self) -> np.ndarray:
        """(d,): the row of Z for x = 0, whose prediction is the caller's intercept."""
        basis, centre = self.problem.basis, self.rows.centre
        if basis is not None and self.expansion is not None:
            centre = centre + self.expansion @ basis.centre
        return np.r_[1.0, -centre] * self.rows.intercept

    def from_features(self, gradient: np.ndarray) -> np.ndarray:
        """A gradient in the caller's weights, (..., n), as one in θ, (..., d)."""
        inner = gradient if self.expansion is None else gradient @ self.expansion.T
        return np.concatenate([np.zeros((*inner.shape[:-1], 1)), inner], axis=-1)


@dataclass
class Frames:
    """The frames of a one-fold problem, each made when it is first needed."""

    problem: Problem
    spread: Moments
    _made: dict = field(default_factory=dict)

    def __post_init__(self) -> None:
        problem = self.problem
        self.ridge, self.lasso = penalty_scales(problem.model, problem.standardize, self.spread.sd)
        self.varies = varying(problem, self.spread)
        self.rank = int(np.count_nonzero(problem.train[0]))  # no frame needs more penalized columns
        self.wide = np.count_nonzero(self.varies & (self.ridge > 0)) >= self.rank > 1

    def only(self, columns: np.ndarray) -> Frames:
        """For the problem without the other columns."""
        problem, (total, mean, sd) = self.problem, self.spread
        rows = replace(problem.rows, X=problem.rows.X[:, columns], centre=problem.rows.centre[columns])
        ridge, lasso = (values[columns] for values in problem.model.penalty.multipliers(len(sd)))
        problem = replace(
            problem, rows=rows, model=replace(problem.model, penalty=l2(ridge) + l1(lasso), bounds=None)
        )
        return Frames(problem, Moments(total, mean[columns], sd[columns]))

    def plain(self) -> Frame:
        """The caller's own columns."""
        if "plain" not in self._made:
            self._made["plain"] = Frame.of(self.problem, self.spread)
        return self._made["plain"]

    def candidates(self, lam: float, accuracy: float) -> Iterator[Frame]:
        """The caller's columns, or m of them through the kernel; then independent, well-conditioned ones."""
        if self.wide:
            if "kernel" not in self._made:
                (shared,) = kernel.kernels(self.problem, [self.spread])
                reduced = kernel.reduce(self.problem, shared, orthogonal=False)
                self._made["kernel"] = (
                    Frame.of(reduced.problem),
                    reduced,
                    self.spread.sd**2 @ shared.inverse_penalty,
                )
            frame, reduced, strength = self._made["kernel"]
            # A weight varies least along the strong directions, so an error in faint ones counts for more.
            magnified = 1 + strength * self.spread.total / self.rank / (reduced.least + lam)
            if reduced.rounding(np.array([lam]))[0] * magnified <= accuracy:
                yield frame
        elif np.count_nonzero(self.varies & (lam * self.ridge == 0)) <= self.rank:
            yield self.plain()
        key = "independent", lam == 0
        if key not in self._made:
            self._made[key] = Frame.of(recondition(replace(self.problem, lams=np.array([[lam]]))))
        yield self._made[key]
