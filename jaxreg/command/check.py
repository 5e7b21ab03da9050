"""`jaxreg check`."""

import sys
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from json import dumps
from typing import Annotated, Any, ClassVar, Literal

import typer
lazy import numpy as np

from jaxreg.command.options import MODEL, OUTPUT, DataOptions, FileOptions, ModelOptions, grouped, option
from jaxreg.errors import InputError
lazy from jaxreg.checking import check_gradient
lazy from jaxreg.checking.penalty import stated_columns
lazy from jaxreg.command.loading import load_rows, penalty_choice
lazy from jaxreg.frontend import choices
lazy from jaxreg.frontend.penalty_choices import Features
lazy from jaxreg.model import Model
lazy from jaxreg.penalties import Penalty
lazy from jaxreg.support.user_code import load_object
lazy from jaxreg.tables.dataset import Dataset, load_dataset

CODE = "Your code"
ROWS, FEATURES, CLASSES = 53, 5, 3  # all different, so that a wrong factor or a transpose gives itself away


@dataclass(frozen=True)
class CheckedModel(ModelOptions):
    """A gradient is that of the columns as they stand, so there is no option to standardize them."""

    standardize: ClassVar[bool] = False  # type: ignore[misc]


@grouped
def check(
    function: Annotated[
        str,
        typer.Argument(
            metavar="FILE.py:FUNCTION", help="The gradient, a function (params, X, y, lam), or a Penalty."
        ),
    ],
    data: DataOptions,
    model: CheckedModel,
    file: FileOptions,
    cost: Annotated[str | None, option(CODE, "A hand-written J to check too.", "FILE.py:FUNCTION")] = None,
    params: Annotated[
        str | None,
        option(
            CODE, "Parameters to check at. A function given as --model is then a whole cost.", "FILE.py:NAME"
        ),
    ] = None,
    flat: Annotated[
        bool, option(CODE, "They take θ = [b, w…], and X with a leading column of ones.", None, "--flat")
    ] = False,
    lam: Annotated[float, option(MODEL, "A λ to try, beside those that the check adds.", "LAM")] = 1.0,
    dtype: Annotated[Literal["float64", "float32"] | None, option(OUTPUT, "By default, float64.")] = None,
    seed: Annotated[int, option(OUTPUT, "Seeds the points that are tried.", "N")] = 0,
    json: Annotated[bool, option(OUTPUT, "Print one JSON object, not a summary.", None, "--json")] = False,
) -> None:
    """Check a hand-derived gradient and name its mistake. With no table, it runs on random rows."""
    with redirect_stdout(sys.stderr):  # the user's code may print
        gradient, own_cost, point = (
            None if spec is None else _load(spec) for spec in (function, cost, params)
        )
        named = _load(model.model) if params and model.model and ":" in model.model else None
        chosen: Any
        rows: dict[str, Any]
        if isinstance(gradient, Penalty):
            if (data, model, file) != (DataOptions(), CheckedModel(), FileOptions()):
                raise InputError(
                    "a Penalty is checked by itself. Leave out the table and the model's options."
                )
            chosen, gradient, rows = gradient, None, {}
        elif named is None or isinstance(named, Model):
            chosen, rows = _model_and_rows(data, model, file)
        else:
            chosen, rows = named, _rows_of_a_cost(data, model, file)
        report = check_gradient(
            chosen, gradient, lam=lam, cost=own_cost, flat=flat, params=point, seed=seed, dtype=dtype, **rows
        )
    name = chosen.name if isinstance(chosen, Model | Penalty) else "custom"
    about = {"function": function, "model": name, "rows": len(rows.get("X", ())), "lam": lam}
    print(dumps(about | report.to_dict(), indent=2, allow_nan=False) if json else report)
    raise typer.Exit(0 if report else 1)


def _load(spec: str) -> Any:
    if (found := load_object(spec)) is None:
        raise InputError(f"{spec} is None. Define it.")
    return found


def _rows_of_a_cost(data: DataOptions, options: ModelOptions, file: FileOptions) -> dict[str, Any]:
    """With no table there are none, since the cost does not say what rows it wants."""
    if replace(options, model=None) != CheckedModel():
        raise InputError("a whole cost holds its own penalty and intercept. Leave out the options for them.")
    if data == DataOptions() and file == FileOptions():
        return {}
    return _arguments(load_dataset(data.source(file.reading), "custom"))


def _arguments(table: Dataset) -> dict[str, Any]:
    print(*table.notes, sep="\n", end="\n" if table.notes else "")
    return {"X": table.X, "y": table.y, "weights": table.weights, "offset": table.offset}


def _model_and_rows(
    data: DataOptions, options: ModelOptions, file: FileOptions
) -> tuple[Model, dict[str, Any]]:
    if data != DataOptions() or file != FileOptions() or options.penalty_weight or options.penalty_group:
        table, model = load_rows(data.source(file.reading), options)
        return model, _arguments(table)
    if options.model is None:
        raise InputError("say whose gradient this is with --model, such as --model logistic.")
    model = choices.choose_model(options.model, options.parameters)
    choice, rng = penalty_choice(options), np.random.default_rng(0)
    stated = stated_columns(
        choice.penalty if isinstance(choice.penalty, Penalty) else model.penalty, model.bounds
    )
    names = [f"x{j}" for j in range(stated or FEATURES)]
    model, X = choice.applied(model, Features(names, names)), rng.normal(size=(ROWS, len(names)))
    return model, {"X": X, "y": _random_targets(model, X, rng)}


def _random_targets(model: Model, X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Of every sort that the family takes, so that a slip at 0 or at a fraction shows."""
    family = model.family
    if family.of_residuals:
        return X.sum(axis=1) + rng.normal(size=ROWS)
    if family.log_link:
        counts = rng.poisson(2, ROWS)
        amounts = counts if family.is_likelihood else counts * rng.uniform(0.5, 1.5, ROWS)
        return np.where(family.in_range(amounts, 1), amounts, 0.5)
    if family.is_built_in and not family.classifies:
        return rng.permutation(np.arange(ROWS) % 5) / 4
    classes = model.outputs or (CLASSES if family.output_per_class else 2)  # 0 and 1 suit most losses
    return rng.permutation(np.arange(ROWS) % classes)
