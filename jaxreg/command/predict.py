"""`jaxreg predict`."""

import sys
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from jaxreg.command.options import FileOptions, grouped
from jaxreg.command.output import print_utf8
from jaxreg.errors import InputError
lazy from jaxreg.frontend.choices import choose_model
lazy from jaxreg.results.fit import load_to_predict
lazy from jaxreg.tables.predictions import predictions
lazy from jaxreg.tables.reading import read_like
lazy from jaxreg.tables.writing import csv_text


@grouped
def predict(
    saved: Annotated[Path, typer.Argument(metavar="MODEL.json", help="A model from --out or Fit.save.")],
    table: Annotated[Path, typer.Argument(metavar="TABLE", help="New rows, with the model's columns.")],
    file: FileOptions,
    threshold: Annotated[
        float | None, typer.Option(metavar="P", help="Of two classes, the second from this probability on.")
    ] = None,
    offset: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="The offsets. By default, the column used in training."),
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="FILE.py:NAME", help="Your own loss, if the fit used one.")
    ] = None,
) -> None:
    """Print a prediction for each row of a table, as CSV."""
    if model is not None and ":" not in model:
        raise InputError(
            "the model file names its own model. Give --model only as FILE.py:NAME, for your own."
        )
    with redirect_stdout(sys.stderr):  # the user's code may print
        fit = load_to_predict(saved, None if model is None else choose_model(model))
        rows = read_like(table, replace(file.reading, predicting=True), fit.preparation)
        columns, notes = predictions(fit, rows, threshold, offset)
    for note in notes:
        print(f"Note: {note}", file=sys.stderr)
    print_utf8(csv_text(columns))
