"""Count by sorting. Where most cells hold a row or two, that beats a hash table, and the result is in order."""

import polars as pl

from pltree.learn.counts import Request, add_runs, widened
from pltree.learn.queries import chained, frame_of, indices, run, unchecked
from pltree.learn.store.rows import Shard

_HALVES = [unchecked(pl.col("cell") // 2**32, pl.UInt32), unchecked(pl.col("cell"), pl.UInt32).alias("place")]


def count_by_sorting(shard: Shard, rows: pl.DataFrame, request: Request) -> pl.DataFrame:
    def in_order(first: pl.Series, step: int) -> pl.Series:
        return chained(request.unpivoted(shard, rows["row"], first, step)).sort(multithreaded=False)

    first = request.first_cells(rows)
    if not request.summands:
        return add_runs(in_order(first, request.labels).to_frame(), "cell")
    # Each cell carries its row's place along, in its lower half.
    packed = in_order(first.cast(pl.UInt64) * 2**32 + indices(rows.height), request.labels * 2**32)
    cells, places = run(packed.to_frame().lazy().select_seq(_HALVES))
    return add_runs(frame_of(cells, *(widened(rows[name])[places] for name in request.summands)), "cell")
