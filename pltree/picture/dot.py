"""The tree as Graphviz source."""

from pltree.picture.diagram import Diagram
from pltree.picture.palette import INK, LINE
from pltree.report import summary
from pltree.report.outline import outline
from pltree.tree.model import Model

# In a label Graphviz reads backslash codes and HTML entities.
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})


def to_dot(model: Model, *, max_depth: int | None, title: str | None, details: bool) -> str:
    diagram = Diagram(outline(model, max_depth), details)
    heading = _label([summary.title(model, title), diagram.caption])
    font = f'fontname="Helvetica", fontcolor="{INK}"'
    lines = [
        f"graph [label={heading}, labelloc=t, ordering=out, {font}];",
        f'node [shape=box, style="rounded,filled", fillcolor=white, color="{LINE}", fontsize=11, {font}];',
        f'edge [arrowhead=none, color="{LINE}", fontsize=10, {font}];',
    ]
    for card in diagram.deck:
        node = card.node
        looks = f', fillcolor="{diagram.palette.fill(node)}"' if card.is_tip else ""
        looks += ', style="rounded,filled,dashed"' if card.is_cut else ""
        label = _label([card.title, card.estimate, *card.observed, *card.footer])
        lines.append(f"{node.id} [label={label}{looks}];")
        if card.branch:
            lines.append(f"{model.parent[node.id]} -> {node.id} [label={_label(card.branch)}];")
    return "digraph tree {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def _label(lines: list[str]) -> str:
    return '"' + "\\n".join(line.translate(_ESCAPES) for line in lines) + '"'
