"""What a user can say about the data. Plain records, so that naming them imports nothing heavy."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Bundled = Literal["breast_cancer", "diabetes", "digits", "wine"]
Missing = Literal["mean", "drop"]


@dataclass(frozen=True)
class Reading:
    """How to read a file. What is None is found from the file itself."""

    encoding: str | None = None
    separator: str | None = None  # one character, "tab" or "space"
    decimal: str | None = None
    header: bool | None = None
    sheet: str | None = None
    predicting: bool = False  # the rows need no target, so one that is all gaps counts too


@dataclass(frozen=True)
class Source:
    """A file or a bundled data set, and the part that each of its columns plays."""

    path: Path | None = None
    dataset: str | None = None
    target: tuple[str, ...] = ()
    features: tuple[str, ...] = ()  # none: every column that plays no other part
    drop: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    weights: str | None = None
    groups: str | None = None
    folds: str | None = None
    missing: Missing = "mean"
    degree: int = 1
    reading: Reading = Reading()
