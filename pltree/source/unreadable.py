"""Columns of a type that Polars cannot read, such as an SQL interval. They do harm only to a query that needs them."""

import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress

import polars as pl

from pltree.errors import PltreeError

PREFIX = "unreadable "
STDERR = 2

_muting = threading.RLock()


def placeholder(stored_type: object) -> pl.DataType:
    """The dtype that stands for such a column in a schema. No tree can split on it."""
    return pl.Struct({f"{PREFIX}{stored_type}": pl.Null})


def unreadable_columns(schema: Mapping[str, pl.DataType]) -> dict[str, str]:
    """Each such column's type, as it is stored."""
    fields = {name: dtype.fields for name, dtype in schema.items() if isinstance(dtype, pl.Struct) and dtype.fields}
    return {
        name: first.name.removeprefix(PREFIX) for name, (first, *_) in fields.items() if first.name.startswith(PREFIX)
    }


def require_readable(names: Iterable[str], schema: Mapping[str, pl.DataType]) -> None:
    if unreadable := unreadable_columns({name: schema[name] for name in names}):
        described = ", ".join(f"{name!r} ({kind})" for name, kind in unreadable.items())
        raise PltreeError(f"Polars cannot read the column {described}. Leave it out, or store it as numbers or text.")


@contextmanager
def muted_panics() -> Iterator[None]:
    """Polars panics at some types, and Rust prints that before Python can catch it. Keep the block short."""
    with _muting, ExitStack() as stack:
        with suppress(OSError):  # a process may have no stderr
            original = os.dup(STDERR)
            stack.callback(os.close, original)
            stack.callback(os.dup2, original, STDERR)
            nowhere = os.open(os.devnull, os.O_WRONLY)
            os.dup2(nowhere, STDERR)
            os.close(nowhere)
        yield
