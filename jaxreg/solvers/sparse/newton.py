"""One round of proximal Newton steps: a Hessian for each group of cells, then steps until they stall.

The step to the minimum of the quadratic model is also the measure of a cell's error.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxreg.solvers.accuracy import RATE, SHARE, TIE, is_doubtful, relative_error
from jaxreg.solvers.sparse.costs import GramCost, Point, RowCost
from jaxreg.solvers.sparse.quadratic import Minimum, Tableau

PATIENCE = 12  # steps on one Hessian
PROBES = 3  # random vectors that measure how the inverse Hessian magnifies rounding
SMALL_STEP = 0.05  # relative; at a first attempt, shorter steps are taken without a look at the cost
MEMORY = 4  # steps that are mixed to correct for a shared Hessian


class Scales(NamedTuple):
    """What each track's columns bring. The last axis runs over variables, or has one entry."""

    lasso: np.ndarray
    ridge: np.ndarray
    live: np.ndarray
    rms: np.ndarray
    sd: np.ndarray
    mean: np.ndarray  # 1 for an intercept
    total: np.ndarray
    unit: np.ndarray
    shift: np.ndarray

    def of(self, tracks: np.ndarray, variables: np.ndarray) -> Scales:
        """Shaped (G, 1, p), and (G, 1) for the last three."""
        return Scales(
            *(a[tracks[:, None], variables][:, None] for a in self[:6]), *(a[tracks] for a in self[6:])
        )


class Rules(NamedTuple):
    eps: float  # of the gradient
    dtype: Any  # of the Hessian
    convex: bool
    flatness: float  # curvature that is granted to a loss whose minimum may be flat
    sharing: int  # the most steps on a Hessian that several cells share
    short: float  # a step cut to less than this share calls for damping
    cheap: bool  # a new Hessian costs no more than a step
    trusting: bool  # this is the cells' first attempt
    rng: np.random.Generator


class Outcome(NamedTuple):
    """For each cell (G, A). It knows nothing of the variables outside the working set."""

    theta: np.ndarray
    value: np.ndarray  # of the losses, or a little more
    step: np.ndarray  # the relative size of the next step
    rounding: np.ndarray  # the relative error that rounding could hide; infinite if the step is no measure
    drift: np.ndarray  # how far the slope of a column of unit size may be from its value at the minimizer
    damping: np.ndarray  # for the next round
    steps: int


