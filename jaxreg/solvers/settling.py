"""Take a few cells from a start to their minimizers: descend, renew the guide, and descend again."""

from typing import NamedTuple

import numpy as np

from jaxreg.solvers import guides, kronecker
from jaxreg.solvers.accuracy import LONG_SUMS, relative_error
from jaxreg.solvers.bends import Bend
from jaxreg.solvers.continuation import WIDTH
from jaxreg.solvers.descent import Outcome, descend, newton_step
from jaxreg.solvers.guides import Guide
from jaxreg.solvers.terrain import Terrain, pad

MARGIN = 3  # a cell is done at tol / MARGIN, which allows for the guide's inexactness
PATIENCE = 12  # passes before a guide is renewed
SHARED_ROUNDS, ROUNDS = 3, 100  # guides for several λ together, and for one alone
CHEAP_PASS = 1e6  # operations; below this, further digits for a single fit cost next to nothing


class Settled(NamedTuple):
    """For each cell (F, A)."""

    theta: np.ndarray
    step: np.ndarray
    error: np.ndarray  # infinite where the guide could not vouch for it
    done: np.ndarray
    close: np.ndarray  # good enough to start from, vouched for or not
    guide: Guide


def settle(
    terrain: Terrain,
    lams: np.ndarray,
    theta: np.ndarray,
    folds: np.ndarray,
    old: Guide | None,
    *,
    alone: bool,
    trusted: bool = False,
    last_resort: bool = False,
) -> Settled:
    """Work on the chosen `folds`. One λ `alone` gets a guarded descent and many guides; several share a few.

    A cell is done when its step is small under a guide that still holds at the answer. The `old` guide is
    `trusted` to hold where it has already served the λ on both sides.
    """
    middle, convex = lams.shape[1] // 2, terrain.shape.convex
    guide = old if old and trusted else _guide(terrain, theta[:, middle], None, lams[:, middle], folds, old)
    done, close = np.zeros((2, *lams.shape), bool)
    found = Settled(theta.copy(), np.zeros_like(theta), np.full(lams.shape, np.inf), done, close, guide)
    repairs, rounds = np.zeros(len(lams), int), ROUNDS if alone else SHARED_ROUNDS
    for round_ in range(rounds):
        outcome = _descend(terrain, lams, theta, guide, folds, alone, PATIENCE + round_)
        moved, theta = (outcome.theta != theta).any(axis=(1, 2, 3)), outcome.theta
        rounding = _rounding(terrain, theta, guide)
        near = outcome.error <= np.maximum(terrain.problem.tol / MARGIN, 10 * rounding)
        holds, bend = guide.sound, None
        between = trusted and round_ == 0 and not terrain.shape.is_rough
        sure = between | (guide.reach(terrain, theta[:, middle]) < np.log(guides.DRIFT))
        if not (sure & holds & near.all(axis=1))[folds].all():
            # Where L″ jumps, a step is short only if the curvature lasts beyond it, and at every λ.
            beyond = (
                theta - 2 * outcome.step * near[..., None, None]
                if terrain.shape.is_rough
                else theta[:, [middle]]
            )
            bend = terrain.least_bend(beyond, guide.single and not terrain.shape.is_rough)
            # A saddle shows only in the Hessian at the answer itself.
            holds = guide.holds_at(terrain, bend, lams[:, -1], folds & near.any(axis=1) & (convex | ~moved))
        error = np.where(holds[:, None], outcome.error + rounding, np.inf)
        latest = theta, outcome.step, error, near & (error < np.inf), outcome.error < 0.1
        for kept, new in zip(found[:5], latest, strict=True):
            kept[folds] = new[folds]

        if not guide.exact:  # the check's Newton step is far better than the descent's own
            theta = theta - outcome.step * ~found.done[..., None, None]
            moved |= np.isfinite(outcome.error).all(axis=1)
        for f, fold in enumerate(guide.folds):
            if fold.inverse.downhill is not None and near[f].all() and not convex:
                theta[f], moved[f] = theta[f] + _nudge(theta[f], fold.inverse.downhill), True
        repairs = (repairs + 1) * ~guide.sound
        hopeless = (~moved & (round_ > 0)) | ((repairs > SHARED_ROUNDS) & (not last_resort))
        folds = folds & ~found.done.all(axis=1) & ~hopeless
        if bend is None or not folds.any() or round_ == rounds - 1:
            break
        guide = _guide(terrain, bend.theta, bend, lams[:, middle], folds, guide)
    return found._replace(guide=guide)


def _guide(
    terrain: Terrain,
    theta: np.ndarray,
    bend: Bend | None,
    lams: np.ndarray,
    folds: np.ndarray,
    old: Guide | None,
) -> Guide:
    if kronecker.is_needed(terrain):
        return kronecker.make(terrain, bend or terrain.bend(theta), lams)
    return guides.make(terrain, theta, bend, lams, folds, old)


def _descend(
    terrain: Terrain,
    lams: np.ndarray,
    theta: np.ndarray,
    guide: Guide,
    folds: np.ndarray,
    alone: bool,
    patience: int,
) -> Outcome:
    count, put, problem = lams.shape[1], terrain.place.operand, terrain.problem
    repeat = np.minimum(np.arange(1 if alone else WIDTH), count - 1)  # idle copies reuse the compiled loop
    aim = problem.tol / MARGIN
    if terrain.work < CHEAP_PASS and problem.lams.size == 1:
        aim = max(aim / 1000, min(aim, 100 * terrain.place.eps))
    shift_free = terrain.shape.shift_free
    cells = terrain.loss, terrain.blocks, terrain.setting_for(folds), guide.inverses, put(lams[:, repeat])
    if not guide.exact:  # its own estimates run low, and it needs more passes
        aim, patience = aim / 4, 3 * patience
    found, _ = descend(shift_free, alone, *cells, put(theta[:, repeat]), put(aim), put(np.int32(patience)))
    if not guide.exact:
        if not (np.asarray(found.error) < 100 * aim).all():
            found = found._replace(step=np.zeros(found.step.shape), error=np.full(found.error.shape, np.inf))
        else:
            found = newton_step(shift_free, *cells, found.theta, put(4 * aim))
    return Outcome(*(np.array(part, np.float64)[:, :count] for part in found))


def _rounding(terrain: Terrain, theta: np.ndarray, guide: Guide) -> np.ndarray:
    """(F, A): the error that rounding could hide, as δθ = H⁻¹ (δXᵀ s L′ + Xᵀ s L″ δz)."""
    in_z = np.linalg.norm(theta * terrain.noise[:, None, None], axis=(2, 3))
    in_z += terrain.place.eps * terrain.setting.unit[:, None]
    of_gradient, of_z = guide.gains.transpose(1, 2, 0)[..., None]
    b, w = of_gradient * LONG_SUMS * guide.residual[:, None] + of_z * in_z
    return relative_error((b, w), terrain.setting.sizes(theta, shifted=True), terrain.setting.unit[:, None])


def _nudge(theta: np.ndarray, downhill: np.ndarray) -> np.ndarray:
    """A small step off a saddle."""
    unit = pad([downhill.reshape(theta.shape[1], -1)]) / np.linalg.norm(downhill)
    return 1e-3 * max(1.0, float(np.linalg.norm(theta))) * unit
