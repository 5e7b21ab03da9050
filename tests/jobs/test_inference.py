"""Degrees of freedom and standard errors, against published values and dense formulas."""

import pickle

import jax.numpy as jnp
import numpy as np
import pytest

import jaxreg
from jaxreg import InputError
from jaxreg.jobs import inference

M, N = 60, 4


def rows(name, m=M, n=N, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(m, n))
    z = X[:, :3] @ [1, -0.7, 0.3]
    y = {
        "logistic": z + rng.logistic(size=m) > 0,
        "softmax": np.digitize(z + rng.logistic(size=m), [-0.7, 0.7]),
        "poisson": rng.poisson(np.exp(z / 2)),
    }.get(name, z + rng.normal(size=m))
    return X, y.astype(float), rng.integers(0, 4, m).astype(float)


def flat(params):
    return np.concatenate([np.array(params.b)[None], params.w])


def by_formula(fit, X, y, s):
    """tr(H⁻¹G) and H⁻¹ V H⁻¹ from hand derivatives, with dense matrices in the caller's units."""
    model, (m, n), theta = fit.model, X.shape, flat(fit.params).reshape(X.shape[1] + 1, -1)
    A, k = np.c_[np.ones(m), X], theta.shape[1]
    z, p = A @ theta, fit.predict(X).reshape(m, k)
    slope = p - y[:, None]
    if model.name == "softmax":
        bend = p[:, :, None] * np.eye(k) - p[:, :, None] * p[:, None]
    elif model.name == "huber":
        bend, slope = (np.abs(slope) <= model.loss.delta)[..., None], np.clip(slope, -1, 1)
    elif model.name == "custom":
        bend, slope = np.cosh(z - y[:, None])[..., None] ** -2.0, np.tanh(slope)
    else:
        bend = {"linear": np.ones_like(p), "logistic": p * (1 - p), "poisson": p}[model.name][..., None]
    unit = np.sqrt(np.cov(X.T, aweights=s, ddof=0).diagonal()) if fit.standardize else 1
    weights, r = model.penalty.per_feature(n), model.penalty.ratio
    moving = (theta != 0).ravel()

    def total(C):
        return np.einsum("iab,ip,iq->paqb", s[:, None, None] * C, A, A).reshape(theta.size, -1)[moving][
            :, moving
        ]

    G, ridge = total(bend), np.r_[0, fit.lam * (1 - r) * weights * unit**2].repeat(k)[moving]
    inverse = np.linalg.pinv(G + np.diag(ridge), rcond=1e-13, hermitian=True)
    S = inverse @ G
    left, V = s.sum() - 2 * np.trace(S) + np.trace(S @ S), G
    if model.name == "linear":
        V = G * (s @ slope[:, 0] ** 2) / left
    elif model.name in ("huber", "custom"):
        V = total(slope[..., None] ** 2) * s.sum() / left
    reading = np.eye(theta.size)
    reading[:k, :k] -= (k > 1) / k
    reading = reading[:, moving] @ inverse
    return np.trace(S), np.sqrt(np.diag(reading @ V @ reading.T)).reshape(flat(fit.params).shape)


def log_cosh(z, y):
    return jnp.logaddexp(z - y, y - z)


def make(name, *arguments):
    if name == "custom":
        return jaxreg.Model(log_cosh, *arguments)
    return jaxreg.huber(1.0, *arguments) if name == "huber" else getattr(jaxreg, name)(*arguments)


def assert_matches_formula(fit, X, y, s):
    dof, errors = by_formula(fit, X, y, s)
    assert fit.dof == pytest.approx(dof, rel=1e-7)
    assert flat(fit.standard_errors()) == pytest.approx(errors, rel=1e-6)


NAMES = ["linear", "logistic", "softmax", "poisson", "huber", "custom"]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("lam", "intercept", "standardize"), [(0, True, False), (3, True, True), (3, False, False)]
)
def test_every_model_matches_the_dense_formula(name, lam, intercept, standardize):
    X, y, s = rows(name)
    X = X * [1, 10, 0.1, 1] + [0, 5, 0, -2]
    model = make(name, jaxreg.l2([1, 0, 2, 0.5]), intercept)
    assert_matches_formula(jaxreg.fit(model, X, y, lam, weights=s, standardize=standardize), X, y, s)


@pytest.mark.parametrize("name", ["linear", "logistic", "softmax"])
def test_wide_data_matches_the_dense_formula(name):
    X, y, s = rows(name, 30, 70)
    model = make(name, jaxreg.l2(np.r_[1, 1, 1, 0, np.linspace(0.5, 2, 66)]))
    assert_matches_formula(jaxreg.fit(model, X + 3, y, 20, weights=s), X + 3, y, s)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("ratio", [1, 0.6])
