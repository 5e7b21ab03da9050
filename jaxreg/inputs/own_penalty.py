"""Fix a user's penalty as it is now, refuse one that is unsound, and note what a solver may assume of it."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.design.compiling import compiled
from jaxreg.errors import InputError
from jaxreg.inputs import penalty_probes as probes
from jaxreg.inputs.snapshot import traced_penalty
from jaxreg.model import Model, is_traced
from jaxreg.regularizer import Regularizer
from jaxreg.support.limits import require_memory
from jaxreg.support.ties import BRANCHING, COMPARING, can_tie
from jaxreg.terms import Own, traced_and_static

KEPT = 8  # penalties whose probes are remembered


def examined(model: Model, shape: tuple[int, ...], dtype: Any, matrices: bool = False) -> Model:
    """For a w of this shape. With `matrices`, a quadratic term also gets its Q."""
    _require_room_for_zero(model, shape[0])
    if not model.penalty.of_kind(Own):
        return model
    penalty = model.penalty.with_own(lambda term: _examined(term, shape, np.dtype(dtype), matrices))
    model = replace(model, penalty=penalty)
    if not is_traced(model):
        require_clipped_prox(Regularizer.of(model, shape[0], shape[1:]), dtype)
    return model


def require_convex_prox(model: Model) -> None:
    """For an `examined` model that a Newton solver is to minimize."""
    for term in filter(_is_concrete, model.penalty.of_kind(Own)):
        if term.prox is not None:
            _require_derivative(term.prox, "prox")
        if not (term.is_convex or model.is_smooth):
            raise InputError(
                "the penalty is not convex, and this job needs a convex one beside a prox or bounds. "
                "Use train, or a smooth version of it."
            )


def require_clipped_prox(regularizer: Regularizer, dtype: Any) -> None:
    """Bounds are applied to the answer of a user's prox. That is the prox of both only for some penalties."""
    term = regularizer.own
    lower, upper = (
        np.where(regularizer.unit > 0, side, 0) for side in (regularizer.lower, regularizer.upper)
    )
    if term is None or not (np.isfinite(lower) | np.isfinite(upper)).any() or not _is_concrete(term):
        return
    limits = (
        np.asarray(side, dtype).reshape(-1, *[1] * (len(regularizer.shape) - 1)) for side in (lower, upper)
    )
    if _run(_rival, term.value, term.prox, regularizer.shape, np.dtype(dtype), *limits).gain > 0:
        cause, remedy = "bounds or a weight of inf", "Put the limits into your value and prox"
        for j in np.flatnonzero(regularizer.unit == 0)[:1]:
            cause = f"column {j}, which is constant on a fold's training rows, and so is standardized to 0"
            remedy = "Scale X yourself and use standardize=False, or drop the column"
        raise InputError(
            f"the prox of the penalty is unknown beside {cause}: clipping its answer does not give it. "
            f"{remedy}."
        )


def _require_room_for_zero(model: Model, n: int) -> None:
    if model.bounds is not None and not any(isinstance(a, jax.Array) for a in jax.tree.leaves(model)):
        for j in np.flatnonzero(
            model.penalty.held(n) & ((model.bounds.lower > 0) | (model.bounds.upper < 0))
        )[:1]:
            raise InputError(f"a weight of inf holds column {j} at 0, outside its bounds. Drop one of them.")


def _is_concrete(term: Own) -> bool:
    """If not, it closes over a value that the caller is tracing, and cannot be tried."""
    return not is_traced(traced_and_static(term.value, term.prox)[0])


def _require_derivative(f: Any, what: str) -> None:
    """Of a traced value, or of a prox in w."""
    w, *step = (jax.ShapeDtypeStruct(kind.shape, kind.dtype) for kind in f.program.in_avals)
    try:
        jax.eval_shape((jax.jacfwd if step else jax.grad)(lambda *arguments: f(*arguments)), w, *step)
    except (TypeError, ValueError, NotImplementedError) as error:
        raise InputError(
            f"the {what} has no derivative ({str(error).splitlines()[0]}). Write it with jax.numpy, or give "
            "it one with jax.custom_jvp."
        ) from error


