"""Stop growing where pruning would only undo the work.

The best of many splits covers its charge even in pure noise, so growth would go on to the last row. But each level
shows what its splits did for the held-out rows. Once the weakest splits so far have clearly done harm, a node that was
made by such a split must find a stronger one, or stay a leaf.
"""

from dataclasses import dataclass, field

import polars as pl

from pltree.learn.frontier import Frontier
from pltree.learn.plan import Plan
from pltree.learn.prune.figures import Figures
from pltree.learn.queries import filtered, frame_of, integers, joined, run

STANDARD_ERRORS = 1.5  # by which harm is clear
_HARM = pl.col("harm")
_CLEAR_HARM = [pl.col("merit"), _HARM.cum_sum() - STANDARD_ERRORS * _HARM.pow(2).cum_sum().sqrt()]


@dataclass(frozen=True)
class EarlyStopping:
    weak_merit: float = 0.0  # splits with less have done harm
    means: pl.Series | None = None  # of the last level's nodes
    children: list[pl.DataFrame] = field(default_factory=list)  # the `merit` of their splits, and the `harm` in each

    def with_level(self, frontier: Frontier, held_sums: pl.DataFrame, plan: Plan) -> "EarlyStopping":
        training, held = Figures.of(frontier.totals, plan.outcomes), Figures.of(held_sums, plan.outcomes)
        if self.means is None:
            return EarlyStopping(means=training.means)
        parents = integers(frontier.lineage.parents)
        harm = held.losses(training.means) - held.losses(self.means[parents])
        merits = pl.Series("merit", frontier.lineage.merits, pl.Float64)
        children = [*self.children, filtered(frame_of(merits, harm=harm), held.weights > 0)]
        merit, clear_harm = run(
            joined(children).lazy().sort("merit", "harm", multithreaded=False).select_seq(_CLEAR_HARM)
        )
        worst = clear_harm.arg_max()
        weak_merit = max(merit[worst], 0.0) if worst is not None and clear_harm[worst] > 0 else 0.0
        return EarlyStopping(weak_merit, training.means, children)
