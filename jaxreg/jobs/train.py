"""Gradient descent on any cost, for every combination of its settings at once."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
import optax

from jaxreg.design.placement import placed
from jaxreg.errors import InputError, warn
from jaxreg.inputs.arrays import read_count, read_nonnegative
from jaxreg.inputs.folds import Folds, mean_and_error
from jaxreg.inputs.own_penalty import examined
from jaxreg.inputs.snapshot import snapshot
from jaxreg.jobs.train_rows import read_rows, require_function, split, validation_rows
from jaxreg.jobs.train_scores import read_held_out
from jaxreg.model import Model
from jaxreg.results.run import Run
from jaxreg.training.driver import Descent, descend
from jaxreg.training.entries import HeldOut
from jaxreg.training.grid import read_decay_mask, read_grid, read_rule
from jaxreg.training.outcome import judge
from jaxreg.training.proximal import regularizer_of, without_slopes
from jaxreg.training.starts import cost_at_zero, read_starts
from jaxreg.training.tasks import Plan

MOST_STEPS = 2**31 - 2  # optax counts steps in 32 bits


def train(
    model: Model | Callable[..., Any],
    X: Any,
    y: Any,
    lam: Any = 1.0,
    *,
    optimizer: Any = optax.sgd,
    learning_rate: Any = None,
    decay: Any = 0.0,
    decay_mask: Any = None,
    steps: int = 1000,
    init: Any = None,
    batch_size: int | None = None,
    record_every: int = 1,
    tol: float | None = None,
    validation: Any = None,
    cv: Any = None,
    groups: Any = None,
    score: Any = "loss",
    predict: Callable[[Any, Any], Any] | None = None,
    patience: int | None = None,
    gradient: Callable[..., Any] | None = None,
    seed: Any = 0,
    weights: Any = None,
    offset: Any = None,
    record_params: bool = False,
    dtype: Any = None,
    device: Any = None,
    mesh: Any = None,
) -> Run:
    """Descend J with an optax optimizer, and record the cost on the way.

    A sequence for `lam`, `decay`, `learning_rate` or `seed` adds a leading axis to every result, in that
    order, and all combinations train in one compiled loop. A run that diverges gives a warning.

    Args:
        model: a `Model`, or any pure function `(params, X, y, lam) -> J` over any pytree. One that takes
            `key=` gets a fresh random key at each step.
        lam: a number, or a schedule: a function of the step.
        optimizer: an optax factory that takes the learning rate, or a ready optax transformation.
        learning_rate: a number or a schedule. None takes a rate that cannot diverge, where one is known.
        decay: decoupled weight decay, w ← w − α·decay·w. It spares the intercepts.
        decay_mask: True or False for each leaf or branch of the parameters, or a function of them that
            gives this. It says which decay, in place of the rule for intercepts.
        init: the first parameters, or a function that makes them from a random key. Zeros for a `Model`.
            From an earlier `Run` over a grid of this shape, or its `params`, each run goes on from its own.
        batch_size: rows in each shuffled minibatch. None is all rows.
        record_every: steps between two records of J on all rows.
        tol: stop when the gradient's norm has fallen to this fraction of the first.
        validation: `(X, y)`, `(X, y, weights)` or `(X, y, weights, offset)`, whose cost is recorded without
            the penalty.
        cv: folds, as for `sweep`, with any `groups`. Every setting trains on each of them, and on all rows.
        score: as for `sweep`, on the rows that `cv` or `validation` holds out.
        predict: `(params, X) -> prediction`, which a plain function needs for any score but "loss".
        patience: stop after this many records without a better score, and keep the best parameters.
        gradient: a hand-derived `(params, X, y, lam) -> ∂J/∂params`, in JAX or NumPy, in place of autodiff.
        seed: sets the order of the minibatches, and the random keys. The first one deals the folds.
        weights: one for each row. A plain function or a `gradient` gets them as `weights=`.
        offset: a known part of each row's z, for a `Model`. A `gradient` gets it as `offset=`.
        record_params: also record the parameters, as `Run.path`.
    """
    steps, record_every = _read_steps(steps, "steps", 0), _read_steps(record_every, "record_every", 1)
    batch_size = None if batch_size is None else read_count(batch_size, "batch_size")
    if patience is not None and read_count(patience, "patience") and cv is None and validation is None:
        raise InputError("patience needs held-out rows to watch. Give cv or validation.")
    rule = read_rule(optimizer, learning_rate, lam)
    grid = read_grid(rule, lam, decay, learning_rate, seed, steps, dtype)
    data, folds = split(read_rows(model, X, y, weights, offset), cv, groups, int(grid.seeds[0]))
    validation = validation_rows(model, validation, data, cv)
    if gradient is not None:
        require_function(gradient, "gradient", weights, offset)

    with placed(X, device, dtype, mesh) as placement:
        if placement.is_shared:  # each process would cut the loop into stretches by its own clock
            raise InputError("train runs in one process. Give a mesh of this process's devices only.")
        regularizer = None
        if isinstance(model, Model):
            n, outputs = data.X.shape[1], model.output_shape(data.y)
            model = snapshot(model, outputs, data.y.shape[1:], placement.dtype)
            model = examined(
                model, (n, *outputs), placement.dtype, matrices=learning_rate is None and rule.plain
            )
            model, regularizer = without_slopes(model), regularizer_of(model, n, outputs)
        if gradient is not None and regularizer is not None and regularizer.own is not None:
            raise InputError(
                "train cannot tell which slope your gradient takes on a kink of your penalty, and the prox "
                "must replace that part. Leave out gradient."
            )
        starts = read_starts(model, data, init, grid, placement)
        plan = Plan(
            model=model,
            regularizer=regularizer,
            gradient=gradient,
            data=data,
            placement=placement,
            rule=replace(rule, decays=read_decay_mask(decay_mask, starts)),
            grid=grid,
            starts=starts,
            steps=steps,
            record_every=record_every,
            batch_size=batch_size,
            tol=None if tol is None else _read_tol(tol),
            # A given start may have a cost near 0, beside which any rise would look large.
            least_scale=placement.eps if init is None else cost_at_zero(model, data, placement),
        )
        first = jax.tree.map(lambda leaf: leaf[0, :1], starts)
        held_out = read_held_out(model, data, placement, first, folds, validation, score, predict)
        descent = descend(plan, folds, validation, held_out, patience, bool(record_params))
        status, message = _verdicts(plan, folds, descent, patient=patience is not None)
    run = _wrap(plan, descent, status, message)
    _warn_of_divergence(run)
    if held_out is None:
        return run
    return replace(run, **_scores(plan, held_out, descent.kept.scores, status))


def _verdicts(plan: Plan, folds: Folds, descent: Descent, patient: bool) -> tuple[np.ndarray, np.ndarray]:
    """The status and message of each run on all rows. It has diverged if it did so on any fold."""
    (main, *others), by_hand = descent.endings, plan.gradient is not None
    verdict = partial(judge, least_scale=plan.least_scale, lam_rises=plan.grid.lam_rises, by_hand=by_hand)
    kept = descent.kept.step if patient else None
    status, message = verdict(main, curvature=partial(plan.curvature, plan.all_rows), kept=kept)
    for fold, ending in enumerate(others):
        ended, how = verdict(ending, curvature=partial(plan.curvature, folds[fold][0]), fold=fold)
        failed = (ended == "diverged") & (status != "diverged")
        status, message = np.where(failed, ended, status), np.where(failed, how, message)
    return status, message


def _wrap(plan: Plan, descent: Descent, status: np.ndarray, message: np.ndarray) -> Run:
    grid, kept = plan.grid, descent.kept
    over_time = jax.tree.map(partial(grid.arrange, time=True), descent.history)
    rates = descent.rates if np.isnan(grid.settings.rate).all() else grid.settings.rate
    return Run(
        params=jax.tree.map(grid.arrange, kept.params),
        cost=over_time.cost,
        validation_cost=over_time.validation_cost,
        path=over_time.params,
        recorded_steps=np.arange(0, plan.steps + 1, plan.record_every),
        final_cost=grid.per_run(kept.cost),
        final_validation_cost=jax.tree.map(grid.per_run, kept.validation_cost),
        steps=grid.per_run(kept.step),
        status=grid.per_run(status),
        message=grid.per_run(message),
        lam=grid.per_run(kept.lam if plan.rule.lam_schedules else grid.settings.lam),
        decay=grid.per_run(grid.settings.decay),
        learning_rate=grid.per_run(np.nan if plan.rule.schedules else rates),
        seed=grid.per_run(grid.seeds[:, None]),
        axes=tuple(grid.axes),
        feature_names=plan.data.feature_names,
        classes=plan.data.classes,
        device=plan.placement.name,
        dtype=plan.placement.dtype.name,
    )


def _scores(plan: Plan, held_out: HeldOut, scores: np.ndarray, status: np.ndarray) -> dict[str, Any]:
    """Those fields of `Run`, from `scores` of shape (seeds, settings, folds)."""
    scores = np.where(status[..., None] == "diverged", np.nan, scores.astype(float))
    with np.errstate(invalid="ignore"):
        mean, error = mean_and_error(scores.reshape(status.size, -1, 1), held_out.weights, held_out.repeats)
    return {
        "score_name": held_out.name,
        "maximize": held_out.maximize,
        "scores": plan.grid.arrange(scores),
        "mean_score": plan.grid.per_run(mean.reshape(status.shape)),
        "score_se": plan.grid.per_run(error.reshape(status.shape)),
    }


def _read_steps(value: Any, what: str, least: int) -> int:
    if read_count(value, what, least) > MOST_STEPS:
        raise InputError(f"{what} is {value:,}. Give at most {MOST_STEPS:,}.")
    return int(value)


def _read_tol(tol: Any) -> np.ndarray:
    value = read_nonnegative(tol, "tol")
    if value.ndim:
        raise InputError(f"tol has shape {value.shape}. Give one number.")
    return value


def _warn_of_divergence(run: Run) -> None:
    diverged = np.flatnonzero(run.status == "diverged")
    if len(diverged) and not run.axes:
        warn(f"training {run.message}")
    elif len(diverged):
        first = diverged[0]
        which = ", ".join(f"{name}={getattr(run, name).flat[first]:g}" for name in run.axes)
        warn(
            f"{len(diverged)} of {run.status.size} runs diverged. "
            f"The one with {which} {run.message.flat[first]}"
        )
