"""Choose a tree's size and its shrinkage together, by what the validation trees save on their held-out rows.

Pruning keeps the splits that save more than `alpha` for each leaf that they add.
The frames called `nodes` have a tree's `statistics`, and each node's `parent` as a row number. A root is its own.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import polars as pl
from polars import col

from pltree.learn.criteria import TINY, ForAmounts, criterion_for
from pltree.learn.grow.builder import Forest
from pltree.learn.grow.guards import CLEAR_NATS
from pltree.learn.grow.nodes import statistics
from pltree.learn.options import Folding
from pltree.learn.prepare.response import Response
from pltree.learn.queries import collected
from pltree.tree.model import Training
from pltree.tree.pruning import best_splits, collapse_points

FIRST_SHRINKAGE, SHRINKAGE_STEP, LESSER_SHRINKAGES = 7.8125, 2.5, (3.125, 1.25, 0.5)  # in rows
ALPHA_STEP = 1.15
NO_SPLITS = 1e308  # an alpha that keeps only dictated splits, whose own is infinite
RARE_SHARE = 0.05  # if all but the largest class have less, the Brier score would see little but a few rows
LEAF_NATS = 1  # what each leaf must save on the held-out rows, as in Akaike's criterion
# Rare events and counts leave few nats to save, and a tree of two leaves ranks nothing. A handful of them, whose
# whole loss is under RARE_ROOT_NATS, gets no such favour.
RARE_LEAF_NATS, RARE_ROOT_NATS = 0.25, 100
TOLERANCE = 0.015  # the winner is the smallest tree that gives up no more than this share of the loss saved, or left
TREE_NATS = 1.5  # what a tree must save beyond the cost of its leaves, to beat no model clearly
# A split that scores so much, and also saves this share of all loss, needs no held-out rows to confirm it.
CERTAIN_NATS, CERTAIN_SHARE = 25, 0.5
SURE_NATS = 8  # a split that saves far more than this is no luck


def of_parent(values: pl.Expr) -> pl.Expr:
    return values.gather("parent")


@dataclass(frozen=True)
class Shrinkage:
    """Estimates that lean on their ancestors'.

    A node's estimate is its parent's, plus a part of the step between their counted means. That part is
    1 / (1 + shrinkage / 4 * (1 / left rows + 1 / right rows)), since the step is as uncertain as that sum.
    """

    steps: pl.DataFrame
    jumps: int  # in which a path, doubling each time, reaches from the deepest node to its root
    is_rate: bool

    @classmethod
    def of(cls, nodes: pl.DataFrame, depth: int, training: Training) -> "Shrinkage":
        size = col("effective_rows")
        if training.is_rate or training.weight_type == "precision":  # twice the usual weight then tells twice as much
            size = col("weight") / col("weight").first() * size.first()
        # In a multiway split, the two sides are the node and all its siblings.
        nodes = nodes.with_columns(size=size, is_child=col("parent") != pl.int_range(pl.len()))
        size = col("size")
        others = (size * col("is_child")).sum().over("parent") - size
        steps = nodes.lazy().select(
            "parent",
            "counted",
            step=col("counted") - of_parent(col("counted")),
            uncertainty=(1 / (size + TINY) + 1 / (others.abs() + TINY)) / 4,
            has_rows=col("rows") > 0,  # a dictated branch may have none
        )
        return cls(collected(steps), depth.bit_length(), training.is_rate)

    def estimates(self, shrinkage: float, least_trust: pl.Series | None = None) -> pl.Series:
        """An Array for each node: its classes' probabilities, or its mean."""
        trust = 1 / (1 + col("uncertainty") * shrinkage)
        trust = trust if least_trust is None else pl.max_horizontal(trust, least_trust)
        paths = self.steps.lazy().with_columns(trust=trust * col("has_rows"), top="parent")
        paths = paths.with_columns(col("step") * col("trust"))
        # Each node has the sum of the steps up to its ancestor `top`, and doubles that stretch. A root's step is 0.
        for _ in range(self.jumps):
            paths = paths.with_columns(col("step") + col("step").gather("top"), col("top").gather("top"))
        paths = paths.with_columns(estimate=col("counted").gather("top") + col("step"))
        estimate = col("estimate")  # steps that were shrunk by different amounts can add up to less than nothing
        if self.steps["counted"].dtype.size > 1:  # type: ignore[attr-defined]
            paths = paths.with_columns(estimate.arr.eval(pl.element().clip(0)))
            estimate = estimate / estimate.arr.sum()
        elif self.is_rate:
            estimate = pl.concat_arr(pl.max_horizontal(estimate.arr.first(), _least_rate()))
        return collected(paths.select(estimate)).to_series()


