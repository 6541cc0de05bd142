"""How well a tree does on labelled rows, beside giving every row the estimate of the training root.

All rows of a leaf share one estimate, so the sums of a tally give every loss and metric exactly. The same sums serve
for any pruning of the tree, down to the root alone, which is the baseline.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from pltree.errors import PltreeError
from pltree.export.expression import node_predictions
from pltree.formats import count, figure, level_name, percent, printable, shorten, table
from pltree.report import summary
from pltree.report.gains import gains_curve, qini
from pltree.report.rates import LEAST_ESTIMATE, rate_loss
from pltree.report.tally import Tally, Weight, tally
from pltree.source import Data
from pltree.source.labels import Truth
from pltree.tree.classes import as_names, class_names, followed_class
from pltree.tree.model import MAX_CLASSES, Model, Node
from pltree.tree.pruning import prune, pruning_path

TITLES = {  # where they are more than the name with spaces
    "brier": "Brier score",
    "roc_auc": "ROC AUC",
    "cost": "mean cost of mistakes",
    "actual_over_expected": "actual / expected",
    "rmse": "RMSE",
    "mae": "MAE",
    "mean_error": "mean error (actual - predicted)",
    "r2": "R²",
    "qini": "Qini area",
}
SHARES = ("accuracy", "deviance_explained", "coverage")
AMOUNTS = ("rmse", "mae", "mean_error", "deviance", "cost", "effect", "qini")
PRINTED_CLASSES = 30
PRINTED_MATRIX = 12
MOST_TREES = 40  # on a pruning curve

Cells = list[list[str]]
Metrics = dict[str, float | None]
WEIGHT, ESTIMATE, IS_RIGHT = pl.col("weight"), pl.col("estimate"), pl.col("label") == pl.col("guess")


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
    mean_error: float | None = None  # the labels less their predictions, on average
    r2: float | None = None
    deviance: float | None = None
    deviance_explained: float | None = None
    actual_over_expected: float | None = None
    coverage: float | None = None  # the share of labels from their leaf's lowest quantile to its highest
    quantiles: pl.DataFrame | None = None
    cost: float | None = None  # of the mistakes, for each row, if the tree decides by costs
    loss_name: str = ""  # such as "Gamma deviance"
    effect: float | None = None  # the mean of all `treated` rows less that of the `control` rows
    effect_low: float | None = None
    effect_high: float | None = None
    treated: float | None = None
    control: float | None = None
    qini: float | None = None  # the area between the uplift curve and the straight line of treating at random
    arms_table: Cells | None = None  # those figures as text

    @property
    def metrics(self) -> pl.DataFrame:
        """A row for each `metric`, with the `tree`'s figure and the `baseline`'s."""
        rows = [(name, getattr(self, name), baseline) for name, baseline in self.baseline.items()]
        return pl.DataFrame(rows, {"metric": pl.String, "tree": pl.Float64, "baseline": pl.Float64}, orient="row")

    def to_dict(self) -> dict[str, Any]:
        """Everything as plain values that are valid JSON."""
        names = "rows", "rows_without_target", "rows_without_exposure", "weight", "exposure", "positive"
        result = {name: getattr(self, name) for name in names}
        result |= {"metrics": {name: getattr(self, name) for name in self.baseline}, "baseline": dict(self.baseline)}
        if self.per_class is not None and self.confusion is not None:
            guesses = self.confusion.columns[1:]
            result["per_class"] = self.per_class.to_dicts()
            result["confusion"] = {row[0]: dict(zip(guesses, row[1:], strict=True)) for row in self.confusion.rows()}
            result["unseen_classes"] = list(self.unseen_classes)
        if self.effect is not None:
            result |= {name: getattr(self, name) for name in ("treated", "control", "effect_low", "effect_high")}
        if self.quantiles is not None:
            result["quantiles"] = self.quantiles.to_dicts()
        return result

    def __repr__(self) -> str:
        tables = [table(cells, "<" + ">" * (len(cells[0]) - 1)) for cells in as_tables(self)]
        return "\n\n".join([self.heading, *tables])


def evaluate(model: Model, data: Data, *, positive: Any, target: Truth, weight: Weight) -> Evaluation:
    followed_class(model, positive)  # a wrong class is refused before the rows are read
    return evaluation_of(tally(model, data, target=target, weight=weight), positive)


def evaluation_of(counted: Tally, positive: Any) -> Evaluation:
    model, scales, cells = counted.model, counted.weighting, counted.labelled
    tree, no_model = _answered(model, cells, model.leaves), _answered(model, cells, [model.root])
    details: dict[str, Any] = {"exposure": scales.exposure, "rows_without_exposure": counted.rows_without_exposure}
    if model.target.classes:
        at = followed_class(model, positive)
        details |= _by_class(model, tree, weighted=scales.weight is not None)
        details["positive"] = None if at is None else class_names(model)[at]
        metrics, baseline = _class_metrics(model, tree, at), _class_metrics(model, no_model, at)
        if model.target.decision:  # which gives up accuracy on purpose, and so would make the baseline's too easy
            undecided = replace(model, target=replace(model.target, decision=None))
            baseline["accuracy"] = _mean(_answered(undecided, cells, [model.root]), WEIGHT * IS_RIGHT)
    elif model.target.experiment:
        whole, area = _overall_effect(counted), qini(gains_curve(model, counted.observed()))
        metrics, baseline = {"effect": whole.rate, "qini": area}, {"effect": whole.rate, "qini": 0.0}
        details |= _defined({"effect_low": whole.low, "effect_high": whole.high})
        details |= {"treated": whole.treated, "control": whole.control, "arms_table": _arms_table(whole, area)}
    else:
        metrics, baseline = _regression_metrics(model, tree, ""), _regression_metrics(model, no_model, "baseline_")
    if levels := model.target.quantiles:
        shares = [_mean(cells, pl.col(f"at_or_below_{at}")) for at in range(len(levels))]
        details["quantiles"] = pl.DataFrame({"level": levels, "at_or_below": shares})

    rows = int(cells["rows"].sum())
    unlabelled = int(counted.cells["rows"].sum()) - rows
    causes = {"a missing target": unlabelled, "no exposure": counted.rows_without_exposure}
    heading = [f"Evaluated on {count(rows, 'row')}{scales.words}"]
    heading += [f"{left_out:,} left out for {cause}" for cause, left_out in causes.items() if left_out]
    if unseen := details.get("unseen_classes"):
        heading.append(f"{count(len(unseen), 'class', 'classes')} not seen in training")
    if decision := summary.decision_text(model):
        heading.append(f"predicting {decision}")
    details |= {"loss_name": summary.loss_name(model), **_defined(metrics)}
    return Evaluation(rows, unlabelled, scales.weight, _defined(baseline), "; ".join(heading), **details)


def _overall_effect(counted: Tally) -> summary.Reading:
    """The arms of all the rows together: the tally as it would be if every row were in the first leaf."""
    cells = counted.cells.with_columns(leaf=pl.lit(counted.model.leaves[0].id, pl.Int64))
    pooled = cells.group_by("group", "leaf", "label", "arm").agg(
        pl.exclude("lowest", "highest").sum(), pl.min("lowest"), pl.max("highest")
    )
    return summary.readings(counted.model, replace(counted, cells=pooled).observed().head(1))[0]


def _arms_table(whole: summary.Reading, area: float) -> Cells:
    figures = summary.columns(whole.model, [whole], details=True)
    shown = [[name, *figures[name]] for name in ("treated", "control", "effect", "95% interval")]
    return [["", "all rows"], *shown, [TITLES["qini"], summary.value_of(whole.model, area)]]


def _defined(metrics: Metrics) -> dict[str, Any]:
    """0 / 0 is NaN, squares of huge errors overflow, and JSON has neither."""
    return {name: value if value is not None and math.isfinite(value) else None for name, value in metrics.items()}


def _answered(model: Model, cells: pl.DataFrame, ends: Sequence[Node]) -> pl.DataFrame:
    """The cells with their `estimate`, if the tree stopped at these `ends`.

    For classes it is of the cell's own class. The `node` that answers adds its `guess`, and its estimates' `squares`.
    """
    answers = {model.leaves[at].id: end for end in ends for at in model.leaf_spans[end.id]}
    nodes = [answers[leaf] for leaf in cells["leaf"]]
    if not model.target.classes:
        # The tally's errors are from the leaf's own estimate, which is `shift` above this one.
        own = pl.Series([model.node[leaf].estimate[0] for leaf in cells["leaf"]])
        estimates = pl.Series([node.estimate[0] for node in nodes])
        return cells.with_columns(estimate=estimates, shift=own - estimates)
    position = {name: at for at, name in enumerate(class_names(model))}
    pairs = zip(nodes, cells["label"], strict=True)
    chances = [node.estimate[position[label]] if label in position else 0.0 for node, label in pairs]
    squares = [math.hypot(*end.estimate) ** 2 for end in ends]
    by_node = {"node": [end.id for end in ends], "guess": as_names(node_predictions(model, ends)), "squares": squares}
    cells = cells.with_columns(node=pl.Series([node.id for node in nodes]), estimate=pl.Series(chances))
    return cells.join(pl.DataFrame(by_node), "node", maintain_order="left")


def _mean(cells: pl.DataFrame, sums: pl.Expr) -> float:
    return float(cells.select(sums.sum() / WEIGHT.sum()).item())


def _squared_loss(model: Model, answered: pl.DataFrame) -> float:
    """The Brier score, summed over classes, or the mean squared error."""
    if model.target.classes:
        return max(_mean(answered, WEIGHT * (1 - 2 * ESTIMATE + pl.col("squares"))), 0.0)
    shift = pl.col("shift")
    return max(_mean(answered, pl.col("squared_error") + 2 * shift * pl.col("error") + WEIGHT * shift**2), 0.0)


def _deviance(model: Model, cells: pl.DataFrame, estimate: pl.Expr) -> float:
    """For one unit of exposure."""
    half = WEIGHT * rate_loss(model, pl.col("events") / WEIGHT, estimate) - pl.col("saturated")
    return max(2 * _mean(cells, half), 0.0)


def _regression_metrics(model: Model, cells: pl.DataFrame, prefix: str) -> Metrics:
    """`prefix` picks the tally's sums that belong to these answers."""
    is_constant = cells["lowest"].min() == cells["highest"].max()
    found: Metrics = {}
    if model.training.is_rate:
        events = pl.col("events").sum()
        found["deviance"] = deviance = _deviance(model, cells, ESTIMATE)
        flat = _deviance(model, cells, events / WEIGHT.sum())
        found["deviance_explained"] = None if is_constant or not flat else 1 - deviance / flat
        found["actual_over_expected"] = cells.select(events / WEIGHT.dot(ESTIMATE)).item()
    # The variance of the labels is that within leaves plus that between them.
    bias = pl.col("error") / WEIGHT
    mean = bias + pl.col("shift") + (ESTIMATE - model.root.estimate[0])
    within = (pl.col("squared_error") - WEIGHT * bias**2).clip(0)
    variance = _mean(cells, within + WEIGHT * (mean - WEIGHT.dot(mean) / WEIGHT.sum()) ** 2)
    squared = _squared_loss(model, cells)
    found["rmse"] = math.sqrt(squared)
    found["mae"] = _mean(cells, pl.col(f"{prefix}absolute_error"))
    found["mean_error"] = _mean(cells, pl.col("error") + WEIGHT * pl.col("shift"))
    found["r2"] = None if is_constant or not variance else 1 - squared / variance
    if len(model.target.quantiles) > 1:
        found["coverage"] = _mean(cells, pl.col(f"{prefix}covered"))
    return found


