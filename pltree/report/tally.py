"""One streaming pass over a frame, summed by leaf. Every report on labelled rows starts from these few rows."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import polars as pl

from pltree.columns import column, present, refuse_bad_arms, weight_column
from pltree.errors import PltreeError, listing, require_columns
from pltree.export.expression import leaf_expr, leaf_ids
from pltree.export.scoring import require_exact_spelling, scorable, suspicion, unseen_values
from pltree.formats import count, printable
from pltree.report.rates import centre, estimates, observed, rate_loss
from pltree.source import Data, Dtypes, reading
from pltree.source.labels import Truth, find_labels, label_dtypes, name_labels, require_labels, require_treatment
from pltree.tree.model import Experiment, Model, WeightType

By = str | pl.Expr | None
Weight = str | Literal[False] | None  # a column's name, None for that of training if the frame has it, or no weights

LABEL, ROW_WEIGHT, EXPOSURE, WEIGHT = map(pl.col, ["label", "row_weight", "exposure", "weight"])


@dataclass(frozen=True)
class Weighting:
    """The columns that a report found and used. A row counts for its weight, times its exposure."""

    model: Model
    weight: str | None
    exposure: str | None
    lacks_weight: bool  # training had a weight column, which the frame has not

    def columns(self, schema: pl.Schema) -> dict[str, pl.Expr]:
        one = pl.lit(1.0, pl.Float64)
        weight = one if self.weight is None else weight_column(self.weight, schema)
        if self.exposure is not None and not schema[self.exposure].is_numeric():
            raise PltreeError(f"The exposure column {self.exposure!r} is {schema[self.exposure]}. Cast it to a number.")
        exposure = one if self.exposure is None else column(self.exposure).cast(pl.Float64)
        return {"row_weight": weight, "exposure": exposure}

    @property
    def faults(self) -> dict[str, pl.Expr]:
        """For each of those `columns` that the frame gave, true where its value cannot be used."""
        given = {"bad_weight": ROW_WEIGHT} if self.weight is not None else {}
        given |= {"bad_exposure": EXPOSURE} if self.exposure is not None else {}
        return {name: (~amounts.is_finite() | (amounts < 0)).fill_null(True) for name, amounts in given.items()}

    def refuse_faults(self, cells: pl.DataFrame) -> None:
        complaint = "has negative, missing or infinite values. Mend or drop them"
        if self.weight is not None and cells["bad_weight"].any():
            other_way = ", or count rows equally with weight=False" * (self.weight == self.model.training.weight)
            raise PltreeError(f"The weight column {self.weight!r} {complaint}{other_way}.")
        if self.exposure is not None and cells["bad_exposure"].any():
            raise PltreeError(f"The exposure column {self.exposure!r} {complaint}.")

    @property
    def weight_type(self) -> WeightType | None:
        """That of training, for its own column. Any other holds sampling weights."""
        training = self.model.training
        if self.weight is None or self.weight != training.weight:
            return None if self.weight is None else "sampling"
        return "frequency" if training.weights_are_counts else training.weight_type or "sampling"

    @property
    def words(self) -> str:
        """To follow "1,000 rows"."""
        text = "" if self.exposure is None else f", with their exposure in {printable(self.exposure)!r}"
        if self.lacks_weight:
            return f"{text}, not weighted (there is no column {printable(self.model.training.weight or '')})"
        return text if self.weight is None else f"{text}, weighted by {printable(self.weight)}"

    def stated(self) -> list[pl.Expr]:
        """The column by which a table says how it was weighted, wherever weights are in question."""
        in_question = self.weight is not None or self.model.training.weight is not None
        return [pl.lit(self.weight, pl.String).alias("weighted_by")] * in_question


def weighting(model: Model, schema: pl.Schema, weight: Weight) -> Weighting:
    if not (weight is None or weight is False or isinstance(weight, str)):
        raise PltreeError(f"weight takes a column name, or False for no weights, not {weight!r}.")
    own, exposure = model.training.weight, model.training.exposure
    lacks_weight = weight is None and own is not None and own not in schema
    chosen = None if weight is False or lacks_weight else own if weight is None else weight
    return Weighting(model, chosen, exposure if exposure in schema.names() else None, lacks_weight)


def weight_dtypes(model: Model, weight: Weight) -> Dtypes:
    """How to read these columns from a CSV: detected, and refused if spoiled."""
    names = (model.training.weight if weight is None else weight, model.training.exposure)
    return dict.fromkeys(name for name in names if isinstance(name, str))


@dataclass(frozen=True)
class Tally:
    """`cells` has a row for each `group`, `leaf` and `label`, with the sums of `_weight_sums`.

    The label is a class's name, or True for regression, and null if missing. Where the frame has no labels, there
    is no such column. Regression adds the sums of `_error_sums`. With exposure, a row's label is its rate and its
    weight includes its exposure. An effect tree's labelled cells are also divided by `arm`, which is 0 or 1.
    """

    model: Model
    cells: pl.DataFrame
    groups: pl.DataFrame  # in order
    weighting: Weighting
    rows_without_exposure: int

    @property
    def labelled(self) -> pl.DataFrame:
        return self.cells.drop_nulls("label")

    def observed(self, positive: Any = None) -> pl.DataFrame:
        """The columns of `rates.in_training`, for these labelled rows."""
        figures = self.for_every_leaf(observed(self.model, self.labelled, positive, self.weighting.weight_type))
        return figures.join(estimates(self.model, positive), "leaf", maintain_order="left")

    def for_every_leaf(self, figures: pl.DataFrame) -> pl.DataFrame:
        """A row for each `leaf` in each `group`, in order. One that `figures` lacks has counts of 0, and else nulls."""
        every = self.groups.join(leaf_ids(self.model).to_frame("leaf"), how="cross", maintain_order="left_right")
        every = every.join(figures, ["group", "leaf"], "left", nulls_equal=True, maintain_order="left")
        return every.with_columns(pl.col("^.*(rows|weight|events|value)$").fill_null(0))


def tally(
    model: Model,
    data: Data,
    *,
    target: Truth = None,
    weight: Weight = None,
    by: By = None,
    value: By = None,
    labels_needed: bool = True,
) -> Tally:
    rows, schema = scorable(
        model, data, {**dict.fromkeys(_sources(value)), **weight_dtypes(model, weight), **label_dtypes(model, target)}
    )
    labels = (require_labels if labels_needed else find_labels)(model, schema, target)
    scales = weighting(model, schema, weight)
    if labels is not None and model.training.exposure is not None:
        require_columns([model.training.exposure], schema.names(), "the exposure, which turns events into rates")
    regression = model.target.task == "regression"

    columns = {"leaf": leaf_expr(model, form="fastest"), **scales.columns(schema)}
    keys, sums = [pl.col("leaf")], _weight_sums(scales)
    if labels_needed:  # a report on drift shows the harm instead
        columns["suspicion"], sums["suspicion"] = suspicion(model), pl.sum("suspicion")
    if by is not None:
        columns["group"] = given_column(by, schema)
        keys.append(pl.col("group"))
    with reading(data):
        if value is not None:
            columns["value"] = _numbers(given_column(value, schema, "value"), rows) * columns["row_weight"]
            sums["value"] = pl.col("value").fill_null(math.nan).sum()
        if labels is not None and (experiment := model.target.experiment):
            labels = _outcomes(experiment, _usable(labels, rows, regression=False))
            columns["arm"] = require_treatment(experiment, schema)
            keys.append(pl.when(pl.col("arm").is_in([0.0, 1.0])).then(pl.col("arm")))
        if labels is not None:
            columns["label"] = _usable(labels, rows, regression)
            keys.append(pl.when(LABEL.is_not_null()).then(True).alias("label") if regression else LABEL)
            sums |= _error_sums(model, scales) if regression else {}
        # `with_columns` gives constants the frame's length, which `select` alone would not.
        located = rows.with_columns(**columns).select(*columns)
        if scales.weight is not None:
            located = located.filter(ROW_WEIGHT.ne_missing(0))
        if scales.exposure is not None:  # rows with none are summed apart, so that they can be counted
            keys.append(EXPOSURE.eq_missing(0).alias("unexposed"))
            rate = pl.when(EXPOSURE > 0).then(LABEL / EXPOSURE).otherwise(LABEL)
            located = located if labels is None else located.with_columns(label=rate)
        # A fault is an error, unless the row lacks a label anyway. Then it weighs nothing.
        is_sound = ~pl.any_horizontal(False, *scales.faults.values())
        weighed = located.with_columns(weight=pl.when(is_sound).then(ROW_WEIGHT * EXPOSURE))
        cells = weighed.group_by(keys).agg(**sums).collect(engine="streaming")
        if labels_needed and cells["suspicion"].sum() > 0:
            require_exact_spelling(unseen_values(model, rows))
    cells, unexposed = _exposed(cells if by is not None else cells.with_columns(group=True), scales)
    groups = pl.DataFrame({"group": [True]}) if by is None else cells.select(pl.col("group").unique())
    cells = _checked(model, cells, scales, labels_needed)
    return Tally(model, cells, groups.sort("group", nulls_last=True), scales, unexposed)


def given_column(by: By, schema: pl.Schema, option: str = "by") -> pl.Expr:
    if by is None:
        return pl.lit(True)
    if not isinstance(by, str | pl.Expr):
        advice = " pl.struct joins several." * (option == "by")
        raise PltreeError(f"{option} takes one column name or expression, not {type(by).__name__}.{advice}")
    require_columns(_sources(by), schema.names(), f"given as {option}")
    return column(by) if isinstance(by, str) else by


def _sources(given: By) -> list[str]:
    return [given] if isinstance(given, str) else given.meta.root_names() if isinstance(given, pl.Expr) else []


def _numbers(value: pl.Expr, rows: pl.LazyFrame) -> pl.Expr:
    dtypes = rows.select(value).collect_schema().dtypes()
    if len(dtypes) != 1 or not (dtypes[0].is_numeric() or dtypes[0] == pl.Boolean):
        raise PltreeError(f"The value to add up is {listing(dtypes)}. Give one column or expression of numbers.")
    return value.cast(pl.Float64)


def _outcomes(experiment: Experiment, labels: pl.Expr) -> pl.Expr:
    """Classes as 1 and 0, and as -1 if training did not know them."""
    if not experiment.classes:
        return labels
    numbers = {name: float(name == experiment.positive) for name in experiment.classes}
    return pl.when(labels.is_not_null()).then(labels.cast(pl.String).replace_strict(numbers, default=-1.0))


def _usable(labels: pl.Expr, rows: pl.LazyFrame, regression: bool) -> pl.Expr:
    """The labels, with NaN as null."""
    dtype = rows.select(labels).collect_schema().dtypes()[0]
    if dtype.is_nested() or (regression and not (dtype.is_numeric() or dtype in (pl.Boolean, pl.Null))):
        raise PltreeError(f"The labels are {dtype}, which this tree does not predict. Cast them, or pass target=.")
    if regression:
        return labels.cast(pl.Float64).fill_nan(None)
    if dtype in (pl.Categorical, pl.Enum, pl.Null):
        return labels.cast(pl.String)
    return present(labels, dtype)


def _weight_sums(scales: Weighting) -> dict[str, pl.Expr]:
    """Weight squared over `weight_squares` is Kish's count: as many equal rows, or as much exposure, tell as much."""
    sums = {"rows": pl.len().cast(pl.Int64), "weight": WEIGHT.sum()}
    if scales.model.training.is_rate:
        sums["row_weight"] = pl.sum("row_weight")
    is_plain = scales.weight_type in (None, "frequency")
    sums["weight_squares"] = (WEIGHT if is_plain else WEIGHT * ROW_WEIGHT).sum()
    return sums | {name: fault.any() for name, fault in scales.faults.items()}


