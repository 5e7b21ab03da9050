"""A quartic with 1000 w₃² + 1000 w₄² added to its cost behaves like a quadratic."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import jaxreg
from jaxreg import plots

size, price = np.loadtxt(Path(__file__).with_name("to_overfit.csv"), delimiter=",", unpack=True)
X, m = jaxreg.polynomial(size[:, None], 4), len(price)

# The penalty is λ/(2m) Σ p_j w_j², so 1000 on each square is λ = 2000 m.
quartic = jaxreg.fit(jaxreg.linear(), X, price, lam=0)
selective = jaxreg.fit(jaxreg.linear(jaxreg.l2([0, 0, 1, 1])), X, price, lam=2000 * m)
quadratic = jaxreg.fit(jaxreg.linear(), X[:, :2], price, lam=0)

figure, ax = plt.subplots(figsize=(5.5, 3.8), layout="constrained")
for name, fit in {
    "quartic": quartic,
    "quartic, w₃ and w₄ penalized": selective,
    "quadratic": quadratic,
}.items():
    print(f"{name}: w = {np.array2string(fit.params.w, precision=5, suppress_small=True)}")
    degree = len(fit.params.w)
    plots.fitted_curve(
        lambda x, f=fit, d=degree: f.predict(jaxreg.polynomial(x, d)), size, price, label=name, ax=ax
    )
ax.lines[-1].set_dashes([4, 4])
ax.set(xlabel="size", ylabel="price")
figure.savefig("selective_penalty.png")
