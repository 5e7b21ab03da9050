"""Write a file so that a crash or a full disk leaves either the old content or the new."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from jaxreg.errors import InputError


def write_atomically(path: str | os.PathLike[str], content: str | bytes) -> None:
    """Replace the file at `path`, or the one that it links to. Text is written as UTF-8."""
    target = Path(os.path.realpath(path))
    draft = target.parent / f".jaxreg-{os.urandom(8).hex()}.tmp"
    try:
        if target.exists() and not target.is_file():
            raise InputError(f"{path} is a folder or a device. Give the name of a file.")
        with open(draft, "xb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(target, draft)  # a private file stays private
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        raise InputError(
            f"cannot write {path}: {error.strerror}. Choose a folder that exists, is yours and has room."
        ) from error
    finally:
        with suppress(OSError):
            draft.unlink()
