"""A larger tree from left to right. Each node has a line of its own, which ends in a table of its figures.

Children start below their parent and only a little to its right, so a deep tree is hardly wider than its longest label.
"""

from collections.abc import Iterator
from typing import NamedTuple

from pltree.picture import gauge
from pltree.picture.cards import LONGEST_EVENT, Card
from pltree.picture.gauge import Gauge
from pltree.picture.palette import LINE, MUTED, WHITE
from pltree.picture.scene import NOTE, PLAIN, SMALL, STRONG, Align, Box, Lettering, Scene, Stroke
from pltree.report import summary
from pltree.report.formats import shorten
from pltree.report.outline import Outline, origin_text
from pltree.report.rates import rate_name
from pltree.report.readings import count_heading, has_plain_counts, range_heading, rate_heading

PAGE_WIDTH = 560  # A4 or Letter, less narrow margins
GAP, PADDING, BETWEEN_LINES = 9, 4, 1
GAUGE_WIDTH, SPREAD_WIDTH = 70, 100
FORK = 6  # from a node's left edge to the line down to its children
INDENTS = (24, 20, 17, 14)  # for each level: the widest that fits the page


class Column(NamedTuple):
    heading: str
    cells: list[str]
    lettering: Lettering = NOTE  # of the tips
    align: Align = "right"


def draw_rightward(scene: Scene, shown: Outline, deck: list[Card], scale: Gauge) -> None:
    model = shown.model
    columns = [column for column in _columns(deck, scale) if any(column.cells)]
    spans = [max(scene.span(SMALL, heading), scene.span(lettering, *cells)) for heading, cells, lettering, _ in columns]
    gauge_width = SPREAD_WIDTH if rate_name(model) == "mean" else GAUGE_WIDTH
    figures_width = sum(spans) + GAP * len(spans) + gauge_width + PADDING
    widths = {card.node.id: scene.span(PLAIN, *card.condition) + 2 * PADDING for card in deck}
    for indent in INDENTS:
        lefts = {node: indent * model.depths[node] for node in widths}
        tree_width = max(lefts[node] + width for node, width in widths.items()) + GAP
        if tree_width + figures_width <= PAGE_WIDTH:
            break
    right = tree_width + figures_width
    starts = [tree_width + sum(spans[:at]) + GAP * at for at in range(len(spans))]
    xs = [start + span * (column.align == "right") for start, span, column in zip(starts, spans, columns, strict=True)]
    for x, column in zip(xs, columns, strict=True):
        scene.write(SMALL, x, scene.height, column.heading, align=column.align)

    tops, heights = {}, {card.node.id: PLAIN.leading * len(card.condition) + 0.5 for card in deck}
    top = scene.height + SMALL.leading + 3
    for node in heights:
        tops[node], top = top, top + heights[node] + BETWEEN_LINES
    middles = {node: tops[node] + heights[node] / 2 for node in tops}
    for card in deck[1:]:
        node, parent = card.node.id, model.parent[card.node.id]
        points = [
            (lefts[parent] + FORK, middles[parent]),
            (lefts[parent] + FORK, middles[node]),
            (lefts[node], middles[node]),
        ]
        scene.shapes.append(Stroke(points, width=0.9 + 2.5 * card.node.weight / model.root.weight))
    for at, card in enumerate(deck):
        node = card.node.id
        width, fill = (right - lefts[node], scale.palette.fill(card.node)) if card.is_tip else (widths[node], WHITE)
        edge = MUTED if card.is_cut or card.node.origin else None if card.is_tip else LINE
        scene.shapes.append(Box(lefts[node], tops[node], width, heights[node], fill, edge, 3, card.is_cut, node))
        scene.write(PLAIN, lefts[node] + PADDING, tops[node] + 0.5, *card.condition)
        for x, column in zip(xs, columns, strict=True):
            lettering = column.lettering if card.is_tip else SMALL
            scene.write(lettering, x, middles[node] - lettering.leading / 2 + 0.2, column.cells[at], align=column.align)
        scale.draw(scene, card.reading, right - PADDING - gauge_width, middles[node] - gauge.HEIGHT / 2, gauge_width)
    scene.width, scene.height = max(scene.width, right), top


def _columns(deck: list[Card], scale: Gauge) -> Iterator[Column]:
    model, found = scale.palette.model, [card.reading for card in deck]
    yield Column("", [", ".join(filter(None, [card.place, origin_text(card.node)])) for card in deck], align="left")
    if scale.palette.at is None:
        classes = [shorten(summary.prediction_text(model, card.node), 2 * LONGEST_EVENT) for card in deck]
        yield Column("predicts", classes, STRONG, "left")
    yield Column("estimate", [each.estimate_text for each in found], STRONG)
    yield Column("predicts", [card.prediction for card in deck], align="left")
    if not has_plain_counts(model):
        yield Column("rows", [f"{each.rows:,}" for each in found])
    if rate_name(model) == "rate":
        yield Column("observed" if has_plain_counts(model) else count_heading(model), [each.count for each in found])
    yield Column(rate_heading(model).removesuffix(" mean"), [each.rate_text for each in found])
    yield Column("95% interval", [each.interval for each in found])
    if model.target.quantiles:
        yield Column(range_heading(model), [each.range for each in found])
    yield Column("", [" · ".join(card.details).replace(", ·", ",") for card in deck], align="left")
