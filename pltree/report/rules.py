"""The model as tables: its rules, nodes and importances, each row's rule and reasons, and one row's path."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from numbers import Integral
from typing import Any

import polars as pl

from pltree.columns import column, present
from pltree.errors import PltreeError
from pltree.export.expression import by_leaf, leaf_expr, leaf_ids, node_predictions, once
from pltree.export.scoring import scorable
from pltree.report.rates import followed, in_training, observed_columns, rate_name
from pltree.source import Data, reading
from pltree.tree.classes import class_names
from pltree.tree.conditions import Condition, Interval, Step, steps_below, walk
from pltree.tree.model import TIE, CategorySplit, Feature, Model, Node, Split, ThresholdSplit
from pltree.tree.pruning import loss_drop
from pltree.tree.values import to_series, to_values, value_text
from pltree.tree.wording import Wording

Path = dict[str, Condition]
TOP_REASONS, BETWEEN_REASONS = 3, "; "  # the latter where a list cannot be had, as in SQL and CSV


def rules(model: Model, *, positive: Any = None) -> pl.DataFrame:
    """`probability`, or a regression's `prediction`, is the tree's estimate. The rest is as observed in training."""
    leaves, name = model.leaves, rate_name(model)
    observed = {figure.meta.output_name(): figure for figure in observed_columns(model)}
    leading = [] if model.target.experiment else [observed.pop(name), pl.col("lift")]
    figures = in_training(model, positive).select(
        "rows",
        (pl.col("weight") / model.root.weight).alias("coverage"),
        node_predictions(model, leaves),
        *[pl.col("estimate").alias("probability")] * bool(model.target.classes),
        *leading,
        *["weight"] * (model.training.weight is not None and "exposure" not in observed),
        *observed.values(),
        *(
            pl.Series(f"quantile_{level}", [leaf.quantiles[at] for leaf in leaves], pl.Float64)
            for at, level in enumerate(model.target.quantiles)
        ),
    )
    return leaf_rules(model).hstack(figures)


def leaf_paths(model: Model) -> dict[int, Path]:
    return {node.id: path for node, _, path in walk(model) if node.split is None}


def leaf_rules(model: Model) -> pl.DataFrame:
    """The columns `leaf` and `rule`, with which every report by leaf starts."""
    return pl.DataFrame({"leaf": leaf_ids(model), "rule": once(model, "rules", lambda: _rules(Wording(model)))})


def _rules(wording: Wording) -> pl.Series:
    return pl.Series([wording.rule(path.values()) for path in leaf_paths(wording.model).values()])


def rule_expr(model: Model, form: str) -> pl.Expr:
    """The leaf's rule as `rules` has it."""
    return once(model, ("rule", form), lambda: _true_of_row(model, _rules, form).alias("rule"))


def reasons_expr(model: Model, top: int, positive: Any, form: str) -> pl.Expr:
    def build() -> pl.Expr:
        return _true_of_row(model, partial(leaf_reasons, top=top, positive=positive), form).alias("reasons")

    return once(model, repr(("reasons", top, positive, form)), build)


def leaf_reasons(wording: Wording, top: int, positive: Any) -> pl.Series:
    """For each leaf, the conditions of its rule that raised the estimate most. A feature's steps are added up."""
    if isinstance(top, bool) or not isinstance(top, Integral) or top < 1:
        raise PltreeError(f"top={top!r} is no number of reasons. Give a whole number of at least 1.")
    model, paths, reasons = wording.model, leaf_paths(wording.model), []
    for leaf, at in followed(model, positive):
        rises = dict.fromkeys(paths[leaf.id], 0.0)
        for above, branch in model.path(leaf.id):
            assert above.split
            rises[above.split.feature] += model.node[above.children[branch]].estimate[at] - above.estimate[at]
        raised = [name for name, rise in rises.items() if rise > TIE * abs(leaf.estimate[at])]
        largest = sorted(raised, key=rises.__getitem__, reverse=True)[:top]
        reasons.append([wording.condition(paths[leaf.id][name]) for name in largest])
    return pl.Series(reasons, dtype=pl.List(pl.String))


