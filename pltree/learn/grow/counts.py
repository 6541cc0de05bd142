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

SUBTRACTION_VALUES = 400_000  # rows times features, above which the counts of large nodes are kept for the next level
HIST_ROWS = 100_000  # above which those are counted by `hist`, if the rows are unweighted classes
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
    places = long["label"].cast(pl.Int64) * wide.height + long["place"]  # a pivot that skips the counts of 0
    classes = table_of(wide.height * response.labels, places, long[response.weight], 0)
    columns = [classes.slice(at * wide.height, wide.height).alias(name) for at, name in enumerate(response.sums)]
    return wide.hstack(columns).lazy()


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
        if wanted.height >= MANY_ROWS:
            cells = (col("first") + shard.bin(feature) + offset for feature, offset in self.first_bins.items())
            return collected(pl.concat((wanted.lazy().select(*self.summands, cell=c) for c in cells), parallel=False))
        offsets = pl.LazyFrame({"feature": list(self.first_bins), "offset": list(self.first_bins.values())})
        values = offsets.cast(pl.UInt32).join(wanted.lazy(), how="cross")
        return collected(values.select(*self.summands, cell=col("first") + col("offset") + shard.bin(col("feature"))))

    def group_by(self, shard: Shard) -> pl.DataFrame:
        values = self.unpivoted(shard)
        return collected(count_matrix(values.lazy(), ["cell"], self.summands), values.height)

    def hist(self, shard: Shard) -> pl.Series:
        """Unweighted classes need only the number of rows in each cell, which `hist` finds without a hash table."""
        labels = max(self.labels, 2)  # so two classes have a cell each here
        size = len(self.nodes) * labels * self.bins
        request = replace(self, labels=labels, summands=[])
        cells = request.unpivoted(shard, "label" if self.labels > 1 else "sum")["cell"]
        # `hist` spans its values, and its first bar takes the two lowest. Two more values pin the bars to the integers.
        pinned = cells.reinterpret(signed=True).append(pl.Series([-2, size], dtype=pl.Int32))
        bars = collected(pinned.to_frame().lazy().select(col("cell").hist(bin_count=size + 2).slice(1, size)))["cell"]
        # Polars calls `hist` unstable, and other edges would give a wrong tree. So check where the cells were put.
        numbers = pl.int_range(size, dtype=pl.UInt32, eager=True)
        if len(bars) != size or (int((bars * numbers).sum()) - int(cells.sum())) % 2**32:
            raise AssertionError(f"`hist` counts otherwise in Polars {pl.__version__}. Use an earlier version.")
        return bars


@dataclass(frozen=True)
class Counter:
    """Gives the count matrices of a level's nodes."""

    rows: Rows
    plan: Plan
    large: dict[int, int]  # the place of each large node in `dense`. Those have at least a value for each cell
    dense: pl.DataFrame  # a row for every cell of those, empty or not

    @classmethod
    def of(cls, rows: Rows, nodes: pl.DataFrame, wanted: pl.Series, above: "Counter | None", plan: Plan) -> "Counter":
        """Count the large ones among the `wanted` nodes now, and keep them for the next level to subtract from."""
        if plan.response.training_rows * len(plan.searched) <= SUBTRACTION_VALUES:
            return cls(rows, plan, {}, pl.DataFrame())
        is_large = col("node").is_in(wanted.implode()) & (col("rows") * len(plan.searched) >= plan.cells)
        large = nodes.filter(is_large).top_k(plan.budget.kept_cells // plan.cells, by=["rows", "node"])

        # Of two siblings, only the smaller is counted. The larger has its parent's counts less those.
        sizes, parents, siblings = (nodes[name].to_list() for name in ("rows", "parent", "sibling"))
        larger = [
            node
            for node in sorted(large["node"])
            if above and parents[node] in above.large and siblings[node] is not None
            if (sizes[siblings[node]], siblings[node]) < (sizes[node], node)
        ]
        counted = sorted((set(large["node"]) - set(larger)) | {siblings[node] for node in larger})
        found = cls(rows, plan, {node: at for at, node in enumerate(counted)}, _every_cell(rows, counted, plan))
        if not (above and larger):
            return found
        rest = above.cells_of([parents[node] for node in larger]) - found.cells_of([siblings[node] for node in larger])
        return cls(rows, plan, {node: at for at, node in enumerate(counted + larger)}, pl.concat([found.dense, rest]))

    def cells_of(self, large: list[int]) -> pl.DataFrame:
        size = self.plan.cells
        return pl.concat([self.dense.slice(self.large[node] * size, size) for node in large], rechunk=True)

    def counts(self, nodes: list[int], features: list[int]) -> pl.LazyFrame:
        """The bins of each `pair`, which is one number for a node and a feature, lie together and in order."""
        plan, labels, bins, cell = self.plan, self.plan.response.labels, self.plan.first_bins[-1], col("cell")
        large = [node for node in nodes if node in self.large]
        small = [node for node in nodes if node not in self.large]
        parts = []
        if large:
            numbered = self.cells_of(large).lazy().with_row_index("cell").cast({"cell": pl.UInt32})
            parts.append(numbered.filter(col("rows") > 0))
        if small:
            counted = added_up(self.rows.ask(Request.of(small, features, plan).group_by), ["cell"])
            parts.append(counted.lazy().sort("cell").with_columns(cell + len(large) * plan.cells))
        cells = pl.concat(parts)
        if labels > 1:
            cells = cells.with_columns(label=cell // bins % labels, cell=cell // plan.cells * bins + cell % bins)
            cells = by_class(cells.sort("cell"), "cell", plan.response)

        place, line = col("place"), col("line")  # among the nodes, and among the bins of all features
        counts = cells.with_columns_seq(place=cell // bins, line=cell % bins).with_columns_seq(
            *(pl.lit(of_bins).gather(line) for of_bins in plan.bins),
            node=pl.lit(pl.Series(large + small, dtype=pl.UInt32)).gather(place),
        )
        counts = counts.with_columns_seq(pair=place * len(plan.features) + col("feature"))
        return plan.only(features, counts.drop("cell", "place", "line"))


def _every_cell(rows: Rows, nodes: list[int], plan: Plan) -> pl.DataFrame:
    if not nodes:
        return pl.DataFrame()
    response, request = plan.response, Request.of(nodes, plan.searched, plan)
    if response.training_rows <= HIST_ROWS or response.classes.is_empty() or response.is_weighted:
        found = added_up(rows.ask(request.group_by), ["cell"])
        return pl.DataFrame([table_of(len(nodes) * plan.cells, found["cell"], own, 0) for own in found.drop("cell")])
    bars = reduce(add, (of_shard.cast(pl.Int64) for of_shard in rows.ask(request.hist)))
    if response.labels > 1:
        return bars.to_frame("rows")
    is_second = pl.int_range(len(bars), eager=True) // plan.cells % 2 == 1
    return pl.DataFrame({"rows": bars.filter(~is_second) + bars.filter(is_second), "sum": bars.filter(is_second)})
