"""Choose a tree's size and shrinkage together, from the totals of the held-out rows in each node.

Pruning keeps the splits that lower the training loss by more than a *price* for each leaf that they add.
Shrinkage moves each node only part of the way from its parent: the step is divided by 1 + shrinkage / parent's rows.
"""

import math
from dataclasses import dataclass, replace

import polars as pl

from pltree.learn.queries import look_up, run, spread
from pltree.learn.statistics import Statistics, total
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
        if not self.shrinkage:
            return pruned
        if statistics.classes:  # take the class weights out again, so that probabilities stay true
            factors = statistics.class_weights or (1.0,) * statistics.classes
            shares = [mean.clip(0.0, 1.0) / factor for mean, factor in zip(statistics.means(), factors, strict=True)]
            values = self.estimates.select(shares).select(
                mean / total(statistics.means()) for mean in statistics.means()
            )
        else:
            values = self.estimates.select(pl.col("mean0") + statistics.centre)
        rows = values[[node.id for node in pruned.nodes[1:]]].rows()
        shrunk = (replace(node, estimate=row) for node, row in zip(pruned.nodes[1:], rows, strict=True))
        return replace(pruned, nodes=(pruned.root, *shrunk))


def choose_size(
    nodes: pl.DataFrame, held: pl.DataFrame, statistics: Statistics, *, shrink: bool, max_leaves: int | None
) -> Choice:
    """`nodes` are a forest's, and `held` has their held-out `mass`, means and, at the roots of a regression, `impurity`."""
    judged = held.filter(nodes["parent"].is_null() & (held["mass"] > 0))
    mass = math.fsum(judged["mass"])
    trials = [_Trial.of(nodes, held, statistics, shrinkage, shrink) for shrinkage in (SHRINKAGES if shrink else [0.0])]
    root_loss = math.fsum(_root_losses(nodes, held, statistics))
    curves = pl.concat(
        trial.curve(nodes, max(judged.height, 1)).with_columns(trial=index) for index, trial in enumerate(trials)
    )
    loss = pl.col("loss")
    curves = curves.with_columns(loss=((root_loss - pl.col("saved")) / mass).clip(lower_bound=0.0))
    # Neighbouring prices are averaged, because one lucky dip in the curve says little about new rows.
    for _ in range(2):
        current = pl.col("smooth") if "smooth" in curves.columns else loss
        before, after = (current.shift(n).fill_null(current).over("trial") for n in (1, -1))
        curves = curves.with_columns(smooth=(before + after + 2 * current) / 4)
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
    splits = nodes.with_columns(saved=_savings(nodes, rebased, counted)).filter("clear")
    by_feature = splits.group_by("feature").agg("saved").filter(pl.col("saved").list.sum() < 0)
    return by_feature["feature"].sort().to_list()


@dataclass(frozen=True)
class _Trial:
    """The forest under one shrinkage."""

    shrinkage: float
    estimates: pl.DataFrame
    points: pl.Series  # the price at which each node's split goes
    savings: pl.Series  # what each node's split saves on the held-out rows

    @classmethod
    def of(
        cls, nodes: pl.DataFrame, held: pl.DataFrame, statistics: Statistics, shrinkage: float, shrink: bool
    ) -> "_Trial":
        estimates = _shrunk(nodes, statistics, shrinkage)
        if shrink:  # a split is worth what its shrunk estimates save, which is little in a small node
            drops = _savings(nodes, nodes, estimates)
        else:
            loss = nodes["mass"] * nodes["impurity"]
            drops = loss - _sum_of_children(nodes, loss)
        added = (nodes["branches"] - 1).clip(lower_bound=0)
        points = collapse_points(nodes["parent"].to_list(), drops.to_list(), added.to_list())
        return cls(shrinkage, estimates, pl.Series(points), _savings(nodes, held, estimates))

    def curve(self, nodes: pl.DataFrame, trees: int) -> pl.DataFrame:
        """For falling prices: the held-out loss `saved`, and the leaves of tree 0 and of a validation tree."""
        added, is_final = pl.col("branches") - 1, pl.col("tree") == 0
        splits = nodes.select("tree", "branches").with_columns(point=self.points, saved=self.savings)
        splits = splits.filter(pl.col("point") > 0).sort("point", descending=True, maintain_order=True)
        top, bottom = (splits["point"][0], splits["point"][-1]) if splits.height else (1.0, 1.0)
        steps = math.ceil(math.log(min(top / bottom, 1e15), PRICE_STEP))
        prices = pl.Series([top / PRICE_STEP**step for step in range(-3, steps + 1)] + [0.0] * 3)
        validated = added * (~is_final | is_final.all())
        sums = splits.select(saved="saved", leaves=added * is_final, typical_leaves=validated / trees)
        sums = pl.concat([sums.clear(1).fill_null(0), sums]).select(pl.all().cum_sum())
        found = sums[(-splits["point"]).search_sorted(-prices, side="left")]
        return found.with_columns(pl.col("leaves", "typical_leaves") + 1, price=prices)


def _shrunk(nodes: pl.DataFrame, statistics: Statistics, shrinkage: float) -> pl.DataFrame:
    means = statistics.means()
    if not shrinkage:
        return nodes.select(means)
    parent = pl.col("parent")
    damping = 1 + shrinkage / pl.col("rows").gather(parent)
    steps = nodes.lazy().select(*(((m - m.gather(parent)) / damping).fill_null(m) for m in means), parent)
    # Add up the steps along every path at once, doubling the reach each time.
    for _ in range(int(nodes["depth"][-1]).bit_length()):
        steps = steps.select(*(mean + mean.gather(parent).fill_null(0.0) for mean in means), parent.gather(parent))
    return run(steps.select(means))


def _savings(nodes: pl.DataFrame, totals: pl.DataFrame, estimates: pl.DataFrame) -> pl.Series:
    """For each node, how much squared loss the rows in `totals` save if its children predict them in its place."""
    terms = []
    for estimate in estimates:
        above, mean = look_up(estimate, pl.lit(nodes["parent"])), pl.col(estimate.name)
        terms.append((pl.lit(estimate) - above) * ((mean - above) + (mean - pl.lit(estimate))))
    return _sum_of_children(nodes, totals.select(pl.col("mass") * total(terms)).to_series())


def _sum_of_children(nodes: pl.DataFrame, values: pl.Series) -> pl.Series:
    lists = (
        pl.DataFrame({"parent": nodes["parent"], "value": values}).drop_nulls("parent").group_by("parent").agg("value")
    )
    return spread(nodes.height, lists["parent"], lists["value"].list.sum(), 0)


def _root_losses(nodes: pl.DataFrame, held: pl.DataFrame, statistics: Statistics) -> pl.Series:
    is_root, means = nodes["parent"].is_null(), statistics.means()
    bias = total(
        [
            (mean - pl.lit(estimate)) ** 2
            for mean, estimate in zip(means, nodes.filter(is_root).select(means), strict=True)
        ]
    )
    within = 1 - total([mean * mean for mean in means]) if statistics.classes else pl.col("impurity")
    return held.filter(is_root).select(pl.col("mass") * (bias + within)).to_series()
