"""Time `sweep` on logistic regression written as a plain function, beside a loop of `optax.lbfgs`.

    python experiments/benchmark_plain.py [small] [large] [--repeats 3]

Both solve 100 λ on 5 folds and on all rows, in float64, and score the held-out rows. The optax loop is one
compiled scan over the λ, each started from the last answer. It stops at a gradient norm that is given to it:
the loosest, in half decades, at which its error on all rows is within 1e-6. Times run from NumPy input to
NumPy output, after compilation, and are the least of the repeats. `error` is the largest relative distance on
all rows from the built-in model's answer at tol=1e-11.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy.special import expit

import jaxreg

SIZES = {"small": (500, 30), "large": (20_000, 200)}
LAMS, FOLDS, ACCURACY = np.logspace(4, -2, 100), 5, 1e-6


def cost(params: Any, X: Any, y: Any, lam: Any) -> jax.Array:
    z = X @ params["w"] + params["b"]
    return jnp.mean(jnp.logaddexp(0, z) - y * z) + lam * (params["w"] @ params["w"]) / (2 * len(X))


def make_data(rows: int, features: int) -> tuple[np.ndarray, np.ndarray]:
    """Neighbouring columns have a correlation of 0.5."""
    random = np.random.default_rng(0)
    correlation = 0.5 ** np.abs(np.subtract.outer(np.arange(features), np.arange(features)))
    X = random.normal(size=(rows, features)) @ np.linalg.cholesky(correlation).T
    z = 2 * X @ random.normal(size=features) / np.sqrt(features)
    return X, 1.0 * (random.random(rows) < expit(z))


def zeros(X: np.ndarray) -> dict[str, np.ndarray]:
    return {"w": np.zeros(X.shape[1]), "b": np.zeros(())}


def with_jaxreg(X: np.ndarray, y: np.ndarray) -> Any:
    return jaxreg.sweep(cost, X, y, LAMS, init=zeros(X), cv=np.arange(len(X)) % FOLDS).params


def with_built_in(X: np.ndarray, y: np.ndarray) -> Any:
    return jaxreg.sweep(jaxreg.logistic(), X, y, LAMS, cv=np.arange(len(X)) % FOLDS).params._asdict()


@jax.jit
def optax_path(X: Any, y: Any, init: Any, tolerance: Any) -> Any:
    solver = optax.lbfgs()

    def solve(params: Any, lam: jax.Array) -> tuple[Any, Any]:
        function = partial(cost, X=X, y=y, lam=lam)
        value_and_grad = optax.value_and_grad_from_state(function)

        def step(carry: tuple) -> tuple:
            params, state = carry
            value, gradient = value_and_grad(params, state=state)
            update, state = solver.update(
                gradient, state, params, value=value, grad=gradient, value_fn=function
            )
            return optax.apply_updates(params, update), state

        def going(carry: tuple) -> jax.Array:
            count, gradient = (optax.tree.get(carry[1], name) for name in ("count", "grad"))
            return (count == 0) | ((count < 1000) & (optax.tree.norm(gradient) > tolerance))

        params = jax.lax.while_loop(going, step, (params, solver.init(params)))[0]
        return params, params

    return jax.lax.scan(solve, init, LAMS)[1]


held_out_losses = jax.jit(jax.vmap(cost, (0, None, None, None)))


def with_optax(X: np.ndarray, y: np.ndarray, tolerance: float, folds: int = FOLDS) -> Any:
    with jax.enable_x64(True):
        for fold in range(folds):
            test = np.arange(len(X)) % FOLDS == fold
            path = optax_path(X[~test], y[~test], zeros(X), tolerance)
            np.asarray(held_out_losses(path, X[test], y[test], 0.0))
        return jax.device_get(optax_path(X, y, zeros(X), tolerance))


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def compare(size: str, repeats: int) -> None:
    X, y = make_data(*SIZES[size])
    first = timed(partial(with_jaxreg, X, y))[0]
    exact = np.column_stack(jaxreg.sweep(jaxreg.logistic(), X, y, LAMS, cv=None, tol=1e-11).params)

    def error(params: Any) -> float:
        distance = np.linalg.norm(np.c_[params["w"], params["b"]] - exact, axis=1)
        return float(np.max(distance / np.linalg.norm(exact, axis=1)))

    tolerances = 10 ** np.arange(-7, -12, -0.5)
    tolerance = next(t for t in tolerances if error(with_optax(X, y, t, folds=0)) <= ACCURACY)
    with jax.enable_x64(True):
        train = np.arange(len(X)) % FOLDS > 0
        optax_path.lower(X[train], y[train], zeros(X), tolerance).compile()
    with_built_in(X, y)
    contenders = {
        "jaxreg.sweep, plain function": with_jaxreg,
        "loop of optax.lbfgs": partial(with_optax, tolerance=tolerance),
        "jaxreg.sweep, logistic()": with_built_in,
    }

    print(f"{size}: {len(LAMS)} λ on {FOLDS} folds, {len(X):,} × {X.shape[1]}; first call {first:.2f} s")
    rounds = [[timed(partial(work, X, y)) for work in contenders.values()] for _ in range(repeats)]
    seconds = np.min([[taken for taken, _ in results] for results in rounds], axis=0)
    for label, taken, (_, params) in zip(contenders, seconds, rounds[0], strict=True):
        print(f"  {label:30} {taken:7.3f} s  {taken / seconds[0]:5.1f}×  error {error(params):.0e}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sizes", nargs="*", default=list(SIZES), help="small, large, or both")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    for size in arguments.sizes:
        compare(size, arguments.repeats)
