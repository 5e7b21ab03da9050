"""python -m experiments.stress [--count 5000] [--penalties NAME ...]: exits with 1 if any answer is wrong."""

import argparse
import sys
import time
from collections import Counter

from experiments.stress.penalties import PENALTIES
from experiments.stress.problems import MODELS, MORE_MODELS, Problem, draw, draw_penalized
from experiments.stress.verdicts import verdict

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--count", type=int, default=5000)
parser.add_argument("--first", type=int, default=0, help="the first seed")
parser.add_argument("--models", nargs="+", default=MODELS + MORE_MODELS, choices=MODELS + MORE_MODELS)
parser.add_argument("--offset", type=float, default=0.25, help="the share of problems with one")
kinds = parser.add_mutually_exclusive_group()
kinds.add_argument(
    "--ratios", nargs="+", type=float, default=[0, 0, 0, 1, 0.5], help="shares of L1 to draw from"
)
kinds.add_argument(
    "--penalties",
    nargs="+",
    choices=[*PENALTIES, "all"],
    metavar="NAME",
    help=f"take turns among these, in place of the elastic net: all, or any of {', '.join(PENALTIES)}",
)
arguments = parser.parse_args()
models, names = tuple(arguments.models), arguments.penalties or ()
names = PENALTIES if "all" in names else names


def problem_for(seed: int) -> Problem:
    if names:
        return draw_penalized(seed, names[seed % len(names)], models, arguments.offset)
    return draw(seed, models, tuple(arguments.ratios), arguments.offset)


def program(seed: int) -> tuple:
    """Problems that are near in this order share their compiled programs."""
    problem = problem_for(seed)
    return names[seed % len(names)], problem.model, problem.X.shape[::-1], problem.as_sweep


def rerun(seed: int) -> str:
    """The command for this problem alone."""
    words = ["python -m experiments.stress --first", seed, "--count 1"]
    chosen = vars(arguments) | {"penalties": [names[seed % len(names)]] if names else None}
    for option in ("penalties", "models", "ratios", "offset"):
        if (value := chosen[option]) != parser.get_default(option):
            words += [f"--{option}", *(value if isinstance(value, list) else [value])]
    return " ".join(map(str, words))


seeds = range(arguments.first, arguments.first + arguments.count)
tally: Counter[str] = Counter()
slowest = 0.0
for seed in sorted(seeds, key=program) if names else seeds:
    problem, start = problem_for(seed), time.process_time()
    try:
        outcome, particulars = verdict(problem)
    except ArithmeticError as error:
        outcome, particulars = "unchecked", repr(error)
    tally[outcome] += 1
    slowest = max(slowest, time.process_time() - start)
    if outcome not in ("solved", "refused") or len(seeds) == 1:
        print(f"{outcome} {seed}: {problem}: {particulars}\n    {rerun(seed)}", flush=True)
share = tally["solved"] / max(tally.total() - tally["refused"], 1)
print(f"{dict(tally)}; {share:.2%} of those with a minimizer solved; slowest {slowest:.1f} s with its check")
sys.exit(tally["wrong"] > 0)
