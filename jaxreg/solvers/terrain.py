"""A smooth problem made ready for the device: scaled columns, blocks of rows, and each fold's constants."""

from typing import NamedTuple

import jax
import numpy as np

from jaxreg.rows.blocks import padded
from jaxreg.solvers.columns import describe, measure
from jaxreg.solvers.descent import Setting
from jaxreg.solvers.problem import Problem
from jaxreg.solvers.row_loss import RowLoss, curvatures, probe

PROBES = 32


class Bend(NamedTuple):
    """The loss at one θ for each fold. Rows that a fold does not train on have zeros."""

    curvature: np.ndarray  # (F, m, k): the diagonal of L″
    z: np.ndarray  # (F, m, k)
    residual: np.ndarray  # (F,): ‖s L′‖, which sets the rounding error of the gradient


class Terrain:
    """θ here has the padded width of the blocks, and is for columns of unit size."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.place = problem, problem.rows.placement
        self.loss, self.shape = RowLoss(problem.model.loss, problem.outputs), probe(problem)
        spreads = measure(problem.rows, problem.weights, problem.train)
        columns = [describe(problem, f, spread, PROBES) for f, spread in enumerate(spreads)]
        scale = np.max([c.rms[1:] * c.live[1:] for c in columns], axis=0)
        scale[scale == 0] = 1
        self.rows, self.columns = problem.rows.scaled(scale), [c.scaled(scale) for c in columns]

        self.weights = problem.weights * problem.train  # (F, m)
        self._used = np.flatnonzero(problem.train.any(axis=0))
        self.blocks = self.rows.blocks(self._used, (problem.y, self.weights.T))
        self.setting = Setting(
            *(pad([getattr(c, name) for c in self.columns]) for name in ("ridge", "live", "gauge")),
            unit=np.array([c.unit[0] for c in self.columns]),
            shift=np.full(len(columns), problem.shift[0]),
        )
        self._on_device = jax.tree.map(self.place.put, self.setting)
        self.noise = pad([c.noise for c in self.columns])
        self.size = problem.k * self.rows.width  # parameters in one cell
        self.work = 4 * len(self._used) * self.size * len(columns)  # of a pass for one λ

    def setting_for(self, folds: np.ndarray) -> Setting:
        """On the device. The other folds have no live column, so they are done at once."""
        if folds.all():
            return self._on_device
        return self._on_device._replace(live=self.place.put(self.setting.live * folds[:, None]))

    def bend(self, theta: np.ndarray) -> Bend:
        """At θ of shape (F, k, d)."""
        found = np.asarray(curvatures(self.loss, self.blocks, self.place.put(theta)))[: len(self._used)]
        if len(found) < len(self.problem.y):
            used, found = found, np.zeros((len(self.problem.y), *found.shape[1:]))
            found[self._used] = used
        curvature, z, slope = found.transpose(1, 2, 0, 3)
        return Bend(curvature, z, np.sqrt(np.einsum("fmk,fmk->f", slope, slope, dtype=np.float64)))


def pad(arrays: list[np.ndarray]) -> np.ndarray:
    """Stacked, with zeros for the columns that `Rows.blocks` adds."""
    stack = np.array(arrays, np.float64)
    out = np.zeros((*stack.shape[:-1], padded(stack.shape[-1])))
    out[..., : stack.shape[-1]] = stack
    return out
