"""The one exception that pltree raises on purpose, and wording that many messages share."""

import errno
import importlib
import os
from collections.abc import Iterable, Sequence
from types import ModuleType


class PltreeError(Exception):
    """Bad input, or a stated limit. The message names the cause and the fix."""


class SpoiledColumnsError(PltreeError):
    """Columns of a CSV hold values that are not of their kind, such as `?` among numbers."""


def is_disk_full(error: BaseException) -> bool:
    """By the system's own words, which Polars and PyArrow pass on without the number."""
    return any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG))


def listing(items: Iterable[object], most: int = 30) -> str:
    """Quote names or values for a message; `repr` keeps control characters out of terminals."""
    quoted = [repr(item) for item in items]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def require_columns(wanted: Iterable[str], present: Sequence[str], purpose: str) -> None:
    """Refuse a frame that lacks columns, naming all of them and the ones it has."""
    known = set(present)
    if absent := [name for name in wanted if name not in known]:
        raise PltreeError(f"No column {listing(absent)} ({purpose}). The columns are {listing(present, 100)}.")


def require_choice(option: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        raise PltreeError(f"{option}={value!r} is not known. Choose from {listing(choices)}.")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise PltreeError(
            f"This needs {module.partition('.')[0]}, which comes with the extra pltree[{extra}]. "
            f'In a clone of pltree, run: pip install ".[{extra}]"'
        ) from error
