"""scikit-learn estimators over `pltree.fit`. Needs `pltree[sklearn]`."""

import copy
import sys
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, Self

import polars as pl

import pltree
from pltree.columns import column, unused
from pltree.errors import PltreeError, import_extra, listing
from pltree.export.scoring import require_exact_spelling, scorable, unseen_values
from pltree.learn.options import MaxBins, Pruning
from pltree.learn.roles import Columns
from pltree.source import reading, scan
from pltree.source.columnar import unreadable_columns
from pltree.tree.model import Algorithm, Criterion, Task, WeightType

import_extra("sklearn", "sklearn")

import numpy as np  # noqa: E402
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin  # noqa: E402
from sklearn.metrics import r2_score  # noqa: E402
from sklearn.utils import check_array, check_consistent_length  # noqa: E402
from sklearn.utils.multiclass import check_classification_targets  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

__all__ = ["TreeClassifier", "TreeRegressor"]

Array = Any  # from NumPy, Polars or pandas

RECODING = "Wrappers such as cross_val_predict recode labels to 0, 1 and so on, in sorted order. Name the classes so."


class InputError(PltreeError, ValueError):
    """scikit-learn expects bad input to raise a ValueError."""


@dataclass(eq=False, repr=False)
class _Shown:
    """A parameter that can only be printed."""

    value: object

    def __repr__(self) -> str:
        return str(self.value) if isinstance(self.value, pl.Expr) else repr(self.value)


@dataclass(kw_only=True, eq=False, repr=False)
class _TreeEstimator(BaseEstimator):  # type: ignore[misc]
    features: Columns = None
    exclude: Columns = None
    nominal: Columns = None
    weight_type: WeightType | None = None
    monotone: Mapping[str, int] | None = None
    round_to: Mapping[str, Any] | None = None
    cuts: Mapping[str, Collection[Any]] | None = None
    start: str | tuple[str, Any] | pltree.Tree | None = None
    algorithm: Algorithm = "auto"
    criterion: Criterion | None = None
    multiway: bool | None = None
    discretize: int | None = None
    max_depth: int | None = None
    max_leaves: int | None = None
    min_samples_split: float | None = None
    min_samples_leaf: float | None = None
    min_gain: float | None = None
    max_bins: MaxBins | None = None
    prune: Pruning | None = None
    ccp_alpha: float | None = None
    order_by: str | None = None
    group_by: str | None = None
    lookahead: bool | None = None
    memory_limit: int | str | None = None
    temp_dir: str | None = None
    seed: int = 0
    progress: bool | None = False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _get_params_html(self, *args: Any, **kwargs: Any) -> Any:
        """For notebooks. scikit-learn compares each parameter with its default, and `==` on a selector is no bool."""
        shown = copy.copy(self)
        for name in ("features", "exclude", "nominal"):
            columns = getattr(self, name)
            if any(isinstance(item, pl.Expr) for item in (columns if isinstance(columns, list | tuple) else [columns])):
                setattr(shown, name, _Shown(columns))
        return BaseEstimator._get_params_html(shown, *args, **kwargs)

    @property
    def feature_importances_(self) -> Array:
        check_is_fitted(self)
        shares = dict(self.tree_.importances().select("feature", "importance").rows())
        return np.array([shares.get(name, 0.0) for name in self._columns])

    def apply(self, X: Array) -> Array:
        """Each row's leaf id."""
        return self._scores(X, lambda tree: tree.leaf_expr(form="fastest"))[:, 0]

    def _fit(self, X: Array, y: Array, sample_weight: Array, task: Task, name: object, **changed: Any) -> None:
        with _as_value_errors():
            frame = self._frame(X, reset=True)
            self._columns, self._dtypes = frame.columns, frame.dtypes
            check_consistent_length(frame, y)
            target = unused(name if isinstance(name, str) and name else "target", frame.columns)
            frame = frame.with_columns(_series(y).alias(target))
            options = self.get_params(deep=False) | changed
            if sample_weight is None and options.get("exposure") is None:
                options["weight_type"] = None  # one estimator may be fitted with weights and without
            if sample_weight is not None:
                weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
                if weights.shape != y.shape or not weights.any():
                    raise PltreeError("sample_weight must hold one weight for each row, and not all may be zero.")
                options["weight"] = unused("weight", frame.columns)
                frame = frame.with_columns(pl.Series(options["weight"], weights))
            self.tree_: pltree.Tree = pltree.fit(frame, target, task=task, **options)

    def _scores(self, X: Array, score: Callable[[pltree.Tree], pl.Expr | list[pl.Expr]]) -> Array:
        """A column for each expression that `score` makes of the tree."""
        check_is_fitted(self, "tree_")
        with _as_value_errors():
            frame = self._frame(X, reset=False)
            frame.columns = self._columns
            frame = scorable(self.tree_.model, frame)[0].collect()
            require_exact_spelling(unseen_values(self.tree_.model, frame))
        return frame.lazy().select(score(self.tree_)).collect(engine="streaming").to_numpy(writable=True)

    def _frame(self, X: Array, reset: bool) -> pl.DataFrame:
        # A frame's dtypes say what each feature is, and would be lost in an array.
        if isinstance(X, pl.DataFrame | pl.LazyFrame) or hasattr(X, "columns"):
            with reading(X):
                rows = scan(X)
                schema = rows.collect_schema()
                blanks = [pl.lit(None, schema[name]).alias(name) for name in unreadable_columns(schema)]
                frame = (rows.with_columns(blanks) if blanks else rows).collect()
            if isinstance(X, pl.DataFrame | pl.LazyFrame):
                self._match_names(frame.columns, reset)
            else:
                validate_data(self, X, reset=reset, skip_check_array=True)
            return frame
        # In a plain array of a list's mixed values, the numbers would turn into text.
        X = np.array(X, dtype=object) if isinstance(X, list) else X
        array = validate_data(self, X, reset=reset, dtype=None, ensure_all_finite=False)
        columns = [_series(values) for values in array.T]
        if hasattr(self, "feature_names_in_"):  # it was fitted to a frame
            columns = list(map(_restored, columns, self._dtypes))
        return pl.DataFrame({f"x{at}": values for at, values in enumerate(columns)})

    def _match_names(self, names: list[str], reset: bool) -> None:
        """Before 1.9, scikit-learn does not see the names of a Polars 2 frame, and would match columns by position."""
        if reset:
            self.n_features_in_, self.feature_names_in_ = len(names), np.array(names, dtype=object)
        elif names != (known := list(getattr(self, "feature_names_in_", names))):
            raise PltreeError(
                f"The feature names should match those that were passed during fit. X has {listing(names)}, but fit "
                f"had {listing(known)}. Give X.select(estimator.feature_names_in_)."
            )
        elif len(names) != self.n_features_in_:
            raise PltreeError(f"X has {len(names)} features, but fit had {self.n_features_in_}. Give the same ones.")


