"""The analyst's constraints, checked and written into the features that they concern."""

import datetime as dt
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import polars as pl

from pltree.errors import PltreeError, listing
from pltree.learn.encode.class_weights import class_position
from pltree.learn.encode.grids import require_step
from pltree.learn.roles import Roles
from pltree.learn.steer.places import as_cut, several
from pltree.tree.model import Feature


@dataclass(frozen=True, kw_only=True)
class Steering:
    """As given to `fit`."""

    positive: Any = None
    monotone: Mapping[str, int] | None = None
    round_to: Mapping[str, Any] | None = None
    cuts: Mapping[str, Collection[Any]] | None = None
    quantiles: Collection[float] | None = None

    def applied_to(self, roles: Roles) -> Roles:
        named = {feature.name: feature for feature in roles.features}
        for name, direction in _by_feature("monotone", self.monotone, named, ("continuous", "ordinal")):
            if isinstance(direction, bool) or not isinstance(direction, Real) or direction not in (1, -1, 0):
                raise PltreeError(
                    f"monotone gives {name!r} the direction {direction!r}. Use 1 for rising or -1 for falling."
                )
            named[name] = replace(named[name], monotone=int(float(direction)))
        for name, step in _by_feature("round_to", self.round_to, named, ("continuous",)):
            named[name] = replace(named[name], round_to=_step_text(step))
            require_step(named[name])
        for name, cuts in _by_feature("cuts", self.cuts, named, ("continuous",)):
            if named[name].round_to:
                raise PltreeError(f"round_to and cuts both choose the thresholds of {name!r}. Give it one of them.")
            if not (given := several(cuts)):
                raise PltreeError(
                    f"cuts gives {name!r} no threshold. List some, or leave the column out with exclude=."
                )
            named[name] = replace(named[name], cuts=tuple(sorted({as_cut(cut, named[name]) for cut in given})))
        steered = {name for option in (self.monotone, self.round_to, self.cuts) for name in option or ()}
        return replace(roles, features=tuple(named.values()), named=roles.named | steered)

    def positive_index(self, classes: pl.Series, target: str) -> int | None:
        if self.positive is None:
            return None
        if classes.is_empty():
            raise PltreeError(
                'positive names a class, and this is regression. Leave it out, or pass task="classification".'
            )
        if (index := class_position(classes, self.positive)) is None:
            raise PltreeError(
                f"positive={self.positive!r} is not a class of {target!r}. Choose from {listing(classes)}."
            )
        return index

    def levels(self) -> tuple[float, ...]:
        given = [] if self.quantiles is None else several(self.quantiles)
        if not all(isinstance(level, Real) and 0 < float(level) < 1 for level in given):
            raise PltreeError(
                f"quantiles must be numbers between 0 and 1, such as [0.05, 0.95], not {self.quantiles!r}."
            )
        return tuple(sorted(set(map(float, given))))


def _step_text(step: Any) -> str:
    if not isinstance(step, dt.timedelta):
        return str(step).removesuffix(".0")
    units = {
        "d": dt.timedelta(days=1),
        "h": dt.timedelta(hours=1),
        "m": dt.timedelta(minutes=1),
        "s": dt.timedelta(seconds=1),
        "us": dt.timedelta.resolution,
    }
    return next(f"{step // size}{unit}" for unit, size in units.items() if not step % size)


def _by_feature(option: str, given: Any, features: dict[str, Feature], kinds: tuple[str, ...]) -> list[tuple[str, Any]]:
    if given is not None and not isinstance(given, Mapping):
        raise PltreeError(f"{option} must be a dict with a feature's name for each key, not {given!r}.")
    for name in given or ():
        require_feature(option, name, features)
        if (kind := features[name].kind) not in kinds:
            fix = "Cast it to a number or a date" + (
                ", or to an Enum of its values in order" if "ordinal" in kinds else ""
            )
            raise PltreeError(
                f"{option} is for {' and '.join(kinds)} features, and {name!r} is {kind}. "
                f"{fix}, or take it out of {option}."
            )
    return list(given.items()) if given else []


def require_feature(option: str, name: object, features: Collection[str]) -> None:
    if not isinstance(name, str) or name not in features:
        raise PltreeError(f"{option} names {name!r}, which is no feature. The features are {listing(features, 100)}.")
