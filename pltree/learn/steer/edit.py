"""Edits to a fitted tree. Each gives a new model whose counts are true and whose constraints hold."""

import math
from contextlib import ExitStack
from dataclasses import replace
from numbers import Integral
from typing import Any

from pltree import source
from pltree.errors import PltreeError, listing
from pltree.export.expression import node_filter
from pltree.learn.finish import quantiles
from pltree.learn.finish.recount import labelled, profile_for, recounted, roles_in
from pltree.learn.options import Options
from pltree.learn.prepare.checks import may_clip, without_far_targets
from pltree.learn.prepare.profile import Profile, describe
from pltree.learn.problem import require_suitable_target
from pltree.learn.steer.constraints import require_feature
from pltree.learn.steer.start import best_stump, grafted, split_at
from pltree.learn.store.place import Place
from pltree.source.labels import Truth
from pltree.tree.classes import class_names, positive_index
from pltree.tree.model import CategorySplit, Feature, Model, Node, Split, ThresholdSplit
from pltree.tree.monotone import made_monotone, runs_backwards
from pltree.tree.pruning import keep_splits


def collapse(model: Model, node: int) -> Model:
    _require_node(model, node)
    if model.node[node].split is None:
        raise PltreeError(f"Node {node} is a leaf already. Give a node that splits; tree.nodes() lists them.")
    smaller = keep_splits(model, model.node.keys() - {node})
    nodes = (replace(own, origin="edited") if own.id == node else own for own in smaller.nodes)
    return made_monotone(replace(smaller, nodes=tuple(nodes)))


def refit(model: Model, data: source.Data, target: Truth) -> Model:
    with profile_for(model, data, target, Place()) as profile:
        return _refitted(model, profile, model)


def split(model: Model, node: int, name: str, data: source.Data, at: Any, target: Truth) -> Model:
    """Whatever was below the node is replaced. The whole tree is counted anew, so its figures belong together."""
    _require_node(model, node)
    require_feature("split", name, model.feature)
    # Until the split is known, one that asks "missing or not" says which columns to read.
    draft = grafted(model, node, _missing_or_not(model.feature[name]))
    with profile_for(draft, data, target, Place()) as profile:
        feature = profile.with_values(profile.with_shares(model.feature[name]))
        stem = replace(model, features=tuple(feature if own.name == name else own for own in model.features))
        if at is not None:
            chosen = split_at(stem, node, feature, at, profile)
        elif (found := recounted(draft, profile).node[node]).impurity:
            chosen = _best_split(draft, node, feature, data, target)
        else:
            cause = "have the same target" if found.rows else "go elsewhere"
            raise PltreeError(f"Node {node} has no best split, since all the rows {cause}. Choose another node.")
        edited = _refitted(grafted(stem, node, chosen), profile, model)
    if runs_backwards(edited, edited.node[node]):
        raise PltreeError(
            f"That split of node {node} would break the monotone constraint on {name!r}, since its rows go the other "
            "way. Split elsewhere, or fit without that constraint."
        )
    ignored = tuple((other, reason) for other, reason in model.training.ignored if other != name)
    return replace(edited, training=replace(edited.training, ignored=ignored))


def _refitted(model: Model, profile: Profile, old: Model) -> Model:
    """The rules of `model`, which is the `old` one or an edit of it, with all else from these rows."""
    require_suitable_target(profile, model.training.criterion)
    notes = list[str]()
    if model.training.algorithm == "auto" and may_clip(model.training):
        profile, notes = without_far_targets(profile, [leaf.counted[0] for leaf in old.leaves])
    used = {feature.name: profile.with_values(profile.with_shares(feature)) for feature in model.used_features}
    features = tuple(used.get(own.name, own) for own in model.features)
    model = recounted(
        replace(model, features=features, training=replace(model.training, validation=None, notes=tuple(notes))),
        profile,
    )
    if model.target.quantiles:  # a node that is new stems from its parent
        before = {node.id: old.node.get(node.id) or old.node[model.parent[node.id]] for node in model.nodes}
        model = quantiles.refitted(model, profile, before)
    if all(_has_same_rows(node, old.node[node.id]) for node in model.nodes if node.id in old.node):
        # These are the rows that the tree was counted on before, so nothing moves in the nodes that were there.
        nodes = (
            replace(node, estimate=was.estimate, quantiles=was.quantiles) if (was := old.node.get(node.id)) else node
            for node in model.nodes
        )
        model = replace(model, nodes=tuple(nodes), training=replace(model.training, notes=old.training.notes))
    return made_monotone(model)


def _has_same_rows(node: Node, old: Node) -> bool:
    pairs = zip((node.weight, node.impurity, *node.counted), (old.weight, old.impurity, *old.counted), strict=True)
    return node.rows == old.rows and all(math.isclose(new, was, rel_tol=1e-7, abs_tol=1e-12) for new, was in pairs)


def _require_node(model: Model, node: object) -> None:
    if isinstance(node, bool) or not isinstance(node, Integral) or int(node) not in model.node:
        raise PltreeError(
            f"This tree has no node {node!r}. Its nodes are {listing(model.node)}; tree.nodes() describes them."
        )


def _missing_or_not(feature: Feature) -> Split:
    if feature.kind == "continuous":
        return ThresholdSplit(feature.name, (), missing=1)
    return CategorySplit(feature.name, (feature.categories, ()), missing=1, other=0)


def _best_split(model: Model, node: int, feature: Feature, data: source.Data, target: Truth) -> Split:
    """On the node's rows, as training would have found it."""
    frame, labels = labelled(model, data, target)
    frame = frame.filter(node_filter(model, node))
    if feature.kind == "continuous" and feature.dtype.is_integer() and frame.collect_schema()[feature.name].is_float():
        feature = replace(feature, dtype=frame.collect_schema()[feature.name])
    frame = frame.cast({feature.name: feature.dtype}, strict=False)
    if len(model.target.classes) == 2 and positive_index(model, None) == 0:  # the search follows the second class
        feature = replace(feature, monotone=-feature.monotone)
    roles, place, training = (
        replace(roles_in(frame, labels, model, [feature.name]), features=(feature,)),
        Place(),
        model.training,
    )
    class_weight = dict(zip(class_names(model), model.target.class_weights, strict=False)) or None
    options = Options(
        algorithm=training.algorithm,
        criterion=training.criterion,
        power=training.power if training.criterion == "tweedie" else None,
        weight_type=training.weight_type,
        class_weight=class_weight,
    )
    with ExitStack() as cleanup:
        found = best_stump(
            feature.name, describe(place.rows(frame, roles, cleanup), roles), options, place.budget
        ).root.split
    assert found
    return found
