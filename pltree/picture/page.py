"""The tree as a document to sign, and as a notebook's output. Neither holds a script or loads anything."""

import hashlib
from collections.abc import Iterable, Sequence
from functools import partial
from importlib.resources import files
from typing import Any

import polars as pl

from pltree.atomic import FilePath, write_text
from pltree.formats import amount, level_name, percent, printable, shorten, width
from pltree.picture.diagram import Diagram
from pltree.picture.palette import Palette
from pltree.picture.scene import BLUE, ORANGE, Axis, Chance, Curve, Html, line_chart, svg_width, tag, to_svg
from pltree.report import summary
from pltree.report.evaluation import as_tables, evaluation_of, loss_on
from pltree.report.gains import REACHED, RUNNING, SHARE, gains_curve
from pltree.report.rates import in_training, rate_name
from pltree.report.rules import leaf_paths
from pltree.report.summary import OVERVIEW_TIPS, Outline, Reading, columns, outline, readings
from pltree.report.tally import Tally, Weight, tally
from pltree.source import Data
from pltree.source.labels import Truth
from pltree.tree.classes import class_names, followed_class, with_positive
from pltree.tree.file import encode
from pltree.tree.model import Model
from pltree.tree.wording import ROOM, Wording

DRAWN_TIPS, MOST_TIPS, MOST_FEATURES = 32, 2_000, 50
DEEPEST = 40  # indentation would leave no room, and browsers stop nesting at some depth
ROOM_FOR_CARDS = 580, 520  # in points: what the first printed page holds, with a little shrinking
MOST_RULES, NOTEBOOK_RULES = 500, 32
UNBROKEN = 32  # a condition this short stays on one line
WIDEST_CELL, LONGEST_NAME = 32, 32
HIGHER, LOWER = "▲", "▼"
STYLES = {"predicts": "words", "estimate": "answer", "95% interval": "muted"}  # of columns


def to_html(
    saved: Model,
    path: FilePath | None,
    *,
    test: Data,
    target: Truth,
    weight: Weight,
    positive: Any,
    title: str | None,
    details: bool,
) -> str:
    model = with_positive(saved, positive)
    counted = None if test is None else tally(model, test, target=target, weight=weight)
    heading = summary.title(model, title)
    diagram = Diagram(outline(model, most_tips=DRAWN_TIPS), details)
    sections = {
        "Tree": [to_svg(diagram.scene(svg_width, None, "auto", ROOM_FOR_CARDS), "The tree")],
        "Rules": _rule_table(model, counted, MOST_RULES, details),
        "Evaluation": _evaluation(model, counted),
    }
    parts = [_section(name, *content) for name, content in sections.items()]
    if diagram.shown.note:  # for the screen alone, since the rules hold the same
        parts.append(_section("Every level", _folding_tree(outline(model, DEEPEST, most_tips=MOST_TIPS), details)))
    subtitle = summary.size(model) if title is None else f"{summary.title(model)}: {summary.size(model)}"
    header = tag("header", tag("h1", heading), tag("span", subtitle, class_="muted"))
    facts = summary.facts(model, MOST_FEATURES)
    if counted is not None and not model.target.experiment:
        loss = summary.loss_text(model, loss_on(counted, model.leaves), loss_on(counted, [model.root]))
        facts.insert(0, ("On test rows", loss))
    if model.target.decision:  # what is signed comes first
        facts = sorted([*facts, *_effect(model, counted)], key=lambda fact: fact[0] not in ("Decision", "Its effect"))
    body = tag("body", header, _facts(facts), *parts, _approval(saved), class_="pltree")
    settings = Html('<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">')
    head = tag("head", settings, tag("title", heading), _style("tree.css"), _style("page.css"))
    page = f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"
    if path is not None:
        write_text(path, page)
    return page


def notebook_html(model: Model) -> str:
    heading = tag("header", tag("b", summary.title(model)), tag("span", f" · {summary.size(model)}", class_="muted"))
    tree = _folding_tree(outline(model, most_tips=OVERVIEW_TIPS), details=False)
    rules = tag("details", tag("summary", "Whole rules"), *_rule_table(model, None, NOTEBOOK_RULES, details=False))
    parts = _style("tree.css"), heading, _facts(summary.facts(model)), tree, rules
    # These classes keep Jupyter from typesetting what lies between two dollar signs.
    return str(tag("div", *parts, class_="pltree tex2jax_ignore mathjax_ignore"))


