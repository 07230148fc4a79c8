"""Asking for an approval or an answer on a plain terminal, and reading what the user types."""

from __future__ import annotations

import os
import select
import sys
import termios
import tty
from typing import TYPE_CHECKING

from deep_worker.cli.output import in_foreground, one_line
from deep_worker.client.routes import VerdictBody
from deep_worker.config.settings import PLAN_TOOL
from dwcli.plain.render import options_of

if TYPE_CHECKING:
    from deep_worker.log.events import Approval

_PASTE_GAP = 0.05  # seconds; input that follows a line this closely was pasted with it


def _prompt(approval: Approval) -> None:
    saving = "a(lways) / " * bool(approval["always"]) + "s(imilar) / " * bool(approval["similar"])
    verdicts = f"Approve? [y / {saving}n REASON] "
    answer = "Your answer (a number, or your own words): " if options_of(approval) else "Your answer: "
    print(answer if approval["question"] else verdicts, end="", file=sys.stderr, flush=True)


def choices(approval: Approval) -> dict[str, str]:
    """Map each answer that can be typed to its meaning. A question also takes any other text."""
    if approval["question"]:
        return {str(number): one_line(option, 200) for number, option in enumerate(options_of(approval), 1)}
    if approval["tool"] == PLAN_TOOL:
        return {"y": "Yes, carry out this plan", "n ": "No, keep planning (say what to change)"}
    always = {"a": "Always: save the rule above with the agent"} if approval["always"] else {}
    if approval["similar"]:
        always["s"] = f"Similar calls too: always allow {one_line(', '.join(approval['similar']), 200)}"
    return {"y": "Yes, this once", **always, "n ": "No (add a reason if you like)"}


def parse_answer(approval: Approval, line: str) -> VerdictBody | None:
    """Return the verdict that a typed line gives, or None if it gives none."""
    if approval["question"]:
        return {"answer": line.strip()} if line.strip() else None
    word, reason, *_ = *line.strip().split(maxsplit=1), "", ""
    if word.lower() in ("y", "yes") and not reason:  # "yes, but not in /etc" is no approval
        return {"approve": True}
    if word.lower() in ("a", "always") and not reason and approval["always"]:
        return {"approve": True, "always": True}
    if word.lower() in ("s", "similar") and not reason and approval["similar"]:
        return {"approve": True, "similar": True}
    if word.lower().rstrip(",:.") in ("n", "no"):
        return {"approve": False, "text": reason}
    return None


def can_ask() -> bool:
    """Return whether someone sits at a terminal, with this command in its foreground."""
    return os.isatty(0) and os.isatty(2) and in_foreground()


def open_prompt(approval: Approval) -> None:
    termios.tcflush(0, termios.TCIFLUSH)  # what was typed before the question is no answer to it
    _prompt(approval)


def erase_prompt() -> None:
    termios.tcflush(0, termios.TCIFLUSH)  # a half-typed answer must not reach the shell
    print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def _rest_of_paste() -> bytes:
    """Read the further lines of a paste, even an unfinished one. Left unread, they would run in the user's shell."""
    by_line, rest = termios.tcgetattr(0), b""
    tty.setcbreak(0, termios.TCSANOW)
    try:
        while select.select([0], [], [], _PASTE_GAP)[0] and (more := os.read(0, 65536)):
            rest += more
    finally:
        termios.tcsetattr(0, termios.TCSANOW, by_line)
    return rest.replace(b"\r", b"\n")


def read_verdict(approval: Approval, stream_fd: int) -> VerdictBody | None:
    """Wait for the user's verdict. Return None as soon as the stream has news, and raise EOFError on Ctrl-D."""
    while stream_fd not in select.select([0, stream_fd], [], [])[0]:
        if not (typed := os.read(0, 65536)):
            print(file=sys.stderr)
            raise EOFError
        typed += _rest_of_paste()
        while not typed.endswith((b"\n", b"\r")) and (more := os.read(0, 65536)):  # a last line waits for Enter
            typed += more + _rest_of_paste()
        if verdict := parse_answer(approval, typed.decode(errors="replace")):
            return verdict
        _prompt(approval)
    return None
