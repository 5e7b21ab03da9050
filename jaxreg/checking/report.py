"""What a gradient check returns."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

Verdict = Literal["pass", "fail", "inconclusive"]
Reference = Literal["autodiff", "finite differences", "rival answers"]
DIRECTION = "a random direction"  # stands for the entry where only a slope was measured
OBJECTIVE = "step·value(v) + ½‖v − w‖²"  # stands for the entry in the error of a prox
Kind = Literal[
    "data_scale",
    "penalty_scale",
    "penalty_form",
    "intercept_penalized",
    "offset_missing",
    "prox_scale",
    "prox_form",
    "not_smooth",
    "coordinate",
    "not_finite",
    "raised",
    "shape",
    "unexplained",
]


@dataclass(frozen=True)
class Discrepancy:
    """The size of an error where it is largest: in `entry`, at one of the report's `points`, and at `lam`.

    `relative` is `absolute` over the right value there. `tolerance` is what rounding and the reference's own
    error could account for.
    """

    absolute: float
    relative: float
    entry: str
    point: str
    lam: float | None
    tolerance: float

    def __str__(self) -> str:
        names = {"zero": "zero", "random": "a random point", "saturated": "a saturated point"}
        place = f"{'along' if self.entry == DIRECTION else 'in'} {self.entry}"
        lam = "" if self.lam is None else f", λ = {self.lam:g}"
        point = names.get(self.point, "the given params")
        return f"{self.absolute:.3g} (relative {self.relative:.3g}) {place}, at {point}{lam}"


@dataclass(frozen=True)
class Finding:
    """One mistake. `factor` is yours ÷ right, and `where` names entries ("w[3]") or whole leaves ("w").

    `source` holds the mistake: your "gradient", "cost", "prox" or "penalty"; "autodiff"; or "formulas".
    `error` is its size, unless the source gave no numbers.
    """

    kind: Kind
    message: str
    factor: float | None = None
    where: list[str] = field(default_factory=list)
    source: str = "gradient"
    error: Discrepancy | None = None

    def __str__(self) -> str:
        return self._text(". ")

    def _text(self, separator: str) -> str:
        shown = self.error is not None and self.kind != "not_finite"
        size = f"{separator}Off by up to {self.error}." if shown else ""
        return f"{self.kind} in {self.source}: {self.message}{size}"


@dataclass(frozen=True, repr=False)
class GradientReport:
    """The verdict and its grounds. It is truthy only on a pass, so a test can `assert` it.

    `sensitivity` is the smallest relative error in any term that the check would have seen.
    `odd_one_out` is the source that the others contradict, if there is one: that of a finding, or
    "finite differences". `lams` and `points` are where they were compared.
    `reference` gave the right values. `error` is the largest finding's, or else the largest difference seen.
    """

    verdict: Verdict
    sensitivity: float
    findings: list[Finding]
    odd_one_out: str | None
    notes: list[str]
    lams: list[float]
    points: list[str]
    reference: Reference = "autodiff"
    error: Discrepancy | None = None

    def __bool__(self) -> bool:
        return self.verdict == "pass"

    def to_dict(self) -> dict[str, Any]:
        """The report as values that JSON can hold, with None for a number that is infinite."""
        return asdict(self, dict_factory=_without_infinities)

    def __repr__(self) -> str:
        lams = f" at λ = {', '.join(f'{lam:g}' for lam in self.lams)}" if self.lams else ""
        reach = f"; sensitivity {self.sensitivity:.1e}" if math.isfinite(self.sensitivity) else ""
        lines = [f"gradient check: {self.verdict}", *(one._text("\n    ") for one in self.findings)]
        if self.error is not None and all(one.error != self.error for one in self.findings):
            lines.append(f"The largest difference is {self.error}.")
        tried = f"Tried {len(self.points)} points{lams}, against {self.reference}{reach}."
        return "\n  ".join([*lines, *self.notes, tried])


def _without_infinities(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    return {
        key: None if isinstance(value, float) and not math.isfinite(value) else value for key, value in pairs
    }
