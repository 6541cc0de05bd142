"""The page's table of rules: each leaf's estimate, and what was observed in training and on the test rows."""

from pltree.picture.folding import swatch
from pltree.picture.markup import Html, note, tag
from pltree.picture.palette import Palette
from pltree.report import summary
from pltree.report.formats import level_name, printable
from pltree.report.outline import origin_text
from pltree.report.rates import is_poisson, rate_name
from pltree.report.readings import Reading, readings, readings_on
from pltree.report.tally import Tally
from pltree.report.wording import Wording
from pltree.tree.conditions import Condition, walk
from pltree.tree.model import Model

MOST_RULES = 500
UNBROKEN = 32  # a condition this short stays on one line
HIGHER, LOWER = "▲", "▼"


def rule_table(model: Model, test: Tally | None, palette: Palette) -> list[Html]:
    """The largest leaves, highest estimate first; with many classes, class by class."""
    largest = sorted(model.leaves, key=lambda leaf: -leaf.rows)[:MOST_RULES]
    ranked = sorted(readings(model, largest), key=lambda reading: -reading.estimate)
    if palette.at is None:
        ranked.sort(key=lambda reading: model.target.classes.index(model.prediction(reading.node)))
    tested = {} if test is None else readings_on(test)
    says_class = palette.at is None or (bool(model.target.classes) and len(set(map(model.prediction, largest))) > 1)
    paths, wording = {node.id: path for node, _, path in walk(model)}, Wording(model)

    def lines(reading: Reading) -> Html:
        """The figures, and under them the rule across the whole width."""
        node = reading.node
        figures = [
            tag(
                "td",
                swatch(palette.fill(node)),
                tag("strong", f"leaf {node.id}"),
                _aside(origin_text(node)),
                class_="words",
            ),
            *[tag("td", summary.prediction_text(model, node), class_="words")] * says_class,
            tag("td", tag("strong", reading.estimate_text)),
            *(tag("td", summary.value_of(model, quantile)) for quantile in node.quantiles),
            *_observed(reading),
        ]
        if test is not None:
            found = tested.get(node.id)
            figures += [tag("td", "no rows"), tag("td"), tag("td")] if found is None else _observed(found, reading)
        rule = tag("td", *_rule(wording, list(paths[node.id].values())), colspan=len(figures), class_="rule")
        return tag("tbody", tag("tr", *figures), tag("tr", rule))

    own = [tag("th", "leaf", class_="words"), *[tag("th", "predicts", class_="words")] * says_class]
    own += [tag("th", "estimate"), *(tag("th", f"{level_name(level)} quantile") for level in model.target.quantiles)]
    name, samples = rate_name(model), ["in training"] + ["on the test rows"] * (test is not None)
    size = "rows" if name == "mean" else "events in exposure" if is_poisson(model) else "count"
    above = [tag("th", colspan=len(own)), *(tag("th", f"observed {at}", colspan=3, class_="sample") for at in samples)]
    heads = own + [tag("th", size), tag("th", name), tag("th", "95% interval")] * len(samples)
    table = tag("table", tag("thead", tag("tr", *above), tag("tr", *heads)), *map(lines, ranked))
    return [note(*_notes(model, table, ranked)), tag("div", table, class_="scrolling")]


def _rule(wording: Wording, conditions: list[Condition]) -> list[str]:
    """The words that join the conditions are set apart, so that the eye can find each one."""
    clauses = [tag("span", text) if len(text) <= UNBROKEN else text for text in wording.clauses(conditions)]
    parts = [part for clause in clauses for part in (tag("em", " and "), clause)]
    return parts[1:]


def _observed(reading: Reading, training: Reading | None = None) -> list[Html]:
    mark = ""
    if training and reading.low is not None and reading.high is not None:
        is_higher = training.high is not None and reading.low > training.high
        mark = HIGHER if is_higher else LOWER if training.low is not None and reading.high < training.low else ""
    size = f"{reading.rows:,}" if reading.events is None else reading.count
    return [
        tag("td", size),
        tag("td", f"{mark} {reading.rate_text}".strip()),
        tag("td", reading.interval, class_="muted"),
    ]


def _aside(text: str) -> Html:
    return tag("span", f" ({text})", class_="muted") if text else Html()


def _notes(model: Model, table: Html, ranked: list[Reading]) -> list[str]:
    total, words = len(model.leaves), []
    weighted = "" if model.training.weight is None else f", weighted in training by {printable(model.training.weight)}"
    if total > MOST_RULES:
        words.append(f"The {MOST_RULES} largest of {total:,} leaves; rules() has them all.")
    words.append(f"Figures are the {summary.subject(model)}{weighted}.")
    if any(reading.rate not in (None, reading.estimate) for reading in ranked):
        words.append("The estimate, which is what the tree answers, is drawn towards larger groups where rows are few.")
    words.append("The rules were chosen to fit the training rows, so expect less extreme figures on new ones.")
    if f">{HIGHER} " in table or f">{LOWER} " in table:
        words.append(f"{HIGHER} and {LOWER} mark a test interval wholly above or below that of training.")
    if " or unseen" in table:
        words.append("“Unseen” is any value that training never had.")
    return words
