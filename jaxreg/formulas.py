"""The hand-derived formulas, in plain NumPy. They share no arithmetic with the code that they check.

With row weights s, m = Σ s_i, penalty weights p, L1 ratio r and z = X w + b + offset:

    J     = (1/m) Σ_i s_i L(z_i, y_i)  + (λ/m) Σ_j p_j [ r |w_j| + (1 − r)/2 · w_j² ]
    ∂J/∂w = (1/m) Xᵀ (s L′)            + (λ/m) p [ r sign(w) + (1 − r) w ]
    ∂J/∂b = (1/m) Σ_i s_i L′
    ∂²J   = (1/m) [1 X]ᵀ diag(s L″) [1 X] + (λ/m) (1 − r) diag(0, p)

Every cost, gradient and Hessian takes `(params, X, y, lam, weights=None)`, where `params` is any pair
(w, b), and the keywords of `Options`. A Hessian is a matrix over θ = [b, w₁, …, wₙ]; with k outputs,
each entry of θ stands for k neighbours. Everything is computed in float64.
"""

from typing import Any, NamedTuple, Self, TypedDict, Unpack

import numpy as np

from jaxreg.errors import InputError
from jaxreg.support.frames import as_array, require_aligned

type Array = np.ndarray


class Pair(NamedTuple):
    """Parameters, or the gradient with respect to them."""

    w: Array
    b: Array


class Options(TypedDict, total=False):
    """The p_j (by default ones), the ratio r (0, which is L2), whether z has b (yes), and its offset (0)."""

    penalty_weights: Any
    ratio: float
    intercept: bool
    offset: Any


class _Point:
    """J and its derivatives at one point, given the rows' L, L′ or L″ there."""

    def __init__(
        self,
        params: Any,
        X: Any,
        y: Any,
        lam: Any,
        weights: Any,
        penalty_weights: Any = None,
        ratio: float = 0.0,
        intercept: bool = True,
        offset: Any = None,
    ) -> None:
        require_aligned(X=X, y=y, weights=weights, offset=offset)
        self.w, b, self.X, self.y = (np.asarray(part, np.float64) for part in (*params, as_array(X, "X"), y))
        self.s = np.ones(len(self.X)) if weights is None else np.asarray(weights, np.float64)
        known = np.asarray(0 if offset is None else offset, np.float64)
        known = np.broadcast_to(known, (len(self.X), *known.shape[1:]))
        if not self.s.all():  # a row of weight 0 is no row, even if its loss overflows
            self.X, self.y, known, self.s = (part[self.s != 0] for part in (self.X, self.y, known, self.s))
        self.p = np.ones(len(self.w)) if penalty_weights is None else np.asarray(penalty_weights, np.float64)
        self.lam = np.asarray(lam, np.float64)
        strength = _by_row(self.p, np.ones_like(self.w))
        self.strength = np.where(np.isinf(strength) & (self.w == 0), 0, strength) * self.lam  # λ p_j
        self.m, self.r, self.one = self.s.sum(), ratio, float(intercept)
        self.z = ((self.X @ self.w + self.one * b).T + known.T).T

    def up_to(self, largest: float) -> Self:
        """This point, unless a target is outside 0 to `largest`."""
        for value in self.y[(self.y < 0) | (self.y > largest)][:1]:
            raise InputError(
                f"y holds {value:g}, and this loss takes 0 to {largest:g}. Number any classes from 0."
            )
        return self

    def cost(self, losses: Array) -> float:
        penalty = self.strength * (self.r * np.abs(self.w) + (1 - self.r) / 2 * self.w**2)
        return float((_by_row(self.s, losses).sum() + penalty.sum()) / self.m)

    def gradient(self, slopes: Array) -> Pair:
        weighted = _by_row(self.s, slopes)
        penalty = self.lam * elastic_net_gradient(self.w, self.r, self.p)
        return Pair((self.X.T @ weighted + penalty) / self.m, self.one * weighted.sum(axis=0) / self.m)

    def hessian(self, curvatures: Array) -> Array:
        """`curvatures` holds one number, or one k × k matrix, for each row."""
        k = self.w[0].size
        design = np.column_stack([np.full(len(self.X), self.one), self.X])
        weighted = _by_row(self.s, curvatures).reshape(-1, k, k)
        data = np.einsum("ij,iac,il->jalc", design, weighted, design, optimize=True)
        penalty = np.diag(np.append(np.zeros(k), (1 - self.r) * self.strength))
        return (data.reshape(penalty.shape) + penalty) / self.m


