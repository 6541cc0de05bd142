"""Send each open row from its node to the right child, at the same cost for any number of nodes."""

from dataclasses import dataclass, replace

import polars as pl

from pltree.learn.codebook import MISSING
from pltree.learn.queries import is_run_start, look_up, run, spread
from pltree.learn.search import POOLED
from pltree.learn.statistics import Statistics
from pltree.learn.store import Shard
from pltree.learn.windows import rows_in_windows

_CODE, _BRANCH = pl.col("code"), pl.col("branch")


@dataclass(frozen=True)
class Splits:
    """The splits of one level, in codes."""

    # A row for each split `node`: its `feature`, `gain`, `merit`, number of `branches`, the branch for `missing`
    # and for `other` values, and its `missing_rows`. `below` and `above` are set for a cut inside bins: the values
    # on either side of it, as order keys, and then `low` and `high` are the codes of their bins.
    nodes: pl.DataFrame
    cuts: pl.DataFrame  # for ordered features: `node`, and the codes `low` and `high` at the start of a `branch`
    members: pl.DataFrame  # for the others: `node`, and the `branch` of each `code`


def describe_splits(
    winners: pl.DataFrame, branches: pl.DataFrame, ordered: pl.Series, statistics: Statistics
) -> Splits:
    sums = branches.lazy().group_by("node", "branch").agg(pl.col(statistics.names).sum())
    heaviest = statistics.with_means(sums, "").sort("node", "mass", "branch", descending=[False, True, False])
    summary = heaviest.group_by("node").agg(heaviest=_BRANCH.first(), branches=pl.len().cast(pl.Int64))
    missing = branches.lazy().filter(_CODE == MISSING).select("node", missing="branch", missing_rows=statistics.rows())
    pooled = branches.lazy().filter(_CODE == POOLED).select("node", other="branch")
    nodes = winners.lazy()
    for part in (summary, missing, pooled):
        nodes = nodes.join(part, on="node", how="left", maintain_order="left")
    nodes = nodes.with_columns(
        pl.col("missing", "other").fill_null(pl.col("heaviest")), pl.col("missing_rows").fill_null(0)
    )

    is_ordered = spread(winners["node"][-1] + 1, winners["node"], ordered.gather(winners["feature"]))
    values = branches.filter(_CODE != MISSING, _CODE != POOLED).select("node", "code", "branch")
    steps = values.lazy().filter(look_up(is_ordered, "node"))
    steps = steps.select("node", "branch", low=_CODE.shift(), high="code", first=is_run_start("node"))
    return Splits(
        nodes=run(nodes.drop("heaviest", "pair", "choice", "spread")),
        cuts=run(steps.filter(is_run_start("branch") & ~pl.col("first")).drop("first")),
        members=values.filter(~look_up(is_ordered, "node")),
    )


@dataclass(frozen=True)
class Routes:
    """A step for the shards. Each split node has a stretch of addresses, one for each code of its feature."""

    features: pl.Series  # for each node; null if it is a leaf, whose rows are then dropped
    addresses: pl.Series  # for each node, the address of its code 0
    starts: pl.Series  # rising addresses, from each of which on...
    children: pl.Series  # ...rows go to this child
    size: int
    inside: pl.DataFrame  # the cuts inside bins

    @classmethod
    def of(cls, splits: Splits, nodes: int, sizes: pl.Series, ordered: pl.Series) -> "Routes":
        size = look_up(sizes, "feature")
        table = splits.nodes.with_columns(
            address=size.cum_sum() - size, child=pl.col("branches").cum_sum() - pl.col("branches"), size=size
        )
        addresses, first_children = (spread(nodes, table["node"], table[name]) for name in ("address", "child"))
        default = pl.when(look_up(ordered, "feature")).then(0).otherwise("other")
        inside = table.filter(pl.col("below").is_not_null())
        # Held-out rows may fall between a cut's two codes. Rows in a bin that is cut start left, and `_mend` moves them.
        cut = pl.coalesce(
            look_up(spread(nodes, inside["node"], inside["high"]), "node"), (pl.col("low") + pl.col("high")) // 2
        )
        members = splits.members.lazy()
        others = spread(nodes, table["node"], table["other"])
        marks = [  # of two marks at one address, the later counts
            members.select("node", code=_CODE + 1, branch=look_up(others, "node")),
            table.lazy().select("node", code=pl.lit(MISSING, pl.Int64), branch="missing"),
            table.lazy().select("node", code=pl.lit(1, pl.Int64), branch=default),
            members,
            splits.cuts.lazy().select("node", code=cut + 1, branch="branch"),
        ]
        fits = _CODE < look_up(spread(nodes, table["node"], table["size"]), "node")
        steps = (
            pl.concat(marks)
            .filter(fits)
            .select(
                start=look_up(addresses, "node") + _CODE,
                child=(look_up(first_children, "node") + _BRANCH).cast(pl.UInt32),
            )
        )
        found = run(steps.sort("start", maintain_order=True))
        features = spread(nodes, table["node"], table["feature"])
        return cls(features, addresses, found["start"], found["child"], int(table["size"].sum()), inside)

    def __call__(self, shard: Shard) -> Shard:
        places, codes = run(shard.places), run(shard.codes).to_series().rechunk()
        if self.features.has_nulls():
            places = run(places.lazy().filter(look_up(self.features.is_not_null(), "node")), places.height)
        first = (self.features.fill_null(0) * shard.height).cast(pl.UInt32)
        address = look_up(self.addresses.fill_null(0), "node") + look_up(codes, look_up(first, "node") + pl.col("row"))
        if self.size <= places.height:  # then it is quicker to work out every address's child beforehand
            child = look_up(pl.select(self._child(pl.int_range(self.size))).to_series(), address)
        else:
            child = self._child(address)
        children = run(places.lazy().select(node=child), places.height).to_series()
        if self.inside.height:
            near = rows_in_windows(shard, places, self.inside, len(self.features))
            right = near.filter(
                pl.col("value") > look_up(spread(len(self.features), self.inside["node"], self.inside["below"]), "node")
            )["place"]
            children = children.scatter(right, children.gather(right) + 1)
        return replace(shard, places=places.with_columns(children))

    def _child(self, address: pl.Expr) -> pl.Expr:
        return look_up(self.children, pl.lit(self.starts).search_sorted(address, side="right") - 1)
