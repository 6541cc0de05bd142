"""How well a tree does on labelled rows, beside giving every row the estimate of the training root."""

import math
from dataclasses import dataclass
from typing import Any

import polars as pl

from pltree.errors import PltreeError
from pltree.report.formats import count, figure, level_name, percent, printable, shorten, table
from pltree.report.metrics import Metrics, class_metrics, predicted, regression_metrics
from pltree.report.rates import followed_class
from pltree.report.tally import Tally, tally
from pltree.report.truth import Truth
from pltree.report.weighting import Weight
from pltree.source import Data
from pltree.tree.classes import class_names
from pltree.tree.model import MAX_CLASSES, Model

TITLES = {
    "accuracy": "accuracy",
    "brier": "Brier score",
    "log_loss": "log loss",
    "roc_auc": "ROC AUC",
    "average_precision": "average precision",
    "deviance": "Poisson deviance",
    "deviance_explained": "deviance explained",
    "actual_over_expected": "actual / expected",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
    "coverage": "coverage",
}
SHARES, AMOUNTS = ("accuracy", "deviance_explained", "coverage"), ("rmse", "mae", "deviance")
PRINTED_CLASSES = 30
PRINTED_MATRIX = 12

Cells = list[list[str]]


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation:
    """The result of `Tree.evaluate`. A metric is None if it belongs to the other task or these rows leave it undefined.

    `per_class` has each class's `precision`, `recall`, `f1` and `rows`. `confusion` has a row for each actual class
    and a column for each predicted one, and holds rows, or their weight if there is one. `quantiles` has each `level`
    that the leaves keep, and the share of labels `at_or_below` their leaf's quantile.
    """

    rows: int
    rows_without_target: int
    weight: str | None
    baseline: Metrics
    heading: str = ""  # in words, which rows were measured and how they were weighted
    exposure: str | None = None
    rows_without_exposure: int = 0
    positive: str | None = None  # the class that ROC AUC and average precision are about, unless they are means
    per_class: pl.DataFrame | None = None
    confusion: pl.DataFrame | None = None
    unseen_classes: tuple[str, ...] = ()  # in these labels but not in training
    accuracy: float | None = None
    brier: float | None = None
    log_loss: float | None = None
    roc_auc: float | None = None
    average_precision: float | None = None
    rmse: float | None = None
    mae: float | None = None
    r2: float | None = None
    deviance: float | None = None
    deviance_explained: float | None = None
    actual_over_expected: float | None = None
    coverage: float | None = None  # the share of labels from their leaf's lowest quantile to its highest
    quantiles: pl.DataFrame | None = None

    @property
    def metrics(self) -> pl.DataFrame:
        """A row for each `metric`, with the `tree`'s figure and the `baseline`'s."""
        rows = [(name, getattr(self, name), baseline) for name, baseline in self.baseline.items()]
        return pl.DataFrame(rows, {"metric": pl.String, "tree": pl.Float64, "baseline": pl.Float64}, orient="row")

    def to_dict(self) -> dict[str, Any]:
        """Everything as plain values that are valid JSON."""
        result: dict[str, Any] = {
            "rows": self.rows,
            "rows_without_target": self.rows_without_target,
            "rows_without_exposure": self.rows_without_exposure,
            "weight": self.weight,
            "exposure": self.exposure,
            "positive": self.positive,
            "metrics": {name: getattr(self, name) for name in self.baseline},
            "baseline": dict(self.baseline),
        }
        if self.per_class is not None and self.confusion is not None:
            guesses = self.confusion.columns[1:]
            result["per_class"] = self.per_class.to_dicts()
            result["confusion"] = {row[0]: dict(zip(guesses, row[1:], strict=True)) for row in self.confusion.rows()}
            result["unseen_classes"] = list(self.unseen_classes)
        if self.quantiles is not None:
            result["quantiles"] = self.quantiles.to_dicts()
        return result

    def __repr__(self) -> str:
        tables = [table(cells, "<" + ">" * (len(cells[0]) - 1)) for cells in as_tables(self)]
        return "\n\n".join([self.heading, *tables])


def evaluate(
    model: Model, data: Data, *, positive: Any = None, target: Truth = None, weight: Weight = None
) -> Evaluation:
    followed_class(model, positive)  # a wrong class is refused before the rows are read
    return evaluation_of(tally(model, data, target=target, weight=weight), positive)


def evaluation_of(counted: Tally, positive: Any) -> Evaluation:
    model, scales, cells = counted.model, counted.weighting, counted.cells.drop_nulls("label")
    rows = int(cells["rows"].sum())
    unlabelled = int(counted.cells["rows"].sum()) - rows
    tree = {leaf.id: leaf for leaf in model.leaves}
    no_model = dict.fromkeys(tree, model.root)
    details: dict[str, Any]
    if model.target.task == "regression":
        details = {"quantiles": _by_level(model, cells)}
        metrics, baseline = (
            regression_metrics(model, cells, tree),
            regression_metrics(model, cells, no_model, "baseline_"),
        )
    else:
        at = followed_class(model, positive)
        details = _by_class(model, cells.with_columns(guess=predicted(model, tree)), weighted=scales.weight is not None)
        details["positive"] = None if at is None else class_names(model)[at]
        metrics, baseline = class_metrics(model, cells, tree, at), class_metrics(model, cells, no_model, at)
    details |= _finite(metrics) | {"exposure": scales.exposure, "rows_without_exposure": counted.rows_without_exposure}
    heading = _heading(counted, rows, unlabelled, len(details.get("unseen_classes", ())))
    return Evaluation(rows, unlabelled, scales.weight, _finite(baseline), heading, **details)


