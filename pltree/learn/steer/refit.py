"""The same rules, with everything else from other rows: counts, estimates, quantiles and what the features held."""

import math
from dataclasses import replace

import polars as pl

from pltree.errors import PltreeError
from pltree.learn.encode import outliers
from pltree.learn.encode.repeats import Repeats
from pltree.learn.encode.survey import distinct_values
from pltree.learn.encode.table import Table
from pltree.learn.encode.weights import with_capped_weights
from pltree.learn.finish import quantiles
from pltree.learn.finish.excess import training_loss, with_shared_excess, with_true_means, with_true_weights
from pltree.learn.finish.heavy_tails import is_drowned
from pltree.learn.finish.notes import about_cap
from pltree.learn.finish.recount import counted, counter
from pltree.learn.prepare import training_of
from pltree.learn.prune.shrinkage import Shrinker
from pltree.learn.queries import integers
from pltree.learn.steer.graft import with_categories
from pltree.tree.model import Feature, Model, Node, Training


def refitted(model: Model, table: Table, old: Model) -> Model:
    """`model` has the rules, and is the `old` one or an edit of it. The result is not yet monotone."""
    capped = with_capped_weights(table, model.training.weights_are_counts) if model.training.shrinkage else None
    model = _estimated(_described(model, capped or table), capped or table)
    if capped:
        training = replace(_training(model.training, table), notes=(about_cap(table, capped.census.largest_weight),))
        model = with_true_weights(model, counted(replace(model, training=training), table))
    if model.target.quantiles:  # a node that is new stems from its parent
        before = {node.id: old.node.get(node.id) or old.node[model.parent[node.id]] for node in model.nodes}
        model = quantiles.refitted(model, capped or table, before)
    if not all(_has_same_figures(node, old.node[node.id]) for node in model.nodes if node.id in old.node):
        return model
    # These are the rows that the tree was counted on before, so nothing moves in the nodes that were there.
    nodes = (
        replace(node, estimate=was.estimate, quantiles=was.quantiles) if (was := old.node.get(node.id)) else node
        for node in model.nodes
    )
    return replace(model, nodes=tuple(nodes), training=replace(model.training, notes=old.training.notes))


def as_seen(feature: Feature, table: Table) -> Feature:
    """As these rows have it, since they are now what new batches are compared with."""
    name = table.column(feature.name)
    feature = table.survey.described(name, feature, table.census.rows)
    if feature.kind == "ordinal":
        return feature
    has_own_dtype = any((own.name, own.dtype) == (feature.name, feature.dtype) for own in table.roles.features)
    if feature.kind == "continuous":
        return replace(feature, percentiles=table.survey.percentiles(name) if has_own_dtype else ())
    seen = distinct_values(table.rows, {name: feature.name})[name]
    if not has_own_dtype:
        seen = seen.clear() if feature.dtype.is_temporal() else seen.cast(feature.dtype, strict=False).drop_nulls()
    return with_categories(feature, seen)


def _described(model: Model, table: Table) -> Model:
    training = _training(model.training, table)
    used = {feature.name: as_seen(feature, table) for feature in model.used_features}
    return replace(model, features=tuple(used.get(own.name, own) for own in model.features), training=training)


def _training(old: Training, table: Table) -> Training:
    repeats = Repeats(weights_are_counts=old.weights_are_counts, copies=1.0 if old.weight else old.design_effect)
    return training_of(table, repeats, replace(old, validation=None, notes=()))


def _estimated(model: Model, table: Table) -> Model:
    """Counted, and shrunk as in training."""
    if model.training.criterion == "poisson" and not table.census.highest:
        raise PltreeError(f"These rows have no events in {model.target.name!r}, so every rate would be 0. Give more.")
    if not model.training.shrinkage:
        return counted(model, table)
    loose, tight = outliers.all_fences(table, model.training)
    count = counter(model, table)
    within = count(loose)
    luck = 2 * len(model.leaves) / within.evidence(within.root)  # as no rows are held out
    if tight and is_drowned(within, training_loss(within) / (within.root.impurity or 1.0) + luck, tight):
        estimated = with_shared_excess(_shrunk(count(tight.fences)), within)
    else:
        estimated = _shrunk(within)
    return with_true_means(estimated, count(None)) if loose else estimated


def _has_same_figures(node: Node, old: Node) -> bool:
    pairs = zip((node.weight, node.impurity, *node.counted), (old.weight, old.impurity, *old.counted), strict=True)
    return node.rows == old.rows and all(math.isclose(new, was, rel_tol=1e-7, abs_tol=1e-12) for new, was in pairs)


def _shrunk(model: Model) -> Model:
    root, training, is_poisson = model.root, model.training, model.training.criterion == "poisson"
    if is_poisson:  # a row with twice the usual exposure tells twice as much
        rows = root.rows / training.design_effect if training.exposure else model.evidence(root)
        evidence = [node.weight / root.weight * rows for node in model.nodes]
    else:
        evidence = [model.evidence(node) for node in model.nodes]
    means = pl.Series([node.counted for node in model.nodes], dtype=pl.Array(pl.Float64, len(root.counted)))
    position = {node.id: at for at, node in enumerate(model.nodes)}
    parents = integers([position[model.parent.get(node.id, node.id)] for node in model.nodes])
    estimates = Shrinker(means, pl.Series(evidence), parents, 1, is_poisson).estimates(training.shrinkage).to_list()
    nodes = (replace(node, estimate=tuple(own)) for node, own in zip(model.nodes, estimates, strict=True))
    return replace(model, nodes=tuple(nodes))
