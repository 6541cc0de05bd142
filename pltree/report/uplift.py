"""What treating an effect tree's best leaves would gain: the uplift curve, and the area under it."""

from dataclasses import replace
from typing import Any

import polars as pl
from polars import col

from pltree.report.rates import followed, in_training, multiple, observed_columns
from pltree.report.rules import leaf_rules
from pltree.report.summary import Reading
from pltree.report.tally import By, Tally, Weight, tally
from pltree.source import Data
from pltree.source.labels import Truth
from pltree.tree.classes import followed_class
from pltree.tree.model import Model

SHARE = col("cumulative_share")


def gains(model: Model, data: Data, *, value: By, positive: Any, target: Truth, weight: Weight) -> pl.DataFrame:
    """Whom to treat first. Extra outcomes and values are what all these rows would gain, if treated down to a leaf."""
    followed_class(model, positive)  # there is none, so one that is given is refused
    counted = tally(model, data, target=target, weight=weight, value=value)
    table = tested(counted).join(leaf_rules(model), "leaf", maintain_order="left")
    reached, values = SHARE * (col("treated_rows") + col("control_rows")).sum(), []
    if value is not None:
        by_leaf = counted.cells.drop_nulls("label").group_by("leaf")
        sums = by_leaf.agg(treated_value=col("value").dot("arm"), control_value=col("value").dot(1 - col("arm")))
        table = table.join(sums, "leaf", "left", maintain_order="left")
        extra = _cumulative_difference(col("treated_value"), col("control_value")) * reached
        values = [(extra - extra.shift().fill_null(0)).alias("value"), extra.alias("cumulative_value")]
    return table.select(
        "leaf",
        "rule",
        col("estimate").alias("prediction"),
        col("labelled").alias("rows"),
        *observed_columns(model),
        "cumulative_share",
        "cumulative_effect",
        (col("cumulative_effect") * reached).alias("extra_outcomes"),
        *values,
        *counted.weighting.stated(),
    )


def tested(counted: Tally) -> pl.DataFrame:
    leaves = counted.model.leaves
    estimates = pl.DataFrame({"leaf": [leaf.id for leaf in leaves], "estimate": [leaf.estimate[0] for leaf in leaves]})
    return _curve(estimates.join(counted.observed(None), "leaf", "left"))


def trained(model: Model) -> pl.DataFrame:
    return _curve(in_training(model, followed(model, None)).with_columns(leaf=pl.Series([n.id for n in model.leaves])))


def _curve(leaves: pl.DataFrame) -> pl.DataFrame:
    """Leaves by falling estimate, each pooled with all above it. The `uplift` is their effect times their share."""
    size = (col("treated_weight") + col("control_weight")).cum_sum()
    effect = _cumulative_difference(col("treated") * col("treated_weight"), col("control") * col("control_weight"))
    return (
        leaves.with_columns(col("^(labelled|.*_rows|.*_weight)$").fill_null(0))
        .sort("estimate", "leaf", descending=[True, False])
        .with_columns(cumulative_share=size / size.last(), cumulative_effect=effect)
        .with_columns(uplift=SHARE * col("cumulative_effect"))
    )


def _cumulative_difference(treated: pl.Expr, control: pl.Expr) -> pl.Expr:
    """From each leaf's weighted sums in the two arms. It is null until both arms have rows."""
    treated_mean = multiple(treated.fill_null(0).cum_sum(), col("treated_weight").cum_sum())
    return treated_mean - multiple(control.fill_null(0).cum_sum(), col("control_weight").cum_sum())


def qini(curve: pl.DataFrame) -> float:
    """The area between the curve and its chord, by trapezoids."""
    lead = col("uplift") - SHARE * col("uplift").last()
    area = (SHARE - SHARE.shift(fill_value=0)) * (lead + lead.shift(fill_value=0)) / 2
    return float(curve.drop_nulls("uplift").select(area.sum()).item())


def overall(counted: Tally) -> Reading:
    """The arms of all the rows together: the tally as it would be if every row were in the first leaf."""
    model, cells = counted.model, counted.cells.with_columns(leaf=counted.model.leaves[0].id)
    pooled = cells.group_by("group", "leaf", "label", "arm").agg(
        pl.exclude("lowest", "highest").sum(), pl.min("lowest"), pl.max("highest")
    )
    return Reading.of(model, model.root, replace(counted, cells=pooled).observed(None).row(0, named=True))
