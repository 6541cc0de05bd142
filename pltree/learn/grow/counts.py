"""The count matrix: what the rows of each node add up to in each bin of each feature.

`count_matrix` is the group-by. The rest of this file gets the rows to it quickly. It packs a node and a feature's bin
into one integer, the `cell`, since one key groups and sorts quicker than three. And for the large nodes of a large
table, it has two shortcuts to the same counts: sibling subtraction and `hist`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from operator import add

import polars as pl
from polars import col

from pltree.learn.grow.plan import Plan
from pltree.learn.prepare.response import Response
from pltree.learn.queries import collected
from pltree.learn.store.rows import Rows, Shard

SUBTRACTION_VALUES = 400_000  # rows times features, above which the counts of large nodes are kept for the next level
HIST_ROWS = 100_000  # above which those are counted by `hist`, if the rows are unweighted classes
MANY_ROWS = 10_000  # from which a query for each feature beats one cross join


def count_matrix(rows: pl.LazyFrame, by: str, summands: Sequence[str], maintain_order: bool = False) -> pl.LazyFrame:
    """The group-by that all learning rests on."""
    totals = pl.len().cast(pl.Int64).alias("rows"), *(col(name).sum() for name in summands)
    return rows.group_by(by, maintain_order=maintain_order).agg(totals)


def added_up(matrices: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """The sum of the shards' count matrices, which are in order of `cell`. Few are held at once."""

    def total(parts: list[pl.DataFrame]) -> pl.DataFrame:
        stacked = pl.concat(parts).lazy().sort("cell")
        return parts[0] if len(parts) == 1 else collected(stacked.group_by("cell", maintain_order=True).sum())

    pending = list[pl.DataFrame]()
    for matrix in matrices:
        pending.append(matrix)
        if sum(part.height for part in pending) > max(3 * pending[0].height, 500_000):
            pending = [total(pending)]
    return total(pending)


def side_by_side(stacked: pl.DataFrame, classes: int, response: Response) -> pl.DataFrame:
    """From equally long counts of each class, one below the other, to their totals and a column for each class."""
    if classes == 1:
        return stacked
    height = stacked.height // classes
    parts = {own.name: [own.slice(label * height, height) for label in range(classes)] for own in stacked}
    totals = [reduce(add, own) for own in parts.values()]
    sums = map(pl.Series.alias, parts[response.weight][-len(response.sums) :], response.sums)
    return pl.DataFrame([*totals, *sums])


def by_class(counts: pl.DataFrame, response: Response) -> pl.DataFrame:
    """A pivot to a column for each of many classes. The last digit of a `cell`, to that base, is the class."""
    if (labels := response.labels) == 1:
        return counts
    cell, row = col("cell") // labels, col("row").cast(pl.Int64)
    unpacked = counts.lazy().with_columns(cell, label=col("cell") % labels, row=cell.rle_id())
    long = collected(unpacked.with_columns(at=col("label") * (row.last() + 1) + row))
    cells = long["cell"].set_sorted().unique(maintain_order=True)
    stacked = _with_empty(counts.drop("cell"), long["at"], len(cells) * labels)
    return side_by_side(stacked, labels, response).with_columns(cells)


def _with_empty(counts: pl.DataFrame, at: pl.Series, height: int) -> pl.DataFrame:
    """So many rows of zeros, but for these counts at these positions."""
    zeros = (pl.Series(own.name, [0], own.dtype).new_from_index(0, height) for own in counts)
    return pl.DataFrame([empty.scatter(at, own) for empty, own in zip(zeros, counts, strict=True)])


