"""The records of a model file, and their conversion from and to a `Model`. See docs/model-format.md.

Each version only adds fields, with defaults, so the same records read all of them.
"""

import math
import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Annotated, Any, Literal, TypeVar

import msgspec
import polars as pl

from pltree.tree import model as m

Part = TypeVar("Part")
Count = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
Real = float | Literal["Infinity", "-Infinity"]  # JSON has no number for those
Values = tuple[bool | int | float | str, ...]

_INTEGERS = (pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.Int128, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64, pl.UInt128)
_PLAIN = (*_INTEGERS, pl.Float16, pl.Float32, pl.Float64, pl.Boolean, pl.String, pl.Date, pl.Time)
_PLAIN_BY_NAME = {dtype.__name__: dtype() for dtype in _PLAIN}
_INFINITIES = {"Infinity": math.inf, "-Infinity": -math.inf}
_DECIMAL = re.compile(r"-?[0-9]{1,38}(\.[0-9]{1,39})?")


class Record(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    pass


class Dtype(Record):
    type: str
    unit: Literal["ms", "us", "ns"] | None = None
    zone: str | None = None
    precision: Annotated[int, msgspec.Meta(ge=1, le=38)] | None = None
    scale: Annotated[int, msgspec.Meta(ge=0, le=38)] | None = None
    levels: tuple[str, ...] | None = None
    categories: tuple[str, str, Literal["UInt8", "UInt16", "UInt32"]] | None = None


class Decision(Record):
    positive: bool | int | float | str | None = None
    threshold: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    costs: tuple[Annotated[float, msgspec.Meta(gt=0)], ...] = ()


class Experiment(Record):
    treatment: str
    is_expression: bool = False
    sql: str | None = None
    is_binary: bool = False
    classes: tuple[str, ...] = ()
    positive: str | None = None


class Target(Record):
    name: str
    task: m.Task
    dtype: Dtype
    classes: Values = ()
    class_weights: tuple[float, ...] = ()
    expression: str | None = None
    sql: str | None = None
    positive: bool | int | float | str | None = None
    quantiles: tuple[Annotated[float, msgspec.Meta(gt=0, lt=1)], ...] = ()
    decision: Decision | None = None
    experiment: Experiment | None = None


class Feature(Record):
    name: str
    kind: m.Kind
    dtype: Dtype
    missing_share: Annotated[float, msgspec.Meta(ge=0, le=1)]
    categories: Values = ()
    percentiles: Values = ()
    infinite_share: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.0
    monotone: Literal[-1, 0, 1] = 0
    round_to: str | None = None
    cuts: Values = ()
    unlabelled_missing_share: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None


class ThresholdSplit(Record, tag="threshold"):
    feature: str
    cuts: Values
    missing: Count


class CategorySplit(Record, tag="category"):
    feature: str
    groups: tuple[Values, ...]
    missing: Count
    other: Count
    multiway: bool = False


class Arm(Record):
    rows: Count
    weight: Annotated[float, msgspec.Meta(ge=0)]
    mean: float
    variance: Annotated[float, msgspec.Meta(ge=0)]
    effective_rows: Annotated[float, msgspec.Meta(ge=0)]


class Node(Record):
    id: Count
    rows: Count
    weight: float
    counted: tuple[float, ...]
    estimate: tuple[float, ...]
    impurity: Real
    missing_rows: Count = 0
    split: ThresholdSplit | CategorySplit | None = None
    gain: Real | None = None
    children: tuple[Count, ...] = ()
    origin: m.Origin | None = None
    quantiles: tuple[float, ...] = ()
    effective_rows: Annotated[float, msgspec.Meta(ge=0)] | None = None
    dispersion: Annotated[float, msgspec.Meta(gt=0)] = 1.0
    arms: tuple[Arm, ...] = ()


class Validation(Record):
    method: str
    loss: Real
    shrinkage: Real
    baseline: Real | None = None


class CsvOptions(Record):
    null_values: tuple[str, ...] = ()
    decimal_comma: bool = False
    thousands: str | None = None
    date_format: tuple[str, ...] = ()
    encoding: str | None = None
    separator: str | None = None
    skip_rows: Count | None = None
    has_header: bool | None = None


class Training(Record):
    algorithm: m.Algorithm
    criterion: m.Criterion
    weight: str | None = None
    rows_without_target: Count = 0
    rows_without_weight: Count = 0
    ignored: tuple[tuple[str, str], ...] = ()
    validation: Validation | None = None
    exposure: str | None = None
    rows_without_exposure: Count = 0
    weights_are_counts: bool = False
    design_effect: Annotated[float, msgspec.Meta(ge=1)] = 1.0
    mean_weight: Annotated[float, msgspec.Meta(gt=0)] = 1.0
    shrinkage: Annotated[float, msgspec.Meta(ge=0)] = 0.0
    notes: tuple[str, ...] = ()
    csv: CsvOptions | None = None
    title_lines: Count = 0
    weight_type: m.WeightType | None = None
    power: Annotated[float, msgspec.Meta(ge=1, le=2)] | None = None
    next_node_id: Count = 0


class Document(Record):
    format: str
    version: int
    target: Target
    training: Training
    features: tuple[Feature, ...]
    nodes: tuple[Node, ...]


def to_document(model: m.Model, format: str, version: int) -> Document:
    return Document(format, version, *map(_to_record, (model.target, model.training, model.features, model.nodes)))


def to_model(document: Document) -> m.Model:
    """Raises ValueError for a value or dtype that cannot be read."""
    features = []
    for feature in document.features:
        dtype = _to_dtype(feature.dtype)
        values = {name: _to_values(getattr(feature, name), dtype) for name in ("categories", "percentiles", "cuts")}
        features.append(_fill(m.Feature, feature, dtype=dtype, **values))
    dtypes = {feature.name: feature.dtype for feature in features}

    dtype = _to_dtype(document.target.dtype)
    positive, *classes = _to_values((document.target.positive, *document.target.classes), dtype)
    rule = document.target.decision
    decision = rule and _fill(m.Decision, rule, positive=_to_values([rule.positive], dtype)[0])
    experiment = document.target.experiment and _fill(m.Experiment, document.target.experiment)
    parts = {"classes": tuple(classes), "positive": positive, "decision": decision, "experiment": experiment}
    target = _fill(m.Target, document.target, dtype=dtype, **parts)
    nodes = tuple(_to_node(node, dtypes) for node in document.nodes)
    return m.Model(target, tuple(features), nodes, _to_training(document.training))


def _to_training(record: Training) -> m.Training:
    validation = None
    if found := record.validation:
        baseline = None if found.baseline is None else float(found.baseline)
        validation = m.Validation(found.method, float(found.loss), float(found.shrinkage), baseline)
    weight_type = record.weight_type or (
        "frequency" if record.weights_are_counts else None if record.weight is None else "sampling"
    )
    csv = record.csv and _fill(m.CsvOptions, record.csv)
    return _fill(m.Training, record, validation=validation, csv=csv, weight_type=weight_type)


_RECORDS: dict[type, type[Record]] = {
    m.Target: Target,
    m.Decision: Decision,
    m.Experiment: Experiment,
    m.Arm: Arm,
    m.Training: Training,
    m.Validation: Validation,
    m.CsvOptions: CsvOptions,
    m.Feature: Feature,
    m.Node: Node,
    m.ThresholdSplit: ThresholdSplit,
    m.CategorySplit: CategorySplit,
}


def _to_record(part: Any) -> Any:
    if part is None or isinstance(part, str | int):
        return part
    if isinstance(part, float):
        return "Infinity" if part == math.inf else "-Infinity" if part == -math.inf else part
    if isinstance(part, tuple):
        return tuple(map(_to_record, part))
    if isinstance(part, Decimal):
        return f"{part:f}"
    if record := _RECORDS.get(type(part)):
        return record(*(_to_record(getattr(part, field)) for field in record.__struct_fields__))
    return _from_dtype(part)


def _from_dtype(dtype: pl.DataType) -> Dtype:
    match dtype:
        case pl.Datetime():
            return Dtype("Datetime", unit=dtype.time_unit, zone=dtype.time_zone)
        case pl.Duration():
            return Dtype("Duration", unit=dtype.time_unit)
        case pl.Decimal():
            return Dtype("Decimal", precision=dtype.precision, scale=dtype.scale)
        case pl.Enum():
            return Dtype("Enum", levels=tuple(dtype.categories))
        case pl.Categorical() if not dtype.categories.is_global():
            shared: Any = dtype.categories
            return Dtype("Categorical", categories=(shared.name(), shared.namespace(), str(shared.physical())))  # type: ignore[arg-type]
    return Dtype(dtype.base_type().__name__)


def _to_dtype(record: Dtype) -> pl.DataType:
    match record:
        case Dtype("Datetime", unit=str(unit)):
            return pl.Datetime(unit, record.zone)
        case Dtype("Duration", unit=str(unit)):
            return pl.Duration(unit)
        case Dtype("Decimal", precision=int(precision), scale=int(scale)) if scale <= precision:
            return pl.Decimal(precision, scale)
        case Dtype("Enum", levels=tuple(levels)):
            return pl.Enum(levels)
        case Dtype("Categorical", categories=(name, namespace, physical)):
            return pl.Categorical(pl.Categories(name, namespace, _PLAIN_BY_NAME[physical]))
        case Dtype("Categorical"):
            return pl.Categorical()
        case Dtype(name) if name in _PLAIN_BY_NAME:
            return _PLAIN_BY_NAME[name]
    raise ValueError(f"the dtype {record.type!r:.50} is unknown or incomplete")


def _to_node(node: Node, dtypes: dict[str, pl.DataType]) -> m.Node:
    split: m.Split | None = None
    if node.split:
        if (dtype := dtypes.get(node.split.feature)) is None:
            raise ValueError(f"node {node.id} tests {node.split.feature!r:.50}, which is no feature")
        if isinstance(node.split, ThresholdSplit):
            split = _fill(m.ThresholdSplit, node.split, cuts=_to_values(node.split.cuts, dtype))
        else:
            groups = tuple(_to_values(group, dtype) for group in node.split.groups)
            split = _fill(m.CategorySplit, node.split, groups=groups)
    gain = None if node.gain is None else float(node.gain)
    arms = tuple(_fill(m.Arm, arm) for arm in node.arms)
    return _fill(m.Node, node, split=split, gain=gain, impurity=float(node.impurity), arms=arms)


def _to_values(written: Iterable[Any], dtype: pl.DataType) -> tuple[Any, ...]:
    """Turn text back into the number that it spells. Anything else stays, for the consistency check to judge."""
    if dtype.is_decimal():
        return tuple(Decimal(x) if isinstance(x, str) and _DECIMAL.fullmatch(x) else x for x in written)
    return tuple(_INFINITIES.get(x, x) for x in written) if dtype.is_float() else tuple(written)


def _fill(part: Callable[..., Part], record: Record, **converted: Any) -> Part:
    return part(**msgspec.structs.asdict(record) | converted)
