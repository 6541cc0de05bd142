"""Grow the trees, and cut the one to keep down to size."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from pltree.learn.finish.assemble import as_model, without_gaps
from pltree.learn.finish.bottom_up import with_gain
from pltree.learn.finish.decode import decode_nodes
from pltree.learn.finish.recount import Recount
from pltree.learn.forest import Forest, grown_forest
from pltree.learn.plan import Plan
from pltree.learn.prepare import Prepared
from pltree.learn.progress import Report
from pltree.learn.prune.figures import Figures
from pltree.learn.prune.held_out import fold_validation, given_figures
from pltree.learn.prune.pessimistic import prune_by_errors
from pltree.learn.prune.pruner import Pruner
from pltree.learn.prune.regrowth import is_affordable, only_first_tree, regrowth
from pltree.learn.prune.validation import Choice, choose_size, misleading_features
from pltree.learn.store.rows import Rows
from pltree.tree.model import Model
from pltree.tree.pruning import prune

Given = Callable[[Model], Recount]  # a model's figures on the rows that the user gave for validation


@dataclass(frozen=True)
class Sized:
    model: Model
    fold_models: Callable[[], list[Model]]  # the validation trees, pruned likewise


@dataclass(frozen=True)
class _Attempt:
    pruner: Pruner
    held: Figures
    choice: Choice


def sized_tree(rows: Rows, prepared: Prepared, given: Given | None, report: Report) -> Sized:
    plan, trees = prepared.plan, 1 + (len(prepared.folds.held_out) if prepared.folds else 0)
    if plan.settings.pruning != "cv" or not (prepared.folds or given):
        forest = grown_forest(rows, trees, plan, prepared.job.start, report)
        models = (_pruned_by_rule(_decoded(forest, tree, prepared), plan) for tree in range(trees))
        return Sized(next(models), lambda: list(models))

    attempt = _validated(rows, trees, prepared, plan, given, report)
    may_mislead = plan.settings.guarded and prepared.job.folding != "random"
    if may_mislead and (misleading := misleading_features(attempt.pruner, attempt.held)):
        # Pruning can only drop a misleading split together with the sound ones below it, so start again without it.
        second = _validated(rows, trees, prepared, replace(plan, barred=tuple(misleading)), given, report)
        if second.choice.net > attempt.choice.net:
            names = [book.feature.name for book in prepared.codebooks.values()]
            ignored = prepared.training.ignored + tuple((names[at], "misleads on held-out rows") for at in misleading)
            attempt, prepared = second, replace(prepared, training=replace(prepared.training, ignored=ignored))

    pruner, choice, plan = attempt.pruner, attempt.choice, attempt.pruner.plan
    model = _decoded(pruner.forest, 0, prepared, choice)
    if plan.settings.max_leaves and plan.settings.guarded and plan.settings.lookahead is None and is_affordable(pruner):
        chooser, leaves = regrowth(pruner, choice)
        capped = replace(plan, settings=replace(plan.settings, max_leaves=leaves))
        final = Pruner(grown_forest(rows.map(only_first_tree), 1, capped, prepared.job.start, report, chooser), capped)
        estimates = final.shrinker.estimates(choice.shrinkage)
        kept = final.kept(final.savings(estimates), choice.price, leaves)
        model = _decoded(final.forest, 0, prepared, replace(choice, kept=kept, estimates=estimates))
    validation = fold_validation(pruner, attempt.held, choice, rows, prepared) if prepared.folds else None
    model = replace(model, training=replace(model.training, validation=validation, shrinkage=choice.shrinkage))
    return Sized(model, lambda: [_decoded(pruner.forest, tree, prepared, choice) for tree in range(1, trees)])


def _validated(rows: Rows, trees: int, prepared: Prepared, plan: Plan, given: Given | None, report: Report) -> _Attempt:
    forest = grown_forest(rows, trees, plan, prepared.job.start, report)
    if given:
        nodes, numbers = decode_nodes(
            forest, 0, None, None, list(prepared.codebooks.values()), plan, prepared.job.start
        )
        model = as_model(without_gaps(nodes), prepared)
        held = given_figures(model, given(model), numbers, plan.outcomes)
    else:
        assert forest.held is not None
        held = Figures.of(forest.held, plan.outcomes)
    pruner = Pruner(forest, plan)
    return _Attempt(pruner, held, choose_size(pruner, held, prepared.job.folding == "random"))


def _pruned_by_rule(model: Model, plan: Plan) -> Model:
    settings = plan.settings
    model = prune_by_errors(model) if settings.pruning == "error_based" else model
    return prune(model, ccp_alpha=settings.ccp_alpha, max_leaves=settings.max_leaves)


def _decoded(forest: Forest, tree: int, prepared: Prepared, choice: Choice | None = None) -> Model:
    plan, start = prepared.plan, prepared.job.start
    estimates = choice.estimates + plan.outcomes.centre if choice and choice.shrinkage else None
    kept, codebooks = choice.kept if choice else None, list(prepared.codebooks.values())
    nodes, _ = decode_nodes(forest, tree, kept, estimates, codebooks, plan, start)
    if start is None:
        return as_model(nodes, prepared)
    model = as_model(without_gaps(nodes), prepared)
    scored = (with_gain(model, n, [model.node[child] for child in n.children]) if n.origin else n for n in model.nodes)
    return replace(model, nodes=tuple(scored))
