"""One λ for each group of features."""

from dataclasses import dataclass

import numpy as np

from jaxreg.model import Model
from jaxreg.results.fit import Fit
from jaxreg.results.printing import MOST_ROWS, aligned, sample_rows


@dataclass(frozen=True, eq=False, repr=False)
class Tuning:
    """What `tune` found. `best` is the fit on all rows: its λ is 1, and its penalty weights hold `lams`."""

    model: Model
    groups: np.ndarray  # (G,): the label of each group
    group_of: np.ndarray  # (n,): each feature's position in `groups`
    lams: np.ndarray  # (G,)
    score: float  # the cross-validated loss at `lams`; optimistic, because they were chosen by it
    single_lam: float  # the best λ for all features alike
    single_score: float
    history: np.ndarray  # the loss at each point that was tried; each cost one fit for each fold
    converged: bool  # False if the descent was cut short while the loss still fell
    best: Fit

    def table(self) -> dict[str, np.ndarray]:
        """A row for each group."""
        return {"group": self.groups.copy(), "features": np.bincount(self.group_of), "lam": self.lams.copy()}

    def __repr__(self) -> str:
        count, columns = len(self.lams), self.table()
        steps = f"{len(self.history)} evaluations{'' if self.converged else ', stopped early'}"
        lines = [
            f"Tuning of {self.model!r}: {count:,} groups of features, {steps}",
            f"  cross-validated loss {self.score:.6g}; "
            f"with the best single λ = {self.single_lam:.4g}, {self.single_score:.6g}",
        ]
        columns["group"] = np.array([s if s.isprintable() else repr(s) for s in map(str, self.groups)])
        if count <= MOST_ROWS:
            return "\n".join(lines + aligned(columns, range(count)))
        shown = np.argsort(self.lams, kind="stable")[sample_rows(count)].tolist()
        return "\n".join(
            [*lines, *aligned(columns, shown), f"  and {count - len(shown):,} more between these"]
        )
