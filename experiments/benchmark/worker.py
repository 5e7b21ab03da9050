"""One tool on one problem, in a process of its own.

    python -m experiments.benchmark.worker FOLDER TOOL MOST_CALLS [TOL]

It prints "start" before each call and its seconds after it, then "done", and waits for its input to close.
"""

import os
import sys
import time
import warnings
from pathlib import Path

import numpy as np

from experiments.benchmark.problem import Problem
from experiments.benchmark.tools import TOOLS

REPEAT_UNDER = 3.0  # seconds; calls are repeated until they add up to this


def main(folder: str, name: str, most_calls: str, tol: str | None = None) -> None:
    events = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever a tool prints stays out of the events
    warnings.simplefilter("ignore")  # the true error says more than a convergence warning
    tool = TOOLS[name]
    call = tool.prepare(Problem.load(Path(folder)), None if tol is None else float(tol))
    warm_from = 0 if tool.peer else 1
    times: list[float] = []
    while len(times) < int(most_calls) and sum(times[warm_from:]) < REPEAT_UNDER:
        answer = None  # so that two results never count towards the peak
        print("start", file=events)
        start = time.perf_counter()
        answer = call()
        times.append(time.perf_counter() - start)
        print(times[-1], file=events)
    np.savez(Path(folder, "answer.npz"), **answer._asdict())
    print("done", file=events)
    sys.stdin.read()


if __name__ == "__main__":
    main(*sys.argv[1:])
