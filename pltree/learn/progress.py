"""A progress bar for long fits, where someone is watching."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

Report = Callable[[float, str], None]  # the share that is done, and the stage

QUIET_SECONDS = 1.0


def silent(_share: float, _stage: str) -> None:
    pass


class _NotebookLine:
    """One output that is replaced, since a notebook would save every line that is written to stderr."""

    def __init__(self) -> None:
        self.handle: Any = None

    def write(self, text: str) -> None:
        shown = {"text/plain": text.strip()} if text.strip() else {}
        if self.handle:
            self.handle.update(shown, raw=True)
        elif shown:
            self.handle = sys.modules["IPython.display"].display(shown, raw=True, display_id=True)


@contextmanager
def progress_bar(wanted: bool | None) -> Iterator[Report]:
    """By default, shown only in a terminal or a notebook, and only once a fit has taken a second."""
    in_notebook = "ipykernel" in sys.modules and "IPython.display" in sys.modules
    if not ((in_notebook or (sys.stderr is not None and sys.stderr.isatty())) if wanted is None else wanted):
        yield silent
        return
    from tqdm import tqdm

    layout, delay = "{desc:<24}{percentage:3.0f}%|{bar}| {elapsed}", 0 if wanted else QUIET_SECONDS
    output: Any = _NotebookLine() if in_notebook else None
    with tqdm(total=1.0, bar_format=layout, delay=delay, leave=False, miniters=0, file=output) as bar:

        def report(share: float, stage: str) -> None:
            bar.set_description_str(stage, refresh=False)
            bar.update(max(share - bar.n, 0.0))

        yield report
