"""The count matrix: what the rows of each node add up to in each bin of each feature.

`count_matrix` is the group-by. The rest of this file gets the rows to it quickly. It packs a node, a feature's bin and
a class into one integer, the `cell`, since one key groups and sorts quicker than four. And for the large nodes of a
large table, it has two shortcuts to the same counts: sibling subtraction and `hist`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import polars as pl
from polars import col

from pltree.learn.grow.plan import Plan
from pltree.learn.prepare.response import Response
from pltree.learn.queries import collected, table_of
from pltree.learn.store.rows import Rows, Shard

SUBTRACTION_VALUES = (
    400_000  # rows times features, above which the counts of its large nodes are kept for the next level
)
HIST_ROWS = 100_000  # above which those are counted by `hist`, if the rows are unweighted classes
LARGE_NODE = 1  # values for each of its cells
MANY_ROWS = 10_000  # from which a query for each feature beats one cross join


def count_matrix(rows: pl.LazyFrame, by: Sequence[str], summands: Sequence[str]) -> pl.LazyFrame:
    """The group-by that all learning rests on."""
    return rows.group_by(by).agg(pl.len().cast(pl.Int64).alias("rows"), *(col(name).sum() for name in summands))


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


def by_class(counts: pl.LazyFrame, key: str, response: Response) -> pl.LazyFrame:
    """From a row for each `label` to a column for each class. The rows of one `key` must be neighbours."""
    if response.labels == 1:
        return counts
    long = collected(counts.with_columns(place=col(key).rle_id().cast(pl.Int64).set_sorted()))
    totals = long.lazy().group_by("place", maintain_order=True).agg(col(key).first(), pl.exclude(key, "label").sum())
    wide = collected(totals.drop("place"))
    # A pivot, at a cost that follows the counts that are there.
    classes = table_of(
        wide.height * response.labels,
        long["label"].cast(pl.Int64) * wide.height + long["place"],
        long[response.weight],
        0,
    )
    return wide.hstack(
        [classes.slice(at * wide.height, wide.height).alias(name) for at, name in enumerate(response.sums)]
    ).lazy()


@dataclass(frozen=True)
class Request:
    """What a shard needs to know to count some nodes. Cells are numbered as if these were the nodes from 0."""

    nodes: list[int]  # rising
    first_bins: dict[int, int]  # of the features to count
    bins: int  # of all features
    labels: int
    summands: list[str]

    @classmethod
    def of(cls, nodes: list[int], features: list[int], plan: Plan) -> "Request":
        first_bins, summands = plan.first_bins, plan.response.summands + ["squares"] * plan.has_squares
        return cls(nodes, {at: first_bins[at] for at in features}, first_bins[-1], plan.response.labels, summands)

    def unpivoted(self, shard: Shard, label: str = "label") -> pl.DataFrame:
        """The `cell` and the summands of each training row, for each feature."""
        nodes = pl.Series(self.nodes) - self.nodes[0]
        places = table_of(nodes[-1] + 1, nodes, pl.Series(range(len(nodes)), dtype=pl.UInt32))
        first = pl.lit(places * (self.bins * self.labels)).gather(col("node") - self.nodes[0])
        first += col(label).cast(pl.UInt32) * self.bins if self.labels > 1 else 0
        rows = shard.rows_of(self.nodes[0], self.nodes[-1]).lazy().select("row", "held", *self.summands, first=first)
        wanted = collected(rows.filter(col("first").is_not_null() & ~col("held")).drop("held"))
        if wanted.height < MANY_ROWS:
            features = pl.LazyFrame(
                list(self.first_bins.items()), dict.fromkeys(("feature", "offset"), pl.UInt32), orient="row"
            )
            cell = col("first") + col("offset") + shard.bin(col("feature"))
            return collected(features.join(wanted.lazy(), how="cross").select(*self.summands, cell=cell))
        cells = (col("first") + shard.bin(feature) + offset for feature, offset in self.first_bins.items())
        return collected(pl.concat((wanted.lazy().select(*self.summands, cell=cell) for cell in cells), parallel=False))

    def group_by(self, shard: Shard) -> pl.DataFrame:
        values = self.unpivoted(shard)
        return collected(count_matrix(values.lazy(), ["cell"], self.summands), values.height)

    def hist(self, shard: Shard) -> pl.Series:
        """Unweighted classes need only the number of rows in each cell, which `hist` finds without a hash table."""
        labels = max(self.labels, 2)  # so two classes have a cell each here
        size = len(self.nodes) * labels * self.bins
        cells = replace(self, labels=labels, summands=[]).unpivoted(shard, "label" if self.labels > 1 else "sum")[
            "cell"
        ]
        # `hist` spans its values, and its first bar takes the two lowest. Two more values pin the bars to the integers.
        pinned = cells.reinterpret(signed=True).append(pl.Series([-2, size], dtype=pl.Int32))
        bars = collected(pinned.to_frame().lazy().select(col("cell").hist(bin_count=size + 2).slice(1, size)))["cell"]
        # Polars calls `hist` unstable, and other edges would give a wrong tree. So check that each cell is where it was.
        if len(bars) != size or ((bars * pl.int_range(size, dtype=bars.dtype, eager=True)).sum() - cells.sum()) % 2**32:
            raise AssertionError(f"`hist` counts otherwise in Polars {pl.__version__}. Use an earlier version.")
        return bars


@dataclass(frozen=True)
class Counter:
    """Gives the count matrices of a level's nodes."""

    rows: Rows
    plan: Plan
    large: dict[int, pl.DataFrame]  # for each large node, a row for every cell, empty or not

    @classmethod
    def of(cls, rows: Rows, nodes: pl.DataFrame, wanted: pl.Series, above: "Counter | None", plan: Plan) -> "Counter":
        """Count the large ones among the `wanted` nodes now, and keep them for the next level to subtract from."""
        if plan.response.training_rows * len(plan.searched) <= SUBTRACTION_VALUES:
            return cls(rows, plan, {})
        is_large = col("node").is_in(wanted.implode()) & (col("rows") * len(plan.searched) >= LARGE_NODE * plan.cells)
        large = nodes.filter(is_large).top_k(plan.budget.kept_cells // plan.cells, by=["rows", "node"])
        # Of two siblings, only the smaller is counted. The larger has its parent's counts less those.
        sizes, parents, derived = nodes["rows"].to_list(), above.large if above else {}, dict[int, tuple[int, int]]()
        for node, parent, sibling in large.select("node", "parent", "sibling").iter_rows():
            if parent in parents and sibling is not None and (sizes[sibling], sibling) < (sizes[node], node):
                derived[node] = parent, sibling
        counted = sorted({derived[node][1] if node in derived else node for node in large["node"]})
        matrices = _every_cell(rows, counted, plan) if counted else {}
        return cls(
            rows,
            plan,
            matrices | {node: parents[parent] - matrices[sibling] for node, (parent, sibling) in derived.items()},
        )

    def counts(self, nodes: list[int], features: list[int]) -> pl.LazyFrame:
        """In order of `pair`, which is one number for a node and a feature, and then of `bin`."""
        plan, labels, bins = self.plan, self.plan.response.labels, self.plan.first_bins[-1]
        large, small = (
            [node for node in nodes if node in self.large],
            [node for node in nodes if node not in self.large],
        )
        parts = []
        if large:
            dense = pl.concat([self.large[node] for node in large], rechunk=True).lazy()
            parts.append(
                dense.select(pl.int_range(pl.len(), dtype=pl.UInt32).alias("cell"), pl.all()).filter(col("rows") > 0)
            )
        if small:
            sparse = added_up(self.rows.ask(Request.of(small, features, plan).group_by), ["cell"])
            parts.append(sparse.lazy().with_columns(col("cell") + len(large) * plan.cells))
        cells = pl.concat(parts)
        if labels > 1:
            cells = cells.with_columns(
                label=col("cell") // bins % labels, cell=col("cell") // plan.cells * bins + col("cell") % bins
            )
        cells = by_class(cells.sort("cell") if small or labels > 1 else cells, "cell", plan.response)
        counts = cells.with_columns(place=col("cell") // bins, line=col("cell") % bins).with_columns(
            *(pl.lit(of_bins).gather("line") for of_bins in plan.bins),
            node=pl.lit(pl.Series(large + small, dtype=pl.UInt32)).gather("place"),
        )
        counts = counts.with_columns(pair=col("place") * len(plan.features) + col("feature")).drop(
            "cell", "place", "line"
        )
        return plan.only(features, counts)


def _every_cell(rows: Rows, nodes: list[int], plan: Plan) -> dict[int, pl.DataFrame]:
    response, request, bins = plan.response, Request.of(nodes, plan.searched, plan), plan.first_bins[-1]
    if response.training_rows <= HIST_ROWS or response.classes.is_empty() or response.is_weighted:
        sparse = added_up(rows.ask(request.group_by), ["cell"])
        dense = pl.DataFrame([table_of(len(nodes) * plan.cells, sparse["cell"], own, 0) for own in sparse.drop("cell")])
    else:
        dense = reduce(add, (bars.cast(pl.Int64) for bars in rows.ask(request.hist))).to_frame("rows")
        if response.labels == 1:
            first, second = (dense.filter(pl.int_range(pl.len()) // bins % 2 == label)["rows"] for label in range(2))
            dense = pl.DataFrame({"rows": first + second, "sum": second})
    return {node: dense.slice(place * plan.cells, plan.cells) for place, node in enumerate(nodes)}