def _least_rate() -> pl.Expr:
    """A quarter of what a node's own step leaves of its parent's rate, but no more than a rate that was counted."""
    rate, trace = col("counted").arr.first(), 1e-3  # a trace of the root's rate keeps every floor above 0
    left_over = (of_parent(rate) + rate.first() * trace) * pl.max_horizontal(1 - col("trust"), trace * (rate > 0))
    return pl.min_horizontal(left_over / 4, pl.when(rate > 0).then(rate))


def losses(rows: pl.DataFrame, estimates: pl.Series, training: Training, by_log: bool = False) -> pl.Series:
    """What these estimates lose on the rows of each node: the Brier score, the log loss or the criterion's own."""
    counted, estimate, criterion = col("counted"), col("estimate"), criterion_for(training.criterion, training.power)
    if isinstance(criterion, ForAmounts):
        mean = estimate.arr.first()
        if training.is_rate:  # so that one event that a tree calls impossible does not cost everything
            mean = mean.clip(mean.first() * 1e-6)
        loss = col("impurity") + criterion.row_loss(counted.arr.first(), mean)
    elif by_log:
        loss = -(counted * estimate.arr.eval((pl.element() + 1e-9).log())).arr.sum()
    else:
        loss = 1 + (estimate * (estimate - counted * 2)).arr.sum()
    total = pl.when(col("rows") > 0).then(loss * col("weight")).otherwise(0.0)
    return collected(rows.lazy().with_columns(estimate=estimates).select(total)).to_series()


def with_class_weights(rows: pl.DataFrame, response: Response) -> pl.DataFrame:
    if not response.class_weights:
        return rows
    shares = col("counted") * pl.Series([response.class_weights], dtype=rows["counted"].dtype)
    return rows.with_columns(weight=col("weight") * shares.arr.sum(), counted=shares / (shares.arr.sum() + TINY))


