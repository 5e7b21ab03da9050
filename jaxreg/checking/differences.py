"""Slopes of J from its values alone, each with a bound on its error."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from jaxreg.checking.autodiff import Evaluator
from jaxreg.checking.probes import Probes, away_from_zero
from jaxreg.checking.problem import Problem
from jaxreg.checking.rounding import DOUBT, cost_sizes

RATIO = 6.0  # between one step and the next
STEPS = 10  # the last, about 3e-9 units, fits between the kinks of a large ReLU network
SMOOTH = 1e5  # the coarser half of the steps is enough if its error is within this many roundings of J
SETTLED = 1e-2  # estimates that differ by more than this share of their size have not begun to converge


@dataclass(frozen=True)
class Slopes:
    """The slope of J along `directions[i]` at probe (`points[i]`, `lams[i]`), and its error."""

    points: np.ndarray
    lams: np.ndarray
    directions: np.ndarray
    values: np.ndarray
    errors: np.ndarray

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))

    def __getitem__(self, chosen: np.ndarray) -> Self:
        return type(self)(*(part[chosen] for part in vars(self).values()))

    def implied_by(self, gradients: np.ndarray) -> np.ndarray:
        return np.sum(gradients[self.points, self.lams] * self.directions, axis=1)

    def excess(self, gradients: np.ndarray, tolerance: np.ndarray) -> np.ndarray:
        """How far each slope is from the one that `gradients` implies, in units of their joint error."""
        excess = np.abs(self.implied_by(gradients) - self.values) / self.joint_errors(tolerance)
        return np.where(np.isfinite(excess), excess, 0)

    def joint_errors(self, tolerance: np.ndarray) -> np.ndarray:
        moved = np.where(self.directions != 0, tolerance[self.points, self.lams] * self.directions, 0)
        return self.errors + np.linalg.norm(moved, axis=1)

    def reach(self, tolerance: np.ndarray) -> np.ndarray:
        """For each entry at each probe, the error in it alone that would equal a slope's joint error."""
        reach = np.full_like(tolerance, np.inf)
        errors = self.joint_errors(tolerance)[:, None] / np.abs(self.directions)
        np.fmin.at(reach, (self.points, self.lams), errors)
        return reach

    def contradict(self, gradients: np.ndarray, tolerance: np.ndarray) -> bool:
        return bool(np.any(self.excess(gradients, tolerance) > DOUBT))


class Differences:
    """Sixth-order central differences, on a ladder of steps from which the best is chosen."""

    def __init__(self, problem: Problem, probes: Probes, evaluate: Evaluator, eps: float) -> None:
        self._problem, self._probes, self._evaluate = problem, probes, evaluate
        self._steps = eps**0.1 * RATIO ** -np.arange(STEPS)  # from 0.03 units in float64
        self._rounding = 4 * eps * cost_sizes(probes)
        self._rough = eps**0.4 * cost_sizes(probes)
        # An entry that J ignores has no unit, but a gradient could still be wrong there.
        self.unit = np.where(probes.unit > 0, probes.unit, 1)

    def survey(self, rng: np.random.Generator) -> Slopes:
        """One random direction at each point without the penalty, and at some with it."""
        probes, last = self._probes, len(self._probes.lams) - 1
        first = int(np.argmax(probes.random))
        chosen = {(p, 0) for p in range(len(probes.points))} | {(first, k) for k in range(last + 1)}
        if not self._problem.knows_penalty:
            chosen |= {(int(p), last) for p in np.flatnonzero(~probes.saturated)}
        points, lams = np.array(sorted(chosen)).T
        return self.along(points, lams, self.unit * away_from_zero(rng, (len(points), len(self.unit))))

    def is_rough(self, slopes: Slopes) -> np.ndarray:
        """Which slopes are far less certain than those of a smooth J, as on a kink."""
        return slopes.errors > self._rough[slopes.points, slopes.lams]

    def along(self, points: np.ndarray, lams: np.ndarray, directions: np.ndarray) -> Slopes:
        values, errors = np.array(list(map(self._slope, points, lams, directions, strict=True))).T
        return Slopes(points, lams, directions, values, errors)

    def _slope(self, p: int, k: int, direction: np.ndarray) -> tuple[float, float]:
        probes, changes = self._probes, np.empty((2, 0))
        for steps in np.split(self._steps, 2):
            costs = self._evaluate.costs(
                probes.points[p] + np.outer([steps, -steps], direction), probes.lams[k]
            )
            changes = np.hstack([changes, costs.reshape(2, -1) - probes.cost[p, k]])
            value, error = _extrapolate(changes, self._steps[: changes.shape[1]], self._rounding[p, k])
            if error <= SMOOTH * self._rounding[p, k]:
                break
        return value, error

    def entries(self, p: int, k: int, indices: np.ndarray) -> Slopes:
        """Single entries of the gradient at one probe, each times its unit."""
        directions = self.unit * (indices[:, None] == np.arange(len(self.unit)))
        return self.along(np.full(len(indices), p), np.full(len(indices), k), directions)


def _extrapolate(changes: np.ndarray, steps: np.ndarray, rounding: float) -> tuple[float, float]:
    """Richardson's method, given J(θ + h d) − J(θ) and J(θ − h d) − J(θ) for each step h.

    The odd part tends to the slope. The even part tends to the gap between the one-sided slopes, which is 0
    unless a kink is near. The error is that gap, plus the change at the next step, plus rounding. Second
    order competes with sixth, since it needs fewer steps that are free of kinks.
    """
    ahead, behind = changes
    central, gap = (ahead - behind) / (2 * steps), _cancel((ahead + behind) / steps, 1)
    sixth, sixth_gap = _cancel(_cancel(central, 2), 4), _cancel(gap, 3)
    doubts = [np.abs(np.diff(central)) + np.abs(gap), np.abs(np.diff(sixth)) + np.abs(sixth_gap[:-1])]
    noise = np.fmax(rounding, min(doubt[-1] for doubt in doubts) * steps[-1])  # what the finest steps show
    slope, doubt = np.append(central[:-1], sixth[:-1]), np.concatenate(doubts)
    finest = np.append(steps[:-1], steps[2:-1])
    settled = doubt <= SETTLED * np.abs(slope) + RATIO * rounding / finest
    errors = np.where(settled & np.isfinite(doubt + noise), doubt + noise / finest, np.inf)
    return slope[errors.argmin()], errors.min()


def _cancel(estimates: np.ndarray, power: int) -> np.ndarray:
    """Combine neighbouring steps so that the error in h**power drops out."""
    return (RATIO**power * estimates[1:] - estimates[:-1]) / (RATIO**power - 1)
