"""The tree as the nested dictionary of textbooks."""

from typing import Any

from pltree.export.expression import node_predictions
from pltree.report.wording import Wording
from pltree.tree.conditions import walk
from pltree.tree.model import CategorySplit, Model, Split
from pltree.tree.values import to_series


def to_dict(model: Model) -> Any:
    """`{feature: {branch: subtree or label}}`, or the label alone for a single leaf."""
    wording = Wording(model, states_unseen=False)
    conditions = {step.node.id: wording.condition(step.branch) for step in walk(model)}
    built = dict(zip((leaf.id for leaf in model.leaves), node_predictions(model, model.leaves).to_list(), strict=True))
    for node in reversed(model.nodes):
        if node.split:
            keys = _keys(model, node.split, [conditions[child] for child in node.children])
            built[node.id] = {node.split.feature: dict(zip(keys, map(built.pop, node.children), strict=True))}
    return built[model.root.id]


def _keys(model: Model, split: Split, conditions: list[str]) -> list[Any]:
    """In a multiway split the value itself, and None for missing values; else the condition."""
    if not (isinstance(split, CategorySplit) and split.multiway):
        return conditions
    values = iter(to_series([group[0] for group in split.groups if group], model.feature[split.feature].dtype))
    return [
        next(values) if group else None if branch == split.missing else conditions[branch]
        for branch, group in enumerate(split.groups)
    ]
