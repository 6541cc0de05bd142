"""The tree as nested lines that fold, for a notebook and for a page whose diagram cannot hold it all."""

from pltree.picture.markup import Html, note, tag
from pltree.picture.palette import Palette
from pltree.report import summary
from pltree.report.formats import width
from pltree.report.outline import Outline, outline
from pltree.report.readings import columns, readings
from pltree.report.text import OVERVIEW_TIPS
from pltree.report.wording import ROOM, Wording

WIDEST_CELL = 32


def folding_tree(shown: Outline) -> Html:
    """Nested <details>, open as far down as can be read at a glance."""
    model, nodes = shown.model, [step.node for step in shown.steps]
    wording, palette = Wording(model, room=ROOM), Palette(model, [node for node in nodes if not shown.children(node)])
    figures = [*columns(model, readings(model, nodes)), ("", [shown.ending(node) for node in nodes])]
    # Each line is laid out alone, so the style sheet must be told how wide the columns are.
    room = " ".join(f"{min(WIDEST_CELL, max(map(width, [name, *cells]))) + 2}ch" for name, cells in figures)
    open_depth = outline(model, most_tips=OVERVIEW_TIPS).depth
    built: dict[int, Html] = {}
    for at, (node, branch, _) in reversed(list(enumerate(shown.steps))):
        children = shown.children(node)
        line = _line(
            wording.condition(branch), [cells[at] for _, cells in figures], None if children else palette.fill(node)
        )
        if children:
            below = tag("div", *map(built.pop, children), class_="below")
            state = {"open": ""} if model.depths[node.id] < open_depth else {}
            built[node.id] = tag("details", tag("summary", *line, class_="node"), below, **state)
        else:
            built[node.id] = tag("div", *line, class_="node")

    head = tag("div", *_line("", [name for name, _ in figures], None), class_="node head")
    tree = tag("div", head, built[model.root.id], class_="tree", style=f"--columns:{room}")
    keys = [tag("span", swatch(colour), name) for colour, name in palette.legend()]
    return tag("div", tag("div", tag("span", summary.subject(model)), *keys, class_="legend"), tree, note(shown.note))


def swatch(colour: str | None) -> Html:
    return tag("i", class_="swatch", style=f"background:{colour or 'none'}")


def _line(condition: str, cells: list[str], colour: str | None) -> list[Html]:
    figures = tag("span", *(tag("span", cell) for cell in cells), class_="figures")
    return [tag("span", condition, class_="test"), swatch(colour), figures]
