"""The scan of one feature as a lazy query over the user's rows: the plain version of `counts` and `scan`.

It has a column for each class and a row for each value, so it needs neither bins nor runs.
"""

from dataclasses import replace
from functools import partial, reduce
from operator import add

import polars as pl

from pltree.columns import present
from pltree.learn.counts import count_matrix
from pltree.learn.criteria import NODE_MASS, ManyClasses, Twoing, impurity_term
from pltree.learn.encode.census import usable
from pltree.learn.encode.outcomes import Outcomes
from pltree.learn.prepare import Prepared
from pltree.learn.queries import filled, loaded, run
from pltree.learn.roles import feature_column
from pltree.learn.search.constraints import split_information
from pltree.learn.store.rows import Rows, Shard
from pltree.learn.totals import node_totals
from pltree.tree.classes import as_names
from pltree.tree.model import TIE, Feature

_VALUE, _LOW, _HIGH = pl.col("value"), pl.col("value"), pl.col("value").shift(-1)


def scan_table(frame: pl.LazyFrame, rows: Rows, prepared: Prepared) -> pl.LazyFrame:
    plan, (feature,) = prepared.plan, prepared.features.values()
    outcomes, classes = replace(plan.outcomes, square_unit=0.0), range(len(plan.outcomes.classes))
    table = usable(prepared.job.roles.select(frame)).lazy()
    value = present(pl.col(feature_column(0)), feature.dtype)
    if (book := prepared.codebooks.get(feature_column(0))) and plan.settings.bins and book.edges is not None:
        value = pl.when(value.is_not_null()).then(pl.lit(book.edges).search_sorted(value.cast(book.edges.dtype)))
    else:
        book = None

    weight = pl.col("weight") if outcomes.is_weighted else pl.lit(1, pl.Int64)
    by_class = {f"class{label}": weight * (pl.col("label") == label) for label in classes}
    names = [*by_class, *(["sum"] if not classes else [])]
    long = outcomes.with_columns(table).with_columns(**by_class, weight=weight, value=value)
    counts = count_matrix(long, ["value"], ["weight", *names]).sort("value", nulls_last=True)
    if feature.kind == "nominal":
        impurity = [_impurity(prepared, "").alias("impurity")] if classes else []
        return counts.select(_VALUE.cast(feature.dtype), *_shown(prepared, "", "class:"), *impurity)

    root = node_totals(rows.map(partial(_at_root, outcomes=outcomes)), 1, outcomes, plan.settings.criterion).row(
        0, named=True
    )
    sums, is_missing = ["rows", "weight", *names], _VALUE.is_null()
    low, high = (_LOW, _HIGH) if book is None else (pl.lit(book.highs).gather(_LOW), pl.lit(book.lows).gather(_HIGH))
    cuts = counts.with_columns(
        *(pl.col(name).cum_sum().alias(f"below_{name}") for name in sums),
        *(pl.col(name).filter(is_missing).sum().alias(f"missing_{name}") for name in sums),
        *(pl.col(name).sum().alias(f"all_{name}") for name in sums),
        threshold=_threshold(low, high, feature),
        node_mass=pl.lit(root["mass"]),
        node_mean=pl.lit(root["mean"]),
    )
    cuts = cuts.filter(pl.col("below_rows") < pl.col("all_rows"))

    def with_sides(scanned: pl.LazyFrame, missing_left: pl.Expr) -> pl.LazyFrame:
        left = {name: pl.col(f"below_{name}") + pl.col(f"missing_{name}") * missing_left for name in sums}
        scanned = scanned.with_columns(**{f"left_{name}": total for name, total in left.items()})
        scanned = scanned.with_columns(
            (pl.col(f"all_{name}") - pl.col(f"left_{name}")).alias(f"right_{name}") for name in sums
        )
        return scanned.with_columns(gain=_gain(prepared) / root["unit"])

    # Missing values go on their better side of each cut. The last row, with no threshold, is "missing or not".
    cuts, side = with_sides(cuts, pl.lit(False)), []
    if feature.missing_share:
        cuts = with_sides(cuts.rename({"gain": "if_right"}), pl.lit(True))
        goes_left = (pl.col("gain") >= pl.col("if_right") - TIE * root["impurity"]) | (pl.col("right_rows") == 0)
        below = (pl.col(f"below_{name}") * (pl.col("right_rows") > 0) for name in sums)
        cuts = with_sides(cuts.with_columns(*below, goes_left=goes_left), pl.col("goes_left"))
        side = [pl.when("goes_left").then(pl.lit("left")).otherwise(pl.lit("right")).alias("missing")]
    left_over = root["impurity"] - pl.col("gain")
    if classes:
        left_over = reduce(
            add, (_floats(f"{s}weight") / NODE_MASS * _impurity(prepared, s) for s in ("left_", "right_"))
        )
    shown = [*_shown(prepared, "left_", "left:"), *_shown(prepared, "right_", "right:")]
    return cuts.select(
        "threshold", *side, *shown, impurity=left_over.clip(lower_bound=0.0), gain=pl.col("gain").clip(lower_bound=0.0)
    )


