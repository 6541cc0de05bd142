"""Splits that a person chose. `start=` puts them at the root of an empty tree, and an edit at any node of a fitted one.

Each edit gives a new model whose counts are true and whose constraints hold.
"""

import math
from contextlib import ExitStack
from dataclasses import replace
from numbers import Integral
from typing import Any

from pltree import source
from pltree.errors import PltreeError, listing
from pltree.export.expression import node_filter
from pltree.fitted import Tree
from pltree.learn.finish import quantiles
from pltree.learn.finish.recount import labelled, profile_for, recounted, roles_in
from pltree.learn.options import Options
from pltree.learn.prepare.checks import may_clip, without_far_targets
from pltree.learn.prepare.constraints import is_threshold, named_split, require_allowed, require_feature
from pltree.learn.prepare.profile import Profile, describe
from pltree.learn.problem import prepare, require_suitable_target
from pltree.learn.progress import silent
from pltree.learn.store import Place
from pltree.learn.store.budget import Budget
from pltree.learn.train import grown_and_sized
from pltree.source.labels import Truth
from pltree.tree.classes import class_names, positive_index
from pltree.tree.model import CategorySplit, Feature, Model, Node, Split, ThresholdSplit
from pltree.tree.monotone import made_monotone, runs_backwards
from pltree.tree.pruning import keep_splits

Start = str | tuple[str, Any] | Tree | None


def starting_tree(start: Start, profile: Profile, options: Options, budget: Budget) -> Model | None:
    """What `start=` dictates, as a small model with the counts of the training rows."""
    if start is None or (isinstance(start, Tree) and start.n_leaves == 1):
        return None
    if isinstance(start, Tree):
        model = _adopted(start.model, profile, options, budget)
    elif isinstance(start, str) or (isinstance(start, tuple | list) and len(start) == 2):
        name, at = (start, None) if isinstance(start, str) else start
        require_feature("start", name, [feature.name for feature in profile.roles.features])
        if at is None:
            model = _best_stump(name, profile, options, budget)
        else:
            feature = profile.with_values(profile.roles.feature(name))
            empty = _model_of([feature], (Node(0, 0, 0.0, (), (), 0.0),), profile, options, budget)
            model = recounted(_grafted(empty, 0, _split_at(empty, 0, feature, at, profile)), profile)
    else:
        raise PltreeError(f"start must be a feature's name, a pair (feature, at) or a Tree, not {start!r}.")

    for option, size in (("max_depth", max(model.depths.values())), ("max_leaves", len(model.leaves))):
        if (limit := getattr(options, option)) is not None and size > limit:
            raise PltreeError(f"start does not fit in {option}={limit}. Raise {option} to {size}, or dictate less.")
    for node in model.nodes:
        if node.split and runs_backwards(model, node):
            raise PltreeError(
                f"start splits {node.split.feature!r}, at its node {node.id}, where the rows go against the monotone "
                "direction. Dictate another split, or drop the constraint."
            )
    return model


def _best_stump(name: str, profile: Profile, options: Options, budget: Budget) -> Model:
    """A tree of one split, the best that this feature has, however much it looks like an id."""
    model = grown_and_sized(prepare(profile, _for_stump(options), budget, only=[name]), None, silent).model
    if model.root.split is None:
        raise PltreeError(
            f"These rows have no split on {name!r}: it or the target has one value there, or the constraints "
            "allow none. Choose another feature, or say where to split."
        )
    return model


def _grafted(model: Model, node: int, split: Split) -> Model:
    """With this split in place of whatever was below the node. Its children copy the node until they are counted."""
    branches = len(split.groups) if isinstance(split, CategorySplit) else max(len(split.cuts), split.missing) + 1
    stem = keep_splits(model, model.node.keys() - {node})
    ids, leaf = (
        range(stem.training.next_node_id, stem.training.next_node_id + branches),
        replace(stem.node[node], origin=None),
    )
    family = [replace(leaf, split=split, children=tuple(ids), origin="edited"), *(replace(leaf, id=id_) for id_ in ids)]
    nodes = (new for old in stem.nodes for new in (family if old.id == node else [old]))
    features = (model.feature[own.name] if own.name == split.feature else own for own in stem.features)
    return replace(stem, nodes=tuple(nodes), features=tuple(features))


def _split_at(model: Model, node: int, feature: Feature, at: Any, profile: Profile) -> Split:
    """A list of values says where every row goes. At a threshold, missing values go where a search would send them."""
    split = named_split(feature, at)
    require_allowed(split, feature)
    trial = recounted(_grafted(model, node, split), profile)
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
    trials = recounted(_grafted(model, node, replace(split, missing=0)), profile), trial
    on_left, on_right = ((not runs_backwards(own, own.node[node]), own.node[node].gain or 0.0) for own in trials)
    return replace(split, missing=int(on_right > on_left))


def _adopted(model: Model, profile: Profile, options: Options, budget: Budget) -> Model:
    """Only its rules matter, so it may have been fitted to another target."""
    offered, features = {feature.name: feature for feature in profile.roles.features}, {}
    for used in model.used_features:
        require_feature("start", used.name, offered)
        own = offered[used.name]
        if (used.kind, used.dtype) != (own.kind, own.dtype):
            raise PltreeError(
                f"{used.name!r} is {used.kind} ({used.dtype}) in start, but {own.kind} ({own.dtype}) here. "
                "Cast it, or mend nominal=."
            )
        features[used.name] = replace(own, categories=used.categories)
    for node in model.nodes:
        if node.split:
            require_allowed(node.split, features[node.split.feature])
    return recounted(_model_of(list(features.values()), model.nodes, profile, options, budget), profile)


def _model_of(
    features: list[Feature], nodes: tuple[Node, ...], profile: Profile, options: Options, budget: Budget
) -> Model:
    return replace(prepare(profile, _for_stump(options), budget, only=[]).model, features=tuple(features), nodes=nodes)


def _for_stump(options: Options) -> Options:
    unpruned = replace(options, prune="none", ccp_alpha=None, min_gain=None, quantiles=None, held_out=None)
    return replace(unpruned, max_depth=1, max_leaves=None, lookahead=False)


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
    draft = _grafted(model, node, _missing_or_not(model.feature[name]))
    with profile_for(draft, data, target, Place()) as profile:
        feature = profile.with_values(profile.with_shares(model.feature[name]))
        stem = replace(model, features=tuple(feature if own.name == name else own for own in model.features))
        if at is not None:
            chosen = _split_at(stem, node, feature, at, profile)
        elif (found := recounted(draft, profile).node[node]).impurity:
            chosen = _best_split(draft, node, feature, data, target)
        else:
            cause = "have the same target" if found.rows else "go elsewhere"
            raise PltreeError(f"Node {node} has no best split, since all the rows {cause}. Choose another node.")
        edited = _refitted(_grafted(stem, node, chosen), profile, model)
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
        found = _best_stump(
            feature.name, describe(place.rows(frame, roles, cleanup), roles), options, place.budget
        ).root.split
    assert found
    return found
