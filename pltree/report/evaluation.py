"""How well a tree does on labelled rows, beside giving every row the estimate of the training root."""

import math
from dataclasses import dataclass
from typing import Any

import polars as pl

from pltree.errors import PltreeError
from pltree.report.formats import count, figure, percent, printable, shorten, table
from pltree.report.metrics import Metrics, class_metrics, predicted, regression_metrics
from pltree.report.tally import tally
from pltree.report.truth import Truth
from pltree.source import Data
from pltree.tree.classes import class_names
from pltree.tree.model import MAX_CLASSES, Model

TITLES = {
    "accuracy": "accuracy",
    "brier": "Brier score",
    "log_loss": "log loss",
    "roc_auc": "ROC AUC",
    "average_precision": "average precision",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
}
PRINTED_CLASSES = 30
PRINTED_MATRIX = 12

Cells = list[list[str]]


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation:
    """The result of `Tree.evaluate`. A metric is None if it belongs to the other task or these rows leave it undefined.

    `per_class` has each class's `precision`, `recall`, `f1` and `rows`. `confusion` has a row for each actual class
    and a column for each predicted one, and holds rows, or their weight if there is one.
    """

    rows: int
    rows_without_target: int
    weight: str | None
    baseline: Metrics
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
            "metrics": {name: getattr(self, name) for name in self.baseline},
            "baseline": dict(self.baseline),
        }
        if self.per_class is not None and self.confusion is not None:
            guesses = self.confusion.columns[1:]
            result["per_class"] = self.per_class.to_dicts()
            result["confusion"] = {row[0]: dict(zip(guesses, row[1:], strict=True)) for row in self.confusion.rows()}
            result["unseen_classes"] = list(self.unseen_classes)
        return result

    def __repr__(self) -> str:
        tables = [table(cells, "<" + ">" * (len(cells[0]) - 1)) for cells in as_tables(self)]
        return "\n\n".join([heading(self), *tables])


def evaluate(model: Model, data: Data, *, target: Truth = None, weight: str | None = None) -> Evaluation:
    everything = tally(model, data, target=target, weight=weight)
    cells = everything.drop_nulls("label")
    rows = int(cells["rows"].sum())
    unlabelled = int(everything["rows"].sum()) - rows
    tree = {leaf.id: leaf for leaf in model.leaves}
    no_model = dict.fromkeys(tree, model.root)
    details: dict[str, Any] = {}
    if model.target.task == "regression":
        metrics = regression_metrics(model, cells, tree, "absolute_error")
        baseline = regression_metrics(model, cells, no_model, "baseline_error")
    else:
        details = _by_class(model, cells.with_columns(guess=predicted(model, tree)), weighted=weight is not None)
        metrics, baseline = class_metrics(model, cells, tree), class_metrics(model, cells, no_model)
    details.update(_finite(metrics))
    return Evaluation(rows, unlabelled, weight, _finite(baseline), **details)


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


def heading(evaluation: Evaluation) -> str:
    text = f"Evaluated on {count(evaluation.rows, 'row')}"
    if evaluation.weight is not None:
        text += f", weighted by {printable(evaluation.weight)}"
    if evaluation.rows_without_target:
        text += f"; {evaluation.rows_without_target:,} left out for a missing target"
    if evaluation.unseen_classes:
        text += f"; {count(len(evaluation.unseen_classes), 'class', 'classes')} not seen in training"
    return text


def as_tables(evaluation: Evaluation) -> list[Cells]:
    """The metrics, the classes and the confusion matrix as rows of text, headings first."""
    metrics = [
        [TITLES[name], *(_metric(name, value) for value in values)] for name, *values in evaluation.metrics.rows()
    ]
    tables = [[["", "tree", "baseline"], *metrics]]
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


def _metric(name: str, value: float | None) -> str:
    if value is None:
        return "-"
    return percent(value) if name == "accuracy" else figure(value) if name in ("rmse", "mae") else f"{value:z.4f}"


def _name(label: str) -> str:
    return printable(shorten(label, 40)) or "''"
