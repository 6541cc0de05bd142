"""Temporary files that do not outlive the process, even if `kill` or a closed terminal ends it."""

import ctypes
import os
import shutil
import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# Ctrl-C unwinds the stack. These end Python on the spot, with no `finally` and no `atexit`.
ABRUPT_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]

# The handler that the system has, or None for the default. `signal.getsignal` misses one that was set from C.
_system_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))

_paths: set[Path] = set()
_borrowed: dict[int, int] = {}  # each signal that we handle, with our handler as the system knows it


@contextmanager
def temporary(path: Path) -> Iterator[Path]:
    """Remove whatever is at `path` when the block ends, however it ends."""
    _paths.add(path)
    _borrow_signals()
    try:
        yield path
    finally:
        _remove(path)
        _paths.discard(path)
        if not _paths:
            _return_signals()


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


def _borrow_signals() -> None:
    """Only those that nobody handles. A program's own handlers stay."""
    with suppress(ValueError):  # only the main thread may set one
        for number in ABRUPT_SIGNALS:
            if _system_handler(number) is None:
                signal.signal(number, _clean_up_and_die)
                _borrowed[number] = _system_handler(number)


def _return_signals() -> None:
    """But for any that the program has taken since."""
    with suppress(ValueError):
        for number, ours in _borrowed.items():
            if _system_handler(number) == ours and signal.getsignal(number) == _clean_up_and_die:
                signal.signal(number, signal.SIG_DFL)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_paths.clear)  # a pool ends its workers with SIGTERM