def _by_level(model: Model, cells: pl.DataFrame) -> pl.DataFrame | None:
    if not (levels := model.target.quantiles):
        return None
    shares = [float(cells[f"at_or_below_{at}"].sum()) / float(cells["weight"].sum()) for at in range(len(levels))]
    return pl.DataFrame({"level": levels, "at_or_below": shares})


def _finite(metrics: Metrics) -> Metrics:
    """Squares of huge errors overflow, and JSON has no infinity."""
    return {name: value if value is not None and math.isfinite(value) else None for name, value in metrics.items()}


def _by_class(model: Model, cells: pl.DataFrame, weighted: bool) -> dict[str, Any]:
    known = class_names(model)
    unseen = sorted(set(cells["label"]) - set(known))
    if len(unseen) > MAX_CLASSES:
        raise PltreeError(f"The labels hold {len(unseen):,} classes that training never saw. Check the target.")
    size = "weight" if weighted else "rows"
    matrix = {label: dict.fromkeys(known, 0.0 if weighted else 0) for label in known + unseen}
    for label, guess, amount in cells.select("label", "guess", size).iter_rows():
        matrix[label][guess] += amount
    rows = dict(cells.group_by("label").agg(pl.sum("rows")).iter_rows())

    def line(label: str) -> tuple[str, float | None, float | None, float | None, int]:
        right, actual = matrix[label].get(label, 0), sum(matrix[label].values())
        guessed = sum(row.get(label, 0) for row in matrix.values())
        precision, recall, f1 = (
            right / whole if whole else None for whole in (guessed, actual, (guessed + actual) / 2)
        )
        return label, precision, recall, f1, rows.get(label, 0)

    corner = "actual"
    while corner in known:
        corner += "_"
    schema = {"class": pl.String, "precision": pl.Float64, "recall": pl.Float64, "f1": pl.Float64, "rows": pl.Int64}
    return {
        "per_class": pl.DataFrame([line(label) for label in matrix], schema, orient="row"),
        "confusion": pl.DataFrame([{corner: label} | row for label, row in matrix.items()]),
        "unseen_classes": tuple(unseen),
    }


def _heading(counted: Tally, rows: int, unlabelled: int, unseen_classes: int) -> str:
    text = f"Evaluated on {count(rows, 'row')}{counted.weighting.words}"
    if unlabelled:
        text += f"; {unlabelled:,} left out for a missing target"
    if counted.rows_without_exposure:
        text += f"; {counted.rows_without_exposure:,} left out for no exposure"
    if unseen_classes:
        text += f"; {count(unseen_classes, 'class', 'classes')} not seen in training"
    return text


def as_tables(evaluation: Evaluation) -> list[Cells]:
    """The metrics, and then the quantiles or the classes and their confusion, as rows of text, headings first."""
    metrics = [
        [_title(evaluation, name), *(_metric(name, value) for value in values)]
        for name, *values in evaluation.metrics.rows()
    ]
    tables = [[["", "tree", "baseline"], *metrics]]
    if evaluation.quantiles is not None:
        levels = [[level_name(level), percent(share)] for level, share in evaluation.quantiles.rows()]
        tables.append([["quantile", "labels at or below"], *levels])
    per_class, confusion = evaluation.per_class, evaluation.confusion
    if per_class is None or confusion is None:
        return tables
    classes = [
        [_name(label), *("-" if share is None else percent(share) for share in shares), f"{rows:,}"]
        for label, *shares, rows in per_class.head(PRINTED_CLASSES).rows()
    ]
    if per_class.height > PRINTED_CLASSES:
        classes.append([f"… {per_class.height - PRINTED_CLASSES:,} more in .per_class", "", "", "", ""])
    tables.append([["class", "precision", "recall", "F1", "rows"], *classes])
    if confusion.height > PRINTED_MATRIX:
        return [*tables, [["The confusion matrix is too large to show here; it is in .confusion."]]]
    amount = "{:,}".format if evaluation.weight is None else figure
    matrix = [[_name(label), *map(amount, amounts)] for label, *amounts in confusion.rows()]
    return [*tables, [["actual \\ predicted", *map(_name, confusion.columns[1:])], *matrix]]


def _title(evaluation: Evaluation, name: str) -> str:
    if name == "coverage" and evaluation.quantiles is not None:
        levels = evaluation.quantiles["level"]
        return f"coverage of the {level_name(levels[-1] - levels[0])} range"
    if name in ("roc_auc", "average_precision") and evaluation.positive is not None:
        return f"{TITLES[name]} ({_name(evaluation.positive)})"
    return TITLES[name]


def _metric(name: str, value: float | None) -> str:
    if value is None:
        return "-"
    return percent(value) if name in SHARES else figure(value) if name in AMOUNTS else f"{value:z.4f}"


def _name(label: str) -> str:
    return printable(shorten(label, 40)) or "''"
