"""Options for XLA's CPU compiler. They are among its debug options, which every backend accepts."""

from typing import Any

# Unasked, XLA uses half of an AVX-512 register.
WIDE_VECTORS: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
# For a short program that is called from several lanes: sharing it among the cores costs more than it saves.
ONE_CORE = WIDE_VECTORS | {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
