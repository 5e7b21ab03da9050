"""A penalty by itself, its prox, and models with penalties beyond the elastic net."""

import json
from functools import partial
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import jaxreg
from jaxreg import InputError, Penalty, check_gradient, formulas
from jaxreg.command import execute

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(30, 5)), RANDOM.normal(size=30)
GROUPS = np.array([0, 0, 1, 1, 1])


def absolute(w):
    return jnp.abs(w).sum()


def soft(factor):
    return lambda w, step: jnp.sign(w) * jnp.maximum(jnp.abs(w) - factor * step, 0)


def kinds(report):
    return [(finding.kind, finding.factor and round(finding.factor, 6)) for finding in report.findings]


def with_term(term):
    def gradient(params, X, y, lam):
        dw, db = formulas.linear_gradient(params, X, y, 0)
        return dw + lam / len(y) * term(params.w), db

    return gradient


def unit_groups(w):
    norms = np.sqrt(np.bincount(GROUPS, w**2))[GROUPS]
    return w / np.where(norms > 0, norms, 1)


def test_a_right_prox_passes_and_a_wrong_factor_is_named_with_its_cost():
    assert check_gradient(Penalty(absolute, soft(1)))
    report = check_gradient(Penalty(absolute, soft(1 / 3)))
    assert (kinds(report), report.odd_one_out) == ([("prox_scale", 0.333333)], "prox")
    assert "3× too small" in str(report) and 0.01 < report.error.relative < np.inf
    assert json.dumps(report.to_dict(), allow_nan=False)


def test_the_factor_of_a_prox_that_jumps_is_named_too():
    count = Penalty(lambda w: jnp.sum(1.0 * (w != 0)), lambda w, step: w * (w**2 > step))
    assert kinds(check_gradient(count)) == [("prox_scale", 0.5)]


def test_another_penaltys_prox_is_caught_inside_a_model():
    model = jaxreg.linear(Penalty(absolute, lambda w, step: w / (1 + step)))
    report = check_gradient(model, with_term(np.sign), X, Y)
    assert (report.verdict, kinds(report)) == ("fail", [("prox_form", None)])
    assert report.error.absolute > report.error.tolerance > 0


def test_the_slope_of_a_penalty_alone():
    smooth = Penalty(lambda w: jnp.sum(jnp.diff(w) ** 2) / 2)
    assert check_gradient(smooth, lambda w: -np.diff(np.diff(w), prepend=0, append=0))
    report = check_gradient(smooth, lambda w: -2 * np.diff(np.diff(w), prepend=0, append=0))
    assert report.verdict == "fail" and report.findings[0].factor == 2


def test_the_command_finds_a_kink_that_has_no_prox(capsys):
    Path("mine.py").write_text("import jaxreg\npenalty = jaxreg.Penalty(lambda w: abs(w).sum())")
    assert execute(["check", "mine.py:penalty"]) == 1
    assert "not_smooth in penalty" in capsys.readouterr().out


def test_a_group_lassos_gradient_and_its_usual_slips():
    model, sizes = jaxreg.linear(jaxreg.group_lasso(GROUPS)), np.sqrt([2, 2, 3, 3, 3])
    assert check_gradient(model, with_term(lambda w: sizes * unit_groups(w)), X, Y)
    assert check_gradient(model, with_term(lambda w: sizes * unit_groups(w) + (not w.any()) / 2), X, Y)
    for term, words in [
        (unit_groups, "leaves out the groups' weights"),
        (lambda w: 2 * sizes * unit_groups(w), "2× too large"),
        (lambda w: sizes * unit_groups(w) + 9 * (not w.any()), "no subgradient"),
    ]:
        report = check_gradient(model, with_term(term), X, Y)
        assert report.verdict == "fail" and words in report.findings[0].message


def test_autodiff_differences_and_formulas_agree_on_a_sum_with_bounds_and_a_held_feature():
    penalty = 2 * jaxreg.group_lasso(GROUPS) + jaxreg.elastic_net(0.3, [1, np.inf, 0, 2, 1])
    report = check_gradient(jaxreg.softmax(penalty, bounds=(0, None)), None, X, np.arange(30) % 3)
    assert report and report.sensitivity < 1e-9


def test_the_formulas_of_the_group_lasso():
    w, labels = np.array([3.0, 0, 4]), ["b", "a", "b"]
    assert formulas.group_lasso_cost(w, labels, [np.inf, 2]) == 10
    np.testing.assert_allclose(formulas.group_lasso_gradient(w, labels), np.array([0.6, 0, 0.8]) * 2**0.5)


def test_a_hand_written_cost_beside_a_weight_of_inf():
    p = [1, np.inf, 1, 2, 1]
    gradient, cost = (partial(f, penalty_weights=p) for f in (formulas.linear_gradient, formulas.linear_cost))
    assert check_gradient(jaxreg.linear(jaxreg.l2(p)), gradient, X, Y, cost=cost)


def test_bad_input():
    with pytest.raises(InputError, match="no rows"):
        check_gradient(jaxreg.l1(), None, X, Y)
    with pytest.raises(InputError, match=r"use jnp\.sum"):
        check_gradient(Penalty(jnp.square))
    with pytest.raises(InputError, match="another shape, give one as params"):
        check_gradient(Penalty(jnp.trace))
