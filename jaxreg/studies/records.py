"""What a run folder stores. A change to these needs a new FORMAT_VERSION, unless it adds a default."""

import math
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

FORMAT = "jaxreg-study"
FORMAT_VERSION = 1

Numbers = list[float | None]  # JSON has no NaN or infinity


class Stored(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    format_version: int = FORMAT_VERSION


class Curve(BaseModel):
    x_name: str
    y_name: str
    x: list[float]
    y: Numbers
    train: Numbers | None = None


class Outcome(BaseModel):
    """What a job found. `rows` go into results.csv, and `headline` names the column to compare."""

    rows: list[dict[str, Any]]
    headline: str
    device: str
    dtype: str
    curve: Curve | None = None
    coefficients: dict[str, float] = {}  # the largest, for each standard deviation of their column
    findings: list[str] = []
    passed: bool = True

    @property
    def result(self) -> float:
        """The headline as one number: at a learning curve's largest size, or the mean over the targets."""
        largest = max(row.get("size", 0) for row in self.rows)
        values = [row[self.headline] for row in self.rows if row.get("size", 0) == largest]
        return math.nan if None in values else sum(values) / len(values)


class Record(Stored):
    """One point. It has an `outcome`, or else an `error`."""

    id: str
    settings: dict[str, Any]
    outcome: Outcome | None = None
    has_model: bool = False
    error: str | None = None
    bad_input: bool = False
    notes: list[str] = []
    warnings: list[str] = []
    data_hash: str | None = None
    code_hashes: list[str] = []
    versions: dict[str, str]
    finished: str
    seconds: float

    @property
    def status(self) -> Literal["done", "failed"]:
        return "failed" if self.outcome is None else "done"


class Manifest(Stored):
    """The study as it was last run. `points` are the ids, in the order of the grid."""

    title: str
    config: str
    axes: list[str]
    points: list[str]
