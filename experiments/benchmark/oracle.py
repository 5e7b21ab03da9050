"""True minimizers, by Newton's method in plain NumPy. It shares no code with jaxreg.

    oracle = Oracle(X, y, "logistic", ratio=0.5)
    w, b = oracle.minimizer(lam)
    oracle.error(lam, fit.params.w, fit.params.b)

It covers one target, an intercept, equal weights, and λ > 0 or independent columns.
"""

from typing import Any

import numpy as np
import scipy.linalg
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import expit, logsumexp, softmax

from experiments.benchmark.problem import TWEEDIE_POWER

LAST_STEP = 1e-9  # a Newton step this small, relative to the answer, leaves far less than itself
DAMPING = 1e-13  # keeps a singular Hessian solvable; it changes the steps, not where they end
LARGEST_HESSIAN = 4000  # with more unknowns, conjugate gradients cost less than the matrix
MOST_STEPS = 500
POWERS = {"gamma": 2, "tweedie": TWEEDIE_POWER}


class Oracle:
    """The minimizers of Σ L(z, y) + λ Σ [ r |w| + (1 − r)/2 · w² ] on one data set.

    With `differences`, the penalty is λ Σ (w_j − w_(j−1))² / 2.
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        model: str,
        ratio: float = 0.0,
        standardize: bool = False,
        delta: float = 1.0,
        differences: bool = False,
    ) -> None:
        X, y = np.asarray(X, dtype=float), np.asarray(y, dtype=float)
        self.model, self.ratio, self.delta = model, ratio, delta
        self.mean, self.sd = X.mean(axis=0), X.std(axis=0)
        self.unit = float(y.std()) if model in ("linear", "huber") else 1.0
        self.scale = np.where(self.sd > 0, self.sd, 1) if standardize else np.ones(X.shape[1])
        Z = X - self.mean
        Z /= self.scale
        self.basis, penalized = None, 1.0
        if differences:  # along its eigenvectors it is a weighted L2 penalty
            D = np.diff(np.eye(Z.shape[1]), axis=0)
            penalized, self.basis = np.linalg.eigh(D.T @ D)
            penalized[0], Z = 0, Z @ self.basis
        elif ratio == 0 and Z.shape[1] > len(Z):  # the L2 answer lies in the span of the rows
            self.basis, R = np.linalg.qr(Z.T)
            Z = R.T
        self.A = np.column_stack([np.ones(len(Z)), Z])
        self.penalized = np.r_[0, penalized * np.ones(Z.shape[1])][:, None]
        self.column_size = np.sqrt(np.einsum("ij,ij->j", self.A, self.A) / len(Z))[:, None]
        self.Y = np.eye(int(y.max()) + 1)[y.astype(int)] if model == "softmax" else y[:, None]
        self._solved: dict[float, tuple[np.ndarray, np.ndarray]] = {}

    def minimizer(self, lam: float, start: tuple[Any, Any] | None = None) -> tuple[np.ndarray, np.ndarray]:
        """(w, b) at `lam`. A `start` only saves steps: the same test ends them."""
        if lam not in self._solved:
            theta = np.zeros((self.A.shape[1], self.Y.shape[1]))
            if start is not None:
                w = np.reshape(start[0], (len(self.mean), -1))
                v = w * self.scale[:, None]
                given = np.vstack([start[1] + self.mean @ w, v if self.basis is None else self.basis.T @ v])
                theta = given if self._cost(given, lam) < self._cost(theta, lam) else theta
            theta = self._newton(theta, lam)
            w = (theta[1:] if self.basis is None else self.basis @ theta[1:]) / self.scale[:, None]
            b = theta[0] - self.mean @ w
            self._solved[lam] = (w, b - b.mean()) if self.model == "softmax" else (w[:, 0], b[0])
        return self._solved[lam]

    def error(self, lam: float, w: Any, b: Any) -> float:
        """The larger of the relative errors in w and in b, with the columns centred and scaled."""
        (w, b), (true_w, true_b) = self._scaled(w, b), self._scaled(*self.minimizer(lam, (w, b)))
        norm = np.linalg.norm
        in_w = norm(w - true_w) / max(norm(true_w), 1e-6 * self.unit)
        in_b = norm(b - true_b) / max(np.hypot(norm(true_w), norm(true_b)), self.unit)
        return float(np.nan_to_num(np.maximum(in_w, in_b), nan=np.inf, posinf=np.inf))

    def _scaled(self, w: Any, b: Any) -> tuple[np.ndarray, np.ndarray]:
        w = np.reshape(w, (len(self.mean), -1))
        b = b + self.mean @ w
        return w * self.sd[:, None], b - b.mean() if self.model == "softmax" else b

    def _newton(self, theta: np.ndarray, lam: float) -> np.ndarray:
        """Each step minimizes the quadratic model plus the L1 term exactly, then backtracks on the cost."""
        penalized = self.penalized * np.ones_like(theta)
        l1, l2 = lam * self.ratio * penalized, lam * (1 - self.ratio) * penalized
        for _ in range(MOST_STEPS):
            slope, curvature = self._derivatives(self.A @ theta)
            gradient = self.A.T @ slope + l2 * theta
            excess = self._sizes(gradient) - l1 * (1 + 1e-11)
            used = self._working_set(theta, excess, l1)
            if self.ratio == 0 and self.model == "softmax" and theta.size > LARGEST_HESSIAN:
                step = self._conjugate_gradients(curvature, l2, gradient)
            else:
                step = np.zeros_like(theta)
                H = self._hessian(curvature, l2, used)
                step[used] = self._subproblem(H, gradient, theta, l1, used) - theta[used]
            moved, size = (np.linalg.norm((self.column_size * v)[1:]) for v in (step, theta))
            small_w = moved <= LAST_STEP * max(size, 1e-4 * self.unit)
            small_b = np.linalg.norm(step[0]) <= LAST_STEP * max(size, np.linalg.norm(theta[0]), self.unit)
            if small_w and small_b and not (excess[~used] > 0).any():
                return theta + step
            cost = self._cost(theta, lam)
            while not self._cost(theta + step, lam) <= cost + 1e-13 * abs(cost):
                step /= 2
            theta = theta + step
        raise ArithmeticError(f"the oracle found no minimizer at lam={lam:g} in {MOST_STEPS} steps")

    def _sizes(self, values: np.ndarray) -> np.ndarray:
        """What the L1 term sums, for θ; and what it is compared with, for a gradient."""
        return np.abs(values)

    def _working_set(self, theta: np.ndarray, excess: np.ndarray, l1: np.ndarray) -> np.ndarray:
        """The variables in use, and those whose slope most exceeds their penalty."""
        used = (theta != 0) | (l1 == 0)
        worst = np.argsort(np.where(used, 0, -excess), axis=None)[: 10 + used.sum() // 2]
        used.flat[worst] |= excess.flat[worst] > 0
        return used

    def _subproblem(
        self, H: np.ndarray, gradient: np.ndarray, theta: np.ndarray, l1: np.ndarray, used: np.ndarray
    ) -> np.ndarray:
        """The `used` variables that minimize the quadratic model plus the L1 term."""
        return _quadratic_minimizer(H, gradient[used], theta[used], l1[used])

    def _cost(self, theta: np.ndarray, lam: float) -> float:
        r = self.ratio
        with np.errstate(over="ignore", invalid="ignore"):
            data = row_losses(self.model, self.A @ theta, self.Y, self.delta).sum()
        return data + lam * np.sum(self.penalized * (r * self._sizes(theta) + (1 - r) / 2 * theta**2))

    def _derivatives(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """L′ and L″. For softmax the second is p, which stands for diag(p) − p pᵀ."""
        if self.model == "linear":
            return z - self.Y, np.ones_like(z)
        if self.model == "huber":
            return np.clip(z - self.Y, -self.delta, self.delta), (np.abs(z - self.Y) <= self.delta) + 1e-10
        if self.model == "logistic":
            return (1 - self.Y) * expit(z) - self.Y * expit(-z), expit(z) * expit(-z)
        if self.model in POWERS:
            p = POWERS[self.model]
            up, down = np.exp((2 - p) * z), self.Y * np.exp((1 - p) * z)
            return up - down, (2 - p) * up + (p - 1) * down
        mean = np.exp(z) if self.model == "poisson" else softmax(z, axis=1)
        return mean - self.Y, mean

    def _hessian(self, curvature: np.ndarray, l2: np.ndarray, used: np.ndarray) -> np.ndarray:
        columns, classes = np.nonzero(used)
        B = self.A if len(columns) == used.size == len(used) else self.A.take(columns, axis=1)
        if self.model == "softmax":
            C = B * curvature[:, classes]
            H = (B.T @ C) * (classes[:, None] == classes) - C.T @ C
            H += np.outer(columns == 0, columns == 0)  # pins Σ b, which the loss leaves free
        else:
            B = B * np.sqrt(curvature)
            H = B.T @ B
        return H + np.diag(l2[used] + DAMPING * H.diagonal())

    def _conjugate_gradients(self, p: np.ndarray, l2: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """The softmax Newton step from Hessian-vector products, preconditioned by one class's mean block."""
        B = self.A * np.sqrt((p * (1 - p)).mean(axis=1, keepdims=True))
        inverse = np.linalg.inv(B.T @ B + np.diag(l2[:, 0]))

        def product(v: np.ndarray) -> np.ndarray:
            v = v.reshape(gradient.shape)
            u = p * (self.A @ v)
            result = self.A.T @ (u - p * u.sum(axis=1, keepdims=True)) + l2 * v
            result[0] += v[0].sum()
            return result

        shape = (gradient.size, gradient.size)
        M = LinearOperator(shape, lambda v: inverse @ v.reshape(gradient.shape), dtype=float)
        step, unfinished = cg(LinearOperator(shape, product, dtype=float), -gradient.ravel(), rtol=1e-3, M=M)
        if unfinished:
            raise ArithmeticError("the oracle's conjugate gradients did not converge")
        return step.reshape(gradient.shape)


