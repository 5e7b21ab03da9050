from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest

import jaxreg
from jaxreg import InputError, Params
from jaxreg.results.fit import Fit
from jaxreg.tables.predictions import predictions
from jaxreg.tables.reading import read_table

TABLE = """name,day,dose,city,sex,y
Ann,2024-01-01,1,Oslo,f,1
Bob,2024-01-02,?,Rome,m,2
Cy,2024-01-03,3,Bern,m,4
Di,2024-01-04,#DIV/0!,Oslo,f,3
Ed,2024-01-05,8,,m,9
Flo,2024-01-06,4,Oslo,f,5
Gus,2024-01-07,100,Lima,m,
"""
FEATURES = [
    [1, 0, 0, 1, 0, 0, 0],
    [4, 1, 0, 0, 1, 0, 1],
    [3, 0, 1, 0, 0, 0, 1],
    [4, 1, 0, 1, 0, 0, 0],
    [8, 0, 0.2, 0.6, 0.2, 1, 1],
    [4, 0, 0, 1, 0, 0, 0],
]


def fit_for(data):
    names = data.preparation.feature_names
    params = Params(np.arange(1.0, len(names) + 1), 0.5)
    return Fit(jaxreg.linear(), params, 1.0, 0, 0, len(data.y), True, names, preparation=data.preparation)


def test_each_decision_is_made_and_reported(loaded):
    data = loaded(TABLE)
    levels = ("city=Bern", "city=Oslo", "city=Rome", "city is missing")
    assert data.preparation.feature_names == ("dose", "dose is missing", *levels, "sex=m")
    assert np.allclose(data.X, FEATURES)
    for decision in [
        "1 row with no target",
        "'name' is left",
        "'day' is left",
        "2 gaps",
        "'sex' is a category",
    ]:
        assert decision in " ".join(data.notes)


def test_rows_with_gaps_can_be_dropped(loaded):
    data = loaded(TABLE, missing="drop", groups="sex")
    assert data.X.tolist() == [[1, 1], [3, 0], [4, 1]] and data.groups.tolist() == [0, 1, 0]
    assert "Left out 3 rows with a gap in 'dose', 'city'." in data.notes


def test_a_weight_counts_as_repeated_rows_in_the_mean_that_fills_gaps(loaded):
    weighted = loaded("x,n,y\n1,3,1\n5,1,2\n90,0,3\n,1,4\n", weights="n")
    assert weighted.X[-1].tolist() == [2, 1] and weighted.weights.tolist() == [3, 1, 0, 1]


@pytest.mark.parametrize(
    ("targets", "model", "y"),
    [
        ("no yes no", "logistic", ["no", "yes", "no"]),
        ("1.0 2.0 1.0", "logistic", [1, 2, 1]),
        ("a b c", "softmax", ["a", "b", "c"]),
        ("1 2 3", "linear", [1.0, 2.0, 3.0]),
    ],
)
def test_the_target_chooses_the_model(targets, model, y, loaded):
    data = loaded("x,y\n" + "".join(f"{i}.5,{value}\n" for i, value in enumerate(targets.split())))
    assert data.model_name == model and repr(data.y.tolist()) == repr(y)


@pytest.mark.parametrize(
    ("column", "names"),
    [
        (["AA", "Aa", "aa"], ["x=AA", "x=Aa", "x=aa"]),
        (["1st", "2nd", "3rd"], ["x=1st", "x=2nd", "x=3rd"]),
        (["+", "-"], ["x=-"]),
        (["none", "some"], ["x=some"]),
        (["cafe\u0301", "café", "tea"], ["x=tea"]),
        (["5%", "7.5%"], ["x"]),
        ([f"{i} kg" for i in range(12)], ["x"]),
    ],
)
def test_labels_are_told_from_numbers_and_gaps(column, names, loaded):
    data = loaded("x,y\n" + "".join(f"{cell},{i}\n" for i, cell in enumerate(column * 3)))
    assert list(data.preparation.feature_names) == names


def test_numbers_in_mixed_units_are_an_error(loaded):
    with pytest.raises(InputError, match="line 14: column 'x' holds '300 g'"):
        loaded("x,y\n" + "".join(f"{i} kg,{i}\n" for i in range(12)) + "300 g,1\n")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": ("day",)}, "'day' cannot be a feature"),
        ({"features": ("y",)}, "both a target and a feature"),
        ({"drop": ("dose,city,sex",)}, "no column left"),
        ({"degree": 40}, "more than 1,000,000 features"),
        ({"weights": "dose"}, "line 3: column 'dose'.*weight"),
        ({"groups": "city"}, "line 6: column 'city' is empty"),
        ({"target": ("city",), "model": "linear"}, "line 2: column 'city' holds 'Oslo'"),
        ({"target": ("y,dose",), "model": "poisson"}, "fits one target"),
    ],
)
def test_options_that_cannot_be_met_say_why(options, message, loaded):
    with pytest.raises(InputError, match=message):
        loaded(TABLE, **options)


def test_a_new_table_is_prepared_as_the_training_table_was(loaded, tmp_path):
    fit = fit_for(loaded(TABLE))
    (tmp_path / "new.csv").write_text("SEX;more;City;dose\nm;1;rome;\nf;2;Lima;2,5\n")
    columns, notes = predictions(fit, read_table(tmp_path / "new.csv"))
    expected = np.array([FEATURES[1], [2.5, 0, 0.2, 0.6, 0.2, 0, 0]]) @ fit.params.w + 0.5
    assert np.allclose(columns["prediction"], expected)
    assert "'dose': 1 gap filled" in notes[0] and "'Lima' did not occur" in notes[1]


def test_levels_that_are_numbers_match_however_they_are_stored(loaded):
    fit = fit_for(loaded("x,y\n" + "1,1\n2.0,2\n3+,4\n" * 2, categorical=("x",)))
    assert fit.predict(pd.DataFrame({"x": [2, 1]})).tolist() == [2.5, 1.5]


@pytest.mark.parametrize("degree", [1, 2])
def test_python_can_give_the_tables_columns_or_the_features(degree, loaded, tmp_path):
    data = loaded(TABLE, degree=degree)
    fit = fit_for(data)
    expected = replace(fit, preparation=None).predict(jaxreg.polynomial(FEATURES, degree))
    raw = pd.read_csv(tmp_path / "t.csv")[:6]
    named = pl.DataFrame(data.X, schema=fit.feature_names)
    for X in (
        raw,
        pl.read_csv(tmp_path / "t.csv")[:6],
        raw[["dose", "city", "sex"]].to_numpy(),
        data.X,
        named,
    ):
        assert np.allclose(fit.predict(X), expected)
    with pytest.raises(InputError, match="no column 'city'"):
        fit.predict(raw.drop(columns="city"))
