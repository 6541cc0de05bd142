"""The figures of a finished tree's nodes on some rows. This serves `validation=`, editing and refitting alike."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from pltree import source
from pltree.columns import present
from pltree.errors import require_columns
from pltree.export.routing import by_leaf
from pltree.export.scoring import scorable
from pltree.learn.encode.census import Census, take_census
from pltree.learn.encode.outcomes import fixed_point_outcomes
from pltree.learn.encode.survey import Survey, take_survey
from pltree.learn.queries import indices, loaded, run, table_of
from pltree.learn.roles import Roles, assign_roles, feature_column
from pltree.learn.store.reading import Place
from pltree.learn.store.shards import Rows, Shard
from pltree.learn.totals import node_totals, true_figures
from pltree.report.truth import Truth, label_dtypes, name_labels, require_labels
from pltree.tree.classes import class_names
from pltree.tree.model import Feature, Model, Node


@dataclass(frozen=True)
class Placed:
    """Usable rows, with the position of each one's leaf among a model's in the column `leaf`."""

    rows: Rows
    roles: Roles
    census: Census
    survey: Survey
    leaf: str


@dataclass(frozen=True)
class Recount:
    nodes: list[Node]  # the model's, with `rows`, `weight`, `counted`, `impurity`, `missing_rows` and `gain` anew
    strangers: list[str]  # classes that the model lacks. Their shares follow the model's in `counted`


def labelled(
    model: Model, data: source.Data, target: Truth, also: Feature | None = None
) -> tuple[pl.LazyFrame, pl.Expr]:
    """The user's rows, read as scoring reads them, and their labels. They must `also` have one more feature."""
    more = {also.name: also.dtype} if also else {}
    frame, schema = scorable(model, data, {**label_dtypes(model, target), **more}, refuse_near_misses=True)
    require_columns(more, schema.names(), "the feature to split on")
    return frame, require_labels(model, schema, target)


@contextmanager
def placed(model: Model, data: source.Data, target: Truth, place: Place) -> Iterator[Placed]:
    frame, labels = labelled(model, data, target)
    leaf, training = "leaf " + max(frame.collect_schema().names(), key=len), model.training  # a name that no column has
    frame = frame.with_columns(by_leaf(model, indices(len(model.leaves)), "auto").alias(leaf))
    used = [leaf, *(feature.name for feature in model.used_features)]
    with source.reading(data), ExitStack() as cleanup:
        roles = assign_roles(
            frame.collect_schema(),
            labels,
            features=used,
            task=model.target.task,
            weight=training.weight,
            exposure=training.exposure,
        )
        rows, census = take_census(replace(place, client=None).rows(frame, roles, cleanup), roles)
        yield Placed(rows, roles, census, take_survey(rows, census, len(used)), feature_column(len(roles.features) - 1))


def recount(model: Model, placed: Placed) -> Recount:
    census, criterion, leaves = placed.census, model.training.criterion, len(model.leaves)
    outcomes = fixed_point_outcomes(
        placed.rows, placed.roles, census, placed.survey.sample, is_poisson=criterion == "poisson"
    )
    columns = {
        feature_column(at): f.name
        for at, f in enumerate(placed.roles.features)
        if f.name in {u.name for u in model.used_features}
    }
    missing = {name: [0] * leaves for name in columns.values()}
    for counts in placed.rows.ask(partial(_missing_by_leaf, leaf=placed.leaf, names=list(columns))):
        for name, feature in columns.items():
            missing[feature] = (pl.Series(missing[feature]) + table_of(leaves, counts["leaf"], counts[name])).to_list()
    in_leaves = placed.rows.map(partial(_in_leaves, leaf=placed.leaf, columns=outcomes.columns))
    totals = node_totals(in_leaves, leaves, outcomes, criterion)
    weights, counted = true_figures(totals, outcomes)

    names = class_names(model) if model.target.classes else []
    found = name_labels(model, census.classes).to_list() if names else []
    strangers = [name for name in dict.fromkeys(found) if name not in names]
    places = [[*names, *strangers].index(name) for name in found]
    nodes: dict[int, Node] = {}
    for leaf, rows, weight, shares, impurity in zip(
        model.leaves, totals["rows"], weights, counted.to_list(), totals["impurity"], strict=True
    ):
        if names:
            shares, by_class = [0.0] * (len(names) + len(strangers)), shares
            for place, share in zip(places, by_class, strict=True):
                shares[place] += share if rows else 0.0
        nodes[leaf.id] = replace(
            leaf, rows=rows, weight=weight, counted=tuple(shares), impurity=impurity if rows else 0.0
        )

    for node in reversed(model.nodes):
        if node.split:
            missing_rows = sum(map(missing[node.split.feature].__getitem__, model.leaf_spans[node.id]))
            nodes[node.id] = replace(
                _joined(model, node, [nodes[child] for child in node.children]), missing_rows=missing_rows
            )
        if names:
            nodes[node.id] = replace(nodes[node.id], impurity=_class_impurity(model, nodes[node.id]))
    return Recount(
        [with_gain(model, nodes[node.id], [nodes[child] for child in node.children]) for node in model.nodes], strangers
    )


