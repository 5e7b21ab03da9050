"""check_gradient on a Model: verdicts, findings and their words."""

import json
import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit

import jaxreg
from jaxreg import InputError, Params, check_gradient, formulas
from jaxreg.checking.rounding import measure_noise

M, N = 60, 5
RNG = np.random.default_rng(0)
X = RNG.normal(size=(M, N))
Y = (X.sum(axis=1) + RNG.normal(size=M) > 0).astype(float)
WEIGHTS = np.append(0, RNG.uniform(0.5, 3, M - 1))
LOGISTIC, RIGHT = jaxreg.logistic(), formulas.logistic_gradient


def check(gradient, lam=1.0, model=LOGISTIC, **options):
    return check_gradient(model, gradient, X, Y, lam, **options)


def mistakes(report):
    assert report.verdict == "fail"
    return [(f.kind, f.factor, f.where) for f in report.findings if f.kind != "not_finite"]


def with_penalty(term):
    """The right data term, plus term(w, lam) / m."""

    def gradient(params, X, y, lam):
        dw, db = RIGHT(params, X, y, 0)
        return dw + term(params.w, lam) / M, db

    return gradient


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("name", ["linear", "logistic", "softmax", "poisson", "huber"])
def test_each_model_passes_its_formulas_and_has_a_doubled_penalty_named(name, dtype):
    p, delta = [0, 1, 2, 3, 1], {"delta": 0.3} if name == "huber" else {}
    model = getattr(jaxreg, name)(**delta, penalty=jaxreg.elastic_net(0.4, p))
    gradient, cost = (
        partial(getattr(formulas, f"{name}_{part}"), penalty_weights=p, ratio=0.4, **delta)
        for part in ("gradient", "cost")
    )
    y = {"linear": X[:, :2] * [1e4, 1e-2], "softmax": np.arange(M) % 3, "poisson": np.arange(M)}.get(name, Y)
    run = partial(
        check_gradient, model, X=(X + 3) * [1e-3, 1, 10, 1e3, 1e6], y=y, weights=WEIGHTS, dtype=dtype
    )
    report = run(gradient, lam=1e-4, cost=cost)
    assert report
    assert report.sensitivity < (1e-9 if dtype == "float64" else 1e-2)
    doubled = run(lambda params, X, y, lam, s: gradient(params, X, y, 2 * lam, s), lam=1e-4)
    assert mistakes(doubled) == [("penalty_scale", 2, ["w"])]


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_with_no_gradient_autodiff_is_held_to_the_formulas(dtype, monkeypatch):
    assert check(None, dtype=dtype)
    monkeypatch.setattr(formulas, "logistic_gradient", lambda p, X, y, lam, **_: RIGHT(p, X, y, -lam))
    assert check(None, dtype=dtype).odd_one_out == "formulas"


@pytest.mark.parametrize("lam", [0, 1e-9, 1e9])
def test_a_failed_assert_prints_the_mistake_whatever_lam_was_given(lam):
    report = check(with_penalty(lambda w, lam: 2 * lam * w), lam)
    assert report.odd_one_out == "gradient"
    with pytest.raises(AssertionError, match="the penalty term is 2× too large: λ/m expected, 2λ/m found"):
        assert report
    assert json.loads(json.dumps(report.to_dict()))["findings"][0]["factor"] == 2


@pytest.mark.parametrize(
    ("term", "words"),
    [
        (lambda w, lam: lam * np.ones(N), "is a constant"),
        (lambda w, lam: lam * np.roll(w, 1), "w[j − 1]"),
        (lambda w, lam: lam * w[-1], "uses w[4] for every"),
        (lambda w, lam: lam**2 * w, "λ²"),
        (lambda w, lam: 0.25 * w, "λ = 0.25 throughout"),
        (lambda w, lam: lam * np.tanh(w), "another form"),
    ],
)
def test_a_penalty_of_another_form_is_described(term, words):
    (finding,) = check(with_penalty(term)).findings
    assert finding.kind == "penalty_form"
    assert words in finding.message