def _true_of_row(model: Model, words: Callable[[Wording], pl.Series], form: str) -> pl.Expr:
    """The `words` for each row's leaf: the plain ones, or exact ones for a row of which those would not be true."""
    paths, plain = list(leaf_paths(model).values()), Wording(model)
    texts = pl.concat([words(plain), words(Wording(model, exact=True))], rechunk=True)
    located = _with_fit(plain, paths, by_leaf(model, pl.int_range(len(paths), eager=True), form))
    chosen = pl.lit(texts).gather(pl.field("position") + pl.field("exact").cast(pl.Int64) * len(paths))
    return located.struct.with_fields(words=chosen).struct.field("words")


def _with_fit(wording: Wording, paths: list[Path], position: pl.Expr) -> pl.Expr:
    """A struct of the row's `position` among the paths, and whether it needs `exact` words. So it is routed once."""
    names = dict.fromkeys(name for path in paths for name in path)
    fields = {str(at): wording.model.feature[name] for at, name in enumerate(names)}
    row = pl.struct(position.alias("position"), *(column(feature.name).alias(at) for at, feature in fields.items()))
    misfits = [
        _misfit(pl.field(field), feature, [path.get(feature.name) for path in paths], wording)
        for field, feature in fields.items()
    ]
    return row.struct.with_fields(exact=pl.any_horizontal(False, *misfits))


def _misfit(values: pl.Expr, feature: Feature, conditions: list[Condition | None], wording: Wording) -> pl.Expr:
    """True where the plain words for the leaf's condition on this feature might not hold for the row's value."""

    def of_leaf(table: list[Any], dtype: pl.DataType) -> pl.Expr:
        return pl.lit(pl.Series(table, dtype=dtype)).gather(pl.field("position"))

    number = values.cast(pl.Float64).fill_nan(None)  # integers in training may arrive as floats, with NaN among them
    if feature.kind == "ordinal":
        odd = ~values.cast(pl.String).is_in(to_series(feature.categories, feature.dtype).cast(pl.String).implode())
    elif feature.kind == "continuous" and feature.dtype.is_integer():
        odd = number != number.floor()
    elif feature.kind == "continuous" and feature.dtype.is_float():
        bounds = [(c.low, c.high) if isinstance(c, Interval) else (None, None) for c in conditions]
        low, high = (
            of_leaf([None if cut is None else wording.cut(feature.name, cut) for cut in side], feature.dtype)
            for side in zip(*bounds, strict=True)
        )
        odd = (values.cast(feature.dtype) <= low) | (values.cast(feature.dtype) > high)
    else:
        odd = pl.lit(False)
    is_missing = (number if feature.dtype.is_numeric() else values).is_null()
    misfit = pl.when(is_missing).then(not wording.states_missing(feature.name)).otherwise(odd.fill_null(False))
    return misfit & of_leaf([condition is not None for condition in conditions], pl.Boolean())


def explain(model: Model, row: Data | Mapping[str, Any], *, positive: Any = None) -> pl.DataFrame:
    """A line for each node from the root to the row's leaf. The first estimate plus every `change` is the last."""
    frame = _one_row(model, row)
    leaf = model.node[frame.select(leaf_expr(model, form="fastest")).item()]
    steps = [Step(model.root, None, {})]
    for _, branch in model.path(leaf.id):
        steps.append(list(steps_below(model, steps[-1]))[branch])

    wording = Wording(model)
    path = steps[-1].path
    if frame.select(_with_fit(wording, [path], pl.lit(0)).struct.field("exact")).item():
        wording = Wording(model, exact=True)
    values = {name: _value(frame, name) for name in path}
    lines = [
        (node.id, wording.condition(test), test and test.feature, test and values[test.feature])
        for node, test, _ in steps
    ]
    schema = {"node": pl.Int64, "condition": pl.String, "feature": pl.String, "value": pl.String}
    [(_, at)] = followed(model, positive, [leaf])
    label = class_names(model)[at] if model.target.classes else None  # the leaf's class, all the way down
    figures = in_training(model, label, [step.node for step in steps]).select(
        "rows", "estimate", pl.col("estimate").diff().alias("change"), *observed_columns(model)
    )
    return pl.DataFrame(lines, schema, orient="row").hstack(figures)


def _one_row(model: Model, row: Data | Mapping[str, Any]) -> pl.DataFrame:
    if hasattr(row, "keys") and not hasattr(row, "columns"):  # a dict, or a pandas row
        # A frame with no column would have no row.
        row = pl.DataFrame({name: [row[name]] for name in model.feature if name in row} or {"": [None]})
    rows, _ = scorable(model, row)
    with reading(row):
        frame = rows.head(2).collect()
    if frame.height != 1:
        found = "more" if frame.height else "none"
        raise PltreeError(f"explain takes one row, and this frame has {found}. Pick one, as in frame[0].")
    return frame


