"""From a count matrix to every cut and its gain, by cumulative sums, and from those to the best.

Every split in two is a prefix of some *run*: all the bins of one feature in one node, in some `order`. For a number
that order is its own, and `categories.py` has the orders of categories. So one scan scores every kind of feature.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import polars as pl
from polars import col

from pltree.learn.criteria import TINY, split_information
from pltree.learn.grow.plan import Plan, is_among, once
from pltree.learn.queries import Frame
from pltree.tree.model import TIE

Contest = Literal["node", "pair"]  # whether one split is wanted for each node, or one for each of its features

MOST_ORDERS = 8  # in which many categories are scanned: one for each of the largest classes
NEVER = -math.inf  # the score of a cut that is not allowed
TIE_ORDER = [
    "feature",
    "threshold_bin",
    "value",
    "step",
]  # the earlier feature, the lower threshold, missing values left
STARTS_RUN = col("pair").ne_missing(col("pair").shift()) | (col("order") != col("order").shift())


class Split(NamedTuple):
    """A split in terms of bins. Its gain, penalty and score are totals, in the builder's units."""

    node: int
    feature: int
    gain: float = 0.0
    penalty: float = 0.0
    score: float = 0.0
    information: float = 1.0  # the split information, for a gain ratio
    missing_rows: int = 0
    missing: int = 0  # the branch of missing values,
    other: int = 0  # and that of categories which are no members
    # A threshold lies between these two bins, or between two order keys in them if they were opened.
    bin: int = 0
    next_bin: int = 0  # that of missing values, for "missing or not"
    value: int | None = None
    next_value: int | None = None
    members: Sequence[Sequence[int]] = ()  # any other split lists the bins of each branch

    @property
    def branches(self) -> int:
        return len(self.members) or 2


def context(nodes: pl.DataFrame, plan: Plan) -> pl.LazyFrame:
    """What the expressions of a search need to know about each node, in columns that start with `node_`."""
    return nodes.lazy().select("node", *_context_columns(plan))


def in_context(counts: pl.LazyFrame, context: Frame) -> pl.LazyFrame:
    return counts.join(context.lazy(), on="node", how="left", maintain_order="left")


@once
def _context_columns(plan: Plan) -> list[pl.Expr]:
    response, node = plan.response, plan.response.side()
    names = [*response.counts, "least_rows", "least_score", "opens", "is_exact"]
    columns = {"tolerance": col("loss") * TIE} | {name: col(name) for name in names}
    if plan.settings.guarded:
        columns |= {"nat": col("nat"), "effective_rows": col("effective_rows")}
    if response.classes.is_empty():
        columns |= {"mean": node.mean, "lowest": col("lowest") * response.zoom}
    else:
        columns["impurity"] = col("loss") / (node.weight + TINY)
    if response.labels > 1 and plan.split_by("subsets"):
        columns["classes"] = pl.sum_horizontal(col(response.sums) > 0)
        columns["ranking"] = pl.concat_list(node.sums).list.eval(
            pl.element().arg_sort(descending=True).head(MOST_ORDERS)
        )
    return [column.alias(f"node_{name}") for name, column in columns.items()]


@once
def unopened(plan: Plan) -> list[pl.Expr]:
    """The columns that opening or a guard may change, as they start."""
    columns = {"value": pl.lit(None, plan.key_dtype), "is_cut": pl.lit(True), "penalty": pl.lit(0.0)}
    return [col("is_coarse") & col("node_opens"), *(column.alias(name) for name, column in columns.items())]


def threshold_runs(counts: pl.LazyFrame, plan: Plan) -> pl.LazyFrame:
    """Missing values have the first bin, so a cumulative sum puts them on the left.

    A second run has that bin last, and so leaves them on the right. The cut before it asks "missing or not".
    """
    runs = counts.with_columns(order=pl.lit(0, pl.UInt8), is_cut=col("is_cut") & (col("bin") > 0), threshold_bin="bin")
    if not plan.has_gaps:
        return runs
    is_missing = col("bin") == 0
    again = runs.filter(col("bin").min().over("pair") == 0).sort(col("pair") * 2 + is_missing, maintain_order=True)
    return pl.concat([runs, again.with_columns(col("order") + 1)])


