"""The path over λ, with its held-out scores."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from jaxreg.errors import InputError
from jaxreg.inputs import read_nonnegative
from jaxreg.model import Model, Params
from jaxreg.results.fit import Fit


@dataclass(frozen=True, eq=False)
class Sweep:
    """Every λ on every fold. L is the number of λ; with `per_target`, scores gain a last axis.

    `scores` is (L, folds). `mean_score`, `score_se` and `train_score` are (L,). `solver_error` and
    `converged` are (L, folds + 1), with all rows last, or (L, 1) where no fold was refitted.
    With `cv=None` there are no folds: held-out scores are NaN and no λ is best.
    """

    model: Model
    lams: np.ndarray
    score_name: str
    maximize: bool
    scores: np.ndarray
    mean_score: np.ndarray
    score_se: np.ndarray
    train_score: np.ndarray
    solver_error: np.ndarray
    converged: np.ndarray
    feature_names: tuple[str, ...] | None
    feature_sd: np.ndarray  # (n,): w times this is the weight per standard deviation of its column
    device: str
    dtype: str
    _fit_at: Callable[[np.ndarray], Fit] = field(repr=False)  # from a position in `lams`, or one per target
    _path: Callable[[], Params] = field(repr=False)

    @cached_property
    def params(self) -> Params:
        """The path on all rows: `w` is (L, n) or (L, n, k), and `b` is (L,) or (L, k)."""
        return self._path()

    @property
    def best_lam(self) -> Any:
        """The λ with the best mean score; of equals, the largest."""
        return self._largest_within(np.zeros_like(self.score_se))

    @property
    def one_se_lam(self) -> Any:
        """The largest λ whose mean score is within one standard error of the best."""
        return self._largest_within(np.nan_to_num(self.score_se))

    @cached_property
    def best(self) -> Fit:
        """The fit on all rows at `best_lam`."""
        return self.at(self.best_lam)

    def at(self, lam: Any) -> Fit:
        """The fit on all rows at one of `lams`, or at one of them for each target."""
        wanted = read_nonnegative(lam, "lam")
        index = np.abs(self.lams - wanted[..., None]).argmin(axis=-1)
        for missing in wanted[~np.isclose(self.lams[index], wanted, rtol=1e-9, atol=0)][:1]:
            nearest = float(self.lams[np.abs(self.lams - missing).argmin()])
            raise InputError(
                f"lam={missing:g} is not in this sweep; the nearest is {nearest!r}. Use that, or call fit."
            )
        return self._fit_at(index)

    def _largest_within(self, margin: np.ndarray) -> Any:
        if self.scores.shape[1] == 0:
            raise InputError("this sweep has no held-out scores. Give cv or validation, or use .at(lam).")
        shape = self.mean_score.shape[1:]
        loss = (-self.mean_score if self.maximize else self.mean_score).reshape(len(self.lams), -1)
        loss = np.where(np.isnan(loss), np.inf, loss)
        lams, targets = self.lams[:, None], np.arange(loss.shape[1])
        best = np.where(loss == loss.min(axis=0), lams, -1).argmax(axis=0)
        limit = (loss + margin.reshape(loss.shape))[best, targets]
        chosen = np.where(loss <= limit, lams, -1).max(axis=0)
        return chosen if shape else float(chosen[0])
