"""Exact thresholds in large nodes, without sorting every feature.

Counting a feature's codes in coarse groups is cheap. A cut inside a group can do no better than the cuts on both
sides of it would if the group's own rows cost nothing, since adding rows to a branch never lowers its loss.
A feature whose bound is below a gain that is already in hand cannot win, and is not counted in full.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import polars as pl

from pltree.learn.count.counts import Counter
from pltree.learn.queries import in_parallel, look_up, run
from pltree.learn.search.search import Search, SplitRules

GROUPS = 512
_ROWS_PER_GROUP = 3  # on average, in a node that is screened
_WORTH_SCREENING = 8_000  # rows in all such nodes
_ROUNDING = 1e-9  # of the node's impurity


def can_screen(rules: SplitRules) -> bool:
    """The bound is one on a drop in class impurity, so that alone must decide the winner."""
    return rules.criterion in ("gini", "entropy") and not rules.guarded


class Screen:
    def __init__(self, fine: Counter, is_threshold: pl.Series) -> None:
        wide = pl.lit(is_threshold) & (pl.lit(fine.sizes) > 2 * GROUPS)
        self.widths = pl.select(pl.when(wide).then((pl.lit(fine.sizes) - 2) // GROUPS + 1).otherwise(1)).to_series()
        self.fine = fine
        self.coarse = replace(fine, sizes=(fine.sizes + self.widths - 2) // self.widths + 1, widths=self.widths)

    def matrices(self, search: Search) -> Iterator[pl.DataFrame]:
        """The full matrices of a level's pairs that might win."""
        nodes = search.totals
        is_large = nodes["open"] & (nodes["rows"] >= _ROWS_PER_GROUP * GROUPS)
        if (self.widths == 1).all() or nodes["rows"].filter(is_large).sum() < _WORTH_SCREENING:
            self.coarse.forget()
            yield from self.fine.level(nodes)
            return
        self.fine.forget()
        found = pl.concat(
            in_parallel(partial(self._prospects, search), self.coarse.level(nodes.with_columns(open=is_large)))
        )
        in_hand = pl.col("gain").filter("reached").max().over("node").fill_null(0.0)
        hopeful = found.filter(pl.col("gain") >= in_hand - _ROUNDING * look_up(nodes["impurity"], "node"))
        small = self.fine.pairs_of(nodes["open"] & ~is_large)
        yield from self.fine.pairs(pl.concat([hopeful["pair"], small]), nodes)

    def _prospects(self, search: Search, matrix: pl.DataFrame) -> pl.DataFrame:
        """For each pair, the best `gain` that is `reached` between groups, and the bound on those within."""
        reached = search.options(matrix).select("pair", "node", "gain", reached=True)
        grouped = matrix.filter(look_up(self.widths > 1, pl.col("pair") % len(self.widths)))
        return pl.concat([reached, _bounds(search, grouped).with_columns(reached=False)])


def _bounds(search: Search, matrix: pl.DataFrame) -> pl.DataFrame:
    sides = search.rules.statistics.with_means(search.candidates.around_each(matrix), "left_", "right_")
    costs = [search.cost(search.branch(side)).fill_nan(0.0) for side in ("left_", "right_")]
    gains = sides.select("pair", "node", gain=search.drop(costs[0] + costs[1]))
    return run(gains.group_by("pair", "node").max())
