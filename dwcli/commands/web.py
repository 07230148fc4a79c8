"""`web` prints a sign-in link to the dashboard, and opens it in a browser."""

from __future__ import annotations

import json
from argparse import Namespace
from urllib.parse import urlsplit

from deep_worker.cli.flags import Parser
from deep_worker.cli.output import note, print_result
from deep_worker.cli.remote import Choice
from deep_worker.client.routes import RemoteDaemon, connect
from dwcli.browser import open_link

_SIGNS_IN = "The link signs in one browser, once, within 10 minutes."


def web_command(parser: Parser, argv: list[str], choice: Choice | None = None) -> int:
    parser.add_argument("--no-open", action="store_true", help="only print the link")
    args = parser.parse(argv)
    if choice:
        return _forward(choice, args)
    link = RemoteDaemon(connect()).web_link()
    if link["opened_port"]:
        note("The daemon now also listens on 127.0.0.1. Close that port with: deep-worker --no-port")
    _open(link["url"], args)
    return 0


def _forward(choice: Choice, args: Namespace) -> int:
    """Serve another machine's dashboard on this one's loopback."""
    from deep_worker.cli.remote import client, tunnel

    host = client.host_of(choice)
    code, printed, said = client.capture(host, ["web", "--no-open", "--format", "json"])
    for line in said.decode(errors="replace").splitlines():
        if line != _SIGNS_IN:
            note(f"{host.name}: {line}")
    if code:
        return code
    url = urlsplit(json.loads(printed)["url"])
    with tunnel.listen(port := url.port or 80) as listener:
        _open(f"http://127.0.0.1:{listener.getsockname()[1]}/#{url.fragment}", args)
        note(f"This command carries the dashboard of {host.name}. Ctrl-C ends that, and the agents go on.")
        return tunnel.forward(host, listener, port)


def _open(url: str, args: Namespace) -> None:
    print_result(args.format, {"url": url}, url)
    note(_SIGNS_IN)
    if not args.no_open and args.format == "text":
        open_link(url)
