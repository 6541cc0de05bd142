"""The last steps for a sized tree: true means, monotone estimates, the loss on given rows, quantiles and notes."""

from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from pltree import source
from pltree.errors import PltreeError, require_columns
from pltree.learn.encode.outliers import FEW_EVENTS, Fences, rows_with
from pltree.learn.encode.table import Table
from pltree.learn.encode.weights import with_capped_weights
from pltree.learn.finish import quantiles
from pltree.learn.finish.assemble import notes, renumbered
from pltree.learn.finish.excess import training_loss, with_true_means, with_true_weights
from pltree.learn.finish.recount import Recount, counted, recount, table_for
from pltree.learn.finish.sizing import Given, Sized
from pltree.learn.prepare import Prepared, training_of
from pltree.learn.prune.held_out import given_validation
from pltree.learn.roles import Roles
from pltree.learn.steer.graft import with_categories
from pltree.learn.steer.monotone import made_monotone
from pltree.learn.store.reading import Place
from pltree.learn.store.shards import Rows
from pltree.tree.model import CsvOptions, Model

UNEVEN = 10  # a design effect that the summary tells of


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
    remarks = [*model.training.notes, *(notes(model, prepared) if prepared.plan.settings.guarded else ())]
    if as_read is not None:
        table = prepared.table(as_read)
        model = with_true_means(model, counted(model, table)) if prepared.fences else model
        remarks += _outlier_note(model, table)
    if uncapped := prepared.uncapped:
        model = replace(model, training=training_of(uncapped, prepared.repeats, model.training))
        model = with_true_weights(model, counted(model, uncapped))
    remarks += _weight_note(model, prepared)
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


def _with_dictated_features(model: Model, start: Model | None) -> Model:
    """A feature that policy tests is not ignored, and has the values that policy names even if no row does."""
    if start is None:
        return model
    named = {feature.name: feature.categories for feature in start.used_features}
    features = (with_categories(feature, named.get(feature.name, ())) for feature in model.features)
    ignored = tuple((name, reason) for name, reason in model.training.ignored if name not in named)
    return replace(model, features=tuple(features), training=replace(model.training, ignored=ignored))


def _weight_note(model: Model, prepared: Prepared) -> list[str]:
    name, root = model.training.weight, model.root
    if prepared.uncapped:
        largest, cap = prepared.uncapped.census.largest_weight, prepared.census.largest_weight
        return [
            f"A few rows outweigh the others: {name!r} reaches {largest:.10g}. They chose the splits as if they "
            f"weighed {cap:.6g}, but they count in full in their leaves' estimates. Check them."
        ]
    if prepared.plan.settings.sizes_itself and model.training.design_effect >= UNEVEN * prepared.repeats.copies:
        return [
            f"The weights in {name!r} are so uneven that the {root.rows:,} rows tell as much as "
            f"{model.evidence(root):,.0f} equal ones, which keeps the tree small. For a larger one, cap them."
        ]
    return []


def _outlier_note(model: Model, table: Table) -> list[str]:
    """Names the target that makes half of all squared error."""
    if model.training.criterion == "poisson":
        return [
            f"Some rows have over {FEW_EVENTS:.0f} events, at a rate far above the others'. These outliers were kept "
            "from choosing the splits, but they move their leaves' rates. Check them."
        ]
    census, root = table.census, model.root
    farthest = max(census.lowest, census.highest, key=lambda amount: abs(amount - root.counted[0]))
    first, count = rows_with(farthest, table)
    share = min(count * (farthest - root.counted[0]) ** 2 / (root.impurity * root.rows), 1.0)
    if share < 0.5:
        return []
    if count == 1:
        return [
            f"Row {first:,} (from 0, among the rows used) has the target {farthest:.10g}, an outlier with {share:.0%} "
            "of all squared error. It was kept from choosing the splits, but it moves the means. Check it."
        ]
    advice = "They move the means. If that marks a missing value, set it to null."
    is_explained = training_loss(model) < root.impurity / 2
    found = f"{count:,} rows have the target {farthest:.10g}, outliers with {share:.0%} of all squared error."
    return [] if is_explained else [f"{found} {advice}"]
