"""Effective degrees of freedom, tr(H⁻¹G), and standard errors from the covariance H⁻¹ V H⁻¹.

V is the variance of the loss's gradient. docs/inference.md says what that is for each model.
"""

from dataclasses import dataclass

import jax
import numpy as np

from jaxreg.model import Loss, Params
from jaxreg.solvers.row_loss import RowLoss
from jaxreg.solvers.sensitivity.curvature import Curvature, Surface


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _SquaredChange:
    """A function whose Hessian is L′ L′ᵀ, so that the code that sums Hessians can sum those."""

    loss: Loss

    def __call__(self, z: jax.Array, y: jax.Array) -> jax.Array:
        value = self.loss(z, y)
        return (value - jax.lax.stop_gradient(value)) ** 2 / 2


def uncertainty(surface: Surface, params: Params, lams: np.ndarray) -> tuple[np.ndarray, Params | None]:
    """For w (outputs, n), b and λ (outputs,): each target's dof, and errors if every target has them."""
    surface.check_size()
    dof, errors = np.empty(len(lams)), Params(np.zeros_like(params.w), np.zeros_like(params.b))
    known = True
    for group in surface.groups(lams):
        z = surface.predictors(Params(params.w[group], params.b[group]), group)
        curvature = surface.curvature(z, params.w[group], lams[group[0]])
        smoother = curvature.whitened(curvature.gram)
        dof[group] = np.trace(smoother)
        noise = _noise(surface, curvature, smoother, z, group) if known and curvature.determined else None
        known = noise is not None
        if noise is not None:
            (w, b), scale = _variances(surface, curvature, noise[0]), noise[1]
            errors.w[np.ix_(group, curvature.features)] = np.sqrt(w * scale[:, None])
            errors.b[group] = np.sqrt(b * scale)
    return dof, errors if known else None


def _noise(
    surface: Surface, curvature: Curvature, smoother: np.ndarray, z: np.ndarray, group: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """Rᵀ V R, as a matrix and a factor for each target. None if no residual is left to estimate it from."""
    problem, total = surface.problem, surface.weights.sum()
    if problem.model.family.is_likelihood:
        return smoother, np.ones(1)
    # tr((I − S)²) for the smoother S: the expected sum of squared residuals, for noise of unit variance
    used = len(smoother) - np.sum((np.eye(len(smoother)) - smoother) ** 2)
    left = total - used / surface.k
    if not left > max(np.sqrt(problem.rows.placement.eps), curvature.rounding):
        return None
    squares = surface.slopes(z, group)[..., 0] ** 2
    if surface.squared:
        return smoother, surface.weights[surface.train] @ squares[surface.train] / left
    change = RowLoss(_SquaredChange(problem.model.loss), problem.outputs)
    scatter = surface.outer_sum(curvature.frame, change, z, squares[:, 0])
    return curvature.whitened(scatter), np.array([total / left])


def _variances(surface: Surface, curvature: Curvature, noise: np.ndarray) -> Params:
    """Of the caller's w, (k, features), and b, (k,)."""
    frame = curvature.frame
    root = curvature.root.reshape(surface.k, frame.rows.width, curvature.root.shape[1])
    b = frame.origin @ root
    if surface.shift_free:  # the intercepts are reported with a sum of zero
        b -= b.mean(axis=0)

    def variance(readings: np.ndarray) -> np.ndarray:
        return np.maximum(np.einsum("ir,ir->i", readings @ noise, readings), 0)

    w = [variance(one[1:] if frame.expansion is None else frame.expansion.T @ one[1:]) for one in root]
    return Params(np.array(w), variance(b))
