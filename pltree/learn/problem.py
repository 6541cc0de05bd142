"""From a profile of the rows to encoded shards, and a plan for growing trees on them."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import polars as pl
from polars import col

from pltree.errors import PltreeError, listing
from pltree.export.expression import by_leaf
from pltree.learn.grow import c45
from pltree.learn.grow.builder import Level
from pltree.learn.grow.guards import penalty_for_luck
from pltree.learn.grow.plan import Plan
from pltree.learn.options import POWERS, Options, Settings
from pltree.learn.prepare import checks
from pltree.learn.prepare.bins import Bins, choose_bins, order_key
from pltree.learn.prepare.constraints import grid_numbers, has_grid
from pltree.learn.prepare.folds import Folds, choose_folds
from pltree.learn.prepare.profile import Extent, Profile
from pltree.learn.prepare.response import class_factors, encode_target, weight_moments
from pltree.learn.queries import collected, loaded
from pltree.learn.roles import Roles
from pltree.learn.store.budget import Budget
from pltree.learn.store.rows import Shard
from pltree.tree.classes import class_position
from pltree.tree.model import Feature, Model, Target, Training
from pltree.tree.values import to_values


@dataclass(frozen=True)
class Problem:
    profile: Profile
    options: Options
    plan: Plan
    folds: Folds | None
    model: Model  # with everything but its nodes


def prepare(
    profile: Profile, options: Options, budget: Budget, start: Model | None = None, only: list[str] | None = None
) -> Problem:
    """If `only` some features are named, those are searched whatever they look like."""
    settings = options.settings(profile.task, profile.count)
    require_suitable_target(profile, settings.criterion, options.levels)
    features = tuple(map(profile.with_shares, profile.roles.features))
    profile, bins, ignored = _searched_features(features, profile, settings, only)

    weight_type = checks.weight_type_of(profile, options, [profile.roles.column(own.feature.name) for own in bins])
    seeks_copies = options.finds_copies and options.folding and "frequency" not in (weight_type, options.weight_type)
    copies = checks.copies_of_each_row(profile) if seeks_copies else None
    settings = options.settings(profile.task, profile.count, are_totals=weight_type == "frequency")
    training = Training(options.algorithm, settings.criterion, ignored=ignored, weight_type=weight_type)
    training = with_rows_of(profile, replace(training, power=options.deviance_power), copies or 1.0)

    target = _target(profile, options)
    plan = Plan(
        settings,
        encode_target(profile, training, target.class_weights, copies or 1.0),
        features=[*bins, leaf_bins(start)] if start else bins,
        searched=list(range(len(bins))),
        budget=budget,
        start=start,
        rising=-1 if target.classes and target.positive == target.classes[0] else 1,
        penalty=c45.penalty if settings.c45_gain else penalty_for_luck if settings.guarded else None,
    )
    folds = choose_folds(profile, options, training, may_be_copies=copies is not None)
    return Problem(profile, options, plan, folds, Model(target, features, (), training))


def _searched_features(
    features: tuple[Feature, ...], profile: Profile, settings: Settings, only: list[str] | None
) -> tuple[Profile, list[Bins], tuple[tuple[str, str], ...]]:
    """Their bins, and the reasons why the others are ignored. The rows gain a column for each grid of thresholds."""
    reasons, offered, grids = dict[str, str](), dict[str, Feature](), dict[str, pl.Expr]()
    for feature in features:
        column = profile.roles.column(feature.name)
        if feature.missing_share == 1:
            reasons[feature.name] = "always missing"
        elif only is None and settings.guarded and (reason := checks.unfit_reason(feature, profile)):
            reasons[feature.name] = reason
        elif only is None or feature.name in only:
            offered[f"grid {column}" if has_grid(feature) else column] = feature
            grids |= {f"grid {column}": grid_numbers(feature, col(column))} if has_grid(feature) else {}
    profile = profile.with_columns(**grids) if grids else profile
    bins = choose_bins(offered, profile, settings)
    reasons |= {own.feature.name: "constant" for own in bins if own.is_constant}
    ignored = tuple((feature.name, reasons[feature.name]) for feature in features if feature.name in reasons)
    return profile, [own for own in bins if not own.is_constant], ignored


def with_training(model: Model, **changes: Any) -> Model:
    return replace(model, training=replace(model.training, **changes))


def with_rows_of(profile: Profile, training: Training, copies: float) -> Training:
    """With what these rows say."""
    mean_weight, kish = weight_moments(profile)
    are_counts = training.weight_type == "frequency" and profile.roles.weight is not None
    if are_counts and mean_weight < 1:
        raise PltreeError(
            f"The tree takes the weights in {profile.roles.weight!r} for counts of rows, and these average "
            f'{mean_weight:.3g}. Give the counts, or fit with weight_type="sampling".'
        )
    return replace(
        training,
        weight=profile.roles.weight,
        exposure=profile.roles.exposure,
        rows_without_target=profile.left_out["target"],
        rows_without_weight=profile.left_out["weight"],
        rows_without_exposure=profile.left_out["exposure"],
        weights_are_counts=are_counts,
        design_effect=copies * (kish if training.weight_type == "sampling" else 1.0),
        mean_weight=mean_weight,
    )


def require_suitable_target(profile: Profile, criterion: str, quantiles: object = ()) -> None:
    name, is_rate = profile.roles.target_name, criterion in POWERS
    if is_rate:
        low, high = profile.extents["amount"].lowest, profile.extents["amount"].highest
        if low < 0 or high == 0:
            what = "counts" if criterion == "poisson" else "amounts"
            raise PltreeError(
                f"{criterion.capitalize()} needs {what}, with none below 0 and some above, and {name!r} runs from "
                f'{low:g} to {high:g}. Mend it, or use criterion="squared_error" without exposure.'
            )
        if criterion == "gamma" and low == 0:
            raise PltreeError(
                f'Gamma needs amounts above 0, and {name!r} has zeros. Filter them out, or use criterion="tweedie".'
            )
    if len(profile.classes) > 2 and any(feature.monotone for feature in profile.roles.features):
        raise PltreeError(
            f"monotone needs two classes or a regression, and {name!r} has {len(profile.classes)} classes. "
            "Make the target one class against the rest, as in pl.col(...) == value."
        )
    if quantiles and (profile.task != "regression" or is_rate):
        raise PltreeError(
            f"quantiles is for a regression on amounts by squared error, and this tree goes by {criterion}. "
            'Leave quantiles out, or pass task="regression" with no criterion or exposure.'
        )


def _target(profile: Profile, options: Options) -> Target:
    roles, classes, positive = profile.roles, tuple(to_values(profile.classes)), None
    if options.positive is not None:
        if not classes:
            raise PltreeError(
                'positive names a class, and this is regression. Leave it out, or pass task="classification".'
            )
        if (position := class_position(profile.classes, options.positive)) is None:
            raise PltreeError(
                f"positive={options.positive!r} is not a class of {roles.target_name!r}. "
                f"Choose from {listing(profile.classes)}."
            )
        positive = classes[position]
    factors = class_factors(options.class_weight, profile)
    target = Target(roles.target_name, profile.task, roles.target_dtype, classes, factors, roles.target_text)
    return replace(target, positive=positive, quantiles=options.levels)


def leaf_bins(model: Model) -> Bins:
    """Each row's leaf in this tree, as a feature."""
    positions = pl.int_range(len(model.leaves), dtype=pl.UInt32, eager=True)
    return Bins(Feature("leaf", "nominal", pl.UInt32()), "leaf", positions, positions)


