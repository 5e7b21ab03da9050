"""The options that several commands share."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass, make_dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from jaxreg.families import FAMILIES, PARAMETERS
from jaxreg.frontend.penalty_names import RATIOS
from jaxreg.tables.options import Bundled, Missing, Reading, Source

COLUMNS, FILE, MODEL = "Columns", "Reading the file", "Model"
CHOICE, OUTPUT = "Choosing λ", "Computing and output"


def option(panel: str, text: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel=panel)


@dataclass(frozen=True)
class FileOptions:
    encoding: Annotated[str | None, option(FILE, "The text's encoding, if not UTF-8.", "NAME")] = None
    separator: Annotated[str | None, option(FILE, "One character, tab or space.", "CHAR")] = None
    decimal: Annotated[str | None, option(FILE, "The decimal mark: a point or a comma.", "MARK")] = None
    header: Annotated[bool | None, option(FILE, "Whether the columns have names.")] = None
    sheet: Annotated[str | None, option(FILE, "A workbook's sheet, if not the first.", "NAME")] = None
    gaps: Annotated[
        list[str] | None, option(FILE, "The words that are gaps, such as NA or -999; '' for none.", "A,B")
    ] = None

    @property
    def reading(self) -> Reading:
        gaps = tuple(self.gaps) if self.gaps else None
        return Reading(self.encoding, self.separator, self.decimal, self.header, self.sheet, gaps)


@dataclass(frozen=True)
class DataOptions:
    table: Annotated[
        Path | None, typer.Argument(metavar="TABLE", help="CSV or other text, Parquet, a workbook, or NumPy.")
    ] = None
    target: Annotated[list[str] | None, option(COLUMNS, "The column to predict, or several.", "A,B")] = None
    dataset: Annotated[
        Bundled | None,
        option(COLUMNS, "In place of a table: breast_cancer, diabetes, digits or wine.", "NAME"),
    ] = None
    features: Annotated[list[str] | None, option(COLUMNS, "Use only these columns.", "A,B")] = None
    drop: Annotated[list[str] | None, option(COLUMNS, "Leave these columns out.", "A,B")] = None
    categorical: Annotated[list[str] | None, option(COLUMNS, "Read these columns as labels.", "A,B")] = None
    weights: Annotated[str | None, option(COLUMNS, "The column of row weights.", "COLUMN")] = None
    offset: Annotated[
        str | None, option(COLUMNS, "A column to add to z, such as the logarithm of the exposure.", "COLUMN")
    ] = None
    missing: Annotated[Missing, option(COLUMNS, "Fill gaps with the mean, or drop their rows.")] = "mean"
    spellings: Annotated[
        Literal["merge", "keep"] | None, option(COLUMNS, "Whether Oslo and OSLO are one label or two.")
    ] = None
    degree: Annotated[int, option(COLUMNS, "Add all products of features up to this degree.", "D")] = 1

    def source(self, reading: Reading, groups: str | None = None, folds: str | None = None) -> Source:
        lists = (tuple(names or ()) for names in (self.target, self.features, self.drop, self.categorical))
        target, features, drop, categorical = lists
        return Source(
            path=self.table,
            dataset=self.dataset,
            target=target,
            features=features,
            drop=drop,
            categorical=categorical,
            weights=self.weights,
            offset=self.offset,
            groups=groups,
            folds=folds,
            missing=self.missing,
            spellings=self.spellings,
            degree=self.degree,
            reading=reading,
        )


_FamilyOptions: Any = make_dataclass(
    "_FamilyOptions",
    [
        (name, Annotated[float | None, option(MODEL, text, name[0].upper())], None)
        for name, text in PARAMETERS.items()
    ],
    frozen=True,
)


@dataclass(frozen=True)
class ModelOptions(_FamilyOptions):
    model: Annotated[
        str | None,
        option(
            MODEL,
            f"{', '.join(FAMILIES)} or FILE.py:NAME. By default, by the target.",
            "M",
        ),
    ] = None
    penalty: Annotated[
        str | None,
        option(MODEL, f"{', '.join(RATIOS)} or FILE.py:NAME. By default, l2.", "P"),
    ] = None
    ratio: Annotated[
        float | None,
        option(MODEL, "The share of L1 in elastic-net or sparse-group-lasso; by default 0.5.", "R"),
    ] = None
    penalty_group: Annotated[
        list[str] | None,
        option(MODEL, "Columns that a group lasso selects together. Repeatable.", "NAME=A,B"),
    ] = None
    penalty_weight: Annotated[
        list[str] | None,
        option(MODEL, "Scale one feature's penalty; 0 frees it, inf holds it at 0. Repeatable.", "FEATURE=P"),
    ] = None
    lower: Annotated[
        list[str] | None,
        option(MODEL, "The least that every weight, or one, may be. Repeatable.", "[FEATURE=]L"),
    ] = None
    upper: Annotated[
        list[str] | None,
        option(MODEL, "The most that every weight, or one, may be. Repeatable.", "[FEATURE=]U"),
    ] = None
    intercept: Annotated[bool, option(MODEL, "Fit an intercept, which is never penalized.")] = True
    standardize: Annotated[bool, option(MODEL, "Penalize each feature on the scale of its spread.")] = True

    @property
    def parameters(self) -> dict[str, float | None]:
        return {name: getattr(self, name) for name in PARAMETERS}


@dataclass(frozen=True)
class SweepOptions:
    lam: Annotated[
        str | None, option(CHOICE, "0,0.1,1 or LOW:HIGH:COUNT. By default, 100 values from the data.", "GRID")
    ] = None
    cv: Annotated[str | None, option(CHOICE, "A number of folds (by default 5), loo or alo.", "CV")] = None
    groups: Annotated[str | None, option(CHOICE, "Keep rows with one value here in one fold.", "COLUMN")] = (
        None
    )
    folds: Annotated[str | None, option(CHOICE, "The column that gives each row's fold.", "COLUMN")] = None
    validation: Annotated[Path | None, option(CHOICE, "Score on this table, not on folds.", "TABLE")] = None
    score: Annotated[
        Literal["loss", "mse", "mae", "r2", "accuracy", "auc"],
        option(CHOICE, "loss, mse, mae, r2, accuracy or auc.", "SCORE"),
    ] = "loss"
    one_se: Annotated[
        bool, option(CHOICE, "Take the largest λ within a standard error of the best.", None, "--one-se")
    ] = False
    per_target: Annotated[bool, option(CHOICE, "Choose a λ for each target.", None, "--per-target")] = False
    fold_lam: Annotated[
        Literal["same", "per_row", "per-row"],
        option(CHOICE, "same holds λ fixed over the folds; per-row holds λ/m.", "HOW"),
    ] = "same"
    seed: Annotated[int, option(CHOICE, "Seeds the shuffle into folds.", "N")] = 0


@dataclass(frozen=True)
class RunOptions:
    tol: Annotated[float | None, option(OUTPUT, "The relative error allowed; by default 1e-6.", "T")] = None
    device: Annotated[Literal["cpu", "gpu", "tpu"] | None, option(OUTPUT, "By default, JAX's.")] = None
    dtype: Annotated[Literal["float64", "float32"] | None, option(OUTPUT, "By default, float64.")] = None
    out: Annotated[Path | None, option(OUTPUT, "Write the model, tables and figure here.", "DIR")] = None
    json: Annotated[bool, option(OUTPUT, "Print one JSON object, not a summary.", None, "--json")] = False


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the fields of each dataclass parameter as options, so that commands can share them."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {name: p.annotation for name, p in own.items() if is_dataclass(p.annotation)}
    parameters = [
        parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name in own
        for parameter in (
            inspect.signature(groups[name]).parameters.values() if name in groups else [own[name]]
        )
    ]

    def flat(**values: Any) -> None:
        built = {name: group(*(values.pop(f.name) for f in fields(group))) for name, group in groups.items()}
        command(**built, **values)

    flat.__name__, flat.__doc__ = command.__name__, command.__doc__
    flat.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    flat.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return flat
