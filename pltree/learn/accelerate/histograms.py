"""Count matrices with a row for every cell, empty or not. Where nodes are large, those are quick to fill and add."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce

import polars as pl

from pltree.learn.queries import chained, filled, frame_of, indices, integers, positions, run

_BINCOUNT_FROM = 2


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


def histogram(
    first: pl.Series,
    is_second: pl.Series | None,
    cells: int,
    unpivoted: Callable[[pl.Series], list[pl.Series]] = lambda first: [first],
) -> pl.DataFrame:
    """For unweighted classes, which need only the number of rows in each cell.

    Each row is counted in its `first` cell, or in those that `unpivoted` makes of that. Of two classes, the second is
    marked with 1 in `is_second`.
    """
    size = cells
    if is_second is not None:  # which gets a second matrix
        size, first = 2 * cells, first + is_second * cells
    if size + _BINCOUNT_FROM < 2**16:  # half the bytes to write and read
        first = first.cast(pl.UInt16)
    counts = _bincount(unpivoted(first + _BINCOUNT_FROM), size)
    if is_second is None:
        return counts.cast(pl.Int64).to_frame("rows")
    first_class, second_class = counts.slice(0, cells), counts.slice(cells).cast(pl.Int64)
    return frame_of(rows=second_class + first_class, sum=second_class)


def _bincount(parts: Sequence[pl.Series], size: int) -> pl.Series:
    """How often each number below `size` occurs among some integers, to which `_BINCOUNT_FROM` has been added."""
    # `hist` spans its values, and its first bar takes both 0 and 1. Two more values pin the bars to the integers.
    numbers = reduce(pl.Series.append, parts, pl.Series([0, size + _BINCOUNT_FROM], dtype=parts[0].dtype))
    return run(numbers.to_frame().lazy().select_seq(pl.first().hist(bin_count=size + 2))).to_series().slice(1, size)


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
