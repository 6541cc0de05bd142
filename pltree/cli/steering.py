"""The flags that steer a tree, such as `--round-to amount=500`, as the arguments that the library takes."""

import csv
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from pltree.errors import PltreeError
from pltree.fitted import load

Dtypes = Mapping[str, pl.DataType]

EXAMPLES = {"monotone": "duration=1 or age=-1", "round_to": "amount=500", "cuts": "duration=12,24,36"}


def steering(given: Mapping[str, Any], dtypes: Dtypes) -> dict[str, Any]:
    """Those of the `given` options that steer, parsed. The library checks what they mean."""
    parsers: dict[str, Callable[[str], Any]] = {"monotone": _number, "round_to": str, "cuts": _listed}
    options: dict[str, Any] = {
        option: {name: parse(text) for name, text in _by_feature(option, given[option], dtypes).items()}
        for option, parse in parsers.items()
        if option in given
    }
    if "quantiles" in given:
        options["quantiles"] = [_number(level) for text in given["quantiles"] for level in _listed(text)]
    if path := start_file(given.get("start"), dtypes):
        options["start"] = load(path)
    elif "start" in given:
        options["start"] = feature_and_place(given["start"], dtypes)
    return options


def start_file(text: str | None, dtypes: Dtypes) -> Path | None:
    return Path(text) if text and text.lower().endswith(".json") and _named(text, dtypes)[0] not in dtypes else None


def feature_and_place(text: str, dtypes: Dtypes) -> tuple[str, Any]:
    """From `amount`, `amount=5000` or `plan=gold,silver`. The place is None where the learner is to choose."""
    name, place = _named(text, dtypes)
    if place is None:
        return name, None
    values: list[Any] = _listed(place)
    if dtypes.get(name) == pl.Boolean:
        values = [{"true": True, "false": False}.get(value.lower(), value) for value in values]
    return name, values[0] if len(values) == 1 else values


def _by_feature(option: str, texts: Sequence[str], dtypes: Dtypes) -> dict[str, str]:
    found: dict[str, str] = {}
    for text in texts:
        name, value = _named(text, dtypes)
        if not value or "=" in value or name in found:
            raise PltreeError(f"Give {option}= once for each feature, as in {EXAMPLES[option]}. It got {text!r}.")
        found[name] = value
    return found


def _named(text: str, dtypes: Dtypes) -> tuple[str, str | None]:
    """Split at `=`, though a column's name may have one too."""
    names = [name for name in dtypes if text == name or text.startswith(f"{name}=")]
    name = max(names, key=len, default=text.partition("=")[0])
    return name, None if text == name else text[len(name) + 1 :]


def _listed(text: str) -> list[str]:
    """A value that holds a comma goes in double quotes."""
    return next(csv.reader([text], skipinitialspace=True))


def _number(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text  # which the library refuses, with the values that it takes
