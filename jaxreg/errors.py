"""What jaxreg raises and warns. Each message gives the cause and the remedy."""

import sys
import warnings
from pathlib import Path
from types import FrameType


class InputError(ValueError):
    """The data, a setting or a file cannot be used as given."""


class ConvergenceError(RuntimeError):
    """The problem has no minimizer, or none was found to the accuracy asked for."""


class JaxregWarning(UserWarning):
    """The answer stands, with a reservation."""


def warn(message: str) -> None:
    """Warn at the line of the first caller outside jaxreg."""
    package = Path(__file__).parent
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and package in Path(frame.f_code.co_filename).parents:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, JaxregWarning, stacklevel=level)