def _error_sums(model: Model, scales: Weighting) -> dict[str, pl.Expr]:
    """The `lowest` and `highest` label, and weighted sums. Names with `baseline_` are for the root's answer."""

    def of_leaf(values: list[float]) -> pl.Expr:
        return pl.col("leaf").replace_strict([leaf.id for leaf in model.leaves], values, return_dtype=pl.Float64)

    # Sums of errors, unlike sums of labels, keep their digits when the labels are large and close together.
    error = LABEL - of_leaf([centre(model, leaf) for leaf in model.leaves])
    terms = {
        "error": error,
        "squared_error": error * error,
        "absolute_error": error.abs(),
        "baseline_absolute_error": (LABEL - model.root.estimate[0]).abs(),
    }
    if model.training.is_rate:
        terms |= {"events": LABEL, "saturated": rate_loss(model, LABEL, LABEL)}
    if model.training.is_rate or model.target.experiment:
        # For the variance of the leaf's rate. A row that stands for many equal ones counts as each of them.
        own = EXPOSURE if scales.weight_type == "frequency" else WEIGHT
        terms |= {"scatter_weight": own, "scatter_error": own * error, "scatter": own * error * error}
    if levels := range(len(model.target.quantiles)):
        quantiles = [of_leaf([leaf.quantiles[at] for leaf in model.leaves]) for at in levels]
        terms |= {f"at_or_below_{at}": LABEL <= quantiles[at] for at in levels}
        terms["covered"] = LABEL.is_between(quantiles[0], quantiles[-1])
        terms["baseline_covered"] = LABEL.is_between(model.root.quantiles[0], model.root.quantiles[-1])
    sums = {name: (WEIGHT * term).sum() for name, term in terms.items()}
    return sums | {"lowest": LABEL.min(), "highest": LABEL.max()}


