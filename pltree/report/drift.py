"""Does the tree still hold? New rows against those of training, by leaf and by feature."""

import math
import sys
from fractions import Fraction
from typing import Any, NamedTuple

import polars as pl

from pltree.columns import column, present
from pltree.errors import PltreeError
from pltree.export.exact import position_readers, read
from pltree.export.scoring import scorable
from pltree.report.rates import in_training, multiple, observed_columns, rate_name
from pltree.report.rules import leaf_rules
from pltree.report.tally import By, Weight, given_column, tally
from pltree.source import Data, reading
from pltree.source.labels import Truth
from pltree.tree.model import Feature, Model
from pltree.tree.values import TICKS_PER_SECOND, Number

Bound = Number | Fraction

WIDEST = 2**127 - 1
ROUNDING = 2**-23  # a number that has been through Float32 has moved by up to this share of itself
FEATURE_COLUMNS = {
    "feature": pl.String,
    "rows": pl.Int64,
    "missing_share": pl.Float64,
    "training_missing_share": pl.Float64,
    "unseen_share": pl.Float64,
    "unseen_example": pl.String,
    "outside_share": pl.Float64,
}


class Values(NamedTuple):
    """A feature's column as it arrives today, with expressions that spot values unlike those of training."""

    feature: Feature
    dtype: pl.DataType
    finite_only: bool = False  # whether an infinity is neither above nor below anything

    @property
    def missing(self) -> pl.Expr:
        return present(column(self.feature.name), self.dtype).is_null()

    @property
    def unseen(self) -> pl.Expr:
        """Categories are looked up as scoring looks them up, so that the two cannot disagree."""
        readers = position_readers(self.feature.dtype, self.feature.categories)
        return read(self.feature, readers, self.dtype).is_null() & ~self.missing

    @property
    def unseen_text(self) -> pl.Expr:
        """The values that are `unseen` as text, and null for the rest."""
        odd = pl.when(self.unseen).then(column(self.feature.name))
        return odd.dt.to_string() if self.dtype == pl.Duration else odd.cast(pl.String)

    def above(self, bound: Bound, slack: float = ROUNDING) -> pl.Expr:
        """For a continuous feature. Null where it is missing."""
        number, _, high = self._comparable(bound, slack)
        return number > high

    def below(self, bound: Bound) -> pl.Expr:
        number, low, _ = self._comparable(bound, ROUNDING)
        return number < low

    def _comparable(self, bound: Bound, slack: float) -> tuple[pl.Expr, pl.Expr, pl.Expr]:
        """The values, and the lowest and highest that count as equal to `bound`. All but floats compare exactly."""
        values, dtype = column(self.feature.name), self.dtype
        if dtype.is_float() or self.feature.dtype.is_float():
            low, high = sorted(float(_within(bound, sys.float_info.max)) * (1 + side) for side in (-slack, slack))
            number = values.cast(pl.Float64)
            takes_part = number.is_finite() if self.finite_only else number.is_not_nan()
            return pl.when(takes_part).then(number), pl.lit(low), pl.lit(high)
        scale = 10**dtype.scale if isinstance(dtype, pl.Decimal) else 1
        ticks = _within(bound, WIDEST) * scale * ticks_per_day(dtype) / ticks_per_day(self.feature.dtype)
        fits = dtype.is_temporal() or dtype in (pl.Int8, pl.Int16, pl.Int32, pl.Int64)
        whole = pl.Int64 if fits and abs(ticks) < 2**62 else pl.Int128  # which is slower
        ceiling, floor = (pl.lit(rounded(_within(ticks, WIDEST)), whole) for rounded in (math.ceil, math.floor))
        return values.to_physical().cast(whole, strict=False), ceiling, floor


def _within(bound: Bound, most: float) -> Fraction:
    return Fraction(most if bound > most else -most if bound < -most else bound)


