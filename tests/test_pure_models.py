"""Models, losses and penalties as pure JAX functions."""

from dataclasses import replace

import chex
import jax
import mpmath
import numpy as np
import pytest

import jaxreg
from jaxreg import InputError, Params, formulas

X = np.random.default_rng(0).normal(size=(6, 2))
Y = np.array([0.0, 0, 1, 0, 1, 1])
PARAMS = Params(np.array([0.5, -1.0]), np.array(0.25))


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64(True):
        yield


@pytest.mark.parametrize("y", [0.0, 1.0])
def test_logistic_derivatives_keep_their_digits_at_zero_and_in_saturation(y):
    loss, z = jaxreg.logistic().loss, np.array([0.0, 40, -40, 800, -800])
    orders = loss, jax.grad(loss), jax.grad(jax.grad(loss))
    value, slope, curvature = jax.jit(jax.vmap(lambda z: [order(z, y) for order in orders]))(z)
    with mpmath.workdps(400):
        exact = [
            (mpmath.log1p(mpmath.exp(one)) - y * one, f - y, f * (1 - f))
            for one in z
            for f in [1 / (1 + mpmath.exp(-one))]
        ]
    np.testing.assert_allclose(np.transpose([value, slope, curvature]), np.array(exact, float), rtol=1e-14)
    assert (slope[0], curvature[0]) == (0.5 - y, 0.25)
    assert curvature[1] == pytest.approx(4.248354e-18, rel=1e-6, abs=0)


def test_a_row_of_weight_zero_may_overflow():
    x, y = np.array([[100.0, 500, 1000, 2000, 3000, 4000, 1e9]]).T, np.array([0.0, 12, 30, 70, 160, 400, 0])
    params, weights = Params(np.array([1e-3]), np.array(2.0)), np.array([1.0] * 6 + [0])
    without = params, x[:6], y[:6], 1.0
    expected = formulas.poisson_cost(*without), Params(*formulas.poisson_gradient(*without))
    found = jax.jit(jax.value_and_grad(jaxreg.poisson()))(params, x, y, 1.0, weights)
    chex.assert_trees_all_close(found, expected, rtol=1e-12)
    chex.assert_trees_all_close(Params(*formulas.poisson_gradient(params, x, y, 1.0, weights)), expected[1])


def test_the_l1_gradient_at_zero_is_the_smallest_subgradient():
    gradient = jax.jit(jax.grad(jaxreg.l1()))(np.array([0.0, -2.0]))
    np.testing.assert_array_equal(gradient, [0, -1])


def test_other_lams_data_penalty_weights_and_equal_models_are_not_traced_again():
    chex.clear_trace_counter()

    @jax.jit
    @chex.assert_max_traces(n=1)
    def cost(model, X, lam):
        return model(PARAMS, X, Y, lam)

    for lam in (0.0, 1.0, 50.0):
        found = cost(jaxreg.huber(0.5, jaxreg.l2([1, lam])), X * (1 + lam), lam)
        expected = formulas.huber_cost(PARAMS, X * (1 + lam), Y, lam, delta=0.5, penalty_weights=[1, lam])
        assert found == pytest.approx(expected, rel=1e-12)


def test_a_model_maps_over_lam_and_follows_float32():
    lams, (params, X32, y32) = np.float32([0, 1, 10]), jax.tree.map(np.float32, (PARAMS, X, Y))
    costs = jax.jit(jax.vmap(jaxreg.logistic(), (None, None, None, 0)))(params, X32, y32, lams)
    chex.assert_type(costs, np.float32)
    np.testing.assert_allclose(costs, [formulas.logistic_cost(PARAMS, X, Y, lam) for lam in lams], rtol=1e-6)


