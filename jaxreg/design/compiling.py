"""Compile programs. The options are for XLA's CPU compiler, among the debug ones that every backend takes."""

import threading
from collections.abc import Callable
from functools import lru_cache, partial, update_wrapper
from typing import Any

import jax

from jaxreg.design.cache.executables import executable
from jaxreg.model import is_traced
from jaxreg.support.jax_internals import register_cache, trace_context, trace_state_clean

# A large program takes hundreds of memory mappings, and Linux ends a process at 65,530. JAX keeps thousands.
MOST_PROGRAMS = 32  # of one function
# Unasked, XLA uses half of an AVX-512 register.
WIDE_VECTORS: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
# For a short program that several threads call: sharing it among the cores costs more than it saves.
ONE_CORE = WIDE_VECTORS | {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
# For a loop of many small steps, in which a sum should be one step and not a tree of them.
MANY_STEPS = WIDE_VECTORS | {"xla_disable_hlo_passes": "cpu-parallel-task-assigner,tree_reduction_rewriter"}
MANY_STEPS |= {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"}  # not for sums
MANY_STEPS |= {"xla_cpu_use_new_xtile_lowering": False}  # it compiles in two thirds of the time


class _Program:
    """A function, with its static arguments, of one list of arrays."""

    def __init__(self, f: Callable, options: Any, fixed: tuple, structure: Any, kinds: tuple) -> None:
        def flat(*leaves: Any) -> Any:
            return f(*fixed, *structure.unflatten(leaves))

        flat.__name__ = flat.__qualname__ = getattr(f, "__name__", "program")
        self.jitted = jax.jit(flat, compiler_options=options)
        self._identity = (f, fixed, structure), (kinds, options)
        self._executable: Callable | None = None
        self._lock = threading.Lock()

    def __call__(self, leaves: list) -> Any:
        if self._executable is None:
            with self._lock:  # the threads of a job all arrive at once
                self._executable = self._executable or executable(self.jitted, leaves, *self._identity)
        return self._executable(*leaves)


class _Programs:
    def __init__(self, static: int, options: dict[str, Any] | None, f: Callable) -> None:
        update_wrapper(self, f)
        self._static, self._lock = static, threading.Lock()
        self._programs = lru_cache(MOST_PROGRAMS)(lambda context, *key: _Program(f, options, *key))
        register_cache(self._programs, "jaxreg's programs")  # for `jax.clear_caches`

    def __call__(self, *arguments: Any) -> Any:
        program, leaves = self._chosen(arguments)
        if _is_debugging() or not trace_state_clean() or is_traced(leaves):
            return program.jitted(*leaves)
        return program(leaves)

    def trace(self, *arguments: Any) -> jax.stages.Traced:
        program, leaves = self._chosen(arguments)
        return program.jitted.trace(*leaves)

    def _chosen(self, arguments: tuple) -> tuple[_Program, list]:
        leaves, structure = jax.tree.flatten(arguments[self._static :])
        key = trace_context(), arguments[: self._static], structure, tuple(map(_kind, leaves))
        with self._lock:
            return self._programs(*key), leaves


def compiled(static: int, options: dict[str, Any] | None = None) -> Callable[[Callable], _Programs]:
    """`jax.jit`, with the first `static` arguments static.

    It keeps only the programs used last in memory, and shares them with later processes through the disk.
    """
    return partial(_Programs, static, options)


def _kind(leaf: Any) -> Any:
    """Its type, and its place if it is bound to one. An executable serves only those that it was made for."""
    if isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer) and leaf.committed:
        layout = leaf.format.layout  # type: ignore[attr-defined]
        return jax.typeof(leaf), leaf.sharding, layout and (layout.major_to_minor, layout.tiling)
    return jax.typeof(leaf)


def _is_debugging() -> bool:
    """Only `jax.jit` itself can run a function again step by step."""
    settings: Any = jax.config
    return settings.jax_disable_jit or settings.jax_debug_nans or settings.jax_debug_infs