def test_l1_counts_only_the_active_weights(name, ratio):
    X, y, s = rows(name)
    fit = jaxreg.fit(
        make(name, jaxreg.elastic_net(ratio)),
        X + 1,
        y,
        {"linear": 25, "huber": 15, "custom": 15}.get(name, 9) / ratio,
        weights=s,
    )
    assert 0 < np.count_nonzero(fit.params.w) < fit.params.w.size
    assert_matches_formula(fit, X + 1, y, s)
    if ratio == 1:
        assert fit.dof == pytest.approx(np.count_nonzero(fit.params.w) + (2 if name == "softmax" else 1))


@pytest.mark.parametrize("intercept", [True, False])
def test_a_lasso_with_no_weights_left_is_the_mean(intercept):
    X, y, _ = rows("linear")
    fit = jaxreg.fit(jaxreg.linear(jaxreg.l1(), intercept), X, y, 1e4)
    assert fit.dof == pytest.approx(float(intercept))
    assert flat(fit.standard_errors()) == pytest.approx([intercept * y.std(ddof=1) / M**0.5, 0, 0, 0, 0])


def test_south_african_heart_disease(reference_data):
    table = np.genfromtxt(reference_data / "textbook/SAheart.data", delimiter=",", names=True, dtype=None)
    names = "sbp", "tobacco", "ldl", "famhist", "obesity", "alcohol", "age"
    X = np.column_stack([table[c] for c in names])
    fit = jaxreg.fit(jaxreg.logistic(), X, table["chd"], 0)
    published = [0.964, 0.006, 0.026, 0.057, 0.225, 0.029, 0.004, 0.010]
    assert flat(fit.standard_errors()) == pytest.approx(published, abs=5e-4)
    assert fit.dof == pytest.approx(8)


@pytest.mark.parametrize(("name", "degree"), [("Longley", 1), ("Filip", 10), ("Pontius", 2)])
def test_certified_errors_of_ill_conditioned_columns(reference_data, name, degree):
    path = reference_data / f"nist/{name}.dat"
    lines = [line.split() for line in path.read_text().splitlines()[:60]]
    certified = [
        float(line[2]) for line in lines if len(line) == 3 and line[0][0] == "B" and line[0][1:].isdigit()
    ]
    table = np.loadtxt(path, skiprows=60)
    fit = jaxreg.fit(jaxreg.linear(), jaxreg.polynomial(table[:, 1:], degree), table[:, 0], 0, tol=1e-4)
    assert flat(fit.standard_errors()) == pytest.approx(certified, rel=1e-5)


@pytest.mark.parametrize("name", ["linear", "logistic"])
def test_errors_are_the_spread_over_fresh_noise(name):
    rng, model = np.random.default_rng(1), make(name)
    X = rng.normal(size=(M, N))
    z = X @ [0.5, -0.5, 0.2, 0]
    draws = z + rng.normal(size=(150, M)) if name == "linear" else z + rng.logistic(size=(150, M)) > 0
    fits = [jaxreg.fit(model, X, y, 10) for y in draws]
    reported = np.mean([flat(fit.standard_errors()) for fit in fits[:20]], axis=0)
    assert reported == pytest.approx(np.std([flat(fit.params) for fit in fits], axis=0), rel=0.2)


@pytest.mark.parametrize("name", ["linear", "logistic"])
def test_offsets_and_scales_change_only_the_units(name):
    X, y, _ = rows(name)
    X, scale = np.round(X * 64) / 64, np.array([1e7, 1, 1e-7, 1])
    plain, moved = (jaxreg.fit(make(name), A, y, 0) for A in (X, X * scale + [0, 1.7e9, 0, 0]))
    assert moved.standard_errors().w * scale == pytest.approx(plain.standard_errors().w, rel=1e-6)


@pytest.mark.parametrize("name", ["linear", "softmax"])
def test_dependent_columns_have_a_rank_and_need_a_penalty_for_errors(name):
    X, y, _ = rows(name)
    doubled = np.c_[X, X[:, 0]]
    fit, alone = jaxreg.fit(make(name), doubled, y, 0), jaxreg.fit(make(name), X, y, 0)
    assert fit.dof == pytest.approx(alone.dof)
    with pytest.raises(InputError, match="do not determine"):
        fit.standard_errors()
    shared = jaxreg.fit(make(name), doubled, y, 1e-11).standard_errors().w
    assert shared[0] == pytest.approx(alone.standard_errors().w[0] / 2, rel=1e-5)


