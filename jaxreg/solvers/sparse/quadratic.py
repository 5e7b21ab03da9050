"""Minimize g·Δ + ½ ΔᵀHΔ + Σ l |θ + Δ| exactly, by active sets, for many cells at once.

Arrays are (G, A, p): G groups of A cells, over p variables. The cells of a group share H.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from jaxreg.solvers import lapack

GREEDY_STEPS = 16  # that may change many variables at once, before a cell turns to one at a time
LOOPED_FROM = 64  # unknowns; from here a call for each system beats one padded call for all
SHIFT = 8  # in units of H's rounding: added to its diagonal, so that dependent columns can be factored
SINGULAR = 0.02 / SHIFT  # over H's rounding: an inverse this large means dependent columns


class Minimum(NamedTuple):
    theta: np.ndarray  # never worse than the start, even where not `found`
    found: np.ndarray  # (G, A)
    marginal: np.ndarray  # zeros whose slope is within `slack` of their threshold


class Tableau:
    """H, scaled to a unit diagonal and swept on a base set B: [[−M, K], [Kᵀ, S]].

    M is the inverse of H on B, K = M H_BN, and S is the Schur complement. That costs about p³, once. A cell
    whose active set differs from B in D variables then costs p² + D³.
    """

    def __init__(self, H: np.ndarray, base: np.ndarray, convex: bool, rng: np.random.Generator) -> None:
        """H is (G, p, p), and is overwritten. It is fastest when the variables of `base` come first."""
        size = np.abs(_diagonal(H), dtype=np.float64)
        self.scale = np.where(size > np.finfo(H.dtype).tiny, size, 1)[:, None] ** -0.5
        H *= self.scale.astype(H.dtype)
        H *= self.scale.astype(H.dtype).mT
        self.probe, self.eps = rng.standard_normal(H.shape[-1]), float(np.finfo(H.dtype).eps)
        _diagonal(H)[:] += SHIFT * self.eps
        b = np.flatnonzero(base.any(axis=0)).max(initial=0) + 1
        R, self.shift = _inverse_root(H, base[:, :b], SHIFT * self.eps)
        if convex and (dependent := _diagonal(R) ** 2 > SINGULAR / self.eps).any():
            base[:, :b] &= ~dependent  # they would cost every cell its digits
            R = _inverse_root(H, base[:, :b], SHIFT * self.eps)[0]
        self.base, common = base[:, None], int(np.cumprod(base.all(axis=0)).sum())
        rest = ~base[:, None, common:]
        V = np.concatenate([-R[..., :common], R @ H[:, :b, common:] * rest], axis=2)
        V[..., common:b] -= R[..., common:]
        self.T = V.mT @ V
        self.T *= -1
        self.T[:, common:, common:] += H[:, common:, common:] * (rest & rest.mT)
        if not convex:  # stiffening the zeros changes neither the minimum nor its error
            least = np.linalg.eigvalsh(np.nan_to_num(self.T) * (~self.base & ~self.base.mT))[:, :1]
            _diagonal(self.T)[:] -= 2 * np.minimum(least, 0) * ~base

    def minimize(
        self,
        theta: np.ndarray,
        gradient: np.ndarray,
        lasso: np.ndarray,
        slack: np.ndarray,
        ties: Callable,
        steps: int,
    ) -> Minimum:
        """A zero moves only if its slope passes `lasso` by more than `slack`, so that a tie never enters.
        `ties(active)` marks zeros whose slope is a whole multiple of `lasso`, so rounding cannot matter.

        Greedy steps drop every wrong sign and admit the worst violators. They are fast but can cycle, or make
        the active columns dependent. Such a cell starts again with careful steps, each of which descends.
        """
        start, g, bound = theta / self.scale, gradient * self.scale, lasso * self.scale
        x, sign = start, np.sign(start)
        unbalanced = np.abs((g + bound * sign) * sign).max(axis=-1, keepdims=True)
        slack = slack * self.scale + self.eps**0.6 * unbalanced  # the solves are only this exact
        busy = np.ones((*x.shape[:2], 1), bool)
        careful, stuck, stiff = ~busy, ~busy, ~busy
        marginal, purged = np.zeros((2, *x.shape), bool)
        for step in range(steps):
            active = sign != 0
            given = np.stack([np.where(active, -g - bound * sign, -start), self.probe * active], axis=2)
            other = self._exchange(active, given, busy[..., 0])
            goal, slope, null = (start + other[:, :, 0]) * active, g + other[:, :, 0], other[:, :, 1] * active
            level = slack + 4 * SHIFT * self.eps * np.abs(goal - start).max(axis=-1, keepdims=True)
            level = level + bound / 2 * ties(active)
            excess = np.where(active, -np.inf, np.abs(slope) - bound - level)
            wrong = (goal * sign < 0) & (careful | (bound > 0))
            singular = (np.abs(null).max(axis=-1, keepdims=True) > SINGULAR / self.eps) & ~stiff
            blocked = wrong.any(axis=-1, keepdims=True)
            done = busy & ~(blocked | singular | (excess > 0).any(axis=-1, keepdims=True))
            x, marginal = np.where(done, goal, x), np.where(done, excess > -2 * level, marginal)
            busy = busy & ~done
            if not busy.any():
                break

            many = int(3 + active.sum(axis=-1).max() // 8)
            entering = excess > np.maximum(np.sort(excess)[..., [max(-many - 1, -x.shape[-1])]], 0)
            entering |= (excess > 0) & (excess == excess.max(axis=-1, keepdims=True))
            greedy = np.where(entering, -np.sign(slope), sign * ~wrong)
            restart = busy & ~careful & (singular | (step >= GREEDY_STEPS))
            sign = np.where(busy & ~careful, np.where(restart, np.sign(start), greedy), sign)
            if (moving := busy & careful).any():
                share = np.where(wrong, x / (x - goal), np.inf)
                length = np.minimum(share.min(axis=-1, keepdims=True), 1)
                ahead = np.where(share == length, 0, x + length * (goal - x))
                # A tie among the active columns: slide along it, at no cost, until one of them is zero.
                tied = moving & singular & ~blocked
                reach = np.where(
                    np.abs(null) > 1e-3 * np.abs(null).max(-1, keepdims=True), goal / null, np.inf
                )
                leaving = tied & _first(-np.abs(reach))
                ahead = np.where(
                    leaving, 0, ahead - null * np.where(leaving, reach, 0).sum(-1, keepdims=True)
                )
                entering = moving & ~blocked & ~tied & _first(excess)
                stiff |= (entering & purged).any(axis=-1, keepdims=True)  # so it was no tie
                purged |= leaving
                stuck |= moving & ~(length > 0)
                x = np.where(moving & ~stuck, ahead, x)
                sign = np.where(moving, np.where(entering, -np.sign(slope), np.sign(x)), sign)
            careful, busy = careful | restart, busy & ~stuck
        found = ~(busy | stuck)[..., 0] & np.isfinite(x).all(axis=-1)
        return Minimum(np.where(np.isfinite(x), x * self.scale, theta), found, marginal)

    def solve(self, active: np.ndarray, right: np.ndarray) -> np.ndarray:
        """H⁻¹ `right` on each cell's `active` variables; `right` is (G, A, r, p)."""
        scale = (self.scale * active)[:, :, None]
        return self._exchange(active, right * scale, np.ones(active.shape[:2], bool)) * scale

    def _exchange(self, active: np.ndarray, given: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """Given HΔ on the active variables and Δ on the others, return the other of the two on each."""
        differs = (active != self.base) & wanted[..., None]
        flip, counts = np.where(self.base, -1.0, 1.0)[:, None], differs.sum(axis=-1)
        u = (given * ~differs[:, :, None]).astype(self.T.dtype)
        out = (u.reshape(len(u), -1, u.shape[-1]) @ self.T).reshape(u.shape)
        (groups, cells), missing, out = np.nonzero(counts), given * flip - out, out * flip
        if counts.max() >= LOOPED_FROM:
            for g, a in zip(groups, cells, strict=True):
                D = np.flatnonzero(differs[g, a])
                rows = self.T[g].take(D, 0)
                found = _solve(rows.take(D, 1), missing[g, a, :, D])
                out[g, a] += found.T.astype(rows.dtype) @ rows * flip[g, 0]
                out[g, a, :, D] = found
        elif len(groups):
            D = np.argsort(~differs[groups, cells], kind="stable")[:, : counts.max()]
            G, A = groups[:, None], cells[:, None]
            real = differs[G, A, D][..., None]
            system = self.T[G[..., None], D[..., None], D[:, None]]
            found = _solve(np.where(real & real.mT, system, np.eye(len(D.T))), missing[G, A, :, D] * real)
            out[groups, cells] += found.mT @ self.T[G, D] * flip[groups, 0]
            out[G, A, :, D] = np.where(real, found, out[G, A, :, D])
        return out


def _inverse_root(H: np.ndarray, base: np.ndarray, shift: float) -> tuple[np.ndarray, np.ndarray]:
    """R with RᵀR = the inverse of H on `base`, after H's diagonal has been shifted enough to allow it."""
    b, shifts = base.shape[1], np.full(len(H), shift)

    def on_base(g: Any) -> np.ndarray:
        block = H[g, :b, :b].copy() if base.all() else H[g, :b, :b] * base[g, None, :] * base[g, :, None]
        _diagonal(block)[~base[g]] = 1
        return block

    with suppress(np.linalg.LinAlgError):
        if b < LOOPED_FROM:
            return np.linalg.inv(np.linalg.cholesky(on_base(slice(None)))) * base[:, None], shifts
    R = np.zeros((len(H), b, b), H.dtype)
    for g in range(len(H)):
        while not lapack.cholesky(root := on_base(g)) and shifts[g] < 1 / shift:
            _diagonal(H[g])[:] += 9 * shifts[g]
            shifts[g] *= 10
        R[g] = lapack.inverse_factor(root)
    _diagonal(R)[~base] = 0
    return R, shifts


def _solve(system: np.ndarray, right: np.ndarray) -> np.ndarray:
    try:
        return np.linalg.solve(system, right)
    except np.linalg.LinAlgError:  # rounding has cancelled the shift exactly
        return np.linalg.pinv(np.nan_to_num(system), hermitian=True) @ right


def _first(score: np.ndarray) -> np.ndarray:
    """Marks the highest score in each cell."""
    return np.arange(score.shape[-1]) == score.argmax(axis=-1, keepdims=True)


def _diagonal(matrices: np.ndarray) -> Any:
    return np.einsum("...ii->...i", matrices)
