"""Groups, bounds, held weights and the user's own penalties, against independent answers."""

import pickle
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import lsq_linear
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import MultiTaskLasso

import jaxreg
from jaxreg import InputError, Penalty, group_lasso, l1, l2
from jaxreg.inputs.own_penalty import examined

with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(Path(__file__).parent)
    from proximal_oracle import by_groups, minimizer, shrunk, with_box

N, LABELS = 9, ["a", "b", "a", "c", "c", "c", "b", "d", "d"]
LAMS = np.array([60.0, 20.0, 6.0, 0.5])
DIFFERENCES = np.diff(np.eye(N), axis=0)
Q = DIFFERENCES.T @ DIFFERENCES


def absolute(w):
    return jnp.abs(w).sum()


def soft(w, step):
    return jnp.sign(w) * jnp.maximum(jnp.abs(w) - step, 0)


def roughness(w):
    return jnp.sum(jnp.diff(w, axis=0) ** 2) / 2


def variation(w):
    return jnp.sum(jnp.sqrt(0.01 + jnp.diff(w) ** 2))


def variation_slope(w):
    return DIFFERENCES.T @ (DIFFERENCES @ w / np.sqrt(0.01 + (DIFFERENCES @ w) ** 2))


def nuclear(w):
    return jnp.linalg.svd(w, compute_uv=False).sum()


def nuclear_prox(w, step):
    U, values, Vt = w.__array_namespace__().linalg.svd(w, full_matrices=False)
    return U * (values - step).clip(0) @ Vt


def in_ball(w):
    return jnp.where(jnp.linalg.norm(w) <= 1, 0.0, jnp.inf)


def at_most_two(w):
    return jnp.where(jnp.count_nonzero(w) <= 2, 0.0, jnp.inf)


def largest_two(w, step):
    return w * (jnp.abs(w) >= jnp.sort(jnp.abs(w))[-2])


def data(name, m=90, n=N, targets=1):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(m, n)) + 0.6 * rng.normal(size=(m, 1)) + 1
    w = np.zeros((n, 3))
    w[[0, 2, 3, 4]] = [[1.5, -1, 0], [-1, 0, 1], [0.5, 1, 0], [0, 0.4, -0.6]]
    z = (X - 1) @ w + rng.logistic(size=(m, 3))
    y = {"linear": z[:, 0] if targets == 1 else z, "logistic": (z[:, 0] > 0) * 1, "softmax": z.argmax(axis=1)}
    return X, y[name]


def assert_same(fit, expected, X, zeros=True):
    w, sd = expected[0], X.std(axis=0)
    error = np.linalg.norm((fit.params.w - w).T * sd) / max(np.linalg.norm(w.T * sd), 1e-6)
    assert error <= 3 * fit.solver_error + 1e-9
    assert fit.solver_error <= 1e-6
    assert not zeros or np.array_equal(fit.params.w == 0, w == 0)
    assert np.allclose(fit.params.b, expected[1], atol=1e-5)


CASES = {
    "groups": (group_lasso(LABELS), None, {"prox": by_groups(LABELS)}),
    "sparse groups": (group_lasso(LABELS) + 0.3 * l1(), None, {"prox": by_groups(LABELS, 0.3)}),
    "groups and ridge": (
        group_lasso(LABELS) + l2(np.arange(N)),
        None,
        {"prox": by_groups(LABELS), "smooth_slope": lambda w: np.arange(N)[:, None] * w, "stiffness": N},
    ),
    "groups in a box": (group_lasso(LABELS), (-0.2, 0.5), {"prox": with_box(by_groups(LABELS), -0.2, 0.5)}),
    "groups away from 0": (
        group_lasso(LABELS),
        (0.05, None),
        {"prox": with_box(by_groups(LABELS), 0.05, None)},
    ),
}


@pytest.mark.parametrize("name", ["linear", "logistic"])
@pytest.mark.parametrize("case", CASES)
def test_built_in_penalties_reach_the_minimizer(case, name):
    (penalty, bounds, oracle), (X, y) = CASES[case], data(name)
    lams = LAMS / (1 if name == "linear" else 4)
    found = jaxreg.sweep(getattr(jaxreg, name)(penalty, bounds=bounds), X, y, lams, cv=None)
    for lam in lams:
        assert_same(found.at(lam), minimizer(name, X, y, lam, **oracle), X)


