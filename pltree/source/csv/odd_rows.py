"""Rows that are not what their place says: values where the header should be, and a header or totals among the rows."""

import math
import re
from collections.abc import Sequence

import polars as pl

from pltree.source.csv.spelling import Spelling
from pltree.tree.model import CsvOptions

FIGURES = re.compile(r"[-+($€£]?[.,]?\d[\d.,:/ T+-]*([eE][-+]?\d+)?[%)Z]?")  # a number, a date or a time
USUAL_MARK = re.compile(r"(?i)\W*|#?n/?a|nan|null|none|\\N")
TRUTH = re.compile(r"(?i)true|false")
TOTAL = re.compile(r"(?i)(grand )?(totals?|sum|summe|gesamt|totale|totaal|合计|合計|합계|итого)\W*")


def looks_like_data(header: Sequence[str], rows: Sequence[Sequence[str]], null_values: Sequence[str]) -> bool:
    """Whether the names are of a kind with the values below them, and none is a word above a column of figures."""
    figures = recurring = 0
    below = [[cell.strip().lstrip("\ufeff") for cell in row[: len(header)]] for row in rows if len(row) >= len(header)]
    for name, *cells in zip(header, *(row for row in below if row != list(header)), strict=True):
        if name in null_values or USUAL_MARK.fullmatch(name):
            continue
        values = [cell for cell in cells if cell not in null_values and not USUAL_MARK.fullmatch(cell)]
        if _is_figure(name):
            figures += not values or any(map(_is_figure, values))
        elif name in values:
            recurring += 1
        elif values and all(map(_is_figure, values)):
            return False
    return figures > 0 or 2 * recurring >= len(header) > 1


def without_repeats(rows: pl.DataFrame, header: Sequence[str]) -> pl.DataFrame:
    """Files that were joined end to end repeat the header. In a single column, that may as well be a value."""
    named = [(at, name) for at, name in enumerate(header) if name]
    if len(header) == 1 or not named or not rows.to_series(named[-1][0]).str.contains(named[-1][1], literal=True).any():
        return rows
    cells = {at: pl.nth(at).str.strip_chars().str.strip_prefix("\ufeff") for at, _ in named}
    return rows.remove(pl.all_horizontal(cells[at].eq_missing(name) for at, name in named))


def ends_in_totals(rows: pl.DataFrame, options: CsvOptions) -> str | None:
    """The label of the last row, if that is such as "Total" and some column does add up to it."""
    last = rows.row(-1) if rows.height > 2 else ()
    if not (labels := [cell for cell in last if cell and TOTAL.fullmatch(cell.strip())]):
        return None
    numbers = rows.select(Spelling.of(options).number(pl.all().str.strip_chars(), pl.Float64()))
    sums = zip(numbers.head(-1).sum().row(0), numbers.row(-1), strict=True)
    return labels[0] if any(total and math.isclose(added, total, rel_tol=1e-3) for added, total in sums) else None


def _is_figure(text: str) -> bool:
    return bool(FIGURES.fullmatch(text) or TRUTH.fullmatch(text))
