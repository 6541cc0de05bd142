"""From the user's rows to encoded shards, and a grower for them."""

from dataclasses import dataclass, replace
from typing import Literal

import polars as pl

from pltree.learn.count.class_weights import ClassWeight, class_factors
from pltree.learn.encode.encoding import Encoding
from pltree.learn.encode.features import FeatureSet, choose_features, is_large
from pltree.learn.encode.folds import Folds, group_folds, latest_rows, random_folds
from pltree.learn.encode.statistics import Statistics
from pltree.learn.encode.survey import Census, Sample, refuse_swamping_target, take_census, take_sample
from pltree.learn.grow.growth import Grower
from pltree.learn.grow.stopping import Stops
from pltree.learn.options import Options, row_count
from pltree.learn.rows.memory import Budget
from pltree.learn.rows.roles import Roles
from pltree.learn.rows.store import Store
from pltree.learn.search.search import SplitRules, Style
from pltree.tree.model import MAX_NODES, Kind, Target, Training
from pltree.tree.values import to_values

Folding = Literal["random", "latest", "groups", "given"]

# On large data the default does not split a node that holds less than this share of its tree's loss, for speed.
# The share applies in full from so many rows, and in proportion below.
MIN_LOSS_SHARE, FULL_SHARE_ROWS = 1 / 500, 5_000_000
REGRESSION_LEAF_ROWS = 3
POOLED_FROM = 10  # categories


@dataclass(frozen=True)
class Prepared:
    options: Options
    target: Target
    training: Training
    features: FeatureSet
    folds: Folds | None
    grower: Grower
    may_regrow: bool


def prepare(
    store: Store, roles: Roles, options: Options, budget: Budget, class_weight: ClassWeight, folding: Folding | None
) -> Prepared:
    census = take_census(store, roles)
    criterion = options.criterion_for(census.task)
    statistics = Statistics.of(census, roles.weight is not None)
    sample = take_sample(store, census, len(roles.features))
    if census.task == "regression":
        refuse_swamping_target(roles.target_name, census, sample)
    features = choose_features(store, roles, census, sample, options, budget)
    large = is_large(census.rows, len(roles.features))
    folds = _folds(folding, roles, census, sample, large, options.seed or 0)
    held_out = folds.held_out if folds else ()
    may_regrow = options.algorithm == "auto" and folding in ("latest", "groups", "given")
    codebooks, classes = features.codebooks, census.classes
    store.update(Encoding(codebooks, classes, statistics, census.starts, held_out, features.sharpened, may_regrow))

    trees = 1 + len(held_out)
    factors = class_factors(class_weight, classes, store, trees, statistics)
    rules = _rules(options, census, features, replace(statistics, class_weights=factors), budget)
    grower = Grower(store, rules, _stops(options, census, rules, large), trees, options.lookahead, budget)
    labels, left_out = tuple(to_values(classes)), (census.without_target, census.without_weight)
    target = Target(roles.target_name, census.task, roles.target_dtype, labels, factors, roles.target_text)
    training = Training(options.algorithm, criterion, roles.weight, *left_out, features.ignored)
    return Prepared(options, target, training, features, folds, grower, may_regrow)


def _rules(
    options: Options, census: Census, features: FeatureSet, statistics: Statistics, budget: Budget
) -> SplitRules:
    criterion = options.criterion_for(census.task)
    is_noisy = options.is_validated_auto and census.task == "regression" and not options.is_multiway
    least_rows = REGRESSION_LEAF_ROWS if is_noisy else 1
    return SplitRules(
        criterion=criterion,
        statistics=statistics,
        features=_feature_table(features, options),
        min_leaf_rows=row_count(options.min_samples_leaf, census.rows, least_rows),
        max_branches=options.max_leaves or MAX_NODES,
        min_gain=float(options.min_gain or 0),
        guarded=options.algorithm == "auto",
        c45_gain=options.algorithm == "c45" and criterion == "gain_ratio",
        c45_rows=options.algorithm == "c45" and options.min_samples_leaf is None,
        batch_cells=budget.searched_cells(len(statistics.names)),
    )


def _stops(options: Options, census: Census, rules: SplitRules, large: bool) -> Stops:
    share = MIN_LOSS_SHARE * min(census.rows / FULL_SHARE_ROWS, 1)
    return Stops(
        max_depth=options.max_depth,
        max_leaves=options.max_leaves,
        min_split_rows=max(row_count(options.min_samples_split, census.rows, 2), 2 * rules.min_leaf_rows),
        min_loss_share=share if options.is_validated_auto and large else 0.0,
        must_pay=options.is_validated_auto,
    )


def _feature_table(features: FeatureSet, options: Options) -> pl.DataFrame:
    rows = []
    for book in features.codebooks.values():
        kind = book.feature.kind
        style = _style(kind, options)
        ordered = kind == "continuous" or style == "threshold"
        pooled = options.algorithm == "auto" and kind == "nominal" and len(book.highs) >= POOLED_FROM
        rows.append((style, book.size, ordered, pooled, features.sharpened and book.binned))
    schema = {"style": pl.String, "size": pl.Int64} | dict.fromkeys(("ordered", "pooled", "sharpened"), pl.Boolean)
    return pl.DataFrame(rows, schema, orient="row")


def _style(kind: Kind, options: Options) -> Style:
    if options.is_multiway and (kind != "continuous" or options.discretize):
        return "multiway"
    return "subset" if kind == "nominal" else "threshold"


def _folds(
    folding: Folding | None, roles: Roles, census: Census, sample: Sample, large: bool, seed: int
) -> Folds | None:
    if folding == "latest":
        return latest_rows(str(roles.fold_by), sample.rows["fold_by"])
    if folding == "groups":
        return group_folds(str(roles.fold_by), sample.rows["fold_by"], large, seed)
    return random_folds(census.rows, large, seed) if folding == "random" and census.rows > 1 else None
