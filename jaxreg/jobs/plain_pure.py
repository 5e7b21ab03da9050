"""`argmin` for a plain function."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg.design.compiling import compiled
from jaxreg.design.precision import usual_promotion
from jaxreg.errors import InputError
from jaxreg.jobs.plain_function import current, largest_array, read_cost
from jaxreg.solvers.plain import implicit, path
from jaxreg.solvers.plain.cost import Cost, Layout
from jaxreg.support.explicit_sharding import with_auto_axes
from jaxreg.support.ties import nudge
from jaxreg.training.starts import read_pytree, takes_a_key


def argmin(function: Any, X: Any, y: Any, lam: Array, init: Any, read: Callable[[Any, str], Array]) -> Any:
    """X and y may be any pytrees, or None: with no folds, nothing needs to know their rows."""
    cost = read_cost(function)
    if lam.ndim:
        raise InputError(f"lam has shape {lam.shape}. Give one number; to try several, use jax.vmap.")
    init = read_pytree(init(jax.random.key(0)) if takes_a_key(init) else init, read)
    X, y = (_read_rows(values, what, read) for values, what in ((X, "X"), (y, "y")))
    with usual_promotion():
        return with_auto_axes(partial(_as_it_is_now, cost), init, X, y, lam)


def _read_rows(values: Any, what: str, read: Callable[[Any, str], Array]) -> Any:
    """A list of numbers is one array."""
    return jax.tree.map(lambda leaf: read(leaf, what), values, is_leaf=lambda node: isinstance(node, list))


def _as_it_is_now(function: Callable, init: Any, X: Any, y: Any, lam: Array) -> Any:
    """What the function closes over becomes an argument, which has derivatives and needs no new program."""
    dtype = jnp.promote_types(jnp.result_type(float, *jax.tree.leaves((init, X, y))), jnp.float32)
    init, lam = jax.tree.map(lambda leaf: leaf.astype(dtype), (init, lam))
    with jax.default_matmul_precision("highest"):
        closed = jax.make_jaxpr(function)(init, X, y, lam)
    program = closed.with_consts([])  # a cache must not hold the caller's tracers

    def opened(params: Any, X: Any, y: Any, constants: list, lam: Array) -> Array:
        return jax.core.eval_jaxpr(program, [], *constants, *jax.tree.leaves((params, X, y, lam)))[0]

    layout, data = Layout.of(init), (X, y, list(closed.consts))
    now, flat = current(opened, init, *data, lam), layout.flat(init)
    width = path.width(path.WIDEST, len(flat), largest_array(now.program))
    return _argmin(Cost(now, layout, width, data), flat, lam)


@compiled(0)
def _argmin(cost: Cost, init: Array, lam: Array) -> Any:
    with jax.default_matmul_precision("highest"):
        start = init + nudge(init, jnp.abs(init).max())
        return cost.layout.tree(implicit.minimizer(cost, start, lam))
