"""What must be known about the features before they can be encoded: a sample, their ranges and their values."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache, partial, reduce
from typing import Any

import polars as pl

from pltree.columns import present
from pltree.errors import PltreeError
from pltree.learn.encode.census import Census
from pltree.learn.queries import indices, loaded, quotient, run, scrambled
from pltree.learn.store.rows import Rows, Shard
from pltree.tree.model import MAX_CATEGORIES, PERCENTILES, Feature
from pltree.tree.values import Number

SAMPLE_ROWS = 100_000
SAMPLE_CELLS = 10_000_000


@dataclass(frozen=True)
class Extent:
    """One column, over all rows."""

    missing: int
    infinite: int = 0
    has_nans: bool = False
    lowest: Any = None  # of a number
    highest: Any = None

    @classmethod
    def of(cls, values: pl.Series) -> "Extent":
        if not values.dtype.is_numeric():
            return cls(values.null_count())
        nans = infinite = 0
        if values.dtype.is_float() and not math.isfinite(values.sum()):
            nans, infinite = int(values.is_nan().sum()), int(values.is_infinite().sum())
            values = values.fill_nan(None)
        return cls(values.null_count(), infinite, nans > 0, values.min(), values.max())

    def __add__(self, other: "Extent") -> "Extent":
        ends = [end for end in (self.lowest, self.highest, other.lowest, other.highest) if end is not None]
        counts = self.missing + other.missing, self.infinite + other.infinite, self.has_nans or other.has_nans
        return Extent(*counts, min(ends, default=None), max(ends, default=None))


@dataclass(frozen=True)
class Survey:
    sample: pl.DataFrame  # spread evenly over the table, in its order; all of it if it is small
    positions: pl.Series  # of the sampled rows in the table
    extents: dict[str, Extent]

    def described(self, name: str, feature: Feature, rows: int) -> Feature:
        extent = self.extents[name]
        return replace(feature, missing_share=extent.missing / rows, infinite_share=extent.infinite / rows)

    def percentiles(self, name: str) -> tuple[Number, ...]:
        """Of a column's finite values."""
        values, extent = self.sorted_values(name, 10_000), self.extents[name]
        values = values.filter(values.is_finite()) if extent.infinite else values
        if values.is_empty():
            return ()
        low, *inner, high = (values[(len(values) - 1) * percent // 100] for percent in PERCENTILES)
        return (
            extent.lowest if math.isfinite(extent.lowest) else low,
            *inner,
            extent.highest if math.isfinite(extent.highest) else high,
        )

    def sorted_values(self, name: str, at_most: int) -> pl.Series:
        """A column's sampled values, without the missing ones."""
        values = self.sample[name]
        if len(values) > at_most:
            values = values[_evenly_spread(at_most, len(values))]
        values = values.drop_nans() if self.extents[name].has_nans else values
        return (values.drop_nulls() if values.has_nulls() else values).sort()


def take_survey(rows: Rows, census: Census, columns: int) -> Survey:
    size = min(census.rows, SAMPLE_ROWS, max(SAMPLE_CELLS // columns, 2_000))
    samples, positions, extents = zip(*rows.ask(partial(_survey_shard, census=census, size=size)), strict=True)
    merged = {name: reduce(Extent.__add__, (extent[name] for extent in extents)) for name in extents[0]}
    return Survey(pl.concat(samples, rechunk=True), pl.concat(positions), merged)


def distinct_values(rows: Rows, names: dict[str, str]) -> dict[str, pl.Series]:
    """The sorted values of some columns, given with the user's names. Too many are refused before all are read."""
    found: dict[str, pl.Series] = {}
    for lists in rows.ask(partial(_distinct_in_shard, names=list(names))) if names else ():
        for name in names:
            values = lists[name][0]
            found[name] = pl.concat([found[name], values]).unique().sort() if name in found else values
        if wide := [names[name] for name, values in found.items() if len(values) > MAX_CATEGORIES]:
            raise PltreeError(f"A column may have {MAX_CATEGORIES:,} categories at most. Pass exclude={wide!r}.")
    return found


@lru_cache(maxsize=4)
def _evenly_spread(count: int, among: int) -> pl.Series:
    return quotient(indices(count) * among, count)


def _survey_shard(shard: Shard, census: Census, size: int) -> tuple[pl.DataFrame, pl.Series, dict[str, Extent]]:
    """The sample has one row from each of `size` equal stretches of the whole table, however it is cut into shards."""
    table, start, rows = loaded(shard.table), census.starts[shard.number], census.rows
    extents = {values.name: Extent.of(values) for values in table}
    if size == rows:
        return table, pl.int_range(start, start + table.height, eager=True), extents
    stretch = pl.int_range(start * size // rows, min((start + table.height) * size // rows + 1, size))
    first, end = stretch * rows // size, (stretch + 1) * rows // size
    positions = pl.select(first + scrambled(stretch, 0) % (end - first)).to_series()
    positions = positions.filter((positions >= start) & (positions < start + table.height))
    return table[positions - start], positions, extents


def _distinct_in_shard(shard: Shard, names: list[str]) -> pl.DataFrame:
    table = loaded(shard.table.select(names))
    distinct = (present(pl.col(values.name).unique(), values.dtype).drop_nulls().sort() for values in table)
    return run(table.lazy().select(values.implode() for values in distinct))
