"""The sentences of findings."""

from typing import Any

import numpy as np

from jaxreg.checking.probes import Probes


def familiar_factors(m: float) -> dict[float, tuple[str, str]]:
    """The usual wrong factors. With each, what stands before and after the 1 or λ of a coefficient 1/m."""
    near = {m / (m - 1): ("", "/(m − 1)")} if m > 1 else {}
    near |= {m / (m + 1): ("", "/(m + 1)"), 1 / m: ("", "/m²"), m / 2: ("", "/2"), 2 * m: ("2", "")}
    return near | {
        -m: ("−", ""),
        m: ("", ""),
        0.5: ("", "/(2m)"),
        2: ("2", "/m"),
        -1: ("−", "/m"),
        0: ("0", ""),
    }


def wrong_scale(term: str, factor: float, m: float, source: str, places: list[str] | None = None) -> str:
    """Such as "the penalty term is 2× too large: λ/m expected, 2λ/m found"."""
    symbol = "λ" if term == "penalty" else "1"
    before, after = familiar_factors(m).get(factor, (_number(factor), "/m"))
    found = before + ("" if symbol == "1" and before not in ("", "−") else symbol) + after
    subject = f"the {term} term{f' of {listed(places)}' if places else ''} {off_by(factor, m)}"
    if factor == 0 or source == "cost":  # a cost's coefficient may also hold a ½
        return subject
    return f"{subject}: {symbol}/m expected, {found} found"


def wrong_entries(places: list[str], term: str, factor: float | None, m: float) -> str:
    detail = "is wrong" if factor is None else off_by(factor, m)
    return f"at {listed(places)}, the {term} {detail}"


def when(wrong: Any, probes: Probes) -> str:
    """Which probes are marked in `wrong`, (points, λ), if those are only some."""
    if wrong[probes.random].any():
        return "" if wrong[:, 0].any() else " when λ > 0"
    return f" only at {points(wrong.any(axis=1), probes)}"


def points(marked: np.ndarray, probes: Probes) -> str:
    names = {"zero": "zero", "random": "random points", "saturated": "saturated points"}
    return " and ".join(
        dict.fromkeys(names.get(label, "the given params") for label in probes.labels[marked])
    )


def listed(places: list[str], most: int = 6) -> str:
    rest = f" and {len(places) - most} more" if len(places) > most else ""
    return ", ".join(places[:most]) + rest


def off_by(factor: float, m: float) -> str:
    if factor == 0:
        return "is missing"
    if factor == -1:
        return "has the wrong sign"
    if factor < 0:
        return f"has the wrong sign and {off_by(-factor, m)}"
    size = max(factor, 1 / factor)
    times = f"m = {m:g} times" if np.isclose(size, m, rtol=1e-12) and m > 2 else f"{_number(size)}×"
    return f"is {times} too {'large' if factor > 1 else 'small'}"


def _number(value: float) -> str:
    """With enough digits to differ from 1."""
    digits = 4 + max(0, int(-np.log10(abs(abs(value) - 1) or 1)))
    return f"{value:.{digits}g}"