def _style(name: str) -> Html:
    return tag("style", Html(files("pltree.picture").joinpath(name).read_text(encoding="utf-8")))


def _section(name: str, *content: Html) -> Html:
    return tag("section", tag("h2", name), *content, id=name.lower().replace(" ", "-"))


def _facts(facts: list[tuple[str, str]]) -> Html:
    return tag("dl", *(part for name, fact in facts for part in (tag("dt", name), tag("dd", fact))))


def _effect(model: Model, test: Tally | None) -> list[tuple[str, str]]:
    """Whom the decision picks out: on the test rows, or else on those of training."""
    if (at := followed_class(model)) is None:
        return []
    label, leaves = model.target.classes[at], in_training(model) if test is None else test.observed()
    is_picked = pl.col("leaf").is_in([leaf.id for leaf in model.leaves if model.prediction(leaf) == label])
    (rows, events), (all_rows, all_events) = (
        part.select(pl.sum("weight", "events")).row(0) for part in (leaves.filter(is_picked), leaves)
    )
    name, where = summary.class_text(model, label), "training" if test is None else "test"
    words = f"{amount(rows)} of the {amount(all_rows)} {where} rows ({percent(rows / all_rows)}) are predicted {name}"
    if 0 < rows < all_rows:
        others = percent((all_events - events) / (all_rows - rows))
        words += f"; {percent(events / rows)} of them were {name}, against {others} of the rest"
    is_weighted = (model.training.weight if test is None else test.weighting.weight) is not None
    return [("Its effect", words + " (weighted)" * is_weighted)]


def _evaluation(model: Model, test: Tally | None) -> list[Html]:
    if model.target.experiment:
        chart = _uplift_chart(model, test)
        untested = "No test rows were given. The rows kept back helped to rank the leaves, which flatters the curve."
        baseline = "The Qini area lies between the curve and the line of treating at random."
    else:
        chart = _gains_chart(model, test)
        untested = "No test rows were given, so these gains are those of training, which flatter the tree."
        baseline = "The baseline gives every row the overall estimate from training."
    if test is None:
        return [_note(untested), chart]
    result = evaluation_of(test, None)
    tables = tag("div", *(_table(cells[0], cells[1:]) for cells in as_tables(result)), class_="tables")
    return [_note(f"{result.heading}.", baseline), tag("div", chart, tables, class_="beside")]


def _gains_chart(model: Model, test: Tally | None) -> Html:
    """Training beside test or, with many classes, a curve for each."""
    where = "In training" if test is None else "On the test rows"
    if model.target.classes and followed_class(model) is None:
        names, curves, events = class_names(model), [], "each class"
        for at, colour in Palette(model, ()).colours.items():
            leaves = in_training(model, names[at]) if test is None else test.observed(names[at])
            curves.append(Curve(printable(shorten(names[at], 24)), colour, gains_curve(model, leaves)))
        reading = f"{where}, with the leaves ranked for each class in turn."
    else:
        event, curves, reading = summary.event_name(model), _curves(model, test, "training"), ""
        events = f"total {_outcome(model)}" if event is None else f"“{shorten(event, LONGEST_NAME)}”"
        lead = REACHED - SHARE  # over chance
        if (ahead := curves[-1].figures.filter(lead > 1e-9)).height:
            share, reached = ahead.sort(lead, descending=True).select(SHARE, REACHED).row(0)
            reading = f"{where}, the top {percent(share)} of {_taken(model)} hold {percent(reached)} of {events}."
    if all((curve.figures["rate"] >= 0).all() for curve in curves):
        up, chance = Axis(REACHED, f"Gains: share of {events} reached", "{:.0%}".format), ("no model", 1.0)
    else:  # a share of the total means nothing where values may be negative
        up = Axis(RUNNING, f"Gains: mean {_outcome(model)} of the rows taken", partial(summary.value_of, model))
        chance, reading = None, ""
    return _figure(model, "Gains chart", curves, up, chance, reading)


