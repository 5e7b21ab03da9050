"""The Hessian H = G + λP at a minimizer, on the parameters that are free to move, and its inverse.

Arrays over rows are (m, T, k): T targets that share H but not their residuals, or k coupled outputs.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import eigh

from jaxreg.design.pointwise import per_row
from jaxreg.errors import InputError
from jaxreg.model import Params
from jaxreg.solvers import hessians, spectrum
from jaxreg.solvers.problem import Moments, Problem
from jaxreg.solvers.row_loss import RowLoss, probe
from jaxreg.solvers.sensitivity.frames import Frame, Frames, combine
from jaxreg.solvers.sensitivity.local_penalty import LocalPenalty, require_curvature
from jaxreg.support.limits import require_memory

MOST_COUPLED = 4096  # parameters of coupled outputs; beyond, the Hessian would cost far more than the fit
MATRICES = 6  # of the Hessian's size, alive at once
SINGULAR = 1e-3  # an inverse with more relative rounding than this stands for a singular matrix


def check_size(k: int, width: int) -> None:
    """Refuse a Hessian over k outputs and `width` columns that is too large to invert."""
    size, need = k * width, "degrees of freedom, standard errors, cv='alo' and tune need"
    if k > 1 and size > MOST_COUPLED:
        raise InputError(
            f"{need} the {size:,} × {size:,} Hessian of {k:,} outputs by {width:,} columns, and the limit "
            f"is {MOST_COUPLED:,} parameters. Use fewer columns or classes, or sweep with a number of folds."
        )
    require_memory(8 * MATRICES * size**2, f"the {size:,} × {size:,} Hessian that {need}")


@dataclass(frozen=True)
class Curvature:
    """H⁻¹ = R Rᵀ in one frame. Where H is singular, that is a generalized inverse."""

    frame: Frame
    features: np.ndarray  # the caller's columns that the frame stands for
    gram: np.ndarray  # G = Σ s L″ ⊗ x xᵀ, (k d, k d)
    root: np.ndarray  # R, (k d, r)
    rounding: float  # the relative error that rounding leaves in H⁻¹
    determined: bool  # the minimizer is the only one

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        """H⁻¹ times each target's gradient, (T, k, d)."""
        return (gradient.reshape(len(gradient), -1) @ self.root @ self.root.T).reshape(gradient.shape)

    def whitened(self, matrix: np.ndarray) -> np.ndarray:
        """Rᵀ A R, which has the eigenvalues of H⁻¹ A."""
        return self.root.T @ matrix @ self.root


