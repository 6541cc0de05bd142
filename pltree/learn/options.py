"""What `fit` was asked for, checked, with the algorithm's preset filled in."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Literal, NamedTuple, get_args

from pltree.errors import PltreeError, require_choice
from pltree.tree.model import Algorithm, Criterion, Task
from pltree.tree.pruning import check_limits

Pruning = Literal["none", "cv", "error_based"]
Bins = int | Literal["exact"]

MAX_BINS = 65_535


class Preset(NamedTuple):
    criterion: Criterion  # for classification; regression has only squared error
    multiway: bool
    prune: Pruning


PRESETS: dict[Algorithm, Preset] = {
    "auto": Preset("entropy", multiway=False, prune="cv"),
    "cart": Preset("gini", multiway=False, prune="none"),
    "id3": Preset("entropy", multiway=True, prune="none"),
    "c45": Preset("gain_ratio", multiway=True, prune="error_based"),
}


@dataclass(frozen=True, kw_only=True)
class Options:
    """The options as given. `None` means the preset's choice."""

    algorithm: Algorithm = "auto"
    criterion: Criterion | None = None
    multiway: bool | None = None
    discretize: int | None = None
    max_depth: int | None = None
    max_leaves: int | None = None
    min_samples_split: float | None = None
    min_samples_leaf: float | None = None
    min_gain: float | None = None
    max_bins: Bins | None = None
    prune: Pruning | None = None
    ccp_alpha: float | None = None
    lookahead: bool | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if getattr(value, "ndim", None) == 0:  # a NumPy scalar, as parameter grids give
                object.__setattr__(self, name, value.item())
        require_choice("algorithm", self.algorithm, get_args(Algorithm))
        for name, choices in (("criterion", get_args(Criterion)), ("prune", get_args(Pruning))):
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
    def is_validated_auto(self) -> bool:
        """Only then may growth stop early, where pruning would undo it anyway."""
        return self.algorithm == "auto" and self.pruning == "cv"

    def criterion_for(self, task: Task) -> Criterion:
        if task == "classification":
            if self.criterion == "squared_error":
                raise PltreeError(
                    'criterion="squared_error" is for regression, and this is classification. '
                    'Pass task="regression", or another criterion, such as "gini".'
                )
            return self.criterion or PRESETS[self.algorithm].criterion
        for name, allowed in (
            ("algorithm", ("auto", "cart")),
            ("criterion", (None, "squared_error")),
            ("prune", (None, "none", "cv")),
        ):
            if getattr(self, name) not in allowed:
                raise PltreeError(
                    f"{name}={getattr(self, name)!r} is for classification, and this is regression. "
                    f'Leave {name} out, or pass task="classification".'
                )
        return "squared_error"


def row_count(option: float | None, rows: int, default: int) -> int:
    """A `min_samples_*` option in rows."""
    if option is None:
        return default
    return math.ceil(option * rows) if isinstance(option, float) else int(option)


def _require_whole(name: str, value: object, least: float, most: float = math.inf, otherwise: str = "") -> None:
    if value is None or (isinstance(value, Integral) and not isinstance(value, bool) and least <= int(value) <= most):
        return
    bounds = f" from {least} to {most:,}" if most < math.inf else f" of at least {least}" if least > -math.inf else ""
    raise PltreeError(f"{name} must be a whole number{bounds}{otherwise}, not {value!r}.")
