"""Show the working of a split: impurities of a column, and tables from the builder's own group-by and scan."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import polars as pl
from polars import col

from pltree import source
from pltree.columns import column, present
from pltree.errors import PltreeError
from pltree.learn.criteria import TINY, ForClasses, split_information
from pltree.learn.finish.decode import decode_splits
from pltree.learn.grow import splits
from pltree.learn.grow.builder import Level
from pltree.learn.grow.counts import count_matrix
from pltree.learn.grow.plan import Plan
from pltree.learn.grow.splits import Split, context, first_best
from pltree.learn.options import ClassWeight, MaxBins, Options, criterion_with
from pltree.learn.prepare.bins import Bins
from pltree.learn.prepare.constraints import with_constraints
from pltree.learn.prepare.profile import describe, usable
from pltree.learn.problem import Problem, prepare, roots
from pltree.learn.roles import Columns, assign_roles, names_among
from pltree.learn.store import Place
from pltree.tree.classes import as_names
from pltree.tree.conditions import branch_condition
from pltree.tree.model import TIE, Algorithm, Criterion, Feature, Node, Task, ThresholdSplit, WeightType
from pltree.tree.wording import Wording


def gini(name: str | pl.Expr) -> pl.Expr:
    """The Gini impurity of a column's values, as an aggregation. Missing values are left out.

    >>> pl.DataFrame({"y": ["a", "b", "b", "b"]}).select(gini("y")).item()
    0.375
    """
    shares = _shares(name)
    return (shares * (1 - shares)).sum()


def entropy(name: str | pl.Expr) -> pl.Expr:
    """The entropy of a column's values in bits, as an aggregation. Missing values are left out.

    >>> pl.DataFrame({"y": ["a", "b"]}).select(entropy("y")).item()
    1.0
    """
    shares = _shares(name)
    return (shares * shares.log(2)).sum().abs()


def _shares(name: str | pl.Expr) -> pl.Expr:
    counts = (column(name) if isinstance(name, str) else name).drop_nulls().drop_nans().unique_counts().sort()
    return counts / counts.cast(pl.Float64).sum()


def split_table(
    data: source.Data,
    target: str | pl.Expr,
    feature: str,
    *,
    criterion: Criterion | None = None,
    power: float | None = None,
    task: Task | None = None,
    nominal: Columns = None,
    weight: str | None = None,
    class_weight: ClassWeight = None,
    exposure: str | None = None,
    max_bins: MaxBins | None = None,
) -> pl.LazyFrame:
    """The sorted scan of one feature: the counts on both sides of each `threshold`, the `impurity` left and the `gain`.

    For a nominal feature, there is a row of counts for each `value`, and the `weighted_impurity` and `gain` of a branch
    for each. The result is a lazy query over `data`, so `explain()` shows the group-by and the cumulative sums. The
    call itself reads the rows once, to find the classes.

    >>> data = pl.DataFrame({"x": [1, 2, 4], "y": ["a", "a", "b"]})
    >>> split_table(data, "y", "x").select("threshold", pl.col("impurity").round(3)).collect().rows()
    [(1.5, 0.333), (3.0, 0.0)]
    """
    if not isinstance(feature, str):
        raise PltreeError(f"feature must be one column name, not {type(feature).__name__}. rank_splits takes several.")
    options = Options(
        algorithm="cart",
        criterion=criterion_with(exposure, criterion),
        power=power,
        max_bins=max_bins,
        class_weight=class_weight,
    )
    columns = {"features": [feature], "nominal": nominal, "task": task, "weight": weight, "exposure": exposure}
    with _at_root(data, target, options, columns, {}) as (frame, problem, root):
        plan, (own,), roles = problem.plan, problem.model.features, problem.profile.roles
        value = present(col(roles.column(feature)), own.dtype)
        bins = next((bins for bins in plan.features if plan.settings.bins and bins.edges is not None), None)
        if bins and bins.edges is not None:
            value = pl.when(value.is_not_null()).then(pl.lit(bins.edges).search_sorted(value.cast(bins.edges.dtype)))
        rows = plan.response.encoded(usable(roles.select(frame)).lazy().with_columns(value=value), "value")
        counts = count_matrix(plan.response.by_row(rows), "value", plan.response.counts[1:])
        counts = counts.join(context(root.nodes, plan), how="cross")
        if own.kind == "nominal":
            return _by_value(counts.sort("value", nulls_last=True), own, root)
        return _by_threshold(counts.sort("value"), own, bins, root)


def _by_value(counts: pl.LazyFrame, feature: Feature, root: Level) -> pl.LazyFrame:
    response = root.plan.response
    branch, node = response.side(), response.side("node_")
    gain = response.true_loss(response.criterion.branch_gain(branch, node).sum() / node.weight)
    whole = response.true_loss(pl.lit(root.nodes["loss"][0]) / node.weight)
    own, left_over = [], whole - gain
    if isinstance(response.criterion, ForClasses):
        own = [response.true_loss(response.criterion.loss(branch) / branch.weight).abs().alias("impurity")]
        left_over = (own[0] * branch.weight / node.weight).sum()
    if root.plan.settings.ranks_by_ratio:
        gain /= split_information(branch.weight, node.weight).sum() + TINY
    shown = _shown(root.plan, "", "class:")
    return counts.select(
        col("value").cast(feature.dtype), *shown, *own, weighted_impurity=left_over.clip(0), gain=gain.clip(0)
    )


def _by_threshold(counts: pl.LazyFrame, feature: Feature, bins: Bins | None, root: Level) -> pl.LazyFrame:
    """Each value is a bin of its own here. Missing values go on their better side of each cut."""
    plan, response = root.plan, root.plan.response
    low, high = col("value"), col("value").shift(-1)
    if bins:
        low, high = pl.lit(bins.highs).gather(low), pl.lit(bins.lows).gather(high)
    counts = counts.with_columns(
        bin=col("value").is_not_null().cum_sum(),
        pair=0,
        is_cut=True,
        feature=0,
        threshold=_threshold(low, high, feature),
    )
    cuts = splits.scan(splits.threshold_runs(counts, plan), "pair", plan).filter(col("score") > splits.NEVER)
    cuts = cuts.filter(col("score") >= col("score").max().over("bin") - col("node_tolerance"))
    cuts = cuts.sort("bin", "order").unique("bin", keep="first", maintain_order=True)
    left, right, node = map(response.side, ("left_", "right_", "node_"))
    left_over = root.nodes["loss"][0] - col("gain")
    if isinstance(response.criterion, ForClasses):
        left_over = response.criterion.loss(left) + response.criterion.loss(right)
    side = [col("order").replace_strict({0: "left", 1: "right"}).alias("missing")] if feature.missing_share else []
    figures = {"impurity": left_over, "gain": col("score")}
    shown = *_shown(plan, "left_", "left:"), *_shown(plan, "right_", "right:")
    return cuts.select(
        "threshold",
        *side,
        *shown,
        **{name: response.true_loss(total / node.weight).clip(0) for name, total in figures.items()},
    )


def _shown(plan: Plan, side: str, class_prefix: str) -> list[pl.Expr]:
    """One side's rows, and then each class's weight or the target's mean."""
    response = plan.response
    if response.classes.is_empty():
        return [col(f"{side}rows"), (response.side(side).mean / response.zoom + response.centre).alias(f"{side}mean")]
    weights = (own if response.mass is not None else own.cast(pl.Int64) for own in response.true_classes(side))
    return [
        col(f"{side}rows"),
        *(own.alias(class_prefix + name) for own, name in zip(weights, as_names(response.classes), strict=True)),
    ]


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


