"""Independent answers for penalties with a prox: accelerated proximal gradient descent, in NumPy."""

import numpy as np
from scipy.special import expit, softmax

SLOPES = {
    "linear": lambda z, y: z - y.reshape(z.shape),
    "logistic": lambda z, y: expit(z) - y[:, None],
    "softmax": lambda z, y: softmax(z, axis=1) - np.eye(z.shape[1])[y],
}


def shrunk(w, t):
    return np.sign(w) * np.maximum(np.abs(w) - t, 0)


def by_groups(labels, l1=0.0):
    """The prox of Σ √|g| ‖w_g‖ + l1 ‖w‖₁."""

    def prox(w, t):
        w = shrunk(w, t * l1)
        for label in set(labels):
            mine = np.asarray(labels) == label
            w[mine] *= max(0, 1 - t * np.sqrt(mine.sum()) / max(np.linalg.norm(w[mine]), 1e-300))
        return w

    return prox


def with_box(prox, lower, upper):
    """Dykstra's method for the prox of a sum."""

    def both(w, t):
        x, p, q = w, 0, 0
        for _ in range(500):
            inner = prox(x + p, t)
            new = np.clip(inner + q, lower, upper)
            p, q, gap, x = (
                x + p - inner,
                inner + q - new,
                np.abs(new - x).max() + np.abs(new - inner).max(),
                new,
            )
            if gap < 1e-15:
                break
        return x

    return both


def minimizer(name, X, y, lam, prox=lambda w, t: w, smooth_slope=lambda w: 0, stiffness=0.0):
    """(w, b) for Σ L + λ P. `stiffness` bounds the curvature of the smooth part of P."""
    k = y.max() + 1 if name == "softmax" else y[0].size
    mean = X.mean(axis=0)
    A = np.c_[np.ones(len(X)), X - mean]
    step = 1 / (np.linalg.norm(A, 2) ** 2 + lam * stiffness)
    theta = ahead = np.zeros((A.shape[1], k))
    age = 0
    for _ in range(200_000):
        new = ahead - step * A.T @ SLOPES[name](A @ ahead, y)
        new[1:] = prox(new[1:] - step * lam * smooth_slope(ahead[1:]), step * lam)
        if np.abs(new - ahead).max() < 2e-14:
            w, b = new[1:], new[0] - mean @ new[1:]
            return (w, b) if k > 1 else (w[:, 0], b[0])
        age = 0 if np.sum((ahead - new) * (new - theta)) > 0 else age + 1
        theta, ahead = new, new + age / (age + 3) * (new - theta)
    raise AssertionError("the oracle did not converge")
