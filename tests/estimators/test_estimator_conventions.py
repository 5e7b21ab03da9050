import copy
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import jaxreg
from jaxreg.estimators import Classifier, Regressor

rng = np.random.default_rng(0)
X = rng.normal(size=(60, 4))
y = X[:, 0] + rng.normal(size=60)
labels = np.where(y > 0, "yes", "no")


@parametrize_with_checks([Regressor(), Regressor(1.0), Classifier()])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_a_grid_search_over_a_pipeline_in_two_processes_agrees_with_ridge():
    values = [0.1, 10.0, 1000.0]
    ours = GridSearchCV(make_pipeline(StandardScaler(), Regressor()), {"regressor__lam": values}, n_jobs=2)
    theirs = GridSearchCV(make_pipeline(StandardScaler(), Ridge()), {"ridge__alpha": values})
    assert_allclose(*(search.fit(X, y).cv_results_["mean_test_score"] for search in (ours, theirs)))


def test_a_model_object_survives_clone_and_pickle_and_the_rows_stay_behind():
    fitted = clone(Classifier(model=jaxreg.logistic())).fit(X, labels)
    stored = pickle.dumps(fitted)
    again = pickle.loads(stored)
    assert again.model == again.sweep_.model == jaxreg.logistic()
    assert_allclose(again.predict_proba(X), fitted.predict_proba(X), rtol=0)
    assert X[7, 1].tobytes() not in stored


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_keep_their_names(frame):
    table = frame(dict(zip("abcd", X.T, strict=True)) | {"y": y, "label": labels})
    features = table[list("abcd")]
    fitted = Regressor().fit(features, table["y"])
    assert tuple(fitted.feature_names_in_) == fitted.fit_.feature_names == tuple("abcd")
    assert fitted.sweep_.best.feature_names == tuple("abcd")
    assert_allclose(fitted.predict(features), Regressor().fit(X, y).predict(X))
    assert Classifier().fit(features, table["label"]).classes_.tolist() == ["no", "yes"]
    with pytest.raises(ValueError, match="feature names should match"):
        fitted.predict(table[list("bacd")])


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_array, sparse.lil_array])
def test_sparse_input_gives_the_dense_answer(kind):
    dense = X * (X > 0)
    for estimator, target, method in (Regressor, y, "predict"), (Classifier, labels, "predict_proba"):
        found, wanted = (getattr(estimator().fit(A, target), method)(A) for A in (kind(dense), dense))
        assert_allclose(found, wanted, rtol=1e-6)


@pytest.mark.parametrize("estimator", [Regressor, Classifier])
def test_a_sparse_matrix_too_large_to_make_dense_is_refused_with_its_size(estimator):
    with pytest.raises(jaxreg.InputError, match=r"\(100000, 10000000\).* 8,000.0 GB"):
        estimator().fit(sparse.eye_array(10**5, 10**7, format="csr"), np.arange(10**5) % 2)


def test_weights_and_groups_are_routed():
    groups, weights = np.arange(60) // 5, np.arange(60) % 3 + 1.0
    with config_context(enable_metadata_routing=True):
        estimator = Regressor(cv=GroupKFold(3)).set_fit_request(groups=True, sample_weight=True)
        estimator.set_score_request(sample_weight=False)
        params = {"groups": groups, "sample_weight": weights}
        found = cross_validate(estimator, X, y, cv=2, params=params, return_estimator=True)["estimator"][0]
    options = {"cv": GroupKFold(3), "groups": groups[30:], "weights": weights[30:]}
    assert_allclose(found.sweep_.scores, jaxreg.sweep(jaxreg.linear(), X[30:], y[30:], **options).scores)


def test_a_splitters_groups_are_routed_without_a_request():
    groups = np.arange(60) // 5
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StandardScaler(with_std=False), Regressor(cv=GroupKFold(3)))
        found = pipeline.fit(X, y, groups=groups)[-1]
    assert_allclose(found.sweep_.scores, Regressor(cv=GroupKFold(3)).fit(X, y, groups=groups).sweep_.scores)


def test_a_number_is_every_rows_weight():
    ours, theirs = (model(3.0).fit(X, y, sample_weight=2.0) for model in (Regressor, Ridge))
    assert_allclose(ours.coef_, theirs.coef_)
    assert ours.score(X, y, 2.0) == pytest.approx(theirs.score(X, y))


@pytest.mark.parametrize(
    "given",
    [
        {"penalty": "l1"},
        {"l1_ratio": 1.0},
        {"penalty": "elasticnet", "l1_ratio": 1.0},
        {"penalty": jaxreg.l1(np.ones(4))},
        {"model": jaxreg.linear(jaxreg.l1())},
    ],
)
def test_select_from_model_keeps_every_nonzero_weight_of_a_lasso(given):
    estimator = Regressor(6.0, **given)
    selector = SelectFromModel(estimator).fit(X, X @ [10, 0.5, 0, 0])
    assert selector.get_support().tolist() == [True, True, False, False]
    assert clone(selector.estimator_).get_params() == estimator.get_params()


@pytest.mark.parametrize("per_target", [False, True])
def test_a_pickle_leaves_out_a_large_path(per_target):
    wide = np.random.default_rng(1).normal(size=(30, 400))
    fitted = Regressor(per_target=per_target).fit(wide, wide[:, :20])
    stored = pickle.dumps(fitted)
    again = pickle.loads(stored)
    assert len(stored) < 15 * fitted.coef_.nbytes
    assert_allclose(again.predict(wide), fitted.predict(wide), rtol=0)
    assert_allclose(again.sweep_.best.params.w, fitted.coef_.T, rtol=0)
    assert repr(again.sweep_) == repr(fitted.sweep_) and len(fitted.sweep_.params.w) >= 100
    assert_allclose(copy.deepcopy(fitted).sweep_.params.w, fitted.sweep_.params.w, rtol=0)
    with pytest.raises(jaxreg.InputError, match="Fit again"):
        _ = again.sweep_.params
