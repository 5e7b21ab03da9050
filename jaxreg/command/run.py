"""`jaxreg run`."""

import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

lazy from jaxreg.studies.config import read_config
lazy from jaxreg.studies.runner import run_config  # after the config, whose mistakes need not wait for JAX

MOST_MESSAGES = 5


def run(
    config: Annotated[
        Path, typer.Argument(metavar="CONFIG.toml", help="The study's data, model, job and grid.")
    ],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The run folder. By default, out/NAME beside the config."),
    ] = None,
) -> None:
    """Run a study. Points that its folder holds already are not run again."""
    checked = read_config(config)
    study = run_config(checked, out)
    print(study)
    print(f"Ran {study.computed:,} of {len(study.records):,} points. See report.html in {study.folder}")
    checks = [record.outcome for record in study.records if record.outcome and not record.outcome.passed]
    messages = {
        "Warning": [message for record in study.records for message in record.warnings],
        "Did not pass": [" ".join(outcome.findings) for outcome in checks],
        "Error": [str(record.error) for record in study.failed],
    }
    for label, found in messages.items():
        for message, count in Counter(found).most_common(MOST_MESSAGES):
            print(f"{label} ({count:,} of {len(study.records):,} points): {message}", file=sys.stderr)
    if all(record.bad_input for record in study.records):
        raise typer.Exit(2)
    if study.failed or checks:
        raise typer.Exit(1)
