"""Weigh the sources against each other, and reach a verdict."""

from dataclasses import replace

import numpy as np

from jaxreg.checking import wording
from jaxreg.checking.autodiff import Autodiff
from jaxreg.checking.candidate import Candidate, Unusable
from jaxreg.checking.comparison import Comparison, allow_noise, compare, sensitivities
from jaxreg.checking.diagnosis import diagnose
from jaxreg.checking.differences import Differences
from jaxreg.checking.locate import locate
from jaxreg.checking.probes import choose_probes
from jaxreg.checking.problem import Problem
from jaxreg.checking.report import Finding, GradientReport, Verdict
from jaxreg.checking.rounding import DOUBT, Allowance, allow_rounding, precision_of_model, subgradient_slack

BLUNTEST = 0.01  # a check that could miss a larger error in a whole term proves too little to pass
ODD_ONE_OUT = {
    "gradient": "Your gradient is the odd one out: autodiff and finite differences agree.",
    "formulas": "jaxreg.formulas is the odd one out: autodiff and finite differences agree.",
    "cost": "Your cost is the odd one out: it is not the model's J.",
    "autodiff": "Autodiff is the odd one out. In the model, look at custom derivative rules, "
    "stop_gradient, and where, abs or maximum at a tie.",
    "finite differences": "Finite differences are the odd one out: your gradient equals autodiff's, but "
    "neither is the slope of J.",
}


class Trial:
    """Holds autodiff to finite differences, and then each candidate to whichever of them can be trusted."""

    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        self._problem, self._rng, self._autodiff = problem, rng, Autodiff(problem)
        self._probes = probes = choose_probes(problem, self._autodiff, rng)
        self._eps = precision_of_model(problem, probes, self._autodiff)
        self._allowances: dict[float, Allowance] = {}
        self._own = self._allow(self._eps)
        self._differences = Differences(problem, probes, self._autodiff, self._eps)
        self._slopes = self._differences.survey(rng)
        self._trusted = not self._slopes.contradict(probes.gradient, self._own.gradient)

        self._findings: list[Finding] = []
        self._notes: list[str] = []
        self._sensitivities: list[tuple[float, float]] = []
        self._judged: set[str] = set()
        self._failed: set[str] = set()
        self._near_misses = self._echoes_autodiff = False
        self._judge_autodiff()

    def judge(self, candidate: Candidate) -> None:
        problem, probes, source = self._problem, self._probes, candidate.source
        self._judged.add(source)
        try:
            comparison = compare(candidate, problem, probes, self._allow)
            relative = self._allow(candidate.eps).relative
            comparison = allow_noise(comparison, candidate, self._autodiff, problem, probes, relative)
        except Unusable as error:
            self._convict(source, [error.finding])
            self._sensitivities.append((np.inf, np.inf))
            return
        self._judge_finite(source, comparison.not_finite | self._at_given(~np.isfinite(comparison.found)))
        self._sensitivities.append(sensitivities(comparison, problem, probes, self._own))
        worst = comparison.excess.max()
        if source != "cost" and not self._trusted:
            if self._slopes.contradict(comparison.found, comparison.tolerance):
                self._convict(source, self._locate(comparison) if worst > DOUBT else [])
                self._echoes_autodiff = source == "gradient" and worst <= DOUBT
        elif worst > DOUBT:
            self._convict(source, diagnose(comparison, problem, probes))
        elif worst > 1:
            self._near_misses = True
            self._notes.append(f"The {source} is off by {worst:.1f} times its rounding: too little to blame.")
        if candidate.misses_weights and source in self._failed:
            self._notes.append(f"Your {source} has no fifth argument, so it was not given the row weights.")

    def report(self) -> GradientReport:
        sensitivity, bluntness = np.max(self._sensitivities, axis=0).tolist()
        notes, odd = list(self._notes), self._odd_one_out()
        verdict: Verdict = "fail" if self._failed else "inconclusive" if self._near_misses else "pass"
        if odd and np.isfinite(sensitivity):
            notes.append(ODD_ONE_OUT[odd])
        if self._failed == {"autodiff"} and "gradient" in self._judged:
            verdict = "inconclusive"
            notes.append("Nothing contradicts your gradient. Mend the model, and check again.")
        if not self._failed and bluntness > BLUNTEST:
            verdict = "inconclusive"
            notes.append(
                f"An error of {BLUNTEST:.0%} could have gone unseen. "
                "Use float64, and params= at which J is smooth and not flat."
            )
        lams, points = self._probes.lams.tolist(), self._probes.labels.tolist()
        return GradientReport(verdict, sensitivity, self._findings, odd, notes, lams, points)

    def _judge_autodiff(self) -> None:
        problem, probes, slopes, own = self._problem, self._probes, self._slopes, self._own
        differentiable = np.isfinite(probes.cost) & ~own.kinked[:, None]
        not_finite = ~np.isfinite(probes.gradient)
        self._judge_finite("autodiff", (not_finite & differentiable[..., None]) | self._at_given(not_finite))
        if own.kinked.any():
            self._notes.append(
                f"J has a kink at {wording.points(own.kinked, probes)}. Nothing was judged there."
            )
        if subgradient_slack(problem, probes).any():
            self._notes.append("The L1 term has a kink at w = 0. Any subgradient was accepted there.")
        comparison = Comparison("autodiff", probes.gradient, probes.gradient, own.gradient)
        if not self._trusted:
            self._convict("autodiff", self._locate(comparison))
        if not problem.built_in:  # only finite differences vouch for it
            tolerance = np.full_like(own.gradient, np.inf)
            errors = slopes.joint_errors(own.gradient)[:, None]
            tolerance[slopes.points, slopes.lams] = errors / np.abs(slopes.directions)
            comparison = replace(comparison, tolerance=tolerance)
        terms = 1 if problem.model else 2  # a model's penalty is jaxreg's own
        self._sensitivities.append(sensitivities(comparison, problem, probes, own, terms))

    def _at_given(self, marked: np.ndarray) -> np.ndarray:
        """The caller will step from their own point, so an answer there must be finite even at a kink."""
        return marked & (self._probes.given[:, None] & np.isfinite(self._probes.cost))[..., None]

    def _judge_finite(self, source: str, bad: np.ndarray) -> None:
        if not bad.any():
            return
        where = [] if source == "cost" else self._problem.layout.places(bad.any(axis=(0, 1)))
        message = f"it gives NaN or infinity{wording.when(bad.any(axis=2), self._probes)}"
        if bad[~self._probes.saturated | self._probes.given].any():
            self._failed.add(source)
        else:
            message += ". A stable form of the same formula would not overflow"
        self._findings.append(Finding("not_finite", message, None, where, source))

    def _odd_one_out(self) -> str | None:
        if self._echoes_autodiff:
            return "finite differences"
        gradients = self._failed - {"cost"} or self._failed
        return next(iter(gradients)) if len(gradients) == 1 else None

    def _convict(self, source: str, findings: list[Finding]) -> None:
        """Mistakes go before any remark on overflow."""
        self._failed.add(source)
        self._findings = sorted(self._findings + findings, key=lambda finding: finding.kind == "not_finite")

    def _locate(self, suspect: Comparison) -> list[Finding]:
        return locate(suspect, self._slopes, self._differences, self._problem, self._probes)

    def _allow(self, eps: float) -> Allowance:
        eps = max(eps, self._eps)
        if eps not in self._allowances:
            self._allowances[eps] = allow_rounding(
                self._problem, self._probes, self._autodiff, eps, self._rng
            )
        return self._allowances[eps]
