"""The model file: versioned JSON, described in docs/model-format.md. Loading runs no code.

It holds the dataclasses of `model`, field for field. A version only adds fields, with defaults, so one reader serves
them all. msgspec checks each value against its annotation, and `_check` that the values fit together.
"""

import math
import operator
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import MISSING, fields, is_dataclass, replace
from decimal import Decimal
from functools import cache, reduce
from itertools import pairwise
from pathlib import Path
from types import GenericAlias, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec
import polars as pl

from pltree.atomic import FilePath, replacing
from pltree.errors import PltreeError
from pltree.tree import model as m
from pltree.tree.values import DECIMAL_DIGITS, Value, to_series, to_values

FORMAT = "pltree"
VERSION = 3
MAX_BYTES = 2**30
ROUNDING = 1e-6  # by which shares may miss a sum of 1

_SECTIONS = {"target": m.Target, "training": m.Training, "features": tuple[m.Feature, ...], "nodes": tuple[m.Node, ...]}
_REQUIRED = {"missing_share"}  # in a file, though the model has a default
_TAGS = {m.ThresholdSplit: "threshold", m.CategorySplit: "category"}
_INTEGERS = (pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.Int128, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64, pl.UInt128)
_PLAIN = (*_INTEGERS, pl.Float16, pl.Float32, pl.Float64, pl.Boolean, pl.String, pl.Date, pl.Time)
_PLAIN_BY_NAME = {dtype.__name__: dtype() for dtype in _PLAIN}
_INFINITIES = {"Infinity": math.inf, "-Infinity": -math.inf}  # JSON has no number for these
_DECIMAL = re.compile(r"-?[0-9]{1,38}(\.[0-9]{1,39})?")


class _Header(msgspec.Struct):
    """What every version of the format begins with."""

    format: str
    version: int


