"""A Hessian as RᵀR, for the quadratic model beside a prox. R has as few rows as H has rank, or nearly."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg.model import Model
from jaxreg.solvers.iterative.scales import Scales, wide
from jaxreg.solvers.iterative.tableau import SHIFTS

WEAKEST = 0.75  # eps to this power is the least damping, beside the Hessian's diagonal


class Root(NamedTuple):
    """Each field has a first axis along the folds. The model's Hessian is RᵀR + 1 / (`longest` `steps`)."""

    R: Array  # (r, k p)
    steps: Array  # (k, p): about the inverse of the diagonal
    norm: Array  # in units of the steps, no curvature is greater
    longest: Array
    floor: Array  # (1, k, p), as is the next: the curvature that is no part of the cost, or may be rounding
    granted: Array  # the same, where it is the `flatness`
    mu: Array  # (1,)

    @classmethod
    def of(cls, H: Array, is_root: bool, scales: Scales, mu: Array, theta: Array) -> Root:
        (F, _, k, p), dtype, eps = theta.shape, theta.dtype, jnp.finfo(theta.dtype).eps
        diagonal = jnp.sum(H**2, axis=1) if is_root else jnp.abs(jnp.diagonal(H, axis1=1, axis2=2))
        diagonal = diagonal.reshape(F, k, p) + eps**0.5 * (wide(scales.total) * scales.rms**2)[:, 0]
        steps = jax.vmap(lambda one, d: one.steps(d))(scales.regularizer, diagonal)
        rounding = jnp.full(F, SHIFTS[H.dtype.name] * jnp.finfo(H.dtype).eps * (not is_root), dtype)
        if not is_root:
            size = jnp.sqrt(diagonal).reshape(F, 1, k * p)
            values, vectors = jnp.linalg.eigh((H / size / size.mT).astype(H.dtype))
            H = jnp.sqrt(jnp.maximum(values, 0))[..., None] * vectors.mT * size
            rounding -= jnp.minimum(values[:, 0], 0)
        if k > 1:  # a shift of all intercepts changes nothing, so it may be made stiff
            stiff = jnp.sqrt(diagonal.mean(axis=1, keepdims=True) / k) * scales.shifts[:, 0]
            H = jnp.concatenate([H, jnp.broadcast_to(stiff, diagonal.shape).reshape(F, 1, -1)], axis=1)
        R = H.astype(dtype)
        longest = 1 / jnp.maximum(scales.flatness[:, 0], eps**WEAKEST)
        damping = 1 / (wide(longest) * steps)
        granted = jnp.where(wide(scales.flatness[:, 0] > 0) & (damping < 1e-2 * diagonal), damping, 0)
        floor = wide(rounding) * diagonal + damping - granted
        norm = 1 + jnp.linalg.norm((R * steps.reshape(F, 1, -1)) @ R.mT, axis=(1, 2))
        return cls(R, steps, norm, longest, floor[:, None], granted[:, None], mu)


def has_root(model: Model) -> bool:
    """Whether the prox covers all of the penalty, so that the rows themselves can serve as R."""
    own = model.penalty.functions
    is_whole = not own or (len(model.penalty.terms) == 1 and not own[0].is_smooth)
    return is_whole and not (model.is_smooth or model.is_elastic_net)
