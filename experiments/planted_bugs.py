"""Gradients for the gradient study: wrong ones, with what a check should say, and right ones.

Each takes `(f, w, b, X, y, lam)`, where f is the model's prediction as a function of z, and computes in the
precision of its arguments.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Array = np.ndarray
Gradient = Callable[..., tuple[Any, Any]]


def identity(z: Array) -> Array:
    return z


def sigmoid(z: Array) -> Array:
    return 1 / (1 + np.exp(-z))


def gradient(
    data: Callable[[int], float] = lambda m: 1,
    penalty: Callable[[Array, int], Any] = lambda w, m: w,
    intercept: float = 0,
    residual: Callable[..., Array] = lambda f, z, y: f(z) - y,
    finish: Gradient = lambda dw, db, m: (dw, db),
) -> Gradient:
    """The lecture's gradient, with any of its parts replaced."""

    def planted(f: Any, w: Array, b: Array, X: Array, y: Array, lam: float) -> tuple[Any, Any]:
        m = len(y)
        r = data(m) * residual(f, X @ w + b, y)
        return finish((X.T @ r + lam * penalty(w, m)) / m, (r.sum() + intercept * lam * b) / m, m)

    return planted


def times(values: Array, j: int, factor: float) -> Array:
    return np.where(np.arange(len(values)) == j, factor * values, values)


class Bug(NamedTuple):
    """`findings` maps each kind to expect to its factor (a function of m) or its places, or to None."""

    gradient: Gradient
    findings: dict[str, Any]


BUGS = {
    "no 1/m on the data term (slip)": Bug(gradient(data=lambda m: m), {"data_scale": lambda m: m}),
    "data term doubled": Bug(gradient(data=lambda m: 2), {"data_scale": lambda m: 2}),
    "y − f for f − y": Bug(gradient(data=lambda m: -1), {"data_scale": lambda m: -1}),
    "m − 1 for m": Bug(gradient(data=lambda m: m / (m - 1)), {"data_scale": lambda m: m / (m - 1)}),
    "penalty missing": Bug(gradient(penalty=lambda w, m: 0 * w), {"penalty_scale": lambda m: 0}),
    "penalty doubled": Bug(gradient(penalty=lambda w, m: 2 * w), {"penalty_scale": lambda m: 2}),
    "penalty under the minus (slip)": Bug(gradient(penalty=lambda w, m: -w), {"penalty_scale": lambda m: -1}),
    "no 1/m on the penalty": Bug(gradient(penalty=lambda w, m: m * w), {"penalty_scale": lambda m: m}),
    "weights not squared (slip)": Bug(gradient(penalty=lambda w, m: np.ones_like(w)), {"penalty_form": None}),
    "sign(w) for w": Bug(gradient(penalty=lambda w, m: np.sign(w)), {"penalty_form": None}),
    "w[n] in every penalty": Bug(gradient(penalty=lambda w, m: w[-1]), {"penalty_form": None}),
    "intercept penalized": Bug(gradient(intercept=1), {"intercept_penalized": ["b"]}),
    "first weight not penalized": Bug(
        gradient(penalty=lambda w, m: times(w, 0, 0)), {"coordinate": ["w[0]"]}
    ),
    "one entry 1% off": Bug(
        gradient(finish=lambda dw, db, m: (times(dw, 3, 1.01), db)), {"coordinate": ["w[3]"]}
    ),
    "two entries swapped": Bug(
        gradient(finish=lambda dw, db, m: (dw[[0, 2, 1, *range(3, len(dw))]], db)),
        {"coordinate": ["w[1]", "w[2]"]},
    ),
    "sum for mean in db": Bug(gradient(finish=lambda dw, db, m: (dw, m * db)), {"coordinate": ["b"]}),
    "(1 − y₁) in every row (slip)": Bug(
        gradient(residual=lambda f, z, y: (1 - y[0]) * f(z) - y * (1 - f(z))), {"unexplained": None}
    ),
    "last row left out": Bug(
        gradient(residual=lambda f, z, y: times(f(z) - y, len(y) - 1, 0)), {"unexplained": None}
    ),
    "penalty doubled, intercept penalized": Bug(
        gradient(penalty=lambda w, m: 2 * w, intercept=2),
        {"penalty_scale": lambda m: 2, "intercept_penalized": ["b"]},
    ),
    "no 1/m on the data term, penalty missing": Bug(
        gradient(data=lambda m: m, penalty=lambda w, m: 0 * w),
        {"data_scale": lambda m: m, "penalty_scale": lambda m: 0},
    ),
}

# Errors of a given relative size, to hold a report to the sensitivity that it states.
GRADED: list[Callable[[float], Gradient]] = [
    lambda size: gradient(data=lambda m: 1 + size),
    lambda size: gradient(penalty=lambda w, m: (1 + size) * w),
    lambda size: gradient(finish=lambda dw, db, m: (times(dw, 1, 1 + size), db)),
    lambda size: gradient(finish=lambda dw, db, m: (dw, (1 + size) * db)),
]


def looped(f: Any, w: Array, b: Array, X: Array, y: Array, lam: float) -> tuple[Any, Any]:
    dw, db, r = lam * w / len(y), 0 * b, f(X @ w + b) - y
    for x, error in zip(X, r / len(y), strict=True):
        dw, db = dw + error * x, db + error
    return dw, db


def expanded(f: Any, w: Array, b: Array, X: Array, y: Array, lam: float) -> tuple[Any, Any]:
    """Xᵀf − Xᵀy, through XᵀX for the linear model: a difference of large sums."""
    m, prediction = len(y), f(X @ w + b)
    first = (X.T @ X) @ w + X.sum(axis=0) * b if f is identity else X.T @ prediction
    return first / m - X.T @ y / m + lam / m * w, prediction.mean() - y.mean()


def penalize_then_undo(f: Any, w: Array, b: Array, X: Array, y: Array, lam: float) -> tuple[Any, Any]:
    dw, db = gradient(intercept=1)(f, w, b, X, y, lam)
    return dw, db - lam * b / len(y)


def chain_rule(f: Any, w: Array, b: Array, X: Array, y: Array, lam: float) -> tuple[Any, Any]:
    """∂L/∂f times ∂f/∂z, uncancelled, which loses digits and then overflows as the sigmoid saturates."""

    def residual(f: Any, z: Array, y: Array) -> Array:
        if f is identity:
            return 2 * (y - z) * -0.5
        return ((1 - y) / (1 - f(z)) - y / f(z)) * np.exp(-z) / (1 + np.exp(-z)) ** 2

    return gradient(residual=residual)(f, w, b, X, y, lam)


def float32_inside(f: Any, w: Array, b: Array, X: Array, y: Array, lam: float) -> tuple[Any, Any]:
    """Residuals in float32, and the rest in the precision given."""
    return gradient(residual=lambda f, z, y: np.float32(f(z) - y))(f, w, b, X, y, lam)


RIGHT: dict[str, Gradient] = {
    "vectorized": gradient(),
    "looped": looped,
    "expanded": expanded,
    "penalize b, then undo": penalize_then_undo,
    "chain rule": chain_rule,
    "float32 inside": float32_inside,
}
