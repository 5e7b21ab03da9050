"""Time, peak memory and true error of jaxreg beside its peers. See docs/benchmark.md."""
