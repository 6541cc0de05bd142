"""Nothing half done stays on disk, even if `kill` or a closed terminal ends the process.

A file is written whole or not at all, and temporary files do not outlive the process.
"""

import ctypes
import os
import shutil
import signal
import stat
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

from pltree.errors import PltreeError

FilePath = str | os.PathLike[str]

PROBE_BYTES = 65_536

# Ctrl-C unwinds the stack. These end Python on the spot, with no `finally` and no `atexit`.
ABRUPT_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]

# The handler that the system has, or None for the default. `signal.getsignal` misses one that was set from C.
_system_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))

_paths: set[Path] = set()
_borrowed: dict[int, int] = {}  # each signal that we handle, with our handler as the system knows it
_ending = threading.RLock()


@contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """Yield a draft path beside `path`, which takes its place only if the block succeeds."""
    final = Path(path).expanduser().resolve()
    draft = final.with_name(f".{os.urandom(8).hex()}.draft{final.suffix}")
    if final.exists() and not final.is_file():
        raise PltreeError(f"Cannot write {str(path)!r}: it is not a regular file. Give a file name.")
    try:
        with temporary(draft):
            old = final.stat() if final.exists() else None
            draft.touch(mode=0o666 if old is None else 0o600, exist_ok=False)  # a private file is never briefly public
            try:
                yield draft
            except Exception:
                with draft.open("ab") as more:  # a writer may hide that the disk is full, which this brings out
                    more.write(bytes(PROBE_BYTES))
                raise
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
            if old is not None:
                _copy_permissions(old, draft)
            draft.replace(final)
    except OSError as error:
        cause = error.strerror or error
        raise PltreeError(f"Cannot write {str(path)!r}: {cause}. Check the folder and its free space.") from error


def write_text(path: FilePath, text: str) -> None:
    with replacing(path) as draft:
        draft.write_bytes(text.encode())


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
def private_folder(parent: FilePath | None = None) -> Iterator[Path]:
    """A new temporary folder that only this user can read."""
    name = f"pltree-{os.urandom(8).hex()}"
    with temporary(Path(parent or tempfile.gettempdir(), name).absolute()) as folder:
        folder.mkdir(mode=0o700)
        yield folder


def exit_now(code: int, message: bytes = b"") -> NoReturn:
    """Clean up, but skip the interpreter's shutdown, which crashes if a query is still calling into Python."""
    with _ending:
        _remove_all()
        with suppress(OSError):
            os.write(2, message)
        os._exit(code)


def _copy_permissions(old: os.stat_result, path: Path) -> None:
    if hasattr(os, "chown"):
        for user, group in [(-1, old.st_gid), (old.st_uid, -1)]:
            with suppress(OSError):  # anyone may choose among their own groups, but only root may choose the owner
                os.chown(path, user, group)
    with suppress(PermissionError):  # some file systems keep no permissions
        path.chmod(stat.S_IMODE(old.st_mode))


def _remove_all() -> None:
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
    _remove_all()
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
