"""Five regularizers on made-up spectra, whose true weights are smooth, in a few bands, and never negative.

    python experiments/regularizers.py [--seed 0] [--out out/regularizers.png]

Each sees the same 80 spectra of 120 channels, and chooses its λ on the same 5 folds. The errors are mean
squares; the noise alone gives 1. The last column is the distance to the true weights, over their norm.
"""

import argparse
from pathlib import Path

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter1d

import jaxreg
from jaxreg import plots

ROWS, TEST_ROWS = 80, 20_000
CHANNELS = np.arange(120)
BAND = CHANNELS // 10
PEAKS = ((20, 40, 1.0), (80, 100, 0.6))  # first channel, last channel and height
TRUTH = sum(h * np.sin(np.pi * np.clip((CHANNELS - a) / (b - a), 0, 1)) ** 2 for a, b, h in PEAKS)

smoothness = jaxreg.Penalty(lambda w: jnp.sum(jnp.diff(w) ** 2) / 2)
MODELS = {
    "ridge": jaxreg.linear(jaxreg.l2()),
    "lasso": jaxreg.linear(jaxreg.l1()),
    "group lasso": jaxreg.linear(jaxreg.group_lasso(BAND)),
    "smooth": jaxreg.linear(smoothness),
    "smooth, non-negative": jaxreg.linear(smoothness, bounds=(0, None)),
}


def draw(rng: np.random.Generator, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Each spectrum is broad features plus noise in every channel."""
    broad, fine = rng.normal(size=(2, rows, len(CHANNELS)))
    X = gaussian_filter1d(broad, 3, axis=1) + 0.5 * fine
    return X, X @ TRUTH + rng.normal(size=rows)


def table(sweeps: dict[str, jaxreg.Sweep], X: np.ndarray, y: np.ndarray) -> str:
    lines = [f"{'regularizer':22}{'λ':>8}{'cross-validated':>18}{'test':>8}{'nonzero':>9}{'weights off':>13}"]
    for name, sweep in sweeps.items():
        best, w = np.nanargmin(sweep.mean_score), sweep.best.params.w
        held_out = f"{sweep.mean_score[best]:.2f} ± {sweep.score_se[best]:.2f}"
        test = np.mean((sweep.best.predict(X) - y) ** 2)
        off = np.linalg.norm(w - TRUTH) / np.linalg.norm(TRUTH)
        lines.append(
            f"{name:22}{sweep.best_lam:8.3g}{held_out:>18}{test:8.2f}{np.count_nonzero(w):9}{off:13.0%}"
        )
    return "\n".join(lines)


def figure(sweeps: dict[str, jaxreg.Sweep]) -> Figure:
    """For each regularizer, the chosen weights above the scores that chose them."""
    drawn, axes = plt.subplots(2, len(sweeps), figsize=(16, 6), layout="constrained", sharey="row")
    for (name, sweep), (above, below) in zip(sweeps.items(), axes.T, strict=True):
        above.plot(CHANNELS, sweep.best.params.w, label="fitted")
        above.plot(CHANNELS, TRUTH, "k--", linewidth=1, label="true")
        above.set(title=name, xlabel="channel")
        scores = sweep.lams, sweep.mean_score, sweep.score_se
        plots.score_curve(*scores, score_name="mean squared error", marks={"best": sweep.best_lam}, ax=below)
    for ax in axes[1, 1:]:
        ax.set_ylabel("")
        ax.get_legend().remove()
    axes[0, 0].set_ylabel("weight")
    axes[0, 0].legend(fontsize="small")
    return drawn


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("out/regularizers.png"), help="the figure's file")
    options = parser.parse_args()
    rng = np.random.default_rng(options.seed)
    X, y = draw(rng, ROWS)
    sweeps = {name: jaxreg.sweep(model, X, y, score="mse") for name, model in MODELS.items()}
    print(table(sweeps, *draw(rng, TEST_ROWS)))
    options.out.parent.mkdir(parents=True, exist_ok=True)
    figure(sweeps).savefig(options.out, dpi=72)
    print(f"The figure is in {options.out}.")


if __name__ == "__main__":
    main()
