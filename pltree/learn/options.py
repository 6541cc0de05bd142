"""What `fit` was asked for, checked, with the algorithm's preset filled in."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple, get_args

from pltree.errors import PltreeError, require_choice
from pltree.tree.model import Algorithm, Criterion, Task, WeightType
from pltree.tree.pruning import check_limits

Pruning = Literal["none", "cv", "error_based"]
MaxBins = int | Literal["exact"]
ClassWeight = Literal["balanced"] | Mapping[Any, float] | None
Folding = Literal["random", "latest", "groups", "given"]

MAX_BINS = 65_535
ALL_SUBSETS_OF = 12  # values at most, with many classes
REGRESSION_LEAF_ROWS = 3
POWERS = {"poisson": 1.0, "tweedie": 1.5, "gamma": 2.0}  # of the criteria for rates
FOR_REGRESSION = ("squared_error", *POWERS)


class Preset(NamedTuple):
    criterion: Criterion  # for classification
    multiway: bool
    prune: Pruning
    guarded: bool = False
    c45: bool = False


PRESETS: dict[Algorithm, Preset] = {
    "auto": Preset("entropy", multiway=False, prune="cv", guarded=True),
    "cart": Preset("gini", multiway=False, prune="none"),
    "id3": Preset("entropy", multiway=True, prune="none"),
    "c45": Preset("gain_ratio", multiway=True, prune="error_based", c45=True),
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options with the preset filled in. From here on, nothing asks which algorithm it is."""

    criterion: Criterion
    multiway: bool
    discretize: bool
    bins: int | None  # None for exact thresholds
    guarded: bool  # against ids, rare values and luck; see docs/default.md
    c45_gain: bool  # Quinlan's corrections to the gain ratio
    c45_rows: bool  # and his least rows for a branch
    max_depth: int | None
    max_leaves: int | None
    min_split_rows: int
    min_leaf_rows: int
    min_gain: float
    pruning: Pruning
    ccp_alpha: float
    lookahead: bool | None

    @property
    def ranks_by_ratio(self) -> bool:
        return self.criterion == "gain_ratio" and not self.c45_gain

    @property
    def rare_rows(self) -> int:
        """A category with fewer is pooled with the other rare ones, and each is ranked as if it had so many more.

        One amount tells far more than one class or count does, and the penalty covers what luck it has.
        """
        return 0 if not self.guarded else 1 if self.criterion == "squared_error" else 5

    @property
    def all_subsets_of(self) -> int:
        """Values, at most. Among more than 8, the very best subset owes much to luck."""
        return 8 if self.guarded else ALL_SUBSETS_OF

    @property
    def sizes_itself(self) -> bool:
        """Only then may growth stop early, where pruning would undo it anyway."""
        return self.guarded and self.pruning == "cv"


