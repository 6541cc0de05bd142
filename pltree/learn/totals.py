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
from functools import cache, partial, reduce
from typing import Literal

import polars as pl

from pltree.learn.criteria import TINY, Criterion, ForAmounts, ManyClasses, criterion_for, impurity_term
from pltree.learn.encode.outcomes import Outcomes
from pltree.learn.queries import filled, run, table_of, unchecked
from pltree.learn.search.class_sums import TERM_UNIT, fixed_term
from pltree.learn.store.shards import Rows, Shard
from pltree.tree.model import Criterion as Name

Part = Literal["training", "held"]

_MASS, _MEAN = pl.col("mass"), pl.col("mean")
_SIDE_BY_SIDE = pl.concat_arr("first", "sum")
_OVER_CLASSES = [pl.col("rows").arr.sum(), pl.col("counts").arr.sum().alias("weight")]


def node_totals(rows: Rows, nodes: int, outcomes: Outcomes, name: Name, part: Part = "training") -> pl.DataFrame:
    criterion = criterion_for(name, len(outcomes.classes))
    sums = _cells(rows, nodes, outcomes, part)
    if isinstance(criterion, ForAmounts):
        return _with_loss(sums, rows, outcomes, criterion, part)
    return run(reduce(pl.LazyFrame.with_columns_seq, _of_classes(criterion, name), _by_node(sums, outcomes.labels)))


def node_sums(rows: Rows, nodes: int, outcomes: Outcomes, part: Part) -> pl.DataFrame:
    """Only `rows`, `weight`, and either the `counts` of many classes or the `sum`."""
    sums = _cells(rows, nodes, outcomes, part)
    return run(_by_node(sums, outcomes.labels)) if outcomes.labels > 1 else sums


def class_counts(sums: pl.DataFrame, classes: int) -> pl.Series:
    """An Array for each node: the weight of each class, class weights included, as floats."""
    if classes > 2:
        return sums["counts"].cast(pl.Array(pl.Float64, classes))
    both = [(sums["weight"] - sums["sum"]).cast(pl.Float64).alias("first"), sums["sum"].cast(pl.Float64)]
    return (
        both[0].reshape((-1, 1))
        if classes == 1
        else run(pl.DataFrame(both).lazy().select_seq(_SIDE_BY_SIDE)).to_series()
    )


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


def _cells(rows: Rows, nodes: int, outcomes: Outcomes, part: Part) -> pl.DataFrame:
    """A row for each node and label."""
    cell, *sums = _merged(rows.ask(partial(_sum_shard, outcomes=outcomes, part=part)))
    if len(cell) < nodes * outcomes.labels or not cell.is_sorted():
        sums = [table_of(nodes * outcomes.labels, cell, column) for column in sums]
    return pl.DataFrame(sums if outcomes.is_weighted else [*sums, sums[0].alias("weight")])


def _by_node(cells: pl.DataFrame, labels: int) -> pl.LazyFrame:
    if labels == 1:
        return cells.lazy()
    counts = [cells["rows"].reshape((-1, labels)), cells["weight"].reshape((-1, labels)).alias("counts")]
    return pl.DataFrame(counts).lazy().with_columns_seq(_OVER_CLASSES)


def _sum_shard(shard: Shard, outcomes: Outcomes, part: Part) -> pl.DataFrame:
    rows: pl.DataFrame = getattr(shard, part)
    cell, aggregates = _grouping(outcomes.labels, outcomes.is_weighted, outcomes.classes.is_empty())
    return run(rows.lazy().group_by(cell).agg(aggregates))


@cache
def _grouping(labels: int, is_weighted: bool, has_amounts: bool) -> tuple[pl.Expr, list[pl.Expr]]:
    cell = pl.col("node") * labels + pl.col("label") if labels > 1 else pl.col("node").set_sorted()
    aggregates = [pl.len().cast(pl.Int64).alias("rows"), *[pl.col("weight").sum()] * is_weighted]
    if labels == 1:
        aggregates.append(pl.col("sum").sum() if is_weighted or has_amounts else pl.col("sum").sum().cast(pl.Int64))
    ends = [pl.col("amount").min().alias("lowest"), pl.col("amount").max().alias("highest")]
    return cell.alias("cell"), aggregates + ends * has_amounts


def _merged(answers: Iterable[pl.DataFrame]) -> pl.DataFrame:
    first, *others = answers
    if not others:
        return first
    ends = [pl.col("lowest").min(), pl.col("highest").max()] if "lowest" in first else []
    return run(pl.concat([first, *others]).lazy().group_by("cell").agg(pl.exclude("lowest", "highest").sum(), *ends))


