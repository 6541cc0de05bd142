"""The tree as plain text."""

from collections.abc import Iterator

from pltree.report import summary
from pltree.report.formats import table
from pltree.report.outline import Outline, outline
from pltree.report.wording import Wording
from pltree.tree.model import Model

OVERVIEW_TIPS = 24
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
    wording = Wording(model)
    rows = [["", "rows", summary.rate_heading(model), "prediction", ""]]
    for (node, branch, _), indent in zip(shown.steps, _indents(shown), strict=True):
        outcome = summary.rate_text(model, node), summary.prediction_text(model, node)
        rows.append([indent + wording.condition(branch), f"{node.rows:,}", *outcome, shown.ending(node)])
    return table(rows, "<>><<" if model.target.classes else "<>>><")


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
