"""A progress bar for long fits, where someone is watching."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Report = Callable[[float, str], None]  # the share that is done, and the stage

_QUIET_SECONDS = 1.0


@contextmanager
def progress_bar(wanted: bool | None) -> Iterator[Report]:
    """By default, shown only in a terminal or a notebook, and only once a fit has taken a second."""
    watched = (sys.stderr is not None and sys.stderr.isatty()) or "ipykernel" in sys.modules
    if not (watched if wanted is None else wanted):
        yield lambda share, stage: None
        return
    from tqdm import tqdm

    layout = "{desc:<24}{percentage:3.0f}%|{bar}| {elapsed}"
    with tqdm(total=1.0, bar_format=layout, delay=0 if wanted else _QUIET_SECONDS, leave=False, miniters=0) as bar:

        def report(share: float, stage: str) -> None:
            bar.set_description_str(stage, refresh=False)
            bar.update(max(share - bar.n, 0.0))

        yield report
