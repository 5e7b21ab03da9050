"""Turn one call's settings into the cohorts that train on all rows, and on each fold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from jaxreg.design.placement import Placement
from jaxreg.errors import InputError
from jaxreg.families import FAMILIES
from jaxreg.inputs.arrays import Data
from jaxreg.inputs.folds import Folds
from jaxreg.model import Model
from jaxreg.regularizer import Regularizer
from jaxreg.training import by_hand
from jaxreg.training.cohort import Cohort, Member
from jaxreg.training.grid import Grid
from jaxreg.training.layouts import function_of, objectives_of, require_room_for_copies, rows_of, with_rows
from jaxreg.training.loop import Task
from jaxreg.training.objectives import Function, Objective
from jaxreg.training.proximal import Proximal
from jaxreg.training.rates import curvature_bound, has_curvature_bound
from jaxreg.training.stacks import form_of
from jaxreg.training.update import Rule


@dataclass(frozen=True)
class Plan:
    """What every run of one call shares. A set of rows is a vector that says how often each one counts."""

    model: Any
    regularizer: Regularizer | None  # if the steps need a prox
    gradient: Any
    data: Data
    placement: Placement
    rule: Rule
    grid: Grid
    starts: Any  # with axes of seeds and settings
    steps: int
    record_every: int
    batch_size: int | None
    tol: np.ndarray | None
    least_scale: float

    @property
    def all_rows(self) -> np.ndarray:
        return np.ones(len(self.data.X), int)

    def on_all_rows(self, validation: Data | None, record_params: bool) -> Cohort:
        held_out: Sequence[Objective | None] = [None]
        if validation is not None:
            held_out = self._held_out(validation, [np.ones(len(validation.X), int)])
        return self._cohorts([self.all_rows], held_out, record_params)[0]

    def on_folds(self, folds: Folds, record_params: bool) -> list[Cohort]:
        if not folds:
            return []
        trained, tested = zip(*(folds[i] for i in range(len(folds))), strict=True)
        return self._cohorts(trained, self._held_out(self.data, tested), record_params)

    def curvature(self, counts: np.ndarray) -> np.ndarray | None:
        """A bound for each setting, where it gives a safe learning rate."""
        bounded = isinstance(self.model, Model) and has_curvature_bound(self.model)
        if not bounded or not self.rule.plain or self._batch_size(counts):
            return None
        data = replace(self.data, weights=self.data.weights * counts)
        return curvature_bound(self.model, data, self.grid.largest_lam, self.grid.settings.decay)

    def _cohorts(
        self, sets: Sequence[np.ndarray], held_out: Sequence[Objective | None], record_params: bool
    ) -> list[Cohort]:
        """Sets of rows whose tasks have the same shapes train together."""
        put, rates = self.placement.put, [self._rates(counts) for counts in sets]
        passes = self._records if self.batch_size else self.steps
        objectives = self._objectives(self.data, sets, passes, held_out=False)
        shared = {
            "rule": self.rule,
            "seeds": put(self.grid.seeds.astype(np.uint32)),
            "tol": None if self.tol is None else put(self.tol),
            "least_scale": put(self.least_scale),
            "steps": np.int32(self.steps),
            "record_every": np.int32(self.record_every),
            "record_params": record_params,
        }
        settings, sources = jax.tree.map(put, self.grid.settings), self._sources(sets)
        regularizer = jax.tree.map(put, self.regularizer)
        between_steps = self.gradient is not None and not by_hand.is_traceable(sources[0], self.starts)
        alike: dict[tuple, list[Member]] = {}
        for fold, (counts, source) in enumerate(zip(sets, sources, strict=True)):
            batch_size, on_host = self._batch_size(counts), None
            if between_steps and source is not None:
                on_host = jax.tree.map(np.asarray, source)
                source = replace(source, gradient=None) if batch_size else None
            task = Task(
                objective=objectives[fold],
                source=source,
                validation=held_out[fold],
                settings=settings if rates[fold] is None else settings._replace(rate=put(rates[fold])),
                proximal=regularizer and Proximal(regularizer, put(self.data.weights @ counts)),
                **shared,
            )
            alike.setdefault((batch_size, form_of(task)), []).append(Member(fold, task, counts, on_host))
        return [Cohort(members, self.starts, size, self.placement) for (size, _), members in alike.items()]

    @property
    def _records(self) -> int:
        return self.steps // self.record_every + 1

    def _batch_size(self, counts: np.ndarray) -> int | None:
        return self.batch_size if self.batch_size and self.batch_size < counts.sum() else None

    def _held_out(self, data: Data, sets: Sequence[np.ndarray]) -> list[Objective]:
        return self._objectives(data, sets, self._records, held_out=True)

    def _objectives(
        self, data: Data, sets: Sequence[np.ndarray], passes: int, held_out: bool
    ) -> list[Objective]:
        model, runs = self.model, len(self.grid.seeds) * len(self.grid.settings.lam)
        if not isinstance(model, Model):
            model = function_of(model, None, self.placement, held_out)
        return objectives_of(model, data, sets, self.placement, passes, runs)

    def _sources(self, sets: Sequence[np.ndarray]) -> list[Any]:
        """`Task.source` for each set. Those that take minibatches draw them from one copy of the rows."""
        data, placement, batched = self.data, self.placement, any(map(self._batch_size, sets))
        if self.gradient is None and not batched:
            return [None] * len(sets)
        bare = function_of(self.model, self.gradient, placement)
        whole = with_rows(bare, data, placement) if batched else bare
        require_room_for_copies(data, [counts for counts in sets if not self._batch_size(counts)])

        def source(counts: np.ndarray) -> Function | None:
            if self._batch_size(counts):
                size, total = map(placement.put, (float(counts.sum()), data.weights @ counts))
                return replace(whole, size=size, total=total)
            return None if self.gradient is None else with_rows(bare, rows_of(data, counts), placement)

        return list(map(source, sets))

    def _rates(self, counts: np.ndarray) -> np.ndarray | None:
        """The safe learning rates, if the optimizer needs rates and none were given."""
        if not (self.rule.takes_rate and np.isnan(self.grid.settings.rate).all()):
            return None
        if (curvature := self.curvature(counts)) is None:
            bounded = [name for name, family in FAMILIES.items() if family.curvature_bound < np.inf]
            raise InputError(
                "a safe learning rate is known only for plain descent on all rows, and for the models "
                f"{', '.join(bounded)}; a smooth penalty of your own must be quadratic. Give learning_rate."
            )
        return 1 / curvature
