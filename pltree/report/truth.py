"""Find a frame's labels, and tell which class each one is."""

import re

import polars as pl

from pltree.columns import column
from pltree.errors import PltreeError, listing, require_columns
from pltree.tree.classes import class_names
from pltree.tree.model import Model, Target
from pltree.tree.values import to_series

Truth = str | pl.Expr | None


def find_labels(model: Model, schema: pl.Schema, target: Truth) -> pl.Expr | None:
    """The labels, or None if the tree's own target is not in the frame. Any other target must be there."""
    own = model.target
    stored = column(own.name) if own.name in schema and _is_label(own, schema[own.name]) else None
    if target is None:
        return stored
    if isinstance(target, str):
        require_columns([target], schema.names(), "given as the target")
        return column(target)
    if not isinstance(target, pl.Expr):
        raise PltreeError(f"target must be a column name or a Polars expression, not {type(target).__name__}.")
    sources = target.meta.root_names()
    if str(target) not in (own.expression, str(pl.col(own.name)), str(column(own.name))):
        require_columns(sources, schema.names(), "used by the target")
        return target
    # The tree's own expression, unless its sources are gone or it has already replaced one of them.
    spent = any(name not in schema for name in sources) or (stored is not None and own.name in sources)
    return stored if spent or own.expression is None else target


def require_labels(model: Model, schema: pl.Schema, target: Truth) -> pl.Expr:
    labels = find_labels(model, schema, target)
    if labels is not None:
        return labels
    if model.target.expression is None:
        require_columns([model.target.name], schema.names(), "the target; name another with target=")
    raise PltreeError(
        f"The tree's target was the expression {model.target.expression!r}, and no column is known to hold its result. "
        f"Give that expression, or a column of labels, as target=. The columns are {listing(schema.names(), 100)}."
    )


def _is_label(target: Target, dtype: pl.DataType) -> bool:
    """Whether the column with the target's name holds labels, and not what an expression made them from."""
    if target.expression is None:
        return True
    # An expression is named after its first column, so `col("price").log()` is called "price" too.
    name, formula = re.escape(target.name), target.expression.removesuffix(f'.alias("{target.name}")')
    if formula != target.expression and not re.search(rf"(?<!\w){name}(?!\w)", formula):
        return _family(dtype) == _family(target.dtype)
    return dtype == target.dtype == pl.Boolean and re.search(rf"{name}\W* [<>]", formula) is not None


def name_labels(model: Model, labels: pl.Series) -> pl.Series:
    """Each label as its class's name, or as its own text if training never saw it."""
    target, names = model.target, class_names(model)
    distinct = labels.drop_nulls().unique().sort()
    same_family = _family(labels.dtype) == _family(target.dtype)
    comparable = distinct.cast(target.dtype) if same_family and target.dtype.is_float() else distinct
    known = dict(zip(to_series(target.classes, target.dtype).to_list(), names, strict=True))
    texts = distinct.dt.to_string() if distinct.dtype == pl.Duration else distinct.cast(pl.String)
    found = [known.get(label, text) for label, text in zip(comparable.to_list(), texts, strict=True)]
    if not same_family and (strangers := sorted(set(found) - set(names))):
        raise PltreeError(
            f"The labels are {labels.dtype} and include {listing(strangers, 5)}, but the tree's classes are "
            f"{listing(names)}. Give a column or an expression that holds these as target=."
        )
    return labels.replace_strict(distinct, found, default=None, return_dtype=pl.String)


def _family(dtype: pl.DataType) -> object:
    if dtype.is_numeric():
        return "number"
    return "text" if dtype in (pl.String, pl.Categorical, pl.Enum) else dtype.base_type()
