"""Watch the cost curve, scale the features, and vectorize the code."""

import timeit
import warnings

import matplotlib.pyplot as plt
import numpy as np

import jaxreg
from jaxreg import formulas

random = np.random.default_rng(0)
X = np.column_stack([random.uniform(50, 250, 100), random.integers(1, 6, 100)])  # area and bedrooms
y = X @ [2.0, 15.0] + random.normal(50, 10, 100)
scaled = (X - X.mean(axis=0)) / X.std(axis=0)
model = jaxreg.linear()
figure, axes = plt.subplots(1, 2, figsize=(9, 3.8), layout="constrained")

# The cost curve shows a rate that is too small, about right, or too large.
with warnings.catch_warnings(action="ignore", category=jaxreg.JaxregWarning):
    rates = jaxreg.train(model, scaled, y, lam=0, learning_rate=[0.02, 0.3, 2.0], steps=60)
print(rates, rates.message[-1], sep="\n")
rates.plot(axes[0]).set_title("three learning rates")

# Each run takes the best rate that is sure to be safe. Columns of unlike size make that rate tiny.
runs = {}
for name, columns in {"raw": X, "scaled": scaled}.items():
    runs[name] = jaxreg.train(model, columns, y, lam=0, steps=10_000, tol=1e-8)
    print(f"{name} columns: α = {runs[name].learning_rate:.2g}, {runs[name].message}")
    axes[1].loglog(np.arange(1, 10_001), runs[name].cost[1:], label=f"{name} columns")
axes[1].set(xlabel="step", ylabel="cost J", title="feature scaling")
axes[1].legend()
figure.savefig("practice.png")

# The same gradient, one number at a time and as two matrix products.
X, y, w = random.normal(size=(1000, 30)), random.normal(size=1000), random.normal(size=30)


def looped() -> np.ndarray:
    m, n = X.shape
    gradient = np.zeros(n)
    for i in range(m):
        error = sum(w[j] * X[i, j] for j in range(n)) - y[i]
        for j in range(n):
            gradient[j] += error * X[i, j] / m
    return gradient


def vectorized() -> np.ndarray:
    return formulas.linear_gradient((w, 0.0), X, y, 0.0).w


slow, fast = (min(timeit.repeat(code, number=1, repeat=3)) for code in (looped, vectorized))
gap = np.abs(looped() - vectorized()).max()
print(f"vectorized code is {slow / fast:.0f} times as fast as loops, and agrees to {gap:.0e}")
