"""How many λ to take on in one round, and how many of them may share a Hessian."""

from dataclasses import dataclass

import numpy as np

from jaxreg.solvers.row_loss import Shape
from jaxreg.solvers.sparse.table import TILE_CELLS

LONGEST = 50  # cells of one track in a round
MANY = 100  # variables
CHEAP = 4e6  # operations that cost about as much as the bookkeeping of a round
WORKSPACE = 2**23  # values of z in one round
STONES = 48  # the most λ that are put in to bridge gaps in the grid
# Spans in log λ. A Hessian serves furthest where it is exact, and least where the weights crowd the rows.
EXACT_SPAN, SPAN, CROWDED_SPAN, ROUND_SPAN = 2.0, 0.7, 0.3, 4.7


@dataclass
class Pace:
    rows: int  # in a pass; 0 if the cost needs none
    outputs: int
    wide: bool
    exact: bool  # the Hessian is the same at every λ and every θ
    shape: Shape
    caution: int = 0  # halvings of the window, after rounds that stalled
    reach: float = 1.0  # stretches the span, after rounds that needed few steps

    def window(self, span: np.ndarray, tracks: int, p: int, tried: int) -> tuple[int, int]:
        """Groups for each track and cells in each, given each open cell's log λ below the first.

        The first `tried` cells have been in a round before.
        """
        if not self.shape.convex:  # each λ starts from the last, to stay with one local minimum
            return 1, 1
        if self.exact:
            # With many variables, a long window would stray far from its base.
            return 1, max(1, int(np.sum(span <= (EXACT_SPAN if p < MANY else SPAN))) >> self.caution)
        if tried and self.shape.is_rough:  # only a cell's own Hessian can finish it
            room = WORKSPACE // (tracks * max(p * p, self.rows * self.outputs))
            return max(1, min(tried, room) >> self.caution), 1
        hessians = tracks * p * p * (self.rows + 10 * p)
        limit = (CROWDED_SPAN if 8 * p > self.rows else SPAN) if self.wide else SPAN * self.reach
        cells = min(int(np.sum(span <= limit)), WORKSPACE // max(1, tracks * self.rows * self.outputs))
        if cells > TILE_CELLS and not self.wide and self.rows:
            cells -= cells % TILE_CELLS
        cells = 1 if hessians * len(span) < CHEAP else max(1, cells >> self.caution)
        groups = min(int(CHEAP // hessians), int(np.sum(span <= ROUND_SPAN)) // cells)
        return max(1, groups >> self.caution), cells

    def learn(self, steps: int, stalled: bool) -> None:
        self.caution = min(self.caution + 1, 5) if stalled else max(self.caution - 1, 0)
        self.reach = min(4, max(1, self.reach * (1.5 if steps < 4 else 1 if steps < 6 else 0.7)))

    def bridged(self, lams: np.ndarray, top: float) -> tuple[np.ndarray, np.ndarray]:
        """The grid, with stepping stones in its wide gaps below `top`, and which of its λ were given."""
        ratio = 1.5 if self.wide else 3
        stones = top / ratio ** np.arange(1.0, STONES + 1)
        apart = np.abs(np.log(stones[:, None] / lams)).min(axis=1) > np.log(ratio) / 2
        grid = np.sort(np.r_[lams, stones[apart & (stones > lams[-1])]])[::-1]
        return grid, np.isin(grid, lams)
