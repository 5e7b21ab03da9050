"""The names that jaxreg takes from inside JAX. Look here first when a new version of JAX breaks something.

`jax.extend` has some of them, but importing it loads Pallas, which no job needs.
"""

import copyreg
from pkgutil import resolve_name

from jax._src.config import enable_compilation_cache, trace_context
from jax._src.core import (
    Jaxpr,
    JaxprEqn,
    Literal,
    Primitive,
    jaxprs_in_params,
    top_axis_env,
    trace_state_clean,
)
from jax._src.flattree import FlatTree
from jax._src.lax.linalg import initialize_lapack
from jax._src.layout import AutoLayout
from jax._src.named_sharding import UNSPECIFIED
from jax._src.util import register_cache
from jaxlib.xla_client import CompileOptions, get_topology_for_devices

__all__ = [
    "UNSPECIFIED",
    "CompileOptions",
    "FlatTree",
    "Jaxpr",
    "JaxprEqn",
    "Literal",
    "Primitive",
    "enable_compilation_cache",
    "get_topology_for_devices",
    "initialize_lapack",
    "jaxprs_in_params",
    "register_cache",
    "top_axis_env",
    "trace_context",
    "trace_state_clean",
]

# JAX knows this object by its identity, but pickles a copy. A loaded executable's results would then have
# types that equal no other, and a loop that carries one could not be traced.
copyreg.pickle(type(AutoLayout), lambda _: (resolve_name, ("jax._src.layout:AutoLayout",)))
