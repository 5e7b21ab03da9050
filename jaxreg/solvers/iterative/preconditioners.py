"""The quadratic models of a smooth cost. Each gives a Newton step, and the diagonal of its inverse."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
lazy from jax.scipy.linalg import solve_triangular

from jaxreg.solvers.certificate import DRIFT
from jaxreg.solvers.iterative import tableau
from jaxreg.solvers.iterative.costs import times
from jaxreg.solvers.iterative.scales import Scales, dot, wide


def scaled_times(vectors: Array, matrices: Array) -> Array:
    """`times`, for matrices whose precision may not have the vectors' range."""
    if matrices.dtype == vectors.dtype:
        return times(vectors, matrices)
    size = jnp.max(jnp.abs(vectors), axis=(2, 3), keepdims=True) + jnp.finfo(vectors.dtype).tiny
    return times((vectors / size).astype(matrices.dtype), matrices) * size


class Inverse(NamedTuple):
    """−(H + μP)⁻¹ for each fold, which also serves the λ near μ."""

    T: Array
    floor: Array
    mu: Array  # (F, 1)
    terms: Array  # of the series in `step`
    P: Array | None  # where it is not the diagonal `Scales.ridge`; H then holds μP already
    softness: Array  # (F, 1): the penalty's share of the Hessian, for each unit of λ

    @classmethod
    def of(cls, H: Array, scales: Scales, mu: Array, theta: Array, terms: Array, P: Any = None) -> Inverse:
        live = jnp.broadcast_to(scales.live > 0, theta[:, :1].shape)
        inverse = cls(*tableau.factor(H, scales, mu, live), mu, terms, P, mu)
        if P is None:
            return inverse._replace(softness=dot(inverse.variance(mu, scales), scales.ridge))
        both = live.reshape(len(P), 1, -1) & live.reshape(len(P), -1, 1)
        return inverse._replace(softness=jnp.abs(dot(inverse.T * both, P))[:, None])

    def step(self, gradient: Array, lams: Array, scales: Scales) -> Array:
        """(H + λP)⁻¹ g = (I + (λ − μ) M P)⁻¹ M g, with M the inverse at μ.

        That matrix has its eigenvalues within 1 and λ/μ, so a few Chebyshev steps invert it: to 8% with
        two, and to 2% with three, when λ/μ is 2.3.
        """
        ridge_share = jnp.minimum(self.mu * self.softness, 1)
        excess = jnp.where(self.mu > 0, lams / self.mu - 1, 0) * ridge_share
        excess = wide(jnp.clip(excess, 1 / DRIFT - 1, 2 * DRIFT))
        terms = jnp.where(jnp.abs(excess).max() > 1e-3, self.terms, 1)

        def improve(i: Array, x: Array) -> Array:
            node = (1 - jnp.cos(jnp.pi * (i + 0.5) / terms)).astype(x.dtype) / 2
            change = wide(lams - self.mu) * (scales.ridge * x if self.P is None else times(x, self.P))
            product = -scaled_times((gradient - change) * scales.live, self.T) * scales.live
            return x + (product - x) / (1 + excess * node)

        return scales.centred(lax.fori_loop(0, terms, improve, jnp.zeros_like(gradient)))

    def variance(self, lams: Array, scales: Scales) -> Array:
        return -jnp.diagonal(self.T, axis1=1, axis2=2).reshape(self.floor.shape) * scales.live


class Kronecker(NamedTuple):
    """For Hessians too large to form: (C ⊗ G + λ I ⊗ P)⁻¹, in the bases that make C, G and P diagonal.

    C is the outputs' mean curvature, and G the columns' Gram matrix. It only steers.
    """

    U: Array  # (F, k, k)
    B: Array  # (F, p, p)
    data: Array  # (F, 1, k, p)
    penalty: Array  # (F, 1, 1, p)
    floor: Array
    mu: Array

    @classmethod
    def of(cls, H: Any, scales: Scales, mu: Array, theta: Array) -> Kronecker:
        (G, C), (k, p), eps = H, theta.shape[2:], jnp.finfo(H[0].dtype).eps
        C = jnp.nan_to_num(C / jnp.abs(jnp.trace(C, axis1=1, axis2=2))[:, None, None])
        # A sample is noisy and can miss rare classes, so it is drawn towards a multiple of the identity.
        strength, U = jnp.linalg.eigh(
            0.8 * C + 0.2 * jnp.eye(k, dtype=C.dtype) / k + scales.shift_free / k**2
        )
        live, ridge = scales.live[:, 0], scales.ridge[:, 0] * scales.live[:, 0]
        floor = tableau.SHIFTS[G.dtype.name] * eps * jnp.diagonal(G, axis1=1, axis2=2)[:, None] / k
        M = G / k * live * live.mT + jnp.eye(p, dtype=C.dtype) * (wide(mu[:, 0]) * ridge + floor + 1 - live)
        inverse = solve_triangular(jnp.linalg.cholesky(M), jnp.eye(p, dtype=M.dtype) * live, lower=True)
        t, V = jnp.linalg.eigh(inverse * ridge @ inverse.mT)
        t = jnp.maximum(t, 0)[:, None, None]
        strength = k * jnp.maximum(jnp.abs(strength), 1e-6 / k)[:, None, :, None]
        data = strength * jnp.maximum(1 - wide(mu) * t, eps)
        return cls(U, inverse.mT @ V, data, t, floor[:, None] / k, mu)

    def step(self, gradient: Array, lams: Array, scales: Scales) -> Array:
        turned = jnp.einsum("fakd,fkl,fde->fale", gradient, self.U, self.B)
        turned /= self.data + wide(lams) * self.penalty
        return scales.centred(jnp.einsum("fale,fkl,fde->fakd", turned, self.U, self.B))

    def variance(self, lams: Array, scales: Scales) -> Array:
        spectrum = 1 / (self.data + wide(lams) * self.penalty)
        return jnp.einsum("fale,fkl,fde->fakd", spectrum, self.U**2, self.B**2)
