from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy.optimize import lsq_linear

from experiments.stress.central_path import CentralPath, Term
from experiments.stress.exact import Exact
from experiments.stress.existence import has_minimizer
from experiments.stress.penalties import OWN, PENALTIES, draw_regularizer
from experiments.stress.problems import MODELS, MORE_MODELS, Problem, draw, draw_penalized
from experiments.stress.verdicts import judge, oracle

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(12, 4)), RNG.normal(size=(12, 2))
ORTHONORMAL, ONES, EYE = np.linalg.qr(X - X.mean(axis=0))[0], np.ones(12), np.eye(4)
FREE = np.outer([-np.inf, np.inf], np.ones(4))


def test_on_orthonormal_columns_a_group_shrinks_as_a_block():
    terms = [Term("norm", 0.5, EYE[:2], joint=True), Term("norm", 50, EYE[2:], joint=True)]
    w, b = CentralPath("linear", ORTHONORMAL, Y, ONES, terms, FREE).minimizer(1.0)
    least = ORTHONORMAL.T @ Y
    assert w[:2] == pytest.approx(least[:2] * (1 - 0.5 / np.linalg.norm(least[:2])), abs=1e-14)
    assert np.abs(w[2:]).max() < 1e-50 and b == pytest.approx(Y.mean(axis=0))


def test_bounds_agree_with_scipy():
    limits = np.array([[0, 0.5, -np.inf, -0.01], [np.inf, 1, np.inf, 0.01]])
    exact = CentralPath("linear", X, Y[:, 0], ONES, [Term("square", 1, EYE)], limits, intercept=False)
    expected = lsq_linear(np.r_[X, 2 * EYE], np.r_[Y[:, 0], np.zeros(4)], limits, method="bvls").x
    assert exact.error(4.0, expected, 0.0) < 1e-13


@pytest.mark.parametrize("seed", [0, 9, 12])
def test_the_two_oracles_agree_on_the_lasso(seed):
    problem = draw(seed, MODELS + MORE_MODELS, (1,), offset=0.5, widths=(3, 3))
    data, options = (problem.model, problem.X, problem.y, problem.weights), dict(problem.options)
    terms = [Term("norm", p, row[None]) for p, row in zip(options.pop("penalty"), np.eye(3), strict=True)]
    del options["ratio"]
    w, b = CentralPath(*data, terms, FREE[:, :3], **options).minimizer(0.5)
    assert Exact(*data, **problem.options).error(0.5, np.where(np.abs(w) < 1e-40, 0, w), b) < 1e-8


def test_the_error_is_the_distance_to_the_nearest_of_tied_minimizers():
    twins, terms = X[:, [0, 0]], [Term("norm", 1, row[None]) for row in np.eye(2)]
    exact = CentralPath("linear", twins, 3 * X[:, 0], ONES, terms, FREE[:, :2], intercept=False)
    total = 3 - 1 / (X[:, 0] @ X[:, 0])
    assert exact.error(1.0, total * np.array([0.2, 0.8]), 0.0) < 1e-14
    assert exact.error(1.0, total * np.array([-0.1, 1.1]), 0.0) == pytest.approx(0.1 * np.sqrt(2))


@pytest.mark.parametrize("name", PENALTIES)
def test_the_oracle_and_jaxreg_are_given_the_same_penalty(name):
    regularizer = draw_regularizer(name, np.random.default_rng(1), np.ones(4))
    w = np.clip(X[:2], *regularizer.limits).T
    exact = CentralPath("linear", ORTHONORMAL, Y, ONES, regularizer.terms, regularizer.limits)
    with jax.enable_x64(True):
        expected = float(regularizer.penalty(w))
    assert float(exact.penalty(w)) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("name", [name for name, penalty in OWN.items() if not penalty.is_smooth])
def test_on_orthonormal_columns_the_minimizer_is_the_prox(name):
    regularizer = draw_regularizer(name, RNG, np.ones(4))
    with jax.enable_x64(True):
        expected = np.asarray(regularizer.penalty.terms[0].prox(ORTHONORMAL.T @ Y, 0.4))
    exact = CentralPath("linear", ORTHONORMAL, Y, ONES, regularizer.terms, FREE)
    assert exact.error(0.4, expected, Y.mean(axis=0)) < 1e-13


def test_an_answer_that_is_off_or_out_of_bounds_is_wrong():
    problem = draw_penalized(1, "inf-group", ("linear",))
    w, b = oracle(problem).minimizer(problem.lam)
    assert judge(problem, w, b, 1e-9)[0] == "solved"
    assert judge(problem, 1.0001 * w, b, 1e-9)[0] == "wrong"
    assert "outside" in judge(problem, w + 1e-300, b, 1e-9)[1]


def test_separated_classes_have_a_minimizer_only_if_something_stops_the_weights():
    options = {"standardize": False, "intercept": True}
    problem = Problem("logistic", X, 1.0 * (X.sum(axis=1) > 0), ONES, 1.0, options, X, False)
    differences = draw_regularizer("own-first-differences", RNG, np.ones(4))
    assert not has_minimizer(replace(problem, regularizer=differences))
    assert has_minimizer(replace(problem, regularizer=draw_regularizer("own-l1", RNG, np.ones(4))))
    for side, exists in ((0, False), (1, True)):
        limits = FREE.copy()
        limits[side] = 0
        assert (
            has_minimizer(replace(problem, lam=0, regularizer=replace(differences, limits=limits))) == exists
        )
