"""Splits of categories: into two subsets, or into a branch for each value. Missing is one more category.

With two classes or a mean, the best subset is a prefix of the values in order of rate (Breiman et al., 1984). With more
classes, few values have all their subsets tried, and many are ordered by the rate of each of the largest classes.
"""

import math
from collections import defaultdict
from functools import cache
from typing import NamedTuple

import polars as pl
from polars import col

from pltree.learn.criteria import split_information
from pltree.learn.grow.plan import Plan, is_among
from pltree.learn.grow.splits import MOST_ORDERS, Split, gains_enough, score
from pltree.learn.options import ALL_SUBSETS_OF
from pltree.learn.queries import collected
from pltree.tree.model import MAX_NODES

POOL = 2**32 - 1  # the bin that stands for a node's rare values
POOLED_FROM = 10  # categories in the column
LEAST_POOL_ROWS = 30  # with fewer, the rare values say too little about where new ones belong


def with_groups(counts: pl.LazyFrame, plan: Plan) -> pl.LazyFrame:
    """Add each bin's `group`, which is the bin itself unless it has too few rows to stand alone.

    Rare values then move as one pool. A value that is too small for a branch of its own joins the heaviest.
    """
    pooled, joined = regrouped_features(plan)
    group = col("bin")
    if pooled:
        is_rare = is_among(pooled) & (col("bin") > 0) & (effective_rows(plan) < plan.settings.rare_rows)
        group = pl.when(is_rare).then(pl.lit(POOL, pl.UInt32)).otherwise(group)
    if joined:
        is_small = is_among(joined) & (col("rows") < plan.settings.min_leaf_rows)
        heaviest = col("bin").get((plan.response.side().weight * ~is_small).arg_max()).over("pair")
        group = pl.when(is_small).then(heaviest).otherwise(group)
    return counts.with_columns(group=group)


def regrouped_features(plan: Plan) -> tuple[list[int], list[int]]:
    settings = plan.settings
    pooled = plan.where(
        lambda bins: settings.rare_rows > 1 and bins.feature.kind == "nominal" and bins.count > POOLED_FROM
    )
    multiway = plan.split_by("multiway") if settings.min_leaf_rows > 1 else []
    return pooled, [at for at in multiway if at not in pooled and plan.features[at].feature.kind != "continuous"]


def regrouped(counts: pl.LazyFrame, plan: Plan) -> pl.LazyFrame:
    """The count matrix with a row for each group."""
    if not any(regrouped_features(plan)):
        return counts
    keys, summed = ["pair", "group"], col(plan.response.counts)
    is_moved = (col("group") != col("bin")).any().over("pair") if regrouped_features(plan)[1] else col("group") == POOL
    merged = counts.filter(is_moved).group_by(keys).agg(summed.sum(), pl.exclude(plan.response.counts).first())
    return pl.concat([counts.filter(~is_moved), merged.with_columns(bin="group")], how="diagonal")


def effective_rows(plan: Plan) -> pl.Expr:
    """Of a bin."""
    size = plan.response.weight if plan.response.training.weight_type == "frequency" else "rows"
    return col(size).cast(pl.Float64) / col(f"node_{size}").cast(pl.Float64) * col("node_effective_rows") + 1e-9


def subset_runs(counts: pl.LazyFrame, plan: Plan) -> pl.LazyFrame:
    response, first = plan.response, pl.lit(0, pl.UInt8)
    counts = counts.with_columns(threshold_bin=pl.lit(0, pl.UInt32))
    if response.labels == 1:
        return _by_rate(counts.with_columns(order=first), col("sum"), col("node_sum"), plan)
    of_node = [f"node_{name}" for name in response.sums]
    counts = counts.with_columns(values=pl.len().over("pair"))
    is_few = (col("values") <= plan.settings.all_subsets_of) & ((col("node_classes") > 2) | (col("values") <= 5))
    runs = [_all_subsets(counts.filter(is_few).with_columns(order=first), plan)]
    if any(plan.features[feature].count > 5 for feature in plan.split_by("subsets")):
        # Of two classes, the larger gives the only order that is needed.
        orders = pl.when(col("node_classes") > 2).then(col("node_classes").clip(upper_bound=MOST_ORDERS)).otherwise(1)
        many = counts.filter(~is_few).with_columns(order=pl.int_ranges(orders, dtype=pl.UInt8))
        label = col("node_ranking").list.get("order")
        total, node_total = (pl.concat_arr(names).arr.get(label) for names in (response.sums, of_node))
        runs.append(_by_rate(many.explode("order", empty_as_null=False), total, node_total, plan))
    return pl.concat(runs, how="diagonal").drop("values")


def _by_rate(counts: pl.LazyFrame, total: pl.Expr, node_total: pl.Expr, plan: Plan) -> pl.LazyFrame:
    """A value may be ranked as if it had some more rows at the node's own rate."""
    rate = total.cast(pl.Float64) / plan.response.side().weight
    if prior := plan.settings.rare_rows:
        rows = effective_rows(plan)
        rate = (rate - node_total.cast(pl.Float64) / plan.response.side("node_").weight) * rows / (rows + prior)
    return counts.sort(col("pair").cast(pl.Int64) * MOST_ORDERS + col("order"), rate, maintain_order=True)


def _all_subsets(counts: pl.LazyFrame, plan: Plan) -> pl.LazyFrame:
    """One run that passes through every subset, by moving one value in or out at each step."""
    numbered = counts.sort("pair", "bin").with_columns(number=pl.int_range(pl.len()).over("pair"))
    pairs = numbered.filter(number=0).select("pair", col("values").cast(pl.Int64))
    steps = pairs.join(_gray_code().lazy(), on="values", maintain_order="left_right").drop("values")
    moves = steps.join(numbered, on=["pair", "number"], maintain_order="left")
    return moves.with_columns(col(plan.response.counts) * col("sign")).drop("number", "sign")


