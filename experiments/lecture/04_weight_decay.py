"""The penalty's part of a step is the same as shrinking w by 1 − αλ/m before an unpenalized step."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import jaxreg
from jaxreg import formulas

size, y = np.loadtxt(Path(__file__).with_name("roughly_linear.csv"), delimiter=",", unpack=True)
X, m, lam, alpha, steps = size[:, None], len(y), 5.0, 0.2, 1500

# Four runs in one loop: with and without the penalty, with and without decay.
run = jaxreg.train(
    jaxreg.linear(), X, y, [0, lam], decay=[0, lam / m], learning_rate=alpha, steps=steps, record_params=True
)
free, penalized, decayed = run.path.w[0, 0], run.path.w[1, 0], run.path.w[0, 1]

by_hand = [formulas.Pair(np.zeros(1), np.zeros(()))]
for _ in range(steps):
    by_hand.append(formulas.weight_decay_step(formulas.linear_gradient, by_hand[-1], X, y, lam, alpha))
gap = max(np.abs(path - [params.w for params in by_hand]).max() for path in (penalized, decayed))
print(f"each step first multiplies w by 1 − αλ/m = {1 - alpha * lam / m:.4f}")
print(f"penalty, decay and the formula agree to {gap:.0e} over {steps:,} steps")
print(f"w ends at {penalized[-1, 0]:.4f}, and at {free[-1, 0]:.4f} with neither")

figure, ax = plt.subplots(figsize=(5.5, 3.8), layout="constrained")
ax.plot(free[:80], label="λ = 0")
ax.plot(penalized[:80], label=f"penalty, λ = {lam:g}")
ax.plot(decayed[:80], "o", markersize=4, markevery=2, fillstyle="none", label="decay = λ/m")
ax.set(xlabel="step", ylabel="w")
ax.legend()
figure.savefig("weight_decay.png")
