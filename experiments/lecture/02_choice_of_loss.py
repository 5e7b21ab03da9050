"""Squared error on a sigmoid makes a cost that is not convex. Log-loss makes one that is."""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jaxreg
from jaxreg import plots

X, y = np.arange(6.0)[:, None], np.array([0.0, 0, 1, 0, 1, 1])
models = {
    "squared error": jaxreg.Model(lambda z, y: (jax.nn.sigmoid(z) - y) ** 2 / 2),
    "log-loss": jaxreg.logistic(),
}
ws, bs = np.linspace(-4, 6, 45), np.linspace(-16, 8, 45)
figure = plt.figure(figsize=(13, 3.8), layout="constrained")

least_curvature = {}
with jax.enable_x64(True):
    for panel, (name, model) in enumerate(models.items(), start=1):
        cost = jax.jit(lambda theta, model=model: model(jaxreg.Params(theta[:1], theta[1]), X, y, 0.0))
        hessians = jax.jit(jax.vmap(jax.hessian(cost)))(np.reshape(np.meshgrid(ws, bs), (2, -1)).T)
        least_curvature[name] = np.linalg.eigvalsh(hessians).min()
        print(f"{name}: the Hessian's least eigenvalue over the surface is {least_curvature[name]:.2g}")
        ax = figure.add_subplot(1, 3, panel, projection="3d", title=name)
        plots.cost_surface(lambda w, b, cost=cost: cost(np.array([w, b])), ws, bs, ax=ax)

    # The two curves and their one-line form are the library's loss.
    f = np.linspace(0.01, 0.99, 99)
    losses = [np.asarray(models["log-loss"].loss(jnp.log(f / (1 - f)), label)) for label in (0.0, 1.0)]
gap = max(np.abs(losses[y] - (-y * np.log(f) - (1 - y) * np.log(1 - f))).max() for y in (0, 1))
print(f"the loss differs from −y log f − (1 − y) log(1 − f) by at most {gap:.0e}")

ax = figure.add_subplot(1, 3, 3, xlabel="prediction f", ylabel="loss", title="log-loss of one row")
ax.plot(f, losses[1], label="y = 1: −log f")
ax.plot(f, losses[0], label="y = 0: −log(1 − f)")
ax.legend()
figure.savefig("choice_of_loss.png")
