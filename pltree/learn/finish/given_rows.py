"""The totals, in each node of a grown tree, of rows that the user gave for validation."""

import math
from dataclasses import dataclass, replace

import polars as pl

from pltree import source
from pltree.columns import present
from pltree.errors import PltreeError, require_columns
from pltree.export.expression import leaf_expr
from pltree.export.scoring import scorable
from pltree.learn.encode.statistics import UNIT, Statistics, fixed_point
from pltree.learn.encode.survey import MAX_TARGET
from pltree.learn.rows.roles import Roles
from pltree.report.truth import label_dtypes
from pltree.tree.model import CsvOptions, Model
from pltree.tree.values import to_series

# Given targets may lie many million times as far out as those of training. Any farther, they count as that far.
_ROOM = 2.0**26


@dataclass(frozen=True)
class GivenRows:
    data: source.Data
    roles: Roles

    @classmethod
    def checked(cls, data: source.Data, roles: Roles, csv: CsvOptions | None) -> "GivenRows":
        """Refuse unfit rows now, rather than after the tree has grown."""
        with source.reading(data):
            dtypes = {feature.name: feature.dtype for feature in roles.features}
            frame = source.scan(data, dtypes=dtypes, csv=csv)
            weight = [] if roles.weight is None else [roles.weight]
            needed = [*roles.target_sources, *dtypes, *weight]
            schema = frame.collect_schema()
            require_columns(needed, schema.names(), "needed in validation")
            dtype = frame.select(roles.target).collect_schema().dtypes()[0]
        if _is_text(dtype) != _is_text(roles.target_dtype) or any(_is_text(schema[name]) for name in weight):
            raise PltreeError(
                f"In validation, the target must be {roles.target_dtype} as in training, and a weight must be a "
                f"number. The target is {dtype}. Cast them first."
            )
        return cls(data, roles)

    def totals(self, model: Model, statistics: Statistics) -> pl.DataFrame:
        """A row for each node, in order of id, like the held-out totals of a forest."""
        roomy = replace(statistics, target_scale=min(statistics.target_scale * _ROOM, MAX_TARGET))
        with source.reading(self.data):
            labels = label_dtypes(model, self.roles.target)
            rows, _ = scorable(model, self.data, labels, refuse_near_misses=True)
            tally = _tally(rows, model, self.roles, roomy)
        return _by_node(tally, model, roomy)


def _is_text(dtype: pl.DataType) -> bool:
    return dtype in (pl.String, pl.Categorical, pl.Enum)


def _by_node(tally: pl.DataFrame, model: Model, statistics: Statistics) -> pl.DataFrame:
    # A node's subtree is a run of the depth-first order, so its totals are a difference of running sums.
    position = {node.id: index for index, node in enumerate(model.nodes)}
    end: dict[int, int] = {}
    for node in reversed(model.nodes):
        end[node.id] = end[node.children[-1]] if node.children else position[node.id] + 1
    leaves = statistics.widen(tally.drop("squares"))
    depth_first = pl.DataFrame({"key": [-1, *position]}).join(leaves, on="key", how="left", maintain_order="left")
    sums = depth_first.select(pl.col(statistics.names).fill_null(0).cum_sum())
    ids = sorted(position)
    within = [
        sums[name].gather([end[i] for i in ids]) - sums[name].gather([position[i] for i in ids])
        for name in sums.columns
    ]
    totals = statistics.with_means(pl.LazyFrame(within), "").fill_nan(0.0)
    mean_square = sum(tally["squares"]) / UNIT * statistics.target_scale**2 / pl.col("mass")
    return totals.with_columns(impurity=mean_square - pl.col("mean0") ** 2).collect()


def _tally(frame: pl.LazyFrame, model: Model, roles: Roles, statistics: Statistics) -> pl.DataFrame:
    weight = pl.lit(1.0) if roles.weights is None else roles.weights
    rows = frame.select(leaf=leaf_expr(model), target=roles.target, weight=weight)
    target, weight = pl.col("target"), pl.col("weight")
    rows = rows.filter(present(target, rows.collect_schema()["target"]).is_not_null())
    sound = weight.is_between(0, math.inf, "left").fill_null(False)
    if statistics.classes:
        classes = to_series(model.target.classes, model.target.dtype)
        common = pl.String if classes.dtype in (pl.Enum, pl.Categorical) else classes.dtype
        label = target.cast(common, strict=False).replace_strict(
            classes.cast(common), range(len(classes)), default=None
        )
        squares = pl.lit(0.0)
    else:
        label, sound = pl.lit(0), sound & (target.cast(pl.Float64).abs() <= MAX_TARGET)
        squares = ((target.cast(pl.Float64) - statistics.centre) / statistics.target_scale) ** 2
    rows = rows.with_columns(key=pl.col("leaf").cast(pl.Int64) * statistics.labels + label, sound=sound)
    rows = rows.filter(~pl.col("sound") | (weight > 0)).with_columns(pl.when("sound").then(pl.col("target", "weight")))
    if not statistics.classes:
        reach = 16 * statistics.target_scale
        rows = rows.with_columns(target.cast(pl.Float64).clip(statistics.centre - reach, statistics.centre + reach))
    rows = rows.with_columns(
        **statistics.row_summands(), squares=fixed_point(squares * weight / statistics.weight_scale)
    )
    sums = pl.col(*statistics.summands, "squares").sum()
    tally = rows.group_by("key").agg(pl.len().cast(pl.Int64).alias("rows"), sums, pl.col("sound").all()).collect()
    if not tally["sound"].all():
        raise PltreeError("validation has infinite targets, or negative, missing or infinite weights. Filter them out.")
    if tally["key"].null_count() == tally.height:
        raise PltreeError(f"validation has no rows whose target {roles.target_name!r} is like those of training.")
    return tally.drop_nulls("key").drop("sound").sort("key")
