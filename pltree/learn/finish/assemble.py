"""Grown nodes as a whole model: its features as training saw them, and ids and figures without gaps."""

from collections.abc import Sequence
from dataclasses import replace

from pltree.learn.prepare import Prepared
from pltree.tree.model import Feature, Model, Node


def as_model(nodes: Sequence[Node], prepared: Prepared) -> Model:
    used = {node.split.feature for node in nodes if node.split}
    features = (described(name, prepared) if f.name in used else f for name, f in prepared.features.items())
    return Model(prepared.target, tuple(features), tuple(nodes), prepared.training)


def described(name: str, prepared: Prepared) -> Feature:
    """The feature in this column, with what training saw of it."""
    feature = prepared.features[name]
    if feature.kind == "continuous":
        return replace(feature, percentiles=prepared.survey.percentiles(name))
    if feature.kind == "nominal":
        book = prepared.codebooks.get(name)
        return replace(
            feature,
            categories=tuple(
                book.values if book else prepared.survey.sorted_values(name, 10**9).unique(maintain_order=True)
            ),
        )
    return feature


def renumbered(model: Model) -> Model:
    """With no gaps in the ids."""
    if model.nodes[-1].id == len(model.nodes) - 1:
        return model
    ids = {node.id: number for number, node in enumerate(model.nodes)}
    nodes = (
        replace(node, id=ids[node.id], children=tuple(map(ids.__getitem__, node.children))) for node in model.nodes
    )
    return replace(model, nodes=tuple(nodes))


def without_gaps(nodes: Sequence[Node]) -> list[Node]:
    """A node that no row reaches has its parent's figures."""
    above: dict[int, Node] = {}
    mended = []
    for node in nodes:
        if not node.rows:
            parent = above[node.id]
            node = replace(node, weight=0.0, counted=parent.counted, estimate=parent.estimate, impurity=0.0)
        above.update(dict.fromkeys(node.children, node))
        mended.append(node)
    return mended
