"""A penalty as plain data, with an entry for each of its terms. A user's functions are not stored."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from jaxreg.errors import InputError
from jaxreg.penalties import Penalty, elastic_net, group_lasso
from jaxreg.terms import ElasticNet, GroupLasso, Own, Term


def describe_penalty(penalty: Penalty, numbers: Callable[[Any], Any]) -> list[dict[str, Any]]:
    def entry(term: Term) -> dict[str, Any]:
        if isinstance(term, ElasticNet):
            return {"name": "elastic_net", "ratio": term.ratio, "weights": numbers(term.weights)}
        if isinstance(term, GroupLasso):
            return {"name": "group_lasso", "groups": term.groups, "weights": numbers(term.weights)}
        return {"name": "custom", "has_prox": not term.is_smooth}

    return [entry(term) | {"scale": float(term.scale)} for term in penalty.terms]


def rebuild_penalty(entries: Sequence[dict[str, Any]], own: Sequence[Own] = ()) -> Penalty:
    """With the functions of `own` in the custom terms, in order. Without them it cannot be evaluated."""
    given = iter(own)

    def term(entry: dict[str, Any]) -> Penalty:
        if entry["name"] == "custom":
            found = next(given, Own(not_stored, not_stored if entry["has_prox"] else None))
            return Penalty(found.value, found.prox)
        weights = None if entry["weights"] is None else np.array(entry["weights"], float)
        if entry["name"] == "group_lasso":
            return group_lasso(entry["groups"], weights)
        return elastic_net(entry["ratio"], weights)

    first, *others = (entry["scale"] * term(entry) for entry in entries)
    return sum(others, first)


def not_stored(*_: Any) -> NoReturn:
    raise InputError("a model file holds no code, so this penalty is unknown. Use load(path, model=...).")
