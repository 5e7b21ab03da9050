"""One factorization that inverts G + λP for a whole band of λ."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import get_lapack_funcs

BAND = 1e10  # the widest ratio of λ for one factorization; its ends lose five digits


@dataclass(frozen=True)
class Spectrum:
    """(G + λP)⁻¹ = B diag(1 / (1 + (λ − μ) t)) Bᵀ, for a Gram matrix G and a penalty's P.

    With G + μP = LLᵀ, t and V are the eigenvalues and vectors of L⁻¹ P L⁻ᵀ, and B = L⁻ᵀ V. Unlike the
    eigenvectors of G, this does not depend on the columns' scales, and P may have zeros.
    """

    B: np.ndarray  # (d, r): dead columns have zero rows
    t: np.ndarray
    mu: float
    diagonal: bool = False  # B only scales the live columns

    def filter(self, lams: np.ndarray) -> np.ndarray:
        """(L, r): the diagonal, for each λ."""
        return 1 / (np.maximum(1 - self.mu * self.t, 0) + lams[:, None] * self.t)


def bands(lams: np.ndarray) -> list[np.ndarray]:
    """Split descending λ into runs that one spectrum can serve. λ = 0 stands alone."""
    runs, start = [], 0
    while start < len(lams):
        end = start + int(np.sum(lams[start:] >= lams[start] / BAND))
        runs.append(np.arange(start, end))
        start = end
    return runs


def decompose(G: np.ndarray, penalty: np.ndarray, live: np.ndarray, lams: np.ndarray) -> Spectrum | None:
    """The spectrum for one band, in about 5 d³ operations, or None if the matrix is singular.

    `penalty` is P, or its diagonal where that is all.
    """
    mu, p = float(np.sqrt(lams[0]) * np.sqrt(lams[-1])), penalty[np.ix_(*[live] * penalty.ndim)]
    M = G.copy() if live.all() else G[np.ix_(live, live)]
    (M if p.ndim == 2 else np.einsum("ii->i", M))[:] += mu * p
    if len(M) == 0:
        return Spectrum(np.zeros((len(G), 0)), np.zeros(0), mu)
    try:
        inverse = inverse_factor(np.linalg.cholesky(M.T, upper=True).T)
    except np.linalg.LinAlgError:
        return None
    if not np.isfinite(inverse).all():
        return None
    B, t = inverse.T, np.zeros(len(p))
    if len(lams) > 1:
        scaled = inverse @ p if p.ndim == 2 else inverse * np.sqrt(p)
        t, V = np.linalg.eigh(scaled @ (inverse if p.ndim == 2 else scaled).T)
        B, t = B @ V, np.maximum(t, 0)
    if live.all():
        return Spectrum(B, t, mu)
    full = np.zeros((len(G), len(p)))
    full[live] = B
    return Spectrum(full, t, mu)


def inverse_factor(L: np.ndarray) -> np.ndarray:
    """Of a lower triangular matrix, which may be overwritten."""
    return get_lapack_funcs("trtri", (L,))(L.T, overwrite_c=True)[0].T if len(L) else L


def of_diagonal(G: np.ndarray, penalty: np.ndarray, live: np.ndarray) -> Spectrum:
    """The spectrum for every λ, where the columns are already orthogonal."""
    size = np.diag(G)[live]
    B = np.zeros((len(G), len(size)))
    B[live, np.arange(len(size))] = size**-0.5
    return Spectrum(B, penalty[live] / size, 0.0, diagonal=True)