@dataclass(frozen=True)
class Pruner:
    """Prunes all the trees of a forest. Weights here are relative: an average row has 1."""

    forest: Forest

    @property
    def response(self) -> Response:
        return self.forest.plan.response

    @cached_property
    def nodes(self) -> pl.DataFrame:
        """The `statistics`, each node's place in the forest, and what its split has `added` in leaves, if any."""
        forest = self.forest
        in_nats = {name: (forest.of_splits(name) / col("nat")).fill_nan(0.0) for name in ("penalty", "score")}
        added = (forest.of_splits("branches") - 1).clip(0).cast(pl.Int64)
        own = forest.nodes.select("node", "parent", "tree", "dictated", added=added, **in_nats)
        return self.relative_statistics(forest.nodes).hstack(own)

    def relative_statistics(self, totals: pl.DataFrame) -> pl.DataFrame:
        return statistics(totals, self.response).with_columns(col("weight") / self.response.training.mean_weight)

    @cached_property
    def weighted(self) -> pl.DataFrame:
        return with_class_weights(self.nodes, self.response)

    @cached_property
    def shrinkage(self) -> Shrinkage:
        """Of the true means, so that class weights move no probability."""
        return Shrinkage.of(self.nodes, self.forest.depth, self.response.training)

    @cached_property
    def has_rare_class(self) -> bool:
        is_guarded = self.forest.plan.settings.guarded
        return is_guarded and len(self.response.classes) > 1 and max(self.weighted["counted"][0]) > 1 - RARE_SHARE

    @cached_property
    def nats(self) -> pl.Series:
        """For each node, the loss that amounts to one nat of log-likelihood: twice the variance of a row's loss."""
        nat, shares = col("weight") / (col("effective_rows") + TINY), col("counted")
        if self.response.classes.is_empty():
            nat = col("nat") * col("weight")
        elif not self.has_rare_class:
            squares, cubes = (shares * shares).arr.sum(), (shares * shares * shares).arr.sum()
            nat *= 2 * (squares - cubes * 2 + squares * squares).abs() / (1 - squares + 1e-12)
        return self.weighted.select(nat).to_series()

    def losses(self, rows: pl.DataFrame, estimates: pl.Series) -> pl.Series:
        """On rows with class weights."""
        if self.response.class_weights:
            estimates = with_class_weights(self.nodes.with_columns(counted=estimates), self.response)["counted"]
        return losses(rows, estimates, self.response.training, self.has_rare_class)

    def drops(self, losses: pl.Series) -> pl.Series:
        """For each split, its node's loss less its children's."""
        nodes = self.nodes.lazy().select("node", "parent", loss=losses)
        below = nodes.filter(col("parent") != col("node")).group_by(node="parent").agg(below=col("loss").sum())
        drops = nodes.join(below, on="node", how="left", maintain_order="left").select(col("loss") - col("below"))
        return collected(drops.fill_null(0.0)).to_series()

    def trusting(self, shrinkage: float) -> pl.Series:
        """Estimates that are shrunk, but that take a step in full if these rows leave it in no doubt."""
        saved = self.forest.nodes.select("parent", nats=self.drops(self.forest.nodes["loss"]) / col("nat"))
        sure = saved.select((1 - SURE_NATS / of_parent(col("nats")).clip(SURE_NATS)).fill_nan(0.0)).to_series()
        return self.shrinkage.estimates(shrinkage, least_trust=sure)

    def savings(self, estimates: pl.Series) -> pl.Series:
        """What each split is worth. For the default, that is what its shrunk estimates save, less its penalty."""
        if self.forest.plan.settings.guarded:
            savings = self.drops(self.losses(self.weighted, estimates)) - self.nodes["penalty"] * self.nats
        else:
            savings = self.drops(self.weighted["impurity"] * self.weighted["weight"])
        return savings.set(self._is_dictated, math.inf) if self.forest.plan.start else savings

    def alphas(self, savings: pl.Series) -> list[float]:
        """The alpha at which each node's split goes."""
        return collapse_points(self._parents, savings.to_list(), self._added)

    def kept(self, savings: pl.Series, alpha: float, most_leaves: int | None) -> set[int]:
        """The nodes that still split."""
        alphas, trees, kept = self.alphas(savings), self.nodes["tree"].to_list(), set[int]()
        for tree in range(self.forest.trees):
            nodes = [node for node in self.forest.splits if trees[node] == tree and alphas[node] > alpha]
            added = [self._added[node] for node in nodes]
            if most_leaves and sum(added) >= most_leaves:
                place = {node: at for at, node in enumerate(nodes)}
                parents = [place.get(self._parents[node]) for node in nodes]  # type: ignore[arg-type]
                worth = [saving - more * alpha for saving, more in zip(savings[nodes], added, strict=True)]
                nodes = [nodes[at] for at in best_splits(parents, worth, added, most_leaves)]
            kept.update(nodes)
        return kept

    @cached_property
    def _is_dictated(self) -> pl.Series:
        start = self.forest.plan.start
        return (
            self.nodes["dictated"]
            .is_in([node.id for node in start.nodes if node.split] if start else [])
            .fill_null(False)
        )

    @cached_property
    def _parents(self) -> list[int | None]:
        return [None if parent == node else parent for node, parent in enumerate(self.nodes["parent"].to_list())]

    @cached_property
    def _added(self) -> list[int]:
        return self.nodes["added"].to_list()


class Size(NamedTuple):
    alpha: float
    leaves: float  # of a validation tree, on average
    net: float  # in nats: what they save on the held-out rows, less the cost of their leaves


class Curve(NamedTuple):
    shrinkage: float
    sizes: list[Size]  # by falling alpha
    nat: float  # as a loss
    estimates: pl.Series
    savings: pl.Series

    def best(self, most_leaves: float = math.inf) -> float:
        return max(size.net for size in self.sizes if size.leaves <= max(most_leaves, self.sizes[0].leaves))


