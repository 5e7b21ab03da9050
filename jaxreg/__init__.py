"""Regularized regression on JAX: fast sweeps over λ, with every answer checked."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names load on first use, so that `jaxreg --help` does not wait for JAX.
_HOMES = {
    "ConvergenceError": "errors",
    "InputError": "errors",
    "JaxregWarning": "errors",
    "Model": "model",
    "Params": "model",
    "huber": "model",
    "linear": "model",
    "logistic": "model",
    "poisson": "model",
    "softmax": "model",
    "elastic_net": "penalties",
    "l1": "penalties",
    "l2": "penalties",
    "polynomial": "features",
    "Fit": "results.fit",
    "Sweep": "results.sweep",
    "load": "results.fit",
    "fit": "jobs.fit",
    "sweep": "jobs.sweep",
    "train": "jobs.train",
    "Run": "results.run",
    "learning_curve": "jobs.learning_curve",
    "LearningCurve": "results.learning_curve",
    "tune": "jobs.tune",
    "Tuning": "results.tuning",
    "argmin": "solvers.implicit",
    "check_gradient": "checking",
    "GradientReport": "checking",
    "convert_lam": "conversion",
    "recover_lam": "conversion",
}
_MODULES = ["estimators", "formulas", "plots", "studies"]

__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"jaxreg.{name}")
    if name in _HOMES:
        return getattr(import_module(f"jaxreg.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'jaxreg' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
