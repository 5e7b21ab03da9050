"""`argmin` of a plain function."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxreg


def test_derivatives_match_finite_differences(by_hand):
    """In λ, in X, and in a value that the function closes over. The last parameter is unused."""

    def held_out(point):
        lam, stretch, centre = point

        def cost(params, X, y, lam):
            return by_hand.cost(params, X, y, lam) + jnp.sum((params["w"] - centre) ** 2) / 100

        X, init = by_hand.X[:40] * jnp.array([1, stretch, 1, 1]), by_hand.init | {"unused": 1.0}
        return by_hand.cost(jaxreg.argmin(cost, X, by_hand.y[:40], lam, init=init), by_hand.X, by_hand.y, 0)

    point, h = np.array([2.0, 0.5, 0.3]), 1e-5
    with jax.enable_x64(True):
        points = np.vstack([point, point + h * np.eye(3), point - h * np.eye(3), [-1, 1, 1]])
        values, slopes = jax.device_get(jax.jit(jax.vmap(jax.value_and_grad(held_out)))(points))
    np.testing.assert_allclose(slopes[0], (values[1:4] - values[4:7]) / (2 * h), rtol=1e-5)
    assert np.isnan(values[-1])


def test_second_derivatives_beyond_a_saddle():
    """From the saddle at 0, the minimum of (u v − s)²/2 + λ(u² + v²)/2 has u² = s − λ."""

    def cost(params, X, y, lam):
        return ((params[0] * params[1] - X) ** 2 + lam * params @ params) / 2

    def size(lam):
        return jnp.abs(jaxreg.argmin(cost, 5.0, None, lam, init=jnp.zeros(2))[0])

    def with_slope(lam):
        return jnp.stack(jax.jvp(size, (lam,), (1.0,)))

    (value, slope), (_, bend) = jax.jit(lambda lam: jax.jvp(with_slope, (lam,), (1.0,)))(1.0)
    assert value.dtype == np.float32
    np.testing.assert_allclose([value, slope, bend], [2, -1 / 4, -1 / 32], rtol=1e-4)


def test_bad_input_is_refused(by_hand):
    arguments = by_hand.cost, by_hand.X, by_hand.y
    with pytest.raises(jaxreg.InputError, match="needs init"):
        jaxreg.argmin(*arguments, 1.0)
    with pytest.raises(jaxreg.InputError, match=r"use jax\.vmap"):
        jaxreg.argmin(*arguments, [1.0, 2.0], init=by_hand.init)
    with pytest.raises(jaxreg.InputError, match="weights needs a Model"):
        jaxreg.argmin(*arguments, 1.0, np.ones(61), init=by_hand.init)
