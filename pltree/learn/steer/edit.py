"""Edits to a fitted tree. Each gives a new model whose counts are true and whose constraints hold."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import polars as pl

from pltree import source
from pltree.errors import PltreeError, listing
from pltree.export.expression import node_filter
from pltree.learn.encode.repeats import Repeats
from pltree.learn.encode.survey import distinct_values
from pltree.learn.finish.assemble import without_gaps
from pltree.learn.finish.quantiles import carried_over
from pltree.learn.finish.recount import Placed, labelled, placed, recount
from pltree.learn.options import Options
from pltree.learn.prepare import Job, training_of
from pltree.learn.prune.shrinkage import Shrinker
from pltree.learn.queries import integers
from pltree.learn.roles import assign_roles, feature_column
from pltree.learn.steer.dictate import stump
from pltree.learn.steer.monotone import made_monotone, violations
from pltree.learn.steer.steering import Steering, require_feature
from pltree.learn.store.reading import Place
from pltree.report.truth import Truth
from pltree.tree.model import Feature, Model, Node
from pltree.tree.pruning import keep_splits
from pltree.tree.values import to_series


def collapse(model: Model, node: int) -> Model:
    if _node(model, node).split is None:
        raise PltreeError(f"Node {node} is a leaf already. Give a node that splits; tree.nodes() lists them.")
    smaller = keep_splits(model, set(model.node) - {node})
    return replace(smaller, nodes=tuple(replace(n, origin="edited") if n.id == node else n for n in smaller.nodes))


def refit(model: Model, data: source.Data, target: Truth) -> Model:
    return made_monotone(_recounted(model, data, target, model.node))


def split(model: Model, node: int, name: str, data: source.Data, at: Any, target: Truth) -> Model:
    """Whatever was below the node is replaced. The whole tree is counted anew, so its figures belong together."""
    old = _node(model, node)
    require_feature("split", name, model.feature)
    found = _stump(model, node, model.feature[name], data, at, target)
    first = max(model.node) + 1
    children = [replace(leaf, id=first + number) for number, leaf in enumerate(found.leaves)]
    parent = replace(old, split=found.root.split, children=tuple(child.id for child in children), origin="edited")
    smaller = keep_splits(model, set(model.node) - {node})
    nodes = [new for n in smaller.nodes for new in ((parent, *children) if n.id == node else (n,))]
    edited = _recounted(
        replace(smaller, nodes=tuple(nodes)), data, target, model.node | dict.fromkeys(parent.children, old)
    )

    # The rest of the tree may have been held in order before. The new split itself must not need that.
    held = made_monotone(
        replace(
            edited,
            nodes=tuple(replace(n, estimate=edited.node[node].estimate) if n.id >= first else n for n in edited.nodes),
        )
    )
    trial = replace(held, nodes=tuple(edited.node[n.id] if n.id >= first else n for n in held.nodes))
    if (broken := next(violations(trial), None)) and broken.split:
        raise PltreeError(
            f"Splitting node {node} on {name!r} there would break the monotone constraint on {broken.split.feature!r}, "
            f"at node {broken.id}. Choose another split, or fit again without that constraint."
        )
    return made_monotone(trial)


def _node(model: Model, node: int) -> Node:
    if (
        isinstance(node, bool)
        or (not isinstance(node, int | float) and not hasattr(node, "__index__"))
        or node not in model.node
    ):
        raise PltreeError(
            f"This tree has no node {node!r}. Its nodes are {listing(model.node)}; tree.nodes() describes them."
        )
    return model.node[node]


def _stump(model: Model, node: int, feature: Feature, data: source.Data, at: Any, target: Truth) -> Model:
    """On the node's rows, as training would have split them."""
    training, place, own = model.training, Place(), model.target
    frame, labels = labelled(model, data, target, also=feature)
    frame = frame.filter(node_filter(model, node))
    if feature.dtype == pl.Enum or feature.dtype.is_temporal() or feature.dtype.is_decimal():
        frame = frame.cast({feature.name: feature.dtype})
    options = Options(algorithm=training.algorithm, criterion=training.criterion, prune="none")
    classes = to_series(own.classes, own.dtype).to_list()
    with source.reading(data), ExitStack() as cleanup:
        roles = assign_roles(
            frame.collect_schema(),
            labels,
            features=[feature.name],
            task=own.task,
            weight=training.weight,
            exposure=training.exposure,
        )
        roles = replace(
            roles,
            features=(
                replace(feature, dtype=roles.features[0].dtype if feature.kind == "continuous" else feature.dtype),
            ),
        )
        # With two classes, the second is the class of interest unless the model says otherwise.
        if own.positive is not None and len(classes) == 2 and own.positive == own.classes[0]:
            roles = replace(roles, features=(replace(roles.features[0], monotone=-feature.monotone),))
        job = Job(roles, options, place.budget, Steering(), dict(zip(classes, own.class_weights, strict=False)) or None)
        return stump(feature.name, at, place.rows(frame, roles, cleanup), job)


def _recounted(model: Model, data: source.Data, target: Truth, before: dict[int, Node]) -> Model:
    """`before` has, for each node, the one whose quantiles it takes over."""
    with placed(model, data, target, Place()) as rows:
        found, old = recount(model, rows), model.training
        repeats = Repeats(weights_are_counts=old.weights_are_counts, copies=1.0 if old.weight else old.design_effect)
        training = training_of(rows.rows, rows.roles, rows.census, repeats, replace(old, validation=None, notes=()))
        features = tuple(_seen_again(feature, rows) for feature in model.features)
    if found.strangers:
        raise PltreeError(
            f"These rows have classes that the tree lacks: {listing(found.strangers)}. "
            "Filter them out, or fit with start=tree."
        )
    counted = Model(
        model.target, features, tuple(without_gaps([replace(n, estimate=n.counted) for n in found.nodes])), training
    )
    nodes = _shrunk(counted) if training.shrinkage else counted.nodes
    return replace(
        counted, nodes=tuple(carried_over(n, before[n.id]) for n in nodes) if model.target.quantiles else tuple(nodes)
    )


def _shrunk(model: Model) -> Sequence[Node]:
    means = pl.Series([node.counted for node in model.nodes], dtype=pl.Array(pl.Float64, len(model.root.counted)))
    evidence, is_poisson = [model.evidence(node) for node in model.nodes], model.training.criterion == "poisson"
    if is_poisson:
        evidence = [node.weight * evidence[0] / model.root.weight for node in model.nodes]
    position = {node.id: at for at, node in enumerate(model.nodes)}
    parents = integers([position[model.parent.get(node.id, node.id)] for node in model.nodes])
    estimates = Shrinker(means, pl.Series(evidence), parents, 1, is_poisson).estimates(model.training.shrinkage)
    return [replace(node, estimate=tuple(row)) for node, row in zip(model.nodes, estimates.to_list(), strict=True)]


def _seen_again(feature: Feature, rows: Placed) -> Feature:
    """A feature that a split uses, as these rows have it, since they are now what new batches are compared with."""
    names = [other.name for other in rows.roles.features]
    if feature.name not in names:
        return feature
    name = feature_column(names.index(feature.name))
    feature, dtype = (
        rows.survey.described(name, feature, rows.census.rows),
        rows.roles.features[names.index(feature.name)].dtype,
    )
    if feature.kind == "continuous":
        return replace(feature, percentiles=rows.survey.percentiles(name)) if dtype == feature.dtype else feature
    if feature.kind == "ordinal" or dtype != feature.dtype:
        return feature
    seen = distinct_values(rows.rows, {name: feature.name})[name]
    return replace(feature, categories=tuple(sorted({*feature.categories, *seen})))
