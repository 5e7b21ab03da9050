"""From λ = 0, which follows every row, to λ → ∞, which leaves a constant: b is never penalized."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import jaxreg
from jaxreg import plots

figure, axes = plt.subplots(2, 3, figsize=(13, 7), layout="constrained")

size, price = np.loadtxt(Path(__file__).with_name("to_overfit.csv"), delimiter=",", unpack=True)
houses = jaxreg.polynomial(size[:, None], 6)
linear = jaxreg.sweep(jaxreg.linear(), houses, price, [0, 1, 1e12], cv=None, standardize=True)
for ax, lam in zip(axes[0], linear.lams, strict=True):
    fit = linear.at(lam)
    print(f"linear, λ = {lam:g}: J = {fit.cost:.4f}, |w| = {np.linalg.norm(fit.params.w):.2g}")
    plots.fitted_curve(lambda x, fit=fit: fit.predict(jaxreg.polynomial(x, 6)), size, price, ax=ax)
    ax.set(xlabel="size", ylabel="price", ylim=(-2, 2), title=f"linear, λ = {lam:g}")
print(f"  the constant is {fit.params.b:.4f}, and the mean price is {price.mean():.4f}")

random = np.random.default_rng(1)
X = random.uniform(-1, 1, (150, 2))
y = 1 * (np.hypot(*X.T) + random.normal(0, 0.2, 150) < 0.75)
points = jaxreg.polynomial(X, 6)
logistic = jaxreg.sweep(jaxreg.logistic(), points, y, [0, 1, 1e12], cv=None)
for ax, lam in zip(axes[1], logistic.lams, strict=True):
    fit = logistic.at(lam)
    print(f"logistic, λ = {lam:g}: J = {fit.cost:.4f}, |w| = {np.linalg.norm(fit.params.w):.2g}")
    plots.decision_boundary(lambda X, fit=fit: fit.predict(jaxreg.polynomial(X, 6)), X, y, ax=ax)
    ax.set_title(f"logistic, λ = {lam:g}")
print(f"  the constant is {fit.predict(points)[0]:.4f}, and the share of class 1 is {y.mean():.4f}")
figure.savefig("regularized_cost.png")
