"""The count matrix: what the rows of each node add up to in each bin of each feature.

`count_matrix` is the group-by. The rest of this file gets the rows to it quickly. It packs a node, a feature's bin and
a class into one integer, the `cell`, since one key groups and sorts quicker than four. And for the large nodes of a
large table, it has two shortcuts to the same counts: sibling subtraction and `hist`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from operator import add

import polars as pl
from polars import col

from pltree.learn.grow.plan import Plan
from pltree.learn.prepare.response import Response
from pltree.learn.queries import collected
from pltree.learn.store.rows import Rows, Shard

HIST_ROWS = 100_000  # above which a table of unweighted classes has its large nodes counted by `hist`
LARGE_NODE = 2  # values for each of its cells
MANY_ROWS = 5_000  # from which a query for each feature beats one cross join


def count_matrix(rows: pl.LazyFrame, by: Sequence[str], summands: Sequence[str]) -> pl.LazyFrame:
    """The group-by that all learning rests on."""
    return rows.group_by(by).agg(pl.len().cast(pl.Int64).alias("rows"), *(col(name).sum() for name in summands))


def by_class(counts: pl.LazyFrame, by: Sequence[str], response: Response) -> pl.LazyFrame:
    """From a row for each `label` to a column for each class."""
    if response.labels == 1:
        return counts
    classes = {name: (col(response.weight) * (col("label") == at)).sum() for at, name in enumerate(response.sums)}
    return counts.group_by(by, maintain_order=True).agg(pl.exclude("label").sum(), **classes)


def added_up(matrices: Iterable[pl.DataFrame], by: Sequence[str]) -> pl.DataFrame:
    """The sum of the shards' count matrices. Few are held at once."""

    def total(parts: list[pl.DataFrame]) -> pl.DataFrame:
        stacked = pl.concat(parts)
        return stacked if len(parts) == 1 else collected(stacked.lazy().group_by(by).sum(), stacked.height)

    pending = list[pl.DataFrame]()
    for matrix in matrices:
        pending.append(matrix)
        if sum(part.height for part in pending) > max(3 * pending[0].height, 500_000):
            pending = [total(pending)]
    return total(pending)


