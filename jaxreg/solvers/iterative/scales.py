"""What the compiled solvers know of each fold's columns, and the sizes that they measure with it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxreg.model import Model
from jaxreg.solvers.certificate import relative_error


class Scales(NamedTuple):
    """The first seven are (F, 1, 1 or k, p). The penalty is λ Σ ridge θ²/2 + lasso |θ|."""

    lasso: Any
    ridge: Any
    live: Any  # 1, or 0 where the answer is 0 whatever y is
    rms: Any
    sd: Any
    mean: Any  # θ -> the intercept for centred columns
    blur: Any  # the error in one entry of a column, beyond its own rounding
    total: Any  # (F, 1), as are the next three: the sum of the rows' weights
    unit: Any  # of the target
    shift: Any  # taken from the intercept
    flatness: Any  # curvature granted to a column with no ridge term, where the cost may have a flat minimum
    convex: Any  # a flag, as is the next
    shift_free: Any  # adding a constant to every output changes nothing, as in softmax
    gauge: Any = None  # (F, probes, p): θ -> a sketch of sd·w, where the columns are not the caller's
    regularizer: Any = None  # one for each fold, in place of `lasso` and `ridge`, for any other penalty

    def take(self, columns: Array) -> Scales:
        """For each output's own `columns`, (k, p)."""
        taken = {name: getattr(self, name)[:, :, 0, columns] for name in self._fields[:7]}
        return self._replace(**taken, regularizer=self.regularizer and self.regularizer.take(columns[0]))

    def sizes(self, theta: Array, shift: Any = 0.0) -> tuple[Array, Array]:
        """(|b|, ‖w‖) on centred columns of unit deviation."""
        b = jnp.sum(theta * self.mean, axis=-1, keepdims=True) + wide(jnp.asarray(shift))
        return norm(b), norm(theta * self.sd if self.gauge is None else theta @ self.gauge.mT[:, None])

    def relative(self, sizes: tuple[Array, Array], theta: Array) -> Array:
        return relative_error(sizes, self.sizes(theta, self.shift), self.unit)

    def error(self, step: Array, theta: Array) -> Array:
        return self.relative(self.sizes(step), theta)

    def extent(self, theta: Array) -> Array:
        """The scale of z."""
        return self.unit + norm(theta * self.rms)

    @property
    def shifts(self) -> Array:
        """The columns on which a shift of all outputs changes neither the loss nor an L1 term."""
        if self.regularizer is not None:
            return self.shift_free & (jnp.arange(self.live.shape[-1]) == 0) & (self.live > 0)
        return self.shift_free & (self.lasso == 0) & (self.live > 0)

    def centred(self, step: Array) -> Array:
        """Without its part along the `shifts`."""
        if step.shape[-2] == 1:
            return step
        return step - jnp.where(self.shifts, step.mean(axis=-2, keepdims=True), 0)


def dot(a: Array, b: Array) -> Array:
    return jnp.sum(a * b, axis=(-2, -1))


def norm(a: Array) -> Array:
    return jnp.sqrt(dot(a, a))


def wide(per_cell: Array) -> Array:
    return per_cell[..., None, None]


def flatness(model: Model, is_rough: bool, eps: float) -> float:
    """See `Scales`. The cost can be flat where L″ jumps to 0, or where rows saturate and L1 terms cancel.

    Only an active set can tell dependent columns, so with other penalties those may make it flat too.
    """
    saturates = model.family.unbounded_when is not None and not model.penalty.is_smooth
    return eps**0.5 if is_rough or not (model.is_elastic_net or model.is_ridge) else eps**0.6 * saturates


def chosen[T](first: Array, a: T, b: T) -> T:
    """For each cell, `a` where it is `first`, and otherwise `b`."""
    return jax.tree.map(
        lambda a, b: jnp.where(first.reshape(first.shape + (1,) * (a.ndim - first.ndim)), a, b), a, b
    )
