"""How a table's columns become features. It is learned once, stored with the fit and applied to new rows.

This module is plain data. Those beside it read cells, and import polars, so they load only when used.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from jaxreg.errors import InputError
from jaxreg.inputs.features import polynomial_names
lazy from jaxreg.preparation.encoding import encode_python

MOST_DEGREE = 100  # higher powers of almost any column overflow or vanish

Spellings = Literal["merge", "keep"]  # labels that differ only as Oslo, OSLO and Oslo. do


@dataclass(frozen=True)
class Column:
    """One column of the table: numbers, or a category with `levels`.

    `means` has the training mean of each of its features, and fills gaps. With `indicator`, one more
    feature marks the gaps. `unit` is text that stood beside every number, such as `$`, and `decimal` the
    mark that the training file proved. With `by_value`, 1.50 is the level 1.5.

    The defaults are what a model file of format 1 means.
    """

    name: str
    means: tuple[float, ...]
    indicator: bool = False
    levels: tuple[str, ...] | None = None
    unit: str = ""
    decimal: Literal[".", ","] | None = None
    spellings: Spellings | None = "merge"  # None if the user did not say
    by_value: bool = True

    @property
    def coded_levels(self) -> range:
        """The positions of the levels that have a feature. Of two levels, the second says it all."""
        count = len(self.levels or ())
        return range(1 if count <= 2 else 0, count)

    @property
    def feature_names(self) -> list[str]:
        if self.levels is None:
            names = [self.name]
        else:
            names = [f"{self.name}={self.levels[i]}" for i in self.coded_levels]
        return names + [f"{self.name} is missing"] * self.indicator


@dataclass(frozen=True)
class Preparation:
    """The columns' features side by side, then all their monomials up to `degree`.

    The other fields say how the training file was read.
    """

    columns: tuple[Column, ...]
    degree: int = 1
    gaps: tuple[str, ...] | None = None  # the words that the user named as gaps
    has_header: bool | None = None
    sheet: str | None = None
    offset: Column | None = None  # the column that held it

    @property
    def feature_count(self) -> int:
        return math.comb(len(self._plain_names) + self.degree, self.degree) - 1

    @property
    def feature_names(self) -> tuple[str, ...]:
        return self._with_products(self._plain_names)

    @property
    def sources(self) -> tuple[str, ...]:
        """The column that each feature was made from, or the product of columns."""
        return self._with_products([column.name for column in self.columns for _ in column.feature_names])

    @property
    def has_decimal_commas(self) -> bool:
        return any(column.decimal == "," for column in self.columns)

    def from_python(self, X: Any) -> Any:
        """The features for a frame or an array of the table's columns. Features pass through unchanged."""
        return encode_python(self, X)

    def check(self, feature_names: tuple[str, ...] | None) -> None:
        """Raise unless a stored preparation is whole, and gives exactly these features."""
        if not 1 <= self.degree <= MOST_DEGREE:
            raise InputError(f"the degree is not from 1 to {MOST_DEGREE}")
        for column in self.columns:
            if len(column.means) != len(column.feature_names) - column.indicator:
                raise InputError(f"column {column.name!r} has the wrong number of means")
        if self.feature_count != len(feature_names or ()) or self.feature_names != feature_names:
            raise InputError("its columns do not give feature_names")

    def _with_products(self, names: list[str]) -> tuple[str, ...]:
        return tuple(names if self.degree == 1 else polynomial_names(names, self.degree))

    @cached_property
    def _plain_names(self) -> list[str]:
        return [name for column in self.columns for name in column.feature_names]