def _exposed(cells: pl.DataFrame, scales: Weighting) -> tuple[pl.DataFrame, int]:
    """The cells that have exposure, and the number of rows in the others."""
    if scales.exposure is None:
        return cells, 0
    unexposed = cells.filter("unexposed")
    if "label" in cells and ((unexposed["lowest"] != 0) | (unexposed["highest"] != 0)).any():
        raise PltreeError(
            f"Some of the {count(int(unexposed['rows'].sum()), 'row')} where the exposure {scales.exposure!r} is 0 "
            "have events, which no rate can explain. Mend their exposure, or drop them."
        )
    return cells.filter(~pl.col("unexposed")).drop("unexposed"), int(unexposed["rows"].sum())


def _checked(model: Model, cells: pl.DataFrame, scales: Weighting, labels_needed: bool) -> pl.DataFrame:
    counted = cells.drop_nulls("label") if "label" in cells else cells
    scales.refuse_faults(counted)
    if labels_needed and counted.is_empty():
        raise PltreeError("There is no row to measure: the frame is empty, or every row lacks a label or a weight.")
    if "lowest" in cells and (cells["lowest"].is_infinite() | cells["highest"].is_infinite()).any():
        raise PltreeError("The labels include infinity. Drop those rows, or set their labels to null.")
    if model.training.is_rate and "lowest" in cells and (cells["lowest"] < 0).any():
        what = "count of events" if model.training.criterion == "poisson" else "amount"
        raise PltreeError(f"The labels include a negative {what}. Mend or drop those rows.")
    if model.training.criterion == "gamma" and "lowest" in cells and (cells["lowest"] == 0).any():
        raise PltreeError("The labels include 0, and a Gamma tree is for amounts above 0. Filter those rows out.")
    if "arm" in cells and (experiment := model.target.experiment):
        refuse_bad_arms(experiment.treatment, int(counted.filter(pl.col("arm").is_null())["rows"].sum()))
        if labels_needed and counted["arm"].n_unique() < 2:
            raise PltreeError("These rows are all treated, or all control, so they show no effect. Give both arms.")
        if experiment.is_binary and not {*counted["lowest"], *counted["highest"]} <= {0, 1}:
            known = listing(experiment.classes) if experiment.classes else "true (1) and false (0)"
            raise PltreeError(f"The labels must be as in training, {known}, and some are not. Mend or drop those rows.")
    if "value" in counted and not counted["value"].is_finite().all():
        raise PltreeError("The value to add up is missing or infinite in some rows. Fill it, as with fill_null(0).")
    if "label" in cells and model.target.task == "classification":
        cells = cells.with_columns(name_labels(model, cells["label"]))
    return cells.with_columns(pl.col("leaf").cast(pl.Int64)).sort("leaf")
