"""The nearest minimizer under sums of norms and bounds, by a barrier method in decimal arithmetic.

It shares no code with jaxreg, and needs no prox and no guess at the support. Each norm and bound gets a
logarithmic barrier of weight μ, and Newton's method follows the minimizer as μ falls. A vanishing pull
towards the answer under test, which ends far above μ, picks the nearest among minimizers that tie.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal, localcontext
from typing import Any, Literal

import numpy as np

from experiments.stress.exact import DIGITS, Exact, as_decimal

LEAST_PULL = Decimal("1e-45")  # of the cost's scale; points whose costs differ by less count as tied
LEAST_BARRIER = LEAST_PULL * Decimal("1e-30")  # leaves an error near the root of their ratio, at worst
SLOWEST_FALL, FASTEST_FALL = Decimal("0.1"), Decimal("1e-8")  # of μ, from one point of the path to the next
NUDGE = Decimal("1e-30")  # the relative change of μ that gives the path's tangent
MOST_STEPS = 1500


@dataclass(frozen=True)
class Term:
    """`weight` times ‖v‖²/2 or √(‖v‖² + width²), where v = `rows` · w.

    With several outputs, v spans them all if `joint`; otherwise each output has a term of its own.
    """

    kind: Literal["square", "norm"]
    weight: float
    rows: np.ndarray
    joint: bool = False
    width: float = 0.0

    def derivatives(self, square: Decimal, lam: Decimal, mu: Decimal) -> tuple[Decimal, Decimal]:
        """2 f′ and 4 f″, for λ times the term as a function f of `square` = ‖v‖²."""
        c = lam * Decimal(self.weight)
        if self.kind == "square":
            return c, Decimal(0)
        # The least of c t − μ log(t² − ‖v‖²) over t is r − μ log(μ + r), but for a constant.
        r = (mu**2 + c**2 * (square + Decimal(self.width) ** 2)).sqrt()
        return c**2 / (mu + r), -(c**4) / (r * (mu + r) ** 2)

    def value(self, square: Decimal) -> Decimal:
        size = square / 2 if self.kind == "square" else (square + Decimal(self.width) ** 2).sqrt()
        return Decimal(self.weight) * size


class CentralPath(Exact):
    """The penalty is the sum of `terms`. `limits` (2, n) are the least and greatest of each weight."""

    flat = Decimal(0)

    def __init__(
        self,
        model: str,
        X: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray,
        terms: Sequence[Term],
        limits: np.ndarray,
        **options: Any,
    ) -> None:
        super().__init__(model, X, y, weights, penalty=np.zeros(X.shape[1]), **options)
        limits = np.c_[[-np.inf, np.inf], limits][:, :, None].repeat(self.Y.shape[1], axis=2)
        self.lower, self.upper = as_decimal(limits)
        self.moving = limits[0] < limits[1]
        self.walled = np.isfinite(limits) & self.moving
        self.maps, k = [], self.Y.shape[1]
        for term in terms:
            for outputs in [np.eye(k)] if term.joint else np.eye(k)[:, None]:
                B = np.kron(term.rows, outputs)
                at = np.flatnonzero(B.any(axis=0))
                with localcontext(DIGITS):
                    self.maps.append((term, at + k, as_decimal(B[:, at]) * self.seen[at // k]))

    def minimizer(self, lam: float) -> tuple[np.ndarray, np.ndarray]:
        """(w, b), with an axis of outputs. Of several, it is the one nearest to 0."""
        with localcontext(DIGITS):
            theta = self._minimize(Decimal(lam), as_decimal(np.zeros(self.moving.shape)))
            b = theta[0] - self.mean @ theta[1:] * self.intercept
        return theta[1:].astype(float), b.astype(float)

    def penalty(self, w: np.ndarray) -> Any:
        """P(w), for w with an axis of outputs."""
        theta = np.vectorize(Decimal)(np.r_[0 * w[:1], w])
        return sum(term.value(v @ v) for term, *_, v in self._pieces(theta))

    def _minimize(self, lam: Decimal, theta: np.ndarray) -> np.ndarray:
        sizes = self._sizes(theta)
        spread = np.where(self.sd > 0, self.sd, np.abs(self.mean) + (self.mean == 0))
        size_b, size_w = Decimal(max(*sizes, self.unit)), Decimal(max(sizes[1], self.unit))
        reach = np.r_[size_b, size_w / spread][:, None]  # a large change in each
        scale = self.s.sum() * size_w**2
        self.lam, self.given, self.reach, self.least_pull = lam, theta, reach, scale * LEAST_PULL
        self.steps = 0

        margin = np.minimum(reach, self.upper - self.lower) / 4
        theta = np.maximum(self.lower + margin, np.minimum(theta, self.upper - margin))
        mu, fall = scale + (np.abs(self._gradient(theta, scale)) * reach).sum(), SLOWEST_FALL
        theta, H = self._centre(theta, mu, MOST_STEPS)
        while mu > scale * LEAST_BARRIER:
            drift = (self._added(theta, mu * (1 - NUDGE))[0] - self._added(theta, mu)[0]) / NUDGE
            guess = theta + self._step(H, drift * (1 - fall), self.moving)
            before, patient = self.steps, fall >= SLOWEST_FALL
            try:
                start = theta if patient and not self._is_inside(guess) else guess
                theta, H = self._centre(start, mu * fall, MOST_STEPS if patient else 10)
            except ArithmeticError:
                if patient:
                    raise
                fall = min(fall.sqrt(), SLOWEST_FALL)
                continue
            mu *= fall
            fall = max(fall**2, FASTEST_FALL) if self.steps - before <= 4 else fall
        return theta

    def _centre(self, theta: np.ndarray, mu: Decimal, most: int) -> tuple[np.ndarray, np.ndarray]:
        """The minimizer at this μ, and the Hessian there."""
        for _ in range(min(most, MOST_STEPS - self.steps) * self._is_inside(theta)):
            self.steps += 1
            (slope, H), (more, curvature) = self._derivatives(theta), self._added(theta, mu, hessian=True)
            gradient, H = slope + more, H + curvature
            step = self._step(H, gradient, self.moving)
            if -(gradient * step).sum() <= mu * FASTEST_FALL:
                return theta + step, H
            theta = theta + self._shortened(theta, step, mu)
        raise ArithmeticError("Newton's method lost the central path")

    def _shortened(self, theta: np.ndarray, step: np.ndarray, mu: Decimal) -> np.ndarray:
        """Halved until it descends. The cost is convex, so two slopes bound its change, however small."""
        later = None
        for _ in range(400):
            if self._is_inside(theta + step):
                slope = (self._gradient(theta + step, mu) * step).sum()
                if later is not None and slope + later / 2 <= 0:
                    return 2 * step
                if slope <= 0:
                    return step
                later = slope
            step = step / 2
        raise ArithmeticError("the line search did not end")

    def _is_inside(self, theta: np.ndarray) -> bool:
        return bool(((self.lower < theta) & (theta < self.upper))[self.moving].all())

    def _gradient(self, theta: np.ndarray, mu: Decimal) -> np.ndarray:
        return self.A.T @ (self.s[:, None] * self._by_row(theta)[0]) + self._added(theta, mu)[0]

    def _added(self, theta: np.ndarray, mu: Decimal, hessian: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The gradient and Hessian of all but the data term: the pull, the bounds and the penalty."""
        diagonal = max(mu, self.least_pull) / self.reach**2 + 0 * theta
        gradient = diagonal * (theta - self.given)
        for limit, walled in zip((self.lower, self.upper), self.walled, strict=True):
            gap = (limit - theta)[walled]
            gradient[walled] += mu / gap
            diagonal[walled] += mu / gap**2
        H = np.diag(diagonal.ravel())
        for term, at, B, v in self._pieces(theta):
            (first, second), direction = term.derivatives(v @ v, self.lam, mu), v @ B
            gradient.flat[at] += first * direction
            if hessian:
                H[np.ix_(at, at)] += first * (B.T @ B) + second * np.outer(direction, direction)
        return gradient, H

    def _pieces(self, theta: np.ndarray) -> Iterator[tuple[Term, np.ndarray, np.ndarray, np.ndarray]]:
        """Each term with the places in θ that it reads, the matrix B over them, and v = B θ."""
        return ((term, at, B, B @ theta.flat[at]) for term, at, B in self.maps)

    def _cost(self, lam: Decimal, theta: np.ndarray) -> Decimal:
        return super()._cost(lam, theta) + lam * self.penalty(theta[1:])
