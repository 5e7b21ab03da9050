"""The results of a study, as its folder holds them."""

import json
import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from jaxreg.errors import InputError
from jaxreg.model import Model
from jaxreg.results.fit import Fit, load
from jaxreg.results.printing import MOST_ROWS, aligned
from jaxreg.studies.folder import PROVENANCE, RunFolder
from jaxreg.studies.records import Manifest, Record

SEEDS = ("data.seed", "job.seed")


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """`records` are the points, in the order of the grid. `computed` counts those that this call ran."""

    folder: Path
    title: str
    config: str
    axes: list[str]
    records: list[Record]
    computed: int = 0

    @property
    def failed(self) -> list[Record]:
        return [record for record in self.records if record.outcome is None]

    @property
    def setting_axes(self) -> list[str]:
        """The axes that are not seeds."""
        return [axis for axis in self.axes if axis not in SEEDS]

    @property
    def headline(self) -> str | None:
        """The column of `table()` by which points are compared."""
        return next((record.outcome.headline for record in self.records if record.outcome), None)

    def table(self) -> dict[str, np.ndarray]:
        """A row for each point; for a learning curve, each size; with `per_target`, each target."""
        rows, ends = [], []
        for record in self.records:
            outcome = record.outcome
            start = {"id": record.id, **self.settings_of(record, self.axes), "status": record.status}
            end = {
                "device": outcome and outcome.device,
                "dtype": outcome and outcome.dtype,
                "data_hash": record.data_hash,
                "warnings": " ".join(record.warnings) or None,
                "error": record.error,
            }
            for row in outcome.rows if outcome else [{}]:
                rows.append(start | row)
                ends.append(end)
        return _columns(rows) | _columns(ends)

    def summary(self) -> dict[str, np.ndarray]:
        """A row for each setting: the headline's mean over the seeds, and its standard deviation."""
        axes = self.setting_axes
        groups: dict[tuple[Any, ...], list[float]] = {}
        for record in self.records:
            values = groups.setdefault(tuple(self.settings_of(record, axes).values()), [])
            if record.outcome is not None:
                values.append(record.outcome.result)
        return _columns(
            [
                dict(zip(axes, setting, strict=True))
                | {
                    "points": len(values),
                    self.headline or "result": float(np.mean(values)) if values else None,
                    "sd": float(np.std(values, ddof=1)) if len(values) > 1 else None,
                }
                for setting, values in groups.items()
            ]
        )

    def provenance(self) -> dict[str, Any]:
        """Each distinct value among the points. A point's own are in its record."""
        outcomes = [record.outcome for record in self.records if record.outcome]
        return {
            "versions": [
                dict(found) for found in dict.fromkeys(tuple(r.versions.items()) for r in self.records)
            ],
            "devices": sorted({outcome.device for outcome in outcomes}),
            "dtypes": sorted({outcome.dtype for outcome in outcomes}),
            "seeds": {
                key: sorted({r.settings[key] for r in self.records if key in r.settings}) for key in SEEDS
            },
            "data_hashes": sorted({record.data_hash for record in self.records if record.data_hash}),
            "code_hashes": sorted({digest for record in self.records for digest in record.code_hashes}),
        }

    def fit(self, point: str, *, model: Model | None = None) -> Fit:
        """The model of the point with this id. Give a loss or a penalty of your own again, as `model`."""
        if not any(record.id == point and record.has_model for record in self.records):
            raise InputError(f"this study has no model for {point!r}. Give the id of a point that made one.")
        return load(RunFolder(self.folder).model_path(point), model=model)

    @staticmethod
    def settings_of(record: Record, axes: list[str]) -> dict[str, Any]:
        """The point's value on each axis. Names are joined; any other list, or a table, is given as JSON."""
        values = {}
        for axis in axes:
            section, name, *entry = axis.split(".", 2)
            value = record.settings.get(f"{section}.{name}")
            value = (value if isinstance(value, dict) else {}).get(entry[0]) if entry else value
            if isinstance(value, list) and all(isinstance(item, str) for item in value):
                value = ", ".join(value)
            values[axis] = json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value
        return values

    def __repr__(self) -> str:
        tally = Counter(record.status for record in self.records)
        lines = [f"{self.title}: {', '.join(f'{count:,} {status}' for status, count in tally.items())}"]
        summary = {
            name: [cell if cell == cell and cell is not None else "" for cell in column]
            for name, column in self.summary().items()
        }
        count = len(summary["points"])
        lines += aligned(summary, range(min(count, MOST_ROWS)))
        return "\n".join(lines + [f"  and {count - MOST_ROWS:,} more settings"] * (count > MOST_ROWS))


def load_study(folder: str | os.PathLike[str]) -> Study:
    """The study that was last run in `folder`. No code is run, and nothing is written."""
    run = RunFolder(Path(folder))
    if run.is_marked():
        try:
            return collect(run, Manifest.model_validate_json((run.path / PROVENANCE).read_bytes()))
        except OSError, ValidationError:
            pass
    raise InputError(f"{folder} holds no finished study. Run its config with this folder as --out.")


def collect(folder: RunFolder, manifest: Manifest) -> Study:
    records = [record for record in map(folder.read, manifest.points) if record is not None]
    if len(records) < len(manifest.points):
        raise InputError(
            f"points of the study in {folder.path} are missing or damaged. Run its config again."
        )
    return Study(folder.path, manifest.title, manifest.config, manifest.axes, records)


def _columns(rows: list[dict[str, Any]]) -> dict[str, np.ndarray]:
    """Floats have NaN for a gap. Any other column with gaps, or of mixed types, holds objects."""
    columns = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        cells = [row.get(name) for row in rows]
        types = set(map(type, cells))
        dtype = float if types - {type(None)} == {float} else None if len(types) == 1 else object
        columns[name] = np.array(cells, dtype)
    return columns
