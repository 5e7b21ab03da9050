"""From a file or a bundled set, and the user's options, to the rows of a job."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxreg.errors import InputError
from jaxreg.inputs import read_count
from jaxreg.preparation import MOST_DEGREE, Preparation, cells
from jaxreg.preparation.encoding import encode, gaps
from jaxreg.preparation.learning import learn, merges
from jaxreg.preparation.spelling import label_key
from jaxreg.preparation.table import Table, counted
from jaxreg.tables import bundled
from jaxreg.tables.options import Reading, Source
from jaxreg.tables.reading import read_table

CLASSIFIERS = ("logistic", "softmax")
MOST_CLASSES = 1000


@dataclass(frozen=True)
class Named:
    """A matrix with column names. The jobs read it as they read a data frame, and no copy is made."""

    values: np.ndarray
    columns: tuple[str, ...]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype=dtype, copy=copy)


@dataclass(frozen=True)
class Dataset:
    """Rows ready for a job. `notes` are the decisions made on the way, a sentence each."""

    X: np.ndarray
    y: np.ndarray  # numbers, or class labels; a matrix for several targets
    weights: np.ndarray | None
    groups: np.ndarray | None
    folds: np.ndarray | None
    model_name: str  # the one that was asked for, or else the one that suits the target
    target_names: tuple[str, ...]
    preparation: Preparation
    notes: tuple[str, ...]

    @property
    def named(self) -> tuple[Any, Any]:
        """X and y with their columns' names, which a job keeps in its result."""
        y = Named(self.y, self.target_names) if self.y.ndim == 2 else self.y
        return Named(self.X, self.preparation.feature_names), y


def load_dataset(source: Source, model_name: str | None = None) -> Dataset:
    """Read and prepare `source`. `model_name` says whether the target is labels ("custom": numbers)."""
    if (source.path is None) == (source.dataset is None):
        raise InputError("give either a table, or a bundled data set with --dataset.")
    if source.missing not in ("mean", "drop"):
        raise InputError(f"missing is {source.missing!r}. Give mean or drop.")
    if read_count(source.degree, "degree") > MOST_DEGREE:
        raise InputError(f"degree is {source.degree}. The limit is {MOST_DEGREE}.")
    if source.path is not None:
        table = read_table(source.path, source.reading)
    else:
        table = bundled.read_bundled(str(source.dataset))
        if not source.target:
            source = replace(source, target=(bundled.TARGET,))
            model_name = model_name or bundled.MODELS[table.source]
    if not source.target:
        raise InputError(f"name the column to predict with --target, such as {list(table.columns)[-1]!r}.")

    notes = list(table.notes)
    targets = _find(table, source.target)
    y, keep, model_name = _read_targets(table, targets, model_name, notes)
    weights, groups, folds = (
        None if name is None else table.find(name) for name in (source.weights, source.groups, source.folds)
    )
    row_weights = None if weights is None else _read_weights(table, weights, keep)
    group_codes, fold_codes = (
        None if name is None else _codes(table, name, keep) for name in (groups, folds)
    )

    chosen = _find(table, source.features)
    for name in set(chosen) & set(targets):
        raise InputError(f"{name!r} is both a target and a feature. Take it out of --features.")
    dropped, parts = set(_find(table, source.drop)), {*targets, weights, groups, folds}
    names = [name for name in chosen or [c for c in table.columns if c not in parts] if name not in dropped]
    preparation, X, keep, decisions = learn(
        table,
        names,
        keep,
        row_weights,
        chosen=bool(chosen),
        categorical=set(_find(table, source.categorical)),
        drop_gaps=source.missing == "drop",
        degree=source.degree,
    )
    row_weights, group_codes, fold_codes = (
        None if values is None else values[keep] for values in (row_weights, group_codes, fold_codes)
    )
    notes += decisions
    return Dataset(
        X,
        y[keep],
        row_weights,
        group_codes,
        fold_codes,
        model_name,
        tuple(targets),
        preparation,
        tuple(notes),
    )


def load_validation(path: Path, like: Dataset, reading: Reading) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """X and y from a second table, prepared as the training rows were, and the notes on it."""
    table = read_table(path, reading)
    notes = list(table.notes)
    y, keep, _ = _read_targets(table, _find(table, like.target_names), like.model_name, notes)
    if like.y.dtype.kind == "U":
        known = {label_key(label): label for label in np.unique(like.y).tolist()}
        y = np.array([known.get(label_key(str(label)), str(label)) for label in y.tolist()])
    X, filled = encode(like.preparation, table)
    return X[keep], y[keep], [f"In {path}: {note}" for note in notes + filled]


