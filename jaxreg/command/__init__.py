"""The `jaxreg` command. Nothing here imports JAX or a table reader until a job needs it."""

import gc
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any, NoReturn

import typer

from jaxreg import __version__
from jaxreg.command.check import check
from jaxreg.command.fit import fit
from jaxreg.command.output import ReaderLeft, checked_stdout, discard_unwritten
from jaxreg.command.predict import predict
from jaxreg.command.run import run
from jaxreg.command.sweep import sweep
from jaxreg.errors import ConvergenceError, InputError, JaxregWarning
from jaxreg.support.interrupts import INTERRUPTED, leave_at_once, spare_native_imports

NO_ANSWER, BAD_INPUT = 1, 2
READER_LEFT = 141  # as a shell reports a program that SIGPIPE ended
# Importing JAX makes about a million objects that all stay alive, so collecting often only costs time.
OBJECTS_BETWEEN_COLLECTIONS = 1_000_000

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command in (sweep, fit, predict, check, run):
    app.command()(_command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"jaxreg {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Regularized regression: choose λ, fit and predict, with every answer checked."""


def execute(arguments: Sequence[str] | None = None) -> int:
    """Run a command line and return its exit status. Unlike `main`, it changes no global setting."""
    with warnings.catch_warnings():
        warnings.simplefilter("default", JaxregWarning)
        warnings.showwarning = _show_warning
        try:
            with checked_stdout():
                app(arguments, prog_name="jaxreg")
        except ReaderLeft:
            return READER_LEFT
        except SystemExit as end:
            return int(end.code or 0)
        except (InputError, ConvergenceError) as error:
            _tell(f"Error: {error}")
            return BAD_INPUT if isinstance(error, InputError) else NO_ANSWER
        except MemoryError:
            _tell("Error: this job does not fit in memory. Use fewer rows or features.")
            return BAD_INPUT
    return 0


def main() -> NoReturn:
    """The entry point."""
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    spare_native_imports()
    status = execute()
    if status == INTERRUPTED:  # the files are in order, and a worker may compile for seconds yet
        leave_at_once()
    discard_unwritten()
    gc.freeze()  # spares the collections that Python makes as it exits
    sys.exit(status)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    _tell(f"Warning: {message}")


def _tell(message: str) -> None:
    with suppress(OSError):  # standard error may be on the same full disk; the exit status still tells
        print(message, file=sys.stderr)
