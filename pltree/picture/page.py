"""The tree as HTML that holds no script and loads nothing."""

from collections.abc import Iterable, Sequence
from html import escape
from importlib.resources import files

from pltree.atomic import FilePath, write_text
from pltree.picture.palette import BLUE, Palette
from pltree.report import evaluation, summary
from pltree.report.formats import percent, printable, width
from pltree.report.outline import Outline, outline
from pltree.report.rules import rules
from pltree.report.tables import importances
from pltree.report.text import OVERVIEW_TIPS
from pltree.report.truth import Truth
from pltree.report.wording import Wording
from pltree.source import Data
from pltree.tree.model import Model, Node

MOST_TIPS, MOST_RULES, MOST_FEATURES = 2_000, 500, 50
DEEPEST = 40  # indentation would leave no room, and browsers stop nesting at some depth


class Html(str):
    """Markup. Any other string is text, which `tag` escapes."""


def tag(name: str, *content: str, **attributes: str) -> Html:
    """An element; write `class` as `class_`."""
    listed = "".join(f' {key.rstrip("_")}="{escape(value)}"' for key, value in attributes.items())
    inside = "".join(part if isinstance(part, Html) else escape(part) for part in content)
    return Html(f"<{name}{listed}>{inside}</{name}>")


def to_html(model: Model, path: FilePath | None = None, *, test: Data = None, target: Truth = None) -> str:
    sections = {"Tree": _tree(outline(model, DEEPEST, most_tips=MOST_TIPS))}
    if test is not None:
        sections["Evaluation"] = _evaluation(evaluation.evaluate(model, test, target=target))
    sections |= {"Importances": _importances(model), "Rules": _rules(model)}
    settings = Html(
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        '<meta name="color-scheme" content="light dark">'
    )
    body = tag(
        "body",
        tag("header", tag("h1", summary.title(model)), tag("span", summary.size(model), class_="muted")),
        _facts(model),
        *(tag("section", tag("h2", name), *parts, id=name.lower()) for name, parts in sections.items()),
        class_="pltree",
        style=_room_for_answers(model),
    )
    head = tag("head", settings, tag("title", summary.title(model)), _style())
    page = f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"
    if path is not None:
        write_text(path, page)
    return page


def notebook_html(model: Model) -> str:
    heading = tag("header", tag("b", summary.title(model)), tag("span", f" · {summary.size(model)}", class_="muted"))
    tree = _tree(outline(model, most_tips=OVERVIEW_TIPS))
    # These classes keep Jupyter from typesetting what lies between two dollar signs.
    classes = "pltree tex2jax_ignore mathjax_ignore"
    return str(tag("div", _style(), heading, _facts(model), *tree, class_=classes, style=_room_for_answers(model)))


def _style() -> Html:
    return tag("style", Html(files("pltree.picture").joinpath("page.css").read_text(encoding="utf-8")))


def _room_for_answers(model: Model) -> str:
    """Each line of the tree is laid out alone, so the style sheet must be told how wide the predictions are."""
    answers = [summary.class_text(model, label) for label in model.target.classes]
    widest = max(map(width, answers or [summary.prediction_text(model, model.root)]))
    return f"--answer:{widest + 2}ch"


def _facts(model: Model) -> Html:
    return tag("dl", *(part for name, fact in summary.facts(model) for part in (tag("dt", name), tag("dd", fact))))


def _tree(shown: Outline) -> list[Html]:
    """Nested <details>, open as far down as can be read at a glance."""
    model = shown.model
    wording, palette = Wording(model), Palette(model)
    open_depth = outline(model, most_tips=OVERVIEW_TIPS).depth
    built: dict[int, Html] = {}
    for node, branch, _ in reversed(shown.steps):
        line = _line(shown, node, wording.condition(branch), palette)
        if children := shown.children(node):
            below = tag("div", *map(built.pop, children), class_="below")
            state = {"open": ""} if model.depths[node.id] < open_depth else {}
            built[node.id] = tag("details", tag("summary", *line, class_="node"), below, **state)
        else:
            built[node.id] = tag("div", *line, class_="node")

    keys = [tag("span", tag("i", style=f"background:{colour}"), name) for colour, name in palette.legend()]
    head = tag("div", *_cells("", "rows", [], summary.rate_heading(model), "prediction", ""), class_="node head")
    tree = tag("div", head, built[model.root.id], class_="tree")
    return [tag("div", *keys, class_="legend"), tree, *_note(shown.note)]


