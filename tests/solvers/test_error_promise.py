"""The true error is at most max(10 · solver_error, tol): on random problems, and in every fold."""

import numpy as np
import pytest

import jaxreg
from experiments.benchmark.oracle import Oracle
from experiments.stress.problems import MODELS, draw
from experiments.stress.verdicts import verdict
from jaxreg.inputs.folds import read_folds
from jaxreg.jobs.cells import Cells
from jaxreg.jobs.task import open_task
from jaxreg.solvers.iterative import strategy


@pytest.mark.parametrize("model", MODELS)
def test_random_problems_against_exact_arithmetic(model):
    outcomes = {seed: verdict(draw(seed, (model,))) for seed in range(60 if model == "linear" else 16)}
    assert {seed: o for seed, o in outcomes.items() if o[0] not in ("solved", "refused")} == {}


def test_huber_far_into_its_linear_part():
    """A row that is about to leave the quadratic part makes the Newton step look short."""
    assert verdict(draw(436, ratios=(0,)))[0] == "solved"


def test_duplicates_beside_nearly_dependent_columns_of_other_sizes():
    assert verdict(draw(2195))[0] == "solved"


def test_faint_dependence_is_kept_in_columns_with_large_offsets():
    assert verdict(draw(1287))[0] == "solved"


def rows(name, m, n, seed=0):
    """Correlated columns, one that is rare, and two that differ only in a few rows."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(m, n)) + rng.normal(size=(m, 1))
    X[:, 0], X[3:, 1] = np.arange(m) % (m // 4) == 1, X[3:, 2]
    z = X @ rng.normal(size=(n, 4)) * (3 / np.sqrt(n))
    y = {
        "linear": z[:, 0] + rng.normal(size=m),
        "huber": z[:, 0] + rng.standard_t(2, m),
        "logistic": z[:, 0] + rng.logistic(size=m) > 0,
        "poisson": rng.poisson(np.exp(z[:, 0] / 4)),
        "softmax": (z + rng.gumbel(size=z.shape)).argmax(axis=1),
    }[name]
    return X, y * 1.0


def assert_every_fold_is_right(name, X, y, lams, standardize):
    model, worst = jaxreg.huber(1.0) if name == "huber" else getattr(jaxreg, name)(), []
    with open_task(model, X, y, None, None, standardize, None, None, None, None) as task:
        folds, cells, answers = read_folds(4, task.data), Cells.unsolved(task, lams, 4), {}

        def keep(answer):
            w, b = answer.piece.params(answer.index)
            answers.update(
                {(at, answer.fold): (w[i].T, b[i] + answer.shift) for i, at in enumerate(answer.at)}
            )

        cells.solve(folds, np.ones(4), keep, lambda done: None)
    assert (cells.error <= 1e-6).all()
    for fold, (train, _) in enumerate(folds):
        oracle = Oracle(X[train], y[train], name, standardize=standardize)
        for at in range(len(lams) - 1 - fold, 0, -11):
            worst.append(oracle.error(lams[at], *answers[at, fold]) / max(10 * cells.error[at, fold], 1e-6))
    assert max(worst) <= 1


@pytest.mark.parametrize("name", MODELS)
def test_every_fold_of_a_tall_sweep(name):
    assert_every_fold_is_right(name, *rows(name, 2000, 39), np.geomspace(1e4, 1e-3, 60), standardize=False)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("name", ["linear", "logistic"])
def test_every_fold_of_a_wide_sweep(name, standardize):
    X, y = rows(name, 52, 300)
    assert_every_fold_is_right(
        name, X * np.geomspace(0.1, 100, 300), y, np.geomspace(1e4, 1e-2, 50), standardize
    )


def test_every_fold_where_the_hessian_is_never_formed(monkeypatch):
    monkeypatch.setattr(strategy, "LARGEST_FORMED", 0)
    assert_every_fold_is_right(
        "softmax", *rows("softmax", 400, 15), np.geomspace(1e3, 0.1, 30), standardize=True
    )