def with_gain(model: Model, node: Node, children: Sequence[Node]) -> Node:
    """For a split that no search scored."""
    if not children:
        return node
    masses = [
        sum(_weighted(model, child)) * child.weight if model.target.classes else child.weight for child in children
    ]
    shares = [mass / (sum(masses) or 1) for mass in masses]
    gain = max(node.impurity - sum(share * child.impurity for share, child in zip(shares, children, strict=True)), 0.0)
    if model.training.criterion == "gain_ratio":
        gain /= _bits(shares) or 1.0
    elif model.training.criterion == "twoing" and len(children) == 2:
        left, right = (_shares(model, child) for child in children)
        gain = math.prod(shares) / 4 * sum(abs(a - b) for a, b in zip(left, right, strict=True)) ** 2
    return replace(node, gain=gain)


def _joined(model: Model, node: Node, children: Sequence[Node]) -> Node:
    """A regression's impurity is that within its children, and that of their means around its own."""
    weight = math.fsum(child.weight for child in children)
    parts = [(child.weight / weight, child) for child in children if child.rows]
    counted = tuple(
        math.fsum(share * child.counted[at] for share, child in parts) for at in range(len(children[0].counted))
    )
    impurity = 0.0
    if not model.target.classes:
        impurity = math.fsum(
            share * (child.impurity + row_loss(model, child.counted[0], counted[0])) for share, child in parts
        )
    return replace(node, rows=sum(child.rows for child in children), weight=weight, counted=counted, impurity=impurity)


def row_loss(model: Model, amount: float, mean: float) -> float:
    if model.training.criterion != "poisson":
        return (amount - mean) ** 2
    return (
        max((amount * math.log(amount / mean) if amount else 0.0) - amount + mean, 0.0)
        if mean
        else math.inf
        if amount
        else 0.0
    )


def _weighted(model: Model, node: Node) -> list[float]:
    factors = model.target.class_weights
    return [share * (factors[at] if at < len(factors) else 1.0) for at, share in enumerate(node.counted)]


def _shares(model: Model, node: Node) -> list[float]:
    weighted = _weighted(model, node)
    return [part / (sum(weighted) or 1) for part in weighted]


def _class_impurity(model: Model, node: Node) -> float:
    shares = _shares(model, node)
    return (
        sum(share * (1 - share) for share in shares)
        if model.training.criterion in ("gini", "twoing")
        else _bits(shares)
    )


def _bits(shares: Sequence[float]) -> float:
    return abs(sum(share * math.log2(share) for share in shares if share))


def _missing_by_leaf(shard: Shard, leaf: str, names: list[str]) -> pl.DataFrame:
    table = loaded(shard.table.select(leaf, *names))
    counts = (present(pl.col(name), table[name].dtype).null_count().cast(pl.Int64) for name in names)
    return run(table.lazy().group_by(leaf=leaf).agg(counts))


def _in_leaves(shard: Shard, leaf: str, columns: object) -> Shard:
    table = loaded(
        shard.table.select(
            name for name in shard.table.collect_schema() if name in (leaf, "target", "weight", "exposure")
        )
    )
    table = table.sort(leaf)
    return Shard(shard.number, training=run(columns(table.lazy())).hstack([table[leaf].alias("node")]).rechunk())  # type: ignore[operator]
