"""Tab offers these words in a slash command."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice

from deep_worker.cli.output import one_line
from deep_worker.config.providers import PROVIDERS
from deep_worker.config.services import SERVICES
from deep_worker.errors import DeepWorkerError
from dwcli.commands.config import PLAIN_KEYS
from dwcli.interactive.slash.base import SlashContext
from dwcli.interactive.slash.stored import FORMATS
from dwcli.interactive.slash.table import COMMANDS
from dwcli.interactive.slash.threads import listed

_MOST_THREADS = 50


def complete(chat: SlashContext, text_before_cursor: str) -> Iterable[tuple[str, str]]:
    """Return replacements for the last word, each with a hint."""
    text = text_before_cursor.lstrip().lower()
    if not text.startswith("/") or "\n" in text:
        return []
    before = text.split()
    last = "" if text[-1].isspace() else before.pop()
    if before == ["/resume"]:
        return _threads(chat, last)
    return [(word, hint) for word, hint in _choices(before).items() if word.lower().startswith(last)]


def _choices(before: list[str]) -> dict[str, str]:
    match before:
        case []:
            return {name: command.summary for name, command in COMMANDS.items()}
        case ["/help"]:
            return {name[1:]: command.summary for name, command in COMMANDS.items()}
        case ["/config"]:
            return {"show": "with keys masked", "set": "KEY VALUE"}
        case ["/config", "set"]:
            keyed = [name for name, provider in PROVIDERS.items() if provider.needs_key]
            keyed += [name for name, service in SERVICES.items() if service.needs_key]
            keys = {f"apiKeys.{name}": "Enter asks for it hidden" for name in keyed}
            addressed = [name for name, provider in PROVIDERS.items() if provider.uses_http]
            urls = {f"baseUrls.{name}": "its address" for name in (*addressed, *SERVICES)}
            return keys | PLAIN_KEYS | urls
        case ["/model"] | ["/config", "set", "provider"]:
            return dict.fromkeys(PROVIDERS, "provider")
        case ["/export"]:
            return FORMATS
        case ["/list"] | ["/steps"]:
            return {"all": ""}
    return {}


def _threads(chat: SlashContext, typed: str) -> list[tuple[str, str]]:
    """Match threads by the start of their id, or by any part of their title."""
    try:
        rows, _ = listed(chat, chat.thread.agent)
    except DeepWorkerError:  # typing goes on; the command itself will say what is wrong
        return []
    fitting = (row for row in rows if row["thread_id"].startswith(typed) or typed in row["title"].lower())
    return [(row["thread_id"], one_line(row["title"], 50)) for row in islice(fitting, _MOST_THREADS)]
