"""Under plain descent an L2 penalty and weight decay are one thing. Under Adam they are two.

Adam rescales the penalty's gradient along with the rest, and still ends at the ridge answer. It does not
rescale decay. On full batches its step is about α however large the gradient, so decay balances it at
|w| = 1/decay: large weights are capped, and small ones are left alone.
"""

from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import optax

import jaxreg

random = np.random.default_rng(0)
m, steps = 200, 20_000
X = random.normal(size=(m, 6))
y = X @ [3, -2, 1.4, -0.8, 0.4, 0.15] + random.normal(0, 0.5, m)
model, decays = jaxreg.linear(), np.logspace(-1, 1, 21)
lams = m * decays  # under plain descent, the same runs

schedule = optax.cosine_decay_schedule(0.02, steps)
adam = partial(optax.adam, b2=0.99)  # forgets the first, large gradients sooner than the default
weights = {}
for name, optimizer in {"plain descent": optax.sgd, "Adam": adam}.items():
    settings = dict(optimizer=optimizer, learning_rate=schedule, steps=steps, record_every=steps)
    penalized = jaxreg.train(model, X, y, lam=lams, **settings).params.w
    decayed = jaxreg.train(model, X, y, lam=0, decay=decays, **settings).params.w
    weights[name] = penalized, decayed
    print(f"{name}: L2 and decay differ by up to {np.abs(penalized - decayed).max():.2g}")

ridge = jaxreg.sweep(model, X, y, lams, cv=None).params.w
print(f"Adam with L2 is within {np.abs(penalized - ridge).max():.0e} of the ridge path")
for name, w in {"L2": penalized[10], "decay": decayed[10]}.items():
    print(f"Adam with {name}, at λ/m = decay = {decays[10]:g}: w = {np.round(w, 2)}")

figure, axes = plt.subplots(1, 2, figsize=(9, 3.8), layout="constrained", sharey=True)
axes[0].semilogx(decays, penalized)
axes[0].set(xlabel="λ/m", ylabel="weight", title="Adam with an L2 penalty")
axes[1].semilogx(decays, decayed)
axes[1].fill_between(decays, -1 / decays, 1 / decays, color="0.92", label="|w| ≤ 1/decay")
axes[1].set(xlabel="decay", ylim=(-2.5, 3.5), title="Adam with decoupled decay")
axes[1].legend()
figure.savefig("adam_and_decay.png")
