"""What the jobs on a plain function take, refuse and return."""

import pickle
import signal
from concurrent.futures import CancelledError
from threading import Event, Lock, main_thread

import jax.numpy as jnp
import matplotlib
import numpy as np
import pytest

import jaxreg
from jaxreg.design import threads
from jaxreg.solvers.plain import rounds

LAMS = np.logspace(3, -2, 24)


def ridge(w, X, y, lam):
    return (jnp.sum((X @ w[1:] + w[0] - y) ** 2) + lam * w[1:] @ w[1:]) / (2 * len(X))


def line(w, X):
    return X @ w[1:] + w[0]


def test_results_print_draw_and_pickle(by_hand):
    matplotlib.use("agg")
    X, y = by_hand.X, by_hand.y
    found = jaxreg.sweep(ridge, X, y, LAMS, init=lambda key: np.ones(5), predict=line, cv=None)
    found = pickle.loads(pickle.dumps(found))
    fit = pickle.loads(pickle.dumps(found.at(LAMS[3])))
    assert isinstance(found, jaxreg.Sweep) and isinstance(fit, jaxreg.Fit)
    np.testing.assert_allclose(
        fit.predict(X), jaxreg.fit(jaxreg.linear(), X, y, LAMS[3]).predict(X), rtol=1e-5
    )
    assert repr(found).startswith("Sweep of ridge: 24 λ, 5 parameters, no held-out rows")
    assert repr(fit).startswith("Fit of ridge at λ = 222.8: 61 rows, 5 parameters")
    assert fit.table()["parameter"][1] == "params[1]" and fit.table()["value"][1] == fit.params[1]
    assert found.table()["converged"].all()
    assert {line.get_ydata()[0] for line in found.plot()[1].lines} == set(found.params[-1])
    for use, remedy in [
        (lambda: fit.save("model.json"), "Pickle"),
        (lambda: fit.dof, r"Model\(loss\)"),
        (fit.standard_errors, r"Model\(loss\)"),
        (lambda: fit.classify(X), "Use predict"),
        (lambda: fit.predict(X[:, :3]), "fitted with 4"),
    ]:
        with pytest.raises(jaxreg.InputError, match=remedy):
            use()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"init": None}, "needs init"),
        ({"init": {"w": [1, np.nan]}}, r"init\['w'\]\[1\] is NaN"),
        ({"init": np.zeros(3)}, r"failed on X of shape \(61, 4\).*Give an init"),
        ({"lams": None}, "no automatic grid"),
        ({"weights": np.ones(61)}, "weights needs a Model"),
        ({"offset": np.ones(61)}, "offset needs a Model"),
        ({"standardize": True}, "standardize needs a Model"),
        ({"per_target": True}, "per_target needs a Model"),
        ({"cv": "alo"}, "cv is 'alo'"),
        ({"score": "mse"}, "Give predict"),
        ({"validation": (np.ones((3, 2)), np.ones(3))}, "in the validation rows"),
        ({"model": jaxreg.linear()}, "init is for a plain function"),
        ({"model": lambda w, X, y: 0.0}, "cannot be called"),
        ({"model": lambda w, X, y, lam: w}, "as one number"),
        ({"model": lambda w, X, y, lam: (w > 0).sum()}, "no gradient"),
        ({"model": lambda w, X, y, lam: np.sum(np.exp(w))}, "jax.numpy"),
        ({"model": lambda w, X, y, lam, key: w.sum()}, "random key"),
        ({"model": lambda w, X, y, lam: np.ones(61) @ X @ w[1:]}, r"\(4., 4\).*which folds divide"),
    ],
)
def test_bad_input_is_refused(by_hand, changes, message):
    arguments = {"model": ridge, "X": by_hand.X, "y": by_hand.y, "lams": LAMS, "init": np.zeros(5)}
    with pytest.raises(jaxreg.InputError, match=message):
        jaxreg.sweep(**arguments | changes)


def test_a_start_outside_the_domain_is_refused(by_hand):
    with pytest.raises(jaxreg.InputError, match=r"at init .* value is not finite"):
        jaxreg.fit(lambda w, X, y, lam: jnp.sum(w - jnp.log(w)), by_hand.X, by_hand.y, init=-np.ones(5))


def test_a_kink_points_to_train(by_hand):
    def lasso(w, X, y, lam):
        return ridge(w, X, y, 0) + lam * jnp.abs(w[1:]).sum() / len(X)

    with pytest.raises(jaxreg.InputError, match=r"not smooth.*Use train"):
        jaxreg.sweep(lasso, by_hand.X, by_hand.y, LAMS, init=np.zeros(5), cv=None)


def test_ctrl_c_stops_the_threads_too(by_hand, monkeypatch):
    started, pressed, stopped, minimize = Lock(), Event(), Event(), rounds.minimize

    def interrupted(control, cost, state):
        if started.acquire(blocking=False):
            signal.pthread_kill(main_thread().ident, signal.SIGINT)
        pressed.wait(30)
        try:
            return minimize(control, cost, state._replace(going=True))
        except CancelledError:
            stopped.set()
            raise

    monkeypatch.setattr(rounds, "minimize", interrupted)
    monkeypatch.setattr(threads, "WORTH_A_THREAD", 0)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            jaxreg.sweep(by_hand.cost, by_hand.X, by_hand.y, LAMS, init=by_hand.init, cv=3)
    finally:
        signal.signal(signal.SIGINT, previous)
        pressed.set()
    assert stopped.wait(30)
