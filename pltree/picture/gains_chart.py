"""What acting on the leaves from the highest estimate down would reach, as a scene."""

from typing import NamedTuple

import polars as pl

from pltree.formats import percent, printable, shorten
from pltree.picture.diagram import LONGEST_EVENT
from pltree.picture.palette import Palette
from pltree.picture.scene import BLUE, LINE, MUTED, NOTE, ORANGE, SMALL, TRACK, Measure, Scene, Stroke
from pltree.report import summary, uplift
from pltree.report.rates import in_training
from pltree.report.tally import Tally, accumulated, gains_on
from pltree.tree.classes import class_names, followed_class
from pltree.tree.model import Model

LEFT, TOP, WIDTH, HEIGHT = 28, 18, 190, 118
MOST_DOTS, MOST_POINTS = 16, 400
QUARTERS = (0, 0.25, 0.5, 0.75, 1)


class Curve(NamedTuple):
    name: str
    colour: str
    gains: pl.DataFrame
    width: float = 1.5


class Axis(NamedTuple):
    column: str  # of the curves' gains
    low: float
    high: float
    ticks: list[str]  # one for each of the `QUARTERS`


def gains_chart(model: Model, test: Tally | None, measure: Measure) -> tuple[Scene, str]:
    """The chart and a sentence on how to read it."""
    curves = _curves(model, test)
    # A share of the total means nothing where values may be negative.
    is_share = all((curve.gains["rate"] >= 0).all() for curve in curves)
    up = "reached" if is_share else "running_rate"
    values = [value for curve in curves for value in curve.gains[up].drop_nulls()]
    low, high = (0, 1) if is_share else (min(values), max(values))
    ticks = [f"{at:.0%}" if is_share else summary.value_of(model, low + at * (high - low)) for at in QUARTERS]
    heading = f"share of {_reached(model)} reached" if is_share else f"mean {_short(model)} of the rows taken"
    chance = ("no model", 1.0) if is_share else None
    scene = _drawn(Scene(measure), model, f"Gains: {heading}", curves, Axis(up, low, high, ticks), chance)
    if model.target.classes and followed_class(model) is None:
        where = "In training" if test is None else "On the test rows"
        return scene, f"{where}, with the leaves ranked for each class in turn."
    return scene, _reading(model, curves[-1]) if is_share else ""


def uplift_chart(model: Model, test: Tally | None, measure: Measure) -> tuple[Scene, str]:
    """Likewise for an effect tree: how far treating the best leaves would move the mean of all rows."""
    curves = [Curve("rows kept back" if model.root.split else "training", BLUE, uplift.trained(model), width=2.8)]
    curves += [] if test is None else [Curve("test", ORANGE, uplift.tested(test))]
    values = [0.0, *(value for curve in curves for value in curve.gains["uplift"].drop_nulls())]
    low, high = min(values), max(values)
    axis = Axis("uplift", low, high, [summary.value_of(model, low + at * (high - low)) for at in QUARTERS])
    last = curves[-1].gains.drop_nulls("uplift")
    whole = last["uplift"][-1] if last.height else 0.0
    heading = f"Uplift: change in {_short(model)} over all rows"
    scene = _drawn(Scene(measure), model, heading, curves, axis, ("at random", whole))
    best = last.filter(pl.col("cumulative_share") < 1).sort(pl.col("uplift") - pl.col("cumulative_share") * whole)
    if best.is_empty():
        return scene, ""
    share, reached = best.select("cumulative_share", "uplift").row(-1)
    return scene, (
        f"On the {'rows kept back' if test is None else 'test rows'}, treating the top {percent(share)} gives "
        f"{summary.value_of(model, reached)}, and treating all gives {summary.value_of(model, whole)}."
    )


