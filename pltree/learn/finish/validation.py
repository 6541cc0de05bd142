"""Choose a tree's size and shrinkage together, from the totals of the held-out rows in each node.

Pruning keeps the splits that lower the training loss by more than a *price* for each leaf that they add.
"""

import math
from dataclasses import dataclass

import polars as pl

from pltree.learn.encode.statistics import Statistics, total
from pltree.learn.finish.shrinkage import savings, shrunk_means, sum_of_children, with_estimates
from pltree.tree.model import Model
from pltree.tree.pruning import collapse_points, keep_splits

SHRINKAGES = (0.0, 2.0, 5.0, 12.0, 30.0, 75.0, 200.0)  # in rows
PRICE_STEP = 1.15
# Doubling the leaves must save this share of the loss that is left, or of the loss saved so far if that is less.
DOUBLING_COST = 0.02


@dataclass(frozen=True)
class Choice:
    shrinkage: float
    loss: float  # on the held-out rows: the Brier score or the mean squared error
    kept: set[int]  # the nodes that still split
    estimates: pl.DataFrame  # for each node, its shrunk means

    def apply(self, model: Model, statistics: Statistics) -> Model:
        pruned = keep_splits(model, self.kept)
        return with_estimates(pruned, self.estimates, statistics) if self.shrinkage else pruned


def choose_size(
    nodes: pl.DataFrame, held: pl.DataFrame, statistics: Statistics, *, shrink: bool, max_leaves: int | None
) -> Choice:
    """`nodes` are a forest's. `held` has their held-out `mass` and means, and a regression root's `impurity`."""
    judged = held.filter(nodes["parent"].is_null() & (held["mass"] > 0))
    mass, root_loss = math.fsum(judged["mass"]), _root_loss(nodes, held, statistics)
    trials = [_Trial.of(nodes, held, statistics, shrinkage, shrink) for shrinkage in (SHRINKAGES if shrink else [0.0])]
    loss = ((root_loss - pl.col("saved")) / mass).clip(lower_bound=0.0)
    curves = pl.concat(
        trial.curve(nodes, judged.height).with_columns(loss=loss, smooth=_smoothed(loss), trial=index)
        for index, trial in enumerate(trials)
    )
    best = pl.col("smooth").min()
    stake = pl.min_horizontal(best, root_loss / mass - best).clip(lower_bound=0.0)
    score = pl.col("smooth") + DOUBLING_COST * stake * pl.col("typical_leaves").log(2)
    curves = curves.with_columns(score=score).sort("score", "leaves", "trial", maintain_order=True)

    chosen = capped = curves.row(0, named=True)
    if max_leaves is not None and chosen["leaves"] > max_leaves:  # a smaller tree wants its own shrinkage
        capped = curves.filter(pl.col("leaves") <= max_leaves).sort("smooth", maintain_order=True).row(0, named=True)
    kept = (trials[chosen["trial"]].points > chosen["price"]) & (nodes["tree"] == 0)
    final = trials[capped["trial"]]
    return Choice(final.shrinkage, capped["loss"], set(kept.arg_true()), final.estimates)


def misleading_features(nodes: pl.DataFrame, held: pl.DataFrame, statistics: Statistics) -> list[int]:
    """The features whose splits are clear in training, and yet add to the loss on the held-out rows."""
    counted, parent = nodes.select(statistics.means()), nodes["parent"]
    # Only the contrast that a split draws is judged, not an error that it inherits from the splits above it.
    rebased = held.with_columns(held[mean.name] + (mean - held[mean.name])[parent] for mean in counted)
    splits = nodes.with_columns(saved=savings(nodes, rebased, counted)).filter("clear")
    by_feature = splits.group_by("feature").agg("saved").filter(pl.col("saved").list.sum() < 0)
    return by_feature["feature"].sort().to_list()


@dataclass(frozen=True)
class _Trial:
    """The forest under one shrinkage."""

    shrinkage: float
    estimates: pl.DataFrame
    points: pl.Series  # the price at which each node's split goes
    saved: pl.Series  # what each node's split saves on the held-out rows

    @classmethod
    def of(
        cls, nodes: pl.DataFrame, held: pl.DataFrame, statistics: Statistics, shrinkage: float, shrink: bool
    ) -> "_Trial":
        estimates = shrunk_means(nodes, statistics, shrinkage)
        if shrink:  # a split is worth what its shrunk estimates save, which is little in a small node
            drops = savings(nodes, nodes, estimates)
        else:
            loss = nodes["mass"] * nodes["impurity"]
            drops = loss - sum_of_children(nodes, loss)
        added = (nodes["branches"] - 1).clip(lower_bound=0)
        points = collapse_points(nodes["parent"].to_list(), drops.to_list(), added.to_list())
        return cls(shrinkage, estimates, pl.Series(points), savings(nodes, held, estimates))

    def curve(self, nodes: pl.DataFrame, trees: int) -> pl.DataFrame:
        """For falling prices: the held-out loss `saved`, and the leaves of tree 0 and of a validation tree."""
        added, is_final = pl.col("branches") - 1, pl.col("tree") == 0
        splits = nodes.select("tree", "branches").with_columns(point=self.points, saved=self.saved)
        splits = splits.filter(pl.col("point") > 0).sort("point", descending=True, maintain_order=True)
        top, bottom = (splits["point"][0], splits["point"][-1]) if splits.height else (1.0, 1.0)
        steps = math.ceil(math.log(min(top / bottom, 1e15), PRICE_STEP))
        prices = pl.Series([top / PRICE_STEP**step for step in range(-3, steps + 1)] + [0.0] * 3)
        validated = added * (~is_final | is_final.all())
        sums = splits.select(saved="saved", leaves=added * is_final, typical_leaves=validated / trees)
        sums = pl.concat([sums.clear(1).fill_null(0), sums]).select(pl.all().cum_sum())
        found = sums[(-splits["point"]).search_sorted(-prices, side="left")]
        return found.with_columns(pl.col("leaves", "typical_leaves") + 1, price=prices)


def _root_loss(nodes: pl.DataFrame, held: pl.DataFrame, statistics: Statistics) -> float:
    """The held-out loss of trees that do not split at all."""
    is_root, means = nodes["parent"].is_null(), statistics.means()
    estimates = nodes.filter(is_root).select(means)
    bias = total([(mean - pl.lit(estimate)) ** 2 for mean, estimate in zip(means, estimates, strict=True)])
    within = 1 - total([mean * mean for mean in means]) if statistics.classes else pl.col("impurity")
    return math.fsum(held.filter(is_root).select(pl.col("mass") * (bias + within)).to_series())


def _smoothed(loss: pl.Expr) -> pl.Expr:
    """Averaged over neighbouring prices, because one lucky dip in the curve says little about new rows."""
    for _ in range(2):
        loss = (loss.shift(1).fill_null(loss) + 2 * loss + loss.shift(-1).fill_null(loss)) / 4
    return loss
