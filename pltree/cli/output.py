"""Results go to stdout or to a file, and everything else to stderr."""

import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click
import msgspec
import polars as pl

from pltree.atomic import FilePath
from pltree.errors import PltreeError
from pltree.formats import figure, percent, printable, table
from pltree.source.paths import find_files

# The reports' columns that hold a share of a whole.
SHARES = re.compile(
    r"coverage|importance|probability|precision|recall|share_of_(total|events)|rate_low|rate_high"
    r"|(training_)?(rate|share|missing_share)|(cumulative|unseen|outside)_share|share_(before|after)"
)
RATES = re.compile(r"(training_)?rate(_low|_high)?")  # no shares, beside an `exposure` or a change's `mix`

as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")


def harmless(text: str) -> str:
    """With control characters spelled out, so that data cannot steer a terminal."""
    return "\n".join(map(printable, text.split("\n")))


def emit(text: str, end: str = "\n") -> None:
    # Not click.echo, which strips escape codes from piped text and would so change a category in exported SQL.
    sys.stdout.buffer.write(((harmless(text) if sys.stdout.isatty() else text) + end).encode())
    sys.stdout.buffer.flush()


def emit_json(value: Any) -> None:
    emit(msgspec.json.format(msgspec.json.encode(value)).decode())


def emit_table(frame: pl.DataFrame, as_json: bool) -> None:
    """Every row in full, with the wide columns of rules last."""
    if as_json:
        emit_json(frame.to_dicts())
        return
    columns = sorted(frame, key=lambda series: series.name in ("rule", "other_rule"))
    cells = [[printable(series.name), *_cells(series, "exposure" in frame or "mix" in frame)] for series in columns]
    emit(table(list(zip(*cells, strict=True)), "".join("<>"[series.dtype.is_numeric()] for series in columns)))


def note(text: str) -> None:
    click.echo(harmless(text), err=True)


def check_destination(path: Path | None, inputs: Iterable[FilePath]) -> None:
    """Refuse, before any long work, an output that cannot be written or that is one of the inputs."""
    if path is None:
        return
    path = path.expanduser()
    if not path.parent.is_dir():
        raise PltreeError(f"Cannot write {str(path)!r}: there is no folder {str(path.parent)!r}.")
    if path.exists() and any(path.samefile(file.path) for given in inputs for file in find_files(given)):
        raise PltreeError(f"{str(path)!r} is also an input, and would be overwritten. Choose another --output.")


def _cells(series: pl.Series, plain_rates: bool) -> list[str]:
    is_share = SHARES.fullmatch(series.name) and not (plain_rates and RATES.fullmatch(series.name))
    if series.dtype == pl.Float64 and is_share:
        return ["-" if share is None else percent(share) for share in series]
    return [_cell(value) for value in series]


def _cell(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{printable(name)}: {_cell(field)}" for name, field in value.items())
    if isinstance(value, float):
        return figure(value)
    return "-" if value is None else str(value).lower() if isinstance(value, bool) else printable(str(value))
