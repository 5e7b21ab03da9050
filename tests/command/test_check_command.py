import json

import pytest

from jaxreg.command import execute

ANSWERS = """
import numpy as np
from jaxreg.formulas import huber_gradient, linear_gradient, poisson_gradient, softmax_gradient

print("loading")
unanswered = None

def cost(theta, X, y, lam):
    z = X @ theta
    return np.mean(np.logaddexp(0, z) - y * z) + lam * theta @ theta / (2 * len(y))

def careless(theta, X, y, lam):
    print("working")
    return (X.T @ (1 / (1 + np.exp(-X @ theta)) - y) + lam * theta) / len(y)

def right(theta, X, y, lam):
    return careless(theta, X, y, 0) + lam * np.append(0, theta[1:]) / len(y)

def loss(z, y):
    return (z - y) ** 2 / 2
"""


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    (tmp_path / "a.py").write_text(ANSWERS)
    (tmp_path / "t.csv").write_text("size,age,s,price\n1.5,30,1,2\n2.5,10,2,5\n4,20,3,6.5\n3,70,1,1\n")
    monkeypatch.chdir(tmp_path)
    return lambda line: (execute(["check", *line.split()]), *capsys.readouterr())


@pytest.mark.parametrize(
    "line",
    [
        "a.py:right --model logistic --flat --dtype float32",
        "a.py:softmax_gradient --model softmax",
        "a.py:poisson_gradient --model poisson --lam 0",
        "a.py:huber_gradient --model huber --delta 1",
        "a.py:linear_gradient --model a.py:loss",
        "a.py:linear_gradient t.csv --target price --weights s",
    ],
)
def test_a_right_gradient_passes(check, line):
    status, out, _ = check(line)
    assert (status, out.splitlines()[0]) == (0, "gradient check: pass")


def test_an_answer_is_graded_as_one_json_object(check):
    status, out, _ = check("a.py:careless --cost a.py:cost --model logistic --flat --json")
    report = json.loads(out)
    assert (status, report["verdict"], report["model"]) == (1, "fail", "logistic")
    assert [(finding["source"], finding["kind"], finding["where"]) for finding in report["findings"]] == [
        ("gradient", "intercept_penalized", ["b"]),
        ("cost", "intercept_penalized", ["b"]),
    ]


def test_the_penalty_is_the_one_asked_for(check):
    status, out, _ = check("a.py:right --model logistic --penalty l1 --flat")
    assert status == 1
    assert "follows w, as for L2" in out


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("a.py:right", "--model"),
        ("a.py:absent --model linear", "does not define"),
        ("a.py:unanswered --model linear", "is None"),
        ("a.py:np --model linear", "function"),
        ("a.py:right --model ridge", "no model"),
        ("a.py:right --model linear --lam -1", "at least 0"),
        ("a.py:right --model linear --target price", "table"),
    ],
)
def test_bad_input_exits_with_2(check, line, words):
    status, out, error = check(line)
    assert (status, out) == (2, "")
    assert words in error
