"""A model's penalty and bounds as an optimizer needs them: a smooth part, and a part that has a prox.

θ is (k, p), with a row for each output. Every method is for one θ; use `jax.vmap` for several.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.tree_util import Partial

from jaxreg.model import Model
from jaxreg.terms import STATIC, GroupLasso, Own

_BY_COLUMN = ("lasso", "ridge", "lower", "upper", "unit", "group", "radius")
MOST_STEPS = 60  # towards a group's norm


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Regularizer:
    """Σ ridge θ²/2 + lasso |θ| + Σ_g radius ‖unit θ‖_g + the user's functions of unit θ, within the bounds.

    The first seven fields have an entry for each column. A held weight has equal bounds.
    """

    lasso: Any
    ridge: Any
    lower: Any
    upper: Any
    unit: Any
    group: Any  # None without a group lasso, as is the next
    radius: Any
    functions: tuple[Own, ...]  # the smooth ones
    own: Own | None  # the one with a prox
    has_prox: bool = field(metadata=STATIC)
    is_quadratic: bool = field(metadata=STATIC)  # the smooth part is
    shape: tuple[int, ...] = field(metadata=STATIC)  # of w, or () if no function needs it
    first: int = field(metadata=STATIC)  # the column at which w starts
    groups: int = field(metadata=STATIC)  # no group's number reaches this

    @classmethod
    def of(cls, model: Model, n: int, outputs: tuple[int, ...], unit: Any = 1.0) -> Regularizer:
        """For θ = wᵀ. The penalty sees each weight times `unit`, and the bounds see the weight."""
        penalty, ones = model.penalty, np.ones(n)
        (ridge, lasso), grouped = penalty.multipliers(n), penalty.of_kind(GroupLasso)
        lower, upper = model.bounds or (-np.inf, np.inf)
        terms = [replace(term, quadratic=None) for term in penalty.functions]
        return cls(
            *(lasso * unit, ridge * unit**2, lower * ones, upper * ones, unit * ones),
            group=grouped[0].numbers(n).astype(np.int32) if grouped else None,
            radius=sum(term.radii(n) for term in grouped) if grouped else None,
            functions=tuple(term for term in terms if term.is_smooth),
            own=next((term for term in terms if not term.is_smooth), None),
            has_prox=not model.is_smooth,
            is_quadratic=all(term.quadratic is not None for term in penalty.functions if term.is_smooth),
            shape=(n, *outputs) if terms else (),
            first=0,
            groups=n,
        ).holding(penalty.held(n))

    def holding(self, columns: Any) -> Regularizer:
        """With the weights of these columns fixed, as near 0 as their bounds allow."""
        xp = _namespace(columns, self.lower, self.upper)
        rest = xp.clip(0.0, self.lower, self.upper)
        return replace(
            self, lower=xp.where(columns, rest, self.lower), upper=xp.where(columns, rest, self.upper)
        )

    def laid_out(self, scale: Any, dtype: Any, intercept: bool) -> Regularizer:
        """For θ = `scale` · (b, w, padding), in which only an `intercept` frees b, and the padding is 0."""
        after = len(scale) - 1 - len(self.unit)

        def spread(values: Any, power: int, free: float = 0) -> Any:
            xp = _namespace(values, scale)
            return (xp.concatenate([xp.full(1, free), values, xp.zeros(after)]) * scale**power).astype(dtype)

        return replace(
            self,
            lasso=spread(self.lasso, -1),
            ridge=spread(self.ridge, -2),
            lower=spread(self.lower, 1, -np.inf if intercept else 0),
            upper=spread(self.upper, 1, np.inf if intercept else 0),
            unit=spread(self.unit, -1),
            group=None if self.group is None else np.pad(self.group + 1, (1, after)),
            radius=None if self.radius is None else spread(self.radius, 0),
            first=1,
            groups=len(scale),
        )

    def take(self, columns: Array) -> Regularizer:
        """With the other columns at 0, which only a built-in penalty can do without."""
        fields = {name: getattr(self, name) for name in _BY_COLUMN}
        return replace(self, **jax.tree.map(lambda values: values[..., columns], fields))

    @property
    def is_valid(self) -> Any:
        """Traced numbers cannot be refused, so the answer for wrong ones is NaN."""
        numbers = [
            self.lasso,
            self.ridge,
            self.radius,
            *(term.scale for term in (*self.functions, self.own) if term),
        ]
        sound = [jnp.all((a >= 0) & (a < jnp.inf)) for a in numbers if a is not None]
        return jnp.all(jnp.array([*sound, jnp.all(self.lower <= self.upper)]))

    @property
    def is_built_in(self) -> bool:
        return not self.shape

    @property
    def ridge_is_in_prox(self) -> bool:
        return self.has_prox and self.own is None

    @property
    def has_smooth_part(self) -> bool:
        return bool(self.functions) or not self.ridge_is_in_prox

    @property
    def unpenalized(self) -> Any:
        """The columns of a built-in penalty that nothing holds at 0."""
        loose = (self.lasso == 0) & (self.radius is None or self.radius == 0) & (self.lower < self.upper)
        return loose | (self.lower > 0) | (self.upper < 0)

    def smooth(self, theta: Array) -> Array:
        ridge = 0 * theta.sum() if self.ridge_is_in_prox else jnp.sum(self.ridge * theta**2) / 2
        return sum((term(self._as_given(theta)) for term in self.functions), ridge).astype(theta.dtype)

    def rough(self, theta: Array) -> Array:
        """The value of the part that has a prox, within the bounds. Its derivatives hold where `free`."""
        if self.own is not None:
            return self.own(self._as_given(theta)).astype(theta.dtype)
        value = jnp.sum(self.lasso * jnp.abs(theta) + self.ridge * theta**2 / 2)
        if self.group is None:
            return value
        return value + jnp.sum(self.radius * (self.unit * theta) ** 2 / _nonzero(self._norms(theta)))

    def on_its_face(self, theta: Array) -> Array:
        """Every term that has derivatives where `free`: all but the user's own with a prox."""
        return self.smooth(theta) + (self.rough(theta) if self.ridge_is_in_prox else 0)

    def steps(self, curvature: Array) -> Array:
        """1 / `curvature` (k, p), but no longer than the one step that the user's prox can take for all."""
        if self.own is None:
            return 1 / curvature
        seen = (self.unit > 0) & (self.lower < self.upper)
        greatest = jnp.max(curvature / _nonzero(self.unit) ** 2, where=seen, initial=0)
        return 1 / jnp.where(self._is_weight, _nonzero(greatest) * _nonzero(self.unit) ** 2, curvature)

    def evened(self, curvature: Array) -> Array:
        """With one value for the like columns of a group, so that its prox needs no search."""
        if self.group is None:
            return curvature
        own = curvature / _nonzero(self.unit) ** 2
        mean = self._by_group(own) / self._by_group(jnp.ones_like(own))
        return jnp.where((own < 4 * mean) & (mean < 4 * own), mean * _nonzero(self.unit) ** 2, curvature)

    def prox(self, u: Array, steps: Array) -> Array:
        """The θ within the bounds that minimizes rough(θ) + Σ (θ − u)² / 2 `steps`, from `steps()`."""
        if self.own is not None:
            theta = self._own_prox(u, steps)  # on a bound, `jnp.clip` would have half a derivative
            return jnp.where(
                theta <= self.lower, self.lower, jnp.where(theta >= self.upper, self.upper, theta)
            )
        a, c = u - jnp.clip(u, -steps * self.lasso, steps * self.lasso), 1 + steps * self.ridge
        if self.group is None:
            return jnp.clip(a / c, self.lower, self.upper)
        return self._group_prox(a, c, steps * self.radius * self.unit**2)

    def landing(self, u: Array, steps: Array, lam: Array) -> tuple[Array, Array, Array]:
        """The prox of λ rough, the subgradient there that it implies, and the rounding error in that.

        A short step leaves few digits in the subgradient, so the gradient takes its place where they agree.
        """
        theta = self.prox(u, lam * steps)
        pull, gradient = (u - theta) / steps, lam * jax.grad(self.rough)(theta)
        blur = 2 * jnp.finfo(u.dtype).eps * jnp.abs(u) / steps
        exact = self.free(theta, lam) if self.own is None else jnp.abs(gradient - pull) <= 4 * blur
        return theta, jnp.where(exact, gradient, pull), jnp.where(exact, 0, blur)

    def free(self, theta: Array, lam: Any) -> Array:
        """The variables of a built-in penalty that are neither on a kink nor on a bound."""
        kinked = lam * self.lasso > 0
        if self.group is not None:
            kinked |= (lam * self.radius > 0) & (self._norms(theta) == 0)
        return (self.lower < theta) & (theta < self.upper) & ~(kinked & (theta == 0))

    def jacobian(self, theta: Array, u: Array, steps: Array, lam: Array) -> Callable[[Array], Array]:
        """The product with D = (1/steps + λ ∇² rough)⁻¹ along the directions in which θ is free.

        That is the derivative of θ = prox(u, λ steps), times the steps. The function is a pytree.
        """
        if self.own is not None:
            return Partial(_by_derivative, jax.linearize(lambda u: self.prox(u, lam * steps), u)[1], steps)
        free, soft = self.free(theta, lam), 1 / steps + lam * self.ridge
        if self.group is None:
            return Partial(jnp.multiply, free / soft)
        norms = _nonzero(self._norms(theta))
        bend, direction = lam * self.radius / norms, self.unit * theta / norms
        inverse = free / (soft + bend * self.unit**2)
        # Sherman and Morrison's formula, with a denominator that does not cancel
        rest = _nonzero(self._by_group(direction**2 * jnp.where(free, soft * inverse, 1)))
        return Partial(
            Regularizer._by_rank_one, self, inverse, inverse * direction * self.unit * jnp.sqrt(bend / rest)
        )

    def stiffness(self, theta: Array, curvature: Array) -> Array:
        """The rough part's slope over θ, which is infinite for a zero on a kink, or a weight on a bound.

        For the user's own it is one multiple of the `curvature`.
        """
        if self.own is not None:
            size = jnp.sum(curvature * theta**2, where=self._is_weight)
            return curvature * self._is_weight * jnp.nan_to_num(4 * self.rough(theta) / size, nan=jnp.inf)
        bend = self.ridge + self.lasso / jnp.abs(theta + (self.lasso == 0))
        if self.group is not None:
            bend += self.radius * self.unit**2 / _nonzero(self._norms(theta))
        return jnp.where(self.free(theta, 1.0), bend, jnp.inf)

    def entry(self, theta: Array, slopes: Array, lam: Array) -> Array:
        """For each column of a built-in penalty: above `lam`, the losses' `slopes` move its zeros off 0.

        Without an L1 term beside a group's norm, it is the λ at which that happens.
        """
        size = jnp.abs(slopes) * jnp.where(slopes < 0, self.upper > 0, self.lower < 0)
        alone = jnp.where(size > 0, size / self.lasso, 0).max(axis=0)
        if self.group is None:
            return alone
        excess = jnp.maximum(size - lam * self.lasso, 0) / _nonzero(self.unit)
        together = jnp.sqrt(self._by_group(excess**2)) / _nonzero(self.radius)
        return jnp.where((self.radius > 0) & ~self.in_use(theta), together, alone)

    def in_use(self, theta: Array) -> Array:
        """The columns whose group has a weight other than 0."""
        return theta.any(axis=0) if self.group is None else self._norms(theta) > 0

    def _by_rank_one(self, diagonal: Array, radial: Array, x: Array) -> Array:
        return diagonal * x + radial * self._by_group(radial * x)

    def _by_group(self, values: Array) -> Array:
        """For each column, the sum over its group and all outputs."""
        return jax.ops.segment_sum(values.sum(axis=0), self.group, self.groups)[self.group]

    def _norms(self, theta: Array) -> Array:
        squares = self._by_group((self.unit * theta) ** 2)
        return jnp.where(squares > 0, jnp.sqrt(_nonzero(squares)), 0)

    def _group_prox(self, a: Array, c: Array, d: Array) -> Array:
        """θ = clip(a ρ / (c ρ + d)), where ρ is the norm of θ's group.

        That has a closed form if c and d are even within each group, and only bounds of 0 are met.
        """
        eps, a = jnp.finfo(a.dtype).eps, a * jnp.where(a > 0, self.upper != 0, self.lower != 0)
        size = self._norms(a)
        theta = a / c * jnp.maximum(1 - d / _nonzero(size), 0)
        norms = self._norms(theta)
        is_even = (jnp.abs(c * norms + d - size) <= 16 * eps * size) | (norms == 0) | (a == 0)
        is_exact = (is_even | (d == 0)) & (self.lower <= theta) & (theta <= self.upper)
        return self._searched(a, c, d, theta, ~is_exact.all())

    def _searched(self, a: Array, c: Array, d: Array, otherwise: Array, wanted: Array) -> Array:
        """By Newton's method on ρ / ‖θ‖ = 1, which is nearly linear in ρ, within a bracket."""
        eps, most = jnp.finfo(a.dtype).eps, _nonzero(self._norms(jnp.clip(a / c, self.lower, self.upper)))

        def measured(norm: Array) -> tuple[Array, Array, Array]:
            unbounded = a * norm / (c * norm + d)
            theta = jnp.clip(unbounded, self.lower, self.upper)
            shares = (self.unit * theta / norm) ** 2
            rates = shares * jnp.where(theta == unbounded, c / (c * norm + d), 1 / norm)
            return theta, self._by_group(shares), self._by_group(rates)

        def improve(carry: tuple) -> tuple:
            _, norm, low, high, going, count = carry
            theta, square, rate = measured(norm)
            zero = (norm == least) & (square <= 1)
            low, high = jnp.where(square > 1, norm, low), jnp.where(square > 1, high, norm)
            going &= ~zero & (jnp.abs(square - 1) > 16 * eps) & (high > low * (1 + 4 * eps))
            new = norm + (jnp.sqrt(square) - 1) * square / rate
            new = jnp.where((low < new) & (new <= high), new, jnp.sqrt(low) * jnp.sqrt(high))
            theta = jnp.where(zero & (d > 0), jnp.clip(0, self.lower, self.upper), theta)
            return theta, jnp.where(going, new, norm), low, high, going, count + 1

        least = eps**2 * most
        first = otherwise, least, least, 2 * most, jnp.broadcast_to(wanted, most.shape), 0
        return lax.while_loop(lambda carry: carry[4].any() & (carry[5] < MOST_STEPS), improve, first)[0]

    @property
    def _is_weight(self) -> np.ndarray:
        index = np.arange(self.unit.shape[-1]) - self.first
        return (index >= 0) & (index < self.shape[0])

    def _as_given(self, theta: Array) -> Array:
        """The w that the user's functions take."""
        scaled = theta * self.unit
        return scaled[:, self.first : self.first + self.shape[0]].T.reshape(self.shape)

    def _own_prox(self, u: Array, steps: Array) -> Array:
        assert self.own is not None and self.own.prox is not None
        unit, at = _nonzero(self.unit), slice(self.first, self.first + self.shape[0])
        step = self.own.scale * (jnp.broadcast_to(steps, u.shape) * unit**2)[0, self.first]
        found = self.own.prox(self._as_given(u), step).reshape(self.shape[0], -1).T / unit[at]
        return jnp.where((step > 0) & (self.unit > 0), u.at[:, at].set(found.astype(u.dtype)), u)


def _by_derivative(times: Callable, steps: Array, x: Array) -> Array:
    return jnp.nan_to_num(times(steps * x), posinf=0, neginf=0)


def _nonzero(values: Array) -> Array:
    return jnp.where(values > 0, values, 1)


def _namespace(*arrays: Any) -> Any:
    return jnp if any(isinstance(a, jax.Array) for a in arrays) else np
