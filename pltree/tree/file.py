"""The model file: versioned JSON, described in docs/model-format.md. Loading runs no code."""

import os
from pathlib import Path

import msgspec
import polars as pl

from pltree.atomic import FilePath, replacing
from pltree.errors import PltreeError
from pltree.tree.consistency import check
from pltree.tree.model import Model
from pltree.tree.records import Document, to_document, to_model

FORMAT = "pltree"
VERSION = 3
MAX_BYTES = 2**30


class _Header(msgspec.Struct):
    """What every version of the format begins with."""

    format: str
    version: int


def save(model: Model, path: FilePath) -> None:
    content = encode(model)
    with replacing(path) as draft:
        draft.write_bytes(content)


def load(path: FilePath) -> Model:
    origin, source = repr(os.fspath(path)), Path(path).expanduser()
    try:
        _require_size(source.stat().st_size, f"Cannot load {origin}")
        with source.open("rb") as file:
            content = file.read() if source.is_file() else file.read(MAX_BYTES + 1)  # a pipe has no size
    except OSError as error:
        raise PltreeError(f"Cannot load {origin}: {error.strerror}. Give a file that Tree.save wrote.") from error
    return decode(content, origin)


def encode(model: Model) -> bytes:
    """Refuses a model that `decode` would refuse, so no file is written that cannot be opened."""
    content = _lay_out(to_document(model, FORMAT, VERSION))
    _require_size(len(content), "Cannot save the tree")
    try:
        _parse(content)
    except ValueError as error:
        raise PltreeError(f"Cannot save the tree: {error}.") from error
    return content


def decode(content: bytes, origin: str) -> Model:
    """`origin` names the content in errors."""
    _require_size(len(content), f"Cannot load {origin}")
    try:
        header = msgspec.json.decode(content, type=_Header)
        if header.format != FORMAT or header.version < 1:
            raise ValueError("its format or version is not known")
        if header.version > VERSION:
            raise PltreeError(
                f"Cannot load {origin}: it has format version {header.version}, which is newer than the "
                f"version {VERSION} that this pltree reads. Upgrade pltree."
            )
        return _parse(content)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else repr(str(error)[:300])[1:-1]
        raise PltreeError(
            f"Cannot load {origin}: it is damaged, or no pltree model ({cause}). Restore it, or save the tree again."
        ) from error


def _parse(content: bytes) -> Model:
    try:
        model = to_model(msgspec.json.decode(content, type=Document))
        check(model)
    except (msgspec.DecodeError, pl.exceptions.PolarsError) as error:
        raise ValueError(str(error)) from error
    return model


def _lay_out(document: Document) -> bytes:
    """A line for each feature and each node, so the file can be read and compared."""

    def line(value: object) -> bytes:
        return msgspec.json.format(msgspec.json.encode(value), indent=0)

    def lines(value: object) -> bytes:
        if isinstance(value, tuple) and value:
            return b"[\n    %s\n  ]" % b",\n    ".join(map(line, value))
        return line(value)

    fields = (b"  %s: %s" % (line(name), lines(value)) for name, value in msgspec.structs.asdict(document).items())
    return b"{\n%s\n}\n" % b",\n".join(fields)


def _require_size(size: int, action: str) -> None:
    if size > MAX_BYTES:
        raise PltreeError(
            f"{action}: a model file holds at most {MAX_BYTES:,} bytes. Prune the tree, or check the path."
        )
