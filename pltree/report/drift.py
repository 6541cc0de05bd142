"""Does the tree still hold? New rows against those of training, by leaf and by feature."""

from typing import Any

import polars as pl

from pltree.columns import column
from pltree.errors import PltreeError
from pltree.export.scoring import scorable
from pltree.report import unusual
from pltree.report.rates import followed, in_training, multiple, observed_columns, rate_name
from pltree.report.rules import leaf_rules
from pltree.report.tally import By, Weight, given_column, tally
from pltree.source import Data, reading
from pltree.source.labels import Truth
from pltree.tree.model import Feature, Model

FEATURE_COLUMNS = {
    "feature": pl.String,
    "rows": pl.Int64,
    "missing_share": pl.Float64,
    "training_missing_share": pl.Float64,
    "unseen_share": pl.Float64,
    "unseen_example": pl.String,
    "outside_share": pl.Float64,
}


def leaf_report(
    model: Model, data: Data, *, by: By = None, positive: Any = None, target: Truth = None, weight: Weight = None
) -> pl.DataFrame:
    """A row for every leaf in every group, empty or not. The columns on rates need labels."""
    counted = tally(model, data, target=target, weight=weight, by=by, labels_needed=False)
    cells, scales = counted.cells, counted.weighting
    training = _in_training(model, positive, weighted=(scales.weight, scales.exposure) != (None, None))
    sizes = cells.group_by("group", "leaf").agg(pl.sum("rows"), size=pl.sum("weight"))
    report = _groups(cells, by).join(training, how="cross").join(sizes, ["group", "leaf"], "left", nulls_equal=True)
    share = multiple(pl.col("size").fill_null(0), pl.col("size").sum().over("group"))
    columns = [
        pl.col("group", "leaf", "rule"),
        pl.col("rows").fill_null(0),
        share.alias("share"),
        pl.col("training_share"),
    ]
    if "label" in cells:
        report = report.join(counted.observed(positive), ["group", "leaf"], "left", nulls_equal=True)
        report = report.with_columns(pl.col("labelled", "weight", "events", "^.*_rows$").fill_null(0))
        columns += [
            pl.col("labelled"),
            *observed_columns(model),
            pl.col("training_rate").alias(f"training_{rate_name(model)}"),
            pl.col("estimate") if model.target.experiment else pl.col("estimate", "lift", "training_lift"),
        ]
    return _named(report.sort("group", "position", nulls_last=True).select(*columns, *scales.stated()), by)


def feature_report(model: Model, data: Data, *, by: By = None) -> pl.DataFrame:
    """A row for every used feature in every group. Categories can be unseen, and numbers outside training's."""
    rows, schema = scorable(model, data)
    features = model.used_features
    inputs = {str(at): column(feature.name) for at, feature in enumerate(features)}
    # Every feature in one query, so that the source runs once.
    findings = [
        _findings(pl.col(str(at)), feature, schema[feature.name]).alias(str(at)) for at, feature in enumerate(features)
    ]
    findings.append(pl.len().cast(pl.Int64).alias("rows"))
    rows = rows.with_columns(group=given_column(by, schema), **inputs)
    # Grouped by a constant, Polars would hold the one group's rows in memory.
    query = rows.select(*findings, group=True) if by is None else rows.group_by("group").agg(findings)
    with reading(data):
        wide = query.collect(engine="streaming")
    parts = [
        wide.select(
            "group",
            pl.lit(feature.name).alias("feature"),
            "rows",
            pl.lit(feature.missing_share, pl.Float64).alias("training_missing_share"),
            pl.col(str(at)).struct.unnest(),
        )
        for at, feature in enumerate(features)
    ]
    empty = pl.DataFrame(schema={"group": wide["group"].dtype, **FEATURE_COLUMNS})
    return _named(pl.concat([empty, *parts], how="diagonal").sort("group", nulls_last=True, maintain_order=True), by)


def _findings(values: pl.Expr, feature: Feature, dtype: pl.DataType) -> pl.Expr:
    found = {"missing_share": unusual.is_missing(values, feature).mean()}
    if feature.kind != "continuous":
        unseen = unusual.is_unseen(values, feature)
        found |= {"unseen_share": unseen.mean(), "unseen_example": unusual.unseen_text(values, feature, unseen).min()}
    elif feature.percentiles:
        least, *_, greatest = feature.percentiles
        outside = unusual.is_below(values, feature, dtype, least) | unusual.is_above(values, feature, dtype, greatest)
        found["outside_share"] = outside.fill_null(False).mean()
    return pl.struct(share.alias(name) for name, share in found.items())


def _in_training(model: Model, positive: Any, weighted: bool) -> pl.DataFrame:
    root = model.root
    shares = [leaf.weight / root.weight if weighted else leaf.rows / root.rows for leaf in model.leaves]
    figures = in_training(model, followed(model, positive)).select(
        "estimate", training_share=pl.Series(shares), training_rate="rate", training_lift="lift"
    )
    return leaf_rules(model).hstack(figures).with_row_index("position")


def _groups(cells: pl.DataFrame, by: By) -> pl.DataFrame:
    """Without `by` there is one group, even of no rows."""
    return pl.DataFrame({"group": [True]}) if by is None else cells.select("group").unique()


def _named(report: pl.DataFrame, by: By) -> pl.DataFrame:
    """The report with its groups under the user's name for them."""
    if by is None:
        return report.drop("group")
    name = by if isinstance(by, str) else by.meta.output_name(raise_if_undetermined=False) or "group"
    if name != "group" and name in report:
        raise PltreeError(f"The report has its own column {name!r}. Pass by=pl.col({name!r}).alias(...) instead.")
    return report.rename({"group": name})
