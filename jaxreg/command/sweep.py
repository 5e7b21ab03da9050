"""`jaxreg sweep`."""

from jaxreg.command.options import DataOptions, FileOptions, ModelOptions, RunOptions, SweepOptions, grouped
lazy from jaxreg.command import jobs


@grouped
def sweep(
    data: DataOptions, model: ModelOptions, choosing: SweepOptions, file: FileOptions, run: RunOptions
) -> None:
    """Choose λ by cross-validation, and fit the model at it."""
    jobs.sweep(data.source(file.reading, choosing.groups, choosing.folds), model, choosing, run)
