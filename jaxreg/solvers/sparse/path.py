"""Follow some tracks down λ, a window of cells at a time, on a working set of variables."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from jaxreg.limits import require_memory
from jaxreg.solvers.problem import Problem
from jaxreg.solvers.row_loss import Shape
from jaxreg.solvers.sparse.costs import TILE_CELLS, GramCost, RowCost
from jaxreg.solvers.sparse.newton import Round, Rules, Scales

MARGIN = 6  # a cell is done at tol / MARGIN, which allows for a shared Hessian
ROUGH = 1e-2  # the error at which a cell is good enough to predict from
ROUNDS, FAILURES = 200, 3  # before a cell is given up, and of cells in a row before its track is
STONES = 48  # the most λ that are put in to bridge gaps in the grid
LIKELY = 0.9  # a zero joins the working set if its slope is predicted to reach this share of its threshold
FEW = 40  # variables; up to here a working set saves nothing
CHEAP = 4e6  # operations that cost about as much as the bookkeeping of a round
WORKSPACE = 2**23  # values of z in one round
FLATNESS = 1e-8  # Huber's loss can be flat at its minimum; this much curvature makes the step finite
SINGLE_FROM = 1e7  # operations in a Hessian; from here float32 is tried first


# Asks for the gradient over all variables, by yielding the cost whose last evaluation it wants it at.
Walk = Generator[GramCost | RowCost, np.ndarray, None]


def together(walks: list[Walk]) -> None:
    """Run the walks to their ends, serving their requests a batch at a time."""
    asking = {walk: cost for walk in walks if (cost := next(walk, None))}
    while costs := list(asking.values()):
        for walk, gradient in zip(list(asking), costs[0].whole_gradients(costs), strict=True):
            try:
                asking[walk] = walk.send(gradient)
            except StopIteration:
                del asking[walk]


@dataclass
class Tracks:
    """Paths that advance in lockstep. `rows` is the length of a pass, or 0 if the cost needs none."""

    problem: Problem
    folds: np.ndarray
    targets: np.ndarray
    scales: Scales
    shape: Shape
    cost: Callable[[np.ndarray, np.ndarray, np.ndarray], GramCost | RowCost]
    rows: int

    @cached_property
    def wide(self) -> bool:
        return 0 < self.rows < 2 * self.problem.rows.width


class Path:
    """Arrays are (tracks, cells, ...). Cell 0 is the fit with every penalized weight at zero."""

    def __init__(self, tracks: Tracks) -> None:
        self.tracks, self.problem, self.scales = tracks, tracks.problem, tracks.scales
        self.rng, self.caution, self.reach, self.single = np.random.default_rng(0), 0, 1.0, True

    def find_top(self) -> Walk:
        """Solve cell 0. Its slopes give `top`, each track's smallest λ with that answer."""
        tracks = self.tracks
        self._allocate(np.zeros((len(tracks.folds), 1)), np.ones(1, bool))
        start = tracks.shape.start - tracks.shape.shift_free * tracks.shape.start[-1]
        self.theta[:, 0, :: self.problem.rows.width] = start[: self._k]
        yield from self._finish(null=True)
        pull = np.abs(self.gradient[:, 0]) / self.scales.lasso
        self.top = np.where(self.scales.live & (self.scales.lasso > 0), pull, 0).max(axis=1)

    @property
    def _k(self) -> int:
        return self.scales.lasso.shape[1] // self.problem.rows.width

    def descend(self) -> Walk:
        """Leaves `answers`: θ, its error, and whether it is settled, at the problem's λ."""
        yield from self.find_top()
        null = self.theta[:, 0], self.gradient[:, 0], self.value[:, 0], self.known[:, 0]
        given = self.problem.lams[self.tracks.folds]
        factor = given[:, :1] / given[0, 0]
        grid, wanted = _bridged(given[0], np.nanmax(self.top / factor[:, 0]), 1.5 if self.tracks.wide else 3)
        self._allocate(np.c_[self.top, factor * grid], np.r_[False, wanted])
        self.lams[:, self.wanted] = given
        self.theta[:, 0], self.gradient[:, 0], self.value[:, 0], self.known[:, 0] = null
        self.open[:, 0] = False
        if self.problem.model.name != "custom":  # without that fit, no λ has a minimizer
            self.open &= self.known[:, :1] | (self.problem.model.name in ("linear", "huber"))
        yield from self._finish(null=False)
        kept = slice(1, None) if wanted.all() else self.wanted
        self.answers = self.theta[:, kept], self.error[:, kept], self.settled[:, kept]

    def _allocate(self, lams: np.ndarray, wanted: np.ndarray) -> None:
        self.lams, self.wanted = lams, wanted
        self.theta, self.gradient = (np.zeros((*lams.shape, self.scales.lasso.shape[1])) for _ in range(2))
        self.value, self.step, self.error = np.full((3, *lams.shape), np.inf)
        self.damping, self.drift, self.rounds = np.zeros((3, *lams.shape))
        self.known, self.settled = np.zeros((2, *lams.shape), bool)
        self.open = ~self.known

    def _finish(self, null: bool) -> Walk:
        failures = np.zeros(len(self.lams), int)
        while len(track := np.flatnonzero(self.open.any(axis=1))):
            cells = self._window(track)
            before, first = np.count_nonzero(self.open & self.wanted), (track, cells[:, 0, 0])
            yield from self._round(track.repeat(cells.shape[1]), cells.reshape(-1, cells.shape[2]), null)
            self.rounds[first] += 1
            stalled = self.open[first] & (self.rounds[first] > 1)
            self.caution = min(self.caution + 1, 5) if stalled.any() else max(self.caution - 1, 0)
            self.single &= not (self.rounds[first] > 2).any()
            self.open[first] &= self.rounds[first] < ROUNDS
            failures[track] = (failures[track] + ~self.open[first]) * ~self.settled[first]
            self.open[failures >= FAILURES] = False
            if not null:
                self.problem.advance(
                    (before - np.count_nonzero(self.open & self.wanted)) * self._k / self.problem.k
                )

    def _window(self, track: np.ndarray) -> np.ndarray:
        """(tracks, groups, cells): the next open cells. The last is repeated where a track has too few."""
        order = np.argsort(~self.open[track], axis=1, kind="stable")
        count = self.open[track].sum(axis=1, keepdims=True)
        order = np.take_along_axis(order, np.minimum(np.arange(min(count.max(), 50)), count - 1), axis=1)
        lams = np.minimum(self.lams[track[:, None], order], self.top[track, None] if self.lams[0, -1] else 0)
        span = np.nan_to_num(np.log(lams[:, :1] / lams)).max(axis=0)
        p, rows = (
            min(self.scales.lasso.shape[1], FEW + np.count_nonzero(self.theta[track[0], order[0, 0] - 1])),
            self.tracks.rows,
        )
        hessian = len(track) * p * p * (rows + 10 * p)
        exact = not rows and not self.scales.ridge.any()
        crowded = self.tracks.wide and 8 * p > rows
        shared = int(
            np.sum(
                span <= (2.0 if exact else 0.3 if crowded else 0.7 * (1 if self.tracks.wide else self.reach))
            )
        )
        shared = min(shared, max(1, WORKSPACE // (len(track) * max(1, rows) * self._k)))
        shared -= shared % TILE_CELLS * (shared > TILE_CELLS and rows > 2000)
        if not exact and hessian * len(span) < CHEAP:
            shared = 1
        shared = max(1, shared >> self.caution) if self.tracks.shape.convex else 1
        groups = int(min(CHEAP // hessian, np.sum(span <= 4.7) // shared)) >> self.caution
        groups = max(1, groups * self.tracks.shape.convex)
        return order[:, : groups * shared].reshape(len(track), groups, shared)

    def _predict(self, track: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray, tuple]:
        """θ and the gradient on the line through the last two known cells, or as a cell last had them."""
        latest = np.maximum.accumulate(self.known * np.arange(self.known.shape[1]), axis=1)
        near = np.where(np.isfinite(self.value[track, cells]), cells, latest[track, cells])
        far = latest[track, np.maximum(near - 1, 0)]
        lams = np.minimum(self.lams, self.lams[:, :1])

        def line(values: np.ndarray, t: np.ndarray, at: np.ndarray, near: np.ndarray, far: np.ndarray) -> Any:
            reach = (t[track, at] - t[track, near]) / (t[track, near] - t[track, far])
            reach = np.where((abs(reach) < 100) & self.tracks.shape.convex, reach, 0)
            return values[track, near] + reach[..., None] * (values[track, near] - values[track, far])

        def miss(t: np.ndarray) -> float:
            back = latest[track, np.maximum(near[:, :1] - 4, 0)]
            off = line(self.theta, t, back, near[:, :1], far[:, :1]) - self.theta[track, back]
            return float(np.sum((off * self.scales.rms[track]) ** 2))

        # The weights are linear in λ near an unpenalized fit, and in log λ near separation.
        t = lams if self.problem.model.name == "linear" else min(lams, np.sqrt(lams), np.log(lams), key=miss)
        theta = line(self.theta, t, cells, near, far)
        theta *= (theta * self.theta[track, near] > 0) | (self.scales.lasso[track] == 0) & (
            self.theta[track, near] != 0
        )
        return theta, line(self.gradient, lams, cells, near, far), (track, near)

    def _working_set(self, theta: np.ndarray, urge: np.ndarray, free: np.ndarray) -> np.ndarray:
        """The variables in use and the likeliest to join them. Those that the groups' Hessians share lead."""
        used = (theta != 0).any(axis=(0, 1)) | free
        urge = np.where(used, np.inf, np.nan_to_num(urge))
        spare = self.tracks.wide * min(len(urge) // 50, self.tracks.rows // 5)  # cheaper than a second pass
        count = np.clip(np.sum(urge > LIKELY), used.sum() + spare, 3 * used.sum() // 2 + FEW + spare)
        count = len(urge) if len(urge) <= FEW + 1.2 * count else count
        chosen = np.argpartition(-urge, count - 1)[:count]
        return chosen[np.argsort(-(theta[:, theta.shape[1] // 2, chosen] != 0).sum(axis=0), kind="stable")]

    def _round(self, track: np.ndarray, cells: np.ndarray, null: bool) -> Walk:
        """Improve the `cells` (G, A) on one working set, and then check them against every variable."""
        here, tol, d = (track[:, None], cells), self.problem.tol, self.problem.rows.width
        theta, gradient, near = self._predict(*here)
        lams, live, rms = self.lams[here], self.scales.live[here[0]], self.scales.rms[here[0]]
        bound = lams[..., None] * self.scales.lasso[here[0]]
        free = (self.scales.live & (self.scales.lasso == 0)).any(axis=0)
        free[::d] = True
        urge = ((np.abs(gradient) + self.drift[here][..., None] * rms) / bound * live).max(axis=(0, 1))
        variables = np.flatnonzero(free) if null else self._working_set(theta, urge, free)
        p = len(variables)
        require_memory(32 * len(track) * p**2, f"the curvature of {p:,} weights", "Use a larger lam.")

        cost = self.tracks.cost(self.tracks.folds[track], self.tracks.targets[track], variables)
        rules = self._rules(len(track) * p * p * (self.tracks.rows + p), self.rounds[here].any())
        enough = np.where(self.wanted[cells], tol / MARGIN, max(ROUGH / 10, tol / MARGIN))
        # A cell that was near enough, but is still open, needs more digits to tell which variables are zero.
        aim = np.full(lams.shape, rules.eps**0.75) if null else np.minimum(enough, self.step[here] / 100)
        newton = Round(cost, self.scales.of(track, variables), variables // d, lams, rules)
        safe = self.theta[near[0][..., None], near[1][..., None], variables], self.value[near]
        found = newton.run(theta[..., variables], safe, self.damping[here].max(axis=1, keepdims=True), aim)
        self.reach = np.clip(self.reach * (1.5 if found.steps < 4 else 1 if found.steps < 6 else 0.7), 1, 4)

        gradient = yield cost
        outside = (np.abs(gradient) + found.drift[..., None] * rms > bound) & live
        outside[..., variables] = False
        error = np.where(null | ~outside.any(axis=-1), found.step + found.rounding, np.inf)
        floor = 3 * found.rounding * (rules.dtype == np.float64 or found.rounding < tol)
        settled = np.isfinite(error) & (found.step <= np.maximum(enough, floor))
        self.theta[here] = 0
        self.theta[here[0][..., None], cells[..., None], variables] = found.theta
        self.gradient[here], self.value[here], self.damping[here] = gradient, found.value, found.damping
        self.drift[here], self.step[here], self.error[here] = found.drift, found.step, error
        self.known[here], self.settled[here] = settled | (found.step < ROUGH), settled
        self.open[here] = ~settled

    def _rules(self, work: float, again: bool) -> Rules:
        """For a round whose Hessians take `work` operations."""
        convex, huber = self.tracks.shape.convex, self.problem.model.name == "huber"
        return Rules(
            eps=self.problem.rows.placement.eps,
            dtype=np.float32 if self.single and self.tracks.rows and work > SINGLE_FROM else np.float64,
            convex=convex,
            flatness=FLATNESS * huber,
            short=0.2 if huber else 1e-3,
            cheap=work < CHEAP and self.problem.model.name != "linear",
            trusting=convex and not (huber or again),
            rng=self.rng,
        )


def _bridged(lams: np.ndarray, top: float, ratio: float) -> tuple[np.ndarray, np.ndarray]:
    """The grid, with stepping stones wherever it falls by more than `ratio` below `top`, and which were given."""
    stones = top / ratio ** np.arange(1.0, STONES + 1)
    apart = np.abs(np.log(stones[:, None] / lams)).min(axis=1) > np.log(ratio) / 2
    grid = np.sort(np.r_[lams, stones[apart & (stones > lams[-1])]])[::-1]
    return grid, np.isin(grid, lams)
