from pathlib import Path

import numpy as np
import pytest

CONFIG = """
[data]
path = "rows.csv"
target = "y"

[job]
kind = "sweep"

[grid]
job.seed = [0, 1, 2]
"""


@pytest.fixture
def rows(tmp_path, monkeypatch):
    """X and y, also written as rows.csv in a new current folder, beside a three-point study.toml."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 3)) * [1, 10, 0.1] + [0, 50, 0]
    y = X @ [1, 0.1, 0] + rng.normal(size=40)
    np.savetxt("rows.csv", np.column_stack([X, y]), delimiter=",", header="a,b,c,y", comments="")
    Path("study.toml").write_text(CONFIG)
    return X, y


@pytest.fixture
def no_figures(monkeypatch):
    """Drawing is most of a small study's time."""
    monkeypatch.setattr("jaxreg.studies.reports.study_figures", lambda study: [])


@pytest.fixture
def run(rows, no_figures):
    """Run the study in the current folder, with `text` as its config if that is given."""
    from jaxreg.studies import run_study

    def run(text=None, out="run"):
        if text is not None:
            Path("study.toml").write_text(text)
        return run_study("study.toml", out)

    return run
