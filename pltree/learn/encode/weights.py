"""Uneven row weights: how much evidence they cost, and a cap for a few rows that would outweigh all the others."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import polars as pl

from pltree.learn.encode.census import take_census
from pltree.learn.encode.outcomes import exact_sums, power_of_two
from pltree.learn.encode.table import Table
from pltree.learn.queries import loaded, run
from pltree.learn.store.rows import Shard

# More rows could be a stratum that was sampled thinly, or a rare class that was weighted up.
HEAVY_ROWS, HEAVY_SHARE = 10, 0.1  # at most, of each class
LEAST_GAIN = 2  # a cap must let the rows tell so many times as much

_WEIGHT = pl.col("weight")


class Moments(NamedTuple):
    mean: float
    design_effect: float  # Kish's: how many rows tell as much as one would if all weighed the same


def weight_moments(table: Table) -> Moments:
    rows, scale = table.census.rows, power_of_two(table.census.largest_weight)
    share = _WEIGHT * (1 / scale)
    total, squares = exact_sums(table.rows, [share, share * share])
    return Moments(total / rows * scale, max(rows * squares / total**2, 1.0))


def with_capped_weights(table: Table, are_counts: bool) -> Table | None:
    """None unless a few rows weigh so much that they would decide every split, and the size of the tree."""
    if table.roles.weight is None or are_counts or (cap := _cap(table)) >= table.census.largest_weight:
        return None
    weight = _WEIGHT.clip(upper_bound=cap)
    rows = table.rows.map(partial(Shard.with_columns, columns={"weight": weight}))
    _, anew = take_census(rows, table.roles)
    census = replace(table.census, lightest=anew.lightest, heaviest=anew.heaviest, largest_weight=cap)
    capped = replace(table, rows=rows, census=census)
    if weight_moments(table).design_effect < LEAST_GAIN * weight_moments(capped).design_effect:
        return None
    return replace(capped, survey=replace(table.survey, sample=table.survey.sample.with_columns(weight)))


def _cap(table: Table) -> float:
    """Twice the largest weight that is not among the heaviest few of its class."""
    by = pl.lit(0) if table.census.task == "regression" else pl.col("target")
    heaviest = pl.concat(table.rows.ask(partial(_heaviest, by=by)))
    heavy_rows = (pl.col("rows").sum() * HEAVY_SHARE).cast(pl.Int64).clip(upper_bound=HEAVY_ROWS)
    usual = _WEIGHT.explode(empty_as_null=False).sort(descending=True).get(heavy_rows)
    return 2 * max(run(heaviest.lazy().group_by("class").agg(usual))["weight"])  # type: ignore[no-any-return]


def _heaviest(shard: Shard, by: pl.Expr) -> pl.DataFrame:
    rows = loaded(shard.table.select(_WEIGHT, by.alias("class"))).lazy()
    return run(rows.group_by("class").agg(_WEIGHT.top_k(HEAVY_ROWS + 1), rows=pl.len().cast(pl.Int64)))
