"""`argmin` of a plain function: one cell in traced code, differentiated by the implicit function theorem."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxreg.solvers import certificate
from jaxreg.solvers.iterative.scales import norm
from jaxreg.solvers.plain import newton, rounds
from jaxreg.solvers.plain.control import Traced
from jaxreg.solvers.plain.cost import Cost
from jaxreg.solvers.plain.curvature import preconditioner_at

REFINEMENTS = 3  # each takes out more of what the curvature granted to flat directions does to the others


def minimizer(cost: Cost, init: Array, lam: Array) -> Array:
    """NaN where no minimum is found. It goes on to nearly the last digit, as finite differences need."""
    fixed, init, lams = lax.stop_gradient((cost, init[None, None], lam[None]))
    tol, eps = certificate.TOLERANCES[init.dtype.name], float(jnp.finfo(init.dtype).eps)
    found = rounds.minimize(Traced(), fixed, rounds.start(lams, init, init, tol, aim=2 * eps))
    good = certificate.is_converged(found.error, found.settled, tol) & (lams >= 0)
    every = jnp.ones(1, bool)
    model = preconditioner_at(fixed, found.theta, lams, every)

    def solve(times: Callable[[Array], Array], right: Array) -> Array:
        left_over = eps**0.8 * norm(model.whiten(right))

        def refine(_: Array, x: Array) -> Array:
            residual = model.whiten(right - times(x))
            more, known, _ = newton.solve(times, model, residual, left_over, every)
            return jnp.where(known & good, x + model.unwhiten(more), jnp.nan)

        return lax.fori_loop(0, REFINEMENTS, refine, jnp.zeros_like(right))

    theta = lax.custom_root(
        lambda theta: jax.grad(cost)(theta, lam),
        jnp.where(good, found.theta, jnp.nan),
        solve=lambda _, theta: theta,
        tangent_solve=partial(lax.custom_linear_solve, solve=solve, symmetric=True),
    )
    return theta[0, 0]
