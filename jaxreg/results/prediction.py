"""Predictions in float64 on the host, with no compilation for each new number of rows."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.design.precision import exact_arithmetic
from jaxreg.errors import InputError
from jaxreg.model import Model, Params

BLOCK_ENTRIES = 2**18  # a block of this size stays in cache
LINK_ROWS = (256, 16_384)  # a user's link's operations are compiled for these row counts only


def linear_predictor(params: Params, X: np.ndarray) -> np.ndarray:
    """z = X w + b. A float32 X is widened block by block, never as a whole."""
    w = np.asarray(params.w, np.float64)
    if X.dtype == np.float64:
        return X @ w + params.b
    blocks = np.array_split(X, 1 + X.size // BLOCK_ENTRIES)
    return np.concatenate([block.astype(np.float64) @ w for block in blocks]) + params.b


def margin(model: Model, z: Any, predictions: Callable[[], Any], threshold: float = 0.5) -> Any:
    """Above 0 where the second of two classes is favoured. z has a last axis of one or two outputs.

    A user's classifier goes by its `predictions` if it has a link, which may cross ½ at any z.
    """
    if model.classifier and model.inverse_link is not None:
        return predictions().reshape(*z.shape[:-1], -1)[..., -1] - threshold
    if model.classifier and threshold != 0.5:
        raise InputError("a threshold needs probabilities. Give the Model an inverse_link.")
    with np.errstate(divide="ignore"):
        log_odds = float(np.log(threshold) - np.log(1 - threshold))
    return (z[..., 0] if z.shape[-1] == 1 else z[..., 1] - z[..., 0]) - log_odds


def apply_link(link: Callable[..., Any] | None, z: np.ndarray) -> np.ndarray:
    """The inverse link of each row of z."""
    with np.errstate(over="ignore"):
        if link is None:
            return z
        if link is jnp.exp:
            return np.exp(z)
        if link is jax.nn.sigmoid:
            return 1 / (1 + np.exp(-z))
        if link is jax.nn.softmax and z.ndim == 2:
            odds = np.exp(z - z.max(axis=1, keepdims=True))
            return odds / odds.sum(axis=1, keepdims=True)
    rows = LINK_ROWS[0] if len(z) < LINK_ROWS[1] // 4 else LINK_ROWS[1]
    padded = np.zeros((1 + len(z) // rows, rows, *z.shape[1:]))
    padded.reshape(-1, *z.shape[1:])[: len(z)] = z
    with exact_arithmetic(np.dtype(np.float64)), jax.default_device("cpu"):
        # Not jitted: compiled code would keep an old value of a global that the link reads.
        return np.concatenate([jax.vmap(link)(jnp.asarray(block)) for block in padded])[: len(z)]
