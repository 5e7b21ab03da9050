"""`sweep` against plain loops over scikit-learn's estimators."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pandas
import polars
import pytest
from sklearn import metrics, model_selection
from sklearn.linear_model import LogisticRegression, Ridge
from threadpoolctl import threadpool_info

import jaxreg
from jaxreg import ConvergenceError, InputError, JaxregWarning
from jaxreg.inputs.arrays import read_data
from jaxreg.inputs.folds import read_folds
from jaxreg.jobs import path

pytestmark = pytest.mark.filterwarnings("ignore:the best lam")

LINEAR, LOGISTIC = jaxreg.linear(), jaxreg.logistic()
rng = np.random.default_rng(0)
X = rng.normal(size=(60, 5)) * [1, 3, 0.5, 1, 2] + 1
Y = X @ rng.normal(size=(5, 3)) * [1, 0.1, 0.4] + rng.normal(size=(60, 3))
y, LABELS = Y[:, 0], Y[:, 2] > np.median(Y[:, 2])
WEIGHTS, NUMBERS, LAMS = rng.uniform(0.2, 3, 60), np.arange(60) % 5, np.array([3.0, 100, 0.1])
PAIRS = list(model_selection.PredefinedSplit(NUMBERS).split())


def predictions(X, y, lam, train, test, weights=WEIGHTS, standardize=False, per_row=False):
    lam *= weights[train].sum() / weights.sum() if per_row else 1
    X = X / np.sqrt(np.diag(np.cov(X[train].T, aweights=weights[train], ddof=0))) if standardize else X
    if y.dtype != bool:
        return Ridge(lam, solver="svd").fit(X[train], y[train], weights[train]).predict(X[test])
    peer = LogisticRegression(alpha=lam, solver="newton-cholesky", tol=1e-12)
    return peer.fit(X[train], y[train], weights[train]).predict_proba(X[test])[:, 1]


def looped(metric, X, y, pairs, weights=WEIGHTS, **options):
    def one(lam, train, test):
        return metric(
            y[test], predictions(X, y, lam, train, test, weights, **options), sample_weight=weights[test]
        )

    return np.array([[one(lam, *pair) for pair in pairs] for lam in LAMS])


def worst(y, prediction, sample_weight):
    return np.max(sample_weight * np.abs(y - prediction))


@pytest.mark.parametrize(
    ("target", "score", "metric"),
    [
        (y, "loss", lambda *a, **k: metrics.mean_squared_error(*a, **k) / 2),
        (y, "mse", metrics.mean_squared_error),
        (y, "mae", metrics.mean_absolute_error),
        (y, "r2", metrics.r2_score),
        (y, worst, worst),
        (Y, "loss", lambda *a, **k: 3 * metrics.mean_squared_error(*a, **k) / 2),
        (Y, "r2", metrics.r2_score),
        (LABELS, "loss", metrics.log_loss),
        (LABELS, "mse", metrics.brier_score_loss),
        (LABELS, "auc", metrics.roc_auc_score),
        (LABELS, "accuracy", lambda y, p, **k: metrics.accuracy_score(y, p >= 0.5, **k)),
        (LABELS, worst, worst),
    ],
)
def test_scores_and_their_summary(target, score, metric):
    model = LOGISTIC if target is LABELS else LINEAR
    sweep = jaxreg.sweep(model, X, target, LAMS, cv=NUMBERS, score=score, weights=WEIGHTS)
    scores, sizes = looped(metric, X, target, PAIRS), np.bincount(NUMBERS, WEIGHTS)
    mean = np.average(scores, axis=1, weights=sizes)
    se = np.sqrt(np.average((scores - mean[:, None]) ** 2, axis=1, weights=sizes) / 4)
    assert sweep.scores == pytest.approx(scores, rel=1e-5)
    assert (sweep.mean_score, sweep.score_se) == (pytest.approx(mean, rel=1e-5), pytest.approx(se, rel=1e-4))
    assert sweep.train_score == pytest.approx(
        looped(metric, X, target, [(np.arange(60),) * 2])[:, 0], rel=1e-5
    )
    loss = -mean if score in ("r2", "auc", "accuracy") else mean
    assert sweep.best_lam == LAMS[loss <= loss.min() + 1e-12].max()
    assert sweep.one_se_lam == LAMS[loss <= loss.min() + se[sweep.best_lam == LAMS]].max()
    assert sweep.lams.tolist() == LAMS.tolist()
    assert sweep.converged.shape == sweep.solver_error.shape == (3, 6)


@pytest.mark.parametrize("target", [y, LABELS])
@pytest.mark.parametrize(
    "splitter",
    [
        model_selection.TimeSeriesSplit(2),
        model_selection.ShuffleSplit(5, test_size=0.3, random_state=0),
        model_selection.RepeatedKFold(n_splits=3, n_repeats=5, random_state=0),
    ],
)
def test_splitters_with_scaling_and_lam_held_per_row(target, splitter):
    options = {"score": "mae", "weights": WEIGHTS, "standardize": True, "fold_lam": "per_row"}
    sweep = jaxreg.sweep(LOGISTIC if target is LABELS else LINEAR, X, target, LAMS, cv=splitter, **options)
    expected = looped(
        metrics.mean_absolute_error, X, target, list(splitter.split(X)), standardize=True, per_row=True
    )
    assert sweep.scores == pytest.approx(expected, rel=1e-5)


def test_pairs_may_repeat_rows():
    pairs = [(rng.integers(0, 60, 60), rng.integers(0, 60, 20)) for _ in range(2)]
    sweep = jaxreg.sweep(LINEAR, X, y, LAMS, cv=pairs, score="mse", weights=WEIGHTS)
    assert sweep.scores == pytest.approx(looped(metrics.mean_squared_error, X, y, pairs))


@pytest.mark.parametrize(
    ("columns", "weights", "options"),
    [
        (X, WEIGHTS, {}),
        (X, WEIGHTS, {"standardize": True}),
        (X, WEIGHTS, {"per_row": True}),
        (X, np.ones(60), {"per_row": True}),
        (rng.normal(size=(60, 90)), WEIGHTS, {}),
        (np.c_[X, 1e7 * (np.arange(60) == 7)], WEIGHTS, {}),  # one row's leverage is 1
    ],
)
def test_leave_one_out_equals_refitting(columns, weights, options):
    fold_lam, standardize = "per_row" if options.get("per_row") else "same", "standardize" in options
    sweep = jaxreg.sweep(
        LINEAR,
        columns,
        y,
        LAMS,
        cv="loo",
        score="mse",
        weights=weights,
        fold_lam=fold_lam,
        standardize=standardize,
    )
    pairs = list(model_selection.LeaveOneOut().split(X))
    expected = looped(lambda y, p, sample_weight: (y - p)[0] ** 2, columns, y, pairs, weights, **options)
    assert sweep.scores == pytest.approx(expected, rel=1e-5, abs=1e-9)


def test_leave_one_out_pools_auc():
    sweep = jaxreg.sweep(LOGISTIC, X[:23], LABELS[:23], [3.0], cv="loo", score="auc")
    held = [
        predictions(X, LABELS, 3.0, *pair, np.ones(60))[0]
        for pair in model_selection.LeaveOneOut().split(X[:23])
    ]
    assert sweep.mean_score == pytest.approx([metrics.roc_auc_score(LABELS[:23], held)])


def test_validation_rows_and_no_folds():
    held = X[40:], y[40:], WEIGHTS[40:]
    sweep = jaxreg.sweep(LINEAR, X[:40], y[:40], LAMS, validation=held, score="mse", weights=WEIGHTS[:40])
    assert sweep.scores == pytest.approx(
        looped(metrics.mean_squared_error, X, y, [np.split(np.arange(60), [40])])
    )
    alone = jaxreg.sweep(LINEAR, X[:40], y[:40], LAMS, cv=None, weights=WEIGHTS[:40])
    assert alone.params.w == pytest.approx(sweep.params.w)
    with pytest.raises(InputError, match="no held-out scores"):
        _ = alone.best


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("columns", [X, np.c_[X, rng.normal(size=(60, 80))]])
def test_a_lam_for_each_target(monkeypatch, lazy, columns):
    monkeypatch.setattr(path, "EAGER_ENTRIES", 0 if lazy else 10**9)
    lams, given = np.geomspace(1e4, 1e-2, 25), columns.copy()
    sweep = jaxreg.sweep(LINEAR, given, Y, lams, per_target=True)
    given[:] = 0  # the result must not depend on the caller's array any more
    singles = [jaxreg.sweep(LINEAR, columns, target, lams) for target in Y.T]
    assert sweep.best_lam.tolist() == [single.best_lam for single in singles]
    assert len(set(sweep.best_lam)) > 1
    assert sweep.scores == pytest.approx(np.stack([single.scores for single in singles], axis=-1))
    assert sweep.params.w == pytest.approx(np.stack([single.params.w for single in singles], axis=-1))
    for fit in (
        sweep.best,
        jaxreg.fit(LINEAR, columns, Y, sweep.best_lam),
        pickle.loads(pickle.dumps(sweep)).best,
    ):
        assert pytest.approx(np.array([single.best.params.w for single in singles])) == fit.params.w.T
        assert fit.cost == pytest.approx(sum(single.best.cost for single in singles))


def test_held_out_error_of_an_almost_exact_fit_keeps_its_digits():
    exact = X @ np.arange(5.0) + 1e-7 * y
    sweep = jaxreg.sweep(LINEAR, X, exact, [0], cv=NUMBERS, score="mse")
    expected = [np.mean((predictions(X, y, 0.0, *pair, np.ones(60)) - y[pair[1]]) ** 2) for pair in PAIRS]
    assert sweep.scores[0] * 1e14 == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("target", [y, LABELS])
def test_huge_outlier_in_one_fold_does_not_spoil_the_fit_without_it(target):
    spoiled, pairs = X.copy(), [(np.arange(1, 40), np.arange(40, 60)), (np.arange(1, 50), np.arange(50, 60))]
    spoiled[0, 1] = 1e13
    sweep = jaxreg.sweep(
        LOGISTIC if target is LABELS else LINEAR,
        spoiled,
        target,
        LAMS,
        cv=pairs,
        score="mae",
        weights=WEIGHTS,
        standardize=True,
    )
    assert sweep.scores == pytest.approx(
        looped(metrics.mean_absolute_error, X, target, pairs, standardize=True), rel=1e-5
    )


def test_counted_folds_are_stratified_grouped_and_blind_to_rows_of_weight_zero():
    labels, groups = np.arange(60) < 10, np.arange(60) // 2
    data = read_data(LOGISTIC, X, labels)
    for given in (None, groups):
        tests = np.array([test for _, test in read_folds(5, data, given, seed=1)])
        assert (tests.sum(axis=0) == 1).all()
        assert tests.sum(axis=1).tolist() == [12] * 5
        assert (tests & labels).sum(axis=1).tolist() == [2] * 5
    assert (tests[:, ::2] == tests[:, 1::2]).all()
    kept = np.arange(60) % 7 > 0
    with_zeros, without = jaxreg.sweep(LINEAR, X, y, weights=kept), jaxreg.sweep(LINEAR, X[kept], y[kept])
    assert with_zeros.scores == pytest.approx(without.scores)
    assert jaxreg.sweep(LINEAR, X[kept], y[kept], seed=1).scores[:100] != pytest.approx(without.scores[:100])


def test_cell_with_no_minimizer_is_marked_and_never_chosen():
    with pytest.warns(JaxregWarning, match=r"6 of 12 fits, with lam=0.*separable"):
        sweep = jaxreg.sweep(LOGISTIC, X, X[:, 0] > 1, [1, 0])
    assert sweep.converged.tolist() == [[True] * 6, [False] * 6]
    assert np.isnan(sweep.scores[1]).all()
    assert np.isnan(sweep.params.w[1]).all()
    assert sweep.best_lam == 1
    with pytest.raises(ConvergenceError):
        sweep.at(0)
    with pytest.raises(ConvergenceError, match="separable"):
        jaxreg.sweep(LOGISTIC, X, X[:, 0] > 1, [0])


@pytest.mark.parametrize("library", [pandas, polars])
def test_frames_keep_their_names_and_labels(library):
    frame, labels = library.DataFrame(dict(zip("abcde", X.T, strict=True))), np.where(LABELS, "yes", "no")
    fit = jaxreg.sweep(LOGISTIC, frame, library.Series(labels), LAMS).best
    assert (fit.feature_names, fit.classes.tolist()) == (tuple("abcde"), ["no", "yes"])
    assert fit.predict(frame[list("edcba")]) == pytest.approx(fit.predict(X))
    assert (fit.classify(frame) == labels).mean() > 0.7
    with pytest.raises(InputError, match="no column 'c'"):
        fit.predict(frame[list("abde")])


def test_threads_get_their_own_answers_and_leave_settings_and_inputs_alone():
    before, given = [pool["num_threads"] for pool in threadpool_info()], X.copy()

    def job(seed):
        return jaxreg.sweep(
            *((LINEAR, given, y) if seed % 2 else (LOGISTIC, given, LABELS)), seed=seed
        ).scores

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(job, range(8)))
    assert all(np.array_equal(scores, job(seed)) for seed, scores in enumerate(together))
    assert [pool["num_threads"] for pool in threadpool_info()] == before
    assert not jax.config.jax_enable_x64
    assert np.array_equal(given, X)


def test_other_lams_and_row_counts_compile_nothing(caplog):
    def job(m, low):
        jaxreg.sweep(LOGISTIC, rng.normal(size=(m, 5)), rng.random(m) < 0.5, np.geomspace(100, low, 40))

    job(60, 0.1)
    with jax.log_compiles():
        for m in range(50, 1000, 190):
            job(m, 1 / m)
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(1)
        assert "Compiling" in caplog.text


def spoiled(array, at, value):
    copy = array.astype(float)
    copy[at] = value
    return copy


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": spoiled(X, (7, 2), np.nan)}, "NaN in row 7, column 2"),
        (
            {"X": pandas.DataFrame(spoiled(X, (7, 2), np.inf), columns=list("abcde"))},
            "inf in row 7, column 'c'",
        ),
        ({"X": X * 1e-150}, "largest value of column 0 is 3.76e-150"),
        ({"X": X * 1e20, "dtype": "float32"}, "float32 allows sizes"),
        ({"X": spoiled(X, (1, 0), 1e30), "dtype": "float32"}, "column 0 overflow"),
        ({"weights": np.full(60, 1e-200)}, "largest value of weights"),
        ({"model": jaxreg.softmax(), "y": ["a", "b", np.nan] * 20}, "no label in row 2"),
        ({"score": lambda y, p: 0.0}, r"\(y, prediction, weights\)"),
        ({"validation": (X, y), "cv": "loo"}, "cv would be ignored"),
        ({"cv": [([[1, 2], [3]], [4])]}, "flat list"),
        ({"model": jaxreg.Model(lambda z, y: (z - y[0]) ** 2), "y": Y, "score": "mse"}, "cannot be compared"),
        ({"X": [["a"]] * 60}, "'a' in row 0, column 0"),
        ({"X": X[:, 0]}, "rows × features"),
        ({"X": X[:0], "y": y[:0]}, "no rows"),
        ({"y": spoiled(y, 3, np.nan)}, "y is NaN at position 3"),
        ({"y": y[:59]}, r"60 rows but y has shape \(59,\)"),
        ({"model": LOGISTIC, "y": np.ones(60)}, "only one class"),
        ({"model": LOGISTIC, "y": NUMBERS % 3}, "3 classes.*softmax"),
        ({"model": LOGISTIC, "y": ["a", None] * 30}, "no label in row 1"),
        ({"model": jaxreg.poisson(), "y": spoiled(NUMBERS, 4, -1)}, "-1 in row 4"),
        ({"model": jaxreg.linear(jaxreg.l2([1, 2]))}, "2 weights but X has 5 columns"),
        ({"model": lambda params, X, y, lam: 0.0}, "needs init"),
        ({"lams": [1, -2]}, "-2 at position 1"),
        ({"lams": []}, "at least one"),
        ({"weights": spoiled(WEIGHTS, 9, -1)}, "-1 at position 9"),
        ({"weights": np.zeros(60)}, "all weights are zero"),
        ({"cv": 61}, "more folds than the 60 rows"),
        ({"cv": 1}, "at least 2"),
        ({"cv": 2.5}, "whole number"),
        ({"cv": "kfold"}, "'loo'"),
        ({"cv": NUMBERS[1:]}, "one entry per row"),
        ({"cv": [([0, 1], [60])]}, "from 0 to 59"),
        ({"cv": [([0, 1], [])]}, "fold 0 has no test rows"),
        ({"groups": NUMBERS % 2}, "more folds than the 2 groups"),
        ({"groups": NUMBERS, "cv": "loo"}, "groups would be ignored"),
        ({"score": "auc"}, "needs classes"),
        ({"score": "rmse"}, "one of loss"),
        ({"score": lambda y, p, w: y}, "one number"),
        ({"per_target": True}, "one column for each target"),
        ({"validation": (X[:, :2], y)}, "validation rows, X has 2 columns"),
        ({"fold_lam": "mean"}, "'per_row'"),
        ({"tol": 0}, "between 0 and 1"),
        ({"dtype": "float16"}, "float64 or float32"),
    ],
)
def test_bad_input_says_where(changes, message):
    with pytest.raises(InputError, match=message):
        jaxreg.sweep(**{"model": LINEAR, "X": X, "y": y} | changes)


@pytest.mark.parametrize(
    ("model", "column", "unit"),
    [
        (jaxreg.linear(jaxreg.l1()), 1e6, 1),
        (jaxreg.linear(jaxreg.elastic_net(0.5)), 1, 1e9),
        (jaxreg.huber(1e-2), 1, 1),
        (jaxreg.Model(lambda z, y: 1e-8 * (z - y) ** 2), 1, 1),
        (LINEAR, 1e60, 1e90),
    ],
)
def test_automatic_grid_reaches_a_good_fit_whatever_the_units(model, column, unit):
    columns = X * [column, 1, 1, 1, 1]
    sweep = jaxreg.sweep(model, columns, unit * (X @ [0, 1, -2, 1, 1] + Y[:, 1] / 5), score="r2", cv=3)
    assert sweep.mean_score.max() > 0.9
    assert sweep.best.lam <= sweep.one_se_lam < sweep.lams[0]


def test_fold_numbers_in_any_container_and_rows_that_are_never_held_out():
    numbers = np.where(NUMBERS == 4, -1, NUMBERS)
    expected = looped(
        metrics.mean_squared_error, X, y, list(model_selection.PredefinedSplit(numbers).split())
    )
    for cv in (numbers.tolist(), jax.numpy.asarray(numbers), pandas.Series(numbers)):
        assert jaxreg.sweep(LINEAR, X, y, LAMS, cv=cv, score="mse", weights=WEIGHTS).scores == pytest.approx(
            expected
        )


def test_validation_targets_are_found_by_name():
    frame = pandas.DataFrame(Y, columns=list("uvw"))
    sweep = jaxreg.sweep(LINEAR, X, frame, LAMS, validation=(X, frame[list("wuv")]))
    assert sweep.mean_score == pytest.approx(sweep.train_score)


@pytest.mark.parametrize("n", [1, 9])
def test_only_constant_columns(n):
    assert jaxreg.fit(jaxreg.linear(intercept=1), np.ones((3, n)), [1, 2, 6]).params.b == pytest.approx(3)
    assert jaxreg.fit(LOGISTIC, np.ones((3, n)), [0, 1, 1]).params.b == pytest.approx(np.log(2))


def test_callers_strict_promotion_rules_do_not_reach_the_solvers():
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        assert jaxreg.sweep(LOGISTIC, X, LABELS, LAMS).converged.all()
        assert jaxreg.argmin(LINEAR, X, y, 1.0).w == pytest.approx(
            jaxreg.fit(LINEAR, X, y).params.w, rel=1e-3
        )


def test_a_job_on_known_rows_runs_inside_the_callers_jit():
    X, y = np.eye(6), np.arange(6) % 2

    def weights():
        return jaxreg.fit(jaxreg.logistic(), X, y).params.w

    np.testing.assert_allclose(jax.jit(lambda scale: scale * weights())(2.0), 2 * weights(), rtol=1e-6)


def test_penalty_weights_labelled_in_another_order_are_refused():
    pandas = pytest.importorskip("pandas")
    X = pandas.DataFrame(np.random.default_rng(0).normal(size=(20, 2)), columns=["a", "b"])
    weights = pandas.Series({"b": 0.0, "a": 1.0})
    with pytest.raises(jaxreg.InputError, match="weight for 'b' is at position 0"):
        jaxreg.fit(jaxreg.linear(jaxreg.l1(weights)), X, X.sum(axis=1), 100)
    fit = jaxreg.fit(jaxreg.linear(jaxreg.l1(weights[X.columns])), X, X.sum(axis=1), 100)
    assert (fit.params.w != 0).tolist() == [False, True]
