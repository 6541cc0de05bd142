"""Which files a path, glob or folder stands for, in what order and in what format."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Literal
from urllib.parse import unquote

import polars as pl

from pltree.errors import PltreeError, is_disk_full, listing

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
Format = Literal["Parquet", "Arrow", "CSV"]

FORMATS: dict[str, Format] = {
    **dict.fromkeys([".parquet", ".parq", ".pq"], "Parquet"),
    **dict.fromkeys([".arrow", ".arrows", ".feather", ".ipc"], "Arrow"),
    **dict.fromkeys([".csv", ".tsv"], "CSV"),
}
# What marks the folder of a table whose files include deleted rows.
TABLE_FORMATS = {"delta": "_delta_log", "iceberg": "metadata/[v0-9]*.metadata.json*"}
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
POLARS_FAILURES: tuple[type[BaseException], ...] = (pl.exceptions.PolarsError, pl.exceptions.PanicException)
UNREADABLE: tuple[type[BaseException], ...] = (*POLARS_FAILURES, OSError)


@dataclass(frozen=True)
class File:
    path: Path  # absolute, so that a scan means the same in another process or working folder
    partition: dict[str, str | None]  # its Hive folders, key=value, below the folder that the user gave

    def __str__(self) -> str:
        return repr(str(self.path))


def find_files(paths: Paths) -> list[File]:
    """In the order given, and within a glob or folder in natural order: part-2 comes before part-10."""
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    if not given:
        raise PltreeError("The list of files is empty. Give at least one path.")
    roots, found = zip(*(_expand(os.fspath(path)) for path in given), strict=True)
    levels = zip(*(Path(os.path.normcase(root)).parts for root in roots), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))  # which is 0 across Windows drives
    files = [File(path, _partition_of(path.parts[shared:-1])) for group in found for path in group]
    for file in files:
        if list(file.partition) != list(files[0].partition):
            raise PltreeError(f"{files[0]} and {file} are not partitioned by the same columns. Give one kind only.")
    _refuse_table_formats({file.path.parent for file in files if named_format(file.path) != "CSV"})
    return files


def format_of(files: Sequence[File]) -> Format:
    """By the names' endings. Parquet often has none."""
    examples = {named_format(file.path) or ("Parquet" if _is_parquet(file.path) else "CSV"): file for file in files}
    if len(examples) > 1:
        mixture = " and ".join(f"{kind} ({file})" for kind, file in examples.items())
        raise PltreeError(f"The files mix {mixture}. Choose one kind with a glob such as '*.parquet'.")
    return next(iter(examples))


def require_same_columns(files: Sequence[File], names: Sequence[Sequence[str]]) -> None:
    for file, columns in zip(files, names, strict=True):
        if odd := sorted(set(columns) ^ set(names[0])):
            raise PltreeError(
                f"{files[0]} and {file} have different columns: only one of them has {listing(odd)}. "
                "Give files with the same columns."
            )


def named_format(path: Path) -> Format | None:
    return FORMATS.get(Path(path.name.lower().removesuffix(".gz").removesuffix(".zst")).suffix)


@contextmanager
def naming(file: File, *also: type[Exception]) -> Iterator[None]:
    """Blame a failure to read on this file."""
    try:
        yield
    except UNREADABLE + also as error:
        if is_disk_full(error):
            raise
        raise PltreeError(f"Cannot read {file}: {first_line(error)}. Repair the file or leave it out.") from error


def first_line(error: object) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")


def _expand(text: str) -> tuple[Path, list[Path]]:
    """The folder that `text` starts from, and its data files."""
    if "://" in text:
        raise PltreeError("pltree opens local paths only. For a URL, pass the LazyFrame from pl.scan_parquet(url).")
    if not text:
        raise PltreeError("The path is empty. Give a file, a glob or a folder.")
    path = Path(os.path.abspath(os.path.expanduser(text)))  # noqa: PTH100, PTH111 (resolve() would rename links)
    if path.is_file():
        return path.parent, [path]
    # What exists is taken as it is spelled, so brackets in a folder's name are no pattern.
    root = list(takewhile(os.path.exists, reversed([path, *path.parents])))[-1]
    if not root.is_dir():
        raise PltreeError(f"{str(root)!r} is neither a regular file nor a folder. Save the data to a file first.")
    matches = [root / match for match in glob.glob(str(path.relative_to(root)), root_dir=root, recursive=True)]  # noqa: PTH207
    if not matches:
        raise PltreeError(f"No file matches {text!r}. Check the path.")
    has_ending = path != root and path.suffix[1:].isalnum()  # as in *.txt, which asks for just those
    found = {
        file
        for match in matches
        for file in _walk(match)
        if not any(map(_is_marker, file.relative_to(root).parts))
        and (named_format(file) or (has_ending and file == match) or _is_parquet(file))
    }
    if not found:
        _refuse_table_formats([root])
        raise PltreeError(f"{text!r} holds no Parquet, Arrow or CSV file. Check the path.")
    return root, sorted(found, key=_natural_order)


def _partition_of(folders: Sequence[str]) -> dict[str, str | None]:
    pairs = (folder.split("=") for folder in folders if folder.count("=") == 1)
    return {unquote(key): None if value == HIVE_NULL else unquote(value) for key, value in pairs}


def _walk(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield path
        return
    for folder, folders, names in os.walk(path, onerror=_refuse_folder, followlinks=True):
        folders[:] = [name for name in folders if not _is_marker(name)]
        yield from (Path(folder, name) for name in names)


def _refuse_table_formats(folders: Iterable[Path]) -> None:
    """By the folders above each file, since a glob, or the shell before us, may have picked the files out."""
    for folder in sorted({above for inner in folders for above in (inner, *inner.parents)}):
        for name, marker in TABLE_FORMATS.items():
            if glob.glob(marker, root_dir=folder):  # noqa: PTH207 (which, unlike Path.glob, never raises)
                raise PltreeError(
                    f"{str(folder)!r} is a table in {name.title()} format, whose files include deleted rows. "
                    f"Use pl.scan_{name}."
                )


def _refuse_folder(error: OSError) -> None:
    raise PltreeError(f"Cannot open {error.filename!r}: {error.strerror}.") from error


def _is_marker(name: str) -> bool:
    """Spark and Hive keep their own notes in such files as _SUCCESS and .part-0.crc."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _is_parquet(path: Path) -> bool:
    with naming(File(path, {})), path.open("rb") as content:
        return content.read(4) == b"PAR1"


def _natural_order(path: Path) -> tuple[list[list[str | int]], str]:
    pieces = [re.split(r"([0-9]+)", part) for part in path.parts]
    return [[int(piece) if at % 2 else piece for at, piece in enumerate(part)] for part in pieces], str(path)
