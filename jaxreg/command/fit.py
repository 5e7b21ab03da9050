"""`jaxreg fit`."""

from typing import Annotated

from jaxreg.command.options import MODEL, DataOptions, FileOptions, ModelOptions, RunOptions, grouped, option
lazy from jaxreg.command import jobs


@grouped
def fit(
    data: DataOptions,
    model: ModelOptions,
    file: FileOptions,
    run: RunOptions,
    lam: Annotated[str, option(MODEL, "The penalty's strength λ, or one for each target.", "LAM")] = "1",
) -> None:
    """Fit one model at a given λ."""
    jobs.fit(data.source(file.reading), model, run, lam)
