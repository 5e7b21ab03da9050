"""Costs with five parameters, so that the tests share the solver's programs."""

from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit


def logistic(params, X, y, lam):
    z = X @ params["w"] + params["b"]
    losses = jnp.maximum(z, 0) - z * y + jnp.log1p(jnp.exp(-jnp.abs(z)))  # autodiff is wrong at z = 0
    return losses.mean() + lam * (params["w"] @ params["w"]) / (2 * len(X))


@pytest.fixture(scope="session")
def by_hand():
    random = np.random.default_rng(0)
    X = random.normal(size=(61, 4)) * [1, 10, 0.1, 1] + [0, 0, 0, 3]
    y = 1.0 * (random.random(61) < expit(X @ [1, 0.1, 0, -0.5] + 1))
    return SimpleNamespace(cost=logistic, X=X, y=y, init={"w": np.zeros(4), "b": 0.0})
