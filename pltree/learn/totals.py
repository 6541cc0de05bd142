"""What the rows of each node add up to.

The frames called `totals` have a row for each node:

    rows, weight, sum     as in the counts; `weight` is `rows` if rows do not differ
    mass                  the weight as a float
    mean                  the sum over the weight; for many classes, the sum of their `ManyClasses.term`
    counts, classes       for classes: each one's weight, and how many have any
    scale                 for many classes: what a unit of their fixed-point terms stands for
    value                 for a regression: the mean, as users see it
    lowest, highest       and the range of the amounts, times the `zoom`
    impurity              as users see it
    unit                  the gain in a scan that users would see as 1
    pure
"""

from collections.abc import Iterable
from functools import cache, partial
from typing import Literal

import polars as pl

from pltree.learn.accelerate.histograms import histogram, sparse
from pltree.learn.criteria import TINY, Criterion, ForAmounts, ManyClasses, criterion_for, impurity_term
from pltree.learn.encode.outcomes import Outcomes
from pltree.learn.queries import by_rising, filled, frame_of, run, table_of, unchecked
from pltree.learn.search.class_sums import TERM_UNIT, fixed_term
from pltree.learn.store.rows import Rows, Shard
from pltree.tree.model import Criterion as Name

Part = Literal["training", "held"]

_MEAN, _SUMMED_LOSS = pl.col("mean"), pl.col("loss").sum()
_SIDE_BY_SIDE = [pl.concat_arr("first", "second"), pl.col("second")]
_OVER_CLASSES = [pl.col("rows").arr.sum(), pl.col("counts").arr.sum().alias("weight"), pl.col("counts")]


def node_totals(rows: Rows, nodes: int, outcomes: Outcomes, name: Name, part: Part = "training") -> pl.DataFrame:
    criterion = criterion_for(name, len(outcomes.classes))
    sums = node_sums(rows, nodes, outcomes, part)
    if isinstance(criterion, ForAmounts):
        return _with_loss(sums, rows, outcomes, criterion, part)
    if isinstance(criterion, ManyClasses):
        return _of_many_classes(sums, criterion, name, outcomes.labels)
    return _of_two_classes(sums, criterion, name)


def node_sums(rows: Rows, nodes: int, outcomes: Outcomes, part: Part) -> pl.DataFrame:
    """`rows`, `weight`, and either the `counts` of many classes or the `sum`. For amounts, also their range."""
    labels = outcomes.labels
    cell, *columns = _merged(rows.ask(partial(_sum_shard, nodes=nodes, outcomes=outcomes, part=part)))
    if len(cell) < nodes * labels or not cell.is_sorted():
        columns = [table_of(nodes * labels, cell, column) for column in columns]
    sums = frame_of(*columns) if outcomes.is_weighted else frame_of(*columns, weight=columns[0])
    if labels == 1:
        return sums
    by_node = frame_of(rows=sums["rows"].reshape((-1, labels)), counts=sums["weight"].reshape((-1, labels)))
    return run(by_node.lazy().select_seq(_OVER_CLASSES))


def class_counts(sums: pl.DataFrame, classes: int) -> pl.Series:
    """An Array for each node: the weight of each class, class weights included, as floats."""
    if classes > 2:
        return sums["counts"].reshape((-1,)).cast(pl.Float64).reshape((-1, classes))
    first, second = _both_classes(sums)
    if classes == 1:
        return first.reshape((-1, 1))
    return run(frame_of(first=first, second=second).lazy().select_seq(_SIDE_BY_SIDE)).to_series()


def true_figures(totals: pl.DataFrame, outcomes: Outcomes) -> tuple[pl.Series, pl.Series]:
    """Each node's weight, and an Array of its class shares or its mean: in users' units, without class weights."""
    classes = len(outcomes.classes)
    if not classes:
        return totals["mass"] * outcomes.weight_unit, totals["value"].reshape((-1, 1))
    counts = class_counts(totals, classes) * outcomes.weight_unit
    if outcomes.class_weights:
        counts = counts / pl.Series([outcomes.class_weights], dtype=counts.dtype)
        if outcomes.mass is None:
            counts = counts.reshape((-1,)).round().reshape((-1, classes))
    weights = counts.arr.sum()
    return weights, counts / weights


def _sum_shard(shard: Shard, nodes: int, outcomes: Outcomes, part: Part) -> pl.DataFrame:
    rows: pl.DataFrame = getattr(shard, part)
    labels, sums = outcomes.labels, _sums(outcomes.labels, outcomes.is_weighted, outcomes.classes.is_empty())
    if labels == 1:
        return run(by_rising(rows.hstack([rows["node"].alias("cell")]), "cell").agg(sums))
    cell = (rows["node"] * labels + rows["label"]).alias("cell")
    if outcomes.is_weighted:
        return run(rows.hstack([cell]).lazy().group_by("cell").agg(sums))
    return sparse(histogram(cell, None, nodes * labels).get_columns())


@cache
def _sums(labels: int, is_weighted: bool, has_amounts: bool) -> list[pl.Expr]:
    aggregates = [pl.len().cast(pl.Int64).alias("rows"), *[pl.col("weight").sum()] * is_weighted]
    if labels == 1:
        aggregates.append(pl.col("sum").sum() if is_weighted or has_amounts else pl.col("sum").sum().cast(pl.Int64))
    ends = [pl.col("amount").min().alias("lowest"), pl.col("amount").max().alias("highest")]
    return aggregates + ends * has_amounts


