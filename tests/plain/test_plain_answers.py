"""`fit` and `sweep` of a plain function, against answers found in other ways."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit
from statsmodels.discrete.discrete_model import Logit
from statsmodels.duration.hazard_regression import PHReg

import jaxreg

LAMS = np.r_[np.logspace(3, -2, 23), 0]


def chance(params, X):
    return jax.nn.sigmoid(X @ params["w"] + params["b"])


@pytest.mark.parametrize(("score", "fold_lam"), [("loss", "same"), ("auc", "per_row")])
def test_logistic_by_hand_is_the_built_in(by_hand, score, fold_lam):
    X, y, lams = by_hand.X, by_hand.y, np.random.default_rng(0).permutation(LAMS)
    options = {"cv": 3, "score": score, "fold_lam": fold_lam}
    ours = jaxreg.sweep(by_hand.cost, X, y, lams, init=by_hand.init, predict=chance, **options)
    theirs = jaxreg.sweep(jaxreg.logistic(), X, y, lams, tol=1e-10, **options)
    for name in ("scores", "mean_score", "score_se", "train_score", "best_lam", "one_se_lam"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-4)
    exact = np.column_stack(theirs.params)
    distance = np.linalg.norm(np.c_[ours.params["w"], ours.params["b"]] - exact, axis=1)
    error = distance / np.linalg.norm(exact, axis=1)
    assert ours.solver_error.shape == (24, 4) and ours.solver_error.max() <= 1e-6
    np.testing.assert_allclose(ours.solver_error[:, -1], error, rtol=0.2, atol=1e-9)
    np.testing.assert_allclose(ours.best.predict(X), theirs.best.predict(X), atol=1e-5)


def test_validation_rows_are_scored_at_lam_0(by_hand):
    X, y = by_hand.X, by_hand.y
    found = jaxreg.sweep(by_hand.cost, X[:41], y[:41], LAMS, init=by_hand.init, validation=(X[41:], y[41:]))
    p = expit(found.params["w"] @ X[41:].T + found.params["b"][:, None])
    np.testing.assert_allclose(found.mean_score, -np.log(np.where(y[41:], p, 1 - p)).mean(axis=1))


def test_more_folds_compile_nothing_more(by_hand, caplog):
    """The folds have 40 or 41 training rows."""
    jaxreg.sweep(by_hand.cost, by_hand.X, by_hand.y, LAMS, init=by_hand.init, cv=3)
    orders = [np.random.default_rng(i).permutation(61) for i in range(8)]
    pairs = [np.split(order, [40 + i % 2]) for i, order in enumerate(orders)]
    with jax.log_compiles():
        jaxreg.sweep(
            lambda *given: by_hand.cost(*given), by_hand.X, by_hand.y, LAMS, init=by_hand.init, cv=pairs
        )
    assert not [record for record in caplog.records if "XLA compilation" in record.getMessage()]


def cox(w, X, y, lam):
    z, time, event = X @ w, y[:, 0], y[:, 1]
    at_risk = jax.nn.logsumexp(jnp.where(time >= time[:, None], z, -jnp.inf), axis=1)
    return (event @ (at_risk - z) + lam * (w @ w) / 2) / len(X)


def test_cox_gets_only_its_own_rows():
    random = np.random.default_rng(0)
    X = random.normal(size=(60, 5))
    y = np.c_[random.exponential(np.exp(-X @ [1, -0.5, 0, 0, 0.3])), random.random(60) < 0.8]
    groups = np.arange(60) % 2
    found = jaxreg.sweep(cox, X, y, LAMS, init=np.zeros(5), cv=2, groups=groups)
    whole, *halves = (PHReg(y[at, 0], X[at], y[at, 1]) for at in (groups >= 0, groups == 0, groups == 1))
    np.testing.assert_allclose(found.params[-1], whole.fit().params, atol=1e-5)
    for lam, w in zip(LAMS, found.params, strict=True):
        step = np.linalg.solve(lam * np.eye(5) - whole.hessian(w), whole.score(w) - lam * w)
        assert np.linalg.norm(step) <= 1e-6 * np.linalg.norm(w)
    held_out = [-test.loglike(train.fit().params) / 30 for train, test in (halves, halves[::-1])]
    np.testing.assert_allclose(np.sort(found.scores[-1]), np.sort(held_out), rtol=1e-5)


def network(params, X, y, lam):
    (W, c), v = params
    return (jnp.sum((jnp.tanh(X @ W + c) @ v - y) ** 2) + lam * (jnp.sum(W**2) + v @ v)) / (2 * len(X))


def network_derivatives(theta, X, y, lam, units):
    """The gradient by hand, in NumPy. Complex steps give its derivative."""
    W, c, v = theta[: -2 * units].reshape(-1, units), theta[-2 * units : -units], theta[-units:]
    hidden = np.tanh(X @ W + c)
    back = np.outer(hidden @ v - y, v) * (1 - hidden**2)
    return np.r_[(X.T @ back + lam * W).ravel(), back.sum(axis=0), (hidden @ v - y) @ hidden + lam * v] / len(
        X
    )


@pytest.mark.parametrize(
    ("features", "units", "shares"),
    [(2, 3, np.geomspace(4, 0.01, 12)), (340, 3, np.array([1.1, 0.9]))],
    ids=["with a Hessian", "too many parameters for one"],
)
def test_a_network_leaves_zero_once_it_is_a_saddle(features, units, shares):
    """Zero is a saddle below λ = ‖Xᵀy‖. The biases have no penalty, so a dead unit's is a flat direction."""
    X = np.random.default_rng(0).normal(size=(30, features))
    X -= X.mean(axis=0)
    y = np.sin(2 * X[:, 0]) + X[:, 1]
    y -= y.mean()
    lams = shares * np.linalg.norm(X.T @ y)
    init = (np.zeros((features, units)), np.zeros(units)), np.zeros(units)
    found = jaxreg.sweep(network, X, y, lams, init=init, cv=None)
    assert found.solver_error.max() <= 1e-6
    for share, lam in zip(shares, lams, strict=True):
        fit = found.at(lam)
        assert jax.tree.structure(fit.params) == jax.tree.structure(init)
        theta = np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(fit.params)])
        assert (np.linalg.norm(fit.params[1]) < 1e-9) == (share > 1)
        assert np.abs(network_derivatives(theta, X, y, lam, units)).max() < 1e-5
        steps = theta + 1e-20j * np.eye(len(theta))
        hessian = [network_derivatives(step, X, y, lam, units).imag * 1e20 for step in steps]
        assert np.linalg.eigvalsh(hessian)[0] > -1e-6


