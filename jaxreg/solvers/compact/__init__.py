"""Few variables and a convex loss: each fold's whole path is one call of a compiled loop.

At these sizes the other solvers' calls cost more than their arithmetic. This one vouches only for cells that
are plainly within the tolerance, and leaves the rest to them.
"""

from itertools import product

import numpy as np

from jaxreg.rows.blocks import padded_width, short_blocks
from jaxreg.rows.lanes import in_lanes
from jaxreg.solvers import squares
from jaxreg.solvers.columns import describe, measure
from jaxreg.solvers.compact.costs import GramCost, RowCost
from jaxreg.solvers.compact.track import Track
from jaxreg.solvers.compact.walk import Grid, walk
from jaxreg.solvers.problem import Piece, Problem, stored
from jaxreg.solvers.row_loss import RowLoss, probe


def suits(problem: Problem) -> bool:
    """Whether it is the fastest way. The bounds are from timings on both sides of each."""
    place, m, d, model = problem.rows.placement, len(problem.y), problem.rows.width, problem.model
    if not place.is_plain or place.streams or place.dtype != np.float64:
        return False
    p, sparse = d * problem.k, model.penalty.ratio > 0
    if model.name == "linear":
        return sparse and d <= (384 if d < m else 256)
    if problem.lams.shape[1] == 1:
        return p <= (384 if sparse else 192) and m * d <= 3e7
    if sparse:
        return p <= 384 and d <= 160 and m * d * d <= 8e7
    return p <= 160 and d <= 112 and m * d <= (1e6 if model.name == "huber" else 1.2e5)


def solve(problem: Problem) -> list[Piece]:
    """The λ must be positive. There are no pieces if the loss turns out not to suit."""
    (F, L), rows, shape = problem.lams.shape, problem.rows, probe(problem)
    if not shape.convex or (shape.is_rough and problem.k > 1):
        return []
    linear, width = problem.model.name == "linear", padded_width(rows.width)
    targets, k = (problem.k, 1) if linear else (1, problem.k)
    if linear:
        grams = squares.grams(problem, np.concatenate([problem.train, problem.test]))
        columns = [squares.columns_of(problem, f, grams[f], 1) for f in range(F)]
    else:
        spreads = measure(rows, problem.weights, problem.train)
        columns = [describe(problem, f, spread, 1) for f, spread in enumerate(spreads)]
    m = int(np.count_nonzero(problem.train, axis=1).max())
    grid = Grid.of(
        problem.lams[0], np.sqrt(width) if linear else (k + 1) * width / 12 + (k * width) ** 2 / (8 * m)
    )

    def cost(fold: int, target: int) -> GramCost | RowCost:
        if linear:
            return GramCost.of(grams[fold], target)
        count = problem.train[fold]
        blocks = rows.packed(np.flatnonzero(count), (problem.y, problem.weights * count), short_blocks(m))
        return RowCost(blocks, RowLoss(problem.model.loss, problem.outputs), shape.is_rough)

    def one(pair: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        track = Track.of(problem, *pair, columns[pair[0]], shape.start[:k])
        return walk(cost(*pair), track, grid, shape.shift_free)

    found = in_lanes(one, list(product(range(F), range(targets))), rows.placement, np.inf)
    pieces = []
    for f in range(F):
        paths, errors = zip(*(next(found) for _ in range(targets)), strict=True)
        theta = np.stack(paths, axis=1).reshape(L, problem.k, width)[..., : rows.width]
        error = np.max(errors, axis=0)
        at = np.flatnonzero(error < np.inf)
        squared = grams[F + f].squared_error(theta[at], problem) if linear else None
        answers = stored(theta[at]), error[at], np.ones(len(at), bool), columns[f].spread
        pieces.append(Piece(f, at, rows, None, *answers, squared_error=squared))
        problem.advance(L)
    return pieces
