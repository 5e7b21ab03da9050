"""Certified and textbook answers. Parameters are listed as [b, w₁, …]."""

import re

import numpy as np
import pytest

import jaxreg

# name: (degree of the polynomial, intercept, correct digits)
NIST = {
    "Norris": (1, True, 7),
    "Pontius": (2, True, 7),
    "NoInt1": (1, False, 7),
    "NoInt2": (1, False, 7),
    "Filip": (10, True, 6),
    "Longley": (1, True, 7),
    **{f"Wampler{i}": (5, True, 7) for i in range(1, 5)},
    "Wampler5": (5, True, 5),
}


def flat(fit):
    return np.r_[fit.params.b, fit.params.w]


@pytest.mark.filterwarnings("ignore:rounding limits")
@pytest.mark.parametrize("name", NIST)
def test_nist_in_any_row_order(reference_data, name):
    degree, intercept, digits = NIST[name]
    path = reference_data / "nist" / f"{name}.dat"
    certified = np.array(re.findall(r"^\s+B\d+\s+(\S+)", path.read_text(), re.MULTILINE), float)
    table, rng = np.loadtxt(path, skiprows=60), np.random.default_rng(0)
    for _ in range(30):
        fit = jaxreg.fit(
            jaxreg.linear(intercept=intercept), jaxreg.polynomial(table[:, 1:], degree), table[:, 0], 0
        )
        assert flat(fit)[not intercept :] == pytest.approx(certified, rel=10.0**-digits, abs=0)
        table = rng.permutation(table)


def test_course_exercises(reference_data):
    def read(name):
        table = np.loadtxt(reference_data / "course" / name, delimiter=",")
        return table[:, :-1], table[:, -1]

    houses = jaxreg.fit(jaxreg.linear(), *read("ex1data2.txt"), 0)
    assert flat(houses) == pytest.approx([89597.9095428, 139.2106740, -8738.0191123], rel=1e-9)

    X, y = read("ex2data1.txt")
    exams = jaxreg.fit(jaxreg.logistic(), X, y, 0)
    assert flat(exams) == pytest.approx([-25.1613335666, 0.2062317133, 0.2014716004], rel=1e-8)
    assert exams.cost == pytest.approx(0.2034977016, abs=1e-10)
    assert (exams.classify(X) == y).sum() == 89

    X, y = read("ex2data2.txt")
    X = jaxreg.polynomial(X, 6)
    chips = jaxreg.fit(jaxreg.logistic(), X, y, 1)
    assert chips.cost == pytest.approx(0.5290027297, abs=1e-10)
    assert (chips.classify(X) == y).sum() == 98


def test_prostate_least_squares(reference_data):
    import pandas

    table = pandas.read_csv(reference_data / "textbook" / "prostate.data", sep=r"\s+")
    train, y = table.pop("train").isin([1, "T"]), table.pop("lpsa")
    X = table.iloc[:, -8:]
    X = (X - X.mean()) / X.std()
    held = X[~train], y[~train]
    sweep = jaxreg.sweep(jaxreg.linear(), X[train], y[train], [0], validation=held, score="mse")
    answer = [2.465, 0.680, 0.263, -0.141, 0.210, 0.305, -0.288, -0.021, 0.267]
    assert flat(sweep.best) == pytest.approx(answer, abs=5e-4)
    assert sweep.mean_score[0] == pytest.approx(0.521, abs=5e-4)


def test_heart_disease(reference_data):
    import pandas

    table = pandas.read_csv(reference_data / "textbook" / "SAheart.data", sep=None, engine="python")
    table["famhist"] = table["famhist"].isin([1, "Present"])
    fit = jaxreg.fit(
        jaxreg.logistic(),
        table[["sbp", "tobacco", "ldl", "famhist", "obesity", "alcohol", "age"]],
        table["chd"],
        0,
    )
    answer = [-4.1295997, 0.0057607, 0.0795256, 0.1847793, 0.9391855, -0.0345434, 0.0006065, 0.0425412]
    assert flat(fit) == pytest.approx(answer, abs=1e-7)
    assert 2 * len(table) * fit.cost == pytest.approx(483.174, abs=1e-3)
