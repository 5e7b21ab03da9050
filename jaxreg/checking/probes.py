"""Where to look: parameters and values of λ at which no term of the gradient can hide behind another."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxreg.checking.autodiff import BATCH, Evaluator
from jaxreg.checking.problem import Problem
from jaxreg.errors import InputError

RANDOM_POINTS = 3
MILD = 3.0  # the largest |x·w| at a random point, in the loss's own unit
FAR = 1e3  # times a random point: far enough to overflow a careless exp
LARGEST_RATE = 30.0  # a z whose exponential float32 still holds with room to spare
ROUNDS_TO_ONE = 50.0  # a |z| beyond which a sigmoid is exactly 0 or 1, and not merely short of digits
POLYNOMIAL = 1e3  # the most that a loss in the units of y grows, from z = 0 to a few times y
LARGE = 5_000_000  # from this much work on, the time goes into the candidate, so it is called less often


@dataclass(frozen=True)
class Probes:
    """Every point (p, entries) is tried at every λ. `lams` ascends, and its first has no penalty to speak of.

    `unit` is a change in each entry that moves J moderately. `cost` and `gradient` are the evaluator's.
    """

    points: np.ndarray
    labels: np.ndarray
    lams: np.ndarray
    unit: np.ndarray
    cost: np.ndarray
    gradient: np.ndarray

    @property
    def saturated(self) -> np.ndarray:
        return np.char.startswith(self.labels, "saturated")

    @property
    def given(self) -> np.ndarray:
        return np.char.endswith(self.labels, "given")

    @property
    def random(self) -> np.ndarray:
        return self.labels == "random"


def choose_probes(problem: Problem, evaluate: Evaluator, rng: np.random.Generator) -> Probes:
    """Zero, random and saturated points and the caller's own, at λ = 0, the given λ and balancing ones."""
    draws = away_from_zero(rng, (RANDOM_POINTS - (problem.work >= LARGE), problem.layout.size))
    if problem.model is None:
        labelled, unit = _around_given(problem, evaluate, draws)
    else:
        labelled, unit = _from_the_data(problem, evaluate, draws, rng)
    labels = np.array([label for label, _ in labelled])
    points = problem.rounded([point * problem.layout.free for _, point in labelled])
    lams = _choose_lams(problem, evaluate, points[labels == "random"], unit)
    cost, gradient = evaluate(np.repeat(points, len(lams), axis=0), np.tile(lams, len(points)))
    shape = len(points), len(lams)
    probes = Probes(points, labels, lams, unit, cost.reshape(shape), gradient.reshape(*shape, -1))
    if not np.isfinite(probes.cost).any():
        raise InputError("J is NaN or infinite at every point tried. Give params= at which it is finite.")
    return probes


