"""The default's rules. Each acts only where the data can tell, and otherwise says what it saw."""

import numpy as np
import polars as pl
import pytest
from tables import ROW, A, B, noise_table, notes, predictions, small_columns, with_chance

import pltree


def saved_share(tree):
    validation = tree.model.training.validation
    return 1 - validation.loss / validation.baseline


def interval(tree):
    """Of a tree of one leaf."""
    return tree.rules().select("^.*low$", "^.*high$").row(0)


def width(tree):
    low, high = interval(tree)
    return high - low


# Copies share a fold


@pytest.mark.parametrize("y", [pl.col("d") > 0, pl.col("d")], ids=["flag", "amount"])
def test_copies_of_a_row_are_not_learned_by_heart(y):
    rows = noise_table(200).select("a", "b", text=pl.when(pl.col("c") > 0).then(pl.lit("t")), y=y)
    tree = pltree.fit(
        rows[np.repeat(np.arange(200), np.arange(200) % 3 + 3)].sample(fraction=1, shuffle=True, seed=0), "y"
    )
    assert saved_share(tree) < 0.05
    assert "copies" in tree.model.training.validation.method
    assert tree.model.effective_rows(tree.model.root) == pytest.approx(200, rel=0.1)


def products(count, rows):
    """The target and the price both follow from the code."""
    code = small_columns(rows, 1, count)["a"]
    return noise_table(count).select("y", price=A)[code].with_columns(code=code.cast(pl.String))


@pytest.mark.parametrize(
    "data",
    [
        with_chance(small_columns(1000, 7, 2), 0.1 + 0.4 * A + 0.4 * B),
        products(30, 400),
        products(80, 4000),
        products(80, 1000).with_columns(serial=pl.format("no. {}", ROW)),
    ],
    ids=["equal by chance", "few kinds", "seen often", "with their own ids"],
)
def test_other_equal_rows_are_no_copies(data):
    tree = pltree.fit(data, "y", max_depth=3)
    assert saved_share(tree) > 0.2
    assert tree.model.effective_rows(tree.model.root) == data.height


# Groups are told, not guessed


def visits(patients=60, each=5):
    patient = np.repeat(np.arange(patients), each)
    return noise_table(len(patient), columns=1).with_columns(patient=patient * 7 + 100)


def test_rows_that_come_in_groups_get_a_note_and_no_other_folds():
    tree = pltree.fit(visits(), "y", max_depth=1)
    assert all(word in notes(tree) for word in ("'patient'", "group_by", "order_by"))
    assert "random" in tree.model.training.validation.method


@pytest.mark.parametrize(
    "data, options",
    [
        (visits(), {"group_by": "patient"}),
        (visits().sample(fraction=1, shuffle=True, seed=0), {}),
        (visits(8, 40), {}),
        (visits(300, 1), {}),
        (visits().with_columns(pl.col("patient") / 3), {}),
    ],
    ids=["told", "shuffled", "few", "single rows", "floats"],
)
def test_other_tables_get_none(data, options):
    assert "group_by" not in notes(pltree.fit(data, "y", max_depth=1, **options))


# Weights have a type

UNEVEN = noise_table(400).with_columns(w=1 + 49 * (ROW % 10 == 0))


@pytest.mark.parametrize("weight_type", ["frequency", "sampling", "precision", None])
def test_the_type_of_the_weights_sets_each_nodes_effective_rows(weight_type):
    data = UNEVEN.with_columns(w=pl.when(A > 0).then("w").otherwise(2))
    tree = pltree.fit(data, "y", weight="w", weight_type=weight_type, start=("a", 0), max_depth=1)
    assert tree.model.training.weight_type == (weight_type or "sampling")
    for node in tree.model.nodes:
        w = data.filter(tree.node_filter(node.id))["w"]
        expected = {"frequency": w.sum(), "precision": len(w)}.get(weight_type, w.sum() ** 2 / (w**2).sum())
        assert tree.model.effective_rows(node) == pytest.approx(expected)


def test_and_so_the_width_of_an_interval():
    trees = (pltree.fit(UNEVEN, "y", weight="w", weight_type=name, max_depth=0) for name in ("sampling", "frequency"))
    kish, counts = UNEVEN["w"].sum() ** 2 / (UNEVEN["w"] ** 2).sum(), UNEVEN["w"].sum()
    assert list(map(width, trees)) == pytest.approx([1.96 / kish**0.5, 1.96 / counts**0.5], rel=0.1)


@pytest.mark.parametrize("y", [A + B + pl.col("noise") > 1, (A + B + pl.col("noise")).round()], ids=["flag", "amount"])
def test_a_table_of_counts_is_known_and_gives_the_tree_of_its_rows(y):
    rows = small_columns(2000, 2, 2).with_columns(noise=noise_table(2000)["a"]).select("a", "b", y=y)
    counted = pltree.fit(rows.group_by(pl.all()).len().sort(pl.all()), "y", weight="len")
    assert counted.model.training.weight_type == "frequency"
    assert counted.nodes()["weight"].to_list() == pytest.approx(pltree.fit(rows, "y").nodes()["weight"].to_list())


