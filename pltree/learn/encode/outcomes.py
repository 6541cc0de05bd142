"""What each row adds to the counts.

Everything is an integer, so that sums do not depend on their order, and thus not on files, threads or workers.
Weights and targets are fixed-point numbers: Int64 where that keeps nine digits of the small ones, and else Int128.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial

import polars as pl

from pltree.learn.encode.census import mass
from pltree.learn.encode.outliers import Fences, drawn_in
from pltree.learn.encode.table import Table
from pltree.learn.queries import Dtype, loaded, run, unchecked
from pltree.learn.store.rows import Rows, Shard

_DIGITS_KEPT = 2.0**30


@dataclass(frozen=True)
class Outcomes:
    """Two classes are treated as a regression on 0 and 1. Only with more do the counts have a `label`."""

    classes: pl.Series  # empty for regression
    amount: pl.Expr  # what a regression predicts
    mass: pl.Expr | None  # what a row weighs, before its class's weight
    class_weights: tuple[float, ...] = ()
    dtype: Dtype = pl.Int64
    weight_unit: float = 1.0  # what the integer 1 stands for
    centre: float = 0.0  # is taken off every amount,
    zoom: float = 1.0  # which is then multiplied by this
    square_unit: float = 0.0  # 0 if no squares are kept

    @cached_property
    def is_weighted(self) -> bool:
        return self.mass is not None or bool(self.class_weights)

    @cached_property
    def counts_only_rows(self) -> bool:
        """As for unweighted classes, where nothing else need be added up."""
        return len(self.classes) > 0 and not self.is_weighted

    @cached_property
    def labels(self) -> int:
        """How many cells a bin has in the count matrix."""
        return len(self.classes) if len(self.classes) > 2 else 1

    @cached_property
    def weight(self) -> str:
        """The column of the counts that holds their weight."""
        return "weight" if self.is_weighted else "rows"

    @cached_property
    def summands(self) -> list[str]:
        """What the counts add up, besides the number of `rows`."""
        return ["weight"] * self.is_weighted + ["sum"] * (self.labels == 1) + ["squares"] * bool(self.square_unit)

    def columns(self, table: pl.LazyFrame) -> pl.LazyFrame:
        """The `summands` of each row, and its `label` among many classes or its `amount` in a regression."""
        return self.with_columns(table).select(
            *self.summands, *["label"] * (self.labels > 1), *["amount"] * self.classes.is_empty()
        )

    def with_columns(self, table: pl.LazyFrame) -> pl.LazyFrame:
        is_regression = not len(self.classes)
        rows = table.with_columns(amount=self.amount) if is_regression else table.with_columns(label=self.label())
        weight, total = pl.col("weight"), pl.col("sum")
        if self.is_weighted:
            factor = pl.lit(pl.Series(self.class_weights)).gather("label") if self.class_weights else 1.0
            scaled = (pl.lit(1.0) if self.mass is None else self.mass) * (factor * (1 / self.weight_unit))
            rows = rows.with_columns(weight=self._fixed(scaled.clip(lower_bound=1.0)))
        if not is_regression:
            return rows.with_columns(sum=weight * pl.col("label") if self.is_weighted else pl.col("label"))
        offset = (pl.col("amount") - self.centre) * self.zoom
        rows = rows.with_columns(sum=self._fixed(offset * weight if self.is_weighted else offset))
        if self.square_unit:  # rounded up, as they serve only for an upper bound
            squares = total.cast(pl.Float64).pow(2) * (1 / self.square_unit)
            rows = rows.with_columns(squares=self._fixed(squares / weight if self.is_weighted else squares) + 1)
        return rows

    def label(self) -> pl.Expr:
        target, classes = pl.col("target"), self.classes
        if classes.dtype == pl.Boolean:
            return target.cast(pl.UInt32) * (len(classes) - 1)
        if classes.dtype == pl.String:
            return target.cast(pl.Enum(classes)).to_physical().cast(pl.UInt32)
        return pl.lit(classes.to_physical()).search_sorted(target.to_physical())

    def _fixed(self, number: pl.Expr) -> pl.Expr:
        return unchecked(number, self.dtype)


def fixed_point_outcomes(
    table: Table,
    class_weights: tuple[float, ...] = (),
    fences: Fences | None = None,
    *,
    is_poisson: bool = False,
    with_squares: bool = False,
) -> Outcomes:
    """Choose the finest units in which no sum can overflow. Amounts beyond the `fences` count as on them."""
    census, amounts, masses = table.census, drawn_in(table.roles, fences, is_poisson), mass(table.roles)
    outcomes, is_regression = Outcomes(census.classes, amounts, masses, class_weights), census.task == "regression"
    if not (is_regression or outcomes.is_weighted):
        return outcomes
    low, high = fences if fences and not is_poisson else (census.lowest, census.highest)
    centre = 0.0 if is_poisson else min(max(0.0, low), high)  # the nearest to zero, so that no digit is lost
    reach, heaviest = power_of_two(max(high - centre, centre - low)), power_of_two(census.heaviest)
    share = pl.lit(1.0) if masses is None else masses * (1 / heaviest)
    offset = ((amounts - centre) * (1 / reach)).abs()
    terms = [share, *([share * offset, share * offset * offset] if is_regression else [])]
    shares, *moments = exact_sums(table.rows, terms)

    whole = (
        shares * heaviest * max(class_weights, default=1.0)
        if masses is not None
        else census.rows * max(class_weights, default=1.0)
    )
    spans = [whole / (census.lightest * min(class_weights, default=1.0))]
    if is_regression:
        usual = _usual_step(run(table.survey.sample.lazy().select(amounts)).to_series())
        spans.append(census.rows * moments[0] / shares * reach / usual)
    dtype, room = (pl.Int64, 2.0**61) if max(spans) * _DIGITS_KEPT < 2.0**61 else (pl.Int128, 2.0**120)
    weight_unit = power_of_two(whole) / room if outcomes.is_weighted else 1.0
    outcomes = replace(outcomes, dtype=dtype, weight_unit=weight_unit)
    if not is_regression:
        return outcomes
    weight = whole / weight_unit
    zoom = room / power_of_two(weight * max(moments[0] / shares, 2.0**-70)) / reach
    squares = weight * max(moments[1] / shares, 2.0**-70) * (zoom * reach) ** 2
    return replace(outcomes, centre=centre, zoom=zoom, square_unit=power_of_two(squares) / room * with_squares)


def exact_sums(rows: Rows, terms: list[pl.Expr]) -> list[float]:
    """Sums over all rows of terms from 0 to 1, which do not depend on the order of the rows."""
    return [sum(parts) / 2**90 for parts in zip(*rows.ask(partial(_sum_shard, terms=terms)), strict=True)]


def power_of_two(size: float) -> float:
    """The next one up. Dividing by it loses no digit."""
    return math.ldexp(1.0, min(max(math.frexp(size)[1], -880), 1023))


def _sum_shard(shard: Shard, terms: list[pl.Expr]) -> tuple[int, ...]:
    names = {"target", *(name for term in terms for name in term.meta.root_names())}
    table = loaded(shard.table.select(names)).lazy()
    scaled = table.with_columns((term * 2.0**90).alias(f"term{at}") for at, term in enumerate(terms))
    return run(scaled.select(unchecked(pl.col(f"term{at}"), pl.Int128).sum() for at in range(len(terms)))).row(0)


def _usual_step(sample: pl.Series) -> float:
    """How far a quarter of the amounts that differ from the median lie from it."""
    steps = (sample - sample.quantile(0.5, "lower")).abs()
    return float(steps.filter(steps > 0).quantile(0.25, "lower") or math.inf)
