"""From bins back to real thresholds and categories: a grown tree as the nodes of a model."""

from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import polars as pl
from polars import col

from pltree.learn.criteria import TINY, split_information
from pltree.learn.grow.builder import Forest
from pltree.learn.grow.nodes import statistics
from pltree.learn.grow.plan import Plan
from pltree.learn.grow.splits import Split, context, in_context
from pltree.learn.prepare.bins import Bins, from_order_keys
from pltree.learn.prepare.constraints import has_grid, on_grid
from pltree.learn.problem import Problem, with_training
from pltree.learn.queries import collected
from pltree.tree.model import CategorySplit, Model, Node, ThresholdSplit
from pltree.tree.model import Split as RealSplit
from pltree.tree.values import Number, midpoint

PRIOR_EVENTS = 10  # a node's dispersion leans on its parent's as if that had been seen in so many


def decode_tree(
    forest: Forest, tree: int = 0, kept: Container[int] | None = None, estimates: pl.Series | None = None
) -> dict[int, Node]:
    """By their numbers in the forest, depth first and with ids from 0. Only the nodes that are `kept` split."""
    plan, parents, children = forest.plan, forest.nodes["parent"].to_list(), defaultdict[int, list[int]](list)
    for number in range(forest.trees, len(parents)):
        if kept is None or parents[number] in kept:
            children[parents[number]].append(number)
    ids, waiting = dict[int, int](), [tree]
    while waiting:
        ids[number := waiting.pop()] = len(ids)
        waiting += reversed(children.get(number, ()))

    found = statistics(forest.nodes, plan.response).hstack([_gains(forest), forest.nodes["dictated"]])[list(ids)]
    counted = _as_tuples(found["counted"])
    shrunk = counted if estimates is None else _as_tuples(estimates[list(ids)])
    searched = {
        number: forest.splits[number]
        for number in ids
        if number in children and forest.splits[number].feature in plan.searched
    }
    splits = dict(zip(searched, decode_splits(list(searched.values()), plan), strict=True))
    training, nodes = plan.response.training, dict[int, Node]()
    has_kish_counts = training.weight_type == "sampling" and training.weight is not None
    columns = (
        found[name].to_list()
        for name in ("rows", "weight", "impurity", "gain", "dictated", "effective_rows", "dispersion")
    )
    for number, shares, estimate, rows, weight, impurity, gain, dictated, kish, dispersion in zip(
        ids, counted, shrunk, *columns, strict=True
    ):
        about: dict[str, Any] = {"effective_rows": kish} if has_kish_counts else {}
        if number in children:
            about |= {"gain": gain, "children": tuple([ids[child] for child in children[number]])}
        if number in searched:
            about |= {"split": splits[number], "missing_rows": searched[number].missing_rows}
        elif number in children and plan.start:
            given = plan.start.node[dictated]
            about |= {"split": given.split, "missing_rows": given.missing_rows, "origin": "dictated"}
        above = nodes.get(parents[number])
        if training.is_rate:
            about["dispersion"] = _blended(dispersion, weight * shares[0] ** plan.response.criterion.degree, above)
        if not rows and above:  # a node that no row reaches predicts as its parent does
            shares, estimate = above.counted, above.estimate
        nodes[number] = Node(ids[number], rows, weight, shares, estimate, impurity, **about)
    return nodes


def _as_tuples(arrays: pl.Series) -> list[tuple[float, ...]]:
    return arrays.arr.to_struct().struct.unnest().rows()


def _gains(forest: Forest) -> pl.Series:
    """For each node, the gain of its split as users see it."""
    plan, response = forest.plan, forest.plan.response
    own, node = response.side(), response.side("node_")
    children = forest.nodes.lazy().slice(forest.trees).select(*response.counts, node="parent").filter(col("rows") > 0)
    branches = in_context(children, context(forest.nodes, plan)).select(
        "node", gain=response.criterion.branch_gain(own, node), information=split_information(own.weight, node.weight)
    )
    splits = forest.nodes.lazy().join(branches.group_by("node").sum(), on="node", how="left", maintain_order="left")
    gain = (col("gain") - forest.of_splits("penalty") if plan.settings.c45_gain else col("gain")) / own.weight
    if plan.settings.criterion == "gain_ratio":
        gain = pl.when(col("information") > TINY).then(gain / col("information")).otherwise(gain)
    return collected(splits.select(gain=response.true_loss(gain).fill_null(0.0).clip(0))).to_series()


def _blended(dispersion: float, amount: float, above: Node | None) -> float:
    """A few events say little about how much they vary. The `amount` over a dispersion counts them."""
    if above is None:
        return dispersion or 1.0
    events = amount / above.dispersion
    return (events * dispersion + PRIOR_EVENTS * above.dispersion) / (events + PRIOR_EVENTS)


