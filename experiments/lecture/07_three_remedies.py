"""More rows, fewer features and regularization each cure an overfitted model."""

import matplotlib.pyplot as plt
import numpy as np

import jaxreg
from jaxreg import plots

random = np.random.default_rng(0)
X = random.normal(size=(1000, 30))
y = X @ (1.5 * 0.7 ** np.arange(30)) + random.normal(size=1000)  # each feature matters less than the last
few, new = slice(40), (X[500:], y[500:])
model = jaxreg.linear()
figure, axes = plt.subplots(1, 3, figsize=(13, 3.8), layout="constrained", sharey=True)

curve = jaxreg.learning_curve(model, X[:500], y[:500], lam=0, sizes=[40, 50, 70, 100, 150, 250, 400])
curve.plot(axes[0]).set_title("more rows")

counts = np.arange(1, 31)
subsets = [jaxreg.sweep(model, X[few, :n], y[few], [0]) for n in counts]
held_out, se, training = (
    np.concatenate([s.table()[key] for s in subsets]) for key in ("mean_score", "score_se", "train_score")
)
kept = counts[held_out.argmin()]
plots.learning_curve(counts, held_out, se, training, ax=axes[1])
axes[1].set(xlabel="features kept, of 30", title="fewer features")

sweep = jaxreg.sweep(model, X[few], y[few], np.logspace(-1, 3, 40))
plots.score_curve(sweep.lams, sweep.mean_score, sweep.score_se, sweep.train_score, ax=axes[2])
axes[2].set(ylim=(0, 4), title="regularization")
figure.savefig("three_remedies.png")

fits = {
    "40 rows, 30 features": jaxreg.fit(model, X[few], y[few], lam=0),
    "400 rows": jaxreg.fit(model, X[:400], y[:400], lam=0),
    f"{kept} features": subsets[kept - 1].best,
    f"λ = {sweep.best_lam:.2g}": sweep.best,
}
new_loss = []
for name, fit in fits.items():
    w = fit.params.w
    new_loss.append(np.mean((fit.predict(new[0][:, : len(w)]) - new[1]) ** 2) / 2)
    print(f"{name}: loss {new_loss[-1]:.2f} on new rows; {len(w)} weights, norm {np.linalg.norm(w):.2f}")
