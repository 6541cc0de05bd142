import itertools
import random
import subprocess
import sys

import matplotlib
import polars as pl
import pytest
from matplotlib import font_manager
from matplotlib.colors import to_rgba
from random_models import LEAF, build, fan, staircase
from sketches import nominal, number, phone_plans, prices, sketch, steered

import pltree
from pltree import PltreeError
from pltree.tree.model import CategorySplit, Target, ThresholdSplit

NAMES = ["x", "a_rather_long_name_of_a_column_that_goes_on_and_on", "WWWWWWWWWWWW"]
VALUES = ["a", "medium value", "a very long category that is longer than any line " * 3, *"bcdefghijk"]


def random_tree(seed, leaves, target):
    rng = random.Random(seed)

    def grow(leaves):
        if leaves == 1:
            return LEAF
        ends = sorted(rng.sample(range(1, leaves), min(leaves - 1, rng.choice([1, 1, 1, 2, 4]))))
        below = [grow(end - start) for start, end in itertools.pairwise([0, *ends, leaves])]
        if rng.random() < 0.5:
            return ThresholdSplit("size", tuple(sorted(rng.gauss(0, 1e4) for _ in ends)), 0), *below
        groups = tuple(tuple(VALUES[at :: len(below)]) for at in range(len(below)))
        return CategorySplit(rng.choice(NAMES), groups, 0, 0), *below

    return build([number("size", missing_share=0.1), *(nominal(name, VALUES) for name in NAMES)], grow(leaves), target)


def texts(figure):
    return [text.get_text() for text in figure.axes[0].texts]


def frames(figure):
    return [patch for patch in figure.axes[0].patches if patch.get_gid()]


@pytest.mark.parametrize(
    "tree",
    [
        random_tree(0, 14, Target("y", "regression", pl.Float64())),
        random_tree(1, 14, Target("y", "classification", pl.String(), tuple(VALUES))),
        fan(pl.String(), VALUES),
        sketch([1, 2]),
    ],
    ids=["regression", "many classes", "multiway", "one leaf"],
)
@pytest.mark.parametrize("direction", ["down", "right"])
def test_every_node_is_drawn_and_nothing_overlaps(tree, direction):
    figure = tree.plot(direction=direction, details=direction == "down")
    cards = [patch.get_window_extent() for patch in frames(figure)]
    words = [text.get_window_extent() for text in figure.axes[0].texts]
    assert len(cards) == tree.nodes().height

    def inside(inner, outer):
        return outer.contains(*inner.min) and outer.contains(*inner.max)

    assert all(inside(box, figure.bbox) for box in cards + words)
    for boxes in (cards, words):
        assert not any(one.fully_overlaps(other) for one, other in itertools.combinations(boxes, 2))
    assert all(card.x0 < word.x0 < word.x1 < card.x1 for word in words for card in cards if word.fully_overlaps(card))


def test_branches_and_nodes_are_labelled():
    labels = {
        "tenure",
        "<= 15",
        "> 15 *",
        "basic †",
        "missing",
        "75.0% yes",
        "observed 30 of 40",
        "leaf 2 · predicts yes",
    }
    assert labels <= set(texts(phone_plans().plot()))


def test_a_title_and_the_working_come_on_request():
    working = {"gini 0.375", "gain 0.096"}
    tree = steered(phone_plans(), nodes={0: {"gain": 0.0961}})
    assert working | {"Who leaves?"} <= set(texts(tree.plot(title="Who leaves?", details=True)))
    assert not working & set(texts(tree.plot()))
    for text in (tree.to_dot(title="Who leaves?", details=True), tree.to_html(title="Who leaves?", details=True)):
        assert all(words in text for words in {*working, "Who leaves?"})
    assert (
        tree.plot_importances(title="Why?").get_suptitle() == tree.plot_pruning(title="Why?").get_suptitle() == "Why?"
    )


def test_colour_follows_a_rare_rate_against_the_base_rate():
    leaves = [99_990, 10], [99_860, 140], [9_950, 50], [980, 20], [860, 140]
    tree = sketch((ThresholdSplit("x", (1.0, 2.0, 3.0, 4.0), 0), *leaves), number("x"))
    warmth = [red - blue for red, _, blue, _ in (frame.get_facecolor() for frame in frames(tree.plot())[1:])]
    assert warmth[0] < -0.3 and abs(warmth[1]) < 0.05 and warmth[-1] > 0.6
    assert all(warmer - cooler > 0.1 for cooler, warmer in itertools.pairwise(warmth))


@pytest.mark.parametrize("levels, spreads", [((0.05, 0.5, 0.95), [66, 16, 50]), ((), [2 * 500**0.5, 8, 2 * 184**0.5])])
def test_regression_nodes_show_their_spread_on_one_scale(levels, spreads):
    tree = (
        prices() if levels else steered(prices(), {at: {"quantiles": ()} for at in range(3)}, target={"quantiles": ()})
    )
    bands = [patch for patch in tree.plot().axes[0].patches if patch.get_facecolor() == to_rgba("#9aa5b1")][1:]
    assert [band.get_width() / bands[0].get_width() * spreads[0] for band in bands] == pytest.approx(spreads)


def test_thirty_leaves_are_legible_on_an_a4_page(flights):
    rows = flights.head(5_000).select("air_time", "carrier", "dep_time", "origin", "distance")
    tree = pltree.fit(rows, "air_time", task="regression", algorithm="cart", max_depth=10, max_leaves=30)
    figure = tree.plot()
    scale = min(8.27 / figure.get_figwidth(), 11.69 / figure.get_figheight())
    assert len(frames(figure)) == 59
    assert scale * min(text.get_size() for text in figure.axes[0].texts) > 6.5


