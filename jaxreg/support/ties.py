"""Right derivatives at the isolated points where autodiff is wrong.

The usual stable logistic loss, max(z, 0) − z y + log(1 + exp(−|z|)), is smooth. At z = 0, though, `max` and
`abs` each settle their tie in their own way, and autodiff misses the slope by ½. Solvers start at z = 0.
"""

from collections.abc import Callable, Set
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.lax import stop_gradient

from jaxreg.support.jax_internals import Jaxpr, JaxprEqn, jaxprs_in_params

# Primitives that branch, or whose derivative is infinite somewhere, so that 0 · ∞ can arise.
BRANCHING = {"abs", "max", "min", "clamp", "sign", "select_n", "cond", "sort", "reduce_max", "reduce_min"}
SINGULAR = BRANCHING | {"sqrt", "cbrt", "pow"}
COMPARING = {
    "lt",
    "le",
    "gt",
    "ge",
    "floor",
    "ceil",
    "round",
    "top_k",
    "argmax",
    "argmin",
    "cummax",
    "cummin",
}
NUDGE = 64  # units in the last place: enough to survive an addition or two inside the function


def can_tie(jaxpr: Jaxpr, among: Set[str] = SINGULAR) -> bool:
    """Whether a traced function has an operation at which autodiff can go wrong."""
    source = jaxpr.debug_info
    if source.func_name == "logaddexp" and Path(source.func_filename or "").is_relative_to(jax.__path__[0]):
        return False  # JAX's own, on which its softplus rests: it branches, under an exact derivative rule
    return any(
        (equation.primitive.name in among and _takes_floats(equation))
        or any(can_tie(inner, among) for inner in jaxprs_in_params(equation.params))
        for equation in jaxpr.eqns
    )


def _takes_floats(equation: JaxprEqn) -> bool:
    """Indexing with an array branches too, but on whole numbers."""
    return any(jnp.issubdtype(getattr(v.aval, "dtype", int), jnp.inexact) for v in equation.invars)


def across_ties(loss: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
    """The same loss, whose slope in z is the median of autodiff's at z and just to either side.

    Away from a tie that is the slope at z. Higher derivatives, and those in y, are taken to one side.
    """

    def mended(z: Array, y: Array) -> Array:
        fixed_z, fixed_y = stop_gradient((z, y))
        size = jnp.maximum(jnp.abs(fixed_z).max(), jnp.abs(fixed_y).max().clip(max=1))
        h = nudge(fixed_z, size)
        value, at = jax.value_and_grad(loss)(fixed_z, fixed_y)
        below, above = (jax.grad(loss)(fixed_z + side, fixed_y) for side in (-h, h))
        between = jnp.clip(at, jnp.minimum(below, above), jnp.maximum(below, above))
        slope = jnp.where(jnp.isnan(at), (below + above) / 2, jnp.where(jnp.isnan(between), at, between))
        beside = loss(z + h, y) + jnp.sum(stop_gradient(slope - above) * (z - fixed_z))
        # The value is the loss at z itself, and the derivatives are those of `beside`.
        return jnp.where(jnp.isfinite(beside), stop_gradient(value) + (beside - stop_gradient(beside)), value)

    return mended


def off_a_tie(gradient: Callable[[Array], Array], point: Array) -> Array:
    """The vector `point`, moved in its last digits if the gradients on both sides agree against its own."""
    h = nudge(point, jnp.abs(point).max())
    below, at, above = jax.lax.map(gradient, jnp.stack([point - h, point, point + h]))
    spread = jnp.abs(above - below).max() + jnp.finfo(point.dtype).eps ** 0.5 * jnp.abs(above).max()
    is_tie = (spread < 1e-2 * jnp.abs(above).max()) & ~(jnp.abs(at - above).max() <= 4 * spread)
    return jnp.where(is_tie, point + h, point)


def nudge(like: Array, size: Any) -> Array:
    """A step that is just visible beside `size`. Its entries differ, so it parts ties among them too."""
    direction = np.random.default_rng(0).uniform(0.5, 1, like.shape).astype(like.dtype)
    return (NUDGE * jnp.finfo(like.dtype).eps * jnp.where(size > 0, size, 1)).astype(like.dtype) * direction