def _class_metrics(model: Model, cells: pl.DataFrame, positive: int | None) -> Metrics:
    """ROC AUC and average precision are of the `positive` class against the rest, or else means over all classes."""
    names, hits, rest = class_names(model), pl.col("hits"), pl.col("rest")
    nodes = [model.node[node] for node in cells["node"].unique()]

    def ranking(at: int) -> pl.DataFrame:
        chance = pl.col("node").replace_strict({node.id: float(node.estimate[at]) for node in nodes})
        is_hit = pl.col("label") == names[at]
        ranked = cells.group_by(chance=chance).agg(hits=(WEIGHT * is_hit).sum(), rest=(WEIGHT * ~is_hit).sum())
        return ranked.sort("chance", descending=True).select(
            roc_auc=rest.dot(hits.cum_sum() - hits / 2) / hits.sum() / rest.sum(),  # a tie counts half
            average_precision=hits.dot(hits.cum_sum() / (hits + rest).cum_sum()) / hits.sum(),
        )

    rankings = pl.concat(map(ranking, range(len(names)) if positive is None else [positive]))
    cost = {}
    if model.target.decision and (costs := model.target.decision.costs):
        of_label = pl.col("label").replace_strict(names, costs, default=max(costs))  # a new class costs the most
        cost["cost"] = _mean(cells, WEIGHT * ~IS_RIGHT * of_label)
    return {
        **cost,
        "accuracy": _mean(cells, WEIGHT * IS_RIGHT),
        "brier": _squared_loss(model, cells),
        "log_loss": _mean(cells, -WEIGHT * ESTIMATE.clip(LEAST_ESTIMATE).log()),
        **rankings.fill_nan(None).mean().row(0, named=True),
    }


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


