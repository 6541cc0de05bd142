"""The grown levels as one table of nodes, and its first tree as a model's nodes, in real values."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import polars as pl

from pltree.learn.codebook import Codebook, from_order_key, midpoints
from pltree.learn.growth import Level
from pltree.learn.queries import look_up
from pltree.learn.statistics import UNIT, Statistics, total
from pltree.tree.model import CategorySplit, Node, Split, ThresholdSplit
from pltree.tree.values import Number, Value

_SPLIT = {"feature": pl.Int64, "gain": pl.Float64, "merit": pl.Float64, "branches": pl.Int64}


@dataclass(frozen=True)
class Forest:
    """Nodes are numbered level by level, so a parent comes before its children. Tree 0 is the one to keep."""

    nodes: pl.DataFrame  # as in `Level`, with `depth` and the columns of `Splits.nodes`
    held: pl.DataFrame
    cuts: pl.DataFrame  # of tree 0, as in `Splits`
    members: pl.DataFrame

    @classmethod
    def of(cls, levels: Iterable[Level]) -> "Forest":
        nodes, held, splits, cuts, members = [], [], [], [], []
        first = above = 0
        for depth, level in enumerate(levels):
            nodes.append(level.nodes.with_columns(pl.col("parent") + above, depth=depth))
            held.append(level.held)
            if level.splits:
                renumbered, kept = pl.col("node") + first, pl.col("node") < (level.nodes["tree"] == 0).sum()
                splits.append(level.splits.nodes.with_columns(renumbered))
                cuts.append(level.splits.cuts.filter(kept).with_columns(renumbered))
                members.append(level.splits.members.filter(kept).with_columns(renumbered))
            above, first = first, first + level.nodes.height
        table = pl.concat(nodes, rechunk=True).with_row_index("node")
        if not splits:
            return cls(
                table.with_columns(pl.lit(None, t).alias(name) for name, t in _SPLIT.items()), held[0], table, table
            )
        table = table.join(pl.concat(splits), on="node", how="left", maintain_order="left")
        return cls(table, pl.concat(held, rechunk=True), pl.concat(cuts), pl.concat(members))


def model_nodes(
    forest: Forest,
    codebooks: Sequence[Codebook],
    statistics: Statistics,
    *,
    multiway: bool,
    discretized: bool,
) -> tuple[Node, ...]:
    """Tree 0, depth first, with the forest's node numbers as ids. Each estimate is still what was counted."""
    nodes = forest.nodes.filter(pl.col("tree") == 0)
    splits: dict[int, Split] = {}
    for (feature,), part in nodes.drop_nulls("feature").partition_by("feature", as_dict=True).items():
        codebook = codebooks[feature]
        if codebook.feature.kind == "continuous":
            splits |= _threshold_splits(part, forest.cuts, codebook, discretized)
        else:
            splits |= _category_splits(part, forest, codebook, multiway)
    children = defaultdict(list)
    for node, parent in nodes.select("node", "parent").iter_rows():
        children[parent].append(node)

    weight, counted = _true_figures(statistics)
    missing_rows = pl.col("missing_rows").fill_null(0) if splits else pl.lit(0)
    table = nodes.select(
        "node", "rows", weight, pl.concat_list(counted).alias("counted"), "impurity", missing_rows, "gain"
    )
    built = {
        node: Node(
            node,
            rows,
            weight,
            (c := tuple(counted)),
            c,
            impurity,
            missing,
            splits.get(node),
            gain,
            tuple(children[node]),
        )
        for node, rows, weight, counted, impurity, missing, gain in table.iter_rows()
    }
    ordered, pending = [], [0]
    while pending:
        ordered.append(built[pending.pop()])
        pending += reversed(ordered[-1].children)
    return tuple(ordered)


def renumbered(nodes: Sequence[Node]) -> tuple[Node, ...]:
    ids = {node.id: number for number, node in enumerate(nodes)}
    return tuple(replace(node, id=ids[node.id], children=tuple(map(ids.__getitem__, node.children))) for node in nodes)


def _true_figures(statistics: Statistics) -> tuple[pl.Expr, list[pl.Expr]]:
    """A node's weight and its class shares or mean, in the user's units and without class weights."""
    if not statistics.classes:
        return (pl.col("mass") * statistics.weight_scale).alias("weight"), [pl.col("value")]
    counts = [pl.col(f"class{label}") for label in range(statistics.classes)]
    whole = total(counts).cast(pl.Float64)
    weight = whole / UNIT * statistics.weight_scale if statistics.weighted else whole
    return weight.alias("weight"), [count.cast(pl.Float64) / whole for count in counts]


def _threshold_splits(
    nodes: pl.DataFrame, cuts: pl.DataFrame, codebook: Codebook, discretized: bool
) -> dict[int, Split]:
    cuts = cuts.filter(pl.col("node").is_in(nodes["node"].implode()))
    inside = nodes.drop_nulls("below")
    cuts = cuts.filter(~pl.col("node").is_in(inside["node"].implode()))
    # The intervals of a discretized feature are the same in every node, even where some are empty.
    between = codebook.thresholds(cuts["low"], cuts["low"] + 1 if discretized else cuts["high"])
    dtype = codebook.feature.dtype
    within = midpoints(from_order_key(inside["below"], dtype), from_order_key(inside["above"], dtype))
    found: dict[int, list[Number]] = defaultdict(list)
    for node, cut in zip([*cuts["node"], *inside["node"]], between + within, strict=True):
        found[node].append(cut)
    name = codebook.feature.name
    return {
        node: ThresholdSplit(name, tuple(found[node]), missing)
        for node, missing in nodes["node", "missing"].iter_rows()
    }


def _category_splits(nodes: pl.DataFrame, forest: Forest, codebook: Codebook, multiway: bool) -> dict[int, Split]:
    feature, mine = codebook.feature, pl.col("node").is_in(nodes["node"].implode())
    groups: dict[int, dict[int, Sequence[Value]]] = defaultdict(dict)
    if feature.kind == "ordinal" and not multiway:  # two runs of all the declared levels
        ends = dict(forest.cuts.filter(mine).select("node", (pl.col("low") + pl.col("high")) // 2).iter_rows())
        for node in nodes["node"]:
            end = ends.get(node, codebook.size)
            groups[node] = {0: feature.categories[:end], 1: feature.categories[end:]}
    else:
        values = codebook.highs.to_physical() if feature.dtype.is_temporal() else codebook.highs
        members = forest.members.filter(mine).group_by("node", "branch").agg(look_up(values, pl.col("code") - 1))
        for node, branch, group in members.iter_rows():
            groups[node][branch] = group
    return {
        node: CategorySplit(
            feature.name, tuple(tuple(groups[node].get(b, ())) for b in range(branches)), missing, other, multiway
        )
        for node, branches, missing, other in nodes["node", "branches", "missing", "other"].iter_rows()
    }
