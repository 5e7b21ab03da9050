"""Write a release's pickle: run it in that release's folder here, with that release of jaxreg."""

import pickle
from pathlib import Path

import numpy as np

import jaxreg

X = np.random.default_rng(0).normal(size=(12, 2))
y = X[:, 0] + X[:, 1] ** 2
fits = [
    jaxreg.fit(jaxreg.linear(), X, y),
    jaxreg.fit(jaxreg.huber(0.5, jaxreg.l1([1, 2])), X, y),
    jaxreg.fit(jaxreg.poisson(), X, y**2),
    jaxreg.fit(jaxreg.softmax(), X, np.arange(12) % 3),
    jaxreg.sweep(jaxreg.logistic(), X, y > 0.5, [1.0, 0.1], cv=None),
]
predictions = [fit.predict(X) for fit in [*fits[:-1], fits[-1].at(0.1)]]
Path("fits.pickle").write_bytes(pickle.dumps((fits, X, predictions)))
