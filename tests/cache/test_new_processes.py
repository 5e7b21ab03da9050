"""What a second process finds, and what it imports."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jaxreg

WATCH = """
import json, sys, warnings
import jax, numpy as np
import jaxreg
warnings.simplefilter("ignore", jaxreg.JaxregWarning)
events, settings = [], jax.config.values
jax.monitoring.register_event_duration_secs_listener(
    lambda event, _, fun_name="", **__: events.append(f"{event.split('/')[-1]} {fun_name}")
)
"""
SWEEPS = """
def sweep(rows, columns, delta, lams):
    X = np.random.default_rng(0).normal(size=(rows, columns))
    return jaxreg.sweep(jaxreg.huber(delta), X, X[:, 0] ** 3, lams).params.w.tolist()

if "similar" in sys.argv:
    sweep(310, 6, 2.5, np.geomspace(500, 0.3, 23))
w = sweep(300, 5, 1.0, np.geomspace(100, 0.1, 20))
print(json.dumps([w, events, list(sys.modules), jax.config.values == settings]))
"""
ONE_PROGRAM = """
from jaxreg.inputs.arrays import _largest
for name in sys.argv[1:]:
    open(name, "a").write("# edited")
_largest(np.ones(2, "f4"))
print(json.dumps("load_duration _largest" in events))
"""


def start(script, *arguments, **variables):
    line = [sys.executable, "-c", WATCH + script, *arguments]
    return subprocess.Popen(line, stdout=subprocess.PIPE, env=os.environ | variables)


def result(process):
    printed = process.communicate()[0]
    assert process.returncode == 0
    return json.loads(printed)


def test_a_later_sweep_of_similar_data_traces_nothing_imports_little_and_agrees_exactly(folder):
    first, events, _, _ = result(start(SWEEPS))
    assert "backend_compile_duration jit(follow)" in events
    second, events, modules, settings_are_kept = result(start(SWEEPS, "similar"))
    assert second == first and settings_are_kept
    assert {event.split()[0] for event in events} == {"load_duration"}
    assert len(events) == len(os.listdir(folder))
    unused = "optax sklearn polars pydantic matplotlib rich scipy.sparse scipy.optimize jax.extend "
    unused += "jax.scipy.linalg jaxreg.results.storage jaxreg.training"
    assert set(modules) & set(unused.split()) == set()


def test_other_code_or_flags_miss_and_processes_share_the_folder(folder, tmp_path):
    """The processes import a copy of the package, from their working folder."""
    shutil.copytree(Path(jaxreg.__file__).parent, tmp_path / "copy" / "jaxreg")
    os.chdir(tmp_path / "copy")
    flags = os.environ["XLA_FLAGS"] + " --xla_cpu_enable_fast_math=true"
    for process in [start(ONE_PROGRAM), start(ONE_PROGRAM), start(ONE_PROGRAM, XLA_FLAGS=flags)]:
        result(process)
    assert len(os.listdir(folder)) == 2
    assert not result(start(ONE_PROGRAM, "jaxreg/losses.py"))  # edited under the running process
    assert len(os.listdir(folder)) == 2
    assert not result(start(ONE_PROGRAM))
    assert len(os.listdir(folder)) == 3
