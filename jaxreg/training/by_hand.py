"""A hand-derived gradient joins the compiled loop if JAX can trace it, and is called between steps if not."""

from typing import Any

import jax
import numpy as np

from jaxreg.training.loop import RUNNING, State
from jaxreg.training.objectives import Function
from jaxreg.training.update import Setting

_hand_gradient = jax.jit(Function.hand_gradient)  # for its cache: a second call traces nothing


def is_traceable(objective: Function, params: Any, settings: Setting) -> bool:
    """`params` has a leading axis of seeds."""
    one_run = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), (params, settings.lam)
    )
    try:
        _hand_gradient.eval_shape(objective, *one_run)
    except Exception:  # NumPy code fails on tracers in many ways; a real fault returns with real arrays
        return False
    return True


def supply(objective: Function, lams: np.ndarray, state: State, batches: np.ndarray | None) -> Any:
    """The gradient of each run that is still going, from an objective that holds NumPy arrays."""
    params = jax.tree.map(np.asarray, state.params)
    gradients = jax.tree.map(np.zeros_like, params)
    for seed, setting in np.argwhere(np.asarray(state.status) == RUNNING):
        rows = objective if batches is None else objective.batch(batches[seed])
        own = jax.tree.map(lambda leaf, run=(seed, setting): leaf[run].copy(), params)
        with np.errstate(over="ignore", invalid="ignore"):  # the loop reports these, as divergence
            found = rows.hand_gradient(own, lams[setting])
        for whole, part in zip(jax.tree.leaves(gradients), jax.tree.leaves(found), strict=True):
            whole[seed, setting] = part
    return gradients
