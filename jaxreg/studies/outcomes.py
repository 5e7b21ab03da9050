"""The parts of an outcome that several kinds of job make alike."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxreg.results.fit import Fit
from jaxreg.results.sweep import over_targets
from jaxreg.studies.data import Sample
from jaxreg.studies.records import Curve, Outcome

MOST_CURVE_POINTS = 200  # more than a figure can show
MOST_COEFFICIENTS = 30  # for the report; the model's file has them all

Found = tuple[Outcome, str | None]  # the second is the text of the model's file


def curve(x_name: str, y_name: str, x: np.ndarray, y: np.ndarray, train: np.ndarray | None = None) -> Curve:
    """In order of x, thinned evenly, and with several targets averaged."""
    kept = np.argsort(x)[np.linspace(0, len(x) - 1, min(len(x), MOST_CURVE_POINTS)).round().astype(int)]

    def thinned(values: np.ndarray) -> Any:
        return over_targets(values)[kept].tolist()

    trained = None if train is None else thinned(train)
    return Curve(x_name=x_name, y_name=y_name, x=x[kept].tolist(), y=thinned(y), train=trained)


def fitted(
    fit: Fit, sample: Sample, rows: list[dict[str, Any]], headline: str, line: Curve, infer: bool = False
) -> Found:
    """The outcome of a job that ends in a `Fit`. With several outputs, a coefficient is their norm."""
    w = fit.params.w
    per_sd = (w if w.ndim == 1 else np.linalg.norm(w, axis=1)) * fit.feature_sd
    largest = np.argsort(-np.abs(per_sd), kind="stable")[:MOST_COEFFICIENTS]
    coefficients = {sample.X.columns[j]: per_sd[j] for j in largest if np.isfinite(per_sd[j])}
    outcome = Outcome(
        rows=rows,
        headline=headline,
        device=fit.device,
        dtype=fit.dtype,
        curve=line,
        coefficients=coefficients,
    )
    # Saving works out the standard errors, which can cost as much as a fit.
    kept = replace(fit, preparation=sample.preparation, _infer=fit._infer if infer else None)
    return outcome, kept.to_json()