def ticks_per_day(dtype: pl.DataType) -> int:
    """1 for a Date, and for any other dtype without a time unit."""
    return 86_400 * TICKS_PER_SECOND[dtype.time_unit] if isinstance(dtype, pl.Datetime | pl.Duration) else 1


def leaf_report(model: Model, data: Data, *, by: By, positive: Any, target: Truth, weight: Weight) -> pl.DataFrame:
    """A row for every leaf in every group, empty or not. The columns on rates need labels."""
    counted = tally(model, data, target=target, weight=weight, by=by, labels_needed=False)
    scales, name = counted.weighting, rate_name(model)
    is_weighted = scales.weight is not None or scales.exposure is not None
    share = pl.col("weight") / model.root.weight if is_weighted else pl.col("rows") / model.root.rows
    training = in_training(model, positive).select(share.alias("share"), pl.col("rate").alias(name), "lift")
    leaves = leaf_rules(model).hstack(training.select(pl.all().name.prefix("training_")))

    sizes = counted.cells.group_by("group", "leaf").agg(pl.sum("rows", "weight"))
    report = counted.for_every_leaf(sizes).join(leaves, "leaf", maintain_order="left")
    report = report.with_columns(share=multiple(pl.col("weight"), pl.sum("weight").over("group"))).drop("weight")
    columns: list[str | pl.Expr] = ["group", "leaf", "rule", "rows", "share", "training_share"]
    if "label" in counted.cells:
        report = report.hstack(counted.observed(positive).drop("group", "leaf").rename({"rows": "labelled"}))
        columns += ["labelled", *observed_columns(model), f"training_{name}", "estimate"]
        columns += [] if model.target.experiment else ["lift", "training_lift"]
    return _named(report.select(*columns, *scales.stated()), by)


def feature_report(model: Model, data: Data, *, by: By) -> pl.DataFrame:
    """A row for every used feature in every group. Categories can be unseen, and numbers outside training's."""
    rows, schema = scorable(model, data)
    findings = [_findings(Values(feature, schema[feature.name])) for feature in model.used_features]
    # Every feature in one query, so that the source runs once.
    by_row = {f"{at} {name}": finding for at, found in enumerate(findings) for name, finding in found.items()}
    totals = [pl.min(name) if name.endswith("example") else pl.mean(name) for name in by_row]
    totals.append(pl.len().cast(pl.Int64).alias("rows"))
    rows = rows.with_columns(group=given_column(by, schema), **by_row)
    # Grouped by a constant, Polars would hold the one group's rows in memory.
    query = rows.select(*totals, group=True) if by is None else rows.group_by("group").agg(totals)
    with reading(data):
        wide = query.collect(engine="streaming")
    parts = [pl.DataFrame(schema={"group": wide["group"].dtype, **FEATURE_COLUMNS})]
    for at, feature in enumerate(model.used_features):
        own = wide.select("group", "rows", **{name: f"{at} {name}" for name in findings[at]})
        usual = pl.lit(feature.missing_share, pl.Float64)
        parts.append(own.with_columns(feature=pl.lit(feature.name), training_missing_share=usual))
    return _named(pl.concat(parts, how="diagonal").sort("group", nulls_last=True, maintain_order=True), by)


def _findings(values: Values) -> dict[str, pl.Expr]:
    found = {"missing_share": values.missing}
    if values.feature.kind != "continuous":
        found |= {"unseen_share": values.unseen, "unseen_example": values.unseen_text}
    elif values.feature.percentiles:
        least, *_, greatest = values.feature.percentiles
        found["outside_share"] = (values.below(least) | values.above(greatest)).fill_null(False)
    return found


def _named(report: pl.DataFrame, by: By) -> pl.DataFrame:
    """The report with its groups under the user's name for them."""
    if by is None:
        return report.drop("group")
    name = by if isinstance(by, str) else by.meta.output_name(raise_if_undetermined=False) or "group"
    if name != "group" and name in report:
        raise PltreeError(f"The report has its own column {name!r}. Pass by=pl.col({name!r}).alias(...) instead.")
    return report.rename({"group": name})