def test_neither_survey_weights_nor_the_sizes_of_groups_are_taken_for_counts():
    rows = with_chance(small_columns(4000, 4, 5), 0.1)
    survey = rows.head(300).unique(maintain_order=True).with_columns(w=200 + ROW * 7919 % 5000)
    means = rows.group_by(*"abcd", maintain_order=True).agg(pl.col("y").mean(), w=pl.len())
    for data in (survey, means):
        assert pltree.fit(data, "y", weight="w", max_depth=0).model.training.weight_type == "sampling"


def test_very_uneven_weights_are_named_unless_they_are_precisions():
    data = UNEVEN.with_columns(w=1.5 + 5000 * (ROW < 9))
    sampled, precise = (
        pltree.fit(data, "y", weight="w", weight_type=name, max_depth=0) for name in (None, "precision")
    )
    assert ("uneven" in notes(sampled), "uneven" in notes(precise)) == (True, False)


# Far targets


def steps_and(noise):
    data = noise_table(len(noise)).with_columns(y=5.0 * (A > 0) + 3.0 * (B > 0))
    return data.with_columns(pl.col("y") + noise), data["y"]


def spoiled(rows, count, value):
    return steps_and(np.where(np.arange(rows) < count, value, np.random.default_rng(1).normal(size=rows)))


@pytest.mark.parametrize("count, value", [(1, 1e5), (1, -1e7), (8, 1e5)])
def test_a_few_far_targets_are_moved_to_the_edge_and_named(count, value):
    data, truth = spoiled(500, count, value)
    tree = pltree.fit(data, "y", max_depth=3)
    assert (predictions(tree, data) - truth).abs().mean() < 0.5
    rest = data["y"][count:]
    assert tree.model.root.counted[0] == pytest.approx(data["y"].clip(rest.min(), rest.max()).mean())
    assert f"{data['y'][0]:,.0f} " in notes(tree).replace(", ", " ") and f"{count} of the rows" in notes(tree)


@pytest.mark.parametrize(
    "count, value, options",
    [
        (1, 60, {}),
        (30, 1e5, {}),
        (1, 1e5, {"criterion": "gamma"}),
        (1, 1e5, {"criterion": "tweedie"}),
        (1, 1e5, {"algorithm": "cart", "prune": "cv"}),
    ],
    ids=str,
)
def test_other_targets_count_in_full(count, value, options):
    data = spoiled(500, count, value)[0].with_columns(pl.col("y") + 10)
    assert pltree.fit(data, "y", max_depth=1, **options).model.root.counted[0] == pytest.approx(data["y"].mean())


def test_many_far_targets_get_a_second_try_whose_leaves_keep_their_own():
    data, _ = spoiled(1000, 15, 1e4)
    tree = pltree.fit(data, "y", max_depth=2)
    assert tree.used_features == ["a", "b"] and "clipped" in notes(tree)
    for leaf, mean in data.group_by(tree.leaf_expr()).agg(pl.col("y").mean()).rows():
        assert tree.model.node[leaf].counted[0] == pytest.approx(mean)


def test_one_huge_count_does_not_erase_a_poisson_tree_but_a_short_exposure_is_no_error():
    data = noise_table(2000).with_columns(years=pl.when(ROW == 8).then(1e-4).otherwise(0.5 + (B > 0)))
    events = pl.Series(np.random.default_rng(1).poisson((0.1 + 0.5 * (data["a"] > 0)) * data["years"])).scatter(8, 1)
    assert "error" not in notes(pltree.fit(data.with_columns(y=events), "y", exposure="years", max_depth=1))
    tree = pltree.fit(data.with_columns(y=events.scatter(7, 5000)), "y", exposure="years", max_depth=1)
    assert tree.used_features == ["a"] and "error" in notes(tree)


# Rates have a dispersion


def policies(rows=3000):
    data = small_columns(rows, 2, 3).with_columns(years=np.random.default_rng(2).uniform(0.5, 1.5, rows))
    return data.with_columns(y=np.random.default_rng(1).poisson(data["years"] * 0.1 * 2 ** data["a"]))


def test_events_that_come_in_clumps_widen_the_interval_and_make_no_splits():
    data = noise_table(3000).with_columns(y=np.random.default_rng(1).poisson(0.5, 3000))
    single, clumped = (pltree.fit(data.with_columns(pl.col("y") * size), "y", criterion="poisson") for size in (1, 100))
    assert single.n_leaves == clumped.n_leaves == 1
    assert clumped.model.root.dispersion == pytest.approx(100, rel=0.15)
    assert width(clumped) == pytest.approx(100 * width(single), rel=0.15)