def _by_row(factors: Array, values: Array) -> Array:
    return (factors * values.T).T


def linear_cost(
    params: Any, X: Any, y: Any, lam: Any, weights: Any = None, **options: Unpack[Options]
) -> float:
    """L = ½ (z − y)²."""
    at = _Point(params, X, y, lam, weights, **options)
    return at.cost((at.z - at.y) ** 2 / 2)


def linear_gradient(
    params: Any, X: Any, y: Any, lam: Any, weights: Any = None, **options: Unpack[Options]
) -> Pair:
    """L′ = z − y."""
    at = _Point(params, X, y, lam, weights, **options)
    return at.gradient(at.z - at.y)


def linear_hessian(
    params: Any, X: Any, y: Any, lam: Any, weights: Any = None, **options: Unpack[Options]
) -> Array:
    """L″ = 1 for each target."""
    at = _Point(params, X, y, lam, weights, **options)
    return at.hessian(np.tile(np.eye(at.w[0].size), (len(at.z), 1, 1)))


def _sigmoid(z: Array) -> Array:
    return np.exp(-np.logaddexp(0, -z))


def logistic_cost(
    params: Any, X: Any, y: Any, lam: Any, weights: Any = None, **options: Unpack[Options]
) -> float:
    """L = −y log f − (1 − y) log(1 − f), with f = sigmoid(z)."""
    at = _Point(params, X, y, lam, weights, **options).up_to(1)
    return at.cost(at.y * np.logaddexp(0, -at.z) + (1 - at.y) * np.logaddexp(0, at.z))


def logistic_gradient(
    params: Any, X: Any, y: Any, lam: Any, weights: Any = None, **options: Unpack[Options]
) -> Pair:
    """L′ = f − y, arranged as (1 − y) f − y (1 − f) so that it keeps its digits when f is near 1."""
    at = _Point(params, X, y, lam, weights, **options).up_to(1)
    return at.gradient((1 - at.y) * _sigmoid(at.z) - at.y * _sigmoid(-at.z))


def logistic_hessian(
    params: Any, X: Any, y: Any, lam: Any, weights: Any = None, **options: Unpack[Options]
) -> Array:
    """L″ = f (1 − f)."""
    at = _Point(params, X, y, lam, weights, **options).up_to(1)
    return at.hessian(_sigmoid(at.z) * _sigmoid(-at.z))


# They hold for any share of successes, with the trials as the weights.
binomial_cost, binomial_gradient, binomial_hessian = logistic_cost, logistic_gradient, logistic_hessian


def _log_softmax(z: Array) -> Array:
    shifted = z - z.max(axis=1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))


def _one_hot(at: _Point) -> Array:
    return at.y[:, None] == np.arange(at.z.shape[1])


def softmax_cost(
    params: Any, X: Any, y: Any, lam: Any, weights: Any = None, **options: Unpack[Options]
) -> float:
    """L = −log f_y, with f = softmax(z) and y a class number."""
    at = _Point(params, X, y, lam, weights, **options).up_to(np.shape(params[0])[1] - 1)
    return at.cost(-_log_softmax(at.z) * _one_hot(at))


def softmax_gradient(
    params: Any, X: Any, y: Any, lam: Any, weights: Any = None, **options: Unpack[Options]
) -> Pair:
    """L′ = f − onehot(y)."""
    at = _Point(params, X, y, lam, weights, **options).up_to(np.shape(params[0])[1] - 1)
    return at.gradient(np.exp(_log_softmax(at.z)) - _one_hot(at))


def softmax_hessian(
    params: Any, X: Any, y: Any, lam: Any, weights: Any = None, **options: Unpack[Options]
) -> Array:
    """L″ = diag(f) − f fᵀ."""
    at = _Point(params, X, y, lam, weights, **options).up_to(np.shape(params[0])[1] - 1)
    f = np.exp(_log_softmax(at.z))
    return at.hessian(f[:, :, None] * (np.eye(f.shape[1]) - f[:, None, :]))


def poisson_cost(
    params: Any, X: Any, y: Any, lam: Any, weights: Any = None, **options: Unpack[Options]
) -> float:
    """L = eᶻ − y z."""
    at = _Point(params, X, y, lam, weights, **options).up_to(np.inf)
    return at.cost(np.exp(at.z) - at.y * at.z)


def poisson_gradient(
    params: Any, X: Any, y: Any, lam: Any, weights: Any = None, **options: Unpack[Options]
) -> Pair:
    """L′ = eᶻ − y."""
    at = _Point(params, X, y, lam, weights, **options).up_to(np.inf)
    return at.gradient(np.exp(at.z) - at.y)


