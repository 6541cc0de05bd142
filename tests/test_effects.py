"""Effect trees, against experiments whose effects are known and against plain group-bys."""

import json
import math
import pickle
import shlex

import numpy as np
import polars as pl
import pytest
from click.testing import CliRunner
from polars import col
from scipy import stats

import pltree
from pltree.cli import main

IS_NEW = col("tenure") < 30
STEP = pl.when(IS_NEW).then(0.4).otherwise(-0.1)


def campaign(rows=4_000, seed=0, effect=STEP, chance=0.5):
    random = np.random.default_rng(seed)
    table = pl.DataFrame({"tenure": random.integers(0, 100, rows), "score": random.random(rows)})
    table = table.with_columns(offered=pl.Series(random.random(rows)) < chance, luck=random.random(rows))
    return table.with_columns(bought=col("luck") < 0.2 + 0.3 * col("score") + col("offered") * effect).drop("luck")


def fit(rows, **options):
    return pltree.fit(rows, "bought", **{"treatment": "offered", **options})


def difference(outcome, weight=None):
    weight = pl.repeat(1.0, pl.len()) if weight is None else col(weight)
    treated, control = (
        (outcome * weight * arm).sum() / (weight * arm).sum() for arm in (col("offered"), ~col("offered"))
    )
    return treated - control


def predictions(tree, *tenures):
    return pl.DataFrame({"tenure": tenures, "score": 0.5}).select(tree.expr()).to_series().to_list()


@pytest.fixture(scope="module")
def tree():
    return fit(campaign(), max_leaves=2, round_to={"tenure": 10})


@pytest.fixture(scope="module")
def later():
    return campaign(seed=1).with_columns(spend=col("score") * 10 + col("bought") * 30, w=1 + col("tenure") % 3)


def test_it_finds_who_responds_and_observes_them_on_a_third_of_each_arm(tree):
    rules, offered = tree.rules(), campaign()["offered"]
    assert rules["rule"].to_list() == ["tenure <= 30", "tenure > 30"]
    assert rules["prediction"].to_list() == pytest.approx([0.4, -0.1], abs=0.06)
    assert rules["effect"].to_list() == pytest.approx((rules["treated"] - rules["control"]).to_list())
    assert rules["rows"].sum() == len(offered)
    kept = rules.select(col("treated_rows", "control_rows").sum()).row(0)
    assert kept == pytest.approx((offered.sum() / 3, (~offered).sum() / 3), abs=1)


def test_one_leaf_has_all_rows_and_newcombes_published_interval():
    rows = pl.DataFrame({"offered": [True] * 70 + [False] * 80, "bought": [1] * 56 + [0] * 14 + [1] * 48 + [0] * 32})
    rows = rows.with_columns(x=pl.int_range(150) % 2)
    leaf = fit(rows)
    assert leaf.rules().select("treated_rows", "control_rows", "effect").row(0) == pytest.approx((70, 80, 0.2))
    assert leaf.rules().select("effect_low", "effect_high").row(0) == pytest.approx((0.0524, 0.3339), abs=1e-4)
    result = leaf.evaluate(rows)
    assert (result.effect_low, result.effect_high, result.qini) == pytest.approx((0.0524, 0.3339, 0), abs=1e-4)
    assert all("No difference found" in text for text in (str(leaf), leaf.to_dot(), leaf.to_html()))


@pytest.mark.parametrize("offset", [0, 1e9])
def test_the_interval_of_an_amount_is_near_welchs(offset):
    rows, later = (campaign(seed=seed).with_columns(bought=col("bought") + col("score") + offset) for seed in (0, 1))
    tree = fit(rows)
    assert tree.n_leaves > 1
    trained = tree.prune(max_leaves=1).rules().select("effect_low", "effect_high").row(0)
    result = tree.evaluate(later)
    for table, found in ((rows, trained), (later, (result.effect_low, result.effect_high))):
        arms = (table.filter(offered=arm)["bought"] for arm in (True, False))
        assert found == pytest.approx(tuple(stats.ttest_ind(*arms, equal_var=False).confidence_interval()), abs=1e-4)


def test_a_large_offset_leaves_the_intervals_of_new_rows_alone():
    def intervals(offset):
        rows, later = (campaign(seed=seed).with_columns(col("bought") + offset) for seed in (0, 1))
        return fit(rows, max_leaves=2).gains(later).select("effect_low", "effect_high").to_numpy()

    assert intervals(1e9) == pytest.approx(intervals(2.0), abs=1e-6)


