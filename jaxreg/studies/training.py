"""A study's `train` job, which can standardize the columns, and keeps the parameters that it reaches."""

import json
from dataclasses import replace
from typing import Any

import jax
import numpy as np

import jaxreg
from jaxreg.model import Model, Params
from jaxreg.results.fit import Fit
from jaxreg.results.run import Run
from jaxreg.studies.data import Sample
from jaxreg.studies.outcomes import Found, curve, fitted
from jaxreg.studies.records import FORMAT_VERSION, Outcome
from jaxreg.support.frames import column_names


def train(model: Any, sample: Sample, *, standardize: bool, **options: Any) -> Found:
    X, validation = sample.X.values, sample.validation
    mean, sd = _moments(X, sample.weights)
    centre, scale = np.zeros_like(mean), np.ones_like(sd)
    if standardize:
        centre = centre if isinstance(model, Model) and not model.intercept else mean
        scale = np.where(sd > 0, sd, 1)
        X, validation = (
            (X - centre) / scale,
            validation and ((validation[0] - centre) / scale, *validation[1:]),
        )
    bounds = model.bounds if isinstance(model, Model) else None  # in the table's units
    scaled = model if bounds is None else replace(model, bounds=[side * scale for side in bounds])
    run: Run = jaxreg.train(scaled, X, sample.y, validation=validation, **options)

    row = {"outcome": run.status, "steps": run.steps, "final_cost": run.final_cost}
    line = curve("step", "cost J", run.recorded_steps, run.cost)
    if run.validation_cost is not None:
        row["validation_cost"] = run.final_validation_cost
        line = curve("step", "validation cost", run.recorded_steps, run.validation_cost, run.cost)
    headline = "final_cost" if run.validation_cost is None else "validation_cost"
    if "mean_score" in run.table():
        row |= {"score_name": run.score_name, "score": run.mean_score, "score_se": run.score_se}
        headline = "score"
    if run.status == "diverged" or not isinstance(model, Model):
        outcome = Outcome(rows=[row], headline=headline, device=run.device, dtype=run.dtype, curve=line)
        return outcome, None if run.status == "diverged" else _parameters(run.params, centre, scale)
    w = run.params.w.T / scale
    for side, there in zip(bounds or (), getattr(scaled, "bounds", None) or (), strict=False):
        w = np.where(there == run.params.w.T, side, w)  # exactly, whatever the division rounds to
    w = w.T
    fit = Fit(
        model,
        Params(w, run.params.b - centre @ w),
        run.lam,
        run.final_cost,
        solver_error=np.inf,  # descent does not measure its distance from the minimizer
        rows=len(X) if sample.weights is None else int(np.count_nonzero(sample.weights)),
        standardize=standardize,
        feature_names=sample.X.columns,
        classes=run.classes,
        target_names=column_names(sample.y),
        device=run.device,
        dtype=run.dtype,
        feature_sd=sd,
        needs_offset=sample.offset is not None,
    )
    return fitted(fit, sample, [row], headline, line)


def _moments(X: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Taken about one of the rows, so that a constant column has a deviation of exactly 0."""
    origin = X[0 if weights is None else weights.argmax()].astype(np.float64)
    shift = np.average(X - origin, axis=0, weights=weights)
    return origin + shift, np.sqrt(np.average((X - origin - shift) ** 2, axis=0, weights=weights))


def _parameters(params: Any, centre: np.ndarray, scale: np.ndarray) -> str:
    """A pytree's leaves by their path. They apply to (X − centre) / scale."""
    leaves = {jax.tree_util.keystr(path): leaf.tolist() for path, leaf in jax.tree.leaves_with_path(params)}
    head = {"format": "jaxreg-parameters", "format_version": FORMAT_VERSION}
    return json.dumps(head | {"centre": centre.tolist(), "scale": scale.tolist(), "params": leaves}) + "\n"
