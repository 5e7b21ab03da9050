"""Studies: a grid of jobs described by a config, and the folder that holds their results."""

# Names load on first use, so that a mistake in a config is reported without waiting for JAX.
lazy from jaxreg.studies.runner import run_study
lazy from jaxreg.studies.study import Study, load_study

__all__ = ["Study", "load_study", "run_study"]
