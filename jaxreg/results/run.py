"""The outcome of training, for one setting or a grid of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxreg.results.printing import aligned, sample_rows
lazy from jaxreg.plots import cost_curve

SYMBOLS = {"lam": "λ", "decay": "decay", "learning_rate": "α", "seed": "seed"}


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """Parameters and cost curves. Each setting given as a sequence adds a leading axis to every result.

    `axes` names those settings, in the order lam, decay, learning_rate, seed. `cost`, `validation_cost`
    and `path` then have an axis of time, whose steps are `recorded_steps`; once a run has converged or
    diverged they repeat their last value. `steps` counts the updates behind `params`.
    """

    params: Any
    cost: np.ndarray
    validation_cost: np.ndarray | None  # without the penalty
    path: Any  # the parameters at each recorded step, or None unless `record_params`
    recorded_steps: np.ndarray
    final_cost: Any  # J at `params`
    final_validation_cost: Any  # at `params`, or None
    steps: Any
    status: Any  # "converged", "stopped" or "diverged"
    message: Any  # the status as a sentence
    lam: Any
    decay: Any
    learning_rate: Any  # NaN for a schedule, or an optimizer that sets its own
    seed: Any
    axes: tuple[str, ...]
    feature_names: tuple[str, ...] | None
    classes: np.ndarray | None
    device: str
    dtype: str

    def table(self) -> dict[str, np.ndarray]:
        """A row for each run: its settings, and how it ended."""
        names = [*SYMBOLS, "status", "steps", "final_cost"]
        columns = {name: np.array(getattr(self, name)).ravel() for name in names}
        if self.validation_cost is not None:
            columns["validation_cost"] = np.array(self.final_validation_cost).ravel()
        return columns

    def plot(self, ax: Any = None) -> Any:
        """The cost of each run against the step, on matplotlib axes, which it returns."""
        table = self.table()
        labels = []
        for row, status in enumerate(table["status"]):
            parts = [f"{SYMBOLS[name]} = {table[name][row]:.4g}" for name in self.axes]
            labels.append(", ".join(parts + ["diverged"] * int(status == "diverged")) or "training")
        return cost_curve(self.cost, self.validation_cost, steps=self.recorded_steps, labels=labels, ax=ax)

    def __repr__(self) -> str:
        if not self.axes:
            held_out = (
                "" if self.validation_cost is None else f"; validation {self.final_validation_cost:.6g}"
            )
            return f"Run: J from {self.cost[0]:.6g} to {self.final_cost:.6g}{held_out}\n  {self.message}"
        table = self.table()
        columns = {name: values for name, values in table.items() if name in self.axes or name not in SYMBOLS}
        tally = zip(*np.unique(self.status, return_counts=True), strict=True)
        head = (
            f"Run over {' × '.join(self.axes)}: {', '.join(f'{count} {status}' for status, count in tally)}"
        )
        rows = sample_rows(self.status.size)
        rest = [f"  and {self.status.size - len(rows)} more in .table()"] * (self.status.size > len(rows))
        return "\n".join([head, *aligned(columns, rows), *rest])