@dataclass(frozen=True, kw_only=True)
class Options:
    """The options as given. `None` means the preset's choice."""

    algorithm: Algorithm = "auto"
    criterion: Criterion | None = None
    power: float | None = None
    weight_type: WeightType | None = None
    class_weight: ClassWeight = None
    positive: Any = None
    quantiles: Collection[float] | None = None
    held_out: Folding | None = None  # if the user said which rows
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
    lookahead: bool | None = None
    seed: int = 0
    clips: bool = True  # whether the default may take far targets for errors, or try again without their pull
    finds_copies: bool = True  # not if the target is computed from the features: then equal rows are no sign of any

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if getattr(value, "ndim", None) == 0:  # a NumPy scalar, as parameter grids give
                object.__setattr__(self, name, value.item())
        if isinstance(self.algorithm, str):  # as the textbooks spell them: "ID3", "C4.5"
            object.__setattr__(self, "algorithm", self.algorithm.lower().replace("c4.5", "c45"))
        require_choice("algorithm", self.algorithm, get_args(Algorithm))
        for name, choices in (
            ("criterion", get_args(Criterion)),
            ("prune", get_args(Pruning)),
            ("weight_type", get_args(WeightType)),
        ):
            if getattr(self, name) is not None:
                require_choice(name, getattr(self, name), choices)
        for name in ("multiway", "lookahead"):
            require_choice(name, getattr(self, name), (True, False, None))
        _require_whole("max_depth", self.max_depth, 0)
        _require_whole("seed", self.seed, -math.inf)
        _require_whole("discretize", self.discretize, 2, MAX_BINS)
        if self.max_bins != "exact":
            _require_whole("max_bins", self.max_bins, 2, MAX_BINS, ', or "exact"')
        for name in ("min_samples_split", "min_samples_leaf"):
            value = getattr(self, name)
            if not (isinstance(value, float) and 0 < value <= 1):
                _require_whole(name, value, 1, otherwise=", or a share of the rows above 0.0 and up to 1.0")
        if self.min_gain is not None and not (isinstance(self.min_gain, Real) and self.min_gain >= 0):
            raise PltreeError(f"min_gain must be a number of at least 0, not {self.min_gain!r}.")
        if self.power is not None and self.criterion != "tweedie":
            raise PltreeError('power is for criterion="tweedie". Pass that too, or leave power out.')
        if self.power is not None and not (isinstance(self.power, Real) and 1 < self.power < 2):
            raise PltreeError(
                f"power must lie between 1 and 2, not {self.power!r}. "
                'For 1 pass criterion="poisson", and for 2 pass criterion="gamma".'
            )
        if not all(isinstance(level, Real) and 0 < float(level) < 1 for level in self._given_levels):
            raise PltreeError(
                f"quantiles must be numbers between 0 and 1, such as [0.05, 0.95], not {self.quantiles!r}."
            )
        check_limits(self.ccp_alpha, self.max_leaves)
        if self.discretize and self.max_bins:
            raise PltreeError("discretize and max_bins both choose the thresholds. Give one of them.")
        if self.ccp_alpha is not None and self.prune in ("cv", "error_based"):
            raise PltreeError(f"ccp_alpha and prune={self.prune!r} both choose the tree's size. Give one of them.")
        if self.criterion == "twoing" and self.is_multiway:
            raise PltreeError('criterion="twoing" compares two branches. Pass multiway=False, or another criterion.')

    @property
    def is_multiway(self) -> bool:
        return PRESETS[self.algorithm].multiway if self.multiway is None else bool(self.multiway)

    @property
    def pruning(self) -> Pruning:
        return self.prune or ("none" if self.ccp_alpha is not None else PRESETS[self.algorithm].prune)

    @property
    def folding(self) -> Folding | None:
        """Which rows are held out, if any need be."""
        return (self.held_out or "random") if self.pruning == "cv" or self.levels else None

    @property
    def levels(self) -> tuple[float, ...]:
        return tuple(sorted(set(map(float, self._given_levels))))

    @property
    def _given_levels(self) -> list[Any]:
        is_list = isinstance(self.quantiles, Collection) and not isinstance(self.quantiles, str)
        return [] if self.quantiles is None else list(self.quantiles) if is_list else [self.quantiles]

    @property
    def deviance_power(self) -> float | None:
        return float(self.power) if self.power else POWERS.get(str(self.criterion))

    def task_for(self, task: Task | None) -> Task | None:
        return task or ("regression" if self.criterion in POWERS else None)

    def settings(self, task: Task, rows: int, are_totals: bool = False) -> Settings:
        """If the rows `are_totals` of many, one is enough for a leaf."""
        preset, criterion = PRESETS[self.algorithm], self._criterion(task)
        is_noisy = (
            preset.guarded and self.pruning == "cv" and task == "regression" and not (self.is_multiway or are_totals)
        )
        min_leaf_rows = _row_count(self.min_samples_leaf, rows, REGRESSION_LEAF_ROWS if is_noisy else 1)
        return Settings(
            criterion=criterion,
            multiway=self.is_multiway,
            discretize=bool(self.discretize),
            bins=self.discretize or (None if isinstance(self.max_bins, str) else self.max_bins),
            guarded=preset.guarded,
            c45_gain=preset.c45 and criterion == "gain_ratio",
            c45_rows=preset.c45 and self.min_samples_leaf is None,
            max_depth=self.max_depth,
            max_leaves=self.max_leaves,
            min_split_rows=max(_row_count(self.min_samples_split, rows, 2), 2 * min_leaf_rows),
            min_leaf_rows=min_leaf_rows,
            min_gain=float(self.min_gain or 0),
            pruning=self.pruning,
            ccp_alpha=self.ccp_alpha or 0.0,
            lookahead=self.lookahead,
        )

    def _criterion(self, task: Task) -> Criterion:
        if task == "classification":
            if self.criterion in FOR_REGRESSION:
                raise PltreeError(
                    f'criterion="{self.criterion}" is for regression, and this is classification. '
                    'Pass task="regression", or another criterion, such as "gini".'
                )
            return self.criterion or PRESETS[self.algorithm].criterion
        for name, allowed in (
            ("algorithm", ("auto", "cart")),
            ("criterion", (None, *FOR_REGRESSION)),
            ("prune", (None, "none", "cv")),
        ):
            if getattr(self, name) not in allowed:
                raise PltreeError(
                    f"{name}={getattr(self, name)!r} is for classification, and this is regression. "
                    f'Leave {name} out, or pass task="classification".'
                )
        return self.criterion or "squared_error"


def criterion_with(exposure: str | None, criterion: Criterion | None) -> Criterion | None:
    if exposure is not None and criterion not in (None, *POWERS):
        raise PltreeError(
            f'exposure is for criterion="poisson", "tweedie" or "gamma", not {criterion!r}. '
            "Leave criterion out, or use weight=."
        )
    return criterion if exposure is None else criterion or "poisson"


def _row_count(option: float | None, rows: int, default: int) -> int:
    """A `min_samples_*` option in rows."""
    if option is None:
        return default
    return math.ceil(option * rows) if isinstance(option, float) else int(option)


def _require_whole(name: str, value: object, least: float, most: float = math.inf, otherwise: str = "") -> None:
    if value is None or (isinstance(value, Integral) and not isinstance(value, bool) and least <= int(value) <= most):
        return
    bounds = f" from {least} to {most:,}" if most < math.inf else f" of at least {least}" if least > -math.inf else ""
    raise PltreeError(f"{name} must be a whole number{bounds}{otherwise}, not {value!r}.")
