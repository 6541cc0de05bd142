"""A column's dtype may change between training and scoring. The answer is then right, or an error."""

import datetime as dt
import math
from decimal import Decimal
from fractions import Fraction

import polars as pl
import pytest
from random_models import POOLS, enlarged, fan, generated, stump

from pltree import PltreeError
from pltree.tree.values import to_series

BIG = 2**60
UNITS = {"ms": 10**6, "us": 10**3, "ns": 1}

NUMBERS = [
    pl.Series([-128, 0, 97, 98, 127, None], dtype=pl.Int8),
    pl.Series([-(2**63), 2**24, 2**24 + 1, 2**53, 2**53 + 1, BIG - 1, BIG, BIG + 1, BIG + 2, 2**63 - 1]),
    pl.Series([0, 1, BIG + 1, BIG + 2, 2**64 - 1], dtype=pl.UInt64),
    pl.Series([-(2**127), 1, BIG + 1, 2**127 - 1], dtype=pl.Int128),
    pl.Series([0, BIG + 1, BIG + 2, 2**127, 2**128 - 1], dtype=pl.UInt128),
    pl.Series([-0.0, 0.5, 1, 97.5, 98, 2052, math.inf, math.nan, None], dtype=pl.Float16),
    pl.Series(
        [-math.inf, 0.3, 0.5, 1, 97.5, 97.50001, 2**24, 2**24 + 2, 2**24 + 4, BIG, math.nan, None], dtype=pl.Float32
    ),
    pl.Series([-math.inf, -0.0, 1e-300, 0.5, 1, 97.5, 97.5 + 1e-13, 2**53, BIG - 128, BIG, 1e300, math.nan, None]),
    pl.Series([Decimal("-0.01"), Decimal("0.50"), Decimal(1), Decimal("97.50"), Decimal("97.51"), None]),
    pl.Series([Decimal(x) for x in (1 - 10**38, 0, 1, 100, BIG, BIG + 1, BIG + 2, 10**38 - 1)]),
    pl.Series([Decimal(x) for x in (f"{BIG}.9", f"{BIG + 1}.0", f"{BIG + 1}.1")]),
]
CUTS = [
    (pl.Int64(), (0.5, 97.5)),
    (pl.Int64(), (-128, 0, 97, 2051, 2**24 + 1)),
    (pl.Float32(), (0.3, 1, 2**24 + 3)),
    (pl.Int64(), (-0.5, 2**24 + 0.5)),
    (pl.Int64(), (0.5, 2**53, BIG - 1, BIG + 1)),
    (pl.UInt128(), (0.5, 2**127, 2**128 - 2)),
    (pl.Float32(), (-math.inf, 97.5, 2**24 + 1.0, 2.0**60)),
    (pl.Float64(), (-1e300, 1e-310, 0.5, 97.5, 2.0**53, 2.0**60, 1e30)),
    (pl.Decimal(10, 2), (Decimal("-0.005"), Decimal("97.505"))),
    (pl.Decimal(38, 0), (Decimal("0.5"), Decimal(f"{BIG}.5"), Decimal(10**38 - 2))),
]
CODES = [
    (pl.Int64(), [-128, 0, 1, 97, 100, 2**24 + 1]),
    (pl.Int64(), [-(2**63), 1, 100, BIG, BIG + 1]),
    (pl.Float64(), [-math.inf, 0.0, 0.5, 97.5, 2.0**60]),
    (pl.Decimal(10, 2), [Decimal("0.50"), Decimal("1.00")]),
]


@pytest.fixture(params=["nested", "auto", "table", "fastest", "python"])
def branches(request):
    """For a tree of one split: the branch that each value takes."""

    def run(tree, values):
        rows = values.to_frame("x")
        if request.param in ("auto", "fastest"):
            tree, rows = enlarged(tree, rows)
        leaf = generated(tree).leaf() if request.param == "python" else tree.leaf_expr(form=request.param)
        return (rows.lazy().select(leaf).collect()["leaf"] - 1).to_list()

    return run


def intervals(values, cuts):
    return [len(cuts) + 1 if x is None or x != x else sum(x > cut for cut in cuts) for x in values]


def positions(values, known):
    return [len(known) + 1 if x is None or x != x else [*known, x].index(x) for x in values]


