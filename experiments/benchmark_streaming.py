"""Sweep a memory-mapped file, and compare its time per row with the same rows' in memory.

    python -m experiments.benchmark_streaming [--rows 1000000] [--features 500] [--folder DIR]

The default file is 4 GB, and is deleted afterwards. The in-memory run takes a quarter of the rows. The heap
is the process's anonymous resident memory, sampled every 20 ms: the file's own pages are the system's cache.
"""

import argparse
import tempfile
import threading
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import jaxreg

CHUNK = 20_000
LAMS = np.geomspace(1e6, 1e-2, 100)


def write(path: Path, m: int, n: int) -> np.ndarray:
    """Correlated columns. Returns the z of a linear model on them."""
    rng = np.random.default_rng(0)
    X, w, z = (
        np.lib.format.open_memmap(path, "w+", float, (m, n)),
        rng.normal(size=n) * 2 / n**0.5,
        np.empty(m),
    )
    for start in range(0, m, CHUNK):
        block = rng.standard_normal((min(CHUNK, m - start), n), np.float32)
        block[:, 1:] += 0.7 * block[:, :-1]
        X[start : start + CHUNK], z[start : start + CHUNK] = block, block @ w
    X.flush()
    return z


def timed(model: jaxreg.Model, X: Any, y: np.ndarray) -> tuple[float, float]:
    """Microseconds per row, and the peak heap in GB."""
    heap, done = [0], threading.Event()

    def watch() -> None:
        while not done.wait(0.02):
            memory = psutil.Process().memory_info()
            heap.append(memory.rss - memory.shared)

    threading.Thread(target=watch).start()
    start = time.perf_counter()
    try:
        assert jaxreg.sweep(model, X, y, LAMS * len(X) / 1e6).converged.all()
    finally:
        done.set()
    return (time.perf_counter() - start) / len(X) * 1e6, max(heap) / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--features", type=int, default=500)
    parser.add_argument("--folder")
    warnings.filterwarnings("ignore", "the best lam")
    options, rng = parser.parse_args(), np.random.default_rng(1)
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        z = write(Path(folder, "X.npy"), options.rows, options.features)
        X, part = np.load(Path(folder, "X.npy"), mmap_mode="r"), options.rows // 4
        jobs = {
            jaxreg.linear(): z + rng.normal(size=len(z)),
            jaxreg.logistic(): z + rng.logistic(size=len(z)) > 0,
        }
        streamed = {model: timed(model, X, y) for model, y in jobs.items()}
        held = np.array(X[:part])
        print(f"{X.nbytes / 1e9:.1f} GB, {X.shape[0]:,} × {X.shape[1]}, 100 λ × 5 folds\n")
        print("| model | streamed, µs per row | in memory | ratio | peak heap, GB |\n|---|---|---|---|---|")
        for model, y in jobs.items():
            jaxreg.sweep(model, held, y[:part], LAMS[:12])  # compiles, which would flatter the ratio
            (slow, heap), (quick, _) = streamed[model], timed(model, held, y[:part])
            print(f"| {model.name} | {slow:.1f} | {quick:.1f} | {slow / quick:.2f} | {heap:.2f} |")


if __name__ == "__main__":
    main()