def decode_splits(splits: Sequence[Split], plan: Plan) -> list[RealSplit]:
    by_feature, decoded = defaultdict[int, list[int]](list), dict[int, RealSplit]()
    for position, split in enumerate(splits):
        by_feature[split.feature].append(position)
    for feature, positions in by_feature.items():
        bins, own = plan.features[feature], [splits[at] for at in positions]
        if bins.feature.kind == "continuous" and plan.styles[feature] == "threshold":
            found: Sequence[RealSplit] = _threshold_splits(own, bins, plan)
        else:
            found = [_by_bins(split, bins, plan.styles[feature] == "multiway") for split in own]
        decoded.update(zip(positions, found, strict=True))
    return [decoded[position] for position in range(len(splits))]


def _threshold_splits(splits: list[Split], bins: Bins, plan: Plan) -> list[ThresholdSplit]:
    """A cut lies between the highest value on its left and the lowest on its right."""
    below = bins.highs[[split.bin - 1 for split in splits]]
    above = bins.lows[[(split.next_bin or split.bin) - 1 for split in splits]]
    if bins.is_coarse:

        def where_opened(keys: list[int | None], edges: pl.Series) -> pl.Series:
            values = from_order_keys(pl.Series(keys, dtype=plan.key_dtype), edges.dtype)
            return values.zip_with(values.is_not_null(), edges)

        below = where_opened([split.value for split in splits], below)
        above = where_opened([split.next_value for split in splits], above)
    cuts = _thresholds(bins, below, above)
    if plan.settings.bins and bins.edges is not None and bins.edges.dtype.is_float():
        # Towards infinity the midpoint falls back to the lower value, which may lie inside the lower bin.
        next_lows = bins.lows[[min(split.bin, len(bins.edges)) for split in splits]]
        cuts = list(map(max, cuts, _thresholds(bins, below, next_lows)))
    pairs = zip(splits, cuts, strict=True)
    return [ThresholdSplit(bins.feature.name, (cut,) if own.next_bin else (), own.missing) for own, cut in pairs]


def _by_bins(split: Split, bins: Bins, is_multiway: bool) -> RealSplit:
    feature = bins.feature
    if not split.members:  # an ordinal, in two ranges of all its declared levels
        end = (split.bin + split.next_bin) // 2 if split.next_bin else len(feature.categories)
        return CategorySplit(
            feature.name, (feature.categories[:end], feature.categories[end:]), split.missing, split.other
        )
    if feature.kind == "continuous":  # the intervals are the same in every node, even where some are empty
        *lower, _ = chain(*split.members)
        cuts = _thresholds(bins, bins.highs[[bin_ - 1 for bin_ in lower]], bins.lows[lower]) if lower else []
        return ThresholdSplit(feature.name, tuple(cuts), split.missing)
    values = bins.values
    groups = tuple(tuple([values[bin_ - 1] for bin_ in members]) for members in split.members)
    return CategorySplit(feature.name, groups, split.missing, split.other, is_multiway)


def _thresholds(bins: Bins, below: pl.Series, above: pl.Series) -> list[Number]:
    if has_grid(bins.feature):
        return on_grid(bins.feature, below, above)
    return [midpoint(low, high, bins.feature.dtype) for low, high in zip(below.to_list(), above.to_list(), strict=True)]


def renumbered(tree: Model) -> Model:
    """With no gaps in the ids."""
    training = replace(tree.training, next_node_id=0)
    if tree.nodes[-1].id == len(tree.nodes) - 1:
        return replace(tree, training=training)
    ids = {node.id: number for number, node in enumerate(tree.nodes)}
    nodes = (
        replace(node, id=ids[node.id], children=tuple(ids[child] for child in node.children)) for node in tree.nodes
    )
    return replace(tree, nodes=tuple(nodes), training=training)


def as_model(nodes: dict[int, Node], problem: Problem) -> Model:
    """Each feature that is used gets what training saw of it. One that is dictated also keeps the values named."""
    model, start = replace(problem.model, nodes=tuple(nodes.values())), problem.plan.start
    dictated = {feature.name: feature.categories for feature in start.used_features} if start else {}
    bins = {problem.plan.features[at].feature.name: problem.plan.features[at] for at in problem.plan.searched}
    used = {}
    for feature in model.used_features:
        if feature.kind == "nominal" and feature.name not in dictated:
            used[feature.name] = replace(feature, categories=tuple(bins[feature.name].values))
        else:
            named = replace(feature, categories=dictated.get(feature.name, feature.categories))
            used[feature.name] = problem.profile.with_values(named)
    model = replace(model, features=tuple(used.get(feature.name, feature) for feature in model.features))
    return with_training(model, ignored=tuple(own for own in model.training.ignored if own[0] not in dictated))
