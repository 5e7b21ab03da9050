"""Predict θ and its gradient at the next λ, from a polynomial in log λ through the last few cells.

The quadratic model that they give then puts in the kinks, where variables enter and leave.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

ORDER = 8  # cells in a prediction
WIDEST_GAP = 1.0  # in log λ; further than this, the last cell is a safer start
WILDEST = 300  # the most that a term may magnify the cells' errors


def term_weights(lams: np.ndarray) -> np.ndarray:
    """(L, ORDER − 1, ORDER): the weights of the cells before each λ, in each term of Newton's series."""
    t, own = np.log(lams), np.arange(ORDER)
    past = np.append(np.full(ORDER, np.nan), t)[np.arange(len(t))[:, None] + own]
    past[t < past[:, -1] - WIDEST_GAP] = np.nan
    ratios = (t[:, None, None] - past[:, :, None]) / (past[:, None] - past[:, :, None])
    ratios[:, own, own] = 1
    lagrange = np.where(np.tri(ORDER, dtype=bool)[:, ::-1], np.cumprod(ratios[:, ::-1], axis=1), 0)
    terms = np.diff(lagrange, axis=1)
    terms[~(np.abs(terms).sum(axis=2) < WILDEST)] = 0
    return terms


def change(weights: Array, history: Array, rms: Array) -> Array:
    """From the last row of `history` to the next. Terms count while their θ shrinks, which a kink stops."""
    terms = weights @ history
    size = jnp.sum((terms[:, : len(rms)] * rms) ** 2, axis=1)
    grows = jnp.append(False, ~(size[1:] < size[:-1] / 2))
    return jnp.sum(jnp.where((np.tri(len(size), dtype=bool) & grows).any(axis=1)[:, None], 0, terms), axis=0)
