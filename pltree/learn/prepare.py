"""From the rows as they were read to encoded shards, and a plan for growing on them."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import polars as pl

from pltree.errors import PltreeError
from pltree.export.routing import by_leaf
from pltree.learn.encode import outliers
from pltree.learn.encode.census import Census, take_census
from pltree.learn.encode.class_weights import ClassWeight, class_factors
from pltree.learn.encode.codebook import Codebook
from pltree.learn.encode.encoding import Encoding
from pltree.learn.encode.features import choose_features
from pltree.learn.encode.folds import Folds, content_folds, count_folds, group_folds, latest_rows, random_folds
from pltree.learn.encode.grids import grid_numbers, has_grid
from pltree.learn.encode.layout import Layout
from pltree.learn.encode.outcomes import exact_sums, fixed_point_outcomes, power_of_two
from pltree.learn.encode.repeats import Repeats, content, find_repeats
from pltree.learn.encode.survey import Survey, take_survey
from pltree.learn.encode.unfit import unfit_columns
from pltree.learn.options import Options, Settings
from pltree.learn.plan import Plan
from pltree.learn.queries import indices
from pltree.learn.roles import Roles, feature_column
from pltree.learn.steer.steering import Steering
from pltree.learn.store.memory import Budget
from pltree.learn.store.shards import Rows, Shard
from pltree.tree.model import Feature, Model, Target, Training
from pltree.tree.values import to_values

Folding = Literal["random", "latest", "groups", "given"]

LARGE_ROWS, LARGE_CELLS = 100_000, 5_000_000  # above either, one validation tree is enough


@dataclass(frozen=True)
class Job:
    """What to learn, and how."""

    roles: Roles
    options: Options
    budget: Budget
    steering: Steering = Steering()  # noqa: RUF009
    class_weight: ClassWeight = None
    folding: Folding | None = None
    start: Model | None = None


@dataclass(frozen=True)
class Prepared:
    job: Job
    census: Census
    survey: Survey
    codebooks: dict[str, Codebook]  # of the features to search, by their column in the table
    features: dict[str, Feature]  # all that were offered, by their column as read
    folds: Folds | None
    plan: Plan
    target: Target
    training: Training
    fences: outliers.Fences | None
    codes_as_text: list[str]


def prepare(rows: Rows, job: Job) -> tuple[Rows, Prepared]:
    """Also returns the usable rows, not yet encoded."""
    roles = job.roles
    rows, census = take_census(rows, roles)
    settings = job.options.settings(census.task, census.rows)
    positive = job.steering.positive_index(census.classes, roles.target_name)
    _refuse_senseless(job, census, settings)

    read = {feature_column(index): feature for index, feature in enumerate(roles.features)}
    derived = {
        f"grid {name}": grid_numbers(feature, pl.col(name)) for name, feature in read.items() if has_grid(feature)
    }
    rows = rows.map(partial(_with_columns, columns=derived)) if derived else rows
    rows = with_leaves(rows, job.start, roles, "start") if job.start else rows
    survey = take_survey(rows, census, len(read))
    read = {name: survey.described(name, feature, census.rows) for name, feature in read.items()}
    offered = {f"grid {name}" if has_grid(feature) else name: feature for name, feature in read.items()}
    unfit, codes_as_text = unfit_columns(offered, roles, survey, census.rows) if settings.guarded else ({}, [])
    features = choose_features(rows, offered, unfit, census, survey, settings, job.budget)
    codebooks = features.codebooks

    is_poisson = settings.criterion == "poisson"
    if census.task == "regression":
        outliers.refuse_marks(roles.target_name, survey.sample["target"], census)
    is_robust = settings.sizes_itself and census.task == "regression"
    fences = outliers.fences(rows, roles, census, survey.sample, is_poisson) if is_robust else None
    factors = class_factors(job.class_weight, rows, roles, census)
    needs_squares = not is_poisson and any(book.last_keys is not None for book in codebooks.values())
    outcomes = fixed_point_outcomes(
        rows,
        roles,
        census,
        survey.sample,
        class_weights=factors,
        fences=fences,
        is_poisson=is_poisson,
        with_squares=needs_squares,
    )
    unrounded = {name.removeprefix("grid "): book for name, book in codebooks.items()}  # a grid makes rows look alike
    repeats = find_repeats(survey.sample, list(unrounded), census.rows) if job.folding or roles.weight else Repeats()
    training = training_of(rows, roles, census, repeats, Training(job.options.algorithm, settings.criterion))

    rising = -1 if positive == 0 else 1
    layout = Layout.of(list(_with_start(codebooks, job.start).values()), settings, rising)
    is_counts = repeats.weights_are_counts and roles.exposure is None
    evidence = ("weight", outcomes.weight_unit) if is_counts else ("rows", 1 / training.design_effect)
    exposure_unit = outcomes.weight_unit / (
        1 if repeats.weights_are_counts else training.mean_weight * training.design_effect
    )
    plan = Plan(settings, outcomes, layout, job.budget, len(codebooks), evidence, exposure_unit, rising)
    classes = tuple(to_values(census.classes))
    target = Target(roles.target_name, census.task, roles.target_dtype, classes, factors, roles.target_text)
    target = replace(target, positive=None if positive is None else classes[positive], quantiles=job.steering.levels())
    folds = _folds(
        job,
        census,
        survey,
        repeats,
        content(unrounded, outcomes.label() if classes else outcomes.amount) if repeats.may_be_copies else None,
    )
    training = replace(training, ignored=features.ignored)
    return rows, Prepared(job, census, survey, codebooks, read, folds, plan, target, training, fences, codes_as_text)


def encoded(rows: Rows, prepared: Prepared) -> Rows:
    plan, codebooks = prepared.plan, _with_start(prepared.codebooks, prepared.job.start)
    return rows.map(
        Encoding(codebooks, prepared.survey.extents, plan.layout, plan.outcomes, prepared.census.starts, prepared.folds)
    )


def with_leaves(rows: Rows, model: Model, roles: Roles, name: str) -> Rows:
    """Add a column with the position of each row's leaf among the model's."""
    return rows.map(partial(_with_leaves, model=model, roles=roles, name=name))


def leaf_positions(table: pl.LazyFrame, model: Model, roles: Roles) -> pl.LazyFrame:
    """Of a table as `Roles.select` gives it."""
    own = table.select(*roles.restored(model.used_features) or [pl.col("target")])
    return own.select(by_leaf(model, indices(len(model.leaves)), "auto"))


def training_of(rows: Rows, roles: Roles, census: Census, repeats: Repeats, training: Training) -> Training:
    """With what these rows say."""
    mean_weight, design_effect = 1.0, repeats.copies
    if roles.weight is not None:
        scale = power_of_two(census.largest_weight)
        share = pl.col("weight") * (1 / scale)
        total, squares = exact_sums(rows, [share, share * share])
        mean_weight = total / census.rows * scale
        design_effect *= 1.0 if repeats.weights_are_counts else max(census.rows * squares / total**2, 1.0)
    return replace(
        training,
        weight=roles.weight,
        exposure=roles.exposure,
        rows_without_target=census.without_target,
        rows_without_weight=census.without_weight,
        rows_without_exposure=census.without_exposure,
        weights_are_counts=repeats.weights_are_counts,
        design_effect=design_effect,
        mean_weight=mean_weight,
    )


def _refuse_senseless(job: Job, census: Census, settings: Settings) -> None:
    target = job.roles.target_name
    if settings.criterion == "poisson" and (census.lowest < 0 or census.highest == 0):
        raise PltreeError(
            f"Poisson needs counts, with none below 0 and some above, and {target!r} runs from {census.lowest:g} to "
            f'{census.highest:g}. Mend it, or use criterion="squared_error" without exposure.'
        )
    if len(census.classes) > 2 and any(feature.monotone for feature in job.roles.features):
        raise PltreeError(
            f"monotone needs two classes or a regression, and {target!r} has {len(census.classes)} classes. "
            "Make the target one class against the rest, as in pl.col(...) == value."
        )
    if job.steering.levels() and (census.task != "regression" or settings.criterion == "poisson"):
        raise PltreeError(
            "quantiles is for a regression on amounts, not for classes or Poisson rates. "
            'Leave it out, or pass task="regression".'
        )


def _with_start(codebooks: dict[str, Codebook], start: Model | None) -> dict[str, Codebook]:
    if start is None:
        return codebooks
    return codebooks | {
        "start": Codebook.of_values(Feature("start", "nominal", pl.UInt32()), indices(len(start.leaves)))
    }


def _with_columns(shard: Shard, columns: dict[str, pl.Expr]) -> Shard:
    return replace(shard, table=shard.table.with_columns(**columns))


def _with_leaves(shard: Shard, model: Model, roles: Roles, name: str) -> Shard:
    table = shard.table.lazy()
    leaves = pl.concat([table, leaf_positions(table, model, roles).select(pl.first().alias(name))], how="horizontal")
    return replace(shard, table=leaves if isinstance(shard.table, pl.LazyFrame) else leaves.collect())


def _folds(job: Job, census: Census, survey: Survey, repeats: Repeats, copies: pl.Expr | None) -> Folds | None:
    single = census.rows > LARGE_ROWS or census.rows * len(job.roles.features) > LARGE_CELLS
    name, seed = str(job.roles.fold_by), job.options.seed or 0
    if job.folding == "latest":
        return latest_rows(name, survey.sample["fold_by"])
    if job.folding == "groups":
        return group_folds(name, survey.sample["fold_by"], single, seed)
    if job.folding != "random" or census.rows == 1:
        return None
    if repeats.weights_are_counts:
        return count_folds(single, seed)
    return random_folds(census.rows, single, seed) if copies is None else content_folds(copies, single, seed)
