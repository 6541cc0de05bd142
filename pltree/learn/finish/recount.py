"""A finished tree's statistics on some rows. This serves `validation=`, dictated splits, edits and refitting alike.

A recount is growth in which every split is dictated and nothing is searched.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

import polars as pl
from polars import col

from pltree import source
from pltree.columns import present
from pltree.errors import PltreeError, listing
from pltree.export.scoring import scorable
from pltree.learn.finish.decode import decode_tree
from pltree.learn.finish.shrinkage import SURE_NATS, Shrinkage, of_parent
from pltree.learn.grow.builder import Forest, grow
from pltree.learn.grow.nodes import statistics
from pltree.learn.grow.plan import Plan
from pltree.learn.options import Options
from pltree.learn.prepare.profile import Profile, describe
from pltree.learn.prepare.response import encode_target, label_of
from pltree.learn.problem import leaf_bins, leaf_positions, roots, with_rows_of
from pltree.learn.queries import loaded
from pltree.learn.roles import Roles, assign_roles
from pltree.learn.store.budget import memory_budget
from pltree.learn.store.place import Place
from pltree.learn.store.rows import Shard
from pltree.source.labels import Truth, label_dtypes, name_labels, require_labels
from pltree.tree.classes import class_names
from pltree.tree.model import Model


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


def in_model_order(model: Model, forest: Forest) -> pl.DataFrame:
    """The `statistics` of a regrown model."""
    numbers = dict(forest.nodes.select("dictated", "node").iter_rows())
    return statistics(forest.nodes, forest.plan.response)[[numbers[node.id] for node in model.nodes]]


def recounted(model: Model, profile: Profile) -> Model:
    """The same rules with the statistics of these rows, and with estimates that are shrunk as in training.

    But a step that these rows leave in no doubt is taken in full, however unsure the rows of training were.
    """
    forest, strangers = regrown(model, profile)
    if strangers:
        raise PltreeError(
            f"These rows have classes that the tree lacks: {listing(strangers)}. Filter them out, or fit with start=tree."
        )
    estimates, training = None, forest.plan.response.training
    if training.shrinkage:
        nodes = statistics(forest.nodes, forest.plan.response).with_columns(forest.nodes["parent"])
        below = (forest.nodes["loss"] * (forest.nodes["parent"] != forest.nodes["node"])).alias("below")
        nats = forest.nodes.with_columns(below).select(
            (of_parent(col("loss")) - col("below").sum().over("parent")) / of_parent(col("nat"))
        )
        sure = (1 - SURE_NATS / nats.to_series().clip(SURE_NATS)).fill_nan(0.0)
        estimates = Shrinkage.of(nodes, forest.depth, training).estimates(training.shrinkage, sure)
    missing = _missing_rows(model, profile)
    counted = zip(decode_tree(forest, estimates=estimates).values(), model.nodes, strict=True)
    kept = (
        replace(
            new,
            id=old.id,
            children=old.children,
            origin=old.origin,
            quantiles=old.quantiles,
            missing_rows=missing.get(old.id, 0),
        )
        for new, old in counted
    )
    return replace(model, nodes=tuple(kept), training=training)


def _missing_rows(model: Model, profile: Profile) -> dict[int, int]:
    """For each split, how many of its rows lack its feature."""
    columns = {feature.name: profile.roles.column(feature.name) for feature in model.used_features}
    gappy = {name: column for name, column in columns.items() if profile.extents[column].missing}
    if not gappy:
        return {}
    counts = pl.concat(
        profile.rows.ask(partial(_count_missing, model=model, roles=profile.roles, columns=list(gappy.values())))
    )
    every = pl.DataFrame({"leaf": range(len(model.leaves))}, {"leaf": pl.UInt32})
    by_leaf = every.join(counts.group_by("leaf").sum(), on="leaf", how="left", maintain_order="left").to_dict(
        as_series=False
    )
    spans = ((node, model.leaf_spans[node.id]) for node in model.nodes if node.split and node.split.feature in gappy)
    return {
        node.id: sum(filter(None, by_leaf[gappy[node.split.feature]][span.start : span.stop]))
        for node, span in spans
        if node.split
    }


def _count_missing(shard: Shard, model: Model, roles: Roles, columns: list[str]) -> pl.DataFrame:
    table = loaded(shard.table)
    gaps = (present(col(name), table[name].dtype).null_count().cast(pl.Int64) for name in columns)
    return table.with_columns(leaf_positions(table, model, roles)).group_by("leaf").agg(gaps)
