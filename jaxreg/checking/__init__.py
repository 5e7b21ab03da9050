"""Check a hand-derived gradient against autodiff and finite differences, and name its mistake."""

from jaxreg.checking.check import check_gradient
from jaxreg.checking.report import Finding, GradientReport

__all__ = ["Finding", "GradientReport", "check_gradient"]