def test_the_selective_penalty_without_its_squares_is_another_form():
    p = np.array([0, 0, 0, 1, 1])
    report = check(with_penalty(lambda w, lam: 1000 * M * p), 2000 * M, jaxreg.logistic(jaxreg.l2(p)))
    assert mistakes(report) == [("penalty_form", None, ["w[3]", "w[4]"])]


def test_a_factor_on_the_data_term_of_w_alone_is_still_its_scale():
    report = check(lambda p, X, y, lam: (M * RIGHT(p, X, y, lam / M).w, RIGHT(p, X, y, lam).b))
    assert mistakes(report) == [("data_scale", M, ["w"])]
    assert "of w is m = 60 times too large: 1/m expected, 1 found" in str(report)


def test_a_wrong_scale_and_a_wrong_entry_are_both_named():
    def gradient(params, X, y, lam):
        dw, db = RIGHT(params, X, y, lam / 2)
        return 2 * dw + (np.arange(N) == 3), 2 * db

    assert mistakes(check(gradient)) == [("data_scale", 2, ["w", "b"]), ("coordinate", None, ["w[3]"])]


def test_an_error_just_above_the_sensitivity_fails():
    size = 1.5 * check(RIGHT).sensitivity
    assert size < 1e-11
    assert check(with_penalty(lambda w, lam: (1 + size) * lam * w)).verdict == "fail"


def test_a_mistake_that_shows_only_in_saturation_fails():
    def clipped(params, X, y, lam):
        r = np.clip(expit(X @ params.w + params.b), 1e-5, 1 - 1e-5) - y
        return (X.T @ r + lam * params.w) / M, r.mean()

    report = check(clipped)
    assert mistakes(report)[0][0] == "unexplained"
    assert "only at saturated points" in str(report)


def test_overflow_passes_only_if_it_is_confined_to_saturated_points():
    def gradient(params, X, y, lam):
        r = np.array([1 / (1 + math.exp(-z)) for z in X @ params.w + params.b]) - y
        return (X.T @ r + lam * params.w) / M, r.mean()

    report = check(gradient)
    assert report
    assert [finding.kind for finding in report.findings] == ["not_finite"]
    at_zero = check(with_penalty(lambda w, lam: lam * w * w / w))
    assert at_zero.verdict == "fail"
    assert "only at zero" in at_zero.findings[0].message


def through_a_step(params, X, y, lam):
    step = formulas.weight_decay_step(RIGHT, params, X, y, lam, 1e-5)
    return (params.w - step.w) / 1e-5, (params.b - step.b) / 1e-5


@pytest.mark.parametrize(
    "gradient",
    [
        through_a_step,
        lambda params, X, y, lam: RIGHT(params, np.float32(X), y, lam),
        lambda params, X, y, lam: jax.tree.map(np.float32, RIGHT(params, X, y, lam)),
        lambda params, X, y, lam: [lam * (1 / lam) * part for part in RIGHT(params, X, y, lam)],
        lambda params, X, y, lam: (list(RIGHT(params, X, y, lam).w), float(RIGHT(params, X, y, lam).b)),
        jax.jit(jax.grad(LOGISTIC)),
    ],
    ids=["through a step", "float32 X", "float32 answer", "divides by lam", "lists", "jax"],
)
def test_a_right_gradient_passes_however_it_is_arranged(gradient):
    assert check(gradient)


@pytest.mark.parametrize(("at_zero", "passes"), [(0, True), (1, True), (-0.3, True), (1.01, False)])
def test_any_subgradient_is_right_at_the_l1_kink(at_zero, passes):
    gradient = with_penalty(lambda w, lam: lam * np.where(w == 0, at_zero, np.sign(w)))
    report = check(gradient, model=jaxreg.logistic(jaxreg.l1()), params=Params([1, 0, 0, -1, 0], 0.5))
    assert bool(report) == passes
    assert [finding.kind for finding in report.findings] == ([] if passes else ["penalty_form"])
    assert "kink" in str(report)