def _mixed(history: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Anderson's acceleration: the blend of the latest goals whose steps come nearest to cancelling."""
    goal, step = history[-1]
    if len(history) == 1:
        return goal
    goals, steps = (np.stack(side, axis=2) for side in zip(*history[:-1], strict=True))
    alike = (goals * goal[:, :, None] >= 0).all(axis=-1, keepdims=True)
    changes = (step[:, :, None] - steps) * alike
    gram = changes @ changes.mT
    np.einsum("...ii->...i", gram)[:] += 1e-8 * np.vecdot(changes, changes) + 1e-300
    shares = np.linalg.solve(gram, changes @ step[..., None])
    blend = goal - (shares.mT @ (goal[:, :, None] - goals))[:, :, 0]
    return np.where(blend * goal > 0, blend, goal)


class Round:
    """The cells (G, A) at their `lams`. `output` says which output each variable belongs to."""

    def __init__(
        self,
        cost: GramCost | RowCost,
        scales: Scales,
        output: np.ndarray,
        lams: np.ndarray,
        rules: Rules,
        ties: Callable,
    ) -> None:
        self.cost, self.scales, self.rules, self.ties = cost, scales, rules, ties
        self.lasso, self.ridge = lams[..., None] * scales.lasso, lams[..., None] * scales.ridge
        self.outputs = output[:, None] == np.unique(output)

    def run(self, guess: np.ndarray, safe: tuple, damping: np.ndarray, aim: np.ndarray) -> Outcome:
        """From `guess`, unless the pair `safe`, a θ and its losses, costs less.

        `damping` (G, 1) is added to the curvature, and `aim` is the error wanted in each cell.
        """
        rules, scales, alone = self.rules, self.scales, guess.shape[1] == 1
        theta, point, ceiling = guess, self.cost.at(guess), safe[1] + self._penalty(safe[0])
        if (wild := ~(point.value + self._penalty(guess) <= ceiling + 1e-4 * np.abs(ceiling))).any():
            theta = np.where(wild[..., None], safe[0], guess)
            point = self.cost.at(theta)
        tableau, made_at = self._tableau(theta, damping), theta
        history: list[tuple[np.ndarray, np.ndarray]] = []
        total = point.value + self._penalty(theta)
        last, blocked, stiffer = np.full(aim.shape, np.inf), np.zeros(aim.shape, bool), np.zeros(aim.shape)
        for count in range(PATIENCE + 1):
            gradient = point.gradient + self.ridge * theta
            noise = rules.eps * (point.noise[..., None] * scales.rms + 2 * np.abs(point.gradient))
            slack = np.where(scales.live, TIE * noise, np.inf)
            best = tableau.minimize(theta, gradient, self.lasso, slack, self.ties, 200 if alone else 48)
            step = best.theta - theta
            error = self._relative(self._sizes(step), theta)
            fall = -np.sum(gradient * step + self.lasso * (np.abs(best.theta) - np.abs(theta)), axis=-1)
            moving = ~blocked & (~(error <= aim) | ((theta != 0) & (best.theta == 0)).any(axis=-1))
            hopeful = moving & best.found & (error < (RATE if count > 1 else 1) * last)
            if count == (PATIENCE if alone else rules.sharing) or not (hopeful if count else moving).any():
                break
            if history or (rules.trusting and (error[moving] < SMALL_STEP).all()):
                history = [*history[1 - MEMORY :], (best.theta, step / tableau.scale)]
                blend = _mixed(history)
                short = self._relative(self._sizes(blend - theta), theta) < 2 * SMALL_STEP  # none is checked
                theta = np.where((moving & short & (error < 2 * last))[..., None], blend, theta)
                point = self.cost.at(theta, valued=False)
            else:
                theta, point, length = self._search(theta, point, step, fall, moving)
                cut, total = moving & (length < rules.short), point.value + self._penalty(theta)
                bend = fall / np.sum((step * scales.rms) ** 2, axis=-1) / np.maximum(length, 1e-30)
                stiffer, blocked = np.where(cut, bend, stiffer), blocked | cut
                if alone and rules.cheap:
                    tableau, made_at = self._tableau(theta, damping), theta
            last = error

        exact = alone and theta is made_at
        rounding, softness = self._rounding(tableau, theta, best, noise, exact)
        # Along a direction that only `flatness` holds, the slope must be nothing but rounding.
        sound = (damping == 0) & (
            (rules.flatness * scales.total * softness < SHARE) | (error <= 3 * rounding)
        )
        relaxed = damping / 30 * ((error > aim) & (damping * softness > 1))
        return Outcome(
            theta=theta,
            value=total - self._penalty(theta),
            step=error,
            rounding=np.where(sound, rounding, np.inf),
            drift=2 * np.sqrt(self.curvature * np.abs(fall)) + TIE * rules.eps * point.noise,
            damping=np.where(blocked, np.nan_to_num(np.maximum(stiffer, 0), posinf=0), relaxed),
            steps=count,
        )

    def _rounding(
        self, tableau: Tableau, theta: np.ndarray, best: Minimum, noise: np.ndarray, exact: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """The relative error that the gradient's `noise` could hide, and tr H⁻¹ for columns of unit size.

        The error is infinite unless the cell's own Hessian is a fair share of the one in use.
        """
        rules, scales = self.rules, self.scales
        doubtful = best.marginal & scales.live & is_doubtful(self.lasso, self.ridge, noise)
        active = best.theta != 0
        hidden, variance = self._magnified(tableau, active | doubtful, noise * (1 + TIE * doubtful))
        softness = variance * scales.rms**2
        in_z = rules.eps * np.linalg.norm(theta * scales.rms, axis=-1) * np.sqrt(self.steepest)
        in_b, in_w = (in_z * np.sqrt(np.sum(softness * part, axis=-1)) for part in (1, scales.sd > 0))

        lost = np.maximum(self.ridge[:, [theta.shape[1] // 2]] / 2 - self.ridge, 0)
        lost += tableau.shift[:, None, None] / tableau.scale**2 + (0 if exact else self.cost.lost())
        sound = best.found & (np.vecdot(lost, variance) < SHARE) & (tableau.shift[:, None] < tableau.eps**0.5)
        if not rules.convex:  # only the base is known to curve upward
            sound &= (active <= tableau.base).all(axis=-1)
        error = self._relative((hidden[0] + in_b, hidden[1] + in_w), theta)
        return np.where(sound, error, np.inf), softness.sum(axis=-1)

    def _tableau(self, theta: np.ndarray, damping: np.ndarray) -> Tableau:
        rules, scales, middle = self.rules, self.scales, theta.shape[1] // 2
        H, self.curvature, self.steepest = self.cost.hessian(middle, rules.dtype)
        stiffness = (damping + rules.flatness * scales.total) * scales.rms[:, 0] ** 2
        np.einsum("gii->gi", H)[:] += self.ridge[:, middle] + stiffness
        base = (theta[:, middle] != 0) | (scales.live & (scales.lasso == 0) & (not rules.convex))[:, 0]
        return Tableau(H, base, rules.convex, rules.rng)

    def _search(
        self, theta: np.ndarray, point: Point, step: np.ndarray, fall: np.ndarray, moving: np.ndarray
    ) -> tuple[np.ndarray, Point, np.ndarray]:
        """Shorten each cell's step until its cost falls, or is level within rounding."""
        before, length = self._penalty(theta), moving * 1.0
        noise = self.rules.eps ** (3 / 4) * (point.magnitude + before)
        while True:
            trial = np.where(length[..., None] > 0, theta + length[..., None] * step, theta)
            new = self.cost.at(trial)
            rise = new.value - point.value + self._penalty(trial) - before
            bad = (length > 0) & ~((rise <= noise - 1e-4 * length * fall) & np.isfinite(new.noise))
            if not bad.any():
                return trial, new, length
            parabola = np.nan_to_num(length * fall / (2 * (rise + length * fall)))
            shorter = length * np.clip(parabola, 0.05, 0.5)
            length = np.where(bad, shorter * (shorter > 1e-20) * (fall > 0), length)

    def _penalty(self, theta: np.ndarray) -> np.ndarray:
        return np.sum(self.lasso * np.abs(theta) + self.ridge * theta**2 / 2, axis=-1)

    def _magnified(self, tableau: Tableau, active: np.ndarray, noise: np.ndarray) -> tuple[tuple, np.ndarray]:
        """The sizes of H⁻¹ times random `noise`, and an unbiased estimate of the diagonal of H⁻¹."""
        signs = self.rules.rng.standard_normal((PROBES, active.shape[-1]))
        white = np.broadcast_to(signs / tableau.scale[:, None], (*active.shape[:2], *signs.shape))
        solved = tableau.solve(active, np.concatenate([noise[:, :, None] * signs, white], axis=2))
        sizes = np.array([self._sizes(solved[:, :, i]) for i in range(PROBES)]).max(axis=0)
        # The trace is shared out by the solutions' squares, which keeps every entry positive.
        squares = np.mean(solved[:, :, PROBES:] ** 2, axis=2)
        trace = np.abs(np.vecdot(solved[:, :, PROBES:], white)).mean(axis=2)[..., None]
        return tuple(sizes), np.nan_to_num(
            squares * trace / np.sum(squares / tableau.scale**2, -1, keepdims=True)
        )

    def _sizes(self, theta: np.ndarray, shift: Any = 0.0) -> tuple[np.ndarray, np.ndarray]:
        b = (theta * self.scales.mean) @ self.outputs + shift
        w = theta * self.scales.sd
        return np.sqrt(np.vecdot(b, b)), np.sqrt(np.vecdot(w, w))

    def _relative(self, sizes: tuple, theta: np.ndarray) -> np.ndarray:
        return relative_error(sizes, self._sizes(theta, self.scales.shift[..., None]), self.scales.unit)
