"""These functions tell whether a typed line is a command or may hold a key, and run a command."""

from __future__ import annotations

import os
import re

from deep_worker.cli.suggest import did_you_mean
from deep_worker.errors import Refused
from dwcli.commands.config import PLAIN_KEYS
from dwcli.interactive.slash import custom
from dwcli.interactive.slash.base import BadArguments, SlashContext
from dwcli.interactive.slash.table import COMMANDS, is_built_in, lookup, show_help, usage

_KEY_SIGNS = re.compile(
    r"api[-_ ]?keys?(?:\.[\w-]{1,40})?\s*[=:]|api_?keys?\.|(?:anthropic|openrouter)apikey"  # named
    r"|\b(?:sk|tvly|fc)-[\w-]{16}"  # known by its prefix
    r"|://[^/@\s]{1,500}@",  # in a URL
    re.IGNORECASE,
)


def is_command(text: str) -> bool:
    """A misspelt command counts, so that it is not sent to the model. A path or a pasted block does not."""
    line = text.strip()
    if not (match := re.match(r"/(?:\?|[A-Za-z][A-Za-z_-]*)?(?=\s|$)", line)):
        return False
    name = match[0].lower()
    if "\n" in line or "\r" in line:
        return name == "/config"  # a key pasted after a line break must not reach the model
    return name in COMMANDS or line == "/" or not os.path.exists(match[0])


def is_secret(line: str) -> bool:
    """Return whether to keep a line out of the input history. When in doubt, it is kept out."""
    if _KEY_SIGNS.search(line):
        return True
    name, *rest = line.lower().split(None, 3) or [""]
    if not name.startswith("/") or not rest or rest == ["show"]:
        return False
    if name == "/config":
        return not (rest[0] == "set" and rest[1:2] and rest[1] in map(str.lower, PLAIN_KEYS))
    return name not in COMMANDS and bool(rest[0] == "set" or did_you_mean(name, ["config", "set", "key"]))


def run(chat: SlashContext, line: str) -> None:
    """Run a slash command, and return when it is done."""
    typed, *rest = line.split(None, 1)
    text, own = "".join(rest).strip(), [] if is_built_in(typed) else custom.listed(chat)
    if command := custom.named(own, typed):
        return custom.explain(chat, command) if text in ("-h", "--help") else chat.send(line)
    name = lookup(typed, own)
    try:
        if text in ("-h", "--help"):
            show_help(chat, name)
        elif text and not COMMANDS[name].arguments:
            raise BadArguments
        else:
            COMMANDS[name].action(chat, text)
    except BadArguments:
        raise Refused(f"Write it as: {usage(name)}\n{COMMANDS[name].details}".rstrip()) from None
