"""Grow the tree to keep and its validation trees together, and gather their levels in one table of nodes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from pltree.learn.frontier import Frontier
from pltree.learn.grow import Chooser, Level, grow
from pltree.learn.plan import Plan
from pltree.learn.progress import Report
from pltree.learn.queries import integers, joined
from pltree.learn.search import lookahead
from pltree.learn.search.level import Search
from pltree.learn.search.splits import BinSplit
from pltree.learn.steer.start import Dictation
from pltree.learn.store.rows import Rows
from pltree.tree.model import Model


@dataclass(frozen=True)
class Forest:
    """Nodes are numbered level by level, so a parent comes before its children, and tree t has the root t."""

    totals: pl.DataFrame
    trees: pl.Series  # for each node
    parents: pl.Series  # a root is its own
    splits: dict[int, BinSplit]  # rising
    dictated: dict[int, int]  # as in a `Level`
    held: pl.DataFrame | None  # the `node_sums` of the held-out rows

    @classmethod
    def of(cls, levels: Iterable[Level]) -> "Forest":
        totals, held, trees, parents = [], [], list[int](), list[int]()
        splits, dictated, above = dict[int, BinSplit](), dict[int, int](), 0
        for level in levels:
            first, lineage = len(trees), level.frontier.lineage
            totals.append(level.frontier.totals)
            held += [] if level.held is None else [level.held]
            trees += lineage.trees
            parents += [above + parent for parent in lineage.parents] if first else trees
            splits |= {first + split.node: split for split in level.splits}
            dictated |= {first + node: own for node, own in level.dictated.items()}
            above = first
        return cls(joined(totals), integers(trees), integers(parents), splits, dictated, joined(held) if held else None)

    @cached_property
    def roots(self) -> int:
        return int(self.trees.max()) + 1  # type: ignore[arg-type]


def grown_forest(
    rows: Rows, trees: int, plan: Plan, start: Model | None, report: Report, chooser: Chooser | None = None
) -> Forest:
    levels = grow(
        Frontier.at_roots(rows, trees, plan),
        plan,
        chooser or _chooser(plan),
        Dictation(start, plan.layout, plan.rising),
    )
    return Forest.of(_reported(levels, plan, report))


def _chooser(plan: Plan) -> Chooser:
    if plan.settings.lookahead:
        return lookahead.as_asked
    return lookahead.as_rescue if plan.settings.sizes_itself and plan.settings.lookahead is None else Search.best_splits


def _reported(levels: Iterator[Level], plan: Plan, report: Report) -> Iterator[Level]:
    deepest = plan.settings.max_depth
    for depth, level in enumerate(levels, start=1):
        yield level
        settled = 1 - int(level.frontier.totals["rows"].sum()) / int(level.frontier.roots["rows"].sum())
        by_depth = depth / (depth + 20 if deepest is None else deepest + 1)
        report(0.25 + 0.7 * max(settled, by_depth), f"Growing level {depth + 1}")
