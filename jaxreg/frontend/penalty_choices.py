"""Penalties and bounds from the words with which a command line, a config or an estimator names them."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jaxreg.errors import InputError
from jaxreg.frontend.penalty_names import RATIOS, TAKE_A_RATIO, TAKE_GROUPS
from jaxreg.inputs.arrays import listing
from jaxreg.model import Model
from jaxreg.penalties import Penalty, elastic_net, group_lasso, l1
from jaxreg.preparation import Preparation


@dataclass(frozen=True)
class Features:
    """Their names, and the column of the table that each was made from."""

    names: Sequence[str] = ()
    sources: Sequence[str] = ()

    @classmethod
    def of(cls, preparation: Preparation) -> Features:
        return cls(preparation.feature_names, preparation.sources)

    def called(self, name: str, purpose: str) -> list[int]:
        """The positions of one feature, or else of all that come from one column."""
        found = [j for j, own in enumerate(self.names) if own == name]
        if not (found := found or [j for j, own in enumerate(self.sources) if own == name]):
            raise InputError(f"there is no feature {name!r} to {purpose}. Name one of {listing(self.names)}.")
        return found

    def spread(self, given: Mapping[Any, float], default: Any, purpose: str) -> np.ndarray:
        """A value for each feature. The key None stands for all, and a feature overrules its column."""
        values = np.array(np.broadcast_to(given.get(None, default), len(self.names)), float)
        for name in sorted(given.keys() - {None}, key=lambda name: (name in self.names, name)):
            values[self.called(name, purpose)] = given[name]
        return values


@dataclass(frozen=True)
class PenaltyChoice:
    """Whatever is left out stays as the model has it. The mappings are by name, as `Features` reads them."""

    penalty: str | Penalty | None = None
    ratio: float | None = None
    weights: Mapping[str, float] = field(default_factory=dict)
    groups: Mapping[str, Sequence[str]] = field(default_factory=dict)
    lower: Mapping[Any, float] = field(default_factory=dict)
    upper: Mapping[Any, float] = field(default_factory=dict)
    intercept: bool = True

    def __post_init__(self) -> None:
        if isinstance(self.penalty, str) and self._name not in RATIOS:
            raise InputError(f"there is no penalty {self.penalty!r}. Choose from {listing(list(RATIOS))}.")
        if self.ratio is not None and self._name not in TAKE_A_RATIO:
            raise InputError(
                "a ratio is the share of L1 in the elastic net or the sparse-group lasso. "
                "Choose one of those penalties, or leave it out."
            )
        if self.groups and self._name not in TAKE_GROUPS:
            raise InputError(f"groups of features are for the penalties {listing(TAKE_GROUPS)}. Choose one.")

    def applied(self, model: Model, features: Features) -> Model:
        bounds = self._bounds(model, features) if self.lower or self.upper else model.bounds
        penalty = self._grouped(features) if self._name in TAKE_GROUPS else self._plain(model, features)
        if len(set(features.sources)) < len(features.sources):
            penalty = penalty.with_default_groups(features.sources)
        return replace(model, penalty=penalty, bounds=bounds, intercept=model.intercept and self.intercept)

    @property
    def _name(self) -> str | None:
        return self.penalty.replace("_", "-") if isinstance(self.penalty, str) else None

    @property
    def _ratio(self) -> float:
        return elastic_net(RATIOS[str(self._name)] if self.ratio is None else self.ratio).ratio

    def _plain(self, model: Model, features: Features) -> Penalty:
        given = self.penalty if isinstance(self.penalty, Penalty) else model.penalty
        if self._name is None and not self.weights:
            return given
        if self._name is None and not given.is_elastic_net:
            raise InputError(f"penalty weights cannot be put on {given!r}. Give them where it is defined.")
        weights = given.weights if given.is_elastic_net else None
        weights = features.spread(self.weights, 1, "weight") if self.weights else weights
        return elastic_net(given.ratio if self._name is None else self._ratio, weights)

    def _grouped(self, features: Features) -> Penalty:
        """A group's weight multiplies √size, and the L1 term of each of its features."""
        labels, each, weights = self._labels(features), None, None
        sizes = Counter(labels)
        for name in sorted(self.weights.keys() - sizes.keys()):
            raise InputError(f"there is no group {name!r} to weight. Name one of {listing(list(sizes))}.")
        if self.weights:
            each = [self.weights.get(label, 1.0) for label in labels]
            weights = {label: self.weights.get(label, 1.0) * size**0.5 for label, size in sizes.items()}
        groups = group_lasso(labels, weights) if len(sizes) < len(labels) else group_lasso(None, each)
        shares = [(1 - self._ratio, groups), (self._ratio, l1(each))]
        return sum(share * penalty for share, penalty in shares if share)  # type: ignore[return-value]

    def _labels(self, features: Features) -> list[str]:
        """A feature that is in none of the `groups` stays with the others from its column."""
        chosen: dict[int, str] = {}
        for group, members in self.groups.items():
            for j in (j for member in members for j in features.called(member, "group")):
                if chosen.setdefault(j, group) != group:
                    raise InputError(
                        f"{features.names[j]!r} is in {chosen[j]!r} and in {group!r}. Choose one."
                    )
        for j, source in enumerate(features.sources):
            if j not in chosen and source in self.groups:
                raise InputError(
                    f"the group {source!r} has the name of a column that is not in it. Rename it."
                )
        return [chosen.get(j, source) for j, source in enumerate(features.sources)]

    def _bounds(self, model: Model, features: Features) -> tuple:
        model.check_columns(len(features.names), None)
        sides = zip((self.lower, self.upper), model.bounds or (-np.inf, np.inf), strict=True)
        return tuple(
            features.spread(given, own, "bound") if given.keys() - {None} else given.get(None, own)
            for given, own in sides
        )


def named_penalty(name: str | None, load: Callable[[str], Any]) -> str | Penalty | None:
    """The `Penalty`, or the smooth function of w, at FILE.py:NAME. Any other name is passed on."""
    if name is None or not (":" in name or name.endswith(".py")):
        return name
    if isinstance(found := load(name), Model) or not callable(found):
        raise InputError(f"{name} is {found!r:.60}. Name a jaxreg.Penalty, or a function of w.")
    return found if isinstance(found, Penalty) else Penalty(found)
