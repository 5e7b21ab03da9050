"""The built-in penalties by name. A config is checked against these before JAX is loaded."""

RATIOS = {"l2": 0.0, "l1": 1.0, "elastic-net": 0.5, "group-lasso": 0.0, "sparse-group-lasso": 0.5}  # of L1
TAKE_A_RATIO = ("elastic-net", "sparse-group-lasso")  # theirs above is a default
TAKE_GROUPS = ("group-lasso", "sparse-group-lasso")
