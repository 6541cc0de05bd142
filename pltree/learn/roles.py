"""Which column is the target, the weight or a feature, and of what kind. Only the schema is read."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import polars as pl
import polars.selectors as cs

from pltree.columns import column, require_arms
from pltree.errors import PltreeError, listing, require_choice, require_columns
from pltree.tree.model import Feature, Kind, Task

Columns = str | pl.Expr | Collection[str | pl.Expr] | None


@dataclass(frozen=True)
class Roles:
    target: pl.Expr
    target_name: str
    target_dtype: pl.DataType
    target_text: str | None  # set if the target is an expression
    target_sources: tuple[str, ...]
    task: Task | None  # None for integers, whose values decide
    features: tuple[Feature, ...]
    declared_nominal: frozenset[str]
    named: frozenset[str]  # the features that were asked for by name
    weight: str | None
    exposure: str | None
    fold_by: str | None  # the column of `order_by` or `group_by`
    treatment: str | pl.Expr | None = None

    @property
    def has_expression(self) -> bool:
        """Whether `select` computes a user's expression, which may need all the rows at once."""
        return self.target_text is not None or isinstance(self.treatment, pl.Expr)

    @cached_property
    def sources(self) -> set[str | None]:
        """The user's columns that `select` reads, apart from those in a treatment's expression."""
        named = self.weight, self.exposure, self.fold_by, self.treatment if isinstance(self.treatment, str) else None
        return {*self.target_sources, *named, *(feature.name for feature in self.features)}

    @cached_property
    def columns(self) -> list[str]:
        """Those of the features, as `select` names them."""
        return [f"x{at}" for at in range(len(self.features))]

    @cached_property
    def _places(self) -> dict[str, int]:
        return {feature.name: at for at, feature in enumerate(self.features)}

    def column(self, name: str) -> str:
        return self.columns[self._places[name]]

    def feature(self, name: str) -> Feature:
        return self.features[self._places[name]]

    @property
    def amount(self) -> pl.Expr:
        """What a regression predicts: the target, for one unit of any exposure."""
        target = pl.col("target").cast(pl.Float64)
        return target if self.exposure is None else target / pl.col("exposure")

    @property
    def mass(self) -> pl.Expr | None:
        """What a row weighs, if rows differ."""
        if self.exposure is None:
            return None if self.weight is None else pl.col("weight")
        return pl.col("exposure") if self.weight is None else pl.col("weight") * pl.col("exposure")

    def select(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        """The columns that learning needs, under our own names, so that no user's name can clash."""
        schema = frame.collect_schema()
        columns = {"target": _plain(self.target, self.target_dtype)}
        for role, name in (("weight", self.weight), ("exposure", self.exposure)):
            if name is not None:
                columns[role] = column(name).cast(pl.Float64)
        if self.fold_by is not None:
            columns["fold_by"] = _plain(column(self.fold_by), schema[self.fold_by])
        if self.treatment is not None:
            arm = column(self.treatment) if isinstance(self.treatment, str) else self.treatment
            columns["treated"] = arm.cast(pl.Float64)
        for feature in self.features:
            values = column(feature.name)
            if feature.dtype.is_temporal():
                values = values.to_physical()
            elif feature.dtype == pl.String and schema[feature.name] != pl.String:
                values = values.cast(pl.String)
            columns[self.column(feature.name)] = values
        return frame.select(**columns)

    def restored(self, features: Iterable[Feature]) -> list[pl.Expr]:
        """Some of the features that `select` gave, under the user's names and dtypes again."""
        return [pl.col(self.column(f.name)).cast(self.feature(f.name).dtype).alias(f.name) for f in features]


def assign_roles(
    schema: pl.Schema,
    target: str | pl.Expr,
    *,
    features: Columns = None,
    exclude: Columns = None,
    nominal: Columns = None,
    task: Task | None = None,
    weight: str | None = None,
    exposure: str | None = None,
    fold_by: str | None = None,
    treatment: str | pl.Expr | None = None,
    needs_features: bool = True,
) -> Roles:
    expression, name, dtype, sources = computed(schema, target, "target")
    arm_sources = set() if treatment is None else _treatment_sources(schema, treatment, sources)
    for role, value in (("weight", weight), ("exposure", exposure), ("order_by or group_by", fold_by)):
        if value is not None:
            if not isinstance(value, str):
                raise PltreeError(f"{role} must be a column name, not {type(value).__name__}.")
            require_columns([value], schema.names(), f"given as {role}")
            if isinstance(target, str) and value == target:
                raise PltreeError(f"{value!r} is the target, so it cannot be the {role} too. Choose another column.")
            if role in ("weight", "exposure") and not (schema[value].is_numeric() or schema[value] == pl.Boolean):
                raise PltreeError(f"The {role} column {value!r} is {schema[value]}. Cast it to a number.")
    if fold_by is not None and _kind(schema[fold_by]) is None:
        raise PltreeError(f"Cannot validate by {fold_by!r}, which is {schema[fold_by]}. Use a number, date or text.")

    # A selector passes over the columns that have another role; only naming one makes it a feature too.
    named, matched = (set(), set(schema)) if features is None else _expand(schema, features, "features")
    for role, made_from in (("target", sources), ("treatment", arm_sources)):
        if leaked := named & made_from:
            raise PltreeError(f"The {role} is made from {listing(sorted(leaked))}. Take that out of features.")
    chosen = (named | (matched - sources - arm_sources - {weight, exposure, fold_by})) - set.union(
        *_expand(schema, exclude, "exclude")
    )
    declared = frozenset(set.union(*_expand(schema, nominal, "nominal")))
    dtypes = {name: dtype for name, dtype in schema.items() if name in chosen}
    if needs_features and not dtypes:
        raise PltreeError(f"No feature is left to learn from. The columns are {listing(schema.names())}.")
    if unusable := [name for name, dtype in dtypes.items() if _kind(dtype) is None]:
        described = ", ".join(f"{name!r} ({dtypes[name]})" for name in unusable)
        raise PltreeError(f"A tree cannot split on {described}. Cast them, or pass exclude={unusable!r}.")
    return Roles(
        target=expression,
        target_name=name,
        target_dtype=dtype,
        target_text=None if expression.meta.is_column() or isinstance(target, str) else str(expression),
        target_sources=tuple(sorted(sources)),
        task=_task(name, dtype, task),
        features=tuple(_feature(name, dtype, name in declared) for name, dtype in dtypes.items()),
        declared_nominal=declared,
        named=frozenset(named),
        weight=None if weight is None else str(weight),
        exposure=None if exposure is None else str(exposure),
        fold_by=fold_by,
        treatment=str(treatment) if isinstance(treatment, str) else treatment,
    )


def _treatment_sources(schema: pl.Schema, treatment: str | pl.Expr, target_sources: set[str]) -> set[str]:
    _, name, dtype, sources = computed(schema, treatment, "treatment")
    require_arms(name, dtype)
    if sources and sources == target_sources:
        raise PltreeError(f"The target and the treatment are both made from {listing(sorted(sources))}. Change one.")
    return sources


def computed(schema: pl.Schema, target: str | pl.Expr, role: str) -> tuple[pl.Expr, str, pl.DataType, set[str]]:
    """The target's or the treatment's expression, name, dtype and source columns."""
    if isinstance(target, str):
        require_columns([target], schema.names(), f"given as the {role}")
        return column(target), str(target), schema[target], {target}
    if not isinstance(target, pl.Expr):
        raise PltreeError(f"The {role} must be a column name or a Polars expression, not {type(target).__name__}.")
    sources = set(target.meta.root_names())
    require_columns(sorted(sources), schema.names(), f"used by the {role}")
    try:
        made = pl.LazyFrame(schema=schema).select(target).collect_schema()
    except pl.exceptions.PolarsError as error:
        raise PltreeError(f"The {role} expression cannot be computed: {error}") from error
    if len(made) != 1:
        raise PltreeError(f"The {role} expression must give one column, but it gives {len(made)}.")
    if not target.meta.has_multiple_outputs():
        return target, made.names()[0], made.dtypes()[0], sources
    # `root_names` does not see through selectors. A source is then a column that the optimised query still reads.
    return target, made.names()[0], made.dtypes()[0], sources | _columns_read(schema, target)


def _columns_read(schema: pl.Schema, expression: pl.Expr) -> set[str]:
    read: set[str] = set()

    def source(columns: list[str] | None, *_: object) -> Iterable[pl.DataFrame]:
        read.update(schema if columns is None else columns)
        return iter([pl.DataFrame(schema=schema).select(cs.by_name(columns or schema.names()))])

    pl.io.plugins.register_io_source(source, schema=schema).select(expression).collect()  # type: ignore[arg-type]
    return read


def _expand(schema: pl.Schema, columns: Columns, option: str) -> tuple[set[str], set[str]]:
    """The columns given by name, and those matched by selectors."""
    given = _as_list(columns)
    if odd := [item for item in given if not isinstance(item, str | pl.Expr)]:
        raise PltreeError(f"{option} takes column names or Polars selectors, not {listing(odd)}.")
    named = names_among(given)
    require_columns(named, schema.names(), f"given in {option}")
    matched: set[str] = set()
    for selector in (item for item in given if isinstance(item, pl.Expr)):
        try:
            matched.update(cs.expand_selector(schema, selector, strict=False))
        except (TypeError, pl.exceptions.PolarsError) as error:
            raise PltreeError(
                f"{option} takes names or selectors of existing columns, not {selector}. "
                f"The columns are {listing(schema.names(), 100)}."
            ) from error
    return set(named), matched


def names_among(columns: Columns) -> list[str]:
    return [item for item in _as_list(columns) if isinstance(item, str)]


def _as_list(columns: Columns) -> list[str | pl.Expr]:
    if columns is None:
        return []
    return [columns] if isinstance(columns, str | pl.Expr) or not isinstance(columns, Collection) else list(columns)


def _kind(dtype: pl.DataType) -> Kind | None:
    if dtype.is_numeric() or dtype.is_temporal():
        return "continuous"
    if dtype == pl.Enum:
        return "ordinal"
    return "nominal" if dtype in (pl.String, pl.Categorical, pl.Boolean, pl.Null) else None


def _feature(name: str, dtype: pl.DataType, declared_nominal: bool) -> Feature:
    if isinstance(dtype, pl.Enum) and not declared_nominal:
        return Feature(name, "ordinal", dtype, tuple(dtype.categories))
    kind: Kind = "continuous" if _kind(dtype) == "continuous" and not declared_nominal else "nominal"
    return Feature(name, kind, pl.String() if dtype in (pl.Categorical, pl.Enum, pl.Null) else dtype)


def _task(name: str, dtype: pl.DataType, task: Task | None) -> Task | None:
    if _kind(dtype) is None:
        raise PltreeError(f"The target {name!r} is {dtype}. Cast it to text, a Boolean or a number.")
    if task is not None:
        require_choice("task", task, ("classification", "regression"))
    if task == "regression" and not (dtype.is_numeric() or dtype == pl.Boolean):
        raise PltreeError(f'task="regression" needs numbers, and the target {name!r} is {dtype}. Cast it first.')
    if task is not None:
        return cast(Task, str(task))  # a NumPy string could not be saved
    if dtype.is_integer():
        return None
    if dtype.is_temporal():
        raise PltreeError(f'The target {name!r} is {dtype}. Turn it into a number, or pass task="classification".')
    return "regression" if dtype.is_numeric() else "classification"


def _plain(values: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    # Categorical codes depend on what the process has seen, so only the text can be trusted.
    return values.cast(pl.String) if dtype in (pl.Categorical, pl.Null) else values
