"""Results as Markdown tables."""

import math
import os
import platform
import re
import statistics
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import psutil

from experiments.benchmark import environments
from experiments.benchmark.cases import CASES
from experiments.benchmark.measure import Result
from experiments.benchmark.tools import TOOLS

GB = 1e9


class Row(NamedTuple):
    """A result of jaxreg, with the peers' results on the same case."""

    ours: Result
    peers: list[Result]

    def fastest(self, accurate: bool = False) -> Result | None:
        """The peer with the least time: at its defaults, or among the `accurate`. A cut one gives a bound."""
        if accurate:
            rivals = [r for r in self.peers if r.accurate] or [r for r in self.peers if r.cut_at]
        else:
            rivals = [r for r in self.peers if r.tol is None and not r.failure]
        if accurate and not any(r.accurate or r.tol for r in rivals):
            return None  # none was tightened, and a cut at the defaults says little about that
        return min(rivals, key=_at_least, default=None)

    @property
    def rival(self) -> Result | None:
        """The peer that the headline ratio is to. Single fits are compared at equal accuracy."""
        return self.fastest(accurate=CASES[self.ours.case].job.kind == "fit")

    @property
    def ratio(self) -> float | None:
        return _at_least(self.rival) / self.ours.seconds if self.rival and self.ours.seconds else None


def machine(tools: Iterable[str]) -> str:
    """The hardware and versions, as a sentence."""
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = {"Python": platform.python_version(), "JAX": version("jax"), "NumPy": version("numpy")}
    versions |= {TOOLS[name].package: str(environments.version(TOOLS[name].package)) for name in tools}
    return (
        f"{named[1] if named else platform.machine()}, {len(os.sched_getaffinity(0))} cores, "
        f"{psutil.virtual_memory().total / GB:.0f} GB. {', '.join(map(' '.join, versions.items()))}."
    )


def tables(results: list[Result], by_ratio: bool = False) -> str:
    """jaxreg against the peers, then against itself, then every measurement."""
    rows = [
        Row(ours, [r for r in results if r.case == ours.case and TOOLS[r.tool].peer])
        for ours in results
        if not TOOLS[ours.tool].peer
    ]
    python = [row for row in rows if row.ours.tool == "jaxreg"]
    compared = [row for row in python if CASES[row.ours.case].peers]
    if by_ratio:
        compared.sort(key=lambda row: row.ratio or 0)
    interfaces = {tool: [row for row in rows if row.ours.tool == tool] for tool in TOOLS}
    sections = [
        _table(map(_against_peers, compared)),
        _table(_other_interfaces(row.ours.case, rows) for row in compared) * (len(python) < len(rows)),
        "\n".join(filter(None, map(_geometric_mean, interfaces.values()))),
        _table(_against_itself(row.ours, results) for row in python if CASES[row.ours.case].baseline),
        _table(map(_memory, (row.ours for row in python))),
        _table(measurement(result, results) for result in results),
    ]
    return "\n\n".join(filter(None, sections))


def measurement(result: Result, results: list[Result]) -> dict[str, str]:
    ours = next((r for r in results if r.case == result.case and not TOOLS[r.tool].peer), None)
    return {
        "case": result.case,
        "tool": result.tool + (f", tol {result.tol:g}" if result.tol else ""),
        "time": _time(result),
        "÷ jaxreg": _ratio(result, ours.seconds) if ours and TOOLS[result.tool].peer else "",
        "peak GB": f"{'> ' * bool(result.cut_at)}{result.peak / GB:.2f}",
        "true error": _error(result),
    }


