"""One update rule trains both models, and `train` takes the same steps without being told the rule."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy.special import expit

import jaxreg
from jaxreg import formulas, plots

size, price = np.loadtxt(Path(__file__).with_name("roughly_linear.csv"), delimiter=",", unpack=True)
X, m, lam, steps = size[:, None], len(size), 0.5, 1500
cases = {  # the model, its targets, its f as a function of z, and α
    "linear": (jaxreg.linear(), price, lambda z: z, 0.5),
    "logistic": (jaxreg.logistic(), 1.0 * (price > 1.3), expit, 2.0),
}
figure, axes = plt.subplots(1, 2, figsize=(9, 3.8), layout="constrained")

step_gap, fit_gap = {}, {}
for ax, (name, (model, y, f, alpha)) in zip(axes, cases.items(), strict=True):
    w, b, by_hand = np.zeros(1), 0.0, []
    for _ in range(steps + 1):
        by_hand.append([*w, b])
        errors = f(X @ w + b) - y
        w, b = w - alpha * (errors @ X / m + lam / m * w), b - alpha * errors.mean()  # both at once

    run = jaxreg.train(model, X, y, lam, learning_rate=alpha, steps=steps, record_params=True)
    step_gap[name] = np.abs(np.column_stack(run.path) - by_hand).max()
    fit_gap[name] = np.abs(np.hstack(run.params) - np.hstack(jaxreg.fit(model, X, y, lam).params)).max()
    print(f"{name}: w = {run.params.w[0]:.6f}, b = {run.params.b:.6f}")
    print(f"  within {step_gap[name]:.0e} of the rule at every step; ends {fit_gap[name]:.0e} from fit")

    cost = getattr(formulas, f"{name}_cost")
    grid = [np.linspace(values.min() - 0.5, values.max() + 0.5, 50) for values in run.path]
    plots.cost_surface(lambda w, b, J=cost, y=y: J(([w], b), X, y, lam), *grid, path=run.path, ax=ax)
    ax.set_title(f"{name}, α = {alpha}")
figure.savefig("gradient_descent.png")
