"""Send each open row from its node to the right child, at the same cost for any number of nodes."""

from dataclasses import dataclass, replace

import polars as pl

from pltree.learn.encode.codebook import MISSING
from pltree.learn.queries import look_up, run, spread, to_index
from pltree.learn.rows.store import Shard
from pltree.learn.search.splits import Splits
from pltree.learn.search.windows import with_values

_BY_VALUE = 2**31  # added to a left child's number where the code alone cannot tell left from right
_CODE, _BRANCH = pl.col("code"), pl.col("branch")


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
    def of(cls, splits: Splits, nodes: int, features: pl.DataFrame) -> "Routes":
        size = look_up(features["size"], "feature")
        table = splits.nodes.with_columns(
            address=size.cum_sum() - size, child=pl.col("branches").cum_sum() - pl.col("branches"), size=size
        )
        addresses, first_children = (spread(nodes, table["node"], table[name]) for name in ("address", "child"))
        marks = _marks(replace(splits, nodes=table), nodes, features["ordered"])
        steps = marks.filter(_CODE < look_up(spread(nodes, table["node"], table["size"]), "node")).select(
            start=look_up(addresses, "node") + _CODE, child=to_index(look_up(first_children, "node") + _BRANCH)
        )
        found = run(steps.sort("start", maintain_order=True))
        tested = spread(nodes, table["node"], table["feature"])
        return cls(
            tested, addresses, found["start"], found["child"], int(table["size"].sum()), table.drop_nulls("below")
        )

    def __call__(self, shard: Shard) -> Shard:
        places, codes = run(shard.places), shard.all_codes()
        if self.features.has_nulls():
            places = run(places.lazy().filter(look_up(self.features.is_not_null(), "node")), places.height)
        first = (self.features.fill_null(0) * shard.height).cast(pl.UInt32)
        starts = self.addresses.fill_null(0).cast(pl.UInt32 if self.size < 2**32 else pl.Int64)
        address = look_up(starts, "node") + look_up(codes, look_up(first, "node") + pl.col("row"))
        if self.size <= places.height:  # then it is quicker to work out every address's child beforehand
            child = look_up(pl.select(self._child(pl.int_range(self.size))).to_series(), address)
        else:
            child = self._child(address)
        children = run(places.lazy().select(node=child), places.height).to_series()
        return replace(shard, places=places.with_columns(self._by_value(shard, places, children)))

    def _by_value(self, shard: Shard, places: pl.DataFrame, children: pl.Series) -> pl.Series:
        """Settle the rows in the bins that a cut passes through."""
        if self.inside.is_empty():
            return children
        rows = places.lazy().with_columns(children.alias("child")).with_row_index("place")
        near = run(rows.filter(pl.col("child") >= _BY_VALUE), places.height)
        near = near.with_columns(feature=look_up(self.features, "node"))
        below = look_up(spread(len(self.features), self.inside["node"], self.inside["below"]), "node")
        near = with_values(shard, near).select("place", pl.col("child") - _BY_VALUE + (pl.col("value") > below))
        return children.scatter(near["place"], near["child"])

    def _child(self, address: pl.Expr) -> pl.Expr:
        return look_up(self.children, pl.lit(self.starts).search_sorted(address, side="right") - 1)


def _marks(splits: Splits, nodes: int, ordered: pl.Series) -> pl.LazyFrame:
    """The `code` from which on each `node` sends rows down a `branch`. Of two marks at one code, the later counts."""
    table, cuts, marks = splits.nodes, splits.cuts.lazy(), []
    if splits.members.height:
        others = look_up(spread(nodes, table["node"], table["other"]), "node")
        marks.append(splits.members.lazy().select("node", code=_CODE + 1, branch=others))
    default = pl.when(look_up(ordered, "feature")).then(0).otherwise("other")
    marks.append(table.lazy().select("node", code=pl.lit(MISSING, pl.Int64), branch="missing"))
    marks.append(table.lazy().select("node", code=pl.lit(1, pl.Int64), branch=default))
    if table["below"].null_count() < table.height:
        inside = table.lazy().drop_nulls("below")
        cuts = cuts.join(inside, on="node", how="anti")
        marks.append(inside.select("node", code="low", branch=pl.lit(_BY_VALUE, pl.Int64)))
        marks.append(inside.select("node", code=pl.col("high") + 1, branch=pl.lit(1, pl.Int64)))
    # Held-out rows may fall between a cut's two codes.
    marks.append(cuts.select("node", code=(pl.col("low") + pl.col("high")) // 2 + 1, branch="branch"))
    return pl.concat([*marks, splits.members.lazy()], parallel=False)