@dataclass(frozen=True)
class Request:
    """What a shard needs to know to count some nodes. Cells are numbered as if these were the nodes from 0."""

    nodes: list[int]  # rising
    features: Sequence[int]
    first_bins: list[int]  # see `Plan`
    labels: int
    summands: list[str]

    @classmethod
    def of(cls, nodes: list[int], features: Sequence[int], plan: Plan) -> "Request":
        return cls(nodes, features, plan.first_bins, plan.response.labels, plan.summands)

    def group_by(self, shard: Shard) -> pl.DataFrame:
        """The cells that have rows, in order. Many classes are counted apart, as a last digit."""
        values = self._unpivoted(shard)
        if self.labels > 1:
            values = values.with_columns(col("cell") * self.labels + col("label")).drop("label")
        in_order = values.sort("cell", multithreaded=False)  # most cells of a small node have only a row or two
        return collected(count_matrix(in_order, "cell", self.summands, maintain_order=True))

    def every_cell(self, shard: Shard) -> pl.DataFrame:
        """With the empty ones. Many classes are counted apart, one below the other."""
        cells, values = len(self.nodes) * self.first_bins[-1], self._unpivoted(shard)
        if self.labels > 1:
            values = values.with_columns(col("cell") + col("label") * cells)
        found = count_matrix(collected(values).lazy(), "cell", self.summands).collect(engine="streaming")
        return _with_empty(found.drop("cell"), found["cell"], cells * self.labels)

    def hist(self, shard: Shard) -> pl.Series:
        """For unweighted classes: the rows in every bin of each class and node, for one feature after the other."""
        label, places = col("label" if self.labels > 1 else "sum").cast(pl.Int32), len(self.nodes)
        rows = collected(self._training_rows(shard).select("row", group=label * places + col("place").cast(pl.Int32)))
        groups, sizes = max(self.labels, 2) * places, [end - first for first, end in pairwise(self.first_bins)]
        _require_true_bars(groups * max(sizes))
        bars = (
            _bars(col("group") * bins + shard.bin(feature).cast(pl.Int32, wrap_numerical=True), groups * bins)
            for feature, bins in enumerate(sizes)
        )
        return collected(pl.concat(map(rows.lazy().select, bars))).to_series().cast(pl.Int64)

    def _training_rows(self, shard: Shard) -> pl.LazyFrame:
        """Of the nodes, each with its node's `place` among them."""
        first, last = self.nodes[0], self.nodes[-1]
        places = {node: place for place, node in enumerate(self.nodes)}
        lookup = pl.lit(pl.Series(list(map(places.get, range(first, last + 1))), dtype=pl.UInt32))
        rows = shard.rows_of(first, last).lazy().with_columns(place=lookup.gather(col("node") - first))
        return rows.filter(col("place").is_not_null() & ~col("held"))

    def _unpivoted(self, shard: Shard) -> pl.LazyFrame:
        """The `cell` and the target of each training row, for each feature."""
        kept = [*self.summands, "label"] if self.labels > 1 else self.summands
        rows = collected(self._training_rows(shard).select("row", *kept, first=col("place") * self.first_bins[-1]))
        offsets = [self.first_bins[feature] for feature in self.features]
        if rows.height >= MANY_ROWS:
            cells = (col("first") + shard.bin(own) + at for own, at in zip(self.features, offsets, strict=True))
            return pl.concat(rows.lazy().select(*kept, cell=cell) for cell in cells)
        features = pl.LazyFrame([pl.Series("feature", self.features, pl.UInt32), pl.Series("at", offsets, pl.UInt32)])
        values = features.join(rows.lazy(), how="cross")
        return values.select(*kept, cell=col("first") + shard.bin(col("feature")) + col("at"))


def _bars(numbers: pl.Expr, size: int) -> pl.Expr:
    """How often each integer below `size` occurs."""
    # `hist` spans its values, and its first bar takes the two lowest. Two more values pin the bars to the integers.
    return numbers.append(pl.Series([-2, size], dtype=pl.Int32)).hist(bin_count=size + 2).slice(1, size)


def _require_true_bars(size: int) -> None:
    """Polars calls `hist` unstable, and other edges would give a wrong tree. So try every integer, and 0 twice."""
    bars = pl.select(_bars(pl.int_range(-1, size, dtype=pl.Int32).clip(0), size)).to_series()
    if len(bars) != size or bars[0] != 2 or not (bars[1:] == 1).all():
        raise AssertionError(f"`hist` counts otherwise in Polars {pl.__version__}. Use an earlier version.")