def away_from_zero(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Random numbers of either sign, none so small that its entry goes untested."""
    return rng.choice([-1, 1], shape) * rng.uniform(0.5, 1.5, shape)


def _from_the_data(
    problem: Problem, evaluate: Evaluator, draws: np.ndarray, rng: np.random.Generator
) -> tuple[list[tuple[str, np.ndarray]], np.ndarray]:
    """Size each weight by its column, so that z is moderate whatever the units."""
    model, X, y = problem.model, problem.X, problem.y
    assert model is not None
    unit = np.ones_like(problem.as_matrix(draws[0])) / problem.column_sizes
    unit[:-1] /= np.sqrt(X.shape[1])
    unit[-1] *= model.intercept / 2
    z_unit = _unit_of_z(problem, evaluate, draws * unit.ravel())
    unit *= z_unit

    def predictor(point: np.ndarray) -> np.ndarray:
        return X @ point[:-1].astype(X.dtype) + point[-1]

    random = problem.as_matrix(draws) * unit
    if model.bounds is not None:  # a user's penalty may be defined on one side of 0 only
        lower, upper = (side.reshape(-1, 1) for side in model.bounds)
        w = random[:, :-1]
        w[...] = np.where(lower >= 0, np.abs(w), np.where(upper <= 0, -np.abs(w), w))
    for point in random:
        point[:-1] /= max(1, np.max(np.abs(predictor(point) - point[-1]) / z_unit) / MILD)
    steep, far = (np.abs(predictor(point)) / z_unit for point in random[:2])
    half_the_digits = -np.log(np.finfo(problem.dtype).eps) / 2  # the z at which 1 − sigmoid(z) keeps half
    reach = np.clip(ROUNDS_TO_ONE / far.min(), FAR, 10 * FAR)
    if model.family.log_link:
        reach = LARGEST_RATE / (far.max() or 1)
    elif (
        not model.family.is_built_in
    ):  # just past the overflow of exp: further out, a right formula may be noise
        reach = 2 * np.log(np.finfo(problem.dtype).max) / (far.max() or 1)
    saturated = [random[0] * half_the_digits / (steep.max() or 1), random[1] * reach]

    zero, offset = 0 * unit, 0.0 if problem.offset is None else problem.offset.reshape(len(X), -1)
    for point in (zero, *random, *saturated):
        point[-1] -= problem.offset_level

    if model.intercept and model.family.log_link:  # or one of y and eᶻ would drown the other
        random[:, -1] += np.log(np.average(y, weights=problem.weights) or 1)
    if model.intercept and (delta := model.family.linear_beyond):  # or a small δ would leave no row within it
        row = rng.choice(np.arange(len(y)) if problem.weights is None else np.flatnonzero(problem.weights))
        random[0, -1] += y[row] + min(delta, z_unit) / 2 - (predictor(random[0]) + offset)[row]

    labelled = [("zero", zero), *(("random", point) for point in random)]
    labelled += [("saturated", point) for point in saturated]
    if problem.given is not None:
        given = problem.as_matrix(problem.given)
        extreme = np.max(np.abs(predictor(given) + offset) / z_unit) > half_the_digits
        labelled.append(("saturated given" if extreme else "given", given))
    return [(label, point.ravel()) for label, point in labelled], unit.ravel()


def _unit_of_z(problem: Problem, evaluate: Evaluator, points: np.ndarray) -> Any:
    """The size of y where z is in the units of y, and otherwise 1. `points` have z of about 1.

    A user's loss is taken to be in the units of y unless it grows faster than any low power out there.
    """
    assert problem.model is not None
    family, squares = problem.model.family, np.square(problem.y, dtype=np.float64)
    size = np.sqrt(np.average(squares, axis=0, weights=problem.weights))
    if family.of_residuals:
        return np.where(size > 0, size, 1)
    if family.is_built_in or family.classifies or size.max() <= MILD:
        return 1.0
    at_zero, *others = np.abs(evaluate.costs(np.vstack([0 * points[0], MILD * size.max() * points]), 0))
    return size.max() if np.max(others) <= POLYNOMIAL * at_zero else 1.0


def _around_given(
    problem: Problem, evaluate: Evaluator, draws: np.ndarray
) -> tuple[list[tuple[str, np.ndarray]], np.ndarray]:
    """Nothing is known of a plain function, so move each leaf by its own size, or less if J objects."""
    given = problem.given
    assert given is not None
    unit = np.sqrt(problem.layout.by_leaf(np.mean, given**2))
    unit[unit == 0] = unit.max() or 1
    if problem.is_small:  # one vector often holds entries of very different sizes
        axes = np.diag(unit)
        unit *= [2 * _moderate_share(problem, evaluate, [axis, -axis], 2 * BATCH) for axis in axes]
    unit *= _moderate_share(problem, evaluate, draws * unit, BATCH)
    random = given + draws * unit
    labelled = [("zero", 0 * given), *(("random", point) for point in random)]
    return [*labelled, ("saturated", 10 * random[0]), ("given", given)], unit


def _moderate_share(problem: Problem, evaluate: Evaluator, moves: Any, tries: int) -> float:
    """The largest share of every one of the `moves` from the given point that changes J moderately."""
    shares = np.append(0.5 * 8.0 ** -np.arange(tries - 1), 0)
    costs = [evaluate.costs(problem.given + np.outer(shares, move), problem.lam) for move in moves]
    moderate = np.all([np.abs(cost - cost[-1]) <= 2 * abs(cost[-1]) + 1 for cost in costs], axis=0)
    return shares[np.argmax(moderate[:-1])]


def _choose_lams(problem: Problem, evaluate: Evaluator, points: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """Add a λ at which the penalty matches the data term in a typical entry, and one for the worst entry."""
    if problem.of_params_alone:
        return np.zeros(1)
    trial, point = problem.lam or 1.0, points[0]
    costs, (data, total) = evaluate(np.array([point, point]), [0, trial])
    if problem.model is None or not problem.model.penalty.is_elastic_net:
        slope = problem.layout.by_leaf(np.max, np.abs(total - data)) / trial
    else:  # b counts as if it were penalized, since in the candidate it may be
        penalty, size = problem.model.penalty, problem.as_matrix(np.abs(point))
        p = np.append(penalty.per_feature(len(size) - 1), 1)[:, None]
        slope = (p * (penalty.ratio + (1 - penalty.ratio) * size)).ravel() / problem.m
    balances = problem.pooled(data, unit) / slope
    if not problem.traced:  # the gradient on trial may lack the penalty, so go by how much each term varies
        bare, penalized = (evaluate.costs(points, lam) for lam in (0, max(trial, 1)))
        balances = np.array([max(trial, 1) * np.ptp(bare) / np.ptp(penalized - bare)])
    balances = balances[np.isfinite(balances) & (balances > 0)]
    if not len(balances):
        balances = np.array([3 * trial])
    high = min(balances.max(), float(np.finfo(problem.dtype).max) ** 0.75)  # leaves room for λ·w
    extra = [high] if problem.work >= LARGE else [high, min(np.median(balances), high / 8)]
    least = 0.0 if np.isfinite(costs[0]) else min(trial, *extra) / 1024
    return np.unique(problem.rounded([least, problem.lam, *(float(f"{lam:.2g}") for lam in extra)]))
