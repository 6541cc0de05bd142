"""Quantiles for each node that cover new rows as they promise.

The quantiles of a leaf's own training rows are too narrow, because the tree was grown to bring those rows together,
and the more so the fewer they are. So each is moved by some multiple of the node's *standard error*. That multiple is
the one with which the validation trees' quantiles would have been right on their held-out rows. This is conformalised
quantile regression, with one score for each level.

The frames called `rows` have each sampled row's `leaf`, as a position, and its `target` and `weight`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from pltree.learn.encode.survey import Survey
from pltree.learn.encode.table import Table
from pltree.learn.prepare import Prepared, leaf_positions
from pltree.learn.queries import indices, integers
from pltree.learn.roles import Roles
from pltree.tree.model import Model, Node

LEAST_ROWS, LEAST_TAIL_ROWS = 40, 2  # with fewer in all, or beyond a quantile, a leaf borrows an ancestor's errors


@dataclass(frozen=True)
class _InSample:
    """What some rows say of each of the `nodes`."""

    quantiles: list[pl.Series]  # one for each level
    standard_errors: pl.Series


def cross_validated(model: Model, fold_models: Sequence[Model], prepared: Prepared) -> Model:
    folds, survey, roles, scores = prepared.folds, prepared.survey, prepared.job.roles, []
    for tree, held in zip(fold_models, folds.marks(survey.sample, survey.positions), strict=True) if folds else ():
        rows = _rows(tree, survey, roles)
        weight = held if folds and folds.splits_counts else rows["weight"] * held
        kept, out = (rows.with_columns(weight=part).filter(part > 0) for part in (rows["weight"] - weight, weight))
        if kept.height and out.height:
            scores.append(_scores(tree, kept, out))
    rows = _rows(model, survey, roles)
    return _widened(model, rows, scores, rows["target"])


def validated(model: Model, prepared: Prepared, given: Table) -> Model:
    rows, held = _rows(model, prepared.survey, prepared.job.roles), _rows(model, given.survey, given.roles)
    return _widened(model, rows, [_scores(model, rows, held)], pl.concat([rows["target"], held["target"]]))


def refitted(model: Model, table: Table, before: dict[int, Node]) -> Model:
    """For a tree that was counted anew. `before` has, for each node, the old one that it stems from.

    These rows may be new, or the ones that the tree was grown on. So a node takes their quantiles, but no narrower
    than its old ones unless its spread has fallen.
    """
    rows, levels = _rows(model, table.survey, table.roles), model.target.quantiles
    own = zip(*_in_sample(model, rows, model.nodes).quantiles, strict=True)
    now, then = (sum(leaf.weight * own[leaf.id].impurity for leaf in model.leaves) for own in (model.node, before))
    quantiles: dict[int, list[float]] = {}
    for node, counted in zip(model.nodes, own, strict=True):
        if not node.rows:
            quantiles[node.id] = quantiles[model.parent[node.id]]
            continue
        triples = zip(levels, counted, _carried_over(node, before[node.id], now / then if then else 1.0), strict=True)
        quantiles[node.id] = [
            new if q == 0.5 else min(new, old) if q < 0.5 else max(new, old) for q, new, old in triples
        ]
    return _with_quantiles(
        model, [pl.Series(column) for column in zip(*quantiles.values(), strict=True)], rows["target"]
    )


def _carried_over(node: Node, old: Node, tree_ratio: float) -> list[float]:
    """Moved to the new estimate, and narrowed if the variance fell. A small node goes by the whole tree's ratio."""
    trust = node.rows / (node.rows + LEAST_ROWS)
    ratio = trust * node.impurity / old.impurity + (1 - trust) * tree_ratio if old.impurity else tree_ratio
    return [node.estimate[0] + (quantile - old.estimate[0]) * math.sqrt(min(ratio, 1)) for quantile in old.quantiles]


def _rows(model: Model, survey: Survey, roles: Roles) -> pl.DataFrame:
    sample = survey.sample
    leaves = leaf_positions(sample.lazy(), model, roles).collect().to_series()
    weight = "weight" if "weight" in sample else 1.0
    return sample.select(leaf=leaves, target=pl.col("target").cast(pl.Float64), weight=weight)


def _scores(model: Model, rows: pl.DataFrame, held: pl.DataFrame) -> pl.DataFrame:
    """For each level, how many standard errors each `held` row lies above the quantile that the `rows` give it."""
    found, leaf = _in_sample(model, rows, model.leaves), held["leaf"]
    scores = [(held["target"] - quantile[leaf]) / found.standard_errors[leaf] for quantile in found.quantiles]
    return pl.DataFrame({"weight": held["weight"], **{str(at): score for at, score in enumerate(scores)}})


def _widened(model: Model, rows: pl.DataFrame, scores: list[pl.DataFrame], seen: pl.Series) -> Model:
    found = _in_sample(model, rows, model.nodes)
    quantiles = list(found.quantiles)
    if scores:
        pooled = pl.concat(scores)
        for at, level in enumerate(model.target.quantiles):
            (multiple,) = _quantiles(pooled.select("weight", group=0, value=str(at)), [level], model)
            quantiles[at] += found.standard_errors * multiple.item()
    return _with_quantiles(model, quantiles, seen)


