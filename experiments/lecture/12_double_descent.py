"""Without a penalty, the test error of random features peaks where they just fit every row.

Beyond the peak it falls a second time. Choosing λ by leave-one-out removes the peak altogether.
"""

import matplotlib.pyplot as plt
import numpy as np

import jaxreg

m, inputs, draws = 100, 10, 9
widths = np.array([5, 10, 20, 40, 60, 80, 90, 99, 110, 125, 160, 250, 500, 1000])  # with b, 99 fit 100 rows
model, random = jaxreg.linear(), np.random.default_rng(0)

errors = np.empty((draws, len(widths), 2))
for draw in range(draws):
    x = random.normal(size=(m + 1000, inputs))
    y = x.sum(axis=1) / np.sqrt(inputs) + random.normal(0, 0.4, len(x))
    features = np.maximum(x @ random.normal(size=(inputs, widths.max())), 0)
    for i, width in enumerate(widths):
        X = features[:, :width]
        free = jaxreg.fit(model, X[:m], y[:m], lam=0)
        tuned = jaxreg.sweep(model, X[:m], y[:m], cv="loo").best
        errors[draw, i] = [np.mean((fit.predict(X[m:]) - y[m:]) ** 2) for fit in (free, tuned)]

unpenalized, best = np.median(errors, axis=0).T
print(f"median test MSE of {draws} draws, {m} training rows\nfeatures    λ = 0   best λ")
for row in zip(widths, unpenalized, best, strict=True):
    print("{:8} {:8.2f} {:8.2f}".format(*row))

figure, ax = plt.subplots(figsize=(5.5, 3.8), layout="constrained")
ax.loglog(widths, unpenalized, ".-", label="λ = 0")
ax.loglog(widths, best, ".-", label="λ by leave-one-out")
ax.axvline(m - 1, color="0.6", linestyle=":", label="as many parameters as rows")
ax.set(xlabel="random features", ylabel="test MSE")
ax.legend(fontsize="small", loc="upper left")
figure.savefig("double_descent.png")
