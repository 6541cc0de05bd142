"""What the default does during growth. Each guard reaches the builder as a column, such as a `penalty`."""

import heapq
import math
from dataclasses import dataclass, field, replace

import polars as pl
from polars import col

from pltree.learn.criteria import TINY
from pltree.learn.grow.builder import ANY_SCORE, Chooser, Guard, Level, greedily
from pltree.learn.grow.lookahead import Lookahead
from pltree.learn.grow.plan import Plan, is_among, once
from pltree.learn.grow.search import Search
from pltree.learn.grow.splits import Split
from pltree.learn.queries import collected

CLEAR_NATS = 4  # a split that scores so much is no fluke
# Two features may matter only together, and then the first split gains nothing. So a node with this share of its
# tree's rows may make this many splits in a row that do not cover their penalty.
HUGE_SHARE, UNPAID_SPLITS = 1 / 3, 3
LARGE_SHARE = 0.05  # a node with so much of them goes on after weak splits, as a sharp rule may lie below
NEGLIGIBLE_ROWS = 4  # a split of amounts is weak if it saves less than the loss of so many of its level's rows
STANDARD_ERRORS = 1.5  # by which splits have clearly harmed the held-out rows
EXACT_DEPTH = 4  # down to which the default bounds the gain inside every bin
LEAST_STRENGTH = 0.15  # of the weakest split that `max_leaves` has room for, which a greedy one must have
MOST_TRIES = 16  # features that lookahead tries in a node


def guards_for(plan: Plan) -> list[Guard]:
    settings, guards = plan.settings, list[Guard]()
    if settings.pruning == "cv":
        guards.append(_sparing)
    if settings.sizes_itself:
        guards.append(EarlyStopping())
    gain_is_a_drop = not settings.multiway and settings.criterion not in ("gain_ratio", "twoing")
    if settings.max_leaves and gain_is_a_drop and not plan.start:
        guards.append(LeafLimit(max(settings.max_leaves - 1, 1)))
    return guards