def _line(shown: Outline, node: Node, condition: str, palette: Palette) -> list[Html]:
    rate, prediction = summary.rate_text(shown.model, node), summary.prediction_text(shown.model, node)
    return _cells(condition, f"{node.rows:,}", palette.bar(node), rate, prediction, shown.ending(node))


def _cells(test: str, rows: str, bar: list[tuple[str, float]], rate: str, answer: str, place: str) -> list[Html]:
    return [
        tag("span", test, class_="test"),
        tag("span", rows, class_="figure"),
        _bar(bar),
        tag("span", rate, class_="figure", title=rate) if rate else Html(),
        tag("span", answer, class_="answer", title=answer),
        tag("span", place, class_="place"),
    ]


def _bar(parts: Iterable[tuple[str, float]]) -> Html:
    pieces = (tag("span", style=f"width:{share:.1%};background:{colour}") for colour, share in parts)
    return tag("span", *pieces, class_="bar")


def _evaluation(result: evaluation.Evaluation) -> list[Html]:
    tables = (_table(cells[0], cells[1:], words={0}) for cells in evaluation.as_tables(result))
    baseline = "The baseline gives every row the overall estimate from training."
    return [*_note(f"{evaluation.heading(result)}. {baseline}"), tag("div", *tables, class_="tables")]


def _importances(model: Model) -> list[Html]:
    used = [(name, share) for name, share in importances(model).rows() if share > 0]
    if not used:
        return _note("No split lowers the impurity.")
    rows = [[printable(name), percent(share), _bar([(BLUE, share)])] for name, share in used[:MOST_FEATURES]]
    note = f"The {MOST_FEATURES} most important of {len(used):,} used features." if len(used) > MOST_FEATURES else None
    return [tag("div", _table(["feature", "importance", ""], rows, words={0}), class_="tables"), *_note(note)]


def _rules(model: Model) -> list[Html]:
    """The largest leaves, highest estimate first; with many classes, class by class."""
    largest = rules(model).sort("rows", descending=True, maintain_order=True).head(MOST_RULES)
    estimate = "probability" if model.target.classes else "prediction"
    by_class = len(model.target.classes) > 2
    ranked = largest.sort("prediction" if by_class else estimate, descending=not by_class, maintain_order=True)
    rows = [
        [
            str(leaf),
            rule,
            f"{size:,}",
            percent(coverage),
            summary.rate_text(model, model.node[leaf]),
            "-" if lift is None else f"{lift:.2f}",
            summary.prediction_text(model, model.node[leaf]),
        ]
        for leaf, rule, size, coverage, lift in ranked.select("leaf", "rule", "rows", "coverage", "lift").rows()
    ]
    head = ["leaf", "rule", "rows", "coverage", summary.rate_heading(model), "lift", "prediction"]
    total = len(model.leaves)
    note = f"The {MOST_RULES} largest of {total:,} leaves; rules() has them all." if total > MOST_RULES else None
    return [tag("div", _table(head, rows, words={1, 6}), class_="tables"), *_note(note)]


def _table(head: Sequence[str], rows: Iterable[Sequence[str]], words: set[int]) -> Html:
    """`words` are the columns that hold text and not figures."""

    def line(cell: str, texts: Sequence[str]) -> Html:
        cells = (tag(cell, text, class_="words") if at in words else tag(cell, text) for at, text in enumerate(texts))
        return tag("tr", *cells)

    return tag("table", tag("thead", line("th", head)), tag("tbody", *(line("td", row) for row in rows)))


def _note(text: str | None) -> list[Html]:
    return [tag("p", text, class_="muted")] if text else []
