"""From codes back to real thresholds and categories: the grown tree as a model."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from pltree.learn.encode.codebook import Codebook, from_order_key, midpoints
from pltree.learn.encode.statistics import UNIT, Statistics, total
from pltree.learn.grow.forest import Forest
from pltree.learn.prepare import Prepared
from pltree.learn.queries import look_up
from pltree.learn.search.splits import Splits
from pltree.tree.model import CategorySplit, Model, Node, Split, ThresholdSplit
from pltree.tree.values import Number, Value, to_values


def decode_tree(forest: Forest, prepared: Prepared) -> Model:
    """Tree 0, with the forest's node numbers as ids. Each estimate is still what was counted."""
    weight, counted = true_figures(prepared.grower.rules.statistics)
    table = forest.nodes.filter(pl.col("tree") == 0)
    children = defaultdict(list)
    for node, parent in table.select("node", "parent").iter_rows():
        children[parent].append(node)
    decided: dict[int, tuple[int, Split, float]] = {}
    if forest.splits:
        splits = decode_splits(forest.splits, prepared)
        figures = forest.splits.nodes.select("node", "missing_rows", "gain").iter_rows()
        decided = {node: (missing_rows, splits[node], gain) for node, missing_rows, gain in figures}

    built = {}
    for node, rows, mass, impurity, *means in table.select("node", "rows", weight, "impurity", *counted).iter_rows():
        missing_rows, split, gain = decided.get(node, (0, None, None))
        shares = tuple(means)
        built[node] = Node(node, rows, mass, shares, shares, impurity, missing_rows, split, gain, tuple(children[node]))
    depth_first, pending = [], [0]
    while pending:
        depth_first.append(built[pending.pop()])
        pending += reversed(depth_first[-1].children)
    return as_model(depth_first, prepared)


def as_model(nodes: Sequence[Node], prepared: Prepared) -> Model:
    used = {node.split.feature for node in nodes if node.split}
    seen = {
        book.feature.name: tuple(to_values(book.highs))
        for book in prepared.features.codebooks.values()
        if book.feature.kind == "nominal" and book.feature.name in used
    }
    features = (replace(f, categories=seen[f.name]) if f.name in seen else f for f in prepared.features.offered)
    return Model(prepared.target, tuple(features), tuple(nodes), prepared.training)


def renumbered(nodes: Sequence[Node]) -> tuple[Node, ...]:
    ids = {node.id: number for number, node in enumerate(nodes)}
    return tuple(replace(node, id=ids[node.id], children=tuple(map(ids.__getitem__, node.children))) for node in nodes)


def true_figures(statistics: Statistics) -> tuple[pl.Expr, list[pl.Expr]]:
    """A node's weight and its class shares or mean, in the user's units and without class weights."""
    if not statistics.classes:
        return (pl.col("mass") * statistics.weight_scale).alias("weight"), [pl.col("value")]
    counts = [pl.col(f"class{label}") for label in range(statistics.classes)]
    whole = total(counts).cast(pl.Float64)
    weight = whole / UNIT * statistics.weight_scale if statistics.weighted else whole
    return weight.alias("weight"), [count.cast(pl.Float64) / whole for count in counts]


def decode_splits(splits: Splits, prepared: Prepared) -> dict[int, Split]:
    codebooks, options = list(prepared.features.codebooks.values()), prepared.options
    decoded: dict[int, Split] = {}
    for (feature,), nodes in splits.nodes.partition_by("feature", as_dict=True).items():
        mine = pl.col("node").is_in(nodes["node"].implode())
        part = Splits(nodes, splits.cuts.filter(mine), splits.members.filter(mine))
        if codebooks[feature].feature.kind == "continuous":
            decoded |= _threshold_splits(part, codebooks[feature], bool(options.discretize))
        else:
            decoded |= _category_splits(part, codebooks[feature], options.is_multiway)
    return decoded


def _threshold_splits(splits: Splits, codebook: Codebook, discretized: bool) -> dict[int, Split]:
    name, dtype = codebook.feature.name, codebook.feature.dtype
    # The intervals of a discretized feature are the same in every node, even where some are empty.
    low = splits.cuts["low"]
    found: dict[int, list[Number]] = defaultdict(list)
    between = codebook.thresholds(low, low + 1 if discretized else splits.cuts["high"])
    for node, cut in zip(splits.cuts["node"], between, strict=True):
        found[node].append(cut)
    if (inside := splits.nodes.drop_nulls("below")).height:
        within = midpoints(from_order_key(inside["below"], dtype), from_order_key(inside["above"], dtype))
        found |= {node: [cut] for node, cut in zip(inside["node"], within, strict=True)}
    missing_branches = splits.nodes.select("node", "missing").iter_rows()
    return {node: ThresholdSplit(name, tuple(found[node]), missing) for node, missing in missing_branches}


def _category_splits(splits: Splits, codebook: Codebook, multiway: bool) -> dict[int, Split]:
    feature = codebook.feature
    groups: dict[int, dict[int, Sequence[Value]]] = defaultdict(dict)
    if feature.kind == "ordinal" and not multiway:  # two runs of all the declared levels
        ends = dict(splits.cuts.select("node", (pl.col("low") + pl.col("high")) // 2).iter_rows())
        for node in splits.nodes["node"]:
            end = ends.get(node, codebook.size)
            groups[node] = {0: feature.categories[:end], 1: feature.categories[end:]}
    else:
        values = codebook.highs.to_physical() if feature.dtype.is_temporal() else codebook.highs
        members = splits.members.select("node", "branch", value=look_up(values, pl.col("code") - 1))
        for node, branch, group in members.group_by("node", "branch").agg("value").iter_rows():
            groups[node][branch] = group
    decoded: dict[int, Split] = {}
    for node, branches, missing, other in splits.nodes.select("node", "branches", "missing", "other").iter_rows():
        by_branch = tuple(tuple(groups[node].get(branch, ())) for branch in range(branches))
        decoded[node] = CategorySplit(feature.name, by_branch, missing, other, multiway)
    return decoded
