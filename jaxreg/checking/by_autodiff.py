"""The check of a J that JAX can differentiate."""

from dataclasses import replace

import numpy as np

from jaxreg.checking import wording
from jaxreg.checking.autodiff import Autodiff
from jaxreg.checking.candidate import Candidate
from jaxreg.checking.comparison import Comparison, sensitivities
from jaxreg.checking.problem import Problem
from jaxreg.checking.rounding import DOUBT, subgradient_slack
from jaxreg.checking.trial import Trial


class AutodiffTrial(Trial):
    """Holds autodiff to finite differences, and then each candidate to whichever of them can be trusted."""

    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        super().__init__(problem, Autodiff(problem), rng)
        self._trusted = not self._slopes.contradict(self._probes.gradient, self._own.gradient)
        self._judge_autodiff()

    def _judge_gradient(self, candidate: Candidate, comparison: Comparison) -> None:
        comparison, source = self._compared(candidate, comparison), candidate.source
        if self._trusted:
            self._reference, self._errors["autodiff"] = "autodiff", None
            self._judge_entries(comparison)
        elif self._slopes.contradict(comparison.found, comparison.tolerance):
            differs = comparison.excess.max() > DOUBT
            self._convict(source, self._locate(comparison) if differs else [])
            self._echoes_autodiff = source == "gradient" and not differs

    def _judge_autodiff(self) -> None:
        problem, probes, slopes, own = self._problem, self._probes, self._slopes, self._own
        comparison = Comparison("autodiff", probes.gradient, probes.gradient, own.gradient)
        differentiable = np.isfinite(probes.cost) & ~own.kinked[:, None]
        not_finite = ~np.isfinite(probes.gradient)
        self._judge_finite(comparison, (not_finite & differentiable[..., None]) | self._at_given(not_finite))
        if own.kinked.any():
            self._notes.append(
                f"J has a kink at {wording.points(own.kinked, probes)}. Nothing was judged there."
            )
        if subgradient_slack(problem, probes).any():
            self._notes.append("The penalty has a kink at w = 0. Any subgradient was accepted there.")
        self._errors["autodiff"] = self._gauge.of_slopes(comparison, slopes)
        if not self._trusted:
            self._convict("autodiff", self._locate(comparison))
        if not problem.built_in:  # only finite differences vouch for it
            comparison = replace(comparison, tolerance=slopes.reach(own.gradient))
        terms = 1 if problem.knows_penalty else 2
        self._sensitivities.append(sensitivities(comparison, problem, probes, own, terms))
