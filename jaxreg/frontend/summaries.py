"""What a fit or a sweep found, as plain data for JSON."""

from typing import Any

import numpy as np

from jaxreg.results.fit import Fit
from jaxreg.results.sweep import Sweep

SUMMARY_VERSION = 1


def fit_summary(fit: Fit) -> dict[str, Any]:
    """With several classes or targets, the intercept and each coefficient are lists, in their order."""
    names = fit.feature_names or [f"x{j}" for j in range(len(fit.params.w))]
    penalty, bounds = fit.model.penalty, fit.model.bounds
    return {
        "format_version": SUMMARY_VERSION,
        "model": fit.model.name,
        "penalty": penalty.name.replace("_", "-"),
        "ratio": penalty.ratio if penalty.is_elastic_net else None,
        "bounds": bounds and list(map(_plain, bounds)),
        "rows": int(fit.rows),
        "standardize": bool(fit.standardize),
        "lam": _plain(fit.lam),
        "cost": _plain(fit.cost),
        "solver_error": _plain(fit.solver_error),
        "classes": None if fit.classes is None else fit.classes.tolist(),
        "intercept": _plain(fit.params.b),
        "coefficients": dict(zip(names, _plain(fit.params.w), strict=True)),
        "device": fit.device,
        "dtype": fit.dtype,
    }


def sweep_summary(sweep: Sweep, chosen: Fit) -> dict[str, Any]:
    """The summary of the `chosen` fit, with its held-out score. The solver error is the sweep's worst."""
    scored = sweep.scores.shape[1] > 0
    return fit_summary(chosen) | {
        "solver_error": _plain(sweep.solver_error[sweep.converged].max()),
        "unconverged": int(np.count_nonzero(~sweep.converged)),
        "lams": len(sweep.lams),
        "folds": sweep.scores.shape[1],
        "score_name": sweep.score_name,
        "score": _plain(at_lam(sweep, sweep.mean_score, chosen.lam)),
        "score_se": _plain(at_lam(sweep, sweep.score_se, chosen.lam)),
        "train_score": _plain(at_lam(sweep, sweep.train_score, chosen.lam)),
        "best_lam": _plain(sweep.best_lam) if scored else None,
        "one_se_lam": _plain(sweep.one_se_lam) if scored else None,
    }


def at_lam(sweep: Sweep, scores: np.ndarray, lam: Any) -> np.ndarray:
    """The entry of `scores` for one of the sweep's λ, or for one of them for each target."""
    index = np.abs(sweep.lams - np.asarray(lam)[..., None]).argmin(axis=-1)
    return scores[index] if scores.ndim == 1 else scores[index, np.arange(scores.shape[1])]


def _plain(values: Any) -> Any:
    """A number or nested lists, with None for what JSON cannot hold."""
    array = np.asarray(values, np.float64) + 0.0  # turns −0 into 0
    return np.where(np.isfinite(array), array.astype(object), np.array(None)).tolist()