def poisson_hessian(
    params: Any, X: Any, y: Any, lam: Any, weights: Any = None, **options: Unpack[Options]
) -> Array:
    """L″ = eᶻ."""
    at = _Point(params, X, y, lam, weights, **options).up_to(np.inf)
    return at.hessian(np.exp(at.z))


def negative_binomial_cost(
    params: Any, X: Any, y: Any, lam: Any, weights: Any = None, *, theta: float, **options: Unpack[Options]
) -> float:
    """L = (y + θ) log(θ + eᶻ) − y z."""
    at = _Point(params, X, y, lam, weights, **options).up_to(np.inf)
    return at.cost((at.y + theta) * np.logaddexp(np.log(theta), at.z) - at.y * at.z)


def negative_binomial_gradient(
    params: Any, X: Any, y: Any, lam: Any, weights: Any = None, *, theta: float, **options: Unpack[Options]
) -> Pair:
    """L′ = θ (eᶻ − y) / (θ + eᶻ)."""
    at = _Point(params, X, y, lam, weights, **options).up_to(np.inf)
    return at.gradient(theta * _sigmoid(at.z - np.log(theta)) - at.y * _sigmoid(np.log(theta) - at.z))


def negative_binomial_hessian(
    params: Any, X: Any, y: Any, lam: Any, weights: Any = None, *, theta: float, **options: Unpack[Options]
) -> Array:
    """L″ = (y + θ) θ eᶻ / (θ + eᶻ)²."""
    at = _Point(params, X, y, lam, weights, **options).up_to(np.inf)
    return at.hessian((at.y + theta) * _sigmoid(at.z - np.log(theta)) * _sigmoid(np.log(theta) - at.z))


def gamma_cost(
    params: Any, X: Any, y: Any, lam: Any, weights: Any = None, **options: Unpack[Options]
) -> float:
    """L = y e⁻ᶻ + z."""
    at = _Point(params, X, y, lam, weights, **options).up_to(np.inf)
    return at.cost(at.y * np.exp(-at.z) + at.z)


def gamma_gradient(
    params: Any, X: Any, y: Any, lam: Any, weights: Any = None, **options: Unpack[Options]
) -> Pair:
    """L′ = 1 − y e⁻ᶻ."""
    at = _Point(params, X, y, lam, weights, **options).up_to(np.inf)
    return at.gradient(1 - at.y * np.exp(-at.z))


def gamma_hessian(
    params: Any, X: Any, y: Any, lam: Any, weights: Any = None, **options: Unpack[Options]
) -> Array:
    """L″ = y e⁻ᶻ."""
    at = _Point(params, X, y, lam, weights, **options).up_to(np.inf)
    return at.hessian(at.y * np.exp(-at.z))


def tweedie_cost(
    params: Any, X: Any, y: Any, lam: Any, weights: Any = None, *, power: float, **options: Unpack[Options]
) -> float:
    """L = μ²⁻ᵖ / (2 − p) − y μ¹⁻ᵖ / (1 − p), with μ = eᶻ."""
    at = _Point(params, X, y, lam, weights, **options).up_to(np.inf)
    return at.cost(np.exp((1 - power) * at.z) * (np.exp(at.z) / (2 - power) - at.y / (1 - power)))


def tweedie_gradient(
    params: Any, X: Any, y: Any, lam: Any, weights: Any = None, *, power: float, **options: Unpack[Options]
) -> Pair:
    """L′ = μ¹⁻ᵖ (μ − y)."""
    at = _Point(params, X, y, lam, weights, **options).up_to(np.inf)
    return at.gradient(np.exp((1 - power) * at.z) * (np.exp(at.z) - at.y))


def tweedie_hessian(
    params: Any, X: Any, y: Any, lam: Any, weights: Any = None, *, power: float, **options: Unpack[Options]
) -> Array:
    """L″ = μ¹⁻ᵖ ((2 − p) μ + (p − 1) y)."""
    at = _Point(params, X, y, lam, weights, **options).up_to(np.inf)
    return at.hessian(np.exp((1 - power) * at.z) * ((2 - power) * np.exp(at.z) + (power - 1) * at.y))


def huber_cost(
    params: Any,
    X: Any,
    y: Any,
    lam: Any,
    weights: Any = None,
    *,
    delta: float = 1.0,
    **options: Unpack[Options],
) -> float:
    """L = ½ e² for |e| ≤ δ, and δ (|e| − δ/2) beyond, with e = z − y."""
    at = _Point(params, X, y, lam, weights, **options)
    size = np.abs(at.z - at.y)
    capped = np.minimum(size, delta)
    return at.cost(capped * (size - capped / 2))


