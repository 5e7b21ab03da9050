"""Time `train` on 64 values of λ, beside the loops that one would write by hand.

    python experiments/benchmark_training.py [logistic] [linear] [--repeats 3]

Every contender takes the same steps in float64 and keeps the cost history. Times run from NumPy input to
NumPy output, after compilation, and are the least of the repeats. `gap` is the largest difference of a
cost history from jaxreg's.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import expit

import jaxreg

ROWS, FEATURES, RATE = 20_000, 200, 0.1
LAMS = np.logspace(-2, 4, 64)
STEPS = {"logistic": 100, "linear": 1000}


def make_data(name: str) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    X = random.normal(size=(ROWS, FEATURES))
    z = X @ random.normal(size=FEATURES) / np.sqrt(FEATURES)
    return X, 1.0 * (random.random(ROWS) < expit(z)) if name == "logistic" else z + random.normal(size=ROWS)


def with_jaxreg(name: str, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    return jaxreg.train(getattr(jaxreg, name)(), X, y, LAMS, learning_rate=RATE, steps=STEPS[name]).cost


@partial(jax.jit, static_argnums=0)
def vmap_of_scan(name: str, X: Any, y: Any, lams: Any) -> jax.Array:
    def cost(params: Any, lam: jax.Array) -> jax.Array:
        w, b = params
        z = X @ w + b
        losses = jnp.logaddexp(0, z) - y * z if name == "logistic" else (z - y) ** 2 / 2
        return losses.mean() + lam * (w @ w) / (2 * ROWS)

    def descend(lam: jax.Array) -> jax.Array:
        def step(params: Any, _: None) -> tuple[Any, jax.Array]:
            value, gradient = jax.value_and_grad(cost)(params, lam)
            return jax.tree.map(lambda p, g: p - RATE * g, params, gradient), value

        return jax.lax.scan(step, (jnp.zeros(FEATURES), 0.0), length=STEPS[name])[1]

    return jax.vmap(descend)(lams)


def with_plain_jax(name: str, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    with jax.enable_x64(True):
        return np.asarray(vmap_of_scan(name, X, y, LAMS))


def with_numpy(name: str, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The logistic model, one λ after another."""
    costs = np.empty((len(LAMS), STEPS[name]))
    for history, lam in zip(costs, LAMS, strict=True):
        w, b = np.zeros(FEATURES), 0.0
        for step in range(STEPS[name]):
            z = X @ w + b
            history[step] = np.mean(np.logaddexp(0, z) - y * z) + lam * (w @ w) / (2 * ROWS)
            errors = expit(z) - y
            w, b = w - RATE * (errors @ X + lam * w) / ROWS, b - RATE * errors.mean()
    return costs


def timed(work: Callable[[], np.ndarray]) -> tuple[float, np.ndarray]:
    start = time.perf_counter()
    costs = work()
    return time.perf_counter() - start, costs


def compare(name: str, repeats: int) -> None:
    X, y = make_data(name)
    contenders = {"jaxreg.train": with_jaxreg, "jit(vmap(scan(value_and_grad)))": with_plain_jax}
    if name == "logistic":
        contenders["NumPy loop per λ"] = with_numpy
    first, ours = timed(partial(with_jaxreg, name, X, y))
    with jax.enable_x64(True):
        vmap_of_scan.lower(name, X, y, LAMS).compile()

    print(f"{name}: {len(LAMS)} λ × {STEPS[name]} steps, {ROWS:,} × {FEATURES}; first call {first:.2f} s")
    rounds = [[timed(partial(work, name, X, y)) for work in contenders.values()] for _ in range(repeats)]
    seconds = np.min([[taken for taken, _ in results] for results in rounds], axis=0)
    for label, taken, (_, costs) in zip(contenders, seconds, rounds[0], strict=True):
        gap = np.abs(costs - ours[:, : costs.shape[1]]).max()
        print(f"  {label:32} {taken:6.2f} s  {taken / seconds[0]:5.1f}×  gap {gap:.0e}")


if __name__ == "__main__":
    jax.config.update("jax_enable_compilation_cache", False)  # so that the first call compiles
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=list(STEPS), help="logistic, linear, or both")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    for model in arguments.models:
        compare(model, arguments.repeats)
