"""Smaller trees from a fitted one, with no data: by cost-complexity, or by a number of leaves.

`collapse_points` and `best_splits` take a tree as three lists, with parents before their children. Node i has the
parent `parents[i]`. Its split lowers the loss by `drops[i]`, which may be negative, and adds `added[i]` leaves, or 0
if it is a leaf. A split with an infinite drop is never pruned, and so nor are those above it.
"""

import heapq
import math
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import replace
from itertools import compress, groupby
from numbers import Integral, Real
from typing import Any

import polars as pl

from pltree.errors import PltreeError
from pltree.tree.model import TIE, Feature, Model, Node
from pltree.tree.monotone import made_monotone

Parents = Sequence[int | None]
# The best choice of splits for each number of added leaves, as its regret and its splits in nested pairs.
Choices = dict[int, tuple[float, Any]]


def prune(model: Model, *, ccp_alpha: float | None = None, max_leaves: int | None = None) -> Model:
    """Splits that a person chose are kept, with those above them."""
    if ccp_alpha is None and max_leaves is None:
        raise PltreeError("prune needs ccp_alpha or max_leaves. pruning_path() lists the choices.")
    check_limits(ccp_alpha, max_leaves)
    if ccp_alpha:  # as in scikit-learn, 0 keeps even the splits that gain nothing
        points = zip(model.nodes, collapse_points(*_as_lists(model)), strict=True)
        model = keep_splits(model, {node.id for node, at in points if at == math.inf or at > ccp_alpha * (1 + TIE)})
    if max_leaves is not None and len(model.leaves) > max_leaves:
        model = keep_splits(model, {model.nodes[at].id for at in best_splits(*_as_lists(model), max_leaves)})
    return made_monotone(model)


def check_limits(ccp_alpha: object, max_leaves: object) -> None:
    if ccp_alpha is not None and not (isinstance(ccp_alpha, Real) and float(ccp_alpha) >= 0):
        raise PltreeError(f"ccp_alpha must be a number of at least 0, not {ccp_alpha!r}.")
    if max_leaves is not None and not (isinstance(max_leaves, Integral) and int(max_leaves) >= 1):
        raise PltreeError(f"max_leaves must be a whole number of at least 1, not {max_leaves!r}.")


def pruning_path(model: Model) -> pl.DataFrame:
    parents, drops, added = _as_lists(model)
    points = collapse_points(parents, drops, added)
    prunable = sorted((at for at, point in enumerate(points) if math.isfinite(point)), key=points.__getitem__)
    leaves, impurity = len(model.leaves), math.fsum(model.loss(leaf) for leaf in model.leaves)
    steps = [(0.0, leaves, impurity)]
    for alpha, collapsed in groupby(prunable, key=points.__getitem__):
        for at in collapsed:
            leaves -= added[at]
            impurity += drops[at]
        if len(steps) > 1 and alpha <= steps[-1][0] * (1 + TIE):
            steps.pop()
        # An alpha of 0 means "unpruned", so splits that gain nothing go at the next number up.
        steps.append((max(alpha, math.ulp(0.0)), leaves, impurity))
    return pl.DataFrame(steps, {"ccp_alpha": pl.Float64, "leaves": pl.Int64, "impurity": pl.Float64}, orient="row")


def loss_drop(model: Model, node: Node) -> float:
    """How much a node's split lowers the tree's impurity."""
    loss = model.loss(node)
    drop = loss - math.fsum([model.loss(model.node[child]) for child in node.children])
    return drop if drop > TIE * loss else 0.0


def keep_splits(model: Model, kept: Container[int]) -> Model:
    """The subtree in which only the nodes with the given ids still split."""
    nodes, waiting = [], [model.root.id]
    while waiting:
        node = model.node[waiting.pop()]
        if node.split and node.id not in kept:
            node = replace(node, split=None, gain=None, children=(), missing_rows=0, origin=None)
        nodes.append(node)
        waiting += reversed(node.children)
    used = {node.split.feature for node in nodes if node.split}
    features = tuple(feature if feature.name in used else _without_values(feature) for feature in model.features)
    training = replace(model.training, next_node_id=max(model.training.next_node_id, max(model.node) + 1))
    if training.validation and len(nodes) < len(model.nodes):
        training = replace(training, validation=None)  # its loss was that of the larger tree
    return replace(model, features=features, nodes=tuple(nodes), training=training)


