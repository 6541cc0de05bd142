"""The stages of learning, one after the other: from a profile of the rows to a model. `fit.py` calls `train`."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace

import polars as pl
from polars import col

from pltree.errors import PltreeError
from pltree.learn.finish import quantiles
from pltree.learn.finish.decode import decode_tree, renumbered
from pltree.learn.finish.notes import notes_on
from pltree.learn.finish.recount import in_model_order, recounted, regrown
from pltree.learn.finish.size import Choice, Pruner, choose_size, held_out_losses, losses, misleading_features, relative
from pltree.learn.grow.builder import Chooser, Forest, Guard, Level, Step, greedily, grow
from pltree.learn.grow.c45 import prune_by_errors
from pltree.learn.grow.guards import CLEAR_NATS, EarlyStopping, LeafLimit
from pltree.learn.grow.lookahead import Lookahead
from pltree.learn.grow.nodes import statistics
from pltree.learn.grow.search import Search
from pltree.learn.grow.splits import Split
from pltree.learn.options import Options
from pltree.learn.prepare.checks import clipped, may_clip, without_far_targets
from pltree.learn.prepare.profile import Extent, Profile
from pltree.learn.problem import Problem, leaf_positions, prepare, roots
from pltree.learn.progress import Report, silent
from pltree.learn.store.budget import Budget
from pltree.tree.model import Model, Node, Validation
from pltree.tree.monotone import made_monotone
from pltree.tree.pruning import keep_splits, prune

MIDDLE = 0.025, 0.975  # the quantiles to which targets are clipped for a second try
UNTESTED_SHARE = 0.01  # of the rows
MOST_TRIES = 16  # features that lookahead tries in a node

Given = Callable[[Model], AbstractContextManager[Profile]]  # the rows of `validation=`, with what a model needs


@dataclass(frozen=True)
class Sized:
    model: Model
    fold_models: Iterator[Model]  # the validation trees, pruned likewise, made only if they are needed


def train(
    profile: Profile,
    options: Options,
    budget: Budget,
    start: Model | None = None,
    given: Given | None = None,
    report: Report = silent,
) -> Model:
    """`start` has the splits to grow below, and `given` the rows that the user gave for validation."""
    problem, notes = prepare(profile, options, budget, start), list[str]()
    if options.clips and may_clip(problem.model.training) and problem.plan.settings.sizes_itself:
        profile, notes = without_far_targets(profile)
        problem = prepare(profile, options, budget, start) if notes else problem

    sized = grown_and_sized(problem, given, report)
    if len(sized.model.leaves) == 1 and problem.plan.settings.sizes_itself:
        sized, more = _second_try(sized, problem, given, report)
        notes += more

    model = made_monotone(renumbered(sized.model))
    notes += notes_on(model, problem) if problem.plan.settings.guarded else []
    validation = model.training.validation
    if given and problem.plan.settings.pruning == "cv":
        validation = _on_given_rows(model, given)
    model = replace(model, training=replace(model.training, validation=validation, notes=tuple(notes)))
    if not options.levels:
        return model
    with given(model) if given else nullcontext() as held:
        return quantiles.calibrated(model, list(sized.fold_models), problem, held)


def grown_and_sized(problem: Problem, given: Given | None, report: Report) -> Sized:
    settings, level = problem.plan.settings, roots(problem.profile, problem.plan, problem.folds)
    if settings.pruning != "cv" or not (problem.folds or given):
        forest = _grown(level, _chooser(problem), report)
        models = (
            _pruned_by_rule(_as_model(decode_tree(forest, tree), problem), problem) for tree in range(forest.trees)
        )
        return Sized(next(models), models)

    pruner, held, choice = _validated(level, problem, given, report)
    if settings.guarded and problem.options.folding != "random":
        named = problem.profile.roles.named
        names = {at: problem.plan.features[at].feature.name for at in misleading_features(pruner, held)}
        if barred := {at: name for at, name in names.items() if name not in named}:
            # Pruning can only drop a misleading split together with the sound ones below it, so start again without it.
            without = replace(
                level, plan=replace(level.plan, searched=[at for at in level.plan.searched if at not in barred])
            )
            if (second := _validated(without, problem, given, report))[2].net > choice.net:
                ignored = (
                    *problem.model.training.ignored,
                    *((name, "misleads on held-out rows") for name in barred.values()),
                )
                problem = replace(
                    problem, model=replace(problem.model, training=replace(problem.model.training, ignored=ignored))
                )
                level, (pruner, held, choice) = without, second

    def decoded(pruner: Pruner, tree: int, choice: Choice) -> Model:
        return _as_model(
            decode_tree(pruner.forest, tree, choice.kept, choice.estimates if choice.shrinkage else None), problem
        )

    model = decoded(pruner, 0, choice)
    if settings.max_leaves and settings.guarded and settings.lookahead is None and len(model.leaves) > 2:
        model = decoded(*_regrown_looking_ahead(level, pruner, choice, len(model.leaves), report))
    if settings.guarded and problem.options.folding == "latest":
        model = _without_untested_ends(model, problem)
    validation = None
    if problem.folds and held["weight"].sum():
        loss, baseline = held_out_losses(pruner, held, choice)
        validation = Validation(problem.folds.method + _caveats(model), loss, choice.shrinkage, baseline)
    model = replace(model, training=replace(model.training, validation=validation, shrinkage=choice.shrinkage))
    return Sized(model, (decoded(pruner, tree, choice) for tree in range(1, pruner.forest.trees)))


def _grown(level: Level, choose: Chooser, report: Report) -> Forest:
    settings, guards = level.plan.settings, list[Guard]()
    if settings.sizes_itself:
        guards.append(EarlyStopping())
    if settings.max_leaves and not (
        settings.multiway or level.plan.start or settings.criterion in ("gain_ratio", "twoing")
    ):
        guards.append(LeafLimit(max(settings.max_leaves - 1, 1)))

    def reported(step: Step) -> Step:
        depth, settled = step[0].depth + 1, 1 - step[0].nodes["rows"].sum() / level.nodes["rows"].sum()
        by_depth = depth / (depth + 20 if settings.max_depth is None else settings.max_depth + 1)
        report(0.25 + 0.7 * max(settled, by_depth), f"Growing level {depth + 1}")
        return step

    return Forest.of(map(reported, grow(level, choose, guards)))


def _chooser(problem: Problem) -> Chooser:
    def rescuing(level: Level, search: Search) -> list[Split]:
        """Greedy, unless no split of the root shows any signal."""
        splits = search.best_splits()
        is_noise = not level.depth and splits and splits[0].score < CLEAR_NATS * level.nodes["nat"][splits[0].node]
        return Lookahead(1, MOST_TRIES)(level, search) if is_noise else splits

    settings = problem.plan.settings
    if settings.lookahead:
        tries = min(max(500 // max(len(problem.plan.searched), 1), 3), MOST_TRIES)
        return Lookahead(tries, tries)
    return rescuing if settings.sizes_itself and settings.lookahead is None else greedily


def _validated(
    level: Level, problem: Problem, given: Given | None, report: Report
) -> tuple[Pruner, pl.DataFrame, Choice]:
    """The trees, the statistics of the held-out rows in each of their nodes, and the size that those choose."""
    pruner = Pruner(_grown(level, _chooser(problem), report))
    if given:
        nodes = decode_tree(pruner.forest)
        is_clipped = problem.plan.settings.sizes_itself and may_clip(problem.model.training)
        within = problem.profile.extents["amount"] if is_clipped else None  # no size could foresee a farther target
        held = (
            _given_statistics(_as_model(nodes, problem), given, within)
            .with_columns(number=pl.Series(list(nodes)))
            .sort("number")
        )
    else:
        held = relative(statistics(pruner.forest.held, pruner.response), pruner.response)
    return pruner, held, choose_size(pruner, held, problem.options.folding == "random")


def _regrown_looking_ahead(
    level: Level, first: Pruner, choice: Choice, leaves: int, report: Report
) -> tuple[Pruner, int, Choice]:
    """With `max_leaves`, every leaf counts. So the final tree is grown again, looking two levels ahead."""
    scores = pl.Series(
        [first.forest.splits[n].score if n in first.forest.splits else 0.0 for n in range(first.nodes.height)]
    )
    falling = sorted(
        (alpha for alpha, tree in zip(first.alphas(scores), first.nodes["tree"], strict=True) if not tree), reverse=True
    )
    plan = replace(level.plan, settings=replace(level.plan.settings, max_leaves=leaves, pruning="none"))
    lookahead = Lookahead(4, levels=2, alpha=max(falling[leaves - 1], 0.0))  # the best of the splits that were shut out
    final = Pruner(_grown(replace(level.first_tree(), plan=plan), lookahead, report))
    estimates = final.shrinkage.estimates(choice.shrinkage)
    return (
        final,
        0,
        choice._replace(kept=final.kept(final.savings(estimates), choice.alpha, leaves), estimates=estimates),
    )


def _without_untested_ends(model: Model, problem: Problem) -> Model:
    """A small branch that only the latest rows take was never validated, and yet all later rows may take it.

    So it is a leaf that predicts as its parent does.
    """
    assert problem.folds
    sample = problem.folds.divided(problem.profile.sample.lazy(), 0).collect()
    leaves = leaf_positions(sample, model, problem.profile.roles)
    early, late = (set(leaves.filter(sample["held"] == held)) for held in (False, True))
    small = (node for node in model.nodes if node.rows < UNTESTED_SHARE * model.root.rows and not node.origin)
    ends = {
        node.id for node in small if early.isdisjoint(span := model.leaf_spans[node.id]) and not late.isdisjoint(span)
    }
    pruned = keep_splits(model, model.node.keys() - ends)
    nodes = (
        replace(node, estimate=model.node[model.parent[node.id]].estimate) if node.id in ends else node
        for node in pruned.nodes
    )
    return replace(pruned, nodes=tuple(nodes))


def _second_try(first: Sized, problem: Problem, given: Given | None, report: Report) -> tuple[Sized, list[str]]:
    """No split validated. Far targets may have drowned the others, so grow once more without their pull."""
    profile, nothing = (
        problem.profile,
        ["No split clearly beat no model on the held-out rows, so the tree is one leaf."],
    )
    nothing = (
        nothing
        if problem.plan.searched
        and problem.plan.settings.max_depth != 0
        and problem.plan.settings.max_leaves != 1
        and first.model.root.impurity
        else []
    )
    if not (nothing and problem.options.clips) or problem.model.training.criterion != "squared_error":
        return first, nothing
    amounts = profile.sample["target"].cast(pl.Float64)
    low, high = (float(amounts.quantile(level, "nearest") or 0.0) for level in MIDDLE)
    if low == high or amounts.clip(low, high).var() > amounts.var() / 2:  # type: ignore[operator]
        return first, nothing
    second = grown_and_sized(prepare(clipped(profile, low, high), problem.options, problem.plan.budget), given, report)
    if len(second.model.leaves) == 1:
        return first, nothing
    model = recounted(second.model, profile)
    if validation := second.model.training.validation:
        validation = replace(validation, method=f"{validation.method}, on clipped targets")
    note = (
        f"Far targets drowned the others, so the splits were chosen with {profile.roles.target_name!r} clipped to "
        f"{low:,.6g} to {high:,.6g}. The estimates are means of the true targets, and so depend on a few rows."
    )
    return Sized(replace(model, training=replace(model.training, validation=validation)), second.fold_models), [note]


def _pruned_by_rule(model: Model, problem: Problem) -> Model:
    settings = problem.plan.settings
    model = prune_by_errors(model) if settings.pruning == "error_based" else model
    return prune(model, ccp_alpha=settings.ccp_alpha, max_leaves=settings.max_leaves)


def _as_model(nodes: dict[int, Node], problem: Problem) -> Model:
    return _with_values(replace(problem.model, nodes=tuple(nodes.values())), problem)


def _with_values(model: Model, problem: Problem) -> Model:
    """Each used feature with what training saw of it. One that policy tests is not ignored, and keeps policy's values."""
    used, start = {feature.name for feature in model.used_features}, problem.plan.start
    named = {feature.name: feature.categories for feature in start.used_features} if start else {}
    known = {
        bins.feature.name: bins.values
        for bins in problem.plan.features
        if bins.feature.kind == "nominal" and bins.column != "leaf"
    }
    features = []
    for feature in model.features:
        if feature.name in used and not (feature.categories or feature.percentiles):
            if feature.name in known and feature.name not in named:
                feature = replace(feature, categories=tuple(known[feature.name]))
            else:
                feature = problem.profile.with_values(replace(feature, categories=named.get(feature.name, ())))
        features.append(feature)
    ignored = tuple((name, reason) for name, reason in model.training.ignored if name not in named)
    return replace(model, features=tuple(features), training=replace(model.training, ignored=ignored))


