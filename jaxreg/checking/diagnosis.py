"""Name the mistake. The answer at λ = 0 is the data term, the rest is the penalty, and each is fitted."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from jaxreg.checking import wording
from jaxreg.checking.autodiff import Autodiff
from jaxreg.checking.comparison import Comparison
from jaxreg.checking.forms import intercept_cost, wrong_forms
from jaxreg.checking.magnitude import Gauge
from jaxreg.checking.probes import Probes
from jaxreg.checking.problem import Problem
from jaxreg.checking.report import Discrepancy, Finding
from jaxreg.checking.rounding import DOUBT, subgradient_slack

UNEXPLAINED = 1e-4  # the share of a mistake that its explanation may leave over, as its own rounding
ALIKE = 1e-3  # the relative difference up to which one more point confirms an explanation
SLIGHT = 1e-4  # a relative error under this is more likely an approximation than a wrong formula


@dataclass(frozen=True)
class _Term:
    """One term, (points, λ, entries). A difference beyond `limit` is wrong; an infinite limit skips it."""

    found: np.ndarray
    expected: np.ndarray
    limit: np.ndarray

    @classmethod
    def of(cls, found: np.ndarray, expected: np.ndarray, limit: np.ndarray) -> Self:
        usable = np.isfinite(found) & np.isfinite(expected) & np.isfinite(limit)
        return cls(np.where(usable, found, 0), np.where(usable, expected, 0), np.where(usable, limit, np.inf))

    @property
    def wrong(self) -> np.ndarray:
        """Which entries are wrong at some probe."""
        return np.any(np.abs(self.found - self.expected) > self.limit, axis=(0, 1))

    def only(self, mask: np.ndarray) -> Self:
        return replace(self, limit=np.where(mask, self.limit, np.inf))

    def factor(self, m: float, shape: np.ndarray | None = None) -> float | None:
        """The f for which the term is f × `shape` (by default, the right term), if there is one."""
        shape = np.nan_to_num(self.expected if shape is None else shape)
        found, basis = self.found / self.limit, shape / self.limit
        if not basis.any():
            return None
        mistake = np.abs(found - self.expected / self.limit).max(axis=2, keepdims=True)
        room = np.maximum(1, UNEXPLAINED * mistake)
        found, basis = found / room, basis / room
        best = float(np.sum(found * basis) / np.sum(basis**2))
        familiar = min([1.0, *wording.familiar_factors(m)], key=lambda factor: abs(factor - best))
        close = abs(familiar - best) <= 1e-6 * abs(familiar) + 1 / (DOUBT * np.abs(basis).max())
        for factor in (familiar, best) if close else (best,):
            if np.abs(found - factor * basis).max() <= 1:
                return float(factor)
        return None

    def typical_factor(self) -> float:
        """The median, over the entries, of each one's own factor."""
        found, basis = self.found / self.limit, self.expected / self.limit
        own = np.sum(found * basis, axis=(0, 1)) / np.sum(basis**2, axis=(0, 1))
        return float(np.median(own[np.isfinite(own)])) if np.isfinite(own).any() else 1.0


def diagnose(comparison: Comparison, problem: Problem, probes: Probes) -> list[Finding]:
    """The findings on a source that is wrong at some probe."""
    doctor = _Diagnosis(comparison, problem, probes)
    findings = doctor.of_cost() if comparison.source == "cost" else doctor.of_gradient()
    return [replace(finding, source=comparison.source) for finding in findings or [doctor.leftover()]]


