"""The held-out loss that a model reports: the Brier score, the mean squared error or the mean Poisson deviance."""

import math
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from pltree.learn.encode.outcomes import Outcomes
from pltree.learn.finish.bottom_up import row_loss
from pltree.learn.finish.recount import Recount
from pltree.learn.prepare import Prepared
from pltree.learn.prune.figures import Figures
from pltree.learn.prune.pruner import Pruner
from pltree.learn.prune.validation import Choice
from pltree.learn.queries import indices, table_of
from pltree.learn.store.rows import Rows
from pltree.learn.totals import node_totals
from pltree.tree.model import Model, Node, Validation


def fold_validation(pruner: Pruner, held: Figures, choice: Choice, rows: Rows, prepared: Prepared) -> Validation | None:
    """Of the validation trees, pruned and shrunk as the final one is."""
    assert prepared.folds
    outcomes, roots, estimates = prepared.plan.outcomes, pruner.forest.roots, choice.estimates
    held = held.weighted(outcomes.class_weights, -1)
    whole = float(held.weights[:roots].sum())
    if not whole:
        return None
    is_poisson = prepared.plan.is_poisson
    losses = held.losses(estimates, is_poisson)
    if len(outcomes.classes):
        rest = whole
    else:  # the part of the loss that `Figures` leaves out
        own = held.losses(held.means, is_poisson)
        impurity = node_totals(rows, roots, outcomes, prepared.plan.settings.criterion, "held")["impurity"]
        rest = float((impurity * held.weights[:roots] - own[:roots]).sum())
    is_leaf = ~choice.kept & (choice.kept[pruner.forest.parents] | (indices(len(losses)) < roots))
    loss, baseline = (
        max(float(part.sum()) + rest, 0.0) / whole * (1 + is_poisson)
        for part in (losses.filter(is_leaf), losses[:roots])
    )
    method = prepared.folds.method + (", with the largest weights capped" if prepared.uncapped else "")
    return Validation(method, loss, choice.shrinkage, baseline)


def with_excess_loss(
    model: Model, grown: Model, whole: Sequence[Node], within: Sequence[Node], no_model: Node
) -> Model:
    """Turn the held-out loss of the tree as it was `grown` into that of the `model`, which has its excess back.

    `whole` and `within` are the nodes counted without and with the fences. The model has seen those rows, and a mean
    fits its own rows too well by twice its variance, as in Mallows's Cp.
    `no_model` is the root with its weights still capped.
    """
    validation = grown.training.validation
    if validation is None or validation.baseline is None:
        return model

    def added(node: Node, before: Node, true: Node, fenced: Node) -> float:
        far_loss = _loss(model, true, true.counted) - _loss(model, fenced, fenced.counted)
        optimism = 2 * far_loss / max(grown.evidence(before), 2)
        return (_loss(model, true, node.estimate) + optimism - _loss(model, fenced, before.estimate)) / whole[0].weight

    leaves = (own for own in zip(model.nodes, grown.nodes, whole, within, strict=True) if not own[0].split)
    loss = validation.loss + math.fsum(added(*own) for own in leaves)
    baseline = validation.baseline + added(no_model, grown.root, whole[0], within[0])
    validation = replace(validation, loss=max(loss, 0.0), baseline=max(baseline, 0.0))
    return replace(model, training=replace(model.training, validation=validation))


def given_validation(model: Model, recount: Recount) -> Validation:
    """Of the model itself. A class that training lacked has the probability 0."""
    root = recount.nodes[0]
    leaves = [(given, own) for given, own in zip(recount.nodes, model.nodes, strict=True) if not own.split]
    loss, baseline = (
        math.fsum(_loss(model, given, own.estimate) for given, own in part) / root.weight
        for part in (leaves, [(root, model.root)])
    )
    return Validation("the given rows", loss, model.training.shrinkage, baseline)


def given_figures(model: Model, recount: Recount, numbers: list[int], outcomes: Outcomes) -> Figures:
    """In the order of the forest, in which the recounted nodes have these `numbers`."""
    classes, order = len(outcomes.classes), table_of(len(numbers), pl.Series(numbers), indices(len(numbers)))
    weights = pl.Series([node.weight for node in recount.nodes])[order]
    if model.training.weight and not model.training.weights_are_counts:  # a leaf's cost is on the scale of training's
        weights *= (model.root.weight / model.root.rows) / (recount.nodes[0].weight / recount.nodes[0].rows)
    means = [node.counted[: classes or 1] if node.rows else (0.0,) * (classes or 1) for node in recount.nodes]
    counted = pl.Series(means, dtype=pl.Array(pl.Float64, classes or 1))[order]
    if not classes:
        return Figures(weights, counted - outcomes.centre)
    return Figures(weights, counted).weighted(outcomes.class_weights)


def _loss(model: Model, given: Node, estimate: tuple[float, ...]) -> float:
    if not given.rows:
        return 0.0
    if model.target.classes:
        hits = sum(chance * (chance - 2 * share) for chance, share in zip(estimate, given.counted, strict=False))
        return given.weight * max(1 + hits, 0.0)
    loss = given.impurity + row_loss(model, given.counted[0], estimate[0])
    return given.weight * loss * (2 if model.training.criterion == "poisson" else 1)
