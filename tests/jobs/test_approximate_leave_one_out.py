"""cv="alo", against refits without each row and against the Newton step written out."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxreg
from jaxreg import JaxregWarning, Params
from jaxreg.jobs import single_rows

pytestmark = pytest.mark.filterwarnings("ignore:the best lam")
NAMES = ["linear", "logistic", "softmax", "poisson", "huber", "custom"]


def log_cosh(z, y):
    return jnp.logaddexp(z - y, y - z)


def case(name, penalty=None, intercept=True, m=60, n=4):
    rng = np.random.default_rng(2)
    X = rng.normal(size=(m, n))
    z = X[:, :3] @ [1, -0.7, 0.3]
    y = {
        "logistic": z + rng.logistic(size=m) > 0,
        "softmax": np.digitize(z + rng.logistic(size=m), [-0.7, 0.7]),
        "poisson": rng.poisson(np.exp(z / 2)),
    }.get(name, z + rng.normal(size=m))
    first = {"custom": [log_cosh], "huber": [1.5]}.get(name, [])
    model = getattr(jaxreg, "Model" if name == "custom" else name)(*first, penalty or jaxreg.l2(), intercept)
    return model, X, y.astype(float)


def both(model, X, y, lams, **options):
    return (jaxreg.sweep(model, X, y, lams, cv=cv, **options) for cv in ("alo", "loo"))


def assert_closes_the_gap(alo, loo, share):
    """The training score is also near the refits', so the error is measured against that distance."""
    assert np.abs(alo.mean_score - loo.mean_score).max() < share * (loo.mean_score - loo.train_score).min()


@pytest.mark.parametrize("name", NAMES[1:])
def test_it_is_close_to_refitting(name):
    model, X, y = case(name)
    alo, loo = both(model, X, y, [3.0], weights=np.arange(60) % 3)
    assert_closes_the_gap(alo, loo, 0.08)
    assert alo.scores.shape == loo.scores.shape == (1, 40)
    assert alo.solver_error.shape == (1, 1)


@pytest.mark.parametrize("name", NAMES[:4])
def test_l1_is_close_to_refitting(name):
    model, X, y = case(name, jaxreg.elastic_net(0.9))
    alo, loo = both(model, X, y, [4.0], fold_lam="per_row")
    assert 0 < np.count_nonzero(alo.params.w) < alo.params.w.size
    assert_closes_the_gap(alo, loo, 0.25)


@pytest.mark.parametrize("fold_lam", ["same", "per_row"])
@pytest.mark.parametrize("n", [4, 90])
def test_the_lasso_is_exact_for_rows_that_leave_the_signs_alone(fold_lam, n):
    model, X, y = case("linear", jaxreg.l1(), n=n)
    Y = np.c_[y, 50 - y + X[:, 3]]
    alo, loo = both(model, X, Y, [22.0], fold_lam=fold_lam, per_target=True)
    assert (np.isclose(alo.scores, loo.scores, rtol=1e-5).mean(axis=1) > 0.3).all()


@pytest.mark.parametrize(
    ("name", "n", "intercept", "fold_lam"),
    [
        ("logistic", 4, True, "per_row"),
        ("softmax", 4, True, "same"),
        ("poisson", 70, False, "same"),
        ("softmax", 70, True, "per_row"),
    ],
)
def test_it_is_one_newton_step_on_the_cost_without_the_row(name, n, intercept, fold_lam):
    model, X, y = case(name, jaxreg.l2(np.r_[0, np.linspace(1, 2, n - 1)]), intercept, n=n)
    X, lam = X + 1, 2.0
    alo = jaxreg.sweep(model, X, y, [lam], cv="alo", fold_lam=fold_lam)
    theta = np.concatenate([alo.params.b, alo.params.w[0]])

    def cost(flat, weights, lam):
        theta_ = flat.reshape(theta.shape)
        return model(Params(theta_[1:], theta_[0]), X, y, lam, weights)

    derivatives = jax.jit(lambda *at: (cost(*at), jax.grad(cost)(*at), jax.hessian(cost)(*at)))
    with jax.enable_x64(True):
        for i, row in enumerate(np.eye(60)[:4]):
            _, gradient, H = derivatives(
                theta.ravel(), 1 - row, lam * (59 / 60 if fold_lam == "per_row" else 1)
            )
            stepped = theta.ravel() - np.linalg.pinv(H, rcond=1e-12) @ np.asarray(gradient)
            assert alo.scores[0, i] == pytest.approx(float(derivatives(stepped, row, 0.0)[0]), rel=1e-5)


