"""Count matrices with a row for every cell, empty or not. Where nodes are large, those are quick to fill and add."""

from dataclasses import dataclass, field

import polars as pl

from pltree.learn.counts import Request
from pltree.learn.queries import BINCOUNT_FROM, bincount, chained, filled, frame_of, indices, integers, positions
from pltree.learn.store.shards import Shard


@dataclass(frozen=True)
class Histograms:
    """The count matrices of some nodes of a level."""

    places: dict[int, int] = field(default_factory=dict)  # of each node in the columns
    columns: list[pl.Series] = field(default_factory=list)  # with an Array of all its cells for each node

    @classmethod
    def of(cls, nodes: list[int], columns: list[pl.Series]) -> "Histograms":
        """From columns with one node's cells after the other's."""
        return cls({node: at for at, node in enumerate(nodes)}, [cells.reshape((len(nodes), -1)) for cells in columns])

    def with_nodes(self, nodes: list[int], columns: list[pl.Series]) -> "Histograms":
        more = Histograms.of(nodes, columns).columns
        places = self.places | {node: at for at, node in enumerate(nodes, start=len(self.places))}
        return Histograms(places, [own.clone().append(new) for own, new in zip(self.columns, more, strict=True)])

    def of_nodes(self, nodes: list[int]) -> list[pl.Series]:
        at = integers([self.places[node] for node in nodes])
        return [column[at].reshape((-1,)) for column in self.columns]


def histogram(shard: Shard, rows: pl.DataFrame, request: Request, two_classes: bool) -> pl.DataFrame:
    """For unweighted classes, which need only the number of rows in each cell."""
    size, first = request.cells * (1 + two_classes), request.first_cells(rows)
    if two_classes:  # the second class gets a second matrix
        first = first + rows["sum"] * request.cells
    if size + BINCOUNT_FROM < 2**16:  # half the bytes to write and read
        first = first.cast(pl.UInt16)
    counts = bincount(request.unpivoted(shard, rows["row"], first + BINCOUNT_FROM, request.labels), size)
    if not two_classes:
        return counts.cast(pl.Int64).to_frame("rows")
    first_class, second_class = counts.slice(0, request.cells), counts.slice(request.cells).cast(pl.Int64)
    return frame_of(rows=second_class + first_class, sum=second_class)


def dense(matrix: pl.DataFrame, cells: int) -> pl.DataFrame:
    places = filled(cells, matrix.height).scatter(matrix["cell"], indices(matrix.height))
    _, *sums = matrix
    return frame_of(*(chained([column, filled(1, 0, column.dtype)])[places] for column in sums))


def plus(first: pl.DataFrame, second: pl.DataFrame) -> pl.DataFrame:
    return frame_of(*(a + b for a, b in zip(first, second, strict=True)))


def sparse(histograms: list[pl.Series]) -> pl.DataFrame:
    """`rows` comes first."""
    holds_rows = histograms[0] > 0
    return frame_of(positions(holds_rows).alias("cell"), *(column.filter(holds_rows) for column in histograms))
