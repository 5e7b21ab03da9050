"""Whether a problem has a minimizer, by a linear program over the directions that the penalty leaves free."""

import numpy as np
from scipy.linalg import null_space
from scipy.optimize import linprog

from experiments.stress.exact import LOG_LINKS
from experiments.stress.problems import Problem


def has_minimizer(problem: Problem) -> bool:
    """Whether no free direction lowers the loss for ever."""
    if problem.model in ("linear", "huber", "gamma"):
        return True
    columns, reach = _free_directions(problem)
    y = problem.y[problem.weights > 0]
    A, reach = np.c_[np.full(len(y), problem.options["intercept"]), columns], np.r_[[(-1, 1)], reach]
    level = None
    if problem.model in LOG_LINKS:
        level, gains = A[y > 0], -A[y == 0]
    elif problem.model == "binomial":
        level, gains = A[y % 1 > 0], np.r_[A[y == 1], -A[y == 0]]
    else:
        unit = np.eye(3) if problem.model == "softmax" else np.array([[0], [1]])
        gains = np.array(
            [np.kron(unit[int(c)] - rival, a) for a, c in zip(A, y, strict=True) for rival in unit]
        )
        reach = np.tile(reach, (unit.shape[1], 1))
    if len(gains) == 0:
        return True
    zeros = None if level is None else np.zeros(len(level))
    best = linprog(-gains.sum(axis=0), -gains, np.zeros(len(gains)), level, zeros, bounds=reach)
    return best.fun > -1e-6


def _free_directions(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """What each adds to z, as a column; and its range, which ends at 0 on a side that has a bound."""
    used, options, regularizer = problem.weights > 0, problem.options, problem.regularizer
    base, X = problem.base[used], problem.X[used]
    n = X.shape[1]
    if regularizer:
        rows = np.vstack([np.empty((0, n)), *(term.rows for term in regularizer.terms if term.weight > 0)])
    else:
        rows = np.diag(options["penalty"])
    unseen = options["standardize"] & (np.ptp(base, axis=0) == 0)
    alone = ~rows.any(axis=0) | (problem.lam == 0) | unseen
    limits = regularizer.limits if regularizer else np.outer([-np.inf, np.inf], np.ones(n))
    reach = np.where(np.isinf(limits), np.sign(limits), 0).T[alone]
    if alone.all() or not regularizer:
        return base[:, alone], reach
    # A penalty on differences leaves some mixtures of columns free. None is drawn with bounds.
    mixtures, X = null_space(rows[:, ~alone]), X[:, ~alone]
    if options["standardize"]:
        s = problem.weights[used]
        X = X / np.sqrt(s @ (X - s @ X / s.sum()) ** 2)
    X = X - X[0] * options["intercept"]
    sizes = (np.abs(X) @ np.abs(mixtures)).max(axis=0)
    mixed = X @ mixtures / np.where(sizes > 0, sizes, 1)
    return np.c_[base[:, alone], mixed], np.r_[reach, np.tile([-1, 1], (len(sizes), 1))]
