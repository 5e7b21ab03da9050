"""Read a model file, trusting nothing in it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from jaxreg.errors import InputError
from jaxreg.families import FAMILIES, PARAMETERS
from jaxreg.model import Model, Params, built_in
from jaxreg.preparation import Preparation
from jaxreg.results.fingerprint import changed_part
from jaxreg.results.storage import FORMAT, FORMAT_VERSION, LABEL_OBJECTS, describe
from jaxreg.results.stored_penalty import rebuild_penalty
from jaxreg.support.limits import require_memory
from jaxreg.terms import Own

MEMORY_PER_BYTE = 20  # a number of two characters becomes a Python object and two array entries
NOT_FINITE = ("nan", "inf", "-inf")
LABEL_TYPES = (
    r"^(str|bytes|bool|u?int(8|16|32|64)|float(16|32|64)|(datetime|timedelta)64\[[A-Za-z]{1,2}\]|"
    f"{'|'.join(LABEL_OBJECTS)})$"
)


class _Version(BaseModel):
    format: Any = None
    format_version: Any = None


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)


_Name: Any = Literal[*FAMILIES, "custom"]
_Parameter: Any = Literal[*PARAMETERS]


_Weights = list[float | Literal["inf"]] | None
_Limit = float | Literal["inf", "-inf"]


class _ElasticNet(_Strict):
    name: Literal["elastic_net"]
    ratio: float
    weights: _Weights
    scale: float


class _GroupLasso(_Strict):
    name: Literal["group_lasso"]
    groups: list[int] | None
    weights: _Weights
    scale: float


class _Own(_Strict):
    name: Literal["custom"]
    has_prox: bool
    scale: float


class _Bounds(_Strict):
    lower: _Limit | list[_Limit]
    upper: _Limit | list[_Limit]


class _Model(_Strict):
    name: _Name
    parameters: dict[_Parameter, float] = {}
    delta: float | None = None  # format 1 has this in place of `parameters`
    penalty: list[Annotated[_ElasticNet | _GroupLasso | _Own, Field(discriminator="name")]] = []
    penalty_ratio: float | None = None  # formats 1 and 2 have these two in place of `penalty`
    penalty_weights: list[float] | None = None
    bounds: _Bounds | None = None
    intercept: bool
    outputs: int | None
    has_link: bool
    classifier: bool = False


class _Classes(_Strict):
    type: str = Field(pattern=LABEL_TYPES)
    values: list[Any] = Field(min_length=2)


class _Params(_Strict):
    dtype: Literal["float32", "float64"]
    w: list[Any] = Field(min_length=1)
    b: Any


class _Inference(_Strict):
    dof: Any
    w_se: Any
    b_se: Any


class _Fingerprint(_Strict):
    loss: list[Any] | None = None
    link: list[Any] | None = None
    penalty: list[Any] | None = None


class _File(_Strict):
    format: str
    format_version: int
    jaxreg_version: str
    model: _Model
    fingerprint: _Fingerprint | None = None  # format 1 has none
    rows: int = Field(ge=1)
    standardize: bool
    needs_offset: bool = False
    device: str = Field(pattern=r"^[ -~]*$")
    dtype: Literal["float32", "float64"]
    feature_names: tuple[str, ...] | None
    target_names: tuple[str, ...] | None
    lam: Any
    cost: Any
    solver_error: Any
    feature_sd: Any
    classes: _Classes | None
    params: _Params
    inference: _Inference | None
    preparation: Preparation | None


class _Damage(Exception):
    """Its arguments are a place in the file, and what is wrong there."""


def read(path: str | os.PathLike[str], model: Model | None, needs_penalty: bool) -> dict[str, Any]:
    """The fields of the fit stored at `path`. To predict, one `needs_penalty` only by name."""
    try:
        if not Path(path).is_file():
            raise InputError(f"there is no model file {path}. Check the path.")
        require_memory(
            MEMORY_PER_BYTE * os.path.getsize(path), f"loading {path}", "Check that it is a model."
        )
        content = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path and its rights.") from None
    try:
        _check_version(path, _Version.model_validate_json(content))
        file = _File.model_validate_json(content)
        record = _record(file)
        fingerprint = {
            part: _numbers(values, f"fingerprint.{part}", (len(values),), finite=False)
            for part, values in file.fingerprint or ()
            if values is not None
        }
        with _at("model"):
            description = _description(file.model)
            bounds = file.model.bounds and [np.array(side, float) for _, side in file.model.bounds]
            settings = rebuild_penalty(description["penalty"]), file.model.intercept, bounds
            is_custom = file.model.name == "custom"
            stored = built_in(
                "linear" if is_custom else file.model.name,
                *settings,
                **({} if is_custom else description["parameters"]),
            )
            stored.check_columns(len(file.params.w), None)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        raise _damaged(path, ".".join(map(str, first["loc"])) or "the text", first["msg"]) from None
    except _Damage as damage:
        raise _damaged(path, *damage.args) from None
    penalty = stored.penalty
    if needs_penalty and penalty.of_kind(Own):
        penalty = rebuild_penalty(description["penalty"], _own_terms(path, model, penalty.of_kind(Own)))
    else:
        fingerprint.pop("penalty", None)
    if model is None and not is_custom:
        return record | {"model": stored}
    _check_given(path, model, description)
    assert model is not None
    whole = replace(model, penalty=penalty, bounds=stored.bounds, intercept=stored.intercept)
    if part := changed_part(fingerprint, whole, record["params"].w.shape):
        raise InputError(
            f"{path} was fitted with another {part} than that of {model!r}: their values differ. "
            "Give the model that was fitted, or fit again with this one."
        )
    return record | {"model": replace(whole, classifier=file.model.classifier)}


def _description(stored: _Model) -> dict[str, Any]:
    """As the present format has it."""
    description = stored.model_dump()
    if stored.delta is not None:
        description["parameters"]["delta"] = stored.delta
    _require(bool(stored.penalty) == (stored.penalty_ratio is None), "model.penalty", "one is needed")
    only = {
        "name": "elastic_net",
        "ratio": stored.penalty_ratio,
        "weights": stored.penalty_weights,
        "scale": 1,
    }
    return description | {"penalty": description["penalty"] or [only]}


def _own_terms(path: Any, model: Any, stored: list[Own]) -> list[Own]:
    given = model.penalty.of_kind(Own) if isinstance(model, Model) else []
    if [own.is_smooth for own in given] != [own.is_smooth for own in stored]:
        forms = " and ".join("Penalty(value)" if own.is_smooth else "Penalty(value, prox)" for own in stored)
        raise InputError(
            f"{path} was fitted with a penalty of your own, and a model file holds no code. "
            f"Give the Model again, with its {forms}: load(path, model=...)."
        )
    return given


def _check_version(path: Any, head: _Version) -> None:
    if head.format != FORMAT:
        raise InputError(f"{path} is not a jaxreg model. Give a file written by Fit.save or by --out.")
    if head.format_version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{path} has format_version {head.format_version!r:.20}, and this jaxreg reads versions "
            f"1 to {FORMAT_VERSION}. Upgrade jaxreg."
        )


def _check_given(path: Any, model: Any, stored: dict[str, Any]) -> None:
    if not isinstance(model, Model):
        raise InputError(
            f"{path} was fitted with a {stored['name']} loss, and a model file holds no code. Give the Model "
            "again: load(path, model=...) in Python, or --model FILE.py:NAME."
        )
    given = describe(model)
    for key in ("name", "parameters", "outputs", "has_link"):
        if given[key] != stored[key]:
            raise InputError(
                f"{path} was fitted with a model whose {key} is {stored[key]!r}, but {model!r} has "
                f"{given[key]!r}. Give the model that was fitted."
            )


def _record(file: _File) -> dict[str, Any]:
    """Check that the parts agree with one another, and make arrays of them."""
    first = file.params.w[0]
    n, outputs = len(file.params.w), (len(first),) if isinstance(first, list) else ()
    w = _numbers(file.params.w, "params.w", (n, *outputs), dtype=file.params.dtype)
    b = _numbers(file.params.b, "params.b", outputs, dtype=file.params.dtype)
    lam = _numbers(file.lam, "lam", (), outputs)
    _require(np.all(lam >= 0), "lam", "it is negative")
    _require(file.model.intercept or not np.any(b), "params.b", "the model has no intercept")
    names = file.feature_names
    _require(names is None or len(set(names)) == len(names) == n, "feature_names", f"{n} are needed")

    classes = None if file.classes is None else _classes(file.classes)
    name, family = file.model.name, FAMILIES.get(file.model.name)
    if family or file.model.classifier:
        classifies = family.classifies if family else True
        _require((classes is not None) == classifies, "classes", f"they misfit {name}")
    if classes is not None:
        _require(len(classes) == (outputs or (2,))[0], "classes", "their number does not match params.w")
    if family and not family.is_quadratic:
        _require(bool(outputs) == family.output_per_class, "params.w", f"its shape does not fit {name}")
    if file.preparation is not None:
        with _at("preparation"):
            file.preparation.check(names)

    inference = None
    if (stored := file.inference) is not None:
        errors = None
        if stored.w_se is not None:
            errors = Params(
                _numbers(stored.w_se, "inference.w_se", w.shape, finite=False),
                _numbers(stored.b_se, "inference.b_se", outputs, finite=False),
            )
        inference = _numbers(stored.dof, "inference.dof", (), outputs, finite=False), errors
    return {
        **{key: getattr(file, key) for key in ("rows", "standardize", "needs_offset", "device", "dtype")},
        "preparation": file.preparation,
        **{
            key: float(_numbers(getattr(file, key), key, (), finite=False))
            for key in ("cost", "solver_error")
        },
        "params": Params(w, b),
        "lam": lam if np.ndim(lam) else float(lam),
        "feature_names": names,
        "target_names": file.target_names,
        "classes": classes,
        "feature_sd": None if file.feature_sd is None else _numbers(file.feature_sd, "feature_sd", (n,)),
        "inference": inference,
    }


def _numbers(
    value: Any, where: str, *shapes: tuple[int, ...], finite: bool = True, dtype: Any = float
) -> Any:
    with _at(where):
        cells = np.array(value, dtype=object)
        _require(cells.shape in shapes and cells.size, where, f"its shape is {cells.shape}, not {shapes[-1]}")
        for position, cell in enumerate(cells.flat):
            if type(cell) not in (float, int) and (finite or cell not in NOT_FINITE):
                index = "".join(f".{i}" for i in np.unravel_index(position, cells.shape))
                raise _Damage(where + index, f"{cell!r:.40} is not a number")
        with np.errstate(over="ignore"):
            array = cells.astype(dtype)
    _require(not finite or np.isfinite(array).all(), where, "a value is not finite")
    return array[()]


def _classes(stored: _Classes) -> np.ndarray:
    values, textual = stored.values, stored.type in ("str", "bytes", *LABEL_OBJECTS)
    allowed = (str,) if textual else (bool, int, float)
    _require(all(type(v) in allowed for v in values), "classes.values", f"not all are {stored.type}")
    with _at("classes.values"):
        if stored.type in LABEL_OBJECTS:
            classes = np.array([LABEL_OBJECTS[stored.type][1](value) for value in values], dtype=object)
        else:
            if textual:  # NumPy pads every label to the longest
                require_memory(4 * len(values) * max(map(len, values)), "holding the labels")
            exact = [value.encode("latin-1") for value in values] if stored.type == "bytes" else values
            classes = np.array(exact, dtype=stored.type)
        _require(np.all(classes[1:] > classes[:-1]), "classes.values", "they are not distinct and sorted")
    return classes


@contextmanager
def _at(where: str) -> Iterator[None]:
    """Blame `where` for a value that NumPy or a constructor refuses."""
    try:
        yield
    except (ValueError, TypeError, ArithmeticError) as error:
        raise _Damage(where, str(error).rstrip(".")) from None


def _require(holds: Any, where: str, fault: str) -> None:
    if not holds:
        raise _Damage(where, fault)


def _damaged(path: Any, where: str, fault: str) -> InputError:
    return InputError(f"{path} is damaged at {where:.200}: {fault:.300}. Restore the file, or fit it again.")
