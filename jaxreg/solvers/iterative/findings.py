"""The evidence for a window's certificates, where its descent has ended."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxreg.solvers import certificate
from jaxreg.solvers.iterative import own_terms, tableau
from jaxreg.solvers.iterative.active_set import ActiveSet
from jaxreg.solvers.iterative.descent import Descent
from jaxreg.solvers.iterative.preconditioners import Inverse, Kronecker
from jaxreg.solvers.iterative.scales import dot, norm, wide
from jaxreg.solvers.iterative.window import BesideProx, Window

KINDRED = 30  # columns on which a zero may depend, in effect


class Findings(NamedTuple):
    evidence: certificate.Evidence
    softness: Array  # the smooth penalty's share of the Hessian, for each unit of λ
    # How far the slope of a column of unit size may be from its value at the minimizer. Once only rounding is
    # left it is negative, so that a slope which is level with its threshold counts as a tie.
    drift: Array
    is_resolved: Array  # the penalty's slope stands far above the rounding in the gradient


def examine(window: Window, found: Descent) -> Findings:
    """Both rounding and the Hessian's changes are weighed by the diagonal of its inverse."""
    scales, model, lams, point, pivots = window.scales, window.model, window.lams, found.point, found.pivots
    theta, steepest, eps = point.theta, window.curvature.steepest, jnp.finfo(point.theta.dtype).eps
    noise, added = window.noise(theta, point.losses.gradient), model.floor
    granted = model.granted if isinstance(model, BesideProx) else tableau.granted(scales, model.mu)
    if isinstance(model, BesideProx):
        assert point.minimum is not None
        variance, noise = point.minimum.variance, noise + point.minimum.blur
    elif isinstance(model, ActiveSet):
        assert pivots is not None
        variance = model.variance(pivots, certificate.is_doubtful(window.lasso, window.ridge, noise))
        # A zero's own curvature also holds what was added to the columns that it depends on.
        noise, added = noise * (1 + certificate.TIE * (theta == 0)), added * (1 + KINDRED * (theta == 0))
    else:
        variance = model.variance(lams, scales)
    in_z = eps * scales.extent(theta) + norm(theta * scales.blur)
    spread = jnp.sqrt(dot(variance, noise**2)) + in_z * jnp.sqrt(steepest)
    hidden = tuple(spread * jnp.sqrt(dot(variance, unit**2)) for unit in (scales.rms, scales.sd))

    softness, lost = dot(variance, scales.ridge), jnp.sum(point.losses.lost * variance.max(axis=-1), axis=-1)
    stiffness = 0 if window.P is None else jnp.abs(window.P).sum(axis=2).reshape(variance[:, :1].shape)
    if window.P is not None:
        softness = (
            model.softness if isinstance(model, Inverse) else jnp.sum(variance * stiffness, axis=(2, 3))
        )
        if not scales.regularizer.is_quadratic:
            lost += lams * dot(variance, own_terms.change(scales.regularizer, window.P, theta))
    if not isinstance(model, Kronecker):
        served = jnp.clip(lams, model.mu / certificate.DRIFT, 2 * certificate.DRIFT * model.mu)
        lost += jnp.abs(served - lams) * softness
    if pivots is not None:  # a pivot hides negative curvature
        sound = pivots.complete & (scales.convex | (pivots.filled == 0))
        lost = jnp.where(sound[:, None], lost, jnp.inf)

    flat, floor = dot(variance, granted), dot(variance, added)
    if scales.regularizer is None:
        is_clear = ((window.lasso > noise / eps**0.4) | (scales.live == 0) | (window.lasso == 0)).all(
            axis=(2, 3)
        )
        is_resolved = is_clear & ~((window.lasso == 0) & (scales.live > 0))[..., 1:].any(axis=(2, 3))
    else:  # a penalty that is too weak to be seen would break a tie all the same
        pull = jnp.abs(window.pull(theta, point)) + wide(lams) * stiffness * jnp.abs(theta)
        is_clear = ((pull > noise / eps**0.4) | (pull * variance == 0)).all(axis=(2, 3))
        if window.P is not None:  # so would one whose curvature the flatness outweighs
            is_clear &= ((wide(lams) * stiffness > granted) | (stiffness * variance == 0)).all(axis=(2, 3))
        # Along a direction with no penalty, saturated rows may hide a cost that falls for ever.
        may_escape = ((pull == 0) & (variance > 0))[..., 1:].any(axis=(2, 3)) | (
            not scales.regularizer.is_built_in
        )
        is_resolved = is_clear & ~(may_escape & window.curvature.saturated)
        floor += flat * ~is_resolved
    evidence = certificate.Evidence(point.error, scales.relative(hidden, theta), lost, floor, flat)
    is_exact = is_clear & (evidence.step <= certificate.attainable(evidence.rounding)) & (softness == 0)
    level, fall = jnp.max(noise / scales.rms, axis=(2, 3)), jnp.abs(dot(point.gradient, point.step))
    drift = jnp.where(is_exact, -level, level + 2 * jnp.sqrt(scales.total * steepest * fall))
    return Findings(evidence, softness, drift, is_resolved)
