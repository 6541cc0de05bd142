"""A feature's values as small integer codes: 0 for missing, then 1, 2... in rising order."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from pltree.columns import present
from pltree.learn.queries import look_up
from pltree.tree.model import Feature
from pltree.tree.values import Number, midpoint, to_values

MISSING = 0
_TAIL_HALVINGS = 8
_CELLS = 2**17
_MAGNITUDE_BITS = 2**63 - 1


@dataclass(frozen=True)
class Codebook:
    """Code c stands for the values from lows[c - 1] to highs[c - 1], which differ only in a bin."""

    feature: Feature
    lows: pl.Series
    highs: pl.Series
    binned: bool = False

    @property
    def size(self) -> int:
        return len(self.highs) + 1

    def encode(self, values: pl.Expr, rows: int) -> pl.Expr:
        dtype = self.feature.dtype
        if dtype == pl.String:
            values = values.cast(pl.Enum(self.highs))
        if dtype in (pl.String, pl.Enum):
            return (values.to_physical().cast(pl.UInt32) + 1).fill_null(MISSING)
        if dtype == pl.Boolean:
            code = values.cast(pl.UInt32) + (self.highs.len() == 2 or not self.highs[0])
        else:
            edges = self._edges if self.binned else self.highs.to_physical()
            code = _edges_below(edges, values.to_physical(), rows) + 1
        if not self.feature.missing_share:
            return code
        return pl.when(present(values, dtype).is_not_null()).then(code).otherwise(MISSING)

    def thresholds(self, below: pl.Series, above: pl.Series) -> list[Number]:
        """The cut between each pair of codes."""
        highs = self.highs.gather(below - 1)
        cuts = midpoints(highs, self.lows.gather(above - 1))
        # Towards infinity the midpoint falls back to the lower value, which may lie inside the lower bin.
        return list(map(max, cuts, midpoints(highs, self.lows.gather(below)))) if self.binned else cuts

    @cached_property
    def _edges(self) -> pl.Series:
        """Each bin's upper end. It is the threshold to the next bin, so rows are scored as they were counted."""
        highs, lows = self.highs.to_physical()[:-1], self.lows.to_physical()[1:]
        if highs.dtype.is_float():
            return pl.Series(midpoints(highs, lows), dtype=pl.Float64)
        return pl.Series([(high + low) // 2 for high, low in zip(highs, lows, strict=True)], dtype=highs.dtype)


def _edges_below(edges: pl.Series, values: pl.Expr, rows: int) -> pl.Expr:
    """How many edges lie below each value.

    The leading bits of a Float32 put it in a cell of the number line. If no two edges share a cell, a table
    and one comparison give the answer, in half the time of a binary search.
    """

    def cell(numbers: pl.Expr) -> pl.Expr:
        return numbers.cast(pl.Float32).reinterpret(dtype=pl.UInt32) // (2**32 // _CELLS)

    def position(cells: pl.Expr) -> pl.Expr:  # negative floats come second, and count away from zero
        return pl.when(cells < _CELLS // 2).then(cells).otherwise(_CELLS // 2 - 1 - cells.cast(pl.Int64))

    if rows > 4 * _CELLS and 0 < len(edges) < 2**8:
        positions = pl.select(position(cell(pl.lit(edges.set(edges == 0, 0))))).to_series()  # never -0.0
        if positions.n_unique() == len(edges):
            every = position(pl.int_range(_CELLS))
            earlier = pl.select(pl.lit(positions).search_sorted(every).clip(0, len(edges) - 1)).to_series()
            below = look_up(earlier.cast(pl.UInt8), cell(values))
            return below.cast(pl.UInt16) + (values.cast(edges.dtype) > look_up(edges[earlier], cell(values)))
    return pl.lit(edges).search_sorted(values.cast(edges.dtype))


def midpoints(lows: pl.Series, highs: pl.Series) -> list[Number]:
    dtype = lows.dtype
    return [midpoint(low, high, dtype) for low, high in zip(to_values(lows), to_values(highs), strict=True)]  # type: ignore[arg-type]


def quantile_bins(feature: Feature, sample: pl.Series, bins: int, *, fine_tails: bool = False) -> Codebook:
    """At most `bins` bins with about equally many rows. Few enough values each get their own.

    With `fine_tails`, the outermost bins are halved again and again, because rare rules tend to live there.
    """
    runs = (sample.drop_nans() if sample.dtype.is_float() else sample).drop_nulls().sort().rle().struct.unnest()
    values, rows = runs["value"], runs["len"].cast(pl.Int64)
    if len(values) <= bins:
        return Codebook(feature, values, values, binned=True)
    halvings = _TAIL_HALVINGS if fine_tails else 0
    even = bins - 2 * halvings
    for _ in range(3):  # a very common value fills one bin, and leaves the others to the remaining values
        rows = rows.clip(upper_bound=-(-int(rows.sum()) // even))
    # Integer positions, in half rows, of each value's middle and of the end.
    middles, end = rows.cum_sum() * 2 - rows, int(rows.sum()) * 2
    tails = [end // even // 2**step for step in range(1, halvings + 1)]
    marks = [end * step // even for step in range(1, even)] + tails + [end - tail for tail in tails]
    cuts = middles.search_sorted(pl.Series(marks), side="right").clip(1, len(values) - 1).unique().sort().to_list()
    return Codebook(feature, values.gather([0, *cuts]), values.gather([*(cut - 1 for cut in cuts), -1]), binned=True)


def order_key(values: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """An Int128 that sorts as the values do, so that features of different dtypes can share a column."""
    if not dtype.is_float():
        return values.to_physical().cast(pl.Int128)
    bits = values.cast(pl.Float64).reinterpret(dtype=pl.Int64)
    return pl.when(bits < 0).then(-(bits & _MAGNITUDE_BITS)).otherwise(bits).cast(pl.Int128)


def from_order_key(keys: pl.Series, dtype: pl.DataType) -> pl.Series:
    if dtype.is_float():
        return keys.abs().cast(pl.Int64).reinterpret(dtype=pl.Float64) * keys.sign().cast(pl.Float64)
    if dtype.is_decimal():
        return keys.reinterpret(dtype=dtype)
    return (keys.cast(pl.Int64) if dtype.is_temporal() else keys).cast(dtype)