@pytest.mark.parametrize("scale", [1, 7])  # a rate, and an amount
def test_intervals_widen_when_the_heavy_rows_vary_most(scale):
    """Few of the best customers are held out of a campaign, so those few are heavy, and they buy most."""
    chance = pl.when(col("tenure") < 20).then(0.9).otherwise(0.5)
    rows = campaign(20_000, chance=chance).with_columns(
        bought=scale * (col("score") < pl.when(col("tenure") < 20).then(0.4).otherwise(0.02)),
        w=1 / pl.when("offered").then(chance).otherwise(1 - chance),
    )
    share = col("w") / col("w").sum()
    linearised = ((share * (col("bought") - share.dot("bought"))) ** 2).sum()
    variance = sum(rows.filter(offered=arm).select(linearised).item() for arm in (True, False))
    leaf = fit(rows, weight="w", exclude="score", max_depth=0)
    low, high = leaf.rules().select("effect_low", "effect_high").row(0)
    assert (high - low) / 2 == pytest.approx(1.96 * math.sqrt(variance), rel=0.03)
    result = leaf.evaluate(rows)
    assert (result.effect_low, result.effect_high) == pytest.approx((low, high))


@pytest.mark.parametrize("weight", [None, "w"])
def test_reports_on_new_rows_agree_with_a_group_by(tree, later, weight):
    bought, top = col("bought"), later.filter(col("tenure") <= 30)
    effects = [part.select(difference(bought, weight)).item() for part in (top, later)]
    share = top.height / later.height if weight is None else top["w"].sum() / later["w"].sum()
    gains = tree.gains(later, value="spend", weight=weight)
    assert gains["cumulative_effect"].to_list() == pytest.approx(effects)
    assert gains["extra_outcomes"].to_list() == pytest.approx([effects[0] * share * 4_000, effects[1] * 4_000])
    assert gains["cumulative_value"][-1] == pytest.approx(later.select(difference(col("spend"), weight)).item() * 4_000)
    result = tree.evaluate(later, weight=weight)
    assert (result.effect, result.qini) == pytest.approx((effects[1], share * (effects[0] - effects[1]) / 2))
    assert tree.leaf_report(later, weight=weight)["effect"][0] == pytest.approx(effects[0])


def test_a_leaf_without_an_arm_shows_no_effect(tree, later):
    for rows in (later.filter(~col("offered") | (col("tenure") > 30)), later.filter(col("tenure") > 30)):
        gains = tree.gains(rows, value="spend")
        assert gains.select("treated_rows", "effect", "effect_low", "cumulative_effect").row(0) == (0, None, None, None)
        assert gains["value"].sum() == pytest.approx(gains["cumulative_value"][-1])
        assert math.isfinite(tree.evaluate(rows).qini)
        assert "Uplift" in tree.to_html(test=rows)
    assert "effect" not in tree.leaf_report(later.select("tenure"))


def test_uneven_chances_are_refused_until_they_are_weights():
    chance = 0.2 + 0.6 * col("score")
    rows = campaign(8_000, effect=0.0, chance=chance)
    with pytest.raises(pltree.PltreeError, match=r"by 'score'.*weight="):
        fit(rows)
    weighted = rows.with_columns(w=1 / pl.when("offered").then(chance).otherwise(1 - chance))
    [leaf] = fit(weighted, weight="w").rules().to_dicts()
    assert leaf["effect"] == pytest.approx(weighted.select(difference(col("bought"), "w")).item())
    assert leaf["effect_low"] < 0 < leaf["effect_high"] < rows.select(difference(col("bought"))).item()


