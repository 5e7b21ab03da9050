"""Each script of the lecture runs, prints, draws, and shows what it claims to."""

import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy.optimize import lsq_linear

LECTURE = Path(__file__).parents[2] / "experiments" / "lecture"


@pytest.fixture
def lesson(tmp_path, monkeypatch, capsys):
    """Run one script, and return its variables."""
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")

    def run(name):
        [script] = LECTURE.glob(f"*_{name}.py")
        with plt.rc_context({"savefig.dpi": 30}):
            variables = runpy.run_path(str(script))
        assert capsys.readouterr().out and (tmp_path / f"{name}.png").is_file()
        return SimpleNamespace(**variables)

    yield run
    plt.close("all")


def test_the_line_fails_where_the_sigmoid_does_not_and_polynomials_bend_the_boundary(lesson):
    shown = lesson("classification")
    assert shown.line_errors > 0 == shown.sigmoid_errors
    assert shown.sigmoid.predict([[shown.crossing]]) == pytest.approx([0.5])
    assert shown.accuracy[1] < 0.9 and shown.accuracy[2] > 0.97


def test_only_the_squared_error_cost_has_negative_curvature(lesson):
    shown = lesson("choice_of_loss")
    assert shown.least_curvature["squared error"] < -0.1
    assert shown.least_curvature["log-loss"] > 0
    assert shown.gap < 1e-14


def test_one_rule_trains_both_models_to_their_minimum(lesson):
    shown = lesson("gradient_descent")
    for name in ("linear", "logistic"):
        assert shown.step_gap[name] < 1e-12 and shown.fit_gap[name] < 1e-6


def test_decay_is_the_penalty(lesson):
    shown = lesson("weight_decay")
    assert shown.gap < 1e-12
    assert 0 < shown.decayed[-1, 0] < 0.6 * shown.free[-1, 0]


def test_the_curve_tells_rates_apart_and_scaling_speeds_descent(lesson):
    shown = lesson("practice")
    slow, right, _ = shown.rates.final_cost
    assert slow > 10 * right and shown.rates.status[2] == "diverged"
    assert shown.runs["scaled"].status == "converged" and shown.runs["scaled"].steps < 20
    assert shown.runs["raw"].final_cost > 2 * shown.runs["scaled"].final_cost
    assert shown.gap < 1e-12


def test_a_training_cost_of_zero_does_not_carry_over(lesson):
    shown = lesson("overfitting")
    assert shown.houses[6].best.cost < 1e-20
    assert shown.houses[6].mean_score[0] > 50 * shown.houses[2].mean_score[0]
    assert shown.bias[0] > 10 * shown.variance[0] and shown.variance[-1] > 10 * shown.bias[-1]


def test_each_remedy_helps_and_regularization_keeps_every_feature(lesson):
    shown = lesson("three_remedies")
    overfitted, *cured = shown.new_loss
    assert len(cured) == 3 and max(cured) < 0.7 * overfitted
    free, _, fewer, shrunk = (fit.params.w for fit in shown.fits.values())
    assert len(fewer) < 15 and np.count_nonzero(shrunk) == 30
    assert np.linalg.norm(shrunk) < 0.8 * np.linalg.norm(free)


def test_the_quartics_last_two_weights_vanish(lesson):
    shown = lesson("selective_penalty")
    w, b = shown.selective.params
    assert (np.abs(w[2:]) < 0.02 * np.abs(shown.quartic.params.w[2:])).all()
    np.testing.assert_allclose(
        shown.selective.predict(shown.X), shown.quadratic.predict(shown.X[:, :2]), atol=0.02
    )
    as_written = np.mean((shown.X @ w + b - shown.price) ** 2) / 2 + 1000 * w[2] ** 2 + 1000 * w[3] ** 2
    assert shown.selective.cost == pytest.approx(as_written)


def test_a_huge_lam_leaves_the_mean(lesson):
    shown = lesson("regularized_cost")
    np.testing.assert_allclose(shown.linear.at(0).predict(shown.houses), shown.price, atol=1e-9)
    np.testing.assert_allclose(shown.linear.at(1e12).predict(shown.houses), shown.price.mean(), atol=1e-9)
    np.testing.assert_allclose(shown.logistic.at(1e12).predict(shown.points), shown.y.mean(), atol=1e-6)
    assert (np.diff(shown.logistic.train_score) > 0).all()


def test_any_positive_lam_makes_the_normal_equation_solvable(lesson):
    shown = lesson("normal_equation")
    assert list(shown.ranks.values()) == [8, 21, 21]
    assert max(shown.gaps.values()) < 1e-9


def test_every_slip_is_caught(lesson):
    shown = lesson("slips")
    assert [report.verdict for report in shown.reports.values()] == ["fail"] * 4
    scale, form, sign, labels = (report.findings[0] for report in shown.reports.values())
    assert (scale.kind, form.kind, sign.kind) == ("data_scale", "penalty_form", "penalty_scale")
    assert (scale.factor, sign.factor) == pytest.approx((40, -1)) and "data term" in labels.message
    assert shown.gaps[1] < 1e-12 and shown.gaps[2] > 0.1


def test_the_best_lam_removes_the_peak_of_double_descent(lesson):
    shown = lesson("double_descent")
    peak = shown.unpenalized.argmax()
    assert shown.widths[peak] + 1 == shown.m
    assert shown.unpenalized[peak] > 10 * max(shown.unpenalized[:peak].min(), shown.unpenalized[-1])
    assert (shown.best[1:] < 1.05 * shown.best[:-1]).all()


def test_under_adam_the_penalty_gives_ridge_and_decay_gives_a_cap(lesson):
    shown = lesson("adam_and_decay")
    np.testing.assert_allclose(*shown.weights["plain descent"], atol=1e-12)
    penalized, decayed = shown.weights["Adam"]
    np.testing.assert_allclose(penalized, shown.ridge, atol=1e-6)
    centred = shown.X - shown.X.mean(axis=0)
    capped = [lsq_linear(centred, shown.y, (-1 / d, 1 / d), method="bvls").x for d in shown.decays]
    np.testing.assert_allclose(decayed, capped, atol=0.01)


def test_the_command_collects_the_chosen_figures(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["lecture", "selective", "--out", str(tmp_path / "figures")])
    runpy.run_path(str(LECTURE), run_name="__main__")
    assert [path.name for path in (tmp_path / "figures").iterdir()] == ["selective_penalty.png"]