def _gain(prepared: Prepared) -> pl.Expr:
    criterion, classes = prepared.plan.criterion, range(len(prepared.plan.outcomes.classes))

    def total(side: str) -> pl.Expr:
        if isinstance(criterion, Twoing):
            share = _floats(f"{side}weight") / NODE_MASS
            return reduce(
                add, ((_floats(f"{side}class{k}") - _floats(f"all_class{k}") * share).abs() / 2 for k in classes)
            )
        if isinstance(criterion, ManyClasses):
            terms = (criterion.term(_floats(f"{side}class{k}") / NODE_MASS) for k in classes)
            return reduce(add, terms) * NODE_MASS.pow(criterion.degree)
        return _floats(f"{side}sum") if not classes else _floats(f"{side}class1") if len(classes) > 1 else pl.lit(0.0)

    gain = reduce(add, (criterion.branch_gain(_floats(f"{side}weight"), total(side)) for side in ("left_", "right_")))
    information = split_information(_floats("left_weight"), _floats("right_weight"))
    return gain / information if prepared.plan.rules.is_ratio else gain


def _impurity(prepared: Prepared, side: str) -> pl.Expr:
    shares = (_floats(f"{side}class{k}") / _floats(f"{side}weight") for k in range(len(prepared.plan.outcomes.classes)))
    return reduce(add, (impurity_term(prepared.plan.settings.criterion, share) for share in shares)).abs()


def _shown(prepared: Prepared, side: str, class_prefix: str) -> list[pl.Expr]:
    """One side's rows, and then each class's weight or the target's mean."""
    outcomes, columns = prepared.plan.outcomes, [pl.col(f"{side}rows")]
    if outcomes.classes.is_empty():
        mean = _floats(f"{side}sum") / _floats(f"{side}weight") / outcomes.zoom + outcomes.centre
        return [*columns, mean.alias(f"{side}mean")]
    for label, name in enumerate(as_names(outcomes.classes)):
        weight = pl.col(f"{side}class{label}")
        if outcomes.is_weighted:
            weight = weight.cast(pl.Float64) * (outcomes.weight_unit / (outcomes.class_weights or {label: 1})[label])
            weight = weight.round().cast(pl.Int64) if outcomes.mass is None else weight
        columns.append(weight.alias(class_prefix + name))
    return columns


def _threshold(low: pl.Expr, high: pl.Expr, feature: Feature) -> pl.Expr:
    """As `midpoint` gives it, but a number is a Float64. For an ordinal, it is the last level on the left."""
    if feature.kind == "ordinal":
        levels = pl.lit(pl.Series(feature.categories, dtype=feature.dtype))
        return levels.gather((low.to_physical().cast(pl.UInt32) + high.to_physical()) // 2)
    if feature.dtype.is_temporal():
        return (low // 2 + high // 2 + (low % 2 + high % 2) // 2).cast(feature.dtype)
    low, high = low.cast(pl.Float64), high.cast(pl.Float64)
    middle = low / 2 + high / 2
    return pl.when(middle.is_finite() & (middle < high)).then(middle).when(high.is_not_null()).then(low)


def _floats(name: str) -> pl.Expr:
    return pl.col(name).cast(pl.Float64)


def _at_root(shard: Shard, outcomes: Outcomes) -> Shard:
    rows = run(outcomes.columns(loaded(shard.table).lazy()))
    return Shard(shard.number, training=rows.hstack([filled(rows.height, 0).alias("node")]).rechunk())
