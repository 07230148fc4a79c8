"""`/copy` puts the last answer on the clipboard."""

from __future__ import annotations

import base64
import shutil
import subprocess
from collections.abc import Mapping
from contextlib import suppress

from deep_worker.cli.output import counted, plain
from deep_worker.cli.threads import agents_named
from deep_worker.errors import Refused
from deep_worker.transcripts import replay
from deep_worker.transcripts.record import load
from dwcli.interactive.slash.base import SlashContext, require_messages

# Each comes with the variable that it needs.
_PROGRAMS = [
    ("PATH", ["pbcopy"]),
    ("WAYLAND_DISPLAY", ["wl-copy"]),
    ("DISPLAY", ["xclip", "-selection", "clipboard"]),
    ("DISPLAY", ["xsel", "--clipboard", "--input"]),
]


def copy(chat: SlashContext, text: str) -> None:
    require_messages(chat)
    steps = replay.steps(load(agents_named(chat.thread.client.home, chat.thread.agent)[0], chat.thread.id))
    if not (answer := plain(next((step["answer"] for step in reversed(steps) if step["answer"]), ""))):
        raise Refused("There is no answer to copy yet.")
    data, size = answer.encode(errors="replace"), counted(len(answer), "character")
    if _by_program(data, chat.caller["env"]):
        return chat.say(f"Copied the last answer, {size}.", "dim")
    chat.in_terminal(lambda: print(f"\x1b]52;c;{base64.b64encode(data).decode()}\a", end="", flush=True))
    return chat.say(f"Asked the terminal to copy the last answer, {size}. If it does not, use /export.", "dim")


def _by_program(data: bytes, env: Mapping[str, str]) -> bool:
    if env.get("SSH_CONNECTION"):  # this machine's clipboard is not the user's
        return False
    for variable, argv in _PROGRAMS:
        if env.get(variable) and shutil.which(argv[0]):
            with suppress(OSError, subprocess.SubprocessError):
                quiet = subprocess.DEVNULL  # and no pipe, since xclip stays behind to serve the text
                subprocess.run(argv, input=data, stdout=quiet, stderr=quiet, timeout=5, check=True)
                return True
    return False
