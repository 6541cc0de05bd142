"""`Tree`, the public face of a fitted model. Each method hands over to the module that does the work."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, overload

import polars as pl

from pltree.atomic import FilePath
from pltree.errors import PltreeError, import_extra
from pltree.export import expression, python, scoring, sql
from pltree.export.expression import Form
from pltree.picture import diagram, page
from pltree.report import change, drift, evaluation, rules, summary
from pltree.report.gains import gains
from pltree.report.gate import Verdict, check
from pltree.report.tally import Weight
from pltree.source import Data
from pltree.source.labels import Truth, with_treatment
from pltree.tree import file, pruning
from pltree.tree.classes import decide, with_positive
from pltree.tree.model import Model
from pltree.tree.values import to_series

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False)
class Tree:
    """A fitted decision tree. Get one from `pltree.fit` or `pltree.load`.

    Examples
    --------
    >>> import pltree
    >>> customers = pl.DataFrame({"tenure": [2, 5, 25, 40], "left": [True, True, False, False]})
    >>> tree = pltree.fit(customers, "left", algorithm="cart")

    Score rows, in an eager or a lazy query:

    >>> today = pl.DataFrame({"tenure": [3, 30]})
    >>> today.select(tree.expr(), tree.proba_expr(True), tree.rule_expr()).rows()
    [(True, 1.0, 'tenure <= 15'), (False, 0.0, 'tenure > 15')]
    >>> tree.predict(today).columns
    ['tenure', 'prediction']

    Read the tree, and measure it:

    >>> tree.rules().select("rule", "rows", "rate").rows()
    [('tenure <= 15', 2, 1.0), ('tenure > 15', 2, 0.0)]
    >>> tree.explain({"tenure": 3}).select("condition", "estimate").rows()
    [('all rows', 0.5), ('tenure <= 15', 1.0)]
    >>> result = tree.evaluate(customers)
    >>> result.accuracy, result.baseline["accuracy"]
    (1.0, 0.5)
    """

    model: Model

    @property
    def n_leaves(self) -> int:
        return len(self.model.leaves)

    @property
    def depth(self) -> int:
        return max(self.model.depths.values())

    @property
    def classes(self) -> list[Any]:
        """In Enum order, else sorted. Empty for regression."""
        return to_series(self.model.target.classes, self.model.target.dtype).to_list()

    @property
    def features(self) -> list[str]:
        return [feature.name for feature in self.model.features]

    @property
    def used_features(self) -> list[str]:
        """The features that some split tests, and so the only columns that scoring needs."""
        return [feature.name for feature in self.model.used_features]

    def prune(self, *, ccp_alpha: float | None = None, max_leaves: int | None = None) -> "Tree":
        """A smaller tree with the same node ids. Dictated and edited splits stay, with those above them."""
        return Tree(pruning.prune(self.model, ccp_alpha=ccp_alpha, max_leaves=max_leaves))

    def collapse(self, node: int) -> "Tree":
        """The tree with that node as a leaf. It needs no data."""
        from pltree.learn.steer import collapse

        return Tree(collapse(self.model, node))

    def split(self, node: int, feature: str, data: Data, at: Any = None, *, target: Truth = None) -> "Tree":
        """That node split on `feature`: `at` a threshold, with a list of values going left, or at its best.

        Every node is counted anew on `data`.
        """
        from pltree.learn.steer import split

        self._refuse_effects("split", "Rows that choose a split cannot also measure its effect. Fit again with cuts=.")
        return Tree(split(self.model, node, feature, data, at, target))

    def refit(self, data: Data, *, target: Truth = None) -> "Tree":
        """The same rules, with counts and estimates from these rows."""
        from pltree.learn.steer import refit

        self._refuse_effects("refit", "To measure its leaves on a new experiment, use leaf_report or gains.")
        return Tree(refit(self.model, data, target))

    def decide(
        self, *, threshold: float | None = None, costs: Mapping[Any, float] | None = None, positive: Any = None
    ) -> "Tree":
        """The tree with a rule for choosing the class, which is saved, and which every output follows.

        With `threshold`, it predicts `positive` wherever that class is at least so likely. `costs` has the cost of
        getting each true class wrong, and the class with the lowest expected cost is predicted.

        Examples
        --------
        >>> import pltree
        >>> loans = pl.DataFrame({"arrears": [True] * 3 + [False] * 3, "bad": [True] + [False] * 5})
        >>> tree = pltree.fit(loans, "bad", algorithm="cart")
        >>> tree.decide(threshold=0.25).predict({"arrears": [True, False]})["prediction"].to_list()
        [True, False]
        """
        return Tree(decide(self.model, threshold=threshold, costs=costs, positive=positive))

    def pruning_path(self) -> pl.DataFrame:
        """Each `ccp_alpha` at which the tree shrinks, with the `leaves` and total `impurity` that remain."""
        return pruning.pruning_path(self.model)

    def save(self, path: FilePath) -> None:
        """Write the model as versioned JSON, whole or not at all."""
        file.save(self.model, path)

    def expr(self, *, positive: Any = None, threshold: float | None = None, form: Form = "auto") -> pl.Expr:
        """The `prediction`. A `threshold` for `positive` takes the place of the tree's own decision."""
        return expression.prediction_expr(self.model, positive=positive, threshold=threshold, form=form)

    def proba_expr(self, label: Any = None, *, form: Form = "auto") -> pl.Expr:
        """The `probability`: a struct with a field for each class, or one class alone."""
        return expression.probability_expr(self.model, label, form=form)

    def quantile_expr(self, q: float, *, form: Form = "auto") -> pl.Expr:
        """The leaf's quantile at level `q`, one of those given to `fit` as `quantiles`. Named as `quantile_0.95`."""
        return expression.quantile_expr(self.model, q, form=form)

    def leaf_expr(self, *, form: Form = "auto") -> pl.Expr:
        """The `leaf`, as its node id."""
        return expression.leaf_expr(self.model, form=form)

    def rule_expr(self, *, form: Form = "auto") -> pl.Expr:
        """The `rule`: the path to the row's leaf, in words."""
        return rules.rule_expr(self.model, form)

    def reasons_expr(self, top: int = rules.TOP_REASONS, *, positive: Any = None, form: Form = "auto") -> pl.Expr:
        """The `reasons`: a list of the conditions on the row's path that raised its estimate most, largest first."""
        return rules.reasons_expr(self.model, top, positive, form)

    def node_filter(self, node: int) -> pl.Expr:
        """True for the rows that reach a node, so `frame.filter(...)` shows that node's working."""
        return expression.node_filter(self.model, node)

    @overload
    def predict(self, frame: pl.LazyFrame, *, name: str = ...) -> pl.LazyFrame: ...
    @overload
    def predict(self, frame: Data, *, name: str = ...) -> pl.DataFrame: ...
    def predict(self, frame: Data, *, name: str = "prediction") -> Data:
        """The rows with the prediction added, after a check of their schema. Only a LazyFrame stays lazy."""
        return scoring.with_score(self.model, frame, self.expr(form="fastest"), name)

    @overload
    def predict_proba(self, frame: pl.LazyFrame, *, name: str = ...) -> pl.LazyFrame: ...
    @overload
    def predict_proba(self, frame: Data, *, name: str = ...) -> pl.DataFrame: ...
    def predict_proba(self, frame: Data, *, name: str = "probability") -> Data:
        """As `predict`, with the struct of class probabilities."""
        return scoring.with_score(self.model, frame, self.proba_expr(form="fastest"), name)

    def nodes(self) -> pl.DataFrame:
        """A row for each node, root first."""
        return rules.nodes(self.model)

    def importances(self) -> pl.DataFrame:
        """Each feature's share of the drop in impurity, largest first."""
        return rules.importances(self.model)

    def rules(self, *, positive: Any = None) -> pl.DataFrame:
        """A row for each leaf: its whole rule, its estimate, and what training observed there, with an interval."""
        return rules.rules(self.model, positive=positive)

    def explain(self, row: Data | Mapping[str, Any], *, positive: Any = None) -> pl.DataFrame:
        """Each step of one row's path, and how it moved the estimate."""
        return rules.explain(self.model, row, positive=positive)

    def evaluate(
        self, frame: Data, *, positive: Any = None, target: Truth = None, treatment: Truth = None, weight: Weight = None
    ) -> evaluation.Evaluation:
        """Metrics beside a no-model baseline, computed in the engine.

        Every report weighs rows by the weight column of training if the frame has it. `weight=False` turns that off.
        """
        model = with_treatment(self.model, treatment)
        return evaluation.evaluate(model, frame, positive=positive, target=target, weight=weight)

    def gains(
        self,
        frame: Data,
        *,
        value: str | pl.Expr | None = None,
        positive: Any = None,
        target: Truth = None,
        treatment: Truth = None,
        weight: Weight = None,
    ) -> pl.DataFrame:
        """Leaves from most to least likely, with cumulative share, precision, recall and lift.

        `value`, a column or an expression such as each row's profit, is added up by leaf, to choose a cut-off by.
        An effect tree gives the `cumulative_effect` of treating down to each leaf, and the `extra_outcomes`.
        """
        model = with_treatment(self.model, treatment)
        return gains(model, frame, value=value, positive=positive, target=target, weight=weight)

    def leaf_report(
        self,
        frame: Data,
        *,
        by: str | pl.Expr | None = None,
        positive: Any = None,
        target: Truth = None,
        treatment: Truth = None,
        weight: Weight = None,
    ) -> pl.DataFrame:
        """Each leaf's share of new rows and, given labels, its rate, against training."""
        model = with_treatment(self.model, treatment)
        return drift.leaf_report(model, frame, by=by, positive=positive, target=target, weight=weight)

    def feature_report(self, frame: Data, *, by: str | pl.Expr | None = None) -> pl.DataFrame:
        """Each used feature's shares of missing, never-seen and out-of-range values. Needs no labels."""
        return drift.feature_report(self.model, frame, by=by)

    def check(
        self,
        frame: Data,
        *,
        ignore: str | Iterable[str] = (),
        seasonal: str | Iterable[str] = (),
        tolerance: float = 1.0,
    ) -> Verdict:
        """Whether a batch is like the rows of training, and so fit to score. It needs no labels, and streams.

        Features in `ignore` may have any values, and those in `seasonal` any within the range of training.
        `tolerance` scales how far the batch may differ.

        Examples
        --------
        >>> import pltree
        >>> rows = pl.select(hour=pl.int_range(240) % 24).with_columns(late=pl.col("hour") >= 18)
        >>> tree = pltree.fit(rows, "late", algorithm="cart")
        >>> tree.check(rows).ok, tree.check(rows.select(pl.col("hour") * 100)).ok
        (True, False)
        """
        return check(self.model, frame, ignore=ignore, seasonal=seasonal, tolerance=tolerance)

    def compare(self, other: "Tree", frame: Data, *, positive: Any = None, weight: Weight = None) -> change.Comparison:
        """What changes for these rows if `other`, such as a retrained tree, takes this one's place."""
        if not isinstance(other, Tree):
            raise PltreeError(f"compare takes the other Tree first and then the rows, not a {type(other).__name__}.")
        return change.compare(self.model, other.model, frame, positive=positive, weight=weight)

    def explain_change(
        self, before: Data, after: Data, *, positive: Any = None, target: Truth = None, weight: Weight = None
    ) -> change.Change:
        """Why the rate or mean moved: by the `mix` of rows among the leaves, or by the leaves' own `rate`.

        Examples
        --------
        >>> import pltree
        >>> may = pl.DataFrame({"room": ["small", "large"], "price": [100.0, 200.0]})
        >>> june = pl.DataFrame({"room": ["small", "large", "large", "large"], "price": [108.0, 208.0, 208.0, 208.0]})
        >>> change = pltree.fit(may, "price", algorithm="cart").explain_change(may, june)
        >>> change.total, change.mix, change.rate
        (33.0, 25.0, 8.0)
        """
        self._refuse_effects("explain_change", "Use leaf_report with by=, or fit a tree without treatment=.")
        return change.explain_change(self.model, before, after, positive=positive, target=target, weight=weight)

    def to_dict(self) -> Any:
        """`{feature: {branch: subtree or label}}`, as textbooks write it."""
        return rules.to_dict(self.model)

    def to_python(self, *, positive: Any = None, threshold: float | None = None) -> str:
        """A module that imports only Polars and defines `prediction()`, `probability()` and `leaf()`."""
        return python.to_python(self.model, positive=positive, threshold=threshold)

    def to_sql(
        self,
        dialect: str = "duckdb",
        *,
        output: Literal["prediction", "probability", "quantile", "leaf", "rule", "reasons"] = "prediction",
        positive: Any = None,
        threshold: float | None = None,
        quantile: float | None = None,
        top: int | None = None,
        max_bytes: int | None = None,
    ) -> str:
        """One CASE expression. `max_bytes` is the longest statement that the server takes. Needs `pltree[sql]`."""
        options = {"positive": positive, "threshold": threshold, "quantile": quantile, "top": top}
        return sql.to_sql(self.model, dialect, output, options, max_bytes)

    def to_text(self, *, max_depth: int | None = None, details: bool = False) -> str:
        """The summary and the whole tree, or its first levels. `details` gives a textbook tree its intervals."""
        return summary.to_text(summary.outline(self.model, max_depth), details)

    def to_dot(
        self, *, max_depth: int | None = None, positive: Any = None, title: str | None = None, details: bool = False
    ) -> str:
        """Graphviz source."""
        return diagram.to_dot(with_positive(self.model, positive), max_depth=max_depth, title=title, details=details)

    def to_html(
        self,
        path: FilePath | None = None,
        *,
        test: Data = None,
        target: Truth = None,
        treatment: Truth = None,
        weight: Weight = None,
        positive: Any = None,
        title: str | None = None,
        details: bool = False,
    ) -> str:
        """One self-contained page to print and sign: the diagram, the rules and a gains chart.

        With `test`, it has each leaf's rate on those rows too, and the metrics. Also written to `path`, if given.
        """
        model = with_treatment(self.model, treatment)
        return page.to_html(
            model, path, test=test, target=target, weight=weight, positive=positive, title=title, details=details
        )

    def plot(
        self,
        path: FilePath | None = None,
        *,
        max_depth: int | None = None,
        positive: Any = None,
        title: str | None = None,
        details: bool = False,
        direction: Literal["auto", "down", "right"] = "auto",
    ) -> "Figure":
        """Draw the tree, and save it if `path` (.png, .svg or .pdf) is given. Needs `pltree[plot]`.

        `details` adds each node's counts, interval, impurity and gain. A tree too wide for a page goes right.
        """
        import_extra("matplotlib", "plot")
        from pltree.picture.figures import plot_tree

        model = with_positive(self.model, positive)
        return plot_tree(model, path, max_depth=max_depth, title=title, details=details, direction=direction)

    def plot_importances(self, path: FilePath | None = None, *, title: str | None = None) -> "Figure":
        """Draw `importances()` as bars."""
        import_extra("matplotlib", "plot")
        from pltree.picture.figures import plot_importances

        return plot_importances(self.model, path, title=title)

    def plot_pruning(
        self,
        path: FilePath | None = None,
        *,
        test: Data = None,
        target: Truth = None,
        weight: Weight = None,
        title: str | None = None,
    ) -> "Figure":
        """Draw the loss against the number of leaves along the pruning path, on `test` too if given."""
        self._refuse_effects("plot_pruning", "No row shows its own effect, so there is no loss. Compare sizes by qini.")
        import_extra("matplotlib", "plot")
        from pltree.picture.figures import plot_pruning

        return plot_pruning(self.model, path, test=test, target=target, weight=weight, title=title)

    def __repr__(self) -> str:
        return summary.overview(self.model)

    def _repr_html_(self) -> str:
        return page.notebook_html(self.model)

    def __reduce__(self) -> tuple[Any, ...]:
        # Through the model file, so that a pickle opens in later versions as a saved model does.
        return _unpickle, (file.encode(self.model),)

    def _refuse_effects(self, method: str, advice: str) -> None:
        if self.model.target.experiment:
            raise PltreeError(f"{method} is not for a tree of a treatment's effects. {advice}")


def load(path: FilePath) -> Tree:
    """Open a model that `Tree.save` wrote. Loading runs no code."""
    return Tree(file.load(path))


def _unpickle(content: bytes) -> Tree:
    return Tree(file.decode(content, "the pickled tree"))
