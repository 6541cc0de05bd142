"""The tree as a scene: a heading, a key, and the layout that suits its size."""

from dataclasses import dataclass
from functools import cached_property

from pltree.errors import require_choice
from pltree.picture.cards import LONGEST_NAME, Card, cards
from pltree.picture.downward import draw_downward
from pltree.picture.gauge import Gauge
from pltree.picture.palette import LINE, Palette
from pltree.picture.rightward import PAGE_WIDTH, draw_rightward
from pltree.picture.scene import CAPTION, HEADING, PLAIN, SMALL, Box, Measure, Scene
from pltree.report import summary
from pltree.report.formats import printable, shorten
from pltree.report.outline import Outline

SWATCH, GAP = 9, 10
MOST_CARDS = 10  # tips, beyond which cards are not even tried


@dataclass(frozen=True)
class Diagram:
    shown: Outline
    details: bool = False

    @cached_property
    def deck(self) -> list[Card]:
        return cards(self.shown, self.details)

    @cached_property
    def palette(self) -> Palette:
        return Palette(self.shown.model, [card.node for card in self.deck if card.is_tip])

    @property
    def caption(self) -> str:
        model = self.shown.model
        weighted = f", weighted by {printable(model.training.weight)}" if model.training.weight is not None else ""
        return f"The {summary.subject(model)}{weighted}. {self.shown.note or summary.size(model) + '.'}"

    def scene(self, measure: Measure, title: str | None, direction: str, room: tuple[float, float]) -> Scene:
        """`direction="auto"` is downward if that fits in `room`, a width and a height."""
        require_choice("direction", direction, ["auto", "down", "right"])
        gauge = Gauge(self.palette, [card.reading for card in self.deck])
        if direction == "down" or (direction == "auto" and len(self.palette.tips) <= MOST_CARDS):
            scene = self._headed(measure, title, gauge)
            draw_downward(scene, self.shown, self.deck, gauge)
            if direction == "down" or (scene.width <= room[0] and scene.height <= room[1]):
                return scene
        scene = self._headed(measure, title, gauge)
        draw_rightward(scene, self.shown, self.deck, gauge)
        return scene

    def _headed(self, measure: Measure, title: str | None, gauge: Gauge) -> Scene:
        scene, top = Scene(measure), 0.0
        if title:
            top = scene.write(HEADING, 0, top, title) + 2
        top = scene.write(CAPTION, 0, top, self.caption) + 5
        x, width = 0.0, max(scene.span(HEADING, title or ""), scene.span(CAPTION, self.caption))
        for colour, meaning in self.palette.legend():
            name = shorten(meaning, LONGEST_NAME)
            span = SWATCH + 4 + scene.span(PLAIN, name)
            if x and x + span > PAGE_WIDTH:
                x, top = 0, top + PLAIN.leading + 2
            scene.shapes.append(Box(x, top + 1, SWATCH, SWATCH, colour, LINE))
            scene.write(PLAIN, x + SWATCH + 4, top, name)
            x, width = x + span + GAP, max(width, x + span)
        top += PLAIN.leading + 4
        scene.width, scene.height = max(width, gauge.draw_key(scene, top)), top + SMALL.leading + GAP
        return scene
