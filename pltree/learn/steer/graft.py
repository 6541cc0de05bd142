"""Put a split that a person chose at a node. An edit does that anywhere, and `start=` at the root of an empty tree."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from pltree.errors import PltreeError
from pltree.learn.encode.table import Table
from pltree.learn.finish.recount import counted
from pltree.learn.steer.monotone import runs_backwards
from pltree.learn.steer.places import is_threshold, named_split, require_allowed
from pltree.tree.model import CategorySplit, Feature, Model, Split
from pltree.tree.pruning import keep_splits
from pltree.tree.values import Value


def grafted(model: Model, node: int, split: Split) -> Model:
    """With this split in place of whatever was below the node. Its children copy the node until they are counted."""
    branches = len(split.groups) if isinstance(split, CategorySplit) else max(len(split.cuts), split.missing) + 1
    ids = range(max(model.node) + 1, max(model.node) + 1 + branches)
    stem = keep_splits(model, model.node.keys() - {node})
    leaf = replace(stem.node[node], origin=None)
    family = [replace(leaf, split=split, children=tuple(ids), origin="edited"), *(replace(leaf, id=id_) for id_ in ids)]
    nodes = (new for old in stem.nodes for new in (family if old.id == node else [old]))
    features = (model.feature[own.name] if own.name == split.feature else own for own in stem.features)
    return replace(stem, nodes=tuple(nodes), features=tuple(features))


def split_at(model: Model, node: int, feature: Feature, at: Any, table: Table) -> Split:
    """A list of values says where every row goes. At a threshold, missing values go where a search would send them."""
    split = named_split(feature, at)
    require_allowed(split, feature)
    trial = counted(grafted(model, node, split), table)
    parent = trial.node[node]
    left, right = (trial.node[child] for child in parent.children)
    if not left.rows or right.rows == (parent.missing_rows if is_threshold(feature, at) else 0):
        raise PltreeError(
            f"Splitting {feature.name!r} at {at!r} sends all its values in node {node} one way. "
            "Choose a place with rows on both sides."
        )
    if not is_threshold(feature, at):
        return split
    heaviest = int(trial.mass(right) > trial.mass(left))
    if isinstance(split, CategorySplit):
        split = replace(split, other=heaviest)
    if not parent.missing_rows:
        return replace(split, missing=heaviest)
    missing_left = counted(grafted(model, node, replace(split, missing=0)), table)
    return replace(split, missing=int(_merit(trial, node) > _merit(missing_left, node)))


def with_categories(feature: Feature, more: Iterable[Value]) -> Feature:
    return (
        replace(feature, categories=tuple(sorted({*feature.categories, *more})))
        if feature.kind == "nominal"
        else feature
    )


def _merit(model: Model, node: int) -> tuple[bool, float]:
    return not runs_backwards(model, model.node[node]), model.node[node].gain or 0.0
