"""A user's loss on the fast path."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import minimize

import jaxreg
from jaxreg import ConvergenceError, InputError

rng = np.random.default_rng(0)
X = rng.normal(size=(120, 4))
Z = X @ [1, -2, 0, 0.5]
LAMS = np.geomspace(1e3, 1e-2, 30)


def own_huber(z, y):
    return jnp.where(abs(z - y) < 0.5, (z - y) ** 2 / 2, 0.5 * (abs(z - y) - 0.25))


@pytest.mark.parametrize(
    ("own", "built_in", "y"),
    [
        (
            jaxreg.Model(lambda z, y: jnp.logaddexp(0, z) - y * z),
            jaxreg.logistic(),
            Z + rng.logistic(size=120) > 0,
        ),
        (jaxreg.Model(own_huber), jaxreg.huber(0.5), 1e4 + Z + rng.standard_t(2, 120)),
        (
            jaxreg.Model(lambda z, y: jax.nn.logsumexp(z) - z[y.astype(int)], outputs=3),
            jaxreg.softmax(),
            np.digitize(Z + rng.normal(size=120), [-1, 1]),
        ),
    ],
)
def test_own_loss_gives_the_built_in_path(own, built_in, y):
    mine, theirs = (jaxreg.sweep(model, X, y, LAMS, cv=None) for model in (own, built_in))
    assert mine.params.w == pytest.approx(theirs.params.w, abs=1e-5)
    assert mine.params.b == pytest.approx(theirs.params.b, abs=1e-5)
    assert mine.train_score == pytest.approx(theirs.train_score, rel=1e-6)


def double_well(z, y):
    return (z**2 - y) ** 2


def test_non_convex_loss_leaves_the_saddle_where_it_starts():
    """Every gradient is exactly zero at θ = 0, and the cost falls from there."""
    model = jaxreg.Model(double_well, intercept=False)
    fit = jaxreg.fit(model, X, Z**2, 1.0)

    def cost(w):
        return np.mean(double_well(X @ w, Z**2)) + w @ w / 240

    assert fit.cost < cost(np.zeros(4)) / 2
    assert minimize(cost, fit.params.w + 1e-3, tol=1e-10).x == pytest.approx(fit.params.w, abs=1e-5)


def test_loss_with_no_minimum_raises():
    with pytest.raises(ConvergenceError, match="has a minimum"):
        jaxreg.fit(jaxreg.Model(lambda z, y: -z * y), X, np.abs(Z))


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (lambda z, y: jnp.nan * z, "the loss is nan"),
        (lambda z, y: jnp.stack([z, y]), "one number"),
        (lambda z, y: z if z > y else y, "jnp.where"),
    ],
)
def test_unusable_loss_is_an_input_error(loss, message):
    with pytest.raises(InputError, match=message):
        jaxreg.fit(jaxreg.Model(loss), X, Z)


def test_value_that_the_loss_reads_from_outside_is_read_again():
    outside = {"scale": 1.0, "shift": np.zeros(3)}
    model = jaxreg.Model(lambda z, y: outside["scale"] * (z - y - jnp.sum(outside["shift"])) ** 2 / 2)
    for scale, shift in ((1.0, 0), (10.0, 0), (10.0, 1)):
        outside.update(scale=scale, shift=np.full(3, shift))
        fit, expected = jaxreg.fit(model, X, Z, 10), jaxreg.fit(jaxreg.linear(), X, Z + 3 * shift, 10 / scale)
        assert np.r_[fit.params] == pytest.approx(np.r_[expected.params], abs=1e-6)
        assert fit.model == model


def test_argmin_has_a_derivative_in_what_a_loss_closes_over():
    X = np.random.default_rng(0).normal(size=(20, 3))

    def first_weight(t):
        model = jaxreg.Model(lambda z, y: t * (z - y) ** 2 / 2, intercept=False)
        return jaxreg.argmin(model, X, X[:, 0], 1.0).w[0]

    inverse = np.linalg.inv(X.T @ X + np.eye(3))
    assert jax.grad(first_weight)(1.0) == pytest.approx((inverse @ inverse @ X.T @ X[:, 0])[0], rel=1e-3)