@dataclass(frozen=True)
class Counter:
    """Gives the count matrices of a level's nodes."""

    rows: Rows
    plan: Plan
    large: dict[int, pl.DataFrame]  # the cells of the large nodes, each numbered as if it were node 0

    @classmethod
    def of(cls, rows: Rows, nodes: pl.DataFrame, wanted: pl.Series, above: "Counter | None", plan: Plan) -> "Counter":
        """Count the large ones among the `wanted` nodes now, and keep them for the next level to subtract from."""
        cells = _node_cells(plan)
        is_large = col("node").is_in(wanted.implode()) & (col("rows") * len(plan.searched) >= LARGE_NODE * cells)
        if plan.response.training_rows <= HIST_ROWS // 5:
            return cls(rows, plan, {})
        large = nodes.filter(is_large).top_k(plan.budget.kept_cells // cells, by=["rows", "node"])
        # Of two siblings, only the smaller is counted. The larger has its parent's counts less those.
        sizes, smaller = nodes["rows"].to_list(), dict[int, tuple[int, int]]()
        for node, parent, sibling in large.select("node", "parent", "sibling").iter_rows():
            if (
                above
                and parent in above.large
                and sibling is not None
                and (sizes[sibling], sibling) < (sizes[node], node)
            ):
                smaller[node] = parent, sibling
        counted = sorted({smaller[node][1] if node in smaller else node for node in large["node"]})
        matrices = _dense_cells(rows, counted, plan) if counted else {}
        for node, (parent, sibling) in smaller.items():
            matrices[node] = above.large[parent] - matrices[sibling]  # type: ignore[union-attr]
        return cls(rows, plan, matrices)

    def counts(self, nodes: list[int], features: list[int]) -> pl.LazyFrame:
        """In order of `pair`, which is one number for a node and a feature, and then of `bin`."""
        plan, labels, size = self.plan, self.plan.response.labels, self.plan.first_bins[-1]
        large, small = (
            [node for node in nodes if node in self.large],
            [node for node in nodes if node not in self.large],
        )
        parts = []
        if large:
            dense = pl.concat(self.large[node] for node in large).lazy()
            parts.append(
                dense.select(pl.int_range(pl.len(), dtype=pl.UInt32).alias("cell"), pl.all()).filter(col("rows") > 0)
            )
        if small:
            sparse = added_up(self.rows.ask(partial(_group_by, nodes=small, features=features, plan=plan)), ["cell"])
            parts.append(sparse.lazy().sort("cell").with_columns(col("cell") + len(large) * size * labels))
        cells = pl.concat(parts)
        if labels > 1:
            cells = cells.with_columns(label=col("cell") % labels, cell=col("cell") // labels)
            cells = by_class(cells.set_sorted("cell"), ["cell"], plan.response)
        counts = cells.with_columns(place=col("cell") // size, line=col("cell") % size).with_columns(
            *(pl.lit(of_bins).gather("line") for of_bins in plan.bins),
            node=pl.lit(pl.Series(large + small, dtype=pl.UInt32)).gather("place"),
        )
        counts = counts.with_columns(pair=col("place") * len(plan.features) + col("feature")).drop(
            "cell", "place", "line"
        )
        return counts if len(features) == len(plan.searched) else counts.filter(col("feature").is_in(features))


def most_nodes(plan: Plan) -> int:
    """How many nodes' cells can be numbered in 32 bits."""
    return max(2**31 // _node_cells(plan), 1)


def _node_cells(plan: Plan) -> int:
    return plan.first_bins[-1] * plan.response.labels


def _summands(plan: Plan) -> list[str]:
    return plan.response.summands + ["squares"] * plan.has_squares


def _unpivoted(
    shard: Shard, nodes: list[int], features: list[int], plan: Plan, is_second: bool = False
) -> pl.LazyFrame:
    """A `cell` for each training row of these nodes and each feature. The nodes are numbered from 0."""
    labels, summands = plan.response.labels, [] if is_second else _summands(plan)
    places = pl.Series(range(len(nodes)), dtype=pl.UInt32)
    place = pl.repeat(None, nodes[-1] - nodes[0] + 1, dtype=pl.UInt32, eager=True).scatter(
        [n - nodes[0] for n in nodes], places
    )
    rows = shard.rows_of(nodes[0], nodes[-1]).lazy().with_columns(place=pl.lit(place).gather(col("node") - nodes[0]))
    first = col("place") * _node_cells(plan)
    if is_second:
        first, labels = first * 2 + col("sum").cast(pl.UInt32), 2
    elif labels > 1:
        first += col("label")
    rows = collected(rows.filter(col("place").is_not_null() & ~col("held")).select("row", *summands, first=first))
    if rows.height < MANY_ROWS:
        offsets = {"feature": features, "offset": [plan.first_bins[feature] for feature in features]}
        pairs = pl.LazyFrame(offsets, dict.fromkeys(offsets, pl.UInt32)).join(rows.lazy(), how="cross")
        return pairs.select(*summands, cell=col("first") + (col("offset") + shard.bin(col("feature"))) * labels)
    cells = (col("first") + (shard.bin(f).cast(pl.UInt32) + plan.first_bins[f]) * labels for f in features)
    return pl.concat(rows.lazy().select(*summands, cell=cell) for cell in cells)


def _group_by(shard: Shard, nodes: list[int], features: list[int], plan: Plan) -> pl.DataFrame:
    values = collected(_unpivoted(shard, nodes, features, plan))
    return collected(count_matrix(values.lazy(), ["cell"], _summands(plan)), values.height)


def _dense_cells(rows: Rows, nodes: list[int], plan: Plan) -> dict[int, pl.DataFrame]:
    """For each node, a row for every cell, empty or not."""
    response, cells = plan.response, _node_cells(plan)
    if response.training_rows > HIST_ROWS and len(response.classes) and not response.is_weighted:
        dense = reduce(add, rows.ask(partial(_hist, nodes=nodes, plan=plan)))
    else:
        sparse = added_up(rows.ask(partial(_group_by, nodes=nodes, features=plan.searched, plan=plan)), ["cell"])
        every = pl.LazyFrame().select(cell=pl.int_range(len(nodes) * cells, dtype=pl.UInt32))
        dense = collected(
            every.join(sparse.lazy(), on="cell", how="left", maintain_order="left").drop("cell").fill_null(0)
        )
    return {node: dense.slice(place * cells, cells) for place, node in enumerate(nodes)}


def _hist(shard: Shard, nodes: list[int], plan: Plan) -> pl.DataFrame:
    """Unweighted classes need only the number of rows in each cell, which `hist` finds without a hash table."""
    has_two = plan.response.labels == 1  # and then each gets a cell of its own here
    size = len(nodes) * _node_cells(plan) * (1 + has_two)
    cells = collected(_unpivoted(shard, nodes, plan.searched, plan, has_two))["cell"]
    # `hist` spans its values, and its first bar takes the two lowest. Two more values pin the bars to the integers.
    pinned = (cells.cast(pl.Int32, wrap_numerical=True)).append(pl.Series([-2, size], dtype=pl.Int32))
    bars = collected(
        pinned.to_frame().lazy().select(col("cell").hist(bin_count=size + 2).slice(1, size).cast(pl.Int64))
    )
    # Polars calls `hist` unstable, and other edges would give a wrong tree. So check that each cell is where it was.
    if bars.select(col("cell").dot(pl.int_range(size)) % 2**32).item() != int(cells.sum()) % 2**32:
        raise AssertionError(f"`hist` counts otherwise in Polars {pl.__version__}. Use an earlier version.")
    if not has_two:
        return bars.rename({"cell": "rows"})
    first, second = col("cell").gather_every(2), col("cell").gather_every(2, offset=1)
    return bars.select(rows=first + second, sum=second)
