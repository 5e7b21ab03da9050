"""check_gradient on any pure function over any pytree."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxreg import check_gradient

RNG = np.random.default_rng(0)


def network(activation=jnp.tanh, first=lambda w: w):
    def cost(params, X, y, lam):
        hidden, out = params["hidden"], params["out"]
        prediction = activation(X @ first(hidden["w"]) + hidden["b"]) @ out
        return jnp.mean((prediction - y) ** 2) + lam * (jnp.sum(hidden["w"] ** 2) + out @ out) / len(y)

    return cost


def problem(n=3, width=4):
    hidden = {"w": RNG.normal(size=(n, width)) / n**0.5, "b": np.zeros(width)}
    params = {"hidden": hidden, "out": RNG.normal(size=width) / width**0.5}
    return {"X": RNG.normal(size=(20, n)), "y": RNG.normal(size=20), "params": params}


def backward(rule):
    """The identity, with `rule` as its backward pass."""
    identity = jax.custom_vjp(lambda x: x)
    identity.defvjp(lambda x: (x, None), lambda _, gradient: (rule(gradient),))
    return identity


def mistakes(report):
    return [
        (finding.kind, finding.factor and round(finding.factor, 4), finding.where)
        for finding in report.findings
    ]


SMALL, LARGE = problem(), problem(400, 250)
GRADIENT = jax.jit(jax.grad(network()))


def test_a_right_gradient_of_a_network_passes_in_both_precisions():
    assert check_gradient(network(), GRADIENT, **SMALL).sensitivity < 1e-7
    assert check_gradient(network(), GRADIENT, **SMALL, dtype="float32")


def test_any_slope_will_do_at_the_kink_of_relu():
    steep_at_zero = jax.jit(jax.grad(network(lambda z: jnp.where(z >= 0, z, 0))))
    assert check_gradient(network(jax.nn.relu), steep_at_zero, **SMALL)


def test_missing_weight_decay_is_named_with_its_leaves():
    report = check_gradient(
        network(), lambda params, X, y, lam: GRADIENT(params, X, y, 0.0), lam=1e-8, **SMALL
    )
    assert mistakes(report) == [("penalty_scale", 0, ["hidden.w", "out"])]


def test_wrong_leaves_and_entries_are_named_among_100_000_parameters():
    def gradient(*arguments):
        found = jax.tree.map(np.array, GRADIENT(*arguments))
        found["hidden"]["w"][123, 45] *= 1.001
        found["out"] *= -1
        return found

    report = check_gradient(network(), gradient, **LARGE)
    assert mistakes(report) == [("coordinate", 1.001, ["hidden.w[123, 45]"]), ("coordinate", -1, ["out"])]


@pytest.mark.parametrize(
    ("rule", "inputs", "expected"),
    [
        (lambda g: g.at[1, 2].multiply(3), SMALL, (3, ["hidden.w[1, 2]"])),
        (lambda g: g.at[321, 7].multiply(3), LARGE, (3, ["hidden.w[321, 7]"])),
        (lambda g: g / 2, LARGE, (0.5, ["hidden.w"])),
    ],
)
def test_a_wrong_custom_vjp_is_located_by_finite_differences(rule, inputs, expected):
    report = check_gradient(network(first=backward(rule)), None, **inputs)
    assert (report.verdict, report.odd_one_out) == ("fail", "autodiff")
    assert mistakes(report) == [("coordinate", *expected)]


def test_a_candidate_that_repeats_autodiffs_mistake_fails():
    cost = network(first=backward(lambda g: -g))
    report = check_gradient(cost, jax.jit(jax.grad(cost)), **SMALL)
    assert (report.verdict, report.odd_one_out) == ("fail", "finite differences")


def test_a_rule_that_is_wrong_by_just_over_the_sensitivity_fails():
    size = 2 * check_gradient(network(), None, **SMALL).sensitivity
    assert not check_gradient(network(first=backward(lambda g: (1 + size) * g)), None, **SMALL)


def test_float32_inside_the_model_lowers_the_sensitivity_and_is_no_bug():
    report = check_gradient(network(lambda z: jnp.tanh(z.astype(jnp.float32))), None, **SMALL)
    assert report
    assert report.sensitivity > 1e-6


@pytest.mark.parametrize(
    "cost",
    [
        lambda w, X, y, lam: jnp.sum(jnp.sin(w)) + lam * jnp.sqrt(w @ w),
        lambda w, X, y, lam: jnp.sum(w * jnp.log(w)) - jnp.log(lam) * w @ w,
        lambda w, X, y, lam: w @ w + (lam * w[0] ** 2 if lam > 0 else 0),
    ],
    ids=["a norm, which is kinked at zero", "a domain without zero", "Python's if"],
)
def test_awkward_but_right_functions_pass(cost):
    assert check_gradient(cost, None, None, None, params=np.array([1.0, 2.0]))


def test_a_flat_function_proves_nothing():
    report = check_gradient(lambda w, X, y, lam: 0 * w.sum(), None, None, None, params=np.ones(2))
    assert report.verdict == "inconclusive"
    assert not report
