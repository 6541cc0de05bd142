"""The default tells copies and counts from independent rows."""

import math

import numpy as np
import polars as pl
import pytest
from guards import ROW, A, B, copied, needs, small_columns, with_chance
from paths import patched
from tables import noise_table, predictions

import pltree
from pltree.learn.encode.repeats import Repeats

NO_REPEATS = {"prepare.find_repeats": lambda *_: Repeats()}


@needs(NO_REPEATS)
@pytest.mark.parametrize("y", [pl.col("d") > 0, pl.col("d"), (pl.col("d").rank() // 50).cast(pl.String)], ids=str)
def test_copies_of_a_row_are_held_out_together(y):
    rows = noise_table(200).select("a", "b", text=pl.when(pl.col("c") > 0).then(pl.lit("t")), y=y)
    data = copied(rows, np.arange(200) % 3 + 3).sample(fraction=1, shuffle=True, seed=0)
    validation = pltree.fit(data, "y", max_depth=6).model.training.validation
    assert validation.loss > 0.95 * validation.baseline


@needs(NO_REPEATS)
def test_neighbouring_copies_that_the_sample_misses_are_held_out_together():
    with patched({"encode.survey.SAMPLE_ROWS": 300}):
        validation = pltree.fit(copied(noise_table(300), 4), "y", max_depth=8).model.training.validation
    assert validation.loss > 0.95 * validation.baseline


@needs(NO_REPEATS)
def test_a_table_of_small_columns_three_times_over_is_not_learned_by_heart():
    assert pltree.fit(pl.concat([with_chance(small_columns(300, 4, 4), 0.5)] * 3), "y", max_depth=6).n_leaves <= 2


def customers_with_orders(customers=300, orders=4):
    rows = copied(noise_table(customers).with_columns(region=(A * B).sign().cast(pl.String)), orders)
    own = noise_table(rows.height, seed=1)
    return rows.with_columns(price=own["a"], item=own["b"].round().cast(pl.String))


def assert_orders_are_no_evidence(data, **options):
    training = pltree.fit(data, "y", max_depth=8, **options).model.training
    assert training.validation.loss > 0.95 * training.validation.baseline
    assert training.design_effect == pytest.approx(4) and "differ only in 'price', 'item'" in training.validation.method


@needs({"encode.repeats._partial_copies": lambda *_: None})
@pytest.mark.parametrize("y", [pl.col("y"), pl.col("d")], ids=str)
def test_a_customers_orders_are_held_out_together(y):
    with patched({"encode.joins.KEYS": 0}):
        assert_orders_are_no_evidence(customers_with_orders().with_columns(y=y).drop("d"))


@needs({"encode.joins.KEYS": 0})
def test_so_they_are_in_any_order():
    assert_orders_are_no_evidence(customers_with_orders().sample(fraction=1, shuffle=True, seed=0))


@needs({"encode.joins._first_rows": lambda table, columns: table.survey.sample[columns]})
@pytest.mark.parametrize("memory_limit", [None, "100KB"])
def test_and_where_the_sample_holds_one_order_of_each(memory_limit):
    with patched({"encode.survey.SAMPLE_ROWS": 500, "encode.joins.CHANCE_ROWS": 2400}):
        assert_orders_are_no_evidence(customers_with_orders(1000), memory_limit=memory_limit)


def with_orders_own(**columns):
    """12 rows for each of 200 customers, with columns in which neighbours often agree too."""
    return customers_with_orders(200, 12).with_columns(**columns)


HABITS = {
    name: pl.when(noise_table(2400, seed=2)[draw] < 0.5).then(ROW // 12 * step % 4).otherwise(ROW % 4)
    for name, draw, step in [("channel", "a", 1), ("payment", "b", 3)]
}
ORDER_TOTAL = pl.lit(noise_table(800, seed=3)["a"]).gather(ROW // 3)


@needs({"encode.joins._end_of_plateau": lambda changes: len(changes) - 1})
@pytest.mark.parametrize("columns", [{"year": ROW // 6 % 2 + ROW // 12 % 3}, {"total": ORDER_TOTAL}, HABITS], ids=list)
def test_what_changes_less_often_than_the_rows_is_not_therefore_the_customers(columns):
    with patched({"encode.joins.KEYS": 0}):
        assert design_effect(with_orders_own(**columns)) == pytest.approx(12)


@needs({"encode.joins.WIDE": 100})
def test_after_two_joins_and_a_shuffle_it_is_the_customers_that_are_kept_together():
    data = with_orders_own(total=ORDER_TOTAL).sample(fraction=1, shuffle=True, seed=0)
    assert design_effect(data) == pytest.approx(12)


@needs({"encode.repeats._MANY_TRAITS": 100})
@pytest.mark.parametrize("own", [["price", "item"], []], ids=["same rows", "own columns"])
def test_the_few_subjects_of_a_study_are_not_learned_by_heart(own):
    assert design_effect(customers_with_orders(40, 30).drop(own).with_columns(age=ROW // 30 % 7)) == pytest.approx(30)


def test_the_summary_says_how_to_validate_on_groups_that_come_again():
    data = customers_with_orders()
    assert "pass a column of row numbers as group_by=" in str(pltree.fit(data, "y"))
    tree = pltree.fit(data.with_row_index(), "y", group_by="index")
    assert (predictions(tree, data) == data["y"]).mean() > 0.75


def design_effect(data):
    return pltree.fit(data, "y", max_depth=0).model.training.design_effect


def sales(rows=3000, shops=100):
    """Each with its shop's code and two traits."""
    shop = small_columns(rows, 1, shops)["a"]
    traits = noise_table(shops)[shop].select(north=A, east=B)
    return traits.with_columns(shop=shop.cast(pl.String), amount=noise_table(rows, seed=1)["a"])


@needs({"encode.joins.ALL_AT_ONCE": 0})
def test_states_that_change_slowly_but_each_at_its_own_times_are_no_customers():
    changes = np.random.default_rng(0).random((3000, 5)) < 0.3
    states = pl.DataFrame(changes.cumsum(axis=0) % 3, list("abcde"), orient="row")
    data = states.with_columns((pl.all() * 10).name.suffix(" again"), noise=noise_table(3000)["a"], y=A + B > 2)
    with patched({"encode.joins.MOST_RETURNS": 100}):
        assert design_effect(data) == 1


@needs({"encode.joins.MOST_RETURNS": 100})
def test_nor_are_kinds_of_row_that_come_back_again_and_again():
    kinds = small_columns(600, 1, 60)["a"]
    data = copied(with_chance(small_columns(60, 8, 9), 0.5)[kinds], 3).with_columns(own=noise_table(1800, seed=1)["a"])
    with patched({"encode.joins.KEYS": 0}):
        assert design_effect(data) == 1


@needs({"encode.joins._has_many_values": lambda _: False})
def test_but_customers_may_come_back_in_each_months_file():
    months = pl.concat([copied(noise_table(200), 3)] * 6)
    with patched({"encode.joins.KEYS": 0}):
        assert design_effect(months.with_columns(price=noise_table(3600, seed=1)["a"])) == pytest.approx(18)


@needs({"encode.joins._has_many_values": lambda _: True})
def test_nor_are_the_varieties_of_a_table_that_is_sorted_by_them():
    varieties = copied(with_chance(small_columns(60, 8, 4), 0.5), 12)
    assert design_effect(varieties.with_columns(weather=ROW // 2 % 97 % 5, size=noise_table(720)["a"])) < 3


@needs({"encode.joins.WIDE": 0})
def test_a_code_and_its_traits_are_not_taken_for_the_customers_of_a_wider_block():
    shops = sales(600).with_columns(y=pl.col("north") > 0)
    data = copied(shops, 3).with_columns(own=noise_table(1800, seed=1)["a"]).sample(fraction=1, shuffle=True, seed=0)
    assert design_effect(data) == pytest.approx(3)


@needs({"encode.joins.PLATEAU": 0})
def test_nor_are_they_peeled_from_it():
    shops = sales(600, 300).sort("shop").with_columns(y=pl.col("north") > 0).drop("shop")
    data = copied(shops, 2).with_columns(own=noise_table(1200, seed=1)["a"])
    assert design_effect(data) == pytest.approx(2)


@needs({"encode.repeats._agree_on_target": lambda *_: True})
def test_nor_are_shops_whose_first_rows_share_a_target_only_because_they_were_sorted_by_it():
    with patched({"encode.joins.CHANCE_ROWS": 1000}):
        assert design_effect(with_chance(sales(), 0.5).sort("y", "shop")) == 1


@needs({"encode.repeats._FEWEST_TRAITS": 0})
def test_a_code_with_its_name_is_looked_up():
    data = sales().select("shop", "amount", name="shop " + pl.col("shop"), y=pl.col("north") > 0)
    assert predictions(pltree.fit(data, "y"), data).equals(data["y"])


@needs({"encode.repeats._MANY_REPEAT": 0})
def test_a_block_of_customers_with_only_zeros_is_no_join():
    spent = noise_table(2000, columns=10).select(pl.exclude("y") * (ROW >= 1000))
    assert design_effect(spent.rename({"a": "y"}).with_columns(age=noise_table(2000, seed=1)["a"])) == 1


def noise_in_small_columns(rows):
    return with_chance(small_columns(rows, 4, 4), 0.5)


@needs({"encode.repeats._are_too_even": lambda *_: False})
def test_uneven_copies_of_small_columns_show_in_their_counts():
    data = copied(noise_in_small_columns(400), np.arange(400) % 3 + 2).sample(fraction=1, shuffle=True, seed=0)
    assert pltree.fit(data, "y", max_depth=6).n_leaves <= 2


@needs({"encode.repeats._share_side_by_side": lambda _: 0.0})
def test_uneven_copies_of_small_columns_show_by_lying_side_by_side():
    data = copied(noise_in_small_columns(400), np.random.default_rng(0).geometric(0.4, 400))
    assert pltree.fit(data, "y", max_depth=6).n_leaves <= 2


@needs({"encode.repeats._SORTED": math.inf})
@pytest.mark.parametrize("columns, values, by", [(4, 4, "abc"), (4, 4, "abcdy"), (1, 80, "ay"), (2, 9, "aby")])
def test_sorted_rows_are_no_copies(columns, values, by):
    data = with_chance(small_columns(1000, columns, values), 0.5).sort(*by)
    assert pltree.fit(data, "y", max_depth=0).model.training.design_effect == 1


@needs({"encode.repeats._MOST_COPIES": 100})
def test_a_balanced_design_is_no_sign_of_copies():
    data = pl.select(shop=pl.int_range(1000) % 60).select(pl.col("shop").cast(pl.String), y=pl.col("shop") % 7 < 3)
    assert predictions(pltree.fit(data, "y"), data).equals(data["y"])


@needs({"encode.repeats._scatter": lambda _: 0})
@pytest.mark.parametrize("kept", [1, 0.95])
def test_a_panel_is_no_sign_of_copies(kept):
    data = with_chance(pl.select(shop=pl.int_range(8000) % 2000), 0.1).sample(fraction=kept, shuffle=True, seed=0)
    assert pltree.fit(data, "y", max_depth=0).model.training.design_effect == 1


@needs({"encode.repeats._SMALL_COUNT": math.inf})
def test_survey_weights_on_distinct_rows_of_small_columns_are_no_counts():
    data = noise_in_small_columns(300).unique(maintain_order=True).with_columns(w=200 + ROW * 7919 % 5000)
    assert pltree.fit(data, "y", weight="w", max_depth=4).n_leaves == 1


@needs({"encode.repeats._SMALL_COUNT": 0})
def test_a_sparse_table_of_counts_is_known_by_its_small_counts():
    counts = noise_in_small_columns(300).group_by(pl.all()).len()
    assert pltree.fit(counts, "y", weight="len", max_depth=0).model.training.weights_are_counts


@needs({"encode.repeats._FEW_KINDS": math.inf})
def test_the_means_of_groups_with_their_sizes_are_no_counts():
    rows = with_chance(small_columns(4000, 4, 5), 0.1)
    means = rows.group_by("a", "b", "c", "d", maintain_order=True).agg(pl.col("y").mean(), n=pl.len())
    assert pltree.fit(means, "y", weight="n").n_leaves <= 3


def test_counts_of_classes_that_follow_from_the_features_are():
    counts = small_columns(4000, 4, 4).with_columns(y=(A * B + pl.col("c")) % 3 == 0).group_by(pl.all()).len()
    assert pltree.fit(counts, "y", weight="len", max_depth=0).model.training.weights_are_counts


def test_the_dummies_of_one_column_are_no_traits():
    shops = small_columns(3000, 1, 30)
    data = shops.to_dummies().with_columns(y=noise_table(30)["a"][shops["a"]])
    assert design_effect(data) == 1


@needs({"encode.repeats._BEYOND_CHANCE": 1e-9})
def test_rows_that_match_by_chance_are_no_copies():
    tree = pltree.fit(with_chance(small_columns(1000, 6, 2), 0.2 + 0.3 * A + 0.3 * B), "y")
    assert (tree.used_features, tree.model.training.design_effect) == (["a", "b"], 1)


@needs({"encode.repeats._FEW_KINDS": 0})
def test_a_code_with_its_name_is_no_sign_of_copies():
    data = small_columns(600, 1, 6).with_columns(name=pl.format("shop {}", A), region=A * 10, y=A % 2 == 0)
    assert predictions(pltree.fit(data, "y"), data).equals(data["y"])


@needs({"encode.repeats._MIXED_SHARE": math.inf})
def test_nor_are_many_codes_whose_targets_differ_now_and_then():
    data = with_chance(small_columns(6000, 1, 60).with_columns(name=pl.format("shop {}", A)), 0.03 + 0.94 * (A % 2))
    assert pltree.fit(data, "y").used_features == ["name"]


@needs(NO_REPEATS)
@pytest.mark.parametrize("y", [A + B + pl.col("noise") > 1, (A + B + pl.col("noise")).round()], ids=str)
def test_a_table_of_counts_gives_the_tree_of_its_rows(y):
    rows = small_columns(2000, 2, 2).with_columns(noise=noise_table(2000)["a"]).select("a", "b", y=y)
    counted = pltree.fit(rows.group_by(pl.all()).len().sort(pl.all()), "y", weight="len")
    assert counted.nodes()["weight"].to_list() == pytest.approx(pltree.fit(rows, "y").nodes()["weight"].to_list())


@needs({"prepare.find_repeats": lambda *_: Repeats(weights_are_counts=True)})
def test_large_survey_weights_are_no_evidence():
    data = noise_table(300).with_columns(w=20_000 + ROW * 7919 % 50_000)
    assert pltree.fit(data, "y", weight="w", max_depth=4).n_leaves == 1
