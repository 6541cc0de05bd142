import json
import os
import re
import shutil
import subprocess
from html import unescape
from xml.etree import ElementTree

import polars as pl
import pytest
from random_models import fan, staircase
from sketches import nominal, phone_plans, sketch

from pltree.tree.model import CategorySplit, Target

NAME = "<script>document.title='ran'</script>"
VALUES = ['"><img src=x onerror=f()>', "&lt;\\N\\"]
TREE = sketch(
    (CategorySplit(NAME, tuple((value,) for value in VALUES), 0, 0), [1, 2], [3, 0]),
    nominal(NAME, VALUES),
    target=Target("</title>" + NAME, "classification", pl.String(), ("<b>", '" hidden x="')),
    ignored=((NAME + "2", "constant"),),
)
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
PROBE = """<script>
const leaf = document.querySelector("#tree .below .node"), shown = [leaf.checkVisibility()];
document.querySelector("#tree summary").click();
shown.push(leaf.checkVisibility());
document.body.textContent = JSON.stringify({
  shown,
  title: document.title,
  leaf: leaf.firstChild.textContent,
  sections: [...document.querySelectorAll("h2")].map(heading => heading.textContent),
  injected: document.querySelectorAll("script, img, b, [hidden]").length - 1,
  loaded: performance.getEntriesByType("resource").length,
});
</script>"""
CLIPPED = """<script>
const answers = [...document.querySelectorAll(".answer")];
document.body.textContent = JSON.stringify({ clipped: answers.map(cell => cell.scrollWidth > cell.clientWidth) });
</script>"""


def browse(html, tmp_path):
    """What a probe at the end of the page found."""
    if CHROMIUM is None:
        pytest.skip("Chromium is not installed")
    page = tmp_path / "tree.html"
    page.write_text(html, encoding="utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " --no-sandbox"  # Chromium will not start as root without it
    command = [CHROMIUM, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout
    return json.loads(unescape(re.search(r"<body[^>]*>(\{.*\})", dom)[1]))


def test_in_a_browser_long_class_names_are_whole(tmp_path):
    classes = ("compensated_hypothyroid", "compensated_hyperthyroid")
    split = CategorySplit("x", (("a",), ("b",)), 0, 0)
    tree = sketch(
        (split, [1, 2], [3, 0]), nominal("x", ["a", "b"]), target=Target("y", "classification", pl.String(), classes)
    )
    assert browse(tree.to_html() + CLIPPED, tmp_path) == {"clipped": [False] * 4}


def test_in_a_browser_the_tree_folds_and_names_stay_text(tmp_path):
    test = pl.DataFrame({NAME: VALUES, TREE.model.target.name: ["<b>", NAME]})
    assert browse(TREE.to_html(test=test) + PROBE, tmp_path) == {
        "shown": [True, False],
        "title": f"Classification tree for </title>{NAME}",
        "leaf": TREE.rules()["rule"][0],
        "sections": ["Tree", "Evaluation", "Importances", "Rules"],
        "injected": 0,
        "loaded": 0,
    }


def test_the_page_is_written_as_returned_and_links_to_nothing(tmp_path):
    page = phone_plans().to_html(tmp_path / "tree.html")
    assert (tmp_path / "tree.html").read_text(encoding="utf-8") == page
    assert not re.search(r"src=|href=|url\(|@import|<script", page)


def test_the_notebook_form_is_a_small_fragment():
    assert "<script" not in TREE._repr_html_()
    for tree in (staircase(2000)[0], fan(pl.Int64(), range(3000))):
        fragment = tree._repr_html_()
        assert fragment.startswith("<div") and len(fragment) < 50_000 and "Cut " in fragment


def test_the_page_of_a_huge_tree_says_what_it_leaves_out():
    page = staircase(2000)[0].to_html()
    assert "Cut at depth 40 of 2,000" in page
    assert "The 500 largest of 2,001 leaves" in page


def test_dot_has_every_node_unless_given_a_depth():
    assert staircase(1500)[0].to_dot().count(" -> ") == 3000
    assert phone_plans().to_dot(max_depth=1).count(" -> ") == 2


@pytest.mark.skipif(shutil.which("dot") is None, reason="Graphviz is not installed")
def test_graphviz_shows_names_as_they_are():
    svg = subprocess.run(["dot", "-Tsvg"], input=TREE.to_dot().encode(), capture_output=True, check=True).stdout
    shown = "".join(text.text for text in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text"))
    assert NAME in shown and VALUES[1] in shown
