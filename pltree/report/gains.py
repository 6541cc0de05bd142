"""Whom to call first: what acting on the best leaves, and then the next best, would reach."""

from typing import Any

import polars as pl

from pltree.report.rates import multiple, observed, rate_name
from pltree.report.rules import leaf_rules
from pltree.report.tally import tally
from pltree.report.truth import Truth
from pltree.source import Data
from pltree.tree.classes import positive_index
from pltree.tree.model import Model


def gains(
    model: Model, data: Data, *, positive: Any = None, target: Truth = None, weight: str | None = None
) -> pl.DataFrame:
    """Leaves are ranked by the tree's own estimate, never by these labels, which would flatter it."""
    regression = model.target.task == "regression"
    at = 0 if regression and positive is None else positive_index(model, positive)
    found = observed(model, tally(model, data, target=target, weight=weight), positive)
    estimate = pl.Series("prediction" if regression else "probability", [leaf.estimate[at] for leaf in model.leaves])
    ranked = (
        leaf_rules(model)
        .with_columns(estimate)
        .join(found, "leaf", "left")
        .sort(estimate.name, "leaf", descending=[True, False])
    )
    size = pl.col("labelled_weight").fill_null(0).cum_sum()
    hits = (pl.col("labelled_weight") * pl.col("rate")).fill_null(0).cum_sum()
    precision = multiple(hits, size)
    return ranked.select(
        "leaf",
        "rule",
        estimate.name,
        pl.col("labelled").fill_null(0).alias("rows"),
        pl.col("rate").alias(rate_name(model)),
        (size / size.last()).alias("cumulative_share"),
        precision.alias("cumulative_mean" if regression else "precision"),
        multiple(hits, hits.last()).alias("share_of_total" if regression else "recall"),
        multiple(precision, precision.last()).alias("lift"),
    )
