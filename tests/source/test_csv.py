import datetime as dt
import gzip
import re

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from pltree import PltreeError, fit, read_csv, scan_csv, train_test_split


@pytest.mark.parametrize("separator", [",", ";", "\t", "|"])
@pytest.mark.parametrize("above", ["", "\ufeff", "Penguins of Palmer\n\n"])
def test_a_table_comes_back_as_it_was_written(penguins, csv, separator, above):
    path = csv(above + penguins.write_csv(separator=separator), "a [1].csv")
    assert_frame_equal(read_csv(path), penguins)


@pytest.mark.parametrize(
    "values",
    [
        ["Yes", "No"],
        ["T", "F"],
        ["00501", "10001"],
        ["#1", "#2"],
        ["Nan", "Inf"],
        ["NA", "EU"],
        ["12345678901234567890123", "2"],
        ["A", "B", "C", "1"],
        ["18-25", "26-35"],
        ["20-45-67", "12-11-10"],
        ["18.00.00", "09.10.11"],
        ["Gold", "gold"],
    ],
)
def test_labels_and_codes_stay_as_typed(cells, values):
    assert read_csv(cells(*values))["x"].to_list() == values


@pytest.mark.parametrize(
    ("values", "advice", "options", "expected"),
    [
        (["1", "?", "?", " ?"], "null_values=['?']", {"null_values": "?"}, [1, None, None, None]),
        (["1,5", "2"], "with decimal_comma=True (", {"decimal_comma": True}, [1.5, 2]),
        (["1,234", "5"], "decimal_comma=True or thousands=','", {"thousands": ","}, [1234, 5]),
        (["1.234,5", "7"], "thousands='.'", {"decimal_comma": True, "thousands": "."}, [1234.5, 7]),
        (["1", "2", "3+"], "nominal=['x']", {"nominal": ["x"]}, ["1", "2", "3+"]),
        (["$5", "$7"], "'$5'", {"nominal": "x"}, ["$5", "$7"]),
        (["01/02/2024"], "date_format='%m/%d/%Y'", {"date_format": "%m/%d/%Y"}, [dt.date(2024, 1, 2)]),
        (["25/02/24"], "date_format='%d/%m/%y'", {"date_format": "%d/%m/%y"}, [dt.date(2024, 2, 25)]),
        (["13/06/50"], "century", {"date_format": "%d/%m/%y"}, [dt.date(2050, 6, 13)]),
        (["13.06.99"], "century", {"date_format": "%d.%m.%y"}, [dt.date(1999, 6, 13)]),
        (["13-06-99"], "century", {"date_format": "%d-%m-%y"}, [dt.date(1999, 6, 13)]),
        (["13-Jun-99"], "date_format='%d-%B-%y'", {"date_format": "%d-%B-%y"}, [dt.date(1999, 6, 13)]),
        (["2024-01-02", "?"], "null_values=['?']", {"null_values": ["?"]}, [dt.date(2024, 1, 2), None]),
        (["Jan. 5 2024"], "date_format='%d %b %Y'", {"date_format": "%b. %d %Y"}, [dt.date(2024, 1, 5)]),
        (["1/2/2024 9:30"], "date_format=", {"date_format": "%d/%m/%Y %H:%M"}, [dt.datetime(2024, 2, 1, 9, 30)]),
    ],
)
def test_a_doubtful_column_is_refused_and_the_advice_works(cells, values, advice, options, expected):
    path = cells(*values)
    with pytest.raises(PltreeError, match="'x'") as refusal:
        read_csv(path)
    assert advice in str(refusal.value)
    assert read_csv(path, **options)["x"].to_list() == expected


def test_a_mark_far_down_the_file_is_found(cells):
    with pytest.raises(PltreeError, match="'n/a' on line 120,002"):
        read_csv(cells(*range(120_000), "n/a"))


def test_bands_are_categories_but_a_bound_among_numbers_is_refused(cells):
    bands = ["<0", "0<=X<200", ">=200", "no account"] * 5
    assert read_csv(cells(*bands))["x"].to_list() == bands
    with pytest.raises(PltreeError, match="should hold numbers"):
        read_csv(cells("<0.1", "<0.1", "0.4"))


def test_a_spoiled_column_that_is_not_read_does_no_harm(cells):
    assert scan_csv(cells(1, "?")).select("row").collect()["row"].to_list() == [0, 1]


def test_a_numeric_mark_matches_however_it_is_written(cells):
    assert read_csv(cells("-200", "-200,0", "2"), decimal_comma=True, null_values="-200")["x"].to_list() == [
        None,
        None,
        2,
    ]