def huber_gradient(
    params: Any,
    X: Any,
    y: Any,
    lam: Any,
    weights: Any = None,
    *,
    delta: float = 1.0,
    **options: Unpack[Options],
) -> Pair:
    """L′ = e, clipped to ±δ."""
    at = _Point(params, X, y, lam, weights, **options)
    return at.gradient(np.clip(at.z - at.y, -delta, delta))


def huber_hessian(
    params: Any,
    X: Any,
    y: Any,
    lam: Any,
    weights: Any = None,
    *,
    delta: float = 1.0,
    **options: Unpack[Options],
) -> Array:
    """L″ = 1 for |e| ≤ δ, and 0 beyond."""
    at = _Point(params, X, y, lam, weights, **options)
    return at.hessian(np.abs(at.z - at.y) <= delta)


def elastic_net_gradient(w: Any, ratio: float = 0.0, weights: Any = None) -> Array:
    """∂P/∂w = p [ r sign(w) + (1 − r) w ], which is 0 where w is, even if p is infinite."""
    w = np.asarray(w, np.float64)
    p = _by_row(np.ones(len(w)) if weights is None else np.asarray(weights, np.float64), np.ones_like(w))
    return np.where(w == 0, 0, p) * (ratio * np.sign(w) + (1 - ratio) * w)


def _groups(n: int, groups: Any, weights: Any) -> list[tuple[Array, float]]:
    """The columns of each group, and its p_g, in the labels' sorted order."""
    labels = np.arange(n) if groups is None else np.asarray(groups)
    members = np.split(np.argsort(labels), np.cumsum(np.unique(labels, return_counts=True)[1])[:-1])
    return list(zip(members, [len(m) ** 0.5 for m in members] if weights is None else weights, strict=True))


def group_lasso_cost(w: Any, groups: Any = None, weights: Any = None) -> float:
    """P = Σ_g p_g ‖w_g‖, where p_g is √(columns in g) unless given. J holds λ/m times it."""
    w = np.asarray(w, np.float64)
    return float(sum(p * np.linalg.norm(w[g]) for g, p in _groups(len(w), groups, weights) if w[g].any()))


def group_lasso_gradient(w: Any, groups: Any = None, weights: Any = None) -> Array:
    """∂P/∂w_g = p_g w_g / ‖w_g‖. Where a group is 0 it is the smallest subgradient, 0."""
    w, gradient = np.asarray(w, np.float64), np.zeros(np.shape(w))
    for g, p in _groups(len(w), groups, weights):
        if w[g].any():
            gradient[g] = p * w[g] / np.linalg.norm(w[g])
    return gradient


def normal_equation(X: Any, y: Any, lam: float, weights: Any = None, *, penalty_weights: Any = None) -> Pair:
    """θ = (XᵀS X + λA)⁻¹ XᵀS y, where X gains a leading column of ones, S = diag(s) and A = diag(0, p).

    This is the textbook's formula, and squares the condition number. `jaxreg.fit` does not.
    """
    require_aligned(X=X, y=y, weights=weights)
    m, n = np.shape(X)
    design = np.column_stack([np.ones(m), np.asarray(as_array(X, "X"), np.float64)])
    weighted = design.T * (1.0 if weights is None else np.asarray(weights, np.float64))
    A = np.diag(np.append(0.0, np.ones(n) if penalty_weights is None else penalty_weights))
    theta = np.linalg.solve(weighted @ design + lam * A, weighted @ np.asarray(y, np.float64))
    return Pair(theta[1:], theta[0])


def descent_step(gradient: Any, params: Any, X: Any, y: Any, lam: float, learning_rate: float) -> Pair:
    """w ← w − α ∂J/∂w and b ← b − α ∂J/∂b, both at once. `gradient` is such as `linear_gradient`."""
    (w, b), (dw, db) = params, gradient(params, X, y, lam)
    return Pair(np.asarray(w) - learning_rate * dw, np.asarray(b) - learning_rate * db)


def weight_decay_step(gradient: Any, params: Any, X: Any, y: Any, lam: float, learning_rate: float) -> Pair:
    """The same step for the plain L2 penalty: shrink w by 1 − αλ/m, and descend the unpenalized cost."""
    (w, b), (dw, db) = params, gradient(params, X, y, 0.0)
    shrink = 1 - learning_rate * lam / len(X)
    return Pair(shrink * np.asarray(w, np.float64) - learning_rate * dw, np.asarray(b) - learning_rate * db)
