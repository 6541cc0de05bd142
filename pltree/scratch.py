"""Temporary files that do not outlive the process, even if `kill` or a closed terminal ends it."""

import os
import shutil
import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# Ctrl-C unwinds the stack. These end Python on the spot, with no `finally` and no `atexit`.
ABRUPT_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]

_paths: set[Path] = set()


@contextmanager
def temporary(path: Path) -> Iterator[Path]:
    """Remove whatever is at `path` when the block ends, however it ends."""
    _paths.add(path)
    _swap_handlers(signal.SIG_DFL, _clean_up_and_die)  # a program's own handlers stay
    try:
        yield path
    finally:
        _remove(path)
        _paths.discard(path)
        if not _paths:
            _swap_handlers(_clean_up_and_die, signal.SIG_DFL)


@contextmanager
def private_folder(parent: str | os.PathLike[str] | None = None) -> Iterator[Path]:
    """A new temporary folder that only this user can read."""
    name = f"pltree-{os.urandom(8).hex()}"
    with temporary(Path(parent or tempfile.gettempdir(), name).absolute()) as folder:
        folder.mkdir(mode=0o700)
        yield folder


def remove_all() -> None:
    """For a process that is about to end."""
    for path in list(_paths):
        _remove(path)


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
    # Other threads can fill a folder as fast as it is emptied, but not once it has another name.
    renamed = path.with_name(f"{path.name}-removed")
    with suppress(OSError):
        path.rename(renamed)
    for _ in range(3):  # a file that was being created at that moment can still arrive
        shutil.rmtree(renamed, ignore_errors=True)
    shutil.rmtree(path, ignore_errors=True)  # Windows does not rename a folder that has open files


def _clean_up_and_die(number: int, _frame: object) -> None:
    remove_all()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def _swap_handlers(old: object, new: object) -> None:
    with suppress(ValueError):  # only the main thread may set one
        for number in ABRUPT_SIGNALS:
            if signal.getsignal(number) == old:
                signal.signal(number, new)  # type: ignore[arg-type]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_paths.clear)  # a pool ends its workers with SIGTERM
