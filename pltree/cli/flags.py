"""The library's messages name Python keywords. On the command line they name flags."""

import ast
import re
import shlex

import click

from pltree.source.csv import WHERE_OPTIONS_GO

QUOTED = r"""'(?:\\.|[^'\\\n])*'|"(?:\\.|[^"\\\n])*\""""
VALUE = rf"\[(?:{QUOTED}|[^\]'\"])*\]|{QUOTED}|True|False|-?\d+(?:\.\d+)?(?:e-?\d+)?"
# Quoted text comes first, so that a user's column called 'max_depth' is passed over.
MENTION = re.compile(rf"(?<!\w)(?:{QUOTED})|(?<![\w.-])(?P<keyword>[a-z_]+)(?:(?P<equals>=)(?P<value>{VALUE})?)?")


def in_flags(message: str, command: click.Command) -> str:
    """`Pass exclude=['a', 'b']` becomes `Pass --exclude a --exclude b`."""
    options = {option.name: option for option in command.params if isinstance(option, click.Option)}

    def reword(mention: re.Match[str]) -> str:
        option = options.get(mention["keyword"])
        if option is None or not (mention["equals"] or "_" in mention["keyword"]):
            return mention[0]
        flag = next(name for name in option.opts if name.startswith("--"))
        return flag if mention["value"] is None else _with_value(option, flag, mention["value"])

    message = message.replace(WHERE_OPTIONS_GO, "").replace("tree.nodes()", "pltree show --nodes")
    return MENTION.sub(reword, message)


def _with_value(option: click.Option, flag: str, literal: str) -> str:
    try:
        value = ast.literal_eval(literal)
    except (ValueError, SyntaxError):
        return f"{flag} {literal}"
    if option.is_flag:
        return flag if value else next(iter(option.secondary_opts), f"no {flag}")
    values = value if isinstance(value, list) else [value]
    return " ".join(f"{flag} {'...' if item is ... else shlex.quote(str(item))}" for item in values)
