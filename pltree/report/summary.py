"""The model in words, the same in printouts, pictures and the page: its summary, and each node's figures."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import polars as pl

from pltree.errors import PltreeError
from pltree.formats import amount, count, figure, formula, level_name, percent, printable, shorten, table, wrapped
from pltree.report.rates import in_training, outcome_variance, rate_name
from pltree.report.rules import importances
from pltree.tree.classes import followed_class
from pltree.tree.conditions import Step, step_to, steps_below
from pltree.tree.model import Feature, Model, Node
from pltree.tree.values import Value, cut_text, value_text
from pltree.tree.wording import ROOM, Wording

TOP_FEATURES = 5
MOST_NAMES = 8
LONGEST_EVENT = 24
OVERVIEW_TIPS = 24
LINE = 60  # for the branches and their conditions, before the figures
POINTS = " pts"
DEEPEST_INDENT = 24  # or a deep tree's text would grow with the square of its depth


def target_name(model: Model) -> str:
    """The column or alias, else the expression."""
    name, text = model.target.name, model.target.expression
    if text is not None and not text.endswith(f'.alias("{name}")'):
        name = formula(text)
    return printable(shorten(name, 80))


def title(model: Model, given: str | None = None) -> str:
    if given is not None:
        return printable(str(given))
    if model.target.experiment:
        return f"Effect tree for {target_name(model)}"
    kind = model.training.criterion if model.training.is_rate else model.target.task
    return f"{kind.capitalize()} tree for {target_name(model)}"


def size(model: Model) -> str:
    return f"{count(len(model.leaves), 'leaf', 'leaves')}, depth {max(model.depths.values()):,}"


def facts(model: Model, top_features: int = TOP_FEATURES) -> list[tuple[str, str]]:
    """Headings with a line each: how the tree was trained, and on what."""
    training, target = model.training, model.target
    power = f" of power {training.power:g}" if training.criterion == "tweedie" else ""
    lines = [("Decision", f"predicts {decision}")] if (decision := decision_text(model)) else []
    lines += [("Predicts", f"the {subject(model)}")] if target.experiment else []
    lines += [("Rows", _rows(model)), ("Method", _method(model) + power)]
    if target.class_weights:
        pairs = zip(target.classes[:MOST_NAMES], target.class_weights, strict=False)
        weights = [f"{weight:.3g} for {class_text(model, label)}" for label, weight in pairs]
        moved = "splits" if target.decision else "predictions"
        lines.append(("Class weights", f"{_some(weights, len(target.classes))}; they move {moved}, not rates"))
    if validation := training.validation:
        loss = "" if target.experiment else f" ({loss_text(model, validation.loss, validation.baseline)})"
        lines.append(("Size", f"validated on {printable(validation.method)}{loss}"))
    lines += _steering(model)
    for reason in dict.fromkeys(reason for _, reason in training.ignored):
        names = [printable(name) for name, why in training.ignored if why == reason]
        lines.append(("Ignored", f"{_some(names[:MOST_NAMES], len(names))} ({printable(reason)})"))
    top = importances(model).head(top_features).rows()
    if shares := [f"{printable(name)} {share:.0%}" for name, share in top if share >= 0.005]:
        lines.append(("Top features", ", ".join(shares)))
    return lines + [("Note", printable(note)) for note in training.notes]


def facts_text(lines: list[tuple[str, str]]) -> str:
    return table([(f"{name}:", fact) for name, fact in lines], "<<")


def _method(model: Model) -> str:
    if not model.target.experiment:
        return f"{model.training.algorithm}, {model.training.criterion}"
    kept_back = "; below the root, observed on the third of the rows that did not choose the splits"
    return "treated less control" + kept_back * bool(model.root.split)


def decision_text(model: Model) -> str | None:
    """To follow "predicts"."""
    if (decision := model.target.decision) is None:
        return None
    names = {label: shorten(class_text(model, label), 48) for label in model.target.classes}
    if decision.threshold is None or decision.positive is None:
        costs = [f"{cost:.12g} for a missed {name}" for name, cost in zip(names.values(), decision.costs, strict=True)]
        return f"the class with the lowest expected cost, at {_some(costs[:MOST_NAMES], len(costs))}"
    chosen = names.pop(decision.positive)
    otherwise = next(iter(names.values())) if len(names) == 1 else "the best of the other classes"
    return f"{chosen} where its estimate is at least {decision.threshold * 100:.12g}%, and otherwise {otherwise}"


def loss_name(model: Model) -> str:
    if model.training.is_rate:
        return f"{model.training.criterion.capitalize()} deviance"
    return "mean squared error" if model.target.task == "regression" else "Brier score"


def loss_text(model: Model, loss: float, baseline: float | None) -> str:
    against = "" if baseline is None else f", against {figure(baseline)} with no model"
    return f"{loss_name(model)} {figure(loss)}{against}"


def class_text(model: Model, label: Value) -> str:
    """A class stands alone and not in a sentence, so it needs no quotes."""
    return printable(label) if isinstance(label, str) and label.strip() else value_text(label, model.target.dtype)


def event_name(model: Model) -> str | None:
    """The class of interest, in words that can follow a rate: "12% late", "30% bad", "5% grade = 1"."""
    if (at := followed_class(model)) is None:
        return None
    label, name = model.target.classes[at], target_name(model)
    if isinstance(label, bool):
        return name if label else f"not {name}" if name.isidentifier() else f"not ({name})"
    text = class_text(model, label)
    return text if isinstance(label, str) and any(map(str.isalpha, label)) else f"{name} = {text}"


def subject(model: Model) -> str:
    """What the figures at the nodes are."""
    name, exposure = target_name(model), model.training.exposure
    if experiment := model.target.experiment:
        outcome = name if experiment.positive is None else f"{name} = {printable(shorten(experiment.positive, 48))}"
        return f"effect of {printable(shorten(experiment.treatment, 80))} on {outcome}"
    if model.training.is_rate:
        unit = "row" if exposure is None else f"unit of {printable(exposure)}"
        return f"rate of {name} per {unit}" if model.training.criterion == "poisson" else f"{name} per {unit}"
    if not model.target.classes:
        return f"mean of {name}"
    if (at := followed_class(model)) is None:
        return "share of rows in the predicted class"
    return f"share of rows where {name} is {shorten(class_text(model, model.target.classes[at]), 48)}"


def value_of(model: Model, value: float) -> str:
    """A rate, a mean, a quantile or an effect."""
    if model.target.experiment:
        return with_sign(value, outcome_text(model, abs(value)))
    if model.target.classes:
        return percent(value)
    if model.training.is_rate:
        overall = model.root.counted[0]
        return figure(value, 10 * overall if value > overall / 10 else 100 * value)
    # Rounded by the target's spread, so that means of 1000000001 and 1000000002 still differ.
    return figure(value, math.sqrt(max(model.root.impurity, 0)))


def outcome_text(model: Model, value: float) -> str:
    """A rate or a mean in one arm of an effect tree."""
    assert model.target.experiment
    return percent(value) if model.target.experiment.is_binary else figure(value, math.sqrt(outcome_variance(model)))


def with_sign(difference: float, size: str) -> str:
    """`size` is the text of its absolute value. Rates differ by percentage points."""
    sign = "" if not size.strip("0.%") else "+" if difference > 0 else "-"
    return sign + size.replace("%", POINTS)


def prediction_text(model: Model, node: Node) -> str:
    return class_text(model, model.prediction(node)) if model.target.classes else value_of(model, node.estimate[0])


def short_rule(model: Model, node: int) -> str:
    """With long lists of categories cut."""
    return Wording(model, room=ROOM).rule(step_to(model, node).path.values())


def _steering(model: Model) -> list[tuple[str, str]]:
    """What a person decided, and not the rows."""
    lines = []
    for sign, verb in ((1, "falls"), (-1, "rises")):
        if names := [printable(feature.name) for feature in model.features if feature.monotone == sign]:
            lines.append(("Monotone", f"the estimated {subject(model)} never {verb} with higher {', '.join(names)}"))
    if limits := [_allowed_cuts(feature) for feature in model.features if feature.cuts or feature.round_to]:
        lines.append(("Cuts", "; ".join(limits)))
    for origin in ("dictated", "edited"):
        chosen = [node for node in model.nodes if node.origin == origin]
        places = [
            f"the split on {printable(node.split.feature)} at node {node.id}"
            if node.split
            else f"node {node.id} made a leaf"
            for node in chosen[:MOST_NAMES]
        ]
        if chosen:
            lines.append((origin.capitalize(), _some(places, len(chosen))))
    return lines


def _allowed_cuts(feature: Feature) -> str:
    if not feature.cuts:
        steps = "in steps of" if feature.dtype.is_temporal() else "at multiples of"
        return f"{printable(feature.name)} {steps} {printable(feature.round_to or '')}"
    cuts = [cut_text(cut, feature.dtype)[0] for cut in feature.cuts[:MOST_NAMES]]
    return f"{printable(feature.name)} at {_some(cuts, len(feature.cuts))}"


def _rows(model: Model) -> str:
    training = model.training
    used = f"{model.root.rows:,} used"
    if training.weight is not None:
        used += f", weighted by {printable(training.weight)} ({training.weight_type or 'sampling'} weights)"
    elif training.weight_type == "frequency":
        used += ", each the total of a rating cell"
    if training.exposure is not None:
        events, exposure = amount(model.root.weight * model.root.counted[0]), amount(model.root.weight)
        total = f"{events} events" if training.criterion == "poisson" else f"a total of {events}"
        used += f", with {total} in {exposure} of exposure ({printable(training.exposure)})"
    causes = {
        "a missing target": training.rows_without_target,
        "zero weight": training.rows_without_weight,
        "no exposure": training.rows_without_exposure,
    }
    left_out = [f"{rows:,} left out for {cause}" for cause, rows in causes.items() if rows]
    skipped = [f"{count(training.title_lines, 'title line')} above the header skipped"] * bool(training.title_lines)
    return ", ".join([used, *(left_out or ["none left out"]), *skipped])


def _some(shown: list[str], total: int) -> str:
    return ", ".join(shown) + (f" and {total - len(shown):,} more" if total > len(shown) else "")


@dataclass(frozen=True)
class Reading:
    """The followed figure in one node, on the rows of training or on others."""

    model: Model
    node: Node
    estimate: float
    rows: int
    weight: float
    events: float | None
    rate: float | None  # None, like all that follows, if there are no rows
    low: float | None
    high: float | None
    treated: float | None = None  # these four in an effect tree
    control: float | None = None
    treated_rows: int = 0
    control_rows: int = 0

    @property
    def arms(self) -> dict[str, str]:
        """For the treated and the control, `12.5% of 40`, or a mean `over` so many rows."""
        word = "of" if self.model.target.experiment and self.model.target.experiment.is_binary else "over"
        found = {"treated": (self.treated, self.treated_rows), "control": (self.control, self.control_rows)}
        return {
            name: "no rows" if mean is None else f"{outcome_text(self.model, mean)} {word} {rows:,}"
            for name, (mean, rows) in found.items()
        }

    @property
    def count(self) -> str:
        """`3 of 40`, or events in so much exposure."""
        return f"{amount(self.events or 0)} {'in' if self.model.training.is_rate else 'of'} {amount(self.weight)}"

    @property
    def rate_text(self) -> str:
        return "-" if self.rate is None else value_of(self.model, self.rate)

    @property
    def estimate_text(self) -> str:
        return value_of(self.model, self.estimate)

    @property
    def is_shrunk(self) -> bool:
        return self.rate_text != self.estimate_text

    @property
    def interval(self) -> str:
        return "-" if self.low is None or self.high is None else self._span(self.low, self.high)

    @property
    def range(self) -> str:
        """From the node's lowest quantile to its highest."""
        quantiles = self.node.quantiles
        if len(quantiles) > 1:
            return self._span(quantiles[0], quantiles[-1])
        return value_of(self.model, quantiles[0]) if quantiles else ""

    def _span(self, low: float, high: float) -> str:
        return f"{value_of(self.model, low).removesuffix('%').removesuffix(POINTS)} to {value_of(self.model, high)}"


