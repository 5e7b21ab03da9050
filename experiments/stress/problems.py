"""Random small problems of every awkward kind."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from experiments.stress.exact import LOG_LINKS
from experiments.stress.penalties import ONLY_FOR, OWN, Regularizer, draw_regularizer

MODELS = ("linear", "logistic", "softmax", "poisson", "huber")
MORE_MODELS = ("binomial", "negative_binomial", "tweedie", "gamma")
OWN_WIDTHS = (6, 12)  # tall and wide; a user's function is compiled for each number of columns


@dataclass
class Problem:
    model: str
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    lam: float
    options: dict[str, Any]  # of `Exact`
    base: np.ndarray  # X before its scales and offsets
    as_sweep: bool
    regularizer: Regularizer | None = None  # in place of the elastic net in `options`

    def __str__(self) -> str:
        flags = {name: value for name, value in self.options.items() if name not in ("penalty", "offset")}
        flags["offset"] = "offset" in self.options
        penalty = self.regularizer or f"free={(self.options['penalty'] == 0).sum()}"
        return f"{self.model} {self.X.shape} lam={self.lam:.1g} {penalty} sweep={self.as_sweep} {flags}"


def draw(
    seed: int,
    models: tuple[str, ...] = MODELS,
    ratios: tuple[float, ...] = (0, 0, 0, 1, 0.5),
    offset: float = 0,
    widths: tuple[int, int] | None = None,
) -> Problem:
    """`offset` is the chance that z has one. `widths` fixes the columns of tall and of wide problems."""
    rng = np.random.default_rng(seed)
    model, ratio = str(rng.choice(models)), float(rng.choice(ratios))
    wide = rng.random() < 0.25
    m, n = (rng.integers(6, 12), rng.integers(12, 15)) if wide else (rng.integers(8, 90), rng.integers(1, 8))
    n = widths[wide] if widths else n
    base = _columns(rng, m, n)

    signal = base @ rng.normal(size=(n, 3))
    signal = (signal - signal.mean(axis=0)) / (signal.std(axis=0) + 1e-9) * rng.choice([0, 1, 1, 5])
    y, delta = _targets(rng, model, signal)
    # Scales are powers of two and offsets are whole, so that columns that are dependent stay exactly so.
    intercept = rng.random() < 0.85
    offsets = np.round(10 ** rng.uniform(0, rng.choice([1, 8]), n)) * (rng.random(n) < 0.3 * intercept)
    scales = 2.0 ** np.round(rng.choice([0, 7, 26]) * rng.uniform(-1, 1, rng.choice([1, n])))
    weights = [np.ones(m), rng.integers(0, 4, m) * 1.0, 10 ** rng.uniform(-3, 3, m)][rng.choice([0, 0, 1, 2])]
    weights[:3] = np.maximum(weights[:3], 1)
    penalty = [np.ones(n), 10 ** rng.uniform(-2, 2, n), 1.0 * (rng.random(n) < 0.8)][
        rng.choice([0, 0, 0, 1, 2])
    ]
    lam = float(rng.choice([0, 10 ** rng.uniform(-8, 12), 10 ** rng.uniform(-3, 3)], p=[0.15, 0.45, 0.4]))
    options = {"penalty": penalty, "ratio": ratio, "standardize": bool(rng.random() < 0.4)}
    options |= {"intercept": bool(intercept), "delta": delta}
    as_sweep = bool(rng.random() < 0.3)
    if rng.random() < offset:
        known = rng.normal(size=(m, 3) if model == "softmax" else m) * rng.choice([0.1, 1, 3])
        known += rng.choice([0, -20, 20]) * intercept
        options["offset"] = known * (y.std() if model in ("linear", "huber") else 1)
    return Problem(model, (base + offsets) * scales, y, weights, lam, options, base, as_sweep)


def draw_penalized(seed: int, name: str, models: tuple[str, ...] = MODELS, offset: float = 0) -> Problem:
    """The same kinds of data under one of the `PENALTIES`."""
    models = (ONLY_FOR[name],) if name in ONLY_FOR else models
    problem = draw(seed, models, (0,), offset, OWN_WIDTHS if name in OWN else None)
    rng, X, y, s = np.random.default_rng([seed, 1]), problem.X, problem.y, problem.weights
    options = {key: value for key, value in problem.options.items() if key not in ("penalty", "ratio")}
    unit = y.std() if problem.model in ("linear", "huber") else 1.0
    if name == "multi-task":
        signal = problem.base @ rng.normal(size=(X.shape[1], 2)) + rng.normal(size=(len(y), 2))
        y = np.c_[y, signal * unit * rng.choice([1e-3, 1, 1], 2)]
        if "offset" in options:
            options["offset"] = np.outer(options["offset"], [1, 0, -1])
    sd = np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1)
    regularizer = draw_regularizer(name, rng, unit / sd)
    lam = problem.lam
    if rng.random() < 0.5:  # about where a norm keeps some weights and not others
        Y = np.eye(3)[y.astype(int)] if problem.model == "softmax" else y.reshape(len(y), -1)
        slopes = (s * (Y - s @ Y / s.sum()).T) @ (X - X.mean(axis=0)) / (sd if options["standardize"] else 1)
        slopes /= y.mean() if problem.model == "gamma" else 1
        lam = float(np.clip(np.abs(slopes).max() * 10 ** rng.uniform(-3, 0.3), 1e-8, 1e12))
    return replace(problem, y=y, lam=lam, options=options, regularizer=regularizer)


def _columns(rng: np.random.Generator, m: int, n: int) -> np.ndarray:
    """Multiples of 2⁻²⁰, so that sums of them are exact."""
    X = rng.standard_t(2, (m, n)) if rng.random() < 0.2 else rng.normal(size=(m, n))
    if rng.random() < 0.3:
        X = X[:, :1] + X * 10 ** rng.uniform(-4, 0)
    X = np.round(X * 2**20) / 2**20
    for j in range(n):
        kinds = ["rare", "constant", "copy", "sum", "plain"]
        match rng.choice(kinds, p=[0.1, 0.03, 0.04, 0.04, 0.79]):
            case "rare":
                X[:, j] = rng.random(m) < rng.choice([0.05, 0.4])
            case "constant":
                X[:, j] = 1
            case "copy":
                X[:, j] = X[:, j - 1]
            case "sum" if j > 1:
                X[:, j] = X[:, j - 1] + X[:, j - 2]
    return X


def _targets(rng: np.random.Generator, model: str, signal: np.ndarray) -> tuple[np.ndarray, float]:
    """y, and the family's parameter. The first three rows hold every class, and a positive count."""
    m, z = len(signal), signal[:, 0]
    if model == "logistic":
        return np.r_[0, 1, 0, (z + rng.logistic(size=m) > rng.choice([0, 0, 4]))[3:]] * 1.0, 1.0
    if model == "softmax":
        return np.r_[0, 1, 2, (signal + rng.gumbel(size=(m, 3))).argmax(axis=1)[3:]] * 1.0, 1.0
    if model == "binomial":
        trials = rng.integers(1, rng.choice([3, 50]), m)
        return np.r_[0, 1, 0.5, (rng.binomial(trials, 1 / (1 + np.exp(-z))) / trials)[3:]], 1.0
    if model in LOG_LINKS:
        mean = np.exp(np.clip(z, -8, 8) + rng.choice([-2, 1, 8]))
        if model == "gamma":
            return mean * rng.gamma(rng.choice([0.5, 5]), size=m) * 10.0 ** rng.choice([-6, 0, 0, 6]), 1.0
        theta = float(rng.choice([0.1, 2, 1000])) if model == "negative_binomial" else 1.0
        mean *= rng.gamma(theta, 1 / theta, m) if model == "negative_binomial" else 1
        counts = np.maximum(rng.poisson(mean), np.arange(m) == 0) * 1.0
        if model == "tweedie":
            return rng.gamma(2 * counts) * 10.0 ** rng.choice([-4, 0, 4]), float(
                rng.choice([1.05, 1.5, 1.95])
            )
        return counts, theta
    unit, noise = 10 ** (rng.choice([0, 8]) * rng.uniform(-1, 1)), rng.choice([1e-6, 1, 1])
    return unit * (z + noise * rng.standard_t(3, m) + rng.choice([0, 0, 1e6])), unit * rng.choice(
        [0.05, 1, 1]
    )
