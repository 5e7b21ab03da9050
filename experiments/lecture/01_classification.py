"""Why a straight line fails on 0/1 targets, and how the sigmoid's z = 0 draws a decision boundary."""

import matplotlib.pyplot as plt
import numpy as np

import jaxreg
from jaxreg import plots

figure, axes = plt.subplots(1, 3, figsize=(13, 3.8), layout="constrained")

# One very large tumour, plainly malignant, tilts the line until it misses another.
size = np.array([[1.0], [2], [3], [4], [5], [6], [7], [8], [40]])
malignant = np.array([0, 0, 0, 0, 1, 1, 1, 1, 1])
line = jaxreg.fit(jaxreg.linear(), size, malignant, lam=0)
sigmoid = jaxreg.fit(jaxreg.logistic(), size, malignant, lam=0.1)
line_errors = np.sum((line.predict(size) >= 0.5) != malignant)
sigmoid_errors = np.sum(sigmoid.classify(size) != malignant)
crossing = -sigmoid.params.b / sigmoid.params.w[0]
print(f"line: {line_errors} of 9 wrong, and a 'probability' of {line.predict(size).max():.2f}")
print(f"sigmoid: {sigmoid_errors} wrong; z = 0, where it gives 0.5, at size {crossing:.2f}")
plots.fitted_curve(line.predict, size, malignant, label="straight line", ax=axes[0])
plots.fitted_curve(sigmoid.predict, size, malignant, label="sigmoid", ax=axes[0])
axes[0].axhline(0.5, color="0.6", linestyle=":")
axes[0].set(xlabel="size", ylabel="malignant", title="the 0.5 threshold")

# Polynomial columns bend the boundary.
X = np.random.default_rng(0).uniform(-1.5, 1.5, (150, 2))
y = (X[:, 0] - 0.7) ** 2 + (X[:, 1] - 0.5) ** 2 < 1.4
accuracy = {}
for ax, degree in zip(axes[1:], (1, 2), strict=True):
    fit = jaxreg.fit(jaxreg.logistic(), jaxreg.polynomial(X, degree), y, lam=0.01)
    accuracy[degree] = np.mean(fit.classify(jaxreg.polynomial(X, degree)) == y)
    print(f"degree {degree}: {accuracy[degree]:.0%} of the rows are on the right side")
    plots.decision_boundary(lambda X, f=fit, d=degree: f.predict(jaxreg.polynomial(X, d)), X, 1 * y, ax=ax)
    ax.set_title(f"z = 0 at degree {degree}")
figure.savefig("classification.png")
