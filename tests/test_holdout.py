import datetime as dt
import itertools
import math

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.io.plugins import register_io_source
from polars.testing import assert_frame_equal

import pltree
from pltree import PltreeError, train_test_split

WAYS = [{}, {"stratify": "origin"}, {"group_by": "tailnum"}, {"group_by": ["month", "day"]}, {"order_by": "time_hour"}]

DAYS = pl.date_range(dt.date(2023, 6, 1), dt.date(2024, 4, 25), eager=True)


def restless(frame):
    """A LazyFrame whose rows come in another order on every run, as a join's may."""
    runs = itertools.count()
    return register_io_source(
        lambda columns, predicate, *_: iter(
            [
                frame.sample(fraction=1, shuffle=True, seed=next(runs))
                .filter(True if predicate is None else predicate)
                .select(columns or pl.all())
            ]
        ),
        schema=frame.schema,
    )


@pytest.mark.parametrize("options", WAYS, ids=str)
def test_parts_are_the_same_eager_or_lazy_and_keep_every_row_in_order(flights, options, tmp_path):
    data = flights.gather_every(10).with_row_index()
    data.write_parquet(tmp_path / "t.parquet")
    train, test = train_test_split(data, test_size=0.2, **options)
    assert test.height == pytest.approx(1600, abs=20)
    assert_frame_equal(train.merge_sorted(test, "index"), data)
    for lazy in [data.lazy(), tmp_path, pl.scan_parquet(tmp_path).filter(pl.col("year") > 0)]:
        assert_frame_equal(train_test_split(lazy, test_size=0.2, **options)[1].collect(), test)


@pytest.mark.parametrize("options", WAYS, ids=str)
def test_a_query_with_no_fixed_order_is_split_the_same_way_every_time(flights, options):
    data = pl.concat([flights.gather_every(100)] * 2)
    query = restless(data)
    train, test = train_test_split(query, **options)
    assert_frame_equal(pl.concat([train.collect(), test.collect()]), data, check_row_order=False)
    assert_frame_equal(train_test_split(query, **options)[1].collect(), test.collect(), check_row_order=False)


@pytest.mark.parametrize(
    "query", [lambda f: f.group_by("tailnum").len(), lambda f: f.select(pl.col("tailnum").unique())]
)
def test_no_row_of_an_aggregate_is_in_both_parts(flights, query):
    parts = [part.collect()["tailnum"] for part in train_test_split(query(flights.lazy()))]
    assert pl.concat(parts).sort().equals(flights["tailnum"].unique().sort())


@settings(max_examples=30)
@given(st.lists(st.sampled_from(["a", "b", "c", None]), min_size=10, max_size=60), st.floats(0.1, 0.9), st.integers())
def test_each_stratum_gets_its_share_even_of_identical_rows(labels, share, seed):
    train, test = train_test_split(
        pl.DataFrame({"*": labels}, {"*": pl.String}), test_size=share, stratify="*", seed=seed
    )
    assert (train.height, test.height) == (len(labels) - test.height, round(len(labels) * share))
    for label in set(labels):
        assert abs(test.to_series().to_list().count(label) - labels.count(label) * share) <= 1


def test_a_query_on_a_csv_is_split_as_its_rows_in_memory_are(tmp_path):
    rows = pl.DataFrame({"x": range(100, 0, -1)})
    rows.write_csv(tmp_path / "t.csv")
    query = pltree.scan_csv(tmp_path / "t.csv").filter(pl.col("x") > 0)
    assert_frame_equal(train_test_split(query)[1].collect(), train_test_split(rows)[1])


def test_no_group_straddles(flights):
    train, test = train_test_split(flights, group_by="tailnum")
    assert not set(train["tailnum"]) & set(test["tailnum"])


@pytest.mark.parametrize("missing", [None, math.nan])
def test_the_latest_times_are_tested_and_equal_ones_stay_together(missing):
    train, test = train_test_split(pl.DataFrame({"t": [2.0, missing, 1.0, 2.0, 2.0, 0.0]}), order_by="t")
    assert (train.height, test["t"].to_list()) == (3, [2, 2, 2])


def test_the_seed_alone_decides_in_every_version():
    data = pl.DataFrame({"x": range(20)})
    assert train_test_split(data)[1]["x"].to_list() == [10, 11, 13, 14, 15]
    assert train_test_split(data, seed=1)[1]["x"].to_list() != [10, 11, 13, 14, 15]


def test_periodic_rows_are_sampled_evenly():
    _, test = train_test_split(pl.DataFrame({"x": range(40_000)}))
    for period in (2, 4, 7, 16):
        assert (test["x"] % period).value_counts()["count"].to_list() == pytest.approx(
            [10_000 / period] * period, rel=0.15
        )


@pytest.mark.parametrize(
    ("options", "mentions"),
    [
        ({"test_size": 20}, "share"),
        ({"test_size": 0.01}, "empty"),
        ({"stratify": "z"}, "'z'"),
        ({"group_by": "same"}, "two groups"),
        ({"order_by": "same"}, "two values"),
        ({"group_by": "x", "order_by": "x"}, "only one"),
    ],
)
def test_an_impossible_split_is_refused(options, mentions):
    with pytest.raises(PltreeError, match=mentions):
        train_test_split(pl.DataFrame({"x": [1, 2, 3], "same": 1}), **options)


@pytest.mark.parametrize("form", ["%m/%d/%Y", "%d.%m.%Y", "%d%m%Y", "%b %Y", "%Y-%-m-%-d", "%Y-%b", "%y-%m-%d", "%B"])
def test_text_that_the_alphabet_does_not_order_in_time_is_refused(form):
    rows = pl.DataFrame({"day": DAYS.dt.strftime(form), "x": range(len(DAYS))}).with_columns(y=pl.col("x") % 2 == 0)
    with pytest.raises(PltreeError, match=r"'day'.*to_date"):
        train_test_split(rows, order_by="day")
    with pytest.raises(PltreeError, match=r"'day'.*to_date"):
        pltree.fit(rows, "y", order_by="day")


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%Y%m%d", "%Y/%m", "FY%Y"])
def test_text_that_starts_with_the_year_is_in_order(form):
    train, test = train_test_split(pl.DataFrame({"text": DAYS.dt.strftime(form), "day": DAYS}), order_by="text")
    assert train["day"].max() < test["day"].min()
