"""Tell a plain function from a `Model`. It imports little, since every fit asks."""

from typing import Any

from jaxreg.errors import InputError
from jaxreg.model import Model

REMEDIES = {
    "weights": "Put them in a column of y, and apply them in the function",
    "offset": "Put it in a column of X, and add it in the function",
    "standardize": "Scale X first, or in the function",
    "per_target": "Sweep each target by itself",
    "mesh": "Give one device",
}


def is_plain(model: Any, init: Any, predict: Any, **only_for_models: Any) -> bool:
    """Whether `model` is a plain function. Either way, the other kind's arguments are refused."""
    if isinstance(model, Model):
        for name in (name for name, value in (("init", init), ("predict", predict)) if value is not None):
            raise InputError(f"{name} is for a plain function. Leave it out: a Model needs none.")
    if isinstance(model, Model) or not callable(model):
        return False
    for name, value in only_for_models.items():
        if value is not None and value is not False:
            raise InputError(f"{name} needs a Model, and this is a plain function. {REMEDIES[name]}.")
    return True