def test_models_are_equal_exactly_when_they_are_the_same_model():
    def models():
        penalties = jaxreg.l1(), jaxreg.elastic_net(0.5), jaxreg.l2([1, 2]), jaxreg.l2([2, 1])
        plain = jaxreg.linear(), jaxreg.logistic(), jaxreg.softmax(), jaxreg.poisson()
        return [
            *plain,
            jaxreg.huber(1),
            jaxreg.huber(2),
            jaxreg.linear(intercept=False),
            *map(jaxreg.linear, penalties),
        ]

    np.testing.assert_array_equal([[a == b for a in models()] for b in models()], np.eye(len(models())))
    assert len({*models(), *models()}) == len(models())
    assert jaxreg.huber(1, jaxreg.l2([1, 2])) == jaxreg.huber(
        1.0, jaxreg.elastic_net(0, np.array([1.0, 2.0]))
    )


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: jaxreg.l2([1, -1]), "weight 1 is -1"),
        (lambda: jaxreg.l1([np.nan]), "weight 0 is nan"),
        (lambda: jaxreg.l2([-np.inf]), "weight 0 is -inf"),
        (lambda: jaxreg.l2([[1, 2]]), "shape"),
        (lambda: jaxreg.l2(["heavy"]), "not numbers"),
        (lambda: jaxreg.elastic_net(1.5), "ratio"),
        (lambda: jaxreg.elastic_net(np.nan), "ratio"),
        (lambda: jaxreg.linear("l2"), "penalty"),
        (lambda: jaxreg.huber(0), "delta"),
        (lambda: jaxreg.linear(jaxreg.l2([1, 1, 1]))(PARAMS, X, Y, 1.0), "3 weights but X has 2 columns"),
        (lambda: jaxreg.linear()(PARAMS, X, Y[:, None], 1.0), "y has shape"),
    ],
)
def test_a_bad_model_or_penalty_is_refused_with_the_cause(build, words):
    with pytest.raises(InputError, match=words):
        build()


def test_a_penalty_keeps_its_own_copy_of_the_weights():
    weights = np.ones(2)
    penalty = jaxreg.l2(weights)
    weights[0] = 5
    assert penalty == jaxreg.l2([1, 1])


@pytest.mark.parametrize(
    ("model", "y", "params"),
    [
        (jaxreg.logistic(), 2 * Y - 1, PARAMS),
        (jaxreg.logistic(), Y + 1, PARAMS),
        (jaxreg.poisson(), Y - 1, PARAMS),
        (replace(jaxreg.softmax(), outputs=2), Y + 1, Params(np.eye(2), np.zeros(2))),
    ],
)
def test_targets_that_the_loss_is_not_meant_for_are_refused_or_nan(model, y, params):
    for call in (lambda y: model(params, X, y, 1.0), lambda y: jaxreg.argmin(model, X, y, 1.0).w):
        with pytest.raises(InputError, match=r"y is -?\d in row"):
            call(y)
        assert np.isnan(jax.jit(call)(y)).all()


def test_classes_numbered_from_one_are_not_given_an_empty_class():
    for call in (jaxreg.softmax().init, lambda X, y: jaxreg.argmin(jaxreg.softmax(), X, y, 1.0)):
        with pytest.raises(InputError, match="no row of class 0"):
            call(X, Y + 1)


@pytest.mark.parametrize("dtype", [np.uint8, bool])
def test_labels_may_be_of_any_integer_type(dtype):
    assert jaxreg.logistic()(PARAMS, X, Y.astype(dtype), 1.0) == pytest.approx(
        formulas.logistic_cost(PARAMS, X, Y, 1.0)
    )


def test_an_own_loss_gets_unsigned_labels_as_signed_and_a_number_is_every_rows_weight():
    model = jaxreg.Model(lambda z, y: jax.nn.softplus(-(2 * y - 1) * z))
    assert model(PARAMS, X, Y.astype(np.uint8), 2.0, 2) == pytest.approx(
        formulas.logistic_cost(PARAMS, X, Y, 1)
    )
    with pytest.raises(InputError, match="takes 0 to 1"):
        formulas.logistic_cost(PARAMS, X, 2 * Y - 1, 1.0)
