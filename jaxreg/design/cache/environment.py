"""Everything besides its function and arguments on which a compiled program depends."""

import os
import re
import sys
from functools import cache
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np

from jaxreg.design.cache.describing import Undescribable, describe
from jaxreg.support.import_time import IMPORTED_AT
from jaxreg.support.jax_internals import CompileOptions, get_topology_for_devices, top_axis_env, trace_context

PACKAGE = Path(__file__).parents[2]
# JAX's settings that only say what is logged, or where programs are kept.
NO_EFFECT = re.compile(r"_cache|_log_|logging|traceback")


def environment(client: Any) -> str:
    """The code, the settings of the calling thread, and the hardware behind a client of JAX."""
    if any(_changed_at(file) > IMPORTED_AT for file in _sources()):
        raise Undescribable("the files have changed, so they may not be the code that is running")
    settings = sorted(item for item in jax.config.values.items() if not NO_EFFECT.search(item[0]))
    versions = _code(), sys.version, jax.__version__, jaxlib.__version__, np.__version__
    # XLA reads its flags once, so it is asked for them. The TPU's library has its own.
    flags = sha256(CompileOptions().SerializeAsString()).digest(), os.getenv("LIBTPU_INIT_ARGS")
    context = [part for part in trace_context() if part is not top_axis_env]
    return describe((versions, settings, context, flags, hardware(client)))


def hardware(client: Any) -> tuple:
    """A CPU's topology has its model and every feature. XLA divides loops by the number of cores."""
    devices = client.local_devices()
    topology = get_topology_for_devices(devices).fingerprint()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return client.platform, client.platform_version, [d.device_kind for d in devices], topology, cores


@cache
def _sources() -> list[Path]:
    """jaxreg's files, and the one with optax's version, which takes long to import."""
    own, optax = sorted(PACKAGE.rglob("*.py")), find_spec("optax")
    if not (own and optax and optax.origin):
        raise Undescribable("the source is not in files")
    return [*own, Path(optax.origin)]


@cache
def _code() -> bytes:
    return sha256(b"\0".join(file.read_bytes() for file in _sources())).digest()


def _changed_at(file: Path) -> int:
    status = file.stat()
    return max(status.st_mtime_ns, status.st_ctime_ns)  # a copy can keep an old time of modification
