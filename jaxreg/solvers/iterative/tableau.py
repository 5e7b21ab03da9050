"""Factor a Hessian with the sweep operator.

Swept on a base set B, H becomes [[−M, K], [Kᵀ, S]]: M is its inverse on B, K = M H_BN, and S is the Schur
complement.
"""

import jax.numpy as jnp
from jax import Array, lax

from jaxreg.solvers.iterative.scales import Scales, wide

# In units of H's rounding: added to its diagonal, so that dependent columns can be factored.
SHIFTS = {"float64": 4, "float32": 8}
BLOCK = 128  # variables swept at a time


def factor(H: Array, scales: Scales, lam: Array, base: Array) -> tuple[Array, Array]:
    """Each fold's H plus its ridge term at `lam` (F, 1), swept on `base` (F, 1, k, p).

    Also returns what had to be added to the diagonal for that, apart from the `flatness`.
    """
    F, _, k, p = base.shape

    def flat(values: Array) -> Array:
        return jnp.broadcast_to(values, base.shape).reshape(F, k * p)

    added = flat(wide(lam) * scales.ridge + granted(scales, lam))
    diagonal = jnp.abs(jnp.diagonal(H, axis1=1, axis2=2) + added)
    stiff = flat(diagonal.reshape(base.shape).mean(axis=2, keepdims=True) / k)
    stiff *= flat(scales.shifts)
    typical, column = flat(wide(scales.total) * scales.rms**2), jnp.arange(k * p) % p

    def one_fold(H: Array, base: Array, added: Array, diagonal: Array, stiff: Array, typical: Array) -> tuple:
        def attempt(carry: tuple) -> tuple:
            shift = carry[2]
            floor = shift * (diagonal + shift * typical)
            whole = H + jnp.eye(k * p, dtype=H.dtype) * (added + floor).astype(H.dtype)
            if k > 1:  # a shift of all outputs changes nothing, so it may be made stiff
                whole += (column[:, None] == column) * stiff.astype(H.dtype)
            T = _swept(whole, base)
            return (
                T,
                floor,
                10 * shift,
                ~jnp.isfinite(jnp.trace(T)) & (shift < 1e8) & jnp.isfinite(floor.sum()),
            )

        least = jnp.asarray(SHIFTS[H.dtype.name] * jnp.finfo(H.dtype).eps, diagonal.dtype)
        return lax.while_loop(lambda carry: carry[3], attempt, (H, diagonal, least, True))[:2]

    each = H, flat(base), added, diagonal, stiff, typical
    if F == 1:
        T, floor = (found[None] for found in one_fold(*(values[0] for values in each)))
    else:
        T, floor = lax.map(lambda one: one_fold(*one), each)
    return T, floor.reshape(base.shape)


def granted(scales: Scales, lam: Array) -> Array:
    """The curvature that the `flatness` adds to each variable."""
    return jnp.where(wide(lam) * scales.ridge > 0, 0, wide(scales.flatness * scales.total) * scales.rms**2)


def _swept(H: Array, base: Array) -> Array:
    """NaN unless H is positive definite on `base`. It costs 2 p² operations for each variable swept."""
    p = len(H)
    size, index = p if p <= 3 * BLOCK // 2 else BLOCK, jnp.arange(p)

    def sweep(i: Array | int, T: Array) -> Array:
        start = jnp.minimum(i * size, p - size)
        chosen = base & (index // size == i)
        rows, mine, at = (lax.dynamic_slice_in_dim(a, start, size) for a in (T, chosen, index))
        square = lax.dynamic_slice_in_dim(rows, start, size, axis=1)
        square = jnp.where(mine[:, None] & mine, square, jnp.eye(size, dtype=T.dtype))
        right = jnp.where(mine[:, None], jnp.where(chosen, -1.0 * (at[:, None] == index), rows), 0)
        root = lax.linalg.cholesky(square, symmetrize_input=False)
        V = lax.linalg.triangular_solve(root, right.astype(T.dtype), left_side=True, lower=True)
        return jnp.where(chosen[:, None] | chosen, 0, T) - V.T @ V

    return sweep(0, H) if size == p else lax.fori_loop(0, jnp.max(index * base) // size + 1, sweep, H)


def inverse(H: Array) -> Array:
    """Of a positive definite matrix."""
    return -_swept(H, jnp.ones(len(H), bool))
