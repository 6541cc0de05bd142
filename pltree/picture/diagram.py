"""The tree laid out: a card for each node, from the top down or from left to right, or as Graphviz source."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from pltree.errors import require_choice
from pltree.formats import amount, count, figure, printable, shorten, wrapped
from pltree.picture.palette import GAUGE_HEIGHT, GAUGE_WIDTH, Gauge, Palette
from pltree.picture.scene import INK, LINE, MUTED, NOTE, SMALL, WHITE, Box, Lettering, Measure, Scene, Stroke
from pltree.report import summary
from pltree.report.rates import rate_name
from pltree.report.summary import Outline, Reading, outline
from pltree.tree.model import Model, Node
from pltree.tree.wording import Wording

LONGEST_NAME, LONGEST_EVENT = 48, 16
BRANCH_LINE, CONDITION_LINE, NOTE_LINE = 22, 42, 110
MOST_COUNTS = 8
MOST_CARDS = 10  # tips, beyond which a tree is not even tried downward
IMPURITIES = {"twoing": "gini", "gain_ratio": "entropy", "squared_error": "variance"}
IMPURITIES |= dict.fromkeys(["poisson", "tweedie", "gamma"], "impurity")
PAGE_WIDTH = 560  # A4 or Letter, less narrow margins
HEADING, CAPTION, TITLE = Lettering(13, weight="bold"), Lettering(9, MUTED), Lettering(10, weight="bold")
PLAIN, STRONG = Lettering(8.5), Lettering(8.5, weight="bold")
GAP, PADDING, SWATCH = 8, 5, 9
STEM, ABOVE_LABEL, BELOW_LABEL = 11, 8, 6  # of a branch that goes down
INDENT, FORK = 16, 6  # going right: for each level, and from a node's left edge to the line down to its children

Contour = list[tuple[float, float]]  # a subtree's left and right edge at each level, measured from its root's centre


@dataclass(frozen=True)
class Card:
    """What a diagram says at a node, whichever program draws it."""

    reading: Reading
    branch: list[str]  # lines on the edge from the parent
    condition: list[str]  # the same with the feature's name, for a diagram that does not have it just above
    title: str  # the feature that is asked about, or else the answer
    lines: list[str]
    is_tip: bool
    fill: str

    @property
    def node(self) -> Node:
        return self.reading.node

    @property
    def is_cut(self) -> bool:
        """Whether the tree goes on below, but the picture does not."""
        return self.is_tip and self.node.split is not None

    @property
    def edge(self) -> str | None:
        """A darker one sets apart a node that is cut, or that a person made."""
        return MUTED if self.is_cut or self.node.origin else None


def _words(reading: Reading, is_tip: bool, details: bool) -> list[str]:
    """A card's title and figures, each said once."""
    model, node = reading.model, reading.node
    answer, event = shorten(summary.prediction_text(model, node), LONGEST_NAME), summary.event_name(model)
    question = [] if is_tip or not node.split else [shorten(printable(node.split.feature), LONGEST_NAME)]
    is_textbook, is_rate = summary.is_textbook(model), rate_name(model) == "rate"
    interval = [f"interval {reading.interval}"] * (details or not is_textbook)
    if model.target.experiment:
        words = [*question, reading.estimate_text, *(f"{name} {text}" for name, text in reading.arms.items())]
        observed = [f"observed {reading.rate_text}"]
    elif model.target.classes and is_textbook:
        words, observed = question or [answer], _class_counts(model, node)
        interval = [f"{reading.interval} {shorten(event or answer, LONGEST_EVENT)}"] * details
    else:
        if model.target.classes and event is None:
            words = [f"{reading.estimate_text} {shorten(answer, LONGEST_EVENT)}"]
            words = question + words if question else [answer, f"estimate {reading.estimate_text}"]
        else:
            fits = event is not None and len(event) <= LONGEST_EVENT  # the caption names it anyway
            words = [*question, f"{reading.estimate_text} {event}" if fits else reading.estimate_text]
        observed = [f"observed {reading.count if is_rate else reading.rate_text}"] * (is_rate or reading.is_shrunk)
    if reading.rate is None:
        return words if model.target.experiment else [*words, "no rows observed"]
    words += observed + interval + [count(reading.rows, "row")] * (not summary.has_plain_counts(model))
    if model.target.quantiles:
        words += [f"{summary.range_heading(model)}:", reading.range]
    if details:
        words += _working(model, node, counts=not is_textbook)
    return words


