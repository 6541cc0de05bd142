"""A finished tree's statistics on some rows. This serves `validation=`, dictated splits, edits and refitting alike.

A recount is growth in which every split is dictated and nothing is searched.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from functools import partial

import polars as pl
from polars import col

from pltree import source
from pltree.columns import present
from pltree.errors import PltreeError, listing
from pltree.export.scoring import scorable
from pltree.learn.finish.decode import decode_tree
from pltree.learn.finish.size import Pruner, losses
from pltree.learn.grow.builder import Forest, grow
from pltree.learn.grow.nodes import statistics
from pltree.learn.grow.plan import Plan
from pltree.learn.options import Options
from pltree.learn.prepare.checks import clipped
from pltree.learn.prepare.profile import Extent, Profile, describe
from pltree.learn.prepare.response import encode_target, label_of
from pltree.learn.problem import leaf_bins, leaf_positions, roots, with_rows_of
from pltree.learn.queries import loaded
from pltree.learn.roles import Roles, assign_roles
from pltree.learn.store import Place
from pltree.learn.store.budget import memory_budget
from pltree.learn.store.rows import Shard
from pltree.source.labels import Truth, label_dtypes, name_labels, require_labels
from pltree.tree.classes import class_names
from pltree.tree.model import Model, Validation

Given = Callable[[Model], AbstractContextManager[Profile]]  # the rows of `validation=`, with what a model needs


def labelled(model: Model, data: source.Data, target: Truth) -> tuple[pl.LazyFrame, pl.Expr]:
    """The user's rows, read as scoring reads them, and their labels."""
    frame, schema = scorable(model, data, label_dtypes(model, target), refuse_near_misses=True)
    blank = {feature.name: feature.dtype for feature in model.used_features if schema[feature.name] == pl.Null}
    return frame.cast(pl.Schema(blank)), require_labels(model, schema, target)


def roles_in(frame: pl.LazyFrame, labels: pl.Expr, model: Model, features: Sequence[str]) -> Roles:
    """As in the model's training."""
    nominal = [feature.name for feature in model.features if feature.name in features and feature.kind == "nominal"]
    schema, task, weight, exposure = (
        frame.collect_schema(),
        model.target.task,
        model.training.weight,
        model.training.exposure,
    )
    return assign_roles(
        schema,
        labels,
        features=features,
        nominal=nominal,
        task=task,
        weight=weight,
        exposure=exposure,
        needs_features=False,
    )


@contextmanager
def profile_for(model: Model, data: source.Data, target: Truth, place: Place) -> Iterator[Profile]:
    """Of the user's rows, with the features that the model uses."""
    with ExitStack() as cleanup:
        with source.reading(data):
            frame, labels = labelled(model, data, target)
            roles = roles_in(frame, labels, model, [feature.name for feature in model.used_features])
            profile = describe(replace(place, client=None).rows(frame, roles, cleanup), roles)
        yield profile


def regrown(model: Model, profile: Profile) -> tuple[Forest, list[str]]:
    """The model's nodes on these rows, and the classes that it lacks. Their shares follow those of its own."""
    strangers, factors = list[str](), model.target.class_weights
    if model.target.classes:
        names, found = class_names(model), name_labels(model, profile.classes).to_list()
        place = {name: at for at, name in enumerate(dict.fromkeys([*names, *found]))}
        target = pl.lit(pl.Series([place[name] for name in found])).gather(label_of(profile.classes))
        rows = profile.rows.map(partial(Shard.with_columns, columns={"target": target}))
        profile, strangers = (
            replace(profile, rows=rows, classes=pl.Series(range(len(place)))),
            list(place)[len(names) :],
        )
        factors += (1.0,) * len(strangers) if factors else ()
    copies = model.training.design_effect if model.training.weight is None else 1.0
    response = encode_target(profile, with_rows_of(profile, model.training, copies), factors, copies)
    settings = Options(algorithm="cart", criterion=model.training.criterion).settings(model.target.task, profile.count)
    plan = Plan(settings, response, [leaf_bins(model)], [], memory_budget(None), start=model)
    return Forest.of(grow(roots(profile, plan))), strangers


