"""`mcp add`, `mcp list`, `mcp get` and `mcp rm`, with the arguments of `claude mcp`."""

from __future__ import annotations

import os
import re
from argparse import Namespace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from deep_worker.cli.flags import Parser
from deep_worker.cli.output import note, one_line, out, print_listing, print_result, print_table
from deep_worker.config import mcp_servers
from deep_worker.config.hosts import check_folder
from deep_worker.config.paths import Home
from deep_worker.errors import NotFound, Refused
from dwcli.commands.mcp_login import login, logout

_SCOPES = ("local", "project", "user")
_SIGN_IN = {"login": login, "logout": logout}
_ALIASES = {"remove": "rm", "ls": "list"}
_ASSIGNMENT = re.compile(r"[A-Za-z_][\w.-]*=.*", re.DOTALL)
_HEADER = re.compile(r"\s*([\w!#$%&'*+.^`|~-]+)\s*:([\t -~]*)", re.ASCII)
_TAKES_EFFECT = "New threads see the change. To apply it to all, restart the agent: deep-worker NAME --restart"


def mcp_command(parser: Parser, argv: list[str]) -> int:
    if argv and (action := _action(argv[0])) in _SIGN_IN:  # they have flags of their own
        parser.prog += f" {action}"
        return _SIGN_IN[action](parser, argv[1:])
    actions = {"add": _add, "list": _list, "get": _get, "rm": _remove}
    parser.add_argument("action", nargs="?", type=_action, choices=(*actions, *_SIGN_IN), default="list")
    parser.add_argument("words", nargs="*", metavar="NAME [URL | -- COMMAND...]")
    scopes = "local: for you in this folder (default); user: for you everywhere; project: in ./.mcp.json"
    parser.add_argument("-s", "--scope", type=str.lower, choices=_SCOPES, help=scopes)
    transports = ("stdio", "http", "sse")
    parser.add_argument("-t", "--transport", type=str.lower, choices=transports, help="default: as the address shows")
    parser.add_argument("-e", "--env", action="append", default=[], metavar="NAME=VALUE", help="for a command")
    parser.add_argument("-H", "--header", action="append", default=[], metavar="'NAME: VALUE'", help="for a URL")
    cut = argv.index("--") if "--" in argv else len(argv)
    args = parser.parse(_one_value_each(argv[:cut]))
    args.words += argv[cut + 1 :]
    if args.action in _SIGN_IN:
        parser.error(f"put `{args.action}` straight after `mcp`, and the options after it")
    return actions[args.action](parser, args, Home())


def _action(word: str) -> str:
    return _ALIASES.get(word.lower(), word.lower())


def _one_value_each(argv: list[str]) -> list[str]:
    """Read `-e A=1 B=2` as `-e A=1 -e B=2`, and so for headers."""
    words: list[str] = []
    for word in argv:
        flag = words[-2] if len(words) > 1 else ""
        is_header = _HEADER.fullmatch(word) and not _is_url(word)
        if (flag in ("-e", "--env") and _ASSIGNMENT.fullmatch(word)) or (flag in ("-H", "--header") and is_header):
            words.append(flag)
        words.append(word)
    return words


def _is_url(word: str) -> bool:
    return word.strip().lower().startswith(("http://", "https://"))


def _file(home: Home, scope: str) -> Path:
    return Path.cwd() / ".mcp.json" if scope == "project" else mcp_servers.user_file(home)


def _table(top: dict[str, Any], scope: str) -> dict[str, Any]:
    holder = top.setdefault("projects", {}).setdefault(os.getcwd(), {}) if scope == "local" else top
    table: dict[str, Any] = holder.setdefault("mcpServers", {})
    return table


def _add(parser: Parser, args: Namespace, home: Home) -> int:
    if len(args.words) < 2 or not args.words[1].strip():
        parser.error("`mcp add` takes a name, and then a URL or `-- COMMAND ARGUMENTS`")
    name, scope = args.words[0].strip(), args.scope or "local"
    if not re.fullmatch(r"\w[\w.-]{0,127}", name):
        parser.error("a server's name comes first, and has only letters, digits, '_', '.' and '-'")
    entry = _entry(parser, args)
    if scope != "user":
        check_folder(os.environ, os.getcwd())
    with mcp_servers.editing(home, file := _file(home, scope)) as top:
        if name in (table := _table(top, scope)):
            raise Refused(f"There is a server {name} already. Remove it first: dwcli mcp rm {name} --scope {scope}")
        table[name] = entry
    where = "in every folder" if scope == "user" else f"in {os.getcwd()}"
    print_result(args.format, _row(name, scope, entry), f"Added {name} to {file}, for agents {where}.")
    note("It loads once you trust it: dwcli trust" if scope == "project" else _TAKES_EFFECT)
    return 0


