import numpy as np
import pytest

from experiments.benchmark import oracle
from experiments.benchmark.cases import CASES
from experiments.benchmark.group_oracle import GroupOracle
from experiments.benchmark.oracle import Oracle
from experiments.stress.central_path import CentralPath, Term


@pytest.mark.parametrize(
    ("model", "ratio", "lam", "X", "y", "expected"),
    [
        ("linear", 0, 1, 1.7e9 + np.arange(6), [1, 3, 5, 7, 9, 11], [35 / 18.5]),
        ("logistic", 0, 1e-8, [1, 2, 3, 4], [0, 0, 1, 1], [30.0365321]),
        ("poisson", 0, 1, [100, 500, 1000, 2000, 3000, 4000], [0, 12, 30, 70, 160, 400], [9.60938119e-4]),
        ("linear", 1, 0.4, [[1, 2], [1, 0], [-1, 0], [-1, -2]], [1, -1, 1, -1], [-0.7, 0.8]),
        ("gamma", 0, 0, [0, 0, 1, 1], [1, 3, 2, 10], [np.log(3)]),  # the ratio of the means
        ("tweedie", 0, 0, [0, 0, 1, 1], [0, 4, 2, 10], [np.log(3)]),
        ("huber", 0, 1, [-1, -1, 1, 1], [-50, -50, 50, 50], [4]),  # every slope is δ, so λ w = 4 δ
    ],
)
def test_known_answers(model, ratio, lam, X, y, expected):
    w, _ = Oracle(np.reshape(X, (len(y), -1)), y, model, ratio).minimizer(lam)
    np.testing.assert_allclose(w, expected, rtol=1e-8)


def test_the_error_is_relative_and_does_not_lean_on_the_start():
    problem = CASES["lasso-wide"].problem(100)
    data, lam = (problem.X, problem.y, "linear", 1.0), problem.lams[-1]
    w, b = Oracle(*data).minimizer(lam)
    assert 0 < np.count_nonzero(w) < len(problem.y)
    assert Oracle(*data).error(lam, w, b) < 1e-11
    assert Oracle(*data).error(lam, 1.001 * w, b) == pytest.approx(1e-3)
    assert Oracle(*data).error(lam, w, b + 1) > 0.1
    assert Oracle(*data).error(lam, w * np.nan, b) == np.inf


@pytest.mark.parametrize("model", ["linear", "logistic"])
def test_groups_and_differences_agree_with_exact_arithmetic(model):
    rng, eye = np.random.default_rng(0), np.eye(12)
    X = rng.normal(size=(10, 12)) + rng.normal(size=(10, 1))
    y, free = 1.0 * (X[:, 0] > X[:, 11]), np.outer([-np.inf, np.inf], np.ones(12))
    groups = [Term("norm", np.sqrt(len(rows)), rows) for rows in np.split(eye, [5, 10])]
    for fast, terms in (
        (GroupOracle(X, y, model, 1.0), groups),
        (Oracle(X, y, model, differences=True), [Term("square", 1, np.diff(eye, axis=0))]),
    ):
        assert CentralPath(model, X, y, np.ones(10), terms, free).error(0.5, *fast.minimizer(0.5)) < 1e-10


def test_conjugate_gradients_agree_with_the_hessian(monkeypatch):
    problem = CASES["probe"].problem(25)
    answer = Oracle(problem.X, problem.y, "softmax").minimizer(1.0)
    monkeypatch.setattr(oracle, "LARGEST_HESSIAN", 0)
    assert np.allclose(
        Oracle(problem.X, problem.y, "softmax").minimizer(1.0)[0], answer[0], rtol=0, atol=1e-9
    )