@pytest.mark.parametrize(
    ("name", "penalty", "oracle"),
    [
        ("linear", Penalty(roughness), {"smooth_slope": lambda w: Q @ w, "stiffness": 4}),
        ("logistic", Penalty(roughness), {"smooth_slope": lambda w: Q @ w, "stiffness": 4}),
        ("linear", Penalty(variation), {"smooth_slope": variation_slope, "stiffness": 40}),
        (
            "linear",
            Penalty(roughness) + l1() / 2,
            {"smooth_slope": lambda w: Q @ w, "stiffness": 4, "prox": lambda w, t: shrunk(w, t / 2)},
        ),
        ("softmax", group_lasso(), {"prox": by_groups(range(N))}),
    ],
)
def test_other_penalties_reach_the_minimizer(name, penalty, oracle):
    X, y = data(name)
    found = jaxreg.sweep(getattr(jaxreg, name)(penalty), X, y, LAMS, cv=None)
    for lam in LAMS:
        fit = found.at(lam)
        assert_same(fit, minimizer(name, X, y, lam, **oracle), X)
        with jax.enable_x64():
            assert fit.cost == pytest.approx(float(fit.model(fit.params, X, y, lam)), rel=1e-12)


def test_multi_task_lasso_is_scikit_learns():
    X, y = data("linear", targets=3)
    peer = MultiTaskLasso(40 / len(X), tol=1e-14, max_iter=100_000).fit(X, y)
    assert_same(jaxreg.fit(jaxreg.linear(group_lasso()), X, y, 40), (peer.coef_.T, peer.intercept_), X)
    with pytest.raises(InputError, match="ties the targets together"):
        jaxreg.sweep(jaxreg.linear(group_lasso()), X, y, per_target=True)


def test_nuclear_norm_gives_a_low_rank():
    X, y = data("linear", targets=3)
    found = jaxreg.sweep(jaxreg.linear(Penalty(nuclear, nuclear_prox)), X, y, cv=None)
    assert found.converged.all()
    assert [np.linalg.matrix_rank(found.params.w[i]) for i in (0, 1, -1)] == [0, 1, 3]
    assert_same(
        found.at(found.lams[8]), minimizer("linear", X, y, found.lams[8], nuclear_prox), X, zeros=False
    )


def test_a_prox_of_the_users_own_follows_the_lasso_on_raw_columns():
    X, y = load_breast_cancer(return_X_y=True)
    lams = np.geomspace(1e5, 1, 25)
    own, built_in = (
        jaxreg.sweep(jaxreg.logistic(p), X, y, lams, cv=None) for p in (Penalty(absolute, soft), l1())
    )
    assert np.array_equal(own.params.w == 0, built_in.params.w == 0)
    assert np.allclose(own.params.w * X.std(axis=0), built_in.params.w * X.std(axis=0), atol=2e-5)


@pytest.mark.parametrize("lam", [0, 5.0])
def test_bounds_are_in_the_callers_units_and_exact(lam):
    X, y = data("linear")
    X, lower, upper = X * np.geomspace(0.1, 30, N), np.r_[-np.inf, 0, -0.1, np.zeros(6)], 0.3
    fit = jaxreg.fit(jaxreg.linear(bounds=(lower, upper)), X, y, lam, standardize=True)
    A = np.r_[X - X.mean(axis=0), np.sqrt(lam) * np.diag(X.std(axis=0))]
    peer = lsq_linear(A, np.r_[y - y.mean(), np.zeros(N)], (lower, upper), "bvls", tol=1e-14)
    assert_same(fit, (peer.x, y.mean() - X.mean(axis=0) @ peer.x), X)
    assert np.array_equal((fit.params.w == upper) * 1 - (fit.params.w == lower), peer.active_mask)


@pytest.mark.parametrize("make", [l2, l1, lambda weights: group_lasso(None, weights)])
def test_an_infinite_weight_is_a_dropped_column(make):
    (X, y), kept = data("linear"), np.arange(N) != 2
    held, dropped = (
        jaxreg.sweep(jaxreg.linear(make(weights)), columns, y)
        for weights, columns in ((np.where(kept, 1, np.inf), X), (np.ones(N - 1), X[:, kept]))
    )
    assert not held.params.w[:, 2].any()
    assert np.allclose(held.lams, dropped.lams)
    assert np.allclose(held.mean_score, dropped.mean_score, rtol=1e-5)
    assert held.best.cost == pytest.approx(dropped.best.cost)
    assert held.best.dof == pytest.approx(dropped.best.dof, rel=1e-5)


