"""Two real processes, each with its own rows."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jaxreg

pytestmark = pytest.mark.filterwarnings("ignore:the best lam")


def test_both_get_the_result_and_a_death_ends_the_other(tmp_path, sample):
    X, y, folds = *sample, np.arange(523) % 3
    np.savez(tmp_path / "rows.npz", X=X, folds=folds, **y)
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    script, environment = Path(__file__).with_name("two_processes.py"), os.environ | {"JAX_PLATFORMS": "cpu"}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    processes = [
        subprocess.Popen([sys.executable, script, str(port), str(number), tmp_path], env=environment)
        for number in (0, 1)
    ]
    try:
        assert processes[1].wait(240) == 9
        assert processes[0].wait(60) != 0
    finally:
        for process in processes:
            process.kill()

    first, second = (dict(np.load(tmp_path / f"{number}.npz")) for number in (0, 1))
    assert all(np.array_equal(first[name], second[name]) for name in first)
    assert "in process 1, X is NaN in row 0" in str(first["complaint"])
    lams = np.geomspace(1e2, 1e-2, 20)
    expected = {
        "ridge": jaxreg.sweep(jaxreg.linear(), X, y["linear"], lams, cv="loo"),
        "logistic": jaxreg.sweep(jaxreg.logistic(), X, y["logistic"], lams, cv=folds, score="auc"),
        "lasso": jaxreg.sweep(jaxreg.logistic(jaxreg.l1()), X, y["logistic"], lams, cv=3, groups=folds),
    }
    for name, sweep in expected.items():
        assert first[f"{name} w"] == pytest.approx(sweep.params.w, rel=1e-4, abs=1e-5)
        assert first[f"{name} score"] == pytest.approx(sweep.mean_score, rel=1e-4)
    assert jaxreg.load(tmp_path / "model.json").rows == 523
