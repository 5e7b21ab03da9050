"""Standard output that takes everything that is printed, or says that it did not."""

import io
import os
import sys
from collections.abc import Buffer, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

from jaxreg.errors import InputError


class ReaderLeft(Exception):
    """The other end of the pipe has closed it, as `head` does. That is no error to report."""


class _WholeWrites(io.RawIOBase):
    """An unbuffered stream may take part of a write, and Python's text layer would drop the rest."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def writable(self) -> bool:
        return True

    def isatty(self) -> bool:
        return self._stream.isatty()

    def fileno(self) -> int:
        return self._stream.fileno()

    def write(self, content: Buffer, /) -> int:
        rest = whole = memoryview(content)
        try:
            while rest:
                rest = rest[self._stream.write(rest) or 0 :]
            self._stream.flush()
        except BrokenPipeError:
            raise ReaderLeft from None
        except OSError as error:
            raise InputError(
                f"cannot write the output: {error.strerror}. What was written is incomplete. "
                "Make room, or send it elsewhere."
            ) from error
        return len(whole)


@contextmanager
def checked_stdout() -> Iterator[None]:
    """Inside, a write that fails raises `InputError` or `ReaderLeft` at once, whoever makes it."""
    stream = sys.stdout
    if hasattr(stream, "buffer"):
        stream.flush()
        whole: Any = _WholeWrites(stream.buffer)
        # Not every terminal can show λ.
        stream = io.TextIOWrapper(whole, stream.encoding, "backslashreplace", write_through=True)
    with redirect_stdout(stream):
        yield


def print_utf8(text: str) -> None:
    """Print the content of a file, which must not depend on the locale."""
    if sys.stdout is None:
        raise InputError("standard output is closed. Send it to a file or a pipe.")
    if hasattr(sys.stdout, "buffer"):
        sys.stdout.buffer.write(text.encode())
    else:
        print(text, end="")


def discard_unwritten() -> None:
    """Python flushes as it exits, and would report a failed write a second time, with another status."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
