"""A batch's categories that training never saw, and those among them that are only spelled differently."""

from dataclasses import dataclass

import polars as pl

from pltree.columns import column, is_text
from pltree.errors import PltreeError
from pltree.source.categories import respelled
from pltree.tree.model import Feature, Model

MOST_NEAR_MISSES = 0.01  # as a share of a column's values
EXAMPLES = 5
FEW_ROWS = 100  # which take less time to look up than a query takes to plan


@dataclass(frozen=True)
class Unseen:
    feature: str
    values: int  # all that are not missing
    rows: int  # those that training never saw
    examples: list[str]  # the most frequent
    near_misses: int  # rows that differ from one category only in letter case, spaces or a final .0
    respellings: dict[str, str]  # the most frequent of those, each with its category


def unseen_values(model: Model, rows: pl.DataFrame | pl.LazyFrame) -> list[Unseen]:
    """For each used feature of text that has any. A LazyFrame is run once, or twice if there are some."""
    schema = rows.collect_schema()
    features = [feature for feature in model.used_features if _may_be_unseen(feature, schema.get(feature.name))]
    if not features:
        return []
    if isinstance(rows, pl.DataFrame) and rows.height <= FEW_ROWS:
        counts = [len(set(rows[feature.name]) - {None, *feature.categories}) for feature in features]
    else:
        counts = [*rows.lazy().select(_is_unseen(f).sum() for f in features).collect(engine="streaming").row(0)]
    return [_described(feature, rows.lazy()) for feature, count in zip(features, counts, strict=True) if count]


def require_exact_spelling(unseen: list[Unseen]) -> None:
    """The expression matches text exactly, so it would send these rows where it sends unknown categories."""
    problems = []
    for found in unseen:
        if found.near_misses > MOST_NEAR_MISSES * found.values:
            given, known = next(iter(found.respellings.items()))
            problems.append(
                f"Column {found.feature!r} has {given!r} where training had {known!r}, and {found.near_misses:,} of "
                f"its {found.values:,} values differ only in such ways. Spell them as in training, as with "
                f"pl.col({found.feature!r}).replace({found.respellings!r})."
            )
    if problems:
        raise PltreeError("\n  ".join(["The tree would take known categories for new ones.", *problems]))


def _may_be_unseen(feature: Feature, dtype: pl.DataType | None) -> bool:
    if not (is_text(feature.dtype) and is_text(dtype) and feature.categories):
        return False
    return not (isinstance(dtype, pl.Enum) and set(dtype.categories) <= set(feature.categories))


def _is_unseen(feature: Feature) -> pl.Expr:
    known = pl.Series(feature.categories, dtype=pl.String)
    return ~column(feature.name).cast(pl.String).is_in(known.implode())


def _described(feature: Feature, rows: pl.LazyFrame) -> Unseen:
    unseen = pl.when(_is_unseen(feature)).then(column(feature.name).cast(pl.String))
    counts = rows.group_by(value=unseen).agg(rows=column(feature.name).count().cast(pl.Int64))
    everything = counts.collect(engine="streaming")
    new = everything.drop_nulls("value").sort("rows", "value", descending=[True, False])
    near = new.with_columns(known=respelled(pl.col("value"), pl.Series(feature.categories))).drop_nulls("known")
    return Unseen(
        feature=feature.name,
        values=int(everything["rows"].sum()),
        rows=int(new["rows"].sum()),
        examples=new["value"].head(EXAMPLES).to_list(),
        near_misses=int(near["rows"].sum()),
        respellings=dict(near.select("value", "known").head(EXAMPLES).rows()),
    )
