"""Time small sweeps in new processes, with an empty cache and with a filled one.

    python -m experiments.benchmark_first_call [logistic-l2 ... script] [--repeats 3] [--baseline CHECKOUT]

A sweep is 600 × 30, with 100 λ on 5 folds, and its time leaves out the imports. `script` is a whole process:
the imports, a logistic sweep and a lasso sweep, beside the same on scikit-learn. Each time is the least of
the repeats. A baseline is another version of jaxreg, whose first call is timed with the cache off.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from experiments.benchmark.environments import ROOT, variables

DATA = """
import warnings, numpy as np
warnings.simplefilter("ignore")
rng = np.random.default_rng(0)
X = rng.normal(size=(600, 30))
z = X[:, :5].sum(axis=1) / 2
values, labels = z + rng.normal(size=600), z + rng.logistic(size=600) > 0
counts, amounts = rng.poisson(np.exp(z / 2)), rng.gamma(2, np.exp(z / 2))
"""
SWEEP = """
import time, jax.numpy as jnp, jaxreg
if not hasattr(jaxreg, "{factory}"):
    raise SystemExit(print([]))
model, y, sweep, times = jaxreg.{factory}({arguments}jaxreg.{penalty}), {y}, jaxreg.sweep, []
for _ in range({calls}):
    start = time.perf_counter()
    sweep(model, X, y)
    times.append(time.perf_counter() - start)
print(times)
"""
SCRIPTS = {
    "jaxreg": """
import jaxreg
jaxreg.sweep(jaxreg.logistic(), X, labels).best.params
jaxreg.sweep(jaxreg.linear(jaxreg.l1()), X, values).best.params
""",
    "scikit-learn": """
from sklearn.linear_model import LassoCV, LogisticRegressionCV
LogisticRegressionCV(alphas=np.geomspace(1e4, 1e-3, 100), cv=5, scoring="neg_log_loss").fit(X, labels).coef_
LassoCV(alphas=100, cv=5).fit(X, values).coef_
""",
}
FAMILIES = {  # the factory's arguments before the penalty, and y
    "linear": ("", "values"),
    "logistic": ("", "labels"),
    "softmax": ("", "np.digitize(values, [-0.5, 0.5])"),
    "binomial": ("", "1.0 * labels"),
    "poisson": ("", "counts"),
    "negative_binomial": ("2.0, ", "counts"),
    "gamma": ("", "amounts"),
    "tweedie": ("1.5, ", "amounts"),
    "huber": ("1.0, ", "values"),
    "Model": ("lambda z, y: jnp.logaddexp(0, z) - y * z, ", "1.0 * labels"),
}
PENALTIES = {"l2": "l2()", "l1": "l1()", "net": "elastic_net(0.5)"}
CASES = [f"{family}-{penalty}" for family in FAMILIES for penalty in PENALTIES]


def python(code: str, scratch: Path, checkout: Path = ROOT, **settings: str) -> str:
    """What a new process prints. It imports jaxreg from the `checkout`, and may keep bytecode."""
    environment = variables("jaxreg", scratch) | {"PYTHONDONTWRITEBYTECODE": ""} | settings
    line = [sys.executable, "-c", DATA + code]
    return subprocess.check_output(line, cwd=checkout, env=environment, text=True)


def in_turn(measure: Callable[[Path], list[float]], repeats: int) -> list[float]:
    """The least of each figure. Each repeat has a new cache."""
    found = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as scratch:
            found.append(measure(Path(scratch)))
    return [min(figures) for figures in zip(*found, strict=True)]


def sweep_row(case: str, repeats: int, baseline: Path | None) -> str:
    factory, penalty = case.split("-")
    arguments, y = FAMILIES[factory]

    def times(calls: int, *where: Path, **settings: str) -> list[float]:
        code = SWEEP.format(
            factory=factory, arguments=arguments, penalty=PENALTIES[penalty], y=y, calls=calls
        )
        return json.loads(python(code, *where, **settings))

    def measure(scratch: Path) -> list[float]:
        [empty], (cached, *warm) = times(1, scratch), times(4, scratch)
        old = times(1, scratch, baseline, JAX_ENABLE_COMPILATION_CACHE="false") if baseline else []
        return [min(warm), cached, empty, *old]

    warm, cached, empty, *old = in_turn(measure, repeats)
    cells = [f"{seconds:.3f} s" for seconds in (warm, cached, cached - warm)] + [f"{empty:.2f} s"]
    return f"| {case} | {' | '.join(cells)} | {''.join(f'{seconds:.2f} s' for seconds in old)} |"


def script_line(repeats: int) -> str:
    def seconds(tool: str, scratch: Path) -> float:
        start = time.perf_counter()
        python(SCRIPTS[tool], scratch)
        return time.perf_counter() - start

    empty, cached, peer = in_turn(lambda at: [seconds(tool, at) for tool in ("jaxreg", *SCRIPTS)], repeats)
    return (
        f"\nA whole script: scikit-learn {peer:.2f} s; jaxreg {cached:.2f} s with the cache "
        f"({peer / cached:.2f}×), and {empty:.2f} s with an empty one ({peer / empty:.2f}×)."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", choices=[*CASES, "script"], metavar="CASE")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--baseline", type=Path, metavar="CHECKOUT")
    options = parser.parse_args()
    cases = options.cases or [*CASES, "script"]
    if sweeps := [case for case in cases if case != "script"]:
        print("| sweep | warm | first call, cached | more than warm | first call, empty cache | baseline |")
        print("|---" * 6 + "|")
    for case in sweeps:
        print(sweep_row(case, options.repeats, options.baseline), flush=True)
    if "script" in cases:
        print(script_line(options.repeats))


if __name__ == "__main__":
    main()
