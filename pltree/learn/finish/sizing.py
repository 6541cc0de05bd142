"""Grow the trees, and cut the one to keep down to size."""

from dataclasses import dataclass, replace

from pltree.learn.encode.encoding import back_to_roots
from pltree.learn.finish.decoding import decode_tree
from pltree.learn.finish.error_pruning import prune_by_errors
from pltree.learn.finish.given_rows import GivenRows
from pltree.learn.finish.validation import Choice, choose_size, misleading_features
from pltree.learn.grow.forest import Forest
from pltree.learn.grow.growth import Grower
from pltree.learn.prepare import Prepared
from pltree.learn.progress import Report
from pltree.tree.model import Model, Validation
from pltree.tree.pruning import prune


@dataclass(frozen=True)
class _Attempt:
    model: Model
    choice: Choice
    misleading: list[int]


def sized_tree(prepared: Prepared, given: GivenRows | None, report: Report) -> Model:
    options, validation = prepared.options, None
    if prepared.folds or given:
        attempt = _validated(prepared, prepared.grower, given, report)
        if prepared.may_regrow and attempt.misleading:
            attempt = min(attempt, _regrown(attempt.misleading, prepared, given, report), key=lambda a: a.choice.loss)
        model, choice = attempt.model, attempt.choice
        method = prepared.folds.method if prepared.folds else "the given rows"
        validation = Validation(method, choice.loss, choice.shrinkage)
    else:
        model = decode_tree(_grown(prepared.grower, report), prepared)
        model = prune_by_errors(model) if options.pruning == "error_based" else model
    model = prune(model, ccp_alpha=options.ccp_alpha or 0.0, max_leaves=options.max_leaves)
    return replace(model, training=replace(model.training, validation=validation))


def _validated(prepared: Prepared, grower: Grower, given: GivenRows | None, report: Report) -> _Attempt:
    forest, options, statistics = _grown(grower, report), prepared.options, grower.rules.statistics
    model = decode_tree(forest, prepared)
    held = given.totals(model, statistics) if given else forest.held
    shrink = options.algorithm == "auto"
    choice = choose_size(forest.nodes, held, statistics, shrink=shrink, max_leaves=options.max_leaves)
    misleading = misleading_features(forest.nodes, held, statistics) if prepared.may_regrow else []
    return _Attempt(choice.apply(model, statistics), choice, misleading)


def _regrown(misleading: list[int], prepared: Prepared, given: GivenRows | None, report: Report) -> _Attempt:
    """Pruning can only drop a misleading split together with the sound ones below it, so start again without it."""
    grower, books = prepared.grower, list(prepared.features.codebooks.values())
    grower.store.update(back_to_roots)
    reasons = tuple((books[feature].feature.name, "misleads on held-out rows") for feature in misleading)
    training = replace(prepared.training, ignored=prepared.training.ignored + reasons)
    without = replace(grower, rules=replace(grower.rules, barred=tuple(misleading)))
    return _validated(replace(prepared, training=training), without, given, report)


def _grown(grower: Grower, report: Report) -> Forest:
    levels, deepest = [], grower.stops.max_depth
    report(0.25, "Growing level 1")
    for level in grower.grow():
        levels.append(level)
        settled = 1 - int(level.nodes["rows"].filter(level.nodes["open"]).sum()) / int(levels[0].nodes["rows"].sum())
        by_depth = len(levels) / (len(levels) + 20 if deepest is None else deepest + 1)
        report(0.25 + 0.7 * max(settled, by_depth), f"Growing level {len(levels) + 1}")
    report(0.95, "Pruning")
    return Forest.of(levels)
