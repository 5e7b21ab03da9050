"""From a command's options to its rows and its model."""

from typing import Any

from jaxreg.command.options import ModelOptions
from jaxreg.errors import InputError
from jaxreg.frontend import choices
from jaxreg.frontend.penalty_choices import Features, PenaltyChoice, named_penalty
from jaxreg.model import Model
from jaxreg.support.user_code import load_object
from jaxreg.tables.dataset import Dataset, load_dataset
from jaxreg.tables.options import Source


def load_rows(source: Source, options: ModelOptions) -> tuple[Dataset, Model]:
    """The rows and the model, each of which can depend on the other."""
    choice = penalty_choice(options)
    model = None if options.model is None else choices.choose_model(options.model, options.parameters)
    data = load_dataset(source, None if model is None else choices.reads_as(model))
    model = model or choices.choose_model(data.model_name, options.parameters)
    return data, choice.applied(model, Features.of(data.preparation))


def penalty_choice(options: ModelOptions) -> PenaltyChoice:
    groups: dict[str, list[str]] = {}
    for entry in options.penalty_group or ():
        name, _, members = entry.partition("=")
        if not (name and members):
            raise InputError(f"--penalty-group is {entry!r}. Write NAME=A,B, such as size=area,rooms.")
        groups.setdefault(name, []).extend(members.split(","))
    return PenaltyChoice(
        named_penalty(options.penalty, load_object),
        options.ratio,
        _numbers("--penalty-weight", options.penalty_weight, needs_name=True),
        groups,
        _numbers("--lower", options.lower),
        _numbers("--upper", options.upper),
        options.intercept,
    )


def _numbers(option: str, entries: list[str] | None, needs_name: bool = False) -> dict[Any, float]:
    """By feature. A number with no name is under None."""
    given = {}
    for entry in entries or ():
        name, _, value = entry.rpartition("=")
        try:
            given[name if name or needs_name else None] = float(value)
        except ValueError:
            form = "FEATURE=NUMBER" if needs_name else "a number, or FEATURE=NUMBER"
            raise InputError(f"{option} is {entry!r}. Write {form}, such as age=0.") from None
    return given
