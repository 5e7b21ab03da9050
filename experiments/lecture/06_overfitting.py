"""Too few features leave bias. Too many give a training cost near 0 that does not carry over."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import jaxreg
from jaxreg import plots

size, price = np.loadtxt(Path(__file__).with_name("to_overfit.csv"), delimiter=",", unpack=True)
figure, axes = plt.subplots(1, 3, figsize=(13, 3.8), layout="constrained")

# Seven numbers can pass through seven houses. Each house in turn then stands for a new one.
houses = {}
for degree in (1, 2, 6):
    houses[degree] = jaxreg.sweep(jaxreg.linear(), jaxreg.polynomial(size[:, None], degree), price, [0], cv=7)
    fit, held_out = houses[degree].best, houses[degree].mean_score[0]
    print(f"degree {degree}: training cost {fit.cost:.2g}, cost on a house left out {held_out:.2g}")
    curve = lambda x, fit=fit, degree=degree: fit.predict(jaxreg.polynomial(x, degree))  # noqa: E731
    plots.fitted_curve(curve, size, price, label=f"degree {degree}", ax=axes[0])
axes[0].set(xlabel="size", ylabel="price", ylim=(-2.5, 2), title="the seven houses")

# Where the truth is known, many training sets split the error into bias and variance.
random = np.random.default_rng(0)
x, new_x = np.linspace(-1, 1, 15)[:, None], np.linspace(-1, 1, 200)[:, None]
truth = np.sin(3 * new_x)
samples = np.sin(3 * x) + random.normal(0, 0.3, (15, 200))  # each column is a training set
degrees, bias, variance, predictions = range(1, 13), [], [], {}
for degree in degrees:
    fit = jaxreg.fit(jaxreg.linear(), jaxreg.polynomial(x, degree), samples, lam=0)
    predictions[degree] = fit.predict(jaxreg.polynomial(new_x, degree))
    bias.append(np.mean((predictions[degree].mean(axis=1, keepdims=True) - truth) ** 2))
    variance.append(predictions[degree].var(axis=1).mean())
for degree in (1, 3, 12):
    print(f"a sine at degree {degree}: bias² {bias[degree - 1]:.3f}, variance {variance[degree - 1]:.3f}")

for degree, colour, name in [(12, "C1", "high variance"), (1, "C0", "high bias")]:
    lines = axes[1].plot(new_x, predictions[degree][:, :12], color=colour, linewidth=0.7)
    lines[0].set_label(f"degree {degree}: {name}")
axes[1].plot(new_x, truth, "k--", label="truth")
axes[1].set(xlabel="x", ylabel="y", ylim=(-2.5, 2.5), title="fits to twelve training sets")
axes[1].legend(fontsize="small", loc="upper left")
axes[2].plot(degrees, np.transpose([bias, variance, np.add(bias, variance)]), ".-")
axes[2].set(xlabel="degree", ylabel="squared error", title="bias against variance")
axes[2].legend(["bias²", "variance", "their sum"], fontsize="small")
figure.savefig("overfitting.png")
