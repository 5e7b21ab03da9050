"""Form and invert Hessians."""

from typing import Any, NamedTuple

import numpy as np

from jaxreg.rows.pointwise import per_row
from jaxreg.rows.rows import Rows
from jaxreg.solvers import lapack
from jaxreg.solvers.row_loss import RowLoss

PAIRS = 2**18  # entries of the rows' products that are formed at once, for several outputs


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
        step = max(128, PAIRS // (len(first) * d))
        parts = (slice(i, i + step) for i in range(0, len(X), step))
        return (sum((C[p, :, None] * X[p, None]).reshape(len(X[p]), -1).T @ X[p] for p in parts),)

    def assemble(pairs: np.ndarray) -> np.ndarray:
        H = np.empty((k, d, k, d))
        H[first, :, second] = H[second, :, first] = pairs.reshape(-1, d, d)
        return H.reshape(k * d, k * d)

    sums = rows.sums(one_output if k == 1 else several, counts, dtype)
    found = (pairs[0] if pairs else np.zeros((len(first) * d, d)) for pairs in sums)
    return [H if k == 1 else assemble(H) for H in found]


def invert(H: np.ndarray, live: np.ndarray, summed_in: Any, repair: bool) -> Inverse | None:
    """The inverse of H on its `live` entries, in the precision that H was summed in. H is overwritten.

    Where the rounding of H's sums could spoil it, the answer is None, or with `repair` a positive definite
    stand-in.
    """
    if not live.all():
        H[~live], H[:, ~live] = 0, 0
        np.einsum("ii->i", H)[~live] = 1
    eps, diagonal = float(np.finfo(summed_in).eps), np.diag(H).copy()
    matrix = H.astype(summed_in, order="C", copy=repair)
    if lapack.cholesky(matrix):
        inverse = lapack.inverse_from_factor(matrix)
        # Each term is how much one column's rounding is magnified by the others' nearness to it.
        magnified = np.diag(inverse) * diagonal
        if eps * magnified.sum() < 0.1 and eps * magnified.max() < 1e-2:
            np.einsum("ii->i", inverse)[:] *= live
            return Inverse(inverse, True)
    if not repair:
        return None
    scale = np.where(np.abs(diagonal) > np.finfo(summed_in).tiny ** 0.8, np.abs(diagonal), 1.0) ** -0.5
    values, vectors = np.linalg.eigh(np.nan_to_num(H * scale * scale[:, None], posinf=0, neginf=0))
    vectors *= (scale * live)[:, None]
    floor = np.sqrt(eps) * max(1.0, np.abs(values).max())
    inverse = (vectors / np.maximum(np.abs(values), floor)) @ vectors.T
    return Inverse(inverse.astype(summed_in), False, vectors[:, 0] if values[0] < -floor else None)
