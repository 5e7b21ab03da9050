"""Run the lecture's scripts in order, and collect their figures in one folder.

    python experiments/lecture [--out out/lecture] [WORD ...]

Each script also runs on its own, and then writes its figure to the current folder.
"""

import argparse
import contextlib
import runpy
import time
from pathlib import Path

import matplotlib.pyplot as plt

DOTS_PER_INCH = 72  # sharp enough for a page, and small enough to keep with the docs

parser = argparse.ArgumentParser(prog="python experiments/lecture", description=__doc__.splitlines()[0])
parser.add_argument("words", nargs="*", help="run only the scripts whose names hold one of these")
parser.add_argument("--out", type=Path, default=Path("out/lecture"), help="the folder for the figures")
arguments = parser.parse_args()

scripts = sorted(Path(__file__).resolve().parent.glob("[0-9]*.py"))
chosen = [script for script in scripts if any(word in script.stem for word in arguments.words or [""])]
if not chosen:
    parser.error(f"no script has such a name. They are {', '.join(script.stem for script in scripts)}.")

plt.switch_backend("agg")
arguments.out.mkdir(parents=True, exist_ok=True)
start = time.perf_counter()
with contextlib.chdir(arguments.out), plt.rc_context({"savefig.dpi": DOTS_PER_INCH}):
    for script in chosen:
        print(f"\n== {script.stem} ==")
        runpy.run_path(str(script), run_name="__main__")
        plt.close("all")
print(f"\nFinished in {time.perf_counter() - start:.0f} s. The figures are in {arguments.out}.")
