"""Turn every form of `cv` into folds."""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from jaxreg.errors import InputError
from jaxreg.inputs.arrays import Data, listing, only_used, read_count, read_labels
from jaxreg.support.frames import require_same_order, row_labels

WORKSPACE = 2**16  # scores in one temporary array


@dataclass(frozen=True)
class Folds:
    """`folds[i]` is (train, test): how often each row counts in each. Both are 0 for a row of weight 0.

    They are made on demand, so that many folds take no memory.
    """

    count: int
    make: Callable[[int], tuple[np.ndarray, np.ndarray]]

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, i: int) -> tuple[np.ndarray, np.ndarray]:
        if not 0 <= i < self.count:
            raise IndexError(i)
        return self.make(i)

    def repeats(self, weights: np.ndarray) -> float:
        """In how many folds a held-out row is held out, on average: 1 unless the folds overlap."""
        total, most = 0.0, np.zeros(len(weights))
        for i in range(self.count):
            test = self[i][1]
            total, most = total + weights @ test, np.maximum(most, test)
        return float(total / (weights @ most)) if self.count else 1.0


def mean_and_error(scores: np.ndarray, weights: np.ndarray, repeats: float) -> tuple[np.ndarray, np.ndarray]:
    """The mean of `scores` (settings, folds, targets) over folds of these weights, and its standard error.

    Holding the same rows out again adds no rows, so the error is that of the folds of one of the `repeats`.
    """
    folds, share = len(weights), weights / weights.sum()
    mean = share @ scores
    if folds == 1:
        return mean, np.full_like(mean, np.nan)
    size = np.where(mean != 0, np.abs(mean), 1)  # keeps the squares in range
    step = max(1, WORKSPACE // scores[0].size)  # leave-one-out has a fold for every row
    parts = (slice(i, i + step) for i in range(0, len(mean), step))
    variance = np.vstack([share @ ((scores[i] - mean[i, None]) / size[i, None]) ** 2 for i in parts])
    return mean, size * np.sqrt(variance * repeats / (folds - 1))


def read_folds(cv: Any, data: Data, groups: Any = None, seed: int = 0) -> Folds:
    """Folds from a count, fold numbers, a splitter, (train, test) pairs, "loo", or None for no folds."""
    used = data.weights > 0
    require_same_order(**data.row_labels, groups=row_labels(groups), cv=row_labels(cv))
    counted = isinstance(cv, Integral)
    splitter = hasattr(cv, "split") and not isinstance(cv, str)
    if groups is not None and not (counted or splitter):
        raise InputError("groups would be ignored by this cv. Give cv as a count or a splitter.")
    if cv is None:
        return Folds(0, lambda i: (used, used))
    if isinstance(cv, str):
        if cv != "loo":
            raise InputError(f"cv is {cv!r}. Give a count, fold numbers, a splitter, pairs, 'loo' or 'alo'.")
        folds = _from_numbers(np.arange(len(used)), used)
        _check_single_rows(data)
        return folds
    if counted:
        folds = _from_numbers(_deal(read_count(cv, "cv", 2), data, groups, read_count(seed, "seed", 0)), used)
    elif splitter:
        try:
            pairs = list(cv.split(data.X if isinstance(data.X, np.ndarray) else used, data.y, groups))
        except (ValueError, TypeError) as error:
            raise InputError(f"the splitter could not split these rows: {error}") from None
        folds = _from_pairs(pairs, used)
    elif not np.iterable(cv):
        raise InputError(f"cv is {cv!r}. Give a whole number of folds, such as 5.")
    else:
        given: Any = cv if hasattr(cv, "shape") else list(cv)
        if is_flat(given):  # as in scikit-learn, a row numbered −1 is never held out
            numbers = _labels(given, "cv", used)
            folds = _from_numbers(np.where(np.asarray(given) == -1, -1, numbers), used)
        else:
            folds = _from_pairs(given, used)
    _check_classes(folds, data)
    return folds


def read_validation(validation: Any, cv: Any, read: Callable[[Any, Any, Any, Any], Data]) -> Data | None:
    """The rows that stand in for folds, if there are any. `read` takes X, y, weights and offset."""
    if validation is None:
        return None
    if cv is not None:
        raise InputError("cv would be ignored beside validation. Give one of them.")
    if not isinstance(validation, tuple | list) or len(validation) not in (2, 3, 4):
        raise InputError("validation must be (X, y), (X, y, weights) or (X, y, weights, offset).")
    try:
        return read(*(*validation, None, None)[:4])
    except InputError as error:
        raise InputError(f"in the validation rows, {error}") from None


def leaves_one_out(folds: Folds, used: np.ndarray) -> bool:
    """Whether each row is held out once, alone, from a fit on all the others."""
    if len(folds) != used.sum():
        return False
    pairs = (folds[i] for i in range(len(folds)))
    alone = all(test.sum() == 1 and np.array_equal(train + test, used) for train, test in pairs)
    return alone and folds.repeats(used * 1.0) == 1


def is_flat(cv: Any) -> bool:
    """Whether an array or list holds fold numbers, and not pairs."""
    return (
        len(cv.shape) < 3 and cv.shape[1:] != (2,) if hasattr(cv, "shape") else not cv or np.isscalar(cv[0])
    )


def _labels(values: Any, what: str, used: np.ndarray) -> np.ndarray:
    """Any labels, one per row, as numbers from 0 in sorted order."""
    labels, m = read_labels(values, what), len(used)
    if labels.shape != (m,):
        raise InputError(f"X has {m} rows but {what} has shape {labels.shape}. Give one entry per row.")
    labels = only_used(labels, used)
    try:
        for row in np.flatnonzero(labels != labels)[:1]:
            raise InputError(f"{what} is missing in row {row}. Give every row a value.")
        return np.unique(labels, return_inverse=True)[1]
    except TypeError:
        raise InputError(
            f"{what} has gaps or mixes types of label. Give every row one of one type."
        ) from None


def _deal(k: int, data: Data, groups: Any, seed: int) -> np.ndarray:
    """A fold number for each row: shuffled, with each stratum spread evenly, and each group in one fold."""
    rng = np.random.default_rng(seed)
    rows = np.flatnonzero(data.weights)
    classes = data.strata[rows]
    numbers = np.zeros(len(data.y), int)
    if groups is None:
        if k > len(rows):
            raise InputError(f"cv={k} asks for more folds than the {len(rows)} rows. Use fewer, or cv='loo'.")
        order = rng.permutation(len(rows))
        if classes.any():
            order = order[np.argsort(classes[order], kind="stable")]
        numbers[rows[order]] = np.arange(len(rows)) % k
        return numbers

    group = np.unique(_labels(groups, "groups", data.weights > 0)[rows], return_inverse=True)[1]
    sizes = np.bincount(group)
    if k > len(sizes):
        raise InputError(f"cv={k} asks for more folds than the {len(sizes)} groups. Use fewer folds.")
    # A group is filed under its rarest class. Rare classes go first, and large groups, each to the fold
    # that has least of that class.
    rarity = np.argsort(np.argsort(np.bincount(classes)))
    rarest = np.full(len(sizes), len(rarity))
    np.minimum.at(rarest, group, rarity[classes])
    order = np.lexsort((rng.random(len(sizes)), -sizes, rarest))
    fold_of, totals = np.zeros(len(sizes), int), [0] * k
    for members in np.split(order, np.flatnonzero(np.diff(rarest[order])) + 1):
        loads = sorted((0, totals[fold], fold) for fold in range(k))
        for g, size in zip(members.tolist(), sizes[members].tolist(), strict=True):
            load, _, fold = loads[0]
            fold_of[g] = fold
            totals[fold] += size
            heapq.heapreplace(loads, (load + size, totals[fold], fold))
    numbers[rows] = fold_of[group]
    return numbers


def _from_numbers(numbers: np.ndarray, used: np.ndarray) -> Folds:
    distinct = np.flatnonzero(np.bincount(numbers[used] + 1)[1:])
    if len(distinct) == 0 or np.ptp(numbers[used]) == 0:
        raise InputError("cv puts every row in one fold, which leaves none to train on. Give two or more.")
    return Folds(len(distinct), lambda i: (used & (numbers != distinct[i]), used & (numbers == distinct[i])))


def _from_pairs(pairs: Sequence, used: np.ndarray) -> Folds:
    m = len(used)

    def counts(rows: Any, fold: int, role: str) -> np.ndarray:
        index = read_labels(rows, f"fold {fold}'s flat list of {role} rows")
        if index.dtype == bool and index.shape == (m,):
            index = np.flatnonzero(index)
        if index.size and (
            index.ndim != 1 or index.dtype.kind not in "iu" or index.min() < 0 or index.max() >= m
        ):
            raise InputError(
                f"fold {fold}'s {role} rows must be a flat list of row numbers from 0 to {m - 1}."
            )
        count = np.bincount(index.astype(int), minlength=m) * used
        if not count.any():
            raise InputError(f"fold {fold} has no {role} rows of positive weight. Give it at least one.")
        return count.astype(np.min_scalar_type(count.max()))

    def make(fold: int) -> tuple[np.ndarray, np.ndarray]:
        if not hasattr(pairs[fold], "__len__") or len(pairs[fold]) != 2:
            raise InputError(f"fold {fold} of cv is not a pair. Give (train rows, test rows) for each fold.")
        return counts(pairs[fold][0], fold, "training"), counts(pairs[fold][1], fold, "test")

    if len(pairs) == 0:
        raise InputError("cv gives no folds. Give at least one, or cv=None for the path alone.")
    for fold in range(len(pairs)):
        make(fold)
    return Folds(len(pairs), make)


def _check_classes(folds: Folds, data: Data) -> None:
    if data.classes is None:
        return
    labels = data.y.astype(int)
    for fold in range(len(folds)):
        absent = np.bincount(labels, folds[fold][0], len(data.classes)) == 0
        if absent.any():
            raise InputError(
                f"fold {fold} holds out every row of class {listing(data.classes[absent])}. "
                "Spread each class over two or more folds, or merge or drop a class that has one row."
            )


def _check_single_rows(data: Data) -> None:
    if data.classes is not None:
        alone = np.bincount(data.y[data.weights > 0].astype(int)) == 1
        if alone.any():
            raise InputError(
                f"class {listing(data.classes[alone])} has one row, so the fold that leaves it out cannot "
                "learn it. Merge the class with another, or drop it."
            )
