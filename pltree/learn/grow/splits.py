"""From a count matrix to every cut and its gain, by cumulative sums.

Every split in two is a prefix of some *run*: the bins of one feature in one node, in some order. For a number that
order is its own, and `categories.py` has the orders of categories. So one scan scores every kind of feature.
"""

import math
from typing import Literal

import polars as pl
from polars import col

from pltree.learn.criteria import TINY, split_information
from pltree.learn.grow.plan import Plan, is_among, once

Contest = Literal["node", "pair"]  # whether one split is wanted for each node, or one for each of its features

NEVER = -math.inf  # the score of a cut that is not allowed
# Ties go to the earlier feature, the lower threshold, and missing values on the left.
TIE_ORDER = ["feature", "place", "value", "step"]


def threshold_runs(counts: pl.LazyFrame, plan: Plan) -> pl.LazyFrame:
    """Missing values have the first bin, so a cumulative sum puts them on the left.

    A second run without that bin leaves them on the right. Its last cut asks "missing or not".
    """
    runs = counts.with_columns_seq(order=pl.lit(0, pl.UInt8), is_cut=col("is_cut") & (col("bin") > 0), place="bin")
    if not plan.has_gaps:
        return runs
    again = runs.filter((col("bin") > 0) & (col("bin").min().over("pair") == 0))
    return pl.concat([runs, again.with_columns(col("order") + 1)])


def scan(runs: pl.LazyFrame, plan: Plan) -> pl.LazyFrame:
    """For the cut after each bin: the sums on its two sides, its `gain`, and the `score` that ranks it."""
    cuts = runs.with_row_index("step")
    for columns in _scan_columns(plan):
        cuts = cuts.with_columns_seq(columns)
    return cuts


@once
def _scan_columns(plan: Plan) -> list[list[pl.Expr]]:
    """The left side of a cut is `col(name).cum_sum().over("pair", "order")`. But that takes twenty times as long
    where runs are short. So one sum goes on through all runs, and each run takes off what came before it."""
    names, response = plan.response.counts, plan.response
    starts_run = col("pair").ne_missing(col("pair").shift()) | (col("order") != col("order").shift())
    gain = response.criterion.gain(*map(response.side, ("left_", "right_", "node_")))
    return [
        [starts_run.alias("starts_run"), *(col(name).cum_sum().alias(f"left_{name}") for name in names)],
        [(col("step") * col("starts_run")).cum_max().alias("start")],
        [col(f"left_{name}") - (col(f"left_{name}") - col(name)).gather("start") for name in names],
        [(col(f"node_{name}") - col(f"left_{name}")).alias(f"right_{name}") for name in names],
        [gain.alias("gain")],
        [pl.when(is_allowed(plan)).then(score(col("gain"), information(plan), plan)).otherwise(NEVER).alias("score")],
    ]


def score(gain: pl.Expr, information: pl.Expr, plan: Plan) -> pl.Expr:
    """The gain less any penalty. For a gain ratio, that over the split information."""
    penalised = gain if plan.penalty is None else gain - col("penalty")
    return penalised / (information + TINY) if plan.settings.ranks_by_ratio else penalised


def information(plan: Plan, moved: pl.Expr | float = 0.0) -> pl.Expr:
    """The split information of a cut, if so much weight were moved from its left to its right."""
    left, right, node = (plan.response.side(side).weight for side in ("left_", "right_", "node_"))
    return split_information(left - moved, node) + split_information(right + moved, node)


def gains_enough(gain: pl.Expr, information: pl.Expr, plan: Plan) -> pl.Expr:
    """For `min_gain`, which is about the gain for a unit of weight as users see it."""
    per_weight = plan.response.true_loss((gain + col("node_tolerance")) / plan.response.side("node_").weight)
    return per_weight >= plan.settings.min_gain * (information if plan.settings.ranks_by_ratio else 1)


def is_allowed(plan: Plan) -> pl.Expr:
    """The constraints on a cut. A new one goes here."""
    least_rows = col("node_least_rows")
    if plan.settings.c45_rows:  # whose larger minimum is for thresholds alone
        least_rows = pl.when(is_among(plan.split_by("subsets"))).then(2).otherwise(least_rows)
    allowed = col("is_cut") & (pl.min_horizontal("left_rows", "right_rows") >= least_rows)
    if plan.settings.min_gain and not plan.settings.c45_gain:
        allowed &= gains_enough(col("gain"), information(plan), plan)
    if monotone := {at: plan.features[at].feature.monotone for at in plan.where(lambda bins: bins.feature.monotone)}:
        direction = col("feature").replace_strict(monotone, default=0, return_dtype=pl.Int8) * plan.rising
        rise = plan.response.side("right_").mean - plan.response.side("left_").mean
        is_missing_or_not = col("starts_run").shift(-1, fill_value=True)
        allowed &= (direction * rise >= 0) | is_missing_or_not
    return allowed


def with_floor(cuts: pl.LazyFrame, contest: Contest) -> pl.LazyFrame:
    """Add the `floor`: the score at which a cut would tie with the best of its contest, and be worth making."""
    best = col("score").max().over(contest)
    return cuts.with_columns(floor=pl.max_horizontal(best - col("node_tolerance"), "node_least_score"))


def leaders(cuts: pl.LazyFrame, plan: Plan) -> pl.LazyFrame:
    """The cuts that reach their floor, each with the bin that follows it. Those beside a coarse bin must wait."""
    following, leads, columns = _leader_columns(plan)
    return cuts.with_columns_seq(following).filter(leads).select_seq(columns)


@once
def _leader_columns(plan: Plan) -> tuple[list[pl.Expr], pl.Expr, list[pl.Expr]]:
    following = [
        col("bin", "value", "is_coarse").shift(-1).name.prefix("next_"),
        col("starts_run").shift(-1, fill_value=True).alias("is_last"),
    ]
    leads = (col("score") >= col("floor")) & ~col("is_coarse") & (col("is_last") | ~col("next_is_coarse"))
    columns = [
        col("node", "pair", "order", *TIE_ORDER, "gain", "penalty", "score", "node_tolerance", "bin", "next_value"),
        pl.when(~col("is_last")).then("next_bin"),
        (information(plan) if plan.settings.criterion == "gain_ratio" else pl.lit(1.0)).alias("information"),
        (plan.response.side("left_").weight / plan.response.side("node_").weight).alias("left_share"),
    ]
    return following, leads, columns


def best(candidates: pl.LazyFrame, contest: Contest) -> pl.LazyFrame:
    """Each contest's winner. Scores within a tolerance tie."""
    tied = candidates.filter(col("score") >= col("score").max().over(contest) - col("node_tolerance"))
    return tied.sort("node", *TIE_ORDER).unique(contest, keep="first", maintain_order=True)