@cache
def _of_classes(criterion: Criterion, name: Name) -> list[list[pl.Expr]]:
    mass = unchecked(pl.col("weight"), pl.Float64).alias("mass")
    unit = (_MASS * criterion.scale).alias("unit")
    if not isinstance(criterion, ManyClasses):
        others = unchecked(pl.col("weight") - pl.col("sum"), pl.Float64)
        shares = [(part / (_MASS + TINY)).alias(as_) for as_, part in (("mean", pl.col("sum")), ("rest", others))]
        impurity = (impurity_term(name, _MEAN) + impurity_term(name, pl.col("rest"))).abs()
        return [[mass], [*shares, unit], [impurity.alias("impurity"), (_MEAN * pl.col("rest") == 0).alias("pure")]]

    def over_classes(term: pl.Expr) -> pl.Expr:
        return pl.col("shares").arr.eval(term).arr.sum()

    share = pl.element()
    return [
        [mass],
        [
            (pl.col("counts") / (_MASS + TINY)).alias("shares"),
            unit,
            (_MASS.pow(criterion.degree) * TERM_UNIT).alias("scale"),
        ],
        [
            over_classes(fixed_term(criterion, share)).alias("sum"),
            over_classes(impurity_term(name, share)).abs().alias("impurity"),
            over_classes(share > 0).alias("classes"),
        ],
        [(pl.col("sum") * TERM_UNIT).alias("mean"), (pl.col("classes") <= 1).alias("pure")],
    ]


def _with_loss(sums: pl.DataFrame, rows: Rows, outcomes: Outcomes, criterion: ForAmounts, part: Part) -> pl.DataFrame:
    """A second pass, around each node's own mean and on its own scale, so that no digits cancel."""
    zoom, mass = outcomes.zoom, sums["weight"].cast(pl.Float64)
    lowest, highest, mean = sums["lowest"], sums["highest"], sums["sum"].cast(pl.Float64) / (mass + TINY)
    value = mean * (1 / zoom) + outcomes.centre
    value = value.zip_with(value > lowest, lowest).zip_with(value < highest, highest)
    ends = pl.DataFrame({"low": lowest * zoom, "high": highest * zoom, "mean": value * zoom})
    peak = run(ends.lazy().select_seq(_peak(criterion))).to_series()
    scales = filled(sums.height, 2.0**61, pl.Float64) / (peak * mass + TINY)
    found = _merged(
        rows.ask(partial(_loss_shard, means=ends["mean"], scales=scales, zoom=zoom, criterion=criterion, part=part))
    )
    loss = table_of(sums.height, found["cell"], found["loss"]).cast(pl.Float64) * peak * 2.0**-61
    impurity, unit = loss * ((loss > 0) & (lowest < highest)), mass
    for _ in range(criterion.degree):
        impurity, unit = impurity * (1 / zoom), unit * zoom
    columns = {
        "mass": mass,
        "mean": mean,
        "value": value,
        "impurity": impurity,
        "unit": unit,
        "pure": lowest == highest,
    }
    columns |= {"lowest": ends["low"], "highest": ends["high"]}
    return pl.DataFrame(
        [sums["rows"], sums["weight"], sums["sum"], *(column.alias(name) for name, column in columns.items())]
    )


@cache
def _peak(criterion: ForAmounts) -> pl.Expr:
    """The largest loss of a row."""
    return pl.max_horizontal(criterion.row_loss(pl.col(end), _MEAN) for end in ("low", "high")) + TINY


def _loss_shard(
    shard: Shard, means: pl.Series, scales: pl.Series, zoom: float, criterion: ForAmounts, part: Part
) -> pl.DataFrame:
    rows: pl.DataFrame = getattr(shard, part)
    node = rows["node"].set_sorted().alias("cell")
    scale = scales[node] * rows["weight"].cast(pl.Float64) if "weight" in rows else scales[node]
    columns = pl.DataFrame([node, rows["amount"] * zoom, means[node].alias("mean"), scale.alias("scale")])
    return run(columns.lazy().with_columns_seq(_fixed_loss(criterion)).group_by("cell").agg(pl.col("loss").sum()))


@cache
def _fixed_loss(criterion: ForAmounts) -> pl.Expr:
    return unchecked(criterion.row_loss(pl.col("amount"), _MEAN) * pl.col("scale"), pl.Int64).alias("loss")
