"""Penalty terms that are often written in place of the right one."""

from collections.abc import Iterator

import numpy as np

from jaxreg.checking.problem import Problem
from jaxreg.formulas import group_lasso_cost, group_lasso_gradient
from jaxreg.terms import GroupLasso

MOST_INDICES = 64  # up to this many features, each is tried as the one index used for all


def wrong_forms(problem: Problem, points: np.ndarray, of_cost: bool) -> Iterator[tuple[str, np.ndarray]]:
    """Pairs of a description and the term at each point, (points, entries), up to a factor."""
    if problem.model is None:
        return
    penalty, w = problem.model.penalty, problem.as_matrix(points)[:, :-1]
    n = w.shape[1]
    p = np.asarray(penalty.per_feature(n))[:, None] if penalty.is_elementwise else np.ones((n, 1))

    def padded(term: np.ndarray) -> np.ndarray:
        return np.pad(np.broadcast_to(term, w.shape), [(0, 0), (0, 1), (0, 0)]).reshape(points.shape)

    for group in (term.numbers(n) for term in penalty.of_kind(GroupLasso)):
        for words, labels in {
            "leaves out the groups' weights": group,
            "takes all of w as one group": 0 * group,
        }.items():
            formula = group_lasso_cost if of_cost else group_lasso_gradient
            found = np.array([formula(point, labels, np.ones(labels.max() + 1)) for point in w])
            yield words, found[:, None] if of_cost else padded(found)
    if of_cost:
        for words, term in {"Σ w_j, not squared": w, "Σ |w_j|": np.abs(w), "Σ w_j²": w**2}.items():
            yield f"follows {words}", np.sum(p * term, axis=(1, 2))[:, None]
        yield "follows (Σ w_j)²", np.sum(p * w, axis=(1, 2))[:, None] ** 2
        yield "follows ‖w‖, not squared", np.sqrt(np.sum(p * w**2, axis=(1, 2)))[:, None]
        return

    yield "is a constant, as if the weights were not squared", padded(p)
    yield "follows sign(w), as for L1", padded(p * np.sign(w))
    yield "follows w, as for L2", padded(p * w)
    yield "follows |w|", padded(p * np.abs(w))
    yield "follows w², as in the cost", padded(p * w**2)
    if not penalty.is_elastic_net:
        return
    r = penalty.ratio
    right = r * np.sign(w) + (1 - r) * w
    yield "ignores the penalty weights", padded(right)
    yield "swaps the shares of L1 and L2", padded(p * ((1 - r) * np.sign(w) + r * w))
    yield "uses Σ w for every w[j]", padded(p * right.sum(axis=1, keepdims=True))
    yield "uses w[j − 1] for w[j]", padded(p * np.roll(right, 1, axis=1))
    yield "uses w[j + 1] for w[j]", padded(p * np.roll(right, -1, axis=1))
    for j in range(n) if n <= MOST_INDICES else (0, n - 1):
        yield f"uses w[{j}] for every w[j]", padded(p * right[:, j : j + 1])


def intercept_cost(problem: Problem, points: np.ndarray) -> np.ndarray:
    """What a model's cost would gain, per unit of λ, if b were penalized like a weight: (points, 1)."""
    assert problem.model is not None
    penalty, b = problem.model.penalty, points[:, problem.intercepts]
    r = penalty.ratio if penalty.is_elastic_net else float(not penalty.is_smooth)
    return np.sum(r * np.abs(b) + (1 - r) / 2 * b**2, axis=1, keepdims=True) / problem.m