@cache
def _gray_code() -> pl.DataFrame:
    """For each number of `values`: the `number` of the value that each step moves, and its `sign`: 1 in, or -1 out.

    The last value stays on the right until all subsets of the others have been seen. Then all move in, as in any run.
    """
    steps = []
    for values in range(2, ALL_SUBSETS_OF + 1):
        for step in range(1, 2 ** (values - 1)):
            number = (step & -step).bit_length() - 1
            steps.append((values, number, 1 if (step ^ step >> 1) >> number & 1 else -1))
        steps += [(values, number, 1) for number in range(values) if number != values - 2]
    return pl.DataFrame(steps, ["values", "number", "sign"], orient="row")


def extra_steps(values: int, plan: Plan) -> int:
    """How many more cuts than bins the scan of the subsets of so many values may have."""
    most = plan.settings.all_subsets_of
    return 0 if plan.response.labels == 1 else max(2 ** min(values, most) // 2, values * MOST_ORDERS * (values > most))


def multiway_candidates(counts: pl.LazyFrame, plan: Plan) -> pl.LazyFrame:
    """A branch for each bin. There is nothing to scan: each node and feature have one candidate."""
    response, settings = plan.response, plan.settings
    branches = counts.with_columns(
        gain=response.criterion.branch_gain(response.side(), response.side("node_")),
        information=split_information(response.side().weight, response.side("node_").weight),
        is_large=col("rows") >= (2 if settings.c45_rows else settings.min_leaf_rows),
    )
    kept = "node", "feature", "node_tolerance", "node_least_score", f"node_{response.weight}"
    splits = branches.group_by("pair").agg(
        col(*kept, "penalty").first(),
        col("gain", "information", "is_large").sum(),
        branches=pl.len(),
    )
    splits = splits.with_columns(score=score(col("gain"), col("information"), plan)).filter(
        (col("is_large") >= (2 if settings.c45_rows else col("branches").clip(2)))
        & (col("branches") <= (settings.max_leaves or MAX_NODES))
        & (col("score") >= col("node_least_score"))
    )
    if settings.min_gain and not settings.c45_gain:
        splits = splits.filter(gains_enough(col("gain"), col("information"), plan))
    return splits.select(
        *("node", "pair", "feature", "gain", "score", "node_tolerance"),
        penalty="penalty",
        information=col("information") if settings.criterion == "gain_ratio" else 1.0,
    )


def as_splits(winners: pl.DataFrame, counts: pl.DataFrame, cuts: pl.DataFrame, plan: Plan) -> list[Split]:
    """The winners as splits. Those that are no thresholds get the categories of each branch."""
    branches = defaultdict[int, list[Branch]](list)
    if nominal := [feature for feature in set(winners["feature"]) if plan.styles[feature] != "threshold"]:
        for pair, *branch in collected(_branches(winners.lazy().filter(is_among(nominal)), counts, cuts, plan)).rows():
            branches[pair].append(Branch(*branch))
    splits = map(Split, *(winners[name].to_list() for name in Split._fields[:-1]))
    pairs = zip(splits, winners["pair"].to_list(), strict=True)
    return [_branched(split, branches[pair]) if pair in branches else split for split, pair in pairs]


class Branch(NamedTuple):
    bins: list[int]  # that it lists, rising
    weight: int
    takes_others: bool  # whether it has the rare values, and those are many enough to judge new ones by


def _branches(winners: pl.LazyFrame, counts: pl.DataFrame, cuts: pl.DataFrame, plan: Plan) -> pl.LazyFrame:
    """A `pair` and a `Branch` in each row. The lowest value has the first branch, and missing values count as last."""
    group, is_pooled = col("group"), col("group") == POOL
    moves = cuts.lazy().select("pair", "order", "step", "group", "rows")
    moves = moves.join(winners.select("pair", "order", last="step"), on=["pair", "order"])
    sides = moves.filter(col("step") <= col("last")).group_by("pair", "group").agg(is_left=col("rows").sum() > 0)

    pool_rows = (effective_rows(plan) * is_pooled).sum().over("pair") if plan.settings.guarded else pl.lit(0)
    values = counts.lazy().join(winners, on="pair", how="semi", maintain_order="left")
    values = values.join(sides, on=["pair", "group"], how="left", maintain_order="left").with_columns(
        side=pl.when(is_among(plan.split_by("multiway"))).then(group).otherwise(col("is_left").fill_null(False)),
        takes_others=is_pooled & (pool_rows >= LEAST_POOL_ROWS),
        rank=pl.when(group > 0).then(group).otherwise(math.inf),
    )
    is_listed = (col("bin") == group) | (is_pooled & ~col("takes_others"))
    branches = values.group_by("pair", "side").agg(
        col("bin").filter(is_listed), col(plan.response.weight).sum(), col("takes_others").any(), col("rank").min()
    )
    return branches.sort("rank").drop("side", "rank")


def _branched(split: Split, branches: list[Branch]) -> Split:
    """Values that the node never saw go with its rare ones, or else with most rows."""
    heaviest = max(range(len(branches)), key=lambda at: branches[at].weight)
    missing = next((at for at, branch in enumerate(branches) if branch.bins[:1] == [0]), heaviest)
    other = next((at for at, branch in enumerate(branches) if branch.takes_others), heaviest)
    members = [branch.bins[1:] if branch.bins[:1] == [0] else branch.bins for branch in branches]
    return split._replace(members=members, missing=missing, other=other)
