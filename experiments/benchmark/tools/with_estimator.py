"""jaxreg's scikit-learn estimators."""

from collections.abc import Callable
from functools import partial

from experiments.benchmark.problem import Answer, Problem
from experiments.benchmark.tools.with_jaxreg import model_for
from jaxreg.estimators import Classifier, Regressor


def prepare(problem: Problem) -> Callable[[], Answer]:
    job, model = problem.job, model_for(problem)
    estimator = Classifier() if model.classifies else Regressor(per_target=job.targets > 1)
    estimator.set_params(model=model, standardize=job.standardize)
    if job.sweeps:
        estimator.set_params(lams=problem.lams, cv=problem.folds, fold_lam=job.fold_lam)
    else:
        estimator.set_params(lam=problem.lams[0])
    step = partial(estimator.fit, problem.X, problem.y)
    if job.kind == "predict":
        step = partial(getattr(step(), "predict_proba", estimator.predict), problem.X)

    def call() -> Answer:
        step()
        return Answer.of(estimator.lam_, *estimator.fit_.params)

    return call