def _class_counts(model: Model, node: Node) -> list[str]:
    pairs = zip(model.target.classes, node.counted, strict=False)
    present = [(label, share) for label, share in pairs if share or len(model.target.classes) <= 3]
    counts = [
        f"{shorten(summary.class_text(model, label), LONGEST_EVENT)}: {amount(share * node.weight)}"
        for label, share in present[:MOST_COUNTS]
    ]
    counts += [f"… {len(present) - MOST_COUNTS} more"] * (len(present) > MOST_COUNTS)
    return wrapped(", ".join(counts), BRANCH_LINE + 4) if counts else []


def _working(model: Model, node: Node, counts: bool) -> list[str]:
    """Of two classes, "3 of 40" has already given the `counts`."""

    def number(value: float) -> str:
        return figure(value) if not model.target.classes else f"{value:.2g}" if 0 < value < 0.01 else f"{value:z.3f}"

    criterion = model.training.criterion
    gain_name = "gain ratio" if criterion == "gain_ratio" else "gain"
    gain = [] if node.split is None or node.gain is None else [f"{gain_name} {number(node.gain)}"]
    classes = _class_counts(model, node) if counts and len(model.target.classes) > 2 else []
    return [*classes, f"{IMPURITIES.get(criterion, criterion)} {number(node.impurity)}", *gain]


@dataclass(frozen=True)
class Diagram:
    shown: Outline
    details: bool = False

    @cached_property
    def wording(self) -> Wording:
        return Wording(self.shown.model, room=2 * BRANCH_LINE, longest=LONGEST_NAME, marked=True)

    @cached_property
    def deck(self) -> list[Card]:
        """Depth first."""
        shown, model, deck = self.shown, self.shown.model, []
        by_rate = self.palette.at is not None and bool(model.target.classes)
        is_mixed = len({model.prediction(leaf) for leaf in model.leaves}) > 1
        says_class = by_rate and (is_mixed or model.target.decision is not None)
        for (node, test, _), reading in zip(shown.steps, shown.readings, strict=True):
            is_tip = not shown.children(node)
            title, *lines = _words(reading, is_tip, self.details)
            place = shown.place(node)
            if is_tip and says_class:
                place += f" · predicts {shorten(summary.prediction_text(model, node), LONGEST_NAME)}"
            branch = wrapped(self.wording.branch(test, named=False), BRANCH_LINE) if test else []
            condition = wrapped(self.wording.branch(test), CONDITION_LINE)
            fill = self.palette.fill(node) if is_tip else WHITE
            deck.append(Card(reading, branch, condition, title, [*lines, place], is_tip, fill))
        return deck

    @cached_property
    def marks(self) -> list[str]:
        """Lines under the legend: what the marks on the branches mean, the decision, and the notes on an effect."""
        model = self.shown.model
        decision, notes = summary.decision_text(model), model.training.notes if model.target.experiment else ()
        stated = wrapped(f"Predicts {decision}", NOTE_LINE) if decision else []
        stated += [line for note in notes for line in wrapped(printable(note), NOTE_LINE)]
        return [*self.wording.legend(step.branch for step in self.shown.steps), *stated]

    @cached_property
    def palette(self) -> Palette:
        return Palette(self.shown.model, self.shown.tips)

    @cached_property
    def gauge(self) -> Gauge:
        return Gauge(self.palette, self.shown.readings)

    @property
    def caption(self) -> str:
        model = self.shown.model
        weighted = f", weighted by {printable(model.training.weight)}" if model.training.weight is not None else ""
        has_counts = model.target.classes and summary.is_textbook(model)
        subject = "rows of each class" if has_counts else summary.subject(model)
        kept_back = ", observed on rows kept back" if model.target.experiment and model.root.split else ""
        return f"The {subject}{weighted}{kept_back}. {self.shown.note or summary.size(model) + '.'}"

    def scene(self, measure: Measure, title: str | None, direction: str, room: tuple[float, float]) -> Scene:
        """`direction="auto"` is downward if that fits in `room`, a width and a height."""
        require_choice("direction", direction, ["auto", "down", "right"])
        if direction == "down" or (direction == "auto" and len(self.shown.tips) <= MOST_CARDS):
            scene = _draw_downward(self._headed(measure, title), self)
            if direction == "down" or (scene.width <= room[0] and scene.height <= room[1]):
                return scene
        return _draw_rightward(self._headed(measure, title), self)

    def _headed(self, measure: Measure, title: str | None) -> Scene:
        scene = Scene(measure)
        scene.width = max(scene.span(HEADING, title or ""), scene.span(CAPTION, self.caption))
        top = scene.write(HEADING, 0, 0, title) + 2 if title else 0
        top = scene.write(CAPTION, 0, top, self.caption) + 5
        colours = [(partial(_swatch, colour), shorten(name, LONGEST_NAME)) for colour, name in self.palette.legend()]
        top = scene.key(PLAIN, 0, top, PAGE_WIDTH, colours) + 4
        if self.palette.at is not None:
            top = scene.key(SMALL, 0, top, PAGE_WIDTH, self.gauge.key()) + 3
        scene.width = max(scene.width, scene.span(NOTE, *self.marks))
        scene.height = scene.write(NOTE, 0, top, *self.marks) + GAP
        return scene


