"""True minimizers under the group lasso, in plain NumPy. It shares no code with jaxreg."""

import numpy as np
import scipy.linalg
from scipy.optimize import nnls

from experiments.benchmark.oracle import LAST_STEP, MOST_STEPS, Oracle
from experiments.benchmark.problem import group_labels, group_sizes


class GroupOracle(Oracle):
    """The minimizers of Σ L(z, y) + λ Σ_g √(columns in g) ‖w_g‖, for one output and a `ratio` of 1."""

    def _sizes(self, values: np.ndarray) -> np.ndarray:
        return np.r_[0, group_sizes(values[1:, 0])][:, None]

    def _working_set(self, theta: np.ndarray, excess: np.ndarray, l1: np.ndarray) -> np.ndarray:
        labels = group_labels(len(theta) - 1)
        chosen = np.bincount(labels, super()._working_set(theta, excess, l1)[1:, 0]) > 0
        return np.r_[True, chosen[labels]][:, None]

    def _subproblem(
        self, H: np.ndarray, gradient: np.ndarray, theta: np.ndarray, l1: np.ndarray, used: np.ndarray
    ) -> np.ndarray:
        g, start = gradient[used], theta[used]
        shift, rest = H[0, 1:] / H[0, 0], H[1:, 1:] - np.outer(H[0, 1:], H[0, 1:] / H[0, 0])  # without b
        labels = np.unique(group_labels(len(theta) - 1)[used[1:, 0]], return_inverse=True)[1]
        w = start[1:]
        if len(w):
            radii = l1.max() * np.sqrt(np.bincount(labels))
            w = _group_minimizer(rest, g[1:] - shift * g[0] - rest @ w, w, labels, radii)
        return np.r_[start[0] - g[0] / H[0, 0] - shift @ (w - start[1:]), w]


def _group_minimizer(
    H: np.ndarray, c: np.ndarray, start: np.ndarray, labels: np.ndarray, radii: np.ndarray
) -> np.ndarray:
    """The w that minimizes c·w + ½ w·H w + Σ r_g ‖w_g‖.

    ‖w_g‖ is the least of (‖w_g‖²/η + η)/2 over η ≥ 0. For given η that leaves a ridge problem, whose least
    cost is smooth and convex in η. Newton's method minimizes it, with each step kept to η ≥ 0.
    """
    members = labels[:, None] == np.arange(len(radii))

    def ridge(eta: np.ndarray) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
        root = np.sqrt(eta / radii)[labels]
        L = np.linalg.cholesky(root[:, None] * H * root + np.eye(len(H)))
        w = -root * scipy.linalg.cho_solve((L, True), root * c)
        return (c @ w + radii @ eta) / 2, w, root, L

    eta = np.sqrt(start**2 @ members)
    cost, w, root, L = ridge(eta)
    for _ in range(MOST_STEPS):
        slopes = (c + H @ w) / radii[labels]
        gradient, U = radii * (1 - slopes**2 @ members) / 2, slopes[:, None] * members
        HU = H @ U
        explained = scipy.linalg.solve_triangular(L, root[:, None] * HU, lower=True)
        curvature = U.T @ HU - explained.T @ explained
        R = scipy.linalg.cholesky(curvature + 1e-10 * np.diag(np.einsum("ig,ig->g", U, HU)))
        step = nnls(R, R @ eta - scipy.linalg.solve_triangular(R, gradient, trans="T"))[0] - eta
        is_last = np.linalg.norm(step) <= LAST_STEP * np.linalg.norm(eta)
        while not (found := ridge(eta + step))[0] <= cost + 1e-11 * (abs(cost) + radii @ eta):
            step /= 2
        eta, (cost, w, root, L) = eta + step, found
        if is_last:
            return w
    raise ArithmeticError("the oracle's group norms did not settle")
