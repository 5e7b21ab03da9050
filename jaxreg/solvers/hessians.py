"""Form and invert each fold's Hessian. The inverse preconditions the descent, and measures its error."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.linalg import eigh, get_lapack_funcs

from jaxreg.rows.pointwise import per_row
from jaxreg.rows.rows import Rows
from jaxreg.solvers.row_loss import RowLoss

PAIRS = 2**20  # entries of the rows' products that are formed at once, for several outputs


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Inverses:
    matrices: Array  # (F, k d, k d)
    lams: Array  # (F,), at which each was made
    terms: Array  # of the series in `apply`

    def apply(self, gradient: Array, lams: Array, ridge: Array) -> Array:
        """(H + λP)⁻¹ g for each cell, from M = (H + μP)⁻¹ at a μ nearby.

        That is (I + (λ − μ) M P)⁻¹ M g, and the matrix has its eigenvalues between 1 and λ/μ, so a few
        Chebyshev steps invert it: to 8% with two, and to 2% with three, when λ/μ is 2.3.
        """
        mu = self.lams[:, None]
        excess = jnp.where(mu > 0, lams / mu - 1, 0)[..., None, None]
        change = (lams - mu)[..., None, None] * ridge[:, None, None]

        def step(i: Array, x: Array) -> Array:
            flat = (gradient - change * x).reshape(*x.shape[:2], -1).astype(self.matrices.dtype)
            product = jnp.einsum("fai,fij->faj", flat, self.matrices).reshape(x.shape)
            node = (1 - jnp.cos(jnp.pi * (i + 0.5) / self.terms)).astype(x.dtype) / 2
            return x + (product - x) / (1 + excess * node)

        return jax.lax.fori_loop(0, self.terms, step, jnp.zeros_like(gradient))


class Inverse(NamedTuple):
    matrix: np.ndarray  # (k d, k d), with zeros for dead columns
    sound: bool  # it is the inverse of a positive definite Hessian, not of a repaired one
    downhill: np.ndarray | None = None  # a direction of negative curvature


def data_hessians(
    rows: Rows,
    loss: RowLoss,
    y: np.ndarray,
    z: np.ndarray,
    weights: np.ndarray,
    counts: np.ndarray,
    dtype: Any,
) -> list[np.ndarray]:
    """Σ s L″ ⊗ x xᵀ for each vector of `counts`, as (k d, k d). For one output, `weights` is already s L″."""
    k, d = z.shape[1], rows.width
    first, second = np.triu_indices(k)

    def one_output(X: Any, index: np.ndarray, count: Any) -> tuple:
        c = weights[index] * count
        if c.min(initial=0) < 0:
            return ((X * rows.lift(c, dtype)[:, None]).T @ X,)
        X *= rows.lift(np.sqrt(c), dtype)[:, None]
        return (X.T @ X,)

    def several(X: Any, index: np.ndarray, count: Any) -> tuple:
        C = per_row(loss.hessian, rows.placement, z[index], y[index])[:, first, second]
        C = rows.lift(C * (weights[index] * count)[:, None], dtype)
        step = max(16, PAIRS // (len(first) * d))
        parts = (slice(i, i + step) for i in range(0, len(X), step))
        return (sum((C[p, :, None] * X[p, None]).reshape(len(X[p]), -1).T @ X[p] for p in parts),)

    def assemble(pairs: np.ndarray) -> np.ndarray:
        H = np.empty((k, d, k, d))
        H[first, :, second] = H[second, :, first] = pairs.reshape(-1, d, d)
        return H.reshape(k * d, k * d)

    if not counts.any(axis=1).all():
        return [
            data_hessians(rows, loss, y, z, weights, c[None], dtype)[0] if c.any() else np.zeros((k * d,) * 2)
            for c in counts
        ]
    sums = rows.sums(one_output if k == 1 else several, counts, dtype)
    return [H if k == 1 else assemble(H) for (H,) in sums]


def invert(H: np.ndarray, live: np.ndarray, summed_in: Any, repair: bool) -> Inverse | None:
    """The inverse of H on its `live` entries. H is overwritten.

    Where the rounding of H's sums could spoil it, the answer is None, or with `repair` a positive definite
    stand-in.
    """
    diagonal = np.einsum("ii->i", H)
    size = np.abs(diagonal)
    scale = np.where(live & (size > 1e-250), size, 1.0) ** -0.5 * live
    H *= scale
    H *= scale[:, None]
    diagonal[~live] = 1
    eps = float(np.finfo(summed_in).eps)
    single = H.astype(summed_in)
    potrf, potri = get_lapack_funcs(("potrf", "potri"), (single,))
    root, failed = potrf(single.T, lower=True, overwrite_a=True)
    downhill, sound = None, False
    if not failed:
        half = potri(root, lower=True, overwrite_c=True)[0]
        inverse = half + half.T
        np.einsum("ii->i", inverse)[:] /= 2
        sound = bool(eps * np.sqrt(len(H)) * np.linalg.norm(inverse) < 0.5)
    if not sound:
        if not repair:
            return None
        values, vectors = eigh(np.nan_to_num(H, posinf=0, neginf=0), check_finite=False)
        floor = np.sqrt(eps) * max(1.0, np.abs(values).max())
        inverse = (vectors / np.maximum(np.abs(values), floor)) @ vectors.T
        downhill = vectors[:, 0] * scale if values[0] < -floor else None
    inverse = inverse * scale
    inverse *= scale[:, None]
    return Inverse(inverse, sound, downhill)
