"""A feature's values as small integer codes: 0 for missing, then a bin for each code from 1, in rising order."""

from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from pltree.learn.accelerate.binning import BinTable
from pltree.learn.encode.keys import from_order_key, narrowest, order_keys
from pltree.learn.encode.survey import Extent
from pltree.learn.queries import Dtype, ends_run, indices, integers, moved_down, positions, quotient, unchecked
from pltree.tree.model import Feature
from pltree.tree.values import Number, Value, midpoint


@dataclass(frozen=True)
class Codebook:
    """Code c stands for the values from lows[c - 1] to highs[c - 1]. Temporal values are integers here.

    Bins that may be opened have their keys in place of `lows`, which then holds only the first.
    """

    feature: Feature
    lows: pl.Series
    highs: pl.Series
    edges: pl.Series | None = None  # the upper ends of all bins but the last, unless each value has its own
    first_keys: pl.Series | None = None  # each bin's first and last order key, if the search may open it
    last_keys: pl.Series | None = None
    table: BinTable | None = None

    @classmethod
    def of_values(cls, feature: Feature, values: pl.Series) -> "Codebook":
        return cls(feature, values, values)

    def encode(self, column: pl.Series, extent: Extent, first: int, dtype: Dtype) -> pl.Expr:
        """The codes of a frame's column, counted from `first`."""
        column = column.fill_nan(None) if extent.has_nans else column
        values, highs = pl.lit(column), self.highs
        if highs.dtype == pl.String:
            below = (values if self.feature.kind == "ordinal" else values.cast(pl.Enum(highs))).to_physical()
        elif highs.dtype == pl.Boolean:
            below = values.cast(pl.UInt8) * (len(highs) - 1)
        elif self.is_range:
            below = unchecked(values, pl.Int64) - unchecked(pl.lit(highs[:1]), pl.Int64)
        elif self.table:
            below = pl.lit(self.table.search_sorted(column))
        else:
            edges = highs if self.edges is None else self.edges
            below = pl.lit(edges).search_sorted(values.cast(edges.dtype))
        code = unchecked(below, dtype) + (first + 1)
        return pl.when(values.is_not_null()).then(code).otherwise(first) if extent.missing else code

    @property
    def is_range(self) -> bool:
        """Whether each whole number from the lowest to the highest has its own bin."""
        return (
            self.edges is None
            and self.highs.dtype.is_integer()
            and self.highs[-1] - self.highs[0] == len(self.highs) - 1
        )

    @cached_property
    def values(self) -> list[Value]:
        return self.highs.to_list()

    def with_table(self, extent: Extent) -> "Codebook":
        return replace(
            self,
            table=BinTable.of(self.highs[:-1] if self.edges is None else self.edges, extent.lowest, extent.highest),
        )


def quantile_bins(feature: Feature, sample: pl.Series, bins: int) -> Codebook:
    """At most `bins` bins with about equally many rows, whose edges are the only thresholds."""
    is_last = ends_run(sample)
    lows = highs = values = sample.filter(is_last)
    if len(values) > bins:
        so_far = positions(is_last).cast(pl.Int64) + 1
        rows = so_far - moved_down(so_far)
        for _ in range(3):  # a very common value fills one bin, and leaves the others to the remaining values
            if (rows > (most := -(-so_far[-1] // bins))).any():
                rows = rows.clip(upper_bound=most)
                so_far = rows.cum_sum()
        # Integer positions, in half rows, of each value's middle and of the end.
        middles, end = so_far * 2 - rows, so_far[-1] * 2
        marks = pl.Series([end * step // bins for step in range(1, bins)])
        cuts = sorted(
            {min(max(cut, 1), len(values) - 1) for cut in middles.search_sorted(marks, side="right").to_list()}
        )
        lows, highs = values[integers([0, *cuts])], values[integers([*(cut - 1 for cut in cuts), len(values) - 1])]
    # Each edge is the threshold to the next bin, so rows are scored as they were counted.
    if values.dtype.is_float():
        edges = pl.Series(midpoints(highs[:-1], lows[1:], feature.dtype), dtype=pl.Float64)
        if values.dtype == pl.Float32:  # rounded down, they sort such values alike and are quicker to compare with
            nearest = edges.cast(pl.Float32)
            edges = from_order_key(order_keys(nearest) - (nearest > edges).cast(pl.Int32), values.dtype)
    else:
        neighbours = zip(highs.to_physical()[:-1], lows.to_physical()[1:], strict=True)
        edges = from_order_key(
            pl.Series([(a + b) // 2 for a, b in neighbours], dtype=values.to_physical().dtype), values.dtype
        )
    return Codebook(feature, lows, highs, edges)


def openable_bins(feature: Feature, sample: pl.Series, bins: int) -> Codebook:
    """Bins with about equally many rows, which only speed up an exact search. The sample ends in the true extremes.

    A common value gets a bin to itself, which never needs opening.
    """
    marks = _evenly(sample, bins)
    common = marks.filter(~ends_run(marks))
    if len(common):
        common = common.unique()
        marks = pl.concat([_evenly(sample.filter(~sample.is_in(common.implode())), bins - 2 * len(common)), common])
    lowest, highest, *keys = order_keys(pl.concat([sample.slice(0, 1), sample.slice(-1), marks])).to_list()
    keys += [key - 1 for key in keys[len(keys) - len(common) :]]
    ends = [*sorted({key for key in keys if lowest <= key < highest}), highest]
    last_keys = pl.Series(ends, dtype=narrowest(lowest, highest))
    first_keys = pl.Series([lowest, *(end + 1 for end in ends[:-1])], dtype=last_keys.dtype)
    highs = from_order_key(last_keys, sample.dtype)
    return Codebook(feature, sample.slice(0, 1), highs, highs.slice(0, len(ends) - 1), first_keys, last_keys)


def midpoints(lows: pl.Series, highs: pl.Series, dtype: pl.DataType) -> list[Number]:
    return [midpoint(low, high, dtype) for low, high in zip(lows.to_list(), highs.to_list(), strict=True)]


def _evenly(values: pl.Series, parts: int) -> pl.Series:
    return values[quotient((indices(max(parts - 1, 0)) + 1) * len(values), max(parts, 1))] if len(values) else values