def rank_splits(
    data: source.Data,
    target: str | pl.Expr,
    *,
    features: Columns = None,
    exclude: Columns = None,
    nominal: Columns = None,
    task: Task | None = None,
    weight: str | None = None,
    weight_type: WeightType | None = None,
    class_weight: ClassWeight = None,
    exposure: str | None = None,
    positive: Any = None,
    monotone: dict[str, int] | None = None,
    round_to: dict[str, Any] | None = None,
    cuts: dict[str, Any] | None = None,
    algorithm: Algorithm = "cart",
    criterion: Criterion | None = None,
    power: float | None = None,
    multiway: bool | None = None,
    discretize: int | None = None,
    min_samples_leaf: float | None = None,
    max_bins: MaxBins | None = None,
) -> pl.DataFrame:
    """Each feature's best `split` and its `gain`, in the order that `fit` ranks them with the same options.

    >>> data = pl.DataFrame({"u": [1, 2, 1, 2], "v": [1, 2, 3, 4], "y": ["a", "a", "b", "b"]})
    >>> rank_splits(data, "y").select("split", "gain").rows()
    [('v <= 2', 0.5), ('u <= 1', 0.0)]
    """
    options = Options(
        algorithm=algorithm,
        criterion=criterion_with(exposure, criterion),
        power=power,
        weight_type=weight_type,
        class_weight=class_weight,
        positive=positive,
        multiway=multiway,
        discretize=discretize,
        min_samples_leaf=min_samples_leaf,
        max_bins=max_bins,
    )
    columns = {"features": features, "exclude": exclude, "nominal": nominal, "task": task}
    constraints = {"monotone": monotone, "round_to": round_to, "cuts": cuts}
    with _at_root(data, target, options, columns | {"weight": weight, "exposure": exposure}, constraints) as (
        _,
        problem,
        root,
    ):
        search, ranking = root.search(), []
        found = search.feature_splits() if search.nodes.height else []
        while found:
            found.remove(best := first_best(found, root.nodes["loss"][0] * TIE))
            ranking.append(_described(best, problem, root))
    schema = {"feature": pl.String, "split": pl.String, "branches": pl.Int64}
    return pl.DataFrame(ranking, schema | dict.fromkeys(("threshold", "gain"), pl.Float64), orient="row")


