"""Fix a user's loss as it is now, so that a value it reads from outside cannot go stale in compiled code."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Any
from uuid import uuid4

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from jaxreg.errors import InputError
from jaxreg.model import Model
from jaxreg.support.ties import across_ties, can_tie


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Snapshot:
    """Two are equal, and so share compiled programs, only if the same function still computes the same."""

    function: Callable = field(compare=False)
    identity: int
    digest: bytes
    program: ClosedJaxpr = field(compare=False)
    branches: bool = False  # it is a loss in which autodiff can meet a tie

    def __call__(self, *arguments: Any) -> Array:
        cast = (jnp.asarray(a, kind.dtype) for a, kind in zip(arguments, self.program.in_avals, strict=True))
        return (across_ties(self._as_traced) if self.branches else self._as_traced)(*cast)

    def _as_traced(self, *arguments: Any) -> Array:
        return jaxpr_as_fun(self.program)(*arguments)[0]


def snapshot(model: Model, z: tuple[int, ...], y: tuple[int, ...], dtype: Any) -> Model:
    """The model, with a user's loss and link traced for one row of these shapes. It also checks the loss."""
    if model.family.is_built_in:
        return model
    loss = _trace(model.loss, "loss", dtype, z, y)
    if [(value.shape, value.dtype.kind) for value in loss.program.out_avals] != [((), "f")]:
        found = ", ".join(map(str, loss.program.out_avals)) or "nothing"
        raise InputError(f"the loss returns {found} for one row. It must be one number: sum over outputs.")
    link = model.inverse_link and _trace(model.inverse_link, "inverse link", dtype, z)
    return replace(model, loss=replace(loss, branches=can_tie(loss.program.jaxpr)), inverse_link=link)


def may_have_kinks(model: Model) -> bool:
    """For a model from `snapshot`."""
    return isinstance(model.loss, _Snapshot) and model.loss.branches


def original(model: Model) -> Model:
    """The model as the user gave it."""
    loss, link = (f.function if isinstance(f, _Snapshot) else f for f in (model.loss, model.inverse_link))
    return replace(model, loss=loss, inverse_link=link)  # type: ignore[arg-type]


def _trace(function: Callable, what: str, dtype: Any, *shapes: tuple[int, ...]) -> _Snapshot:
    try:  # through a new function, which JAX has no trace of
        traced = jax.jit(lambda *row: function(*row)).trace(*(jax.ShapeDtypeStruct(s, dtype) for s in shapes))
    except Exception as error:
        given = " and ".join(f"{name} of shape {shape}" for name, shape in zip("zy", shapes, strict=False))
        cause = (str(error) or repr(error)).splitlines()[0]
        raise InputError(
            f"the {what} failed on one row, with float {given}: {cause} "
            "Write it with jax.numpy, and with jnp.where for a branch."
        ) from error
    return _Snapshot(function, id(getattr(function, "__func__", function)), digest_of(traced), traced.jaxpr)


def digest_of(traced: jax.stages.Traced) -> bytes:
    """The same for two traces only if they compute the same."""
    if any(isinstance(constant, jax.core.Tracer) for constant in traced.jaxpr.consts):
        return uuid4().bytes  # under the caller's own transformation
    digest = sha256(traced.lower().as_text().encode())
    for constant in traced.jaxpr.consts:
        digest.update(jax.device_get(jnp.asarray(constant)).tobytes())
    return digest.digest()
