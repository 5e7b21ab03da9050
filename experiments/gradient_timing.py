"""Time `check_gradient`: the first call, which compiles, and a second one."""

import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg import check_gradient, formulas, logistic

INPUTS, WIDTH = 400, 250  # a network of 100,250 parameters


def network(params: Any, X: Any, y: Any, lam: Any) -> Any:
    hidden, out = params
    return jnp.mean((jax.nn.relu(X @ hidden) @ out - y) ** 2) + lam * jnp.sum(hidden**2) / len(y)


def time_twice(label: str, model: Any, gradient: Any, m: int, n: int, params: Any = None) -> None:
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(m, n)), rng.integers(2, size=m).astype(float)
    print(f"{label}, {m:,} × {n:,}:", end="")
    for call in ("first", "second"):
        start = time.perf_counter()
        report = check_gradient(model, gradient, X, y, params=params)
        print(f"  {call} {time.perf_counter() - start:.2f} s", end="")
    print(f"  {report.verdict}")


def main() -> None:
    for m, n in [(100, 5), (20_000, 200), (100, 100_000)]:
        time_twice("logistic, NumPy gradient", logistic(), formulas.logistic_gradient, m, n)
    rng = np.random.default_rng(0)
    params = rng.normal(size=(INPUTS, WIDTH)) / INPUTS**0.5, rng.normal(size=WIDTH) / WIDTH**0.5
    time_twice("ReLU network, jax.grad", network, jax.grad(network), 1000, INPUTS, params)


if __name__ == "__main__":
    jax.config.update("jax_enable_compilation_cache", False)  # so that the first call compiles
    main()
