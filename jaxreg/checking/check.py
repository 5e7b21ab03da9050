"""The gradient check's entry point."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg import formulas
from jaxreg.checking.autodiff import cause
from jaxreg.checking.by_autodiff import AutodiffTrial
from jaxreg.checking.by_differences import DifferenceTrial
from jaxreg.checking.candidate import Candidate
from jaxreg.checking.penalty import stated_columns, with_own_terms
from jaxreg.checking.probes import away_from_zero
from jaxreg.checking.problem import Problem, read_problem
from jaxreg.checking.report import GradientReport
from jaxreg.checking.signatures import ignoring_rows
from jaxreg.checking.untraced import tracing_failure
from jaxreg.design.precision import read_dtype, working_precision
from jaxreg.errors import InputError
from jaxreg.inputs.arrays import read_count, read_numbers
from jaxreg.inputs.snapshot import traced_penalty
from jaxreg.model import Model
from jaxreg.penalties import Penalty
from jaxreg.terms import GroupLasso, Own

FEATURES = 6  # for a penalty that does not say how many it takes


def check_gradient(
    model: Any,
    gradient: Any = None,
    X: Any = ...,
    y: Any = ...,
    lam: float = 1.0,
    *,
    cost: Any = None,
    flat: bool = False,
    params: Any = None,
    seed: int = 0,
    weights: Any = None,
    offset: Any = None,
    dtype: Any = None,
) -> GradientReport:
    """Compare `gradient` with autodiff and finite differences of `model`, and name any mistake.

    `gradient(params, X, y, lam)` is NumPy or JAX code that returns `Params` or `(dw, db)`. It gets its own
    writable copies, the row `weights` as a fifth argument if it takes one, and the keyword `offset` if it
    takes that. With `flat=True` it takes θ = [b, w…] and X with a leading column of ones, and returns one
    array. `cost` is a hand-written J with the same arguments. `gradient=None` checks `jax.grad(model)`.

    `model` is a `Model`, or any pure function `(params, X, y, lam) -> J` if `params` is given. With X and y
    left out, it and `gradient` may take the parameters alone. If JAX cannot trace it, as when it is written
    in NumPy, finite differences are the only reference.

    `model` may also be a `Penalty`, with a `gradient` of w alone, and `params` a w of the shape to try. Alone
    or in a `Model`, a user's prox is held to its value, and a penalty that has none must have no kink.

    The check tries zero, random and saturated points and `params`, at λ = 0, at `lam`, and at values that
    make the penalty as large as the data term. `dtype` is the precision in which the candidates are called.
    """
    for name, function in {"gradient": gradient, "cost": cost}.items():
        if function is not None and not callable(function):
            raise InputError(
                f"{name} is a {type(function).__name__}. Give the function (params, X, y, lam) itself."
            )
    rng = np.random.default_rng(read_count(seed, "seed", least=0))
    chosen, widest = (read_dtype(wanted, jax.default_backend()) for wanted in (dtype, None))
    with working_precision(widest), np.errstate(all="ignore"):
        if isinstance(model, Penalty):
            params = _read_weights(model, params, X is ... and y is ... and weights is None, rng)
        problem = read_problem(model, X, y, lam, weights, offset, params, chosen)
        if not isinstance(model, Model | Penalty):
            return _of_slopes(problem, gradient, cost, flat, rng)
        penalty, shape = model.penalty if isinstance(model, Model) else model, problem.layout.shapes[0]
        if penalty is model and gradient is None and cost is None:
            # No job takes the slope of a user's term that has a prox, and it may have none.
            sloped = [term for term in penalty.terms if term.is_smooth or not isinstance(term, Own)]
            if not sloped:
                return with_own_terms(None, penalty, shape, widest)
            problem = replace(problem, function=ignoring_rows(lambda w: sum(term(w) for term in sloped)))
        return with_own_terms(_of_slopes(problem, gradient, cost, flat, rng), penalty, shape, widest)


def _read_weights(penalty: Penalty, params: Any, has_no_rows: bool, rng: np.random.Generator) -> np.ndarray:
    if not has_no_rows:
        raise InputError("a Penalty is checked with no rows. Give a w as params=, or put it in a Model.")
    if params is None:
        params = away_from_zero(rng, (stated_columns(penalty) or FEATURES,))
    if (w := read_numbers(params, "params")).ndim not in (1, 2):
        raise InputError(f"params has shape {w.shape}. For a Penalty, give w, of shape (n,) or (n, k).")
    try:
        penalty.with_own(lambda own: traced_penalty(own, w.shape, jnp.result_type(float)))
    except InputError as error:
        raise InputError(f"{error} If it takes a w of another shape, give one as params=.") from error
    return w


def _of_slopes(
    problem: Problem, gradient: Any, cost: Any, flat: bool, rng: np.random.Generator
) -> GradientReport:
    if flat and problem.model is None:
        raise InputError(
            "flat=True needs a Model, to tell b from w. For a plain function, give θ as params=."
        )
    failure = tracing_failure(problem)
    if failure and gradient is None:
        raise InputError(
            f"JAX cannot trace the cost ({cause(failure)}), so it has no gradient to check. "
            "Give your own as gradient, or write the cost with jax.numpy."
        ) from failure
    problem = replace(problem, traced=failure is None)
    candidates = (
        _own_candidates(problem) if gradient is None else [Candidate("gradient", gradient, problem, flat)]
    )
    if cost is not None:
        candidates.append(Candidate("cost", cost, problem, flat))
    trial = (
        AutodiffTrial(problem, rng)
        if failure is None
        else DifferenceTrial(problem, candidates[0], failure, rng)
    )
    for candidate in candidates:
        trial.judge(candidate)
    return trial.report()


def _own_candidates(problem: Problem) -> list[Candidate]:
    """With no gradient given: a built-in model's formula, and autodiff if it is to run in less precision."""
    model, candidates = problem.function, []
    if problem.built_in:
        candidates.append(Candidate("formulas", partial(_by_formulas, model), problem))
    if problem.dtype != problem.widest:
        gradient = partial(_model_gradient, model) if problem.built_in else jax.grad(model)
        candidates.append(Candidate("autodiff", gradient, problem))
    return candidates


def _by_formulas(
    model: Model, params: Any, X: Any, y: Any, lam: float, weights: Any = None, *, offset: Any = None
) -> formulas.Pair:
    """The gradient at λ = 0, and what each term of the penalty adds to it."""
    options = {"intercept": model.intercept, "offset": offset, **model.family.parameters}
    dw, db = getattr(formulas, f"{model.name}_gradient")(params, X, y, 0.0, weights, **options)
    m = len(X) if weights is None else np.sum(weights, dtype=np.float64)
    for term in model.penalty.terms:
        if isinstance(term, GroupLasso):
            slope = formulas.group_lasso_gradient(params.w, term.groups, term.weights)
        else:
            assert not isinstance(term, Own)
            slope = formulas.elastic_net_gradient(params.w, term.ratio, term.weights)
        dw = dw + lam / m * term.scale * slope
    return formulas.Pair(dw, db)


@jax.jit
def _model_gradient(
    model: Model, params: Any, X: Any, y: Any, lam: Any, weights: Any = None, *, offset: Any = None
) -> Any:
    return jax.grad(model)(params, X, y, lam, weights, offset=offset)