def _in_sample(model: Model, rows: pl.DataFrame, nodes: Sequence[Node]) -> _InSample:
    """A node takes the quantiles of its own targets. A small leaf adds its donor's errors to its estimate."""
    levels, rows = model.target.quantiles, rows.sort("leaf", "target", "weight")
    starts = rows["leaf"].search_sorted(indices(len(model.leaves) + 1)).to_list()
    spans = {node: (starts[span.start], starts[span.stop]) for node, span in model.leaf_spans.items()}
    running = [0.0, *rows["weight"].cum_sum()] if model.training.weights_are_counts else range(rows.height + 1)
    sizes = {node: running[end] - running[start] for node, (start, end) in spans.items()}

    least = max(LEAST_ROWS, LEAST_TAIL_ROWS / min(levels[0], 1 - levels[-1]))
    donor = {model.root.id: model.root.id}  # the nearest node, itself or above, with enough rows
    for node in model.nodes[1:]:
        donor[node.id] = node.id if sizes[node.id] >= least else donor[model.parent[node.id]]
    borrows = [donor[node.id] != node.id and not (node.split and sizes[node.id]) for node in nodes]

    target, estimates = rows["target"], pl.Series([leaf.estimate[0] for leaf in model.leaves])
    bulk = target.clip(target.quantile(0.005, "higher"), target.quantile(0.995, "lower")) if len(target) > 2 else target
    rows = rows.with_columns(error=target - estimates[rows["leaf"]], bulk=bulk)

    sources = [("error", donor[n.id]) if small else ("target", n.id) for n, small in zip(nodes, borrows, strict=True)]
    groups, source_of = _grouped(rows, spans, sources)
    bases = pl.Series([node.estimate[0] if small else 0.0 for node, small in zip(nodes, borrows, strict=True)])
    quantiles = [quantile[source_of] + bases for quantile in _quantiles(groups, levels, model)]

    groups, donor_of = _grouped(rows, spans, [("bulk", donor[node.id]) for node in nodes])
    spreads = groups.group_by("group", maintain_order=True).agg(pl.col("value").std(ddof=0))["value"]
    spreads = spreads.clip(lower_bound=(sum(spreads) / len(spreads) or 1.0) * 1e-3)  # so that no score is infinite
    return _InSample(quantiles, spreads[donor_of] / pl.Series([max(sizes[node.id], 1) ** 0.5 for node in nodes]))


def _grouped(
    rows: pl.DataFrame, spans: dict[int, tuple[int, int]], sources: list[tuple[str, int]]
) -> tuple[pl.DataFrame, pl.Series]:
    """A `group` of `value` and `weight` for each distinct source, a column in a node. Also each source's group."""
    group = {source: number for number, source in enumerate(dict.fromkeys(sources))}
    names = list(dict.fromkeys(name for name, _ in group))
    stacked = pl.concat(rows.select("weight", value=name) for name in names)
    ends = [[names.index(name) * rows.height + end for end in spans[node]] for name, node in group]
    ranges = pl.DataFrame(ends, ["start", "end"], orient="row").select(row=pl.int_ranges("start", "end"))
    members = ranges.with_row_index("group").explode("row", empty_as_null=False)
    return stacked[members["row"]].with_columns(members["group"]), integers([group[source] for source in sources])


def _quantiles(groups: pl.DataFrame, levels: Sequence[float], model: Model) -> list[pl.Series]:
    """For each level, each group's quantile. A new value falls below the k-th of n with a chance of k / (n + 1)."""
    weight = pl.col("weight")
    size = (weight.sum() if model.training.weights_are_counts else pl.len()).over("group")
    rank = (weight.cum_sum() / weight.sum()).over("group") * size
    ranked = groups.sort("group", "value", "weight").with_columns(rank=rank, size=size)
    wanted = (pl.col("size") * level + (level - 0.5) for level in levels)
    firsts = [pl.col("value").filter(pl.col("rank") >= at).first().fill_null(pl.col("value").last()) for at in wanted]
    found = ranked.group_by("group", maintain_order=True).agg(first.alias(str(at)) for at, first in enumerate(firsts))
    return found.drop("group").get_columns()


def _with_quantiles(model: Model, quantiles: list[pl.Series], seen: pl.Series) -> Model:
    seen = seen.unique().sort()
    by_node = zip(*(_nearest(quantile, seen) for quantile in quantiles), strict=True)
    nodes = (replace(node, quantiles=tuple(sorted(own))) for node, own in zip(model.nodes, by_node, strict=True))
    return replace(model, nodes=tuple(nodes))


def _nearest(values: pl.Series, seen: pl.Series) -> pl.Series:
    """Targets that occurred, so that a quantile of counts is whole, and one of amounts that are often 0 is 0."""
    above = seen.search_sorted(values).clip(upper_bound=len(seen) - 1)
    lower, upper = seen[above.clip(lower_bound=1) - 1], seen[above]
    return lower.zip_with(values - lower < upper - values, upper)
