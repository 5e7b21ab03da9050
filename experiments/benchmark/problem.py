"""What every tool is given and what it returns. NumPy only, since some peers have their own environment."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

FOLDS = 5
HUBER_DELTA = 1.0  # the noise has unit scale, so that both branches of the loss are used
TWEEDIE_POWER = 1.5
GROUP_SIZE = 5


def group_labels(n: int) -> np.ndarray:
    """Each column's group of neighbours."""
    return np.arange(n) // GROUP_SIZE


def group_sizes(values: np.ndarray) -> np.ndarray:
    """For each column, the root mean square of its group's values. Their sum is the group lasso's penalty."""
    labels = group_labels(len(values))
    return np.sqrt(np.bincount(labels, values**2) / np.bincount(labels))[labels]


@dataclass(frozen=True)
class Job:
    """What to do with the data."""

    model: str  # linear, logistic, softmax, poisson, gamma, tweedie or huber
    ratio: float = 0.0  # the share of L1
    kind: str = "sweep"  # sweep (over folds), loo, fit or predict
    standardize: bool = False
    targets: int = 1  # above 1, each has its own λ
    user_loss: bool = False  # jaxreg is given the logistic loss as a user would write it
    grouped: bool = False  # with a ratio of 1: the group lasso on `group_labels`, in place of L1
    differences: bool = False  # with a ratio of 0: L2 on neighbours' differences, as a user would write it

    @property
    def fold_lam(self) -> str:
        return "per_row" if self.ratio else "same"

    @property
    def sweeps(self) -> bool:
        return self.kind in ("sweep", "loo")


@dataclass(frozen=True)
class Problem:
    """A job with its data. `lams` descends, and `folds` numbers each row's fold."""

    job: Job
    X: np.ndarray
    y: np.ndarray
    lams: np.ndarray
    folds: np.ndarray

    def save(self, folder: Path) -> None:
        (folder / "job.json").write_text(json.dumps(asdict(self.job)))
        for name in _ARRAYS:
            np.save(folder / f"{name}.npy", getattr(self, name))

    @classmethod
    def load(cls, folder: Path) -> Self:
        job = Job(**json.loads((folder / "job.json").read_text()))
        return cls(job, *(np.load(folder / f"{name}.npy") for name in _ARRAYS))


_ARRAYS = ("X", "y", "lams", "folds")


class Answer(NamedTuple):
    """Fits on all rows, in the data's units: one per λ or, with several targets, one per target.

    `lams` is (P,), `w` is (P, n) and `b` is (P,); for softmax, `w` and `b` gain an axis of classes.
    `score` is the mean held-out loss at each λ of the grid, and is empty where a tool does not give it.
    """

    lams: np.ndarray
    w: np.ndarray
    b: np.ndarray
    score: np.ndarray = np.empty(0)

    @classmethod
    def of(cls, lam: Any, w: np.ndarray, b: Any) -> Self:
        """From one fit, which has one λ, or one for each target."""
        if np.ndim(lam):
            return cls(np.asarray(lam), w.T, np.asarray(b))
        return cls(np.array([lam]), w[None], np.array([b]))
