"""Each line of a CSV is a row, the header, blank or a title, or else it is refused by its number."""

import io
import zipfile
from csv import QUOTE_ALL, QUOTE_MINIMAL, writer

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pltree import PltreeError, fit, read_csv


def lines(form, count=30):
    return "".join(form.format(number) + "\n" for number in range(count))


@settings(max_examples=40)
@given(
    rows=st.lists(st.tuples(*[st.text("ab'\",;|\t\n#\\ ", max_size=6).map("x{}x".format)] * 3), min_size=1, max_size=8),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([QUOTE_MINIMAL, QUOTE_ALL]),
    title=st.sampled_from(["", "Sales\r\n", "Sales, by month\r\n\r\n"]),
)
def test_what_the_csv_module_wrote_comes_back(tmp_path_factory, rows, separator, quoting, title):
    text = io.StringIO()
    writer(text, delimiter=separator, quoting=quoting).writerows([("one", "two", "three"), *rows])
    path = tmp_path_factory.mktemp("csv") / "t.csv"
    path.write_bytes((title + text.getvalue()).encode())
    assert read_csv(path).rows() == rows


@pytest.mark.parametrize(
    "towns", [["'s-Hertogenbosch", "Ede", "Canicatti'"], ["'quoted'", "Ede"], ['5" nail', '6" nail']]
)
def test_a_stray_apostrophe_or_quote_is_part_of_its_value(csv, towns):
    assert read_csv(csv("x,town\n" + "".join(f"1,{town}\n" for town in towns)))["town"].to_list() == towns


@pytest.mark.parametrize(
    "text",
    [
        "a,b\r\n1,x\n2,y\r",
        "a,b\n\n1,x\n  \n2,y\n\t\n",
        "a,b\n1,x,\n2,y,\n",
        "a,b,\n1,x\n2,y\n",
        "'a','b'\n1,'x'\n2,y",
        "Title\na,b\r\n1,x\r\n2,y\r\n",
        "Title\r\na,b\n1,x\n2,y\n",
        "sep=;\na;b\n1;x\n2;y\n",
        "a,b\n1,x\n\ufeffa,b\n2,y\n",
    ],
)
def test_untidy_lines_that_leave_no_doubt_are_read(csv, text):
    assert read_csv(csv(text)).to_dict(as_series=False) == {"a": [1, 2], "b": ["x", "y"]}


@pytest.mark.parametrize("value", [r'"say \"hi\", Bo"', '"say ""hi"", Bo"'])
def test_quotes_may_be_escaped_in_either_way(csv, value):
    for text in (f"a,b\n{value},1\n", f"a\n{value}\n"):
        assert read_csv(csv(text))["a"].to_list() == ['say "hi", Bo']


@pytest.mark.parametrize(
    ("above", "count"),
    [("", 0), ("\n\n", 0), ("Sales\n", 1), ("Sales,,\n,,\n", 1), ("Sales, 2024\n\nBy month\n\n", 2), ('"A\nB"\n', 2)],
)
def test_title_lines_are_counted(csv, above, count):
    rows = read_csv(csv(above + "a,b,c\n" + lines("{},x,y")))
    assert (rows.shape, fit(rows, "b").model.training.title_lines) == ((30, 3), count)


@pytest.mark.parametrize(
    ("text", "mentions"),
    [
        ("id,x\n" + lines("{},1", 60) + "id,x,note\n" + lines("{},1,n"), "line 62 has 3 fields"),
        ("id,x\n" + lines("{},1", 3) + "id,x,a,b,c\n" + lines("{},1,n,n,n"), "line 1 has 'id', 'x'"),
        ("x\nred\nblue\nx,note\n" + lines("red,n{}"), "line 1 has 'x'"),
        ("a;b\nu;v\nc,d,e,f,g\n" + lines("{},1,2,3,4"), "line 1 has 'a', 'b'"),
        ('"kind","tier"\n' + lines('"r{}","x","gold"'), "line 1 has 'kind', 'tier'.*separator at its start"),
        ("id,price\n1,2,5\n2,3,5\n", "line 1 has 'id', 'price'"),
        ("deck\tsaved\nd\td\n\tclass\ntop\tyes\n", "Orange"),
        ("age\tsaved\r\ncontinuous\tno yes\r\n\tclass\r\n1\tyes\r\n", "Orange"),
        ("deck,saved\nd,d\n\ntop,yes\n", "Orange"),
        ("a,b\n" + lines("{},1") + "x,y,z\n", "line 32 has 3 fields"),
        ("a,b,c\n\n" + lines("u{0},v{0}"), "line 1 has 'a', 'b', 'c'"),
        ("a,b,c\nx\n" + lines("u{0},v{0},w{0}"), "line 2 has 1 field"),
        ("a,b\n1,2\nx,y,z\n", "line 3 has 3 fields"),
        ('Title\n\na;b\n"two\nlines";1\n' + lines("{};1", 5_000) + "Source: us\n", "line 5,006 has 1 field"),
        ("a,b\n" + lines("{},x") + '1,"open\n' + lines("{},x"), "line 32 has a value that starts with"),
        ("'a','b'\n1,'s-Hertogenbosch\n2,Ede\n3,Canicatti'\n", "line 2 has a value that starts with '"),
        (lines("Note number {}") + "a;b\n" + lines("{};1"), "line 31.*skip_rows=30"),
        ("a, kg;b\n" + lines("{},5;1"), "both ',' and ';'"),
        ("a, kg|b\n" + lines("{},5|1"), "both ',' and '[|]'"),
        ("a,b\n" + lines("x,{}", 4) + "Total,6\n", "'Total', holds the sums"),
    ],
    ids=lambda text: text[:20],
)
def test_a_line_that_does_not_fit_is_refused(csv, text, mentions):
    with pytest.raises(PltreeError, match=mentions):
        read_csv(csv(text))


