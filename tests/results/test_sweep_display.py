"""The table, figure and printed form of a sweep, built here from known arrays."""

import io
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import jaxreg
from jaxreg import Fit, Params, Sweep

LAMS = np.array([100.0, 10.0, 1.0, 0.1, 0.0])
LOSS = np.array([5.0, 2.2, 2.0, 3.0, 4.0])


def make_sweep(n=3, outputs=(), per_target=False, folds=2, names=None):
    base = np.arange(1.0, 1 + n * np.prod(outputs, dtype=int)).reshape(n, *outputs)

    def fit_at(index):
        lam = LAMS[index]
        return Fit(jaxreg.linear(), Params(base / (1 + lam), np.zeros(outputs)), lam, 0.0, 0.0, 9, False)

    def path():
        return Params(np.array([base / (1 + lam) for lam in LAMS]), np.zeros((5, *outputs)))

    loss = np.column_stack([np.roll(LOSS, k % 2) for k in range(outputs[0])]) if per_target else LOSS
    return Sweep(
        model=jaxreg.linear(),
        lams=LAMS,
        score_name="loss",
        maximize=False,
        scores=np.repeat(loss[:, None], folds, axis=1),
        mean_score=loss if folds else loss * np.nan,
        score_se=np.full_like(loss, 0.25 if folds else np.nan),
        train_score=loss / 2,
        solver_error=np.outer(np.arange(1, 6), np.arange(1, folds + 2)) * 1e-9,
        converged=np.ones((5, folds + 1), bool),
        feature_names=names,
        feature_sd=np.full(n, 2.0),
        device="cpu",
        dtype="float64",
        _fit_at=fit_at,
        _path=path,
    )


def drawn(sweep):
    left, right = sweep.plot(Figure().subplots(1, 2))
    left.figure.savefig(io.BytesIO(), format="png", dpi=30)
    return left, right


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_the_table_has_a_row_for_each_lam_with_its_worst_fold():
    frame = pd.DataFrame(make_sweep().table())
    np.testing.assert_array_equal(frame["lam"], LAMS)
    np.testing.assert_array_equal(frame["mean_score"], LOSS)
    np.testing.assert_allclose(frame["solver_error"], 3e-9 * np.arange(1, 6))


def test_the_table_has_a_row_for_each_lam_and_target():
    frame = pd.DataFrame(make_sweep(outputs=(2,), per_target=True).table())
    second = frame[frame["target"] == 1]
    np.testing.assert_array_equal(second["lam"], LAMS)
    np.testing.assert_array_equal(second["mean_score"], np.roll(LOSS, 1))


def test_the_printed_form_points_at_both_choices():
    lines = str(make_sweep()).splitlines()
    assert [line.split()[0] for line in lines if line.endswith(("best", "one s.e."))] == ["10", "1"]


def test_the_figure_holds_the_scores_and_scaled_weights_down_to_lam_zero():
    left, right = drawn(make_sweep())
    np.testing.assert_array_equal(left.lines[0].get_xydata(), np.column_stack([LAMS, LOSS])[::-1])
    np.testing.assert_allclose(right.lines[0].get_ydata(), 2 * 3 / (1 + LAMS[::-1]))
    assert left.get_xlim()[0] <= 0 and right.get_xlim()[0] <= 0
    assert "best λ = 1" in legend_of(left)


def test_names_are_drawn_as_written():
    names = ("$a_$", "_x", r"\frac{")
    _, right = drawn(replace(make_sweep(names=names), score_name="$_$"))
    assert legend_of(right) == list(names[::-1])


def test_a_path_without_folds_shows_only_training_scores():
    sweep = make_sweep(folds=0)
    assert legend_of(drawn(sweep)[0]) == ["training"]
    assert "mean_score" not in sweep.table()
    assert "no held-out rows" in str(sweep)


def test_a_failed_cell_is_a_gap_and_is_counted():
    sweep = make_sweep()
    sweep.converged[-1] = False
    sweep = replace(sweep, mean_score=np.where(LAMS == 0, np.nan, LOSS))
    left, right = drawn(sweep)
    assert np.isnan(left.lines[0].get_ydata()[0])
    assert 0 not in right.lines[0].get_xdata()
    assert "3 of 15 fits that did not converge" in str(sweep)


def test_of_many_features_the_largest_are_named():
    _, right = drawn(make_sweep(n=20_000))
    assert legend_of(right) == [f"w[{j}]" for j in range(19_999, 19_989, -1)]
    assert "20,000" in right.get_title()


def test_a_very_large_path_is_never_computed_for_display():
    sweep = replace(make_sweep(n=600, outputs=(2000,), per_target=True), _path=lambda: pytest.fail("forced"))
    _, right = drawn(sweep)
    np.testing.assert_allclose(right.lines[0].get_ydata()[0], 2 * np.linalg.norm(sweep.at(0).params.w[-1]))
    assert len(sweep.table()["lam"]) == 10_000
    assert "2,000 targets" in str(sweep)


def test_a_pickled_sweep_keeps_its_answers_and_model_and_not_the_rows():
    X = np.random.default_rng(0).normal(size=(300, 4))
    sweep = jaxreg.sweep(jaxreg.logistic(), X, X[:, 0] + X[::-1, 1] > 0, [1e4, 10, 0], cv=3, score="accuracy")
    stored = pickle.dumps(sweep)
    copy = pickle.loads(stored)
    assert copy.model == jaxreg.logistic()
    assert str(copy) == str(sweep)
    np.testing.assert_array_equal(copy.params.w, sweep.params.w)
    np.testing.assert_array_equal(copy.at(10).predict(X), sweep.at(10).predict(X))
    assert len(stored) < X.nbytes
