"""The settings of one point of a study. docs/studies.md describes each of them."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, create_model, model_validator

from jaxreg.families import FAMILIES, PARAMETERS, make_family
from jaxreg.frontend.penalty_names import RATIOS, TAKE_A_RATIO, TAKE_GROUPS
from jaxreg.tables.options import Bundled, Missing

Count = Annotated[int, Field(ge=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
NonNegative = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Tolerance = Annotated[float, Field(gt=0, lt=1)]
FoldCount = Annotated[int, Field(ge=2)]
Names = Annotated[list[str], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)]
Code = Annotated[str, Field(pattern=r"^.+\.py:\w+$")]
Score = Literal["loss", "mse", "mae", "r2", "accuracy", "auc"] | Code


class Strict(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class TableData(Strict):
    """A file, or a bundled data set."""

    path: str | None = None
    dataset: Bundled | None = None
    validation: str | None = None
    target: Names = []
    features: Names = []
    drop: Names = []
    categorical: Names = []
    weights: str | None = None
    offset: str | None = None
    groups: str | None = None
    folds: str | None = None
    missing: Missing = "mean"
    degree: Count = 1
    encoding: str | None = None
    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    header: bool | None = None
    sheet: str | None = None
    gaps: Names | None = None
    spellings: Literal["merge", "keep"] | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.path is None) == (self.dataset is None):
            raise ValueError("give exactly one of path, dataset and generator")
        if self.path is not None and not self.target:
            raise ValueError("name the column to predict, with target")
        return self


class GeneratedData(Strict):
    """Rows drawn from one of the built-in models."""

    generator: Literal["linear", "logistic", "softmax", "poisson"]
    rows: Count = 200
    validation_rows: Annotated[int, Field(ge=0)] = 0
    columns: Count = 10
    informative: Count | None = None
    correlation: Annotated[float, Field(ge=0, lt=1)] = 0.0
    signal: NonNegative = 1.0
    noise: NonNegative = 1.0
    classes: Annotated[int, Field(ge=2, le=1000)] = 3
    seed: Seed = 0

    @model_validator(mode="after")
    def _all_used(self) -> Self:
        if (self.informative or 0) > self.columns:
            raise ValueError(f"informative is more than the {self.columns} columns. Give at most that many")
        for key, owner in {"noise": "linear", "classes": "softmax"}.items():
            if key in self.model_fields_set and self.generator != owner:
                raise ValueError(f"only the {owner} generator takes {key}. Leave it out")
        return self


class OwnData(Strict):
    """Rows from the user's function `generator(seed, **arguments)`."""

    generator: Code
    arguments: dict[str, JsonValue] = {}
    seed: Seed = 0


_BuiltIn: Any = Literal[*FAMILIES]
_Penalty: Any = Literal[*dict.fromkeys([*RATIOS, *(name.replace("-", "_") for name in RATIOS)])]
_parameter_fields: dict[str, Any] = dict.fromkeys(PARAMETERS, (Positive | None, None))
_FamilySettings: Any = create_model("_FamilySettings", __base__=Strict, **_parameter_fields)


class ModelSettings(_FamilySettings):
    name: _BuiltIn | Code | None = None
    penalty: _Penalty | Code | None = None
    ratio: Share | None = None
    penalty_weights: dict[str, Annotated[float, Field(ge=0, allow_inf_nan=True)]] = Field(default={})
    penalty_groups: dict[str, Names] = Field(default={})
    lower: float | dict[str, float] | None = None
    upper: float | dict[str, float] | None = None
    intercept: bool = True
    init: Code | None = None  # makes `name` a whole cost function, of these parameters

    @property
    def parameters(self) -> dict[str, float | None]:
        return {name: getattr(self, name) for name in PARAMETERS}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        make_family(str(self.name), self.parameters)
        penalty = str(self.penalty).replace("_", "-")
        for key, takers in {"ratio": TAKE_A_RATIO, "penalty_groups": TAKE_GROUPS}.items():
            if getattr(self, key) not in (None, {}) and penalty not in takers:
                names = " or ".join(f'"{name}"' for name in takers)
                raise ValueError(f"{key} goes with penalty = {names}. Choose one, or leave it out")
        if self.init is not None and (":" not in (self.name or "") or len(self.model_fields_set) > 2):
            raise ValueError('init goes with a whole cost function: name = "FILE.py:NAME", and nothing else')
        return self


class Job(Strict):
    seed: Seed = 0
    device: Literal["cpu", "gpu", "tpu"] | None = None
    dtype: Literal["float64", "float32"] | None = None


