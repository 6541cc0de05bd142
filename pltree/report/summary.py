"""What text and pictures say about a model as a whole, and about a node's outcome."""

import math

from pltree.report.formats import count, figure, formula, percent, printable, shorten
from pltree.report.tables import importances
from pltree.tree.model import Model, Node
from pltree.tree.value_text import value_text
from pltree.tree.values import Value

TOP_FEATURES = 5
IGNORED_NAMES = 8


def target_name(model: Model) -> str:
    """The column or alias, else the expression."""
    name, text = model.target.name, model.target.expression
    if text is not None and not text.endswith(f'.alias("{name}")'):
        name = formula(text)
    return printable(shorten(name, 80))


def title(model: Model) -> str:
    return f"{model.target.task.capitalize()} tree for {target_name(model)}"


def size(model: Model) -> str:
    return f"{count(len(model.leaves), 'leaf', 'leaves')}, depth {max(model.depths.values()):,}"


def facts(model: Model) -> list[tuple[str, str]]:
    """Headings with a line each: how the tree was trained, and on what."""
    training, target = model.training, model.target
    lines = [("Rows", _rows(model)), ("Method", f"{training.algorithm}, {training.criterion}")]
    if target.class_weights:
        pairs = zip(target.classes[:IGNORED_NAMES], target.class_weights, strict=False)
        weights = [f"{weight:.3g} for {class_text(model, label)}" for label, weight in pairs]
        lines.append(("Class weights", f"{_some(weights, len(target.classes))}; they move predictions, not rates"))
    if validation := training.validation:
        loss = f"{loss_name(model)} {figure(validation.loss)}"
        lines.append(("Size", f"validated on {printable(validation.method)} ({loss})"))
    for reason in dict.fromkeys(reason for _, reason in training.ignored):
        names = [printable(name) for name, why in training.ignored if why == reason]
        lines.append(("Ignored", f"{_some(names[:IGNORED_NAMES], len(names))} ({printable(reason)})"))
    top = importances(model).head(TOP_FEATURES).rows()
    if shares := [f"{printable(name)} {share:.0%}" for name, share in top if share >= 0.005]:
        lines.append(("Top features", ", ".join(shares)))
    return lines


def loss_name(model: Model) -> str:
    return "mean squared error" if model.target.task == "regression" else "Brier score"


def class_text(model: Model, label: Value) -> str:
    """A class stands alone and not in a sentence, so it needs no quotes."""
    return printable(label) if isinstance(label, str) and label.strip() else value_text(label, model.target.dtype)


def prediction_text(model: Model, node: Node) -> str:
    if model.target.task == "regression":
        # Rounded by the target's spread, so that means of 1000000001 and 1000000002 still differ.
        return figure(node.estimate[0], math.sqrt(max(model.root.impurity, 0)))
    return class_text(model, model.prediction(node))


def rate_heading(model: Model) -> str:
    """The heading for `rate_text`."""
    classes = model.target.classes
    return f"P({class_text(model, classes[1])})" if len(classes) == 2 else "probability" if classes else ""


def rate_text(model: Model, node: Node) -> str:
    """The probability of the second of two classes, else that of the predicted one. Nothing for regression."""
    classes = model.target.classes
    if not classes:
        return ""
    return percent(node.estimate[1 if len(classes) == 2 else classes.index(model.prediction(node))])


def _rows(model: Model) -> str:
    training = model.training
    used = f"{model.root.rows:,} used"
    if training.weight is not None:
        used += f", weighted by {printable(training.weight)}"
    causes = {"a missing target": training.rows_without_target, "zero weight": training.rows_without_weight}
    left_out = [f"{rows:,} left out for {cause}" for cause, rows in causes.items() if rows]
    return ", ".join([used, *(left_out or ["none left out"])])


def _some(shown: list[str], total: int) -> str:
    return ", ".join(shown) + (f" and {total - len(shown):,} more" if total > len(shown) else "")
