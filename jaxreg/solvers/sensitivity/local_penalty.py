"""The slope and the curvature of any penalty at one answer, along the weights that are free to move."""

from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxreg.design.compiling import compiled
from jaxreg.errors import InputError
from jaxreg.regularizer import Regularizer
from jaxreg.solvers.columns import describe, regularizer_of
from jaxreg.solvers.problem import Moments, Problem

AT_ONCE = 64  # columns of the Hessian; a fixed count, so that any number of free weights shares a program


def require_curvature(problem: Problem) -> None:
    model = problem.model
    needs = "degrees of freedom, standard errors and cv='alo' are not defined"
    remedy = "Compare fits by cross-validation with folds."
    if not all(term.is_smooth for term in model.penalty.functions):
        raise InputError(f"{needs} for a penalty with a prox of your own. {remedy}")
    if model.family.is_quadratic and problem.k > 1 and not model.separates_targets:
        raise InputError(f"{needs} for each target, since {model.penalty!r} ties them together. {remedy}")


class LocalPenalty(NamedTuple):
    """Around w, which is (targets, n) or (outputs, n)."""

    problem: Problem
    spread: Moments
    w: np.ndarray

    def free(self, lam: float) -> np.ndarray:
        """With the shape of w."""
        regularizer = self._regularizer
        if self.problem.model.is_smooth:
            return np.broadcast_to(regularizer.lower < regularizer.upper, self.w.shape)
        return np.asarray(_free(regularizer, self._theta, lam))

    def gradient(self) -> np.ndarray:
        if self.problem.model.is_ridge:
            return self.w @ self._matrix
        return self._derivatives(np.zeros(0, int))[0]

    def hessian(self, features: np.ndarray, k: int) -> np.ndarray:
        """(k, 1 + features, k, 1 + features), with zeros for the intercepts."""
        n, count = self.w.shape[1], len(features)
        if self.problem.model.is_ridge:
            H = np.kron(np.eye(k), self._matrix[np.ix_(features, features)])
        else:
            chosen = (n * np.arange(k)[:, None] + features).ravel()
            parts = [self._derivatives(chosen[i : i + AT_ONCE])[1] for i in range(0, len(chosen), AT_ONCE)]
            H = np.concatenate([np.zeros((0, k * n)), *parts])[:, chosen]
        return np.pad(H.reshape(k, count, k, count), ((0, 0), (1, 0), (0, 0), (1, 0)))

    def _derivatives(self, entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        found = _derivatives(self._regularizer, self._theta, np.pad(entries, (0, AT_ONCE - len(entries))))
        return np.asarray(found[0], float), np.asarray(found[1], float)[: len(entries)]

    @property
    def _regularizer(self) -> Regularizer:
        return regularizer_of(self.problem, self.spread)

    @property
    def _theta(self) -> np.ndarray:
        return self.w.astype(self.problem.rows.placement.dtype)

    @property
    def _matrix(self) -> np.ndarray:
        matrix = describe(self.problem, 0, self.spread, 1).matrix
        assert matrix is not None
        return matrix[1:, 1:]


_free = compiled(0)(Regularizer.free)


@compiled(0)
def _derivatives(regularizer: Regularizer, theta: Array, entries: Array) -> tuple[Array, Array]:
    slope = jax.grad(lambda flat: regularizer.on_its_face(flat.reshape(theta.shape)))
    gradient, times = jax.linearize(slope, theta.ravel())
    return gradient.reshape(theta.shape), jax.vmap(times)(
        jax.nn.one_hot(entries, theta.size, dtype=theta.dtype)
    )