def readings(model: Model, figures: pl.DataFrame) -> list[Reading]:
    """One for each row of `in_training`, or of what a tally observed."""
    known = figures.select(field.name for field in fields(Reading) if field.name in figures)
    return [Reading(model, model.node[id], **row) for id, row in zip(figures["leaf"], known.to_dicts(), strict=True)]


def columns(model: Model, found: Sequence[Reading], details: bool) -> dict[str, list[str]]:
    """The readings as a table, by heading. The estimate gets a column only if it is not what was observed."""
    made = {"predicts": [prediction_text(model, each.node) for each in found]} if model.target.classes else {}
    if not has_plain_counts(model):
        made["rows"] = [f"{each.rows:,}" for each in found]
    if rate_name(model) == "rate":
        made[count_heading(model)] = [each.count for each in found]
    if model.target.experiment:
        made |= {name: [each.arms[name] for each in found] for name in ("treated", "control")}
    made[rate_name(model)] = [each.rate_text for each in found]
    if details or not is_textbook(model):
        made["95% interval"] = [each.interval for each in found]
    if any(each.is_shrunk for each in found):
        made["estimate"] = [each.estimate_text for each in found]
    if model.target.quantiles:
        made[range_heading(model)] = [each.range for each in found]
    return made


def is_textbook(model: Model) -> bool:
    """Whether the reader asked for CART, ID3 or C4.5 and named no class, and so wants classes rather than rates."""
    return model.training.algorithm != "auto" and model.target.positive is None


