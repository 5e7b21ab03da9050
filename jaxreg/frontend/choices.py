"""Models, grids and folds from the words with which a command line or a config names them."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from jaxreg.errors import InputError
from jaxreg.families import FAMILIES, make_family
from jaxreg.inputs.arrays import listing
from jaxreg.model import Model, built_in
from jaxreg.support.limits import MOST_LAMS
from jaxreg.support.user_code import load_object


def choose_model(name: str, parameters: dict[str, Any] | None = None, base: Path | None = None) -> Model:
    """A built-in model with the L2 penalty, or the `Model` or loss function at FILE.py:NAME, from `base`."""
    if name in FAMILIES:
        return built_in(name, **parameters or {})
    make_family(name, parameters or {})  # no other model takes any
    if ":" not in name and not name.endswith(".py"):
        raise InputError(
            f"there is no model {name!r}. Choose from {listing(list(FAMILIES))}, or FILE.py:NAME."
        )
    found = load_object(name, base)
    return found if isinstance(found, Model) else Model(found)


def reads_as(model: Model) -> str:
    """The name by which a table's reader knows whether the target is labels or numbers."""
    return "softmax" if model.classifier else model.name


def parse_grid(text: str) -> np.ndarray:
    """The values of `0,0.1,1`, or of `LOW:HIGH:COUNT`, which is spaced in logarithm."""
    is_range = ":" in text
    try:
        values = [float(part) for part in text.split(":" if is_range else ",")]
    except ValueError:
        values = []
    if not values or (is_range and len(values) != 3) or not all(0 <= value < math.inf for value in values):
        raise InputError(
            f"{text!r:.80} is not a grid of λ. Give numbers of at least 0, as 0,0.1,1 or as LOW:HIGH:COUNT."
        )
    count = values[2] if is_range else len(values)
    if not 1 <= count <= MOST_LAMS or count % 1:
        raise InputError(f"the grid has {count:g} values. Give a whole number from 1 to {MOST_LAMS:,}.")
    if not is_range:
        return np.array(values)
    if 0 in values:
        raise InputError(
            f"the grid {text!r} is spaced in logarithm, so it cannot reach 0. Give ends above 0."
        )
    with np.errstate(over="ignore"):
        return np.clip(np.geomspace(values[0], values[1], int(count)), min(values[:2]), max(values[:2]))


def parse_cv(text: str) -> int | str | None:
    """A number of folds, "loo", "alo", or None for "none"."""
    if text.isascii() and text.isdigit() and len(text) < 19:
        return int(text)
    if text.lower() not in ("loo", "alo", "none"):
        raise InputError(f"cv is {text!r:.80}. Give a number of folds, loo or alo.")
    return None if text.lower() == "none" else text.lower()