def test_the_automatic_grid_starts_where_the_first_group_enters():
    X, y = data("linear")
    slopes, labels = X.T @ (y - y.mean()), np.array(LABELS)
    top = max(np.linalg.norm(slopes[labels == g]) / np.sqrt(np.sum(labels == g)) for g in "abcd")
    found = jaxreg.sweep(jaxreg.linear(group_lasso(LABELS)), X, y)
    assert found.lams[0] == pytest.approx(top, rel=1e-7)
    assert not found.params.w[0].any()
    assert found.params.w[1].any()


def test_standardizing_scales_by_the_folds_own_rows():
    X, y = data("linear")
    X, train = X * np.geomspace(0.01, 100, N), np.arange(len(y)) < 60
    folds, sd = [(np.flatnonzero(train), np.flatnonzero(~train))], X[train].std(axis=0)
    for penalty, oracle in (
        (group_lasso(LABELS), {"prox": by_groups(LABELS)}),
        (Penalty(roughness), {"smooth_slope": lambda w: Q @ w, "stiffness": 4}),
    ):
        w, b = minimizer("linear", X[train] / sd, y[train], 20, **oracle)
        found = jaxreg.sweep(jaxreg.linear(penalty), X, y, [20], cv=folds, standardize=True, score="mse")
        assert found.mean_score[0] == pytest.approx(
            np.mean((X[~train] / sd @ w + b - y[~train]) ** 2), rel=1e-5
        )


def test_a_smoothness_penalty_fills_in_a_constant_column_on_wide_data():
    X, y = data("linear", m=7)
    X[:, 4] = 3
    centred = X - X.mean(axis=0)
    w = np.linalg.solve(centred.T @ centred + 2 * Q, centred.T @ y)
    fit = jaxreg.fit(jaxreg.linear(Penalty(roughness)), X, y, 2)
    assert np.allclose(fit.params.w, w, atol=1e-9)
    assert fit.params.w[4] == pytest.approx((w[3] + w[5]) / 2)


def test_wide_groups_are_found_on_working_sets():
    (X, y), labels = data("linear", m=40, n=900), np.arange(900) % 225
    found = jaxreg.sweep(jaxreg.linear(group_lasso(labels)), X, y, np.geomspace(80, 4, 12), cv=None)
    for lam, w, b in zip(found.lams, *found.params, strict=True):
        slopes, w = (X.T @ (y - X @ w - b)).reshape(4, 225) / (2 * lam), w.reshape(4, 225)
        used = w.any(axis=0)
        assert np.linalg.norm(slopes[:, ~used], axis=0).max() <= 1
        assert np.allclose(slopes[:, used], w[:, used] / np.linalg.norm(w[:, used], axis=0), atol=2e-4)
    assert 10 < used.sum() < 100


def test_tied_minimizers_are_still_answers():
    X, y = data("linear")
    single = jaxreg.fit(jaxreg.linear(group_lasso()), X, y, 10)
    twice = jaxreg.fit(jaxreg.linear(group_lasso()), np.c_[X, X[:, :3]], y, 10)
    assert twice.cost == pytest.approx(single.cost, rel=1e-11)
    assert twice.solver_error <= 1e-6


@pytest.mark.parametrize(
    "model",
    [
        jaxreg.linear(group_lasso(LABELS) + l1() / 4, bounds=(-0.5, None)),
        jaxreg.linear(Penalty(roughness)),
        jaxreg.linear(Penalty(variation)),
    ],
    ids=repr,
)
def test_dof_errors_and_alo_follow_from_how_the_fit_moves_with_y(model):
    X, y = data("linear", m=40)
    fit, moved = (
        jaxreg.fit(model, X, y, 8, tol=1e-11),
        [jaxreg.fit(model, X, y + 1e-5 * e, 8, tol=1e-11) for e in np.eye(40)],
    )
    S = np.array([other.predict(X) - fit.predict(X) for other in moved]) / 1e-5
    assert fit.dof == pytest.approx(np.trace(S), rel=1e-4)
    residuals = y - fit.predict(X)
    sigma = np.linalg.norm(residuals) / np.linalg.norm(np.eye(40) - S)
    spread = np.linalg.norm([other.params.w - fit.params.w for other in moved], axis=0) / 1e-5
    assert np.allclose(fit.standard_errors().w, sigma * spread, rtol=1e-3)
    alo = jaxreg.sweep(model, X, y, [8], cv="alo", score="mse").mean_score[0]
    assert alo == pytest.approx(np.mean((residuals / (1 - np.diag(S))) ** 2), rel=1e-4)