@pytest.mark.parametrize(
    "text",
    [
        '"area"\t"kind"\n"1"\t50\t"a b"\n"2"\t51\t"c"\n',
        '"area" "kind"\r\n"North End" 50 "a b"\r\n"Soho" 51 "c"\r\n',
        '"area","kind"\n"7",50,"a b"\n"3",51,"c"\n',
        "area\tkind\n1\t50\ta b\n2\t51\tc\n",
        'Flats\n"area";"kind"\n"1";50;"a b"\n"2";51;"c"\n',
    ],
)
def test_a_header_from_r_has_no_name_above_the_row_labels(csv, text):
    assert read_csv(csv(text)).to_dict(as_series=False) == {"area": [50, 51], "kind": ["a b", "c"]}
    assert read_csv(csv(text), index=True).columns == ["column_1", "area", "kind"]


@pytest.mark.parametrize("text", ['"Towns"\n"a","b"\n"x","y"\n"z","y"\n', "a\tb\nd\ts\nc\tm\n", "a,b\nNew York,\n,\n"])
def test_plain_tables_are_not_taken_for_those_of_r_or_orange(csv, text):
    rows = read_csv(csv(text))
    assert (rows.columns, rows.height) == (["a", "b"], 2)


def test_a_last_row_may_be_called_total(csv):
    assert read_csv(csv("brand,price\nShell,1\nEsso,2\nTotal,2\n")).height == 3


def test_a_byte_of_another_encoding_far_down_is_refused_by_its_line(csv):
    with pytest.raises(PltreeError, match=r"line 502 is not UTF-8.*encoding="):
        read_csv(csv("a,b\n" + lines("{},x", 500) + "1,caf\xe9\n", encoding="cp1252"))


@pytest.mark.parametrize("above", ["a;b;c\n", "Title\na;b;c\n", "One, two, three, four\na;b;c\n", "a, kg;b, m;c, s\n"])
@pytest.mark.parametrize("separator", ";|\t")
def test_decimal_commas_do_not_separate(csv, above, separator):
    text = (above + lines("{0},5;{0},2;{0},7")).replace(";", separator)
    assert read_csv(csv(text), decimal_comma=True).row(1) == (1.5, 1.2, 1.7)


@pytest.mark.parametrize("mark", ";|\t")
@pytest.mark.parametrize("decimal_comma", [False, True])
def test_quotes_tell_that_commas_separate_where_another_mark_is_on_every_line(csv, mark, decimal_comma):
    text = ("home;away,town\n" + lines('{0};1,"Bath, UK"')).replace(";", mark)
    assert read_csv(csv(text), decimal_comma=decimal_comma).row(2) == (f"2{mark}1", "Bath, UK")


@pytest.mark.parametrize(
    "text",
    [
        lines("4.{0},{0}0,tall"),
        "NA,1,tall\n" + lines("4.{0},{0}0,tall", 29),
        lines("2024-01-01,word{}"),
        lines("red,round,id{}"),
        lines("{}"),
    ],
    ids=lambda text: text[:12],
)
def test_a_file_without_a_header_loses_no_row(csv, text):
    with pytest.raises(PltreeError, match="has_header=False"):
        read_csv(csv(text))
    rows = read_csv(csv(text), has_header=False, null_values="NA")
    assert (rows.height, rows.columns[0]) == (30, "column_1")


def test_names_may_be_numbers(csv):
    assert read_csv(csv("id,2019,2020\n" + lines("{},1,2"))).columns == ["id", "2019", "2020"]
    path = csv("2019,2020,kind\n" + lines("{},1,a") + lines("10{},1,b"))
    assert read_csv(path, has_header=True).columns == ["2019", "2020", "kind"]
    assert fit(path, "kind", algorithm="cart").features == ["2019", "2020"]


@pytest.mark.parametrize(
    ("content", "mentions"),
    [
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "workbook"),
        (b"% Iris\n\n@RELATION iris\n@ATTRIBUTE a {x,y}\n@DATA\nx\n", "ARFF"),
        (b'{"a": 1, "b": 2}\n{"a": 3, "b": 4}\n', "JSON"),
        ("a,b\n1,2\n".encode("utf-16-le"), "utf-16"),
    ],
)
def test_another_format_is_named(tmp_path, content, mentions):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(PltreeError, match=mentions):
        read_csv(tmp_path / "t.csv")


@pytest.mark.parametrize(("member", "mentions"), [("xl/workbook.xml", "workbook"), ("rows.csv", "ZIP")])
def test_a_workbook_is_told_from_another_archive(tmp_path, member, mentions):
    with zipfile.ZipFile(tmp_path / "sales", "w") as archive:
        archive.writestr(member, "a,b")
    with pytest.raises(PltreeError, match=mentions):
        fit(tmp_path / "sales", "b")
