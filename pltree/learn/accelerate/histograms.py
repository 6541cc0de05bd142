"""Count matrices with a row for every cell, empty or not. Where nodes are large, those are quick to fill and add."""

import polars as pl

from pltree.learn.counts import Request
from pltree.learn.queries import filled, indices, positions, run
from pltree.learn.store.shards import Shard


def histogram(shard: Shard, rows: pl.DataFrame, request: Request, two_classes: bool) -> pl.DataFrame:
    """For unweighted classes, which need only the number of rows in each cell."""
    size, first = request.cells * (1 + two_classes), request.first_cells(rows)
    if two_classes:  # the second class gets a second matrix
        first = first + rows["sum"] * request.cells
    # `hist` spans its values, and its first bar takes both 0 and 1. Two more values pin the bars to the integers.
    pins = pl.Series("cell", [0, size + 2], dtype=pl.UInt32)
    cells = pl.concat([*request.unpivoted(shard, rows["row"], first + 2, request.labels), pins], rechunk=False)
    counts = run(cells.to_frame().lazy().select(pl.col("cell").hist(bin_count=size + 2))).to_series().slice(1, size)
    if not two_classes:
        return counts.cast(pl.Int64).to_frame("rows")
    first_class, second_class = counts[: request.cells], counts[request.cells :]
    return pl.DataFrame({"rows": (first_class + second_class).cast(pl.Int64), "sum": second_class.cast(pl.Int64)})


def dense(matrix: pl.DataFrame, cells: int) -> pl.DataFrame:
    places = filled(cells, matrix.height).scatter(matrix["cell"], indices(matrix.height))
    sums = matrix.drop("cell")
    return pl.DataFrame([pl.concat([column, filled(1, 0, column.dtype)], rechunk=True)[places] for column in sums])


def plus(first: pl.DataFrame, second: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame([a + b for a, b in zip(first, second, strict=True)])


def sparse(histograms: list[pl.Series]) -> pl.DataFrame:
    """`rows` comes first."""
    holds_rows = histograms[0] > 0
    return pl.DataFrame([positions(holds_rows).alias("cell"), *(column.filter(holds_rows) for column in histograms)])