def has_plain_counts(model: Model) -> bool:
    """Whether the n of "k of n" is the number of rows."""
    return bool(model.target.classes) and model.training.weight is None


def count_heading(model: Model) -> str:
    weighted = "weighted" if model.training.weight is not None else "observed"
    if model.training.is_rate:
        total = "events" if model.training.criterion == "poisson" else "total"
        return f"{weighted} {total}" if model.training.exposure is None else f"{total} in exposure"
    return f"{weighted} {shorten(event_name(model) or '', LONGEST_EVENT)}".strip()


def range_heading(model: Model) -> str:
    levels = [level_name(level) for level in model.target.quantiles]
    return f"{levels[0]} to {levels[-1]} quantile" if len(levels) > 1 else f"{''.join(levels)} quantile"


@dataclass(frozen=True)
class Outline:
    model: Model
    depth: int
    hidden_branches: frozenset[int] = frozenset()  # children of a root that has too many

    @cached_property
    def steps(self) -> list[Step]:
        """The nodes on show, depth first."""
        steps, stack = [], [Step(self.model.root, None, {})]
        while stack:
            steps.append(step := stack.pop())
            if shown := set(self.children(step.node)):
                stack.extend(reversed([below for below in steps_below(self.model, step) if below.node.id in shown]))
        return steps

    @cached_property
    def readings(self) -> list[Reading]:
        """Of those nodes, on the rows of training."""
        return readings(self.model, in_training(self.model, nodes=[step.node for step in self.steps]))

    @property
    def tips(self) -> list[Node]:
        return [step.node for step in self.steps if not self.children(step.node)]

    def children(self, node: Node) -> list[int]:
        if self.model.depths[node.id] >= self.depth:
            return []
        return [child for child in node.children if child not in self.hidden_branches]

    def place(self, node: Node) -> str:
        """The node's id, how many leaves it hides, and whether a person made it what it is."""
        words = [f"{'node' if node.split else 'leaf'} {node.id}"]
        if node.split and not self.children(node):
            words.append(f"{len(self.model.leaf_spans[node.id]):,} leaves below")
        return ", ".join(filter(None, [*words, node.origin]))

    @property
    def note(self) -> str | None:
        """What was left out, if anything."""
        model = self.model
        if len(self.steps) == len(model.nodes):
            return None
        if self.hidden_branches:
            branches = len(model.root.children)
            cut = f"Cut to the {branches - len(self.hidden_branches):,} largest of the root's {branches:,} branches"
        else:
            cut = f"Cut at depth {self.depth:,} of {max(model.depths.values()):,}"
        return f"{cut}; the whole tree has {count(len(model.leaves), 'leaf', 'leaves')}."


