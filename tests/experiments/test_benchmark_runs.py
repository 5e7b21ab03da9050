import json
import sys
from dataclasses import replace

import numpy as np
import pytest

from experiments.benchmark import report
from experiments.benchmark.__main__ import main
from experiments.benchmark.cases import CASES
from experiments.benchmark.measure import Judge, Result, run_case

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads /proc")


def test_every_case_makes_a_problem():
    for case in (case for case in CASES.values() if case.m):
        problem = case.problem(1000)
        assert np.isfinite(problem.X).all() and (problem.lams > 0).all(), case.name
        assert set(problem.folds) == set(range(5))


def test_the_l1_grid_starts_where_the_first_weight_enters():
    for name in (
        "lasso-tall",
        "group-logistic-wide",
        "poisson-l1-5000x50-mixed",
        "huber-l1-5000x50-heavy-tailed",
    ):
        problem = CASES[name].problem(100)
        oracle = Judge(problem, 1)._oracle(0)
        assert [oracle.minimizer(f * problem.lams[0])[0].any() for f in (1.001, 0.999)] == [False, True]


def test_jaxreg_and_a_peer_do_the_same_job(tmp_path, capsys):
    options = ["--cases", "linear-tall-raw", "--tools", "jaxreg", "scikit-learn", "--shrink", "50", "--json"]
    assert main([*options, str(tmp_path / "run.json")]) == 0
    ours, peer = json.loads((tmp_path / "run.json").read_text())["results"]
    np.testing.assert_allclose(ours["score"], peer["score"], rtol=1e-8)
    assert ours["error"] < 1e-6 and peer["error"] < 1e-6 and ours["peak"] > 1e7
    printed = capsys.readouterr().out
    assert f"| {min(peer['times']) / min(ours['times'][1:]):.3g}× |" in printed
    firsts = [f"{min(peer['times']) / first:.3g}×" for first in (ours["cached_first"], ours["times"][0])]
    assert "| {} | {} |".format(*firsts) in printed and peer["cached_first"] is None


def test_a_peer_past_the_cap_is_stopped():
    case = replace(CASES["logistic-tall"], m=2_000, n=50)
    (result,) = run_case(case, ["scikit-learn-newton"], cap=0.01)
    assert report.measurement(result, [])["time"] == "> 10 ms"


def test_tables_sort_by_ratio_and_mark_bounds():
    fast, slow, single = "linear-l2-100x5", "logistic-l1-100x5", "fit-logistic-l2-500x30"
    results = [
        Result(fast, "jaxreg", (100, 5), times=[0.5, 1.0]),
        Result(fast, "glmnet", (100, 5), cut_at=8.0),
        Result(slow, "jaxreg", (100, 5), times=[9.0, 2.0]),
        Result(slow, "glmnet", (100, 5), times=[1.0], error=1e-3),
        Result(slow, "adelie", (100, 5), failure="no memory"),
        Result(single, "jaxreg", (500, 30), times=[9.0, 1.0]),
        Result(single, "scikit-learn", (500, 30), times=[0.1], error=1e-2),
        Result(single, "scikit-learn", (500, 30), tol=1e-9, times=[3.0], error=1e-7),
    ]
    text = report.tables(results, by_ratio=True)
    assert text.index("| 0.5× |") < text.index("| 3× |") < text.index("| > 8× |")
    assert "2 of 2 sweeps: at least 2.00×" in text and "failed: no memory" in text
