"""Quantiles for each node that cover new rows as they promise.

The quantiles of a leaf's own training rows are too narrow, because the tree was grown to bring those rows together,
and the more so the fewer they are. So each is moved by some multiple of the node's *standard error*. That multiple is
the one with which the validation trees' quantiles would have been right on their held-out rows. This is conformalised
quantile regression, with one score for each level.

The frames called `rows` have each sampled row's `leaf`, as a position, and its `target` and `weight`.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import polars as pl
from polars import col

from pltree.learn.prepare.profile import Profile
from pltree.learn.problem import Problem, leaf_positions, with_training
from pltree.learn.roles import Roles
from pltree.tree.model import Model, Node

LEAST_ROWS, LEAST_TAIL_ROWS = 40, 2  # with fewer in all, or beyond a quantile, a leaf borrows an ancestor's errors
SURE_TAIL_ROWS = 5  # with fewer in the whole table, not even the calibration can be trusted


def calibrated(model: Model, fold_models: Sequence[Model], problem: Problem, given: Profile | None) -> Model:
    """On the `given` rows, or else on those that the validation trees held out."""
    sample, roles, levels = problem.profile.sample, problem.profile.roles, model.target.quantiles
    rows, scores = _rows(model, sample, roles), []
    seen = rows["target"]
    if given:
        held = _rows(model, given.sample, given.roles)
        scores, seen = [_scores(model, rows, held)], pl.concat([seen, held["target"]])
    for fold, tree in enumerate(fold_models):
        parts = problem.folds.divided(sample.lazy(), fold).collect()  # type: ignore[union-attr]
        if parts["held"].n_unique() == 2:
            scores.append(_scores(tree, *(_rows(tree, parts.filter(held=held), roles) for held in (False, True))))
    found = _in_sample(model, rows, model.nodes)
    for name in _names(model) if scores else ():
        multiple = _quantiles(pl.concat(scores).select("weight", group=0, value=name), model)[name].item()
        found = found.with_columns(col(name) + col("standard_error") * multiple)
    model = _with_quantiles(model, found.select(_names(model)), seen)
    fewest = min(model.effective_rows(model.root), held.select(_size(model)).item() if given else math.inf)
    if fewest * min(levels[0], 1 - levels[-1]) >= SURE_TAIL_ROWS:
        return model
    note = f"{fewest:,.0f} rows are too few for such far quantiles. New rows will fall outside them too often."
    return with_training(model, notes=(*model.training.notes, note))


def refitted(model: Model, profile: Profile, before: dict[int, Node]) -> Model:
    """For a tree that was counted anew. `before` has, for each node, the old one that it stems from.

    These rows may be new, or the ones that the tree was grown on. So a node takes their quantiles, but no narrower
    than its old ones unless its spread has fallen.
    """
    rows, levels = _rows(model, profile.sample, profile.roles), model.target.quantiles
    own = _in_sample(model, rows, model.nodes).select(_names(model)).rows()
    now, then = (sum(leaf.weight * nodes[leaf.id].impurity for leaf in model.leaves) for nodes in (model.node, before))
    quantiles: dict[int, list[float]] = {}
    for node, counted in zip(model.nodes, own, strict=True):
        if not node.rows:
            quantiles[node.id] = quantiles[model.parent[node.id]]
            continue
        triples = zip(levels, counted, _carried_over(node, before[node.id], now / then if then else 1.0), strict=True)
        quantiles[node.id] = [
            new if q == 0.5 else min(new, old) if q < 0.5 else max(new, old) for q, new, old in triples
        ]
    return _with_quantiles(model, pl.DataFrame(list(quantiles.values()), orient="row"), rows["target"])


def _carried_over(node: Node, old: Node, tree_ratio: float) -> list[float]:
    """Moved to the new estimate, and narrowed if the variance fell. A small node goes by the whole tree's ratio."""
    trust = node.rows / (node.rows + LEAST_ROWS)
    ratio = trust * node.impurity / old.impurity + (1 - trust) * tree_ratio if old.impurity else tree_ratio
    return [node.estimate[0] + (quantile - old.estimate[0]) * math.sqrt(min(ratio, 1)) for quantile in old.quantiles]


def _names(model: Model) -> list[str]:
    return [f"level {level}" for level in model.target.quantiles]


def _rows(model: Model, sample: pl.DataFrame, roles: Roles) -> pl.DataFrame:
    weight = "weight" if "weight" in sample else 1.0
    return sample.select(leaf_positions(sample, model, roles), col("target").cast(pl.Float64), weight=weight)


