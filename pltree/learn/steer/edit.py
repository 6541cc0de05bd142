"""Edits to a fitted tree. Each gives a new model whose counts are true and whose constraints hold."""

from contextlib import ExitStack
from dataclasses import replace
from numbers import Integral
from typing import Any

from pltree import source
from pltree.errors import PltreeError, listing
from pltree.export.expression import node_filter
from pltree.learn.encode.table import Table
from pltree.learn.finish.recount import counted, labelled, roles_in, table_for
from pltree.learn.options import Options
from pltree.learn.prepare import Job
from pltree.learn.steer.dictate import best_stump
from pltree.learn.steer.graft import grafted, split_at
from pltree.learn.steer.monotone import crossing, made_monotone
from pltree.learn.steer.refit import as_seen, refitted
from pltree.learn.steer.steering import require_feature
from pltree.learn.store.place import Place
from pltree.report.summary import value_of
from pltree.report.truth import Truth
from pltree.tree.classes import class_names, positive_index
from pltree.tree.model import CategorySplit, Feature, Model, Split, ThresholdSplit
from pltree.tree.pruning import keep_splits


def collapse(model: Model, node: int) -> Model:
    _require_node(model, node)
    if model.node[node].split is None:
        raise PltreeError(f"Node {node} is a leaf already. Give a node that splits; tree.nodes() lists them.")
    smaller = keep_splits(model, model.node.keys() - {node})
    nodes = (replace(own, origin="edited") if own.id == node else own for own in smaller.nodes)
    return replace(smaller, nodes=tuple(nodes))


def refit(model: Model, data: source.Data, target: Truth) -> Model:
    with table_for(model, data, target, Place()) as table:
        return made_monotone(refitted(model, table, model))


def split(model: Model, node: int, name: str, data: source.Data, at: Any, target: Truth) -> Model:
    """Whatever was below the node is replaced. The whole tree is counted anew, so its figures belong together."""
    _require_node(model, node)
    require_feature("split", name, model.feature)
    # Until the split is known, one that asks "missing or not" says which columns to read.
    draft = grafted(model, node, _missing_or_not(model.feature[name]))
    with table_for(draft, data, target, Place()) as table:
        feature = as_seen(model.feature[name], table)
        stem = replace(model, features=tuple(feature if own.name == name else own for own in model.features))
        if at is None:
            _require_variety(draft, node, table)
            chosen = _best_split(draft, node, feature, data, target)
        else:
            chosen = split_at(stem, node, feature, at, table)
        edited = refitted(grafted(stem, node, chosen), table, model)
    ignored = tuple((other, reason) for other, reason in model.training.ignored if other != name)
    return _held_in_order(replace(edited, training=replace(edited.training, ignored=ignored)), node)


def _require_node(model: Model, node: object) -> None:
    if isinstance(node, bool) or not isinstance(node, Integral) or int(node) not in model.node:
        raise PltreeError(
            f"This tree has no node {node!r}. Its nodes are {listing(model.node)}; tree.nodes() describes them."
        )


def _missing_or_not(feature: Feature) -> Split:
    if feature.kind == "continuous":
        return ThresholdSplit(feature.name, (), missing=1)
    return CategorySplit(feature.name, (feature.categories, ()), missing=1, other=0)


def _require_variety(model: Model, node: int, table: Table) -> None:
    if not (found := counted(model, table).node[node]).impurity:
        cause = "have the same target" if found.rows else "go elsewhere"
        raise PltreeError(f"Node {node} has no best split, since all the rows {cause}. Choose another node.")


def _best_split(model: Model, node: int, feature: Feature, data: source.Data, target: Truth) -> Split:
    """On the node's rows, as training would have found it."""
    frame, labels = labelled(model, data, target)
    frame = frame.filter(node_filter(model, node))
    if feature.kind == "continuous" and feature.dtype.is_integer() and frame.collect_schema()[feature.name].is_float():
        feature = replace(feature, dtype=frame.collect_schema()[feature.name])
    frame = frame.cast({feature.name: feature.dtype}, strict=False)
    if len(model.target.classes) == 2 and positive_index(model, None) == 0:  # the search follows the second class
        feature = replace(feature, monotone=-feature.monotone)

    roles, place = replace(roles_in(frame, labels, model, [feature.name]), features=(feature,)), Place()
    options = Options(algorithm=model.training.algorithm, criterion=model.training.criterion)
    factors = model.target.class_weights
    job = Job(
        roles,
        options,
        place.budget,
        class_weight=dict(zip(class_names(model), factors, strict=True)) if factors else None,
    )
    with ExitStack() as cleanup:
        found = best_stump(feature.name, place.rows(frame, roles, cleanup), job).root.split
    assert found
    return found


def _held_in_order(model: Model, node: int) -> Model:
    """The rest of the tree is held monotone, as in a refit. The node's new children must be so by themselves."""
    rest = made_monotone(keep_splits(model, model.node.keys() - {node})).node
    model = replace(model, nodes=tuple(replace(own, estimate=rest.get(own.id, own).estimate) for own in model.nodes))
    if (found := crossing(model)) and found.at.split:
        high, low = (f"node {end.node} ({value_of(model, end.level)})" for end in (found.too_high, found.too_low))
        raise PltreeError(
            f"That split of node {node} would break the monotone constraint on {found.at.split.feature!r}, which node "
            f"{found.at.id} tests: {high} may not lie above {low}. Split elsewhere, or fit without that constraint."
        )
    return made_monotone(model)