def test_a_fit_through_every_row_has_no_errors():
    X, y, _ = rows("linear", 8, 20)
    fit = jaxreg.fit(jaxreg.linear(), X, y, 0)
    assert fit.dof == pytest.approx(8)
    with pytest.raises(InputError, match="no standard errors"):
        fit.standard_errors()


@pytest.mark.parametrize("penalty", [jaxreg.l2(), jaxreg.l1()])
def test_several_targets_are_each_on_their_own(penalty):
    X, y, s = rows("linear")
    Y, lams, model = np.c_[y, 100 + y**2, -3 * y], [9.0, 30.0, 9.0], jaxreg.linear(penalty)
    together = jaxreg.fit(model, X, Y, lams, weights=s)
    for t, lam in enumerate(lams):
        dof, errors = by_formula(jaxreg.fit(model, X, Y[:, t], lam, weights=s), X, Y[:, t], s)
        assert together.dof[t] == pytest.approx(dof)
        assert flat(together.standard_errors())[:, t] == pytest.approx(errors, rel=1e-6)


def test_single_precision():
    X, y, s = rows("linear")
    single, double = (jaxreg.fit(jaxreg.linear(), X, y, weights=s, dtype=t) for t in ("float32", "float64"))
    assert flat(single.standard_errors()) == pytest.approx(flat(double.standard_errors()), rel=1e-4)


@pytest.mark.parametrize(
    "layout", [np.ascontiguousarray, np.asfortranarray, lambda X: X.repeat(2, 1)[:, ::2]]
)
@pytest.mark.parametrize("change", ["last digit", "shuffle", "sign", "target"])
def test_changed_arrays_are_refused(layout, change):
    X, y, _ = rows("linear")
    X = layout(X)
    fit, asked = (jaxreg.fit(jaxreg.linear(), X, y) for _ in range(2))
    before = asked.dof
    if change == "last digit":
        X[7, 2] = np.nextafter(X[7, 2], 9)
    elif change == "target":
        y[3] += 1
    else:
        X[:] = X[::-1].copy() if change == "shuffle" else -X
    with pytest.raises(InputError, match="changed since the fit"):
        fit.standard_errors()
    assert asked.dof == before


def test_changing_the_weights_or_the_returned_parameters_changes_nothing():
    X, y, s = rows("logistic")
    fit, untouched = (jaxreg.fit(jaxreg.logistic(), X, y, weights=s) for _ in range(2))
    expected = untouched.dof
    s[:], fit.params.w[:] = 1, 0
    assert fit.dof == expected


def test_nothing_is_computed_until_asked_and_then_once(monkeypatch):
    calls, real = [], inference.uncertainty
    monkeypatch.setattr(inference, "uncertainty", lambda *a: calls.append(1) or real(*a))
    best = jaxreg.sweep(jaxreg.linear(), *rows("linear")[:2]).best
    assert not calls
    restored = pickle.loads(pickle.dumps(best))
    assert (restored.dof, *restored.standard_errors().w) == (best.dof, *best.standard_errors().w)
    assert len(calls) == 1


def test_too_many_coupled_parameters_are_refused_with_their_count(monkeypatch, tmp_path):
    monkeypatch.setattr("jaxreg.solvers.sensitivity.curvature.MOST_COUPLED", 14)
    X, y, _ = rows("softmax")
    fit = jaxreg.fit(jaxreg.softmax(), X, y)
    for ask in (fit.standard_errors, lambda: jaxreg.sweep(jaxreg.softmax(), X, y, cv="alo")):
        with pytest.raises(InputError, match="15 × 15"):
            ask()
    fit.save(tmp_path / "model.json")
    assert jaxreg.load(tmp_path / "model.json").params.w == pytest.approx(fit.params.w)


@pytest.mark.parametrize("faint", [1e-7, 1e-5])
def test_wide_errors_keep_directions_too_faint_for_the_kernel(faint):
    rng, lam = np.random.default_rng(0), 0.01
    X = rng.normal(size=(40, 3)) @ rng.normal(size=(3, 200)) + faint * rng.normal(size=(40, 200))
    y = rng.normal(size=40)
    fit = jaxreg.fit(jaxreg.linear(), X, y, lam)
    _, s, V = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    kept = s**2 / (s**2 + lam)
    variance = np.sum((fit.predict(X) - y) ** 2) / (39 - np.sum(2 * kept - kept**2))
    expected = np.sqrt(variance * V.T**2 @ (s / (s**2 + lam)) ** 2)
    np.testing.assert_allclose(fit.standard_errors().w, expected, rtol=1e-6)
