"""Fix a user's loss as it is now, so that a value it reads from outside cannot go stale in compiled code."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Any
from uuid import uuid4

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg.design.cache.describing import Undescribable
from jaxreg.design.cache.executables import Digested
from jaxreg.design.cache.traces import Digest, digest_of
from jaxreg.errors import InputError
from jaxreg.model import Model
from jaxreg.support.jax_internals import Jaxpr
from jaxreg.support.ties import across_ties, can_tie
from jaxreg.terms import Own

HIGHEST_DERIVATIVE = 3  # that a job takes of a user's function


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True)
class _Snapshot(Digested):
    """Two are equal, and so share compiled programs, only if their values and derivatives are the same.

    Where a part is opaque, they must also come from the same function.
    """

    function: Callable = field(compare=False)
    identity: Any  # of an opaque function
    program: Jaxpr = field(compare=False)
    branches: bool = False  # it is a loss or a smooth penalty in which autodiff can meet a tie
    captured: tuple = field(default=(), compare=False)  # the program's first arguments

    def __call__(self, *arguments: Any) -> Array:
        kinds = self.program.in_avals[len(self.captured) :]
        cast = (jnp.asarray(a, kind.dtype) for a, kind in zip(arguments, kinds, strict=True))
        if self.branches and len(arguments) == 1:  # a penalty has no target
            return across_ties(lambda w, _: self._as_traced(w))(w := next(cast), jnp.zeros((), w.dtype))
        return (across_ties(self._as_traced) if self.branches else self._as_traced)(*cast)

    def _as_traced(self, *arguments: Any) -> Array:
        return jax.core.eval_jaxpr(self.program, self.program.consts, *self.captured, *arguments)[0]

    def tree_flatten(self) -> tuple[tuple, _Snapshot]:
        return self.captured, replace(self, captured=())

    @classmethod
    def tree_unflatten(cls, fixed: _Snapshot, captured: tuple) -> _Snapshot:
        return replace(fixed, captured=tuple(captured))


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


def traced_penalty(term: Own, shape: tuple[int, ...], dtype: Any) -> Own:
    """The same for a user's penalty, and a w of this shape."""
    value = _trace(term.value, "penalty", dtype, shape, names=("w",))
    if [(out.shape, out.dtype.kind) for out in value.program.out_avals] != [((), "f")]:
        found = ", ".join(map(str, value.program.out_avals)) or "nothing"
        raise InputError(f"the penalty returns {found}. It must be one floating-point number: use jnp.sum.")
    if term.prox is None:
        return replace(term, value=replace(value, branches=can_tie(value.program.jaxpr)))
    prox = _trace(term.prox, "prox", dtype, shape, (), names=("w", "step"))
    if [out.shape for out in prox.program.out_avals] != [shape]:
        found = ", ".join(map(str, prox.program.out_avals)) or "nothing"
        raise InputError(f"the prox returns {found}, for w of shape {shape}. It must return a new w.")
    return replace(term, value=value, prox=prox)


def may_have_kinks(model: Model) -> bool:
    """For a model from `snapshot`."""
    return isinstance(model.loss, _Snapshot) and model.loss.branches


def original(model: Model) -> Model:
    """The model as the user gave it."""

    def given(f: Any) -> Any:
        return f.function if isinstance(f, _Snapshot) else f

    penalty = model.penalty.with_own(lambda term: Own(given(term.value), given(term.prox), term.scale))
    return replace(model, loss=given(model.loss), penalty=penalty, inverse_link=given(model.inverse_link))


def _trace(
    function: Callable, what: str, dtype: Any, *shapes: tuple[int, ...], names: tuple[str, ...] = ("z", "y")
) -> _Snapshot:
    try:  # through a new function, which JAX has no trace of
        traced = jax.jit(lambda *row: function(*row)).trace(*(jax.ShapeDtypeStruct(s, dtype) for s in shapes))
    except Exception as error:
        given = " and ".join(f"{name} of shape {shape}" for name, shape in zip(names, shapes, strict=False))
        cause = (str(error) or repr(error)).splitlines()[0]
        raise InputError(
            f"the {what} failed{' on one row' * ('z' in names)}, with float {given}: {cause} "
            "Write it with jax.numpy, and with jnp.where for a branch, "
            f"as a function of {' and '.join(names[: len(shapes)])}."
        ) from error
    if len(traced.jaxpr.in_avals) > len(shapes):  # it closes over values that the caller is tracing
        program = jax.make_jaxpr(function)(*(jax.ShapeDtypeStruct(s, dtype) for s in shapes))
        return _Snapshot(None, function, uuid4(), program.with_consts([]), captured=tuple(program.consts))
    # A trace shares the memory of a NumPy array, which its owner may write to later.
    constants = [c.copy() if isinstance(c, np.ndarray) else c for c in traced.jaxpr.consts]
    digest, identity = fingerprint(function, traced)
    return _Snapshot(digest, function, identity, traced.jaxpr.replace(consts=constants))


def fingerprint(function: Callable, traced: jax.stages.Traced) -> tuple[Digest | None, Any]:
    """The same for two traces only if they compute the same: a digest, or an identity in this process."""
    try:
        return digest_of(traced.jaxpr, HIGHEST_DERIVATIVE), None
    except Undescribable:
        values = sha256(traced.lower().as_text().encode())
    for constant in traced.jaxpr.consts:
        values.update(jax.device_get(jnp.asarray(constant)).tobytes())
    return None, (id(getattr(function, "__func__", function)), values.digest())
