"""Splits that a person chooses, as small models: for `start=`, and for an edit."""

from dataclasses import replace
from typing import Any

import polars as pl

from pltree.errors import PltreeError
from pltree.export.scoring import check_schema
from pltree.fitted import Tree
from pltree.learn.finish.assemble import described
from pltree.learn.finish.recount import Placed, recount
from pltree.learn.finish.sizing import sized_tree
from pltree.learn.prepare import Job, Prepared, encoded, prepare, with_leaves
from pltree.learn.roles import feature_column
from pltree.learn.steer.monotone import direction
from pltree.learn.steer.steering import require_allowed, require_feature, split_at
from pltree.learn.store.shards import Rows
from pltree.tree.classes import positive_index
from pltree.tree.model import CategorySplit, Model, Node, ThresholdSplit

Start = str | tuple[str, Any] | Tree | None


def starting_tree(start: Start, rows: Rows, job: Job) -> Model | None:
    """With this job's features, and with the counts of these rows."""
    if start is None:
        return None
    if isinstance(start, Tree):
        model = _adopted(start.model, rows, job)
    elif isinstance(start, str) or (isinstance(start, tuple | list) and len(start) == 2 and isinstance(start[0], str)):
        name, at = (start, None) if isinstance(start, str) else start
        require_feature("start", name, [feature.name for feature in job.roles.features])
        model = stump(name, at, rows, job)
    else:
        raise PltreeError(f"start must be a feature's name, a pair (feature, at) or a Tree, not {start!r}.")
    depth, limit = max(model.depths.values()), job.options.max_depth
    if limit is not None and depth > limit:
        raise PltreeError(
            f"start has depth {depth}, which is more than max_depth={limit}. Raise max_depth, or dictate less."
        )
    at = positive_index(model, None) if len(model.target.classes) == 2 else 0
    for node in model.nodes:
        if sign := direction(model, node):
            lower, higher = (model.node[child] for child in node.children[::sign])
            if lower.rows and higher.rows and lower.counted[at] > higher.counted[at]:
                raise PltreeError(
                    f"start splits {node.split and node.split.feature!r} where the rows go against its monotone "
                    f"direction: {lower.counted[at]:.4g} should not be above {higher.counted[at]:.4g}. "
                    "Choose another split, or drop the constraint."
                )
    return model if model.root.split else None


def stump(name: str, at: Any, rows: Rows, job: Job) -> Model:
    """One split of all these rows on a feature: where a person says, or at its best."""
    rows, prepared = _alone(rows, job, {name}, max_depth=1)
    feature = described(feature_column([f.name for f in job.roles.features].index(name)), prepared)
    if at is None:
        model = sized_tree(encoded(rows, prepared), prepared, None, lambda share, stage: None).model
        if model.root.split is None:
            raise PltreeError(
                f"These rows have no split on {name!r}: it or the target has one value there, or the constraints "
                "allow none. Choose another feature, or say where to split."
            )
        return model
    split = split_at(feature, at)
    require_allowed(split, feature)
    root, left, right = (Node(number, 0, 0.0, (), (), 0.0) for number in range(3))
    model = _counted(
        Model(
            prepared.target, (feature,), (replace(root, split=split, children=(1, 2)), left, right), prepared.training
        ),
        rows,
        prepared,
    )
    root, left, right = model.nodes
    if not left.rows or right.rows <= root.missing_rows * isinstance(split, ThresholdSplit):
        raise PltreeError(
            f"Splitting {name!r} at {at!r} sends all its values one way. Choose a place with rows on both sides."
        )
    if isinstance(split, ThresholdSplit) and root.missing_rows:  # they take the branch that is best, as in any split
        other = _counted(
            replace(model, nodes=(replace(root, split=replace(split, missing=0)), left, right)), rows, prepared
        )
        return max(other, model, key=lambda counted: counted.root.gain or 0.0)
    heaviest = int(model.mass(right) > model.mass(left))
    split = replace(split, missing=split.missing if root.missing_rows or not split.missing else heaviest)
    split = replace(split, other=heaviest) if isinstance(split, CategorySplit) else split
    return replace(model, nodes=(replace(root, split=split), left, right))


def _adopted(model: Model, rows: Rows, job: Job) -> Model:
    """Only its rules matter, so it may have been fitted to another target."""
    features = {feature.name: feature for feature in job.roles.features}
    for used in model.used_features:
        require_feature("start", used.name, features)
    check_schema(model, pl.Schema({name: feature.dtype for name, feature in features.items()}))
    for used in model.used_features:
        if (used.kind, used.dtype) != ((own := features[used.name]).kind, own.dtype):
            raise PltreeError(
                f"{used.name!r} is {used.kind} ({used.dtype}) in start, but {own.kind} ({own.dtype}) here. "
                "Cast it, or mend nominal=."
            )
    for node in model.nodes:
        if node.split:
            require_allowed(node.split, features[node.split.feature])
    rows, prepared = _alone(rows, job, set(), max_depth=0)
    return _counted(Model(prepared.target, job.roles.features, model.nodes, prepared.training), rows, prepared)


def _alone(rows: Rows, job: Job, names: set[str], max_depth: int) -> tuple[Rows, Prepared]:
    """Prepared for a plain tree on these features alone."""
    options = replace(
        job.options, max_depth=max_depth, max_leaves=None, prune="none", ccp_alpha=None, min_gain=None, lookahead=False
    )
    roles = replace(job.roles, named=job.roles.named | names, declared_nominal=job.roles.declared_nominal | names)
    return prepare(
        rows,
        replace(
            job,
            roles=roles,
            options=options,
            steering=replace(job.steering, quantiles=None),
            folding=None,
            only=frozenset(names),
        ),
    )


def _counted(model: Model, rows: Rows, prepared: Prepared) -> Model:
    roles = prepared.job.roles
    found = recount(
        model, Placed(with_leaves(rows, model, roles, "leaf"), roles, prepared.census, prepared.survey, "leaf")
    )
    return replace(model, nodes=tuple(found.nodes))
