"""Files are written whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pltree.errors import PltreeError

FilePath = str | os.PathLike[str]


@contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """Yield a draft path beside `path`, which takes its place only if the block succeeds."""
    final = Path(path).expanduser().resolve()
    draft = final.with_name(f".{secrets.token_hex(8)}.draft{final.suffix}")
    if final.exists() and not final.is_file():
        raise PltreeError(f"Cannot write {str(path)!r}: it is not a regular file. Give a file name.")
    try:
        # Created now, with the old file's permissions, so a private file is never briefly public.
        draft.touch(mode=final.stat().st_mode & 0o777 if final.exists() else 0o666, exist_ok=False)
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(final)
    except OSError as error:
        cause = error.strerror or error
        raise PltreeError(f"Cannot write {str(path)!r}: {cause}. Check the folder and its free space.") from error
    finally:
        with suppress(OSError):
            draft.unlink()


def write_text(path: FilePath, text: str) -> None:
    with replacing(path) as draft:
        draft.write_bytes(text.encode())