def _value(row: pl.DataFrame, name: str) -> str | None:
    value = row.select(value=present(column(name), row.schema[name])).to_series()
    if value.has_nulls():
        return None
    # Python would widen a Float32's 2.4 to 2.4000000953674316.
    return str(value.cast(pl.String).item()) if value.dtype.is_float() else value_text(to_values(value)[0], value.dtype)


def nodes(model: Model) -> pl.DataFrame:
    """`condition` leads from the parent to the node; `feature`, `threshold` and `gain` belong to its own split.

    `origin` says whether a person dictated or edited that split, or made the node a leaf.
    """
    every, wording = model.nodes, Wording(model)
    counted = [node.counted if node.rows else (None,) * len(node.counted) for node in every]
    return pl.DataFrame(
        [
            pl.Series("node", [node.id for node in every], pl.Int64),
            pl.Series("parent", [model.parent.get(node.id) for node in every], pl.Int64),
            pl.Series("depth", [model.depths[node.id] for node in every], pl.Int64),
            pl.Series("condition", [step.branch and wording.condition(step.branch) for step in walk(model)], pl.String),
            pl.Series("feature", [node.split and node.split.feature for node in every], pl.String),
            pl.Series("threshold", [_threshold(model, node) for node in every], pl.Float64),
            pl.Series("rows", [node.rows for node in every], pl.Int64),
            pl.Series("weight", [node.weight for node in every], pl.Float64),
            pl.Series("impurity", [node.impurity for node in every], pl.Float64),
            pl.Series("gain", [node.gain for node in every], pl.Float64),
            node_predictions(model, every),
            _figures(model, counted).alias("counted"),
            _figures(model, [node.estimate for node in every]).alias("estimate"),
            pl.Series("origin", [node.origin for node in every], pl.String),
        ]
    )


def importances(model: Model) -> pl.DataFrame:
    """Every feature's share of the drop in impurity. They sum to 1, or are all 0 if no split lowers it."""
    drops = dict.fromkeys(model.feature, 0.0)
    for node in model.nodes:
        if node.split:
            drops[node.split.feature] += loss_drop(model, node)
    total = sum(drops.values()) or 1.0
    shares = {"feature": list(drops), "importance": [drop / total for drop in drops.values()]}
    frame = pl.DataFrame(shares, schema={"feature": pl.String, "importance": pl.Float64})
    return frame.sort("importance", descending=True, maintain_order=True)


def _threshold(model: Model, node: Node) -> float | None:
    split = node.split
    if isinstance(split, ThresholdSplit) and len(split.cuts) == 1 and model.feature[split.feature].dtype.is_numeric():
        return float(split.cuts[0])
    return None


def _figures(model: Model, figures: Sequence[tuple[float | None, ...]]) -> pl.Series:
    """The mean, or a struct with each class's share."""
    if model.target.task == "regression":
        return pl.Series([mean for (mean,) in figures], dtype=pl.Float64)
    return pl.DataFrame(figures, schema=dict.fromkeys(class_names(model), pl.Float64), orient="row").to_struct()


def to_dict(model: Model) -> Any:
    """`{feature: {branch: subtree or label}}`, or the label alone for a single leaf."""
    wording = Wording(model, states_unseen=False)
    conditions = {step.node.id: wording.condition(step.branch) for step in walk(model)}
    built = dict(zip((leaf.id for leaf in model.leaves), node_predictions(model, model.leaves).to_list(), strict=True))
    for node in reversed(model.nodes):
        if node.split:
            keys = _keys(model, node.split, [conditions[child] for child in node.children])
            built[node.id] = {node.split.feature: dict(zip(keys, map(built.pop, node.children), strict=True))}
    return built[model.root.id]


def _keys(model: Model, split: Split, conditions: list[str]) -> list[Any]:
    """In a multiway split the value itself, and None for missing values; else the condition."""
    if not (isinstance(split, CategorySplit) and split.multiway):
        return conditions
    values = iter(to_series([group[0] for group in split.groups if group], model.feature[split.feature].dtype))
    return [
        next(values) if group else None if branch == split.missing else conditions[branch]
        for branch, group in enumerate(split.groups)
    ]
