"""Give a tree back what its fences cut off, so that its estimates are true means.

Here `model` was counted with far targets drawn in, and `wide` is the same tree counted with wider fences, or none.
A node's *excess* is the difference between its two means.
"""

import math
from dataclasses import replace

from pltree.learn.criteria import TINY
from pltree.learn.finish.assemble import without_gaps
from pltree.learn.search.charges import CLEAR_NATS
from pltree.tree.model import Model, Node

# A few of many far rows lie side by side by chance, and the search finds them. So a segment needs this many rows,
# unless it makes half of all variance.
LEAST_ROWS = 10
WIDESPREAD = 1 / 3  # of the weight
LONGEST_TAIL = 10  # times the mean within the fences. A larger excess comes from marks


def with_true_means(model: Model, wide: Model) -> Model:
    """Outliers stay in their own leaves, so that the others' estimates are sound, unless they are widespread."""
    excess, tiny = _excess(model, wide), 1e-6 * model.root.impurity**0.5
    touched = [leaf.weight / model.root.weight for leaf in model.leaves if abs(excess[leaf.id]) > tiny]
    if len(touched) > 1 and sum(touched) > WIDESPREAD and model.training.criterion != "poisson":
        return with_shared_excess(model, wide)
    return _raised(model, wide, excess)


def with_shared_excess(model: Model, wide: Model) -> Model:
    """The few far rows that fall into a leaf say little about it.

    So the leaves below a node share its excess, unless a split there clearly divides it, as a segment's does. Marks
    and added noise fall on all leaves evenly, while the tail of skewed amounts grows with their mean.
    """
    excess, dividing = _excess(model, wide), set[int]()
    for node in reversed(wide.nodes):
        if node.split and (dividing.intersection(node.children) or _divides_clearly(node, wide, excess)):
            dividing.add(node.id)
    by_mean = _is_tail_of_amounts(model, excess)
    claims = {node.id: abs(node.estimate[0]) if by_mean else 1.0 for node in model.nodes}
    for node in model.nodes:
        if node.split and node.id not in dividing:
            usual = sum(claims[child] * model.node[child].weight for child in node.children) / (node.weight or 1.0)
            excess |= {child: excess[node.id] * (claims[child] / usual if usual else 1) for child in node.children}
    return _raised(model, wide, excess)


def with_true_weights(model: Model, wide: Model) -> Model:
    """Here `model` was counted with capped weights. What the cap cut off a row stays in that row's nodes."""

    def in_full(node: Node, whole: Node) -> Node:
        share = node.weight / whole.weight if whole.rows else 1.0
        parts = zip(whole.counted, node.counted, node.estimate, strict=True)
        return replace(whole, estimate=tuple(true + share * (shrunk - capped) for true, capped, shrunk in parts))

    return replace(wide, nodes=tuple(without_gaps(list(map(in_full, model.nodes, wide.nodes)))))


def training_loss(model: Model) -> float:
    return sum(map(model.loss, model.leaves))


def _excess(model: Model, wide: Model) -> dict[int, float]:
    return {node.id: wide.node[node.id].counted[0] - node.counted[0] for node in model.nodes}


def _is_tail_of_amounts(model: Model, excess: dict[int, float]) -> bool:
    """Whether both the leaves' variance within the fences and their excess are likelier to follow their means than to
    be even, by the Poisson quasi-likelihood."""
    mean = model.root.counted[0]
    if not mean or not 0 < excess[model.root.id] / mean < LONGEST_TAIL:
        return False
    logs = [(leaf, leaf.weight * math.log(max(leaf.estimate[0] / mean, TINY))) for leaf in model.leaves]
    variance_follows = sum(leaf.impurity * log for leaf, log in logs) > 0
    return variance_follows and sum(abs(excess[leaf.id]) * log for leaf, log in logs) > 0


def _raised(model: Model, wide: Model, excess: dict[int, float]) -> Model:
    nodes = (replace(wide.node[node.id], estimate=(node.estimate[0] + excess[node.id],)) for node in model.nodes)
    return replace(model, nodes=tuple(nodes))


def _divides_clearly(node: Node, wide: Model, excess: dict[int, float]) -> bool:
    """A t-test, by the children's own variances and by their common one, since few rows may be calm by luck."""
    parts = [(wide.node[child].weight / (node.weight or 1.0), wide.node[child]) for child in node.children]
    between = sum(share * (excess[child.id] - excess[node.id]) ** 2 for share, child in parts)
    is_small = sum(wide.evidence(child) >= LEAST_ROWS for _, child in parts) < 2
    if is_small and between * node.weight < wide.root.impurity * wide.root.weight / 2:
        return False
    own = sum((1 - share) * child.impurity for share, child in parts)
    common = sum(share * child.impurity for share, child in parts) * (len(parts) - 1)
    nats = CLEAR_NATS + math.log(len(wide.leaves))  # every split has its chance to be lucky
    return between * wide.evidence(node) > 2 * nats * max(own, common)