class SweepJob(Job):
    kind: Literal["sweep"]
    lams: Annotated[list[NonNegative], Field(min_length=1)] | str | None = None
    cv: FoldCount | Literal["loo", "alo"] = 5
    score: Score = "loss"
    standardize: bool = True
    one_se: bool = False
    per_target: bool = False
    fold_lam: Literal["same", "per_row"] = "same"
    standard_errors: bool = False
    tol: Tolerance | None = None


class TrainJob(Job):
    kind: Literal["train"]
    lam: NonNegative = 1.0
    optimizer: str = "sgd"
    optimizer_arguments: dict[str, JsonValue] = {}
    learning_rate: Positive | None = None
    decay: NonNegative = 0.0
    steps: Count = 1000
    batch_size: Count | None = None
    record_every: Count = 1
    tol: NonNegative | None = None
    gradient: Code | None = None
    cv: FoldCount | Literal["loo"] | None = None
    score: Score = "loss"
    predict: Code | None = None
    patience: Count | None = None
    standardize: bool = True


class TuneJob(Job):
    kind: Literal["tune"]
    feature_groups: dict[str, Names] = {}
    cv: FoldCount | Literal["loo"] = 5
    standardize: bool = True
    standard_errors: bool = False
    tol: Tolerance | None = None


class CurveJob(Job):
    kind: Literal["learning_curve"]
    lam: NonNegative = 1.0
    sizes: Annotated[list[Count | Share], Field(min_length=1)] | None = None
    cv: FoldCount | Literal["loo"] = 5
    score: Score = "loss"
    standardize: bool = True
    tol: Tolerance | None = None


class CheckJob(Job):
    kind: Literal["gradient_check"]
    gradient: Code | None = None
    cost: Code | None = None
    flat: bool = False
    lam: NonNegative = 1.0


JOBS: dict[str, type[Job]] = {
    "sweep": SweepJob,
    "train": TrainJob,
    "tune": TuneJob,
    "learning_curve": CurveJob,
    "gradient_check": CheckJob,
}
DataSettings = TableData | GeneratedData | OwnData
# The jobs that use a setting of another section. Any other job would silently ignore it.
_USED_BY = {
    "data.validation": ("sweep", "train"),
    "data.validation_rows": ("sweep", "train"),
    "data.groups": ("sweep", "train", "tune", "learning_curve"),
    "data.folds": ("sweep", "train", "tune", "learning_curve"),
    "model.init": ("train", "gradient_check"),
}
_HOLD_OUT = ("job.cv", "data.folds", "data.validation", "data.validation_rows")
_MAY_NAME_CODE = ("data.generator", "model.name", "model.penalty", "model.init", "job.score", "job.optimizer")
_NAME_CODE = ("job.gradient", "job.cost", "job.predict")


class Settings:
    """One point: `data`, `model` and `job`, and `flat`, which holds each value under its dotted key."""

    def __init__(self, data: DataSettings, model: ModelSettings, job: Any) -> None:
        self.data, self.model, self.job = data, model, job
        sections = {"data": data, "model": model, "job": job}.items()
        self.flat = {f"{name}.{key}": value for name, part in sections for key, value in vars(part).items()}
        self.flat["model.penalty_weights"] = {  # JSON has no infinity
            name: "inf" if weight == math.inf else weight for name, weight in model.penalty_weights.items()
        }
        # Without the defaults, so that a new setting does not give every old point a new identity.
        self.chosen = {name: part.model_dump(exclude_defaults=True) for name, part in sections}
        given = {f"{name}.{key}" for name, part in sections for key in part.model_fields_set}
        given = {key for key in given if self.flat[key]}
        for key, kinds in _USED_BY.items():
            if key in given and job.kind not in kinds:
                raise ValueError(f"a {job.kind} job does not use {key}. Leave it out")
        if job.kind == "train" and "data.groups" in given and job.cv is None:
            raise ValueError("a train job does not use data.groups without job.cv. Give both, or neither")
        if len(ways := [key for key in _HOLD_OUT if key in given]) > 1:
            raise ValueError(f"{' and '.join(ways)} each say which rows are held out. Give one of them")
        if isinstance(data, OwnData) and model.name is None:
            raise ValueError("a generator of your own does not say which model suits it. Give model.name")

    @property
    def code(self) -> list[str]:
        """Each FILE.py:NAME that this point uses."""
        values = (self.flat.get(key) or "" for key in (*_MAY_NAME_CODE, *_NAME_CODE))
        return [value for value in values if ":" in value]
