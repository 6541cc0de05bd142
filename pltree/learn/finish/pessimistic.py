"""C4.5's pruning: a subtree stays only if it beats a leaf on a pessimistic estimate of their errors."""

import math
from statistics import NormalDist

from pltree.tree.model import Model
from pltree.tree.pruning import keep_splits

CONFIDENCE = 0.25
_Z = NormalDist().inv_cdf(1 - CONFIDENCE)
_MARGIN = 0.1  # errors that a subtree must save


def prune_by_errors(model: Model) -> Model:
    class_weights = model.target.class_weights or (1.0,) * len(model.target.classes)
    # Weights are read as rows. Where they average below 1 they are only relative, and are scaled up to the rows.
    scale = max(model.root.weight, model.root.rows) / model.mass(model.root)
    errors: dict[int, float] = {}
    estimated: dict[int, float] = {}
    kept = set()
    for node in reversed(model.nodes):
        cases = model.mass(node) * scale
        right = max(share * w for share, w in zip(node.counted, class_weights, strict=True)) * node.weight * scale
        wrong = max(cases - right, 0.0)
        errors[node.id] = sum(errors[child] for child in node.children) if node.split else wrong
        estimated[node.id] = pessimistic_errors(cases, wrong)
        below = sum(estimated[child] for child in node.children)
        if node.origin or (node.split and errors[node.id] < wrong - 1e-3 and below + _MARGIN < estimated[node.id]):
            kept.add(node.id)
            estimated[node.id] = below
    return keep_splits(model, kept)


def pessimistic_errors(cases: float, wrong: float) -> float:
    """The upper confidence limit on the errors among `cases`, with the continuity correction."""
    if not cases:
        return 0.0
    if wrong < 1:  # the normal approximation fails here, so interpolate from the exact limit for no errors
        none_wrong: float = cases * (1 - CONFIDENCE ** (1 / cases))
        return none_wrong + wrong * (pessimistic_errors(cases, 1) - none_wrong)
    if wrong + 0.5 >= cases:
        return max(cases, wrong)
    rate, spread = (wrong + 0.5) / cases, _Z * _Z / cases
    upper = rate + spread / 2 + _Z * math.sqrt((rate * (1 - rate) + spread / 4) / cases)
    return cases * upper / (1 + spread)
