import pickle

import numpy as np
from sklearn.base import clone
from sklearn.linear_model import MultiTaskLasso, Ridge
from sklearn.model_selection import GridSearchCV

import jaxreg
from jaxreg.estimators import Regressor

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(40, 4))
Y = X @ [[1, 2], [-1, 1], [0, 0], [0, 0]] + RANDOM.normal(size=(40, 2))


def test_the_multi_task_lasso_survives_a_clone_and_a_pickle():
    fitted = clone(Regressor(16.0, penalty=jaxreg.group_lasso())).fit(X, Y)
    expected = MultiTaskLasso(16 / 40, tol=1e-12).fit(X, Y).coef_
    np.testing.assert_allclose(pickle.loads(pickle.dumps(fitted)).coef_, expected, atol=1e-5)
    assert not fitted.coef_[:, 2:].any()


def test_a_search_over_bounds_and_penalties():
    grid = {"bounds": [(0, None), (None, -5)], "penalty": [2 * jaxreg.l2(), 1e4 * jaxreg.l2()]}
    search = GridSearchCV(Regressor(1.0), grid, cv=2).fit(X, Y[:, 0])
    expected = Ridge(2.0, positive=True, tol=1e-12).fit(X, Y[:, 0]).coef_
    np.testing.assert_allclose(search.best_estimator_.coef_, expected, atol=1e-5)