def test_dof_is_refused_where_it_is_not_defined():
    X, y = data("linear", targets=3)
    for penalty, cause in (
        (Penalty(nuclear, nuclear_prox), "prox of your own"),
        (group_lasso(), "ties them"),
    ):
        with pytest.raises(InputError, match=cause):
            _ = jaxreg.fit(jaxreg.linear(penalty), X, y, 40).dof
        with pytest.raises(InputError, match=cause):
            jaxreg.sweep(jaxreg.linear(penalty), X, y, [40], cv="alo")


def test_a_changed_global_changes_the_answer_and_not_an_old_cost():
    (X, y), strength = data("linear"), [1.0]
    model = jaxreg.linear(Penalty(lambda w: strength[0] * roughness(w)))
    first, expected = jaxreg.sweep(model, X, y, [6.0, 2.0], cv=None), jaxreg.fit(model, X, y, 6)
    strength[0] = 3.0
    assert np.allclose(jaxreg.fit(model, X, y, 2).params.w, expected.params.w)
    assert first.at(6).cost == pytest.approx(expected.cost)


def test_penalties_add_scale_compare_and_pickle():
    penalty = np.float64(2) * group_lasso(LABELS, {"d": 0, "a": 1, "b": 2, "c": 3}) + sum([l1(), l2() / 2])
    w = np.arange(N) - 2.0
    expected = 2 * (2 + 2 * np.sqrt(17) + 3 * np.sqrt(14)) + np.abs(w).sum() + w @ w / 4
    assert penalty(w) == pytest.approx(expected)
    assert float(penalty(jnp.asarray(w))) == pytest.approx(expected)
    model = jaxreg.poisson(penalty, bounds=(0, None))
    assert pickle.loads(pickle.dumps(model)) == model != jaxreg.poisson(penalty, bounds=(0, 1))
    assert (
        repr(model)
        == "poisson(2 * group_lasso(<4 groups>, weights=<4 values>) + l1() + 0.5 * l2(), bounds=(0, None))"
    )


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: {"bounds": (1, 0)}, "crossed"),
        (lambda: {"bounds": ([0, 0], None)}, "2 lower bounds but X has 9"),
        (lambda: {"bounds": 0}, r"Give \(lower, upper\)"),
        (lambda: {"bounds": (np.nan, 1)}, "lower bound is nan"),
        (lambda: {"penalty": l1(np.full(N, np.inf)), "bounds": (1, 2)}, "outside its bounds"),
        (lambda: {"penalty": group_lasso([0, 0, 1])}, "3 group labels but X has 9"),
        (lambda: {"penalty": group_lasso([[0, 1], [2]])}, "flat list"),
        (lambda: {"penalty": group_lasso(LABELS, [1, 2])}, "4 groups but 2 weights"),
        (lambda: {"penalty": -1 * l1()}, "at least 0"),
        (lambda: {"penalty": group_lasso(LABELS) + group_lasso()}, "prox of .* is unknown"),
        (lambda: {"penalty": Penalty(absolute, soft) + l1()}, "prox of .* is unknown"),
        (lambda: {"penalty": roughness}, "wrap a function"),
        (lambda: {"penalty": Penalty(lambda w: w**2)}, "must be one"),
        (lambda: {"penalty": Penalty(absolute)}, "kink at w = 0"),
        (lambda: {"penalty": Penalty(lambda w: jnp.linalg.norm(w - np.arange(N)))}, "kink where"),
        (
            lambda: {"penalty": Penalty(in_ball, lambda w, t: w / (jnp.linalg.norm(w) / 2).clip(1))},
            "infinite at",
        ),
        (lambda: {"penalty": Penalty(at_most_two, largest_two)}, "not convex"),
        (
            lambda: {"penalty": Penalty(absolute, lambda w, t: jax.pure_callback(shrunk, w, w, t))},
            "no derivative",
        ),
        (lambda: {"penalty": l1() / "a"}, "above 0"),
        (lambda: {"penalty": Penalty(lambda w: absolute(jnp.diff(w) - 1))}, "kink where"),
        (lambda: {"penalty": Penalty(absolute, lambda w, step: soft(w, 1.01 * step))}, "does not belong"),
        (lambda: {"penalty": Penalty(absolute, lambda w, step: soft(w, step)[1:])}, "must return a new w"),
        (
            lambda: {"penalty": Penalty(lambda w: jnp.sum(w != 0) / 2, lambda w, t: w * (w**2 > t))},
            "not convex",
        ),
    ],
)
def test_bad_input_names_its_cause(make, cause):
    with pytest.raises(InputError, match=cause):
        jaxreg.fit(jaxreg.linear(**make()), *data("linear"))


