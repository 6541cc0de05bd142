"""Grow trees a level at a time.

Every row has been given a bin for each feature, and is tagged with the node that it is in. One step then does this
for all the open nodes of a level at once:

1. *Count* (`counts.py`): group the rows by node, feature, bin and class. That is the count matrix.
2. *Scan* (`search/scan.py`): a cumulative sum along each feature's bins gives both sides of every cut, and so its gain.
3. *Open* (`search/refine.py`): the few bins that could hide a better cut are replaced by their values, and rescanned.
4. *Choose* (`search/choose.py`): each node takes its best cut.
5. *Route* (`route.py`): filter the rows to those whose node was split, and tag each with its child.

Below, `choose(search)` does the first four, and `frontier.descend` the last. The next step goes on with the rows that
are left. That is the textbook recursion, written as a loop so that Python's call stack sets no limit. Validation trees
are simply more roots in the first level. docs/how-it-works.md leads up to this from a learner of 40 lines.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import polars as pl

from pltree.errors import PltreeError
from pltree.learn import stopping
from pltree.learn.frontier import Frontier
from pltree.learn.plan import Plan
from pltree.learn.prune.early_stopping import EarlyStopping
from pltree.learn.search.level import Search
from pltree.learn.search.splits import BinSplit
from pltree.learn.steer.start import Dictation
from pltree.learn.totals import node_sums
from pltree.tree.model import MAX_DEPTH, MAX_NODES

Chooser = Callable[[Search], list[BinSplit]]  # `Search.best_splits`, or one that looks ahead


@dataclass(frozen=True)
class Level:
    frontier: Frontier
    splits: list[BinSplit]  # in order of node; none in the last level
    dictated: dict[int, int]  # for the nodes whose split is dictated, the id of theirs in the starting tree
    held: pl.DataFrame | None  # the `node_sums` of the held-out rows


def grow(frontier: Frontier, plan: Plan, choose: Chooser, start: Dictation) -> Iterator[Level]:
    trees, grown = len(frontier.lineage), 0
    dictated, strongest = start.at_roots(trees), stopping.Strongest.of(trees, plan, start.is_given)
    early, has_folds = EarlyStopping(), trees > 1 and plan.settings.pruning == "cv"
    while True:
        held = node_sums(frontier.rows, frontier.totals.height, plan.outcomes, "held") if has_folds else None
        if held is not None and plan.settings.sizes_itself:
            early = early.with_level(frontier, held, plan)
        if plan.settings.sizes_itself:
            frontier = replace(frontier, weak_merit=max(early.weak_merit, stopping.negligible_merit(frontier, plan)))

        nodes = [node for node in stopping.open_nodes(frontier, plan, strongest.least_losses) if node not in dictated]
        search = Search.of(frontier, nodes, plan)
        splits = choose(search) if nodes else []
        splits = sorted(splits + start.splits(dictated)) if dictated else splits
        yield Level(frontier, splits, dictated, held)
        if not splits:
            return

        frontier = frontier.descend(splits, plan, search.histograms)
        dictated, strongest = start.below(dictated, frontier.lineage), strongest.with_level(frontier)
        grown += len(frontier.lineage)
        if frontier.depth > MAX_DEPTH or grown >= MAX_NODES * trees:
            raise PltreeError(
                f"The tree would pass the limit of {MAX_DEPTH:,} levels or {MAX_NODES:,} nodes. "
                "Pass max_depth or min_samples_leaf."
            )
