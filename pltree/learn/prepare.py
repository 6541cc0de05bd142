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
from pltree.learn.encode.features import FeatureSet, choose_features
from pltree.learn.encode.folds import Folds, content_folds, count_folds, group_folds, latest_rows, random_folds
from pltree.learn.encode.grids import grid_numbers, has_grid
from pltree.learn.encode.layout import Layout
from pltree.learn.encode.outcomes import Outcomes, fixed_point_outcomes
from pltree.learn.encode.repeats import Repeats, content, find_repeats
from pltree.learn.encode.survey import Survey, take_survey
from pltree.learn.encode.table import Table
from pltree.learn.encode.unfit import unfit_columns
from pltree.learn.encode.weights import weight_moments, with_capped_weights
from pltree.learn.options import Options, Settings
from pltree.learn.plan import Plan
from pltree.learn.queries import indices
from pltree.learn.roles import Roles, feature_column
from pltree.learn.steer.steering import Steering
from pltree.learn.store.budget import Budget
from pltree.learn.store.rows import Rows, Shard
from pltree.tree.model import Feature, Model, Target, Training
from pltree.tree.values import to_values

Folding = Literal["random", "latest", "groups", "given"]

LARGE_ROWS, LARGE_CELLS = 60_000, 5_000_000  # above either, one validation tree is enough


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
    tight: outliers.Tight | None
    codes_as_text: list[str]
    repeats: Repeats
    uncapped: Table | None  # with the true weights, where all the above have capped ones

    def table(self, rows: Rows) -> Table:
        return Table(rows, self.job.roles, self.census, self.survey)


def prepare(rows: Rows, job: Job) -> tuple[Rows, Prepared]:
    """Also returns the usable rows, not yet encoded."""
    roles = job.roles
    rows, census = take_census(rows, roles)
    settings = job.options.settings(census.task, census.rows)
    _refuse_senseless(job, census, settings)
    rows = _with_grids_and_start(rows, job)
    survey = take_survey(rows, census, len(roles.features))
    table = Table(rows, roles, census, survey)

    features = _features(table)
    chosen, codes_as_text = _chosen(features, table, settings, job.budget)
    repeats = (
        find_repeats(table, chosen.codebooks, job.folding == "random") if job.folding or roles.weight else Repeats()
    )
    capped = with_capped_weights(table, repeats.weights_are_counts) if settings.sizes_itself else None
    table, uncapped = (capped, table) if capped else (table, None)
    target = _target(table, job)
    training = training_of(table, repeats, Training(job.options.algorithm, settings.criterion, ignored=chosen.ignored))
    fences, tight = outliers.all_fences(table, training) if settings.sizes_itself else (None, None)
    plan = _plan(table, job, chosen.codebooks, target, training, fences)
    folds = _folds(table, job, repeats, chosen.codebooks, plan.outcomes)
    return table.rows, Prepared(
        job,
        table.census,
        table.survey,
        chosen.codebooks,
        features,
        folds,
        plan,
        target,
        training,
        fences,
        tight,
        codes_as_text,
        repeats,
        uncapped,
    )


def with_fences(prepared: Prepared, table: Table, fences: outliers.Fences) -> Prepared:
    plan = _plan(table, prepared.job, prepared.codebooks, prepared.target, prepared.training, fences)
    return replace(prepared, plan=plan, fences=fences)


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


