"""The words for penalties and bounds, on the command line and in a config."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import lsq_linear

import jaxreg
from jaxreg import formulas, group_lasso, l1, l2
from jaxreg.command import execute
from jaxreg.studies import run_study

RANDOM = np.random.default_rng(0)
X = np.column_stack([RANDOM.normal(size=(45, 2)) * [1, 30], np.eye(3)[np.arange(45) % 3]])
Y = X @ [2, -0.05, 0, 0, 0] + RANDOM.normal(size=45)
SMOOTH = "import jaxreg\npenalty = jaxreg.Penalty(lambda w: {} * (w**2).sum() / 2)\n"
TRAIN = '[data]\npath = "t.csv"\ntarget = "y"\n[job]\nkind = "train"\n{}\n[model]\n{}'


@pytest.fixture(autouse=True)
def table(temporary_working_folder, monkeypatch):
    site = np.array(["east", "north", "west"] * 15)
    pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "site": site, "y": Y}).to_csv("t.csv", index=False)
    monkeypatch.setattr("jaxreg.studies.reports.study_figures", lambda study: [])


def model_of(options, monkeypatch):
    """The model that the command would fit."""
    seen = []

    def fit(model, *_, **__):
        seen.append(model)
        raise jaxreg.InputError("seen")

    monkeypatch.setattr(jaxreg, "fit", fit)
    execute(f"fit t.csv --target y {options}".split())
    return seen[0]


@pytest.mark.parametrize(
    ("options", "penalty", "bounds"),
    [
        ("--penalty group-lasso", group_lasso([0, 1, 2, 2, 2]), None),
        ("--penalty group-lasso --drop site", group_lasso(), None),
        ("--penalty mine.py:groups", 2 * group_lasso([0, 1, 2, 2, 2]), None),
        (
            "--penalty sparse-group-lasso --ratio 0.25 --penalty-group both=a,b --penalty-weight site=inf",
            0.75 * group_lasso([0, 0, 1, 1, 1], [2**0.5, np.inf]) + 0.25 * l1([1, 1] + [np.inf] * 3),
            None,
        ),
        ("--penalty-weight b=inf --lower -1", l2([1, np.inf, 1, 1, 1]), (-1, None)),
        ("--upper site=west=3 --upper site=2 --upper 1", l2(), (None, [1, 1, 2, 2, 3])),
    ],
)
def test_options_name_the_model(options, penalty, bounds, monkeypatch):
    Path("mine.py").write_text("import jaxreg\ngroups = 2 * jaxreg.group_lasso()")
    assert model_of(options, monkeypatch) == jaxreg.linear(penalty, bounds=bounds)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--penalty-group both=a,b", "groups of features are for"),
        ("--penalty group-lasso --penalty-group a,b", "NAME=A,B"),
        ("--penalty group-lasso --penalty-group u=a --penalty-group v=a", "in 'u' and in 'v'"),
        ("--penalty group-lasso --penalty-group a=b", "Rename it"),
        ("--penalty group-lasso --penalty-weight site=west=2", "no group 'site=west'"),
        ("--lower 1 --upper 0", "crossed"),
        ("--lower c=0", "no feature 'c'"),
        ("--penalty mine.py:penalty --penalty-weight a=0", "where it is defined"),
    ],
)
def test_bad_options(options, message, capsys):
    Path("mine.py").write_text(SMOOTH.format(1))
    assert execute(f"fit t.csv --target y {options}".split()) == 2
    assert message in " ".join(capsys.readouterr().err.split())


def test_a_users_penalty_is_fitted_and_predicts_without_its_file(capsys):
    Path("mine.py").write_text(SMOOTH.format(3))
    options = "--penalty mine.py:penalty --no-standardize --out result --json"
    assert execute(f"fit t.csv --target y {options}".split()) == 0
    summary, (w, b) = json.loads(capsys.readouterr().out), formulas.normal_equation(X, Y, 3.0)
    assert (summary["penalty"], summary["ratio"], summary["bounds"]) == ("custom", None, None)
    Path("mine.py").unlink()
    assert execute(["predict", "result/model.json", "t.csv"]) == 0
    np.testing.assert_allclose(np.array(capsys.readouterr().out.split()[1:], float), X @ w + b, atol=1e-6)


def test_a_standardized_study_keeps_bounds_in_the_tables_units_and_resumes_with_inf():
    model = "lower = { b = -0.03 }\npenalty_weights = { site = inf }"
    Path("study.toml").write_text(TRAIN.format("lam = 0.0", model))
    study = run_study("study.toml", "run")
    w = study.fit(study.records[0].id).params.w
    expected = lsq_linear(np.c_[X[:, :2], np.ones(45)], Y, ([-np.inf, -0.03, -np.inf], np.inf), "bvls").x
    assert list(w[1:]) == [-0.03, 0, 0, 0] and w[0] == pytest.approx(expected[0])
    again = run_study("study.toml", "run")
    assert again.computed == 0 and again.records[0].settings["model.penalty_weights"] == {"site": "inf"}


def test_a_study_runs_again_when_the_penaltys_file_changes():
    Path("study.toml").write_text(TRAIN.format("steps = 2", 'penalty = "mine.py:penalty"'))
    computed = []
    for factor in (1, 1, 2):
        Path("mine.py").write_text(SMOOTH.format(factor))
        study = run_study("study.toml", "run")
        computed.append((study.computed, study.failed))
    assert computed == [(1, []), (0, []), (1, [])]