class _Diagnosis:
    def __init__(self, comparison: Comparison, problem: Problem, probes: Probes) -> None:
        self.comparison, self.problem, self.probes = comparison, problem, probes
        self.source, self.m, self.layout = comparison.source, problem.m, problem.layout
        found, expected = comparison.found, comparison.expected
        limit = np.where(probes.saturated[:, None, None], np.inf, DOUBT * comparison.tolerance)
        self.data = _Term.of(found[:, :1], expected[:, :1], limit[:, :1])
        # A data term that is far too large brings its larger rounding into the difference.
        sizes = [np.max(np.abs(part) / self.data.limit) for part in (self.data.found, self.data.expected)]
        limit = limit[:, 1:] + limit[:, :1] * np.fmax(1, sizes[0] / max(sizes[1], 1))
        self.penalty = _Term.of(found[:, 1:] - found[:, :1], expected[:, 1:] - expected[:, :1], limit)
        if self.source != "cost":
            self.penalty = self.penalty.only(subgradient_slack(problem, probes)[:, 1:] == 0)
        self.lams, self.gauge = probes.lams[1:, None], Gauge(problem, probes)

    def of_gradient(self) -> list[Finding]:
        if fixed := self._ignores_lam():
            return [fixed]
        findings, blamed = self._without_offset(), np.zeros(self.layout.size, bool)
        if not findings:
            findings, blamed = self._scale_or_entries("data", self.data)
        if self.data.wrong.any() and not findings:
            findings = [self._unexplained_data()]
        b = self.problem.intercepts
        penalty = self.penalty.only(~b & ~blamed)
        form = self._known_form(penalty) if penalty.wrong.any() and penalty.factor(self.m) is None else None
        named = [form] if form else self._scale_or_entries("penalty", penalty)[0]
        if penalty.wrong.any() and not named:
            named = [self._other_form(penalty)]
        return findings + named + ([self._intercept()] if self.penalty.wrong[b].any() else [])

    def of_cost(self) -> list[Finding]:
        if fixed := self._ignores_lam():
            return [fixed]
        findings, penalty = self._without_offset(), self.penalty
        if self.data.wrong.any() and not findings:
            factor = self.data.factor(self.m)
            findings.append(self._unexplained_data() if factor is None else self._scale("data", factor))
        if not penalty.wrong.any():
            return findings
        if (factor := penalty.factor(self.m)) is not None:
            return [*findings, self._scale("penalty", factor)]
        if self.problem.model is not None:
            of_b = self.lams * intercept_cost(self.problem, self.probes.points)[:, None]
            if (factor := penalty.factor(self.m, penalty.expected + of_b)) is not None:
                scale = self._scale("penalty", factor, part=(factor - 1) * penalty.expected)
                return findings + [scale] * (factor != 1) + [self._intercept(factor * of_b)]
        return [*findings, self._known_form(penalty) or self._other_form(penalty)]

    def leftover(self) -> Finding:
        """For a mistake that shows only where the terms are not fitted: at saturation, or on the kink."""
        wrong = self.comparison.excess > DOUBT
        where, error = self._places(wrong.any(axis=(0, 1))), self.gauge.of_entries(self.comparison, wrong)
        if self.source != "cost" and subgradient_slack(self.problem, self.probes)[wrong].all():
            message = (
                "at w = 0 the penalty term is steeper than either side of its kink: it is no subgradient"
            )
            return Finding("penalty_form", message, None, where, error=error)
        message = f"it is wrong{wording.when(wrong.any(axis=2), self.probes)}"
        if self.probes.saturated[wrong.any(axis=(1, 2))].all():
            message += ". Look for a clip or an added constant, or a branch for large values"
        return Finding("unexplained", message + self._if_slight(), None, where, error=error)

    def _error(self, name: str, entries: Any = True, part: np.ndarray | None = None) -> Discrepancy | None:
        """The size of the mistake in these entries of one term, or of the `part` of it that is given."""
        term, lams = (self.data, np.s_[:1]) if name == "data" else (self.penalty, np.s_[1:])
        errors, marked = np.zeros_like(self.comparison.found), np.zeros(self.comparison.found.shape, bool)
        errors[:, lams] = term.found - term.expected if part is None else part
        marked[:, lams] = (np.abs(term.found - term.expected) > term.limit) & entries
        return self.gauge.of_entries(self.comparison, marked, errors)

    def _words(self, name: str) -> str:
        whole = "cost" if self.source == "cost" else "gradient"
        return whole if self.problem.of_params_alone else f"{name} term"

    def _without_offset(self) -> list[Finding]:
        """If the data term is a multiple of the one for z = w·x + b.

        The probes' b cancels a large offset, so without it z is so far out that many mistakes look alike.
        One more point, at which w·x + b itself is moderate, tells them apart.
        """
        problem, probes, data, candidate = self.problem, self.probes, self.data, self.comparison.candidate
        if problem.offset is None or not candidate or not data.wrong.any() or data.factor(self.m) is not None:
            return []
        plain = probes.points[probes.random.argmax()].copy()
        plain[problem.intercepts] += problem.offset_level
        costs, gradients = Autodiff(replace(problem, offset=0 * problem.offset))(
            np.vstack([probes.points, plain]), 0
        )
        bare, [[at_plain]] = np.split((costs[:, None] if self.source == "cost" else gradients)[:, None], [-1])
        if not (factor := data.factor(self.m, bare)):
            return []
        gap = np.linalg.norm(candidate(plain, 0, extreme=True) / factor - at_plain)
        if not gap <= ALIKE * np.linalg.norm(at_plain):
            return []
        message = "the offset is left out: z = w·x + b + offset expected, w·x + b found"
        error = self._error("data", part=bare - data.expected)
        missing = Finding("offset_missing", message, None, self._places(data.wrong), error=error)
        return [missing] + [self._scale("data", factor, data.wrong, part=(factor - 1) * bare)] * (factor != 1)

    def _if_slight(self) -> str:
        found, expected = self.comparison.found, self.comparison.expected
        gaps = np.where(self.comparison.excess > 1, np.abs(found - expected), 0).max(axis=2)
        size = np.max(gaps / np.abs(expected).max(axis=2), initial=0, where=gaps > 0)
        slight = f". It is off by only {size:.0e} of its size, as an ε or a rounded constant would be"
        return slight if size < SLIGHT else ""

    def _scale_or_entries(self, name: str, term: _Term) -> tuple[list[Finding], np.ndarray]:
        """A factor on the whole term, a few wrong entries, or both; and which entries those are."""
        wrong = term.wrong
        nowhere, present = np.zeros_like(wrong), np.any(np.abs(term.expected) > term.limit, axis=(0, 1))
        if not wrong.any():
            return [], nowhere
        if (factor := term.factor(self.m)) is not None:
            return [self._scale(name, factor, wrong)], nowhere
        if self.problem.model is None:
            spans = [span for span in self.layout.spans if wrong[span].any()]
            parts = [wrong & np.isin(np.arange(len(wrong)), np.r_[span]) for span in spans]
            return [self._entries(name, term.only(part).factor(self.m), part) for part in parts], wrong
        factor = term.only(wrong).factor(self.m)
        if factor is not None and np.array_equal(wrong, present & ~self.problem.intercepts):
            return [self._scale(name, factor, wrong, partly=True)], nowhere
        right = present & ~wrong
        reshaped = name == "penalty" and factor is None and wrong.sum() > right.sum()
        if right.any() and not reshaped:
            return [self._entries(name, factor, wrong)], wrong
        apart = replace(term, expected=term.typical_factor() * term.expected).wrong
        factor = term.only(~apart).factor(self.m)
        if factor not in (None, 0, 1) and 2 * apart.sum() < present.sum():
            return [self._scale(name, factor, ~apart), self._entries(name, None, apart)], apart
        return [], nowhere

    def _ignores_lam(self) -> Finding | None:
        """A penalty that does not move with λ is still there at λ = 0, on top of the data term."""
        moves = np.any(np.abs(self.penalty.found) > self.penalty.limit)
        if self.problem.of_params_alone or not self.data.wrong.any() or moves:
            return None
        extra = replace(
            self.data, found=self.data.found - self.data.expected, expected=0 * self.data.expected
        )
        if lam := extra.factor(self.m, self.penalty.expected[:, -1:] / self.lams[-1]):
            message = f"the penalty term ignores the argument lam: it is the one for λ = {lam:.6g} throughout"
            return self._form(message, "data", extra)
        for words, shape in wrong_forms(self.problem, self.probes.points, self.source == "cost"):
            if extra.factor(self.m, shape[:, None]):
                message = f"the penalty term ignores the argument lam, and {words}"
                return self._form(message, "data", extra)
        return None

    def _known_form(self, penalty: _Term) -> Finding | None:
        forms = wrong_forms(self.problem, self.probes.points, self.source == "cost")
        shapes = ((words, self.lams * shape[:, None]) for words, shape in forms)
        for words, shape in shapes:
            if penalty.factor(self.m, shape):
                return self._form(f"the penalty term {words}", "penalty", penalty)
        for words, power in {"λ²": 2, "√λ": 0.5}.items():
            if len(self.lams) > 1 and penalty.factor(self.m, penalty.expected * self.lams ** (power - 1)):
                message = f"the penalty term grows like {words}, not λ"
                return self._form(message, "penalty", penalty)
        return None

    def _other_form(self, penalty: _Term) -> Finding:
        message = "the penalty term has another form: it is no multiple of the right one"
        return self._form(message, "penalty", penalty)

    def _form(self, message: str, name: str, term: _Term) -> Finding:
        """`name` is the term in which it shows."""
        return Finding(
            "penalty_form", message, None, self._places(term.wrong), error=self._error(name, term.wrong)
        )

    def _unexplained_data(self) -> Finding:
        data = self.data
        wrong = np.any(np.abs(data.found - data.expected) > data.limit, axis=2)
        subject = f"the {self._words('data')}"
        message = f"{subject} is wrong{wording.when(wrong, self.probes)}, and not by a factor"
        extra = replace(data, found=data.found - data.expected, expected=0 * data.expected)
        if self.source == "cost" and (offset := extra.factor(self.m, np.ones_like(data.found))):
            message = f"{subject} is off by the constant {offset:.6g}, which does not affect the gradient"
        elif (
            self.problem.model
            and self.problem.offset is None
            and wrong[self.probes.random].all()
            and not wrong[self.probes.labels == "zero"].any()
        ):
            message += ". It is right where all parameters are zero"
        return Finding(
            "unexplained",
            message + self._if_slight(),
            None,
            self._places(data.wrong),
            error=self._error("data"),
        )

    def _scale(
        self,
        name: str,
        factor: float,
        entries: np.ndarray | None = None,
        partly: bool = False,
        part: np.ndarray | None = None,
    ) -> Finding:
        where = [] if entries is None or self.source == "cost" else self.layout.leaves(entries)
        message = wording.wrong_scale(name, factor, self.m, self.source, where if partly else None)
        if self.problem.model is None:  # nothing is known of its coefficients
            message = wording.wrong_entries(where or ["every point"], self._words(name), factor, self.m)
        error = self._error(name, True if entries is None else entries, part)
        return Finding(
            "data_scale" if name == "data" else "penalty_scale", message, factor, where, error=error
        )

    def _entries(self, name: str, factor: float | None, entries: np.ndarray) -> Finding:
        term, where, error = self._words(name), self._places(entries), self._error(name, entries)
        if name == "data" and self.penalty.wrong[entries & ~self.problem.intercepts].any():
            term, other = "gradient", self.penalty.only(entries).factor(self.m)
            error = self.gauge.of_entries(self.comparison, (self.comparison.excess > DOUBT) & entries)
            if factor is None or other is None or not np.isclose(factor, other, rtol=1e-3):
                factor = None
        return Finding(
            "coordinate", wording.wrong_entries(where, term, factor, self.m), factor, where, error=error
        )

    def _intercept(self, part: np.ndarray | None = None) -> Finding:
        message = "the penalty reaches the intercept b, which must be left out"
        error = self._error("penalty", self.source == "cost" or self.problem.intercepts, part)
        return Finding("intercept_penalized", message, None, ["b"], error=error)

    def _places(self, entries: Any) -> list[str]:
        return [] if self.source == "cost" else self.layout.places(entries)
