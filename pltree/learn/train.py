"""The stages of learning, one after the other: from a profile of the rows to a model. `fit.py` calls `train`."""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import polars as pl
from polars import col

from pltree.learn.finish import notes, quantiles
from pltree.learn.finish.decode import as_model, decode_tree, renumbered
from pltree.learn.finish.recount import Given, given_statistics, loss_on_given_rows, recounted
from pltree.learn.finish.size import Choice, Pruner, choose_size, held_out_losses, misleading_features
from pltree.learn.grow.builder import Chooser, Forest, Level, Step, grow
from pltree.learn.grow.c45 import prune_by_errors
from pltree.learn.grow.guards import chooser_for, guards_for
from pltree.learn.grow.lookahead import Lookahead
from pltree.learn.options import Options
from pltree.learn.prepare.checks import clipped, may_clip, without_far_targets
from pltree.learn.prepare.profile import Profile
from pltree.learn.problem import Problem, leaf_positions, prepare, roots, with_training
from pltree.learn.progress import Report, silent
from pltree.learn.store.budget import Budget
from pltree.tree.model import Model, ThresholdSplit, Validation
from pltree.tree.monotone import made_monotone
from pltree.tree.pruning import keep_splits, prune

MIDDLE = 0.025, 0.975  # the quantiles to which targets are clipped for a second try
UNTESTED_SHARE = 0.01  # of the rows, below which a branch at the end of a series is not trusted


class Sized(NamedTuple):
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
    problem, on_errors = prepare(profile, options, budget, start), list[str]()
    settings = problem.plan.settings
    if settings.sizes_itself and options.clips and may_clip(problem.model.training):
        profile, on_errors = without_far_targets(profile)
        problem = prepare(profile, options, budget, start) if on_errors else problem

    model, fold_models = grown_and_sized(problem, given, report)
    if len(model.leaves) == 1 and settings.sizes_itself and options.clips and settings.criterion == "squared_error":
        model, fold_models = _second_try(problem, given, report) or (model, fold_models)

    model = made_monotone(renumbered(model))
    model = with_training(model, notes=(*on_errors, *model.training.notes, *notes.about(model, problem)))
    if given and settings.pruning == "cv":
        model = with_training(model, validation=loss_on_given_rows(model, given))
    if options.levels:
        with given(model) if given else nullcontext() as held:
            model = quantiles.calibrated(model, list(fold_models), problem, held)
    return model


def grown_and_sized(problem: Problem, given: Given | None, report: Report) -> Sized:
    level = roots(problem.profile, problem.plan, problem.folds)
    if problem.plan.settings.pruning == "cv" and (problem.folds or given):
        return _sized_by_validation(level, problem, given, report)
    forest = _grown(level, chooser_for(problem.plan), report)
    models = (_pruned_by_rule(as_model(decode_tree(forest, tree), problem), problem) for tree in range(forest.trees))
    return Sized(next(models), models)


def _grown(level: Level, choose: Chooser, report: Report) -> Forest:
    rows, deepest = int(level.nodes["rows"].sum()), level.plan.settings.max_depth

    def reported(step: Step) -> Step:
        depth, settled = step[0].depth + 1, 1 - int(step[0].nodes["rows"].sum()) / rows
        by_depth = depth / (depth + 20 if deepest is None else deepest + 1)
        report(0.25 + 0.7 * max(settled, by_depth), f"Growing level {depth + 1}")
        return step

    return Forest.of(map(reported, grow(level, choose, guards_for(level.plan))))


def _pruned_by_rule(model: Model, problem: Problem) -> Model:
    settings = problem.plan.settings
    model = prune_by_errors(model) if settings.pruning == "error_based" else model
    return prune(model, ccp_alpha=settings.ccp_alpha, max_leaves=settings.max_leaves)


@dataclass(frozen=True)
class Attempt:
    """Grown trees, the statistics of the held-out rows in each of their nodes, and the size that those choose."""

    pruner: Pruner
    held: pl.DataFrame
    choice: Choice

    @classmethod
    def of(cls, level: Level, problem: Problem, given: Given | None, report: Report) -> "Attempt":
        pruner = Pruner(_grown(level, chooser_for(problem.plan), report))
        if given:
            nodes, amounts = decode_tree(pruner.forest), problem.profile.extents.get("amount")
            is_clipped = problem.plan.settings.sizes_itself and may_clip(problem.model.training)
            held = given_statistics(as_model(nodes, problem), given, within=amounts if is_clipped else None)
            held = held.sort(pl.lit(pl.Series(list(nodes))))
        else:
            held = pruner.relative_statistics(pruner.forest.held)
        return cls(pruner, held, choose_size(pruner, held, problem.options.folding))

    def worth(self) -> float:
        """What the final tree's own splits save on its rows, less `alpha` for each leaf that they add."""
        splits = self.pruner.nodes.with_columns(saved=self.pruner.savings(self.choice.estimates))
        kept = splits.filter(col("node").is_in(list(self.choice.kept)), col("saved").is_finite(), tree=0)
        return math.fsum(kept["saved"] - kept["added"] * self.choice.alpha)

    def model(self, tree: int, problem: Problem) -> Model:
        estimates = self.choice.estimates if self.choice.shrinkage else None
        return as_model(decode_tree(self.pruner.forest, tree, self.choice.kept, estimates), problem)