@contextmanager
def _at_root(
    data: source.Data, target: str | pl.Expr, options: Options, columns: dict[str, Any], constraints: dict[str, Any]
) -> Iterator[tuple[pl.LazyFrame, Problem, Level]]:
    with ExitStack() as cleanup:
        with source.reading(data):
            frame = source.scan(
                data, nominal=names_among(columns["nominal"]), target=target if isinstance(target, str) else None
            )
            columns = {**columns, "task": options.task_for(columns["task"])}
            roles = assign_roles(frame.collect_schema(), target, **columns)
            roles, place = with_constraints(roles, **constraints), Place()
            profile = describe(place.rows(frame, roles, cleanup), roles)
        problem = prepare(profile, options, place.budget)
        yield frame, problem, roots(problem.profile, problem.plan)


def _described(found: Split, problem: Problem, root: Level) -> tuple[Any, ...]:
    (split,), response = decode_splits([found], problem.plan), problem.plan.response
    feature = problem.profile.with_values(problem.model.feature[split.feature])
    stump = replace(
        problem.model, features=(feature,), nodes=(Node(0, 1, 1.0, (), (), 0.0, found.missing_rows, split),)
    )
    cuts = split.cuts if isinstance(split, ThresholdSplit) and feature.dtype.is_numeric() else ()
    text = f"each {'interval' if isinstance(split, ThresholdSplit) else 'value'} of {split.feature}"
    if found.branches == 2:
        text = Wording(stump, room=48, states_unseen=False).condition(branch_condition(split, 0))
    gain = root.nodes.select(
        response.true_loss(max(found.gain, 0.0) / (found.information or 1.0) / response.side().weight)
    ).item()
    return split.feature, text, found.branches, float(cuts[0]) if len(cuts) == 1 else None, gain
