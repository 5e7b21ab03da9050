"""Input that people really bring: rare events, repeated folds, rows of weight 0 and constant targets."""

import jax
import numpy as np
import pytest
from sklearn.model_selection import KFold, LeaveOneOut, RepeatedKFold

import jaxreg
from jaxreg import JaxregWarning
from jaxreg.estimators import Classifier, Regressor
from jaxreg.jobs import grid

rng = np.random.default_rng(0)
X = rng.normal(size=(40, 3))
Y = X[:, 0] + rng.normal(size=40)


def test_holding_the_same_rows_out_again_does_not_shrink_the_standard_error():
    once = list(KFold(5).split(X))
    first, again, shuffled = (
        jaxreg.sweep(jaxreg.linear(), X, Y, 1.0, cv=cv).score_se
        for cv in (once, once * 10, RepeatedKFold(random_state=0))
    )
    assert again == pytest.approx(first * np.sqrt(4 / 5 * 50 / 49))  # only the variance's own n − 1 differs
    assert 0.6 < shuffled / first < 1.6
    curves = [
        jaxreg.learning_curve(jaxreg.linear(), X, Y, 1.0, sizes=[32], cv=cv) for cv in (once, once * 10)
    ]
    assert curves[1].score_se == pytest.approx(again) and curves[0].score_se == pytest.approx(first)


@pytest.mark.parametrize("seed", [0, 3, 7])
@pytest.mark.parametrize("groups", [None, np.arange(20) // 2])
def test_folds_spread_rare_events(seed, groups):
    y = np.zeros(20)
    y[3:5] = 1, 2
    found = jaxreg.sweep(jaxreg.poisson(), np.c_[np.arange(20)], y, 1.0, cv=3, groups=groups, seed=seed)
    assert found.converged.all()


@pytest.mark.parametrize("cv", [5, "loo"])
def test_a_constant_target_has_no_r2_and_spoils_no_other(cv):
    alone = jaxreg.sweep(jaxreg.linear(), X, Y, score="r2", cv=cv)
    targets, options = np.c_[Y, np.ones(40)], dict(score="r2", cv=cv)
    with pytest.warns(JaxregWarning, match="constant target, so 1 of y"):
        each = jaxreg.sweep(jaxreg.linear(), X, targets, per_target=True, **options)
    with pytest.warns(JaxregWarning, match="left out of the mean"):
        shared = jaxreg.sweep(jaxreg.linear(), X, targets, **options)
    assert each.best_lam[0] == shared.best_lam == alone.best_lam
    assert np.isnan(each.mean_score[:, 1]).all() and each.best.predict(X)[:, 1] == pytest.approx(1)
    assert shared.mean_score == pytest.approx(alone.mean_score) and "nan" not in repr(each)


@pytest.mark.parametrize("cv", [LeaveOneOut(), KFold(40), 40])
def test_any_way_of_leaving_one_out_pools_the_auc(cv):
    found, expected = (jaxreg.sweep(jaxreg.logistic(), X, Y > 0, 1.0, cv=c, score="auc") for c in (cv, "loo"))
    assert found.mean_score == expected.mean_score


@pytest.mark.parametrize(("x", "y"), [(3, np.nan), (np.nan, -1), (np.inf, 1e200)])
def test_a_row_of_weight_zero_may_hold_anything(x, y):
    X, y, weights, model = np.c_[[0, 1, 2, x]], np.array([1, 2, 4, y]), [1, 1, 1, 0], jaxreg.poisson()
    fit = jaxreg.fit(model, X, y, 0, weights=weights)
    assert [fit.params.b, *fit.params.w] == pytest.approx([0, np.log(2)], abs=1e-6)
    assert Regressor(0, model="poisson").fit(X, y, weights).coef_ == pytest.approx(fit.params.w)
    with jax.enable_x64(True):
        slope = jax.grad(model)(fit.params, X, y, 0.0, np.array(weights))
        assert float(slope.w[0]) == pytest.approx(0, abs=1e-6)


def test_a_row_of_weight_zero_needs_no_label_and_no_group():
    labels, groups = np.r_[[None], np.where(Y[1:] > 0, "a", "b")], np.r_[np.nan, np.arange(39) // 3]
    found = Classifier().fit(X, labels, np.arange(40) > 0, groups)
    assert found.coef_ == pytest.approx(Classifier().fit(X[1:], labels[1:], groups=groups[1:]).coef_)


def test_an_automatic_grid_that_ends_while_the_score_falls_says_so(monkeypatch):
    monkeypatch.setattr(grid, "MOST_GROWTHS", 0)
    with pytest.warns(JaxregWarning, match="end of the grid, so a smaller one may be better"):
        jaxreg.sweep(jaxreg.linear(), X, X[:, 0])
