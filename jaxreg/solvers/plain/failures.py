"""Look around a point for what its derivatives cannot show: a kink, or a cost that falls for ever."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg.solvers.iterative.scales import wide
from jaxreg.solvers.plain.control import FromPython
from jaxreg.solvers.plain.cost import Cost, values, values_and_gradients
from jaxreg.solvers.plain.rounds import State

LOPSIDED = 1e6


def runs_away(cost: Cost, state: State) -> Array:
    """Whether a flat direction is only the tail of a fall, too slight for rounding to show.

    Among tied minima, the cost does much the same on both sides. Here it rises inwards, and never outwards.
    """
    sides = jnp.stack([state.theta - state.flat, state.theta + state.flat])
    inwards, outwards = lax.map(lambda theta: values(cost, theta, state.lams), sides) - state.value
    noise = jnp.finfo(inwards.dtype).eps ** 0.5 * jnp.abs(state.value)
    return (inwards > noise) & (outwards < jnp.maximum(inwards / LOPSIDED, noise / 1000))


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
