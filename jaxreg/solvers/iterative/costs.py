"""The sum of the losses and its derivatives: from the rows, or for squared loss from their Gram matrix."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg.design.blocks import Blocks
from jaxreg.solvers import hessians
from jaxreg.solvers.certificate import DRIFT, LONG_SUMS
from jaxreg.solvers.iterative.scales import Scales, norm, wide
from jaxreg.solvers.row_loss import RowLoss, weighted

CACHED = 2**18  # entries of a block that stays in a CPU's cache
SAMPLED = 2**15  # entries of L″ in each block, towards the outputs' mean curvature


class Evaluation(NamedTuple):
    gradient: Array
    value: Array  # (F, A), and 0 unless it was asked for
    magnitude: Array  # of the terms in `value`, which sets its rounding error
    lost: Array  # (F, A, k): Σ ‖x‖² times how far the row's s L″ has fallen under its allowance


class Curvature(NamedTuple):
    """At one θ for each fold."""

    H: Any  # (F, k p, k p), or as its `Form` says
    steepest: Any  # (F, 1): no row's s L″ is greater
    pulls: Any = None  # (F, 1, k, p): ‖s L′ x‖ over the rows
    residual: Any = None  # (F, 1): ‖s L′‖
    allowance: Any = None  # a column of the blocks: the least s L″ for which H still stands, and ‖x‖²
    saturated: Any = np.False_  # (F, 1): some row's L″ has all but vanished, as on the way to infinity


class GramCost(NamedTuple):
    """Squared loss, which never returns to the rows."""

    XX: Any  # (F, p, p)
    Xy: Any  # (F, 1, k, p)
    yy: Any  # (F, 1)

    @property
    def is_rough(self) -> bool:
        return False

    def evaluate(self, theta: Array, old: Curvature, reach: Array, valued: Array) -> Evaluation:
        products = times(theta.reshape(len(theta), -1, 1, theta.shape[3]), self.XX).reshape(theta.shape)
        gradient, size = products - self.Xy, norm(theta * self.Xy) + self.yy
        value = jnp.sum(theta * (gradient - self.Xy), axis=(2, 3)) / 2
        return Evaluation(gradient, value, size, jnp.zeros(theta.shape[:3], theta.dtype))

    def curvature(self, theta: Array, scales: Scales, reach: Array, pooled: Array, form: Form) -> Curvature:
        k = theta.shape[2]
        H = self.XX if k == 1 or form.is_shared else jnp.kron(jnp.eye(k, dtype=theta.dtype)[None], self.XX)
        return Curvature(H.astype(form.dtype), jnp.ones_like(self.yy))

    def noise(self, old: Curvature, theta: Array, scales: Scales) -> Array:
        size = scales.total * (scales.total * norm(theta * scales.rms) ** 2 + self.yy)
        return 2 * jnp.finfo(theta.dtype).eps * wide(jnp.sqrt(size)) * scales.rms


class Form(NamedTuple):
    """How a Hessian is kept."""

    dtype: Any
    factored: bool  # as a Kronecker product, because it is too large to form
    rows: int = 0  # if not 0, as a root: this many rows of X, each times the root of its s L″
    splits: bool = False  # it is for `Splitting`
    is_shared: bool = False  # one output's serves for all


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RowCost:
    """Any loss. A pass over the rows serves every cell, and costs 4 m k p operations for each."""

    blocks: Blocks  # with the columns y, weights (rows, F), and an offset (rows, k) or None
    loss: RowLoss
    is_rough: bool = field(metadata={"static": True})  # L″ jumps

    def take(self, columns: Array) -> RowCost:
        """Each output has its own `columns` (k, p), and they stand side by side in a block."""
        return replace(self, blocks=self.blocks.take(columns.ravel()))

    def evaluate(self, theta: Array, old: Curvature, reach: Array, valued: Array) -> Evaluation:
        """`reach` (F, A) is how far θ may be from the minimizer."""

        def one_block(X: Array, columns: tuple) -> Evaluation:
            (y, weights, offset), kept = columns
            z, weights = _predictors(theta, X, offset), weights.T[:, None, None]
            nothing = jnp.zeros(theta.shape[:2], theta.dtype)

            def values() -> tuple[Array, Array]:
                terms = weighted(self.loss.values(z, y), weights[:, 0])
                return _over_rows(terms), _over_rows(jnp.abs(terms))

            lost = nothing[..., None]
            if kept is not None:
                allowance, length = (jnp.moveaxis(column, 0, -1) for column in kept)
                now = weighted(self._least_curvature(z, y, reach, length), weights)
                lost = _over_rows(jnp.maximum(allowance[:, None] - now, 0) * length)
            gradient = _correlations(weighted(self.loss.slopes(z, y), weights), X, theta.shape[-1])
            value, magnitude = lax.cond(valued, values, lambda: (nothing, nothing))
            return Evaluation(gradient, value, magnitude, lost)

        return replace(self.blocks, columns=(self.blocks.columns, old.allowance)).sum(one_block)

    def curvature(self, theta: Array, scales: Scales, reach: Array, pooled: Array, form: Form) -> Curvature:
        """At the first θ of each fold, but with no row's L″ far above what it is at any other.

        If `pooled`, at the folds' mean θ, so that one product serves them all.
        """
        (k, p), theta = theta.shape[2:], jnp.where(pooled, theta.mean(axis=0), theta)

        def one_block(X: Array, columns: tuple) -> tuple[tuple, Any]:
            y, weights, everywhere = columns[0], columns[1].T[:, None], _predictors(theta, X, columns[2])
            z = everywhere[:, :1]
            pulls = weighted(self.loss.slopes(z, y), weights[:, None]) ** 2
            length = jnp.ones(p, X.dtype) @ (X**2).T.reshape(-1, p, len(X))
            if form.factored:
                own = jnp.abs(self.loss.estimated_curvatures(z, y))[:, 0]
                pairs = own.sum(axis=1, keepdims=True)
            else:
                own = pairs = self._least_curvature(z, y, reach, length)[:, 0]
                if form.is_shared:
                    pairs = own[:, :1]
                elif k > 1:
                    pairs = self.loss.hessians(z[:, 0], y).swapaxes(0, 1)[:, *np.triu_indices(k)]
                if theta.shape[1] > 1:
                    least = DRIFT / 2 * self.loss.curvatures(everywhere[:, 1:], y).min(axis=1)
                    share = jnp.where(least < own, least / own, 1).min(axis=1, keepdims=True)
                    own, pairs = own * share, pairs * share
            mine = (X[:, :p] if form.is_shared else X).astype(form.dtype)
            rows = (mine, weighted(pairs, weights).astype(form.dtype)) if form.rows else None
            H = None if form.rows else _each_folds_sum(mine, pairs, weights, pooled, p)
            faint = ((weights > 0) & (jnp.abs(own) < jnp.finfo(own.dtype).eps ** 0.5)).any(axis=(1, 2))
            own = weighted(own, weights)
            sums = _correlations(pulls, X**2, p), _over_rows(pulls).sum(axis=2), faint * 1.0
            if form.factored:
                return ((H, self._sampled(z[:, 0], y, weights)), *sums), (own.max(axis=(1, 2)), None, None)
            allowance = jnp.where(scales.convex, own / DRIFT, own)
            return (H, *sums), (jnp.abs(own).max(axis=(1, 2)), (allowance, length), rows)

        (H, pulls, squares, faint), (steepest, allowance, rows) = self.blocks.scan(one_block)
        k = 1 if form.is_shared else k
        if form.rows:
            H = _rooted(rows[0], rows[1], form.rows, k, p)
        else:
            H = (H[0][:, 0], H[1]) if form.factored else hessians.assembled(H, k)
        sizes = steepest.max(axis=0)[:, None], jnp.sqrt(pulls), jnp.sqrt(squares)
        return Curvature(H, *sizes, allowance, (faint[:, None] > 0) & (not self.is_rough))

    def noise(self, old: Curvature, theta: Array, scales: Scales) -> Array:
        """The rounding error in the gradient."""
        return LONG_SUMS * (jnp.finfo(theta.dtype).eps * old.pulls + wide(old.residual) * scales.blur)

    def whole_gradient(self, theta: Array, columns: Array) -> Array:
        """Over all columns, for a θ on some of them."""

        def one_block(X: Array, per_row: tuple) -> Array:
            slopes = self.loss.slopes(_predictors(theta, X.T[columns.ravel()].T, per_row[2]), per_row[0])
            return _correlations(weighted(slopes, per_row[1].T[:, None, None]), X, X.shape[1])

        return self.blocks.sum(one_block)

    def _least_curvature(self, z: Array, y: Array, reach: Array, length: Array) -> Array:
        """The diagonal of L″. Where that jumps, the least that it would be within `reach` of θ."""
        here = self.loss.curvatures(z, y)
        if not self.is_rough:
            return here
        move = wide(reach) * jnp.sqrt(length)
        return jnp.minimum(here, jnp.minimum(*(self.loss.curvatures(z + r, y) for r in (-move, move))))

    def _sampled(self, z: Array, y: Array, weights: Array) -> Array:
        """(F, k, k): Σ s L″ over a few of the rows."""
        step = max(1, len(y) * z.shape[1] ** 2 // SAMPLED)
        return (
            weighted(self.loss.hessians(z[..., ::step], y[::step]), weights[..., ::step])
            .sum(-1)
            .swapaxes(0, 1)
        )


type Cost = GramCost | RowCost


def times(theta: Array, matrices: Array) -> Array:
    """Each cell's flat θ times its fold's matrix. XLA is faster with a vector than a one-row matrix."""
    F, A, k, _ = theta.shape
    flat = theta.reshape(F, A, -1)
    product = flat @ matrices if F > 1 else (flat[0] if A > 1 else flat[0, 0]) @ matrices[0]
    return product.reshape(F, A, k, -1)


def _predictors(theta: Array, X: Array, offset: Array | None) -> Array:
    """z, (F, A, k, rows)."""
    if X.shape[1] != theta.shape[-1]:
        z = jnp.einsum("fakp,kpr->fakr", theta, X.T.reshape(*theta.shape[2:], -1))
    else:
        z = _flat_product(theta, X.T)
    return z if offset is None else z + offset.T


def _correlations(values: Array, X: Array, p: int) -> Array:
    """Σ values · x over the rows, (F, A, k, p)."""
    if X.shape[1] != p:
        return jnp.einsum("fakr,kpr->fakp", values, X.T.reshape(-1, p, len(X)))
    if values.size == len(X):
        return (X.T @ values.ravel()).reshape(1, 1, 1, p)
    if X.size < CACHED:
        return _flat_product(values, X)
    # XLA copies the right operand of a product, so that must be the small one.
    return (X.T @ lax.optimization_barrier(values.reshape(-1, len(X)).T)).T.reshape(*values.shape[:-1], p)


def _over_rows(values: Array) -> Array:
    """The sum over the last axis. XLA vectorizes a product, and not a sum."""
    return (values.reshape(-1, values.shape[-1]) @ jnp.ones(values.shape[-1], values.dtype)).reshape(
        values.shape[:-1]
    )


def _flat_product(stack: Array, matrix: Array) -> Array:
    flat = stack.reshape(-1, len(matrix))
    return ((flat if len(flat) > 1 else flat[0]) @ matrix).reshape(*stack.shape[:-1], -1)


def _each_folds_sum(X: Array, pairs: Array, weights: Array, pooled: Array, p: int) -> Array:
    """(F, pairs, p, p). Where the folds differ only in whether they have the block, it is summed once."""

    def one(c: Array) -> Array:
        return hessians.weighted_grams(X.T.reshape(-1, p, len(X)), c.astype(X.dtype))

    terms = weighted(pairs, weights)
    if len(pairs) == 1:
        return one(terms[0])[None]
    has, most = (weights > 0).any(axis=2, keepdims=True), weights.max(axis=0)
    return lax.cond(
        pooled & (weights == has * most).all(),
        lambda: jnp.where(has[..., None], one(weighted(pairs[0], most)), 0),
        lambda: lax.map(one, terms),
    )


def _rooted(X: Array, pairs: Array, count: int, k: int, p: int) -> Array:
    """(F, count k, k p), from X (blocks, size, width) and s L″ (blocks, F, pairs, size)."""
    X, pairs = (
        X.reshape(-1, X.shape[2] // p, p),
        pairs.transpose(1, 0, 3, 2).reshape(pairs.shape[1], -1, pairs.shape[2]),
    )
    chosen = lax.top_k(jnp.abs(pairs).sum(axis=2), min(count, len(X)))[1]
    bends = hessians.assembled(jnp.take_along_axis(pairs, chosen[..., None], axis=1)[..., None, None], k)
    values, vectors = jnp.linalg.eigh(bends) if k > 1 else (bends[..., 0], jnp.ones_like(bends))
    roots = jnp.sqrt(jnp.maximum(values, 0))[..., None] * vectors.mT
    return (roots[..., None] * X[chosen][:, :, None]).reshape(len(pairs), -1, k * p)
