"""jaxreg's Python interface, at its defaults."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp

import jaxreg
from experiments.benchmark.problem import HUBER_DELTA, TWEEDIE_POWER, Answer, Problem, group_labels


def users_logistic_loss(z: jax.Array, y: jax.Array) -> jax.Array:
    return jnp.logaddexp(0, z) - y * z


def users_smoothness(w: jax.Array) -> jax.Array:
    return jnp.sum(jnp.diff(w) ** 2) / 2


def model_for(problem: Problem) -> jaxreg.Model:
    job = problem.job
    if job.grouped:
        penalty = jaxreg.group_lasso(group_labels(problem.X.shape[1]))
    else:
        penalty = jaxreg.Penalty(users_smoothness) if job.differences else jaxreg.elastic_net(job.ratio)
    if job.user_loss:
        return jaxreg.Model(users_logistic_loss, penalty)
    parameters = {"huber": [HUBER_DELTA], "tweedie": [TWEEDIE_POWER]}.get(job.model, [])
    return getattr(jaxreg, job.model)(*parameters, penalty)


def prepare(problem: Problem) -> Callable[[], Answer]:
    job, X, lams = problem.job, problem.X, problem.lams
    # Naming a job imports it, which keeps imports out of the first call's time.
    run = partial(jaxreg.sweep if job.sweeps else jaxreg.fit, model_for(problem), X, problem.y)

    def sweep() -> Answer:
        cv = "loo" if job.kind == "loo" else problem.folds
        result = run(
            lams, cv=cv, standardize=job.standardize, per_target=job.targets > 1, fold_lam=job.fold_lam
        )
        if job.targets > 1:
            return Answer.of(result.best_lam, *result.best.params)
        return Answer(lams, *result.params, result.mean_score)

    if job.sweeps:
        return sweep
    fit = partial(run, lams[0], standardize=job.standardize)
    fitted = fit() if job.kind == "predict" else None

    def call() -> Answer:
        if fitted is not None:
            fitted.predict(X)
        return Answer.of(lams[0], *(fitted or fit()).params)

    return call
