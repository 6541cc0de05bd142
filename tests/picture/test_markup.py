import hashlib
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
from sketches import nominal, phone_plans, prices, sketch

import pltree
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
document.body.textContent = JSON.stringify({
  title: document.title,
  rule: document.querySelector(".rule").textContent,
  drawn: [...document.querySelectorAll("#tree text")].some(text => text.textContent.includes("<script>")),
  sections: [...document.querySelectorAll("h2")].map(heading => heading.textContent),
  injected: document.querySelectorAll("script, img, b, [hidden]").length - 1,
  loaded: performance.getEntriesByType("resource").length,
});
</script>"""
FOLDING = """<script>
const leaf = document.querySelector(".below .node"), shown = [leaf.checkVisibility()];
const clipped = [...document.querySelectorAll(".figures > *")].some(cell => cell.scrollWidth > cell.clientWidth);
document.querySelector("summary").click();
document.body.textContent = JSON.stringify({ shown: [...shown, leaf.checkVisibility()], clipped });
</script>"""


def chromium(html, tmp_path, action):
    if CHROMIUM is None:
        pytest.skip("Chromium is not installed")
    page = tmp_path / "tree.html"
    page.write_text(html, encoding="utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " --no-sandbox"  # Chromium will not start as root without it
    command = [CHROMIUM, *flags.split(), action, f"--user-data-dir={tmp_path / 'profile'}", page.as_uri()]
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout


def browse(html, tmp_path):
    """What a probe at the end of the page found."""
    return json.loads(unescape(re.search(r"<body[^>]*>(\{.*\})", chromium(html, tmp_path, "--dump-dom"))[1]))


def test_in_a_browser_the_notebook_form_folds_and_long_class_names_are_whole(tmp_path):
    target = Target("y", "classification", pl.String(), ("compensated_hypothyroid", "compensated_hyperthyroid"))
    tree = sketch((CategorySplit("x", (("a",), ("b",)), 0, 0), [1, 2], [3, 0]), nominal("x", "ab"), target=target)
    assert browse(tree._repr_html_() + FOLDING, tmp_path) == {"shown": [True, False], "clipped": False}


def test_in_a_browser_names_stay_text(tmp_path):
    test = pl.DataFrame({NAME: VALUES, TREE.model.target.name: ["<b>", NAME]})
    assert browse(TREE.to_html(test=test) + PROBE, tmp_path) == {
        "title": f"Classification tree for </title>{NAME}",
        "rule": TREE.rules()["rule"][0].replace("or unseen", "*†"),
        "drawn": True,
        "sections": ["Tree", "Rules", "Evaluation"],
        "injected": 0,
        "loaded": 0,
    }


def test_ten_leaves_print_on_two_a4_pages(flights, tmp_path):
    rows, late = flights.gather_every(8), (pl.col("arr_delay") > 15).alias("late")
    tree = pltree.fit(
        rows, late, features=["carrier", "dest", "hour", "month"], algorithm="cart", max_depth=8, max_leaves=10
    )
    page = tree.to_html(test=flights.gather_every(8, 1)) + "<style>@page { size: A4 }</style>"
    chromium(page, tmp_path, f"--print-to-pdf={tmp_path / 'tree.pdf'}")
    assert tree.n_leaves == 10
    assert len(re.findall(rb"/Type /Page\b", (tmp_path / "tree.pdf").read_bytes())) == 2


def test_each_leafs_test_rate_stands_beside_its_training_rate():
    test = pl.DataFrame({"tenure": [1] * 4 + [30] * 20, "plan": "basic", "churn": ["no"] + ["yes"] * 23})
    page = phone_plans().to_html(test=test)
    rows = [re.sub("<.*?>", "", row.replace("</td>", "|")) for row in re.findall("<tbody><tr>(.*?)</tr>", page)]
    assert rows[0] == "leaf 2|yes|30 of 40|75.0%|59.8 to 85.8%|3 of 4|75.0%|30.1 to 95.4%|"
    assert rows[1].endswith("|0 of 0|-|-|")
    assert rows[3].endswith("|20 of 20|▲ 100.0%|83.9 to 100.0%|")


def test_the_gains_chart_is_that_of_the_test_rows_or_says_that_it_is_not():
    test = pl.DataFrame({"tenure": [1, 30, 30, 30], "plan": "basic", "churn": ["yes", "yes", "no", "no"]})
    assert "On the test rows, the top 25.0% of rows hold 50.0% of “yes”." in phone_plans().to_html(test=test)
    assert "In training, the top 35.0% of rows hold 79.6% of “yes”." in phone_plans().to_html()
    assert "Gains: mean price" in prices().to_html(test=pl.DataFrame({"x": [0.0, 1.0], "price": [-5, 9]}))


def test_the_fingerprint_is_that_of_the_saved_model(tmp_path):
    phone_plans().save(tmp_path / "tree.json")
    assert hashlib.sha256((tmp_path / "tree.json").read_bytes()).hexdigest()[:16] in phone_plans().to_html(
        positive="no"
    )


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
