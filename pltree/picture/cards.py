"""What a diagram says at each node, whichever program draws it."""

import re
import textwrap
from dataclasses import dataclass

from pltree.report import summary
from pltree.report.formats import count, printable, shorten
from pltree.report.outline import Outline
from pltree.report.wording import Wording
from pltree.tree.model import Model, Node

LONGEST_NAME = 48
LINE_LENGTH = 22


@dataclass(frozen=True)
class Card:
    node: Node
    branch: list[str]  # lines on the edge from the parent
    title: str  # the feature that is asked about, or else the prediction
    outcome: str
    size: str
    is_tip: bool
    is_cut: bool  # the tree goes on below, but the picture does not


def cards(shown: Outline) -> list[Card]:
    """Depth first."""
    model = shown.model
    wording = Wording(model, room=2 * LINE_LENGTH, longest=LONGEST_NAME)
    made = []
    for node, branch, _ in shown.steps:
        is_tip, hidden = not shown.children(node), shown.hidden_leaves(node)
        title = summary.prediction_text(model, node) if is_tip or not node.split else printable(node.split.feature)
        place = f"{count(hidden, 'leaf', 'leaves')} · " if hidden else f"leaf {node.id} · " if is_tip else ""
        made.append(
            Card(
                node,
                branch=_wrapped(wording.branch(branch)) if branch else [],
                title=shorten(title, LONGEST_NAME),
                outcome=_outcome(model, node, is_tip),
                size=place + count(node.rows, "row"),
                is_tip=is_tip,
                is_cut=hidden > 0,
            )
        )
    return made


def _outcome(model: Model, node: Node, is_tip: bool) -> str:
    classes = model.target.classes
    if not classes:
        return f"mean {shorten(summary.target_name(model), 14) if is_tip else summary.prediction_text(model, node)}"
    if is_tip and len(classes) != 2:
        return summary.rate_text(model, node)  # the title names the class
    label = classes[1] if len(classes) == 2 else model.prediction(node)
    return f"{summary.rate_text(model, node)} {shorten(summary.class_text(model, label), LINE_LENGTH)}"


def _wrapped(text: str) -> list[str]:
    text = re.sub(r"… ([\d,]+) more", "…\N{NO-BREAK SPACE}\\1\N{NO-BREAK SPACE}more", text)
    return textwrap.wrap(text, LINE_LENGTH, break_on_hyphens=False, break_long_words=False)