def _against_peers(row: Row) -> dict[str, str]:
    ours, rival, case = row.ours, row.rival, CASES[row.ours.case]
    first = ours.times[0] if ours.times else None
    reference = next(
        (r for r in row.peers if r.tool == case.peers[0] and case.goal and case.job.sweeps), None
    )
    return {
        "case": ours.case,
        "rows × features": "{:,} × {:,}".format(*ours.shape),
        "warm": _time(ours),
        "first call, cached": _seconds(ours.cached_first) if ours.cached_first else "",
        "first call, empty cache": _seconds(first) if first else "",
        "true error": _error(ours),
        "fastest peer": f"{rival.tool} {_time(rival)}" if rival else "",
        "its error": _error(rival) if rival else "",
        "ratio": _ratio(rival, ours.seconds),
        "cached ratio": _ratio(rival, ours.cached_first),
        "empty-cache ratio": _ratio(rival, first),
        "ratio at 1e-6": _ratio(row.fastest(accurate=True), ours.seconds),
        "ratio to reference": f"{_ratio(reference, ours.seconds)} {reference.tool}" if reference else "",
        "goal": f"{case.goal:g}×" if case.goal else "",
    }


def _other_interfaces(case: str, rows: list[Row]) -> dict[str, str]:
    cells = {"case": case} | {name: "" for name, tool in TOOLS.items() if not tool.peer and name != "jaxreg"}
    for row in (row for row in rows if row.ours.case == case and row.ours.tool in cells):
        cached, times = row.ours.cached_first, row.ours.times
        first = f" (first {_seconds(cached)} cached, {_seconds(times[0])} not)" if cached else ""
        cells[row.ours.tool] = f"{_time(row.ours)}{first} {_ratio(row.rival, row.ours.seconds)}"
    return cells


def _against_itself(ours: Result, results: list[Result]) -> dict[str, str]:
    case = CASES[ours.case]
    base = next((r for r in results if (r.case, r.tool) == (case.baseline, ours.tool)), None)
    return {
        "case": ours.case,
        "warm": _time(ours),
        "baseline": f"{base.case} {_time(base)}" if base else "not run",
        "ratio": _ratio(ours, base.seconds) if base else "",
        "goal": f"at most {case.goal:g}×",
    }


def _memory(ours: Result) -> dict[str, str]:
    size = 8 * math.prod(ours.shape)
    return {
        "case": ours.case,
        "X, GB": f"{size / GB:.2f}",
        "peak less the result, GB": f"{(ours.peak - ours.result_size) / GB:.2f}",
        "goal: 3 X + 1 GB": f"{3 * size / GB + 1:.2f}",
    }


def _geometric_mean(rows: list[Row]) -> str:
    sweeps = [row for row in rows if CASES[row.ours.case].job.sweeps and CASES[row.ours.case].peers]
    ratios = [row.ratio for row in sweeps if row.ratio]
    if not ratios:
        return ""
    bound = "at least " * any(row.rival.cut_at is not None for row in sweeps if row.ratio and row.rival)
    mean = statistics.geometric_mean(ratios)
    counted = f"{len(ratios)} of {len(sweeps)} sweeps"
    both = f"{bound}{mean:.2f}× (median {statistics.median(ratios):.2f}×)"
    return f"- Geometric mean of the ratio for {rows[0].ours.tool}, over {counted}: {both}."


def _table(rows: Iterable[dict[str, str]]) -> str:
    """A table of the columns that are not blank."""
    rows = list(rows)
    names = [name for name in (rows[0] if rows else ()) if any(row[name] for row in rows)]
    lines = [
        names,
        ["---"] * len(names),
        *([row[name].replace("|", r"\|") for name in names] for row in rows),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if rows else ""


def _at_least(result: Result) -> float:
    return result.seconds or result.cut_at or math.inf


def _seconds(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.1 else f"{1000 * seconds:.3g} ms"


def _time(result: Result) -> str:
    if result.failure:
        return f"failed: {result.failure[:120]}"
    return "> " * bool(result.cut_at) + _seconds(_at_least(result))


def _ratio(result: Result | None, seconds: float | None) -> str:
    if result is None or result.failure or not seconds:
        return ""
    return f"{'> ' * bool(result.cut_at)}{_at_least(result) / seconds:.3g}×"


def _error(result: Result) -> str:
    if result.error is None:
        return "unknown" if result.seconds else ""
    return "incomplete" if result.error == math.inf else f"{result.error:.1e}"
