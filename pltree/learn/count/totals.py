"""The totals of every node in one level of the trees."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from pltree.learn.count.criteria import class_impurity
from pltree.learn.encode.statistics import UNIT, Statistics, fixed_point
from pltree.learn.queries import look_up, run, spread
from pltree.learn.rows.store import Preview, Shard, Shards
from pltree.tree.model import Criterion

# A node's training rows and its held-out rows are totalled side by side.
_SLOT = pl.col("node") * 2 + pl.col("held")


@dataclass(frozen=True)
class Totals:
    """Both frames have a row for each node, with its matrix columns, `rows`, `mass`, means and `impurity`."""

    training: pl.DataFrame
    held: pl.DataFrame


def count_totals(store: Shards, nodes: int, statistics: Statistics, criterion: Criterion) -> Totals:
    table = _by_slot(store, nodes, statistics)
    if statistics.classes:
        totals = class_totals(table, statistics, criterion)
    else:
        totals = _with_variance(store, run(_with_means(table, statistics)), statistics)
    training = pl.int_range(0, 2 * nodes, 2, eager=True)
    return Totals(totals[training], totals[training + 1])


def held_class_totals(store: Shards, nodes: int, statistics: Statistics) -> pl.DataFrame:
    """Only the `mass` and means, which is all that validation asks of classes."""
    table = _by_slot(Preview(store, _only_held), nodes, statistics)
    return run(_with_means(table[pl.int_range(1, 2 * nodes, 2, eager=True)], statistics))


def _by_slot(store: Shards, nodes: int, statistics: Statistics) -> pl.DataFrame:
    sums = statistics.widen(_merged(store.ask(partial(_tally_shard, statistics=statistics)), statistics).sort("key"))
    return pl.DataFrame([spread(2 * nodes, sums["key"], column, 0) for column in sums.drop("key")])


def _only_held(shard: Shard) -> Shard:
    return replace(shard, places=run(shard.places).filter("held"))


def class_totals(counts: pl.DataFrame, statistics: Statistics, criterion: Criterion) -> pl.DataFrame:
    """Everything about a node follows from its class counts."""
    classes = pl.sum_horizontal(pl.col(f"class{label}") > 0 for label in range(statistics.classes))
    impurity = class_impurity(criterion, statistics.means()).abs()
    return run(_with_means(counts, statistics).with_columns(impurity=impurity, pure=classes <= 1, classes=classes))


def _with_means(counts: pl.DataFrame, statistics: Statistics) -> pl.LazyFrame:
    table = statistics.with_means(counts.lazy(), "")
    return table.with_columns(*(mean.fill_nan(0.0) for mean in statistics.means()), rows=statistics.rows())


def _aggregates(statistics: Statistics) -> list[pl.Expr]:
    sums = [pl.col(name).sum() for name in statistics.summands]
    return sums if statistics.classes else [*sums, pl.col("lowest").min(), pl.col("highest").max()]


def _tally_shard(shard: Shard, statistics: Statistics) -> pl.DataFrame:
    rows, height = _with_outcomes(shard)
    if statistics.classes:
        rows = rows.with_columns(key=_SLOT.cast(pl.Int64) * statistics.classes + pl.col("label"))
    else:
        rows = rows.with_columns(key=_SLOT.cast(pl.Int64), lowest="target", highest="target")
    return run(rows.group_by("key").agg(pl.len().cast(pl.Int64).alias("rows"), *_aggregates(statistics)), height)


def _merged(tallies: Iterable[pl.DataFrame], statistics: Statistics) -> pl.DataFrame:
    merged, *others = tallies
    if not others:
        return merged
    return pl.concat([merged, *others]).group_by("key").agg(pl.col("rows").sum(), *_aggregates(statistics))


def _with_variance(store: Shards, totals: pl.DataFrame, statistics: Statistics) -> pl.DataFrame:
    """A second pass, around each node's own mean and on its own scale, so that no digits cancel."""
    low, high = pl.col("lowest"), pl.col("highest")
    totals = totals.with_columns(
        value=(pl.col("mean0") + statistics.centre).clip(low, high),
        reach=pl.when(high > low).then(high - low).otherwise(1.0),
        pure=(high == low).fill_null(True),
    )
    parts = store.ask(partial(_square_shard, means=totals["value"], reaches=totals["reach"]))
    squares = pl.concat(parts).group_by("key").sum()
    variance = pl.col("squares").cast(pl.Float64) / UNIT / pl.col("mass") * (pl.col("reach") * pl.col("reach"))
    totals = totals.with_columns(squares=spread(totals.height, squares["key"], squares["squares"]))
    return totals.with_columns(impurity=variance.fill_null(0.0)).drop("squares", "reach", "lowest", "highest")


def _square_shard(shard: Shard, means: pl.Series, reaches: pl.Series) -> pl.DataFrame:
    rows, height = _with_outcomes(shard)
    step = (pl.col("target") - look_up(means, "key")) / look_up(reaches, "key")
    weight = pl.col("weight").cast(pl.Float64) / UNIT if "weight" in rows.collect_schema() else 1.0
    rows = rows.with_columns(key=_SLOT.cast(pl.Int64)).select("key", squares=fixed_point(step * step * weight))
    return run(rows.group_by("key").sum(), height)


def _with_outcomes(shard: Shard) -> tuple[pl.LazyFrame, int]:
    places = run(shard.places)
    outcomes = [look_up(outcome, "row").alias(outcome.name) for outcome in run(shard.outcomes)]
    return places.lazy().with_columns(outcomes), places.height
