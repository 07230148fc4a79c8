"""The editor holds the text being typed, and handles its keys, its history and pastes."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import Completer, ThreadedCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, has_focus
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent

from deep_worker.cli.output import counted, plain
from deep_worker.config.file import Config
from deep_worker.config.in_force import config_in_force
from deep_worker.config.paths import Home, make_private_dir, private_opener
from deep_worker.errors import Refused
from deep_worker.log.events import Approval
from deep_worker.safety import secrets
from dwcli.interactive.slash.lines import is_secret
from dwcli.plain.ask import choices

_PASTE_CHARS, _PASTE_LINES = 1000, 10  # a larger paste is shown as a label
_HISTORY_ENTRY_CHARS, _HISTORY_BYTES = 20_000, 1_000_000
_LABEL = re.compile(r"\[Paste \d+: [^\]\n]*\]")


class EditorOwner(Protocol):
    @property
    def approval(self) -> Approval | None: ...

    def submit(self, text: str, answering: Approval | None) -> bool:
        """`answering` is the approval that showed when typing began. Return False to keep the text in the editor."""
        ...

    def interrupt(self) -> bool: ...
    def expand(self) -> None: ...
    def say(self, text: str, style: str = "") -> None: ...


class PrivateHistory(FileHistory):
    """Only the user can read this history file. When it outgrows its limit, its older half is dropped."""

    def store_string(self, string: str) -> None:
        path = Path(os.fsdecode(self.filename))
        with suppress(OSError):  # a full disk must not stop the message
            make_private_dir(path.parent)
            with open(path, "ab", opener=private_opener) as file:
                if file.tell() > _HISTORY_BYTES:
                    newer = path.read_bytes()[-_HISTORY_BYTES // 2 :].partition(b"\n\n")[2]
                    file.truncate(0)
                    file.write(newer)
            super().store_string(string)


class Editor:
    def __init__(self, owner: EditorOwner, completer: Completer, history: Path) -> None:
        self._owner = owner
        self._pastes: dict[str, str] = {}
        self._answering: Approval | None = None
        self._empty = True
        self.buffer = Buffer(
            completer=ThreadedCompleter(completer),
            complete_while_typing=True,
            history=PrivateHistory(history),
            on_text_changed=self._changed,
            tempfile_suffix=".md",
        )
        self.keys = KeyBindings()
        typing = has_focus(self.buffer)  # and not searching the history
        at_label = typing & Condition(lambda: bool(self._label_at_cursor()))
        choosing = typing & Condition(lambda: bool(self._choices()))
        for keys, handler, when in [
            (["enter"], self._enter, typing),
            (["c-j"], lambda event: self.buffer.insert_text("\n"), typing),
            (["escape", "enter"], lambda event: self.buffer.insert_text("\n"), typing),
            (["<bracketed-paste>"], self._paste, typing),
            (["backspace"], lambda event: self.buffer.delete_before_cursor(len(self._label_at_cursor())), at_label),
            (["escape"], self._escape, typing),
            (["c-c"], self._cancel, typing),
            (["<sigint>"], self._cancel, typing),
            (["c-d"], lambda event: event.app.exit(), typing & Condition(lambda: not self.buffer.text)),
            (["c-o"], lambda event: owner.expand(), typing),
            (["c-z"], lambda event: event.app.suspend_to_background(), typing),
            (["down"], lambda event: self._choose(1), choosing),
            (["up"], lambda event: self._choose(-1), choosing),
        ]:
            self.keys.add(*keys, filter=when)(handler)

    def _changed(self, buffer: Buffer) -> None:
        if self._empty:
            self._answering = self._owner.approval
        self._empty = not buffer.text

    def _reset(self) -> None:
        self.buffer.reset()
        self._empty = True

    def _enter(self, event: KeyPressEvent) -> None:
        buffer = self.buffer
        if buffer.complete_state and (chosen := buffer.complete_state.current_completion):
            buffer.complete_state = None
            if chosen.text.startswith("@"):
                return
        if buffer.document.char_before_cursor == "\\" and buffer.cursor_position:
            buffer.delete_before_cursor()
            buffer.insert_text("\n")
            return
        text = _LABEL.sub(lambda label: self._pastes.get(label[0], label[0]), buffer.text)
        if text.strip() and not self._owner.submit(text, self._answering):
            return
        if not self._answering:
            self._remember(text)
        self._pastes.clear()
        self._reset()

    def _remember(self, text: str) -> None:
        text, history = plain(text), self.buffer.history
        fit = text.strip() and len(text) <= _HISTORY_ENTRY_CHARS and not is_secret(text.strip())
        if fit and history.get_strings()[-1:] != [text]:
            history.append_string(_masked(text))

    def _paste(self, event: KeyPressEvent) -> None:
        self.insert(event.data.replace("\r\n", "\n").replace("\r", "\n"))  # terminals send line ends as CR

    def insert(self, text: str) -> None:
        lines = text.rstrip("\n").count("\n") + 1
        if len(text) > _PASTE_CHARS or lines > _PASTE_LINES or plain(text) != text:
            label = f"[Paste {len(self._pastes) + 1}: {counted(lines, 'line')}, {len(text):,} characters]"
            self._pastes[label], text = text, label
        self.buffer.insert_text(text)

    def _label_at_cursor(self) -> str:
        return next(filter(self.buffer.document.text_before_cursor.endswith, self._pastes), "")

    def _escape(self, event: KeyPressEvent) -> None:
        if self.buffer.complete_state:
            self.buffer.cancel_completion()
        else:
            self._owner.interrupt()

    def _cancel(self, event: KeyPressEvent) -> None:
        if not self._owner.interrupt() and not self.buffer.text:
            self._owner.say("Nothing is running. Ctrl-D detaches.", "dim")
        self._reset()

    def _choices(self) -> list[str]:
        """Return the answers that the arrows step through, unless that would overwrite a draft."""
        answers = list(choices(approval)) if (approval := self._owner.approval) else []
        return answers if self.buffer.text in ("", *answers) else []

    def _choose(self, step: int) -> None:
        if answers := self._choices():
            at = answers.index(self.buffer.text) + step if self.buffer.text else min(step, 0)
            self._empty = True
            self.buffer.document = Document(answers[at % len(answers)])


def _masked(text: str) -> str:
    with suppress(Refused):  # config.json is damaged, and the turn will say so
        secrets.learn(config_in_force(Home()), {})
    secrets.learn(Config(), os.environ)
    return secrets.mask(text)
