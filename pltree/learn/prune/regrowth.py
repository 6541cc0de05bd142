"""With `max_leaves`, every leaf counts. So the default grows its final tree again, looking two levels ahead.

A split is then judged as pruning will judge it: by the loss that its shrunk estimates save, less its charge and the
price of a leaf.
"""

from dataclasses import dataclass, replace

import polars as pl

from pltree.learn.frontier import Frontier
from pltree.learn.prune.figures import Figures, loss_per_nat, over_children
from pltree.learn.prune.pruner import Pruner, charged_nats, evidence_of
from pltree.learn.prune.shrinkage import Shrinker
from pltree.learn.prune.validation import Choice
from pltree.learn.queries import integers
from pltree.learn.search.level import Search
from pltree.learn.search.lookahead import Lookahead
from pltree.learn.search.splits import BinSplit
from pltree.learn.store.rows import Shard

FEATURES, LEVELS = 4, 2  # tried in each node, and grown below each try
LEAST_SAVING = 0.15  # of the price, that a split must save for growth to go on below it
MOST_CELLS = 5_000_000  # rows times features, above which that takes too long


def is_affordable(pruner: Pruner) -> bool:
    return int(pruner.forest.totals["rows"][0]) * pruner.plan.features <= MOST_CELLS


def only_first_tree(shard: Shard) -> Shard:
    return replace(shard, training=shard.training.head(shard.height), held=pl.DataFrame())


def regrowth(pruner: Pruner, choice: Choice) -> tuple[Lookahead, int]:
    """How to choose splits, and how many leaves to keep."""
    is_final, savings = pruner.forest.trees == 0, pruner.savings(choice.estimates)
    leaves = 1 + int(pruner.added.filter(choice.kept & is_final).sum())
    # If the cap binds, a leaf costs what the best of those that it shuts out would save.
    points = pruner.points(savings).filter(is_final & ~choice.kept)
    price = max(choice.price, *points)
    saving = _Saving(choice.shrinkage, price, pruner.forest.totals.head(1), pruner.by_deviance)
    return Lookahead(FEATURES, worth=saving, least=(LEAST_SAVING - 1) * price, levels=LEVELS), leaves


@dataclass(frozen=True)
class _Saving:
    shrinkage: float
    price: float
    root: pl.DataFrame  # its totals
    by_deviance: bool

    def __call__(self, splits: list[BinSplit], search: Search, children: Frontier | None) -> list[float]:
        plan, count = search.plan, len(splits)
        above = search.frontier.totals[integers([split.node for split in splits])]
        below = children or search.frontier.descend(splits, plan, search.histograms)
        # Each split as a tree of its own.
        place = {split.node: at for at, split in enumerate(splits)}
        parents = integers([*range(count), *(place[parent] for parent in below.lineage.parents)])
        totals = pl.concat([above, below.totals], rechunk=True)
        figures = Figures.of(totals, plan.outcomes)
        estimates = Shrinker(
            figures.means, evidence_of(totals, self.root, plan), parents, count, plan.is_poisson
        ).estimates(self.shrinkage)
        losses = figures.losses(estimates, self.by_deviance)
        saved = (losses - over_children(losses, parents, count)).head(count)
        charges = charged_nats(splits, above, plan) * loss_per_nat(totals, figures, plan, self.by_deviance).head(count)
        return (saved - charges - pl.Series([self.price * (split.branches - 1) for split in splits])).to_list()
