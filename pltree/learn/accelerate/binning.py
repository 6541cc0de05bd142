"""Find each value's bin through a table of its leading bits, in half the time of a binary search."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import polars as pl

from pltree.learn.queries import Dtype, run, unchecked

WORTH_A_TABLE = 200_000  # rows
_CELLS = 2**17
_MOST_STEPS = 3


@dataclass(frozen=True)
class BinTable:
    """The leading bits of a value's distance from the middle edge put it in a cell of the number line.

    The table has the number of edges in lower cells. Each edge that may share the cell then costs one comparison.
    """

    middle: float
    edges_below: pl.Series  # for each cell
    edges: pl.Series  # and one above all values
    steps: int  # 0 for whole numbers in a short range, which count their cells from the `middle` up

    @classmethod
    def of(cls, edges: pl.Series, lowest: Any, highest: Any) -> "BinTable | None":
        """For values in this range. None where a table would not help."""
        if not 0 < len(edges) < 2**16 or not (edges.dtype.is_float() or edges.dtype.is_integer()):
            return None
        if edges.dtype.is_integer() and highest - lowest < _CELLS and -(2**62) < lowest < 2**62:
            return cls(
                lowest, edges.cast(pl.Int64).search_sorted(pl.int_range(lowest, highest + 1, eager=True)), edges, 0
            )
        middle = edges[len(edges) // 2] + 0.0
        if not math.isfinite(middle):
            return None
        cells = _cells(edges.set(edges == 0, 0), middle).cast(pl.Int32)  # never -0.0
        steps = max(cells.unique_counts())
        if steps > _MOST_STEPS:
            return None
        # Negative floats come second, and count away from zero.
        half, top = _CELLS // 2, math.inf if edges.dtype.is_float() else edges.upper_bound().item()
        below = cells.zip_with(cells < half, half - 1 - cells).search_sorted(_positions()).cast(pl.UInt16)
        return cls(middle, below, pl.concat([edges, pl.Series([top], dtype=edges.dtype)], rechunk=True), steps)

    def search_sorted(self, values: pl.Series) -> pl.Series:
        """As `edges.search_sorted(values)`, for the values that are not missing."""
        if not self.steps:
            return self.edges_below[(values.cast(pl.Int64) - self.middle).cast(pl.UInt32, wrap_numerical=True)]
        values = (values.fill_null(0) if values.has_nulls() else values).cast(self.edges.dtype)
        below = self.edges_below[_cells(values, self.middle)].cast(pl.UInt32)
        for _ in range(self.steps):
            below = below + (values > self.edges[below]).cast(pl.UInt32)
        return below


def _cells(values: pl.Series, middle: float) -> pl.Series:
    floats: Dtype = pl.Float32 if values.dtype == pl.Float32 else pl.Float64
    distance = unchecked(unchecked(pl.first(), floats) - pl.lit(middle, floats), pl.Float32)
    return run(values.to_frame().lazy().select(distance.reinterpret(dtype=pl.UInt32) // (2**32 // _CELLS))).to_series()


@cache
def _positions() -> pl.Series:
    """Of each cell on the number line."""
    return pl.concat(
        [pl.int_range(0, sign * _CELLS // 2, sign, dtype=pl.Int32, eager=True) - int(sign < 0) for sign in (1, -1)],
        rechunk=True,
    )
