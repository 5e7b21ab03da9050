"""Any smooth loss with an L2 penalty: follow the path down λ, with all folds in lockstep.

A few λ, the nodes, are solved by descent from a prediction. The rest are interpolated between them, and
usually need only the one pass that measures their error.
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np

from jaxreg.rows.blocks import padded
from jaxreg.rows.lanes import in_lanes
from jaxreg.solvers import continuation
from jaxreg.solvers.accuracy import relative_error, sizes
from jaxreg.solvers.columns import describe, measure
from jaxreg.solvers.descent import Outcome, Setting, descend
from jaxreg.solvers.guides import Guide, Guides
from jaxreg.solvers.problem import Piece, Problem, stored
from jaxreg.solvers.row_loss import probe

PROBES = 32
MARGIN = 5  # a cell is done at tol / MARGIN, which allows for the guide's inexactness
PATIENCE = 12  # passes before a guide is renewed
SHARED_ROUNDS, ROUNDS = 3, 100  # guides for several λ together, and then for one alone
EXTRAPOLATION, INTERPOLATION = 8, 16  # nodes in a prediction
CHEAP_PASS = 1e6  # operations; below this, further digits and idle cells cost next to nothing


class _Fill(NamedTuple):
    at: np.ndarray
    start: np.ndarray
    guide: Guide | None


def solve(problem: Problem, last_resort: bool) -> list[Piece]:
    """Unless this is the `last_resort`, a fold stops at its first failure, for a better basis to take over."""
    path = _Path(problem, last_resort)
    list(in_lanes(path.fill, path.walk(), problem.rows.placement, path.work * 10))
    every, theta = np.arange(problem.lams.shape[1]), path.theta[..., : path.rows.width]
    return [
        Piece(
            f,
            every,
            path.rows,
            problem.basis,
            stored(theta[f]),
            path.error[f],
            path.settled[f],
            columns.spread,
        )
        for f, columns in enumerate(path.columns)
    ]


class _Path:
    """The answers so far, as (F, L, ...) arrays, and the steps that extend them."""

    def __init__(self, problem: Problem, last_resort: bool) -> None:
        self.problem, self.last_resort, self.place = problem, last_resort, problem.rows.placement
        (folds, L), k, d = problem.lams.shape, problem.k, problem.rows.width
        spreads = measure(problem.rows, problem.weights, problem.train)
        columns = [describe(problem, f, spread, PROBES) for f, spread in enumerate(spreads)]
        scale = np.max([c.rms[1:] * c.live[1:] for c in columns], axis=0)
        scale[scale == 0] = 1
        self.rows, self.columns = problem.rows.scaled(scale), [c.scaled(scale) for c in columns]
        self.shape = probe(problem)

        used = np.flatnonzero(problem.train.any(axis=0))
        self.blocks = self.rows.blocks(used, (problem.y, (problem.weights * problem.train).T))
        self.guides = Guides(problem, self.rows, self.blocks, used, self.columns, self.shape)
        self.setting = Setting(
            *(_pad([getattr(c, name) for c in self.columns]) for name in ("ridge", "live", "gauge")),
            unit=np.array([c.unit[0] for c in self.columns]),
            shift=np.full(folds, problem.shift[0]),
        )
        self.noise = _pad([c.noise for c in self.columns])
        self.on_device = jax.tree.map(self.place.put, self.setting)
        self.work = 4 * len(used) * d * k * folds

        self.stretches = continuation.stretches(problem.lams[0])
        together = self.shape.convex and any(len(s.nodes) + len(s.between) > 2 for s in self.stretches)
        self.width = continuation.WIDTH if together else 1
        self.theta = np.zeros((folds, L, k, padded(d)))
        self.refined = np.zeros_like(
            self.theta
        )  # θ less its last step: unchecked, but better to predict from
        self.error, self.settled = np.full((folds, L), np.inf), np.zeros((folds, L), bool)
        self.failures = np.zeros(folds, int)
        self.nodes: list[int] = []
        self.guide: Guide | None = None

    @property
    def active(self) -> np.ndarray:
        return self.failures < (3 if self.last_resort else 1)

    def walk(self) -> Iterator[_Fill]:
        """Solve the nodes in order. Yield the λ between them once there are nodes on both sides."""
        waiting: list[tuple[np.ndarray, Guide | None]] = []
        for stretch in self.stretches:
            if not self.active.any():
                break
            guide = None
            for at in _split(stretch.nodes, self.width):
                guide = self._solve(at, self._predict(at, EXTRAPOLATION), None, is_node=True)
            yield from self._fills(waiting)
            waiting = [(stretch.between, guide if self.width > 1 else None)]
        yield from self._fills(waiting)

    def _fills(self, waiting: list[tuple[np.ndarray, Guide | None]]) -> Iterator[_Fill]:
        for between, guide in waiting:
            for at in _split(between, self.width):
                yield _Fill(at, self._predict(at, INTERPOLATION), guide)

    def fill(self, task: _Fill) -> None:
        self._solve(*task, is_node=False)

    def _predict(self, at: np.ndarray, order: int) -> np.ndarray:
        if not self.nodes:
            start = np.zeros_like(self.theta[:, at])
            start[..., 0] = self.shape.start
            return start
        lams, nodes = self.problem.lams[0], np.array(self.nodes)
        order, noise = order if self.shape.convex else 1, self.problem.tol / 100
        return continuation.predict(lams[nodes], self.refined[:, nodes], lams[at], order, noise)

    def _solve(self, at: np.ndarray, start: np.ndarray, guide: Guide | None, is_node: bool) -> Guide | None:
        """Solve these λ together, and then alone any that resist. Returns a guide that served them all."""
        if len(at) > 1 or guide is not None:
            guide = self._settle(at, start, guide, SHARED_ROUNDS, is_node)
        for i, position in enumerate(at):
            one = at[i : i + 1]
            if (self.active & ~self.settled[:, position]).any():
                tried = np.isfinite(self.theta[:, one]).all() and self.theta[:, one].any()
                guide = self._settle(
                    one, self.theta[:, one] if tried else start[:, [i]], None, ROUNDS, is_node
                )
                guide = guide if len(at) == 1 else None
            if is_node:
                failed = self.active & ~self.settled[:, position]
                self.failures = np.where(self.active, (self.failures + 1) * failed, self.failures)
                if self.problem.lams[0, position] > 0 and (self.settled[:, position] >= self.active).all():
                    self.nodes.append(position)
        self.problem.advance(len(at) * len(start))
        return guide

    def _settle(
        self, at: np.ndarray, theta: np.ndarray, guide: Guide | None, rounds: int, is_node: bool
    ) -> Guide:
        """Descend, renewing each fold's guide, until the cells are done and their guides still hold."""
        lams, middle, tol = self.problem.lams[:, at], len(at) // 2, self.problem.tol
        trusted, open_folds, repaired = guide is not None, self.active, 0
        if guide is None:
            theta, bend = self._finite_start(theta, middle)
            guide = self.guides.make(bend, lams[:, middle], open_folds, self.guide if is_node else None, True)
        for round_ in range(rounds):
            outcome = self._descend(theta, lams, guide, open_folds, PATIENCE + round_)
            moved, theta = (outcome.theta != theta).any(axis=(1, 2, 3)), outcome.theta
            rounding = self._rounding(outcome, guide)
            near = (outcome.error <= np.maximum(tol / MARGIN, 10 * rounding)) & np.isfinite(outcome.error)
            sound = holds = np.array([fold.inverse.sound for fold in guide.folds])
            if not (trusted and round_ == 0 and near[open_folds].all()):
                bend = self.guides.bend(theta[:, middle])
                holds = sound & guide.holds_at(bend) & (self.shape.convex | ~moved)
            cells = np.ix_(open_folds, at)
            self.theta[cells], self.refined[cells] = theta[open_folds], (theta - outcome.step)[open_folds]
            self.error[cells] = np.where(holds[:, None], outcome.error + rounding, np.inf)[open_folds]
            self.settled[cells] = (near & holds[:, None])[open_folds]

            for f, fold in enumerate(guide.folds):
                if fold.inverse.downhill is not None and near[f].all() and not self.shape.convex:
                    theta[f] += _nudge(theta[f], fold.inverse.downhill)  # off a saddle
                    moved[f] = True
            repaired = (repaired + 1) * ~sound
            hopeless = (repaired > (ROUNDS if self.last_resort else SHARED_ROUNDS)) | (~moved & (round_ > 0))
            open_folds = open_folds & ~self.settled[:, at].all(axis=1) & ~hopeless
            if (
                not open_folds.any()
                or round_ == rounds - 1
                or (trusted and round_ == 0 and near[open_folds].all())
            ):
                break
            guide = self.guides.make(bend, lams[:, middle], open_folds, guide, False)
        if is_node:
            self.guide = guide
        return guide

    def _finite_start(self, theta: np.ndarray, middle: int) -> tuple:
        """A prediction that overflows the loss gives way to the last node."""
        bend = self.guides.bend(theta[:, middle])
        if np.isfinite(bend.curvature).all():
            return theta, bend
        theta = self.refined[:, self.nodes[-1:] * theta.shape[1]] if self.nodes else np.zeros_like(theta)
        return theta, self.guides.bend(theta[:, middle])

    def _descend(
        self, theta: np.ndarray, lams: np.ndarray, guide: Guide, folds: np.ndarray, patience: int
    ) -> Outcome:
        count, put = lams.shape[1], self.place.put
        width = 1 if count == 1 and self.work > 50 * CHEAP_PASS else self.width
        repeat = np.minimum(np.arange(width), count - 1)  # idle copies, to reuse the compiled loop
        aim = self.problem.tol / MARGIN
        if self.work < CHEAP_PASS and len(self.theta[0]) == 1:
            aim = max(aim / 1000, 100 * self.place.eps)
        setting = (
            self.on_device
            if folds.all()
            else self.on_device._replace(live=put(self.setting.live * folds[:, None]))
        )
        loss, lams, start = self.guides.loss, put(lams[:, repeat]), put(theta[:, repeat])
        found = descend(
            loss, self.blocks, setting, guide.on_device, lams, start, put(aim), put(np.int32(patience))
        )
        return Outcome(*(np.array(part, np.float64)[:, :count] for part in found[:-1]), int(found.passes))

    def _rounding(self, outcome: Outcome, guide: Guide) -> np.ndarray:
        """(F, A): the error that rounding could hide, as δθ = H⁻¹ (δXᵀ s L′ + Xᵀ s L″ δz)."""
        gains = np.array([fold.gains for fold in guide.folds])[..., None]
        in_z = self.place.eps + np.linalg.norm(outcome.theta * self.noise[:, None, None], axis=(2, 3))
        hidden = gains[:, 0] * 4 * outcome.residual[:, None] + gains[:, 1] * in_z[:, None]
        readings = outcome.theta @ self.setting.gauge.swapaxes(1, 2)[:, None]
        readings[..., 0] += self.problem.shift[0]
        return relative_error((hidden[:, 0], hidden[:, 1]), sizes(readings, 2), self.setting.unit[:, None])


def _split(positions: np.ndarray, width: int) -> list[np.ndarray]:
    return [positions[i : i + width] for i in range(0, len(positions), width)]


def _pad(arrays: list[np.ndarray]) -> np.ndarray:
    """Stacked, with zeros for the columns that `Rows.blocks` adds."""
    stack = np.array(arrays, np.float64)
    out = np.zeros((*stack.shape[:-1], padded(stack.shape[-1])))
    out[..., : stack.shape[-1]] = stack
    return out


def _nudge(theta: np.ndarray, direction: np.ndarray) -> np.ndarray:
    unit = _pad([direction.reshape(theta.shape[1], -1)]) / np.linalg.norm(direction)
    return 1e-3 * max(1.0, float(np.linalg.norm(theta))) * unit
