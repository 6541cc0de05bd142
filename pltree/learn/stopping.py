"""Which nodes are worth searching, and what a split of each must gain."""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from pltree.learn.frontier import Frontier
from pltree.learn.plan import Plan
from pltree.learn.queries import filled, gathered, integers, positions
from pltree.tree.model import TIE

# Two features may matter only together, and then the first split gains nothing. So a node that holds this share of
# its tree's rows may make this many splits in a row that do not cover their charge.
UNPAID_SHARE, UNPAID_SPLITS = 1 / 3, 3
PATIENT_SHARE = 0.05  # a node with so much of them goes on after weak splits, as a sharp rule may lie below
EVEN_SHARE = 0.49  # of a node's rows, on each side of a cut through its middle
NEGLIGIBLE_ROWS = 4  # a split is weak if it saves less than the loss of so many of its level's rows
EXACT_NODES = 16  # in a wider level, a validation tree cuts between bins, which is near enough to size a tree
_NO_FLOOR = -1e300


def open_nodes(frontier: Frontier, plan: Plan, least_losses: Sequence[float] = ()) -> list[int]:
    """`least_losses` has, for each tree, the loss that a node must hold."""
    totals, settings, depth = frontier.totals, plan.settings, frontier.depth
    if not plan.features or depth == settings.max_depth or depth + 1 == settings.max_leaves:
        return []
    is_open = ~totals["pure"] & (totals["rows"] >= settings.min_split_rows)
    if frontier.weak_merit or any(least_losses):
        least = [max(loss, frontier.weak_merit) for loss in least_losses or [0.0] * frontier.roots.height]
        is_open &= totals["impurity"] * totals["unit"] >= pl.Series(
            [least[tree] for tree in frontier.lineage.trees], dtype=pl.Float64
        )
    return positions(is_open).to_list()


def negligible_merit(frontier: Frontier, plan: Plan) -> float:
    """Amounts may vary far less in some nodes than in others. A split there can be sure, and yet not pay for a leaf."""
    if not plan.outcomes.classes.is_empty():
        return 0.0
    totals = frontier.totals
    return NEGLIGIBLE_ROWS * float((totals["impurity"] * totals["unit"]).sum()) / float(plan.evidence_of(totals).sum())


@dataclass(frozen=True)
class Strongest:
    """For each tree, the `weakest` gains of its strongest splits, as many as `max_leaves` has room for.

    Once that is full, a node whose whole loss is less than all of them cannot get in.
    """

    gains: list[list[float]]
    room: int  # 0 where the rule does not hold

    @classmethod
    def of(cls, trees: int, plan: Plan, has_start: bool) -> "Strongest":
        settings = plan.settings
        is_drop = not settings.multiway and settings.criterion not in ("gain_ratio", "twoing")
        return cls([[] for _ in range(trees)], (settings.max_leaves or 1) - 1 if is_drop and not has_start else 0)

    def with_level(self, frontier: Frontier) -> "Strongest":
        if not self.room:
            return self
        gains, lineage = [list(of_tree) for of_tree in self.gains], frontier.lineage
        for tree, weakest, branch in zip(lineage.trees, lineage.weakest, lineage.branches, strict=True):
            gains[tree] += [weakest] * branch
        return Strongest([heapq.nlargest(self.room, of_tree) for of_tree in gains], self.room)

    @property
    def least_losses(self) -> list[float]:
        return [gains[-1] * (1 - 1e-9) if gains and len(gains) == self.room else 0.0 for gains in self.gains]


def with_demands(frontier: Frontier, nodes: list[int], plan: Plan) -> pl.DataFrame:
    """The `totals` of some nodes, with their number as `node`, and with what their splits must meet:

    tolerance        within which merits tie
    floor            the least merit
    least_rows       on each side of a cut, where `Rules.limits_rows`
    least_gain       where `Rules.limits_gain`
    low, high        the bounds on the mean, where `Rules.monotone`
    is_exact         whether bins are opened, where `Plan.opens_bins`
    nat              the gain that amounts to one nat of log-likelihood, where `Rules.charged`
    """
    settings, rules, numbers = plan.settings, plan.rules, integers(nodes)
    totals = frontier.totals if len(nodes) == frontier.totals.height else gathered(frontier.totals, numbers)
    tolerance = totals["impurity"] * totals["unit"] * TIE
    columns = {"node": numbers, "tolerance": tolerance, "floor": filled(len(nodes), _NO_FLOOR, pl.Float64)}
    if rules.limits_rows:
        columns["least_rows"] = _least_rows(totals["rows"], plan)
    if rules.limits_gain:
        columns["least_gain"] = totals["unit"] * settings.min_gain - tolerance
        columns["floor"] = columns["floor" if rules.charged else "least_gain"]
    if rules.monotone:
        columns["low"] = pl.Series([frontier.lineage.bounds[node][0] for node in nodes], dtype=pl.Float64)
        columns["high"] = pl.Series([frontier.lineage.bounds[node][1] for node in nodes], dtype=pl.Float64)
    if plan.opens_bins:
        is_narrow = len(frontier.lineage) <= EXACT_NODES * frontier.roots.height
        is_exact = [not plan.is_rough and (is_narrow or frontier.lineage.trees[node] == 0) for node in nodes]
        columns["is_exact"] = pl.Series(is_exact, dtype=pl.Boolean)
    if rules.charged:
        columns["nat"] = gain_per_nat(totals, plan) * totals["unit"]
    if settings.sizes_itself:
        columns["floor"] = _least_merits(frontier, nodes, totals["rows"].to_list())
    return totals.hstack([column.alias(name) for name, column in columns.items()])


def _least_merits(frontier: Frontier, nodes: list[int], rows: list[int]) -> pl.Series:
    lineage, wholes = frontier.lineage, frontier.roots["rows"].to_list()

    def least_merit(node: int, size: int) -> float:
        share = size / max(wholes[lineage.trees[node]], 1)
        if share >= UNPAID_SHARE and lineage.unpaid[node] < UNPAID_SPLITS:
            return _NO_FLOOR
        if share < PATIENT_SHARE and lineage.merits[node] < frontier.weak_merit:
            return frontier.weak_merit
        return 0.0

    return pl.Series(list(map(least_merit, nodes, rows)), dtype=pl.Float64)


def gain_per_nat(totals: pl.DataFrame, plan: Plan) -> pl.Series:
    """To first order, and as users see gains."""
    criterion, evidence = plan.settings.criterion, plan.evidence_of(totals)
    if criterion in ("entropy", "gain_ratio"):
        return filled(totals.height, 1 / math.log(2), pl.Float64) / evidence
    nat = totals["impurity"] * ((1 if criterion == "twoing" else 2) / max(len(plan.outcomes.classes) - 1, 1)) / evidence
    if criterion == "poisson":  # counts vary at least as much as Poisson's law says
        least = filled(totals.height, 1 / plan.exposure_unit, pl.Float64) / totals["mass"]
        return nat.zip_with(nat > least, least)
    return nat


def _least_rows(rows: pl.Series, plan: Plan) -> pl.Series:
    least = filled(len(rows), plan.settings.min_leaf_rows, pl.Float64)
    if plan.settings.c45_rows:
        least = (rows / (10 * len(plan.outcomes.classes))).clip(2, 25) - 1e-9
    return (rows * EVEN_SHARE).floor().clip(least) if plan.even_cuts else least