class Choice(NamedTuple):
    shrinkage: float
    alpha: float
    net: float  # the most that any size saved
    kept: set[int]
    estimates: pl.Series


def choose_size(pruner: Pruner, held: pl.DataFrame, folding: Folding | None) -> Choice:
    """`held` has the relative statistics of the held-out rows in each node."""
    settings, held = pruner.forest.plan.settings, with_class_weights(held, pruner.response)
    curves = dict[float, Curve]()

    def curve_at(shrinkage: float) -> Curve:
        if shrinkage not in curves:
            curves[shrinkage] = _curve(pruner, held, folding == "random", shrinkage)
        return curves[shrinkage]

    def best_curve(most_leaves: float) -> Curve:
        """Climb from a usual shrinkage. The saving may start level, so more is tried until the saving clearly falls."""
        best = tried = curve_at(FIRST_SHRINKAGE)
        rows, margin = pruner.nodes["effective_rows"][0], pruner.nats[0] / 4
        while tried.shrinkage < rows and tried.best(most_leaves) > best.best(most_leaves) - margin:
            tried = curve_at(tried.shrinkage * SHRINKAGE_STEP)
            best = max(best, tried, key=lambda curve: curve.best(most_leaves))
        # Only a step between amounts can dwarf the noise so far that it needs none.
        for less in (*LESSER_SHRINKAGES, *[0.0] * (settings.criterion == "squared_error")):
            if best.shrinkage > FIRST_SHRINKAGE or curve_at(less).best(most_leaves) < best.best(most_leaves):
                break
            best = curve_at(less)
        return best

    curve = best_curve(math.inf) if settings.guarded else curve_at(0.0)
    best, nat = curve.best(), curve.nat
    stake = max(min(best, _root_loss(pruner, held) - best), 0.0)
    alpha, leaves, _ = next(size for size in curve.sizes if size.net >= best - TOLERANCE * stake)
    if settings.guarded and settings.max_leaves and leaves > settings.max_leaves:  # which wants its own shrinkage
        curve = best_curve(settings.max_leaves)
    if settings.guarded and best - curve.sizes[0].net < TREE_NATS * nat:
        alpha = NO_SPLITS
    if settings.guarded and folding in ("random", "latest"):
        alpha = min(alpha, _certain_alpha(pruner, curve.savings))
    # A change in the latest rows makes the validation trees want much shrinkage, but the final tree has seen it.
    estimates = pruner.trusting(curve.shrinkage) if folding == "latest" else curve.estimates
    return Choice(curve.shrinkage, alpha, best, pruner.kept(curve.savings, alpha, settings.max_leaves), estimates)


def _root_loss(pruner: Pruner, held: pl.DataFrame) -> float:
    """Of training's root, for as much weight as is held out."""
    root = pruner.weighted.head(1)
    loss = losses(root, root["counted"], pruner.response.training, pruner.has_rare_class).item() / root["weight"].item()
    return float(loss * held["weight"].head(pruner.forest.trees).sum())


def _curve(pruner: Pruner, held: pl.DataFrame, is_random: bool, shrinkage: float) -> Curve:
    """What the validation trees save on their held-out rows, as alpha falls and lets their splits in one by one."""
    estimates = pruner.shrinkage.estimates(shrinkage)
    savings, held_weights = pruner.savings(estimates), held["weight"].head(pruner.forest.trees)
    is_judged = held_weights > 0
    splits = pruner.nodes.lazy().select(
        "tree",
        alpha=pl.Series(pruner.alphas(savings), dtype=pl.Float64),
        saved=pruner.drops(pruner.losses(held, estimates)),
        added=col("added") / max(int(is_judged.sum()), 1),
    )
    splits = splits.filter(pl.lit(is_judged).gather("tree"), col("alpha") > 0)
    falling = collected(splits.sort("alpha", descending=True, maintain_order=True))
    alphas = _alphas_to_try(falling["alpha"])
    let_in = (-falling["alpha"]).search_sorted(-pl.Series(alphas), "left")
    saved, added = (pl.Series([0.0]).append(falling[name].cum_sum())[let_in].to_list() for name in ("saved", "added"))
    saved = _smoothed(_smoothed(saved))

    root_loss, root_nat = _root_loss(pruner, held), pruner.nats[0]
    share = float(held_weights.sum()) / pruner.weighted["weight"][0] if is_random else 1.0
    nat = root_nat * share * min(max(1 - max(saved) / (root_loss + TINY), 0.0), 1.0)  # less where less loss is left
    is_rare = (pruner.has_rare_class or pruner.response.training.is_rate) and root_loss >= RARE_ROOT_NATS * root_nat
    cost = (RARE_LEAF_NATS if is_rare else LEAF_NATS) * nat
    sizes = [
        Size(alpha, 1 + more, total - cost * more) for alpha, more, total in zip(alphas, added, saved, strict=True)
    ]
    return Curve(shrinkage, sizes, nat, estimates, savings)


