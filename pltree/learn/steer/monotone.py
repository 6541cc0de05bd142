"""Keep estimates monotone, whatever shrinkage, refitting or an edit did to them.

The rule is that at each split of a monotone feature, no estimate on the lower side passes one on the higher side. It
covers the inner nodes too, so no pruning can break it.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from pltree.tree.classes import positive_index
from pltree.tree.model import CategorySplit, Model, Node

_ROUNDING = 1e-9


class Estimate(NamedTuple):
    level: float  # the probability of the class of interest, or the mean
    node: int


class Crossing(NamedTuple):
    at: Node  # which splits on a monotone feature
    too_high: Estimate  # on its lower side
    too_low: Estimate  # on its higher side


def direction(model: Model, node: Node) -> int:
    """1 if the node's second child may not lie below its first, -1 if not above, else 0."""
    split = node.split
    is_ordering = split is not None and (all(split.groups) if isinstance(split, CategorySplit) else bool(split.cuts))
    return model.feature[split.feature].monotone if split and is_ordering else 0


def crossing(model: Model) -> Crossing | None:
    """The first place where the rule is broken."""
    if not _is_constrained(model):
        return None
    ranges = _ranges(model)
    for node in model.nodes:
        if sign := direction(model, node):
            (_, highest), (lowest, _) = (ranges[child] for child in node.children[::sign])
            if highest.level - lowest.level > _ROUNDING * (ranges[node.id][1].level - ranges[node.id][0].level):
                return Crossing(node, highest, lowest)
    return None


def runs_backwards(model: Model, node: Node) -> bool:
    """Whether the rows of a split's two branches go against its feature's direction."""
    if not (sign := direction(model, node)):
        return False
    lower, higher = (model.node[child] for child in node.children[::sign])
    return bool(lower.rows and higher.rows) and _level(model, lower.counted) > _level(model, higher.counted)


def made_monotone(model: Model) -> Model:
    """Where two sides cross, both are held at one level within their overlap. Counted figures stay as they are."""
    if not _is_constrained(model):
        return model
    ranges, nodes = _ranges(model), []
    bounds = {model.root.id: (-math.inf, math.inf)}
    for node in model.nodes:
        low, high = bounds[node.id]
        nodes.append(_with_level(model, node, _clamp(_level(model, node.estimate), low, high)))
        bounds.update(dict.fromkeys(node.children, (low, high)))
        if sign := direction(model, node):
            lower, higher = (model.node[child] for child in node.children[::sign])
            overlap = ranges[higher.id][0].level, ranges[lower.id][1].level
            if overlap[0] < overlap[1]:
                middle = _clamp(_clamp(_meeting_level(model, lower, higher), *overlap), low, high)
                bounds[lower.id], bounds[higher.id] = (low, middle), (middle, high)
    return replace(model, nodes=tuple(nodes))


def _meeting_level(model: Model, lower: Node, higher: Node) -> float:
    """Halfway between two branches that are in order, and else their pooled mean."""
    first, second = _level(model, lower.estimate), _level(model, higher.estimate)
    share = 0.5 if first <= second else higher.weight / (lower.weight + higher.weight)
    return first + share * (second - first)


def _is_constrained(model: Model) -> bool:
    return any(feature.monotone for feature in model.used_features)


def _ranges(model: Model) -> dict[int, tuple[Estimate, Estimate]]:
    """The lowest and the highest estimate in each subtree."""
    ranges: dict[int, tuple[Estimate, Estimate]] = {}
    for node in reversed(model.nodes):
        ends = [Estimate(_level(model, node.estimate), node.id)]
        ends += (end for child in node.children for end in ranges[child])
        ranges[node.id] = min(ends), max(ends)
    return ranges


def _level(model: Model, figures: tuple[float, ...]) -> float:
    return figures[positive_index(model, None) if len(figures) == 2 else 0]


def _with_level(model: Model, node: Node, level: float) -> Node:
    if level == _level(model, node.estimate):
        return node
    if len(node.estimate) == 1:
        return replace(node, estimate=(level,))
    return replace(node, estimate=(1 - level, level) if positive_index(model, None) else (level, 1 - level))


def _clamp(level: float, low: float, high: float) -> float:
    return min(max(level, low), high)
