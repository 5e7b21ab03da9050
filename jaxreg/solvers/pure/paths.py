"""Set one target's problem up for the iterative solvers, and follow its whole path in one program."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxreg.design.blocks import Blocks
from jaxreg.inputs.snapshot import may_have_kinks
from jaxreg.model import Model, Params
from jaxreg.regularizer import Regularizer
from jaxreg.solvers import certificate
from jaxreg.solvers.iterative import continuation, planning, tableau, working_set
from jaxreg.solvers.iterative.costs import Form, RowCost
from jaxreg.solvers.iterative.planning import Plan, Workload
from jaxreg.solvers.iterative.scales import Scales, flatness
from jaxreg.solvers.iterative.state import begin
from jaxreg.solvers.iterative.subproblem import has_root
from jaxreg.solvers.pure.start import start_of
from jaxreg.solvers.pure.whitening import centred, is_valid, whiten
from jaxreg.solvers.row_loss import RowLoss
from jaxreg.terms import ElasticNet

MOST_WEIGHTS = 4096  # in the working set of an elastic net, which may select any number


def solve(
    model: Model,
    outputs: tuple[int, ...],
    X: Array,
    y: Array,
    lams: Array,
    weights: Array,
    offset: Array | None = None,
) -> tuple[Params, Array]:
    """For `lams` in any order."""
    instance, valid = (
        Instance(model, outputs, X, y, weights / weights.sum(), offset),
        (lams >= 0) & (lams < jnp.inf),
    )
    lams = jnp.where(valid, lams, jnp.max(lams, where=valid, initial=0))
    order = jnp.argsort(-lams)
    path = (SmoothPath if is_whitened(model) else ScaledPath)(instance, lams[order] / weights.sum())
    found = instance.answers(path.unscaled, path.error, path.centre)
    return jax.tree.map(lambda a: jnp.where(valid, a[jnp.argsort(order)].T, jnp.nan).T, found)


def is_whitened(model: Model) -> bool:
    """An L2 penalty stays diagonal in a basis that makes the columns white."""
    return model.is_elastic_net and model.is_smooth


def has_even_weights(model: Model) -> bool:
    return all(isinstance(term, ElasticNet) and term.weights is None for term in model.penalty.terms)


@dataclass
class Instance:
    """The weights sum to 1, and λ is in the same units."""

    model: Model
    outputs: tuple[int, ...]
    X: Array
    y: Array
    weights: Array
    offset: Array | None  # (m, k)

    def __post_init__(self) -> None:
        self.loss, family = RowLoss(self.model.loss, self.outputs), self.model.family
        penalty, n = self.model.penalty, self.X.shape[1]
        self.held = jnp.asarray(penalty.held(n))
        self.p = jnp.where(self.held, 1, penalty.per_feature(n)).astype(self.X.dtype)
        self.X = jnp.where(self.held, 0, self.X)
        self.start = start_of(self.model, self.loss, self.y, self.weights, self.offset)
        self.is_rough = (
            family.self_concordance == np.inf if family.is_built_in else may_have_kinks(self.model)
        )
        self.sd = jnp.sqrt(self.weights @ centred(self.X, self.weights, intercept=True)[0] ** 2)
        rows = len(self.X) if has_root(self.model) and family.is_built_in and len(self.X) < n else 0
        self.k, self.form = len(self.start.z), Form(self.X.dtype, False, rows)

    def cost(self, Z: Array) -> RowCost:
        y = jnp.moveaxis(self.y - self.start.shift, 0, -1)
        columns = y[None], self.weights[None, None], None if self.offset is None else self.offset.T[None]
        return RowCost(Blocks(Z.T[None], columns, np.ones(1, np.int32)), self.loss, self.is_rough)

    def scales(self, *columns: Any, gauge: Array | None = None, regularizer: Any = None) -> Scales:
        """From the first seven fields, each with an entry for each column."""
        dtype, start = self.X.dtype, self.start
        numbers = (
            1,
            start.unit,
            start.shift if start.shift.ndim == 0 else 0,
            flatness(self.model, self.is_rough, float(jnp.finfo(dtype).eps)),
        )
        each = [jnp.asarray(values, dtype)[None, None, None] for values in columns]
        each += [jnp.full((1, 1), number, dtype) for number in numbers]
        convex = self.model.family.is_built_in and all(own.is_convex for own in self.model.penalty.functions)
        regularizer = jax.tree.map(lambda values: jnp.asarray(values)[None], regularizer)
        return Scales._make([*each, jnp.array(convex), start.shift_free, gauge, regularizer])

    def plan(self, lams: Array, size: int) -> Plan:
        """A single λ is taken to nearly all its digits."""
        tol, work = certificate.TOLERANCES[self.X.dtype.name], Workload(len(self.X), size, self.k, self.form)
        aim = tol / certificate.MARGIN if len(lams) > 1 else float(jnp.finfo(lams.dtype).eps) ** 0.75
        order = planning.one_by_one(lams, not self.model.is_smooth)
        plan = planning.make_plan(lams[None], order, work, aim, tol, planning.LAST_CHANCES, np.inf)
        return jax.tree.map(jnp.asarray, plan)

    def first_theta(self, width: int) -> Array:
        return jnp.zeros((1, 1, self.k, width), self.X.dtype).at[..., 0].set(self.start.z)

    def follow(self, cost: RowCost, scales: Scales, lams: Array) -> tuple[Array, Array]:
        """On all columns."""
        plan, start = self.plan(lams, cost.blocks.width), self.first_theta(cost.blocks.width)
        state = begin(start, scales, plan, not self.model.is_smooth)
        answers = continuation.follow(self.form, cost, scales, plan, state).answers
        return answers.theta[0], answers.error[0]

    def checked(self, theta: Array, error: Array, scales: Scales) -> tuple[Array, Array]:
        """With NaN for a cell that has no answer. Where the loss can fall for ever, z must be nearly sure."""
        good = error <= certificate.WORST_ROUNDING
        if self.model.family.unbounded_when:
            good &= error * scales.extent(theta[None])[0] < 0.05
        return jnp.where(good[:, None, None], theta, jnp.nan), jnp.where(good, error, jnp.nan)

    def answers(self, theta: Array, error: Array, centre: Array) -> tuple[Params, Array]:
        """From θ (L, k, 1 + n) for centred columns. b is for uncentred ones, so offsets cost it digits."""
        w, level = (
            theta[..., 1:] * ~self.held + 0.0,
            theta[..., 0] + self.start.shift,
        )  # + 0.0 turns −0 into 0
        b = level - w @ centre if self.model.intercept else 0 * level
        size = jnp.sqrt(jnp.sum(level**2 + w**2 @ self.sd**2, axis=1))
        rounding = jnp.finfo(w.dtype).eps * jnp.linalg.norm(jnp.abs(w) @ jnp.abs(centre), axis=1)
        error += rounding / jnp.maximum(size, self.start.unit)
        found = Params(w.mT.reshape(len(w), -1, *self.outputs), b.reshape(-1, *self.outputs)), error
        return jax.tree.map(lambda a: jnp.where(error <= certificate.WORST_ROUNDING, a.T, jnp.nan).T, found)


class SmoothPath:
    """In a basis that is white at the middle of the descending `lams`. Its arrays run along them."""

    def __init__(self, instance: Instance, lams: Array) -> None:
        self.instance, weights, curvature = instance, instance.weights, instance.start.curvature
        least = jnp.where(lams > 0, lams, lams[0]).min()
        middle = lams[0] if len(lams) == 1 else jnp.sqrt(lams[0]) * jnp.sqrt(least)
        basis = self.basis = whiten(
            instance.X,
            weights,
            middle / curvature,
            instance.p,
            instance.model.intercept,
            has_even_weights(instance.model),
        )
        X, n = instance.X, instance.X.shape[1]
        probes = certificate.sketch(certificate.PROBES, n).astype(X.dtype)
        gauge, ones = probes * instance.sd @ basis.expansion[-n:], jnp.ones_like(basis.penalty)
        sd, blur = jnp.linalg.norm(gauge, axis=0), jnp.finfo(X.dtype).eps * basis.magnification
        columns = 0 * ones, curvature * basis.penalty, ones, ones, sd, weights @ basis.Z, blur
        self.cost, self.scales = instance.cost(basis.Z), instance.scales(*columns, gauge=gauge[None])
        theta, error = instance.follow(self.cost, self.scales, jnp.where(middle > 0, lams / middle, 1))
        self.theta, self.error = instance.checked(theta, error, self.scales)
        first = (0, 0), (0, 0), (int(not instance.model.intercept), 0)
        self.unscaled = jnp.pad(self.theta @ basis.expansion.T, first)
        self.centre, self.constant = basis.centre, basis.constant

    def inverse_hessian(self) -> Array:
        """For a path of one λ. It is NaN where the minimum is flat."""
        theta, one = self.theta[None], jnp.ones_like(self.scales.total)
        scales = self.scales._replace(flatness=0 * one)
        H = self.cost.curvature(theta, scales, 0 * one, jnp.array(False), self.instance.form).H
        T, floor = tableau.factor(H, scales, one, jnp.ones(theta.shape, bool))
        return jnp.where(-jnp.diag(T[0]) @ floor.ravel() < certificate.SINGULAR, -T[0], jnp.nan)


def working_size(model: Model, m: int, n: int, k: int) -> int:
    """The columns that each output may use. The lasso needs at most one for each row, and some for ties."""
    size = max(2 * m + 64, 0 if model.penalty.is_lasso else MOST_WEIGHTS // k)
    return size if 1.3 * size < n and model.is_elastic_net else n + 1


class ScaledPath:
    """On the caller's own columns, centred and scaled, for descending `lams`."""

    def __init__(self, instance: Instance, lams: Array) -> None:
        model, weights, (m, n) = instance.model, instance.weights, instance.X.shape
        X, self.centre, self.constant = centred(instance.X, weights, model.intercept)
        X, whole = (
            jnp.pad(X, ((0, 0), (1, 0)), constant_values=model.intercept),
            Regularizer.of(model, n, instance.outputs),
        )
        size = jnp.abs(X).max(axis=0)
        scale = jnp.ldexp(jnp.ones_like(size), jnp.frexp(size)[1])  # a power of two, which rounds nothing
        valid = is_valid(X, weights, instance.p) & whole.is_valid
        X = X / scale * jnp.where(valid, 1, jnp.nan)
        live = (size > 0) | jnp.pad(~instance.held & (not whole.is_built_in), (1, 0))
        regularizer = whole.holding(~live[1:]).laid_out(scale, X.dtype, model.intercept)
        mean, rms = weights @ X, jnp.where(size > 0, jnp.sqrt(weights @ X**2), 1)
        penalties = (regularizer.lasso, regularizer.ridge) if model.is_elastic_net else (0 * mean, 0 * mean)
        columns = *penalties, live, rms, jnp.sqrt(weights @ (X - mean) ** 2), mean, 0 * mean
        cost, width = instance.cost(X), working_size(model, m, n, instance.k)
        scales = instance.scales(*columns, regularizer=None if model.is_elastic_net else regularizer)
        if width > n:
            theta, error = instance.follow(cost, scales, lams)
        else:
            plan = instance.plan(lams, width)._replace(count=jnp.sum(lams > 0, dtype=jnp.int32))
            theta, error = _on_working_sets(instance, cost, scales, plan, width)
        theta, self.error = instance.checked(theta, jnp.where(valid, error, jnp.inf), scales)
        self.instance, self.scales, self.scale, self.width, self.unscaled = (
            instance,
            scales,
            scale,
            width,
            theta / scale,
        )


def _on_working_sets(instance: Instance, cost: RowCost, scales: Scales, plan: Plan, size: int) -> tuple:
    L, k, d = plan.lams.shape[1], instance.k, cost.blocks.width
    most = working_set.longest_stretch(L, k)

    def stretch(carry: tuple) -> tuple:
        old, theta, error = carry
        screen, found = working_set.advance(instance.form, size, most, cost, scales, plan, old)
        at = jnp.where(found.error[0] < jnp.inf, old.position + jnp.arange(most), L)
        theta = theta.at[at[:, None, None], jnp.arange(k)[:, None], found.columns].set(
            found.theta[0], mode="drop"
        )
        return screen, theta, error.at[at].set(found.error[0], mode="drop")

    dtype = plan.lams.dtype
    first = (
        working_set.begin(instance.first_theta(d)),
        jnp.zeros((L, k, d), dtype),
        jnp.full(L, jnp.inf, dtype),
    )
    return lax.while_loop(lambda carry: working_set.has_work(carry[0], plan), stretch, first)[1:]
