"""What `start=` dictates, as a small model with the counts of the training rows."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from pltree.errors import PltreeError
from pltree.fitted import Tree
from pltree.learn.finish.assemble import described
from pltree.learn.finish.recount import counted
from pltree.learn.finish.sizing import sized_tree
from pltree.learn.prepare import Job, Prepared, encoded, prepare
from pltree.learn.roles import feature_column
from pltree.learn.steer.graft import grafted, split_at, with_categories
from pltree.learn.steer.monotone import runs_backwards
from pltree.learn.steer.places import require_allowed
from pltree.learn.steer.steering import require_feature
from pltree.learn.store.rows import Rows, Shard
from pltree.tree.model import Model, Node

Start = str | tuple[str, Any] | Tree | None


def starting_tree(start: Start, rows: Rows, job: Job) -> Model | None:
    if start is None or (isinstance(start, Tree) and start.n_leaves == 1):
        return None
    if isinstance(start, Tree):
        model = _adopted(start.model, rows, job)
    elif isinstance(start, str) or (isinstance(start, tuple | list) and len(start) == 2):
        name, at = (start, None) if isinstance(start, str) else start
        require_feature("start", name, [feature.name for feature in job.roles.features])
        model = best_stump(name, rows, job) if at is None else _stump_at(name, at, rows, job)
    else:
        raise PltreeError(f"start must be a feature's name, a pair (feature, at) or a Tree, not {start!r}.")
    _refuse_conflicts(model, job)
    return model


def best_stump(name: str, rows: Rows, job: Job) -> Model:
    """A tree of one split, the best that this feature has."""
    rows, prepared = _prepared_on([name], rows, job)
    model = sized_tree(encoded(rows, prepared), prepared, None, lambda share, stage: None).model
    if model.root.split is None:
        raise PltreeError(
            f"These rows have no split on {name!r}: it or the target has one value there, or the constraints "
            "allow none. Choose another feature, or say where to split."
        )
    return model


def _stump_at(name: str, at: Any, rows: Rows, job: Job) -> Model:
    rows, prepared = _prepared_on([name], rows, job)
    feature, table = described(feature_column(0), prepared), prepared.table(rows)
    empty = Model(prepared.target, (feature,), (Node(0, 0, 0.0, (), (), 0.0),), prepared.training)
    return counted(grafted(empty, 0, split_at(empty, 0, feature, at, table)), table)


def _adopted(model: Model, rows: Rows, job: Job) -> Model:
    """Only its rules matter, so it may have been fitted to another target."""
    offered = {feature.name: feature for feature in job.roles.features}
    features = {}
    for used in model.used_features:
        require_feature("start", used.name, offered)
        own = offered[used.name]
        if (used.kind, used.dtype) != (own.kind, own.dtype):
            raise PltreeError(
                f"{used.name!r} is {used.kind} ({used.dtype}) in start, but {own.kind} ({own.dtype}) here. "
                "Cast it, or mend nominal=."
            )
        features[used.name] = with_categories(own, used.categories)
    for node in model.nodes:
        if node.split:
            require_allowed(node.split, features[node.split.feature])
    rows, prepared = _prepared_on(features, rows, job)
    return counted(
        Model(prepared.target, tuple(features.values()), model.nodes, prepared.training), prepared.table(rows)
    )


def _refuse_conflicts(model: Model, job: Job) -> None:
    for option, size in (("max_depth", max(model.depths.values())), ("max_leaves", len(model.leaves))):
        if (limit := getattr(job.options, option)) is not None and size > limit:
            raise PltreeError(f"start does not fit in {option}={limit}. Raise {option} to {size}, or dictate less.")
    for node in model.nodes:
        if node.split and runs_backwards(model, node):
            raise PltreeError(
                f"start splits {node.split.feature!r}, at its node {node.id}, where the rows go against the monotone "
                "direction. Dictate another split, or drop the constraint."
            )


def _prepared_on(names: Collection[str], rows: Rows, job: Job) -> tuple[Rows, Prepared]:
    """For a tree of one split on these features alone, however much they look like ids."""
    kept = {feature_column(at): feature for at, feature in enumerate(job.roles.features) if feature.name in names}
    roles = replace(
        job.roles,
        features=tuple(kept.values()),
        named=frozenset(names),
        declared_nominal=job.roles.declared_nominal.union(names),
    )
    options = replace(
        job.options, max_depth=1, max_leaves=None, prune="none", ccp_alpha=None, min_gain=None, lookahead=False
    )
    job = replace(job, roles=roles, options=options, folding=None)
    return prepare(rows.map(partial(_with_features, columns=list(kept))), job)


def _with_features(shard: Shard, columns: list[str]) -> Shard:
    """Numbered from 0 again."""
    others = [name for name in ("target", "weight", "exposure") if name in shard.table.collect_schema()]
    features = (pl.col(name).alias(feature_column(at)) for at, name in enumerate(columns))
    return replace(shard, table=shard.table.select(*others, *features))
