"""The order in which to solve a path, and where to start each λ."""

from typing import NamedTuple

import numpy as np

WIDTH = 6  # λ solved together
# In log λ, between nodes: interpolation from these is usually within tolerance already. With many rows for
# each parameter the path is smoother.
SPACING, SMOOTH_SPACING = 0.35, 0.45
SPAN = 6.3  # in spacings, of the nodes that share one Hessian


class Stretch(NamedTuple):
    """Positions in the grid: `nodes` to solve in order, and the λ around them, to be interpolated."""

    nodes: np.ndarray
    between: np.ndarray


def stretches(lams: np.ndarray, smooth: bool) -> list[Stretch]:
    """Cut descending λ into stretches. λ = 0 is a stretch of its own."""
    t, spacing = np.log(lams), SMOOTH_SPACING if smooth else SPACING
    nodes = [0]
    for i in range(1, len(t)):
        if t[nodes[-1]] - t[i] >= spacing or i == len(t) - 1 or t[i] - t[i + 1] >= spacing:
            nodes.append(i)
    groups = [[0]]
    for i in nodes[1:]:
        if len(groups[-1]) < WIDTH and t[groups[-1][0]] - t[i] <= SPAN * spacing:
            groups[-1].append(i)
        else:
            groups.append([i])
    rest = np.setdiff1d(np.arange(len(t)), nodes)
    owner = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
    nearest = owner[np.abs(t[rest, None] - t[nodes]).argmin(axis=1)]
    return [Stretch(np.array(group), rest[nearest == g]) for g, group in enumerate(groups)]


def predict(
    known: np.ndarray, answers: np.ndarray, wanted: np.ndarray, order: int, noise: float
) -> np.ndarray:
    """θ at the `wanted` λ, (F, wanted, ...), from the `answers` (F, known, ...) at the `order` nearest λ.

    Minimal rational interpolation: θ(λ) = Σ q θ / (λ − λ_i) ÷ Σ q / (λ − λ_i), with q the combination of the
    known answers that comes nearest to zero. That puts the poles where the path has its own; it is exact for
    a ridge path of few terms, and far better than a polynomial in log λ. Among combinations that are zero to
    within `noise`, q stays near alternating weights, which have no pole at positive λ.
    """
    distance = np.abs(np.log(known) - np.log(np.maximum(wanted, 1e-300)).mean())
    used = np.sort(np.argsort(distance)[:order])
    nodes, answers = known[used], answers[:, used]
    if len(used) == 1:
        return answers.repeat(len(wanted), axis=1)
    flat = answers[..., 1:].swapaxes(0, 1).reshape(len(used), -1)
    size = np.linalg.norm(flat, axis=1)
    q = (-1.0) ** np.arange(len(used)) * np.sqrt(nodes)
    if size.all():
        _, strength, V = np.linalg.svd(np.linalg.qr((flat / size[:, None]).T, mode="r"))
        strength = np.r_[strength, np.zeros(len(used) - len(strength))]
        q = V.T @ (V @ (q * size) / (strength**2 + noise**2)) / size
    weights = q / (wanted[:, None] - nodes)
    weights = np.nan_to_num(weights / weights.sum(axis=1, keepdims=True))
    found = (weights @ answers.reshape(*answers.shape[:2], -1)).reshape(len(answers), -1, *answers.shape[2:])
    # A prediction that lands on a stray pole, or far beyond the nodes, gives way to the nearest answer.
    nearest = np.abs(np.log(nodes) - np.log(np.maximum(wanted, 1e-300))[:, None]).argmin(axis=1)
    reach = np.maximum(1, nodes[nearest] / wanted)
    length = np.linalg.norm(found[..., 1:].swapaxes(0, 1).reshape(len(wanted), -1), axis=1)
    wild = ~(length <= np.minimum(1.5 * reach, 100) * size[nearest])
    found[:, wild] = answers[:, nearest[wild]]
    return found
