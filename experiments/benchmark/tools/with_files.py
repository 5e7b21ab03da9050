"""jaxreg's command and configs, from a NumPy file to their output, in a process that has imported them."""

import gc
import io
import json
import tempfile
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

import jaxreg.command.jobs
import jaxreg.studies.runner
from experiments.benchmark.problem import HUBER_DELTA, Answer, Problem
from jaxreg.command import OBJECTS_BETWEEN_COLLECTIONS, execute


def prepare(problem: Problem, config: bool) -> Callable[[], Answer]:
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)  # as the command's entry point does
    folder = Path(tempfile.mkdtemp())  # inside the benchmark's own, which it removes
    job, table = problem.job, folder / "table.npz"
    np.savez(table, x=problem.X, y=problem.y, **({"fold": problem.folds} if job.sweeps else {}))
    targets = [f"y{j + 1}" for j in range(job.targets)] if job.targets > 1 else ["y"]
    model: dict[str, Any] = {"penalty": "elastic-net", "ratio": job.ratio}
    model |= {"delta": HUBER_DELTA} if job.model == "huber" else {}
    return (_config if config else _command)(problem, table, targets, model)


def _command(problem: Problem, table: Path, targets: list[str], model: dict) -> Callable[[], Answer]:
    job, lams = problem.job, ",".join(map(str, problem.lams))
    options = model | {"model": job.model, "target": ",".join(targets), "lam": lams}
    options |= {"folds": "fold", "fold-lam": job.fold_lam.replace("_", "-")} if job.sweeps else {}
    flags = ["--json", *["--no-standardize"] * (not job.standardize), *["--per-target"] * (job.targets > 1)]
    line = ["sweep" if job.sweeps else "fit", table, *flags, *(f"--{k}={v}" for k, v in options.items())]

    def solve(*more: Any) -> Answer:
        found = json.loads(_output(*line, *more))
        return Answer.of(found["lam"], np.array([*found["coefficients"].values()]), found["intercept"])

    if job.kind != "predict":
        return solve
    answer = solve("--out", table.parent)

    def predict() -> Answer:
        _output("predict", table.with_name("model.json"), table)
        return answer

    return predict


def _config(problem: Problem, table: Path, targets: list[str], model: dict) -> Callable[[], Answer]:
    job, path = problem.job, table.with_name("study.toml")
    sweep = {"kind": "sweep", "lams": problem.lams.tolist(), "fold_lam": job.fold_lam}
    sections = {
        "data": {"path": table.name, "target": targets, "folds": "fold"},
        "model": model | {"name": job.model},
        "job": sweep | {"standardize": job.standardize, "per_target": job.targets > 1},
    }
    lines = (f"{part}.{k} = {json.dumps(v)}\n" for part, keys in sections.items() for k, v in keys.items())
    path.write_text("".join(lines))

    def call() -> Answer:
        out = Path(tempfile.mkdtemp(dir=table.parent))  # a new folder, so that the point is computed again
        _output("run", path, "--out", out)
        fit = jaxreg.load(next(out.glob("models/*.json")))
        return Answer.of(fit.lam, *fit.params)

    return call


def _output(*arguments: Any) -> bytes:
    with redirect_stdout(io.TextIOWrapper(written := io.BytesIO(), write_through=True)) as stream:
        status = execute(list(map(str, arguments)))
    stream.detach()
    if status:
        raise SystemExit(status)  # the command has printed the reason
    return written.getvalue()
