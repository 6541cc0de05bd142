"""What is added up for each cell of a count matrix.

Everything is an integer, so that sums do not depend on their order, and thus not on files, threads or workers.
Weights and targets are scaled by a power of two to at most 1, and held as Int128 multiples of 2^-86.

Shards deal in *tallies*: a sorted `key` whose last digit is the class, `rows`, and the `summands`.
The search deals in *matrices*, which have a column for each class.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from pltree.learn.encode.survey import Census
from pltree.learn.queries import run

UNIT = 2.0**86  # leaves 40 bits for the number of rows


@dataclass(frozen=True)
class Statistics:
    classes: int  # 0 for regression
    weighted: bool
    weight_scale: float
    centre: float
    target_scale: float
    class_weights: tuple[float, ...] = ()

    @classmethod
    def of(cls, census: Census, weighted: bool) -> "Statistics":
        # The point of the target's range nearest to zero: subtracting it never costs a digit.
        centre = min(max(0.0, census.lowest), census.highest)
        reach = max(census.highest - centre, centre - census.lowest)
        weight_scale = power_of_two_above(census.heaviest) if weighted else 1.0
        return cls(len(census.classes), weighted, weight_scale, centre, power_of_two_above(reach))

    @property
    def labels(self) -> int:
        """The base of a key's last digit."""
        return max(self.classes, 1)

    @cached_property
    def summands(self) -> list[str]:
        return ["weight"] * self.weighted + ["sum"] * (not self.classes)

    @cached_property
    def names(self) -> list[str]:
        """A matrix's columns."""
        if not self.classes:
            return ["rows", *self.summands]
        return ["rows"] * self.weighted + [f"class{label}" for label in range(self.classes)]

    def row_summands(self) -> dict[str, pl.Expr]:
        """The `summands` of a row with a `target` and a `weight`."""
        weight = pl.col("weight") * (1 / self.weight_scale) if self.weighted else pl.lit(1.0)
        summands = {"weight": fixed_point(weight).clip(lower_bound=1)} if self.weighted else {}
        if not self.classes:
            offset = (pl.col("target").cast(pl.Float64) - self.centre) * (1 / self.target_scale)
            summands["sum"] = fixed_point(offset * weight)
        return summands

    def widen(self, tally: pl.DataFrame) -> pl.DataFrame:
        """A tally as a matrix, whose `key` has lost its last digit."""
        if not self.classes:
            return tally
        amount, label = tally["weight" if self.weighted else "rows"], tally["key"] % self.classes
        by_class = {f"class{index}": amount * (label == index) for index in range(self.classes)}
        rows = {"rows": tally["rows"]} if self.weighted else {}
        return add_runs(pl.DataFrame({"key": tally["key"] // self.classes, **rows, **by_class}))

    def rows(self, side: str = "") -> pl.Expr:
        """The number of rows, from the matrix columns whose names start with `side`."""
        return pl.col(f"{side}rows") if "rows" in self.names else total([pl.col(side + name) for name in self.names])

    def means(self, side: str = "") -> list[pl.Expr]:
        """The columns that `with_means` adds: each class's share, or the mean of the centred target."""
        return [pl.col(f"{side}mean{label}") for label in range(self.labels)]

    def with_means(self, matrix: pl.LazyFrame, *sides: str) -> pl.LazyFrame:
        """Add the `means`, and the `mass` that they are shares of: weight times class weight, on our own scale."""
        unit = 1 / UNIT if self.weighted else 1.0
        sums, masses = {}, {}
        means: dict[str, pl.Expr] = {}
        for side in sides:
            if self.classes:
                for label, mean in enumerate(self.means(side)):
                    factor = unit * (self.class_weights[label] if self.class_weights else 1.0)
                    sums[mean.meta.output_name()] = _scaled(f"{side}class{label}", factor)
                masses[f"{side}mass"] = total(self.means(side))
            else:
                sums[f"{side}mean0"] = _scaled(f"{side}sum", self.target_scale / UNIT)
                masses[f"{side}mass"] = _scaled(side + ("weight" if self.weighted else "rows"), unit)
            means |= {f"{side}mean{i}": mean / pl.col(f"{side}mass") for i, mean in enumerate(self.means(side))}
        return matrix.with_columns(**sums).with_columns(**masses).with_columns(**means)


def add_runs(table: pl.DataFrame) -> pl.DataFrame:
    """Add up the rows with equal `key` in a sorted table.

    A running sum may wrap around, but the difference of two is still exact.
    """
    is_end = table["key"].ne_missing(table["key"].shift(-1))
    if is_end.all():
        return table
    amounts = pl.exclude("key")
    ends = table.lazy().with_columns(amounts.cum_sum()).filter(is_end)
    return run(ends.with_columns(amounts - amounts.shift(fill_value=0)))


def total(terms: Sequence[pl.Expr]) -> pl.Expr:
    """A sum in a fixed order, which `sum_horizontal` does not promise for floats."""
    half = len(terms) // 2
    return total(terms[:half]) + total(terms[half:]) if half else terms[0]


def fixed_point(fraction: pl.Expr) -> pl.Expr:
    return (fraction * UNIT).cast(pl.Int128)


def power_of_two_above(size: float) -> float:
    return math.ldexp(1.0, min(max(math.frexp(size)[1], -900), 1023))


def _scaled(name: str, factor: float) -> pl.Expr:
    return pl.col(name).cast(pl.Float64) if factor == 1 else pl.col(name).cast(pl.Float64) * factor
