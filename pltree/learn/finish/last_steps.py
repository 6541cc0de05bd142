"""The last steps for a sized tree: true means, monotone estimates, the loss on given rows, quantiles and notes."""

from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from pltree import source
from pltree.errors import PltreeError, require_columns
from pltree.learn.encode.outliers import Fences
from pltree.learn.encode.weights import with_capped_weights
from pltree.learn.finish import notes, quantiles
from pltree.learn.finish.assemble import renumbered
from pltree.learn.finish.excess import with_true_means, with_true_weights
from pltree.learn.finish.recount import Recount, counted, fold_rows, recount, recounter, table_for
from pltree.learn.finish.sizing import Given, Sized
from pltree.learn.prepare import Prepared, training_of
from pltree.learn.prune.held_out import given_validation, with_excess_loss
from pltree.learn.roles import Roles
from pltree.learn.steer.graft import with_categories
from pltree.learn.steer.monotone import made_monotone
from pltree.learn.store.place import Place
from pltree.learn.store.rows import Rows
from pltree.tree.model import CsvOptions, Model


@dataclass(frozen=True)
class GivenRows:
    """What the user gave as `validation`."""

    data: source.Data
    target: pl.Expr
    place: Place

    @classmethod
    def checked(cls, data: source.Data, roles: Roles, csv: CsvOptions | None, place: Place) -> "GivenRows":
        """Refuse unfit rows now, rather than after the tree has grown."""
        with source.reading(data):
            frame = source.scan(data, dtypes={feature.name: feature.dtype for feature in roles.features}, csv=csv)
            needed = sorted(name for name in roles.sources if name is not None)
            require_columns(needed, frame.collect_schema().names(), "needed in validation")
            dtype = frame.select(roles.target).collect_schema().dtypes()[0]
        is_text = [kind in (pl.String, pl.Categorical, pl.Enum) for kind in (dtype, roles.target_dtype)]
        if is_text[0] != is_text[1] and csv is None:
            raise PltreeError(
                f"In validation, the target must be {roles.target_dtype} as in training, not {dtype}. Cast it first."
            )
        return cls(data, roles.target, place)

    def recount(self, model: Model, fences: Fences | None = None, caps_weights: bool = False) -> Recount:
        try:
            with table_for(model, self.data, self.target, self.place) as table:
                capped = with_capped_weights(table, model.training.weights_are_counts) if caps_weights else None
                found = recount(model, capped or table, fences)
        except PltreeError as error:
            raise PltreeError(f"In validation: {error}") from error
        if found.strangers and not any(found.nodes[0].counted[: len(model.target.classes)]):
            raise PltreeError(f"validation has no rows whose target {model.target.name!r} is like those of training.")
        return found

    def within(self, prepared: Prepared) -> Given:
        """`recount`, with weights capped and outliers drawn in as in training, and in any case to its range."""
        if not prepared.plan.settings.sizes_itself:
            return self.recount
        fences = prepared.fences or (prepared.census.lowest, prepared.census.highest)
        return partial(self.recount, fences=None if prepared.target.classes else fences, caps_weights=True)


def finished(sized: Sized, prepared: Prepared, as_read: Rows | None, given: GivenRows | None) -> Model:
    model = _with_dictated_features(renumbered(sized.model), prepared.job.start)
    remarks = [*model.training.notes, *(notes.about_columns(model, prepared) if prepared.plan.settings.guarded else ())]
    model, on_excess = _with_excess(model, prepared, as_read)
    remarks += on_excess + notes.about_rows(model, prepared)
    model = made_monotone(model)
    training = replace(model.training, notes=tuple(remarks))
    if given and prepared.plan.settings.pruning == "cv":
        training = replace(training, validation=given_validation(model, given.recount(model)))
    model = replace(model, training=training)
    if not model.target.quantiles:
        return model
    if given is None:
        return quantiles.cross_validated(model, sized.fold_models(), prepared)
    with table_for(model, given.data, given.target, given.place) as table:
        return quantiles.validated(model, prepared, table)


def _with_excess(grown: Model, prepared: Prepared, as_read: Rows | None) -> tuple[Model, list[str]]:
    """Give back what the fences and the cap on weights cut off. Also returns the notes on far targets."""
    model, whole, within, remarks = grown, grown.nodes, grown.nodes, []
    if as_read is not None:
        table = prepared.table(as_read)
        if prepared.fences:
            wide = counted(grown, table)
            model, whole = with_true_means(grown, wide), wide.nodes
        if prepared.fences and prepared.folds and prepared.job.folding == "latest":  # which are unlike the others
            on_latest = recounter(grown, fold_rows(table, prepared.folds, 0, held=True))
            whole, within = (tuple(on_latest(ends).nodes) for ends in (None, prepared.fences))
        remarks += notes.about_outliers(model, table)
    no_model = model.root
    if uncapped := prepared.uncapped:
        model = replace(model, training=training_of(uncapped, prepared.repeats, model.training))
        model = with_true_weights(model, counted(model, uncapped))
    if model is not grown:
        model = with_excess_loss(model, grown, whole, within, no_model)
        remarks += notes.about_loss(grown.training.validation, model.training.validation)
    return model, remarks


def _with_dictated_features(model: Model, start: Model | None) -> Model:
    """A feature that policy tests is not ignored, and has the values that policy names even if no row does."""
    if start is None:
        return model
    named = {feature.name: feature.categories for feature in start.used_features}
    features = (with_categories(feature, named.get(feature.name, ())) for feature in model.features)
    ignored = tuple((name, reason) for name, reason in model.training.ignored if name not in named)
    return replace(model, features=tuple(features), training=replace(model.training, ignored=ignored))