def test_a_saddle_with_no_curvature_is_left_too(by_hand):
    def product(w, X, y, lam):
        return (w[0] * w[1] * w[2] - 1) ** 2 + jnp.sum((w[3:] - 1) ** 2)

    assert jaxreg.fit(product, by_hand.X, by_hand.y, init=np.zeros(5)).cost < 1e-10


def test_tied_minimizers_give_one_of_them(by_hand):
    X = by_hand.X[:, [0, 0, 1, 3]]
    ours = jaxreg.fit(by_hand.cost, X, by_hand.y, 0, init=by_hand.init, predict=chance)
    theirs = Logit(by_hand.y, np.c_[X[:, 1:], np.ones(61)]).fit(disp=False)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(), atol=1e-5)


@pytest.mark.parametrize("rows", [10, 61], ids=["some rows", "all rows"])
def test_separable_classes_have_no_minimizer(by_hand, rows):
    X = by_hand.X.copy()
    X[:, 2] = (np.arange(61) < rows) * (2 * by_hand.y - 1)
    with pytest.raises(jaxreg.ConvergenceError, match="lam=0, no minimizer"):
        jaxreg.fit(by_hand.cost, X, by_hand.y, 0, init=by_hand.init)
    with pytest.warns(jaxreg.JaxregWarning, match="1 of 24 fits, with lam=0, failed"):
        found = jaxreg.sweep(by_hand.cost, X, by_hand.y, LAMS, init=by_hand.init, cv=None)
    assert np.isnan(found.params["b"]).tolist() == (LAMS == 0).tolist()
    with pytest.raises(jaxreg.ConvergenceError, match="did not converge"):
        found.at(0)


def test_a_changed_global_is_seen(by_hand):
    centre = np.ones(5)

    def cost(w, X, y, lam):
        return jnp.sum((w - centre) ** 2)

    for _ in range(2):
        centre *= 2
        np.testing.assert_allclose(jaxreg.fit(cost, by_hand.X, by_hand.y, init=np.zeros(5)).params, centre)