def _caveats(model: Model) -> str:
    """What the held-out loss does not cover."""
    dictated = ", with the dictated splits taken on trust" if model.root.origin else ""
    return dictated + (
        ", before leaves were pooled to be monotone" if any(f.monotone for f in model.used_features) else ""
    )


def _given_statistics(model: Model, given: Given, within: Extent | None = None) -> pl.DataFrame:
    """In the model's order. A class that training lacked has no share, and weights may be on any scale."""
    with given(model) as rows:
        forest, strangers = regrown(model, clipped(rows, within.lowest, within.highest) if within else rows)
    found, classes = in_model_order(model, forest), len(model.target.classes)
    if strangers:
        found = found.with_columns(col("counted").arr.head(classes, as_array=True))
        if not found["counted"][0].sum():
            raise PltreeError(f"validation has no rows whose target {model.target.name!r} is like those of training.")
    usual = (
        model.training.mean_weight if model.training.weights_are_counts else forest.plan.response.training.mean_weight
    )
    return found.with_columns(col("weight") / usual)


def _on_given_rows(model: Model, given: Given) -> Validation:
    """The loss of the model itself."""
    held = _given_statistics(model, given)
    estimates = pl.Series([node.estimate for node in model.nodes], dtype=held["counted"].dtype)
    found = losses(held, estimates, model.training) * ((2 if model.training.is_rate else 1) / held["weight"][0])
    loss = math.fsum(loss for loss, node in zip(found, model.nodes, strict=True) if not node.split)
    return Validation("the given rows", max(loss, 0.0), model.training.shrinkage, max(found[0], 0.0))
