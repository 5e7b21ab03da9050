"""How to run a `Problem`: which folds share a call, the order of the λ, and the form of the Hessians.

None of it changes an answer. The bounds are from timings on two CPU cores.
"""

import numpy as np

from jaxreg.design.blocks import padded, padded_width
from jaxreg.design.threads import THREADS
from jaxreg.solvers import certificate
from jaxreg.solvers.iterative import planning
from jaxreg.solvers.iterative.costs import Form
from jaxreg.solvers.iterative.planning import Plan, Workload
from jaxreg.solvers.iterative.subproblem import has_root
from jaxreg.solvers.problem import Problem
from jaxreg.solvers.row_loss import probe

LARGEST_FORMED = 2048  # parameters in a cell of several outputs, whose Hessian is formed
MOST_OUTPUTS = 64  # beyond these, the k² entries of each row's L″ cost too much, however few the columns
FEW_VARIABLES = 384  # beyond these, a working set pays on wide data
FEW_FOR_NEWTON = 48
MANY_VARIABLES = 1280  # and beyond these, on any
COARSE_FROM = 4e7  # operations in a Hessian; from here float32 is tried first
SMALL_DATA, SMALL_GROUP = 3e5, 3  # under these entries of X, any number of folds runs in groups of this size
LARGE_GRAM = 64  # columns; beyond these, folds in step would lose more by waiting for each other's pivots
WINDOWS_FROM = 1e5  # entries of X; from here a pass for one λ waits for memory
POOLED_FROM = 10  # rows for each parameter; from here the folds' curvatures are much alike
CHEAP_PASS = 4e6  # operations; below this, further digits for a single fit cost next to nothing
FEW_ROWS = 64  # and up to here, those for a whole sweep
LONGEST_CALL = 2.0  # seconds, in which Ctrl-C and the progress bar must wait


def splits(problem: Problem) -> bool:
    """Whether to try splitting first. With few variables, Newton's method costs little more."""
    model, k = problem.model, 1 if problem.model.separates_targets else problem.k
    return not (model.is_smooth or model.is_elastic_net) and k * problem.rows.width > FEW_FOR_NEWTON


class Strategy:
    """Folds run in `groups`, and each target of squared loss by itself.

    A short group repeats its folds, so that all groups share one program.
    """

    def __init__(self, problem: Problem, by_gram: bool, last_resort: bool) -> None:
        self.problem, self.by_gram, self.last_resort = problem, by_gram, last_resort
        model, place, shape = problem.model, problem.rows.placement, probe(problem)
        self.has_regularizer = not model.is_elastic_net and problem.basis is None
        shape = shape._replace(convex=shape.convex and all(own.is_convex for own in model.penalty.functions))
        self.place, self.shape = place, shape
        self.targets, self.k = (problem.k, 1) if model.separates_targets else (1, problem.k)
        self.m = m = 0 if by_gram else int(np.count_nonzero(problem.train.any(axis=0)))
        self.d = d = padded_width(problem.rows.width)
        (F, L), k, resident = problem.lams.shape, self.k, place.is_plain and not place.streams

        self.proximal, built_in = not model.is_smooth, not model.penalty.functions
        few = FEW_VARIABLES if (k == 1 or self.has_regularizer) and 0 < 2 * m < d else MANY_VARIABLES
        self.screened = built_in and not (model.penalty.is_smooth or by_gram) and k * d > few
        is_large = k > (1 if k * d > LARGEST_FORMED else MOST_OUTPUTS)
        self.factored = is_large and not (self.proximal or self.has_regularizer)
        self.splits, self.root_rows = splits(problem) and shape.convex and not last_resort, 0
        if m and has_root(model) and shape.convex:
            self.root_rows = padded(int(np.count_nonzero(problem.train, axis=1).max()))
        self.pooled = m >= POOLED_FROM * k * d and shape.convex and not shape.is_rough

        # Folds that share a call share its working set, and only tall ones select much the same columns.
        alone = (by_gram and k * d > LARGE_GRAM and resident) or (self.screened and m < 2 * d)
        alone |= 0 < self.root_rows < d and resident
        size = 1 if alone else -(-F // THREADS) if resident else F
        size = SMALL_GROUP if size > 1 and resident and m * d < SMALL_DATA else size
        self.groups = [np.resize(folds, size) for folds in np.array_split(np.arange(F), -(-F // size))]

        self.schedule = planning.one_by_one(problem.lams[0], self.proximal)
        steady = shape.convex and not (self.proximal or shape.is_rough or last_resort)
        if steady and L > 2 and k <= 16 and (not resident or m * d >= WINDOWS_FROM):
            together = planning.in_windows(problem.lams[0], self.pooled)
            self.schedule = together if 2 * len(together.windows) <= L else self.schedule
        if self.splits and has_root(model) and not shape.is_rough and L > 2:
            self.schedule = planning.in_runs(
                problem.lams[0], 0 < self.root_rows < d and L > 40 and model.family.is_quadratic
            )

    def form(self, size: int) -> Form:
        """The first to try, for `size` columns."""
        model, rows = self.problem.model, self.root_rows * (self.root_rows < size)
        if self.splits:
            return Form(
                np.dtype(np.float32), False, rows, True, model.family.is_quadratic and has_root(model)
            )
        if rows:
            return Form(self.place.dtype, False, rows)
        is_large = self.m * (self.k * size) ** 2 > COARSE_FROM and self.shape.convex and not self.factored
        is_hard = self.last_resort and self.problem.basis is not None
        return Form(np.dtype(np.float32) if is_large and not is_hard else self.place.dtype, self.factored)

    def plan(self, folds: np.ndarray, size: int) -> Plan:
        problem, aim = self.problem, self.problem.tol / certificate.MARGIN
        if 0 < self.m <= FEW_ROWS or (problem.lams.size == 1 and self.m * self.k * size < CHEAP_PASS):
            aim = max(aim / 300, min(aim, 100 * self.place.eps))
        work = Workload(self.m, size, self.k, self.form(size), self.pooled)
        seconds = LONGEST_CALL * (1 if self.place.on_host else 100)
        lams = problem.lams[folds].astype(self.place.dtype)
        chances = planning.LAST_CHANCES if self.last_resort else 1
        return planning.make_plan(lams, self.schedule, work, aim, problem.tol, chances, seconds)
