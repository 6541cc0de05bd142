"""The chart of one feature's thresholds. Of all the pictures, it alone needs the learner."""

from typing import TYPE_CHECKING, Any

import polars as pl

from pltree.atomic import FilePath
from pltree.errors import PltreeError
from pltree.learn.inspect import split_table
from pltree.picture.axes import chart, finish, mark, short_name
from pltree.picture.palette import BLUE
from pltree.report.formats import figure
from pltree.source import Data, reading
from pltree.tree.values import to_values, value_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_MARKERS = 60
MOST_POINTS = 5_000


def plot_split(
    data: Data,
    target: str | pl.Expr,
    feature: str,
    path: FilePath | None = None,
    *,
    title: str | None = None,
    **options: Any,
) -> "Figure":
    """Draw the impurity that each threshold on a feature would leave, and mark the lowest.

    `options` are those of `split_table`. The picture is saved if `path` (.png, .svg or .pdf) is given.
    Needs `pltree[plot]`.
    """
    with reading(data):
        table = split_table(data, target, feature, **options).collect()
    if "threshold" not in table:
        raise PltreeError(f"{feature!r} has categories, so it has no curve. split_table lists their counts.")
    curve = table.select("threshold", "impurity").drop_nulls()
    if curve.is_empty():
        raise PltreeError(f"{feature!r} has fewer than two values, so there is no threshold to draw.")
    # Of a long curve, the lowest point in each short stretch.
    stretch = pl.int_range(pl.len(), dtype=pl.Int64) * MOST_POINTS // pl.len()
    lowest = pl.col("threshold", "impurity").get(pl.col("impurity").arg_min())
    curve = curve.group_by(stretch=stretch, maintain_order=True).agg(lowest)
    heading = f"Where to split {short_name(feature)}" if title is None else title
    return _draw_curve(curve["threshold"], curve["impurity"].to_list(), heading, path)


def _draw_curve(thresholds: pl.Series, impurities: list[float], title: str, path: FilePath | None) -> "Figure":
    dtype, values = thresholds.dtype, to_values(thresholds)
    best = impurities.index(min(impurities))
    cut = f"{values[best]:.12g}" if dtype.is_float() else short_name(value_text(values[best], dtype))
    # Matplotlib has no axis for durations, times of day or levels, so those are evenly spaced.
    has_axis = dtype.is_numeric() or dtype in (pl.Date, pl.Datetime)
    places = thresholds.to_list() if has_axis else list(range(len(values)))
    ticks = (
        {} if has_axis else {at: short_name(value_text(values[at], dtype)) for at in places[:: 1 + len(places) // 7]}
    )
    with chart(path, title, [cut, *ticks.values()]) as (picture, axes):
        axes.plot(places, impurities, color=BLUE, marker="o" if len(places) <= MOST_MARKERS else "", markersize=3.5)
        mark(axes, places[best], impurities[best], f"lowest: {figure(impurities[best])} at {cut}")
        if ticks:
            axes.set_xticks(list(ticks), list(ticks.values()))
        finish(axes, "threshold", "weighted impurity of the branches")
    return picture
