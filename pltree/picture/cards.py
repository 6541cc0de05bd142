"""What a diagram says at each node, whichever program draws it."""

from dataclasses import dataclass

from pltree.report import summary
from pltree.report.formats import amount, count, figure, printable, shorten, wrapped
from pltree.report.outline import Outline, origin_text
from pltree.report.rates import is_poisson, rate_name
from pltree.report.readings import Reading, has_plain_counts, range_heading, readings
from pltree.report.wording import Wording
from pltree.tree.model import Model, Node

LONGEST_NAME, LONGEST_EVENT = 48, 16
BRANCH_LINE, CONDITION_LINE = 22, 42
MOST_COUNTS = 8
IMPURITIES = {
    "gini": "gini",
    "twoing": "gini",
    "entropy": "entropy",
    "gain_ratio": "entropy",
    "squared_error": "variance",
}


@dataclass(frozen=True)
class Card:
    reading: Reading
    branch: list[str]  # lines on the edge from the parent
    condition: list[str]  # the same with the feature's name, for a diagram that does not have it just above
    title: str  # the feature that is asked about, or else the answer
    estimate: str
    observed: list[str]
    details: list[str]
    place: str  # a leaf's id, or how many leaves a cut hides
    prediction: str  # the class, where the title is a rate and leaves differ in it
    is_tip: bool
    is_cut: bool  # the tree goes on below, but the picture does not

    @property
    def node(self) -> Node:
        return self.reading.node

    @property
    def footer(self) -> list[str]:
        said = " · ".join(filter(None, [self.place, self.prediction and f"predicts {self.prediction}"]))
        return [line for line in (*self.details, said, origin_text(self.node)) if line]


def cards(shown: Outline, details: bool = False) -> list[Card]:
    """Depth first."""
    model = shown.model
    wording, event = Wording(model, room=2 * BRANCH_LINE, longest=LONGEST_NAME), summary.event_name(model)
    says_class = event is not None and len({model.prediction(leaf) for leaf in model.leaves}) > 1
    made = []
    for (node, branch, _), reading in zip(
        shown.steps, readings(model, [step.node for step in shown.steps]), strict=True
    ):
        is_tip, hidden = not shown.children(node), shown.hidden_leaves(node)
        answer = shorten(summary.prediction_text(model, node), LONGEST_NAME)
        title, estimate = _heading(reading, answer, event, None if is_tip or not node.split else node.split.feature)
        made.append(
            Card(
                reading,
                branch=wrapped(wording.branch(branch), BRANCH_LINE) if branch else [],
                condition=wrapped(wording.condition(branch), CONDITION_LINE),
                title=title,
                estimate=estimate,
                observed=_observed(reading),
                details=_details(model, node) if details else [],
                place=f"… {count(hidden, 'leaf', 'leaves')}" if hidden else f"leaf {node.id}" if is_tip else "",
                prediction=answer if is_tip and says_class else "",
                is_tip=is_tip,
                is_cut=hidden > 0,
            )
        )
    return made


def _heading(reading: Reading, answer: str, event: str | None, feature: str | None) -> tuple[str, str]:
    """The title, and the line below it. A tip leads with its rate, unless it is one of many classes."""
    has_own_class = bool(reading.model.target.classes) and event is None
    if feature is not None:
        of_class = f" {shorten(answer, LONGEST_EVENT)}" if has_own_class else ""
        return shorten(printable(feature), LONGEST_NAME), f"estimate {reading.estimate_text}{of_class}"
    if has_own_class:
        return answer, f"estimate {reading.estimate_text}"
    fits = event is not None and len(event) <= LONGEST_EVENT  # the caption names it anyway
    return f"{reading.estimate_text} {event}" if fits else reading.estimate_text, "estimate"


def _observed(reading: Reading) -> list[str]:
    model = reading.model
    if reading.rate is None:
        return ["no rows observed"]
    rows = [count(reading.rows, "row")] * (not has_plain_counts(model))
    if rate_name(model) == "mean":
        lines = [f"observed {reading.rate_text}", f"({reading.interval})"]
    else:
        lines = [f"observed {reading.count}", f"{reading.rate_text} ({reading.interval})"]
    if model.target.quantiles:
        lines += [f"{range_heading(model)}:", reading.range]
    return lines + rows


def _details(model: Model, node: Node) -> list[str]:
    """The working that a textbook shows."""
    pairs = zip(model.target.classes, node.counted, strict=False)
    present = [(label, share) for label, share in pairs if share or len(model.target.classes) <= 3]
    counts = [
        f"{shorten(summary.class_text(model, label), LONGEST_EVENT)}: {amount(share * node.weight)}"
        for label, share in present[:MOST_COUNTS]
    ]
    counts += [f"… {len(present) - MOST_COUNTS} more"] * (len(present) > MOST_COUNTS)

    def number(value: float) -> str:
        return figure(value) if not model.target.classes else f"{value:.2g}" if 0 < value < 0.01 else f"{value:z.3f}"

    name = "impurity" if is_poisson(model) else IMPURITIES[model.training.criterion]
    gain_name = "gain ratio" if model.training.criterion == "gain_ratio" else "gain"
    gain = [] if node.split is None or node.gain is None else [f"{gain_name} {number(node.gain)}"]
    return [*wrapped(", ".join(counts), BRANCH_LINE + 4), f"{name} {number(node.impurity)}", *gain]
