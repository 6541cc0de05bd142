"""Files are written whole or not at all."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pltree.errors import PltreeError
from pltree.scratch import temporary

FilePath = str | os.PathLike[str]

PROBE_BYTES = 65_536


@contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """Yield a draft path beside `path`, which takes its place only if the block succeeds."""
    final = Path(path).expanduser().resolve()
    draft = final.with_name(f".{secrets.token_hex(8)}.draft{final.suffix}")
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


def _copy_permissions(old: os.stat_result, path: Path) -> None:
    if hasattr(os, "chown"):
        for user, group in [(-1, old.st_gid), (old.st_uid, -1)]:
            with suppress(OSError):  # anyone may choose among their own groups, but only root may choose the owner
                os.chown(path, user, group)
    with suppress(PermissionError):  # some file systems keep no permissions
        path.chmod(stat.S_IMODE(old.st_mode))
