"""Few variables and a convex loss: each fold's whole path is one call of a compiled loop.

At these sizes the other solvers' calls cost more than their arithmetic. This one vouches only for cells that
are plainly within the tolerance, and leaves the rest to them.
"""

from itertools import islice, product

import numpy as np

from jaxreg.rows.blocks import padded_width, short_blocks
from jaxreg.rows.lanes import in_lanes
from jaxreg.solvers import squares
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
    linear = problem.model.name == "linear"
    targets, k = (problem.k, 1) if linear else (1, problem.k)
    columns, grams = squares.described(problem, by_gram=linear)
    m, d = int(np.count_nonzero(problem.train, axis=1).max()), padded_width(rows.width)
    price = np.sqrt(d) if linear else (k + 1) * d / 12 + (k * d) ** 2 / (8 * m)  # of a Hessian, in passes
    grid = Grid.of(problem.lams[0], price)

    def cost(fold: int, target: int) -> GramCost | RowCost:
        if linear:
            return GramCost.of(grams[fold], target)
        count, layout = problem.train[fold], short_blocks(m, d, k)
        blocks = rows.packed(np.flatnonzero(count), (problem.y, problem.weights * count), layout)
        return RowCost(blocks, RowLoss(problem.model.loss, problem.outputs), shape.is_rough)

    def one(pair: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        track = Track.of(problem, *pair, columns[pair[0]], shape.start[:k])
        return walk(cost(*pair), track, grid, shape.shift_free)

    found, pieces = in_lanes(one, list(product(range(F), range(targets))), rows.placement, np.inf), []
    for f in range(F):
        paths, errors = zip(*islice(found, targets), strict=True)
        error = np.max(errors, axis=0)
        at = np.flatnonzero(error < np.inf)
        theta = np.stack(paths, axis=1).reshape(L, problem.k, d)[at, :, : rows.width]
        squared = grams[F + f].squared_error(theta, problem) if linear else None
        answers = stored(theta), error[at], np.ones(len(at), bool), columns[f].spread
        pieces.append(Piece(f, at, rows, None, *answers, squared_error=squared))
        problem.advance(L)
    return pieces
