"""Refuse, before any work, a job that is too large."""

lazy import psutil

from jaxreg.errors import InputError

MOST_LAMS = 10_000  # in one sweep
ALWAYS_FITS = 1e9  # bytes


def require_memory(needed: float, job: str, remedy: str = "Use fewer rows or columns.") -> None:
    """Raise unless `needed` bytes fit in memory. `job` names the work, as the subject of a sentence."""
    if needed < ALWAYS_FITS:
        return
    total = psutil.virtual_memory().total
    if needed > total:
        raise InputError(
            f"{job} needs {_size(needed)} of memory, more than this machine's {_size(total)}. {remedy}"
        )


def _size(count: float) -> str:
    gigabytes = min(count, 1e300) / 1e9
    return f"{gigabytes:,.1f} GB" if gigabytes < 1e6 else f"{gigabytes:.2g} GB"
