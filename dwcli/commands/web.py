"""`web` prints a sign-in link to the dashboard, and opens it in a browser."""

from __future__ import annotations

import os
import sys
from subprocess import DEVNULL, Popen

from deep_worker.cli.flags import Parser
from deep_worker.cli.output import note, print_result
from deep_worker.client.routes import RemoteDaemon, connect


def web_command(parser: Parser, argv: list[str]) -> int:
    parser.add_argument("--no-open", action="store_true", help="only print the link")
    args = parser.parse(argv)
    link = RemoteDaemon(connect()).web_link()
    if link["opened_port"]:
        note("The daemon now also listens on 127.0.0.1. Close that port with: deep-worker --no-port")
    print_result(args.format, {"url": link["url"]}, link["url"])
    note("The link signs in one browser, once, within 10 minutes.")
    # With no screen, webbrowser would pick a text browser, which cannot show the page.
    has_screen = sys.platform == "darwin" or any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))
    if has_screen and not args.no_open and args.format == "text":
        # Use a separate process, because a browser may block until it is closed, and may print to the terminal.
        command = [sys.executable, "-I", "-m", "webbrowser", "-t", link["url"]]
        Popen(command, stdin=DEVNULL, stdout=DEVNULL, stderr=DEVNULL, start_new_session=True)
    return 0
