from importlib import import_module
from pathlib import Path


def test_one_seed_of_the_gradient_study_meets_every_target(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "experiments")
    study = import_module("gradient_study")
    monkeypatch.setattr(study, "LAMS", (1e-4, 1e3))
    tally = study.run(1, peers={})
    assert len(study.BUGS) >= 15
    assert all(any(tally[dtype, "graded", "above"]) for dtype in study.PRECISIONS)
    assert [target for target, _, met in study.targets(tally) if not met] == []