def training_of(table: Table, repeats: Repeats, training: Training) -> Training:
    """With what these rows say."""
    roles, census = table.roles, table.census
    mean_weight, by_weights = (1.0, 1.0) if roles.weight is None else weight_moments(table)
    return replace(
        training,
        weight=roles.weight,
        exposure=roles.exposure,
        rows_without_target=census.without_target,
        rows_without_weight=census.without_weight,
        rows_without_exposure=census.without_exposure,
        weights_are_counts=repeats.weights_are_counts,
        design_effect=repeats.copies * (1.0 if repeats.weights_are_counts else by_weights),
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


def _with_grids_and_start(rows: Rows, job: Job) -> Rows:
    """Add each row's place on every grid of thresholds, and its leaf in the starting tree."""
    grids = {
        f"grid {feature_column(at)}": grid_numbers(feature, pl.col(feature_column(at)))
        for at, feature in enumerate(job.roles.features)
        if has_grid(feature)
    }
    rows = rows.map(partial(Shard.with_columns, columns=grids)) if grids else rows
    return with_leaves(rows, job.start, job.roles, "start") if job.start else rows


def _features(table: Table) -> dict[str, Feature]:
    """By their column as read."""
    read = {feature_column(at): feature for at, feature in enumerate(table.roles.features)}
    return {name: table.survey.described(name, feature, table.census.rows) for name, feature in read.items()}


def _chosen(
    features: dict[str, Feature], table: Table, settings: Settings, budget: Budget
) -> tuple[FeatureSet, list[str]]:
    """The features to search, and those among them whose text is all numbers."""
    offered = {f"grid {name}" if has_grid(feature) else name: feature for name, feature in features.items()}
    unfit, codes_as_text = unfit_columns(offered, table) if settings.guarded else ({}, [])
    return choose_features(table.rows, offered, unfit, table.census, table.survey, settings, budget), codes_as_text


def _target(table: Table, job: Job) -> Target:
    roles, census = table.roles, table.census
    if census.task == "regression":
        outliers.refuse_marks(table)
    positive = job.steering.positive_index(census.classes, roles.target_name)
    classes, factors = tuple(to_values(census.classes)), class_factors(job.class_weight, table.rows, roles, census)
    target = Target(roles.target_name, census.task, roles.target_dtype, classes, factors, roles.target_text)
    return replace(target, positive=None if positive is None else classes[positive], quantiles=job.steering.levels())


def _plan(
    table: Table,
    job: Job,
    codebooks: dict[str, Codebook],
    target: Target,
    training: Training,
    fences: outliers.Fences | None,
) -> Plan:
    settings, is_poisson = job.options.settings(target.task, table.census.rows), training.criterion == "poisson"
    opens_bins = any(book.last_keys is not None for book in codebooks.values())
    outcomes = fixed_point_outcomes(
        table, target.class_weights, fences, is_poisson=is_poisson, with_squares=opens_bins and not is_poisson
    )
    rising = -1 if target.classes and target.positive == target.classes[0] else 1
    layout = Layout.of(list(_with_start(codebooks, job.start).values()), settings, rising)
    return Plan(settings, outcomes, layout, job.budget, len(codebooks), *_units(training, outcomes), rising)


def _units(training: Training, outcomes: Outcomes) -> tuple[tuple[str, float], float]:
    """A plan's `evidence` and `exposure_unit`."""
    by_rows = ("rows", 1 / training.design_effect)
    if not training.weights_are_counts:
        return by_rows, outcomes.weight_unit / (training.mean_weight * training.design_effect)
    return ("weight", outcomes.weight_unit) if training.exposure is None else by_rows, outcomes.weight_unit


def _with_start(codebooks: dict[str, Codebook], start: Model | None) -> dict[str, Codebook]:
    if start is None:
        return codebooks
    return codebooks | {
        "start": Codebook.of_values(Feature("start", "nominal", pl.UInt32()), indices(len(start.leaves)))
    }


def _with_leaves(shard: Shard, model: Model, roles: Roles, name: str) -> Shard:
    table = shard.table.lazy()
    positions = leaf_positions(table, model, roles).select(pl.first().alias(name))
    leaves = pl.concat([table, positions], how="horizontal_extend")
    return replace(shard, table=leaves if isinstance(shard.table, pl.LazyFrame) else leaves.collect())


def _folds(
    table: Table, job: Job, repeats: Repeats, codebooks: dict[str, Codebook], outcomes: Outcomes
) -> Folds | None:
    census, survey = table.census, table.survey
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
    if repeats.may_be_copies:
        target = outcomes.amount if census.task == "regression" else outcomes.label()
        differing = [f.name for at, f in enumerate(job.roles.features) if feature_column(at) in repeats.differing]
        return content_folds(content(repeats, codebooks, survey.extents, target), differing, single, seed)
    return random_folds(census.rows, single, seed)
