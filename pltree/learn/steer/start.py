"""Splits that a person chose. `start=` puts them at the root of an empty tree, and an edit at any node."""

from dataclasses import replace
from typing import Any

from pltree.errors import PltreeError
from pltree.fitted import Tree
from pltree.learn.finish.recount import recounted
from pltree.learn.options import Options
from pltree.learn.prepare.profile import Profile
from pltree.learn.problem import prepare
from pltree.learn.progress import silent
from pltree.learn.steer.constraints import is_threshold, named_split, require_allowed, require_feature
from pltree.learn.store.budget import Budget
from pltree.learn.train import grown_and_sized
from pltree.tree.model import CategorySplit, Feature, Model, Node, Split
from pltree.tree.monotone import runs_backwards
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
            model = best_stump(name, profile, options, budget)
        else:
            feature = profile.with_values(profile.roles.feature(name))
            empty = _model_of([feature], (Node(0, 0, 0.0, (), (), 0.0),), profile, options, budget)
            model = recounted(grafted(empty, 0, split_at(empty, 0, feature, at, profile)), profile)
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


def best_stump(name: str, profile: Profile, options: Options, budget: Budget) -> Model:
    """A tree of one split, the best that this feature has, however much it looks like an id."""
    model = grown_and_sized(prepare(profile, _for_stump(options), budget, only=[name]), None, silent).model
    if model.root.split is None:
        raise PltreeError(
            f"These rows have no split on {name!r}: it or the target has one value there, or the constraints "
            "allow none. Choose another feature, or say where to split."
        )
    return model


def grafted(model: Model, node: int, split: Split) -> Model:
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


def split_at(model: Model, node: int, feature: Feature, at: Any, profile: Profile) -> Split:
    """A list of values says where every row goes. At a threshold, missing values go where a search would send them."""
    split = named_split(feature, at)
    require_allowed(split, feature)
    trial = recounted(grafted(model, node, split), profile)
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
    trials = recounted(grafted(model, node, replace(split, missing=0)), profile), trial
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
