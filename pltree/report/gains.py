"""Whom to act on first: what the best leaves, and then the next best, would reach. For effects, the uplift curve."""

from typing import Any

import polars as pl
from polars import col

from pltree.export.expression import node_predictions
from pltree.report.rates import multiple, observed_columns, rate_name
from pltree.report.rules import leaf_rules
from pltree.report.tally import By, Tally, Weight, tally
from pltree.source import Data
from pltree.source.labels import Truth
from pltree.tree.classes import positive_index
from pltree.tree.model import Model

SHARE, RUNNING, REACHED = col("cumulative_share"), col("running_rate"), col("reached")
TREATABLE = SHARE * (col("treated_rows") + col("control_rows")).sum()  # the rows of both arms, down to a leaf


def gains_curve(model: Model, leaves: pl.DataFrame) -> pl.DataFrame:
    """The leaves' figures, ranked by the tree's own `estimate`, never by the labels, which would flatter it.

    For each leaf together with all above it: their `cumulative_share` of the weight, their `running_rate`, and what
    they have `reached`. That is their share of all events, or how far treating them would move the mean of all rows.
    """
    if model.target.experiment:
        size = (col("treated_weight") + col("control_weight")).cum_sum()
        running = _running_effect(col("treated") * col("treated_weight"), col("control") * col("control_weight"))
        reached = size / size.last() * running
    else:
        size, events = col("weight").cum_sum(), (col("weight") * col("rate")).fill_null(0).cum_sum()
        running, reached = multiple(events, size), multiple(events, events.last())
    ranked = leaves.sort("estimate", "leaf", descending=[True, False])
    return ranked.with_columns(cumulative_share=size / size.last(), running_rate=running, reached=reached)


def _running_effect(treated: pl.Expr, control: pl.Expr) -> pl.Expr:
    """From each leaf's weighted sums in the two arms. It is null until both arms have rows."""
    treated_mean = multiple(treated.fill_null(0).cum_sum(), col("treated_weight").cum_sum())
    return treated_mean - multiple(control.fill_null(0).cum_sum(), col("control_weight").cum_sum())


def qini(curve: pl.DataFrame) -> float:
    """The area between the curve and its chord, by trapezoids."""
    lead = REACHED - SHARE * REACHED.last()
    area = (SHARE - SHARE.shift(fill_value=0)) * (lead + lead.shift(fill_value=0)) / 2
    return float(curve.drop_nulls("reached").select(area.sum()).item())


def gains(model: Model, data: Data, *, value: By, positive: Any, target: Truth, weight: Weight) -> pl.DataFrame:
    if model.target.classes or positive is not None:
        positive_index(model, positive)  # among many classes one must be named, and a wrong one is refused
    counted = tally(model, data, target=target, weight=weight, value=value)
    leaves = counted.observed(positive).with_columns(leaf_rules(model)["rule"], node_predictions(model, model.leaves))
    sums, values = (pl.DataFrame(), []) if value is None else _values(counted)
    return gains_curve(model, leaves.hstack(sums)).select(
        "leaf",
        "rule",
        col("estimate").alias("probability" if model.target.classes else "prediction"),
        "rows",
        *observed_columns(model),
        SHARE,
        *_running_columns(model),
        *["prediction"] * (model.target.decision is not None),
        *values,
        *counted.weighting.stated(),
    )


def _running_columns(model: Model) -> list[pl.Expr]:
    if model.target.experiment:
        return [RUNNING.alias("cumulative_effect"), (RUNNING * TREATABLE).alias("extra_outcomes")]
    lift = multiple(RUNNING, RUNNING.last()).alias("lift")
    if model.target.classes:
        return [RUNNING.alias("precision"), REACHED.alias("recall"), lift]
    reached = "share_of_events" if model.training.is_rate else "share_of_total"
    return [RUNNING.alias(f"cumulative_{rate_name(model)}"), REACHED.alias(reached), lift]


def _values(counted: Tally) -> tuple[pl.DataFrame, list[pl.Expr]]:
    """Each leaf's sums, and the columns that the curve makes of them. For an effect, they are what treating adds."""
    own, by_leaf = col("value"), counted.labelled.group_by("group", "leaf")
    if counted.model.target.experiment:
        sums = by_leaf.agg(treated_value=own.dot("arm"), control_value=own.dot(1 - col("arm")))
        running = _running_effect(col("treated_value"), col("control_value")) * TREATABLE
        own = running - running.shift().fill_null(0)
    else:
        sums, running = by_leaf.agg(own.sum()), own.cum_sum()
    return counted.for_every_leaf(sums).drop("group", "leaf"), [own.alias("value"), running.alias("cumulative_value")]
