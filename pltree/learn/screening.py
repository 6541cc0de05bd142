"""Exact thresholds in large nodes, without sorting every feature.

Counting a feature's codes in coarse groups is cheap. A cut inside a group can do no better than the cuts on both
sides of it would if the group's own rows cost nothing, since adding rows to a branch never lowers its loss.
A feature whose bound is below a gain that is already in hand cannot win, and is not counted in full.
"""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from pltree.learn.counts import Counter
from pltree.learn.queries import look_up, run
from pltree.learn.search import Search, SplitRules

GROUPS = 512
_WORTH_SCREENING = 3 * GROUPS  # rows in an average node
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
        rows = nodes.filter("open")["rows"]
        if (self.widths == 1).all() or rows.sum() < _WORTH_SCREENING * len(rows):
            self.coarse.forget()
            yield from self.fine.level(nodes)
            return
        self.fine.forget()
        reached, bounds = [], []
        for matrix in self.coarse.level(nodes):
            reached.append(search.options(matrix).select("pair", "node", "gain"))
            bounds.append(_bounds(search, matrix.filter(look_up(self.widths > 1, pl.col("pair") // nodes.height))))
        in_hand = pl.concat(reached).group_by("node").agg(best=pl.col("gain").max())
        enough = pl.col("best").fill_null(0.0) - _ROUNDING * look_up(nodes["impurity"], "node")
        hopeful = pl.concat(reached + bounds).join(in_hand, on="node", how="left").filter(pl.col("gain") >= enough)
        yield from self.fine.pairs(hopeful["pair"], nodes)


def _bounds(search: Search, matrix: pl.DataFrame) -> pl.DataFrame:
    sides = search.rules.statistics.with_means(search.candidates.around_each(matrix), "left_", "right_")
    costs = [search.cost(search.branch(side)).fill_nan(0.0) for side in ("left_", "right_")]
    gains = sides.select("pair", "node", gain=search.drop(costs[0] + costs[1]))
    return run(gains.group_by("pair", "node").max(), matrix.height)
