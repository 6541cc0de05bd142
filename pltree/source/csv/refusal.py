"""The message for spoiled columns: which they are, the values at fault, and the options that mend them."""

from collections.abc import Iterable, Mapping, Sequence

import polars as pl

from pltree.columns import column
from pltree.errors import SpoiledColumnsError, listing
from pltree.source.csv.columns import Reading
from pltree.source.csv.spelling import DATE_LIKE, NUMBER_LIKE, Spelling, in_force
from pltree.source.csv.text import WHERE_OPTIONS_GO, TextFile
from pltree.tree.model import CsvOptions

EXAMPLES_KEPT = 1_000
EXAMPLES_SHOWN = 4
COLUMNS_SHOWN = 30
MOST_MARKS = 20
TWO_DIGIT_YEARS = "whose century is not written (%y reads 70 to 99 as 19xx, and the rest as 20xx)"
SPELLINGS = {
    "decimal_comma=True": Spelling(decimal_comma=True),
    "thousands=','": Spelling(thousands=","),
    "thousands=' '": Spelling(thousands=" "),
    'thousands="\'"': Spelling(thousands="'"),
    "decimal_comma=True thousands='.'": Spelling(decimal_comma=True, thousands="."),
    "decimal_comma=True thousands=' '": Spelling(decimal_comma=True, thousands=" "),
}


def refusal(
    tables: Sequence[TextFile],
    spoiled: Mapping[str, Reading],
    given: CsvOptions,
    batches: Iterable[pl.DataFrame],
    scoring: bool,
) -> SpoiledColumnsError:
    spelling = Spelling.of(given)
    odd = _odd_values(spoiled, spelling, batches)
    places = _places(tables, {name: values[0] for name, values in odd.items()})
    faults, options, numbers, marks = [], [], [], list(spelling.null_values)
    for name, reading in spoiled.items():
        values = odd[name]
        dtype = pl.DataFrame(schema={name: pl.String}).select(reading.value).dtypes[0]
        kind = "numbers" if dtype.is_numeric() else "dates" if dtype.is_temporal() else "true or false"
        if reading.rival_formats:
            doubt = TWO_DIGIT_YEARS if "%y" in reading.rival_formats[0] else "which can be read in more than one way"
            faults.append(f"{name!r} holds dates such as {values[0]!r}, {doubt}")
            options.append(" or ".join(f"date_format={form!r}" for form in reading.rival_formats))
            continue
        if reading.may_hide_thousands:
            faults.append(f"{name!r} held whole numbers in training, so the point in {values[0]!r} may mark thousands")
            options.append("decimal_comma=True thousands='.' if it does, or else thousands=','")
            continue
        first, *more = values.head(EXAMPLES_SHOWN).str.head(40)
        examples = f"{first!r}{places.get(name, '')}" + (f", and {listing(more)}" if more else "")
        faults.append(f"{name!r} should hold {kind}, but has {examples}")
        miswritten = values.str.contains(DATE_LIKE if dtype.is_temporal() else NUMBER_LIKE)
        marks += values.filter(~miswritten).to_list()
        if dtype.is_numeric():
            numbers += values.filter(miswritten).to_list()
        elif dtype.is_temporal() and miswritten.any():
            options.append("the dates' format, such as date_format='%d %b %Y' or date_format='%m/%d/%Y %H:%M'")
    options += _number_options(numbers)
    if len(spelling.null_values) < len(marks := list(dict.fromkeys(marks))) <= MOST_MARKS:
        options.append(f"null_values={marks!r}")

    where = f"{tables[0].file}" + (f" and the {len(tables) - 1:,} files after it" if len(tables) > 1 else "")
    lines = [f"Some columns of {where} cannot be read safely:", *(f"  {fault}" for fault in faults[:COLUMNS_SHOWN])]
    if len(faults) > COLUMNS_SHOWN:
        lines.append(f"  and {len(faults) - COLUMNS_SHOWN:,} more")
    if len(places) > 1 and len(set(places.values())) == 1:
        lines.append(f"If what is{next(iter(places.values()))} is no row of data, such as units, remove that line.")
    fix = "Correct these values, or make them missing with null_values="
    if options:
        fix = f"Read the file with {' and '.join(dict.fromkeys(options))}"
    otherwise = "" if scoring else f" (or, for categories, use nominal={list(spoiled)[:EXAMPLES_SHOWN]!r})"
    return SpoiledColumnsError("\n".join([*lines, f"{fix}{otherwise}.{WHERE_OPTIONS_GO}{in_force(given)}"]))


def _places(tables: Sequence[TextFile], values: Mapping[str, str]) -> dict[str, str]:
    """Where each column first has its value, in words."""
    places: dict[str, str] = {}
    for table in tables:
        lines = table.lines_of({name: value for name, value in values.items() if name not in places})
        of_file = f" of {table.file.path.name!r}" if len(tables) > 1 else ""
        places |= {name: f" on line {line:,}{of_file}" for name, line in lines.items()}
    return places


def _odd_values(
    spoiled: Mapping[str, Reading], spelling: Spelling, batches: Iterable[pl.DataFrame]
) -> dict[str, pl.Series]:
    odd = {name: pl.Series(name, [], pl.String) for name in spoiled}
    for batch in batches:
        for name, reading in spoiled.items():
            cells = spelling.cell(column(name))
            at_fault = cells if reading.rival_formats else cells.filter(reading.value.is_null())
            values = pl.concat([odd[name], batch.select(at_fault.drop_nulls()).to_series()])
            odd[name] = values.unique(maintain_order=True).head(EXAMPLES_KEPT)
    return odd


def _number_options(values: list[str]) -> list[str]:
    """The simplest spellings that read most of these values. 1,234 has two, and the user must choose."""
    texts = pl.DataFrame({"text": values}, schema={"text": pl.String})
    read = {fix: texts.select(s.number(pl.col("text"), pl.Float64()).count()).item() for fix, s in SPELLINGS.items()}
    best = [fix for fix, count in read.items() if count == max(read.values()) > 0]
    simplest = [fix for fix in best if fix.count("=") == best[0].count("=")]
    return [" or ".join(simplest)] if simplest else []
