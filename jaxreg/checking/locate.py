"""Find a gradient's wrong entries by finite differences, for when autodiff cannot be trusted."""

import numpy as np

from jaxreg.checking import wording
from jaxreg.checking.comparison import Comparison
from jaxreg.checking.diagnosis import diagnose
from jaxreg.checking.differences import Differences, Slopes
from jaxreg.checking.probes import Probes
from jaxreg.checking.problem import Problem
from jaxreg.checking.report import Finding
from jaxreg.checking.rounding import DOUBT

FEW = 32  # entries that are worth differencing one by one
AFFORDABLE = 2_000_000  # entries × work, up to which that is done at every probe
SAMPLED = 6  # a leaf's entries that are tried first: if all are wrong, the whole leaf is named
MOST_FOUND = 4  # entries that bisection follows up in one leaf


def locate(
    suspect: Comparison, slopes: Slopes, differences: Differences, problem: Problem, probes: Probes
) -> list[Finding]:
    """The findings on a gradient that `slopes` contradict."""
    size = problem.layout.size
    if size <= FEW and size * problem.work <= AFFORDABLE:
        every = [differences.entries(p, k, np.arange(size)) for p, k in np.ndindex(probes.cost.shape)]
        expected = np.reshape([one.values for one in every], suspect.found.shape) / differences.unit
        errors = np.reshape([one.errors for one in every], suspect.found.shape) / differences.unit
        exact = Comparison(suspect.source, suspect.found, expected, errors + suspect.tolerance)
        if np.any(exact.excess > DOUBT):
            return diagnose(exact, problem, probes)

    excess = slopes.excess(suspect.found, suspect.tolerance)
    ordinary = excess * probes.random[slopes.points]
    worst = np.argmax(ordinary if ordinary.max() > DOUBT else excess)
    search = _Search(suspect, differences, slopes.points[worst], slopes.lams[worst], slopes.directions[worst])
    leaves = [np.arange(size)[span] for span in problem.layout.spans]
    wrong = [leaf for leaf in leaves if len(leaf) and search.is_wrong(leaf)]
    findings = [search.finding(leaf, problem) for leaf in wrong]
    message = f"its slope along a random direction is not that of J, at a {probes.labels[search.p]} point"
    return findings or [Finding("unexplained", message, source=suspect.source)]


class _Search:
    """Tests sets of entries at one probe, by the slope along the part of a direction that lies in them."""

    def __init__(
        self, suspect: Comparison, differences: Differences, p: int, k: int, direction: np.ndarray
    ) -> None:
        self._suspect, self._differences, self._direction = suspect, differences, direction
        self.p, self.k = p, k

    def is_wrong(self, entries: np.ndarray) -> bool:
        part = np.zeros((1, len(self._direction)))
        part[0, entries] = self._direction[entries]
        slopes = self._differences.along(np.array([self.p]), np.array([self.k]), part)
        return slopes.contradict(self._suspect.found, self._suspect.tolerance)

    def finding(self, leaf: np.ndarray, problem: Problem) -> Finding:
        found = self._suspect.found[self.p, self.k]
        tried = leaf if len(leaf) <= FEW else self._sample(leaf, found)
        wrong, factor = self._singly(tried)
        partial = False
        if len(wrong) == len(tried):
            wrong = leaf
        elif len(leaf) > FEW:
            wrong = np.array(self._bisect(leaf, MOST_FOUND), int)
            partial, factor = len(wrong) == MOST_FOUND, self._singly(wrong)[1] if len(wrong) else None
        mask = np.isin(np.arange(len(found)), wrong if len(wrong) else leaf)
        where = problem.layout.places(mask)
        message = wording.wrong_entries(where, "gradient", factor, problem.m)
        if partial:
            message += f". The search stopped at {MOST_FOUND}: {problem.layout.leaves(mask)[0]} may hold more"
        return Finding("coordinate", message, factor, where, self._suspect.source)

    @staticmethod
    def _sample(leaf: np.ndarray, found: np.ndarray) -> np.ndarray:
        """The largest entry of each stretch of the leaf, since an entry that is 0 is often rightly so."""
        return np.array([part[np.argmax(np.abs(found[part]))] for part in np.array_split(leaf, SAMPLED)])

    def _singly(self, entries: np.ndarray) -> tuple[np.ndarray, float | None]:
        """Those of the entries that are wrong, and the factor that they share, if any."""
        slopes = self._differences.entries(self.p, self.k, entries)
        wrong = slopes.excess(self._suspect.found, self._suspect.tolerance) > DOUBT
        ratios = (self._suspect.found[self.p, self.k] * self._differences.unit)[entries] / slopes.values
        ratios = ratios[wrong]
        shared = len(ratios) > 1 and np.isfinite(ratios).all() and np.allclose(ratios, ratios[0], rtol=1e-4)
        return entries[wrong], float(f"{ratios[0]:.5g}") if shared else None

    def _bisect(self, entries: np.ndarray, most: int) -> list[int]:
        """Up to `most` wrong entries of a set that holds at least one."""
        if len(entries) == 1:
            return [int(entries[0])]
        first, second = np.array_split(entries, 2)
        found = self._bisect(first, most) if self.is_wrong(first) else []
        if len(found) < most and self.is_wrong(second):
            found += self._bisect(second, most - len(found))
        return found
