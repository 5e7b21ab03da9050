"""The parameters that training starts from, and the cost by which their own is judged."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxreg.design.compiling import compiled
from jaxreg.design.placement import Placement
from jaxreg.errors import InputError
from jaxreg.inputs.arrays import Data, read_numbers
from jaxreg.model import Model, Params
from jaxreg.results.run import Run, grid_behind
from jaxreg.training.grid import Grid
from jaxreg.training.layouts import function_of, with_rows


def read_starts(model: Any, data: Data, init: Any, grid: Grid, placement: Placement) -> Any:
    """The first parameters, in NumPy, with axes of seeds and settings."""
    if takes_a_key(init):
        made = [_read(model, data, init(jax.random.key(seed))) for seed in grid.seeds.tolist()]
        starts = jax.tree.map(lambda *leaves: np.stack(leaves)[:, None], *made)
    else:
        axes = _leading_axes(model, data, init, tuple(grid.axes.values()), placement)
        params = _read(model, data, init.params if isinstance(init, Run) else init, axes)
        starts = jax.tree.map(grid.spread if axes else lambda leaf: leaf[None, None], params)
    runs = len(grid.seeds), len(grid.settings.lam)
    return jax.tree.map(lambda a: np.broadcast_to(a.astype(placement.dtype), runs + a.shape[2:]), starts)


def takes_a_key(init: Any) -> bool:
    return callable(init) and jax.tree_util.all_leaves([init])  # a network may be a callable pytree


def read_pytree(params: Any, read: Callable[[Any, str], Any] = read_numbers) -> Any:
    """A plain function's first parameters. `read` takes a leaf and its name."""
    if params is None:
        raise InputError("a plain function needs init. Give its first parameters, or a function of a key.")
    if not jax.tree.leaves(params):
        raise InputError(f"init is {params!r}, which holds no parameters. Give a pytree of arrays.")
    return jax.tree.map_with_path(lambda path, leaf: read(leaf, f"init{jax.tree_util.keystr(path)}"), params)


def _leading_axes(
    model: Any, data: Data, init: Any, wanted: tuple[int, ...], placement: Placement
) -> tuple[int, ...]:
    """The grid's shape, `wanted`, if `init` has a start for each run, and () if one serves them all."""
    given = np.shape(init.status) if isinstance(init, Run) else grid_behind(init)
    if given and given != wanted:
        raise InputError(
            f"init comes from a grid of shape {given}, and these settings make {wanted or 'a single run'}. "
            "Give sequences of the same lengths, or start from one run, such as run[0].params."
        )
    if given is not None or init is None or not wanted:
        return given or ()
    if isinstance(model, Model):
        b = init[1] if isinstance(init, tuple | list) and len(init) == 2 else 0
        return wanted if read_numbers(b, "init.b").ndim > len(model.output_shape(data.y)) else ()
    params = _read(model, data, init)
    if any(leaf.shape[: len(wanted)] != wanted for leaf in jax.tree.leaves(params)):
        return ()
    one = jax.tree.map(lambda leaf: leaf[(0,) * len(wanted)], params)
    return (
        wanted if not _suits(model, data, params, placement) and _suits(model, data, one, placement) else ()
    )


def _suits(function: Any, data: Data, params: Any, placement: Placement) -> bool:
    """Whether a plain function can be traced with these parameters."""

    def value(rows: Any, params: Any, lam: Any) -> Any:
        return rows.at(0, 0).evaluate(params, lam)

    rows = with_rows(function_of(function, None, placement), data, placement)
    try:
        jax.eval_shape(value, rows, *jax.tree.map(placement.cast, (params, 0.0)))
    except Exception:  # if neither shape suits it, the loop reports why
        return False
    return True


def _read(model: Any, data: Data, params: Any, axes: tuple[int, ...] = ()) -> Any:
    if not isinstance(model, Model):
        return read_pytree(params)
    outputs = model.output_shape(data.y)
    shapes = ((*axes, data.X.shape[1], *outputs), (*axes, *outputs))
    if params is None:
        return Params(*map(np.zeros, shapes))
    if not isinstance(params, tuple | list) or len(params) != 2:
        raise InputError(f"init is a {type(params).__name__}, and not a pair. Give jaxreg.Params(w, b).")
    w, b = read_numbers(params[0], "init.w"), read_numbers(params[1], "init.b")
    if (w.shape, b.shape) != shapes:
        raise InputError(
            f"init has w of shape {w.shape} and b of shape {b.shape}. Give {shapes[0]} and {shapes[1]}."
        )
    return Params(w, np.asarray(b * model.intercept))


def cost_at_zero(model: Any, data: Data, placement: Placement) -> float:
    """The size of J at zero parameters, or where that is unknown a rounding error."""
    if not isinstance(model, Model):
        return placement.eps
    z = np.zeros((len(data.y), *model.output_shape(data.y))) if data.offset is None else data.offset
    losses = np.asarray(_row_losses(model, placement.cast(z), placement.put(data.y), data.weights > 0))
    size = np.average(np.abs(losses), axis=0, weights=data.weights).sum()
    return float(size) if 0 < size < np.inf else placement.eps


_row_losses = compiled(0)(Model.row_losses)
