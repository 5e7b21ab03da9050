"""What the compiled walk knows of one track: a fold, and for `linear` one target."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg.rows.blocks import padded_width
from jaxreg.solvers.accuracy import relative_error
from jaxreg.solvers.columns import Columns
from jaxreg.solvers.problem import Problem

FLATNESS = 1e-12  # of Σ s x²: curvature that is granted to every variable, so that no pivot is zero
MARGIN, FIT_MARGIN = 3, 1000  # steps go on to tol over this; a single fit's further digits cost little


class Track(NamedTuple):
    """θ is flat: k outputs by the padded width. The arrays have an entry for each of its variables."""

    start: Any
    lasso: Any  # for each unit of the first fold's λ
    ridge: Any
    dead: Any  # infinite where the answer is 0 whatever y is, and otherwise 0
    rms: Any
    sd: Any
    floor: Any
    means: Any  # (k, variables): θ -> the intercepts for centred columns
    total: Any
    unit: Any
    shift: Any
    aim: Any
    tol: Any

    @classmethod
    def of(cls, problem: Problem, fold: int, target: int, columns: Columns, start: np.ndarray) -> "Track":
        """`start` has an intercept for each output."""
        c, k, d = columns, len(start), problem.rows.width
        factor, rms = problem.lams[fold, 0] / problem.lams[0, 0], np.where(c.live, c.rms, 1)
        table = np.zeros((8, k, padded_width(d)))
        table[0, :, 0], table[3], table[4] = start, np.inf, 1
        each = factor * c.lasso, factor * c.ridge, np.where(c.live, 0, np.inf), rms, np.append(0, c.spread.sd)
        table[1:6, :, :d], table[7, :, :d] = np.array(each)[:, None], c.gauge[0]
        table[6] = FLATNESS * c.total * table[4] ** 2
        aim = problem.tol / (MARGIN if problem.lams.size > 1 else FIT_MARGIN)
        means = (np.eye(k)[..., None] * table[7]).reshape(k, -1)
        numbers = np.array([c.total, c.unit[target], problem.shift[target], aim, problem.tol])
        return cls._make([*table[:7].reshape(7, -1), means, *numbers])

    def sizes(self, theta: Array, shift: Any = 0.0) -> tuple[Array, Array]:
        return norm(jnp.sum(self.means * theta, axis=1) + shift), norm(theta * self.sd)

    def error(self, sizes: tuple[Array, Array], theta: Array) -> Array:
        return relative_error(sizes, self.sizes(theta, self.shift), self.unit)

    def extent(self, theta: Array) -> Array:
        """The scale of z."""
        return self.unit + norm(theta * self.rms)


def norm(vector: Array) -> Array:
    return jnp.sqrt(jnp.sum(vector**2))
