"""Check what a user's penalty promises beside its slope: that the prox is its own, or that it needs none."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxreg.bounds import Bounds
from jaxreg.checking import wording
from jaxreg.checking.report import OBJECTIVE, Discrepancy, Finding, GradientReport
from jaxreg.errors import InputError
from jaxreg.inputs import penalty_probes as probes
from jaxreg.inputs.own_penalty import examined, wrong_prox
from jaxreg.inputs.snapshot import traced_penalty
from jaxreg.model import linear
from jaxreg.penalties import Penalty
from jaxreg.terms import Own

TRIALS = len(probes.SIZES) * len(probes.STEPS)
LADDER = np.geomspace(1e-6, 1e6, 601)  # of steps, from which a wrong factor is read
NEAR = 0.05  # a rung's width: a prox that jumps shows its factor no more exactly


def stated_columns(penalty: Penalty, bounds: Bounds | None = None) -> int | None:
    """The number of columns, if groups, weights or bounds say it."""
    given = [getattr(term, name, None) for term in penalty.terms for name in ("groups", "weights")]
    return next((np.size(values) for values in [*given, *(bounds or ())] if np.ndim(values)), None)


def with_own_terms(
    report: GradientReport | None, penalty: Penalty, shape: tuple[int, ...], dtype: np.dtype
) -> GradientReport:
    """The `report` on the slopes, if there is one, with what is found of the user's terms."""
    if report is None:
        report = GradientReport("pass", np.inf, [], None, [], [], ["random"] * TRIALS, "rival answers")
    findings = [found for own in penalty.of_kind(Own) for found in _findings(own, shape, dtype)]
    if not findings:
        note = f"In {TRIALS} trials of w and the step, no rival beat the prox's answer."
        return replace(report, notes=report.notes + [note] * any(own.prox for own in penalty.of_kind(Own)))
    alone = report.verdict != "fail"
    return replace(
        report,
        verdict="fail",
        findings=findings + report.findings,
        odd_one_out=findings[0].source if alone else None,
        error=findings[0].error if alone else report.error,
    )


def _findings(given: Own, shape: tuple[int, ...], dtype: np.dtype) -> Iterator[Finding]:
    own = traced_penalty(given, shape, dtype)
    if (prox := own.prox) is None:
        try:
            examined(linear(Penalty(given.value)), shape, dtype)
        except InputError as error:
            yield Finding("not_smooth", str(error).rstrip("."), source="penalty")
        return

    @jax.jit
    def rival(factor: Any) -> probes.Rival:
        return probes.rival(own.value, lambda w, step: prox(w, step / factor), shape, dtype)

    if not (worst := jax.device_get(rival(1.0))).gain > 0:
        return
    gap = float(worst.objective - worst.lower) if np.isfinite(worst.gain) else np.inf
    relative = gap / abs(worst.lower) if np.isfinite(gap) and worst.lower else np.inf
    allowed = gap * (1 - worst.gain / (worst.gain + probes.allowance(dtype))) if np.isfinite(gap) else 0.0
    size = Discrepancy(gap, float(relative), OBJECTIVE, "random", None, float(allowed))
    factor = next((f for f in _likely_factors(own.value, prox, shape, dtype) if rival(f).gain <= 0), None)
    if factor is None:
        yield Finding("prox_form", wrong_prox(worst).rstrip("."), source="prox", error=size)
    else:
        message = f"its step {wording.off_by(factor, 1)}: it is the prox of {factor:.4g}·step·value"
        yield Finding("prox_scale", message, factor, source="prox", error=size)


def _likely_factors(value: Callable, prox: Callable, shape: tuple[int, ...], dtype: np.dtype) -> list[float]:
    """The roundest first. As the step s grows, the prox of f·s·value trades ½‖v − w‖² for value at f·s."""
    w = jnp.asarray(np.random.default_rng(0).standard_normal(shape), dtype)

    def parts(step: Array) -> tuple[Array, Array]:
        return value(v := prox(w, step)), jnp.sum((v - w) ** 2) / 2

    values, distances = np.array(jax.jit(partial(jax.lax.map, parts))(LADDER.astype(dtype)))
    factors = -np.diff(distances) / np.diff(values) / ((LADDER[1:] + LADDER[:-1]) / 2)
    factors = factors[np.isfinite(factors) & (np.abs(np.diff(values)) > NEAR**2 * np.abs(values[1:]))]
    if not len(factors) or not (estimate := float(np.median(factors))):
        return []
    rounded = (
        float(f"{estimate**power:.{digits}g}") ** power for digits in (1, 2, 3, 7) for power in (1, -1)
    )
    return [factor for factor in dict.fromkeys(rounded) if abs(factor / estimate - 1) < NEAR and factor != 1]