def _examined(term: Own, shape: tuple[int, ...], dtype: np.dtype, matrices: bool) -> Own:
    fixed = traced_penalty(term, shape, dtype)
    if not _is_concrete(fixed):
        return replace(fixed, is_convex=not fixed.is_smooth)
    is_convex, is_quadratic, diagonal = _probed(fixed.value, fixed.prox, shape, dtype)
    if is_quadratic and diagonal is None and matrices:
        diagonal = _matrix(fixed.value, shape, dtype)
        is_convex = diagonal is not None
    return replace(fixed, is_convex=is_convex, quadratic=diagonal)


def _run(program: Callable, *arguments: Any) -> Any:
    """Now, even under the caller's `jit`."""
    with jax.core.eval_context(), jax.default_matmul_precision("highest"):
        return jax.device_get(program(*arguments))


@compiled(4)
def _rival(value: Callable, prox: Callable, shape: tuple[int, ...], dtype: Any, *limits: Any) -> probes.Rival:
    return probes.rival(value, prox, shape, dtype, lambda v: jnp.clip(v, *limits))


@compiled(4)
def _all_probes(value: Callable, prox: Callable | None, shape: tuple[int, ...], dtype: Any) -> tuple:
    convex = probes.is_convex(value, prox, shape, dtype)
    if prox is not None:
        return convex, probes.rival(value, prox, shape, dtype)
    at_zero = value(jnp.zeros(shape, dtype))
    return convex, at_zero, probes.kink(value, shape, dtype), *probes.diagonal(value, shape, dtype)


@lru_cache(KEPT)
def _probed(value: Any, prox: Any, shape: tuple[int, ...], dtype: np.dtype) -> tuple[bool, bool, Any]:
    """Whether it is convex, and quadratic; and Q's diagonal if that is all of Q."""
    _require_derivative(value, "penalty")
    is_convex, *found = _run(_all_probes, replace(value, branches=False), prox, shape, dtype)
    if prox is not None:
        if (rival := found[0]).gain > 0:
            raise InputError(wrong_prox(rival))
        return bool(is_convex), False, None
    at_zero, kink, is_quadratic, is_diagonal, diagonal = found
    if not np.isfinite(at_zero):
        raise InputError(f"the penalty is {at_zero} at w = 0. Without a prox it must be finite everywhere.")
    if not np.isnan(kink):
        where = "at w = 0" if kink == 0 else f"where the weights are near {kink:.2g}"
        raise InputError(
            f"the penalty has a kink {where}: its slope jumps there. Give Penalty(value, prox), or smooth it "
            f"over a width h of {np.finfo(dtype).eps ** 0.5:.0e} or more, with sqrt(w**2 + h**2) for abs(w)."
        )
    # No number of trials shows that a function which branches is quadratic everywhere.
    is_quadratic = is_quadratic and not can_tie(value.program.jaxpr, BRANCHING | COMPARING)
    return bool(is_convex), bool(is_quadratic), diagonal.astype(float) if is_quadratic & is_diagonal else None


def wrong_prox(rival: probes.Rival) -> str:
    trial = f"for weights of size {rival.size:.3g} and a step of {rival.step:.3g}"
    fault = "its answer is not finite"
    if np.isposinf(rival.objective):
        fault = "the value is infinite at its answer (a constraint must allow for rounding, too)"
    if np.isfinite(rival.gain):
        fault = f"its answer gives {rival.objective:.9g}, and another v gives {rival.lower:.9g}"
    return (
        f"the prox does not belong to the penalty's value: {trial}, {fault}. "
        "prox(w, step) must be the v that minimizes step·value(v) + ½‖v − w‖²."
    )


@lru_cache(1)
def _matrix(value: Callable, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray | None:
    """None if Q has a negative eigenvalue."""
    n = shape[0]
    require_memory(8 * 8 * n**2, f"the {n:,} × {n:,} matrix of the penalty", "Use fewer columns.")
    Q = _run(_formed, value, shape, dtype).astype(float)
    try:
        np.linalg.cholesky(Q + np.diag(100 * n * np.finfo(dtype).eps * np.diag(Q) + (np.diag(Q) == 0)))
    except np.linalg.LinAlgError:
        return None
    return Q


_formed = compiled(3)(probes.matrix)
