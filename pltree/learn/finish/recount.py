"""The figures of a finished tree's nodes on some rows. This serves `validation=`, editing and refitting alike."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from pltree import source
from pltree.columns import present
from pltree.errors import PltreeError, listing
from pltree.export.scoring import scorable
from pltree.learn.encode.census import take_census
from pltree.learn.encode.folds import Folds
from pltree.learn.encode.outcomes import fixed_point_outcomes
from pltree.learn.encode.outliers import Fences
from pltree.learn.encode.survey import take_survey
from pltree.learn.encode.table import Table
from pltree.learn.finish.assemble import without_gaps
from pltree.learn.finish.bottom_up import class_impurity, joined, with_gain
from pltree.learn.prepare import with_leaves
from pltree.learn.queries import loaded, run, table_of
from pltree.learn.roles import Roles, assign_roles
from pltree.learn.store.place import Place
from pltree.learn.store.rows import Shard
from pltree.learn.totals import node_totals, true_figures
from pltree.report.truth import Truth, label_dtypes, name_labels, require_labels
from pltree.tree.classes import class_names
from pltree.tree.model import Model, Node


@dataclass(frozen=True)
class Recount:
    nodes: list[Node]  # the model's, with `rows`, `weight`, `counted`, `impurity`, `missing_rows` and `gain` anew
    strangers: list[str]  # classes that the model lacks. Their shares follow the model's in `counted`


def labelled(model: Model, data: source.Data, target: Truth) -> tuple[pl.LazyFrame, pl.Expr]:
    """The user's rows, read as scoring reads them, and their labels."""
    frame, schema = scorable(model, data, label_dtypes(model, target), refuse_near_misses=True)
    blank = {feature.name: feature.dtype for feature in model.used_features if schema[feature.name] == pl.Null}
    return frame.cast(pl.Schema(blank)), require_labels(model, schema, target)


def roles_in(frame: pl.LazyFrame, labels: pl.Expr, model: Model, features: Sequence[str]) -> Roles:
    """As in the model's training."""
    nominal = [feature.name for feature in model.features if feature.name in features and feature.kind == "nominal"]
    schema, task = frame.collect_schema(), model.target.task
    weight, exposure = model.training.weight, model.training.exposure
    return assign_roles(schema, labels, features=features, nominal=nominal, task=task, weight=weight, exposure=exposure)


@contextmanager
def table_for(model: Model, data: source.Data, target: Truth, place: Place) -> Iterator[Table]:
    """With the features that the model uses."""
    frame, labels = labelled(model, data, target)
    features = [feature.name for feature in model.used_features]
    if not features:  # roles need one, so make one up, under a name that no column has
        features = ["not " + max(frame.collect_schema().names(), key=len)]
        frame = frame.with_columns(pl.lit(True).alias(features[0]))
    with source.reading(data), ExitStack() as cleanup:
        roles = roles_in(frame, labels, model, features)
        rows, census = take_census(replace(place, client=None).rows(frame, roles, cleanup), roles)
        if model.training.criterion == "poisson" and census.lowest < 0:
            raise PltreeError(f"Poisson needs counts, and {roles.target_name!r} is below 0 in some rows. Mend them.")
        yield Table(rows, roles, census, take_survey(rows, census, len(features)))


def fold_rows(table: Table, folds: Folds, tree: int, *, held: bool) -> Table:
    """The rows that one validation tree holds out, or those that it is grown on."""
    part = partial(_fold_part, folds=folds, starts=table.census.starts, tree=tree, held=held)
    return replace(table, rows=table.rows.map(part))


def recount(model: Model, table: Table, fences: Fences | None = None) -> Recount:
    """Amounts beyond the `fences` count as on them."""
    return recounter(model, table)(fences)


def counted(model: Model, table: Table, fences: Fences | None = None) -> Model:
    """The model with the figures of these rows, and estimates that are not shrunk."""
    return counter(model, table)(fences)


def counter(model: Model, table: Table) -> Callable[[Fences | None], Model]:
    """`counted`, for any fences, as `recounter` is."""
    recount_within = recounter(model, table)

    def count(fences: Fences | None) -> Model:
        found = recount_within(fences)
        if found.strangers:
            raise PltreeError(
                f"These rows have classes that the tree lacks: {listing(found.strangers)}. "
                "Filter them out, or fit with start=tree."
            )
        return replace(model, nodes=tuple(without_gaps([replace(node, estimate=node.counted) for node in found.nodes])))

    return count


