"""Keep estimates monotone, whatever shrinkage, refitting or an edit did to them.

The rule is that at each split of a monotone feature, no estimate on the lower side passes one on the higher side. It
covers the inner nodes too, so no pruning can break it.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from pltree.tree.classes import positive_index
from pltree.tree.model import CategorySplit, Model, Node

_ROUNDING = 1e-9


def direction(model: Model, node: Node) -> int:
    """1 if the node's second child may not lie below its first, -1 if not above, else 0."""
    split = node.split
    is_ordering = split is not None and (all(split.groups) if isinstance(split, CategorySplit) else bool(split.cuts))
    return model.feature[split.feature].monotone if split and is_ordering else 0


def violations(model: Model) -> Iterator[Node]:
    """The splits at which the rule is broken."""
    if any(feature.monotone for feature in model.used_features):
        ranges = _ranges(model)
        for node in model.nodes:
            if sign := direction(model, node):
                lower, higher = node.children[::sign]
                if ranges[lower][1] - ranges[higher][0] > _ROUNDING * (ranges[node.id][1] - ranges[node.id][0]):
                    yield node


def made_monotone(model: Model) -> Model:
    """Where two sides cross, both are held at the middle. Counted figures stay as they are."""
    if not any(feature.monotone for feature in model.used_features):
        return model
    ranges, nodes = _ranges(model), []
    bounds = {model.root.id: (-math.inf, math.inf)}
    for node in model.nodes:
        low, high = bounds[node.id]
        nodes.append(_with_level(model, node, min(max(_level(model, node), low), high)))
        bounds.update(dict.fromkeys(node.children, (low, high)))
        if sign := direction(model, node):
            lower, higher = (model.node[child] for child in node.children[::sign])
            if ranges[lower.id][1] > ranges[higher.id][0]:
                first, second = _level(model, lower), _level(model, higher)
                share = 0.5 if first <= second else higher.weight / (lower.weight + higher.weight)
                middle = min(max(first + share * (second - first), low), high)
                bounds[lower.id], bounds[higher.id] = (low, middle), (middle, high)
    return replace(model, nodes=tuple(nodes))


def _ranges(model: Model) -> dict[int, tuple[float, float]]:
    """The lowest and highest estimate in each subtree."""
    ranges: dict[int, tuple[float, float]] = {}
    for node in reversed(model.nodes):
        levels = [_level(model, node), *(end for child in node.children for end in ranges[child])]
        ranges[node.id] = min(levels), max(levels)
    return ranges


def _level(model: Model, node: Node) -> float:
    return node.estimate[positive_index(model, None) if len(node.estimate) == 2 else 0]


def _with_level(model: Model, node: Node, level: float) -> Node:
    if level == _level(model, node):
        return node
    shares = (level,) if len(node.estimate) == 1 else (1 - level, level)[:: 1 if positive_index(model, None) else -1]
    return replace(node, estimate=shares)
