"""What the loop over the path carries from one round to the next, and from one call to the next."""

from typing import Any, NamedTuple

import numpy as np

from jaxreg.solvers.iterative.active_set import Support
from jaxreg.solvers.iterative.planning import Plan
from jaxreg.solvers.iterative.scales import Scales

FIRST_GAIN = 30


class Answers(NamedTuple):
    """For each cell (F, L)."""

    theta: Any
    error: Any  # infinite where there is no answer
    drift: Any  # see `Findings`
    nodes: Any  # (F, L, 2, k, p): θ as well as it is known, and the gradient of the losses there
    known: Any  # which of `nodes` are


class State(NamedTuple):
    answers: Answers
    window: Any
    start: Any  # (F, A, 2, k, p), as in `nodes`
    is_guessed: Any  # the gradient in `start` is of use
    safe: Any  # (F, A, k, p): a start that cannot have strayed
    support: Support | None  # of an active set
    open: Any  # (F, A)
    round: Any  # Hessians that have been tried on this window since one of its cells ended
    strikes: Any  # (F,): those of them in a row that were of no use
    failures: Any  # (F,)
    is_tied: Any  # (F,): saturated rows have left the cost flat in some direction
    passes: Any
    needs_precision: Any
    gain: Any  # (F, 1): see `Question`


def begin(theta: Any, scales: Scales, plan: Plan, proximal: bool) -> State:
    """From θ (F, 1, k, p). Takes NumPy or JAX arrays."""
    xp, (F, _, k, p) = theta.__array_namespace__(), theta.shape
    L, A = plan.lams.shape[1], plan.windows.shape[1]
    cells, zero, none = (F, L, 2, k, p), np.int32(0), np.zeros(F, np.int32)
    answers = Answers(
        xp.zeros((F, L, k, p), theta.dtype),
        np.full((F, L), np.inf, theta.dtype),
        np.zeros((F, L), theta.dtype),
        xp.zeros(cells, theta.dtype),
        np.zeros((F, L), bool),
    )
    theta = xp.repeat(theta, A, axis=1)
    start = xp.stack([theta, 0 * theta], axis=2)
    support = support_of(theta, scales) if proximal and scales.regularizer is None else None
    no, every, gain = np.False_, np.ones((F, A), bool), np.full((F, 1), FIRST_GAIN, theta.dtype)
    return State(answers, zero, start, no, theta, support, every, zero, none, none, none > 0, zero, no, gain)


def support_of(theta: Any, scales: Scales) -> Support:
    """A free column waits to be needed, as it may depend on others; but a saddle shows only on the base."""
    xp = theta.__array_namespace__()
    free = (scales.live > 0) & (scales.lasso == 0) & (~scales.convex | (np.arange(theta.shape[-1]) == 0))
    return Support(theta.reshape(len(theta), -1), xp.where(free, 1, xp.sign(theta)).reshape(len(theta), -1))


def has_work(plan: Plan, s: State) -> Any:
    return (s.window < plan.count) & (s.passes < plan.budget) & ~s.needs_precision
