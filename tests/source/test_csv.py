import datetime as dt
import gzip

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from pltree import PltreeError
from pltree.source import read_csv, scan, scan_csv


@pytest.fixture
def csv(tmp_path):
    def write(text, name="t.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


@pytest.fixture
def cells(csv):
    return lambda *values: csv("x;row\n" + "".join(f"{value};{row}\n" for row, value in enumerate(values)))


@pytest.mark.parametrize("separator", [",", ";", "\t", "|"])
@pytest.mark.parametrize("above", ["", "\ufeff", "Penguins of Palmer\n\n"])
def test_a_table_comes_back_as_it_was_written(penguins, csv, separator, above):
    path = csv(above + penguins.write_csv(separator=separator), "a [1].csv")
    assert_frame_equal(scan(path).collect(), penguins)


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
    with pytest.raises(PltreeError, match="n/a"):
        read_csv(cells(*range(120_000), "n/a"))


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
    read = scan(cells(*values), dtypes={"x": dtype}).collect()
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
    assert scan(tmp_path).collect().rows() == [("10001", 1.0), ("00501", 2.5)]


def test_any_column_name_works(csv):
    assert read_csv(csv("*,^a$,a,A,value\n1,2,3,4,5\n")).to_dicts() == [{"*": 1, "^a$": 2, "a": 3, "A": 4, "value": 5}]


@pytest.mark.parametrize(
    ("text", "mentions"),
    [("", "empty"), ("a,a\n1,2\n", "more than once"), ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "same number")],
)
def test_what_is_no_table_is_refused(csv, text, mentions):
    with pytest.raises(PltreeError, match=mentions):
        read_csv(csv(text))
