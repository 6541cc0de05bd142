"""C4.5's way to choose a split: the best gain ratio among those of at least average gain (Quinlan, 1993 and 1996)."""

import math
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING

import polars as pl
from polars import col

from pltree.learn.grow.exact import Opening
from pltree.learn.grow.plan import Plan, is_among
from pltree.learn.queries import batches, collected, in_parallel, threads
from pltree.learn.store.rows import Rows
from pltree.tree.model import TIE

if TYPE_CHECKING:
    from pltree.learn.grow.search import Split


def least_rows(plan: Plan) -> pl.Expr:
    """On each side of a threshold, for each node."""
    return (col("rows") / (10 * len(plan.response.classes)) - 1e-9).clip(2, 25).ceil()


def penalty(plan: Plan) -> pl.Expr:
    """Naming one of n thresholds takes log n nats."""
    row = plan.response.side("node_").weight / col("node_rows")
    return pl.when(is_among(plan.split_by("threshold"))).then(col("thresholds").clip(1).log() * row).otherwise(0.0)


def with_thresholds(counts: pl.DataFrame, rows: Rows, plan: Plan) -> pl.LazyFrame:
    """Add how many `thresholds` each node and feature allow. That needs the distinct values, but no scan of them."""
    present = col("rows") * (col("bin") > 0)
    bins = collected(
        counts.lazy()
        .select("pair", "node", "feature", "bin", "rows", "is_coarse", "node_least_rows", "node_rows")
        .with_columns(below=present.cum_sum().over("pair"), missing=(col("rows") - present).sum().over("pair"))
        .with_columns(above=col("node_rows") - col("missing") - col("below"))
    )
    coarse = bins.filter("is_coarse")
    room = min(plan.budget.most_cells(1), coarse["rows"].sum() // threads() + 100_000)
    inside = in_parallel(
        lambda part: _thresholds_in(coarse[part.start : part.stop], rows, plan), batches(coarse["rows"].to_list(), room)
    )
    between = bins.filter(~col("is_coarse"), col("bin") > 0).select("pair", thresholds=_is_allowed(0))
    thresholds = pl.concat([between, *inside]).lazy().group_by("pair").sum()
    return counts.lazy().join(thresholds, on="pair", how="left", maintain_order="left")


def _thresholds_in(bins: pl.DataFrame, rows: Rows, plan: Plan) -> pl.DataFrame:
    """Every value of a coarse bin has one after it, unless the bin lies near an end."""
    values = pl.concat(rows.ask(replace(Opening.of(bins, plan), columns=[]).rows_in)).lazy()
    is_inner = pl.min_horizontal(col("below") - col("rows"), "above") >= col("node_least_rows")
    inner, outer = (
        bins.with_columns(opened=pl.int_range(pl.len(), dtype=pl.UInt32)).filter(own) for own in (is_inner, ~is_inner)
    )
    distinct = (
        values.group_by("opened").agg(thresholds=col("value").n_unique().cast(pl.Int64)).join(inner.lazy(), on="opened")
    )
    ends = values.filter(col("opened").is_in(outer["opened"].implode())).group_by("opened", "value").len()
    ends = ends.join(outer.lazy(), on="opened").sort("opened", "value")
    ends = ends.select("pair", thresholds=_is_allowed(col("rows") - col("len").cum_sum().over("opened")))
    return collected(pl.concat([distinct.select("pair", "thresholds"), ends]))


def _is_allowed(rest: pl.Expr | int) -> pl.Expr:
    """1 if a cut that leaves the `rest` of its bin above it is allowed, with the missing values on either side."""
    below, above, missing, least = col("below") - rest, col("above") + rest, col("missing"), col("node_least_rows")
    return (((below + missing >= least) & (above >= least)) | ((below >= least) & (above + missing >= least))).cast(
        pl.Int64
    )


def by_gain_ratio(splits: list["Split"], nodes: pl.DataFrame, plan: Plan) -> list["Split"]:
    """Each feature's split with the score that ranks it. A tiny branch has a high ratio, but a gain below average."""
    per_weight = plan.response.true_loss(1 / plan.response.side().weight)
    about = {
        node: rest for node, *rest in nodes.select("node", col("loss") * TIE, per_weight.alias("unit")).iter_rows()
    }
    rated = []
    for node, rivals in groupby(splits, lambda split: split.node):
        tolerance, unit = about[node]
        gaining = [split for split in rivals if split.score > tolerance]
        average = math.fsum(split.score for split in gaining) / max(len(gaining), 1)
        for split in gaining:
            ratio = split.score / (split.information or 1.0)
            if ratio * unit >= plan.settings.min_gain * (1 - TIE):
                rated.append(split._replace(gain=split.score, score=ratio * (split.score >= average - tolerance)))
    return rated
