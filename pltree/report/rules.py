"""Each leaf's path as a rule, in a table or beside every scored row."""

from typing import Any

import polars as pl

from pltree.columns import column
from pltree.export.expression import by_leaf
from pltree.export.outputs import node_predictions
from pltree.report.rates import followed, lift, rate_name
from pltree.report.unusual import has_fraction, is_missing, is_unseen
from pltree.report.wording import Wording
from pltree.tree.conditions import Condition, Interval, walk
from pltree.tree.model import Feature, Model

Path = dict[str, Condition]


def rules(model: Model, *, positive: Any = None) -> pl.DataFrame:
    """`rate` (or `mean`) and `lift` are as counted in training; `probability` is what the tree predicts."""
    leaves = followed(model, positive)
    figures: dict[str, list[float | None]] = {
        "probability": [leaf.estimate[at] for leaf, at in leaves],
        rate_name(model): [leaf.counted[at] for leaf, at in leaves],
        "lift": [lift(model, leaf, at) for leaf, at in leaves],
    }
    if model.target.task == "regression":
        del figures["probability"]
    return leaf_rules(model).with_columns(
        pl.Series("rows", [leaf.rows for leaf in model.leaves], pl.Int64),
        pl.Series("coverage", [leaf.weight / model.root.weight for leaf in model.leaves], pl.Float64),
        node_predictions(model, model.leaves),
        *(pl.Series(name, values, pl.Float64) for name, values in figures.items()),
    )


def leaf_rules(model: Model) -> pl.DataFrame:
    """The columns `leaf` and `rule`, with which every report by leaf starts."""
    wording = Wording(model)
    rows = [(node.id, wording.rule(path.values())) for node, _, path in walk(model) if node.split is None]
    return pl.DataFrame(rows, {"leaf": pl.Int64, "rule": pl.String}, orient="row")


def rule_expr(model: Model, *, form: str = "auto") -> pl.Expr:
    """The leaf's rule as `rules` has it, or in exact words for a row of which that would not be true."""
    paths = _leaf_paths(model)
    wordings = Wording(model), Wording(model, exact=True)
    texts = pl.Series([wording.rule(path.values()) for path in paths for wording in wordings])
    leaf, exact = pl.field("position"), pl.field("exact")
    located = _located(model, paths, form)
    return located.struct.with_fields(rule=pl.lit(texts).gather(2 * leaf + exact)).struct.field("rule")


def locate(model: Model) -> pl.Expr:
    """A struct: the `position` of the row's leaf in `model.leaves`, and whether the row needs `exact` wording."""
    return _located(model, _leaf_paths(model), "auto")


def _leaf_paths(model: Model) -> list[Path]:
    return [path for node, _, path in walk(model) if node.split is None]


def _located(model: Model, paths: list[Path], form: str) -> pl.Expr:
    # In a struct the leaf is found once, however many of the checks look it up.
    position = by_leaf(model, pl.int_range(len(paths), eager=True), form)
    fields = {str(at): feature for at, feature in enumerate(model.used_features)}
    row = pl.struct(position.alias("position"), *(column(feature.name).alias(at) for at, feature in fields.items()))
    wording = Wording(model)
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
        odd = is_unseen(values, feature)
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