def scan(runs: pl.LazyFrame, contest: Contest, plan: Plan) -> pl.LazyFrame:
    """For the cut after each bin: the sums on its two sides, its `gain`, and the `score` that ranks it.

    Its `floor` is the score at which it would tie with the best of its contest, and be worth making.

    The left side is `cum_sum().over("pair", "order")`. But a window pays for each run, and a deep tree has a million
    short ones. So one `cum_sum` serves all: a run starts with its node's total on the right, takes off bin after bin,
    and so ends at 0, where the next one starts.
    """
    right, left, gain, ranking = _scan_columns(plan)
    tie = col("score").max().over(contest) - col("node_tolerance")
    return (
        runs.with_row_index("step")
        .with_columns(starts_run=STARTS_RUN)
        .with_columns(right)
        .with_columns(left)
        .with_columns(gain=gain)
        .with_columns(score=ranking)
        .with_columns(floor=pl.max_horizontal(tie, "node_least_score"))
    )


@once
def _scan_columns(plan: Plan) -> tuple[list[pl.Expr], list[pl.Expr], pl.Expr, pl.Expr]:
    response, names = plan.response, plan.response.counts
    at_start = {name: pl.when("starts_run").then(f"node_{name}").otherwise(0) for name in names}
    right = [(at_start[name] - col(name)).cum_sum().alias(f"right_{name}") for name in names]
    left = [(col(f"node_{name}") - col(f"right_{name}")).alias(f"left_{name}") for name in names]
    gain = response.criterion.gain(response.side("left_"), response.side("right_"), response.side("node_"))
    ranking = pl.when(is_allowed(plan)).then(score(col("gain"), information(plan), plan)).otherwise(NEVER)
    return right, left, gain, ranking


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
        allowed &= (direction * rise >= 0) | (col("bin").shift(-1) == 0)  # "missing or not" has no direction
    return allowed


def leaders(cuts: pl.LazyFrame, plan: Plan) -> pl.LazyFrame:
    """The cuts that reach their floor, each with the bin that follows it. Those beside a coarse bin must wait."""
    following = col("bin", "value", "is_coarse").shift(-1).name.prefix("next_")
    is_settled = ~col("is_coarse") & ~col("next_is_coarse")
    leads = cuts.with_columns(following).filter((col("score") >= col("floor")) & is_settled)
    return leads.select(
        col("node", "pair", "order", *TIE_ORDER, "gain", "penalty", "score", "node_tolerance", "bin"),
        col("next_bin", "next_value"),
        information=information(plan) if plan.settings.criterion == "gain_ratio" else 1.0,
        other=(col(f"right_{plan.response.weight}") > col(f"left_{plan.response.weight}")).cast(pl.UInt8),
    )


def best(candidates: pl.LazyFrame, contest: Contest) -> pl.LazyFrame:
    """Each contest's winner. Scores within a tolerance tie."""
    tied = candidates.filter(col("score") >= col("score").max().over(contest) - col("node_tolerance"))
    return tied.sort("node", *TIE_ORDER).filter(col(contest).is_first_distinct())


def first_best(rivals: list[Split], tolerance: float) -> Split:
    """As `best`, among one node's splits of different features."""
    enough = max(rival.score for rival in rivals) - tolerance
    return next(rival for rival in rivals if rival.score >= enough)


def with_missing(winners: pl.LazyFrame, counts: pl.LazyFrame, plan: Plan) -> pl.LazyFrame:
    """At a threshold, missing values go where the winning run had them, or if the node has none, with most rows."""
    if not plan.where(lambda bins: bins.feature.missing_share):
        return winners.with_columns(missing_rows=0, missing="other")
    gaps = counts.select("pair", "bin", missing_rows="rows").filter(bin=0).drop("bin")
    side = pl.when(col("missing_rows").is_null()).then("other").otherwise("order")
    return winners.join(gaps, on="pair", how="left").with_columns(col("missing_rows").fill_null(0), missing=side)
