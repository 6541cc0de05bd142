"""Count by sorting. Where most cells hold a row or two, that beats a hash table, and the result is in order."""

from functools import cache

import polars as pl

from pltree.learn.counts import Request, widened
from pltree.learn.queries import before, ends_run, filled, indices, run, unchecked
from pltree.learn.store.shards import Shard

_CELL = pl.col("cell")
_RUNS = _CELL.rle().struct.unnest()
_AS_COUNTS = [pl.col("value").alias("cell"), unchecked(pl.col("len"), pl.Int64).alias("rows")]
_UNPACKED = [unchecked(_CELL // 2**32, pl.UInt32), unchecked(_CELL, pl.UInt32).alias("place")]
_IS_LAST = _CELL.ne_missing(_CELL.shift(-1))


def count_by_sorting(shard: Shard, rows: pl.DataFrame, request: Request) -> pl.DataFrame:
    first = request.first_cells(rows)
    if not request.summands:
        return run(
            _sorted(request.unpivoted(shard, rows["row"], first, request.labels))
            .select_seq(_RUNS)
            .select_seq(_AS_COUNTS)
        )
    # Each cell carries its row's place along, in its lower half.
    packed = first.cast(pl.UInt64) * 2**32 + indices(rows.height).cast(pl.UInt64)
    cells, places = run(
        _sorted(request.unpivoted(shard, rows["row"], packed, request.labels * 2**32)).select_seq(_UNPACKED)
    )
    summands = [widened(rows[name])[places] for name in request.summands]
    if len(cells) > 20_000 and ends_run(cells).all():
        return pl.DataFrame([cells, filled(len(cells), 1, pl.Int64).alias("rows"), *summands])
    running, differences = _adding(tuple(request.summands))
    return run(pl.DataFrame([cells, *summands]).lazy().select_seq(running).filter(_IS_LAST).select_seq(differences))


def _sorted(parts: list[pl.Series]) -> pl.LazyFrame:
    cells = parts[0] if len(parts) == 1 else pl.concat(parts, rechunk=True)
    return cells.sort(multithreaded=False).to_frame().lazy()


@cache
def _adding(summands: tuple[str, ...]) -> tuple[list[pl.Expr], list[pl.Expr]]:
    """A running sum may wrap around, but the difference of two is exact."""
    running = [
        pl.int_range(1, pl.len() + 1, dtype=pl.Int64).alias("rows"),
        *(pl.col(name).cum_sum() for name in summands),
    ]
    return [_CELL, *running], [_CELL, *(pl.col(name) - before(pl.col(name)) for name in ("rows", *summands))]
