"""Slopes of J from its values alone, each with a bound on its error."""

from dataclasses import dataclass

import numpy as np

from jaxreg.checking.autodiff import Autodiff
from jaxreg.checking.probes import Probes, away_from_zero
from jaxreg.checking.problem import Problem
from jaxreg.checking.rounding import DOUBT, cost_sizes

FIRST_STEP = 0.03  # in units of `Probes.unit`
RATIO = 6.0  # between one step and the next
STEPS = 10  # the last, 3e-9, fits between the kinks of a large ReLU network
SMOOTH_STEPS = 5  # enough for a built-in model
SETTLED = 1e-2  # estimates that differ by more than this share of their size have not begun to converge


@dataclass(frozen=True)
class Slopes:
    """The slope of J along `directions[i]` at probe (`points[i]`, `lams[i]`), and its error."""

    points: np.ndarray
    lams: np.ndarray
    directions: np.ndarray
    values: np.ndarray
    errors: np.ndarray

    def excess(self, gradients: np.ndarray, tolerance: np.ndarray) -> np.ndarray:
        """How far each slope is from the one that `gradients` implies, in units of their joint error."""
        difference = np.abs(np.sum(gradients[self.points, self.lams] * self.directions, axis=1) - self.values)
        excess = difference / self.joint_errors(tolerance)
        return np.where(np.isfinite(excess), excess, 0)

    def joint_errors(self, tolerance: np.ndarray) -> np.ndarray:
        moved = np.where(self.directions != 0, tolerance[self.points, self.lams] * self.directions, 0)
        return self.errors + np.linalg.norm(moved, axis=1)

    def contradict(self, gradients: np.ndarray, tolerance: np.ndarray) -> bool:
        return bool(np.any(self.excess(gradients, tolerance) > DOUBT))


class Differences:
    """Sixth-order central differences, on a ladder of steps from which the best is chosen."""

    def __init__(self, problem: Problem, probes: Probes, autodiff: Autodiff, eps: float) -> None:
        self._problem, self._probes, self._autodiff = problem, probes, autodiff
        self._steps = FIRST_STEP * RATIO ** -np.arange(SMOOTH_STEPS if problem.built_in else STEPS)
        self._rounding = 4 * eps * cost_sizes(probes)
        # An entry that J ignores has no unit, but a gradient could still be wrong there.
        self.unit = np.where(probes.unit > 0, probes.unit, 1)

    def survey(self, rng: np.random.Generator) -> Slopes:
        """One random direction at each point without the penalty, and at some with it."""
        probes, last = self._probes, len(self._probes.lams) - 1
        first = int(np.argmax(probes.random))
        chosen = {(p, 0) for p in range(len(probes.points))} | {(first, k) for k in range(last + 1)}
        if self._problem.model is None:
            chosen |= {(int(p), last) for p in np.flatnonzero(~probes.saturated)}
        points, lams = np.array(sorted(chosen)).T
        return self.along(points, lams, self.unit * away_from_zero(rng, (len(points), len(self.unit))))

    def along(self, points: np.ndarray, lams: np.ndarray, directions: np.ndarray) -> Slopes:
        probes, offsets = self._probes, np.concatenate([self._steps, -self._steps])
        costs = [
            self._autodiff.costs(probes.points[p] + np.outer(offsets, direction), probes.lams[k])
            for p, k, direction in zip(points, lams, directions, strict=True)
        ]
        ahead, behind = np.split(np.array(costs) - probes.cost[points, lams][:, None], 2, axis=1)
        values, errors = _extrapolate(ahead, behind, self._steps, self._rounding[points, lams][:, None])
        return Slopes(points, lams, directions, values, errors)

    def entries(self, p: int, k: int, indices: np.ndarray) -> Slopes:
        """Single entries of the gradient at one probe, each times its unit."""
        directions = self.unit * (indices[:, None] == np.arange(len(self.unit)))
        return self.along(np.full(len(indices), p), np.full(len(indices), k), directions)


def _extrapolate(
    ahead: np.ndarray, behind: np.ndarray, steps: np.ndarray, rounding: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Richardson's method, given J(θ ± h d) − J(θ) for each step h.

    The odd part tends to the slope. The even part tends to the gap between the one-sided slopes, which is 0
    unless a kink is near. The error is that gap, plus the change at the next step, plus rounding.
    """
    slope = _cancel(_cancel((ahead - behind) / (2 * steps), 2), 4)
    gap = _cancel(_cancel((ahead + behind) / steps, 1), 3)
    change, slope, finest = np.abs(np.diff(slope)) + np.abs(gap[:, :-1]), slope[:, :-1], steps[3:]
    noise = np.fmax(rounding, change[:, -1:] * finest[-1]) / finest
    settled = change <= SETTLED * np.abs(slope) + DOUBT * rounding / finest
    errors = np.where(settled & np.isfinite(change + noise), change + noise, np.inf)
    best = np.arange(len(slope)), errors.argmin(axis=1)
    return slope[best], errors[best]


def _cancel(estimates: np.ndarray, power: int) -> np.ndarray:
    """Combine neighbouring steps so that the error in h**power drops out."""
    return (RATIO**power * estimates[:, 1:] - estimates[:, :-1]) / (RATIO**power - 1)