@pytest.mark.parametrize(
    "tree, note", [(staircase(2000)[0], "Cut at depth 31 of 2,000"), (fan(pl.Int64(), range(500)), "32 largest")]
)
def test_a_large_tree_is_cut_and_says_so(tree, note):
    figure = tree.plot()
    assert any(note in text for text in texts(figure))
    assert len(frames(figure)) < 64


@pytest.mark.parametrize("suffix, start", [("png", b"\x89PNG"), ("svg", b"<?xml"), ("PDF", b"%PDF")])
def test_formats_and_names_that_look_like_markup(tmp_path, suffix, start):
    name, path = "$\\nothing{$ <b>\x00", tmp_path / f"picture.{suffix}"
    target = Target(name, "classification", pl.String(), ("$a^$", "b"))
    tree = sketch((ThresholdSplit(name, (1.0,), 0), [1, 2], [3, 0]), number(name), target=target)
    for plot in (tree.plot, tree.plot_importances, tree.plot_pruning):
        plot(path)
        assert path.read_bytes().startswith(start)
        path.unlink()


def test_an_unknown_format_is_refused(tmp_path):
    with pytest.raises(PltreeError, match=r"\.png, \.svg or \.pdf"):
        phone_plans().plot(tmp_path / "tree.doc")
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(
    not any("CJK" in font.name for font in font_manager.fontManager.ttflist), reason="no Noto CJK font is installed"
)
@pytest.mark.filterwarnings("error:Glyph")
def test_hangul_finds_a_font_even_when_the_figure_is_saved_later(tmp_path):
    tree = sketch(
        (CategorySplit("도시", (("서울",), ("東京",)), 0, 0), [1, 2], [3, 0]), nominal("도시", ["서울", "東京"])
    )
    assert {"도시", "서울 *†", "東京"} <= set(texts(tree.plot()))
    for figure in (tree.plot(), tree.plot_importances()):
        figure.savefig(tmp_path / "later.png")


def test_a_figure_shows_in_a_notebook_and_leaves_matplotlib_as_it_was():
    with matplotlib.rc_context({"font.size": 30, "text.usetex": True}):
        before = matplotlib.rcParams.copy()
        image, _ = phone_plans().plot()._repr_png_()
        assert matplotlib.rcParams.copy() == before
    assert image.startswith(b"\x89PNG")


@pytest.mark.parametrize("method", ["plot", "plot_importances"])
def test_without_matplotlib_the_error_names_the_extra(method):
    tree = "pltree.fit(polars.DataFrame({'x': [1, 2], 'y': ['a', 'b']}), 'y', algorithm='cart')"
    code = f"import sys; sys.modules['matplotlib'] = None; import pltree, polars; {tree}.{method}()"
    assert "pltree[plot]" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr


def test_bars_are_the_importances():
    tree = phone_plans()
    axes = tree.plot_importances().axes[0]
    drawn = [
        (label.get_text(), bar.get_width()) for label, bar in zip(axes.get_yticklabels(), axes.patches, strict=True)
    ]
    assert drawn == tree.importances().rows()


def test_the_pruning_plot_has_a_line_for_each_set_of_rows():
    rows = pl.DataFrame({"tenure": [1, 2, 30], "plan": "basic", "churn": ["yes", "yes", "no"]})
    lines = {line.get_label(): line for line in phone_plans().plot_pruning(test=rows).axes[0].lines}
    assert list(lines) == ["training", "test", "lowest on test: 4 leaves"]
    assert lines["test"].get_ydata()[-1] == pytest.approx(phone_plans().evaluate(rows).brier)


def test_a_long_pruning_curve_has_ticks_between_the_powers_of_ten(flights):
    tree = pltree.fit(
        flights.head(2_000), "air_time", task="regression", algorithm="cart", features="dep_time", max_leaves=80
    )
    assert {2, 5, 20, 50} <= set(tree.plot_pruning().axes[0].get_xticks())


def test_the_legend_gives_long_class_names_whole():
    classes = ("compensated_hypothyroid", "compensated_hyperthyroid", "negative")
    tree = random_tree(0, 2, Target("y", "classification", pl.String(), classes))
    assert set(classes) <= set(texts(tree.plot(max_depth=0)))


def test_the_split_plot_marks_the_lowest_impurity():
    income = [60, 70, 75, 85, 90, 95, 100, 120, 125, 220]
    rows = pl.DataFrame({"income": income, "cheated": [85 <= value <= 95 for value in income]})
    curve, lowest = pltree.plot_split(rows, "cheated", "income").axes[0].lines
    assert list(curve.get_xdata()) == [(low + high) / 2 for low, high in itertools.pairwise(income)]
    assert lowest.get_label() == "lowest: 0.3000 at 97.5"


@pytest.mark.parametrize(
    "dtype", [pl.Float32, pl.Decimal(9, 1), pl.Date, pl.Datetime("ms", "UTC"), pl.Duration, pl.Time]
)
def test_a_long_split_curve_is_thinned_and_keeps_its_lowest_point(tmp_path, dtype):
    rows = pl.select(x=pl.int_range(12_000)).select(pl.col("x").cast(dtype), y=pl.col("x") > 4_321)
    curve, _ = pltree.plot_split(rows, "y", "x", tmp_path / "split.png").axes[0].lines
    assert len(curve.get_ydata()) <= 5_000
    assert min(curve.get_ydata()) == pytest.approx(0)


@pytest.mark.parametrize("values, message", [(["a", "b"], "categories"), ([1, 1], "fewer than two values")])
def test_a_feature_with_no_thresholds_has_no_curve(values, message):
    with pytest.raises(PltreeError, match=message):
        pltree.plot_split(pl.DataFrame({"x": values, "y": ["p", "q"]}), "y", "x")
