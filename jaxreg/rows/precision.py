"""The numerical settings of a whole job, restored when it ends."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import jax
import numpy as np
import scipy.linalg  # noqa: F401  (loads the BLAS that the controller must find)
from threadpoolctl import ThreadpoolController

from jaxreg.errors import InputError


@contextmanager
def working_precision(dtype: Any = None) -> Iterator[np.dtype]:
    """Compute in `dtype` (float64 unless told), with exact matrix products, whatever JAX's own mode is.

    Convert results to NumPy before leaving: a float64 JAX array degrades outside this scope.
    """
    chosen = read_dtype(dtype, jax.default_backend())
    with exact_arithmetic(chosen), _one_blas_thread():
        yield chosen


@contextmanager
def exact_arithmetic(dtype: np.dtype) -> Iterator[None]:
    """Without this, products run in TF32 on recent GPUs and in bfloat16 on TPUs."""
    with jax.enable_x64(dtype == np.float64), jax.default_matmul_precision("highest"), usual_promotion():
        yield


@contextmanager
def usual_promotion() -> Iterator[None]:
    """The solvers broadcast and mix precisions on purpose, whatever the caller forbids in their own code."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


def read_dtype(dtype: Any, platform: str) -> np.dtype:
    if dtype is None:
        return np.dtype(np.float32 if platform == "tpu" else np.float64)
    if dtype not in ("float32", "float64", np.float32, np.float64, float):
        raise InputError(f"dtype is {dtype!r}. Give float64 or float32.")
    return np.dtype(dtype)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


_limiting = threading.Lock()


@contextmanager
def _one_blas_thread() -> Iterator[None]:
    """Idle BLAS threads spin, and take the cores from XLA's.

    The limit is per process, and only the thread that set it can lift it, so one job at a time holds it.
    """
    with ExitStack() as stack:
        if _limiting.acquire(blocking=False):
            stack.callback(_limiting.release)
            stack.enter_context(_blas().limit(limits=1))
        yield
