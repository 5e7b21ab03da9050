"""Tell whether a descent that failed has ended at a kink."""

import numpy as np

from jaxreg.solvers.iterative.scales import wide
from jaxreg.solvers.plain.control import FromPython
from jaxreg.solvers.plain.cost import Cost, values_and_gradients


def at_a_kink(control: FromPython, cost: Cost, theta: np.ndarray, lams: np.ndarray) -> np.ndarray:
    """Whether the gradient's change across each point stays, as the distance shrinks a hundredfold."""
    eps, rng = np.finfo(theta.dtype).eps, np.random.default_rng(0)
    size = np.abs(theta).max(axis=(1, 2)).clip(min=1e-3)
    direction = (wide(size) * rng.uniform(0.5, 1, theta.shape[-1])).astype(theta.dtype)

    def change(distance: float) -> np.ndarray:
        sides = [theta + side * direction for side in (-distance, distance)]
        below, above = (np.asarray(control.run(values_and_gradients, cost, a, lams)[1]) for a in sides)
        return np.abs(above - below)[:, 0]

    changes = np.array([change(10.0**-power) for power in range(2, int(-np.log10(eps)) - 1, 2)])
    far, near = changes[:-1], changes[1:]
    return ((near > far / 2) & (near > 1e-3 * changes[0].max(axis=1, keepdims=True))).any(axis=(0, 2))