def _sized_by_validation(level: Level, problem: Problem, given: Given | None, report: Report) -> Sized:
    settings, folding = problem.plan.settings, problem.options.folding
    attempt, ignored = Attempt.of(level, problem, given, report), list[tuple[str, str]]()
    if settings.guarded and folding != "random":
        # Pruning can only drop a misleading split together with the sound ones below it, so start again without it.
        names = {at: level.plan.features[at].feature.name for at in misleading_features(attempt.pruner, attempt.held)}
        if barred := {at: name for at, name in names.items() if name not in problem.profile.roles.named}:
            plan = replace(level.plan, searched=[at for at in level.plan.searched if at not in barred])
            second = Attempt.of(replace(level, plan=plan), problem, given, report)
            if second.choice.net > attempt.choice.net:
                level, attempt = replace(level, plan=plan), second
                ignored = [(name, "misleads on held-out rows") for name in barred.values()]

    model, shrinkage = attempt.model(0, problem), attempt.choice.shrinkage
    if settings.guarded and settings.max_leaves and settings.lookahead is None and len(model.leaves) > 2:
        model = _regrown_looking_ahead(level, attempt, len(model.leaves), report).model(0, problem)
    if settings.guarded and folding == "latest":
        model = _without_untested_ends(model, problem)
    model = with_training(model, shrinkage=shrinkage, ignored=(*model.training.ignored, *ignored))
    if problem.folds and attempt.held["weight"].sum():
        loss, baseline = held_out_losses(attempt.pruner, attempt.held, attempt.choice)
        method = problem.folds.method + notes.caveats(model)
        model = with_training(model, validation=Validation(method, loss, shrinkage, baseline))
    return Sized(model, (attempt.model(tree, problem) for tree in range(1, attempt.pruner.forest.trees)))


def _regrown_looking_ahead(level: Level, first: Attempt, leaves: int, report: Report) -> Attempt:
    """With `max_leaves`, every leaf counts. So the final tree is grown again, looking two levels ahead.

    That can miss a gain that lies deeper still, and then the first tree stays.
    """
    forest, choice = first.pruner.forest, first.choice
    alphas = zip(first.pruner.alphas(forest.of_splits("score")), forest.nodes["tree"], strict=True)
    best_shut_out = sorted((alpha for alpha, tree in alphas if not tree), reverse=True)[leaves - 1]
    plan = replace(level.plan, settings=replace(level.plan.settings, max_leaves=leaves, pruning="none"))
    lookahead = Lookahead(features=4, levels=2, alpha=max(best_shut_out, 0.0))
    pruner = Pruner(_grown(replace(level.first_tree(), plan=plan), lookahead, report))
    estimates = pruner.shrinkage.estimates(choice.shrinkage)
    kept = pruner.kept(pruner.savings(estimates), choice.alpha, leaves)
    second = replace(first, pruner=pruner, choice=choice._replace(kept=kept, estimates=estimates))
    return max(second, first, key=Attempt.worth)


def _without_untested_ends(model: Model, problem: Problem) -> Model:
    """A small end of a range that only the latest rows reach was never validated, and yet all later rows may reach it.

    So it is a leaf that predicts as its parent does.
    """
    assert problem.folds
    sample = problem.folds.divided(problem.profile.sample.lazy(), 0).collect()
    leaves = leaf_positions(sample, model, problem.profile.roles)
    early, late = (set(leaves.filter(sample["held"] == held)) for held in (False, True))
    ends = dict[int, tuple[float, ...]]()
    for node in model.nodes:
        is_small, span = node.rows < UNTESTED_SHARE * model.root.rows, model.leaf_spans[node.id]
        if is_small and not node.origin and early.isdisjoint(span) and not late.isdisjoint(span):
            parent = model.node[model.parent[node.id]]
            ends |= {node.id: parent.estimate} if isinstance(parent.split, ThresholdSplit) else {}
    pruned = keep_splits(model, model.node.keys() - ends)
    return replace(pruned, nodes=tuple(replace(own, estimate=ends.get(own.id, own.estimate)) for own in pruned.nodes))


def _second_try(problem: Problem, given: Given | None, report: Report) -> Sized | None:
    """No split validated. If far targets make most of the variance, grow once more without their pull."""
    profile = problem.profile
    amounts = profile.sample["target"].cast(pl.Float64)
    low, high = (cast(float, amounts.quantile(level, "nearest")) for level in MIDDLE)
    if low == high or cast(float, amounts.clip(low, high).var()) > cast(float, amounts.var()) / 2:
        return None
    tame = prepare(clipped(profile, low, high), problem.options, problem.plan.budget)
    model, fold_models = grown_and_sized(tame, given, report)
    if len(model.leaves) == 1:
        return None
    note = (
        f"Far targets drowned the others, so the splits were chosen with {profile.roles.target_name!r} clipped to "
        f"{low:,.6g} to {high:,.6g}. The estimates are means of the true targets, and so depend on a few rows."
    )
    if validation := model.training.validation:
        validation = replace(validation, method=f"{validation.method}, on clipped targets")
    return Sized(with_training(recounted(model, profile), validation=validation, notes=(note,)), fold_models)