def test_a_table_of_counts_tells_what_its_rows_do():
    rows = campaign(30_000).select(col("tenure") // 10 * 10, "offered", "bought")
    counted = fit(rows.group_by(pl.all(), maintain_order=True).len(), weight="len")
    assert predictions(counted, 0, 90) == pytest.approx([0.4, -0.1], abs=0.04)
    assert counted.rules().select(col("treated_rows", "control_rows").sum()).sum_horizontal().item() == pytest.approx(
        10_000, rel=0.03
    )
    whole, plain = (each.rules().select("^effect.*$") for each in (counted.prune(max_leaves=1), fit(rows, max_depth=0)))
    assert whole.row(0) == pytest.approx(plain.row(0))


def test_missing_values_take_a_branch_and_missing_targets_are_left_out():
    rows = campaign().with_columns(pl.when(~IS_NEW).then("tenure"), pl.when(col("score") > 0.1).then("bought"))
    tree = fit(rows, max_leaves=2)
    assert predictions(tree, None, 90) == pytest.approx([0.4, -0.1], abs=0.07)
    assert f"{rows['bought'].null_count()} left out for a missing target" in str(tree)


def test_a_nan_is_a_missing_label_when_a_class_is_named():
    rows = campaign().with_columns(bought=pl.when(col("score") > 0.1).then(col("bought") + 1.0).otherwise(math.nan))
    expected = campaign().filter(col("score") > 0.1).select(difference(col("bought"))).item()
    assert fit(rows, positive=2.0, max_depth=0).evaluate(rows).effect == pytest.approx(expected)


def test_a_monotone_effect_never_rises():
    tree = fit(
        campaign(12_000, effect=pl.when(col("tenure").is_between(30, 60)).then(0.4).otherwise(0)),
        monotone={"tenure": -1},
    )
    found = predictions(tree, *range(100))
    assert found == sorted(found, reverse=True)
    assert found[0] > found[-1]


def test_text_outcomes_and_other_spellings_of_the_arm_give_the_same_effects(tree, later):
    def spelled(rows):
        return rows.with_columns(col("bought").replace_strict({True: "yes", False: "no"}), col("offered").cast(pl.Int8))

    options = {"max_leaves": 2, "round_to": {"tenure": 10}}
    text = pickle.loads(pickle.dumps(fit(spelled(campaign()), **options)))
    assert text.rules().equals(tree.rules())
    assert text.evaluate(spelled(later)).effect == pytest.approx(tree.evaluate(later).effect)
    other = fit(spelled(campaign()), positive="no", **options)
    assert other.rules()["effect"].to_list() == pytest.approx((-tree.rules()["effect"]).to_list())
    with pytest.raises(pltree.PltreeError, match="as in training, 'no', 'yes'"):
        text.evaluate(spelled(later).with_columns(col("bought").str.to_uppercase()))


def test_a_saved_tree_asks_for_an_expression_again(later, tmp_path):
    arm = ~col("offered")
    tree = fit(campaign(), treatment=arm, max_leaves=2)
    tree.save(tmp_path / "tree.json")
    loaded = pltree.load(tmp_path / "tree.json")
    assert loaded == tree
    assert "offered" not in tree.features
    with pytest.raises(pltree.PltreeError, match="treatment="):
        loaded.evaluate(later)
    expected = pytest.approx(-later.select(difference(col("bought"))).item())
    assert loaded.evaluate(later, treatment=arm).effect == expected
    assert tree.prune(max_leaves=1).evaluate(later).effect == expected


def test_rows_on_disk_give_the_same_tree_and_the_query_runs_once(tmp_path):
    rows, seen = campaign(30_000).sort("offered", maintain_order=True).with_columns(w=1 + col("score")), []
    options = {"treatment": col("offered") > col("offered").mean(), "weight": "w", "max_depth": 2}
    expected = fit(rows, **options)
    rows.write_parquet(tmp_path / "rows.parquet")
    watched = rows.lazy().map_batches(lambda batch: seen.append(batch.height) or batch, streamable=True)
    assert fit(tmp_path / "rows.parquet", memory_limit="1MB", **options) == expected
    assert fit(watched, memory_limit="1MB", **options | {"treatment": "offered"}).nodes().equals(expected.nodes())
    assert sum(seen) == rows.height


def test_colours_are_centred_on_zero(tree):
    def redness(each):
        colours = [line.split('fillcolor="#')[1][:6] for line in each.to_dot().splitlines() if 'fillcolor="#' in line]
        return [bytes.fromhex(colour)[0] > bytes.fromhex(colour)[2] for colour in colours]

    assert redness(tree) == [True, False]
    assert redness(fit(campaign(effect=0.1 + 0.35 * IS_NEW), max_leaves=2)) == [True, True]


def test_a_treatments_name_stays_text():
    name = "<script>\x1b"
    tree = fit(campaign(600).rename({"offered": name}), treatment=name)
    assert "<script>" not in tree.to_html()
    assert "\x1b" not in str(tree) + tree.to_dot()


def test_an_ordinary_tree_can_start_from_its_splits(tree, later):
    started = pltree.fit(later, "spend", start=tree, max_leaves=2)
    assert "treated" not in pickle.loads(pickle.dumps(started)).rules()
    assert started.rules()["mean"][0] == pytest.approx(later.filter(col("tenure") <= 30)["spend"].mean())


def test_discrete_features_are_not_taken_for_copies():
    random = np.random.default_rng(0)
    rows = campaign(12_000).with_columns(
        col("tenure") // 10, (col("score") * 10).floor(), shop=random.integers(0, 10, 12_000)
    )
    tree = fit(rows.with_columns(bought=col("bought") + (col("score") > 4) + col("shop") % 3))
    assert "copies" not in str(tree)
    assert predictions(tree, 0, 9) == pytest.approx([0.4, -0.1], abs=0.1)


def test_cross_validation_tests_the_ranking():
    found = pltree.cross_validate(campaign(), "bought", folds=2, treatment="offered")
    assert dict(found.metrics.select("metric", "mean").rows())["qini"] == pytest.approx(0.3 * 0.35 / 2, abs=0.015)
    assert "Qini" in str(found)


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("algorithm", "cart"),
        ("criterion", "poisson"),
        ("prune", "none"),
        ("ccp_alpha", 0.0),
        ("exposure", "score"),
        ("class_weight", "balanced"),
        ("quantiles", [0.5]),
        ("start", "tenure"),
        ("validation", campaign(10)),
        ("order_by", "tenure"),
        ("group_by", "tenure"),
    ],
)
def test_options_that_make_no_sense_are_refused(option, value):
    with pytest.raises(pltree.PltreeError, match=f"Leave {option}= out.*because"):
        fit(campaign(100), **{option: value})


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"offered": True}, {}, "control arm empty"),
        ({"bought": pl.when(~col("offered")).then("bought")}, {}, "treated arm empty"),
        ({"offered": pl.when(IS_NEW).then("offered")}, {}, "is missing"),
        ({"offered": col("tenure") % 3}, {}, "neither true"),
        ({"offered": col("offered").cast(pl.String)}, {}, "comparison"),
        ({"bought": col("tenure").cast(pl.String)}, {}, "positive="),
        ({}, {"treatment": "bought"}, "both made from"),
        ({}, {"treatment": "absent"}, "given as the treatment"),
        ({}, {"features": ["offered"]}, "out of features"),
    ],
)
def test_rows_that_are_no_experiment_are_refused(change, options, message):
    with pytest.raises(pltree.PltreeError, match=message):
        fit(campaign(100).with_columns(**change), **options)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda tree, rows: tree.refit(rows), "leaf_report"),
        (lambda tree, rows: tree.split(1, "score", rows), "cannot also measure"),
        (lambda tree, rows: tree.decide(threshold=0.1), "effect that would pay"),
        (lambda tree, rows: tree.to_sql(output="probability"), "effect that would pay"),
        (lambda tree, rows: tree.plot_pruning(), "qini"),
        (lambda tree, rows: tree.explain_change(rows, rows), "without treatment="),
        (lambda tree, rows: tree.compare(pltree.fit(rows, "spend", max_depth=0), rows), "an outcome"),
        (lambda tree, rows: tree.evaluate(rows.filter("offered")), "both arms"),
        (lambda tree, rows: tree.evaluate(rows.drop("offered")), "the treatment"),
        (lambda tree, rows: tree.evaluate(rows, treatment="tenure"), "neither true"),
        (lambda tree, rows: tree.evaluate(rows, target="spend"), "as in training"),
        (lambda tree, rows: pltree.fit(rows, "spend", max_depth=0).gains(rows, treatment="offered"), "Leave it out"),
    ],
)
def test_uses_that_make_no_sense_are_refused(tree, later, use, message):
    with pytest.raises(pltree.PltreeError, match=message):
        use(tree, later)


def test_the_command_line_remembers_a_treatment_in_sql(later, tmp_path, monkeypatch):
    def run(line):
        result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    monkeypatch.chdir(tmp_path)
    arm = col("offered").replace_strict({True: "mail", False: "none"})
    later.select("tenure", "bought", arm=arm).write_csv("rows.csv")
    fitted = run("""fit rows.csv -t bought --treatment "arm <> 'none'" --test-size 0.25 -o tree.json""")
    assert "effect of arm <> 'none' on bought" in fitted
    assert "Qini" in fitted
    expected = later.select(difference(col("bought"))).item()
    assert json.loads(run("evaluate tree.json rows.csv --json"))["metrics"]["effect"] == pytest.approx(expected)
    flipped = json.loads(run("""evaluate tree.json rows.csv --treatment "arm = 'none'" --gains --json"""))
    assert flipped[-1]["cumulative_effect"] == pytest.approx(-expected)
    assert json.loads(run("show tree.json --json"))["treatment"] == "arm <> 'none'"
    assert "Uplift" in run("""export tree.json --format html --test rows.csv --treatment "arm = 'mail'" """)
