"""Form and invert Hessians."""

from typing import Any, NamedTuple

import numpy as np

from jaxreg.rows.pointwise import per_row
from jaxreg.rows.rows import Rows
from jaxreg.solvers import lapack
from jaxreg.solvers.row_loss import RowLoss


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

    def gram(X: Any, c: np.ndarray) -> Any:
        """Weights of one sign allow the symmetric product, at half the cost."""
        if c.min() < 0 < c.max():
            return (X * rows.lift(c, dtype)[:, None]).T @ X
        rooted = X * rows.lift(np.sqrt(np.abs(c)), dtype)[:, None]
        return -(rooted.T @ rooted) if c.min() < 0 else rooted.T @ rooted

    def one_block(X: Any, index: np.ndarray, count: Any) -> tuple:
        c = weights[index] * count
        if k == 1:
            return (gram(X, c),)
        C = per_row(loss.hessian, rows.placement, z[index], y[index])
        return tuple(gram(X, C[:, a, b] * c) for a, b in zip(first, second, strict=True))

    def assemble(pairs: tuple) -> np.ndarray:
        if k == 1 and pairs:
            return pairs[0]
        H = np.zeros((k, d, k, d))
        H[first, :, second] = H[second, :, first] = pairs or 0
        return H.reshape(k * d, k * d)

    return [assemble(pairs) for pairs in rows.sums(one_block, counts, dtype)]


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
