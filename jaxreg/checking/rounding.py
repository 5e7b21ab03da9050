"""How far two right answers may lie apart: by rounding, and at a kink."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np

from jaxreg.checking.autodiff import Evaluator
from jaxreg.checking.probes import Probes, away_from_zero
from jaxreg.checking.problem import Problem
from jaxreg.terms import GroupLasso

DOUBT = 16  # a difference within one tolerance passes, one beyond this many fails, and between is neither
KINK = 1e3  # a jump in the gradient of this many tolerances, over a few units in the last place, is a kink
# From −1 to 1 with irrational gaps: on any grid, a rounding error can keep step with it and look smooth.
SAMPLES = np.sqrt([2, 7, 13, 23, 37, 53, 67, 89]) / 4 - 1.355
SPANS = (
    1e-5,
    1e-3,
    1e-1,
)  # in units: the first is many float32 steps and few kinks; the rest, for a coarse J
DEGREE = 3  # of the curve that stands for a function's smooth part


@dataclass(frozen=True)
class Allowance:
    """What rounding can do to autodiff's answers, (p, λ, entries). It is infinite where they are of no use.

    `relative` is the allowance for a term of size 1. `kinked` marks the points at which J has no gradient.
    """

    gradient: np.ndarray
    cost: np.ndarray
    relative: float
    kinked: np.ndarray


def allow_rounding(
    problem: Problem, probes: Probes, evaluate: Evaluator, eps: float, rng: np.random.Generator
) -> Allowance:
    """eps times the size of what is summed, plus the effect of moving the point in its last places."""
    relative = eps * (16 + 2 * np.sqrt(problem.rows))  # the errors of a plain sum add like a random walk
    data = probes.gradient[:, :1]
    size = problem.pooled(data, probes.unit)
    size = np.maximum(size, size[probes.random].max(axis=0))
    if problem.model is None:
        size = size + problem.pooled(probes.gradient - data, probes.unit)
    else:  # b's share covers code that penalizes every entry, and then takes b's penalty off again
        b_penalty = np.abs(probes.points * problem.intercepts)[:, None] * probes.lams[:, None] / problem.m
        size = size + np.abs(probes.gradient - data) + b_penalty

    nudge = 4 * eps * (np.abs(probes.points) + probes.unit) * away_from_zero(rng, probes.points.shape)
    lam = probes.lams[0 if problem.knows_penalty else -1]  # then its only kinks are those allowed for below
    _, sides = evaluate(np.concatenate([probes.points + nudge, probes.points - nudge]), lam)
    jump = problem.pooled(np.subtract(*np.split(sides, 2)), probes.unit)[:, None]
    kinked = (jump > KINK * relative * size).any(axis=(1, 2)) & (problem.traced and not problem.built_in)

    gradient = np.maximum(relative * size + jump, np.finfo(problem.dtype).tiny)
    gradient[kinked] = np.inf
    gradient[~(np.isfinite(probes.gradient).all(axis=2) & np.isfinite(probes.cost))] = np.inf
    return Allowance(gradient, relative * cost_sizes(probes)[..., None], relative, kinked)


def cost_sizes(probes: Probes) -> np.ndarray:
    """The size of what is summed in each J, which may itself be near 0."""
    typical = np.abs(probes.cost[probes.random, 0])
    moved = np.linalg.norm(np.nan_to_num(probes.gradient) * probes.points[:, None], axis=2)
    sizes = np.abs(probes.cost) + moved + typical.max(initial=0, where=np.isfinite(typical))
    return np.where(np.isfinite(sizes), np.maximum(sizes, np.finfo(float).tiny), np.inf)


def subgradient_slack(problem: Problem, probes: Probes) -> np.ndarray:
    """At w_j = 0, any slope within ±λ r p_j / m is right for L1. A group that is all 0 adds its p_g."""
    if problem.model is None:
        return np.zeros_like(probes.gradient)
    penalty, n = problem.model.penalty, problem.X.shape[1]
    zeros = problem.as_matrix(probes.points == 0)[:, :-1]
    slopes = penalty.multipliers(n)[1][:, None] * zeros
    for term in penalty.of_kind(GroupLasso):
        group = term.numbers(n)
        used = np.array([np.bincount(group, ~zero.all(axis=1))[group] for zero in zeros])
        slopes = slopes + (term.radii(n) * (used == 0))[..., None]
    at_zero = np.pad(slopes, [(0, 0), (0, 1), (0, 0)]).reshape(probes.points.shape)
    return at_zero[:, None] * probes.lams[:, None] / problem.m


def precision_of_model(problem: Problem, probes: Probes, evaluate: Evaluator) -> float:
    """float64's eps, or float32's if J is blind to a change that only float64 can hold.

    With no autodiff everything rests on the values of J, so their scatter is measured.
    """
    points = probes.points[probes.random]
    if problem.built_in:
        return float(np.finfo(problem.widest).eps)
    uneven = np.cos(np.arange(problem.layout.size))  # J may not depend on the length of the vector
    if not problem.traced:
        return max(float(np.finfo(problem.widest).eps), _noise_of_values(probes, evaluate, uneven))
    costs = evaluate.costs(np.concatenate([points, points * (1 + 1e-11 * uneven)]), probes.lams[0])
    before, after = np.split(costs, 2)
    blind = np.any(before == after) and np.ptp(before) > 0
    return float(np.finfo(np.float32 if blind else problem.widest).eps)


def _noise_of_values(probes: Probes, evaluate: Evaluator, direction: np.ndarray) -> float:
    """The largest scatter of J about a random point, as a share of J."""
    shares = [0.0]
    for p, k in product(np.flatnonzero(probes.random), {0, len(probes.lams) - 1}):
        for span in SPANS:
            moves = np.outer(span * SAMPLES, probes.unit * direction)
            values = evaluate.costs(probes.points[p] + moves, probes.lams[k])
            if len(np.unique(values)) > len(SAMPLES) / 2:
                break
        shares.append(_scatter(values) / np.abs(probes.cost[probes.random, k]).max())
    return float(np.nanmax(shares))


def measure_noise(stretched: Callable[[float], np.ndarray], eps: float) -> np.ndarray:
    """The standard deviation of a function's rounding: its scatter about a cubic, as its inputs stretch.

    A mistake is smooth and rounding is not. The span leaves the cubic's own error near eps.
    """
    return _scatter(np.array([stretched(1 + offset) for offset in SAMPLES * eps ** (1 / (DEGREE + 1))]))


def _scatter(values: np.ndarray) -> np.ndarray:
    """About a cubic, of values taken at the `SAMPLES`."""
    values = values - values[0]
    basis = np.linalg.qr(np.vander(SAMPLES, DEGREE + 1))[0]
    scatter = np.linalg.norm(values - basis @ (basis.T @ values), axis=0)
    return np.where(np.isfinite(scatter), scatter, 0) / np.sqrt(len(SAMPLES) - DEGREE - 1)
