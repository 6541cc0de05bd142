"""A small tree from the top down, with a card for each node."""

from pltree.picture import gauge
from pltree.picture.cards import Card
from pltree.picture.gauge import Gauge
from pltree.picture.layout import centres
from pltree.picture.palette import LINE, MUTED, WHITE
from pltree.picture.scene import NOTE, PLAIN, SMALL, TITLE, Box, Point, Scene, Stroke
from pltree.report.outline import Outline

GAP, PADDING = 8, 6
GAUGE_WIDTH = 84
STEM, ABOVE_LABEL, BELOW_LABEL = 11, 8, 6


def draw_downward(scene: Scene, shown: Outline, deck: list[Card], scale: Gauge) -> None:
    """Below what the scene holds already, and centred if that is wider."""
    model = shown.model
    widths = {card.node.id: max(_width(scene, card), scene.span(PLAIN, *card.branch)) for card in deck}
    xs = centres({card.node.id: shown.children(card.node) for card in deck}, widths, GAP)
    width = max(x + widths[node] / 2 for node, x in xs.items())
    xs = {node: x + max(0, scene.width - width) / 2 for node, x in xs.items()}

    top, bottoms = scene.height, {}
    for depth in range(shown.depth + 1):
        level = [card for card in deck if model.depths[card.node.id] == depth]
        across = top + STEM
        if depth:
            top = across + ABOVE_LABEL + PLAIN.leading * max(len(card.branch) for card in level) + BELOW_LABEL
        for card in level:
            node = card.node
            bottoms[node.id] = _draw_card(scene, card, scale, xs[node.id], top)
            if depth:
                parent = model.parent[node.id]
                start, end = (xs[parent], bottoms[parent]), (xs[node.id], top)
                _draw_branch(scene, card, start, across, end, node.weight / model.root.weight)
        top = max(bottoms[card.node.id] for card in level)
    scene.width, scene.height = max(scene.width, width), top


def _width(scene: Scene, card: Card) -> float:
    small = scene.span(NOTE, card.estimate, *card.observed, *card.footer)
    return max(GAUGE_WIDTH, scene.span(TITLE, card.title), small) + 2 * PADDING


def _draw_card(scene: Scene, card: Card, scale: Gauge, x: float, top: float) -> float:
    """Returns where it ends."""
    width, lines = _width(scene, card), 1 + len(card.observed) + len(card.footer)
    height = TITLE.leading + lines * NOTE.leading + gauge.HEIGHT + 2 * PADDING + 4
    fill = scale.palette.fill(card.node) if card.is_tip else WHITE
    edge = MUTED if card.is_cut or card.node.origin else LINE
    scene.shapes.append(Box(x - width / 2, top, width, height, fill, edge, 5, card.is_cut, card.node.id))
    small = NOTE if card.is_tip else SMALL  # grey would be faint on a colour
    y = scene.write(TITLE, x, top + PADDING - 1, card.title, align="center")
    y = scene.write(small, x, y, card.estimate, align="center") + 3
    scale.draw(scene, card.reading, x - GAUGE_WIDTH / 2, y, GAUGE_WIDTH)
    scene.write(small, x, y + gauge.HEIGHT + 3, *card.observed, *card.footer, align="center")
    return top + height


def _draw_branch(scene: Scene, card: Card, start: Point, across: float, end: Point, share: float) -> None:
    """Down from the parent, across, and down to the child, with a break for the label. More rows make it thicker."""
    (x0, y0), (x1, y1) = start, end
    label_top, thickness = y1 - BELOW_LABEL - PLAIN.leading * len(card.branch), 0.9 + 3.5 * share
    scene.shapes.append(Stroke([(x0, y0), (x0, across), (x1, across), (x1, label_top - 1)], width=thickness))
    scene.shapes.append(Stroke([(x1, y1 - BELOW_LABEL + 1), (x1, y1)], width=thickness))
    scene.write(PLAIN, x1, label_top, *card.branch, align="center")