@dataclass(kw_only=True, eq=False, repr=False)
class TreeClassifier(ClassifierMixin, _TreeEstimator):  # type: ignore[misc]
    """A classification tree, with the options of `pltree.fit`. The fitted `pltree.Tree` is `tree_`."""

    class_weight: Literal["balanced"] | Mapping[Any, float] | None = None
    positive: Any = None

    def fit(self, X: Array, y: Array, sample_weight: Array = None) -> Self:
        labels = validate_data(self, y=y)
        check_classification_targets(labels)
        self.classes_ = np.unique(labels)
        options = {"class_weight": self._class_weight(), "positive": self._positive()}
        self._fit(X, labels, sample_weight, "classification", getattr(y, "name", None), **options)
        return self

    @property
    def _may_be_recoded(self) -> bool:
        """Such wrappers as cross_val_predict and BaggingClassifier turn the labels into 0, 1 and so on."""
        return self.classes_.dtype.kind in "iuf" and self.classes_.tolist() == list(range(len(self.classes_)))

    def _class_weight(self) -> Any:
        """Without the classes that `y` lacks, as a fold may. A class that is misspelled or recoded is refused."""
        if not isinstance(self.class_weight, Mapping):
            return self.class_weight
        classes = self.classes_.tolist()
        names = {str(label).strip().lower() for label in classes}
        kept = {k: weight for k, weight in self.class_weight.items() if k in classes or str(k).strip().lower() in names}
        absent = [label for label in self.class_weight if label not in kept]
        if absent and (not kept or (self._may_be_recoded and len(kept) < len(classes))):
            raise InputError(
                f"class_weight names {listing(absent)}, but the classes are {listing(classes)}. {RECODING}"
            )
        return kept

    def _positive(self) -> Any:
        """Only `monotone` depends on it. Elsewhere it says how the tree is shown, and so need not stop a fit."""
        if self.positive is None or not self._may_be_recoded:
            return self.positive
        classes = self.classes_.tolist()
        is_class = self.positive in classes or self.positive in map(str, classes)
        if not self.monotone:
            return self.positive if is_class else None
        advice = f"{RECODING} Or leave positive out, and give monotone the directions for the second class."
        if not is_class:
            raise InputError(f"monotone is about positive={self.positive!r}, which is not in {classes}. {advice}")
        warnings.warn(f"If the labels were recoded to {classes}, monotone may be reversed. {advice}", stacklevel=3)
        return self.positive

    def predict(self, X: Array) -> Array:
        return self._scores(X, lambda tree: tree.expr(form="fastest"))[:, 0].astype(self.classes_.dtype)

    def predict_proba(self, X: Array) -> Array:
        """A column for each of `classes_`. Class weights move `predict`, but leave these rates true."""
        learned = self._scores(X, lambda tree: tree.proba_expr(form="fastest").struct.unnest())
        chances = np.zeros((len(learned), len(self.classes_)))  # a class whose rows all weigh nothing is not learned
        chances[:, np.searchsorted(self.classes_, self.tree_.classes)] = learned
        return chances


