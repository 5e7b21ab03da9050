"""Regularized regression on JAX: fast sweeps over λ, with every answer checked."""

from jaxreg.support import import_time as _import_time  # noqa: F401

# Names load on first use, so that `jaxreg --help` does not wait for JAX.
lazy from jaxreg import estimators, formulas, plots, studies
lazy from jaxreg.checking import GradientReport, check_gradient
lazy from jaxreg.errors import ConvergenceError, InputError, JaxregWarning
lazy from jaxreg.inputs.features import polynomial
lazy from jaxreg.jobs.conversion import convert_lam, recover_lam
lazy from jaxreg.jobs.fit import fit
lazy from jaxreg.jobs.learning_curve import learning_curve
lazy from jaxreg.jobs.pure import argmin, path
lazy from jaxreg.jobs.sweep import sweep
lazy from jaxreg.jobs.train import train
lazy from jaxreg.jobs.tune import tune
lazy from jaxreg.model import (
    Model,
    Params,
    binomial,
    gamma,
    huber,
    linear,
    logistic,
    negative_binomial,
    poisson,
    softmax,
    tweedie,
)
lazy from jaxreg.penalties import Penalty, elastic_net, group_lasso, l1, l2
lazy from jaxreg.results.fit import Fit, load
lazy from jaxreg.results.learning_curve import LearningCurve
lazy from jaxreg.results.run import Run
lazy from jaxreg.results.sweep import Sweep
lazy from jaxreg.results.tuning import Tuning

__version__ = "0.2.0"
__all__ = [
    "ConvergenceError",
    "Fit",
    "GradientReport",
    "InputError",
    "JaxregWarning",
    "LearningCurve",
    "Model",
    "Params",
    "Penalty",
    "Run",
    "Sweep",
    "Tuning",
    "argmin",
    "binomial",
    "check_gradient",
    "convert_lam",
    "elastic_net",
    "estimators",
    "fit",
    "formulas",
    "gamma",
    "group_lasso",
    "huber",
    "l1",
    "l2",
    "learning_curve",
    "linear",
    "load",
    "logistic",
    "negative_binomial",
    "path",
    "plots",
    "poisson",
    "polynomial",
    "recover_lam",
    "softmax",
    "studies",
    "sweep",
    "train",
    "tune",
    "tweedie",
]