@pytest.mark.parametrize(
    ("values", "last"),
    [
        (["25/01/2024", "01/02/2024"], dt.date(2024, 2, 1)),
        (["01/25/2024", "01/02/2024"], dt.date(2024, 1, 2)),
        (["2024-01-02"], dt.date(2024, 1, 2)),
        (["2024-01-02T03:04:05+01:00"], dt.datetime(2024, 1, 2, 2, 4, 5, tzinfo=dt.UTC)),
        (["2024-01-02 03:04:05", "2024-01-02 03:04:05.5"], dt.datetime(2024, 1, 2, 3, 4, 5, 500_000)),
        (["5 Jan 2024", "05 March 2024"], dt.date(2024, 3, 5)),
        (["Jan 5, 2024"], dt.date(2024, 1, 5)),
        (["1/25/2024 1:30 PM"], dt.datetime(2024, 1, 25, 13, 30)),
        (["03:04:05"], dt.time(3, 4, 5)),
    ],
)
def test_dates_that_can_mean_one_thing_are_read(cells, values, last):
    assert read_csv(cells(*values))["x"][-1] == last


@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        (["10001", "1.0"], pl.String(), pl.Series(["10001", "1.0"])),
        (["007", "8"], pl.Int64(), pl.Series([7, 8])),
        (["1.5"], pl.Int64(), pl.Series([1.5])),
        (["0.1"], pl.Float32(), pl.Series([0.1], dtype=pl.Float32)),
        (["True", "false"], pl.Boolean(), pl.Series([True, False])),
        ([""], pl.Date(), pl.Series([None], dtype=pl.Date)),
        (["2024-01-02"], pl.Datetime("ms"), pl.Series([dt.datetime(2024, 1, 2)], dtype=pl.Datetime("ms"))),
        (
            ["2024-01-02 00:00:00.000000007"],
            pl.Datetime("ns"),
            pl.Series([1704153600000000007]).cast(pl.Datetime("ns")),
        ),
    ],
)
def test_in_scoring_the_models_dtypes_decide(cells, values, dtype, expected):
    read = read_csv(cells(*values), dtypes={"x": dtype})
    assert_frame_equal(read.select("x"), expected.to_frame("x"))


def test_in_scoring_only_the_models_columns_are_refused(cells):
    path = cells(1, "?")
    assert read_csv(path, dtypes={"row": pl.Int64()})["x"].to_list() == ["1", "?"]
    with pytest.raises(PltreeError, match="null_values"):
        read_csv(path, dtypes={"x": pl.Int64()})


@pytest.mark.parametrize(("encoding", "word"), [("cp1252", "5 € café"), ("cp949", "서울"), ("utf-16", "서울")])
def test_another_encoding_must_be_named(csv, encoding, word):
    path = csv(f"x,y\n{word},1\n", encoding=encoding)
    with pytest.raises(PltreeError, match="encoding="):
        read_csv(path)
    assert read_csv(path, encoding=encoding).rows() == [(word, 1)]


def test_a_padded_title_is_skipped_and_a_repeated_header_is_no_row(csv):
    path = csv("Fires,,\nday, rain ,class\n1,0.5,fire  \nday, rain ,class\n2,0,fire\n")
    assert read_csv(path, skip_rows=1).equals(read_csv(path))
    assert read_csv(path).to_dicts() == [
        {"day": 1, "rain": 0.5, "class": "fire"},
        {"day": 2, "rain": 0.0, "class": "fire"},
    ]


def test_row_labels_are_no_feature(csv):
    path = csv(",x\n0,a\n1,b\n")
    assert read_csv(path).columns == ["x"]
    assert read_csv(path, index=True).rows() == [(0, "a"), (1, "b")]


def test_several_files_are_typed_together(csv, tmp_path):
    csv("zip,n\n10001,1\n", "1.csv")
    (tmp_path / "2.csv.gz").write_bytes(gzip.compress(b"n;zip\n2.5;00501\n"))
    assert read_csv(tmp_path).rows() == [("10001", 1.0), ("00501", 2.5)]


def test_any_column_name_works(csv):
    assert read_csv(csv("*,a,A,value,^a$\n1,2,3,4,5\n")).to_dicts() == [{"*": 1, "a": 2, "A": 3, "value": 4, "^a$": 5}]


@pytest.mark.parametrize(
    ("text", "mentions"),
    [("", "empty"), ("a,a\n1,2\n", "more than once"), ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "same number")],
)
def test_what_is_no_table_is_refused(csv, text, mentions):
    with pytest.raises(PltreeError, match=mentions):
        read_csv(csv(text))


def test_true_and_false_are_booleans_in_any_letter_case(cells):
    assert read_csv(cells("True", "true", "TRUE", "", "False"))["x"].to_list() == [True, True, True, None, False]


def test_a_code_that_was_written_as_a_float_is_the_same_code(cells):
    assert read_csv(cells("1", "1.0", "", "-2.0"), nominal="x")["x"].to_list() == ["1", "1", None, "-2"]
    assert read_csv(cells("1.0", "1.10"), nominal="x")["x"].to_list() == ["1.0", "1.10"]