@dataclass(kw_only=True, eq=False, repr=False)
class TreeRegressor(RegressorMixin, _TreeEstimator):  # type: ignore[misc]
    """A regression tree, with the options of `pltree.fit`. The fitted `pltree.Tree` is `tree_`."""

    exposure: str | None = None
    power: float | None = None
    quantiles: Collection[float] | None = None

    def fit(self, X: Array, y: Array, sample_weight: Array = None) -> Self:
        values = validate_data(self, y=y, y_numeric=True)
        self._fit(X, values, sample_weight, "regression", getattr(y, "name", None))
        return self

    def predict(self, X: Array) -> Array:
        return self._scores(X, lambda tree: tree.expr(form="fastest"))[:, 0]

    def predict_quantiles(self, X: Array) -> Array:
        """A column for each of `quantiles`, in rising order."""
        check_is_fitted(self, "tree_")
        if not (levels := self.tree_.model.target.quantiles):
            raise InputError("This tree keeps no quantiles. Fit it with some, as in quantiles=[0.05, 0.95].")
        return self._scores(X, lambda tree: [tree.quantile_expr(q, form="fastest") for q in levels])

    def score(self, X: Array, y: Array, sample_weight: Array = None) -> float:
        """R². With `exposure`, `predict` gives a rate and `y` holds counts, so the expected counts are compared."""
        if self.exposure is None:
            return float(super().score(X, y, sample_weight))
        exposure = column(self.exposure).cast(pl.Float64)
        expected = self._scores(X, lambda tree: tree.expr(form="fastest") * exposure)[:, 0]
        return float(r2_score(y, expected, sample_weight=sample_weight))


def _series(values: Array) -> pl.Series:
    """An array of objects, as a ColumnTransformer makes, holds text or numbers, with None or NaN for missing."""
    if values.dtype != object:
        return pl.Series(values)
    pandas = sys.modules.get("pandas")  # its own marks, NA and NaT, can be there only if it was imported
    values = values if pandas is None else np.where(pandas.isna(values), None, values)
    items = [value.item() if isinstance(value, np.generic) else value for value in values]
    return pl.Series([None if isinstance(item, float) and np.isnan(item) else item for item in items], strict=False)


def _restored(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    """permutation_importance makes an array of a Polars frame. Among numbers, Booleans and dates turn into numbers."""
    if not values.dtype.is_numeric():
        return values
    values = values.fill_nan(None) if values.dtype.is_float() else values
    is_boolean = dtype == pl.Boolean and set(values.unique()) <= {0, 1, None}
    return values.cast(dtype) if is_boolean or dtype.is_temporal() else values


@contextmanager
def _as_value_errors() -> Iterator[None]:
    try:
        yield
    except PltreeError as error:
        raise InputError(str(error)) from error
