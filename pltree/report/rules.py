"""Each leaf's path as a rule, in a table or beside every scored row."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from pltree.columns import column
from pltree.export.expression import node_predictions
from pltree.export.routing import by_leaf, once
from pltree.report.rates import followed, in_training, observed_columns, rate_name
from pltree.report.unusual import has_fraction, is_missing, is_unseen
from pltree.report.wording import Wording
from pltree.tree.conditions import Condition, Interval, walk
from pltree.tree.model import Feature, Model

Path = dict[str, Condition]


def rules(model: Model, *, positive: Any = None) -> pl.DataFrame:
    """`probability`, or a regression's `prediction`, is the tree's estimate. The rest is as observed in training."""
    leaves, name = model.leaves, rate_name(model)
    observed = {figure.meta.output_name(): figure for figure in observed_columns(model)}
    figures = in_training(model, followed(model, positive)).select(
        pl.Series("rows", [leaf.rows for leaf in leaves], pl.Int64),
        (pl.col("weight") / model.root.weight).alias("coverage"),
        node_predictions(model, leaves),
        *[pl.col("estimate").alias("probability")] * bool(model.target.classes),
        observed.pop(name),
        "lift",
        *["weight"] * (model.training.weight is not None and "exposure" not in observed),
        *observed.values(),
        *(
            pl.Series(f"quantile_{level}", [leaf.quantiles[at] for leaf in leaves], pl.Float64)
            for at, level in enumerate(model.target.quantiles)
        ),
    )
    return leaf_rules(model).hstack(figures)


def leaf_rules(model: Model) -> pl.DataFrame:
    """The columns `leaf` and `rule`, with which every report by leaf starts."""

    def build() -> pl.DataFrame:
        wording = Wording(model)
        rows = [(node.id, wording.rule(path.values())) for node, _, path in walk(model) if node.split is None]
        return pl.DataFrame(rows, {"leaf": pl.Int64, "rule": pl.String}, orient="row")

    return once(model, "rules", build).clone()


def rule_expr(model: Model, *, form: str = "auto") -> pl.Expr:
    """The leaf's rule as `rules` has it, or in exact words for a row of which that would not be true."""
    paths = [path for node, _, path in walk(model) if node.split is None]
    wordings = Wording(model), Wording(model, exact=True)
    texts = pl.Series([wording.rule(path.values()) for path in paths for wording in wordings])
    leaf, exact = pl.field("position"), pl.field("exact")
    position = by_leaf(model, pl.int_range(len(paths), eager=True), form)
    located = _with_fit(wordings[0], paths, position, model.used_features)
    return located.struct.with_fields(rule=pl.lit(texts).gather(2 * leaf + exact)).struct.field("rule")


def needs_exact(wording: Wording, path: Path) -> pl.Expr:
    """For rows that follow this path: whether the plain words for it might not hold."""
    return _with_fit(wording, [path], pl.lit(0), [wording.model.feature[name] for name in path]).struct.field("exact")


def _with_fit(wording: Wording, paths: list[Path], position: pl.Expr, features: Sequence[Feature]) -> pl.Expr:
    # In a struct the leaf is found once, however many of the checks look it up.
    fields = {str(at): feature for at, feature in enumerate(features)}
    row = pl.struct(position.alias("position"), *(column(feature.name).alias(at) for at, feature in fields.items()))
    misfits = [
        _misfit(pl.field(field), feature, [path.get(feature.name) for path in paths], wording)
        for field, feature in fields.items()
    ]
    return row.struct.with_fields(exact=pl.any_horizontal(False, *misfits))


def _misfit(values: pl.Expr, feature: Feature, conditions: list[Condition | None], wording: Wording) -> pl.Expr:
    """True where the plain words for the leaf's condition on this feature might not hold for the row's value."""

    def of_leaf(table: list[Any], dtype: pl.DataType) -> pl.Expr:
        return pl.lit(pl.Series(table, dtype=dtype)).gather(pl.field("position"))

    if feature.kind != "continuous":
        odd = is_unseen(values, feature) if feature.kind == "ordinal" else pl.lit(False)
    elif feature.dtype.is_integer():
        odd = has_fraction(values)
    elif feature.dtype.is_float():
        bounds = [(c.low, c.high) if isinstance(c, Interval) else (None, None) for c in conditions]
        low, high = (
            of_leaf([None if cut is None else wording.cut(feature.name, cut) for cut in side], feature.dtype)
            for side in zip(*bounds, strict=True)
        )
        odd = (values.cast(feature.dtype) <= low) | (values.cast(feature.dtype) > high)
    else:
        odd = pl.lit(False)
    unstated = not wording.states_missing(feature.name)
    misfit = pl.when(is_missing(values, feature)).then(unstated).otherwise(odd.fill_null(False))
    return misfit & of_leaf([condition is not None for condition in conditions], pl.Boolean())
