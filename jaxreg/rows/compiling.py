"""Options for XLA's CPU compiler. They are among its debug options, which every backend accepts."""

from typing import Any

import jaxlib.version

# Unasked, XLA uses half of an AVX-512 register.
WIDE_VECTORS: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
# For a short program that is called from several lanes: sharing it among the cores costs more than it saves.
ONE_CORE = WIDE_VECTORS | {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
# For a loop of many small steps, in which a sum should be one step and not a tree of them.
MANY_STEPS = WIDE_VECTORS | {"xla_disable_hlo_passes": "cpu-parallel-task-assigner,tree_reduction_rewriter"}
# A third less time to compile, but slow sums over a leading axis. Later versions are quick, and lack it.
QUICK_TO_COMPILE = {"xla_cpu_use_fusion_emitters": False} if jaxlib.version.__version_info__ < (0, 11) else {}
