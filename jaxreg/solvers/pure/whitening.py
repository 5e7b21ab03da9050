"""A basis in which the Hessian is near the identity, whatever the columns' offsets, scales and dependence.

Everything here is a constant to `argmin`'s derivatives: a fixed change of basis moves no minimizer.
The weights sum to 1, and λ is in units of the loss's typical curvature.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
lazy from jax.scipy.linalg import block_diag, solve_triangular

from jaxreg.solvers.columns import RESOLUTION

WEAK = 0.6  # a penalty under eps to this power, beside the data's curvature, cannot outweigh rounding


class Span(NamedTuple):
    """w = `expansion` u reaches the minimizer. For wide data u is shorter than w, and the rest is outside."""

    expansion: Array | None  # (n, r), or None for the identity
    penalty: Array  # (r,)
    outside: Array | None = None  # (n,): P^(−1/2) on the columns that were rotated, and 0 on the others
    rotation: Array | None = None  # (n, m): orthonormal columns that span the rows, scaled by `outside`

    def inward(self, array: Array) -> Array:
        return array if self.expansion is None else array @ self.expansion


class Whitened(NamedTuple):
    """The cost in θ is Σ s L(Z θ) + ½ Σ `penalty` θ², and (b, w) = `expansion` θ for centred columns."""

    Z: Array  # (m, d)
    penalty: Array  # (d,)
    expansion: Array  # (intercept + n, d)
    centre: Array  # (n,)
    constant: Array  # (n,): columns that vary by rounding alone, and count as 0 once centred
    magnification: Array  # (d,): of the rounding in X, on its way into each column of Z
    span: Span
    pins: Array  # (r, r): each row is 0, or a combination of columns that predicts nothing
    pinned_outside: Array
    lam: Array

    @property
    def pinned(self) -> Array:
        return self.pinned_outside | self.pins.any()

    def pin(self, w: Array, p: Array) -> Array:
        """A term that is 0 at the answer for every λ, and rises along what too weak a penalty leaves flat."""
        return jnp.sum((self.span.inward(w * _tie_breaking(p)) @ self.pins.T) ** 2) / 2

    def solve_outside(self, gradient: Array) -> Array:
        """H⁻¹ times the part of a gradient (k, intercept + n) that no row reaches, where H is only λP."""
        outside, Q = self.span.outside, self.span.rotation
        if outside is None or Q is None:
            return jnp.zeros_like(gradient)
        first = gradient.shape[1] - len(outside)
        part = gradient[:, first:] * outside
        for _ in range(2):  # the second pass removes what rounding left of the first
            part -= part @ Q @ Q.T
        return jnp.pad(part * outside * jnp.where(self.pinned_outside, 0, 1 / self.lam), ((0, 0), (first, 0)))


def reduced_width(m: int, n: int, even: bool) -> int:
    """How many columns stand for n. `even` says that all have the same penalty weight."""
    most = m if even else 2 * m
    return most if n > 2 * most else n


def centred(X: Array, weights: Array, intercept: bool) -> tuple[Array, Array, Array]:
    """X with zeros in unused rows, the centre taken from it, and the columns that vary by rounding alone."""
    used, eps = weights[:, None] > 0, jnp.finfo(X.dtype).eps
    centre, constant = jnp.zeros(X.shape[1], X.dtype), jnp.zeros(X.shape[1], bool)
    if intercept:
        row = X[jnp.argmax(weights)]  # subtracting one of the values is exact for timestamps
        centre = row + weights @ jnp.where(used, X - row, 0)
        constant = jnp.where(used, jnp.abs(X - row), 0).max(axis=0) <= eps * jnp.abs(centre)
    return jnp.where(used & ~constant, X - centre, 0), centre, constant


def is_valid(X: Array, weights: Array, p: Array) -> Array:
    return (
        (weights >= 0).all() & (p >= 0).all() & jnp.isfinite(p.sum() + weights.sum()) & jnp.isfinite(X).all()
    )


def whiten(X: Array, weights: Array, lam: Array, p: Array, intercept: bool, even: bool) -> Whitened:
    """It costs a QR factorization of X, and a singular value decomposition of the smaller factor."""
    (m, n), eps = X.shape, jnp.finfo(X.dtype).eps
    X, centre, constant = centred(X, weights, intercept)
    valid = is_valid(X, weights, p) & (lam >= 0) & jnp.isfinite(lam)
    X, root = jnp.where(valid, X, 0), jnp.sqrt(jnp.where(valid, weights, 0))[:, None]

    span = _span(X * root, p, reduced_width(m, n, even))
    squares, X = weights @ X**2, span.inward(X)
    # Without a penalty, dependence that is hidden by the rounding of large values must count too.
    hidden = jnp.where(lam * span.penalty == 0, jnp.abs(span.inward(centre * ~constant)), 0)
    # The mean that rounding leaves in a centred column belongs to the intercept.
    mean = weights @ X if intercept else jnp.zeros(X.shape[1], X.dtype)
    R = jnp.linalg.qr((X - mean) * root, mode="r")
    size = jnp.linalg.norm(R, axis=0)
    pinned_outside = jnp.zeros((), bool)
    if span.expansion is not None:
        size = jnp.maximum(size, jnp.sqrt(squares @ span.expansion**2))  # a sum has the rounding of its terms
        pinned_outside = lam <= eps**WEAK * jnp.median(size[-m:] ** 2)
    size = jnp.where(size > 0, size, 1)
    pins = _pins(R, size, size + hidden, lam, span.penalty)

    stiffness = jnp.vstack([jnp.diag(jnp.sqrt(lam * span.penalty)), pins * _tie_breaking(span.penalty)])
    triangle = jnp.linalg.qr(jnp.vstack([R, stiffness]), mode="r")
    B = solve_triangular(triangle, jnp.eye(len(triangle), dtype=X.dtype)) * jnp.where(valid, 1, jnp.nan)
    _, singular, rotation = jnp.linalg.svd(jnp.nan_to_num(stiffness @ B), full_matrices=False)
    B = B @ rotation.T  # which makes the penalty diagonal
    Z, penalty = X @ B, jnp.where(singular > 10 * eps * singular[0], singular, 0) ** 2
    magnification = jnp.linalg.norm(jnp.linalg.norm(R, axis=0)[:, None] * B, axis=0)
    expansion = B if span.expansion is None else span.expansion @ B
    if intercept:
        Z, penalty = jnp.pad(Z, ((0, 0), (1, 0)), constant_values=1), jnp.pad(penalty, (1, 0))
        magnification = jnp.pad(magnification, (1, 0))
        expansion = block_diag(jnp.ones((1, 1), X.dtype), expansion)
    return Whitened(Z, penalty, expansion, centre, constant, magnification, span, pins, pinned_outside, lam)


def _tie_breaking(p: Array) -> Array:
    """A free column is far cheaper than any other, and ties among free ones are broken evenly."""
    least = jnp.where(p > 0, p, jnp.inf).min()
    return jnp.where(p > 0, p, jnp.where(jnp.isfinite(least), least * jnp.finfo(p.dtype).eps ** 2, 1))


def _span(A: Array, p: Array, width: int) -> Span:
    """The weights on penalized columns lie in P⁻¹ times the span of the rows A, which has m dimensions.

    Shapes cannot depend on which weights are 0, so the `width` − m cheapest columns stay as they are.
    """
    m, n = A.shape
    if width == n:
        return Span(None, p)
    kept = jnp.argsort(_tie_breaking(p) / jnp.sum(A**2, axis=0))[: width - m]
    outside = (_tie_breaking(p) ** -0.5).at[kept].set(0)
    graded = (A * outside).T
    # Large rows first keeps the small rows' digits, and the kept columns' zeros stay exact at the end.
    order = jnp.argsort(-jnp.abs(graded).max(axis=1).at[kept].set(-1))
    rotation = jnp.zeros_like(graded).at[order].set(jnp.linalg.qr(graded[order])[0])
    chosen = (jnp.arange(n)[:, None] == kept).astype(A.dtype)
    unit = jnp.where(((p > 0) | (outside == 0)).all(), 1, jnp.nan)  # more free columns than rows
    penalty = jnp.concatenate([p[kept], jnp.full(m, unit, A.dtype)])
    return Span(jnp.hstack([chosen, outside[:, None] * rotation]), penalty, outside, rotation)


def _pins(R: Array, size: Array, uncentred: Array, lam: Array, p: Array) -> Array:
    """Rows N with X Nᵀ = 0, for the dependence that λ is too weak to resolve; the other rows are 0.

    The minimizer has N P w = 0 at every λ > 0, so that also defines its limit at λ = 0.
    """
    eps, r = jnp.finfo(R.dtype).eps, R.shape[1]
    resolution = max(RESOLUTION, 10 * float(eps))
    _, singular, Vt = jnp.linalg.svd(R / uncentred)
    singular = jnp.pad(singular, (0, r - len(singular)))
    null = singular <= resolution * singular[0].clip(1)
    projector = (Vt.T * null) @ Vt
    # Entries that are only rounding become 0; beside a much smaller column they would not be small.
    doubt = resolution * jnp.linalg.norm(Vt.T * jnp.where(null, 0, 1 / singular), axis=1)
    share = jnp.diag(projector)
    noise = doubt[:, None] * jnp.sqrt(share)
    N = jnp.where(
        jnp.abs(projector) > noise + noise.T + resolution * jnp.outer(share, share) ** 0.5, projector, 0
    )
    N = _unit_rows(N / uncentred * size) / size
    weak = lam * (N**2 @ p) <= eps**WEAK
    constraints = N * _tie_breaking(p) / size
    length = jnp.sum(_unit_rows(constraints) * constraints, axis=1)
    return N * jnp.where(weak & (length > 0), jnp.sqrt(share) / length, 0)[:, None]


def _unit_rows(A: Array) -> Array:
    largest = jnp.abs(A).max(axis=1, keepdims=True)
    A = A / jnp.where(largest > 0, largest, 1)  # first, so that no square underflows
    return A / jnp.linalg.norm(A, axis=1, keepdims=True).clip(1)
