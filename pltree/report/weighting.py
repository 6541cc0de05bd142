"""How much each row of a frame counts in a report: its weight, times its exposure."""

from dataclasses import dataclass
from typing import Literal

import polars as pl

from pltree.columns import column, weight_column
from pltree.errors import PltreeError
from pltree.report.formats import printable
from pltree.source import Dtypes
from pltree.tree.model import Model

# A column's name, None for that of training if the frame has it, or False for no weights.
Weight = str | Literal[False] | None


@dataclass(frozen=True)
class Weighting:
    """The columns that a report found and used."""

    model: Model
    weight: str | None
    exposure: str | None
    lacks_weight: bool  # training had a weight column, which the frame has not

    def weights(self, schema: pl.Schema) -> pl.Expr:
        return pl.lit(1.0, pl.Float64) if self.weight is None else weight_column(self.weight, schema)

    def exposures(self, schema: pl.Schema) -> pl.Expr:
        if self.exposure is None:
            return pl.lit(1.0, pl.Float64)
        if not schema[self.exposure].is_numeric():
            raise PltreeError(f"The exposure column {self.exposure!r} is {schema[self.exposure]}. Cast it to a number.")
        return column(self.exposure).cast(pl.Float64)

    @property
    def are_counts(self) -> bool:
        """Whether a weight stands for so many observed rows."""
        return self.model.training.weights_are_counts and self.weight == self.model.training.weight

    @property
    def words(self) -> str:
        """To follow "1,000 rows"."""
        text = "" if self.exposure is None else f", with their exposure in {printable(self.exposure)!r}"
        if self.lacks_weight:
            return f"{text}, not weighted (there is no column {printable(self.model.training.weight or '')})"
        return text if self.weight is None else f"{text}, weighted by {printable(self.weight)}"

    def stated(self) -> list[pl.Expr]:
        """The column by which a table says how it was weighted, wherever weights are in question."""
        in_question = self.weight is not None or self.model.training.weight is not None
        return [pl.lit(self.weight, pl.String).alias("weighted_by")] * in_question

    def refuse(self, bad_weight: bool, bad_exposure: bool) -> None:
        complaint = "has negative, missing or infinite values. Mend or drop them"
        if bad_weight:
            other_way = ", or count rows equally with weight=False" * (self.weight == self.model.training.weight)
            raise PltreeError(f"The weight column {self.weight!r} {complaint}{other_way}.")
        if bad_exposure:
            raise PltreeError(f"The exposure column {self.exposure!r} {complaint}.")


def weighting(model: Model, schema: pl.Schema, weight: Weight) -> Weighting:
    if not (weight is None or weight is False or isinstance(weight, str)):
        raise PltreeError(f"weight takes a column name, or False for no weights, not {weight!r}.")
    own, exposure = model.training.weight, model.training.exposure
    lacks_weight = weight is None and own is not None and own not in schema
    chosen = None if weight is False or lacks_weight else own if weight is None else weight
    return Weighting(model, chosen, exposure if exposure in schema.names() else None, lacks_weight)


def weight_dtypes(model: Model, weight: Weight) -> Dtypes:
    """How to read these columns from a CSV: detected, and refused if spoiled."""
    names = (model.training.weight if weight is None else weight, model.training.exposure)
    return dict.fromkeys(name for name in names if isinstance(name, str))


def is_bad(amounts: pl.Expr) -> pl.Expr:
    return (~amounts.is_finite() | (amounts < 0)).fill_null(True)
