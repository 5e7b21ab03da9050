"""Full disks, closed pipes, and what they leave behind."""

import errno
import io
import itertools
import os
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

import pytest

from jaxreg.command import execute

FIT = ["fit", "t.csv", "--target", "y"]
PREDICT = ["predict", "out/model.json", "t.csv"]


class Disk(io.RawIOBase):
    """Takes a few bytes at a time, as an unbuffered file may, until it has no `room`."""

    def __init__(self, room, error=errno.ENOSPC):
        self.room, self.error, self.content = room, error, b""

    def writable(self):
        return True

    def write(self, content):
        if len(self.content) >= self.room:
            raise OSError(self.error, os.strerror(self.error))
        self.content += bytes(content[:7])
        return len(content[:7])


def onto(disk, line):
    with redirect_stdout(io.TextIOWrapper(disk, "utf-8", write_through=True)):
        return execute(line)


def contents():
    return {path.name: path.read_bytes() for path in Path("out").iterdir()}


@pytest.fixture(autouse=True)
def fitted(temporary_working_folder):
    Path("t.csv").write_text("x,y\n" + "".join(f"{i},{i % 5}\n" for i in range(20)))
    assert execute([*FIT, "--out", "out"]) == 0


def test_short_writes_and_a_stream_of_text_get_all_the_output():
    with redirect_stdout(io.StringIO()) as text:
        assert execute(PREDICT) == 0
    disk = Disk(10**6)
    assert onto(disk, PREDICT) == 0
    assert disk.content.decode() == text.getvalue() and len(text.getvalue().splitlines()) == 21


@pytest.mark.parametrize("line", [PREDICT, FIT, [*FIT, "--json"], ["--help"], ["--version"]], ids=" ".join)
def test_a_full_disk_is_an_error_and_a_closed_pipe_is_quiet(line, capsys):
    assert onto(Disk(5), line) == 2
    assert capsys.readouterr().err.startswith("Error: cannot write the output: No space left")
    assert onto(Disk(5, errno.EPIPE), line) == 141
    assert capsys.readouterr().err == ""


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no device that is always full")
def test_a_failed_write_is_not_reported_again_at_exit(monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [sys.executable, "-m", "jaxreg", "--version"], stdout=full, stderr=subprocess.PIPE
        )
    assert done.returncode == 2 and len(done.stderr.splitlines()) == 1


@pytest.mark.parametrize("call", ["fsync", "replace"])
def test_a_run_that_fails_at_any_write_leaves_the_old_folder(call, monkeypatch):
    monkeypatch.setattr("jaxreg.command.jobs._sweep_files", lambda *_: {"sweep.csv": "lam"})
    assert execute(["sweep", *FIT[1:], "--lam", "5", "--out", "out"]) == 0
    before, real = contents(), getattr(os, call)
    for failing in itertools.count():
        calls = itertools.count(-failing)

        def flaky(*arguments, calls=calls):
            if next(calls) == 0:
                raise OSError(errno.ENOSPC, "No space left on device")
            return real(*arguments)

        monkeypatch.setattr(os, call, flaky)
        if execute([*FIT, "--out", "out"]) == 0:
            break
        assert contents() == before
    assert failing == 4 and before.keys() - contents().keys() == {"sweep.csv"}
