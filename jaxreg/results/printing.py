"""The printed form of a result."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

MOST_ROWS = 12  # a printed result should fit on a screen


def sample_rows(count: int) -> list[int]:
    """Evenly spread positions, the first and last among them; all, when there are few."""
    return np.unique(np.linspace(0, count - 1, MOST_ROWS).round().astype(int)).tolist()


def aligned(columns: Mapping[str, Sequence[Any] | np.ndarray], rows: Sequence[int]) -> list[str]:
    """The given rows of a table, as lines of text under a heading."""
    cells = [[name, *(_cell(values[row]) for row in rows)] for name, values in columns.items()]
    padded = [[cell.rjust(max(map(len, column))) for cell in column] for column in cells]
    return [("  " + "  ".join(line)).rstrip() for line in zip(*padded, strict=True)]


def _cell(value: Any) -> str:
    return f"{value:.5g}" if isinstance(value, float | np.floating) else str(value)
