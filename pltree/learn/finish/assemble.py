"""Grown nodes as a whole model: what it says of its features, and what it tells its reader to check."""

from collections.abc import Sequence
from dataclasses import replace

from pltree.errors import listing
from pltree.learn.encode.unfit import follows_rows
from pltree.learn.prepare import Prepared
from pltree.tree.model import Feature, Model, Node
from pltree.tree.pruning import loss_drop

_WHOLE_TREE = 0.8  # of the drop in impurity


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


def notes(model: Model, prepared: Prepared) -> list[str]:
    found = []
    if names := prepared.codes_as_text:
        found.append(
            f"Whole numbers stored as text were taken as categories, in {listing(names, 5)}. "
            "Cast those that are amounts to numbers; name those that are codes in nominal=."
        )
    drops = dict.fromkeys(model.feature, 0.0)
    for node in model.nodes:
        if node.split:
            drops[node.split.feature] += loss_drop(model, node)
    for name, feature in prepared.features.items():
        is_whole_tree = drops[feature.name] > _WHOLE_TREE * sum(drops.values())
        if is_whole_tree and feature.kind == "continuous" and follows_rows(prepared.survey.sample[name]):
            found.append(
                f"{feature.name!r} follows the row order, and makes almost the whole tree. If the rows were sorted by "
                "the target before it was filled in, it will predict nothing: pass it as exclude=, or as order_by=."
            )
    return found