class Surface:
    """One fold's cost around its minimizers. `problem` has that fold alone; its λ are not read."""

    def __init__(self, problem: Problem, spread: Moments, shift_free: bool | None = None) -> None:
        self.problem, self.frames = problem, Frames(problem, spread)
        self.loss, self.squared = (
            RowLoss(problem.model.loss, problem.outputs),
            problem.model.family.is_quadratic,
        )
        self.k = 1 if self.squared else problem.k
        self.weights = problem.weights * problem.train[0]
        self.train = np.flatnonzero(self.weights)
        self.reached = np.flatnonzero(self.weights + problem.test[0])
        self.shift_free = self.k > 1 and (probe(problem).shift_free if shift_free is None else shift_free)

    def check_size(self) -> None:
        """Before any work, where the size does not depend on the answer."""
        require_curvature(self.problem)
        if self.problem.model.is_smooth:
            check_size(self.k, min(self.problem.rows.width, self.frames.rank + 1))

    def predictors(self, params: Params, targets: Any = slice(None)) -> np.ndarray:
        """z, less what was taken from y, for w of shape (outputs, n). It is 0 at rows outside the fold."""
        rows, (w, b) = self.problem.rows, params
        theta = np.c_[b - self.problem.shift[targets] + w @ rows.centre, w]
        z = combine(rows, theta.reshape(-1, self.k, rows.width), self.reached)
        z[self.reached] = self.problem.with_offset(z[self.reached], self.reached)
        return z

    def slopes(self, z: np.ndarray, targets: Any = slice(None)) -> np.ndarray:
        """L′ at each row."""
        y, place = self.problem.y, self.problem.rows.placement
        if self.squared:
            return z - y.reshape(len(y), -1, 1)[:, targets]
        slopes = np.zeros_like(z)
        at = self.reached
        slopes[at, 0] = per_row(self.loss.derivatives, place, z[at, 0], y[at])[:, 0]
        return slopes

    def bends(self, z: np.ndarray, index: np.ndarray) -> np.ndarray:
        """L″ at the rows `index`, (rows, k, k)."""
        if self.squared:
            return np.ones((len(index), 1, 1))
        return per_row(self.loss.hessian, self.problem.rows.placement, z[index, 0], self.problem.y[index])

    def pull(self, w: np.ndarray, lam: float) -> np.ndarray:
        """The gradient of the penalty term, (T, k, n), along the weights that are free to move."""
        if self.problem.model.is_elastic_net:
            gradient = self.frames.ridge * w + self.frames.lasso * np.sign(w)
        else:
            gradient = LocalPenalty(self.problem, self.frames.spread, w).gradient()
        return lam * gradient.reshape(-1, self.k, w.shape[-1])

    def groups(self, lams: np.ndarray) -> list[np.ndarray]:
        """The sets of outputs that share a Hessian, given one λ for each output."""
        if self.squared and not self.problem.model.is_smooth:
            return list(np.arange(len(lams))[:, None])  # each target has its own zeros
        return [np.flatnonzero(lams == lam) for lam in np.unique(lams)]

    def curvature(self, z: np.ndarray, w: np.ndarray, lam: float) -> Curvature:
        """At the answer w, (outputs, n), with predictors z. Weights that L1 holds at 0 take no part.

        It costs m (k d)² + (k d)³ operations, for d columns or, if there are fewer, rows.
        """
        if not self.problem.model.is_elastic_net:
            return self._with_local_penalty(z, w, lam)
        frames, eps = self.frames, self.problem.rows.placement.eps
        active = ((w[: self.k] != 0) | (lam * frames.lasso == 0)) & frames.varies
        features = np.arange(w.shape[1])
        if (frames.varies & ~active.any(axis=0)).any():
            features = np.flatnonzero(active.any(axis=0))
            frames, active = frames.only(features), active[:, features]
        free = int(np.sum(active.any(axis=0) & (lam * frames.ridge == 0)))
        alike = (active == active[0]).all()  # a new basis mixes columns, so all outputs must use the same
        check_size(self.k, min(len(features), frames.rank + free if alike else len(features)) + 1)

        for frame in frames.candidates(lam, np.sqrt(eps)) if alike else [frames.plain()]:
            live = np.tile(frame.live, (self.k, 1))
            if not alike:
                live[:, 1:] = active
            gram = self._gram(frame, z)
            H = self._stiffened(gram + np.diag(np.tile(lam * frame.ridge, self.k)), live.all(axis=0))
            root, rounding = inverse_root(H, live.ravel(), eps)
            if rounding <= np.sqrt(eps):
                break
        determined = int(np.sum((frame.live & (lam * frame.ridge == 0))[1:])) >= free
        if root is None or rounding > SINGULAR:
            (root, rounding), determined = _generalized_root(H, live.ravel(), eps), False
        return Curvature(frame, features, gram, root, rounding, determined)

    def outer_sum(self, frame: Frame, loss: RowLoss, z: np.ndarray, factor: np.ndarray) -> np.ndarray:
        """Σ s A ⊗ x xᵀ over the training rows. A is the Hessian of `loss`; for one output, `factor`."""
        weights, rows = self.problem.weights * (factor if self.k == 1 else 1), frame.rows
        y, train = self.problem.y, self.problem.train
        return hessians.data_hessians(rows, loss, y, z[:, 0], weights, train, rows.placement.dtype)[0]

    def _gram(self, frame: Frame, z: np.ndarray) -> np.ndarray:
        if frame.gram is not None:
            return frame.gram
        bends = np.zeros(len(z))
        if self.k == 1:
            bends[self.train] = self.bends(z, self.train)[:, 0, 0]
        gram = self.outer_sum(frame, self.loss, z, bends)
        frame.gram = gram if self.squared else None
        return gram

    def _with_local_penalty(self, z: np.ndarray, w: np.ndarray, lam: float) -> Curvature:
        """On the caller's own columns, since no other basis keeps such a penalty simple."""
        penalty, eps = LocalPenalty(self.problem, self.frames.spread, w), self.problem.rows.placement.eps
        free = penalty.free(lam)[: self.k]
        features = np.flatnonzero(free.any(axis=0))
        check_size(self.k, len(features) + 1)
        frame = (self.frames if len(features) == w.shape[1] else self.frames.only(features)).plain()
        live = np.c_[np.full(self.k, self.problem.rows.intercept), free[:, features]]
        gram = self._gram(frame, z)
        H = gram + lam * penalty.hessian(features, self.k).reshape(gram.shape)
        H = self._stiffened(H, live[0] & (np.arange(live.shape[1]) == 0))
        root, rounding = inverse_root(H, live.ravel(), eps)
        if root is None or rounding > SINGULAR:
            return Curvature(
                frame, features, gram, *_generalized_root(H, live.ravel(), eps), determined=False
            )
        return Curvature(frame, features, gram, root, rounding, determined=True)

    def _stiffened(self, H: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Moving all outputs alike changes no prediction, so stiffening that on the `columns` is harmless."""
        if self.shift_free:
            k, d = self.k, len(columns)
            stiffness = np.diag(H).reshape(k, d).mean(axis=0) / k
            np.einsum("ajbj->abj", H.reshape(k, d, k, d))[:] += stiffness * columns
        return H


def inverse_root(H: np.ndarray, live: np.ndarray, eps: float) -> tuple[np.ndarray | None, float]:
    """R with H⁻¹ = R Rᵀ, and the rounding of H magnified by its largest variance inflation factor."""
    factors = spectrum.decompose(H, np.zeros(len(H)), live, np.zeros(1))
    if factors is None:
        return None, np.inf
    return factors.B, eps * float((np.einsum("ir,ir->i", factors.B, factors.B) * np.diag(H)).max(initial=1))


def _generalized_root(H: np.ndarray, live: np.ndarray, eps: float) -> tuple[np.ndarray, float]:
    """The same for the directions in which the cost is not flat."""
    live = live & (np.diag(H) > 0)
    scale = np.diag(H)[live] ** -0.5
    values, vectors = eigh(H[np.ix_(live, live)] * scale * scale[:, None], overwrite_a=True)
    kept = values > eps / SINGULAR
    root = np.zeros((len(H), np.count_nonzero(kept)))
    root[live] = scale[:, None] * vectors[:, kept] / np.sqrt(values[kept])
    return root, eps / values[kept].min(initial=1)
