"""The `pltree` command. Each subcommand is a thin layer over the library."""

from typing import Any

import click
import polars as pl

from pltree.atomic import exit_now
from pltree.cli.common import harmless, in_flags
from pltree.cli.fit import edit, fit
from pltree.cli.score import check, compare, evaluate, explain_change, predict
from pltree.cli.show import export, show
from pltree.errors import PltreeError, is_disk_full

PIPE_CLOSED = 141  # as a shell reports a program that SIGPIPE ended
SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 110}


class Commands(click.Group):
    """Ends with a short message, never a traceback, when the cause is the user's to mend."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in the order of use

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            exit_now(PIPE_CLOSED)
        except (PltreeError, pl.exceptions.PolarsError, OSError) as error:
            if is_disk_full(error) and not isinstance(error, PltreeError):
                # Python would try the rest of stdout again on its way out, and complain of that too.
                exit_now(1, b"Error: Cannot write the output: the disk is full. Free some space.\n")
            command = self.commands[ctx.invoked_subcommand or ""]
            raise click.ClickException(harmless(in_flags(str(error), command))) from error


@click.group(
    cls=Commands,
    commands=[fit, show, edit, evaluate, check, predict, compare, explain_change, export],
    context_settings=SETTINGS,
)
@click.version_option(package_name="pltree", message="pltree %(version)s")
def main() -> None:
    """Train decision trees on Parquet, Arrow or CSV files, read them, and score with them.

    \b
    Examples:
      pltree fit data/penguins.parquet --target species -o model.json
      pltree show model.json --rules
      pltree predict model.json data/penguins.parquet -o scored.parquet
      pltree export model.json -o tree.html
    """