def test_accents_that_are_stored_in_two_ways_are_one_category(cells):
    assert read_csv(cells("caf\xe9", "cafe\u0301"))["x"].to_list() == ["caf\xe9"] * 2
    assert read_csv(cells("cafe\u0301"))["x"].to_list() == ["cafe\u0301"]


def test_each_column_has_its_own_date_format(csv):
    path = csv("eu,us,dots\n25/01/2024,01/25/2024,25.1.2024\n01/02/2024,02/01/2024,1.2.2024\n")
    assert read_csv(path).row(1) == (dt.date(2024, 2, 1),) * 3


def test_two_given_formats_do_not_settle_an_ambiguous_date(cells):
    with pytest.raises(PltreeError, match="more than one way"):
        read_csv(cells("01/02/2024"), date_format=["%d/%m/%Y", "%m/%d/%Y"])


@pytest.mark.parametrize("units", ["kg,mm,", "%,mm,none", "kg,,", "-,mm,-", "-,-,-"])
def test_the_advice_for_a_row_of_units_is_to_remove_it(csv, units):
    tree = fit(csv("mass,length,y\n1,2,a\n3,2,b\n"), "y", algorithm="cart")
    path = csv(f"mass,length,y\n{units}\n1,2,a\n3,?,b\n")
    for use in (read_csv, tree.predict):
        with pytest.raises(PltreeError, match=r"(?s)on line 2.*such as units, remove it") as refusal:
            use(path)
        assert "null_values" not in str(refusal.value)


@pytest.mark.parametrize("rows", ["?,a\n1,b\n2,b\n", "unknown,a\n1,b\n2,b\nunknown,b\n"])
def test_a_mark_in_the_first_row_is_no_unit(csv, rows):
    with pytest.raises(PltreeError, match="null_values="):
        read_csv(csv("x,y\n" + rows))


@pytest.mark.parametrize("usual", ["7", "7.5", "7.0", "01/02/2024", "2024-01-02", "true", "word", ""])
@pytest.mark.parametrize("late", ["8", " 8", "007", "8.5", "1" * 30, "nan", "?", "-200", "25/01/2024", "01/25/24", ""])
def test_a_late_value_counts_as_an_early_one_does(cells, usual, late):
    """The first 2,000 values are profiled in the plain way, and later ones by shortcuts."""

    def outcome(*values):
        try:
            column = read_csv(cells(*values), null_values="-200")["x"]
            return column.dtype, repr(column.sort().to_list())
        except PltreeError as error:
            return re.sub(r"line [\d,]+", "", str(error))

    assert outcome(*[usual] * 2_000, late) == outcome(usual, late, *[usual] * 1_999)


@pytest.fixture
def large(tmp_path):
    """Too many cells to be kept in memory unasked."""
    pl.select(x=pl.int_range(420_000), a=1, b=1, c=1, d=1).write_csv(tmp_path / "large.csv")
    return tmp_path / "large.csv"


def test_a_large_file_is_read_again_unless_it_has_changed(large):
    rows, cached = scan_csv(large), scan_csv(large, cache=True)
    assert rows.select(pl.len()).collect().item() == 420_000
    large.write_text("x\nthree\n")
    with pytest.raises(PltreeError, match="has changed"):
        fit(rows, "x")
    assert cached.collect().height == 420_000


@pytest.mark.skipif(pl.__version__.startswith("1."), reason="Polars 1 lets a sink overwrite any file that it scans")
def test_a_sink_does_not_empty_the_file_that_it_reads(large):
    tree, content = fit({"x": [1, 2], "y": ["a", "b"]}, "y", algorithm="cart"), large.read_bytes()
    for rows in (scan_csv(large), scan_csv(large.parent).head(5), train_test_split(large)[1]):
        with pytest.raises(pl.exceptions.PolarsError, match="also reads from this file"):
            tree.predict(rows).sink_csv(large)
    assert large.read_bytes() == content


def test_a_line_of_spaces_far_down_loses_and_repeats_no_row(csv):
    rows = [f"{number},a\n" for number in range(800_000)]
    path = csv("".join(["x,y\n", *rows[:-5], "  \n", *rows[-5:]]))
    assert read_csv(path)["x"].equals(pl.int_range(len(rows), eager=True))


def test_what_comes_after_many_words_is_still_noticed(cells):
    words = [f"word{number}" for number in range(2_000)]
    assert read_csv(cells(*words, "late "))["x"][-1] == "late"
    for late, kind in [("7", "numbers"), ("Jan 5, 2024", "dates")]:
        with pytest.raises(PltreeError, match=f"should hold {kind}"):
            read_csv(cells(*words, *[late] * 20_000))