def row_losses(model: str, z: np.ndarray, Y: np.ndarray, delta: float) -> np.ndarray:
    """L, with the last axis of z summed away. Y broadcasts to z, and is one-hot for softmax."""
    if model == "softmax":
        return logsumexp(z - (z * Y).sum(axis=-1, keepdims=True), axis=-1)
    if model == "logistic":
        return np.logaddexp(0, (1 - 2 * Y) * z).sum(axis=-1)
    if model == "poisson":
        return (np.exp(z) - Y * z).sum(axis=-1)
    if model in POWERS:
        p = POWERS[model]
        return ((z if p == 2 else np.exp((2 - p) * z) / (2 - p)) + Y * np.exp((1 - p) * z) / (p - 1)).sum(
            axis=-1
        )
    if model == "linear":
        return ((z - Y) ** 2).sum(axis=-1) / 2
    inside = np.minimum(np.abs(z - Y), delta)
    return (inside * (np.abs(z - Y) - inside / 2)).sum(axis=-1)


def _quadratic_minimizer(H: np.ndarray, g: np.ndarray, start: np.ndarray, l1: np.ndarray) -> np.ndarray:
    """The x that minimizes g·d + ½ d·H d + Σ l1 |x|, where d = x − start, by an active-set method.

    Solve with the signs held, and stop where a variable first reaches zero. Once none does, admit the
    variables whose gradient exceeds their penalty. Every move lowers the objective, so no set comes twice.
    """
    x, sign = start.copy(), np.sign(start)
    for _ in range(MOST_STEPS * len(x)):
        active = np.flatnonzero((sign != 0) | (l1 == 0))
        residual = (g + H @ (x - start) + l1 * sign)[active]
        step = -scipy.linalg.cho_solve(scipy.linalg.cho_factor(H[np.ix_(active, active)]), residual)
        crosses = (l1[active] > 0) & ((x[active] + step) * sign[active] < 0)
        if crosses.any():
            reach = -x[active[crosses]] / step[crosses]
            x[active] += reach.min() * step
            leaving = active[crosses][reach == reach.min()]
            x[leaving] = sign[leaving] = 0
            continue
        x[active] += step
        gradient = g + H @ (x - start)
        entering = (sign == 0) & (l1 > 0) & (np.abs(gradient) > l1 * (1 + 1e-11))
        if not entering.any():
            return x
        sign[entering] = -np.sign(gradient[entering])
    raise ArithmeticError("the oracle's active set did not settle")
