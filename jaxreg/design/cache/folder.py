"""The cache's files. Processes share them without a lock: an entry is whole and checked, or is ignored."""

import os
import stat
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from tempfile import mkstemp

import jax

MOST_BYTES = 100_000_000
SUFFIX = ".jaxreg"  # of entries and their drafts; nothing else in the folder is touched
CHECKSUM = sha256().digest_size


@dataclass(frozen=True)
class Folder:
    path: Path
    most_bytes: int

    def read(self, key: str) -> bytes | None:
        with suppress(OSError), open(entry := self.path / (key + SUFFIX), "rb") as file:
            if _is_private(os.fstat(file.fileno())):
                checksum, content = file.read(CHECKSUM), file.read()
                if checksum == _checksum(key, content):
                    with suppress(OSError):
                        os.utime(entry)  # it is the last to be dropped
                    return content
        return None

    def write(self, key: str, content: bytes) -> None:
        """Raises `OSError`, and leaves nothing behind, if the folder is full or read-only."""
        if CHECKSUM + len(content) > self.most_bytes:
            return
        descriptor, draft = mkstemp(SUFFIX, "draft-", self.path)  # only its owner may open it
        try:
            with open(descriptor, "wb") as file:
                file.write(_checksum(key, content) + content)
            os.replace(draft, self.path / (key + SUFFIX))
        finally:
            Path(draft).unlink(missing_ok=True)
            self._trim()

    def _trim(self) -> None:
        """Drop the entries that were used longest ago. The draft of a killed process goes in its turn."""
        entries, total = [], 0
        for entry in self.path.glob(f"*{SUFFIX}"):
            with suppress(OSError):  # another process may be trimming too
                entries.append(((status := entry.stat()).st_mtime_ns, status.st_size, entry))
        for _, size, entry in sorted(entries, reverse=True):
            if (total := total + size) > self.most_bytes:
                with suppress(OSError):
                    entry.unlink()


def chosen_folder() -> Folder | None:
    """The one that JAX's settings name, or else the user's own. None if it is off, missing or unsafe.

    Loading an entry runs code, so a folder that anyone else can write to is not used.
    """
    settings = jax.config.values
    named, most = settings["jax_compilation_cache_dir"], settings["jax_compilation_cache_max_size"]
    if not settings["jax_enable_compilation_cache"] or most == 0 or "://" in str(named):
        return None
    with suppress(OSError, RuntimeError):  # no home, or a read-only one
        base = Path(os.environ.get("XDG_CACHE_HOME", ""))
        path = Path(named or (base if base.is_absolute() else Path.home() / ".cache") / "jaxreg").expanduser()
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if _is_private(path.stat()):
            return Folder(path, most if most > 0 else MOST_BYTES)
    return None


def _is_private(status: os.stat_result) -> bool:
    if os.name != "posix":
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _checksum(key: str, content: bytes) -> bytes:
    """It covers the key, so an entry under another's name is as good as damaged."""
    return sha256(key.encode() + content).digest()