def lasso(t):
    return jaxreg.logistic(l1(jnp.linspace(1, t[0], N)))


def boxed_groups(t):
    return jaxreg.logistic(group_lasso(LABELS) + t[0] / 4 * l1(), bounds=(-t[1], None))


def own_terms(t):
    return jaxreg.logistic(
        Penalty(absolute, soft) + Penalty(lambda w: t[0] * roughness(w - t[1] * jnp.arange(N)))
    )


@pytest.mark.parametrize("make", [lasso, boxed_groups, own_terms])
def test_argmin_has_the_derivatives_of_finite_differences(make):
    X, y = data("logistic")
    direction, at = np.random.default_rng(1).normal(size=X.shape), np.array([0.8, 0.1, 3.0, 0.0])

    def summary(t):
        w, b = jaxreg.argmin(make(t), X + t[3] * direction, y, t[2])
        return jnp.sin(np.arange(N)) @ w + b, w

    with jax.enable_x64():
        both = jax.jit(jax.value_and_grad(summary, has_aux=True))
        (_, w), slopes = both(at)
        differences = [(both(at + h)[0][0] - both(at - h)[0][0]) / 2e-5 for h in 1e-5 * np.eye(4)]
        assert 0 < np.count_nonzero(w) < N
        assert np.allclose(slopes, np.array(differences), rtol=1e-5, atol=1e-8)


def test_path_takes_groups_under_vmap():
    X, y = data("linear", targets=3)
    weights = np.array([np.ones(len(y)), np.arange(len(y)) < 60])
    with jax.enable_x64():
        found = jax.vmap(lambda s: jaxreg.path(jaxreg.linear(group_lasso(LABELS)), X, y, LAMS, s))(weights)
        (w, b), error = jax.device_get(found)
    expected = minimizer("linear", X[:60], y[:60], LAMS[0], by_groups(LABELS))
    assert error.max() <= 1e-6
    assert np.array_equal(w[1, 0] == 0, expected[0] == 0)
    assert np.allclose(np.r_[w[1, 0], b[1, :1]], np.r_[expected[0], expected[1][None]], atol=1e-5)


@pytest.mark.parametrize("n", [N, 60])
def test_a_faint_ridge_term_still_splits_a_weight_between_bounded_twins(n):
    X, y = data("linear", m=200, n=n)
    X[:, 1] = X[:, 0]
    model = jaxreg.linear(
        l2(np.r_[1, 3, np.ones(n - 2)]), bounds=(np.r_[-np.inf, 0.1, np.zeros(n - 2)], None)
    )
    w = jaxreg.sweep(model, X, y, np.geomspace(1e4, 1e-4, 9), cv=None).params.w
    assert w[0, 1] == 0.1
    assert w[-1, 0] == pytest.approx(3 * w[-1, 1], rel=1e-5)


@pytest.mark.parametrize(
    "value",
    [
        lambda w: jnp.sum(jnp.where(jnp.abs(w) <= 1e4, w**2 / 2, 1e4 * (jnp.abs(w) - 5e3))),
        lambda w: jnp.sum(w**2 + 1e-30 * w**4),
        lambda w: jnp.sum(w**2) + jnp.maximum(w[0] - 1e3 * absolute(w[1:]), 0) ** 2,
    ],
)
def test_a_penalty_that_is_quadratic_only_nearby_is_not_taken_for_one(value):
    with jax.enable_x64():
        assert not examined(jaxreg.linear(Penalty(value)), (N,), np.float64, matrices=True).is_ridge


def test_a_constraint_counts_for_nothing_at_a_lam_of_0():
    X, y = data("linear")
    model = jaxreg.linear(Penalty(in_ball, lambda w, step: w / jnp.linalg.norm(w).clip(1)))
    fit = jaxreg.fit(model, X, y, 0)
    assert np.linalg.norm(fit.params.w) > 1
    assert float(model(fit.params, X, y, 0.0)) == pytest.approx(fit.cost, rel=1e-5)


def test_a_penalty_on_the_edges_of_a_graph_is_known_to_be_quadratic():
    penalty = Penalty(lambda w: jnp.sum((w[np.arange(1, N)] - w[np.arange(N - 1)]) ** 2) / 2)
    with jax.enable_x64():
        (term,) = examined(jaxreg.linear(penalty), (N,), np.float64, matrices=True).penalty.terms
    assert np.array_equal(term.quadratic, Q)