def _alphas_to_try(falling: pl.Series) -> list[float]:
    """In equal ratios, from the smallest tree to the whole. Each end comes three times, so that smoothing keeps it."""
    finite = falling.filter(falling.is_finite()).to_list() or [1.0]
    steps = math.ceil(math.log(min(finite[0] / finite[-1], 1e15), ALPHA_STEP))
    return [NO_SPLITS, *(finite[0] / ALPHA_STEP**step for step in range(-2, steps + 1)), *[0.0] * 3]


def _smoothed(saved: list[float]) -> list[float]:
    """Averaged over neighbouring alphas, because one lucky dip in the curve says little about new rows."""
    padded = [saved[0], *saved, saved[-1]]
    return [(above + 2 * own + below) / 4 for above, own, below in zip(padded, saved, padded[2:], strict=False)]


def _certain_alpha(pruner: Pruner, savings: pl.Series) -> float:
    """One that keeps the certain splits of the final tree. The few rows that make one may never be held out."""
    least = CERTAIN_SHARE * _root_loss(pruner, pruner.weighted.head(1))
    certain = pruner.nodes.filter(savings.is_between(least, math.inf, "left"), col("score") >= CERTAIN_NATS, tree=0)[
        "node"
    ]
    alphas = pruner.alphas(savings) if len(certain) else []
    return min((alphas[node] * (1 - 1e-9) for node in certain), default=math.inf)


def held_out_losses(pruner: Pruner, held: pl.DataFrame, choice: Choice) -> tuple[float, float]:
    """For a unit of weight: that of the validation trees as they were pruned, and that of no model."""
    splits, is_root = col("splits"), col("parent") == col("node")
    nodes = pruner.nodes.select("node", "parent", splits=col("node").is_in(list(choice.kept)))
    nodes = nodes.with_columns(loss=losses(held, choice.estimates, pruner.response.training), weight=held["weight"])
    leaves, roots = nodes.filter(~splits & (is_root | of_parent(splits))), nodes.filter(is_root)
    whole = math.fsum(roots["weight"]) / (2 if pruner.response.training.is_rate else 1)  # whose loss is half a deviance
    return max(math.fsum(leaves["loss"]), 0.0) / whole, max(math.fsum(roots["loss"]), 0.0) / whole


def misleading_features(pruner: Pruner, held: pl.DataFrame) -> list[int]:
    """The features whose splits are clear in training, and yet add to the loss on the held-out rows."""
    held = with_class_weights(held, pruner.response)
    nodes = pruner.weighted.select("node", "parent", "score", "counted", seen=held["counted"], weight=held["weight"])
    # Only the contrast that a split draws is judged, not an error that it inherits from the splits above it.
    drawn, seen = (col(name) - of_parent(col(name)) for name in ("counted", "seen"))
    harms = nodes.with_columns(harm=(drawn * (drawn - seen * 2)).arr.sum() * col("weight"))
    added = dict[int, float]()
    for parent, harm in harms.filter(of_parent(col("score")) >= CLEAR_NATS).select("parent", "harm").iter_rows():
        feature = pruner.forest.splits[parent].feature
        added[feature] = added.get(feature, 0.0) + harm
    return sorted(feature for feature, harm in added.items() if harm > 0)
