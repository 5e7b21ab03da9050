"""The gradient check: gather the sources, compare them, and reach a verdict."""

from dataclasses import replace
from functools import cache, partial
from typing import Any

import jax
import numpy as np

from jaxreg import formulas
from jaxreg.checking import wording
from jaxreg.checking.autodiff import Autodiff
from jaxreg.checking.candidate import Candidate, Unusable
from jaxreg.checking.comparison import Comparison, allow_noise, answers, smallest_seen
from jaxreg.checking.diagnosis import diagnose
from jaxreg.checking.differences import Differences
from jaxreg.checking.locate import locate
from jaxreg.checking.probes import choose_probes
from jaxreg.checking.problem import Problem, read_problem
from jaxreg.checking.report import Finding, GradientReport, Verdict
from jaxreg.checking.rounding import DOUBT, allow_rounding, precision_of_model, subgradient_slack
from jaxreg.errors import InputError
from jaxreg.inputs import read_count
from jaxreg.losses import Huber
from jaxreg.rows.precision import working_precision

BLUNTEST = 0.01  # a check that could miss a larger error in a whole term proves too little to pass


def check_gradient(
    model: Any,
    gradient: Any,
    X: Any,
    y: Any,
    lam: float = 1.0,
    *,
    cost: Any = None,
    flat: bool = False,
    params: Any = None,
    seed: int = 0,
    weights: Any = None,
    dtype: Any = None,
) -> GradientReport:
    """Compare `gradient` with autodiff and finite differences of `model`, and name any mistake.

    `gradient(params, X, y, lam)` is NumPy or JAX code that returns `Params` or `(dw, db)`. It gets its own
    writable copies, and the row `weights` as a fifth argument if it takes one. With `flat=True` it takes
    θ = [b, w…] and X with a leading column of ones, and returns one array. `cost` is a hand-written J with
    the same arguments. `gradient=None` checks `jax.grad(model)` itself.

    `model` is a `Model`, or any pure function `(params, X, y, lam) -> J` if `params` is given. The check
    tries zero, random and saturated points and `params`, at λ = 0, at `lam`, and at values that make the
    penalty as large as the data term. `dtype` is the precision in which the candidates are called.
    """
    for name, function in {"gradient": gradient, "cost": cost}.items():
        if function is not None and not callable(function):
            raise InputError(
                f"{name} is a {type(function).__name__}. Give the function (params, X, y, lam) itself."
            )
    rng = np.random.default_rng(read_count(seed, "seed", least=0))
    with working_precision(dtype) as chosen, working_precision(), np.errstate(all="ignore"):
        problem = read_problem(model, X, y, lam, weights, params, chosen)
        if flat and problem.model is None:
            raise InputError(
                "flat=True needs a Model, to tell b from w. For a plain function, give θ as params=."
            )
        candidates = (
            _own_candidates(problem) if gradient is None else [Candidate("gradient", gradient, problem, flat)]
        )
        if cost is not None:
            candidates.append(Candidate("cost", cost, problem, flat))
        return _Check(problem, rng).run(candidates)


def _own_candidates(problem: Problem) -> list[Candidate]:
    """With no gradient given: a built-in model's formula, and autodiff if it is to run in less precision."""
    model, candidates = problem.function, []
    if problem.built_in:
        options = {
            "penalty_weights": model.penalty.weights,
            "ratio": model.penalty.ratio,
            "intercept": model.intercept,
        }
        options |= {"delta": model.loss.delta} if isinstance(model.loss, Huber) else {}
        candidates.append(
            Candidate("formulas", partial(getattr(formulas, f"{model.name}_gradient"), **options), problem)
        )
    if problem.dtype != problem.widest:
        candidates.append(Candidate("autodiff", jax.grad(model), problem))
    return candidates