def recounter(model: Model, table: Table) -> Callable[[Fences | None], Recount]:
    """`recount`, for any fences. The rows are sent down the tree only once."""
    placed = replace(table, rows=with_leaves(table.rows, model, table.roles, "leaf"))
    return partial(_recount_placed, model, placed, _missing_in_leaves(model, placed))


def _recount_placed(model: Model, placed: Table, missing: dict[str, list[int]], fences: Fences | None) -> Recount:
    leaves, strangers = _counted_leaves(model, placed, fences), list[str]()
    if model.target.classes:
        leaves, strangers = _in_class_order(model, leaves, placed.census.classes)
    nodes = {leaf.id: leaf for leaf in leaves}
    for node in reversed(model.nodes):
        if node.split:
            children, span = [nodes[child] for child in node.children], model.leaf_spans[node.id]
            missing_rows = sum(missing[node.split.feature][span.start : span.stop])
            parent = joined(model, replace(node, missing_rows=missing_rows), children)
            nodes[node.id] = with_gain(model, parent, children)
    return Recount([nodes[node.id] for node in model.nodes], strangers)


def _counted_leaves(model: Model, placed: Table, fences: Fences | None) -> list[Node]:
    criterion = model.training.criterion
    outcomes = fixed_point_outcomes(placed, fences=fences, is_poisson=criterion == "poisson")
    rows = placed.rows.map(partial(_as_level, columns=outcomes.columns))
    totals = node_totals(rows, len(model.leaves), outcomes, criterion)
    weights, shares = true_figures(totals, outcomes)
    figures = zip(model.leaves, totals["rows"], weights, shares.to_list(), totals["impurity"], strict=True)
    return [
        replace(leaf, rows=rows, weight=weight, counted=tuple(means), impurity=impurity)
        if rows
        else replace(leaf, rows=0, weight=0.0, counted=(0.0,) * len(means), impurity=0.0)
        for leaf, rows, weight, means, impurity in figures
    ]


def _in_class_order(model: Model, leaves: list[Node], labels: pl.Series) -> tuple[list[Node], list[str]]:
    """From the shares of the rows' `labels` to those of the model's classes, and then of the strangers."""
    names, found = class_names(model), name_labels(model, labels).to_list()
    place = {name: at for at, name in enumerate(dict.fromkeys([*names, *found]))}
    ordered = []
    for leaf in leaves:
        shares = [0.0] * len(place)
        for name, share in zip(found, leaf.counted, strict=True):
            shares[place[name]] += share
        leaf = replace(leaf, counted=tuple(shares))
        ordered.append(replace(leaf, impurity=class_impurity(model, leaf)))
    return ordered, list(place)[len(names) :]


def _missing_in_leaves(model: Model, placed: Table) -> dict[str, list[int]]:
    """For each used feature, how many rows of each leaf lack it."""
    leaves, columns = len(model.leaves), {feature.name: placed.column(feature.name) for feature in model.used_features}
    missing = {feature: [0] * leaves for feature in columns}
    if gappy := [name for name in columns.values() if placed.survey.extents[name].missing]:
        counts = run(pl.concat(placed.rows.ask(partial(_count_missing, names=gappy))).lazy().group_by("leaf").sum())
        for feature, name in columns.items():
            if name in gappy:
                missing[feature] = table_of(leaves, counts["leaf"], counts[name]).to_list()
    return missing


def _count_missing(shard: Shard, names: list[str]) -> pl.DataFrame:
    table = loaded(shard.table.select("leaf", *names))
    counts = (present(pl.col(name), table[name].dtype).null_count().cast(pl.Int64) for name in names)
    return run(table.lazy().group_by("leaf").agg(counts))


def _fold_part(shard: Shard, folds: Folds, starts: tuple[int, ...], tree: int, held: bool) -> Shard:
    rows, start = loaded(shard.table), starts[shard.number]
    marks = folds.marks(rows, pl.int_range(start, start + rows.height, eager=True))
    return replace(shard, table=folds.divided(rows, marks.to_series(tree))[held])


def _as_level(shard: Shard, columns: Callable[[pl.LazyFrame], pl.LazyFrame]) -> Shard:
    """As growth would hold the rows if the leaves were the nodes of one level."""
    names = [name for name in ("leaf", "target", "weight", "exposure") if name in shard.table.collect_schema()]
    table = loaded(shard.table.select(names)).sort("leaf")
    return Shard(shard.number, training=run(columns(table.lazy())).hstack([table["leaf"].alias("node")]).rechunk())