@pytest.mark.parametrize("fold_lam", ["same", "per_row"])
def test_plain_ridge_is_exact(fold_lam):
    alo, loo = both(*case("linear"), [0, 1, 30], fold_lam=fold_lam)
    assert (alo.scores == loo.scores).all()


def test_ridge_with_uneven_rows_and_a_lam_for_each():
    model, X, y = case("linear")
    alo, loo = both(
        model, X, np.c_[y, X[:, 3] + y**2], [30.0], fold_lam="per_row", weights=1 + np.arange(60) % 3
    )
    assert_closes_the_gap(alo, loo, 0.01)


def test_standardizing_keeps_the_scaling_of_all_rows():
    model, X, y = case("linear")
    X = X * [1e7, 1, 1e-7, 1]
    alo = jaxreg.sweep(model, X, y, [5.0], cv="alo", standardize=True)
    assert alo.scores == pytest.approx(jaxreg.sweep(model, X / X.std(axis=0), y, [5.0], cv="loo").scores)


def test_offsets_scales_and_copied_columns_change_nothing():
    model, X, y = case("logistic")
    X = np.round(X * 64) / 64
    awkward = np.c_[X * [1e7, 1, 1e-7, 1] + [0, 1.7e9, 0, 0], X[:, 3]]
    plain, moved = (jaxreg.sweep(model, A, y, [0.0], cv="alo").scores for A in (X, awkward))
    assert moved == pytest.approx(plain, rel=1e-5)


@pytest.mark.parametrize("model", [jaxreg.linear(), jaxreg.huber(100.0)])
def test_near_interpolation(model):
    X, y = [[1, 0, 2, 1, 3], [0, 1, 1, 4, 1], [2, 2, 0, 1, 0], [1, 3, 1, 0, 2]], [1, 2, 4, 3]
    found = jaxreg.sweep(model, X, y, [1, 1e-7, 1e-12], cv="alo", score="mse").mean_score
    assert found == pytest.approx([0.81479658692, 0.61591427699, 0.61591427699], rel=1e-5)


@pytest.mark.parametrize("score", ["auc", "accuracy", "mse"])
def test_other_scores_follow_the_refits(score):
    alo, loo = both(*case("logistic"), [3.0], score=score)
    assert alo.mean_score == pytest.approx(loo.mean_score, abs=2e-3)
    assert alo.scores.shape == (1, 1 if score == "auc" else 60)


def test_the_only_row_of_a_category_is_refitted(monkeypatch):
    model, X, y = case("huber", m=60)
    X = np.c_[X[:, :3], np.arange(60) == 7]
    alo, loo = both(model, X, y, [3.0, 0.0])
    assert alo.scores[1, 7] == pytest.approx(loo.scores[1, 7], rel=1e-5)

    monkeypatch.setattr(single_rows, "FEW_REFITS", 0)
    with pytest.warns(JaxregWarning, match="leverage of 1"):
        short = jaxreg.sweep(model, X, y, [3.0, 0.0], cv="alo")
    assert np.isnan(short.mean_score[1])
    assert (short.best_lam, short.mean_score[0]) == (3, alo.mean_score[0])


def test_more_rows_than_could_be_refitted():
    model, X, y = case("logistic", m=single_rows.MOST_REFITS + 1000)
    alo = jaxreg.sweep(model, X, y, [0.0], cv="alo")
    assert (alo.mean_score - alo.train_score) * len(y) == pytest.approx([5], rel=0.05)  # Akaike's correction
