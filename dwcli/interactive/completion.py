"""The input line completes slash commands, their arguments, and @paths."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from deep_worker.cli.output import one_line
from deep_worker.errors import DeepWorkerError

_MOST = 200


def paths(folder: str, typed: str) -> list[str]:
    """Return the paths that start with `typed`, in any letter case. Hidden files show once their dot is typed."""
    parent, slash, start = typed.rpartition("/")
    with os.scandir(os.path.join(folder, os.path.expanduser(parent + slash))) as entries:
        names = [
            entry.name + "/" * entry.is_dir()
            for entry in entries
            if entry.name.lower().startswith(start.lower()) and (start or entry.name[0] != ".")
        ]
    return [parent + slash + name for name in sorted(names, key=str.lower) if name.isprintable()][:_MOST]


class InputCompleter(Completer):
    def __init__(self, folder: Callable[[], str], commands: Callable[[str], Iterable[tuple[str, str]]]) -> None:
        self._folder, self._commands = folder, commands

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        text = document.text_before_cursor
        word = re.split(r"\s", text[-1000:])[-1]
        with suppress(DeepWorkerError, OSError, ValueError):  # half-typed text often names nothing
            if word.startswith("@"):
                for path in paths(self._folder(), word[1:]):
                    yield Completion(f"@{path}", -len(word), display=path)
            elif text.startswith("/") and "\n" not in text:
                for replacement, hint in self._commands(text):
                    yield Completion(replacement, -len(word), display_meta=one_line(hint))
