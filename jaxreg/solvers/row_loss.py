"""A model's loss as the iterative solvers use it, and what they can learn by probing it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg.errors import InputError
from jaxreg.losses import FEW_OUTPUTS
from jaxreg.model import Loss
from jaxreg.rows.pointwise import per_row
from jaxreg.solvers.problem import Problem

PROBED_ROWS = 32
ROUGHNESS = {"linear": 0.0, "logistic": 1.0, "poisson": 1.0, "softmax": 2.0, "huber": np.inf}
MANY_OUTPUTS = 32  # beyond this, k² entries of L″ for every row would cost more than the passes


@dataclass(frozen=True)
class RowLoss:
    """The loss of one row, with z always a vector of k entries."""

    loss: Loss
    outputs: tuple[int, ...]

    def __call__(self, z: Array, y: Array) -> Array:
        return self.loss(z.reshape(self.outputs), y)

    @staticmethod
    def over_rows(f: Callable, z: Array, y: Array) -> Any:
        """f(z, y) for z of shape (..., k, rows). Rows stay last in the results, where they vectorize."""
        apart = 1 < z.shape[-2] <= FEW_OUTPUTS

        def row(z: Any, y: Array) -> Any:
            found = f(jnp.stack(z) if apart else z, y)
            return jax.tree.map(lambda a: list(a) if apart and a.ndim else a, found)

        mapped = jax.vmap(row, (-1, 0), -1)
        for _ in range(z.ndim - 2):
            mapped = jax.vmap(mapped, (0, None))
        found = mapped(list(jnp.moveaxis(z, -2, 0)) if apart else z, y)
        return jax.tree.map(_stacked, found, is_leaf=lambda part: isinstance(part, list))

    @property
    def hessian(self) -> "Hessian":
        return Hessian(self)

    @property
    def derivatives(self) -> "Derivatives":
        return Derivatives(self)


@dataclass(frozen=True)
class Hessian:
    """L″ of one row, (k, k). A class, so that equal losses share a compiled program."""

    loss: RowLoss

    def __call__(self, z: Array, y: Array) -> Array:
        return jax.hessian(self.loss)(z, y)


@dataclass(frozen=True)
class Derivatives:
    """L′ and the diagonal of L″, (2, k). For very many outputs, each entry is the diagonal's mean."""

    loss: RowLoss

    def __call__(self, z: Array, y: Array) -> Array:
        k = len(z)
        probes = np.eye(k) if k <= MANY_OUTPUTS else np.random.default_rng(0).choice([-0.5, 0.5], (4, k))
        probes = probes.astype(z.dtype)
        slope, times = jax.linearize(lambda z: jax.grad(self.loss)(z, y), z)
        diagonal = jnp.sum(jax.vmap(times)(probes) * probes, axis=0)
        return jnp.stack([slope, diagonal if k <= MANY_OUTPUTS else jnp.full_like(z, diagonal.mean())])


def _stacked(part: Any) -> Array:
    return jnp.stack(part, axis=-2) if isinstance(part, list) else part


def predictors(theta: Array, X: Array) -> Array:
    """z (..., k, rows) for θ (..., k, d), as one product."""
    return (theta.reshape(-1, theta.shape[-1]) @ X.T).reshape(*theta.shape[:-1], -1)


class Shape(NamedTuple):
    convex: bool
    shift_free: bool  # adding a constant to every output changes nothing, as in softmax
    start: np.ndarray  # (k,): an intercept to start from
    roughness: float  # the most that log L″ changes for a unit of z; infinite where L″ jumps


def probe(problem: Problem) -> Shape:
    """Known for the built-in losses. A user's own is tried at many z, on a sample of the targets."""
    name, k = problem.model.name, problem.k
    weights = problem.weights * problem.train[-1]
    y, share = problem.y[weights > 0], weights[weights > 0] / weights.sum()
    if name == "custom":
        return _probe_custom(problem, y[np.linspace(0, len(y) - 1, PROBED_ROWS).astype(int)])
    if problem.model.classifies:
        odds = np.log(np.bincount(y.astype(int), share, max(k, 2)))
        start = odds - odds.mean() if name == "softmax" else odds[1:] - odds[0]
    else:
        start = np.log([share @ y]) if name == "poisson" else np.zeros(k)
    start = np.nan_to_num(start, neginf=0, posinf=0) * problem.rows.intercept
    return Shape(True, name == "softmax", start, ROUGHNESS[name])


def _probe_custom(problem: Problem, y: np.ndarray) -> Shape:
    loss, k, placement = RowLoss(problem.model.loss, problem.outputs), problem.k, problem.rows.placement
    typical = np.median(y, axis=0) if y[0].size in (1, k) else 0.0
    guesses = [0.0, typical, np.log(np.abs(y).mean() + 1e-300)] if problem.rows.intercept else [0.0]
    starts = np.array([np.broadcast_to(np.ravel(guess), k) for guess in guesses])
    values = per_row(loss, placement, starts.repeat(len(y), axis=0), np.concatenate([y] * len(starts)))
    totals = values.reshape(len(starts), -1).sum(axis=1)
    if not np.isfinite(totals).any():
        row = int(np.argmin(np.isfinite(values)))
        raise InputError(
            f"the loss is {values[row]} at z = 0, y = {y[row]}. It must be finite for every z: "
            "put any link, such as exp(z), inside it."
        )
    start = starts[np.argmin(np.where(np.isfinite(totals), totals, np.inf))]

    reach = np.geomspace(1e-3, 1e3 * (1 + np.abs(y).max()), max(48, 128 // k))
    directions = np.random.default_rng(0).choice([-1.0, 1.0], (len(y), k))
    z = start + reach[:, None, None] * directions
    if y[0].size == k:
        z[:, ::2] += y[::2].reshape(-1, k) - start
    H = per_row(loss.hessian, placement, z.reshape(-1, k), np.concatenate([y] * len(reach)))
    roughness = _roughness(np.einsum("nkk->n", H).reshape(len(reach), -1), reach, placement.eps)
    H = H[np.isfinite(H).all(axis=(1, 2))]
    eigenvalues = np.linalg.eigvalsh(H)
    rounding = 100 * placement.eps * np.maximum(eigenvalues[:, -1], np.abs(H[: len(y)]).max(initial=0))
    shift_free = k > 1 and bool((np.abs(H.sum(axis=2)).max(axis=1) <= k * rounding).all())
    return Shape(
        bool((eigenvalues[:, 0] >= -rounding).all()), shift_free, start * (not shift_free), roughness
    )


def _roughness(curvature: np.ndarray, reach: np.ndarray, eps: float) -> float:
    """Twice the most seen between neighbouring probes (reach, rows), where L″ is above its rounding."""
    finite = np.where(np.isfinite(curvature), curvature, np.nan)
    clear = finite > eps**0.25 * np.nanmax(finite[0], initial=0)
    rates = np.abs(np.diff(np.log(np.maximum(finite, 0)), axis=0)) / np.diff(reach)[:, None]
    return 2 * float(np.nanmax(np.where(clear[1:] | clear[:-1], rates, 0), initial=0))
