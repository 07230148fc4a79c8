"""`mcp login` and `mcp logout`. They need no daemon, and a running one sees the change."""

from __future__ import annotations

import getpass
import json
import os
import sys
from argparse import Namespace
from subprocess import PIPE, Popen
from typing import Any

from deep_worker.cli.flags import Parser
from deep_worker.cli.output import note, print_result
from deep_worker.config import mcp_servers
from deep_worker.config.paths import Home
from deep_worker.errors import Refused
from deep_worker.safety.trust import Trust
from dwcli.browser import open_link

_SECRET = "MCP_CLIENT_SECRET"  # as in Claude Code
_OPTIONS = ("client_id", "client_credentials", "client_metadata_url", "callback_port", "issuer")


def login(parser: Parser, argv: list[str]) -> int:
    _add_server(parser, "login", "sign in to a remote MCP server")
    add = parser.add_argument
    add("--no-open", "--no-browser", action="store_true", help="only print the link")
    add("--scopes", metavar="'A B'", help="the permissions to ask for; default: those that the server names")
    add("--client-id", type=str.strip, metavar="ID", help="a client that you registered with the service")
    add("--client-secret", action="store_true", help=f"ask for that client's secret, unless {_SECRET} has it")
    add("--private-key", metavar="FILE", help="that client's PEM key, in place of a secret")
    add("--client-credentials", action="store_true", help="sign in as that client itself, with no browser")
    add("--issuer", type=str.strip, metavar="URL", help="the authorization server that the client is registered with")
    add("--callback-port", type=int, metavar="PORT", help="have the browser return to http://localhost:PORT/callback")
    add("--client-metadata-url", type=str.strip, metavar="URL", help="your client ID metadata document")
    args = parser.parse(argv)
    if not args.client_id and (args.client_secret or args.private_key or args.client_credentials):
        parser.error("--client-secret, --private-key and --client-credentials need --client-id")
    if args.client_secret and args.private_key:
        parser.error("give either --client-secret or --private-key")
    if args.callback_port is not None and not 0 < args.callback_port < 65536:
        parser.error("--callback-port takes a port from 1 to 65535")
    options = {name: value for name in _OPTIONS if (value := getattr(args, name))}
    if args.scopes is not None:
        options["scopes"] = args.scopes.replace(",", " ").split()
    if args.private_key:
        options["private_key"] = os.path.abspath(os.path.expanduser(args.private_key))
    needs_secret = args.client_secret or (args.client_credentials and not args.private_key)
    result = _run(args, options, _secret() if needs_secret else "")
    print_result(args.format, result, f"Signed in to {result['name']} at {result['server']}. Agents can use it now.")
    return 0


def logout(parser: Parser, argv: list[str]) -> int:
    _add_server(parser, "logout", "remove and revoke the tokens of an MCP server")
    result = _run(args := parser.parse(argv), None)
    done = "Signed out of" if result["was_signed_in"] else "You were not signed in to"
    print_result(args.format, result, f"{done} {result['name']} at {result['server']}.")
    if result["was_signed_in"] and not result["revoked"]:
        note("The tokens are removed here, but the service did not revoke them. You can do that in its settings.")
    return 0


def _add_server(parser: Parser, action: str, description: str) -> None:
    parser.usage, parser.description = f"dwcli mcp {action} [flags] NAME", description
    parser.add_argument("name", type=str.strip, metavar="NAME", help="the server")
    parser.add_argument("--mcp-config", action="append", default=[], metavar="FILE", help="the file that names it")


def _secret() -> str:
    secret = os.environ.get(_SECRET) or (getpass.getpass("Client secret: ") if sys.stdin.isatty() else "")
    if not secret.strip():
        raise Refused(f"The client's secret is missing. Type it at the prompt in a terminal, or set {_SECRET}.")
    return secret


def _files(home: Home) -> list[str]:
    """An untrusted `.mcp.json` is left out: it could put any variable's value into an address."""
    files = [*(item.file for item in Trust(home, os.getcwd()).servers()), mcp_servers.user_file(home)]
    return [str(file) for file in files if file.exists()]


def _run(args: Namespace, options: dict[str, Any] | None, secret: str = "") -> dict[str, Any]:
    home = Home()
    request = {
        "login": options is not None,
        "name": args.name,
        "options": options or {},
        "folder": str(home.sign_ins),
        "files": [os.path.abspath(os.path.expanduser(file)) for file in args.mcp_config] or _files(home),
        "only_files": bool(args.mcp_config),
    }
    command = [sys.executable, "-P", "-m", "deep_worker.tools.mcp.login", json.dumps(request)]
    with Popen(command, stdout=PIPE, env={**os.environ, _SECRET: secret}) as program:
        try:
            for line in program.stdout or ():
                match json.loads(line):
                    case {"open": url, "server": server}:
                        _show(args, url, server)
                    case {"note": text}:
                        note(text)
                    case {"error": text}:
                        raise Refused(text)
                    case {"result": dict(result)}:
                        return result
        finally:
            program.kill()
    raise Refused("The sign-in stopped before it was done. Try again.")


def _show(args: Namespace, url: str, server: str) -> None:
    note(f"To sign in to {args.name} at {server}, open this link within 10 minutes:")
    note(url)
    note("If the browser is on another machine, it ends on a page that does not load. Paste that page's address here.")
    if not args.no_open:
        open_link(url, {name: value for name, value in os.environ.items() if name != _SECRET})