def _uplift_chart(model: Model, test: Tally | None) -> Html:
    curves = _curves(model, test, "rows kept back" if model.root.split else "training")
    points, effect = curves[-1].figures.drop_nulls("reached"), partial(summary.value_of, model)
    whole, reading = points["reached"][-1] if points.height else 0.0, ""
    if (partway := points.filter(SHARE < 1)).height:
        share, reached = partway.sort(REACHED - SHARE * whole).select(SHARE, REACHED).row(-1)
        reading = (
            f"On the {'rows kept back' if test is None else 'test rows'}, treating the top {percent(share)} gives "
            f"{effect(reached)}, and treating all gives {effect(whole)}."
        )
    up = Axis(REACHED, f"Uplift: change in {_outcome(model)} over all rows", effect)
    return _figure(model, "Uplift curve", curves, up, ("at random", whole), reading)


def _curves(model: Model, test: Tally | None, name: str) -> list[Curve]:
    trained = Curve(name, BLUE, gains_curve(model, in_training(model)), width=2.8)  # to show where they coincide
    return [trained] if test is None else [trained, Curve("test", ORANGE, gains_curve(model, test.observed()))]


def _figure(model: Model, name: str, curves: list[Curve], up: Axis, chance: Chance, reading: str) -> Html:
    label = f"{_taken(model)} {'treated' if model.target.experiment else 'taken'}, highest estimate first"
    scene = line_chart(curves, Axis(SHARE, label, "{:.0%}".format), up, chance)
    return tag("figure", to_svg(scene, name), tag("figcaption", reading))


def _outcome(model: Model) -> str:
    return shorten(summary.target_name(model), LONGEST_NAME)


def _taken(model: Model) -> str:
    training = model.training
    return "exposure" if training.exposure is not None else "rows" if training.weight is None else "weighted rows"


def _approval(model: Model) -> Html:
    """The fingerprint ties a signature to one model: it starts the SHA-256 of the file that `save` writes."""
    fingerprint = hashlib.sha256(encode(model)).hexdigest()[:16]
    blanks = (tag("span", words, class_="blank") for words in ("Approved by", "Signature", "Date"))
    return tag("footer", *blanks, tag("span", "Model fingerprint", tag("code", fingerprint)))


def _rule_table(model: Model, test: Tally | None, most: int, details: bool) -> list[Html]:
    """The largest leaves, highest estimate first, or class by class. Under a leaf's figures stands its whole rule."""
    largest = sorted(model.leaves, key=lambda leaf: -leaf.rows)[:most]
    ranked = sorted(readings(model, in_training(model, nodes=largest)), key=lambda reading: -reading.estimate)
    if model.target.classes and followed_class(model) is None:
        ranked.sort(key=lambda reading: model.target.classes.index(model.prediction(reading.node)))
    trained = columns(model, ranked, details or test is not None)
    own: dict[str, list[str]] = {name: trained.pop(name) for name in ("predicts", "estimate") if name in trained}
    if levels := model.target.quantiles:
        del trained[summary.range_heading(model)]
        for at, level in enumerate(levels):
            own[f"{level_name(level)} quantile"] = [summary.value_of(model, each.node.quantiles[at]) for each in ranked]
    samples = {"in training": trained} | ({} if test is None else {"on the test rows": _tested(test, ranked, trained)})
    figures = [column for part in (own, *samples.values()) for column in part.items()]

    palette, wording = Palette(model, model.leaves), Wording(model, marked=True)
    paths = {leaf: list(path.values()) for leaf, path in leaf_paths(model).items()}
    bodies = []
    for at, node in enumerate(reading.node for reading in ranked):
        name = f"leaf {node.id}, {node.origin}" if node.origin else f"leaf {node.id}"
        cells = [tag("td", _swatch(palette.fill(node)), tag("strong", name), class_="words")]
        cells += [tag("td", texts[at], class_=STYLES.get(heading, "")) for heading, texts in figures]
        # The words that join the conditions are set apart, so that the eye can find each one.
        clauses = [tag("span", text) if len(text) <= UNBROKEN else text for text in wording.clauses(paths[node.id])]
        rule = [part for clause in clauses for part in (tag("em", " and "), clause)][1:]
        bodies.append(tag("tbody", tag("tr", *cells), tag("tr", tag("td", *rule, colspan=len(cells), class_="rule"))))
    above = [tag("th", where, colspan=len(part), class_="sample") for where, part in samples.items()]
    heads = [tag("th", heading, class_=STYLES.get(heading, "")) for heading, _ in figures]
    head = tag("thead", tag("tr", tag("th", colspan=1 + len(own)), *above), tag("tr", tag("th"), *heads))

    total, weight = len(model.leaves), model.training.weight
    weighted = "" if weight is None else f", weighted in training by {printable(weight)}"
    has_moved = any(text.startswith((HIGHER, LOWER)) for text in [*samples.values()][-1][rate_name(model)])
    notes = _note(
        f"The {most} largest of {total:,} leaves; rules() has them all." * (total > most),
        f"Figures are the {summary.subject(model)}{weighted}.",
        "The estimate, which is what the tree answers, is drawn towards larger groups where rows are few."
        * ("estimate" in own),
        "The rules were chosen to fit the training rows, so expect less extreme figures on new ones."
        if model.target.experiment is None
        else "Training's arms, effects and intervals are those of rows that did not choose the rules.",
        f"{HIGHER} and {LOWER} mark a test interval wholly above or below that of training." * has_moved,
    )
    marks = wording.legend(condition for leaf in largest for condition in paths[leaf.id])
    return [notes, _legend(*marks), tag("div", tag("table", head, *bodies), class_="rules")]


