"""Targets so far out that their squares would decide every split, and the size of the tree."""

from functools import partial

import polars as pl

from pltree.errors import PltreeError
from pltree.learn.encode.census import Census
from pltree.learn.queries import loaded
from pltree.learn.store.shards import Rows, Shard

TAIL_SHARE, TAIL_ROWS = 0.005, 2  # at each end, lie outside the bulk
_FEWEST_ROWS = 30
_MARK = 1e20


def fences(sample: pl.Series, census: Census) -> tuple[float, float] | None:
    """The range of the bulk, widened by as much again on each side. None if no target lies beyond."""
    amounts = sample.cast(pl.Float64).sort()
    if len(amounts) < _FEWEST_ROWS:
        return None
    tail = max(int(len(amounts) * TAIL_SHARE), TAIL_ROWS)
    low, high = amounts[tail], amounts[-1 - tail]
    low, high = max(2 * low - high, census.lowest), min(2 * high - low, census.highest)
    return (low, high) if low < high and (low, high) != (census.lowest, census.highest) else None


def refuse_marks(name: str, sample: pl.Series, census: Census) -> None:
    """A target such as 3.4e38 stands for a missing value, and would leave the sums no digits for the others."""
    sizes, farthest = sample.cast(pl.Float64).abs(), max(-census.lowest, census.highest)
    if farthest > _MARK and (usual := sizes.filter(sizes > 0).quantile(0.25, "lower")) and farthest > _MARK * usual:
        raise PltreeError(
            f"The target {name!r} reaches {farthest:.3g}, while many of its values are near {usual:.3g}. "
            "Set marks for missing values to null, or predict the logarithm."
        )


def first_row_with(amount: float, rows: Rows, census: Census) -> int:
    """Its position among the usable rows."""
    found = zip(census.starts, rows.ask(partial(_position, amount=amount)), strict=True)
    return next(start + position for start, position in list(found) if position is not None)


def _position(shard: Shard, amount: float) -> int | None:
    return loaded(shard.table.select("target")).to_series().cast(pl.Float64).index_of(amount)
