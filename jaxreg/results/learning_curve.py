"""Scores against the number of training rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxreg.model import Model
from jaxreg.results.printing import aligned, sample_rows
lazy from jaxreg import plots


@dataclass(frozen=True, eq=False, repr=False)
class LearningCurve:
    """`scores` is (sizes, folds). `mean_score`, `score_se` and `train_score` have one value for each size."""

    model: Model
    lam: float
    sizes: np.ndarray
    score_name: str
    scores: np.ndarray
    mean_score: np.ndarray
    score_se: np.ndarray
    train_score: np.ndarray

    def table(self) -> dict[str, np.ndarray]:
        """A row for each size."""
        scores = {name: getattr(self, name).copy() for name in ("mean_score", "score_se", "train_score")}
        return {"size": self.sizes.copy(), **scores}

    def plot(self, ax: Any = None) -> Any:
        """The held-out and training scores against the size, on matplotlib axes, which it returns."""
        scores = self.mean_score, self.score_se, self.train_score
        return plots.learning_curve(self.sizes, *scores, score_name=self.score_name, ax=ax)

    def __repr__(self) -> str:
        head = f"Learning curve of {self.model!r} at λ = {self.lam:.4g}, scored by {self.score_name}"
        return "\n".join([head, *aligned(self.table(), sample_rows(len(self.sizes)))])