def test_a_ridge_gradient_for_a_lasso_is_a_bug_and_not_the_kink():
    assert "follows w, as for L2" in str(check(RIGHT, model=jaxreg.logistic(jaxreg.l1())))


def test_without_an_intercept_db_is_zero():
    model = jaxreg.logistic(intercept=False)
    assert check(partial(RIGHT, intercept=False), model=model)
    assert mistakes(check(RIGHT, model=model)) == [("coordinate", None, ["b"])]


def course_cost(theta, X, y, lam, first=1, other=lambda y: 1 - y, power=2, half=0.5):
    h = 1 / (1 + np.exp(-X @ theta))
    return -np.mean(y * np.log(h) + other(y) * np.log(1 - h)) + half * lam / M * np.sum(
        theta[first:] ** power
    )


def test_the_courses_flat_form_passes_in_numpy_and_in_jax_and_may_write_to_its_arguments():
    def in_place(theta, X, y, lam):
        y -= expit(X @ theta)
        theta[0] = 0
        X *= y[:, None]
        return (lam * theta - X.sum(axis=0)) / M

    def in_jax(theta, X, y, lam):
        return (X.T @ (jax.nn.sigmoid(X @ theta) - y) + lam * theta.at[0].set(0)) / M

    before = X.copy(), Y.copy()
    assert check(in_place, cost=course_cost, flat=True, params=np.ones(N + 1))
    assert check(in_jax, flat=True)
    np.testing.assert_equal((X, Y), before)
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize(
    ("slip", "expected"),
    [
        ({"first": 0}, [("intercept_penalized", None, ["b"])]),
        ({"half": -0.5}, [("penalty_scale", -1, [])]),
        ({"half": 1, "first": 0}, [("penalty_scale", 2, []), ("intercept_penalized", None, ["b"])]),
        ({"power": 1}, [("penalty_form", None, [])]),
        ({"other": lambda y: 1 - y[0]}, [("unexplained", None, [])]),
    ],
)
def test_slips_in_a_cost_are_named(slip, expected):
    report = check(None, 1e-4, cost=partial(course_cost, **slip), flat=True)
    assert mistakes(report) == expected
    assert report.odd_one_out == report.findings[0].source == "cost"


def test_row_weights_reach_a_gradient_that_takes_them():
    assert check(lambda p, X, y, lam, *, weights: RIGHT(p, X, y, lam, weights), weights=WEIGHTS)
    assert check(lambda p, X, y, lam: RIGHT(p, X, y, lam, WEIGHTS), weights=WEIGHTS)
    report = check(lambda p, X, y, lam: RIGHT(p, X, y, lam), weights=WEIGHTS)
    assert report.verdict == "fail"
    assert "not given the row weights" in str(report)


@pytest.mark.parametrize(
    ("gradient", "kind", "words"),
    [
        (lambda *_: 1 / 0, "raised", "ZeroDivisionError"),
        (lambda params, X, y, lam: X @ y, "raised", "ValueError"),
        (lambda params: params, "raised", "positional"),
        (lambda *_: None, "shape", "None"),
        (lambda *_: ("dw", "db"), "shape", "str"),
        (lambda params, *_: (params.w[:, None], params.b), "shape", "(5, 1)"),
        (lambda params, *_: (params.b, params.w), "shape", "in that order"),
    ],
)
def test_a_candidate_that_gives_no_gradient_fails_with_the_reason(gradient, kind, words):
    report = check(gradient)
    assert mistakes(report) == [(kind, None, [])]
    assert words in report.findings[0].message
    assert report.to_dict()["sensitivity"] is None


def test_a_kink_in_a_users_loss_is_no_bug():
    def gradient(params, X, y, lam):
        slopes = np.where(X @ params.w + params.b > y, 1.0, -1.0)
        return (X.T @ slopes + lam * params.w) / M, slopes.mean()

    report = check(gradient, model=jaxreg.Model(lambda z, y: jnp.abs(z - y)))
    assert report
    assert "kink at zero" in str(report)