def _find(table: Table, names: Sequence[str]) -> list[str]:
    """The table's columns for `names`. An entry that is no column itself may list several, with commas."""
    lists = [[name] if table.lookup(name) else name.split(",") for name in names]
    return list(dict.fromkeys(table.find(name) for entry in lists for name in entry))


def _read_targets(
    table: Table, names: list[str], model_name: str | None, notes: list[str]
) -> tuple[np.ndarray, np.ndarray, str]:
    """y for every row, the mask of the rows that have one, and the model."""
    if len(names) > 1 and model_name not in (None, "linear", "custom"):
        raise InputError(f"{model_name} fits one target. Name one, or use --model linear for several.")
    kind, _ = cells.kind_of(table.columns[names[0]])
    if kind == "date" and model_name not in CLASSIFIERS:
        raise InputError(f"the target {names[0]!r} holds dates. Convert them to numbers, such as days.")
    if len(names) == 1 and kind in ("text", "date") and model_name in (None, *CLASSIFIERS):
        y, keep = _read_classes(table, names[0], notes)
        model_name = model_name or CLASSIFIERS[len(np.unique(y[keep])) > 2]
    else:
        columns = [cells.read_numbers(table, name, cells.kind_of(table.columns[name])[1]) for name in names]
        y = columns[0] if len(names) == 1 else np.column_stack(columns)
        keep = ~np.isnan(y).reshape(len(y), -1).any(axis=1)
        values = y[keep]
        if model_name is None:
            ends = [values.min(), values.max()] if y.ndim == 1 and len(values) else [0, 0]
            model_name = "logistic" if ends[0] != ends[1] and np.isin(values, ends).all() else "linear"
        if model_name in CLASSIFIERS:
            if model_name == "softmax":
                _require_few_classes(names[0], len(np.unique(values)), len(values))
            if np.all((values % 1 == 0) & (np.abs(values) < 2**53)):
                y = np.where(keep, y, 0).astype(np.int64)
        elif model_name == "poisson":
            for row in np.flatnonzero(y < 0)[:1]:
                raise InputError(f"{table.cell(names[0], row)}. Poisson counts must be at least 0.")
    if not keep.any():
        raise InputError(f"no row of {table.source} has a value for {', '.join(names)}. Check --target.")
    if not keep.all():
        first = table.place(int(np.argmin(keep)))
        notes.append(f"Left out {counted(int((~keep).sum()), 'row')} with no target, starting at {first}.")
    return y, keep, model_name


def _read_classes(table: Table, name: str, notes: list[str]) -> tuple[np.ndarray, np.ndarray]:
    labels = cells.read_labels(table, name)
    keep = labels.codes >= 0
    _require_few_classes(name, len(labels.levels), int(keep.sum()))
    notes += merges(name, labels)
    return np.array([*labels.levels, ""])[labels.codes], keep


def _require_few_classes(name: str, classes: int, rows: int) -> None:
    if classes > MOST_CLASSES or classes > max(cells.FEW, rows / 2):
        raise InputError(
            f"the target {name!r} has {classes:,} different values in {rows:,} rows, too many to be classes. "
            "Check --target; for numbers, use --model linear."
        )


def _read_weights(table: Table, name: str, keep: np.ndarray) -> np.ndarray:
    weights = cells.read_numbers(table, name)
    for row in np.flatnonzero(keep & ~(weights >= 0))[:1]:
        raise InputError(f"{table.cell(name, row)}. Give each row a weight of at least 0.")
    return weights


def _codes(table: Table, name: str, keep: np.ndarray) -> np.ndarray:
    """A number for each row's group or fold. Numeric labels keep their order."""
    column = table.columns[name]
    if column.dtype.is_numeric():
        codes = column.fill_nan(None).rank("dense").cast(int).fill_null(0).to_numpy() - 1
    else:
        codes = cells.read_labels(table, name).codes
    for row in np.flatnonzero(keep & gaps(codes))[:1]:
        raise InputError(f"{table.source}, {table.place(int(row))}: column {name!r} is empty. Fill it in.")
    return codes
