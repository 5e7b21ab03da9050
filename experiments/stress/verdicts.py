"""The verdict on jaxreg's answer to one problem."""

import warnings

import numpy as np

import jaxreg
from experiments.stress.central_path import CentralPath
from experiments.stress.exact import Exact
from experiments.stress.existence import has_minimizer
from experiments.stress.problems import Problem

TOL = 1e-6


def verdict(problem: Problem) -> tuple[str, str]:
    """ "solved", "refused" (rightly), "unsolved" or "wrong", and the particulars."""
    exists = has_minimizer(problem)
    try:
        fit = _answer(problem)
    except jaxreg.ConvergenceError as error:
        return "unsolved" if exists else "refused", str(error)
    except jaxreg.InputError as error:
        return "refused" if _prox_may_be_unknown(problem) else "unsolved", repr(error)
    if not exists:
        return "wrong", f"an answer, with solver_error {fit.solver_error:.1e}, where there is no minimizer"
    return judge(problem, *fit.params, float(np.max(fit.solver_error)))


def judge(problem: Problem, w: np.ndarray, b: np.ndarray, solver_error: float) -> tuple[str, str]:
    """The verdict on an answer, where there is a minimizer."""
    exact, allowed = oracle(problem), max(10 * solver_error, TOL)
    if problem.regularizer:
        lower, upper = problem.regularizer.limits
        for j in np.nonzero((lower > w.T) | (upper < w.T))[-1][:1]:
            return "wrong", f"weight {j} is {w[j]}, outside [{lower[j]}, {upper[j]}]"
    error = exact.error(problem.lam, w, b)
    tied = not problem.regularizer and (  # whose oracle finds the nearest minimizer
        _may_tie(problem) or (problem.model == "huber" and exact.in_w <= allowed)  # then only b may tie
    )
    right = error <= allowed or (tied and exact.excess <= exact.scale * allowed**2)
    excess = f"relative excess cost {exact.excess / exact.scale:.1e}"
    return (
        "solved" if right else "wrong",
        f"true error {error:.1e}, solver_error {solver_error:.1e}, {excess}",
    )


def oracle(problem: Problem) -> Exact:
    data = problem.model, problem.X, problem.y, problem.weights
    if problem.regularizer:
        return CentralPath(*data, problem.regularizer.terms, problem.regularizer.limits, **problem.options)
    return Exact(*data, **problem.options)


def _answer(problem: Problem) -> jaxreg.Fit:
    options, lam, regularizer = problem.options, problem.lam, problem.regularizer
    penalty = regularizer.penalty if regularizer else jaxreg.elastic_net(options["ratio"], options["penalty"])
    arguments = (options["delta"],) * (problem.model in ("huber", "tweedie", "negative_binomial"))
    bounds = regularizer.bounds if regularizer else None
    model = getattr(jaxreg, problem.model)(*arguments, penalty, options["intercept"], bounds=bounds)
    common = {
        "weights": problem.weights,
        "standardize": options["standardize"],
        "offset": options.get("offset"),
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jaxreg.JaxregWarning)
        if not problem.as_sweep:
            return jaxreg.fit(model, problem.X, problem.y, lam, **common)
        lams = np.r_[(lam or 1e-3) * np.geomspace(1e3, 1.2, 30), lam, lam / 1.2, lam / 2]
        return jaxreg.sweep(model, problem.X, problem.y, lams, cv=None, **common).at(lam)


def _prox_may_be_unknown(problem: Problem) -> bool:
    """A constant column that is standardized is held at 0, which a prox that couples weights cannot do."""
    constant = np.ptp(problem.X[problem.weights > 0], axis=0) == 0
    coupled = problem.regularizer is not None and problem.regularizer.name in ("own-norm", "own-pairs")
    return coupled and problem.options["standardize"] and constant.any()


def _may_tie(problem: Problem) -> bool:
    """Whether several θ may share the least cost, with no rule to choose among them."""
    options, base = problem.options, problem.base[problem.weights > 0]
    unpenalized = problem.lam == 0 or (options["penalty"] == 0).any()
    if problem.model == "huber":
        return unpenalized or options["ratio"] == 1
    dependent = np.linalg.matrix_rank(base - base.mean(axis=0) * options["intercept"]) < base.shape[1]
    return options["ratio"] > 0 and problem.lam > 0 and (dependent or problem.model == "softmax")
