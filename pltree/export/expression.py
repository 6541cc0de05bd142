"""The tree as one Polars expression."""

from typing import Any

import polars as pl
import polars.selectors as cs

from pltree.tree.classes import class_index, class_names, positive_index, require_classes
from pltree.tree.model import CategorySplit, Model, Split
from pltree.tree.values import to_series


def prediction_expr(
    model: Model, *, positive: Any = None, threshold: float | None = None, form: str = "auto"
) -> pl.Expr:
    labels = [model.prediction(leaf) for leaf in model.leaves]
    if threshold is not None:
        chosen = positive_index(model, positive)
        for at, leaf in enumerate(model.leaves):
            rest = max((k for k in range(len(leaf.estimate)) if k != chosen), key=leaf.estimate.__getitem__)
            labels[at] = model.target.classes[chosen if leaf.estimate[chosen] >= threshold else rest]
    dtype = pl.Float64() if model.target.task == "regression" else model.target.dtype
    return by_leaf(model, to_series(labels, dtype), form).alias("prediction")


def probability_expr(model: Model, label: Any = None, *, form: str = "auto") -> pl.Expr:
    require_classes(model)
    chances = pl.DataFrame(
        [leaf.estimate for leaf in model.leaves], dict.fromkeys(class_names(model), pl.Float64), orient="row"
    )
    values = chances.to_struct() if label is None else chances.to_series(class_index(model, label))
    return by_leaf(model, values, form).alias("probability")


def leaf_expr(model: Model, *, form: str = "auto") -> pl.Expr:
    return by_leaf(model, pl.Series([leaf.id for leaf in model.leaves], dtype=pl.Int64), form).alias("leaf")


def node_filter(model: Model, node: int) -> pl.Expr:
    below = [leaf.id == node or any(above.id == node for above, _ in model.path(leaf.id)) for leaf in model.leaves]
    return by_leaf(model, pl.Series(below))


def by_leaf(model: Model, values: pl.Series, form: str = "auto") -> pl.Expr:
    """Give each row the value of its leaf. `values` are in the order of `model.leaves`."""
    if model.root.split is None:
        return pl.lit(values).gather(pl.repeat(0, pl.len()))
    built = {leaf.id: pl.lit(at, pl.UInt32) for at, leaf in enumerate(model.leaves)}
    for node in reversed(model.nodes):
        if node.split:
            branch = _branch(model, node.split)
            built[node.id] = built[node.children[0]]
            for at, child in enumerate(node.children[1:], 1):
                built[node.id] = pl.when(branch == at).then(built[child]).otherwise(built[node.id])
    return pl.lit(values).gather(built[model.root.id])


def _branch(model: Model, split: Split) -> pl.Expr:
    dtype = model.feature[split.feature].dtype
    column = cs.by_name(split.feature).as_expr()
    missing = column.cast(pl.Float64).fill_nan(None).is_null() if dtype.is_numeric() else column.is_null()
    if isinstance(split, CategorySplit):
        if isinstance(dtype, pl.Enum | pl.String):
            column, dtype = column.cast(pl.String), pl.String()
        old = to_series([value for group in split.groups for value in group], dtype)
        new = [at for at, group in enumerate(split.groups) for _ in group]
        branch = column.replace_strict(old, new, default=split.other)
    else:
        cuts = [pl.lit(c).cast(dtype) if dtype.is_temporal() else pl.lit(pl.Series([c])).first() for c in split.cuts]
        branch = pl.sum_horizontal(pl.lit(0), *(column > cut for cut in cuts))
    return pl.when(missing).then(split.missing).otherwise(branch)
