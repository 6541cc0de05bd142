"""The tree as plain text."""

from collections.abc import Iterator

from pltree.report import summary
from pltree.report.formats import table, wrapped
from pltree.report.outline import Outline, outline
from pltree.report.readings import columns, readings
from pltree.report.wording import ROOM, Wording
from pltree.tree.model import Model

OVERVIEW_TIPS = 24
LINE = 60  # for the branches and their conditions, before the figures
# Indenting without end would make a deep tree's text grow with the square of its depth.
DEEPEST_INDENT = 24


def overview(model: Model) -> str:
    """The summary, and as many levels as can be read at a glance."""
    return _text(outline(model, most_tips=OVERVIEW_TIPS))


def to_text(model: Model, *, max_depth: int | None = None) -> str:
    return _text(outline(model, max_depth))


def _text(shown: Outline) -> str:
    model = shown.model
    heading = f"{summary.title(model)}: {summary.size(model)}"
    facts = table([(f"{name}:", fact) for name, fact in summary.facts(model)], "<<")
    parts = [f"{heading}\n{facts}", _tree(shown)]
    if shown.note:
        parts.append(f"{shown.note} to_text() and rules() have them all.")
    return "\n\n".join(parts)


def _tree(shown: Outline) -> str:
    model = shown.model
    wording, nodes = Wording(model, room=ROOM), [step.node for step in shown.steps]
    headings, figures = zip(*columns(model, readings(model, nodes)), strict=True)
    rows = [["", *headings, ""]]
    for step, indent, *cells in zip(shown.steps, _indents(shown), *figures, strict=True):
        first, *rest = wrapped(wording.condition(step.branch), max(LINE - len(indent), LINE // 2))
        onward = indent.replace("├─", "│ ").replace("└─", "  ") + ("│ " if shown.children(step.node) else "  ")
        rows.append([indent + first, *cells, shown.ending(step.node)])
        rows += [[onward + line, *[""] * (len(cells) + 1)] for line in rest]
    return table(rows, "<" + "".join("<" if heading == "prediction" else ">" for heading in headings) + "<")


def _indents(shown: Outline) -> Iterator[str]:
    """The lines that tie each node to its parent."""
    model = shown.model
    youngest = {children[-1] for step in shown.steps if (children := shown.children(step.node))}
    above = {model.root.id: ""}
    yield ""
    for node, _, _ in shown.steps[1:]:
        depth, stem = model.depths[node.id], above[model.parent[node.id]]
        fork, onward = ("└─ ", "   ") if node.id in youngest else ("├─ ", "│  ")
        above[node.id] = stem + onward if depth < DEEPEST_INDENT else stem
        yield stem + (fork if depth < DEEPEST_INDENT else f"[depth {depth}] ")