def as_tables(evaluation: Evaluation) -> list[Cells]:
    """The metrics, and then the quantiles or the classes and their confusion, as rows of text, headings first."""
    if evaluation.arms_table:
        return [evaluation.arms_table]
    metrics = [
        [metric_title(evaluation, name), *(metric_text(name, value) for value in values)]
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


def metric_title(evaluation: Evaluation, name: str) -> str:
    if name == "coverage" and evaluation.quantiles is not None:
        levels = evaluation.quantiles["level"]
        return f"coverage of the {level_name(levels[-1] - levels[0])} range"
    title = evaluation.loss_name if name == "deviance" else TITLES.get(name, name.replace("_", " "))
    if name in ("roc_auc", "average_precision") and evaluation.positive is not None:
        return f"{title} ({_name(evaluation.positive)})"
    return title


def metric_text(name: str, value: float | None) -> str:
    if value is None:
        return "-"
    return percent(value) if name in SHARES else figure(value) if name in AMOUNTS else f"{value:z.4f}"


def _name(label: str) -> str:
    return printable(shorten(label, 40)) or "''"


def loss_on(test: Tally, leaves: Sequence[Node]) -> float:
    """A rate's deviance, or else the squared loss: of the tree when it ends at these nodes."""
    model, cells = test.model, _answered(test.model, test.labelled, leaves)
    return _deviance(model, cells, ESTIMATE) if model.training.is_rate else _squared_loss(model, cells)


def pruning_curve(model: Model, test: Tally | None) -> pl.DataFrame:
    """That loss at each number of `leaves`: in `training` and, if given, on `test`."""
    path, size = pruning_path(model), pl.col("leaves").log()
    if path.height > MOST_TREES:  # keep sizes that are about evenly spaced on a log scale
        path = path.filter((size / size.max() * MOST_TREES).ceil().is_first_distinct())
    points, pruned = [], model
    for alpha in path["ccp_alpha"]:
        pruned = prune(pruned, ccp_alpha=alpha)  # each tree on the path lies within the one before
        points.append({"leaves": len(pruned.leaves), "training": _training_loss(pruned)})
        if test is not None:
            points[-1]["test"] = loss_on(test, pruned.leaves)
    return pl.DataFrame(points).sort("leaves")


def _training_loss(model: Model) -> float:
    """The spread within each leaf, plus how far shrinking moved its estimate."""
    lines = [(leaf.weight, leaf.impurity, leaf.counted, leaf.estimate) for leaf in model.leaves]
    leaves = pl.DataFrame(lines, ["weight", "impurity", "counted", "estimate"], orient="row")
    impurity, counted = pl.col("impurity"), pl.col("counted")
    if model.training.is_rate:  # whose impurity is half the deviance
        rate, estimate = counted.list.first(), ESTIMATE.list.first()
        loss = 2 * (impurity + rate_loss(model, rate, estimate) - rate_loss(model, rate, rate))
    else:
        spread = 1 - (counted * counted).list.sum() if model.target.classes else impurity
        loss = spread + ((ESTIMATE - counted) * (ESTIMATE - counted)).list.sum()
    return _mean(leaves, WEIGHT * loss)
