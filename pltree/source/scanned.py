"""The files that a LazyFrame scans."""

from contextlib import suppress
from typing import Any

import polars as pl


def scanned_files(frame: pl.LazyFrame) -> list[str]:
    """With globs expanded. `explain` names only a scan's first file, so this walks the plan as engines do."""
    plan: Any = frame._ldf.visit()
    files, nodes = list[str](), [plan.get_node()]
    while nodes:
        plan.set_node(nodes.pop())
        nodes += (inputs := plan.get_inputs())
        if not inputs:
            with suppress(NotImplementedError):  # for Arrow files and buffers
                files += getattr(plan.view_current_node(), "paths", ())
    return [file.removeprefix("file://") for file in files]