def collapse_points(parents: Parents, drops: Sequence[float], added: Sequence[int]) -> list[float]:
    """For each node, the price per leaf at which its split goes (Breiman's weakest links). Leaves get -inf.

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


def best_splits(parents: Parents, drops: Sequence[float], added: Sequence[int], max_leaves: int) -> set[int]:
    """The splits of the subtree that has the lowest loss with at most `max_leaves` leaves.

    This is a knapsack over a tree, and a table of every size at every node would take quadratic time. But filling
    the budget greedily, by collapse points, comes very near the best, and only the choices in that gap need a search.
    """
    points = collapse_points(parents, drops, added)
    fixed = {node for node, point in enumerate(points) if point == math.inf}
    fewest = 1 + sum(added[node] for node in fixed)
    if fewest > max_leaves:
        raise PltreeError(
            f"max_leaves={max_leaves} is too few: the splits that were dictated or edited, with those above them, "
            f"make {fewest} leaves. Raise max_leaves to {fewest}, dictate fewer, or remove some with collapse(node)."
        )
    # What remains is a forest, of the other splits that can pay for themselves.
    forest = {
        node: None if parents[node] in fixed else parents[node]
        for node, point in enumerate(points)
        if 0 < point < math.inf
    }
    budget = max_leaves - fewest
    greedy, price = _fill_greedily(forest, points, added, budget)
    # No subtree within the budget can beat the best one at this price, plus the price of the leaves that it lacks.
    bound = math.fsum(drops[node] - price * added[node] for node in forest if points[node] > price) + price * budget
    gap = bound - math.fsum(drops[node] for node in greedy)
    if gap <= TIE * bound:
        return fixed | greedy
    return fixed | _search_gap(forest, drops, added, budget, price, gap + TIE * bound)


def _fill_greedily(
    forest: dict[int, int | None], points: Sequence[float], added: Sequence[int], budget: int
) -> tuple[set[int], float]:
    """Take each group of splits that collapse together, best first, if it fits. Also the first misfit's price."""
    head: dict[int, int] = {}
    sizes: Counter[int] = Counter()
    for node, parent in forest.items():
        head[node] = head[parent] if parent is not None and points[parent] == points[node] else node
        sizes[head[node]] += added[node]
    taken, price = set(), 0.0
    for group in sorted(sizes, key=points.__getitem__, reverse=True):
        if sizes[group] > budget:
            price = price or points[group]
        elif (parent := forest[group]) is None or head[parent] in taken:
            taken.add(group)
            budget -= sizes[group]
    return {node for node in forest if head[node] in taken}, price


def _search_gap(
    forest: dict[int, int | None], drops: Sequence[float], added: Sequence[int], budget: int, price: float, gap: float
) -> set[int]:
    """The knapsack, over only those choices whose regret is within `gap`.

    A choice's regret is how far it falls short of the best one when each leaf costs `price`. Regrets add up.
    """
    surplus = {node: drops[node] - price * added[node] for node in forest}  # of splitting, and doing the best below
    for node, parent in reversed(forest.items()):
        if parent is not None and surplus[node] > 0:
            surplus[parent] += surplus[node]
    slack: dict[int | None, float] = {None: gap}  # the regret that is left for what lies below a split
    for node, parent in forest.items():
        if parent in slack and (left := slack[parent] + min(surplus[node], 0)) >= 0:
            slack[node] = left

    nothing: Choices = {0: (0.0, ())}
    below: dict[int | None, Choices] = {}
    for node, parent in reversed(forest.items()):
        if node in slack:
            split: Choices = {added[node]: (max(-surplus[node], 0), node)}
            choices = _combine(split, below.pop(node, nothing), budget, slack[parent]) | {
                0: (max(surplus[node], 0), ())
            }
            below[parent] = _combine(below.get(parent, nothing), choices, budget, slack[parent])

    whole = below.get(None, nothing)
    best = min(whole, key=lambda leaves: (whole[leaves][0] + price * (budget - leaves), leaves))
    kept, nested = set(), [whole[best][1]]
    while nested:
        if isinstance(item := nested.pop(), tuple):
            nested += item
        else:
            kept.add(item)
    return kept


def _combine(first: Choices, second: Choices, budget: int, slack: float) -> Choices:
    """The best pair of choices for each number of leaves, within the budget and the slack."""
    combined: Choices = {}
    for leaves, (regret, splits) in first.items():
        for more_leaves, (more_regret, more_splits) in second.items():
            size, total = leaves + more_leaves, regret + more_regret
            if total <= slack and size <= budget and (size not in combined or total < combined[size][0]):
                combined[size] = total, (splits, more_splits)
    return combined


def _as_lists(model: Model) -> tuple[Parents, list[float], list[int]]:
    above = {child: at for at, node in enumerate(model.nodes) for child in node.children}
    return (
        [above.get(node.id) for node in model.nodes],
        [0.0 if node.split is None else math.inf if node.origin else loss_drop(model, node) for node in model.nodes],
        [len(node.children) - 1 if node.split else 0 for node in model.nodes],
    )


def _without_values(feature: Feature) -> Feature:
    """A model that is handed on should not carry the values of columns that it no longer tests."""
    return replace(feature, percentiles=(), categories=() if feature.kind == "nominal" else feature.categories)