@pytest.mark.parametrize("dtype, cuts", CUTS)
def test_numbers_replace_one_another(branches, dtype, cuts):
    tree = stump(dtype, *cuts)
    for column in NUMBERS:
        assert branches(tree, column) == intervals(column, cuts), column


@pytest.mark.parametrize("dtype, codes", CODES)
def test_codes_are_matched_by_value(branches, dtype, codes):
    tree = fan(dtype, codes)
    for column in NUMBERS:
        assert branches(tree, column) == positions(column, codes), column


@pytest.mark.parametrize("text", ["0.1", "0.15", "0.105"])
def test_a_float_and_a_decimal_that_read_alike_are_equal(branches, text):
    as_float, as_decimal = pl.Series([float(text)]), pl.Series([Decimal(text)], dtype=pl.Decimal(38, 30))
    for dtype, value, column in [(pl.Float64(), float(text), as_decimal), (pl.Decimal(9, 3), Decimal(text), as_float)]:
        assert branches(stump(dtype, value), column) == [0]
        assert branches(fan(dtype, [value]), column) == [0]


@pytest.mark.parametrize("form", ["nested", "table", "fastest"])
@pytest.mark.parametrize("cut", [97.5, 97.0])
def test_the_last_digit_of_a_decimal_counts(form, cut):
    tree, rows = enlarged(stump(pl.Int64(), cut), pl.DataFrame({"x": [Decimal(cut), Decimal(f"{cut}{1:031}")]}))
    assert rows.select(tree.leaf_expr(form=form))["leaf"].to_list() == [1, 2]


@pytest.mark.parametrize("kind", [pl.Datetime, pl.Duration])
@pytest.mark.parametrize("trained", UNITS)
def test_time_units_replace_one_another(branches, kind, trained):
    marks = [-1_000_001, -1, 0, 1, 1000, 1_000_000]
    ticks = [-(2**62), -1_000_001, -1001, -1000, -999, -1, 0, 1, 999, 1000, 1001, 10**6, 10**6 + 1, 2**62]
    by_cut, by_value = stump(kind(trained), *marks), fan(kind(trained), marks)
    for unit in UNITS:
        exact = [*(Fraction(tick * UNITS[unit], UNITS[trained]) for tick in ticks), None]
        column = to_series([*ticks, None], kind(unit))
        assert branches(by_cut, column) == intervals(exact, marks)
        assert branches(by_value, column) == positions(exact, marks)


def test_an_instant_is_the_same_in_any_time_zone(branches):
    times = pl.Series([dt.datetime(1970, 1, 1, hour, tzinfo=dt.UTC) for hour in (0, 1, 2)])
    tree = stump(pl.Datetime("ms", "Asia/Seoul"), 3_600_000)
    for zone in ("UTC", "America/New_York"):
        assert branches(tree, times.dt.convert_time_zone(zone)) == [0, 0, 1]


@pytest.mark.parametrize("trained", [pl.String(), pl.Enum(["b", "a"])])
@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(["new", "a", "b"])])
def test_text_is_matched_by_its_text(branches, trained, dtype):
    assert branches(fan(trained, ["b", "a"]), pl.Series(["a", "new", None, "b"], dtype=dtype)) == [1, 2, 3, 0]


def test_a_column_of_nulls_alone_is_missing(branches):
    for dtype, values in POOLS.values():
        assert branches(fan(dtype, [values[0]]), pl.Series([None, None])) == [2, 2]
        if dtype.is_numeric() or dtype.is_temporal():
            assert branches(stump(dtype, values[0]), pl.Series([None, None])) == [2, 2]


UNLIKE = ["int", "date", "datetime", "zoned", "duration", "time", "boolean", "text"]


@pytest.mark.parametrize("trained", UNLIKE)
def test_any_other_change_is_an_error_that_names_the_column(branches, trained):
    dtype, values = POOLS[trained]
    tree = fan(dtype, values[:1]) if trained in ("boolean", "text") else stump(dtype, values[2])
    others = [to_series(POOLS[pool][1], POOLS[pool][0]) for pool in UNLIKE if pool != trained]
    for column in [*others, pl.Series([[1]]), pl.Series([{"a": 1}]), pl.Series([b"1"])]:
        with pytest.raises((pl.exceptions.PolarsError, PltreeError), match=r"[Cc]olumn 'x'"):
            branches(tree, column)
        with pytest.raises(PltreeError, match="'x'"):
            tree.predict(column.to_frame("x"))
