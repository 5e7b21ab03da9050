"""Run the tools on a case: time, peak memory and true error."""

import contextlib
import re
import select
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import psutil

from experiments.benchmark import environments
from experiments.benchmark.cases import Case
from experiments.benchmark.group_oracle import GroupOracle
from experiments.benchmark.oracle import Oracle
from experiments.benchmark.problem import HUBER_DELTA, Answer, Problem
from experiments.benchmark.tools import TOOLS

ACCURATE = 1e-6  # jaxreg's default tolerance, which a tightened peer must reach
SHORTEST_CUT = 1.0  # seconds; an earlier cut would save less than a process takes to start
UNTIMED_LIMIT = 300.0  # seconds, for imports and warm-up, and for a call of jaxreg, which the cap spares
MOST_CALLS = 6  # in one process
POLL = 0.2  # seconds between looks at the memory of processes that may end at any time


@dataclass
class Result:
    """One tool on one case. Sizes are in bytes."""

    case: str
    tool: str
    shape: tuple[int, ...]
    tol: float | None = None  # None: the tool's default
    times: list[float] = field(default_factory=list)  # jaxreg's first is with an empty cache
    cached_first: float | None = None  # jaxreg's first call in a second process, which finds the cache filled
    cut_at: float | None = None  # it was stopped after this many seconds
    failure: str | None = None
    peak: int = 0
    result_size: int = 0
    error: float | None = None
    score: list[float] = field(default_factory=list)

    @property
    def seconds(self) -> float | None:
        """The quickest call, of a tool that finished. jaxreg's first call is reported apart."""
        if self.failure or self.cut_at:
            return None
        return min(self.times if TOOLS[self.tool].peer else self.times[1:])

    @property
    def accurate(self) -> bool:
        return self.error is not None and self.error <= ACCURATE


class Judge:
    """The true error of answers to one problem: the worst over a few fits, spread along the path."""

    def __init__(self, problem: Problem, checks: int) -> None:
        self.problem, self.checks = problem, checks
        self._oracles: dict[int, Oracle] = {}

    def __call__(self, answer: Answer) -> float:
        if 1 < len(answer.lams) < len(self.problem.lams) and self.problem.job.targets == 1:
            return np.inf  # it gave up before the end of the path
        last = len(answer.lams) - 1
        fits = sorted({round(last * (i + 1) / self.checks) for i in range(self.checks)})
        return max(self._oracle(i).error(float(answer.lams[i]), answer.w[i], answer.b[i]) for i in fits)

    def _oracle(self, fit: int) -> Oracle:
        job, X, y = self.problem.job, self.problem.X, self.problem.y
        target = fit if job.targets > 1 else 0
        if target not in self._oracles:
            y = y.reshape(len(y), -1)[:, target]
            kind = GroupOracle if job.grouped else Oracle
            self._oracles[target] = kind(
                X, y, job.model, job.ratio, job.standardize, HUBER_DELTA, job.differences
            )
        return self._oracles[target]


def run_case(
    case: Case, tools: list[str], *, shrink: float = 1, cap: float, cut: float = 2, tight: bool = False
) -> Iterator[Result]:
    """Each tool's result as it comes. A peer stops at `cap` seconds, or at `cut` times the fastest so far.

    With `tight`, and always for a single fit, a peer that is not accurate runs again at smaller tolerances.
    """
    problem = case.problem(shrink)
    judge = Judge(problem, case.checks)
    results: list[Result] = []
    with tempfile.TemporaryDirectory() as scratch:
        problem.save(Path(scratch))

        def run(name: str, tol: float | None, rivals: list[Result]) -> Result:
            times = [r.seconds for r in rivals if r.seconds and TOOLS[r.tool].peer]
            limit = min(cap, max(cut * min(times), SHORTEST_CUT)) if times else cap
            result = Result(case.name, name, problem.X.shape, tol)
            if TOOLS[name].peer:
                answer = _run_worker(result, Path(scratch), limit)
            else:
                answer = _run_twice(result, Path(scratch), max(cap, UNTIMED_LIMIT))
            if answer is not None:
                result.result_size, result.score = answer.w.nbytes, answer.score.tolist()
                with contextlib.suppress(ArithmeticError, np.linalg.LinAlgError):  # reported as unknown
                    result.error = judge(answer)
            results.append(result)
            return result

        for name in tools:
            yield run(name, None, results)
        if tight or case.job.kind == "fit":
            for result in list(results):
                for tol in TOOLS[result.tool].tolerances:
                    if result.accurate or result.failure or result.cut_at == cap:
                        break
                    result = run(result.tool, tol, [r for r in results if r.accurate])
                    yield result
                    if result.cut_at:
                        break


def _run_twice(result: Result, folder: Path, limit: float) -> Answer | None:
    """jaxreg with an empty cache, and then for one call with what that left in it."""
    shutil.rmtree(folder / "cache", ignore_errors=True)
    if (answer := _run_worker(result, folder, limit)) is not None:
        _run_worker(again := Result(result.case, result.tool, result.shape), folder, limit, calls=1)
        result.cached_first, result.failure = min(again.times, default=None), again.failure
    return answer


def _run_worker(result: Result, folder: Path, limit: float, calls: int = MOST_CALLS) -> Answer | None:
    """Fill in `result` from a fresh process, whose first call may take `limit` seconds."""
    package = TOOLS[result.tool].package
    command = [
        environments.python_for(package),
        "-m",
        "experiments.benchmark.worker",
        str(folder),
        result.tool,
        str(calls),
    ]
    with (
        (folder / "log").open("w") as log,
        psutil.Popen(
            command + ([str(result.tol)] if result.tol else []),
            cwd=environments.ROOT,
            env=environments.variables(package, folder),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            bufsize=0,
        ) as worker,
    ):
        try:
            finished = _watch(worker, result, limit)
        finally:
            for process in _family(worker):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
    if finished:
        with np.load(folder / "answer.npz") as arrays:
            return Answer(**arrays)
    if not result.cut_at:
        lines = [line for line in (folder / "log").read_text().splitlines() if line != "Execution halted"]
        result.failure = result.failure or (lines[-1] if lines else f"exit status {worker.returncode}")
    return None


def _watch(worker: psutil.Popen, result: Result, limit: float) -> bool:
    """Follow the worker's events until it is done (True), dies or runs out of time."""
    capped, deadline = False, time.monotonic() + UNTIMED_LIMIT
    while (left := deadline - time.monotonic()) > 0:
        ready = select.select([worker.stdout], [], [], min(POLL, left))[0]
        event = worker.stdout.readline().strip() if ready else None
        if event in (None, b"done"):  # never at a call's start, where it would slow a short one
            result.peak = max([result.peak, *map(_peak_memory, _family(worker))])
        if event in (b"", b"done"):
            return bool(event)
        if event is not None:
            if event != b"start":
                result.times.append(float(event))
            capped = not result.times
            deadline = time.monotonic() + (limit if capped else max(limit, UNTIMED_LIMIT))
    if capped:
        result.cut_at = limit
    else:
        result.failure = "it stopped responding"
    return False


def _family(worker: psutil.Process) -> list[psutil.Process]:
    try:
        return [worker, *worker.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def _peak_memory(process: psutil.Process) -> int:
    """Linux's high-water mark of resident memory, which unlike getrusage's starts afresh at exec."""
    try:
        found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    except OSError:
        return 0
    return 1024 * int(found[1]) if found else 0
