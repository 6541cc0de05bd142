"""The diagram and the charts as Matplotlib figures, which need no pyplot and can show any script.

Importing this loads Matplotlib, which is an extra.
"""

import io
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import polars as pl
from matplotlib import font_manager, style
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.patches import FancyBboxPatch, PathPatch
from matplotlib.path import Path as Polyline
from matplotlib.textpath import text_to_path

from pltree.atomic import FilePath, replacing
from pltree.errors import PltreeError
from pltree.formats import count, figure, percent, printable, shorten
from pltree.picture.diagram import Diagram
from pltree.picture.scene import BLUE, INK, LINE, MUTED, ORANGE, TRACK, Box, Lettering, Scene, Stroke
from pltree.report import summary
from pltree.report.evaluation import pruning_curve
from pltree.report.rules import importances
from pltree.report.tally import Weight, tally
from pltree.source import Data
from pltree.source.labels import Truth
from pltree.tree.model import Model
from pltree.tree.values import to_values, value_text

FORMATS = (".png", ".svg", ".pdf")
BASE_FONT = "DejaVu Sans"  # it comes with Matplotlib
DPI = 144
MOST_PIXELS, LONGEST_SIDE = 40e6, 30_000
STYLE: dict[str, Any] = {
    "text.parse_math": False,  # a `$` in a name is a dollar
    "text.color": INK,
    "axes.edgecolor": LINE,
    "axes.labelcolor": MUTED,
    "axes.labelpad": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "date.converter": "concise",
    "grid.color": TRACK,
    "legend.frameon": False,
    "xtick.color": LINE,
    "ytick.color": LINE,
    "xtick.labelcolor": MUTED,
    "ytick.labelcolor": MUTED,
}
USUAL_TIPS, MOST_TIPS = 32, 256  # without and with a depth from the user
ROOM_FOR_CARDS = 760, 780  # a page holds this much at three quarters of its size
MARGIN = 18
DASHES = 0, (4, 3)
MOST_BARS, MOST_MARKERS, MOST_POINTS = 25, 60, 5_000
LONGEST_NAME = 36


class Picture(Figure):
    """A notebook shows a plain Figure only once pyplot has been used."""

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=self.dpi)
        return image.getvalue(), {"width": round(self.get_figwidth() * 96)}


@contextmanager
def _drawing(path: FilePath | None, texts: Iterable[str]) -> Iterator[Figure]:
    """Yield a figure whose fonts can show `texts`, and then save it if there is a path."""
    if path is not None and Path(path).suffix.lower() not in FORMATS:
        raise PltreeError(f"Cannot tell a picture's format from {str(path)!r}. End the name in .png, .svg or .pdf.")
    with style.context(["default", {**STYLE, "font.family": _families("".join(texts))}]):
        picture = Picture(dpi=DPI)
        FigureCanvasAgg(picture)
        yield picture
        width, height = picture.get_size_inches()
        picture.set_dpi(min(DPI, math.sqrt(MOST_PIXELS / (width * height)), LONGEST_SIDE / max(width, height)))
        if path is not None:
            with replacing(path) as draft:
                picture.savefig(draft, format=Path(path).suffix[1:].lower(), dpi=picture.dpi)


def _families(text: str) -> list[str]:
    """The base font, and then installed fonts for the characters that it lacks."""
    names = {font.name for font in font_manager.fontManager.ttflist if font.style == "normal" and font.weight == 400}
    # Emoji fonts hold bitmaps, which cannot be scaled, and the last resort draws only boxes.
    usable = (name for name in names if "Emoji" not in name and "Last Resort" not in name)
    families, lacking = [], set(map(ord, text + "a"))
    for name in [BASE_FONT, *sorted(usable, key=lambda name: ("Sans" not in name or "Mono" in name, name))]:
        font = font_manager.get_font(font_manager.findfont(FontProperties(family=[name])))
        if covered := {code for code in lacking if font.get_char_index(code)}:
            families.append(name)
            lacking -= covered
        if not lacking:
            break
    return families


def plot_tree(
    model: Model, path: FilePath | None, *, max_depth: int | None, title: str | None, details: bool, direction: str
) -> Figure:
    shown = summary.outline(model, max_depth, most_tips=USUAL_TIPS if max_depth is None else MOST_TIPS)
    diagram, heading = Diagram(shown, details), summary.title(model, title)
    words = [line for card in diagram.deck for line in (*card.condition, card.title, *card.lines)]
    words += [heading, diagram.caption, *diagram.marks, *(name for _, name in diagram.palette.legend())]
    with _drawing(path, words) as picture:
        scene = diagram.scene(cache(_measure), heading, direction, ROOM_FOR_CARDS)
        axes = picture.add_axes((0, 0, 1, 1))
        axes.set_axis_off()
        axes.set(xlim=(-MARGIN, scene.width + MARGIN), ylim=(scene.height + MARGIN, -MARGIN))
        picture.set_size_inches((scene.width + 2 * MARGIN) / 72, (scene.height + 2 * MARGIN) / 72)
        _paint(axes, scene)
    return picture


