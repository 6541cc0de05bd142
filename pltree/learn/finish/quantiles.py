"""Quantiles for each node that cover new rows as they promise.

A leaf's own training rows lie too close to its mean, because the tree was grown to make them so. Each row's error is
therefore taken from a tree that did not see it, and added to the estimate of its leaf in the final tree.
"""

import math
from dataclasses import replace

import polars as pl

from pltree.learn.prepare import Prepared, leaf_positions
from pltree.tree.model import Model, Node

LEAST_ROWS, LEAST_TAIL_ROWS = 40, 3  # with fewer in all, or beyond a quantile, a node borrows its parent's errors


def cross_validated(model: Model, fold_models: list[Model], prepared: Prepared) -> pl.DataFrame:
    """For the sampled rows that were held out: their `leaf`, `target` and `weight`, and such an `amount`."""
    sample, folds = prepared.survey.sample, prepared.folds

    def leaves(tree: Model) -> pl.Series:
        return leaf_positions(sample.lazy(), tree, prepared.job.roles).collect().to_series()

    rows = sample.select(
        leaf=leaves(model), target=pl.col("target").cast(pl.Float64), weight="weight" if "weight" in sample else 1.0
    )
    if folds is None:
        return rows.with_columns(amount="target")
    parts = []
    for tree, held in zip(fold_models, folds.marks(sample, prepared.survey.positions), strict=True):
        amount = rows["target"] - _estimates(tree)[leaves(tree)] + _estimates(model)[rows["leaf"]]
        weight = held if folds.splits_counts else rows["weight"] * held
        parts.append(rows.with_columns(amount=amount, weight=weight).filter(weight > 0))
    return pl.concat(parts)


def with_quantiles(model: Model, rows: pl.DataFrame) -> Model:
    levels, rows = (
        model.target.quantiles,
        rows.cast({"target": pl.Float64, "amount": pl.Float64}).sort("leaf", "amount", "weight"),
    )
    least = max(LEAST_ROWS, LEAST_TAIL_ROWS / min(levels[0], 1 - levels[-1]))
    rows = rows.with_columns(error=pl.col("amount") - _estimates(model)[rows["leaf"]])
    starts = rows["leaf"].search_sorted(pl.Series(range(len(model.leaves) + 1), dtype=pl.UInt32))
    errors: dict[int, list[float]] = {}
    quantiles = []
    for node in model.nodes:
        first, end = starts[model.leaf_spans[node.id].start], starts[model.leaf_spans[node.id].stop]
        own = rows.slice(first, end - first)
        if own.height >= least or node is model.root:
            errors[node.id] = _weighted_quantiles(own["error"], own["weight"], levels)
            quantiles += (
                _weighted_quantiles(own["amount"], own["weight"], levels)
                if node.split
                else [node.estimate[0] + error for error in errors[node.id]]
            )
        else:
            errors[node.id] = errors[model.parent[node.id]]
            quantiles += [node.estimate[0] + error for error in errors[node.id]]
    snapped = _nearest(pl.Series(quantiles), rows["target"].unique().sort()).reshape((-1, len(levels)))
    return replace(
        model,
        nodes=tuple(replace(node, quantiles=tuple(q)) for node, q in zip(model.nodes, snapped.to_list(), strict=True)),
    )


def carried_over(node: Node, old: Node) -> Node:
    """For a node that was counted anew: an old node's quantiles, moved to its estimate and stretched to its spread.

    The fewer its rows, the less its own spread is trusted.
    """
    trust = node.rows / (node.rows + LEAST_ROWS)
    stretch = math.sqrt(trust * node.impurity / old.impurity + 1 - trust) if old.impurity else 1.0
    return replace(node, quantiles=tuple(node.estimate[0] + (q - old.estimate[0]) * stretch for q in old.quantiles))


def _estimates(model: Model) -> pl.Series:
    return pl.Series([leaf.estimate[0] for leaf in model.leaves])


def _weighted_quantiles(values: pl.Series, weights: pl.Series, levels: tuple[float, ...]) -> list[float]:
    """A new row falls below the k-th of n with a chance of k / (n + 1)."""
    order, count = values.arg_sort(), len(values)
    chances = weights[order].cum_sum() / weights.sum() * (count / (count + 1))
    nearest = chances.search_sorted(pl.Series(levels) - 0.5 / (count + 1)).clip(upper_bound=count - 1)
    return values[order[nearest]].to_list()


def _nearest(values: pl.Series, seen: pl.Series) -> pl.Series:
    """Targets that occurred, so that a quantile of counts is whole, and one of amounts that are often 0 is 0."""
    above = seen.search_sorted(values).clip(upper_bound=len(seen) - 1)
    lower, upper = seen[above.clip(lower_bound=1) - 1], seen[above]
    return lower.zip_with(values - lower < upper - values, upper)
