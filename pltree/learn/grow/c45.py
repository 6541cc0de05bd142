"""C4.5's way to choose a split: the best gain ratio among those of at least average gain (Quinlan, 1993 and 1996)."""

import math
from itertools import groupby
from typing import TYPE_CHECKING

import polars as pl
from polars import col

from pltree.learn.grow.exact import Opening
from pltree.learn.grow.plan import Plan, is_among
from pltree.learn.queries import batches, collected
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
    present, least = col("rows") * (col("bin") > 0), col("node_least_rows")
    bins = collected(
        counts.lazy()
        .select("pair", "node", "feature", "bin", "rows", "is_coarse", "node_least_rows", "node_rows")
        .with_columns(below=present.cum_sum().over("pair"), missing=(col("rows") - present).sum().over("pair"))
        .with_columns(above=col("node_rows") - col("missing") - col("below"))
    )

    def is_allowed(below: pl.Expr, above: pl.Expr) -> pl.Expr:
        """With the missing values on either side."""
        missing_left = (below + col("missing") >= least) & (above >= least)
        return missing_left | ((below >= least) & (above + col("missing") >= least))

    found = [
        bins.lazy()
        .filter(~col("is_coarse"), col("bin") > 0)
        .select("pair", thresholds=is_allowed(col("below"), col("above")).cast(pl.Int64))
    ]
    coarse = bins.filter("is_coarse")
    for part in batches(coarse["rows"].to_list(), plan.budget.most_cells(1)):
        wanted = coarse[part.start : part.stop].with_columns(opened=pl.int_range(pl.len(), dtype=pl.UInt32))
        values = pl.concat(rows.ask(Opening.of(wanted, plan).rows_in)).lazy().select("opened", "value")
        # Every value of a bin is a threshold, unless the bin lies near an end.
        is_inner = (col("below") - col("rows") >= least) & (col("above") >= least)
        distinct = values.group_by("opened").agg(thresholds=col("value").n_unique().cast(pl.Int64))
        found.append(
            collected(wanted.lazy().filter(is_inner).join(distinct, on="opened").select("pair", "thresholds")).lazy()
        )
        outer = wanted.filter(~is_inner)
        ends = (
            values.filter(col("opened").is_in(outer["opened"].implode())).group_by("opened", "value").agg(size=pl.len())
        )
        ends = ends.join(outer.lazy(), on="opened").sort("opened", "value")
        rest = col("rows") - col("size").cum_sum().over("opened")
        found.append(
            collected(
                ends.select("pair", thresholds=is_allowed(col("below") - rest, col("above") + rest).cast(pl.Int64))
            ).lazy()
        )
    return counts.lazy().join(pl.concat(found).group_by("pair").sum(), on="pair", how="left", maintain_order="left")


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