def _measure(text: str, lettering: Lettering) -> float:
    font = FontProperties(size=lettering.size, weight=lettering.weight)
    # Glyphs that are fitted to pixels come out a little wider.
    return text_to_path.get_text_width_height_descent(text, font, ismath=False)[0] * 1.03


def _paint(axes: Axes, scene: Scene) -> None:
    for shape in scene.shapes:
        axes.add_artist(_box(shape) if isinstance(shape, Box) else _stroke(shape))
    for words in scene.words:
        looks = words.lettering
        axes.text(
            words.x, words.baseline, words.text, ha=words.align, size=looks.size, weight=looks.weight, c=looks.colour
        )


def _box(box: Box) -> FancyBboxPatch:
    return FancyBboxPatch(
        (box.x, box.y),
        box.width,
        box.height,
        boxstyle=f"round,pad=0,rounding_size={box.radius}" if box.radius else "square,pad=0",
        facecolor=box.fill,
        edgecolor=box.edge or "none",
        linestyle=DASHES if box.dashed else "solid",
        linewidth=0.8,
        gid=None if box.node is None else f"node-{box.node}",
    )


def _stroke(stroke: Stroke) -> PathPatch:
    style = DASHES if stroke.dashed else "solid"
    looks = {"edgecolor": stroke.colour, "linewidth": stroke.width, "linestyle": style, "joinstyle": "round"}
    return PathPatch(Polyline(stroke.points), fill=False, **looks)


def plot_importances(model: Model, path: FilePath | None, *, title: str | None) -> Figure:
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
) -> Figure:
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


def plot_thresholds(table: pl.DataFrame, feature: str, path: FilePath | None, *, title: str | None) -> Figure:
    """The curve of a `split_table`."""
    if "threshold" not in table:
        raise PltreeError(f"{feature!r} has categories, so it has no curve. split_table lists their counts.")
    curve = table.select("threshold", "impurity").drop_nulls()
    if curve.is_empty():
        raise PltreeError(f"{feature!r} has fewer than two values, so there is no threshold to draw.")
    # Of a long curve, the lowest point in each of many equal parts.
    part = pl.int_range(pl.len(), dtype=pl.Int64) * MOST_POINTS // pl.len()
    lowest = pl.col("threshold", "impurity").get(pl.col("impurity").arg_min())
    curve = curve.group_by(part=part, maintain_order=True).agg(lowest)
    thresholds, impurities = curve["threshold"], curve["impurity"].to_list()

    title = f"Where to split {_short_name(feature)}" if title is None else title
    dtype, values = thresholds.dtype, to_values(thresholds)
    best = impurities.index(min(impurities))
    cut = f"{values[best]:.12g}" if dtype.is_float() else _short_name(value_text(values[best], dtype))
    # Matplotlib has no axis for durations, times of day or levels, so those are evenly spaced.
    has_axis = dtype.is_numeric() or dtype in (pl.Date, pl.Datetime)
    places = thresholds.to_list() if has_axis else list(range(len(values)))
    named = [] if has_axis else places[:: 1 + len(places) // 7]
    ticks = {at: _short_name(value_text(values[at], dtype)) for at in named}
    with _chart(path, title, [cut, *ticks.values()]) as (picture, axes):
        axes.plot(places, impurities, color=BLUE, marker="o" if len(places) <= MOST_MARKERS else "", markersize=3.5)
        _mark(axes, places[best], impurities[best], f"lowest: {figure(impurities[best])} at {cut}")
        if ticks:
            axes.set_xticks(list(ticks), list(ticks.values()))
        _finish(axes, "threshold", "weighted impurity of the branches")
    return picture


def _short_name(name: str) -> str:
    return shorten(printable(name), LONGEST_NAME)


def _mark(axes: Axes, x: Any, y: float, label: str) -> None:
    """Ring one point. Its words go in the legend, where they cannot cover the curve."""
    axes.plot([x], [y], "o", markersize=10, markerfacecolor="none", markeredgecolor=INK, label=label)


def _finish(axes: Axes, across: str, up: str) -> None:
    axes.set(xlabel=across, ylabel=up)
    axes.grid(axis="y")
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, borderaxespad=0.2, fontsize=9)


@contextmanager
def _chart(
    path: FilePath | None, title: str, texts: Iterable[str] = (), height: float = 4.4
) -> Iterator[tuple[Figure, Axes]]:
    with _drawing(path, [printable(title), *texts]) as picture:
        picture.set_size_inches(7.5, height)
        picture.set_layout_engine("constrained", w_pad=0.2, h_pad=0.1)
        picture.suptitle(printable(title), x=0.027, ha="left", size=12, weight="bold")
        yield picture, picture.add_subplot()