def recounted(model: Model, profile: Profile) -> Model:
    """The same rules with the statistics of these rows, and with estimates that are shrunk as in training.

    But a step that these rows leave in no doubt is taken in full, however unsure the rows of training were.
    """
    forest, strangers = regrown(model, profile)
    if strangers:
        raise PltreeError(
            f"These rows have classes that the tree lacks: {listing(strangers)}. "
            "Filter them out, or fit with start=tree."
        )
    training = forest.plan.response.training
    estimates = Pruner(forest).trusting(training.shrinkage) if training.shrinkage else None
    missing, nodes = _missing_rows(model, profile), []
    for new, old in zip(decode_tree(forest, estimates=estimates).values(), model.nodes, strict=True):
        new = replace(new, id=old.id, children=old.children, origin=old.origin, quantiles=old.quantiles)
        nodes.append(replace(new, missing_rows=missing.get(old.id, 0)))
    return replace(model, nodes=tuple(nodes), training=training)


def given_statistics(model: Model, given: Given, within: Extent | None = None) -> pl.DataFrame:
    """Of the model's nodes, in its order, with weights that are relative. A class that training lacked has no share.

    No choice of size could foresee a target beyond those of training, so they may be clipped to lie `within` them.
    """
    with given(model) as rows:
        forest, strangers = regrown(model, clipped(rows, within.lowest, within.highest) if within else rows)
    numbers = dict(forest.nodes.select("dictated", "node").iter_rows())
    found = statistics(forest.nodes, forest.plan.response)[[numbers[node.id] for node in model.nodes]]
    if strangers:
        found = found.with_columns(col("counted").arr.head(len(model.target.classes), as_array=True))
        if not found["counted"][0].sum():
            raise PltreeError(f"validation has no rows whose target {model.target.name!r} is like those of training.")
    on_scale_of = model.training if model.training.weights_are_counts else forest.plan.response.training
    return found.with_columns(col("weight") / on_scale_of.mean_weight)


def loss_on_given_rows(model: Model, given: Given) -> Validation:
    held = given_statistics(model, given)
    estimates = pl.Series([node.estimate for node in model.nodes], dtype=held["counted"].dtype)
    found = losses(held, estimates, model.training) * ((2 if model.training.is_rate else 1) / held["weight"][0])
    loss = math.fsum(loss for loss, node in zip(found, model.nodes, strict=True) if not node.split)
    return Validation("the given rows", max(loss, 0.0), model.training.shrinkage, max(found[0], 0.0))


def _missing_rows(model: Model, profile: Profile) -> dict[int, int]:
    """For each split, how many of its rows lack its feature."""
    columns = {feature.name: profile.roles.column(feature.name) for feature in model.used_features}
    if not (gappy := [column for column in columns.values() if profile.extents[column].missing]):
        return {}
    counts = pl.concat(profile.rows.ask(partial(_count_missing, model=model, roles=profile.roles, columns=gappy)))
    by_leaf, found = counts.group_by("leaf").sum().rows_by_key("leaf", named=True, unique=True), {}
    for node in model.nodes:
        if node.split and (column := columns[node.split.feature]) in gappy:
            found[node.id] = sum(by_leaf[leaf][column] for leaf in model.leaf_spans[node.id] if leaf in by_leaf)
    return found


def _count_missing(shard: Shard, model: Model, roles: Roles, columns: list[str]) -> pl.DataFrame:
    table = loaded(shard.table)
    gaps = (present(col(name), table[name].dtype).null_count().cast(pl.Int64) for name in columns)
    return table.with_columns(leaf_positions(table, model, roles)).group_by("leaf").agg(gaps)