def chooser_for(plan: Plan) -> Chooser:
    if plan.settings.lookahead:
        tries = min(max(500 // max(len(plan.searched), 1), 3), MOST_TRIES)
        return Lookahead(tries, tries)
    return _rescuing if plan.settings.sizes_itself and plan.settings.lookahead is None else greedily


def _rescuing(level: Level, search: Search) -> list[Split]:
    """Greedy, unless no split of the root shows any signal."""
    splits = search.best_splits()
    is_noise = not level.depth and splits and splits[0].score < CLEAR_NATS * level.nodes["nat"][splits[0].node]
    return Lookahead(1, MOST_TRIES)(level, search) if is_noise else splits


def _sparing(level: Level, _splits: list[Split]) -> Level:
    """Opening fewer bins is near enough to size a tree, and for the default's small nodes."""
    is_final, is_high = col("tree") == 0, level.depth <= EXACT_DEPTH
    is_exact = is_final & (is_high or not level.plan.settings.guarded)
    return replace(level, nodes=level.nodes.with_columns(opens=is_final | is_high, is_exact=is_exact))


@once
def penalty_for_luck(plan: Plan) -> pl.Expr:
    """The best of many candidates gains something by luck alone: about half the log of their number, in nats.

    For subsets that would be 0.35 a value, but where each value has about one event, luck gains up to 0.48.
    """
    cuts = pl.when(is_among(plan.coarse)).then("node_rows").otherwise(pl.len().over("pair")).cast(pl.Float64) - 1
    nats = pl.when(is_among(plan.split_by("threshold"))).then(cuts.clip(1).log() / 2).otherwise((cuts - 1) / 2)
    if multiway := plan.split_by("multiway"):  # nothing is picked, but each further branch has its own rates to fit
        nats = pl.when(is_among(multiway)).then((cuts - 1) * max(len(plan.response.classes) - 1, 1)).otherwise(nats)
    return (0.5 + nats) * col("node_nat")


@dataclass
class EarlyStopping:
    """A `Guard` that stops growth where pruning would only undo it.

    The best of many splits covers its penalty even in pure noise, so growth would go on to the last row. But each
    level shows what its splits did for the held-out rows. Splits are *weak* up to the score at which they have, all
    together, clearly done harm. A small node that was made by a weak split must find a stronger one, or stay a leaf.
    """

    root_rows: list[int] = field(default_factory=list)
    means: pl.Series = field(default_factory=pl.Series)  # of the last level's nodes
    unpaid: list[int] = field(default_factory=list)  # and how many splits in a row above each scored below 0
    harms: list[pl.DataFrame] = field(default_factory=list)  # the `score` of each split so far, and its `harm`

    def __call__(self, level: Level, splits: list[Split]) -> Level:
        response, nodes = level.plan.response, level.nodes
        means = pl.concat_arr(total / (response.side().weight + TINY) for total in response.side().sums)
        by_node = {split.node: split for split in splits}
        made_by = [by_node[parent] for parent in nodes["parent"]] if splits else []
        scores = pl.Series("score", [split.score for split in made_by] or [math.inf] * nodes.height, pl.Float64)
        own, weak = collected(nodes.lazy().select(means)).to_series(), 0.0
        if splits:
            self.unpaid = [self.unpaid[split.node] + 1 if split.score < 0 else 0 for split in made_by]
            held = level.held.lazy().with_columns(scores, own=own, above=pl.lit(self.means).gather(nodes["parent"]))
            # The squared error of its own means on the held-out rows, less that of its parent's.
            harm = (
                (col("own") - col("above")) * (col("own") + col("above") - means * 2)
            ).arr.sum() * response.side().weight
            self.harms.append(collected(held.filter(col("rows") > 0).select("score", harm=harm)))
            weak = _weakest_harmless(pl.concat(self.harms))
        else:
            self.root_rows, self.unpaid = nodes["rows"].to_list(), [0] * nodes.height
        self.means = own
        if response.classes.is_empty():  # a split where amounts hardly vary can be sure, and yet not pay for a leaf
            weak = max(weak, NEGLIGIBLE_ROWS * float(nodes["loss"].sum()) / float(nodes["effective_rows"].sum()))

        share = col("rows") / pl.lit(pl.Series(self.root_rows)).gather("tree")
        least = (
            pl.when(col("loss") < weak)
            .then(math.inf)
            .when((share >= HUGE_SHARE) & (pl.lit(pl.Series(self.unpaid)) < UNPAID_SPLITS))
            .then(ANY_SCORE)
            .when((share < LARGE_SHARE) & (pl.lit(scores) < weak))
            .then(weak)
            .otherwise(0.0)
        )
        return replace(level, nodes=collected(nodes.lazy().with_columns(least_score=least)))


def _weakest_harmless(harms: pl.DataFrame) -> float:
    clear_harm = col("harm").cum_sum() - STANDARD_ERRORS * (col("harm") ** 2).cum_sum().sqrt()
    rising = harms.lazy().sort("score", "harm").with_columns(harm=clear_harm)
    worst = collected(rising.filter((col("harm") == col("harm").max()) & (col("harm") > 0)))
    return max([0.0, *worst["score"].head(1)])


@dataclass
class LeafLimit:
    """A `Guard` for `max_leaves`.

    A split gets in only with all those above it, so its strength is the least gain on its path. Once a tree has as
    many splits as there is room for, a node whose whole loss is less than all their strengths cannot get in.
    That changes no tree. The default goes further, and makes no split with under a share of that strength.
    """

    room: int
    strengths: list[float] = field(default_factory=list)  # of the paths to the last level's nodes
    strongest: dict[int, list[float]] = field(default_factory=dict)  # for each tree

    def __call__(self, level: Level, splits: list[Split]) -> Level:
        trees = level.nodes["tree"].to_list()
        if not splits:
            self.strengths = [math.inf] * len(trees)
            return level
        by_parent = {split.node: min(self.strengths[split.node], split.gain) for split in splits}
        parents = level.nodes["parent"].to_list()
        self.strengths = [by_parent[parent] for parent in parents]
        for parent, tree in dict(zip(parents, trees, strict=True)).items():
            heap = self.strongest.setdefault(tree, [])
            (heapq.heappush if len(heap) < self.room else heapq.heappushpop)(heap, by_parent[parent])
        least = [self.strongest[tree][0] * (1 - 1e-9) * (len(self.strongest[tree]) == self.room) for tree in trees]
        worthwhile = pl.when(col("least_score") >= 0).then(
            pl.max_horizontal("least_score", pl.Series(least) * LEAST_STRENGTH)
        )
        raised = pl.when(col("loss") < pl.Series(least)).then(math.inf).otherwise(worthwhile.otherwise("least_score"))
        return replace(level, nodes=level.nodes.with_columns(least_score=raised))
