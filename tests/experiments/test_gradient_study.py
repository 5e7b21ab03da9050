from importlib import import_module
from pathlib import Path

import pytest


@pytest.fixture
def study(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "experiments")
    return import_module("gradient_study")


def test_one_seed_of_the_gradient_study_meets_every_target(study, monkeypatch):
    monkeypatch.setattr(study, "LAMS", (1e-4, 1e3))
    tally = study.run(1, peers={})
    assert len(study.BUGS) >= 15
    assert all(any(tally[dtype, "graded", "above"]) for dtype in study.PRECISIONS)
    assert [target for target, _, met in study.targets(tally) + study.loop_targets(1) if not met] == []


def test_rounding_that_shows_no_scatter_at_saturation_is_no_bug(study):
    """A float32 residual is exactly 0 or ±1 out there, however the inputs stretch."""
    hard = {("scaled", 6), ("raw", 7), ("raw", 13)}
    cases = [
        case
        for case in study.cases(14)
        if (case.model, case.dtype, case.lam) == ("logistic", "float64", 1)
        and (case.columns, case.seed) in hard
    ]
    assert [case.check(study.RIGHT["float32 inside"]).verdict for case in cases] == ["pass"] * 3
