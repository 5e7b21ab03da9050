"""The order in which to solve a path, and where to start each λ."""

from typing import NamedTuple

import numpy as np

WIDTH = 4  # λ solved together
SPACING = 0.5  # in log λ, between nodes: interpolation from these is usually within tolerance already
SPAN = 2.0  # in log λ, of the nodes that share one Hessian


class Stretch(NamedTuple):
    """Positions in the grid: `nodes` to solve in order, and the λ around them, to be interpolated."""

    nodes: np.ndarray
    between: np.ndarray


def stretches(lams: np.ndarray) -> list[Stretch]:
    """Cut descending λ into stretches. λ = 0 is a stretch of its own."""
    t = np.log(lams)
    nodes = [0]
    for i in range(1, len(t)):
        if t[nodes[-1]] - t[i] >= SPACING or i == len(t) - 1 or t[i] - t[i + 1] >= SPACING:
            nodes.append(i)
    groups = [[0]]
    for i in nodes[1:]:
        if len(groups[-1]) < WIDTH and t[groups[-1][0]] - t[i] <= SPAN:
            groups[-1].append(i)
        else:
            groups.append([i])
    rest = np.setdiff1d(np.arange(len(t)), nodes)
    owner = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
    nearest = owner[np.abs(t[rest, None] - t[nodes]).argmin(axis=1)]
    return [Stretch(np.array(group), rest[nearest == g]) for g, group in enumerate(groups)]


def interpolation(known: np.ndarray, wanted: np.ndarray, order: int) -> tuple[np.ndarray, np.ndarray]:
    """Which of the `known` λ to use, and their weights (wanted, used), for predicting θ at `wanted` λ.

    The interpolant is rational, with its poles at negative λ between the nodes, because a ridge path is a
    sum of terms 1 / (s + λ). That is far more accurate than a polynomial in log λ, and stays bounded.
    """
    distance = np.abs(np.log(known) - np.log(np.maximum(wanted, 1e-300)).mean())
    used = np.sort(np.argsort(distance)[:order])
    nodes = known[used]
    poles = np.sqrt(nodes[1:]) * np.sqrt(nodes[:-1])
    weights = np.ones((len(wanted), len(nodes)))
    for i, node in enumerate(nodes):
        others, x = np.delete(nodes, i), wanted[:, None]
        weights[:, i] = np.prod((x - others) / (node - others) * (node + poles) / (x + poles), axis=1)
    return used, weights
