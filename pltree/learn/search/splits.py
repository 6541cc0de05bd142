"""A level's winners as splits in codes: where they cut, and where missing and unseen values go."""

from dataclasses import dataclass, field

import polars as pl

from pltree.learn.encode.codebook import MISSING
from pltree.learn.queries import is_run_start, look_up, run, spread
from pltree.learn.search.search import POOLED, SplitRules

# For a cut inside bins: the values `below` and `above` it, as order keys, and the codes of their bins.
INSIDE = {"below": pl.Int128, "above": pl.Int128, "low": pl.Int64, "high": pl.Int64}

_CODE, _BRANCH = pl.col("code"), pl.col("branch")


@dataclass(frozen=True)
class Splits:
    # A row for each split `node`: its `feature`, `gain`, `merit` and `clear`, its number of `branches`,
    # those for `missing` and for `other` values, its `missing_rows`, and the `INSIDE` columns.
    nodes: pl.DataFrame
    cuts: pl.DataFrame  # for ordered features: `node`, and the codes `low` and `high` around the start of a `branch`
    members: pl.DataFrame  # for the others: `node`, and the `branch` of each `code`
    children: pl.DataFrame = field(default_factory=pl.DataFrame)  # the counts of each branch


def describe_splits(winners: pl.DataFrame, branches: pl.DataFrame, rules: SplitRules) -> Splits:
    """`branches` has the `branch` and the counts of each code that the winners' nodes hold, in order of node."""
    statistics, size = rules.statistics, winners["node"][-1] + 1
    by_branch = branches.lazy().group_by(key=pl.col("node").cast(pl.Int64) * 2**32 + _BRANCH)
    sums = run(by_branch.agg(pl.col(statistics.names).sum()), branches.height).sort("key")
    sums = sums.hstack([(sums["key"] // 2**32).alias("node"), (sums["key"] % 2**32).alias("branch")]).drop("key")
    by_node = statistics.with_means(sums.lazy(), "").group_by("node", maintain_order=True)
    heaviest = run(by_node.agg(branch=pl.col("mass").arg_max().cast(pl.Int64), branches=pl.len()))
    missing = branches.filter(branches["code"] == MISSING).select("node", "branch", rows=statistics.rows())
    pooled = branches.filter(branches["code"] == POOLED)

    def of_node(rows: pl.DataFrame, name: str) -> pl.Expr:
        return look_up(spread(size, rows["node"], rows[name]), "node")

    nodes = winners.select(
        "node",
        "feature",
        "gain",
        "merit",
        "clear",
        *(name if name in winners else pl.lit(None, dtype).alias(name) for name, dtype in INSIDE.items()),
        branches=heaviest["branches"].cast(pl.Int64),
        missing=of_node(missing, "branch").fill_null(heaviest["branch"]),
        other=of_node(pooled, "branch").fill_null(heaviest["branch"]),
        missing_rows=of_node(missing, "rows").fill_null(0),
    )
    is_ordered = look_up(spread(size, winners["node"], rules.features["ordered"].gather(winners["feature"])), "node")
    values = branches.lazy().filter(_CODE != MISSING, _CODE != POOLED).select("node", "code", "branch")
    steps = values.filter(is_ordered).select("node", "branch", low=_CODE.shift(), high="code")
    cuts = steps.filter(is_run_start("branch") & ~is_run_start("node"))
    return Splits(nodes, run(cuts), run(values.filter(~is_ordered)), sums.drop("node", "branch"))
