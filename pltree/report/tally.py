"""One streaming pass over a frame, summed by leaf. Every report on new data starts from these few rows."""

import polars as pl

from pltree.columns import column, present, weight_column
from pltree.errors import PltreeError, require_columns
from pltree.export.expression import leaf_expr
from pltree.export.scoring import scorable
from pltree.report.truth import Truth, find_labels, label_dtypes, name_labels, require_labels
from pltree.source import Data, reading
from pltree.tree.model import Model


def tally(
    model: Model,
    data: Data,
    *,
    target: Truth = None,
    weight: str | None = None,
    by: str | pl.Expr | None = None,
    labels_needed: bool = True,
) -> pl.DataFrame:
    """A row for each `group`, `leaf` and `label`, with its `rows`, their `weight` and its `weight_squares`.

    The label is a class's name, or True for regression, and null if missing. Where the frame has no labels, there
    is no such column. Regression adds weighted sums of the leaf's `error`, `squared_error` and `absolute_error`,
    the root's `baseline_error` (absolute too), and the `lowest` and `highest` label.
    """
    rows, schema = scorable(model, data, label_dtypes(model, target))
    labels = (require_labels if labels_needed else find_labels)(model, schema, target)
    regression = model.target.task == "regression"
    group = grouping(by, schema)
    weights = pl.lit(1.0, pl.Float64) if weight is None else weight_column(weight, schema)
    columns = {"group": group, "leaf": leaf_expr(model), "weight": weights}
    keys, sums = [pl.col("group"), pl.col("leaf")], _weight_sums()
    with reading(data):
        if labels is not None:
            columns["label"] = _usable(labels, rows, regression)
            keys.append(
                pl.when(pl.col("label").is_not_null()).then(True).alias("label") if regression else pl.col("label")
            )
            sums |= _error_sums(model) if regression else {}
        # `with_columns` gives constants the frame's length, which `select` alone would not.
        located = rows.with_columns(**columns).select(*columns).filter(pl.col("weight").ne_missing(0))
        cells = located.group_by(keys).agg(**sums).collect(engine="streaming")
    return _checked(model, cells, weight, labels_needed)


def grouping(by: str | pl.Expr | None, schema: pl.Schema) -> pl.Expr:
    if by is None:
        return pl.lit(True)
    if not isinstance(by, str | pl.Expr):
        raise PltreeError(f"by takes one column name or expression, not {type(by).__name__}. pl.struct joins several.")
    require_columns([by] if isinstance(by, str) else by.meta.root_names(), schema.names(), "given as by")
    return column(by) if isinstance(by, str) else by


def _usable(labels: pl.Expr, rows: pl.LazyFrame, regression: bool) -> pl.Expr:
    """The labels, with NaN as null."""
    dtype = rows.select(labels).collect_schema().dtypes()[0]
    if dtype.is_nested() or (regression and not (dtype.is_numeric() or dtype in (pl.Boolean, pl.Null))):
        raise PltreeError(f"The labels are {dtype}, which this tree does not predict. Cast them, or pass target=.")
    if regression:
        return labels.cast(pl.Float64).fill_nan(None)
    if dtype in (pl.Categorical, pl.Enum, pl.Null):
        return labels.cast(pl.String)
    return present(labels, dtype)


def _weight_sums() -> dict[str, pl.Expr]:
    weight = pl.col("weight")
    return {
        "rows": pl.len().cast(pl.Int64),
        "weight": weight.sum(),
        "weight_squares": (weight * weight).sum(),
        "bad_weight": (~weight.is_finite() | (weight < 0)).fill_null(True).any(),
    }


def _error_sums(model: Model) -> dict[str, pl.Expr]:
    # Sums of errors, unlike sums of labels, keep their digits when the labels are large and close together.
    label, weight = pl.col("label"), pl.col("weight")
    estimates = {leaf.id: leaf.estimate[0] for leaf in model.leaves}
    error = label - pl.col("leaf").replace_strict(estimates, return_dtype=pl.Float64)
    return {
        "error": (weight * error).sum(),
        "squared_error": (weight * error * error).sum(),
        "absolute_error": (weight * error.abs()).sum(),
        "baseline_error": (weight * (label - model.root.estimate[0]).abs()).sum(),
        "lowest": label.min(),
        "highest": label.max(),
    }


def _checked(model: Model, cells: pl.DataFrame, weight: str | None, labels_needed: bool) -> pl.DataFrame:
    counted = cells.drop_nulls("label") if labels_needed else cells
    if counted["bad_weight"].any():
        raise PltreeError(f"The weight column {weight!r} has negative, missing or infinite values. Mend or drop them.")
    if labels_needed and counted.is_empty():
        raise PltreeError("There is no row to measure: the frame is empty, or every row lacks a label or a weight.")
    if "lowest" in cells and (cells["lowest"].is_infinite() | cells["highest"].is_infinite()).any():
        raise PltreeError("The labels include infinity. Drop those rows, or set their labels to null.")
    if "label" in cells and model.target.task == "classification":
        cells = cells.with_columns(name_labels(model, cells["label"]))
    return cells.drop("bad_weight").with_columns(pl.col("leaf").cast(pl.Int64)).sort("leaf")
