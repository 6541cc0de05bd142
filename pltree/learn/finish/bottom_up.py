"""A node's figures from those of its children."""

import math
from collections.abc import Sequence
from dataclasses import replace

from pltree.tree.model import Model, Node


def joined(model: Model, node: Node, children: Sequence[Node]) -> Node:
    """A regression's impurity is that within its children, and that of their means around its own."""
    weight = math.fsum(child.weight for child in children)
    parts = [(child.weight / weight, child) for child in children if child.rows]
    places = range(len(children[0].counted))
    counted = tuple(math.fsum(share * child.counted[at] for share, child in parts) for at in places)
    node = replace(node, rows=sum(child.rows for child in children), weight=weight, counted=counted)
    if model.target.classes:
        return replace(node, impurity=class_impurity(model, node))
    losses = (share * (child.impurity + row_loss(model, child.counted[0], counted[0])) for share, child in parts)
    return replace(node, impurity=math.fsum(losses))


def with_gain(model: Model, node: Node, children: Sequence[Node]) -> Node:
    """For a split that no search scored."""
    if not children:
        return node
    is_classification = bool(model.target.classes)
    shares = _as_shares([sum(_class_masses(model, child)) if is_classification else child.weight for child in children])
    gain = max(node.impurity - sum(share * child.impurity for share, child in zip(shares, children, strict=True)), 0.0)
    if model.training.criterion == "gain_ratio":
        gain /= _bits(shares) or 1.0
    elif model.training.criterion == "twoing" and len(children) == 2:
        left, right = (_as_shares(_class_masses(model, child)) for child in children)
        gain = math.prod(shares) / 4 * sum(abs(a - b) for a, b in zip(left, right, strict=True)) ** 2
    return replace(node, gain=gain)


def class_impurity(model: Model, node: Node) -> float:
    shares = _as_shares(_class_masses(model, node))
    if model.training.criterion in ("gini", "twoing"):
        return sum(share * (1 - share) for share in shares)
    return _bits(shares)


def row_loss(model: Model, amount: float, mean: float) -> float:
    """The squared error, or half the Poisson deviance."""
    if model.training.criterion != "poisson":
        return (amount - mean) ** 2
    if not amount:
        return mean
    return max(amount * math.log(amount / mean) - amount + mean, 0.0) if mean else math.inf


def _class_masses(model: Model, node: Node) -> list[float]:
    """A class that the model lacks has the class weight 1."""
    factors = dict(enumerate(model.target.class_weights))
    return [node.weight * share * factors.get(at, 1.0) for at, share in enumerate(node.counted)]


def _as_shares(parts: Sequence[float]) -> list[float]:
    whole = sum(parts) or 1.0
    return [part / whole for part in parts]


def _bits(shares: Sequence[float]) -> float:
    return abs(sum(share * math.log2(share) for share in shares if share))
