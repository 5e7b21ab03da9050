"""One step of one run: the optimizer's update, weight decay, and any prox."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.lax import stop_gradient

from jaxreg.model import Params
from jaxreg.training.proximal import Proximal, Trail
from jaxreg.training.schedules import chosen

Evaluate = Callable[[Any], tuple[Array, Any]]  # parameters -> J and its gradient
_INTERCEPT_NAME = re.compile(r"(.*_)?(b|bias|biases|intercept)(_?\d+|_.+)?")
_MATRIX_NAME = re.compile(r"(.*_)?(w|weight|lora)\d*_b(_.+)?")  # the second of two, even if it has one row


class Setting(NamedTuple):
    """What tells one run from another. With schedules, `lam` or `rate` is the position of this run's."""

    lam: Any
    decay: Any
    rate: Any
    settled: Any  # the step from which λ no longer changes


@jax.tree_util.register_static
@dataclass(frozen=True)
class Rule:
    """An optax transformation, or a factory that makes one from a learning rate if `takes_rate`."""

    optimizer: Any
    takes_rate: bool
    schedules: tuple[Callable[[Array], Any], ...] = ()
    lam_schedules: tuple[Callable[[Array], Any], ...] = ()
    decays: tuple[bool, ...] | None = None  # for each leaf of the parameters, where the caller has chosen

    @property
    def plain(self) -> bool:
        return self.optimizer is optax.sgd

    def rate(self, setting: Setting, step: Array) -> Array:
        return chosen(self.schedules, setting.rate, step)

    def at(self, setting: Setting, step: Array | int) -> Setting:
        """The setting with its λ at this step."""
        # From a step of 32 bits, optax would give λ in single precision.
        lam = chosen(self.lam_schedules, setting.lam, jnp.asarray(step, int))
        return setting._replace(lam=jnp.maximum(lam, 0))

    def transformation(self, setting: Setting) -> optax.GradientTransformationExtraArgs:
        if self.takes_rate:
            made = self.optimizer((lambda step: self.rate(setting, step)) if self.schedules else setting.rate)
        else:
            made = self.optimizer if is_ready(self.optimizer) else self.optimizer()
        return optax.with_extra_args_support(made)


def is_ready(optimizer: Any) -> bool:
    """Whether this is an optax transformation, as against a factory of them."""
    return not isinstance(optimizer, type) and hasattr(optimizer, "init") and hasattr(optimizer, "update")


class Memory(NamedTuple):
    optimizer: Any
    trail: Trail | None  # with a prox


def begin(rule: Rule, setting: Setting, proximal: Proximal | None, params: Any) -> tuple[Any, Memory]:
    params, trail = (params, None) if proximal is None else proximal.start(params)
    return params, Memory(rule.transformation(setting).init(params), trail)


def update(
    rule: Rule,
    setting: Setting,
    proximal: Proximal | None,
    step: Array,
    params: Any,
    memory: Memory,
    cost: Array,
    gradient: Any,
    evaluate: Evaluate,
    batched: bool,
) -> tuple[Any, Memory]:
    """The next parameters, and what to remember. `proximal.py` explains the step with a prox."""
    rate, lam, (state, trail) = rule.rate(setting, step), setting.lam, memory

    def changed(gradient: Any, evaluate: Evaluate) -> tuple[Any, Any]:
        def cost_at(trial: Any) -> Array:
            """J for a line search. Autodiff of this reads the slope from the same pass over the rows."""
            value, slope = evaluate(stop_gradient(trial))
            return value + optax.tree.vdot(slope, optax.tree.sub(trial, stop_gradient(trial)))

        return rule.transformation(setting).update(
            gradient, state, params, value=cost, grad=gradient, value_fn=cost_at
        )

    def applied(change: Any) -> Any:
        if rule.takes_rate:
            change = optax.tree.add_scale(change, -rate * setting.decay, weights_of(params, rule.decays))
        return optax.apply_updates(params, change)

    if proximal is None or trail is None:
        change, state = changed(gradient, evaluate)
        return applied(change), Memory(state, None)

    smooth, t = proximal.smooth(gradient, params, lam), trail.step(rate)
    if (
        batched
    ):  # A ξ from one batch would follow its noise. This one averages it, once the rate falls below t.
        subgradient, t = trail.subgradient, jnp.maximum(t, rate) if rule.plain else t
    elif rule.plain:
        subgradient, t = jnp.zeros_like(params.w), rate
    else:
        subgradient = proximal.subgradient(smooth, params, t, lam)

    def landed(moved: Params) -> Params:
        return Params(proximal.prox(moved.w + t * subgradient, t, lam), moved.b)

    def after_prox(trial: Params) -> tuple[Array, Params]:
        value, slope = evaluate(trial := landed(trial))
        return value, proximal.residual(slope, trial, t, lam)

    shown = Params(smooth.w + subgradient, smooth.b)
    change, state = changed(shown, after_prox)
    reached = landed(moved := applied(change))
    subgradient = subgradient + (moved.w - reached.w) / t if batched else trail.subgradient
    return reached, Memory(state, trail.extended(subgradient, change, shown))


def gradient_norm(
    rule: Rule, setting: Setting, proximal: Proximal | None, params: Any, memory: Memory, gradient: Any
) -> Array:
    """The size of what vanishes where the run comes to rest. Plain descent's decay is part of that."""
    if rule.plain:
        gradient = optax.tree.add_scale(gradient, setting.decay, weights_of(params, rule.decays))
    if proximal is not None and memory.trail is not None:
        step = memory.trail.step(rule.rate(setting, jnp.int32(0)))
        gradient = proximal.residual(gradient, params, step, setting.lam)
    return optax.tree.norm(gradient)


def weights_of(params: Any, decays: tuple[bool, ...] | None = None) -> Any:
    """The parameters with zeros for each leaf that `decays` leaves out; by default, for each intercept.

    An intercept is named like b, b1, bias or intercept, or is the second of an unnamed pair (w, b).
    A matrix is never one.
    """
    if decays is not None:
        leaves, structure = jax.tree.flatten(params)
        return jax.tree.unflatten(structure, [x * decay for x, decay in zip(leaves, decays, strict=True)])

    def without_intercept(path: tuple[Any, ...], node: Any) -> Any:
        if _is_layer(node):
            return type(node)([node[0], jnp.zeros_like(node[1])])
        name, long_axes = jax.tree_util.keystr(path[-1:], simple=True), sum(size > 1 for size in node.shape)
        is_matrix = long_axes > 1 or (node.ndim > 1 and _MATRIX_NAME.fullmatch(name))
        return jnp.zeros_like(node) if _INTERCEPT_NAME.fullmatch(name) and not is_matrix else node

    return jax.tree.map_with_path(without_intercept, params, is_leaf=_is_layer)


def _is_layer(node: Any) -> bool:
    if type(node) not in (tuple, list) or len(node) != 2 or not all(isinstance(x, Array) for x in node):
        return False
    return node[1].ndim < min(node[0].ndim, 2)
