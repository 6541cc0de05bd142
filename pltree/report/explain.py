"""One row's way through the tree."""

import weakref
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from pltree.columns import column, present
from pltree.errors import PltreeError
from pltree.export.expression import leaf_expr
from pltree.export.routing import once
from pltree.export.scoring import scorable
from pltree.report.rates import followed, in_training, observed_columns
from pltree.report.rules import needs_exact
from pltree.report.wording import Wording
from pltree.source import Data, reading
from pltree.tree.conditions import Step, steps_below
from pltree.tree.model import Model
from pltree.tree.values import to_values, value_text


def explain(model: Model, row: Data | Mapping[str, Any], *, positive: Any = None) -> pl.DataFrame:
    """A line for each node from the root to the row's leaf. The first estimate plus every `change` is the last."""
    frame = _one_row(model, row)
    leaf = model.node[frame.select(leaf_expr(model, form="fastest")).item()]
    steps = [Step(model.root, None, {})]
    for _, branch in model.path(leaf.id):
        steps.append(list(steps_below(model, steps[-1]))[branch])

    # A wording looks over the whole tree once, so it is kept. It must not keep the model alive in turn.
    wording = once(model, Wording, lambda: Wording(weakref.proxy(model)))
    if frame.select(needs_exact(wording, steps[-1].path)).item():
        wording = replace(wording, exact=True)
    values = {name: _value(frame, name) for name in steps[-1].path}
    lines = [
        (node.id, wording.condition(test), test and test.feature, test and values[test.feature], node.rows)
        for node, test, _ in steps
    ]
    schema = {"node": pl.Int64, "condition": pl.String, "feature": pl.String, "value": pl.String, "rows": pl.Int64}
    [(_, at)] = followed(model, positive, [leaf])
    figures = in_training(model, [(step.node, at) for step in steps]).select(
        "estimate", pl.col("estimate").diff().alias("change"), *observed_columns(model)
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
