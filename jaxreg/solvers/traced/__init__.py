"""The solver behind `argmin`: fixed shapes and no Python branches, so that a caller can trace it."""
