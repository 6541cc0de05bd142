"""Charts of importances, of the pruning path and of one feature's thresholds. Matplotlib loads when one is drawn."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import polars as pl

import pltree
from pltree.atomic import FilePath
from pltree.errors import PltreeError, import_extra
from pltree.formats import count, figure, percent, printable, shorten
from pltree.picture.scene import BLUE, INK, MUTED, ORANGE
from pltree.report import summary
from pltree.report.evaluation import pruning_curve
from pltree.report.rules import importances
from pltree.report.tally import Weight, tally
from pltree.source import Data, reading
from pltree.source.labels import Truth
from pltree.tree.model import Model
from pltree.tree.values import to_values, value_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_BARS = 25
MOST_MARKERS = 60
MOST_POINTS = 5_000
LONGEST_NAME = 36


def plot_importances(model: Model, path: FilePath | None, *, title: str | None) -> "Figure":
    every = importances(model)
    top = every.filter(pl.col("importance") > 0).head(MOST_BARS)
    names, shares = [_short_name(name) for name in top["feature"]], top["importance"].to_list()
    label = "share of the drop in impurity" if names else "no split lowers the impurity"
    if names and (rest := every["importance"].to_list()[len(names) :]):
        label += f" ({count(len(rest), 'other feature')}: {percent(sum(rest))})"
    predicted = "the effect on " * bool(model.target.experiment) + _short_name(summary.target_name(model))
    title = f"What predicts {predicted}" if title is None else title
    with _chart(path, title, names, height=1.2 + 0.3 * max(len(names), 2)) as (picture, axes):
        bars = axes.barh(range(len(names)), shares, height=0.68, color=BLUE)
        axes.bar_label(bars, [percent(share) for share in shares], padding=4, color=MUTED, size=9)
        axes.set_yticks(range(len(names)), names, color=INK)
        axes.set(xlabel=label, xticks=[], ylim=(max(len(names), 1) - 0.4, -0.6))
        axes.margins(x=0.12)
        axes.tick_params(length=0, pad=6)
        axes.spines["bottom"].set_visible(False)
    return picture


def plot_pruning(
    model: Model, path: FilePath | None, *, test: Data, target: Truth, weight: Weight, title: str | None
) -> "Figure":
    counted = None if test is None else tally(model, test, target=target, weight=weight)
    curve = pruning_curve(model, counted)
    weighting_words = "" if counted is None else counted.weighting.words.replace(", ", "\non test, ", 1)
    leaves = curve["leaves"].to_list()
    title = f"Loss by tree size for {_short_name(summary.target_name(model))}" if title is None else title
    with _chart(path, title) as (picture, axes):
        for name, colour in zip(curve.columns[1:], (BLUE, ORANGE), strict=False):
            axes.plot(leaves, curve[name].to_list(), color=colour, marker="o", markersize=3.5, label=name)
        if test is not None:
            best = curve.sort("test", "leaves").row(0, named=True)
            _mark(axes, best["leaves"], best["test"], f"lowest on test: {count(best['leaves'], 'leaf', 'leaves')}")
        if max(leaves) > 50:
            axes.set_xscale("log")
            axes.locator_params(axis="x", subs=(1, 2, 5) if max(leaves) < 10_000 else (1,))
        else:
            axes.locator_params(axis="x", integer=True, min_n_ticks=1)
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.xaxis.set_minor_formatter("")
        _finish(axes, "leaves", summary.loss_name(model) + weighting_words)
    return picture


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
        table = pltree.split_table(data, target, feature, **options).collect()
    if "threshold" not in table:
        raise PltreeError(f"{feature!r} has categories, so it has no curve. split_table lists their counts.")
    curve = table.select("threshold", "impurity").drop_nulls()
    if curve.is_empty():
        raise PltreeError(f"{feature!r} has fewer than two values, so there is no threshold to draw.")
    # Of a long curve, the lowest point in each of many equal parts.
    part = pl.int_range(pl.len(), dtype=pl.Int64) * MOST_POINTS // pl.len()
    lowest = pl.col("threshold", "impurity").get(pl.col("impurity").arg_min())
    curve = curve.group_by(part=part, maintain_order=True).agg(lowest)
    heading = f"Where to split {_short_name(feature)}" if title is None else title
    return _draw_curve(curve["threshold"], curve["impurity"].to_list(), heading, path)


def _draw_curve(thresholds: pl.Series, impurities: list[float], title: str, path: FilePath | None) -> "Figure":
    dtype, values = thresholds.dtype, to_values(thresholds)
    best = impurities.index(min(impurities))
    cut = f"{values[best]:.12g}" if dtype.is_float() else _short_name(value_text(values[best], dtype))
    # Matplotlib has no axis for durations, times of day or levels, so those are evenly spaced.
    has_axis = dtype.is_numeric() or dtype in (pl.Date, pl.Datetime)
    places = thresholds.to_list() if has_axis else list(range(len(values)))
    ticks = (
        {} if has_axis else {at: _short_name(value_text(values[at], dtype)) for at in places[:: 1 + len(places) // 7]}
    )
    with _chart(path, title, [cut, *ticks.values()]) as (picture, axes):
        axes.plot(places, impurities, color=BLUE, marker="o" if len(places) <= MOST_MARKERS else "", markersize=3.5)
        _mark(axes, places[best], impurities[best], f"lowest: {figure(impurities[best])} at {cut}")
        if ticks:
            axes.set_xticks(list(ticks), list(ticks.values()))
        _finish(axes, "threshold", "weighted impurity of the branches")
    return picture


def _short_name(name: str) -> str:
    return shorten(printable(name), LONGEST_NAME)


def _mark(axes: "Axes", x: Any, y: float, label: str) -> None:
    """Ring one point. Its words go in the legend, where they cannot cover the curve."""
    axes.plot([x], [y], "o", markersize=10, markerfacecolor="none", markeredgecolor=INK, label=label)


def _finish(axes: "Axes", across: str, up: str) -> None:
    axes.set(xlabel=across, ylabel=up)
    axes.grid(axis="y")
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, borderaxespad=0.2, fontsize=9)


@contextmanager
def _chart(
    path: FilePath | None, title: str, texts: Iterable[str] = (), height: float = 4.4
) -> Iterator[tuple["Figure", "Axes"]]:
    import_extra("matplotlib", "plot")
    from pltree.picture.canvas import drawing

    with drawing(path, [printable(title), *texts]) as picture:
        picture.set_size_inches(7.5, height)
        picture.set_layout_engine("constrained", w_pad=0.2, h_pad=0.1)
        picture.suptitle(printable(title), x=0.027, ha="left", size=12, weight="bold")
        yield picture, picture.add_subplot()
