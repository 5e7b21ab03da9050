"""`path` and `argmin`: the jobs that are pure JAX functions."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg.design.compiling import compiled
from jaxreg.design.precision import usual_promotion
from jaxreg.errors import InputError
from jaxreg.inputs.own_penalty import examined, require_convex_prox
from jaxreg.inputs.snapshot import snapshot
from jaxreg.jobs.plain_or_model import is_plain
from jaxreg.model import Model, Params
from jaxreg.solvers.pure import implicit, paths
from jaxreg.solvers.pure.whitening import reduced_width
from jaxreg.support.explicit_sharding import with_auto_axes
from jaxreg.support.frames import as_array, column_labels, entry_names, require_column_order
from jaxreg.support.limits import MOST_LAMS, require_memory
from jaxreg.support.rounding import difference
lazy from jaxreg.jobs import plain_pure

MATRICES = 6  # of the Hessian's size, alive at once


def path(
    model: Model, X: Any, y: Any, lams: Any, weights: Any = None, *, offset: Any = None
) -> tuple[Params, Array]:
    """The minimizer of `model(params, X, y, lam, weights)` at each of `lams`, and its `solver_error`.

    A pure function for `jit` and `vmap`, with no host callback. Both results have a first axis along `lams`.
    It computes in its arguments' dtype. A cell with no answer is NaN. For derivatives, use `argmin`.
    """
    model, outputs, X, y, weights, offset = _read(model, X, y, weights, offset, "Use jaxreg.sweep.")
    lams = _as_array(lams, "lams")
    if lams.ndim != 1 or len(lams) > MOST_LAMS:
        raise InputError(f"lams has shape {lams.shape}. Give a flat list of up to {MOST_LAMS:,} values.")
    with usual_promotion():
        return with_auto_axes(partial(_path, outputs), model, X, y, lams, weights, offset)


def argmin(
    model: Any, X: Any, y: Any, lam: Any, weights: Any = None, *, offset: Any = None, init: Any = None
) -> Any:
    """The parameters that minimize `model(params, X, y, lam, weights)`.

    A pure function for `jit`, `vmap` and derivatives of any mode and order, in `lam`, `X`, `y`, `weights`,
    `offset`, the penalty's numbers, the bounds, and what your own functions close over. A weight that is on a
    kink or a bound counts as staying there. It computes in its arguments' dtype. Where there is no minimizer,
    or that precision cannot find it, the answer is NaN; so is a derivative that does not exist.

    `model` may be any smooth pure function `(params, X, y, lam) -> J`, with its first parameters as `init`.
    The answer then has that structure.
    """
    if is_plain(model, init, None, weights=weights, offset=offset):
        return plain_pure.argmin(model, X, y, _as_array(lam, "lam"), init, _as_array)
    require_column_order(entry_names(lam), column_labels(y), "lam", "y")
    model, outputs, X, y, weights, offset = _read(model, X, y, weights, offset, "Use jaxreg.fit.")
    lam = _as_array(lam, "lam")
    if lam.ndim and not (model.family.is_quadratic and lam.shape == outputs):
        raise InputError(
            f"lam has shape {lam.shape}. Give one number, or for linear one for each column of y; "
            "to try several, use jaxreg.path or jax.vmap."
        )
    if lam.ndim:
        model.require_separate_targets()
    with usual_promotion():
        return with_auto_axes(partial(_argmin, outputs), model, X, y, lam, weights, offset)


def _read(model: Model, X: Any, y: Any, weights: Any, offset: Any, remedy: str) -> tuple:
    """The model as it is now, the shape of z, and the checked arrays."""
    if not isinstance(model, Model):
        raise InputError(
            f"model is {model!r:.80}. Give a model such as jaxreg.linear() or jaxreg.Model(loss). "
            "For a plain function, use jaxreg.argmin, under jax.vmap for several lam."
        )
    X, y, weights, offset = model.aligned_rows(X, y, weights, offset)
    outputs = model.counted_outputs(y, weights)
    model.check_targets(y, outputs, weights)
    X, y = _as_array(X, "X"), _as_array(y, "y")
    if X.ndim != 2:
        raise InputError(f"X has shape {X.shape}, but must be rows × features. Reshape it.")
    (m, n), linear = X.shape, model.family.is_quadratic
    if y.shape[:1] != (m,) or (model.family.is_built_in and y.ndim > 1 + linear):
        raise InputError(f"X has {m} rows but y has shape {y.shape}. Give one target for each row.")
    weights = _as_array(1.0 if weights is None else weights, "weights")
    if weights.shape not in ((), (m,)):
        raise InputError(f"X has {m} rows but weights has shape {weights.shape}. Give one entry per row.")
    with usual_promotion():
        model = snapshot(model, outputs, y.shape[1:], _working_dtype(X, y))
        model = examined(model, (n, *outputs), _working_dtype(X, y))
    require_convex_prox(model)
    k, even = 1 if model.separates_targets else int(np.prod(outputs)), paths.has_even_weights(model)
    size = k * (
        reduced_width(m, n, even) + 1 if paths.is_whitened(model) else paths.working_size(model, m, n, k)
    )
    require_memory(4 * MATRICES * size**2, f"the {size:,} × {size:,} Hessian", remedy)
    if offset is not None:
        offset = model.shaped_offset(_as_array(offset, "offset"), (m, *outputs))
    return model, outputs, X, y, weights, offset


def _as_array(values: Any, what: str) -> Array:
    try:
        array = jnp.asarray(as_array(values, what))
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} is not an array of numbers ({error}). Encode it as numbers.") from None
    if jnp.iscomplexobj(array) or array.size == 0:
        raise InputError(f"{what} is complex or empty. Give real numbers.")
    return array


def _working_dtype(X: Array, y: Array) -> Any:
    return jnp.promote_types(jnp.result_type(X, y, float), jnp.float32)  # nothing can be factored in less


def _each_target(
    solve: Callable,
    outputs: tuple[int, ...],
    model: Model,
    X: Array,
    y: Array,
    lam: Array,
    weights: Array,
    offset: Array | None,
    own: bool,
) -> Any:
    """`solve` in the working precision. Each target of squared loss is apart, and may have its `own` λ."""
    arrays = [a.astype(_working_dtype(X, y)) for a in (X, y, lam, jnp.broadcast_to(weights, len(X)))]
    level: Any = 0
    if offset is not None:
        given, offset = arrays[1], offset.astype(arrays[1].dtype)
        if model.family.of_residuals:  # with a typical value out, the difference keeps its digits
            level = jax.lax.stop_gradient((given - offset)[jnp.argmax(weights)]) * model.intercept
            arrays[1] = difference(given, offset, level)
        else:
            arrays.append(offset.reshape(len(X), -1))
    with jax.default_matmul_precision("highest"):
        if model.separates_targets and outputs:
            found = jax.vmap(partial(solve, model, ()), (None, 1, 0 if own else None, None), -1)(*arrays)
        else:
            found = solve(model, outputs, *arrays)
    found = jax.tree.map(
        lambda a: a._replace(b=a.b + level) if isinstance(a, Params) else a,
        found,
        is_leaf=lambda a: isinstance(a, Params),
    )
    return jax.tree.map(lambda a: a.astype(jnp.result_type(X, y, float)), found)


@compiled(1)
def _argmin(
    outputs: tuple[int, ...], model: Model, X: Array, y: Array, lam: Array, weights: Array, offset: Any
) -> Params:
    return _each_target(implicit.minimizer, outputs, model, X, y, lam, weights, offset, own=lam.ndim > 0)


@compiled(1)
def _path(
    outputs: tuple[int, ...], model: Model, X: Array, y: Array, lams: Array, weights: Array, offset: Any
) -> tuple:
    model, X, y, lams, weights, offset = _without_derivative((model, X, y, lams, weights, offset))
    params, error = _each_target(paths.solve, outputs, model, X, y, lams, weights, offset, own=False)
    return params, error.reshape(len(lams), -1).max(axis=1)


@jax.custom_jvp
def _without_derivative(arguments: Any) -> Any:
    return arguments


@_without_derivative.defjvp
def _refuse(primals: tuple, tangents: tuple) -> tuple:
    raise InputError("path has no derivative. Use jaxreg.argmin, under jax.vmap for several lam.")
