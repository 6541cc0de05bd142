"""What each SQL dialect can say exactly, beyond the quoting and type names that sqlglot knows."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import polars as pl

NAN_EQUALS_ITSELF = "{} = CAST('NaN' AS DOUBLE PRECISION)"


@dataclass(frozen=True)
class Dialect:
    """Templates take a column or a value's text for `{}`. None marks what the dialect lacks."""

    executed: bool = False  # by pltree's tests, on the real engine
    case_in_names: bool = False  # "a" and "A" are two columns
    upper_case_names: bool = False  # a column that was created as a is "A"
    is_nan: str | None = None
    infinity: str | None = None  # takes the sign
    double: str = "{}"  # takes a number with an exponent
    # A fraction with no exponent is a DECIMAL to most engines, and some round it to the column's type.
    bare_fractions: Literal["all", "halves", "none"] = "halves"
    decimal: str = "{}"
    wide_integer: str | None = None  # past 64 bits, where `decimal` will not do
    exact_decimals: bool = False  # a DECIMAL column of any precision meets a finer cut with no rounding or overflow
    booleans: tuple[str, str] = ("FALSE", "TRUE")
    date: str = "DATE '{}'"
    time: str | None = None
    datetime: str | None = None
    instant: str | None = None  # takes the time in UTC
    duration: str | None = None  # takes microseconds
    nanoseconds: str | None = None  # a datetime that is finer than microseconds
    operands: Mapping[type[pl.DataType], str] = field(default_factory=dict)  # columns that need a wrapper
    pads_text: bool = False  # trailing spaces do not count
    text_prefix: str = ""
    unicode_text: str = "{}"  # text beyond ASCII that is compared with a column
    hex_text: str | None = None  # for the characters whose escapes depend on the session's settings
    unwritable: str = r"\x00"  # a pattern for text that no literal can hold
    deepest_case: int = 100
    lists_times: bool = True  # IN finds a time of day
    longest_list: int | None = None
    longest_text: int | None = None  # in bytes
    max_bytes: int | None = None  # of a statement, under the server's default settings


_STANDARD = Dialect(datetime="TIMESTAMP '{}'", time="TIME '{}'")
_POSTGRES = replace(
    _STANDARD,
    executed=True,
    case_in_names=True,
    bare_fractions="all",
    exact_decimals=True,
    is_nan=NAN_EQUALS_ITSELF,
    infinity="CAST('{}Infinity' AS DOUBLE PRECISION)",
    instant="CAST('{}+00:00' AS TIMESTAMPTZ)",
    duration="CAST('{} microseconds' AS INTERVAL)",
)
_PRESTO = Dialect(is_nan="IS_NAN({})", infinity="{}INFINITY()", decimal="DECIMAL '{}'", max_bytes=1_000_000)
_TRINO = replace(_PRESTO, datetime="TIMESTAMP '{}'", time="TIME '{}'", instant="TIMESTAMP '{} UTC'")
_SPARK = Dialect(
    bare_fractions="none",
    is_nan="ISNAN({})",
    infinity="CAST('{}Infinity' AS DOUBLE)",
    datetime="CAST('{}' AS TIMESTAMP_NTZ)",
    instant="CAST('{}+00:00' AS TIMESTAMP)",
    unwritable=r"\x00|\$\{",  # ${...} is replaced, even in quotes
)

DIALECTS = {
    "duckdb": replace(
        _POSTGRES,
        is_nan="ISNAN({})",
        bare_fractions="halves",
        exact_decimals=False,
        nanoseconds="CAST('{}' AS TIMESTAMP_NS)",
        time="CAST('{}' AS TIME_NS)",
        operands={pl.Time: "CAST({} AS TIME_NS)"},
        case_in_names=False,
    ),
    "postgres": _POSTGRES,
    "sqlite": Dialect(
        executed=True,
        infinity="{}9e999",
        bare_fractions="all",
        exact_decimals=True,
        booleans=("0", "1"),
        date="'{}'",
        operands={pl.Date: "DATE({})"},  # its text may have a time of day as well
        deepest_case=12,
    ),
    "bigquery": replace(
        _STANDARD,
        is_nan="IS_NAN({})",
        infinity="CAST('{}inf' AS FLOAT64)",
        decimal="CAST('{}' AS BIGNUMERIC)",
        max_bytes=1_024_000,
        bare_fractions="all",
        exact_decimals=True,
        datetime="CAST('{}' AS DATETIME)",
        instant="CAST('{}+00:00' AS TIMESTAMP)",
    ),
    "clickhouse": Dialect(
        executed=True,
        bare_fractions="all",
        exact_decimals=True,
        max_bytes=256 * 1024,
        case_in_names=True,
        is_nan="isNaN(toFloat64({}))",
        infinity="toFloat64('{}inf')",
        decimal="toDecimal256('{}', 38)",
        wide_integer="toInt256('{}')",
        date="toDate32('{}')",
        instant="toDateTime64('{}', 6, 'UTC')",
    ),
    "databricks": _SPARK,
    "mysql": replace(
        _STANDARD,
        executed=True,
        bare_fractions="all",
        exact_decimals=True,
        # As bytes, or case and accents would not count. In UTF-8, whatever the column and the connection use.
        operands={pl.String: "CAST(CONVERT({} USING utf8mb4) AS BINARY)"},
        unicode_text="CONVERT({} USING utf8mb4)",
        hex_text="_utf8mb4 X'{}'",
        lists_times=False,
    ),
    "oracle": Dialect(
        is_nan="{} = BINARY_DOUBLE_NAN",
        infinity="{}BINARY_DOUBLE_INFINITY",
        double="TO_BINARY_DOUBLE('{}')",
        booleans=("0", "1"),
        datetime="TIMESTAMP '{}'",
        instant="TIMESTAMP '{} +00:00'",
        unwritable=r"\x00|\A\Z",  # empty text is null
        longest_list=1000,
        longest_text=4000,
        exact_decimals=True,
        upper_case_names=True,
        case_in_names=True,
    ),
    "presto": _PRESTO,
    "redshift": replace(
        _POSTGRES, executed=False, case_in_names=False, exact_decimals=False, duration=None, pads_text=True
    ),
    "snowflake": replace(
        _STANDARD,
        case_in_names=True,
        upper_case_names=True,
        is_nan=NAN_EQUALS_ITSELF,
        infinity="CAST('{}inf' AS DOUBLE)",
        double="CAST('{}' AS DOUBLE)",
        datetime="CAST('{}' AS TIMESTAMP_NTZ)",
        instant="CAST('{} +00:00' AS TIMESTAMP_TZ)",
    ),
    "spark": replace(_SPARK, executed=True),
    "trino": _TRINO,
    "tsql": Dialect(
        booleans=("0", "1"),
        date="CAST('{}' AS DATE)",
        time="CAST('{}' AS TIME)",
        datetime="CAST('{}' AS DATETIME2)",
        instant="CAST('{} +00:00' AS DATETIMEOFFSET)",
        bare_fractions="none",
        # COLLATE would move a varchar to the collation's code page, and lose the characters outside it.
        operands={pl.String: "CAST({} AS NVARCHAR(MAX)) COLLATE Latin1_General_100_BIN2"},
        pads_text=True,
        text_prefix="N",
        unwritable=r"\x00|\\\r?\n",  # a backslash joins lines, even in quotes
        deepest_case=10,
    ),
}
