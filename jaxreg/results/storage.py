"""Write a fit's fields as JSON. `schema` reads them back, and docs/model-files.md describes the format."""

import datetime
import json
import os
from collections.abc import Callable
from dataclasses import fields
from decimal import Decimal
from typing import Any

import numpy as np

from jaxreg import __version__
from jaxreg.errors import InputError
from jaxreg.model import Model, built_in
from jaxreg.results.fingerprint import fingerprint
from jaxreg.results.stored_penalty import describe_penalty
from jaxreg.support.files import write_atomically
from jaxreg.terms import Own

FORMAT = "jaxreg-model"
FORMAT_VERSION = 3
# Labels that NumPy holds as objects are stored as text. A subclass comes before its parent.
LABEL_OBJECTS: dict[str, tuple[type, Callable[[str], Any]]] = {
    "datetime": (datetime.datetime, datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.fromisoformat),
    "decimal": (Decimal, Decimal),
    "integer": (int, int),
}


def write(path: str | os.PathLike[str], record: dict[str, Any]) -> None:
    write_atomically(path, to_json(record))


def to_json(record: dict[str, Any]) -> str:
    """One field to a line. Python prints a float with the digits that identify it, so nothing is rounded."""
    (w, b), model = record["params"], describe(record["model"])
    document = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "jaxreg_version": __version__,
        "model": model,
        "fingerprint": _fingerprint(record["model"], w.shape, model["name"] == "custom"),
        "rows": int(record["rows"]),
        **{key: bool(record[key]) for key in ("standardize", "needs_offset")},
        **{key: str(record[key]) for key in ("device", "dtype")},
        **{key: record[key] for key in ("feature_names", "target_names")},
        **{key: _numbers(record[key]) for key in ("lam", "cost", "solver_error", "feature_sd")},
        "classes": None if record["classes"] is None else _labels(record["classes"]),
        "params": {"dtype": w.dtype.name, "w": _numbers(w), "b": _numbers(b)},
        "inference": None if record["inference"] is None else _inference(*record["inference"]),
        "preparation": None if record["preparation"] is None else _preparation(record["preparation"]),
    }
    lines = [f'  "{key}": {json.dumps(value, allow_nan=False)}' for key, value in document.items()]
    return "{\n" + ",\n".join(lines) + "\n}\n"


def describe(model: Model) -> dict[str, Any]:
    """A model as plain data. Its name is "custom" unless that of a built-in model gives back an equal one."""
    name, parameters = model.name, model.family.parameters
    if (
        name != "custom"
        and built_in(name, model.penalty, model.intercept, model.bounds, **parameters) != model
    ):
        name = "custom"
    return {
        "name": name,
        "parameters": parameters,
        "penalty": describe_penalty(model.penalty, _numbers),
        "bounds": model.bounds and dict(zip(("lower", "upper"), map(_numbers, model.bounds), strict=True)),
        "intercept": bool(model.intercept),
        "outputs": None if model.outputs is None else int(model.outputs),
        "has_link": model.inverse_link is not None,
        "classifier": model.classifier,
    }


def _numbers(values: Any) -> Any:
    """A number or nested lists. JSON has no infinity or NaN, so they are written as text."""
    if values is None:
        return None
    array = np.asarray(values, np.float64)
    finite = np.isfinite(array)
    if finite.all():
        return array.tolist()
    return np.where(finite, array.astype(object), array.astype(str).astype(object)).tolist()


def _fingerprint(model: Model, shape: tuple[int, ...], is_custom: bool) -> dict[str, Any] | None:
    parts = ["loss", "link"] * is_custom + ["penalty"] * bool(model.penalty.of_kind(Own))
    return {part: _numbers(values) for part, values in fingerprint(model, shape, parts).items()} or None


def _preparation(preparation: Any) -> dict[str, Any]:
    stored = {field.name: getattr(preparation, field.name) for field in fields(preparation)}
    offset = preparation.offset and vars(preparation.offset)
    return stored | {"columns": list(map(vars, preparation.columns)), "offset": offset}


def _inference(dof: Any, errors: Any) -> dict[str, Any]:
    w, b = (None, None) if errors is None else errors
    return {"dof": _numbers(dof), "w_se": _numbers(w), "b_se": _numbers(b)}


def _labels(classes: np.ndarray) -> dict[str, Any]:
    kind = classes.dtype.kind
    if kind in "biuf":
        return {"type": classes.dtype.name, "values": classes.tolist()}
    if kind in "mM":
        return {"type": classes.dtype.name, "values": classes.astype(np.int64).tolist()}
    if kind in "UT":
        return {"type": "str", "values": classes.tolist()}
    if kind == "S":
        return {"type": "bytes", "values": [label.decode("latin-1") for label in classes]}
    for name, (label_type, _) in LABEL_OBJECTS.items():
        if all(isinstance(label, label_type) for label in classes):
            return {"type": name, "values": [str(label) for label in classes]}
    raise InputError(
        f"class labels of type {type(classes[0]).__name__} cannot be saved as JSON. "
        "Fit with labels that are text, numbers or dates."
    )