class _Check:
    """Holds autodiff to finite differences, and then each candidate to whichever of them can be trusted."""

    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        self.problem, self.autodiff = problem, Autodiff(problem)
        self.probes = probes = choose_probes(problem, self.autodiff, rng)
        self.eps = precision_of_model(problem, probes, self.autodiff)
        self.allowance = cache(partial(allow_rounding, problem, probes, self.autodiff, rng=rng))
        self.differences = Differences(problem, probes, self.autodiff, self.eps)
        self.slopes = self.differences.survey(rng)
        self.slack = subgradient_slack(problem, probes)
        self.own = Comparison("autodiff", probes.gradient, probes.gradient, self.allowance(self.eps).gradient)
        self.trusted = not self.slopes.contradict(self.own.found, self.own.tolerance)

        self.findings: list[Finding] = []
        self.notes: list[str] = []
        self.failed: list[str] = []
        self.unsure = False
        self.sensitivities: list[tuple[float, float]] = []  # (as reported, to a whole term of a leaf)

    def run(self, candidates: list[Candidate]) -> GradientReport:
        self._judge_autodiff()
        echoes_autodiff = False
        for candidate in candidates:
            try:
                comparison = self._compare(candidate)
            except Unusable as error:
                self.findings.append(error.finding)
                self.failed.append(candidate.source)
                self.sensitivities.append((np.inf, np.inf))
                continue
            self._judge(comparison)
            echoes_autodiff |= candidate.source == "gradient" and comparison.excess.max() <= DOUBT
        return self._report(any(candidate.source == "gradient" for candidate in candidates), echoes_autodiff)

    def _judge_autodiff(self) -> None:
        probes, kinked = self.probes, self.allowance(self.eps).kinked
        self._judge_finite(
            "autodiff",
            ~np.isfinite(probes.gradient) & (np.isfinite(probes.cost) & ~kinked[:, None])[..., None],
        )
        if kinked.any():
            self.notes.append(
                f"J has a kink at the {' and '.join(dict.fromkeys(probes.labels[kinked]))} point, so no gradient was judged there."
            )
        if self.slack.any():
            self.notes.append("The L1 term has a kink at w = 0. Any subgradient was accepted there.")
        if not self.trusted:
            self.findings += locate(self.own, self.slopes, self.differences, self.problem, probes)
            self.failed.append("autodiff")
        tolerance = self.own.tolerance
        if not self.problem.built_in:  # only finite differences vouch for it
            slopes, tolerance = self.slopes, np.full_like(tolerance, np.inf)
            errors = slopes.joint_errors(self.own.tolerance)[:, None]
            tolerance[slopes.points, slopes.lams] = errors / np.abs(slopes.directions)
        self._record_sensitivity(
            replace(self.own, tolerance=tolerance), with_penalty=self.problem.model is None
        )

    def _compare(self, candidate: Candidate) -> Comparison:
        problem, probes = self.problem, self.probes
        found = answers(candidate, problem, probes)
        allowance = self.allowance(max(candidate.eps, self.eps))
        if candidate.source == "cost":
            expected, tolerance = probes.cost[..., None], allowance.cost
            if not problem.built_in or problem.function.classifies:  # a clipped log is usual, and harmless
                found = np.where(probes.saturated[:, None, None] & np.isfinite(found), expected, found)
                tolerance = np.where(
                    probes.saturated[:, None, None], np.maximum(tolerance, np.finfo(float).max), tolerance
                )
        else:
            tolerance = allowance.gradient
            expected = probes.gradient + np.clip(
                np.nan_to_num(found - probes.gradient), -self.slack, self.slack
            )
            tolerance = tolerance + allowance.relative * self.slack
        comparison = Comparison(candidate.source, found, expected, tolerance)
        return allow_noise(comparison, candidate, self.autodiff, problem, probes, allowance.relative)

    def _judge(self, comparison: Comparison) -> None:
        source, worst = comparison.source, comparison.excess.max()
        self._judge_finite(source, comparison.not_finite)
        self._record_sensitivity(comparison)
        if source != "cost" and not self.trusted:
            if source != "autodiff" and self.slopes.contradict(comparison.found, comparison.tolerance):
                self.failed.append(source)
                if worst > DOUBT:
                    self.findings += locate(
                        comparison, self.slopes, self.differences, self.problem, self.probes
                    )
        elif worst > DOUBT:
            self.findings += diagnose(comparison, self.problem, self.probes)
            self.failed.append(source)
        elif worst > 1:
            self.unsure = True
            self.notes.append(
                f"The {source} is off by {worst:.1f} times what rounding should do: too little to call a mistake."
            )

    def _judge_finite(self, source: str, bad: np.ndarray) -> None:
        if not bad.any():
            return
        where = [] if source == "cost" else self.problem.layout.places(bad.any(axis=(0, 1)))
        message = f"it gives NaN or infinity{wording.when(bad.any(axis=2), self.probes)}"
        if bad[~self.probes.saturated].any():
            self.failed.append(source)
        else:
            message += ". That is overflow, which a stable form of the same formula avoids"
        self.findings.append(Finding("not_finite", message, None, where, source))

    def _record_sensitivity(self, comparison: Comparison, with_penalty: bool = True) -> None:
        of_cost, own = comparison.source == "cost", self.allowance(self.eps)
        right = self.probes.cost[..., None] if of_cost else self.probes.gradient
        floor = own.cost if of_cost else own.gradient
        tolerance = np.where(np.isfinite(comparison.found), comparison.tolerance, np.inf)
        terms = [np.broadcast_to(right[:, :1], right.shape), right - right[:, :1]][: 1 + with_penalty]
        by_entry = np.array([smallest_seen(term, tolerance, floor) for term in terms])
        by_leaf = by_entry if of_cost else self.problem.layout.by_leaf(np.fmin.reduce, by_entry)
        worst = [
            np.fmax.reduce(seen, axis=None) for seen in (by_entry if self.problem.model else by_leaf, by_leaf)
        ]
        self.sensitivities.append(tuple(np.where(np.isnan(worst), np.inf, worst).tolist()))

    def _report(self, has_gradient: bool, echoes_autodiff: bool) -> GradientReport:
        failed = list(dict.fromkeys(self.failed))
        sensitivity, bluntness = np.max(self.sensitivities, axis=0).tolist()
        verdict: Verdict = "fail" if failed else "pass"
        odd = (
            failed[0]
            if failed in (["gradient"], ["cost"], ["autodiff"], ["formulas"], ["gradient", "cost"])
            else None
        )
        if failed == ["autodiff"] and has_gradient:
            verdict = "inconclusive"
            self.notes.append(
                "Autodiff is the odd one out: nothing contradicts your gradient. Mend the model, and check again."
            )
        elif not self.trusted and echoes_autodiff:
            odd = "finite differences"
            self.notes.append(
                "Finite differences are the odd one out: your gradient equals autodiff's, but neither is the slope of J."
            )
        elif odd == "autodiff":
            self.notes.append(
                "Autodiff is the odd one out. Look at custom rules, stop_gradient, and where, abs or max at a tie."
            )
        elif odd in ("gradient", "formulas") and np.isfinite(sensitivity):
            self.notes.append(f"The {odd} is the odd one out: autodiff and finite differences agree.")
        if not failed and bluntness > BLUNTEST:
            self.unsure = True
            self.notes.append(
                f"An error of {BLUNTEST:.0%} could have gone unseen. Use float64, and params= where J is smooth and not flat."
            )
        if not failed and self.unsure:
            verdict = "inconclusive"
        lams, points = self.probes.lams.tolist(), self.probes.labels.tolist()
        return GradientReport(verdict, sensitivity, self.findings, odd, self.notes, lams, points)
