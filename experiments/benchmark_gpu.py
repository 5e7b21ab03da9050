"""A cross-validated logistic sweep with the data on the device, beside scikit-learn and PyTorch.

    python -m experiments.benchmark_gpu [--rows 1000000] [--features 500] [--lams 100]

It runs on JAX's default device, whatever that is. The peers run if PyTorch is installed. Each is tightened
until it is within 1e-6, or stopped at --cap seconds.
"""

import argparse
import os
import time
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import Any

os.environ.setdefault("SCIPY_ARRAY_API", "1")  # scikit-learn's array API needs it before SciPy loads
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # leaves the peers room on the card

import jax
import numpy as np

import jaxreg
from experiments.benchmark import data
from experiments.benchmark.oracle import Oracle
from experiments.benchmark.problem import FOLDS, Job

Path = Iterator[tuple[np.ndarray, float]]  # (w, b) on all rows for each λ, after the folds' work on it


def with_scikit_learn(X: Any, y: Any, masks: Any, lams: np.ndarray, tol: float) -> Path:
    import sklearn
    import torch
    from sklearn.linear_model import LogisticRegression

    models = [LogisticRegression(tol=tol, max_iter=10_000, warm_start=True) for _ in masks]
    for lam in lams:
        with sklearn.config_context(array_api_dispatch=True):
            for model, mask in zip(models, masks, strict=True):
                z = model.set_params(alpha=lam).fit(X, y, sample_weight=mask).decision_function(X)
                float(torch.nn.functional.binary_cross_entropy_with_logits(z, y, 1 - mask))
        yield models[-1].coef_[0].cpu().numpy(), float(models[-1].intercept_[0])


def with_torch(X: Any, y: Any, masks: Any, lams: np.ndarray, tol: float) -> Path:
    """All folds of one λ in one L-BFGS run, warm-started from the λ before."""
    import torch

    theta = torch.zeros((X.shape[1] + 1, len(masks)), dtype=X.dtype, device=X.device, requires_grad=True)

    def losses() -> Any:
        z = X @ theta[1:] + theta[0]
        return torch.nn.functional.softplus(z, threshold=40) - y[:, None] * z

    for lam in lams:
        optimizer = torch.optim.LBFGS([theta], 1, 10_000, None, tol, 0, 10, "strong_wolfe")

        def cost(lam: float = lam) -> Any:
            theta.grad = None
            value = ((masks.T * losses()).sum() + lam / 2 * (theta[1:] ** 2).sum()) / len(X)
            value.backward()
            return value

        optimizer.step(cost)
        with torch.no_grad():
            ((1 - masks.T) * losses()).sum(dim=0).cpu()
        found = theta.detach()[:, -1].cpu().numpy().copy()
        yield found[1:], found[0]


def time_peer(
    peer: Callable[..., Path], arrays: tuple, lams: np.ndarray, error: Callable, cap: float
) -> tuple[float, str]:
    for tol in (1e-6, 1e-8, 1e-10):
        start = time.perf_counter()
        for w, b in peer(*arrays, lams, tol):  # noqa: B007
            if time.perf_counter() - start > cap:
                return cap, f"stopped, at tol={tol:g}: the ratio is at least this"
        seconds, worst = time.perf_counter() - start, error(w, b)
        if worst <= 1e-6:
            break
    return seconds, f"true error {worst:.1e}, at tol={tol:g}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name, default in (("rows", 1_000_000), ("features", 500), ("lams", 100), ("cap", 100)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options, rng, job = parser.parse_args(), np.random.default_rng(0), Job("logistic")
    X = data.columns("correlated", options.rows, options.features, rng)
    y = data.targets(job, X, 2, 0.5, rng)
    folds, lams, oracle = (
        data.folds(job, y, rng),
        np.geomspace(1e6, 1e-2, options.lams),
        Oracle(X, y, "logistic"),
    )

    def error(w: np.ndarray, b: float) -> float:
        return oracle.error(lams[-1], w, b)

    with jax.enable_x64(True):
        resident = jax.device_put(X).block_until_ready()
    times = []
    for _ in range(3):
        start = time.perf_counter()
        sweep = jaxreg.sweep(jaxreg.logistic(), resident, y, lams, cv=folds)
        times.append(time.perf_counter() - start)
    warm, worst = min(times[1:]), error(*sweep.at(lams[-1]).params)
    print(f"{X.shape[0]:,} × {X.shape[1]}, {len(lams)} λ × {FOLDS} folds, on {sweep.device} in {sweep.dtype}")
    print(f"jaxreg: {warm:.2f} s warm, {times[0]:.2f} s first; true error {worst:.1e} at the smallest λ")
    if find_spec("torch") is None:
        return

    import torch

    masks = (folds != np.arange(FOLDS + 1)[:, None]) * 1.0
    arrays = tuple(
        torch.as_tensor(a, device="cuda" if torch.cuda.is_available() else "cpu") for a in (X, y, masks)
    )
    for name, peer in (("scikit-learn", with_scikit_learn), ("PyTorch L-BFGS", with_torch)):
        seconds, remark = time_peer(peer, arrays, lams, error, options.cap)
        print(f"{name} on {arrays[0].device}: {seconds:.2f} s, {seconds / warm:.2g}× jaxreg's ({remark})")


if __name__ == "__main__":
    jax.config.update("jax_enable_compilation_cache", False)  # so that the first call compiles
    main()
