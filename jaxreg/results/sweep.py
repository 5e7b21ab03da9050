"""The path over λ, with its held-out scores."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from jaxreg.errors import InputError
from jaxreg.inputs.arrays import read_nonnegative
from jaxreg.model import Model, Params
from jaxreg.results.fit import Fit
from jaxreg.results.printing import aligned, sample_rows
lazy from jaxreg.plots import drawing, path

MOST_PATH_ENTRIES = 5_000_000  # a longer path of several targets is drawn from a sample of its λ


@dataclass(frozen=True, eq=False, repr=False)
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
        return self._fit_at(self._positions(lam))

    def _positions(self, lam: Any) -> np.ndarray:
        wanted = read_nonnegative(lam, "lam", largest=np.inf)
        index = np.abs(self.lams - wanted[..., None]).argmin(axis=-1)
        for missing in wanted[~np.isclose(self.lams[index], wanted, rtol=1e-6, atol=0)][:1]:
            nearest = float(self.lams[np.abs(self.lams - missing).argmin()])
            raise InputError(
                f"lam={missing:g} is not in this sweep; the nearest is {nearest!r}. Use that, or call fit."
            )
        return index

    def _without_path(self) -> Sweep:
        """The scores, and only the fits at `best_lam` and `one_se_lam`: far less to store."""
        lams = np.unique([self.best_lam, self.one_se_lam], axis=0)
        kept = _Kept([(self._positions(lam), self.at(lam)) for lam in lams])
        return replace(self, _fit_at=kept.fit, _path=kept.refuse)

    def table(self) -> dict[str, np.ndarray]:
        """A row for each λ, or with `per_target` for each λ and target. The error is the worst fold's."""
        count, targets = len(self.lams), self.mean_score[0].size
        columns = {"lam": np.repeat(self.lams, targets)}
        if self._per_target:
            columns["target"] = np.tile(self._any_fit.target_names or np.arange(targets), count)
        if self._held_out:
            columns |= {"mean_score": self.mean_score.flatten(), "score_se": self.score_se.flatten()}
        return columns | {
            "train_score": self.train_score.flatten(),
            "solver_error": np.repeat(self.solver_error.reshape(count, -1).max(axis=1), targets),
            "converged": np.repeat(self.converged.reshape(count, -1).all(axis=1), targets),
        }

    def plot(self, axes: Any = None) -> Any:
        """The score ± its standard error, and the weights, against λ, on a pair of axes, which it returns.

        Weights are per standard deviation of their column, so that their sizes compare. With several
        targets or classes, a feature's line is the norm of its weights.
        """
        axes = drawing.panels(2) if axes is None else axes
        if np.shape(axes) != (2,):
            raise InputError("a sweep is drawn on two axes. Give those of pyplot.subplots(1, 2), or none.")
        marks = {}
        if self._held_out and not self._per_target:
            marks = {f"best λ = {self.best_lam:.3g}": self.best_lam}
            if self.one_se_lam != self.best_lam:
                marks[f"one-standard-error λ = {self.one_se_lam:.3g}"] = self.one_se_lam
        if self._per_target and self._held_out:
            path.target_scores(self.lams, self.mean_score, self.best_lam, self._any_fit.target_names, axes[0])
            axes[0].set_ylabel(f"held-out {self.score_name}", **drawing.LITERAL)
        else:
            scores = map(over_targets, (self.mean_score, self.score_se, self.train_score))
            path.score_curve(self.lams, *scores, score_name=self.score_name, marks=marks, ax=axes[0])
        self._draw_path(axes[1], marks)
        return axes

    def _draw_path(self, ax: Any, marks: dict[str, float]) -> None:
        lams, w, several = self._weights_to_draw()
        path.coefficient_paths(lams, w * self.feature_sd, self.feature_names, marks=marks, ax=ax)
        ax.set_ylabel(f"{'norm of the weights' if several else 'weight'} per standard deviation")

    def _heading(self) -> str:
        return f"Sweep of {self.model!r}: {len(self.lams)} λ, {len(self.feature_sd):,} features"

    def __repr__(self) -> str:
        count, folds = self.scores.shape[:2]
        held_out = {0: "no held-out rows", 1: "1 held-out set"}.get(folds, f"{folds:,} folds")
        lines = [f"{self._heading()}, {held_out}"]
        columns: dict[str, Any] = {"λ": self.lams}
        notes = np.full(count, "", dtype=object)
        if self._held_out:
            columns[f"held-out {self.score_name}"] = over_targets(self.mean_score)
        if self._held_out and self._per_target:
            low, middle, high = np.quantile(self.best_lam, [0, 0.5, 1], method="nearest")
            lines.append(f"  best λ of {len(self.best_lam):,} targets: {low:.4g} to {high:.4g}")
            lines[-1] += f", median {middle:.4g}; the scores below are means over the targets"
        elif self._held_out:
            columns["standard error"] = self.score_se
            lines.append(f"  best λ {self.best_lam:.4g}; one-standard-error λ {self.one_se_lam:.4g}")
            notes[self.lams == self.one_se_lam] = "one s.e."
            notes[self.lams == self.best_lam] = "best"
        columns |= {f"training {self.score_name}": over_targets(self.train_score), "": notes}
        lines += aligned(columns, sorted({*sample_rows(count), *np.flatnonzero(notes != "").tolist()}))
        worst, failed = self.solver_error[self.converged].max(initial=0), np.count_nonzero(~self.converged)
        lines.append(f"  worst solver error {worst:.1e} ({self.dtype}, {self.device})")
        if failed:
            lines[-1] += f", apart from {failed} of {self.converged.size} fits that did not converge"
        return "\n".join(lines)

    @property
    def _held_out(self) -> bool:
        return self.scores.shape[1] > 0

    @property
    def _per_target(self) -> bool:
        return self.mean_score.ndim > 1

    @property
    def _solved(self) -> np.ndarray:
        """The positions in `lams` that have an answer on all rows."""
        return np.flatnonzero(self.converged[:, -1].reshape(len(self.lams), -1).all(axis=1))

    @property
    def _any_fit(self) -> Fit:
        return self.best if self._held_out else self._fit_at(np.asarray(self._solved[0]))

    def _weights_to_draw(self) -> tuple[np.ndarray, np.ndarray, bool]:
        """Some λ, a number for each feature at each of them, and whether that number is a norm."""
        solved, one = self._solved, self._any_fit.params.w
        if one.ndim == 1:
            return self.lams[solved], self.params.w[solved], False
        if one.size * len(self.lams) <= MOST_PATH_ENTRIES:
            return self.lams[solved], np.linalg.norm(self.params.w[solved], axis=-1), True
        lams = np.sort(self.lams[solved])[sample_rows(len(solved))]
        return lams, np.array([np.linalg.norm(self.at(lam).params.w, axis=-1) for lam in lams]), True

    def _largest_within(self, margin: np.ndarray) -> Any:
        if not self._held_out:
            raise InputError("this sweep has no held-out scores. Give cv or validation, or use .at(lam).")
        shape = self.mean_score.shape[1:]
        loss = (-self.mean_score if self.maximize else self.mean_score).reshape(len(self.lams), -1)
        loss = np.where(np.isnan(loss), np.inf, loss)
        lams, targets = self.lams[:, None], np.arange(loss.shape[1])
        best = np.where(loss == loss.min(axis=0), lams, -1).argmax(axis=0)
        limit = (loss + margin.reshape(loss.shape))[best, targets]
        chosen = np.where(loss <= limit, lams, -1).max(axis=0)
        return chosen if shape else float(chosen[0])


def over_targets(score: np.ndarray) -> np.ndarray:
    """For each row of `score`, the mean over the targets that have a score at all."""
    each = score.reshape(len(score), -1)
    scored = ~np.isnan(each).all(axis=0)
    return each[:, scored if scored.any() else slice(None)].mean(axis=1)


@dataclass(frozen=True)
class _Kept:
    """The few fits that a sweep still has, each with its positions in `lams`."""

    fits: list[tuple[np.ndarray, Fit]]

    def fit(self, index: np.ndarray) -> Fit:
        return next((fit for at, fit in self.fits if np.array_equal(at, index)), None) or self.refuse()

    def refuse(self) -> NoReturn:
        raise InputError(
            "this sweep was pickled with an estimator, which keeps of a large path only the fits at best_lam "
            "and one_se_lam. Fit again, or pickle the estimator's sweep_ by itself."
        )
