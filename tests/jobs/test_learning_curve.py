import numpy as np
import pytest
from matplotlib.figure import Figure

import jaxreg
from jaxreg import ConvergenceError, InputError, JaxregWarning, formulas, learning_curve

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(60, 3))
Y = X @ [1.0, -1, 0] + RANDOM.normal(size=60)


def test_at_full_size_the_scores_are_those_of_the_normal_equation():
    weights, folds = RANDOM.uniform(0.5, 2, 60), np.arange(60) % 3
    curve = learning_curve(jaxreg.linear(), X, Y, 2.0, sizes=[0.25, 1.0], cv=folds, weights=weights)
    scores = np.empty((2, 3))
    for fold in range(3):
        test, train = ((X[rows], Y[rows]) for rows in (folds == fold, folds != fold))
        params = formulas.normal_equation(*train, 2.0, weights[folds != fold])
        scores[0, fold] = formulas.linear_cost(params, *test, 0, weights[folds == fold])
        scores[1, fold] = formulas.linear_cost(params, *train, 0, weights[folds != fold])
    mean, training = np.average(scores, axis=1, weights=np.bincount(folds, weights))
    se = np.sqrt(np.average((scores[0] - mean) ** 2, weights=np.bincount(folds, weights)) / 2)
    assert list(curve.sizes) == [10, 40]
    np.testing.assert_allclose(
        [curve.mean_score[1], curve.train_score[1], curve.score_se[1]], [mean, training, se]
    )
    np.testing.assert_array_equal(curve.plot(Figure().subplots()).lines[0].get_ydata(), curve.mean_score)


def test_as_many_rows_as_parameters_are_fitted_exactly_and_one_more_is_not():
    curve = learning_curve(jaxreg.linear(), X, Y, 0, sizes=[4, 5])
    assert curve.train_score[0] < 1e-20 and curve.train_score[1] > 1e-3


def test_a_rare_class_is_in_the_smallest_sample():
    curve = learning_curve(jaxreg.logistic(), X, np.where(np.arange(60) < 3, "rare", "common"), 1.0, cv=3)
    assert curve.sizes[0] == 4 and curve.sizes[-1] == 40 and np.isfinite(curve.scores).all()


def test_separable_samples_are_marked_and_the_rest_stand():
    with pytest.warns(JaxregWarning, match="with 2 rows.*separable"):
        curve = learning_curve(jaxreg.logistic(), X, Y > 0, 0, sizes=[2, 40], cv=3)
    assert list(np.isnan(curve.mean_score)) == [True, False]
    with pytest.raises(ConvergenceError, match="separable"):
        learning_curve(jaxreg.logistic(), X, Y > 0, 0, sizes=[2], cv=3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (dict(sizes=[49]), "1 to 48"),
        (dict(sizes=[2.5]), "whole"),
        (dict(lam=[1, 2]), "one number"),
        (dict(cv=None), "folds"),
    ],
)
def test_bad_settings_are_named(changes, message):
    with pytest.raises(InputError, match=message):
        learning_curve(jaxreg.linear(), X, Y, **{"lam": 1.0} | changes)