def _drawn(
    scene: Scene, model: Model, heading: str, curves: list[Curve], axis: Axis, chance: tuple[str, float] | None
) -> Scene:
    """`chance` names a straight line from zero, where the curves then start too, and says how high it ends."""
    left = max(LEFT, scene.span(SMALL, *axis.ticks) + 5)

    def place(across: float, value: float) -> tuple[float, float]:
        return left + across * WIDTH, TOP + HEIGHT * (1 - (value - axis.low) / (axis.high - axis.low or 1))

    scene.write(SMALL, 0, 0, heading)
    for at, tick in zip(QUARTERS, axis.ticks, strict=True):
        y = TOP + HEIGHT * (1 - at)
        scene.shapes.append(Stroke([(left, y), (left + WIDTH, y)], TRACK if at else LINE, 0.7))
        scene.write(SMALL, left - 4, y - SMALL.leading / 2, tick, align="right")
        scene.write(SMALL, left + at * WIDTH, TOP + HEIGHT + 3, f"{at:.0%}", align="center")
    label = f"{_taken(model)} {'treated' if model.target.experiment else 'taken'}, highest estimate first"
    bottom = scene.write(SMALL, left + WIDTH / 2, TOP + HEIGHT + 3 + SMALL.leading, label, align="center")
    key = [(curve.name, Stroke([], curve.colour, curve.width)) for curve in curves]
    if chance:
        key.append((chance[0], Stroke([place(0, 0), place(1, chance[1])], MUTED, 0.7, dashed=True)))
        scene.shapes.append(key[-1][1])
    for curve in curves:
        steps = curve.gains.select("cumulative_share", axis.column).drop_nulls()
        kept = steps.filter((pl.col("cumulative_share") * MOST_POINTS).floor().is_last_distinct())
        points = [place(*point) for point in kept.iter_rows()]
        scene.shapes.append(Stroke([place(0, 0)] * bool(chance) + points, curve.colour, curve.width))
        for point in points if steps.height <= MOST_DOTS else []:
            scene.dot(*point, curve.width / 2 + 1.1, curve.colour)
    scene.width, scene.height = left + WIDTH + 14, _draw_key(scene, key, left, bottom + 3)
    return scene


def _curves(model: Model, test: Tally | None) -> list[Curve]:
    """Training beside test or, with many classes, a curve for each."""

    def trained(at: int) -> pl.DataFrame:
        leaves = in_training(model, [(leaf, at) for leaf in model.leaves])
        return accumulated(leaves.with_columns(leaf=pl.Series([leaf.id for leaf in model.leaves])))

    if (at := followed_class(model) if model.target.classes else 0) is not None:
        tested = [] if test is None else [Curve("test", ORANGE, gains_on(test, None, at))]
        return [Curve("training", BLUE, trained(at), width=2.8), *tested]  # wider, to show where they coincide
    names = class_names(model)
    return [
        Curve(printable(shorten(names[at], 24)), colour, trained(at) if test is None else gains_on(test, names[at], at))
        for at, colour in Palette(model, ()).colours.items()
    ]


def _draw_key(scene: Scene, key: list[tuple[str, Stroke]], left: float, top: float) -> float:
    x = left
    for name, stroke in key:
        span = 16 + scene.span(NOTE, name)
        if x > left and x + span > left + WIDTH:
            x, top = left, top + NOTE.leading
        scene.shapes.append(Stroke([(x, top + 5.5), (x + 12, top + 5.5)], stroke.colour, stroke.width, stroke.dashed))
        scene.write(NOTE, x + 16, top, name)
        x += span + 10
    return top + NOTE.leading


def _reading(model: Model, curve: Curve) -> str:
    """The point where the curve is furthest above chance."""
    lead = pl.col("reached") - pl.col("cumulative_share")
    best = curve.gains.filter(lead > 1e-9).sort(lead, descending=True)
    if best.is_empty():
        return ""
    where = "In training" if curve.name == "training" else "On the test rows"
    share, reached = best.select("cumulative_share", "reached").row(0)
    return f"{where}, the top {percent(share)} of {_taken(model)} hold {percent(reached)} of {_reached(model)}."


def _short(model: Model) -> str:
    return shorten(summary.target_name(model), 2 * LONGEST_EVENT)


def _reached(model: Model) -> str:
    if not model.target.classes:
        return f"total {_short(model)}"
    return "each class" if (event := summary.event_name(model)) is None else f"“{shorten(event, 2 * LONGEST_EVENT)}”"


def _taken(model: Model) -> str:
    training = model.training
    return "exposure" if training.exposure is not None else "rows" if training.weight is None else "weighted rows"
