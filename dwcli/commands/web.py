"""`web`."""

from __future__ import annotations

import os
import subprocess
import sys

from deep_worker.cli.flags import Parser, add_format
from deep_worker.cli.output import note, out, print_json
from deep_worker.client.threads import connect


def web_command(parser: Parser, argv: list[str]) -> int:
    parser.add_argument("--no-open", action="store_true", help="only print the link")
    add_format(parser)
    args = parser.parse_args(argv)
    link = connect().post("/internal/web-link")
    if link["opened_port"]:
        note("The daemon now also listens on 127.0.0.1. Close that port with: deep-worker --no-port")
    if args.format == "json":
        print_json({"url": link["url"]})
    else:
        out(link["url"])
    note("The link signs in one browser, once, within 10 minutes.")
    # With no screen, webbrowser would pick a text browser, which cannot show the page.
    has_screen = sys.platform == "darwin" or any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))
    if has_screen and not args.no_open and args.format == "text":
        _open(link["url"])
    return 0


def _open(url: str) -> None:
    """From a process of its own: a browser may not return until it is closed, and chatters meanwhile."""
    quiet = subprocess.DEVNULL
    command = [sys.executable, "-I", "-m", "webbrowser", "-t", url]
    subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True)