def _tested(test: Tally, ranked: Sequence[Reading], headings: Iterable[str]) -> dict[str, list[str]]:
    """The same columns on the test rows, but for the arms, with a mark where the two intervals do not overlap."""
    order = pl.DataFrame({"leaf": [each.node.id for each in ranked]})
    found = readings(test.model, order.join(test.observed(), "leaf", maintain_order="left"))
    made = columns(test.model, found, details=True)
    rates = made[rate_name(test.model)]
    for at, (old, new) in enumerate(zip(ranked, found, strict=True)):
        if new.low is not None and old.high is not None and new.low > old.high:
            rates[at] = f"{HIGHER} {rates[at]}"
        elif new.high is not None and old.low is not None and new.high < old.low:
            rates[at] = f"{LOWER} {rates[at]}"
    return {heading: made[heading] for heading in headings if heading not in ("treated", "control")}


def _legend(*entries: str) -> Html:
    return tag("div", *(tag("span", entry) for entry in entries), class_="legend")


def _folding_tree(shown: Outline, details: bool) -> Html:
    """Nested <details>, open as far down as can be read at a glance."""
    model = shown.model
    wording, palette = Wording(model, room=ROOM, marked=True), Palette(model, shown.tips)
    figures = columns(model, shown.readings, details) | {"": [shown.place(step.node) for step in shown.steps]}
    # Each line is laid out alone, so the style sheet must be told how wide the columns are.
    room = " ".join(f"{min(WIDEST_CELL, max(map(width, [name, *cells]))) + 2}ch" for name, cells in figures.items())
    open_depth = outline(model, most_tips=OVERVIEW_TIPS).depth
    built: dict[int, Html] = {}
    for at, (node, branch, _) in reversed(list(enumerate(shown.steps))):
        children = shown.children(node)
        cells = [column[at] for column in figures.values()]
        line = _line(wording.branch(branch), cells, None if children else palette.fill(node))
        if children:
            below = tag("div", *map(built.pop, children), class_="below")
            state = {"open": ""} if model.depths[node.id] < open_depth else {}
            built[node.id] = tag("details", tag("summary", *line, class_="node"), below, **state)
        else:
            built[node.id] = tag("div", *line, class_="node")

    head = tag("div", *_line("", list(figures), None), class_="node head")
    tree = tag("div", head, built[model.root.id], class_="tree", style=f"--columns:{room}")
    keys = [tag("span", _swatch(colour), name) for colour, name in palette.legend()]
    marks = wording.legend(step.branch for step in shown.steps)
    return tag("div", _legend(summary.subject(model), *keys), tree, _legend(*marks), _note(shown.note))


def _swatch(colour: str | None) -> Html:
    return tag("i", class_="swatch", style=f"background:{colour or 'none'}")


def _line(condition: str, cells: list[str], colour: str | None) -> list[Html]:
    figures = tag("span", *(tag("span", cell) for cell in cells), class_="figures")
    return [tag("span", condition, class_="test"), _swatch(colour), figures]


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> Html:
    """The first column holds words, and the others figures."""

    def line(cell: str, texts: Sequence[str]) -> Html:
        return tag("tr", tag(cell, texts[0], class_="words"), *(tag(cell, text) for text in texts[1:]))

    return tag("table", tag("thead", line("th", head)), tag("tbody", *(line("td", row) for row in rows)))


def _note(*sentences: str | None) -> Html:
    text = " ".join(filter(None, sentences))
    return tag("p", text, class_="muted") if text else Html()
