"""Cholesky factors and their inverses, computed in place while other threads run.

SciPy's Python wrappers of these routines hold the interpreter lock, which makes the folds wait for each
other. Its Cython interface to the same LAPACK does not.
"""

import ctypes
from functools import cache
from typing import Any

import numpy as np
from scipy.linalg import cython_lapack


def cholesky(A: np.ndarray) -> bool:
    """Overwrite the lower triangle of A with L, where A = L Lᵀ. False if A is not positive definite."""
    return _call("potrf", A, len(A), A, len(A)) == 0


def pivoted_cholesky(A: np.ndarray, smallest: float) -> tuple[np.ndarray, int]:
    """As `cholesky`, for A[order][:, order], until a pivot is under `smallest`. Returns order and rank."""
    order, rank, work = np.empty(len(A), np.int32), np.zeros(1, np.int32), np.empty(2 * len(A), A.dtype)
    _call("pstrf", A, len(A), A, len(A), order, rank, np.array([smallest], A.dtype), work)
    return order - 1, int(rank[0])


def inverse_factor(L: np.ndarray) -> np.ndarray:
    """L⁻¹, from the lower triangle of L, which is overwritten."""
    _call("trtri", L, b"N", len(L), L, len(L))
    return np.tril(L)


def inverse_from_factor(L: np.ndarray) -> np.ndarray:
    """(L Lᵀ)⁻¹, in place."""
    _call("potri", L, len(L), L, len(L))
    np.copyto(L, L.T.copy(), where=~np.tri(len(L), dtype=bool))
    return L


def _call(name: str, A: np.ndarray, *arguments: Any) -> int:
    """LAPACK reads a C-ordered matrix as its transpose, so the lower triangle is its upper one."""
    if not (A.flags.c_contiguous and A.flags.writeable and A.shape == (len(A), len(A))):
        raise ValueError("LAPACK needs a square, writable, C-ordered matrix")
    if len(A) == 0:
        return 0
    info = np.zeros(1, np.int32)
    values = [np.array([a], np.int32) if isinstance(a, int) else a for a in (b"U", *arguments, info)]
    routine = _routine({"float32": "s", "float64": "d"}[A.dtype.name] + name, len(values))
    routine(*(value if isinstance(value, bytes) else value.ctypes.data for value in values))
    return int(info[0])


@cache
def _routine(name: str, count: int) -> Any:
    capsule = cython_lapack.__pyx_capi__[name]
    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * count)(get_pointer(capsule, get_name(capsule)))