def outline(model: Model, max_depth: int | None = None, *, most_tips: int | None = None) -> Outline:
    """The deepest outline within both limits. A tip is a node with no child on show."""
    if max_depth is not None and (not isinstance(max_depth, int) or max_depth < 0):
        raise PltreeError(f"max_depth={max_depth!r} is not a depth. Give a whole number from 0 up, or None.")
    depth, tips, level = 0, 1, [model.root]
    while depth != max_depth and (parents := [node for node in level if node.children]):
        level = [model.node[child] for node in parents for child in node.children]
        tips += len(level) - len(parents)
        if most_tips is not None and tips > most_tips:
            if depth > 0:
                break
            smallest = sorted(level, key=lambda node: -node.rows)[most_tips:]
            return Outline(model, 1, frozenset(node.id for node in smallest))
        depth += 1
    return Outline(model, depth)


def overview(model: Model) -> str:
    """The summary, and as many levels as can be read at a glance."""
    return to_text(outline(model, most_tips=OVERVIEW_TIPS), details=False)


def to_text(shown: Outline, details: bool) -> str:
    model = shown.model
    wording, figures = Wording(model, room=ROOM, marked=True), columns(model, shown.readings, details)
    rows = [["", *figures, ""]]
    for step, indent, *cells in zip(shown.steps, _indents(shown), *figures.values(), strict=True):
        first, *rest = wrapped(wording.branch(step.branch), max(LINE - len(indent), LINE // 2))
        onward = indent.replace("├─", "│ ").replace("└─", "  ") + ("│ " if shown.children(step.node) else "  ")
        rows.append([indent + first, *cells, shown.place(step.node)])
        rows += [[onward + line, *[""] * (len(cells) + 1)] for line in rest]
    tree = table(rows, "<" + "".join("<" if heading == "predicts" else ">" for heading in figures) + "<")
    notes = wording.legend(step.branch for step in shown.steps)
    notes += [f"{shown.note} to_text() and rules() have them all."] if shown.note else []
    summary = f"{title(model)}: {size(model)}\n{facts_text(facts(model))}"
    return "\n\n".join(filter(None, [summary, tree, "\n".join(notes)]))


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
