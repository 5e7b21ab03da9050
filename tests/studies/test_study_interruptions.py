"""Killed processes, full disks and processes side by side."""

import errno
import itertools
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from jaxreg import InputError

pytestmark = pytest.mark.skipif(os.name != "posix", reason="these tests use POSIX signals")

START = """
import os, pathlib, signal, sys, time
from jaxreg.studies import jobs, reports, run_study
reports.study_figures = lambda study: []
"""
# Dies with the file of its nth write half written.
KILLED = """
writes = 0
def fsync(descriptor):
    global writes
    writes += 1
    if writes == int(sys.argv[1]):
        os.ftruncate(descriptor, os.fstat(descriptor).st_size // 2)
        os.kill(os.getpid(), signal.SIGKILL)
os.fsync = fsync
run_study("study.toml", "run")
"""
# No process goes on until each holds a point. Then one of them dies with its point undone.
SHARING = """
run = jobs.run
def noted(settings, *rest):
    pathlib.Path("ready", sys.argv[1]).touch()
    while len(os.listdir("ready")) < 3:
        time.sleep(0.01)
    if sys.argv[1] == "dies":
        os.kill(os.getpid(), signal.SIGKILL)
    print(settings.job.seed, file=sys.__stdout__)
    return run(settings, *rest)
jobs.run = noted
assert len(run_study("study.toml", "run").records) == 12
"""


def contents(folder):
    paths = [Path(folder, "results.csv"), *Path(folder, "models").glob("*.json")]
    return {path.name: path.read_bytes() for path in paths}


def test_after_kill_9_the_next_run_gives_the_same_results(run):
    run(out="whole")
    # First between a model and its record; then, with the points done, between the ledger and results.csv.
    for write, points in ((5, 1), (6, 3)):
        ended = subprocess.run([sys.executable, "-c", START + KILLED, str(write)], timeout=600)
        assert ended.returncode == -signal.SIGKILL
        assert len(list(Path("run/points").glob("*.json"))) == points
    assert not Path("run/results.csv").exists()
    for draft in Path("run").rglob("*.tmp"):
        os.utime(draft, (0, 0))
    assert run().computed == 0
    assert contents("run") == contents("whole")
    assert not list(Path("run").rglob("*.tmp"))


def test_a_disk_that_fills_at_any_write_loses_nothing(run, monkeypatch):
    run(out="whole")
    for room in itertools.count():
        out, writes = f"disk-{room}", itertools.count()

        def fsync(descriptor, writes=writes, room=room):
            if next(writes) >= room:
                os.ftruncate(descriptor, 5)
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", fsync)
            try:
                run(out=out)
                break
            except InputError as error:
                assert "No space left" in str(error)
        saved = len(list(Path(out).glob("points/*")))
        assert run(out=out).computed == 3 - saved
        assert contents(out) == contents("whole")
    assert room == 11  # the marker, two files for each point, the ledger and three summaries


def test_processes_share_the_points_and_take_over_from_one_that_dies(run):
    run(Path("study.toml").read_text().replace("[0, 1, 2]", "{ count = 12 }"), out="whole")
    Path("ready").mkdir()
    processes = [
        subprocess.Popen([sys.executable, "-c", START + SHARING, name], stdout=subprocess.PIPE, text=True)
        for name in ("first", "second", "dies")
    ]
    try:
        seeds = [process.communicate(timeout=600)[0].split() for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0, -signal.SIGKILL]
    assert seeds[0] and seeds[1]
    assert sorted(map(int, seeds[0] + seeds[1])) == list(range(12))
    assert contents("run") == contents("whole")