def test_the_unit_of_a_rates_weight_does_not_matter():
    rates = policies().with_columns(pl.col("y") / pl.col("years"))
    in_years, in_hours = (
        pltree.fit(
            rates.with_columns(pl.col("years") * unit, pl.col("y") / unit), "y", criterion="poisson", weight="years"
        )
        for unit in (1, 8760)
    )
    assert in_years.n_leaves >= 3
    assert (predictions(in_hours, rates) * 8760).to_list() == pytest.approx(predictions(in_years, rates).to_list())


def test_events_that_were_summed_by_cell_give_the_tree_of_their_rows():
    cells = policies(20_000).group_by("a", "b").sum().sort("a", "b")
    tree = pltree.fit(cells, "y", exposure="years")
    assert predictions(tree, cells).to_list() == pytest.approx((0.1 * 2 ** cells["a"]).to_list(), rel=0.12)
    assert tree.n_leaves <= 5


# A tree must clearly beat no model


@pytest.mark.parametrize("y", [pl.col("y"), pl.col("d")], ids=["flag", "amount"])
def test_noise_gives_one_leaf_that_says_so(y):
    trees = [pltree.fit(noise_table(200, seed).select(*"abc", y=y), "y", max_depth=3) for seed in range(10)]
    assert sum(tree.n_leaves == 1 for tree in trees) >= 8
    assert all(("no model" in notes(tree)) == (tree.n_leaves == 1) for tree in trees)


def test_a_leaf_that_was_asked_for_needs_no_excuse():
    assert not notes(pltree.fit(noise_table(200), "y", max_depth=0))


def test_a_dictated_split_does_not_pass_for_validated():
    assert "dictated" in pltree.fit(noise_table(200), "y", start="a", max_depth=1).model.training.validation.method


@pytest.mark.parametrize("features, ignored", [(None, {"a": "misleads on held-out rows"}), (["a", "b"], {})])
def test_a_feature_that_misleads_on_later_rows_is_dropped_unless_it_was_named(features, ignored):
    data = noise_table(3000, columns=2).with_columns(day=ROW // 75)
    data = with_chance(data, 0.6 * ((A > 0) == (pl.col("day") < 30)) + 0.2 * (B > 0))
    tree = pltree.fit(data, "y", order_by="day", features=features, max_depth=3)
    assert dict(tree.model.training.ignored) == ignored
    assert features or tree.used_features == ["b"]


def test_a_category_that_is_new_in_the_latest_rows_spoils_no_estimate():
    kind = pl.when((ROW > 4000) & (ROW % 25 == 0)).then(2).otherwise(ROW % 2)
    data = noise_table(5000).select(t=ROW, kind=kind.cast(pl.String), y=kind.replace({1: 5, 2: 50}) + B)
    tree = pltree.fit(data, "y", order_by="t")
    assert data.select((tree.expr() - pl.col("y")).mean().over("kind").abs().max()).item() < 0.5


def test_a_few_ordinary_rows_with_an_exposure_are_no_rating_cells():
    rng = np.random.default_rng(0)
    years = rng.uniform(500, 2000, 40)
    data = {"staff": rng.integers(10, 900, 40), "years": years, "y": rng.poisson(years * rng.gamma(4, 0.05, 40))}
    tree = pltree.fit(data, "y", exposure="years")
    assert tree.n_leaves == 1 and 'weight_type="frequency"' in notes(tree)


def test_rows_that_were_taken_for_copies_can_be_declared_observations():
    rng = np.random.default_rng(0)
    codes = pl.DataFrame({"code": [f"p{at}" for at in range(80)], "price": rng.random(80), "y": rng.random(80) < 0.5})
    data = codes[rng.integers(0, 80, 1200)]
    assert "taken for copies" in notes(pltree.fit(data, "y"))
    assert pltree.fit(data, "y", weight_type="frequency").evaluate(data).accuracy == 1


def test_shares_are_refused_where_the_tree_took_counts():
    counts = pl.DataFrame({"x": [0, 0, 1, 1], "y": [True, False] * 2, "w": [90, 10, 10, 90]})
    tree = pltree.fit(counts, "y", weight="w", weight_type="frequency")
    with pytest.raises(pltree.PltreeError, match="for counts of rows"):
        tree.refit(counts.with_columns(pl.col("w") / 200))


def test_a_refit_takes_nothing_that_the_tree_predicts_for_an_error():
    data = noise_table(1000).select(big=ROW < 8, y=(ROW < 8) * 5000 + B)
    refitted = pltree.fit(data, "y", prune="none").refit(data.head(999))
    assert refitted.rules()["mean"].max() == pytest.approx(5000, abs=5)
