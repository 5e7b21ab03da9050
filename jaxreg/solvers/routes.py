"""Choose the solver from the problem, and fall back to a slower, surer one where an answer falls short."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from jaxreg.design.threads import THREADS, in_threads
from jaxreg.penalties import l2
from jaxreg.solvers import existence, kernel, squares
from jaxreg.solvers.columns import measure
from jaxreg.solvers.conditioning import recondition
from jaxreg.solvers.iterative import driver
from jaxreg.solvers.iterative.strategy import splits
from jaxreg.solvers.problem import Piece, Problem

CHEAP_QR = 2e7  # m d²; up to here, least squares is taken to all the digits that it can have
ALL_DIGITS = 1e-11
GRAM_UP_TO = 1000  # columns; beyond this, a lasso would never use most of its Gram matrix
NEARLY_SQUARE = 1.3  # columns for each row, up to which a single solve gains nothing from the kernel


def solve(problem: Problem) -> Iterator[Piece]:
    """Answers for the problem's cells. A cell may come twice; the one with the smaller error stands."""
    model, n = problem.model, problem.rows.width - 1
    positive = problem.lams.shape[1] if model.is_ridge else np.count_nonzero(problem.lams[0])
    if positive:
        yield from (_ridge if model.is_ridge else _other)(replace(problem, lams=problem.lams[:, :positive]))
    if positive < problem.lams.shape[1]:  # at λ = 0 every penalty is the same
        weights = model.penalty.per_feature(n) if model.penalty.is_elementwise else 1.0
        model = replace(model, penalty=l2(np.where(model.penalty.held(n), np.inf, weights)))
        rest = replace(problem, model=model, lams=problem.lams[:, positive:])
        for piece in (_ridge if model.is_ridge else _other)(rest):
            yield replace(piece, at=piece.at + positive)


def _other(problem: Problem) -> Iterator[Piece]:
    """Where a Gram matrix is not exact enough, or splitting is too slow, Newton's method takes the rows."""
    by_gram = problem.model.family.is_quadratic and problem.rows.width <= GRAM_UP_TO and not is_wide(problem)
    if not (by_gram or splits(problem)):
        yield from (existence.examine(problem, piece) for piece in driver.solve(problem, last_resort=True))
        return
    for piece in driver.solve(problem, by_gram=by_gram):
        yield piece
        if len(at := np.flatnonzero(~(piece.error <= problem.tol))):
            rest = problem.part(piece.fold, at).quiet
            (again,) = driver.solve(rest, last_resort=True)
            yield replace(existence.examine(rest, again), fold=piece.fold, at=at)


def _ridge(problem: Problem) -> Iterator[Piece]:
    error = np.full(problem.lams.shape, np.inf)
    for piece in _first_attempt(problem):
        error[piece.fold, piece.at] = piece.error
        yield piece

    m, d = len(problem.y), problem.rows.width
    enough = problem.tol
    if (
        problem.model.family.is_quadratic
        and m * d * d < CHEAP_QR
        and (problem.rows.on_host or not is_wide(problem))  # a wide QR would bring X to the host
        and problem.rows.placement.dtype == np.float64
    ):
        enough = min(enough, ALL_DIGITS)
    retries = [
        (fold, at)
        for fold, lams in enumerate(problem.lams)
        for kind in (lams > 0, lams == 0)
        if len(at := np.flatnonzero(kind & ~(error[fold] <= enough)))
    ]
    for pieces in in_threads(
        lambda job: _retry(problem, *job), retries, problem.rows.placement, 100 * m * d * d
    ):
        yield from pieces


def is_wide(problem: Problem) -> bool:
    return problem.rows.width >= int(np.count_nonzero(problem.weights)) > 1


def _first_attempt(problem: Problem) -> Iterable[Piece]:
    if not is_wide(problem):
        return _direct(problem, last_resort=False)
    if problem.model.penalty.functions:  # the kernel needs a diagonal penalty, so all is left to `_retry`
        problem.advance(problem.lams.size)
        return []
    if _one_factor(problem) and problem.rows.width < NEARLY_SQUARE * np.count_nonzero(problem.weights):
        pieces = list(_direct(problem.quiet, last_resort=False))
        if sum(piece.error[0] <= problem.tol for piece in pieces) == len(problem.lams):
            problem.advance(len(pieces))
            return pieces
    return _wide(problem)


def _one_factor(problem: Problem) -> bool:
    """Whether this is least squares that one Cholesky factor serves, at a tenth of the cost of a spectrum."""
    lone = problem.lams.shape[1] == 1 and problem.lams.all()
    return bool(lone) and problem.model.family.is_quadratic and not problem.leverages


def _direct(problem: Problem, last_resort: bool, orthogonal: bool = False) -> Iterable[Piece]:
    if problem.model.family.is_quadratic:
        return squares.solve(problem, orthogonal)
    return driver.solve(problem, last_resort=last_resort)


def _wide(problem: Problem) -> Iterator[Piece]:
    spreads = measure(problem.rows, problem.weights, problem.train)
    spectral = problem.model.family.is_quadratic and not _one_factor(problem)

    def one(job: tuple[int, kernel.Kernel]) -> list[Piece]:
        fold, shared = job
        reduced = kernel.reduce(problem.part(fold), shared, orthogonal=spectral)
        pieces = _direct(reduced.problem, False, reduced.orthogonal)
        return [
            replace(piece, fold=fold, error=reduced.error(piece), spread=spreads[fold]) for piece in pieces
        ]

    work = 10 * len(problem.y) ** 3 * (len(spreads) >= THREADS)
    for pieces in in_threads(one, enumerate(kernel.kernels(problem, spreads)), problem.rows.placement, work):
        yield from pieces


def _retry(problem: Problem, fold: int, at: np.ndarray) -> list[Piece]:
    better = recondition(problem.part(fold, at).quiet)
    pieces = (existence.examine(better, piece) for piece in _direct(better, last_resort=True))
    doubt = np.broadcast_to(better.basis and better.basis.doubt, len(at))
    return [replace(p, fold=fold, at=at[p.at], spread=None, error=p.error + doubt[p.at]) for p in pieces]
