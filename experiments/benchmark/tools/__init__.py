"""The tools. Each has a module here, whose `prepare(problem, **settings)` returns the call to time."""

from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from experiments.benchmark.problem import Answer, Problem


@dataclass(frozen=True)
class Tool:
    module: str
    package: str  # whose version is reported
    tolerances: tuple[float, ...] = ()  # tried in turn to tighten it
    settings: dict[str, Any] = field(default_factory=dict)
    peer: bool = True

    def prepare(self, problem: Problem, tol: float | None = None) -> Callable[[], Answer]:
        """Do the imports, and return the call from NumPy input to result. `tol=None` keeps the default."""
        module = import_module(f"{__name__}.{self.module}")
        return module.prepare(problem, **self.settings, **({} if tol is None else {"tol": tol}))


TOOLS = {
    "jaxreg": Tool("with_jaxreg", "jaxreg", peer=False),
    "estimator": Tool("with_estimator", "jaxreg", peer=False),
    "command": Tool("with_files", "jaxreg", settings={"config": False}, peer=False),
    "config": Tool("with_files", "jaxreg", settings={"config": True}, peer=False),
    "glmnet": Tool("with_glmnet", "glmnet", (1e-12, 1e-16, 1e-20)),
    "scikit-learn": Tool("with_sklearn", "scikit-learn", (1e-7, 1e-9, 1e-12), {"solver": "lbfgs"}),
    "scikit-learn-newton": Tool("with_sklearn", "scikit-learn", (1e-7, 1e-10), {"solver": "newton-cholesky"}),
    "scikit-learn-cg": Tool("with_sklearn", "scikit-learn", (1e-8, 1e-10, 1e-12), {"solver": "newton-cg"}),
    "adelie": Tool("with_adelie", "adelie", (1e-12, 1e-16, 1e-20)),
    "adelie-cov": Tool("with_adelie", "adelie", (1e-12, 1e-16, 1e-20), {"covariance": True}),
    "glum": Tool("with_glum", "glum", (1e-7, 1e-10)),
    "skglm": Tool("with_skglm", "skglm", (1e-7, 1e-10)),
    "himalaya": Tool("with_himalaya", "himalaya"),
}
