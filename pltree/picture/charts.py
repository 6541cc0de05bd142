"""Charts of importances and of the pruning path. Matplotlib loads when one is drawn."""

from typing import TYPE_CHECKING

import polars as pl

from pltree.atomic import FilePath
from pltree.picture.axes import chart, finish, mark, short_name
from pltree.picture.palette import BLUE, INK, MUTED, ORANGE
from pltree.report import summary
from pltree.report.curve import pruning_curve
from pltree.report.formats import count, percent
from pltree.report.tables import importances
from pltree.report.tally import tally
from pltree.report.truth import Truth
from pltree.report.weighting import Weight
from pltree.source import Data
from pltree.tree.model import Model

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_BARS = 25


def plot_importances(model: Model, path: FilePath | None, *, title: str | None) -> "Figure":
    every = importances(model)
    top = every.filter(pl.col("importance") > 0).head(MOST_BARS)
    names, shares = [short_name(name) for name in top["feature"]], top["importance"].to_list()
    label = "share of the drop in impurity" if names else "no split lowers the impurity"
    if names and (rest := every["importance"].to_list()[len(names) :]):
        label += f" ({count(len(rest), 'other feature')}: {percent(sum(rest))})"
    title = f"What predicts {short_name(summary.target_name(model))}" if title is None else title
    with chart(path, title, names, height=1.2 + 0.3 * max(len(names), 2)) as (picture, axes):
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
    title = f"Loss by tree size for {short_name(summary.target_name(model))}" if title is None else title
    with chart(path, title) as (picture, axes):
        for name, colour in zip(curve.columns[1:], (BLUE, ORANGE), strict=False):
            axes.plot(leaves, curve[name].to_list(), color=colour, marker="o", markersize=3.5, label=name)
        if test is not None:
            best = curve.sort("test", "leaves").row(0, named=True)
            mark(axes, best["leaves"], best["test"], f"lowest on test: {count(best['leaves'], 'leaf', 'leaves')}")
        if max(leaves) > 50:
            axes.set_xscale("log")
            axes.locator_params(axis="x", subs=(1, 2, 5) if max(leaves) < 10_000 else (1,))
        else:
            axes.locator_params(axis="x", integer=True, min_n_ticks=1)
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.xaxis.set_minor_formatter("")
        finish(axes, "leaves", summary.loss_name(model) + weighting_words)
    return picture
