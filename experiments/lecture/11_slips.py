"""The notes print five formulas wrongly. A gradient check names four, and `train` shows the fifth."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.special import expit

import jaxreg
from jaxreg import formulas, plots

random = np.random.default_rng(0)
X = random.normal(size=(40, 4))
y = 1.0 * (random.random(40) < expit(X @ [1, -1, 2, 0]))
m, lam, model = len(y), 1.0, jaxreg.logistic()


def gradient_of(errors: np.ndarray, pull: np.ndarray) -> tuple[np.ndarray, float]:
    """∂J/∂w and ∂J/∂b, from each row's ∂L/∂z and the penalty's gradient."""
    return (errors @ X + pull) / m, errors.sum() / m


def f(params: jaxreg.Params) -> np.ndarray:
    return expit(X @ params.w + params.b)


slips = {
    "no 1/m on the data term": lambda p, X, y, lam: gradient_of(m * (f(p) - y), lam * p.w),
    "weights not squared": lambda p, X, y, lam: gradient_of(f(p) - y, lam / 2 * np.ones(4)),
    "penalty under the minus": lambda p, X, y, lam: gradient_of(f(p) - y, -lam * p.w),
    "1 − y₁ in every row": lambda p, X, y, lam: gradient_of((1 - y[0]) * f(p) - y * (1 - f(p)), lam * p.w),
}
reports = {name: jaxreg.check_gradient(model, slip, X, y, lam) for name, slip in slips.items()}
for name, report in reports.items():
    print(f"{name}: {report.verdict}; {report.findings[0].message}")

# Starting every w_j from w_n uses the right gradient, so only the iterates can show it.
run = jaxreg.train(model, X, y, lam, learning_rate=1.0, steps=5, record_params=True)
w, b, gaps = np.zeros(4), 0.0, []
for right in run.path.w:
    gaps.append(np.abs(w - right).max())
    dw, db = formulas.logistic_gradient((w, b), X, y, lam)
    w, b = w[-1] - dw, b - db
print("every w_j from w_n: the distance from train's iterates is", np.round(gaps, 3))

figure, axes = plt.subplots(1, 2, figsize=(9, 3.8), layout="constrained", sharey=True)
point = jaxreg.Params(random.normal(size=4), 0.5)
shown = {
    "the right gradient": formulas.logistic_gradient,
    "penalty under the minus": slips["penalty under the minus"],
}
for ax, (name, gradient) in zip(axes, shown.items(), strict=True):
    claimed = gradient(point, X, y, lam)
    plots.finite_difference_error(lambda p: formulas.logistic_cost(p, X, y, lam), point, claimed, ax=ax)
    ax.set_title(name)
figure.savefig("slips.png")
