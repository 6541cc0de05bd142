"""Find a frame's labels, and tell which class each one is."""

import re
from dataclasses import replace

import polars as pl

from pltree.columns import column, is_text, require_arms
from pltree.errors import PltreeError, listing, require_columns
from pltree.formats import formula
from pltree.source.csv.values import Dtypes, respelled, with_levels
from pltree.tree.classes import as_names, class_names
from pltree.tree.model import Experiment, Model, Target
from pltree.tree.values import to_series

Truth = str | pl.Expr | None


def sql_expression(text: str) -> pl.Expr | None:
    """The expression that `text` stands for in SQL, if any. A subquery is none, since it could open files."""
    if re.search(r"(?i)\(\s*(select|with|from|table|values)\b", re.sub(r"'[^']*'|\"[^\"]*\"|/\*.*?\*/|--.*", "", text)):
        return None
    try:
        return pl.sql_expr(text)
    except pl.exceptions.PolarsError:
        return None


def label_dtypes(model: Model, target: Truth) -> Dtypes:
    """How to read a CSV's labels: as in training. Their inputs and weights are detected, and refused if spoiled."""
    own = model.target
    dtype = with_levels(own.dtype, own.classes)
    weights = dict.fromkeys(name for name in (model.training.weight, model.training.exposure) if name is not None)
    if isinstance(target, str):
        return {**weights, target: dtype}
    expression = _recorded(own) if target is None else target
    inputs = dict.fromkeys(expression.meta.root_names() if isinstance(expression, pl.Expr) else [])
    stored = {own.name: dtype} if own.expression is None or _has_own_name(own) else {}
    return {**weights, **inputs, **stored}


def with_treatment(model: Model, treatment: Truth) -> Model:
    """The model, told where the arms of new rows are, if that is given."""
    if treatment is None:
        return model
    if model.target.experiment is None:
        raise PltreeError("treatment= is for a tree that was fitted with one, and this was not. Leave it out.")
    if not isinstance(treatment, str | pl.Expr):
        raise PltreeError(f"treatment must be a column name or a Polars expression, not {type(treatment).__name__}.")
    experiment = replace(model.target.experiment, given=column(treatment) if isinstance(treatment, str) else treatment)
    return replace(model, target=replace(model.target, experiment=experiment))


def require_treatment(experiment: Experiment, schema: pl.Schema) -> pl.Expr:
    """1 for a treated row, and 0 for a control."""
    if (arm := experiment.given) is None:
        arm = sql_expression(experiment.sql or "") if experiment.is_expression else column(experiment.treatment)
    if arm is None:
        raise PltreeError(
            f"The tree's treatment was the expression {experiment.treatment!r}, which a model file cannot hold. "
            "Give that expression, or a Boolean column, as treatment=."
        )
    require_columns(arm.meta.root_names(), schema.names(), "the treatment; name another with treatment=")
    require_arms(*next(iter(pl.LazyFrame(schema=schema).select(arm).collect_schema().items())))
    return arm.cast(pl.Float64)


def find_labels(model: Model, schema: pl.Schema, target: Truth) -> pl.Expr | None:
    """The labels, or None if the tree's own target is not in the frame. Any other target must be there."""
    own = model.target
    stored = column(own.name) if own.name in schema and _is_label(own, schema[own.name]) else None
    if isinstance(target, str):
        require_columns([target], schema.names(), "given as the target")
        return column(target)
    if target is None:
        if (target := _recorded(own)) is None:
            return stored
    elif not isinstance(target, pl.Expr):
        raise PltreeError(f"target must be a column name or a Polars expression, not {type(target).__name__}.")
    elif str(target) not in (own.expression, str(pl.col(own.name)), str(column(own.name))):
        require_columns(target.meta.root_names(), schema.names(), "used by the target")
        return target
    # The tree's own expression, unless its sources are gone or it has already replaced one of them.
    sources = target.meta.root_names()
    spent = any(name not in schema for name in sources) or (stored is not None and own.name in sources)
    return stored if spent or own.expression is None else target


def _recorded(target: Target) -> pl.Expr | None:
    return sql_expression(target.sql) if target.given is None and target.sql is not None else target.given


def require_labels(model: Model, schema: pl.Schema, target: Truth) -> pl.Expr:
    labels = find_labels(model, schema, target)
    if labels is not None:
        return labels
    if model.target.expression is None:
        require_columns([model.target.name], schema.names(), "the target; name another with target=")
    written = model.target.sql or formula(model.target.expression or "")
    raise PltreeError(
        f"The tree's target was the expression {written!r}, and no column is known "
        f"to hold its result. Give that expression, or a column of labels, as target=. "
        f"The columns are {listing(schema.names(), 100)}."
    )


def _is_label(target: Target, dtype: pl.DataType) -> bool:
    """Whether the column with the target's name holds labels, and not what an expression made them from."""
    if target.expression is None:
        return True
    if _has_own_name(target):
        return _family(dtype) == _family(target.dtype)
    is_compared = re.search(rf"{re.escape(target.name)}\W* [<>]", target.expression) is not None
    return dtype == target.dtype == pl.Boolean and is_compared


def _has_own_name(target: Target) -> bool:
    """Without an alias, an expression is named after its first column: `col("price").log()` is called "price" too."""
    expression = target.expression or ""
    formula = expression.removesuffix(f'.alias("{target.name}")')
    return formula != expression and not re.search(rf"(?<!\w){re.escape(target.name)}(?!\w)", formula)


def name_labels(model: Model, labels: pl.Series) -> pl.Series:
    """Each label as its class's name, or as its own text if training never saw it."""
    target, names = model.target, class_names(model)
    distinct = labels.drop_nulls().unique().sort()
    same_family = _family(labels.dtype) == _family(target.dtype)
    comparable = distinct.cast(target.dtype) if same_family and target.dtype.is_float() else distinct
    known = dict(zip(to_series(target.classes, target.dtype).to_list(), names, strict=True))
    texts = as_names(distinct)
    found = [known.get(label, text) for label, text in zip(comparable.to_list(), texts, strict=True)]
    if not same_family and (strangers := sorted(set(found) - set(names))):
        raise PltreeError(
            f"The labels are {labels.dtype} and include {listing(strangers, 5)}, but the tree's classes are "
            f"{listing(names)}. Give a column or an expression that holds these as target=."
        )
    if is_text(target.dtype) and labels.dtype == pl.String:
        _require_same_spelling(distinct, pl.Series(target.classes, dtype=pl.String))
    return labels.replace_strict(distinct, found, default=None, return_dtype=pl.String)


def _require_same_spelling(labels: pl.Series, classes: pl.Series) -> None:
    """A class that appears only in another spelling would count as a new one, which is always predicted wrongly."""
    pairs = pl.DataFrame({"label": labels}).with_columns(known=respelled(pl.col("label"), classes))
    if misspelled := dict(pairs.filter(~pl.col("known").is_in(labels.implode())).rows()):
        label, known = next(iter(misspelled.items()))
        raise PltreeError(
            f"The labels have {label!r} where training had {known!r}. Spell them as in training, "
            f"as with .replace({misspelled!r})."
        )


def _family(dtype: pl.DataType) -> object:
    if dtype.is_numeric():
        return "number"
    return "text" if is_text(dtype) else dtype.base_type()
