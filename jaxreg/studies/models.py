"""The model and the optimizer that a point's settings name."""

from collections.abc import Callable
from functools import lru_cache, partial
from inspect import isfunction, signature
from json import dumps, loads
from typing import Any

lazy import optax

from jaxreg.errors import InputError
from jaxreg.frontend import choices
from jaxreg.frontend.penalty_choices import Features, PenaltyChoice, named_penalty
from jaxreg.model import Model
from jaxreg.studies.data import Sample
from jaxreg.studies.files import UserFiles
from jaxreg.studies.mistakes import nearest
from jaxreg.studies.settings import ModelSettings, TrainJob


def named_model(settings: ModelSettings, files: UserFiles) -> Model | None:
    """None where the data are to decide, or where the name is that of a whole cost function."""
    if settings.name is None or settings.init is not None:
        return None
    if ":" not in settings.name:
        return choices.choose_model(settings.name, settings.parameters)
    found = files.object(settings.name)
    return found if isinstance(found, Model) else Model(found)


def model_name(settings: ModelSettings, files: UserFiles) -> str | None:
    """What the table's reader needs to know, to read the target as labels or as numbers."""
    model = named_model(settings, files)
    return "custom" if settings.init else None if model is None else choices.reads_as(model)


def make_model(settings: ModelSettings, sample: Sample, files: UserFiles) -> Any:
    """A `Model`, or the user's cost function."""
    if settings.init is not None:
        return files.object(str(settings.name))
    model = named_model(settings, files) or choices.choose_model(str(sample.model_name))
    names, preparation = sample.X.columns, sample.preparation
    features = Features(names, names) if preparation is None else Features.of(preparation)
    return penalty_choice(settings, files).applied(model, features)


def penalty_choice(settings: ModelSettings, files: UserFiles) -> PenaltyChoice:
    lower, upper = (
        side if isinstance(side, dict) else {} if side is None else {None: side}
        for side in (settings.lower, settings.upper)
    )
    penalty, by_name = (
        named_penalty(settings.penalty, files.object),
        (settings.penalty_weights, settings.penalty_groups),
    )
    return PenaltyChoice(penalty, settings.ratio, *by_name, lower, upper, settings.intercept)


def make_optimizer(job: TrainJob, files: UserFiles) -> Any:
    if ":" in job.optimizer:
        factory = files.object(job.optimizer)
    elif job.optimizer in _optax_factories():
        factory = getattr(optax, job.optimizer)
    else:
        guess = nearest(job.optimizer, _optax_factories())
        raise InputError(
            f"job.optimizer is {job.optimizer!r:.60}, which optax lacks. Did you mean {guess!r}?"
        )
    if not job.optimizer_arguments:
        return factory
    return _with_arguments(factory, dumps(job.optimizer_arguments, sort_keys=True))


@lru_cache(maxsize=1)
def _optax_factories() -> list[str]:
    functions = {name: value for name, value in vars(optax).items() if isfunction(value)}
    takes_rate = [name for name, f in functions.items() if "learning_rate" in signature(f).parameters]
    return [name for name in takes_rate if not name.startswith("scale_by")]


@lru_cache  # a new function for each point would be compiled again
def _with_arguments(factory: Callable[..., Any], arguments: str) -> Any:
    given = loads(arguments)
    if not callable(factory):
        raise InputError("job.optimizer is ready-made, so it takes no optimizer_arguments. Leave them out.")
    try:
        signature(factory).bind(1.0, **given)
    except TypeError:
        known = list(signature(factory).parameters)[1:]
        key = next((key for key in given if key not in known), None)
        guess = f"Did you mean {nearest(key, known)} for {key}?" if key and known else "Check its signature."
        raise InputError(f"job.optimizer_arguments do not suit the optimizer. {guess}") from None
    return partial(factory, **given)
