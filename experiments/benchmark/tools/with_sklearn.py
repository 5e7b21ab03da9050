"""scikit-learn, through the quickest of its public routines for each job."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn import linear_model

from experiments.benchmark.problem import FOLDS, Answer, Job, Problem
from experiments.benchmark.tools.folds import cross_validation

TIGHT_ITERATIONS = 100_000  # so that the tolerance, not the count, ends a tightened fit


def prepare(problem: Problem, solver: str, tol: float | None = None) -> Callable[[], Answer]:
    job, X, y, lams = problem.job, problem.X, problem.y, problem.lams
    settings: dict[str, Any] = {} if tol is None else {"tol": tol, "max_iter": TIGHT_ITERATIONS}
    if job.model != "linear":
        settings["solver"] = "saga" if job.ratio else solver  # the one that takes L1 and spares the intercept
    if job.targets > 1:
        return partial(_ridge_for_each_target, problem)
    if job.kind == "sweep":
        paths = {"linear": _elastic_net_path if job.ratio else _ridge_path, "poisson": _poisson_path}
        return cross_validation(problem, partial(paths.get(job.model, _logistic_path), job, settings))

    estimator = _estimator(job, lams, len(y), settings)
    step = partial(estimator.fit, X, y)
    if job.kind == "predict":
        step = partial(getattr(step(), "predict_proba", estimator.predict), X)

    def call() -> Answer:
        step()
        shape = (1, -1) if job.model == "softmax" else (1,)
        w = estimator.coef_.T.reshape(1, X.shape[1], *shape[1:])
        return Answer(
            np.array([getattr(estimator, "alpha_", lams[0])]), w, np.reshape(estimator.intercept_, shape)
        )

    return call


def _estimator(job: Job, lams: np.ndarray, m: int, settings: dict[str, Any]) -> Any:
    if job.kind == "loo":
        return linear_model.RidgeCV(lams)
    if job.model == "poisson":
        return linear_model.PoissonRegressor(alpha=lams[0] / m, **settings)
    if job.model != "linear":
        return linear_model.LogisticRegression(alpha=lams[0], l1_ratio=job.ratio, **settings)
    if job.ratio:
        return linear_model.ElasticNet(lams[0] / m, l1_ratio=job.ratio, **settings)
    return linear_model.Ridge(lams[0])


def _ridge_path(job: Job, settings: dict[str, Any], X: np.ndarray, y: np.ndarray, lams: np.ndarray) -> Any:
    """One copy of y per λ shares one factorization, where RidgeCV(cv=…) would refit for each λ."""
    solver = "cholesky" if min(X.shape) <= 1_500 else "svd"  # a solve for each λ, or one decomposition
    ridge = linear_model.Ridge(lams, solver=solver).fit(X, np.repeat(y[:, None], len(lams), axis=1))
    return ridge.coef_, ridge.intercept_


def _ridge_for_each_target(problem: Problem) -> Answer:
    """As `_ridge_path`, with a copy of each target for each λ, on all cores. It refits only the best."""
    X, Y, lams = problem.X, problem.y, problem.lams
    loss = np.zeros((len(lams), Y.shape[1]))
    for test in (problem.folds == fold for fold in range(FOLDS)):
        ridge = linear_model.Ridge(lams.repeat(Y.shape[1]), solver="svd")
        z = ridge.fit(X[~test], np.tile(Y[~test], len(lams))).predict(X[test])
        loss += np.sum((z.reshape(-1, *loss.shape) - Y[test, None]) ** 2, axis=0)
    ridge = linear_model.Ridge(lams[loss.argmin(axis=0)]).fit(X, Y)
    return Answer(ridge.alpha, ridge.coef_, ridge.intercept_)


def _elastic_net_path(
    job: Job, settings: dict[str, Any], X: np.ndarray, y: np.ndarray, lams: np.ndarray
) -> Any:
    """What ElasticNetCV runs on each fold: the Gram matrix when tall, and no repeated input checks."""
    mean, tall = X.mean(axis=0), len(X) > X.shape[1]
    X, centred = np.subtract(X, mean, order="C" if tall else "F"), y - y.mean()
    gram = {"precompute": X.T @ X, "Xy": X.T @ centred} if tall else {"precompute": False}
    w = linear_model.enet_path(
        X, centred, l1_ratio=job.ratio, alphas=lams / len(y), check_input=False, **gram, **settings
    )[1].T
    return w, y.mean() - w @ mean


def _logistic_path(job: Job, settings: dict[str, Any], X: np.ndarray, y: np.ndarray, lams: np.ndarray) -> Any:
    """LogisticRegressionCV's warm-started path, on one split that trains on every row."""
    split = [(np.arange(len(y)), np.unique(y, return_index=True)[1])]
    search = linear_model.LogisticRegressionCV(
        alphas=lams, cv=split, scoring=lambda *_: 0, refit=False, **settings
    )
    paths = search.fit(X, y).coefs_paths_[0, 0].swapaxes(1, 2)
    paths = paths if job.model == "softmax" else paths[..., 0]
    return paths[:, :-1], paths[:, -1]


def _poisson_path(job: Job, settings: dict[str, Any], X: np.ndarray, y: np.ndarray, lams: np.ndarray) -> Any:
    regressor = linear_model.PoissonRegressor(warm_start=True, **settings)
    w, b = np.empty((len(lams), X.shape[1])), np.empty(len(lams))
    for i, lam in enumerate(lams):
        regressor.alpha = lam / len(y)
        w[i], b[i] = regressor.fit(X, y).coef_, regressor.intercept_
    return w, b
