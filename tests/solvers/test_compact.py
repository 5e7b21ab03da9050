"""The compiled walk: it finishes ordinary problems alone, and hands over what it cannot vouch for."""

import jax
import numpy as np
import pytest

import jaxreg
from experiments.benchmark.oracle import Oracle
from experiments.stress.exact import Exact
from jaxreg.solvers import routes
from jaxreg.solvers.compact import prediction


@pytest.fixture
def handed_over(monkeypatch):
    """The λ of each problem that reaches the general solvers."""
    seen, general = [], routes._general
    monkeypatch.setattr(routes, "_general", lambda problem: seen.append(problem.lams) or general(problem))
    return seen


def rows(name, m=240):
    """A full set of one-hot columns and an even number of classes: with L1, both give exact ties."""
    rng = np.random.default_rng(0)
    X = np.c_[np.eye(4)[rng.integers(0, 4, m)], rng.standard_t(3, (m, 3)) + rng.normal(size=(m, 1))]
    z = X @ rng.normal(size=(7, 4)) / 2
    y = {
        "logistic": z[:, 0] + rng.logistic(size=m) > 0,
        "poisson": rng.poisson(np.exp(np.tanh(z[:, 0]))),
        "softmax": (z + rng.gumbel(size=z.shape)).argmax(axis=1),
    }
    return X, 1.0 * y.get(name, z[:, 0] + rng.standard_t(2, m))


def model(name, ratio, delta=1.0):
    return getattr(jaxreg, name)(*[delta] * (name == "huber"), jaxreg.elastic_net(ratio))


@pytest.mark.parametrize("ratio", [0.5, 1])
@pytest.mark.parametrize("name", ["linear", "logistic", "poisson", "huber", "softmax"])
def test_it_finishes_a_sweep_with_ties_alone(name, ratio, handed_over):
    X, y = rows(name)
    sweep = jaxreg.sweep(model(name, ratio), X, y)
    assert not handed_over
    assert sweep.converged.all()
    exact = Exact(name, X, y, np.ones(len(y)), penalty=np.ones(7), ratio=ratio)
    error = exact.error(sweep.lams[60], *sweep.at(sweep.lams[60]).params)
    assert error <= 1e-6 or (ratio == 1 and exact.excess <= 1e-12 * exact.scale)


@pytest.mark.parametrize(("name", "ratio"), [("linear", 0.5), ("logistic", 1), ("softmax", 1)])
def test_it_finishes_a_wide_sweep_on_working_sets(name, ratio, handed_over):
    X, y = rows(name, 40)
    X = np.c_[np.random.default_rng(1).normal(size=(40, 900)) * np.geomspace(0.1, 10, 900), X[:, 4:]]
    sweep = jaxreg.sweep(model(name, ratio), X, y, cv=3, standardize=True)
    assert not handed_over
    oracle = Oracle(X, y, name, ratio, standardize=True)
    for i in range(5, 100, 13):
        assert oracle.error(sweep.lams[i], sweep.params.w[i], sweep.params.b[i]) <= 1e-6
    cold = jaxreg.fit(model(name, ratio), X, y, sweep.lams[99], standardize=True)
    np.testing.assert_allclose(cold.predict(X), sweep.at(sweep.lams[99]).predict(X), atol=1e-4)


def test_one_positive_lam_beside_zero_is_routed_as_one_lam(handed_over):
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(20, 500)), rng.normal(size=(20, 2))
    jaxreg.sweep(model("linear", 1), X, Y, [1, 0], cv=None)
    assert [lams.tolist() for lams in handed_over] == [[[1, 0]]]


def test_the_end_of_a_path_goes_to_the_general_solvers(handed_over):
    X, y = rows("logistic")
    lams = np.r_[np.geomspace(10, 1e-12, 27), 0]
    sweep = jaxreg.sweep(jaxreg.logistic(), X, y, lams, cv=None)
    (left,) = handed_over
    assert 1 < left.shape[1] < 20
    assert sweep.converged.all()
    oracle = Oracle(X, y, "logistic", standardize=False)
    assert oracle.error(lams[10], *sweep.at(lams[10]).params) <= 1e-6
    np.testing.assert_allclose(sweep.params.w[-2], sweep.params.w[-1], atol=1e-5)


@pytest.mark.parametrize("delta", [1e-5, 1e-8])
def test_a_step_that_is_short_because_huber_is_nearly_all_linear_ends_nothing(delta):
    X, y = rows("huber", 40)
    X, lam = X[:, 4:], delta / 10
    fit = jaxreg.fit(model("huber", 0, delta), X, y, lam)
    assert Exact("huber", X, y, np.ones(40), penalty=np.ones(3), delta=delta).error(lam, *fit.params) <= 1e-6


@np.errstate(all="ignore")
def test_a_prediction_is_exact_for_a_polynomial_on_an_uneven_grid():
    t = -np.cumsum(np.random.default_rng(0).uniform(0.05, 0.1, 12))
    path = np.c_[2 + t + t**2 / 3, t**3 / 50]
    with jax.enable_x64(True):
        change = prediction.change(prediction.term_weights(np.exp(t))[-1], path[-9:-1], np.ones(1))
        np.testing.assert_allclose(change, path[-1] - path[-2], atol=1e-4)
    terms = prediction.term_weights(np.exp(t))[-1]
    np.testing.assert_allclose(terms.sum(axis=0) @ path[-9:-1], path[-1] - path[-2], atol=1e-12)


def test_row_counts_penalties_and_grids_share_one_program(caplog):
    jaxreg.sweep(model("poisson", 1), *rows("poisson"))
    with jax.log_compiles():
        for m, ratio in [(31, 0.5), (700, 0), (5000, 1)]:
            jaxreg.fit(model("poisson", ratio), *rows("poisson", m))
    assert "Compiling" not in caplog.text
