"""Send a small table down the paths that the learner keeps for large ones, by moving the sizes at which it switches."""

import math
from contextlib import contextmanager
from pkgutil import resolve_name
from unittest import mock


def patched(changes):
    """Each key is a name within `pltree.learn`."""
    return _all_of([mock.patch(f"pltree.learn.{name}", value) for name, value in changes.items()])


@contextmanager
def _all_of(patches):
    try:
        for patch in patches:
            patch.start()
        yield
    finally:
        for patch in reversed(patches):
            patch.stop()


@contextmanager
def recorded(name):
    """The arguments of each call of a function within `pltree.learn`."""
    calls, function = [], resolve_name(f"pltree.learn.{name}")

    def record(*args, **kwargs):
        calls.append(args)
        return function(*args, **kwargs)

    with patched({name: record}):
        yield calls


GROUP_BY = {"accelerate.counting.FEW_VALUES": math.inf, "accelerate.counting._WORTH_HISTOGRAMS": math.inf}
SORTING = {"accelerate.counting.FEW_VALUES": 0, "accelerate.counting._WORTH_HISTOGRAMS": math.inf}
HISTOGRAMS = {"accelerate.counting._WORTH_HISTOGRAMS": 0, "accelerate.counting._DENSE": 0}
SOME_HISTOGRAMS = HISTOGRAMS | {"accelerate.counting._DENSE": 0.5, "accelerate.counting._WORTH_A_BATCH": 0}
LONG_COLUMNS = {
    "counts._WORTH_A_LOOP": 1,
    "counts._WORTH_STREAMING": 300,
    "route._WORTH_TWO_FILTERS": 0,
    "search.bin_rows._WORTH_A_LOOP": 30,
    "search.bin_rows._CACHED_ROWS": 10,
    "encode.features.WORTH_A_TABLE": 0,
}
SEARCHED_ROUTES = {"route._SMALL_TABLE": -math.inf}
SHARDS = {"store.budget.Budget.memory_shards": lambda *_: 3}
BATCHES = {"store.budget.Budget.batch_cells": 1}
LITTLE_ROOM = BATCHES | {"store.budget.Budget.most_cells": 40}
OPENED = {
    "encode.features._SMALL_ROWS": 0,
    "encode.features._FEW_VALUES_IN_ALL": 0,
    "encode.features._MOST_VALUES": 0,
    "encode.features._FEW_VALUES": -1,
    "encode.features._WORTH_OPENING": 0,
    "encode.features.MOST_BINS": 6,
}
IN_PARTS = OPENED | {"search.refine.WORTH_DIVIDING": 0, "search.refine.PARTS": 0.01}

PATHS = {
    "group-by": GROUP_BY,
    "sorting": SORTING | SEARCHED_ROUTES,
    "histograms": HISTOGRAMS | SHARDS,
    "some histograms": SOME_HISTOGRAMS | LONG_COLUMNS,
    "shares of features": LITTLE_ROOM,
    "opened": OPENED,
    "opened in long columns": OPENED | HISTOGRAMS | LONG_COLUMNS | SHARDS,
    "opened in parts": IN_PARTS | SEARCHED_ROUTES | SHARDS,
    "opened in stretches": OPENED | LITTLE_ROOM,
    "opened in stretches of parts": IN_PARTS | {"store.budget.Budget.most_cells": 12},
}