def _entry(parser: Parser, args: Namespace) -> dict[str, Any]:
    """No message quotes a value, which may be a secret."""
    target, *rest = args.words[1:]
    target = target.strip()
    by_address = "sse" if target.partition("?")[0].rstrip("/").endswith("/sse") else "http"
    transport = args.transport or (by_address if _is_url(target) else "stdio")
    if transport == "stdio":
        if args.header or _is_url(target):
            parser.error("a URL and --header need the transport http or sse")
        if not all(map(_ASSIGNMENT.fullmatch, args.env)):
            parser.error("--env takes NAME=VALUE")
        command = os.path.abspath(target) if target.startswith(("./", "../")) and args.scope == "user" else target
        return {"type": "stdio", "command": command, "args": rest, "env": dict(e.split("=", 1) for e in args.env)}
    if rest or args.env or not (_origin(target) or target.startswith("${")):
        parser.error(f"the transport {transport} takes one URL that starts with http:// or https://, and no --env")
    headers = [match for header in args.header if (match := _HEADER.fullmatch(header))]
    if len(headers) != len(args.header):
        parser.error("--header takes 'NAME: VALUE', on one line of ASCII")
    return {"type": transport, "url": target, "headers": {match[1]: match[2].strip() for match in headers}}


def _origin(url: str) -> str:
    try:
        parts = urlsplit(url)
    except ValueError:
        return ""
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}" if _is_url(url) and parts.hostname else ""


def _row(name: str, scope: str, entry: object) -> dict[str, str]:
    """Show only the program or the host: an argument, a path or a query may hold a secret under any name."""
    fields = entry if isinstance(entry, dict) else {}
    url, command = str(fields.get("url") or ""), str(fields.get("command") or "")
    transport = str(fields.get("type") or ("http" if url else "stdio"))
    program = next((word for word in command.split() if "=" not in word), "")
    return {"name": name, "scope": scope, "transport": transport, "target": _origin(url) if url else program}


def _rows(home: Home, only: str | None) -> list[dict[str, str]]:
    return [
        _row(name, scope, entry)
        for scope in ([only] if only else _SCOPES)
        for name, entry in _table(mcp_servers.read(_file(home, scope)), scope).items()
    ]


def _list(parser: Parser, args: Namespace, home: Home) -> int:
    if args.words:
        parser.error("`mcp list` takes no name")

    def show(rows: list[dict[str, str]]) -> None:
        print_table(["NAME", "SCOPE", "TRANSPORT", "TARGET"], [list(row.values()) for row in rows])

    empty = "No MCP servers here. Add one with: dwcli mcp add NAME -- COMMAND"
    return print_listing(args.format, _rows(home, args.scope), show, empty)


def _named(parser: Parser, args: Namespace, home: Home) -> tuple[str, list[str]]:
    """Return the server that the user named, and the scopes that have it."""
    if len(args.words) != 1:
        parser.error(f"`mcp {args.action}` takes one name")
    name = args.words[0].strip()
    scopes = [row["scope"] for row in _rows(home, args.scope) if row["name"] == name]
    if not scopes:
        raise NotFound(f"There is no MCP server {name[:100]!r} here. See: dwcli mcp list")
    return name, scopes


def _get(parser: Parser, args: Namespace, home: Home) -> int:
    """Variables and headers are shown by name alone, since a value may be a secret."""
    (name, scopes), rows = _named(parser, args, home), list[dict[str, Any]]()
    for scope in scopes:
        entry = _table(mcp_servers.read(file := _file(home, scope)), scope)[name]
        tables = {key: entry.get(key) if isinstance(entry, dict) else None for key in ("env", "headers")}
        names = {key: list(table) if isinstance(table, dict) else [] for key, table in tables.items()}
        rows.append({**_row(name, scope, entry), **names, "file": str(file)})

    def show(rows: list[dict[str, Any]]) -> None:
        for row in rows:
            for key, value in row.items():
                if text := ", ".join(value) if isinstance(value, list) else value:
                    out(f"{'  ' * (key != 'name')}{key}: {one_line(text, 1000)}")
        note("Arguments and values may hold secrets, so only the file shows them.")

    return print_listing(args.format, rows, show, "")


def _remove(parser: Parser, args: Namespace, home: Home) -> int:
    name, scopes = _named(parser, args, home)
    if len(scopes) > 1:
        raise Refused(f"{name} is in the scopes {' and '.join(scopes)}. Choose one with --scope.")
    with mcp_servers.editing(home, file := _file(home, scopes[0])) as top:
        _table(top, scopes[0]).pop(name, None)
    print_result(args.format, {"name": name, "scope": scopes[0]}, f"Removed {name} from {file}.")
    note(_TAKES_EFFECT)
    return 0
