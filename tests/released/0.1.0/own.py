import jax.numpy as jnp

import jaxreg


def gamma(z, y):
    return z + y * jnp.exp(-z)


model = jaxreg.Model(gamma, inverse_link=jnp.exp)
