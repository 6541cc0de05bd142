"""A second try, with tight fences, for a regression whose far targets drown the bulk and follow no feature."""

import math
from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean

from pltree.learn.encode.folds import Folds
from pltree.learn.encode.outliers import Fences, Tight
from pltree.learn.encode.table import Table
from pltree.learn.finish.excess import training_loss, with_shared_excess
from pltree.learn.finish.last_steps import GivenRows
from pltree.learn.finish.recount import Recount, counted, fold_rows, recount
from pltree.learn.finish.sizing import Sized, sized_tree
from pltree.learn.prepare import Prepared, encoded, with_fences
from pltree.learn.progress import Report
from pltree.learn.prune.held_out import given_validation
from pltree.learn.search.charges import CLEAR_NATS
from pltree.learn.store.rows import Rows
from pltree.tree.model import Model, Validation

SOUND_NATS = 50  # a first tree that saves so much on the held-out rows was not drowned
# The first tree was tuned on the held-out rows, where a few far targets make for much luck. So it must win by so much.
MARGIN_NATS = 10


def retried(first: Sized, prepared: Prepared, as_read: Rows, given: GivenRows | None, report: Report) -> Sized:
    """The better of two trees, by one held-out loss: the squared error within the loose fences."""
    if prepared.tight is None:
        return first
    table, loose = prepared.table(as_read), prepared.fences
    scored = _validation(first.model, prepared, given)
    if scored is None or not is_drowned(first.model, _share_left(scored), prepared.tight):
        return first

    tight = with_fences(prepared, table, prepared.tight.fences)
    second = sized_tree(encoded(as_read, tight), tight, given.within(tight) if given else None, report)
    if _nats_saved(second.model, _share_left(_validation(second.model, tight, given))) < CLEAR_NATS:
        return first

    model = with_shared_excess(second.model, counted(second.model, table, loose))
    trials = [(model, given.within(prepared)(model))] if given else list(_trials(second, table, loose, prepared.folds))
    loss = fmean([given_validation(*trial).loss for trial in trials], [held.nodes[0].weight for _, held in trials])
    evidence = sum(model.evidence(held.nodes[0]) for _, held in trials)
    if loss > scored.loss * (1 + 2 * MARGIN_NATS / evidence):
        return first
    validation = replace(scored, loss=loss, shrinkage=model.training.shrinkage)
    training = replace(model.training, validation=validation, notes=(_note(prepared.tight),))
    return Sized(replace(model, training=training), second.fold_models)


def is_drowned(model: Model, share_left: float, tight: Tight) -> bool:
    """Whether a tree that leaves this share of the loss found little. A sharp, rare rule shows only in training."""
    explains_most = training_loss(model) < model.root.impurity / 2
    return share_left > tight.most_left and _nats_saved(model, share_left) < SOUND_NATS and not explains_most


def _validation(model: Model, prepared: Prepared, given: GivenRows | None) -> Validation | None:
    """Within the fences that the tree was grown with."""
    return given_validation(model, given.within(prepared)(model)) if given else model.training.validation


def _share_left(scored: Validation | None) -> float:
    return scored.loss / scored.baseline if scored and scored.baseline else 1.0


def _nats_saved(model: Model, share_left: float) -> float:
    return -math.log(max(share_left, 1e-300)) * model.evidence(model.root) / 2


def _trials(sized: Sized, table: Table, loose: Fences | None, folds: Folds | None) -> Iterator[tuple[Model, Recount]]:
    """Each validation tree with its excess, and its figures on its held-out rows."""
    for tree, model in enumerate(sized.fold_models()):
        if folds and 0 < model.root.weight < sized.model.root.weight:
            kept, held = (fold_rows(table, folds, tree, held=is_held) for is_held in (False, True))
            yield with_shared_excess(model, counted(model, kept, loose)), recount(model, held, loose)


def _note(tight: Tight) -> str:
    low, high = tight.fences
    return (
        f"{tight.share_outside:.1%} of the targets lie outside {low:,.6g} to {high:,.6g}, and would drown the others. "
        "They chose the splits as if they were at those ends, but they count in full in the estimates, which are means."
    )
