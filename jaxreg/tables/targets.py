"""Read the columns to predict, and choose the model that suits them."""

from typing import NamedTuple

import numpy as np

from jaxreg.errors import InputError
from jaxreg.inputs import listing
from jaxreg.preparation import cells
from jaxreg.preparation.learning import merges
from jaxreg.preparation.table import Table, counted

CLASSIFIERS = ("logistic", "softmax")
MOST_CLASSES = 1000


class Targets(NamedTuple):
    y: np.ndarray  # for every row of the table
    keep: np.ndarray  # the rows that have a target
    model_name: str
    classes: int  # 0 for numbers

    def require_few_classes(self, name: str) -> None:
        rows = int(self.keep.sum())
        if self.classes > min(MOST_CLASSES, max(cells.FEW, rows / 2)):
            raise InputError(
                f"the target {name!r} has {self.classes:,} different values in {rows:,} rows, too many to be "
                "classes. Check --target; for numbers, use --model linear."
            )


def read_targets(
    table: Table, names: list[str], model_name: str | None, notes: list[str], as_labels: bool
) -> Targets:
    """With no `model_name`, two values are logistic, other labels softmax, and numbers linear."""
    if len(names) > 1 and model_name not in (None, "linear", "custom"):
        raise InputError(f"{model_name} fits one target. Name one, or use --model linear for several.")
    kinds = [cells.kind_of(table.columns[name]) for name in names]
    if len(names) == 1 and model_name in (None, *CLASSIFIERS) and (as_labels or kinds[0][0] == "text"):
        labels = cells.read_labels(table, names[0])
        notes += merges(names[0], labels)
        y, count = np.array([*labels.levels, ""])[labels.codes], len(labels.levels)
        found = Targets(y, labels.codes >= 0, model_name or CLASSIFIERS[count > 2], count)
    else:
        columns = [_numbers(table, name, *kind) for name, kind in zip(names, kinds, strict=True)]
        found = _from_numbers(columns[0] if len(names) == 1 else np.column_stack(columns), model_name)
        for row in np.flatnonzero(found.y < 0)[:1] if model_name == "poisson" else ():
            raise InputError(f"{table.cell(names[0], row)}. Poisson counts must be at least 0.")
    if not found.keep.any():
        raise InputError(f"no row of {table.source} has a value for {listing(names)}. Check --target.")
    if lost := int((~found.keep).sum()):
        first = table.place(int(np.argmin(found.keep)))
        notes.append(f"Left out {counted(lost, 'row')} with no target, starting at {first}.")
    return found


def _numbers(table: Table, name: str, kind: str, unit: str) -> np.ndarray:
    if kind == "date":
        raise InputError(f"the target {name!r} holds dates. Convert them to numbers, such as days.")
    remedy = "Correct or empty the cell; for classes, give --categorical and the model logistic or softmax."
    return cells.read_numbers(table, name, unit, remedy).to_numpy()


def _from_numbers(y: np.ndarray, model_name: str | None) -> Targets:
    keep = ~np.isnan(y).reshape(len(y), -1).any(axis=1)
    values = y[keep]
    if model_name is None:
        ends = [values.min(), values.max()] if y.ndim == 1 and len(values) else [0, 0]
        model_name = "logistic" if ends[0] != ends[1] and np.isin(values, ends).all() else "linear"
    if model_name not in CLASSIFIERS:
        return Targets(y, keep, model_name, 0)
    classes = np.unique(values)
    if np.all((classes % 1 == 0) & (np.abs(classes) < 2**53)):
        y = np.where(keep, y, 0).astype(np.int64)  # the label 1, not 1.0
    return Targets(y, keep, model_name, len(classes))
