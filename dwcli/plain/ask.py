"""The y/n question of an approval, on a plain terminal."""

from __future__ import annotations

import os
import sys
from contextlib import suppress

from deep_worker.client.threads import RemoteThread, answer
from deep_worker.client.transport import DaemonGone, Json
from deep_worker.errors import NotFound


def question(approval: Json) -> str:
    if approval["question"]:
        return "Your answer: "
    return f"Approve? [y / {'a(lways) / ' * bool(approval['always'])}n REASON] "


def choices(approval: Json) -> dict[str, str]:
    """What to type, and what it means. A question has no set answers."""
    if approval["question"]:
        return {}
    always = {"a": "Always: save the rule above with the agent"} if approval["always"] else {}
    return {"y": "Yes, this once", **always, "n ": "No (add a reason if you like)"}


def parse_answer(approval: Json, line: str) -> Json | None:
    """The verdict that a typed line gives. None if it gives none."""
    if approval["question"]:
        return {"answer": line.strip()} if line.strip() else None
    word, _, reason = line.strip().partition(" ")
    if word.lower() in ("y", "yes") and not reason:  # "yes, but not in /etc" is no approval
        return {"approve": True}
    if word.lower() in ("a", "always") and not reason and approval["always"]:
        return {"approve": True, "always": True}
    if word.lower().rstrip(",:.") in ("n", "no"):
        return {"approve": False, "text": reason.strip()}
    return None


def can_ask() -> bool:
    """Whether someone sits at a terminal, with this command in its foreground."""
    if not (os.isatty(0) and os.isatty(2)):
        return False
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:  # not the controlling terminal, so reading it cannot suspend us
        return True


def ask(thread: RemoteThread, approval: Json) -> bool:
    """Ask until this or another client has answered. False if the user's input has ended."""
    import select
    import termios

    termios.tcflush(0, termios.TCIFLUSH)  # what was typed before the question is no answer to it
    print(question(approval), end="", file=sys.stderr, flush=True)
    # If the daemon dies, the follower brings it back and meets the approval again.
    with suppress(DaemonGone, NotFound):
        while any(pending["id"] == approval["id"] for pending in thread.result()["approvals"]):
            if not select.select([0], [], [], 0.2)[0]:
                continue
            line = os.read(0, 65536).decode(errors="replace")
            if not line:
                print(file=sys.stderr)
                return False
            if verdict := parse_answer(approval, line):
                answer(thread.client, approval["id"], verdict)
                return True
            print(question(approval), end="", file=sys.stderr, flush=True)
    termios.tcflush(0, termios.TCIFLUSH)  # half an answer must not reach the shell
    print("\r\x1b[K", end="", file=sys.stderr, flush=True)
    return True
