"""Opening a link in the user's browser."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from subprocess import DEVNULL, Popen


def open_link(url: str, env: Mapping[str, str] = os.environ) -> None:
    """Do nothing if there is no screen, since `webbrowser` would then give the terminal to a text browser."""
    if sys.platform == "darwin" or any(map(env.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"))):
        # It gets a process of its own, because a browser may block until it is closed, and may print.
        command = [sys.executable, "-I", "-m", "webbrowser", "-t", url]
        Popen(command, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL, env=env, start_new_session=True)
