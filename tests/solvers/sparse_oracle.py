"""An oracle for L1 answers, in extended precision, and random problems to try it on. No code is shared."""

from dataclasses import dataclass, replace

import numpy as np

import jaxreg

DELTA = 0.7  # Huber's


@dataclass(frozen=True)
class Case:
    name: str
    X: np.ndarray
    y: np.ndarray
    ratio: float = 1.0
    penalties: np.ndarray | None = None
    weights: np.ndarray | None = None
    intercept: bool = True
    standardize: bool = False

    @property
    def model(self):
        penalty = jaxreg.elastic_net(self.ratio, self.penalties)
        return getattr(jaxreg, self.name)(*[DELTA] * (self.name == "huber"), penalty, self.intercept)

    def fit(self, lam, **options):
        options |= {"weights": self.weights, "standardize": self.standardize}
        return jaxreg.fit(self.model, self.X, self.y, lam, **options)

    def sweep(self, lams=None, **options):
        options |= {"weights": self.weights, "standardize": self.standardize}
        return jaxreg.sweep(self.model, self.X, self.y, lams, **options)

    def on(self, rows):
        weights = None if self.weights is None else self.weights[rows]
        return replace(self, X=self.X[rows], y=self.y[rows], weights=weights)


def derivatives(name, z, y):
    """L′ (m, k) and L″ (m, k, k), by hand."""
    if name == "softmax":
        p = np.exp(z - z.max(axis=1, keepdims=True))
        p /= p.sum(axis=1, keepdims=True)
        return p - np.eye(z.shape[1])[y.astype(int)], p[:, :, None] * (np.eye(z.shape[1]) - p[:, None])
    y = y[:, None]
    if name == "logistic":
        p, q = np.exp(-np.logaddexp(0, -z)), np.exp(-np.logaddexp(0, z))
        slope, curvature = p * (1 - y) - q * y, p * q
    elif name == "poisson":
        slope, curvature = np.exp(z) - y, np.exp(z)
    else:
        delta = DELTA if name == "huber" else np.inf
        slope, curvature = np.clip(z - y, -delta, delta), 1.0 * (np.abs(z - y) <= delta)
    return slope, curvature[:, :, None]


def true_error(case, lam, w, b):
    """The distance from (w, b) to a minimizer, as `solver_error` measures it; infinite if none is near.

    The optimality conditions are solved by Newton's method with the answer's own signs. A weight that changes
    sign is dropped and a zero whose slope is too steep is admitted, until all the conditions hold.
    """
    s = np.ones(len(case.y)) if case.weights is None else case.weights
    X, y, s = (np.asarray(a[s > 0], np.longdouble) for a in (case.X, case.y, s))
    n, share = X.shape[1], s / s.sum()
    mean = X[0] + share @ (X - X[0])
    sd = np.sqrt(share @ (X - mean) ** 2)
    centre = mean * case.intercept
    size = np.sqrt(share @ (X - centre) ** 2)
    size[size == 0] = 1
    A = np.c_[np.full(len(X), case.intercept), (X - centre) / size]
    p, unit = np.ones(n) if case.penalties is None else case.penalties, sd if case.standardize else 1
    lasso = np.r_[0, lam * case.ratio * p * unit / size][:, None]
    ridge = np.r_[0, lam * (1 - case.ratio) * p * (unit / size) ** 2][:, None]
    w = np.reshape(w, (n, -1))
    given = np.vstack([b + centre @ w, w * size[:, None]])
    theta, sign = given.copy(), np.where(lasso > 0, np.sign(given), A.any(axis=0)[:, None])

    for _ in range(20):
        column, output = np.nonzero(sign)
        for _ in range(4):
            slope, curvature = derivatives(case.name, A @ theta, y)
            gradient = A.T @ (s[:, None] * slope) + ridge * theta
            H, B = np.diag(ridge[column, 0]).astype(float), A[:, column].astype(float)
            for k in np.unique(output):
                H[output == k] += B[:, output == k].T @ (
                    B * (s[:, None] * curvature[:, k, output]).astype(float)
                )
            right = (gradient + lasso * sign)[column, output].astype(float)
            theta[column, output] -= np.linalg.lstsq(H, right, rcond=1e-15)[0]
        slope = s[:, None] * derivatives(case.name, A @ theta, y)[0]
        gradient = A.T @ slope + ridge * theta
        slack = 1e-13 * np.abs(slope).sum() + 1e-17 * s.sum() * (1 + np.abs(theta).sum()) + 1e-11 * lasso
        excess = np.where(sign == 0, np.abs(gradient) - lasso - slack, 0)
        if (flipped := (theta * sign < 0) & (lasso > 0)).any():
            theta[flipped], sign[flipped] = 0, 0
        elif excess.max() > 0:
            sign.flat[excess.argmax()] = -np.sign(gradient.flat[excess.argmax()])
        elif (np.abs((gradient + lasso * sign) * sign) <= 100 * slack).all():
            break
    else:
        return np.inf

    def sizes(theta):
        if case.name == "softmax":  # a free column's weights are fixed only up to a constant
            theta = theta - theta.mean(axis=1, keepdims=True) * (lasso == 0)
        w = theta[1:] / size[:, None]
        b = theta[0] + (mean - centre) @ w
        return np.linalg.norm(b - b.mean() * (case.name == "softmax")), np.linalg.norm(w * sd[:, None])

    u = np.sqrt(share @ (y - share @ y) ** 2) or 1 if case.name in ("linear", "huber") else 1
    (off_b, off_w), (size_b, size_w) = sizes(given - theta), sizes(theta)
    return float(max(off_w / max(size_w, 1e-6 * u), off_b / max(np.hypot(size_b, size_w), u)))


