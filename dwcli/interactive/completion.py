"""The input line completes slash commands, their arguments, and @paths."""

from __future__ import annotations

import os
import re
import shlex
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from deep_worker.cli.output import one_line
from deep_worker.cli.threads import agents_named
from deep_worker.client.answers import Command
from deep_worker.client.routes import RemoteAgent
from deep_worker.config.providers import PROVIDERS
from deep_worker.config.services import SERVICES
from deep_worker.errors import DeepWorkerError
from deep_worker.store.reader import list_threads
from dwcli.commands.config import PLAIN_KEYS
from dwcli.interactive.slash.base import SlashContext
from dwcli.interactive.slash.permissions import CHANGES
from dwcli.interactive.slash.stored import FORMATS
from dwcli.interactive.slash.table import COMMANDS, is_built_in

_MOST_PATHS, _MOST_THREADS = 200, 50
_FRESH_SECONDS = 3


def paths(folder: str, typed: str) -> list[str]:
    """Return the paths that start with `typed`, in any letter case. Hidden files show once their dot is typed."""
    parent, slash, start = typed.rpartition("/")
    with os.scandir(os.path.join(folder, os.path.expanduser(parent + slash))) as entries:
        names = [
            entry.name + "/" * entry.is_dir()
            for entry in entries
            if entry.name.lower().startswith(start.lower()) and (start or entry.name[0] != ".")
        ]
    return [parent + slash + name for name in sorted(names, key=str.lower) if name.isprintable()][:_MOST_PATHS]


class InputCompleter(Completer):
    def __init__(self, chat: SlashContext) -> None:
        self._chat = chat
        self._own: list[Command] = []
        self._stale_at = 0.0

    def _own_commands(self) -> list[Command]:
        """Ask the daemon, but not at every key."""
        if time.monotonic() >= self._stale_at:
            thread = self._chat.thread
            with suppress(DeepWorkerError, OSError):  # the built-in commands still complete
                agent = RemoteAgent(thread.client, thread.agent)
                self._own = agent.commands(self._chat.caller, thread.id, start=False)["commands"]
            self._stale_at = time.monotonic() + _FRESH_SECONDS
        return self._own

    def _complete_own(self, text: str) -> Iterator[tuple[str, str]]:
        """They come after the built-in ones, which need not wait for the daemon."""
        if typed := re.fullmatch(r"/(help +)?(\S*)", text.lower()):
            for each in self._own_commands():
                if each["name"].lower().startswith(typed[2]) and not is_built_in(each["name"]):
                    yield "/" * (not typed[1]) + each["name"], f"{each['hint']} {each['description']}".strip()

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        text = document.text_before_cursor
        word = re.split(r"(?<!\\) |[^\S ]", text[-1000:])[-1]
        with suppress(DeepWorkerError, OSError, ValueError):  # half-typed text often names nothing
            if word.startswith("@"):
                for path in paths(self._chat.opened["dir"], word[1:].replace("\\ ", " ")):
                    yield Completion("@" + path.replace(" ", "\\ "), -len(word), display=path)
            elif text.startswith("/") and "\n" not in text:
                for replacement, hint in chain(complete(self._chat, text), self._complete_own(text)):
                    yield Completion(replacement, -len(word), display_meta=one_line(hint))


def complete(chat: SlashContext, text_before_cursor: str) -> Iterable[tuple[str, str]]:
    """Return replacements for the last word, each with a hint."""
    text = text_before_cursor.lstrip().lower()
    if not text.startswith("/") or "\n" in text:
        return []
    before = text.split()
    last = "" if text[-1].isspace() else before.pop()
    if before == ["/resume"]:
        return _threads(chat, last)
    if before[-1:] == ["--keep"]:
        return _changed_files(chat, last)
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
        case ["/permissions"]:
            return CHANGES
        case ["/diff", *_]:
            return {"--stat": "list the files", "--turn": "N", "--step": "N"}
        case ["/undo" | "/redo" | "/rewind", *_, "--unsure"]:
            return {"keep": "", "undo": ""}
        case ["/undo" | "/redo" | "/rewind", *_]:
            return {"--dry-run": "change nothing", "--keep": "PATH", "--unsure": "keep or undo"}
        case ["/plan"]:
            return {"off": ""}
        case ["/export"]:
            return FORMATS
        case ["/list"] | ["/steps"]:
            return {"all": ""}
    return {}


def _changed_files(chat: SlashContext, typed: str) -> list[tuple[str, str]]:
    """Offer the files of the latest turn."""
    files = chat.thread.state()["changes"]
    fitting = [file for file in files if file["path"].lower().startswith(typed) and file["path"].isprintable()]
    return [(shlex.quote(file["path"]), file["status"]) for file in fitting]


def _threads(chat: SlashContext, typed: str) -> list[tuple[str, str]]:
    """Match threads by the start of their id, or by any part of their title."""
    try:
        rows, _ = list_threads(agents_named(chat.thread.client.home, chat.thread.agent))
    except DeepWorkerError:  # typing goes on; the command itself will say what is wrong
        return []
    fitting = [row for row in rows if row["thread_id"].startswith(typed) or typed in row["title"].lower()]
    return [(row["thread_id"], one_line(row["title"], 50)) for row in fitting[:_MOST_THREADS]]
