"""One source's answers beside the right ones, at every probe."""

from dataclasses import dataclass

import numpy as np

from jaxreg.checking.autodiff import Autodiff
from jaxreg.checking.candidate import Candidate
from jaxreg.checking.probes import Probes
from jaxreg.checking.problem import Problem
from jaxreg.checking.rounding import DOUBT, measure_noise

NOISE_DEVIATIONS = 8  # wide, because the noise is estimated from a few samples
NOISIEST = 0.05  # a difference above this share of the gradient's size is never put down to rounding
NEGLIGIBLE = 1e-18  # times the least positive λ: a penalty that even float64 cannot see


@dataclass(frozen=True)
class Comparison:
    """Arrays of shape (points, λ, entries). A cost has one entry. An infinite tolerance skips an entry."""

    source: str
    found: np.ndarray
    expected: np.ndarray
    tolerance: np.ndarray

    @property
    def excess(self) -> np.ndarray:
        """Each difference, in tolerances."""
        usable = np.isfinite(self.found) & np.isfinite(self.tolerance)
        return np.where(usable, np.abs(self.found - self.expected) / self.tolerance, 0)

    @property
    def not_finite(self) -> np.ndarray:
        return ~np.isfinite(self.found) & np.isfinite(self.tolerance)


def answers(candidate: Candidate, problem: Problem, probes: Probes) -> np.ndarray:
    """The candidate at every probe where J is finite. Code that divides by λ is not held to λ = 0 unasked."""
    found = np.full((*probes.cost.shape, 1 if candidate.source == "cost" else problem.layout.size), np.nan)
    for p, k in np.argwhere(np.isfinite(probes.cost)):
        found[p, k] = candidate(probes.points[p], probes.lams[k])
        if probes.lams[k] == 0 < problem.lam and not np.isfinite(found[p, k]).all():
            found[p, k] = candidate(probes.points[p], NEGLIGIBLE * probes.lams[1])
    return found


def allow_noise(
    comparison: Comparison,
    candidate: Candidate,
    autodiff: Autodiff,
    problem: Problem,
    probes: Probes,
    relative: float,
) -> Comparison:
    """Widen the tolerance where a small difference turns out to be rounding, as from a float32 step inside.

    It takes the worst probe first, and stops at a difference that rounding does not explain.
    """
    worst = comparison.excess.max(axis=2)
    suspects = np.argwhere((worst > 1) & (worst * relative < NOISIEST))
    widened = Comparison(
        comparison.source, comparison.found, comparison.expected, comparison.tolerance.copy()
    )
    eps = float(np.finfo(problem.dtype).eps)
    for p, k in sorted(suspects.tolist(), key=lambda probe: -worst[tuple(probe)]):
        point, lam = probes.points[p], probes.lams[k]

        def theirs(stretch: float, point: np.ndarray = point, lam: float = lam) -> np.ndarray:
            return candidate(point * stretch, lam * stretch, stretch)

        def ours(stretch: float, point: np.ndarray = point, lam: float = lam) -> np.ndarray:
            cost, gradient = autodiff(point[None] * stretch, lam * stretch)
            return cost if comparison.source == "cost" else gradient[0]

        noise = measure_noise(theirs, eps) + (0 if problem.built_in else measure_noise(ours, eps))
        widened.tolerance[p, k] += NOISE_DEVIATIONS * noise
        if widened.excess[p, k].max() > DOUBT:
            break
    return widened


def smallest_seen(terms: np.ndarray, tolerance: np.ndarray, floor: np.ndarray) -> np.ndarray:
    """For each entry, the least relative error in `terms` that would fail at some probe.

    It is NaN for a term that never rises above `floor`, the reference's own rounding: that term is absent.
    """
    size = np.where(np.isfinite(terms), np.abs(terms), 0)
    seen = np.where(size > 0, (DOUBT + 1) * tolerance / size, np.inf).min(axis=(0, 1))
    return np.where((size > floor).any(axis=(0, 1)), seen, np.nan)