def _merged(answers: Iterable[pl.DataFrame]) -> pl.DataFrame:
    first, *others = answers
    if not others:
        return first
    ends = [pl.col("lowest").min(), pl.col("highest").max()] if "lowest" in first else []
    return run(pl.concat([first, *others]).lazy().group_by("cell").agg(pl.exclude("lowest", "highest").sum(), *ends))


def _of_two_classes(sums: pl.DataFrame, criterion: Criterion, name: Name) -> pl.DataFrame:
    mass, (first, second) = sums["weight"].cast(pl.Float64), _both_classes(sums)
    shares = frame_of(mean=second / (mass + TINY), rest=first / (mass + TINY))
    mean, impurity = run(shares.lazy().select_seq(_two_class_impurity(name)))
    return frame_of(
        *sums, mass=mass, mean=mean, impurity=impurity, unit=mass * criterion.scale, pure=first * second == 0
    )


@cache
def _two_class_impurity(name: Name) -> list[pl.Expr]:
    return [_MEAN, (impurity_term(name, _MEAN) + impurity_term(name, pl.col("rest"))).abs().alias("impurity")]


def _of_many_classes(sums: pl.DataFrame, criterion: ManyClasses, name: Name, labels: int) -> pl.DataFrame:
    mass = sums["weight"].cast(pl.Float64)
    shares = (class_counts(sums, labels) / (mass + TINY)).reshape((-1,))
    total, impurity, classes = run(shares.to_frame().lazy().select_seq(_over_classes(criterion, name, labels)))
    return frame_of(
        *sums,
        mass=mass,
        sum=total,
        mean=total.cast(pl.Float64) * TERM_UNIT,
        classes=classes,
        scale=(mass * mass if criterion.degree == 2 else mass) * TERM_UNIT,
        impurity=impurity,
        unit=mass * criterion.scale,
        pure=classes <= 1,
    )


@cache
def _over_classes(criterion: ManyClasses, name: Name, labels: int) -> list[pl.Expr]:
    share = pl.first()
    terms = {"sum": fixed_term(criterion, share), "impurity": impurity_term(name, share).abs(), "classes": share > 0}
    return [term.reshape((-1, labels)).arr.sum().alias(column) for column, term in terms.items()]


def _both_classes(sums: pl.DataFrame) -> list[pl.Series]:
    return [(sums["weight"] - sums["sum"]).cast(pl.Float64), sums["sum"].cast(pl.Float64)]


def _with_loss(sums: pl.DataFrame, rows: Rows, outcomes: Outcomes, criterion: ForAmounts, part: Part) -> pl.DataFrame:
    """A second pass, around each node's own mean and on its own scale, so that no digits cancel."""
    zoom, mass = outcomes.zoom, sums["weight"].cast(pl.Float64)
    lowest, highest, mean = sums["lowest"], sums["highest"], sums["sum"].cast(pl.Float64) / (mass + TINY)
    value = mean * (1 / zoom) + outcomes.centre
    value = value.zip_with(value > lowest, lowest).zip_with(value < highest, highest)
    ends = frame_of(low=lowest * zoom, high=highest * zoom, mean=value * zoom)
    at_low, at_high = run(ends.lazy().select_seq(_end_losses(criterion)))
    peak = at_low.zip_with(at_low > at_high, at_high) + TINY  # the largest loss of a row
    scales = filled(sums.height, 2.0**61, pl.Float64) / (peak * mass + TINY)
    found = _merged(
        rows.ask(partial(_loss_shard, means=ends["mean"], scales=scales, zoom=zoom, criterion=criterion, part=part))
    )
    loss = table_of(sums.height, found["cell"], found["loss"]).cast(pl.Float64) * peak * 2.0**-61
    impurity, unit = loss * ((loss > 0) & (lowest < highest)), mass
    for _ in range(criterion.degree):
        impurity, unit = impurity * (1 / zoom), unit * zoom
    return frame_of(
        sums["rows"],
        sums["weight"],
        sums["sum"],
        mass=mass,
        mean=mean,
        value=value,
        lowest=ends["low"],
        highest=ends["high"],
        impurity=impurity,
        unit=unit,
        pure=lowest == highest,
    )


@cache
def _end_losses(criterion: ForAmounts) -> list[pl.Expr]:
    return [criterion.row_loss(pl.col(end), _MEAN).alias(end) for end in ("low", "high")]


def _loss_shard(
    shard: Shard, means: pl.Series, scales: pl.Series, zoom: float, criterion: ForAmounts, part: Part
) -> pl.DataFrame:
    rows: pl.DataFrame = getattr(shard, part)
    node = rows["node"].alias("cell")
    scale = scales[node] * rows["weight"].cast(pl.Float64) if "weight" in rows else scales[node]
    columns = frame_of(node, rows["amount"] * zoom, mean=means[node], scale=scale)
    return run(by_rising(run(columns.lazy().select_seq(_fixed_loss(criterion))), "cell").agg(_SUMMED_LOSS))


@cache
def _fixed_loss(criterion: ForAmounts) -> list[pl.Expr]:
    loss = criterion.row_loss(pl.col("amount"), _MEAN) * pl.col("scale")
    return [pl.col("cell"), unchecked(loss, pl.Int64).alias("loss")]