def _swatch(colour: str, x: float, y: float) -> Box:
    return Box(x, y - SWATCH / 2, SWATCH, SWATCH, colour, LINE)


def to_dot(model: Model, *, max_depth: int | None, title: str | None, details: bool) -> str:
    diagram = Diagram(outline(model, max_depth), details)
    heading = _label([summary.title(model, title), diagram.caption, *diagram.marks])
    font = f'fontname="Helvetica", fontcolor="{INK}"'
    lines = [
        f"graph [label={heading}, labelloc=t, ordering=out, {font}];",
        f'node [shape=box, style="rounded,filled", fillcolor=white, color="{LINE}", fontsize=11, {font}];',
        f'edge [arrowhead=none, color="{LINE}", fontsize=10, {font}];',
    ]
    for card in diagram.deck:
        node = card.node
        looks = f', fillcolor="{card.fill}"' if card.is_tip else ""
        looks += ', style="rounded,filled,dashed"' if card.is_cut else ""
        lines.append(f"{node.id} [label={_label([card.title, *card.lines])}{looks}];")
        if card.branch:
            lines.append(f"{model.parent[node.id]} -> {node.id} [label={_label(card.branch)}];")
    return "digraph tree {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def _label(lines: list[str]) -> str:
    """Graphviz reads backslash codes and HTML entities in it."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    return '"' + "\\n".join(line.translate(escapes) for line in lines) + '"'


def _draw_downward(scene: Scene, diagram: Diagram) -> Scene:
    """Below what the scene holds already, and centred if that is wider."""
    shown, model, deck = diagram.shown, diagram.shown.model, diagram.deck
    widths = {card.node.id: max(_width(scene, card), scene.span(PLAIN, *card.branch)) for card in deck}
    xs = _centres({card.node.id: shown.children(card.node) for card in deck}, widths, GAP)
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
            bottoms[node.id] = _draw_card(scene, card, diagram.gauge, xs[node.id], top)
            if depth:  # down from the parent, across, and down to the child, with a break for the label
                parent, x = model.parent[node.id], xs[node.id]
                label = top - BELOW_LABEL - PLAIN.leading * len(card.branch)
                thickness = 0.9 + 3.5 * node.weight / model.root.weight
                way = [(xs[parent], bottoms[parent]), (xs[parent], across), (x, across), (x, label - 1)]
                scene.shapes.append(Stroke(way, width=thickness))
                scene.shapes.append(Stroke([(x, top - BELOW_LABEL + 1), (x, top)], width=thickness))
                scene.write(PLAIN, x, label, *card.branch, align="center")
        top = max(bottoms[card.node.id] for card in level)
    scene.width, scene.height = max(scene.width, width), top
    return scene


def _width(scene: Scene, card: Card) -> float:
    return max(GAUGE_WIDTH, scene.span(TITLE, card.title), scene.span(NOTE, *card.lines)) + 2 * PADDING


def _draw_card(scene: Scene, card: Card, gauge: Gauge, x: float, top: float) -> float:
    """Returns where it ends."""
    width, height = _width(scene, card), TITLE.leading + len(card.lines) * NOTE.leading + GAUGE_HEIGHT + 2 * PADDING + 4
    edge = card.edge or LINE
    scene.shapes.append(Box(x - width / 2, top, width, height, card.fill, edge, 5, card.is_cut, card.node.id))
    small = NOTE if card.is_tip else SMALL  # grey would be faint on a colour
    y = scene.write(TITLE, x, top + PADDING - 1, card.title, align="center") + 2
    scene.shapes += gauge.shapes(card.reading, x - GAUGE_WIDTH / 2, y)
    scene.write(small, x, y + GAUGE_HEIGHT + 3, *card.lines, align="center")
    return top + height


def _centres(children: Mapping[int, Sequence[int]], widths: Mapping[int, float], gap: float) -> dict[int, float]:
    """Each node's centre, with the left edge at 0. `children` lists every node, parents first.

    As Reingold and Tilford have it, each subtree slides left until it comes within `gap` of its elder siblings at
    some level, and a parent sits midway over its children.
    """
    contours: dict[int, Contour] = {}
    offsets: dict[int, float] = {}
    for node in reversed(list(children)):
        below: Contour = []
        shifts = []
        for child in children[node]:
            contour = contours.pop(child)
            shift = max((right + gap - left for (_, right), (left, _) in zip(below, contour, strict=False)), default=0)
            moved = [(left + shift, right + shift) for left, right in contour]
            shared = [(left, right) for (left, _), (_, right) in zip(below, moved, strict=False)]
            below = shared + below[len(shared) :] + moved[len(shared) :]
            shifts.append(shift)
        middle = shifts[-1] / 2 if shifts else 0
        offsets.update((child, shift - middle) for child, shift in zip(children[node], shifts, strict=True))
        half = widths[node] / 2
        contours[node] = [(-half, half), *((left - middle, right - middle) for left, right in below)]

    ((root, contour),) = contours.items()
    placed = {root: -min(left for left, _ in contour)}
    for node in children:
        placed.update((child, placed[node] + offsets[child]) for child in children[node])
    return placed


def _draw_rightward(scene: Scene, diagram: Diagram) -> Scene:
    """A line for each node, which ends in its figures. So a deep tree is hardly wider than its longest label."""
    shown, model, deck = diagram.shown, diagram.shown.model, diagram.deck
    columns = {" ": [shown.place(card.node) for card in deck]}
    columns |= summary.columns(model, shown.readings, diagram.details)
    if diagram.details:
        columns[""] = [" · ".join(_working(model, card.node, counts=True)).replace(", ·", ",") for card in deck]
    answer = "predicts" if diagram.palette.at is None else "estimate" if "estimate" in columns else rate_name(model)

    lefts = {card.node.id: INDENT * model.depths[card.node.id] for card in deck}
    widths = {card.node.id: scene.span(PLAIN, *card.condition) + 2 * PADDING for card in deck}
    heights = {card.node.id: PLAIN.leading * len(card.condition) + 0.5 for card in deck}
    x, top, middles = max(lefts[node] + widths[node] for node in lefts) + GAP, scene.height + SMALL.leading + 3, {}
    for node, height in heights.items():
        middles[node], top = top + height / 2, top + height + 1
    for heading, cells in columns.items():
        cells = [shorten(cell, 2 * LONGEST_EVENT) for cell in cells] if heading == "predicts" else cells
        of_tips, is_words = STRONG if heading == answer else NOTE, heading.strip() in ("", "predicts")
        span = max(scene.span(SMALL, heading), scene.span(of_tips, *cells))
        write = partial(scene.write, align="left" if is_words else "right")
        at = x if is_words else x + span
        write(SMALL, at, scene.height, heading.strip())
        for card, cell in zip(deck, cells, strict=True):
            lettering = of_tips if card.is_tip else SMALL
            write(lettering, at, middles[card.node.id] - lettering.leading / 2 + 0.2, cell)
        x += span + GAP

    right = x + GAUGE_WIDTH + PADDING
    for card in deck[1:]:
        node, parent = card.node.id, model.parent[card.node.id]
        fork = lefts[parent] + FORK
        points = [(fork, middles[parent]), (fork, middles[node]), (lefts[node], middles[node])]
        scene.shapes.append(Stroke(points, width=0.9 + 2.5 * card.node.weight / model.root.weight))
    for card in deck:
        node, left, y = card.node.id, lefts[card.node.id], middles[card.node.id] - heights[card.node.id] / 2
        width, edge = (right - left, card.edge) if card.is_tip else (widths[node], card.edge or LINE)
        scene.shapes.append(Box(left, y, width, heights[node], card.fill, edge, 3, card.is_cut, node))
        scene.write(PLAIN, left + PADDING, y + 0.5, *card.condition)
        scene.shapes += diagram.gauge.shapes(card.reading, x, middles[node] - GAUGE_HEIGHT / 2)
    scene.width, scene.height = max(scene.width, right), top
    return scene
