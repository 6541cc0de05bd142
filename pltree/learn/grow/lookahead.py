"""Judge a node's best few splits by the best splits below them too. Each is made, looked at and forgotten."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice

import polars as pl
from polars import col

from pltree.learn.grow.builder import Forest, Level, grow
from pltree.learn.grow.search import Search, ranked
from pltree.learn.grow.splits import Split
from pltree.learn.queries import collected, scrambled
from pltree.learn.store.rows import Shard

SAMPLE_ROWS = 20_000  # of a level, on which splits are tried
EVEN_SHARE = 0.49  # of a node's rows, on each side of a cut through its middle
# A gain now is worth a little more than the same gain a level down, or a useless split before a perfect one would tie.
DISCOUNT = 0.95
LEAST_WORTH = 0.75  # of `alpha`, that a split and those below it must have for growth to go on


@dataclass(frozen=True)
class Lookahead:
    """A `Chooser`. It tries the best cut of so many `features`, and a cut through the middle of as many as `middles`.

    Where two features only matter together, the best cut of either is a fluke near one end.
    """

    features: int
    middles: int = 0
    levels: int = 1  # of greedy splits below each try
    alpha: float = 0.0  # what a split below must score to count at all

    def __call__(self, level: Level, search: Search) -> list[Split]:
        settings = search.plan.settings
        if level.depth + 1 in (settings.max_depth, (settings.max_leaves or 0) - 1):
            return search.best_splits()
        if settings.guarded:  # bounds would open most bins of every weak feature
            search = replace(search, nodes=search.nodes.with_columns(is_exact=False))
        tries = _best_few(search, self.features)
        if self.middles and not settings.c45_gain:  # whose corrections are defined for a feature's best cut only
            even = pl.max_horizontal("least_rows", (col("rows") * EVEN_SHARE).cast(pl.Int64))
            evenly = Search(
                search.counter, search.nodes.with_columns(least_rows=even), replace(search.plan, penalty=None)
            )
            tries += _best_few(evenly, self.middles)
        best = dict[int, tuple[float, Split]]()
        for split, below in zip(tries, self._scores_below(tries, level), strict=True):
            worth = split.score + below
            if split.node not in best or worth > best[split.node][0] + 1e-12 * abs(worth):
                best[split.node] = worth, split
        return [split for worth, split in best.values() if not self.alpha or worth >= LEAST_WORTH * self.alpha]

    def _scores_below(self, tries: list[Split], level: Level) -> list[float]:
        """All tries are made at once, each on its own copy of a sample of its node's rows."""
        if not tries:
            return []
        every = -(-int(level.nodes["rows"].sum()) // SAMPLE_ROWS)
        settings = level.plan.settings
        sizes = {name: -(-getattr(settings, name) // every) for name in ("min_leaf_rows", "min_split_rows")}
        plan = replace(level.plan, settings=replace(settings, **sizes))
        copies = pl.DataFrame(
            {"node": [split.node for split in tries], "copy": range(len(tries))},
            dict.fromkeys(("node", "copy"), pl.UInt32),
        )
        rows = level.rows.map(partial(_sampled, every=every, copies=copies))
        sample = replace(level, rows=rows, nodes=level.nodes[copies["node"]], plan=plan)
        children = sample.below([split._replace(node=copy) for copy, split in enumerate(tries)], None)
        forest = Forest.of(islice(grow(children, guards=[_between_bins]), self.levels))
        parents, below = forest.nodes["parent"].to_list(), [0.0] * len(tries)
        worth = [0.0] * forest.nodes.height
        for node, split in reversed(forest.splits.items()):
            worth[node] = DISCOUNT * max(worth[node] + split.score * every - self.alpha * (split.branches - 1), 0.0)
            (worth if node >= children.nodes.height else below)[parents[node]] += worth[node]
        return below


def _best_few(search: Search, count: int) -> list[Split]:
    """The splits of each node's best features. The default picks those before it opens any bin."""
    search = search.narrowed(count) if search.plan.settings.guarded else search
    return list(chain.from_iterable(ranked(search.feature_splits(), count)))


def _between_bins(level: Level, _splits: list[Split]) -> Level:
    return replace(level, nodes=level.nodes.with_columns(opens=False))


def _sampled(shard: Shard, every: int, copies: pl.DataFrame) -> Shard:
    is_sampled = scrambled(col("row").cast(pl.Int64) + shard.start, 0) % every == 0
    rows = copies.lazy().join(
        shard.rows.lazy().filter(~col("held") & is_sampled), on="node", maintain_order="left_right"
    )
    return replace(shard, rows=collected(rows.with_columns(node="copy").select(shard.rows.columns)).rechunk())
