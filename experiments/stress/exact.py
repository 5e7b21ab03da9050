"""The true minimizer of a small problem, by Newton's method in decimal arithmetic.

It shares no code with jaxreg. The float64 inputs are taken as exact.
"""

from decimal import Context, Decimal, localcontext
from typing import Any

import numpy as np

DIGITS = Context(prec=200, Emax=10**9, Emin=-(10**9))
VANISHING = Decimal("1e-70")  # stands for a penalty of 0, whose answer is the limit of small ones
LOG_LINKS = ("poisson", "negative_binomial", "tweedie", "gamma")
MOST_TRIALS = 3000  # shortened steps for one answer
as_decimal = np.vectorize(lambda value: Decimal(float(value)), otypes=[object])
_exp = np.vectorize(lambda value: min(value, Decimal(10**6)).exp(Context(prec=60)), otypes=[object])
_log = np.vectorize(lambda value: value.ln(Context(prec=60)), otypes=[object])
_root = np.vectorize(lambda value: Decimal(value).sqrt(), otypes=[object])


class Exact:
    """θ is (1 + n, k), for centred columns. `penalty` has one weight for each column.

    `delta` is the family's parameter, if it has one: Huber's δ, Tweedie's power or the negative binomial's θ.
    """

    flat = Decimal("1e-40")  # stands for L″ on the straight parts of Huber's loss

    def __init__(
        self,
        model: str,
        X: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray,
        *,
        penalty: np.ndarray,
        ratio: float = 0.0,
        standardize: bool = False,
        intercept: bool = True,
        delta: float = 1.0,
        offset: np.ndarray | None = None,
    ) -> None:
        used = weights > 0
        with localcontext(DIGITS):
            X, self.s = as_decimal(X[used]), as_decimal(weights[used])
            self.Y = as_decimal(
                np.eye(int(y.max()) + 1)[y[used].astype(int)]
                if model == "softmax"
                else y[used].reshape(len(X), -1)
            )
            self.offset = 0 if offset is None else as_decimal(offset[used].reshape(len(X), -1))
            self.mean = X[0] + self.s @ (X - X[0]) / self.s.sum()
            self.sd = _root(self.s @ (X - self.mean) ** 2 / self.s.sum())
            self.A = np.c_[as_decimal(np.full(len(X), intercept)), X - self.mean if intercept else X]
            self.seen = unit = self.sd if standardize else as_decimal(np.ones(X.shape[1]))
            self.ridge = np.r_[Decimal(0), as_decimal(penalty * (1 - ratio)) * unit**2][:, None]
            self.lasso = np.r_[Decimal(0), as_decimal(penalty * ratio) * unit][:, None]
            ties = np.where(unit > 0, unit, np.abs(self.mean) + (self.mean == 0)) ** 2
            ties *= VANISHING * np.where((penalty > 0) & (unit > 0), as_decimal(penalty), VANISHING)
            self.ties = np.r_[Decimal(not intercept), ties][:, None]
            rest = self.Y - self.offset
            spread = (self.s @ (rest - self.s @ rest / self.s.sum()) ** 2 / self.s.sum()).mean().sqrt()
        self.unit = float(spread) if model in ("linear", "huber") else 1.0
        self.model = "logistic" if model == "binomial" else model
        self.intercept, self.delta = intercept, Decimal(delta)

    def error(self, lam: float, w: np.ndarray, b: Any) -> float:
        """The true value of what `solver_error` estimates.

        It also sets `in_w`, the error in w alone, and for minimizers that tie, the `excess` cost and its
        `scale`: the cost of a relative error of 1 in a well-determined direction.
        """
        with localcontext(DIGITS):
            w, b = as_decimal(np.reshape(w, (len(self.sd), -1))), as_decimal(np.reshape(b, -1))
            given = np.vstack([b + self.mean @ w * self.intercept, w])
            true = self._minimize(Decimal(lam), given)
            (gap_b, gap_w), (size_b, size_w) = self._sizes(given - true), self._sizes(true)
            self.excess = float(self._cost(Decimal(lam), given) - self._cost(Decimal(lam), true))
            curvature = self.s @ self._by_mean(true)[2][:, 0] if self.model in LOG_LINKS else self.s.sum()
            self.scale = float(curvature) * max(size_w, self.unit) ** 2
        self.in_w = gap_w / max(size_w, 1e-6 * self.unit)
        return max(self.in_w, gap_b / max(np.hypot(size_b, size_w), self.unit))

    def _sizes(self, theta: np.ndarray) -> tuple[float, float]:
        b = theta[0] if self.intercept else self.mean @ theta[1:]
        return float(np.linalg.norm(b.astype(float))), float(
            np.linalg.norm((theta[1:] * self.sd[:, None]).astype(float))
        )

    def _minimize(self, lam: Decimal, theta: np.ndarray) -> np.ndarray:
        """Newton steps with the signs held, cut where a weight reaches 0, and halved until they descend."""
        ridge, lasso = lam * self.ridge + self.ties, lam * self.lasso + 0 * theta
        trials = 0
        for _ in range(400):
            slope, H = self._derivatives(theta)
            gradient = slope + ridge * theta
            sign = np.sign(theta.astype(float)).astype(int)
            active, excess = (theta != 0) | (lasso == 0), np.abs(gradient) - lasso * (1 + Decimal("1e-40"))
            if self.model == "softmax":  # pins the sum over classes, which the loss leaves free
                blocks = H.reshape(*theta.shape, *theta.shape)
                for j in np.flatnonzero(self.ridge[:, 0] + self.lasso[:, 0] == 0):
                    blocks[j, :, j, :] += self.s @ self.A[:, j] ** 2
            H = H + np.diag((ridge + 0 * theta).ravel())
            step = self._step(H, gradient + lasso * sign, active)
            if max(self._sizes(step)) <= 1e-13 * max(self._sizes(theta)[1], 1e-6 * self.unit):
                worst = np.unravel_index(np.argmax(np.where(active, -1, excess)), theta.shape)
                if active[worst] or excess[worst] <= 0:
                    return theta + step
                active[worst], sign[worst] = True, -1 if gradient[worst] > 0 else 1
                step = self._step(H, gradient + lasso * sign, active)
            crossing = (lasso > 0) & ((theta + step) * theta < 0)
            reach = np.where(crossing, -theta / np.where(crossing, step, 1), Decimal(1))
            length, cost = reach.min(), self._cost(lam, theta)
            while self._cost(lam, theta + length * step) > cost + abs(cost) * Decimal("1e-55"):
                length, trials = length / (2 if length > 1e-3 else 16), trials + 1
                if trials > MOST_TRIALS:
                    raise ArithmeticError("the line search did not end")
            theta = np.where(crossing & (reach == length), Decimal(0), theta + length * step)
        raise ArithmeticError("Newton's method did not converge")

    def _step(self, H: np.ndarray, gradient: np.ndarray, active: np.ndarray) -> np.ndarray:
        """By Gaussian elimination, which needs no pivots on a positive definite matrix."""
        at = np.flatnonzero(active)
        M = np.c_[H[np.ix_(at, at)], -gradient.ravel()[at]]
        for i in range(len(M)):
            M[i, i:] /= M[i, i]
            M[i + 1 :, i:] -= np.outer(M[i + 1 :, i], M[i, i:])
        for i in reversed(range(len(M))):
            M[:i, -1] -= M[:i, i] * M[i, -1]
        step = 0 * gradient
        step.flat[at] = M[:, -1]
        return step

    def _cost(self, lam: Decimal, theta: np.ndarray) -> Decimal:
        z, Y = self.A @ theta + self.offset, self.Y
        if self.model in ("logistic", "softmax"):
            z, Y = (np.c_[0 * z, z], np.c_[1 - Y, Y]) if self.model == "logistic" else (z, Y)
            z = z - z.max(axis=1, keepdims=True)
            losses = _log(_exp(z).sum(axis=1)) - (z * Y).sum(axis=1)
        elif self.model in LOG_LINKS:
            losses = self._by_mean(theta)[0][:, 0]
        else:
            size = np.abs(z - Y)
            inside = size if self.model == "linear" else np.minimum(size, self.delta)
            losses = (inside * (size - inside / 2)).sum(axis=1)
        penalty = (lam * self.ridge + self.ties) * theta**2 / 2 + lam * self.lasso * np.abs(theta)
        return self.s @ losses + penalty.sum()

    def _by_mean(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """L, L′ and L″ for a log link."""
        z, Y, c = self.A @ theta + self.offset, self.Y, self.delta
        if self.model == "gamma":
            ratio = Y * _exp(-z)
            return ratio + z, 1 - ratio, ratio
        if self.model == "tweedie":
            up, down = _exp((2 - c) * z), Y * _exp((1 - c) * z)
            return up / (2 - c) + down / (c - 1), up - down, (2 - c) * up + (c - 1) * down
        mean = _exp(z)
        if self.model == "poisson":
            return mean - Y * z, mean - Y, mean
        total = c + mean
        return (Y + c) * _log(total) - Y * z, c * (mean - Y) / total, (Y + c) * c * mean / total**2

    def _by_row(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """L′ (m, k) and L″ (m, k, k)."""
        z, Y, k = self.A @ theta + self.offset, self.Y, theta.shape[1]
        if self.model == "softmax":
            p = _exp(z - z.max(axis=1, keepdims=True))
            p /= p.sum(axis=1, keepdims=True)
            slope, C = p - Y, p[:, :, None] * (np.eye(k, dtype=int) - p[:, None])
        elif self.model == "logistic":
            p = 1 / (1 + _exp(-z))
            slope, C = p - Y, (p * (1 - p))[:, :, None]
        elif self.model in LOG_LINKS:
            _, slope, C = self._by_mean(theta)
            C = C[:, :, None]
        else:
            limit = self.delta if self.model == "huber" else Decimal("inf")
            slope = np.maximum(-limit, np.minimum(z - Y, limit))
            C = np.where(np.abs(z - Y) <= limit, Decimal(1), self.flat)[:, :, None] * np.eye(k, dtype=int)
        return slope, C

    def _derivatives(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of the data term: the gradient like θ, and the Hessian over θ's flat order."""
        (slope, C), A, (d, k) = self._by_row(theta), self.A, theta.shape
        H = np.empty((d, k, d, k), object)
        for a in range(k):
            for b in range(a + 1):
                H[:, a, :, b] = H[:, b, :, a] = (A.T * (self.s * C[:, a, b])) @ A
        return A.T @ (self.s[:, None] * slope), H.reshape(d * k, d * k)
