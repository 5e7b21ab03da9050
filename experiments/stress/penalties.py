"""Random penalties and bounds, each said twice: as jaxreg takes it, and as terms for the oracle."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxreg
from experiments.stress.central_path import Term

WIDTH = 0.1  # over which total variation is smoothed


def first_differences(w: jax.Array) -> jax.Array:
    return jnp.sum(jnp.diff(w, axis=0) ** 2) / 2


def second_differences(w: jax.Array) -> jax.Array:
    return jnp.sum(jnp.diff(w, 2, axis=0) ** 2) / 2


def smoothed_variation(w: jax.Array) -> jax.Array:
    return jnp.sum(jnp.sqrt(jnp.diff(w, axis=0) ** 2 + WIDTH**2))


def l1_norm(w: jax.Array) -> jax.Array:
    return jnp.sum(jnp.abs(w))


def l1_prox(w: jax.Array, step: jax.Array) -> jax.Array:
    return jnp.sign(w) * jnp.maximum(jnp.abs(w) - step, 0)


def spread(w: jax.Array) -> jax.Array:
    """The distance from weights that are all equal."""
    return jnp.linalg.norm(w - w.mean(axis=0))


def spread_prox(w: jax.Array, step: jax.Array) -> jax.Array:
    mean, size = w.mean(axis=0), spread(w)
    return mean + jnp.where(size > step, (w - mean) * (1 - step / jnp.maximum(size, step)), 0)


def pair_gaps(w: jax.Array) -> jax.Array:
    """A fused lasso on disjoint pairs, for an even number of columns."""
    return l1_norm(w[::2] - w[1::2])


def pair_gaps_prox(w: jax.Array, step: jax.Array) -> jax.Array:
    middle, half = (w[::2] + w[1::2]) / 2, l1_prox((w[::2] - w[1::2]) / 2, step)
    return jnp.stack([middle + half, middle - half], axis=1).reshape(w.shape)


OWN = {
    "own-first-differences": jaxreg.Penalty(first_differences),
    "own-second-differences": jaxreg.Penalty(second_differences),
    "own-variation": jaxreg.Penalty(smoothed_variation),
    "own-l1": jaxreg.Penalty(l1_norm, l1_prox),
    "own-norm": jaxreg.Penalty(spread, spread_prox),
    "own-pairs": jaxreg.Penalty(pair_gaps, pair_gaps_prox),
}
BUILT_IN = {  # name: its parts
    "group": ["group"],
    "sparse-group": ["group", "l1"],
    "group-ridge": ["group", "l2"],
    "multi-task": ["column"],
    "grouped-softmax": ["column"],
    "bounds-l2": ["l2"],
    "bounds-l1": ["l1"],
    "bounds-group": ["group"],
    "inf-l2": ["l2"],
    "inf-l1": ["l1"],
    "inf-group": ["group"],
}
ONLY_FOR = {"multi-task": "linear", "grouped-softmax": "softmax"}
PENALTIES = (*BUILT_IN, *OWN)


@dataclass(frozen=True)
class Regularizer:
    name: str
    penalty: jaxreg.Penalty
    terms: list[Term]
    limits: np.ndarray  # (2, n): the bounds, and zeros where a weight of inf holds a column
    bounds: Any = None

    def __str__(self) -> str:
        return f"{self.name}={self.penalty!r}"


def draw_regularizer(name: str, rng: np.random.Generator, typical: np.ndarray) -> Regularizer:
    """`typical` is the size of each column's weight, were it to matter."""
    n = len(typical)
    limits = np.outer([-np.inf, np.inf], np.ones(n))
    if name in OWN:
        return Regularizer(name, OWN[name], _own_terms(name, n), limits)
    penalties, terms = [], []
    for i, part in enumerate(BUILT_IN[name]):
        factor = 10 ** rng.uniform(-2, 1) if i else 1.0
        penalty, more = _draw_part(part, rng, n, infinite=name.startswith("inf"))
        penalties.append(factor * penalty)
        terms += [replace(term, weight=factor * term.weight) for term in more]
    for term in (term for term in terms if term.weight == np.inf):
        limits[:, term.rows.any(axis=0)] = 0
    bounds = _draw_bounds(rng, typical) if name.startswith("bounds") else None
    for side, given in zip(limits, bounds or (None, None), strict=True):
        side[:] = side if given is None else given
    finite = [term for term in terms if term.weight < np.inf]
    return Regularizer(name, sum(penalties[1:], penalties[0]), finite, limits, bounds)


def _own_terms(name: str, n: int) -> list[Term]:
    eye = np.eye(n)
    return {
        "own-first-differences": [Term("square", 1, np.diff(eye, axis=0))],
        "own-second-differences": [Term("square", 1, np.diff(eye, 2, axis=0))],
        "own-variation": [Term("norm", 1, row[None], width=WIDTH) for row in np.diff(eye, axis=0)],
        "own-l1": [Term("norm", 1, row[None]) for row in eye],
        "own-norm": [Term("norm", 1 / n, n * eye - 1, joint=True)],  # whole entries, which are exact
        "own-pairs": [Term("norm", 1, row[None]) for row in eye[::2] - eye[1::2]],
    }[name]


def _draw_part(
    part: str, rng: np.random.Generator, n: int, infinite: bool
) -> tuple[jaxreg.Penalty, list[Term]]:
    """Groups are of uneven sizes, and their columns are not neighbours."""
    labels = 3 * rng.integers(0, 1 + n // 2, n) if part == "group" else np.arange(n)
    members = [np.eye(n)[labels == label] for label in np.unique(labels)]
    count = len(members)
    given = [None, None, 10 ** rng.uniform(-2, 2, count), 1.0 * (rng.random(count) < 0.8)][rng.integers(4)]
    weights = np.sqrt([len(rows) for rows in members]) if given is None else given
    if infinite:
        held = (rng.random(count) < 0.2) | (np.arange(count) == rng.integers(count))
        given = weights = np.where(held, np.inf, weights)
    joint = part in ("group", "column")
    kind: Any = "square" if part == "l2" else "norm"
    terms = [Term(kind, float(weight), rows, joint) for weight, rows in zip(weights, members, strict=True)]
    if joint:
        return jaxreg.group_lasso(labels if part == "group" else None, given), terms
    return getattr(jaxreg, part)(given), terms


def _draw_bounds(rng: np.random.Generator, typical: np.ndarray) -> tuple[Any, Any]:
    """One pair for all, or for each column: none, a sign, a box, one that excludes 0, or a point."""
    if rng.random() < 0.35:
        size = float(typical.min() * 10 ** rng.uniform(-2, 0))
        return [(0, None), (None, 0), (-size, size), (0, size), (size, None)][rng.integers(5)]
    inf = np.inf
    pairs = [(-inf, inf), (0, inf), (-inf, 0), (-1, 2), (0, 1), (-1, inf), (1, inf), (-2, -1), (1, 1)]
    chosen = rng.choice(pairs, len(typical), p=[0.2, 0.2, 0.1, 0.15, 0.1, 0.08, 0.07, 0.07, 0.03])
    lower, upper = chosen.T * typical * 10 ** rng.uniform(-2, 0, len(typical))
    return lower, upper
