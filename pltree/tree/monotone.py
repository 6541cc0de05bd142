"""Keep estimates monotone, all else equal, whatever growth, shrinkage, pruning or an edit did to them.

Two leaves are *neighbours* if they touch in a monotone feature and overlap in every other: a row can then move from
one to the other as that feature alone rises. Neighbours that break the order are pooled to their weighted mean.
"""

from collections.abc import Iterator
from dataclasses import replace

from pltree.tree.classes import positive_index
from pltree.tree.conditions import Categories, Condition, Step, both, walk
from pltree.tree.model import CategorySplit, Model, Node
from pltree.tree.values import Value


def direction(model: Model, node: Node) -> int:
    """1 if the node's second child may not lie below its first, -1 if not above, else 0."""
    split = node.split
    is_ordering = split is not None and (all(split.groups) if isinstance(split, CategorySplit) else bool(split.cuts))
    return model.feature[split.feature].monotone if split and is_ordering else 0


def runs_backwards(model: Model, node: Node) -> bool:
    """Whether the rows of a split's two branches go against its feature's direction."""
    if not (sign := direction(model, node)):
        return False
    lower, higher = (model.node[child] for child in node.children[::sign])
    return bool(lower.rows and higher.rows) and _level(model, lower.counted) > _level(model, higher.counted)


def made_monotone(model: Model) -> Model:
    """Pool the worst pair first, until none is out of order. What was counted stays as it is."""
    if not any(feature.monotone for feature in model.used_features):
        return model
    pairs = list(_neighbours(model))
    pools = {leaf.id: [leaf.id] for leaf in model.leaves}
    levels = {leaf.id: _level(model, leaf.estimate) for leaf in model.leaves}
    weights = {leaf.id: leaf.weight / model.root.weight + 1e-30 for leaf in model.leaves}
    while broken := sorted(
        (levels[high] - levels[low], low, high) for low, high in pairs if levels[low] > levels[high]
    ):
        for _, low, high in broken[: len(broken) // 8 + 1]:
            if levels[low] > levels[high]:
                pool = pools[low] + pools[high]
                mean = sum(levels[leaf] * weights[leaf] for leaf in pool) / sum(weights[leaf] for leaf in pool)
                pools.update(dict.fromkeys(pool, pool))
                levels.update(dict.fromkeys(pool, mean))
    nodes = (
        _with_level(model, node, levels[node.id]) if len(pools.get(node.id, ())) > 1 else node for node in model.nodes
    )
    return replace(model, nodes=tuple(nodes))


def _neighbours(model: Model) -> Iterator[tuple[int, int]]:
    """The ids of each two, of which the first may not lie above the second. One split has parted them."""
    steps = {step.node.id: step for step in walk(model)}
    for node in model.nodes:
        if not (node.split and (sign := direction(model, node))):
            continue
        split = node.split
        edges = (split.groups[0][-1], split.groups[1][0]) if isinstance(split, CategorySplit) else split.cuts * 2

        def may_meet(
            step: Step, other: Step, side: int, name: str = split.feature, edges: tuple[Value, ...] = edges
        ) -> bool:
            """Given that the step's parent may."""
            assert step.branch
            own = step.path[step.branch.feature]
            if own.feature == name:
                return _touches(own, edges[side], side)
            return not _is_empty(both(own, other.path[own.feature]) if own.feature in other.path else own)

        waiting = [(steps[node.children[0]], steps[node.children[1]])]
        while waiting:
            below, above = waiting.pop()
            if below.node.split:
                waiting += ((steps[child], above) for child in below.node.children if may_meet(steps[child], above, 0))
            elif above.node.split:
                waiting += ((below, steps[child]) for child in above.node.children if may_meet(steps[child], below, 1))
            else:
                yield (below.node.id, above.node.id) if sign > 0 else (above.node.id, below.node.id)


def _touches(condition: Condition, edge: Value, side: int) -> bool:
    """Whether it holds the values just below a threshold (side 0), or just above it."""
    if isinstance(condition, Categories):
        return (edge in condition.values) != condition.negated
    return not _is_empty(replace(condition, missing=False)) and (condition.low if side else condition.high) == edge


def _is_empty(condition: Condition) -> bool:
    if condition.missing:
        return False
    if isinstance(condition, Categories):
        return not (condition.negated or condition.values)
    return condition.empty or (
        condition.low is not None and condition.high is not None and condition.low >= condition.high
    )


def _level(model: Model, shares: tuple[float, ...]) -> float:
    """The probability of the class of interest, or the mean."""
    return shares[positive_index(model, None) if len(shares) == 2 else 0]


def _with_level(model: Model, node: Node, level: float) -> Node:
    if len(node.estimate) == 1:
        return replace(node, estimate=(level,))
    return replace(node, estimate=(1 - level, level) if positive_index(model, None) else (level, 1 - level))
