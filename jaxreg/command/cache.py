"""Keep compiled programs between runs of the command."""

import glob
import os
import re
import stat
from pathlib import Path

MOST_BYTES = 100_000_000  # thousands of programs; JAX drops those that were used longest ago
_FAILURE = re.compile(r"Error (?:reading|writing) persistent compilation cache entry for '([^'/]+)'")


def use_compilation_cache() -> None:
    """Point JAX, before it is imported, at a folder of the user's own. JAX's own variables take precedence.

    The cache holds machine code, so a folder that anyone else can write to is not used.
    """
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    try:
        base = Path(os.environ.get("XDG_CACHE_HOME", ""))
        folder = (base if base.is_absolute() else Path.home() / ".cache") / "jaxreg"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError, RuntimeError:  # no home, or a read-only one: the command only starts more slowly
        return
    shared = os.name == "posix" and (
        status.st_uid != os.getuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    )
    if not shared and os.access(folder, os.W_OK):
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder / "programs")
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(MOST_BYTES))


def discard_damaged_entry(warning: str) -> bool:
    """If this is JAX's warning about an entry, remove that, and say whether there was one to remove.

    JAX never writes over an entry, so one that a full disk cut short would stay for good. It warns before it
    compiles the program again, and names only the function, so all that function's entries go.
    """
    failure, folder = _FAILURE.match(warning), os.environ.get("JAX_COMPILATION_CACHE_DIR")
    if not (failure and folder):
        return False
    try:
        entries = list(Path(folder).glob(f"{glob.escape(failure[1])}-*"))
        for entry in entries:
            entry.unlink(missing_ok=True)
    except OSError:
        return False
    return bool(entries)
