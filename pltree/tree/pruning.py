"""Smaller trees from a fitted one, with no data: by cost-complexity, or by a number of leaves."""

import heapq
import math
from collections.abc import Container, Sequence
from dataclasses import replace
from itertools import compress, groupby
from numbers import Integral, Real
from operator import add

import polars as pl

from pltree.errors import PltreeError
from pltree.tree.model import TIE, Model, Node


def prune(model: Model, *, ccp_alpha: float | None = None, max_leaves: int | None = None) -> Model:
    if ccp_alpha is None and max_leaves is None:
        raise PltreeError("prune needs ccp_alpha or max_leaves. pruning_path() lists the choices.")
    check_limits(ccp_alpha, max_leaves)
    pruned = model
    if ccp_alpha:  # as in scikit-learn, 0 keeps even the splits that gain nothing
        alphas = _alphas(pruned)
        pruned = keep_splits(pruned, {node for node, alpha in alphas.items() if alpha > ccp_alpha * (1 + TIE)})
    if max_leaves is not None and len(pruned.leaves) > max_leaves:
        pruned = keep_splits(pruned, _best_splits(pruned, max_leaves))
    return pruned


def check_limits(ccp_alpha: object, max_leaves: object) -> None:
    if ccp_alpha is not None and not (isinstance(ccp_alpha, Real) and float(ccp_alpha) >= 0):
        raise PltreeError(f"ccp_alpha must be a number of at least 0, not {ccp_alpha!r}.")
    if max_leaves is not None and not (isinstance(max_leaves, Integral) and int(max_leaves) >= 1):
        raise PltreeError(f"max_leaves must be a whole number of at least 1, not {max_leaves!r}.")


def pruning_path(model: Model) -> pl.DataFrame:
    alphas = _alphas(model)
    leaves, impurity = len(model.leaves), math.fsum(model.loss(leaf) for leaf in model.leaves)
    steps = [(0.0, leaves, impurity)]
    for alpha, collapsed in groupby(sorted(alphas, key=alphas.__getitem__), key=alphas.__getitem__):
        for node in map(model.node.__getitem__, collapsed):
            leaves -= len(node.children) - 1
            impurity += loss_drop(model, node)
        if len(steps) > 1 and alpha <= steps[-1][0] * (1 + TIE):
            steps.pop()
        # An alpha of 0 means "unpruned", so splits that gain nothing go at the next number up.
        steps.append((max(alpha, math.ulp(0.0)), leaves, impurity))
    return pl.DataFrame(steps, {"ccp_alpha": pl.Float64, "leaves": pl.Int64, "impurity": pl.Float64}, orient="row")


def loss_drop(model: Model, node: Node) -> float:
    """How much a node's split lowers the tree's impurity."""
    drop = model.loss(node) - math.fsum(model.loss(model.node[child]) for child in node.children)
    return drop if drop > TIE * model.loss(node) else 0.0


def collapse_points(parents: Sequence[int | None], drops: Sequence[float], added: Sequence[int]) -> list[float]:
    """For each node, the price per leaf at which its split goes (Breiman's weakest links). Leaves get -inf.

    Parents come before their children. A split lowers the loss by `drops[i]` and adds `added[i]` leaves.
    A split that is worth less than those below it lasts as long as they carry it, so it merges with them.
    """
    points = [-math.inf] * len(parents)
    below: dict[int, list[tuple[float, float, int]]] = {}  # heaps of (-price, drop, added leaves)
    splits = list(compress(range(len(parents)), added))
    for node in reversed(splits):
        heap, drop, leaves = below.pop(node, []), drops[node], added[node]
        while heap and -heap[0][0] > drop / leaves:
            _, more_drop, more_leaves = heapq.heappop(heap)
            drop, leaves = drop + more_drop, leaves + more_leaves
        points[node] = drop / leaves
        heapq.heappush(heap, (-points[node], drop, leaves))
        if (parent := parents[node]) is not None:
            other = below.get(parent, [])
            smaller, below[parent] = (heap, other) if len(heap) < len(other) else (other, heap)
            for group in smaller:
                heapq.heappush(below[parent], group)
    for node in splits:
        if (parent := parents[node]) is not None and points[parent] < points[node]:
            points[node] = points[parent]
    return points


def keep_splits(model: Model, kept: Container[int]) -> Model:
    """The subtree in which only the given nodes still split."""
    reached, nodes = {model.root.id}, []
    for node in model.nodes:
        if node.id in reached:
            stays = node.split is None or node.id in kept
            nodes.append(node if stays else replace(node, split=None, gain=None, children=(), missing_rows=0))
            reached.update(nodes[-1].children)
    # A model that is handed on should not carry the values of columns that it no longer tests.
    used = {node.split.feature for node in nodes if node.split}
    features = (f if f.name in used or f.kind != "nominal" else replace(f, categories=()) for f in model.features)
    training = model.training
    if training.validation and len(nodes) < len(model.nodes):
        training = replace(training, validation=None)  # its loss was that of the larger tree
    return Model(model.target, tuple(features), tuple(nodes), training)


def _alphas(model: Model) -> dict[int, float]:
    position = {node.id: index for index, node in enumerate(model.nodes)}
    points = collapse_points(
        [position[model.parent[node.id]] if node.id in model.parent else None for node in model.nodes],
        [loss_drop(model, node) for node in model.nodes],
        [max(len(node.children) - 1, 0) for node in model.nodes],
    )
    return {node.id: point for node, point in zip(model.nodes, points, strict=True) if node.split}


def _best_splits(model: Model, max_leaves: int) -> set[int]:
    """The splits of the subtree with the lowest loss, by a knapsack over the tree.

    `best[node][n]` is the largest drop in loss below a node for at most n added leaves.
    """
    best: dict[int, list[float]] = {}
    combined: dict[int, list[list[float]]] = {}  # the same for a node's first 0, 1, 2... children together
    for node in reversed(model.nodes):
        own = len(node.children) - 1
        if node.split is None or own >= max_leaves:
            best[node.id] = [0.0]
            continue
        combined[node.id] = tables = [[0.0]]
        for child in node.children:
            tables.append(_convolve(tables[-1], best[child], max_leaves - own))
        drop = loss_drop(model, node)
        best[node.id] = [0.0] * own + [drop + rest for rest in tables[-1]]

    kept, pending = set(), [(model.root, max_leaves - 1)]
    while pending:
        node, budget = pending.pop()
        budget = min(budget, len(best[node.id]) - 1)
        if best[node.id][budget] <= 0:
            continue
        kept.add(node.id)
        budget -= len(node.children) - 1
        for child, before in zip(node.children[::-1], combined[node.id][-2::-1], strict=True):
            shares = range(max(0, budget - len(before) + 1), min(budget, len(best[child]) - 1) + 1)
            share = -max((before[budget - n] + best[child][n], -n) for n in shares)[1]
            pending.append((model.node[child], share))
            budget -= share
    return kept


def _convolve(first: list[float], second: list[float], most: int) -> list[float]:
    """For each budget below `most`, the best way to share it between two tables."""
    table = []
    for budget in range(min(len(first) + len(second) - 1, most)):
        low, high = max(0, budget - len(second) + 1), min(budget, len(first) - 1)
        table.append(max(map(add, first[low : high + 1], reversed(second[budget - high : budget - low + 1]))))
    return table
