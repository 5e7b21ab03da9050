"""Penalties with a prox, and bounds, under each kind of optimizer."""

from functools import partial

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear
from sklearn.linear_model import Lasso

import jaxreg
from jaxreg import InputError, Penalty, formulas, train

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(60, 6)) + RANDOM.normal(size=(60, 1)) / 2
Y = X @ [1.0, -2, 0.5, 0, 0, 0] + 1 + RANDOM.normal(size=60)
GROUPS, LAMS = np.repeat([0, 1, 2], 2), [2.0, 20.0]
BOXED = jaxreg.linear(jaxreg.group_lasso(GROUPS) + 0.2 * jaxreg.l1(), bounds=(-1.2, None))
FALLING = optax.cosine_decay_schedule(0.03, 6000)
NORM = Penalty(jnp.linalg.norm, lambda w, step: w * jnp.maximum(1 - step / jnp.linalg.norm(w), 0))


def by_hand(lam):
    """Proximal descent for BOXED. Where the bound binds, a group's norm is found by iteration."""
    w, b, rate = np.zeros(6), 0.0, 0.3
    for _ in range(300):
        dw, db = formulas.linear_gradient((w, b), X, Y, 0.0)
        u, b, t = w - rate * dw, b - rate * db, rate * lam / 60
        u = (np.sign(u) * np.maximum(np.abs(u) - 0.2 * t, 0)).reshape(3, 2)
        v = u
        for _ in range(30):
            norms = np.linalg.norm(v, axis=1, keepdims=True)
            v = np.maximum(u * norms / (norms + t * 2**0.5), -1.2)
        w = (v * (np.linalg.norm(u, axis=1, keepdims=True) > t * 2**0.5)).ravel()
    return w


ANSWERS = np.array([by_hand(lam) for lam in LAMS])


@pytest.mark.parametrize(
    ("options", "atol"),
    [
        (dict(tol=1e-9), 1e-7),
        (dict(optimizer=optax.adam, learning_rate=0.02, tol=1e-9), 1e-7),
        (dict(optimizer=optax.lbfgs, tol=1e-8), 1e-6),
        (dict(learning_rate=FALLING, batch_size=10, record_every=1000), 5e-3),
    ],
    ids=["plain", "adam", "lbfgs", "minibatches"],
)
def test_a_sparse_group_lasso_within_bounds_ends_at_its_minimizer(options, atol):
    run = train(BOXED, X, Y, LAMS, steps=6000, init=(np.full(6, -3.0), 0), **options)
    assert (ANSWERS[0, 1], *ANSWERS[1, 4:]) == (-1.2, 0, 0)
    assert_allclose(run.params.w, ANSWERS, atol=atol)
    for limit in (0, -1.2):
        assert ((run.params.w == limit) == (limit == ANSWERS)).all()
    assert set(run.status) == {"converged" if "tol" in options else "stopped"}


def test_a_weight_of_inf_is_a_dropped_column_on_every_fold():
    folds, kept = np.arange(60) % 2, [0, 2, 3, 4, 5]
    run = train(jaxreg.linear(jaxreg.l2([1, np.inf, 1, 1, 1, 1])), X, Y, 3.0, cv=folds, init=(np.ones(6), 0))
    assert run.params.w[1] == 0
    assert_allclose(run.params.w[kept], formulas.normal_equation(X[:, kept], Y, 3.0).w, atol=1e-9)
    for fold, score in enumerate(run.scores):
        params = formulas.normal_equation(X[folds != fold][:, kept], Y[folds != fold], 3.0)
        assert_allclose(score, formulas.linear_cost(params, X[folds == fold][:, kept], Y[folds == fold], 0))


def test_a_users_quadratic_has_a_safe_rate_beside_bounds():
    model = jaxreg.linear(Penalty(lambda w: jnp.sum(jnp.diff(w) ** 2) / 2), False, bounds=(0, None))
    run = train(model, X, Y, 3000.0, steps=20_000, tol=1e-10)
    stacked = np.vstack([X, 3000**0.5 * np.diff(np.eye(6), axis=0)])
    assert_allclose(run.params.w, lsq_linear(stacked, np.r_[Y, [0] * 5], (0, np.inf), "bvls").x, atol=1e-8)
    assert (np.diff(run.cost) <= 1e-14).all()


def test_a_users_prox_serves_where_autodiff_of_the_value_is_nan():
    labels, momentum = (Y > 1) * 1.0, partial(optax.sgd, momentum=0.8)
    run = train(
        jaxreg.logistic(NORM), X, labels, [3.0, 99.0], optimizer=momentum, learning_rate=0.3, tol=1e-9
    )
    (w, b), none = run[0].params, run[1].params.w
    assert_allclose(
        formulas.logistic_gradient((w, b), X, labels, 0).w, -w / np.linalg.norm(w) / 20, atol=1e-8
    )
    assert not none.any()


def test_hard_thresholding_gives_least_squares_on_the_columns_that_it_keeps():
    count = Penalty(lambda w: jnp.sum(1.0 * (w != 0)), lambda w, step: w * (w**2 > 2 * step))
    run = train(jaxreg.linear(count), X, Y, 5.0, tol=1e-10)
    kept = run.params.w != 0
    assert kept[:2].all() and not kept[3:].any()
    assert_allclose(run.params.w[kept], formulas.normal_equation(X[:, kept], Y, 0).w, atol=1e-8)


def test_a_constraint_is_entered_before_the_first_step():
    ball = Penalty(
        lambda w: jnp.where(w @ w <= 1, 0.0, jnp.inf), lambda w, step: w / jnp.maximum(jnp.linalg.norm(w), 1)
    )
    run = train(jaxreg.linear(ball), X, Y, init=(np.ones(6), 0), tol=1e-10)
    slope = formulas.linear_gradient(run.params, X, Y, 0).w
    assert_allclose(run.params.w, -slope / np.linalg.norm(slope), atol=1e-8)


def test_a_hand_derived_gradient_includes_the_built_in_kinks():
    lasso = partial(formulas.linear_gradient, ratio=1.0)
    run = train(jaxreg.linear(jaxreg.l1(), bounds=(0, None)), X, Y, 3.0, gradient=lasso, tol=1e-8)
    assert_allclose(run.params.w, Lasso(3 / 60, positive=True, tol=1e-13).fit(X, Y).coef_, atol=1e-6)


@pytest.mark.parametrize(
    ("penalty", "options", "message"),
    [
        (Penalty(lambda w: jnp.abs(w).sum()), {}, r"kink.*Penalty\(value, prox\)"),
        (Penalty(lambda w: jnp.sum(w**4)), {}, "quadratic. Give learning_rate"),
        (NORM, {"gradient": formulas.linear_gradient}, "Leave out gradient"),
    ],
    ids=["kink", "rate", "gradient"],
)
def test_refusals(penalty, options, message):
    with pytest.raises(InputError, match=message):
        train(jaxreg.linear(penalty), X, Y, **options)
