"""Figures. Each function draws on the matplotlib axes `ax` (new ones by default), and returns them."""

from jaxreg.plots.curves import cost_curve, finite_difference_error, learning_curve
from jaxreg.plots.models import cost_surface, decision_boundary, fitted_curve
from jaxreg.plots.path import coefficient_paths, score_curve

__all__ = [
    "coefficient_paths",
    "cost_curve",
    "cost_surface",
    "decision_boundary",
    "finite_difference_error",
    "fitted_curve",
    "learning_curve",
    "score_curve",
]