class _Dtype(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    type: str
    unit: Literal["ms", "us", "ns"] | None = None
    zone: str | None = None
    precision: Annotated[int, msgspec.Meta(ge=1, le=38)] | None = None
    scale: Annotated[int, msgspec.Meta(ge=0, le=38)] | None = None
    levels: tuple[str, ...] | None = None
    categories: tuple[str, str, Literal["UInt8", "UInt16", "UInt32"]] | None = None


def save(model: m.Model, path: FilePath) -> None:
    content = encode(model)
    with replacing(path) as draft:
        draft.write_bytes(content)


def load(path: FilePath) -> m.Model:
    origin, source = repr(os.fspath(path)), Path(path).expanduser()
    try:
        _require_size(source.stat().st_size, f"Cannot load {origin}")
        with source.open("rb") as file:
            content = file.read() if source.is_file() else file.read(MAX_BYTES + 1)  # a pipe has no size
    except OSError as error:
        raise PltreeError(f"Cannot load {origin}: {error.strerror}. Give a file that Tree.save wrote.") from error
    return decode(content, origin)


def encode(model: m.Model) -> bytes:
    """Refuses a model that `decode` would refuse, so no file is written that cannot be opened."""
    content = _lay_out(
        {"format": FORMAT, "version": VERSION} | {name: _written(getattr(model, name)) for name in _SECTIONS}
    )
    _require_size(len(content), "Cannot save the tree")
    try:
        _parse(content)
    except ValueError as error:
        raise PltreeError(f"Cannot save the tree: {error}.") from error
    return content


def decode(content: bytes, origin: str) -> m.Model:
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


def _require_size(size: int, action: str) -> None:
    if size > MAX_BYTES:
        raise PltreeError(
            f"{action}: a model file holds at most {MAX_BYTES:,} bytes. Prune the tree, or check the path."
        )


def _lay_out(document: dict[str, object]) -> bytes:
    """A line for each feature and each node, so the file can be read and compared."""

    def line(value: object) -> bytes:
        return msgspec.json.format(msgspec.json.encode(value), indent=0)

    def lines(value: object) -> bytes:
        if isinstance(value, tuple) and value:
            return b"[\n    %s\n  ]" % b",\n    ".join(map(line, value))
        return line(value)

    sections = (b"  %s: %s" % (line(name), lines(value)) for name, value in document.items())
    return b"{\n%s\n}\n" % b",\n".join(sections)


def _written(part: Any) -> Any:
    """A part of a model as JSON can hold it. A field at its default is left out, unless it is a float."""
    if part is None or isinstance(part, str | int):
        return part
    if isinstance(part, float):
        return "Infinity" if part == math.inf else "-Infinity" if part == -math.inf else part
    if isinstance(part, tuple):
        return tuple(map(_written, part))
    if isinstance(part, Decimal):
        return f"{part:f}"
    kind: Any = type(part)
    if not is_dataclass(part):
        return _from_dtype(part)
    written = {"type": _TAGS[kind]} if kind in _TAGS else {}
    for field in _saved_fields(kind):
        if (value := getattr(part, field.name)) != field.default or isinstance(value, float):
            written[field.name] = _written(value)
    return written


@cache
def _saved_fields(part: Any) -> tuple[Any, ...]:
    """All but those that hold an expression."""
    return tuple(field for field in fields(part) if pl.Expr not in get_args(field.type))


@cache
def _schema(hint: Any) -> Any:
    """The type as which msgspec reads what was `_written`. Only its own Structs have tags and refuse unknown fields."""
    if isinstance(hint, type) and is_dataclass(hint):
        own = [
            (f.name, _schema(f.type), msgspec.NODEFAULT if f.default is MISSING or f.name in _REQUIRED else f.default)
            for f in _saved_fields(hint)
        ]
        return msgspec.defstruct(
            hint.__name__, own, namespace={"part": hint}, tag=_TAGS.get(hint), forbid_unknown_fields=True, gc=False
        )
    if get_origin(hint) is tuple:
        return GenericAlias(tuple, tuple(map(_schema, get_args(hint))))
    if get_origin(hint) in (Union, UnionType):
        return reduce(operator.or_, map(_schema, get_args(hint)))
    return {pl.DataType: _Dtype, Decimal: str, m.Unbounded: float | Literal["Infinity", "-Infinity"]}.get(hint, hint)


_Document: Any = msgspec.defstruct(
    "Document",
    [(name, _schema(hint)) for name, hint in _SECTIONS.items()],
    bases=(_Header,),
    forbid_unknown_fields=True,
)


def _parse(content: bytes) -> m.Model:
    """Raises ValueError for anything but a sound model."""
    try:
        document = msgspec.json.decode(content, type=_Document)
        target = _read(document.target, m.Target, _to_dtype(document.target.dtype))
        features = tuple(_read(feature, m.Feature, _to_dtype(feature.dtype)) for feature in document.features)
        dtypes = {feature.name: feature.dtype for feature in features}
        nodes = tuple(_read(node, m.Node, node.split and dtypes.get(node.split.feature)) for node in document.nodes)
        training = _read(document.training, m.Training, None)
        if training.weight_type is None and training.weight is not None:  # before version 3
            training = replace(training, weight_type="frequency" if training.weights_are_counts else "sampling")
        _check(model := m.Model(target, features, nodes, training))
    except (msgspec.DecodeError, pl.exceptions.PolarsError) as error:
        raise ValueError(str(error)) from error
    return model


def _read(written: Any, hint: Any, dtype: pl.DataType | None) -> Any:
    """The inverse of `_written`. `dtype` is that of the column whose values the part holds."""
    if isinstance(written, tuple):
        return tuple([_read(each, hint.__args__[0], dtype) for each in written])
    if isinstance(written, str):
        return _from_text(written, hint, dtype)
    if not isinstance(written, msgspec.Struct):
        return written
    if isinstance(written, _Dtype):
        return dtype
    part = written.part  # type: ignore[attr-defined]
    return part(**{f.name: _read(getattr(written, f.name), f.type, dtype) for f in _saved_fields(part)})


def _from_text(text: str, hint: Any, dtype: pl.DataType | None) -> Value:
    """The number that it spells, where one belongs. Any other text stays, for `_check` to judge."""
    if text in _INFINITIES and hint in (m.Unbounded, m.Unbounded | None):
        return _INFINITIES[text]
    if dtype is None or not dtype.is_numeric() or Decimal not in get_args(hint):  # as a `Value` or a `Number` has
        return text
    if dtype.is_decimal() and _DECIMAL.fullmatch(text):
        return Decimal(text)
    return _INFINITIES.get(text, text) if dtype.is_float() else text


def _from_dtype(dtype: pl.DataType) -> _Dtype:
    match dtype:
        case pl.Datetime():
            return _Dtype("Datetime", unit=dtype.time_unit, zone=dtype.time_zone)
        case pl.Duration():
            return _Dtype("Duration", unit=dtype.time_unit)
        case pl.Decimal():
            return _Dtype("Decimal", precision=dtype.precision, scale=dtype.scale)
        case pl.Enum():
            return _Dtype("Enum", levels=tuple(dtype.categories))
        case pl.Categorical() if not dtype.categories.is_global():
            shared: Any = dtype.categories
            return _Dtype("Categorical", categories=(shared.name(), shared.namespace(), str(shared.physical())))  # type: ignore[arg-type]
    return _Dtype(dtype.base_type().__name__)


def _to_dtype(record: _Dtype) -> pl.DataType:
    match record:
        case _Dtype("Datetime", unit=str(unit)):
            return pl.Datetime(unit, record.zone)
        case _Dtype("Duration", unit=str(unit)):
            return pl.Duration(unit)
        case _Dtype("Decimal", precision=int(precision), scale=int(scale)) if scale <= precision:
            return pl.Decimal(precision, scale)
        case _Dtype("Enum", levels=tuple(levels)):
            return pl.Enum(levels)
        case _Dtype("Categorical", categories=(name, namespace, physical)):
            return pl.Categorical(pl.Categories(name, namespace, _PLAIN_BY_NAME[physical]))
        case _Dtype("Categorical"):
            return pl.Categorical()
        case _Dtype(name) if name in _PLAIN_BY_NAME:
            return _PLAIN_BY_NAME[name]
    raise ValueError(f"the dtype {record.type!r:.50} is unknown or incomplete")


def _check(model: m.Model) -> None:
    """What must hold before the rest of pltree may trust a model."""
    _check_shape(model.nodes)
    _check_target(model.target)
    _require(len(model.feature) == len(model.features), "two features have the same name")
    _check_criterion(model.training, model.target)

    tested: dict[str, list[Value]] = {feature.name: [] for feature in model.features}
    for node in model.nodes:
        try:
            _check_statistics(node, model.target)
            if node.split and node.split.feature not in model.feature:
                raise ValueError(f"it tests {node.split.feature!r:.50}, which is no feature")
            if isinstance(node.split, m.ThresholdSplit):
                _check_thresholds(node.split, model.feature[node.split.feature], len(node.children))
                if model.feature[node.split.feature].dtype.is_temporal():
                    tested[node.split.feature] += node.split.cuts
            elif node.split:
                tested[node.split.feature] += _check_groups(node.split, len(node.children))
            else:
                _require(not node.children, "it has children but no split")
        except ValueError as error:
            raise ValueError(f"in node {node.id}, {error}") from None
    _require(model.mass(model.root) > 0, "the root has no weight")

    for feature in model.features:
        owner = f"feature {feature.name!r:.50}"
        _require(len(feature.categories) <= m.MAX_CATEGORIES, f"{owner} has more than {m.MAX_CATEGORIES:,} categories")
        _require(_distinct(feature.categories), f"{owner} lists a category twice")
        _require(len(feature.percentiles) in (0, len(m.PERCENTILES)), f"{owner} has the wrong number of percentiles")
        _require(all(_is_cut(cut, feature.dtype) for cut in feature.cuts), f"{owner} allows a cut of another dtype")
        _check_values([*feature.categories, *feature.percentiles, *tested[feature.name]], feature.dtype, owner)


def _check_shape(nodes: Sequence[m.Node]) -> None:
    """Every node is where a depth-first walk expects it, which rules out cycles, shared nodes and strays."""
    _require(0 < len(nodes) <= m.MAX_NODES, f"it has {len(nodes):,} nodes, and a tree has from 1 to {m.MAX_NODES:,}")
    _require(_distinct([node.id for node in nodes]), "two nodes have the same id")
    expected = [(nodes[0].id, 0)]
    for node in nodes:
        if not expected or expected[-1][0] != node.id:
            raise ValueError(f"the nodes do not form a tree in depth-first order, at node {node.id}")
        _, depth = expected.pop()
        if depth > m.MAX_DEPTH:
            raise ValueError(f"the tree is more than {m.MAX_DEPTH:,} levels deep")
        expected += ((child, depth + 1) for child in reversed(node.children))
    if expected:
        raise ValueError(f"the nodes do not form a tree: child {expected[-1][0]} is absent or has two parents")


def _check_target(target: m.Target) -> None:
    classes, weights = target.classes, target.class_weights
    if target.task == "regression":
        _require(not classes, "a regression target has classes")
    else:
        _require(0 < len(classes) <= m.MAX_CLASSES, f"a tree has from 1 to {m.MAX_CLASSES:,} classes")
    _require(_distinct(classes), "a class is listed twice")
    _require(len(weights) in (0, len(classes)) and min(weights, default=0) >= 0, "the class weights are wrong")
    _require(target.positive is None or target.positive in classes, "the positive class is no class")
    _require(all(low < high for low, high in pairwise(target.quantiles)), "the quantile levels do not ascend")
    _check_values(classes, target.dtype, "the target")
    if experiment := target.experiment:
        _require(experiment.positive in (experiment.classes or [None]), "the positive class is no class")
    if decision := target.decision:
        by_costs = decision.threshold is None
        _require(bool(classes), "a regression target has a decision")
        _require(
            len(decision.costs) == by_costs * len(classes), "a decision needs a threshold, or a cost for each class"
        )
        _require(
            decision.positive in classes or (by_costs and decision.positive is None), "the decision names no class"
        )


def _check_criterion(training: m.Training, target: m.Target) -> None:
    criterion, power = training.criterion, training.power
    for_amounts = criterion == "squared_error" or training.is_rate
    _require(for_amounts == (target.task == "regression"), "the criterion does not suit the task")
    _require(criterion == "squared_error" or not target.experiment, "the criterion does not suit a treatment")
    suits = {"poisson": power in (None, 1), "tweedie": power is not None and 1 < power < 2, "gamma": power == 2}
    _require(suits.get(criterion, power is None), "the power does not suit the criterion")


def _check_statistics(node: m.Node, target: m.Target) -> None:
    classes = len(target.classes)
    _require(
        (node.rows > 0) == (node.weight > 0) and node.weight >= 0 and node.missing_rows <= node.rows,
        "the rows or weight are impossible",
    )
    for shares in (node.counted, node.estimate):
        _require(len(shares) == (classes or 1), "there is not one share for each class, or one mean")
        _require(not classes or (min(shares) > -ROUNDING and abs(sum(shares) - 1) < ROUNDING), "shares do not add to 1")
    _require(len(node.quantiles) == len(target.quantiles), "there is not one quantile for each level")
    _require(len(node.arms) == (2 if target.experiment else 0), "the arms do not suit the target")
    if target.experiment and target.experiment.is_binary:
        _require(all(0 <= arm.mean <= 1 for arm in node.arms), "an arm's rate is not between 0 and 1")


def _check_thresholds(split: m.ThresholdSplit, feature: m.Feature, children: int) -> None:
    _require(feature.dtype.is_numeric() or feature.dtype.is_temporal(), "the feature cannot have thresholds")
    _require(all(_is_cut(cut, feature.dtype) for cut in split.cuts), "a cut does not suit the feature's dtype")
    _require(all(low < high for low, high in pairwise(split.cuts)), "the cuts do not ascend")
    _require(split.missing <= len(split.cuts) + 1, "missing values take a branch that does not exist")
    _require(2 <= children == max(len(split.cuts), split.missing) + 1, "there is not one child for each branch")


def _is_cut(cut: Any, dtype: pl.DataType) -> bool:
    if dtype.is_decimal():
        return isinstance(cut, Decimal) and len(cut.as_tuple().digits) <= DECIMAL_DIGITS
    if type(cut) is int:
        return -(2**127) <= cut < 2**128
    return type(cut) is float and not dtype.is_temporal() and (dtype.is_float() or math.isfinite(cut))


def _check_groups(split: m.CategorySplit, children: int) -> list[Value]:
    values = [value for group in split.groups for value in group]
    _require(2 <= children == len(split.groups), "there is not one child for each branch")
    _require(max(split.missing, split.other) < children, "missing or other values take a branch that does not exist")
    _require(_distinct(values), "a value is listed twice")
    return values


def _check_values(values: Sequence[Value], dtype: pl.DataType, owner: str) -> None:
    """Values fit a dtype if they come back from a Series as they went in."""
    try:
        back = to_values(to_series(values, dtype))
    except (TypeError, ValueError, OverflowError, RuntimeError, pl.exceptions.PolarsError):
        back = None
    fits = back == list(values) and all(type(x) is type(y) for x, y in zip(back, values, strict=True))
    _require(fits, f"{owner} has a value that does not suit its dtype, or a time zone that is not known")


def _distinct(values: Collection[object]) -> bool:
    return len(set(values)) == len(values)


def _require(holds: bool, complaint: str) -> None:
    if not holds:
        raise ValueError(complaint)