def leaf_positions(table: pl.DataFrame, model: Model, roles: Roles) -> pl.Series:
    """For a table as `Roles.select` gives it, the position of each row's leaf among the model's."""
    own = table.lazy().select(*roles.restored(model.used_features) or [col("target")])
    positions = pl.int_range(len(model.leaves), dtype=pl.UInt32, eager=True)
    return own.select(by_leaf(model, positions, "fastest").alias("leaf")).collect().to_series()


def roots(profile: Profile, plan: Plan, folds: Folds | None = None) -> Level:
    """Encode the rows, and put each at the root of the tree to keep and of every validation tree."""
    extents = {bins.column: profile.extents.get(bins.column, Extent(0)) for bins in plan.features}
    encode = partial(_encoded, plan=plan, folds=folds, roles=profile.roles, starts=profile.starts, extents=extents)
    return Level.roots(profile.rows.map(encode), 1 + len(folds.held_out if folds else ()), plan)


def _encoded(
    shard: Shard, plan: Plan, folds: Folds | None, roles: Roles, starts: tuple[int, ...], extents: dict[str, Extent]
) -> Shard:
    table, start = loaded(shard.table), starts[shard.number]
    if plan.start:
        table = table.with_columns(leaf_positions(table, plan.start, roles))
    dtype = pl.UInt8 if plan.most_bins <= 2**8 else pl.UInt16 if plan.most_bins <= 2**16 else pl.UInt32
    bins = [own.encoded(extents[own.column]).cast(dtype, wrap_numerical=True) for own in plan.features]
    keys = [
        order_key(col(own.column), table[own.column].dtype).cast(plan.key_dtype, wrap_numerical=True).fill_null(0)
        for own in plan.features
        if own.is_coarse
    ]

    def end_to_end(columns: list[pl.Expr]) -> pl.DataFrame:
        named = collected(table.lazy().select(values.alias(str(at)) for at, values in enumerate(columns)))
        return pl.concat(named, rechunk=True).to_frame() if columns else pl.DataFrame()

    numbered = table.lazy().with_columns(row=pl.int_range(pl.len(), dtype=pl.UInt32))
    numbered = numbered.with_columns(position=col("row").cast(pl.Int64) + start)
    trees = [numbered.with_columns(held=False)]
    trees += [folds.divided(numbered, fold) for fold in range(len(folds.held_out))] if folds else []
    at_roots = (own.with_columns(node=pl.lit(tree, pl.UInt32)) for tree, own in enumerate(trees))
    rows = pl.concat(plan.response.encoded(own, "row", "node", "held") for own in at_roots)
    rows = rows.with_columns(squares=plan.response.squares) if plan.has_squares else rows
    encoded = {"bins": end_to_end(bins), "keys": end_to_end(keys), "rows": rows.collect(engine="in-memory").rechunk()}
    return Shard(shard.number, pl.DataFrame(), start, table.height, **encoded)
