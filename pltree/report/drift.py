"""Does the tree still hold? New rows against those of training, by leaf and by feature."""

from typing import Any

import polars as pl

from pltree.columns import column
from pltree.errors import PltreeError
from pltree.export.scoring import scorable
from pltree.report.rates import followed, lift, multiple, observed, rate_name
from pltree.report.rules import leaf_rules
from pltree.report.tally import grouping, tally
from pltree.report.truth import Truth
from pltree.report.unusual import is_missing, is_unseen
from pltree.source import Data, reading
from pltree.tree.model import Feature, Model

Z = 1.959963984540054  # for 95% intervals
FEATURE_COLUMNS = {
    "feature": pl.String,
    "rows": pl.Int64,
    "missing_share": pl.Float64,
    "training_missing_share": pl.Float64,
    "unseen_share": pl.Float64,
    "unseen_example": pl.String,
}

By = str | pl.Expr | None


def leaf_report(
    model: Model, data: Data, *, by: By = None, positive: Any = None, target: Truth = None, weight: str | None = None
) -> pl.DataFrame:
    """A row for every leaf in every group, empty or not. The columns on rates need labels."""
    training = _in_training(model, positive, weighted=weight is not None)
    cells = tally(model, data, target=target, weight=weight, by=by, labels_needed=False)
    sizes = cells.group_by("group", "leaf").agg(pl.sum("rows", "weight"))
    report = _groups(cells, by).join(training, how="cross").join(sizes, ["group", "leaf"], "left", nulls_equal=True)
    share = multiple(pl.col("weight").fill_null(0), pl.col("weight").sum().over("group"))
    columns = [
        pl.col("group", "leaf", "rule"),
        pl.col("rows").fill_null(0),
        share.alias("share"),
        pl.col("training_share"),
    ]
    if "label" in cells:
        report = report.join(observed(model, cells, positive), ["group", "leaf"], "left", nulls_equal=True)
        name, rate = rate_name(model), pl.col("rate")
        low, high = _interval_of_mean() if model.target.task == "regression" else _wilson_interval()
        columns += [
            pl.col("labelled").fill_null(0),
            rate.alias(name),
            low.alias(f"{name}_low"),
            high.alias(f"{name}_high"),
            pl.col("training_rate").alias(f"training_{name}"),
            multiple(rate, pl.col("overall")).alias("lift"),
            pl.col("training_lift"),
        ]
    return _named(report.sort("group", "position", nulls_last=True).select(columns), by)


def feature_report(model: Model, data: Data, *, by: By = None) -> pl.DataFrame:
    """A row for every used feature in every group. Only categories can be unseen."""
    rows, schema = scorable(model, data)
    features = model.used_features
    inputs = {str(at): column(feature.name) for at, feature in enumerate(features)}
    # Every feature in one query, so that the source runs once.
    findings = [_findings(pl.col(str(at)), feature).alias(str(at)) for at, feature in enumerate(features)]
    findings.append(pl.len().cast(pl.Int64).alias("rows"))
    rows = rows.with_columns(group=grouping(by, schema), **inputs)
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


def _findings(values: pl.Expr, feature: Feature) -> pl.Expr:
    missing = is_missing(values, feature).mean()
    if feature.kind == "continuous":
        return pl.struct(missing_share=missing)
    unseen = is_unseen(values, feature)
    text = values.dt.to_string() if feature.dtype == pl.Duration else values.cast(pl.String)
    return pl.struct(missing_share=missing, unseen_share=unseen.mean(), unseen_example=pl.when(unseen).then(text).min())


def _in_training(model: Model, positive: Any, weighted: bool) -> pl.DataFrame:
    root, leaves = model.root, followed(model, positive)
    figures = {
        "training_share": [leaf.weight / root.weight if weighted else leaf.rows / root.rows for leaf in model.leaves],
        "training_rate": [leaf.counted[at] for leaf, at in leaves],
        "training_lift": [lift(model, leaf, at) for leaf, at in leaves],
    }
    return (
        leaf_rules(model).hstack(pl.DataFrame(figures, dict.fromkeys(figures, pl.Float64))).with_row_index("position")
    )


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


def _effective_rows() -> pl.Expr:
    """Kish's count: how many rows of equal weight would be as informative."""
    return pl.col("labelled_weight") ** 2 / pl.col("weight_squares")


def _wilson_interval() -> tuple[pl.Expr, pl.Expr]:
    rate, extra = pl.col("rate"), Z**2 / _effective_rows()
    middle = (rate + extra / 2) / (1 + extra)
    margin = (extra * rate * (1 - rate) + extra**2 / 4).sqrt() / (1 + extra)
    return (middle - margin).clip(0, rate), (middle + margin).clip(rate, 1)


def _interval_of_mean() -> tuple[pl.Expr, pl.Expr]:
    freedom = _effective_rows() - 1
    # A series for Student's quantile, within 2% of it from one degree of freedom up.
    quantile = Z + 2.37 / freedom + 2.82 / freedom**2 + 2.56 / freedom**3 + 3 / freedom**4
    margin = pl.when(freedom > 1 - 1e-9).then(quantile * (pl.col("variance") / freedom).sqrt())
    return pl.col("rate") - margin, pl.col("rate") + margin
