"""What a gradient check returns."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

Verdict = Literal["pass", "fail", "inconclusive"]
Kind = Literal[
    "data_scale",
    "penalty_scale",
    "penalty_form",
    "intercept_penalized",
    "coordinate",
    "not_finite",
    "raised",
    "shape",
    "unexplained",
]


@dataclass(frozen=True)
class Finding:
    """One mistake. `factor` is yours ÷ right, and `where` names entries ("w[3]") or whole leaves ("w").

    `source` is what holds the mistake: your "gradient" or "cost", "autodiff", or "formulas".
    """

    kind: Kind
    message: str
    factor: float | None = None
    where: list[str] = field(default_factory=list)
    source: str = "gradient"

    def __str__(self) -> str:
        return f"{self.kind} in {self.source}: {self.message}"


@dataclass(frozen=True, repr=False)
class GradientReport:
    """The verdict and its grounds. It is truthy only on a pass, so a test can `assert` it.

    `sensitivity` is the smallest relative error in any term that the check would have seen.
    `odd_one_out` is the source that the others contradict, if there is one: "gradient", "cost",
    "autodiff", "formulas" or "finite differences". `lams` and `points` are where they were compared.
    """

    verdict: Verdict
    sensitivity: float
    findings: list[Finding]
    odd_one_out: str | None
    notes: list[str]
    lams: list[float]
    points: list[str]

    def __bool__(self) -> bool:
        return self.verdict == "pass"

    def to_dict(self) -> dict[str, Any]:
        """The report as values that JSON can hold. A check that could see nothing has sensitivity None."""
        return asdict(self) | {"sensitivity": self.sensitivity if math.isfinite(self.sensitivity) else None}

    def __repr__(self) -> str:
        lams = ", ".join(f"{lam:g}" for lam in self.lams)
        reach = f"; sensitivity {self.sensitivity:.1e}" if math.isfinite(self.sensitivity) else ""
        lines = [f"gradient check: {self.verdict}", *map(str, self.findings), *self.notes]
        return "\n  ".join([*lines, f"Tried {len(self.points)} points at λ = {lams}{reach}."])