def _scores(model: Model, rows: pl.DataFrame, held: pl.DataFrame) -> pl.DataFrame:
    """For each level, how many standard errors each `held` row lies above the quantile that the `rows` give it."""
    leaves = _in_sample(model, rows, model.leaves).with_columns(leaf=pl.int_range(pl.len(), dtype=pl.UInt32))
    scores = {name: (col("target") - col(name)) / col("standard_error") for name in _names(model)}
    return held.join(leaves, on="leaf").select("weight", **scores)


def _in_sample(model: Model, rows: pl.DataFrame, nodes: Sequence[Node]) -> pl.DataFrame:
    """For each of the `nodes`, the quantiles of its own targets, and its `standard_error`.

    A small leaf adds the errors of its *donor* to its estimate: the nearest node above it that has enough rows.
    """
    levels, by_leaf = model.target.quantiles, rows.group_by("leaf").agg(size=_size(model))
    of_leaves = dict(by_leaf.iter_rows())
    sizes = {node: sum(of_leaves.get(leaf, 0) for leaf in span) for node, span in model.leaf_spans.items()}
    least, donor = max(LEAST_ROWS, LEAST_TAIL_ROWS / min(levels[0], 1 - levels[-1])), {model.root.id: model.root.id}
    for node in model.nodes[1:]:
        donor[node.id] = node.id if sizes[node.id] >= least else donor[model.parent[node.id]]
    borrows = [donor[node.id] != node.id and not (node.split and sizes[node.id]) for node in nodes]
    about = pl.DataFrame(
        [
            (node.id, donor[node.id], small, node.estimate[0], max(sizes[node.id], 1.0))
            for node, small in zip(nodes, borrows, strict=True)
        ],
        {"node": pl.Int64, "donor": pl.Int64, "borrows": pl.Boolean, "estimate": pl.Float64, "size": pl.Float64},
        orient="row",
    )

    def inside(ids: pl.Series, value: pl.Expr) -> pl.DataFrame:
        """The rows of each of these nodes, as a `group`."""
        members = [(node, leaf) for node in ids.unique() for leaf in model.leaf_spans[node]]
        groups = pl.DataFrame(members, {"group": pl.Int64, "leaf": pl.UInt32}, orient="row")
        return rows.select("leaf", "weight", value=value).join(groups, on="leaf")

    target = col("target")
    error = target - pl.lit(pl.Series([leaf.estimate[0] for leaf in model.leaves])).gather("leaf")
    bulk = target.clip(target.quantile(0.005, "higher"), target.quantile(0.995, "lower")) if rows.height > 2 else target
    own = _quantiles(inside(about.filter(~col("borrows"))["node"], target), model)
    borrowed = _quantiles(inside(about.filter("borrows")["donor"], error), model)
    spreads = inside(about["donor"], bulk).group_by("group").agg(spread=col("value").sort().std(ddof=0)).sort("group")
    least_spread = (math.fsum(spreads["spread"]) / spreads.height or 1.0) * 1e-3  # so that no score is infinite
    found = about
    for key, table in (("node", own), ("donor", borrowed), ("donor", spreads)):
        found = found.join(table, left_on=key, right_on="group", how="left", maintain_order="left")
    quantiles = {name: pl.coalesce(name, col("estimate") + col(f"{name}_right")) for name in _names(model)}
    return found.select(**quantiles, standard_error=col("spread").clip(least_spread) / col("size").sqrt())


def _size(model: Model) -> pl.Expr:
    return col("weight").sum() if model.training.weights_are_counts else pl.len().cast(pl.Float64)


def _quantiles(groups: pl.DataFrame, model: Model) -> pl.DataFrame:
    """Of each `group`'s `value`. A new value falls below the k-th of n with a chance of k / (n + 1)."""
    rank, value = col("weight").cum_sum() / col("weight").sum() * _size(model), col("value")
    levels = zip(_names(model), model.target.quantiles, strict=True)
    firsts = {
        name: value.filter(rank >= (_size(model) + 1) * level - 0.5).first().fill_null(value.last())
        for name, level in levels
    }
    return groups.sort("group", "value", "weight").group_by("group", maintain_order=True).agg(**firsts)


def _with_quantiles(model: Model, quantiles: pl.DataFrame, seen: pl.Series) -> Model:
    """Moved to targets that occurred, so that one of counts is whole, and one of amounts that are often 0 is 0."""
    values = pl.lit(seen.unique().sort())

    def nearest(own: pl.Expr) -> pl.Expr:
        above = values.search_sorted(own).clip(upper_bound=values.len() - 1)
        lower, upper = values.gather(above.clip(lower_bound=1) - 1), values.gather(above)
        return pl.when(own - lower < upper - own).then(lower).otherwise(upper)

    by_node = quantiles.select(nearest(col(name)).alias(name) for name in quantiles.columns).rows()
    nodes = (replace(node, quantiles=tuple(sorted(own))) for node, own in zip(model.nodes, by_node, strict=True))
    return replace(model, nodes=tuple(nodes))
