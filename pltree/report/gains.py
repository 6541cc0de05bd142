"""Whom to call first: what acting on the best leaves, and then the next best, would reach."""

from typing import Any

import polars as pl

from pltree.report.rates import is_poisson, multiple, observed_columns, rate_name
from pltree.report.rules import leaf_rules
from pltree.report.tally import Tally, tally
from pltree.report.truth import Truth
from pltree.report.weighting import Weight
from pltree.source import Data
from pltree.tree.classes import positive_index
from pltree.tree.model import Model


def gains(
    model: Model, data: Data, *, positive: Any = None, target: Truth = None, weight: Weight = None
) -> pl.DataFrame:
    at = positive_index(model, positive) if model.target.classes or positive is not None else 0
    counted = tally(model, data, target=target, weight=weight)
    names = {"estimate": "probability", "running_rate": "precision", "reached": "recall"}
    if not model.target.classes:
        reached = "share_of_events" if is_poisson(model) else "share_of_total"
        names = {"estimate": "prediction", "running_rate": f"cumulative_{rate_name(model)}", "reached": reached}
    table = gains_on(counted, positive, at).join(leaf_rules(model), "leaf", maintain_order="left")
    return table.select(
        "leaf",
        "rule",
        "estimate",
        pl.col("labelled").fill_null(0).alias("rows"),
        *observed_columns(model),
        "cumulative_share",
        "running_rate",
        "reached",
        multiple(pl.col("running_rate"), pl.col("running_rate").last()).alias("lift"),
        *counted.weighting.stated(),
    ).rename(names)


def gains_on(counted: Tally, positive: Any, at: int) -> pl.DataFrame:
    leaves = counted.model.leaves
    estimates = pl.DataFrame({"leaf": [leaf.id for leaf in leaves], "estimate": [leaf.estimate[at] for leaf in leaves]})
    found = estimates.join(counted.observed(positive), "leaf", "left")
    return accumulated(found.with_columns(pl.col("weight", "events").fill_null(0)))


def accumulated(leaves: pl.DataFrame) -> pl.DataFrame:
    """Leaves ranked by the tree's own `estimate`, never by the labels, which would flatter it.

    For each leaf together with all above it: their `cumulative_share` of the `weight`, their `running_rate`, and the
    share of all events that they have `reached`.
    """
    size = pl.col("weight").cum_sum()
    hits = (pl.col("weight") * pl.col("rate")).fill_null(0).cum_sum()
    return leaves.sort("estimate", "leaf", descending=[True, False]).with_columns(
        cumulative_share=size / size.last(), running_rate=multiple(hits, size), reached=multiple(hits, hits.last())
    )
