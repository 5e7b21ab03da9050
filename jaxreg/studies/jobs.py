"""Run one point's job, and put what it found in the form that every kind of job shares."""

from typing import Any

import jax
import numpy as np

import jaxreg
from jaxreg.design.placement import placed
from jaxreg.errors import InputError
from jaxreg.frontend.choices import parse_grid
from jaxreg.frontend.summaries import at_lam
from jaxreg.inputs.arrays import listing
from jaxreg.studies import training
from jaxreg.studies.data import Sample
from jaxreg.studies.files import UserFiles
from jaxreg.studies.models import make_model, make_optimizer, named_model, penalty_choice
from jaxreg.studies.outcomes import Found, curve, fitted
from jaxreg.studies.records import Outcome
from jaxreg.studies.settings import Settings, SweepJob, TrainJob


def check(settings: Settings, files: UserFiles) -> None:
    """Raise for the mistakes that a schema cannot see, and that show without the data."""
    job = settings.job
    named_model(settings.model, files)
    penalty_choice(settings.model, files)
    if isinstance(job, SweepJob) and isinstance(job.lams, str):
        parse_grid(job.lams)
    if isinstance(job, TrainJob):
        make_optimizer(job, files)
    for spec in settings.code:
        if files.object(spec) is None:
            raise InputError(f"{spec} is None. Define it.")


def run(settings: Settings, sample: Sample, files: UserFiles) -> Found:
    job, model = settings.job, make_model(settings.model, sample, files)
    options = dict(job)
    for key in ("score", "predict", "gradient", "cost"):
        if ":" in (options.get(key) or ""):
            options[key] = files.object(options[key])
    if "cv" in options:
        options |= {"cv": job.cv if sample.folds is None else sample.folds, "groups": sample.groups}
    if settings.model.init is not None:
        options["init"] = files.object(settings.model.init)
    if isinstance(job, TrainJob):
        options["optimizer"] = make_optimizer(job, files)
        del options["optimizer_arguments"]
    return _KINDS[options.pop("kind")](model, sample, weights=sample.weights, offset=sample.offset, **options)


def _sweep(
    model: Any, sample: Sample, *, lams: Any, one_se: bool, standard_errors: bool, **options: Any
) -> Found:
    lams = parse_grid(lams) if isinstance(lams, str) else lams
    result = jaxreg.sweep(model, sample.X, sample.y, lams, validation=sample.validation, **options)
    best, within = result.best_lam, result.one_se_lam
    fit = result.at(within if one_se else best)
    scores = {"score": result.mean_score, "score_se": result.score_se, "train_score": result.train_score}
    columns = {
        **({"target": fit.output_names} if np.ndim(fit.lam) else {}),
        "lam": fit.lam,
        "score_name": result.score_name,
        **{name: at_lam(result, values, fit.lam) for name, values in scores.items()},
        "best_lam": best,
        "one_se_lam": within,
        "nonzero": np.count_nonzero(fit.params.w, axis=0 if np.ndim(fit.lam) else None),
        "solver_error": result.solver_error[result.converged].max(),
    }
    line = curve("λ", f"held-out {result.score_name}", result.lams, result.mean_score, result.train_score)
    return fitted(fit, sample, _rows(columns), "score", line, standard_errors)


def _tune(
    model: Any, sample: Sample, *, feature_groups: dict[str, list[str]], standard_errors: bool, **options: Any
) -> Found:
    names = sample.X.columns
    group_of: dict[str, str] = {}
    for group, members in feature_groups.items():
        for name in members:
            if name not in names or name in group_of:
                raise InputError(
                    f"the group {group!r} cannot take {name!r}. Name each of {listing(names)} at most once."
                )
            group_of[name] = group
    for name in sorted(feature_groups.keys() & set(names) - group_of.keys()):
        raise InputError(f"the group {name!r} has the name of a feature that is in no group. Rename it.")
    labels = [group_of.get(name, name) for name in names]
    result = jaxreg.tune(model, sample.X, sample.y, feature_groups=labels, **options)
    columns = result.table() | {"score_name": "loss", "score": result.score}
    columns |= {"single_lam": result.single_lam, "single_score": result.single_score}
    columns["solver_error"] = result.best.solver_error
    line = curve("evaluation", "held-out loss", 1 + np.arange(len(result.history)), result.history)
    return fitted(result.best, sample, _rows(columns), "score", line, standard_errors)


def _learning_curve(model: Any, sample: Sample, *, lam: float, **options: Any) -> Found:
    result = jaxreg.learning_curve(model, sample.X, sample.y, lam, **options)
    columns = {"size": result.sizes, "score_name": result.score_name, "score": result.mean_score}
    columns |= {"score_se": result.score_se, "train_score": result.train_score}
    scores = result.mean_score, result.train_score
    line = curve("training rows", f"held-out {result.score_name}", result.sizes, *scores)
    with placed(None, options["device"], options["dtype"]) as placement:
        where = placement.name, placement.dtype.name
    return Outcome(rows=_rows(columns), headline="score", device=where[0], dtype=where[1], curve=line), None


def _gradient_check(
    model: Any, sample: Sample, *, gradient: Any, device: str | None, init: Any = None, **options: Any
) -> Found:
    with placed(None, device) as placement:
        params = init(jax.random.key(options["seed"])) if callable(init) else init
        report = jaxreg.check_gradient(model, gradient, sample.X, sample.y, params=params, **options)
    kinds = " ".join(dict.fromkeys(finding.kind for finding in report.findings))
    row = {"verdict": report.verdict, "sensitivity": report.sensitivity, "reference": report.reference}
    sizes = {f"{size}_error": getattr(report.error, size, None) for size in ("absolute", "relative")}
    outcome = Outcome(
        rows=[row | sizes | {"findings": kinds or None}],
        headline="sensitivity",
        device=placement.name,
        dtype=options["dtype"] or placement.dtype.name,
        findings=[*map(str, report.findings), *([] if report else report.notes)],
        passed=bool(report),
    )
    return outcome, None


def _rows(columns: dict[str, Any]) -> list[dict[str, Any]]:
    """A single value stands in every row."""
    cells = [np.atleast_1d(column).tolist() for column in np.broadcast_arrays(*columns.values())]
    return [dict(zip(columns, row, strict=True)) for row in zip(*cells, strict=True)]


_KINDS: dict[str, Any] = {
    "sweep": _sweep,
    "train": training.train,
    "tune": _tune,
    "learning_curve": _learning_curve,
    "gradient_check": _gradient_check,
}
