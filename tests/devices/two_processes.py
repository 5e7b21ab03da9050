"""One of two processes that share a sweep: python two_processes.py PORT NUMBER FOLDER."""

import os
import sys
from pathlib import Path

import jax
import numpy as np

import jaxreg

address, number, folder = f"127.0.0.1:{sys.argv[1]}", int(sys.argv[2]), Path(sys.argv[3])
jax.distributed.initialize(address, 2, number, coordinator_bind_address=address, heartbeat_timeout_seconds=20)
mesh = jax.sharding.Mesh(np.array(jax.devices()), ("rows",))
data = {name: np.split(values, [100])[number] for name, values in np.load(folder / "rows.npz").items()}
X, lams, found = data["X"], np.geomspace(1e2, 1e-2, 20), {}

jobs = {
    "ridge": (jaxreg.linear(), data["linear"], {"cv": "loo"}),
    "logistic": (jaxreg.logistic(), data["logistic"], {"cv": data["folds"], "score": "auc"}),
    "lasso": (jaxreg.logistic(jaxreg.l1()), data["logistic"], {"cv": 3, "groups": data["folds"]}),
}
for name, (model, y, options) in jobs.items():
    sweep = jaxreg.sweep(model, X, y, lams, mesh=mesh, **options)
    found |= {f"{name} w": sweep.params.w, f"{name} score": sweep.mean_score}
if number == 0:
    sweep.best.save(folder / "model.json")  # one process alone must be able to
try:
    jaxreg.fit(jaxreg.linear(), X * [1, np.nan][number], data["linear"], mesh=mesh)
except jaxreg.InputError as error:
    found["complaint"] = str(error)
np.savez(folder / f"{number}.npz", **found)


def dies(y, prediction, weights):
    return os._exit(9) if number == 1 else 0.0


jaxreg.sweep(jaxreg.linear(), X, data["linear"], lams, score=dies, mesh=mesh)