def test_autodiff_is_the_odd_one_out_where_a_smooth_loss_is_written_with_kinks():
    model = jaxreg.Model(lambda z, y: jnp.maximum(z, 0) + jnp.log1p(jnp.exp(-jnp.abs(z))) - y * z)
    alone, beside_a_right_one = check(None, model=model), check(RIGHT, model=model)
    assert (alone.verdict, beside_a_right_one.verdict) == ("fail", "inconclusive")
    assert alone.odd_one_out == beside_a_right_one.odd_one_out == "autodiff"
    assert "only at zero" in str(alone)


def test_a_wrong_derivative_rule_in_a_users_loss_is_named():
    loss = jax.custom_jvp(lambda z, y: (z - y) ** 2 / 2)
    loss.defjvps(lambda dz, _, z, y: 2 * (z - y) * dz, None)
    assert mistakes(check(None, model=jaxreg.Model(loss))) == [("data_scale", 2, ["w", "b"])]


def test_a_second_check_compiles_nothing(caplog):
    check(RIGHT)
    with jax.log_compiles():
        assert check_gradient(jaxreg.logistic(), RIGHT, 2 * X, Y, 0.0, seed=1)
    assert "Compiling" not in caplog.text


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"lam": -1}, "at least 0"),
        ({"lam": [1, 2]}, "one number"),
        ({"X": np.full((M, N), np.nan)}, "NaN in row 0"),
        ({"X": 1e60 * X, "dtype": "float32"}, "too large for float32"),
        ({"gradient": np.zeros(N)}, "function"),
        ({"params": Params(np.zeros(2), 0)}, "the data calls for"),
        ({"model": jaxreg.logistic}, "params="),
        ({"model": lambda *_: 0.0, "params": np.ones(2), "flat": True}, "needs a Model"),
        ({"model": jaxreg.Model(lambda z, y: np.square(z - y))}, "jax.numpy"),
        ({"model": jaxreg.Model(lambda z, y: z * jnp.nan)}, "NaN or infinite"),
        ({"model": jaxreg.Model(lambda z, y: jnp.stack([z, y]))}, "one number"),
        ({"seed": -1}, "seed"),
    ],
)
def test_bad_input_is_refused_with_the_cause(change, words):
    with pytest.raises(InputError, match=words):
        check_gradient(**{"model": LOGISTIC, "gradient": RIGHT, "X": X, "y": Y} | change)


@pytest.mark.parametrize(
    "loss", [lambda z, y: jnp.log1p((z - y) ** 2), lambda z, y: jnp.exp(z) - y * z], ids=["cauchy", "poisson"]
)
def test_a_users_loss_is_probed_on_its_own_scale_when_y_is_large(loss):
    assert check_gradient(jaxreg.Model(loss), None, X, 1e5 * X[:, 0] ** 2)


@pytest.mark.parametrize(("e", "slight"), [(2.71828, True), (2.0, False)])
def test_an_approximation_is_told_from_a_wrong_formula_by_its_size(e, slight):
    def gradient(params, X, y, lam):
        errors = expit(np.log(e) * (X @ params.w + params.b)) - y
        return (X.T @ errors + lam * params.w) / M, errors.mean()

    [finding] = check(gradient).findings
    assert finding.kind == "unexplained" and ("off by only" in finding.message) == slight


def test_rounding_cannot_keep_step_with_the_samples_that_measure_it():
    """On a grid of samples, about one value in a hundred has a rounding error that is linear in them."""
    values = np.random.default_rng(0).uniform(1, 2, 20_000)
    noise = measure_noise(lambda stretch: np.float32(values * stretch).astype(float), np.finfo(float).eps)
    assert np.mean(noise < 1e-3 * np.finfo(np.float32).eps) < 1e-3