def random_case(seed, names=("linear", "logistic", "poisson", "huber", "softmax"), rows=(8, 120), columns=40):
    """Correlated columns, some duplicated, one-hot, constant, rescaled or offset, under random options."""
    rng = np.random.default_rng(seed)
    name, m, n = names[seed % len(names)], rng.integers(*rows), rng.integers(1, columns)
    X = rng.standard_normal((m, n)) + rng.choice([0, 1, 10]) * rng.standard_normal((m, 1))
    if n > 4 and rng.random() < 0.3:
        X[:, :4] = np.eye(4)[rng.integers(4, size=m)]
    if n > 2 and rng.random() < 0.3:
        X[:, rng.integers(n, size=2)] = X[:, rng.integers(n, size=2)]
    if n > 1 and rng.random() < 0.1:
        X[:, rng.integers(n)] = 0.1
    z = X @ (rng.standard_normal((n, 3)) * (rng.random((n, 1)) < 0.4))
    z = rng.choice([0.3, 1.5]) * (z - z.mean(axis=0)) / (z.std(axis=0) + 1e-9)
    y = {
        "linear": z[:, 0] + rng.choice([1e-3, 1]) * rng.standard_normal(m) + rng.choice([0, 100]),
        "huber": z[:, 0] + rng.standard_t(2, m),
        "logistic": np.r_[0, 1, 0, 1, (2 * z[:, 0] + rng.logistic(size=m) > 0)[4:]],
        "poisson": np.r_[1, 2, rng.poisson(np.exp(z[2:, 0].clip(max=4)))],
        "softmax": np.r_[0, 1, 2, 0, 1, 2, (z + rng.gumbel(size=(m, 3))).argmax(axis=1)[6:]],
    }[name]
    intercept, standardize = rng.random() < 0.8, rng.random() < 0.5
    if intercept and rng.random() < 0.3:
        X += 2.0 ** rng.integers(24, size=n)
    if rng.random() < 0.4:
        X *= 2.0 ** rng.integers(-27, 27, n)
    penalties = rng.uniform(0.2, 3, n) * (np.arange(n) < n - (m > 40)) if rng.random() < 0.3 else None
    weights = np.r_[np.ones(6), rng.choice([0, 0.5, 1, 3], m - 6)] if rng.random() < 0.3 else None
    ratio = rng.choice([1, 1, 0.5, 0.05])
    return Case(
        name, X, y.astype(float), float(ratio), penalties, weights, bool(intercept), bool(standardize)
    )
