"""Decide, from the training rows, how each column becomes features."""

import re
from collections.abc import Collection, Sequence

import numpy as np

from jaxreg.errors import InputError
from jaxreg.inputs import listing
from jaxreg.preparation import Column, Preparation, cells
from jaxreg.preparation.encoding import assemble, gaps
from jaxreg.preparation.table import Table, counted, require_distinct

MANY_LEVELS = 20  # beyond this, levels that average under two rows each are names
MOST_FEATURES = 1_000_000
SERIAL_DATES = (20_000, 80_000)  # 1954 to 2119, as a spreadsheet counts days
_DATE_NAME = re.compile(r"(?i:(?<![a-z])date(?![a-z]))|[a-z]Date\b")
_ID_NAME = re.compile(r"(?i:(?<![a-z])(?:id|index|no|row)$)|[a-z]I[dD]$")
_UNUSABLE = {"empty": "it is empty", "date": "it holds dates or times", "nested": "it holds lists or bytes"}


def learn(
    table: Table,
    names: Sequence[str],
    keep: np.ndarray,
    weights: np.ndarray | None,
    *,
    chosen: bool,
    categorical: Collection[str],
    drop_gaps: bool,
    degree: int,
) -> tuple[Preparation, np.ndarray, np.ndarray, list[str]]:
    """The preparation for the columns `names`, its features, the mask of their rows, and the decisions.

    Only the rows in `keep` count. If the user has `chosen` the columns, none is left out on a judgement.
    """
    notes: list[str] = []
    read = {}
    for name in names:
        found = _read(table, name, keep, chosen, name in categorical, notes)
        if not isinstance(found, str):
            read[name] = found
        elif chosen:
            raise InputError(f"column {name!r} cannot be a feature: {found}. Take it out of --features.")
        else:
            notes.append(f"{name!r} is left out: {found}.")
    if drop_gaps:
        holes = {name: gaps(values) & keep for name, (values, _, _) in read.items()}
        holes = {name: mask for name, mask in holes.items() if mask.any()}
        if holes:
            lost = np.logical_or.reduce(list(holes.values()))
            keep = keep & ~lost
            notes.append(f"Left out {counted(int(lost.sum()), 'row')} with a gap in {listing(list(holes))}.")
        if not keep.any():
            raise InputError(f"every row has a gap in {listing(list(holes))}. Use --missing mean, or --drop.")

    rows = slice(None) if keep.all() else keep
    weights = None if weights is None else weights[rows]
    columns, arrays = [], []
    for name, (values, levels, unit) in read.items():
        column, values = _describe(name, values[rows], levels, unit, weights)
        notes += _decisions(column, values)
        if column.feature_names:
            columns.append(column)
            arrays.append(values)
    if not columns:
        raise InputError(f"{table.source} has no column left to use as a feature. {' '.join(notes[:5])}")
    preparation = Preparation(tuple(columns), degree)
    if preparation.feature_count > MOST_FEATURES:
        raise InputError(
            f"these columns give {preparation.feature_count:,} features at degree {degree}, and the limit is "
            f"{MOST_FEATURES:,}. Lower --degree, or choose fewer with --features."
        )
    X = assemble(preparation, arrays)
    require_distinct(preparation.feature_names, "features")
    return preparation, X, keep, notes


def _read(
    table: Table, name: str, keep: np.ndarray, chosen: bool, categorical: bool, notes: list[str]
) -> tuple[np.ndarray, list[str] | None, str] | str:
    """A column's numbers or codes, its levels and its unit; or the reason why it is no feature."""
    kind, unit = cells.kind_of(table.columns[name])
    judged = not (chosen or categorical)
    if judged and name == table.row_labels:
        return "it only labels the rows"
    if kind in _UNUSABLE and not (categorical and kind == "date"):
        return _UNUSABLE[kind]
    if kind == "number" and not categorical:
        remedy = "Correct or empty the cell, --drop the column, or fit it as labels with --categorical."
        values = cells.read_numbers(table, name, unit, remedy)
        if not (keep & ~np.isnan(values)).any():
            return _UNUSABLE["empty"]
        if judged and _DATE_NAME.search(name) and _are_serial_dates(values):
            return _UNUSABLE["date"]
        if judged and _ID_NAME.search(name) and np.all(np.diff(values) == 1):
            notes.append(f"{name!r} counts the rows, and is used as a feature; --drop leaves it out.")
        return values, None, unit

    column = table.columns[name]
    if judged and _are_names(column.n_unique(), len(column)) and len(column) > cells.SAMPLE_CELLS:
        return "its text differs in most rows"  # spares tidying millions of names
    labels = cells.read_labels(table, name)
    used = labels.codes[keep & (labels.codes >= 0)]
    if not len(used):
        return _UNUSABLE["empty"]
    if judged and _are_names(np.count_nonzero(np.bincount(used)), len(used)):
        return "its text differs in most rows"
    notes += merges(name, labels)
    return labels.codes, labels.levels, ""


def merges(name: str, labels: cells.Labels) -> list[str]:
    """A note on the spellings that were read as one label, if there are any."""
    groups = [" = ".join(map(repr, group[:4])) for group in labels.merged[:4]]
    return [f"{name!r}: spellings are read as one label: {'; '.join(groups)}."] if groups else []


def _are_serial_dates(values: np.ndarray) -> bool:
    return SERIAL_DATES[0] < np.nanmin(values) and np.nanmax(values) < SERIAL_DATES[1]


def _are_names(distinct: int, filled: int) -> bool:
    if distinct > MANY_LEVELS:
        return distinct > filled / 2
    return distinct > 2 and distinct >= cells.NEARLY_ALL * filled


def _describe(
    name: str, values: np.ndarray, levels: list[str] | None, unit: str, weights: np.ndarray | None
) -> tuple[Column, np.ndarray]:
    """A column's record, and its values with the codes counting only the levels that occur."""
    missing = gaps(values)
    indicator = bool(missing.any())
    present = ~missing if indicator else slice(None)
    shares = None if weights is None or not weights[present].any() else weights[present]
    if levels is None:
        return Column(
            name, (float(np.average(values[present], weights=shares)),), indicator, unit=unit
        ), values
    totals = np.bincount(values[present], shares, len(levels))
    used = np.flatnonzero(totals)
    codes = np.full(len(levels) + 1, -1)
    codes[used] = np.arange(len(used))
    kept = tuple(levels[i] for i in used)
    means = (totals[used] / totals.sum())[Column(name, (), levels=kept).coded_levels]
    return Column(name, tuple(means.tolist()), indicator, kept), codes[values]


def _decisions(column: Column, values: np.ndarray) -> list[str]:
    name, notes = repr(column.name), []
    if not column.feature_names:
        return [f"{name} is left out: it is the same in every row."]
    if column.levels is not None:
        notes.append(f"{name} is a category with {counted(len(column.levels), 'level')}.")
    if column.unit:
        notes.append(f"{name} is read as numbers, without the {column.unit!r}.")
    if column.indicator:
        fill = f"the mean, {column.means[0]:.6g}," if column.levels is None else "the levels' shares"
        count = counted(int(gaps(values).sum()), "gap")
        notes.append(f"{name}: {count} filled with {fill} and marked in {column.feature_names[-1]!r}.")
    return notes
