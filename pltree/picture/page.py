"""The tree as a document to sign, and as a notebook's output. Neither holds a script or loads anything."""

import hashlib
from importlib.resources import files
from typing import Any

from pltree.atomic import FilePath, write_text
from pltree.picture import svg
from pltree.picture.diagram import Diagram
from pltree.picture.folding import folding_tree
from pltree.picture.gains_chart import gains_chart
from pltree.picture.markup import Html, note, table, tag
from pltree.picture.palette import Palette
from pltree.picture.rule_table import rule_table
from pltree.report import summary
from pltree.report.evaluation import as_tables, evaluation_of
from pltree.report.outline import outline
from pltree.report.tally import Tally, tally
from pltree.report.text import OVERVIEW_TIPS
from pltree.report.truth import Truth
from pltree.report.weighting import Weight
from pltree.source import Data
from pltree.tree.classes import with_positive
from pltree.tree.file import encode
from pltree.tree.model import Model

DRAWN_TIPS, MOST_TIPS, MOST_FEATURES = 32, 2_000, 50
DEEPEST = 40  # indentation would leave no room, and browsers stop nesting at some depth
ROOM_FOR_CARDS = 580, 520  # in points: what the first printed page holds, with a little shrinking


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
        "Tree": [svg.to_svg(diagram.scene(svg.measure, None, "auto", ROOM_FOR_CARDS), "The tree")],
        "Rules": rule_table(model, counted, Palette(model, model.leaves)),
        "Evaluation": _evaluation(model, counted),
    }
    parts = [_section(name, *content) for name, content in sections.items()]
    if diagram.shown.note:  # for the screen alone, since the rules hold the same
        parts.append(_section("Every level", folding_tree(outline(model, DEEPEST, most_tips=MOST_TIPS))))
    subtitle = summary.size(model) if title is None else f"{summary.title(model)}: {summary.size(model)}"
    header = tag("header", tag("h1", heading), tag("span", subtitle, class_="muted"))
    body = tag("body", header, _facts(model, whole_importances=True), *parts, _approval(saved), class_="pltree")
    settings = Html('<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">')
    head = tag("head", settings, tag("title", heading), _style("tree.css"), _style("page.css"))
    page = f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"
    if path is not None:
        write_text(path, page)
    return page


def notebook_html(model: Model) -> str:
    heading = tag("header", tag("b", summary.title(model)), tag("span", f" · {summary.size(model)}", class_="muted"))
    tree = folding_tree(outline(model, most_tips=OVERVIEW_TIPS))
    # These classes keep Jupyter from typesetting what lies between two dollar signs.
    return str(
        tag("div", _style("tree.css"), heading, _facts(model), tree, class_="pltree tex2jax_ignore mathjax_ignore")
    )


def _style(name: str) -> Html:
    return tag("style", Html(files("pltree.picture").joinpath(name).read_text(encoding="utf-8")))


def _section(name: str, *content: Html) -> Html:
    return tag("section", tag("h2", name), *content, id=name.lower().replace(" ", "-"))


def _facts(model: Model, whole_importances: bool = False) -> Html:
    facts = summary.facts(model, MOST_FEATURES if whole_importances else summary.TOP_FEATURES)
    return tag("dl", *(part for name, fact in facts for part in (tag("dt", name), tag("dd", fact))))


def _evaluation(model: Model, test: Tally | None) -> list[Html]:
    scene, reading = gains_chart(model, test, svg.measure)
    chart = tag("figure", svg.to_svg(scene, "Gains chart"), tag("figcaption", reading))
    if test is None:
        return [note("No test rows were given, so these gains are those of training, which flatter the tree."), chart]
    result = evaluation_of(test, None)
    tables = tag("div", *(table(cells[0], cells[1:]) for cells in as_tables(result)), class_="tables")
    baseline = "The baseline gives every row the overall estimate from training."
    return [note(f"{result.heading}.", baseline), tag("div", chart, tables, class_="beside")]


def _approval(model: Model) -> Html:
    """The fingerprint ties a signature to one model: it starts the SHA-256 of the file that `save` writes."""
    fingerprint = hashlib.sha256(encode(model)).hexdigest()[:16]
    blanks = (tag("span", words, class_="blank") for words in ("Approved by", "Signature", "Date"))
    return tag("footer", *blanks, tag("span", "Model fingerprint", tag("code", fingerprint)))
