"""The count matrix: what the rows of each node add up to in each bin of each feature.

It is long and sparse, with a row for each cell that holds any rows, in order of `cell`:

    cell       (node * bins + bin) * labels + label, where `bin` also tells the feature; see `Layout`
    rows       and the `summands` of `Outcomes`
"""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from operator import or_

import polars as pl

from pltree.learn.encode.outcomes import Outcomes
from pltree.learn.queries import (
    by_rising,
    ends_run,
    filled,
    filtered,
    frame_of,
    gathered,
    indices,
    joined,
    moved_down,
    positions,
    replaced,
    run,
    stable_order,
    table_of,
    tiled,
)
from pltree.learn.store.rows import Shard

_WORTH_STREAMING = 50_000  # rows times features
_WORTH_A_LOOP = 3_000  # rows; with fewer, one gather for all features beats a gather for each


def count_matrix(rows: pl.LazyFrame, by: Sequence[str], summands: Sequence[str]) -> pl.LazyFrame:
    """The group-by that all learning rests on."""
    return rows.group_by(by).agg(pl.len().cast(pl.Int64).alias("rows"), *(pl.col(name).sum() for name in summands))


@dataclass(frozen=True)
class Request:
    """Which part of a level to count. The matrix numbers the `nodes` from 0."""

    nodes: pl.Series  # rising
    features: range
    bins: int  # of all features
    labels: int
    summands: Sequence[str]

    @property
    def cells(self) -> int:
        return len(self.nodes) * self.bins * self.labels

    def rows_in(self, shard: Shard) -> pl.DataFrame:
        """The shard's rows in these nodes, with the matrix's number as their `node`."""
        first, last = self.nodes[0], self.nodes[-1]
        node = shard.training["node"]
        start = bisect_left(node, first) if first else 0
        end = len(node) if node.is_empty() or node[-1] <= last else bisect_left(node, last + 1, start)
        rows = shard.training.slice(start, end - start)
        numbers = rows["node"] - first if first else rows["node"]
        if last - first >= len(self.nodes):
            numbers = table_of(last - first + 1, self.nodes - first, indices(len(self.nodes)), len(self.nodes))[numbers]
            wanted = numbers < len(self.nodes)
            return filtered(replaced(rows, "node", numbers), wanted)
        return replaced(rows, "node", numbers)

    def first_cells(self, rows: pl.DataFrame) -> pl.Series:
        """Each row's cell in bin 0."""
        first = rows["node"] * (self.bins * self.labels)
        return first + rows["label"] if self.labels > 1 else first

    def unpivoted(self, shard: Shard, rows: pl.Series, first: pl.Series, step: int) -> list[pl.Series]:
        """`first + step * bin` for each row in the first feature, then in the second, and so on."""
        first, stride = first.alias("cell"), filled(1, step, first.dtype)
        if len(rows) >= _WORTH_A_LOOP:
            is_all = len(rows) == shard.height and (rows.slice(1) > rows.slice(0, len(rows) - 1)).all()
            parts = [(shard.bins(f) if is_all else shard.bins(f)[rows], first) for f in self.features]
        elif len(rows):
            starts = (indices(len(self.features)) + self.features.start) * shard.height
            places = tiled(rows, len(starts)).reshape((len(starts), -1)) + starts
            parts = [(shard.all_bins[places.reshape((-1,))], tiled(first, len(starts)))]
        else:
            return [first]
        return [first + (bins * stride if step > 1 else bins) for bins, first in parts]


def count_by_group(shard: Shard, rows: pl.DataFrame, request: Request) -> pl.DataFrame:
    """One shard's count matrix, in no order."""
    cells = request.unpivoted(shard, rows["row"], request.first_cells(rows), request.labels)
    copies = len(request.features) // len(cells)
    summands = [widened(rows[name]) for name in request.summands]
    summands = [tiled(summand, copies) for summand in summands] if copies > 1 and rows.height else summands
    long = pl.concat([frame_of(part, *summands) for part in cells], rechunk=False)
    matrix = count_matrix(long.lazy(), ["cell"], request.summands)
    return (matrix.collect(engine="streaming") if long.height >= _WORTH_STREAMING else run(matrix)).rechunk()


def widened(column: pl.Series) -> pl.Series:
    """A shard sums labels in 32 bits, but all shards together may need more."""
    return column.cast(pl.Int64) if column.name in ("rows", "sum") and column.dtype == pl.UInt32 else column


def added_up(matrices: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """The sum of matrices that are each in order. Few are held at once."""
    pending: list[pl.DataFrame] = []
    for matrix in matrices:
        pending.append(matrix)
        if sum(part.height for part in pending) > max(3 * pending[0].height, 500_000):
            pending = [_sum_of(pending)]
    return _sum_of(pending)


def _sum_of(matrices: list[pl.DataFrame]) -> pl.DataFrame:
    if len(matrices) == 1:
        return matrices[0]
    if len(matrices) == 2:
        return add_runs(run(matrices[0].lazy().merge_sorted(matrices[1].lazy(), "cell")).rechunk(), "cell")
    return add_runs(in_order(joined(matrices)), "cell")


def in_order(matrix: pl.DataFrame) -> pl.DataFrame:
    return gathered(matrix, stable_order(matrix["cell"]))


def add_runs(table: pl.DataFrame, *keys: str) -> pl.DataFrame:
    """Add up neighbouring rows with equal keys. Without a column of `rows`, each counts as one."""
    is_last = reduce(or_, (ends_run(table[key]) for key in keys))
    names = tuple(name for name in table.columns if name not in keys)
    if is_last.all():
        return (
            table
            if "rows" in names
            else table.insert_column(len(keys), filled(table.height, 1, pl.Int64).alias("rows"))
        )
    # A running sum may wrap around, but the difference of two is exact.
    so_far = [total.filter(is_last) for total in run(table.lazy().select_seq(_running(names)))] if names else []
    if "rows" not in names:
        so_far.insert(0, (positions(is_last).cast(pl.Int64) + 1).alias("rows"))
    return frame_of(*(table[key].filter(is_last) for key in keys), *(total - moved_down(total) for total in so_far))


@cache
def _running(names: tuple[str, ...]) -> list[pl.Expr]:
    return [pl.col(name).cum_sum() for name in names]


def by_bin(counts: pl.DataFrame, number: str, outcomes: Outcomes, *keys: str) -> pl.LazyFrame:
    """For many classes: a row for each rising `number`, with its sums and lists of its `labels` and their `weights`."""
    return by_rising(counts, number).agg(_listed(outcomes.weight, keys))


@cache
def _listed(weight: str, keys: tuple[str, ...]) -> list[pl.Expr]:
    sums = [pl.col(name).sum() for name in dict.fromkeys(("rows", weight))]
    return [
        *(pl.col(key).first() for key in keys),
        *sums,
        pl.col("label").alias("labels"),
        pl.col(weight).alias("weights"),
    ]
