"""The tree as Graphviz source."""

from pltree.picture.cards import cards
from pltree.picture.palette import INK, LINE, Palette
from pltree.report import summary
from pltree.report.outline import outline
from pltree.tree.model import Model

# In a label Graphviz reads backslash codes and HTML entities.
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})


def to_dot(model: Model, *, max_depth: int | None = None) -> str:
    shown, palette = outline(model, max_depth), Palette(model)
    heading = _label([summary.title(model), shown.note or summary.size(model)])
    font = f'fontname="Helvetica", fontcolor="{INK}"'
    lines = [
        f"graph [label={heading}, labelloc=t, ordering=out, {font}];",
        f'node [shape=box, style="rounded,filled", fillcolor=white, color="{LINE}", fontsize=11, {font}];',
        f'edge [arrowhead=none, color="{LINE}", fontsize=10, {font}];',
    ]
    for card in cards(shown):
        node = card.node
        looks = f', fillcolor="{palette.fill(node)}"' if card.is_tip else ""
        looks += ', style="rounded,filled,dashed"' if card.is_cut else ""
        lines.append(f"{node.id} [label={_label([card.title, card.outcome, card.size])}{looks}];")
        if card.branch:
            lines.append(f"{model.parent[node.id]} -> {node.id} [label={_label(card.branch)}];")
    return "digraph tree {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def _label(lines: list[str]) -> str:
    return '"' + "\\n".join(line.translate(_ESCAPES) for line in lines) + '"'
