"""Which nodes are worth counting, and which splits are worth making."""

import heapq
import math
from collections import defaultdict
from dataclasses import dataclass
from typing import ClassVar

import polars as pl

from pltree.learn.count.criteria import squared_saving
from pltree.learn.queries import look_up
from pltree.learn.search.search import SplitRules
from pltree.learn.search.splits import Splits

# Two features may matter only together, and then the first split gains nothing. So a node that holds this share of
# its tree's rows may make this many splits in a row that do not pay their charge.
GAMBLE_SHARE = 1 / 3
GAMBLES = 3
# Once this many levels in a row have made the held-out rows worse, even shrinkage finds nothing further down.
LOSING_LEVELS = 6


@dataclass(frozen=True)
class Stops:
    max_depth: int | None
    max_leaves: int | None
    min_split_rows: int
    min_loss_share: float  # of the loss left in its tree, that a node must hold to be split
    must_pay: bool  # whether a split's gain must cover its charge


class Stopper:
    """The stopping rules, and what they remember while trees grow."""

    AT_ROOT: ClassVar = {"weakest": pl.lit(math.inf), "gambles": pl.lit(0, pl.Int64)}

    def __init__(self, stops: Stops, rules: SplitRules) -> None:
        self.stops, self.has_features = stops, rules.features.height > 0
        is_binary = "multiway" not in rules.features["style"]
        self.gain_is_drop = is_binary and rules.criterion not in ("gain_ratio", "twoing")
        self.means, self.losing_levels = rules.statistics.means(), 0
        self.roots = pl.DataFrame()
        self.losses: list[float] = []  # of each tree as it stands
        self.strongest: dict[int, list[float]] = defaultdict(list)

    def with_open(self, nodes: pl.DataFrame, depth: int) -> pl.DataFrame:
        if depth == 0:
            self.roots, self.losses = nodes, (nodes["mass"] * nodes["impurity"]).to_list()
        stops = self.stops
        may_deepen = self.has_features and depth != stops.max_depth and depth + 1 != stops.max_leaves
        is_open = ~pl.col("pure") & (pl.col("rows") >= stops.min_split_rows) & may_deepen
        if stops.min_loss_share or stops.max_leaves:
            least = pl.Series([self._least_loss(tree) for tree in range(self.roots.height)])
            is_open &= pl.col("mass") * pl.col("impurity") >= look_up(least, "tree")
        return nodes.with_columns(open=is_open)

    def worth_making(self, winners: pl.DataFrame, nodes: pl.DataFrame) -> pl.DataFrame:
        if not self.stops.must_pay:
            return winners
        is_large = pl.col("rows") >= GAMBLE_SHARE * look_up(self.roots["rows"], "tree")
        may_gamble = nodes.select(is_large & (pl.col("gambles") < GAMBLES)).to_series()
        return winners.filter((pl.col("merit") >= 0) | look_up(may_gamble, "node"))

    def inherited(self, nodes: pl.DataFrame) -> dict[str, pl.Expr]:
        """What a split hands to its children: the `weakest` drop in loss on their path, and the run of `gambles`."""
        return {
            "weakest": pl.min_horizontal(_drop(nodes), look_up(nodes["weakest"], "node")),
            "gambles": (look_up(nodes["gambles"], "node") + 1) * (pl.col("merit") < 0),
        }

    def note(self, splits: Splits, nodes: pl.DataFrame) -> None:
        """Take account of a level's splits."""
        if not (self.gain_is_drop and (self.stops.max_leaves or self.stops.min_loss_share)):
            return
        made = splits.nodes.select(look_up(nodes["tree"], "node"), drop=_drop(nodes), **self.inherited(nodes))
        for tree, drop, weakest in made.select("tree", "drop", "weakest").iter_rows():
            self.losses[tree] -= drop
            if self.stops.max_leaves:
                heap = self.strongest[tree]
                (heapq.heappushpop if len(heap) == self.stops.max_leaves - 1 else heapq.heappush)(heap, weakest)

    def has_overgrown(self, parents: pl.DataFrame, children: pl.DataFrame, held: pl.DataFrame | None) -> bool:
        """Take account of how a new level does on the held-out rows."""
        if held is None or not self.stops.must_pay:
            return False
        saving = squared_saving(parents.select(self.means)[children["parent"]], children.select(self.means))
        self.losing_levels = self.losing_levels + 1 if held.select(saving.sum()).item() < 0 else 0
        return self.losing_levels == LOSING_LEVELS

    def _least_loss(self, tree: int) -> float:
        """With enough splits for `max_leaves` that each save x, a node that holds less than x cannot get in."""
        heap = self.strongest[tree]
        beaten = heap[0] * (1 - 1e-9) if heap and len(heap) + 1 == self.stops.max_leaves else 0.0
        return max(beaten, self.losses[tree] * self.stops.min_loss_share)


def _drop(nodes: pl.DataFrame) -> pl.Expr:
    return pl.col("gain") * look_up(nodes["mass"], "node")
