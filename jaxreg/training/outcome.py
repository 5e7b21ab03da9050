"""How each run ended, as a status and a sentence."""

from collections.abc import Callable

import numpy as np

from jaxreg.errors import InputError
from jaxreg.training.loop import CONVERGED, DIVERGED, RUNNING, State

STATUS = {RUNNING: "stopped", CONVERGED: "converged", DIVERGED: "diverged"}
WELL_ABOVE = 1.0  # a cost that has risen by this many times its scale has diverged


def judge(
    state: State, least_scale: float, curvature: Callable[[], np.ndarray | None], by_hand: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The status and message of each run. `curvature` bounds each setting's, where that is known."""
    first, last, steps = map(np.asarray, (state.first_cost, state.checked.cost, state.checked.step))
    if not np.isfinite(first).all():
        raise InputError(
            f"J is {first[~np.isfinite(first)][0]} before the first step. "
            "Check that the loss is finite on every row at init, and that init is not too large."
        )
    ended, failed_at, no_gradient = map(np.asarray, (state.status, state.diverged_at, state.no_gradient))
    risen = (ended == RUNNING) & (last - first > WELL_ABOVE * np.maximum(np.abs(first), least_scale))
    codes = np.where(risen, DIVERGED, ended)
    bounds = curvature() if (codes == DIVERGED).any() else None

    def sentence(run: tuple[int, ...]) -> str:
        if codes[run] == CONVERGED:
            return f"converged at step {steps[run]}: the gradient's norm fell to tol times the first."
        if codes[run] == RUNNING:
            return f"stopped at step {steps[run]}, the last one asked for."
        if no_gradient[run]:
            remedy = (
                "Mend your gradient at that point"
                if by_hand
                else "A norm, a square root or a logarithm of 0 has none: start elsewhere, or add a small "
                "number inside it"
            )
            return (
                f"diverged at step {failed_at[run]}: the gradient is not finite at the parameters of step "
                f"{failed_at[run] - 1}, though J is. {remedy}."
            )
        remedy = "Lower the learning rate, or scale the columns."
        if bounds is not None:
            remedy = f"The largest safe learning rate is {_rounded_down(2 / bounds[run[1]])}. {remedy}"
        if by_hand:
            remedy = f"Test your gradient with check_gradient: a wrong one diverges at any rate. {remedy}"
        when = f"by step {steps[run]}" if risen[run] else f"at step {failed_at[run]}"
        kept = (
            f"J went from {first[run]:.4g} to {last[run]:.4g} at step {steps[run]}, whose parameters are kept"
        )
        return f"diverged {when}: {kept}. {remedy}"

    messages = np.reshape([sentence(run) for run in np.ndindex(codes.shape)], codes.shape)
    return np.vectorize(STATUS.get)(codes), messages


def _rounded_down(rate: float) -> str:
    """Four digits, so that the rate as printed is itself safe."""
    unit = 10 ** (np.floor(np.log10(rate)) - 3)
    return f"{np.floor(rate / unit) * unit:.4g}"