@dataclass(frozen=True)
class Counter:
    """Gives the count matrices of a level's nodes."""

    rows: Rows
    plan: Plan
    large: dict[int, pl.DataFrame]  # all cells of the nodes with at least a value for each, and of their siblings

    @classmethod
    def of(cls, rows: Rows, nodes: pl.DataFrame, wanted: pl.Series, above: "Counter | None", plan: Plan) -> "Counter":
        """Count the large ones among the `wanted` nodes now, and keep them for the next level to subtract from."""
        if plan.response.training_rows * len(plan.searched) <= SUBTRACTION_VALUES:
            return cls(rows, plan, {})
        is_large = col("node").is_in(wanted.implode()) & (col("rows") * len(plan.searched) >= plan.cells)
        most = plan.budget.kept_cells // plan.cells
        large = collected(nodes.lazy().select("node", "rows").filter(is_large).top_k(most, by=["rows", "node"]))["node"]

        # Of two siblings, only the smaller is counted. The larger has its parent's counts less those.
        sizes, parents, siblings = (nodes[name].to_list() for name in ("rows", "parent", "sibling"))
        larger = [
            node
            for node in large
            if above and parents[node] in above.large and siblings[node] is not None
            if (sizes[siblings[node]], siblings[node]) < (sizes[node], node)
        ]
        counted = sorted((set(large) - set(larger)) | {siblings[node] for node in larger})
        found = _apart(counted, _every_cell(rows, counted, plan)) if counted else {}
        if above and larger:
            wholes = pl.concat(above.large[parents[node]] for node in larger)
            found |= _apart(larger, wholes - pl.concat(found[siblings[node]] for node in larger))
        return cls(rows, plan, found)

    def counts(self, nodes: list[int], features: list[int]) -> pl.LazyFrame:
        """The bins of each `pair` lie together and in order. That is a number whose last digit is the feature."""
        plan, bins, cell = self.plan, self.plan.first_bins[-1], col("cell")
        large = [node for node in nodes if node in self.large]
        small = [node for node in nodes if node not in self.large]
        parts = []
        if large:
            numbered = pl.concat(self.large[node] for node in large).rechunk().lazy().with_row_index("cell")
            parts.append(numbered.cast({"cell": pl.UInt32}).filter(col("rows") > 0))
        if small:
            counted = by_class(added_up(self.rows.ask(Request.of(small, features, plan).group_by)), plan.response)
            parts.append(counted.lazy().with_columns(cell + len(large) * bins))

        place, line = col("place"), col("line")  # among the nodes, and among the bins of all features
        cells = pl.concat(parts, how="diagonal", rechunk=True).with_columns(place=cell // bins, line=cell % bins)
        counts = cells.with_columns(
            *(pl.lit(of_bins).gather(line) for of_bins in plan.bins),
            node=pl.lit(pl.Series(large + small, dtype=pl.UInt32)).gather(place),
        )
        counts = counts.with_columns(pair=(place * len(plan.features) + col("feature")).set_sorted())
        return plan.only(features, counts.drop("cell", "place", "line"))


def _every_cell(rows: Rows, nodes: list[int], plan: Plan) -> pl.DataFrame:
    response, request = plan.response, Request.of(nodes, range(len(plan.features)), plan)
    if response.training_rows <= HIST_ROWS or response.classes.is_empty() or response.is_weighted:
        return side_by_side(reduce(add, rows.ask(request.every_cell)), response.labels, response)
    classes, bars = max(response.labels, 2), reduce(add, rows.ask(request.hist))
    groups = classes * len(nodes)
    by_feature = (bars[first * groups : end * groups].reshape((groups, -1)) for first, end in pairwise(plan.first_bins))
    by_group = pl.select(rows=pl.concat_arr(by_feature).explode(empty_as_null=False))
    return side_by_side(by_group, classes, response)


def _apart(nodes: list[int], cells: pl.DataFrame) -> dict[int, pl.DataFrame]:
    return dict(zip(nodes, cells.iter_slices(cells.height // len(nodes)), strict=True))
